"""Properties of every neural model, on unusual shapes and extreme cells."""

from dataclasses import replace

import numpy as np
import pytest

from oddbits.core.errors import OddbitsError
from oddbits.core.model import Training
from oddbits.core.space import Space
from oddbits.models.ebm import Ebm
from oddbits.models.flow import Flow
from oddbits.models.injective_flow import InjectiveFlow
from oddbits.models.pixelcnn import PixelCnn
from oddbits.models.vae import Vae

VECTOR_MODELS = [Flow(lanczos=3), Vae(regret_steps=3), Ebm(langevin_steps=2), InjectiveFlow()]
TABLE = Space("table", (5,), np.array([0, 0, 3, 0, 0]), np.array([0.01, 1e-9, 0, 1, 0.01]))


def get_model_name(model):
    return getattr(model, "name", None)


def generate_rows(count, seed=0):
    """Return two correlated numbers, a category, a constant, and a number that is often missing."""
    rng = np.random.default_rng(seed)
    first = rng.normal(size=count).round(2)
    second = 1000 * first + 100 * rng.normal(size=count)
    incomplete = np.where(rng.random(count) < 0.3, np.nan, rng.normal(size=count).round(2))
    category = rng.choice(3, count, p=[0.2, 0.7, 0.1])
    return np.stack([first, second, category, np.zeros(count), incomplete], 1)


@pytest.mark.parametrize("shape", [(1, 2, 1), (9, 19, 3)], ids=str)
@pytest.mark.parametrize("model", [PixelCnn(), *VECTOR_MODELS], ids=get_model_name)
def test_image_statistics_are_finite_and_independent_of_batch(model, shape):
    images = np.random.default_rng(0).integers(256, size=(6, *shape), dtype=np.uint8)
    images[0], images[1] = 0, 255
    fitted = model.fit(images[2:], Space("image", shape), Training(steps=3))
    names = fitted.gives("image")
    batched, single = fitted.statistics(images[:3], names), fitted.statistics(images[2:3], names)
    for statistic in names:
        assert np.isfinite(batched[statistic]).all(), statistic
        np.testing.assert_allclose(single[statistic][0], batched[statistic][2], 1e-3, 1e-3)
    for name in {"terms", "scales"}.intersection(names):
        total = batched[name].reshape(3, -1).sum(1)
        np.testing.assert_allclose(total, batched["log_prob"], rtol=1e-4)
    generated = fitted.sample(2, seed=1)
    assert (generated.shape, generated.dtype) == ((2, *shape), np.uint8)


@pytest.mark.parametrize(
    ("architecture", "channel_count", "expected"),
    [("auto", 1, "Patch"), ("auto", 3, "Dcgan"), ("patch", 3, "Patch"), ("dcgan", 1, "Dcgan")],
)
def test_vae_architecture_defaults_to_dcgan_for_colour(architecture, channel_count, expected):
    model = Vae(architecture=architecture, space=Space("image", (5, 9, channel_count)))
    assert type(model.build_network().decoder).__name__ == f"{expected}Decoder"


@pytest.fixture(scope="module", params=VECTOR_MODELS, ids=get_model_name)
def table_model(request):
    return request.param.fit(generate_rows(600), TABLE, Training(steps=60))


@pytest.mark.parametrize(
    ("column", "cell"), [(0, 1e300), (0, -1e12), (0, np.inf), (2, np.inf), (3, 1.0)]
)
def test_extreme_cell_has_finite_statistics_and_highest_score(table_model, column, cell):
    batch = generate_rows(41, seed=1)
    batch[0, column] = cell
    statistics = table_model.statistics(batch, table_model.gives("table"))
    assert all(np.isfinite(values).all() for values in statistics.values())
    scores = statistics.get("reconstruction", -statistics["log_prob"]), -statistics["log_prob"]
    assert any(score.argmax() == 0 for score in scores)


def test_generated_rows_match_table(table_model):
    generated = table_model.sample(200)
    assert set(generated[np.isfinite(generated[:, 2]), 2]) <= {0, 1, 2}
    assert 600 < np.nanstd(generated[:, 1].clip(-3000, 3000)) < 1500
    np.testing.assert_array_equal(generated, table_model.sample(200))
    assert not table_model.has_code_length("table")


@pytest.mark.parametrize(
    ("model", "option", "value"),
    [
        (PixelCnn(), "preset", "huge"),
        (Flow(), "mask", "stripes"),
        (Vae(), "samples", 0),
        (Vae(), "latents", 2.0),
        (InjectiveFlow(), "objective", None),
    ],
)
def test_invalid_option_raises_with_its_name(model, option, value):
    with pytest.raises(OddbitsError, match=option):
        replace(model, **{option: value})


@pytest.mark.parametrize(
    "model", [Flow(mask="cycle"), InjectiveFlow(latents=5)], ids=get_model_name
)
def test_option_incompatible_with_data_raises(model):
    with pytest.raises(OddbitsError, match=r"for images|fewer latents"):
        model.fit(generate_rows(20), TABLE, Training(steps=1))
