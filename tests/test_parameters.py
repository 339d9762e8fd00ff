from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from oddbits import Detector, OddbitsError, load
from oddbits.cli import run
from oddbits.core.model import MODELS

PARAMETERS = {"ignore": ["label"], "types": {"b": "number"}, "id": "name", "time": "order"}


@pytest.fixture(scope="module")
def frame():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 2)), columns=["a", "b"])
    return frame.assign(label="ok", name=[f"row-{index}" for index in range(200)])


@pytest.fixture(scope="module")
def detector(frame):
    return Detector("table", alpha=0.05, random_state=3, **PARAMETERS).fit(frame)


def test_a_loaded_detector_refits_with_its_parameters(detector, frame, tmp_path):
    detector.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert loaded.get_params() == detector.get_params()
    assert loaded.fit(frame).assess(frame).to_pandas().equals(detector.assess(frame).to_pandas())


def test_a_model_object_is_stored_as_its_name_and_options(frame, tmp_path):
    Detector(model=MODELS["mixture"](components=2)).fit(frame).save(tmp_path / "model")
    parameters = load(tmp_path / "model").get_params()
    assert (parameters["model"], parameters["options"]) == ("mixture", {"components": 2})


def test_fit_like_takes_the_options_that_are_not_given(detector, frame, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    detector.save("model")
    frame.to_csv("rows.csv", index=False)
    assert run(["fit", "rows.csv", "--like", "model", "--time", "order", "-o", "model"]) == 0
    assert load("model").get_params() == detector.get_params()
    assert run(["fit", "rows.csv", "--like", "model", "--seed", "0", "-o", "model"]) == 0
    assert load("model").get_params() == detector.get_params() | {"random_state": 0}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("format-2/table-mixed", {"id": "order_id", "dates": "day-first", "model": "auto"}),
        ("format-2/table-vae-dose-svm", {"model": "vae", "method": "dose"}),
        ("format-2/table-kde-waic", {"options": {"members": 2}}),
        ("format-3/table-mixed", {"id": "order_id"}),
    ],
)
def test_older_files_give_the_parameters_that_they_show(name, expected):
    parameters = load(Path(__file__).parent / f"store/fixtures/{name}.oddbits").get_params()
    assert parameters.items() >= expected.items()


@pytest.mark.parametrize("options", [{"group": "a"}, {"sample": 5}, {"mate": "a"}, {"column": "a"}])
def test_an_option_that_cannot_apply_to_the_call_is_rejected(detector, frame, options):
    with pytest.raises(OddbitsError, match="does not apply"):
        detector.assess(frame, **options)


def test_internal_context_is_not_a_keyword(detector, frame):
    with pytest.raises(TypeError, match="is_general"):
        detector.assess(frame, is_general=True)


def test_to_pandas_keeps_the_index_of_the_input(detector, frame):
    rows = frame.iloc[[9, 4, 7]].assign(a=[0, 50, 0], b=0)
    result = detector.assess(rows)
    assert result.to_pandas().index.equals(rows.index)
    assert result[result.flagged].to_pandas().index.tolist() == [4]
