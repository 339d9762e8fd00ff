"""Every kind takes every form of input, at fit and when it scores."""

import io
import os
import sys
import threading
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import samples
from PIL import Image

from oddbits import Detector
from oddbits.core.kind import KINDS

FORMS = ("file", "directory", "glob", "list", "named pipe", "standard input")
SAMPLE_COUNT = 40


def generate_data(kind):
    if kind == "embedding":
        return samples.generate_vectors(SAMPLE_COUNT).round(3)
    return samples.generate_inliers(kind, SAMPLE_COUNT)


def create_detector(kind):
    """The reference model is the cheapest to fit."""
    parameters = samples.STATEFUL_PARAMETERS.get(kind, {}) | {"kind": kind}
    return Detector(model=KINDS[kind].reference, method="likelihood", alpha=0.5, **parameters)


@cache
def get_detector(kind):
    return create_detector(kind).fit(write_file(kind, generate_data(kind), Path("training")))


def write_file(kind, data, stem):
    if kind == "image":
        np.save(path := stem.with_suffix(".npy"), data)
    elif isinstance(data, list):
        (path := stem.with_suffix(".txt")).write_text("".join(f"{line}\n" for line in data))
    else:
        pd.DataFrame(data).add_prefix("x").to_csv(path := stem.with_suffix(".csv"), index=False)
    return path


def write_parts(kind, data):
    Path("parts").mkdir(exist_ok=True)
    if kind != "image":
        return [
            write_file(kind, data[rows], Path(f"parts/{rows.stop or 99}"))
            for rows in np.s_[:25, 25:]
        ]
    paths = [Path(f"parts/{index:02}.png") for index in range(len(data))]
    for path, pixels in zip(paths, data, strict=True):
        Image.fromarray(pixels[..., 0]).save(path)
    return paths


@contextmanager
def open_input(kind, form, monkeypatch):
    data = generate_data(kind)
    path = write_file(kind, data, Path("whole"))
    if form == "standard input":
        stream = io.BufferedReader(io.BytesIO(path.read_bytes()))
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(stream))
        yield Path("-")
    elif form == "named pipe":
        os.mkfifo(pipe := Path(f"pipe{path.suffix}"))
        threading.Thread(target=pipe.write_bytes, args=[path.read_bytes()], daemon=True).start()
        yield pipe
        pipe.unlink()
    else:
        parts = write_parts(kind, data)
        yield {"file": path, "directory": Path("parts"), "glob": Path("parts/*"), "list": parts}[
            form
        ]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", KINDS)
def test_a_form_of_input_gives_the_results_of_one_file(kind, form, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = write_file(kind, generate_data(kind), Path("expected"))
    expected = get_detector(kind).assess(path)
    assert len(expected) == SAMPLE_COUNT
    with open_input(kind, form, monkeypatch) as data:
        np.testing.assert_allclose(get_detector(kind).assess(data).score, expected.score, 1e-6)
    with open_input(kind, form, monkeypatch) as data:
        detector = create_detector(kind).fit(data)
    np.testing.assert_allclose(detector.assess(path).score, expected.score, 1e-6)
