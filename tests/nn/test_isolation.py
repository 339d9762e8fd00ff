"""Results do not depend on the caller's torch state or threads, and that state is preserved."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from threading import Event

import numpy as np
import pytest
import torch

from oddbits.core.model import MODELS, Training
from oddbits.core.space import Space
from oddbits.models.external import Density
from oddbits.nn.isolation import SeededRandom, isolate_torch

IMAGES = np.random.default_rng(0).integers(100, 140, (4, 6, 5, 3), dtype=np.uint8)
ROWS = np.random.default_rng(0).normal(size=(8, 3)).round(2)
DATASETS = {
    "image": (IMAGES, Space("image", IMAGES.shape[1:])),
    "table": (ROWS, Space("table", (3,), np.zeros(3, int), np.full(3, 0.01))),
}
CASES = [
    ("local", "image", {}),
    ("outline", "image", {}),
    ("pixelcnn", "image", {}),
    ("flow", "image", {"lanczos": 2}),
    ("flow", "table", {}),
    ("vae", "table", {"regret_steps": 2}),
    ("ebm", "table", {"langevin_steps": 2}),
    ("injective-flow", "table", {}),
]


@contextmanager
def use_setting(set_value, value, default):
    set_value(value)
    try:
        yield
    finally:
        set_value(default)


def use_attribute(owner, name, value):
    return use_setting(partial(setattr, owner, name), value, getattr(owner, name))


CALLER_STATES = {
    "autocast": lambda: torch.autocast("cpu"),
    "float64": lambda: use_setting(torch.set_default_dtype, torch.float64, torch.float32),
    "device": lambda: use_setting(torch.set_default_device, "meta", None),
    "no_grad": torch.no_grad,
    "inference": torch.inference_mode,
    "precision": lambda: use_setting(torch.set_float32_matmul_precision, "medium", "highest"),
    "conv_precision": lambda: use_attribute(torch.backends.mkldnn.conv, "fp32_precision", "bf16"),
    "no_mkldnn": lambda: use_attribute(torch.backends.mkldnn, "enabled", False),
}


def get_torch_state():
    return (
        torch.is_autocast_enabled("cpu"),
        torch.get_default_dtype(),
        torch.get_default_device(),
        torch.is_grad_enabled(),
        torch.is_inference_mode_enabled(),
        torch.get_float32_matmul_precision(),
        torch.backends.mkldnn.matmul.fp32_precision == "bf16",
        torch.backends.mkldnn.conv.fp32_precision == "bf16",
        torch.backends.mkldnn.enabled,
        torch.get_num_threads(),
        torch.get_rng_state().numpy().tobytes(),
    )


def fit_model(name, form, options):
    return MODELS[name](**options).fit(*DATASETS[form], Training(seed=1, steps=2))


def compute_statistics(model):
    form = model.space.form
    return model.statistics(DATASETS[form][0], model.gives(form))


def compute_results(case):
    model = fit_model(*case)
    generated = None if model.name in ("outline", "ebm") else model.sample(1)
    return model.weights, compute_statistics(model), generated


@pytest.fixture(scope="module", params=CASES, ids=lambda case: f"{case[0]}-{case[1]}")
def case(request):
    return request.param


@pytest.fixture(scope="module")
def expected(case):
    return compute_results(case)


@pytest.mark.parametrize("use_state", CALLER_STATES.values(), ids=CALLER_STATES)
def test_each_setting_is_reset_inside_and_restored_after_an_error(use_state):
    default_state = get_torch_state()
    with use_state():
        caller_state = get_torch_state()
        with pytest.raises(KeyboardInterrupt), isolate_torch():
            isolated_state = get_torch_state()
            raise KeyboardInterrupt
        assert isolated_state == default_state != caller_state == get_torch_state()


def test_results_are_independent_of_caller_state(case, expected):
    with ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng(devices=[]))
        torch.manual_seed(123)
        for use_state in CALLER_STATES.values():
            stack.enter_context(use_state())
        caller_state = get_torch_state()
        results = compute_results(case)
        assert get_torch_state() == caller_state
    np.testing.assert_equal(results, expected)


def test_concurrent_fits_and_loads_give_sequential_results(case, expected):
    weights, statistics, _ = expected
    with ThreadPoolExecutor(3) as pool:
        models = list(pool.map(lambda _: fit_model(*case), range(3)))
        # The first two threads share a network, and the third builds its own.
        results = list(pool.map(compute_statistics, [models[0], models[0], replace(models[0])]))
    np.testing.assert_equal([model.weights for model in models], [weights] * 3)
    np.testing.assert_equal(results, [statistics] * 3)


def test_default_dtype_is_restored_only_by_last_thread():
    entered, released = Event(), Event()

    def get_dtype_after_release():
        with isolate_torch():
            entered.set()
            assert released.wait(60)
            return torch.get_default_dtype()

    with CALLER_STATES["float64"](), ThreadPoolExecutor(1) as pool:
        with isolate_torch():
            future = pool.submit(get_dtype_after_release)
            assert entered.wait(60)
        released.set()
        assert (future.result(), torch.get_default_dtype()) == (torch.float32, torch.float64)


def test_seeded_random_matches_manual_seed_and_ignores_other_threads():
    with torch.random.fork_rng(devices=[]), ThreadPoolExecutor(1) as pool:
        torch.manual_seed(5)
        expected = torch.nn.Linear(3, 3).state_dict()
        with SeededRandom(5):
            pool.submit(torch.rand, 3).result()
            layer = torch.nn.Linear(3, 3)
    torch.testing.assert_close(layer.state_dict(), expected, rtol=0, atol=0)


def test_external_module_ignores_autocast_and_concurrent_calls():
    with SeededRandom(0):
        layers = torch.nn.Linear(3, 8), torch.nn.Dropout(), torch.nn.Linear(8, 1)
    model = Density(torch.nn.Sequential(*layers), layers=["0"]).fit(*DATASETS["table"], Training())
    batches = [ROWS + offset for offset in range(40)]
    evaluate = partial(model.statistics, names=["log_prob", "gram"])
    expected = list(map(evaluate, batches))
    with torch.autocast("cpu"):
        np.testing.assert_equal(evaluate(batches[0]), expected[0])
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_equal(list(pool.map(evaluate, batches)), expected)
    assert model.thing.training


FORK_SCRIPT = """
import multiprocessing, numpy as np, torch
from oddbits.core.model import Training
from oddbits.core.space import Space
from oddbits.models.local import Local
from oddbits.models.pixelcnn import PixelCnn

