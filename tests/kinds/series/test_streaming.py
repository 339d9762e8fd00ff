import json
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oddbits import Detector, OddbitsError, load
from oddbits.core.result import Result
from oddbits.kinds.series import encoder


@pytest.fixture(scope="module")
def damaged_frame(build_frame):
    frame = build_frame(800)
    frame.loc[300:340, "load"] += 2
    frame.loc[[0, 50, 51, 600], "flow"] = np.nan
    frame.loc[[70, 71], "time"] = None
    return frame.drop(range(450, 470))


def assert_same_results(actual, expected):
    frames = (
        result.to_pandas().drop(columns="id").reset_index(drop=True)
        for result in (actual, expected)
    )
    pd.testing.assert_frame_equal(*frames, check_exact=True)


@settings(max_examples=8)
@given(offsets=st.sets(st.integers(1, 779), max_size=4), has_times=st.booleans())
def test_a_stream_continues_exactly_across_calls(
    detector, untimed_detector, damaged_frame, offsets, has_times
):
    detector, state, results = detector if has_times else untimed_detector, {}, []
    for start, stop in pairwise([0, *sorted(offsets), None]):
        results.append(detector.assess(damaged_frame.iloc[start:stop], stream_state=state))
        state = json.loads(json.dumps(state))
    assert_same_results(Result.concatenate(results), detector.assess(damaged_frame))


def test_scores_do_not_depend_on_later_rows(detector, damaged_frame):
    assert_same_results(detector.assess(damaged_frame[:299]), detector.assess(damaged_frame)[:299])


def test_scores_do_not_depend_on_the_block_length(detector, damaged_frame, monkeypatch):
    expected = detector.assess(damaged_frame)
    monkeypatch.setattr(encoder.Encoder, "block_length", 13)
    assert_same_results(detector.assess(damaged_frame), expected)


def test_the_files_of_a_directory_are_one_series(detector, damaged_frame, tmp_path):
    damaged_frame[:310].to_csv(tmp_path / "a.csv", index=False)
    damaged_frame[310:].to_csv(tmp_path / "b.csv", index=False)
    assert_same_results(detector.assess(tmp_path), detector.assess(damaged_frame))


def test_the_state_has_a_constant_size(detector, build_frame):
    states = {}, {}
    for state, count in zip(states, (10, 5_000), strict=True):
        detector.assess(build_frame(count), stream_state=state)
    assert len(json.dumps(states[0])) == len(json.dumps(states[1]))


def test_the_state_of_another_detector_is_rejected(detector, build_frame):
    values, state = build_frame(200)[["load"]], {}
    Detector("series").fit(values).assess(values, stream_state=state)
    with pytest.raises(OddbitsError, match="another detector"):
        detector.assess(build_frame(5), stream_state=state)


def test_a_loaded_detector_gives_the_same_results(detector, damaged_frame, tmp_path):
    detector.save(tmp_path / "model")
    assert_same_results(
        load(tmp_path / "model").assess(damaged_frame), detector.assess(damaged_frame)
    )
