import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from oddbits import Detector, load
from oddbits.core.model import Training
from oddbits.core.options import ReadOptions
from oddbits.core.space import Space
from oddbits.kinds.table import Table
from oddbits.kinds.table.corruptions import join_wrong_rows
from oddbits.kinds.table.relationships import Relationships
from oddbits.kinds.table.relationships.intervals import FLAGGED_SURPRISAL
from oddbits.kinds.table.relationships.relationship import Relationship

PRICES = np.random.default_rng(0).uniform(5, 500, 600).round(2)
TARGETS = {
    "category lookup": lambda t: "group " + (t.product_index * 7 % 40).astype(str),
    "number lookup": lambda t: PRICES[t.product_index],
    "narrow range": lambda t: (PRICES[t.product_index] * (1 + t.noise / 200)).round(2),
    "changed lookup": lambda t: (PRICES[t.product_index // 10] * (1 + t.is_late / 3)).round(2),
    "two keys": lambda t: PRICES[t.product_index // 10 * 3 + t.region_index],
    "sum": lambda t: (t.a + t.b).round(2),
    "sum with surcharge": lambda t: (t.a + t.b + (t.noise > 1.3) * 12.5).round(2),
    "product": lambda t: (t.a * t.b * (1 - t.c)).round(2),
    "ratio": lambda t: (t.a / t.c**2).round(2),
    "changed rate": lambda t: (t.a * np.where(t.is_late, 0.5, 0.2)).round(2),
    "curve": lambda t: (np.sin(t.b / 10) + t.noise / 200).round(3),
}


def generate_table(row_count, seed, target, late_fraction):
    """Independent columns and a `target` from them. `late_fraction` of the rows follow a change."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "product_index": rng.integers(600, size=row_count),
            "region_index": rng.integers(3, size=row_count),
            "a": rng.lognormal(4, 0.7, row_count).round(2),
            "b": rng.uniform(1, 100, row_count).round(2),
            "c": rng.uniform(0.1, 0.6, row_count).round(2),
            "noise": rng.normal(size=row_count),
            "is_late": np.arange(row_count) >= (1 - late_fraction) * row_count,
        }
    )
    return table[["a", "b", "c"]].assign(
        product="p" + table.product_index.astype(str),
        brand="b" + (table.product_index // 10).astype(str),
        region="r" + table.region_index.astype(str),
        target=TARGETS[target](table),
    )


@pytest.mark.parametrize("target", TARGETS)
def test_a_permuted_target_violates_its_relationship_despite_a_stray_cell(encode, target):
    training, clean = generate_table(5000, 0, target, 0.4), generate_table(500, 1, target, 1)
    training.loc[7, "target"] = "group 1" if target == "category lookup" else 1e9
    kind, training_set = Table.fit(training, ReadOptions())
    model = Relationships().fit(training_set.batch, kind.space, Training())
    permuted = clean.assign(target=np.roll(clean.target, 1))
    false_alarm_rate, recall = (
        np.mean(model.statistics(encode(kind, rows), [])["violation"] >= FLAGGED_SURPRISAL)
        for rows in (clean, permuted[permuted.target != clean.target])
    )
    assert false_alarm_rate <= 0.01
    assert recall >= 0.8


@pytest.mark.parametrize("row_count", [30, 300, 3000])
def test_independent_columns_have_no_lookup_or_formula(row_count):
    rng = np.random.default_rng(row_count)
    distributions = [rng.standard_normal, rng.poisson, lambda size: rng.random(size) < 0.02]
    rows = np.hstack([draw(size=(row_count, 4)) for draw in distributions])
    space = Space("table", (12,), np.zeros(12, np.int64), np.repeat([1e-6, 1, 1], 4))
    assert Relationships().fit(rows, space, Training()).relationships == []


@given(
    row_count=st.sampled_from([20, 45, 150]),
    cell=st.sampled_from([np.nan, np.inf, 0.0, -1e300, 1e25]),
    fraction=st.sampled_from([0.01, 0.3, 0.9]),
    step=st.sampled_from([1e-6, 1.0]),
)
def test_degenerate_rows_give_finite_violations(row_count, cell, fraction, step):
    rng = np.random.default_rng(row_count)
    rows = (
        np.rint(rng.exponential(size=(row_count, 2)) / step) * step @ [[1, 1, 0, 1], [0, 0, 1, 1]]
    )
    rows[rng.random(rows.shape) < fraction] = cell
    space = Space("table", (4,), np.zeros(4, np.int64), np.full(4, step))
    model = Relationships().fit(rows, space, Training())
    violations = model.statistics(rng.permuted(rows, axis=0), ["expectation"])["violation"]
    assert ((violations >= 0) & (violations < 30)).all()


def test_the_surprisal_is_that_of_the_training_tail_without_strays():
    lookup = Relationship(
        1,
        [0],
        intervals=np.array([[0, 10, 20.0], [0, 40, 40], [1, 0, 0]]),
        training_distances=np.array([1.0, 2, 3, 1e9]),
        row_count=99,
    )
    rows = np.array([[0, 15], [0, 40], [2, 5], [0, np.nan], [0, 21], [0, 31], [1, -9]])
    expected = [0, 0, 0, 0, *np.log(100 / np.array([3 + 2 / 4, 2 / 100, 2 / 100]))]
    np.testing.assert_allclose(lookup.compute_surprisals(rows), expected)
    ranges = lookup.compute_expected_ranges(np.array([[0, 31.0], [0, 99]]), 2)
    np.testing.assert_array_equal(ranges, [[[10, 20], [40, 40]], [[10, 40], [np.nan, np.nan]]])


def generate_trips(row_count, seed):
    rng = np.random.default_rng(seed)
    routes = rng.integers(20, size=row_count)
    starts = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(10**7, size=row_count), "s")
    seconds = rng.integers(60, 7200, row_count)
    fares, tips, seats = rng.integers([10, 0, 20], [200, 40, 100], (row_count, 3)).T
    return pd.DataFrame(
        {
            "dest": [f"D{route}" for route in routes],
            "distance": 100 * routes + 100 + rng.choice([11, 40], row_count),
            "start": starts,
            "end": starts + pd.to_timedelta(seconds, "s"),
            "minutes": np.rint(seconds / 60),
            "fare": fares,
            "tip": tips,
            "total": fares + tips,
            "sold": rng.binomial(seats, rng.random(row_count)),
            "seats": seats,
            "zone": [f"zone-{index}" for index in rng.zipf(1.6, row_count)],
        }
    )


@pytest.fixture(scope="module")
def detector(tmp_path_factory):
    training, path = generate_trips(1200, 0), tmp_path_factory.mktemp("trips") / "model"
    training.loc[5, ["end", "zone"]] = training.start[5] - pd.Timedelta(days=9), "???"
    Detector(time="none").fit(training).save(path)
    return load(path)


def test_the_summary_lists_the_relationships(detector):
    expected = {"distance depends on dest", "total = fare + tip", "seats ≥ sold", "end ≥ start"}
    assert expected <= set(detector.summary().to_dict()["relationships"])
    assert "\n  total = fare + tip\n" in str(detector.summary())


def test_relationships_share_the_false_alarm_rate(detector):
    assert detector.assess(generate_trips(2000, 1)).flagged.mean() < 0.02


@pytest.mark.parametrize(
    ("change", "finding_change", "reason"),
    [
        ({"distance": 762}, "mismatch", "distance is 762; for dest D6 it is 711 to 740"),
        ({"distance": 725}, "mismatch", "distance is 725; for dest D6 it is 711 or 740"),
        ({"total": 111}, "mismatch", "total is 111; for fare 100 and tip 10 it is 110"),
        ({"sold": 55}, "order", "seats is 50; for sold 55 it is at least 55"),
        ({"end": "2024-02-01 11:59"}, "invalid", "end is 2024-02-01 11:59, which is before start"),
        ({"minutes": 90}, "mismatch", "end − start is 0:30:00; for minutes 90 it is 1:29"),
        (
            {"zone": "???"},
            "unseen",
            "zone ??? was never seen, and is unlike its categories in form",
        ),
    ],
)
def test_a_wrong_cell_is_flagged_and_named(detector, change, finding_change, reason):
    cells = "D6", 711, "2024-02-01 12:00", "2024-02-01 12:30", 30, 100, 10, 110, 25, 50, "zone-9876"
    row = dict(zip(generate_trips(1, 0), cells, strict=True))
    result = detector.assess([row, row | change])
    assert result.flagged.tolist() == [False, True]
    assert result.findings[1][0].text.startswith(reason)
    assert result.findings[1][0].change == finding_change


def test_dates_that_advance_apart_have_an_order_but_no_modeled_interval(encode):
    rng = np.random.default_rng(0)
    days = np.sort(rng.integers(1000, size=(300, 2)))
    table = pd.DataFrame(np.datetime64("2020-01-01") + days, columns=["joined", "left"])
    kind, _ = Table.fit(table, ReadOptions())
    batch = encode(kind, [["2021-01-01", "2029-01-01"], ["2021-01-02", "2021-01-01"]])
    assert batch[:, -1].tolist() == [0, np.inf]


def test_a_wrong_join_takes_whole_trailing_columns_from_one_other_row():
    batch = np.arange(200.0).repeat(4).reshape(-1, 4)
    joined = join_wrong_rows([0, 1, 3], batch, np.random.default_rng(0))
    assert (joined[:, 0] == batch[:, 0]).all()
    assert (joined[:, 1] == joined[:, 2]).all()
    assert np.mean(joined[:, 3] != batch[:, 3]) > 0.9
