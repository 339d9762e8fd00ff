"""Tables through the detector: flags, reasons and previews."""

import re

import numpy as np
import pandas as pd
import pytest

from oddbits import Detector, load
from oddbits.core.options import ReadOptions


@pytest.fixture(scope="module")
def people():
    rng, count = np.random.default_rng(0), 900
    height = rng.normal(170, 9, count)
    return pd.DataFrame(
        {
            "row": np.arange(count),
            "seen": pd.bdate_range("2021-01-01", periods=count),
            "height": height.round(1),
            "weight": (height - 100 + rng.normal(0, 2, count)).round(1),
            "country": rng.choice(["US", "DE", "NA"], count),
            "errors": 0,
        }
    )


@pytest.fixture(scope="module")
def detector(people, tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "people.oddbits"
    Detector().fit(people[:500]).save(path)
    return load(path)


def test_counters_and_dates_do_not_flag_later_rows(detector, people):
    assert detector.assess(people[500:]).flagged.mean() < 0.04


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"country": "FR"}, "country FR was never seen"),
        ({"errors": 1}, "errors is 1; such rows usually have 0"),
        ({"weight": 700}, r"weight is 700; such rows usually have 6\d(\.\d)? to 7\d(\.\d)?"),
        ({"weight": 1e300}, r"weight is 1e\+300; such rows"),
        ({"weight": -np.inf}, "weight is -inf, which is not finite"),
        ({"weight": "heavy"}, "weight is heavy, which is not a number"),
        ({"weight": None}, "weight is missing; such rows usually have"),
        ({"seen": "1970-01-01"}, "seen is 1970-01-01, which is not a date from 20"),
        ({"seen": "2025-01-05"}, "seen is a Sunday, which is unusual"),
    ],
)
def test_a_reason_names_the_cell(detector, change, reason):
    typical = {"seen": "2025-01-06", "height": 170, "weight": 70, "country": "NA", "errors": 0}
    result = detector.assess([typical, typical | change])
    assert result.flagged.tolist() == [False, True]
    assert np.isfinite(result.score).all()
    assert re.match(reason, result.reason[1])


def test_without_an_outlying_cell_the_top_columns_are_named(kind, orders):
    chunk = next(kind.read(orders[:1], ReadOptions()))
    surprisals = np.array([[0, 0, 0, 0, 1, 3, 0, 2, 0.0]])
    evidence = {"mixture.surprise": surprisals, "mixture.usual": np.zeros((1, 9, 3))}
    ((finding,),) = kind.explain(chunk, np.arange(1), evidence, {})
    assert finding.text.endswith("combination is unusual, mainly of price_usd, change, zip")


def test_a_preview_has_one_entry_per_column(kind, orders):
    chunk = next(kind.read(orders[:2], ReadOptions()))
    (preview,) = kind.build_previews(chunk, np.array([1]), np.full((1, 9), -np.log(2)))
    assert preview.labels == list(orders.columns[1:])
    assert preview.parts[:3].tolist() == ["2024-01-01 08:38:31", orders.city[1], orders.zip[1]]
    assert preview.bits == pytest.approx([3, 1, 1, 1, 1, 1, 1])


def test_decode_restores_the_cell_values(kind, orders, encode):
    decoded, names = kind.decode(encode(kind, orders)), ["city", "zip", "price_usd", "weight"]
    pd.testing.assert_frame_equal(decoded[names], orders[names], check_dtype=False)
    assert decoded["placed weekday"].tolist() == orders.placed.dt.day_name().tolist()


def test_every_corruption_changes_most_rows(kind, orders, encode):
    batch = encode(kind, orders.dropna())
    for corruption in kind.get_corruptions():
        corrupted = corruption.apply(batch, np.random.default_rng(0))
        assert (corrupted != batch).any(axis=1).mean() > 0.6, corruption.name
    assert {c.effect for c in kind.get_corruptions()} == {"simpler", "more complex", "rearranged"}


def test_identical_rows_pass_and_any_other_is_flagged():
    rows = pd.DataFrame({"x": [2.5] * 200, "word": "same"})
    new = [{"x": 2.5, "word": "same"}, {"x": 2.6, "word": "same"}]
    assert Detector().fit(rows).assess(new).flagged.tolist() == [False, True]


def test_accidental_duplicates_do_not_inflate_false_alarms():
    rows = np.random.default_rng(0).normal(size=(2300, 5))
    detector = Detector(alpha=0.05).fit(np.tile(rows[:300], (3, 1)))
    assert detector.assess(rows[300:]).flagged.mean() < 0.09


@pytest.mark.parametrize("stray_count", [2, 5])
def test_stray_training_cells_do_not_widen_a_small_column(stray_count):
    rows = np.random.default_rng(0).normal(50, 10, (160, 2)).round(1)
    rows[:stray_count, 0] *= 1e6
    detector = Detector(alpha=0.05).fit(rows[:60])
    assert detector.assess(rows[60:]).flagged.mean() < 0.15
    assert detector.assess(rows[60:] * [100, 1]).flagged.all()
