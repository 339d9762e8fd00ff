"""Model files of every released format load and give their recorded results."""

import gc
import importlib
import inspect
import json
import pkgutil
from functools import cache
from pathlib import Path
from types import BuiltinFunctionType, FunctionType, ModuleType

import numpy as np
import pytest
from record_fixtures import RESULT_COLUMNS, WEIGHTS_DIRECTORY, deserialize_samples, summarize_drift

import oddbits
from oddbits import OddbitsError, load
from oddbits.core.stored import Stored

MODEL_PATHS = sorted((Path(__file__).parent / "fixtures").glob("format-*/*.oddbits"))
CODEC_MISMATCH = "encoder here gives other lengths"
TOLERANCE = 1e-3
# Density and Classifier wrap the user's code. Axes is an intermediate result that no field holds.
UNSAVED_CLASS_NAMES = {"Density", "Classifier", "Axes"}


@pytest.fixture(autouse=True)
def set_weights_directory(monkeypatch):
    monkeypatch.setenv("ODDBITS_WEIGHTS", str(WEIGHTS_DIRECTORY))


def get_test_id(path):
    return f"{path.parent.name}/{path.stem}"


@cache
def read_expected(model_path):
    return json.loads(model_path.with_suffix(".json").read_text())


load_cached = cache(load)


def load_or_skip(model_path):
    try:
        return load_cached(model_path)
    except OddbitsError as error:
        if CODEC_MISMATCH in str(error):
            pytest.skip(f"{get_test_id(model_path)} needs another codec release: {error}")
        raise


def get_subclasses(base):
    return {cls for child in base.__subclasses__() for cls in (child, *get_subclasses(child))}


def collect_types(root):
    """The types of all objects reachable from `root`, not through classes, modules or code."""
    visited, stack = {}, [root]
    while stack:
        value = stack.pop()
        is_code = isinstance(value, type | ModuleType | FunctionType | BuiltinFunctionType)
        if not is_code and id(value) not in visited:
            visited[id(value)] = value
            stack += gc.get_referents(value)
    return set(map(type, visited.values()))


@pytest.mark.parametrize("model_path", MODEL_PATHS, ids=get_test_id)
def test_released_model_gives_its_recorded_results(model_path):
    detector, expected = load_or_skip(model_path), read_expected(model_path)
    result = detector.assess(deserialize_samples(expected["items"], detector.kind))
    # The earliest fixtures have no p_value. The absolute tolerance is for scores near 0.
    for column in filter(expected.__contains__, RESULT_COLUMNS):
        np.testing.assert_allclose(
            np.asarray(getattr(result, column), float),
            np.asarray(expected[column], float),
            rtol=TOLERANCE,
            atol=0 if column == "p_value" else TOLERANCE,
            err_msg=column,
        )


@pytest.mark.parametrize(
    "model_path", [path for path in MODEL_PATHS if "drift" in read_expected(path)], ids=get_test_id
)
def test_released_model_gives_its_recorded_drift(model_path):
    detector, expected = load_or_skip(model_path), read_expected(model_path)
    drift = summarize_drift(detector.drift(deserialize_samples(expected["items"], detector.kind)))
    assert drift["columns"] == expected["drift"]["columns"]
    for key in "p_value", "size":
        np.testing.assert_allclose(drift[key], expected["drift"][key], rtol=TOLERANCE, err_msg=key)


def test_every_storable_class_occurs_in_a_fixture():
    for module in pkgutil.walk_packages(oddbits.__path__, "oddbits."):
        if module.name not in ("oddbits.__main__", "oddbits.dask"):
            importlib.import_module(module.name)
    storable_classes = {
        cls
        for cls in get_subclasses(Stored)
        if cls.__module__.startswith("oddbits.") and not inspect.isabstract(cls)
    }
    covered_classes = set()
    for model_path in MODEL_PATHS:
        try:
            covered_classes |= collect_types(load_cached(model_path))
        except OddbitsError as error:
            if CODEC_MISMATCH not in str(error):
                raise
            # The codec class that the error names is in the file, although the file does not load.
            covered_classes |= {
                cls
                for cls in storable_classes
                if f"the {getattr(cls, 'name', None)} {CODEC_MISMATCH}" in str(error)
            }
    assert storable_classes
    uncovered_names = {cls.__name__ for cls in storable_classes - covered_classes}
    assert not sorted(uncovered_names - UNSAVED_CLASS_NAMES)
