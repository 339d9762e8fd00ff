import numpy as np
import pandas as pd
import pytest
import samples

from oddbits import Detector
from oddbits.core.score import Choice
from oddbits.kinds.table.score import build_table_score

TYPICAL_ROW = {
    "height": 170.0,
    "weight": 70.0,
    "visits": 3,
    "country": "US",
    "rate": 0.3,
    "zero": 0,
}


@pytest.fixture(scope="module", params=[(150, 0), (600, 40)], ids=["small", "among noise"])
def training_rows(request):
    count, noisy = request.param
    noise = pd.DataFrame(np.random.default_rng(1).normal(size=(count, noisy))).add_prefix("x")
    return samples.generate_table(count).assign(rate=0.3, zero=0).join(noise)


@pytest.fixture(scope="module")
def detector(training_rows):
    return Detector().fit(training_rows)


@pytest.mark.parametrize(
    "change",
    [
        {"country": "FR"},
        {"country": None},
        {"rate": 0.31},
        {"zero": 1},
        {"zero": 0.2},
        {"visits": 40},
        {"height": 1e12},
        {"height": -1e300},
        {"height": np.inf},
        {"weight": np.nan},
    ],
    ids=str,
)
def test_one_invalid_cell_is_flagged_and_named(training_rows, detector, change):
    typical_row = dict.fromkeys(training_rows.columns, 0.1) | TYPICAL_ROW
    result = detector.assess(pd.DataFrame([typical_row, typical_row | change]))
    assert result.flagged.tolist() == [False, True]
    assert result.reason[1].startswith(*change)


def test_typical_cells_in_an_impossible_combination_are_flagged(training_rows, detector):
    row = (
        dict.fromkeys(training_rows.columns, 0.1) | TYPICAL_ROW | {"height": 185.0, "weight": 52.0}
    )
    assert detector.assess(pd.DataFrame([row])).flagged.all()


def test_identical_rows_pass_and_any_other_is_flagged():
    detector = Detector().fit(np.tile([1.5, 0.0, 7.0], (200, 1)))
    result = detector.assess([[1.5, 0, 7]] * 300 + [[1.5, 0, 8]])
    assert result.flagged.tolist() == [False] * 300 + [True]


@pytest.mark.parametrize("distribution", ["standard_normal", "standard_cauchy"])
def test_false_alarms_stay_near_alpha(distribution):
    p_values = []
    for seed in range(8):
        rows = getattr(np.random.default_rng(seed), distribution)((1300, 6))
        p_values.append(Detector(random_state=seed).fit(rows[:300]).assess(rows[300:]).p_value)
    # The mean over eight fits has a standard error of .005.
    assert 0.03 < np.mean(np.concatenate(p_values) <= 0.05) < 0.06


@pytest.mark.parametrize("model", ["kde", "marginal", "neighbours"])
def test_other_models_can_be_chosen(model):
    detector = Detector(model=model).fit(samples.generate_table(200))
    assert detector.assess(samples.generate_outliers("table", 20)).flagged.all()
    assert detector.assess(samples.generate_table(200, seed=1)).flagged.mean() < 0.05


def test_the_score_needs_only_what_the_model_gives():
    assert (
        "own.log_prob" in build_table_score(Choice("table", "own", ["log_prob"], "marginal")).needs
    )
    assert (
        "own.log_prob"
        not in build_table_score(Choice("table", "own", ["features"], "marginal")).needs
    )


def test_obvious_penguin_outliers_are_flagged(shared):
    penguins = pd.read_csv(shared / "csv" / "penguins.csv")
    outliers = [
        ["Adelie", "Torgersen", 39.5, 17.4, 186, 6300, "female", 2007],
        ["Gentoo", "Torgersen", 40.3, 18.0, 195, 3250, "female", 2007],
    ]
    result = Detector().fit(penguins).assess(pd.DataFrame(outliers, columns=penguins.columns))
    assert result.flagged.all()
    assert result.reason[0].startswith("body_mass_g is 6300")
    assert result.reason[1].startswith("island is Torgersen; for species Gentoo it is Biscoe")
