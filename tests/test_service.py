import runpy
import sys
from ast import literal_eval
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest
import samples

from oddbits import Detector, load


@pytest.fixture
def frequent_thread_switches():
    original_interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(original_interval)


@pytest.mark.parametrize("kind", samples.KINDS)
def test_threads_share_a_freshly_loaded_detector(kind, tmp_path, frequent_thread_switches):
    Detector(kind, alpha=0.05, steps=5).fit(samples.generate_inliers(kind, 120)).save(
        tmp_path / "model"
    )
    generators = samples.generate_inliers, samples.generate_outliers
    requests = [
        generate(kind, count, seed)
        for seed in range(4)
        for count in (1, 40)
        for generate in generators
    ]
    with ThreadPoolExecutor(8) as pool:
        concurrent_results = list(pool.map(load(tmp_path / "model").assess, requests))
    for result, expected in zip(
        concurrent_results, map(load(tmp_path / "model").assess, requests), strict=True
    ):
        pd.testing.assert_frame_equal(result.to_pandas(), expected.to_pandas(), check_exact=True)


def test_guard_example_accepts_an_inlier_and_declines_a_wrong_unit(capsys):
    runpy.run_path(str(Path(__file__).parents[1] / "examples" / "guard.py"), run_name="__main__")
    accepted, declined = map(literal_eval, capsys.readouterr().out.splitlines())
    assert accepted == {"prediction": pytest.approx(206.1, abs=0.1)}
    assert "bp" in declined["declined"]