images = np.random.default_rng(0).integers(256, size=(24, 32, 32, 3), dtype=np.uint8)

def fit_models():
    space = Space("image", images.shape[1:])
    return [model.fit(images, space, Training(steps=1)) for model in (Local(), PixelCnn())]

def compute_log_probs(models):
    return [model.statistics(images, ["log_prob"])["log_prob"] for model in models]

def assert_succeeds_in_child(function):
    process = multiprocessing.get_context("fork").Process(target=function)
    process.start()
    process.join(120)
    exit_code = process.exitcode
    process.kill()
    assert exit_code == 0, exit_code

def check_results():
    np.testing.assert_allclose(compute_log_probs(models + fit_models()), expected * 2, 1e-3)
    assert torch.get_num_threads() == 2

torch.set_num_threads(2)
torch.optim.Adam([torch.ones(1)])
torch.ones(10**6).exp()  # Start OpenMP's threads before oddbits.nn is imported.
assert_succeeds_in_child(fit_models)
models = fit_models()
expected = compute_log_probs(models)
assert_succeeds_in_child(check_results)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="fork is only safe on Linux")
def test_forked_process_fits_and_scores():
    environment = os.environ | {"OMP_WAIT_POLICY": "passive", "CUDA_VISIBLE_DEVICES": ""}
    subprocess.run([sys.executable, "-c", FORK_SCRIPT], env=environment, check=True)
