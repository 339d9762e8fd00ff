import hashlib
import json
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import samples
from hypothesis import given
from hypothesis import strategies as st

from oddbits import Detector, OddbitsError, load, report
from oddbits.analysis.diff import align_results
from oddbits.cli import run
from oddbits.core.result import ARRAY_FIELDS, Result

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "store" / "fixtures"


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    """The old model knows the country NA, and the new one knows FR instead."""
    samples.require_kind("table")
    directory, rows = tmp_path_factory.mktemp("diff"), samples.generate_table(200)
    rows.to_csv(directory / "train.csv", index=False)
    Detector().fit(directory / "train.csv").save(directory / "old")
    Detector().fit(rows.replace("NA", "FR")).save(directory / "new")
    batch = [samples.generate_table(60, 1), samples.generate_table(7, 2).assign(country="FR")]
    pd.concat(batch).to_csv(directory / "batch.csv", index=False)
    return directory


@pytest.fixture
def run_cli(data_directory, monkeypatch, capsys):
    monkeypatch.chdir(data_directory)

    def run_arguments(*arguments, expected_code=0):
        assert run(list(map(str, arguments))) == expected_code
        captured = capsys.readouterr()
        return json.loads(captured.out) if "--json" in arguments else captured.out + captured.err

    return run_arguments


def test_info_gives_the_provenance_the_rates_and_the_contents(run_cli):
    values, text = run_cli("info", "old", "--json"), run_cli("info", "old")
    assert values["data_digest"] == hashlib.sha256(Path("train.csv").read_bytes()).hexdigest()
    assert values["version"] == version("oddbits")
    assert values["parameters"]["kind"] == "table"
    assert values["false_alarm_rate"] < 0.03 < 0.5 < values["recall"]
    assert any("cells of a subset" in line for line in values["stores"])
    for key in "model_id", "date", "data_digest":
        assert values[key] in text


def test_info_of_an_older_format_omits_what_it_did_not_record(run_cli):
    values = run_cli("info", path := FIXTURE_DIRECTORY / "format-1" / "table.oddbits", "--json")
    assert [values[key] for key in ("version", "date", "recall")] == ["0.1", None, None]
    assert "not recorded" in run_cli("info", path)


def test_the_id_depends_on_the_fitted_content_only(run_cli, monkeypatch, tmp_path):
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "86400")
    detector = Detector().fit("train.csv")
    detector.set_params(alpha=0.05).save(tmp_path / "copy")
    copy, old, new = (run_cli("info", path, "--json") for path in (tmp_path / "copy", "old", "new"))
    assert copy["date"] == "1970-01-02" != old["date"]
    assert detector.assess("batch.csv").model_id == copy["model_id"] == old["model_id"]
    assert old["model_id"] not in (
        new["model_id"],
        detector.calibrate("train.csv").fitted_.model_id,
    )


def test_outputs_name_the_model_without_a_further_column(run_cli):
    model_id = load("old").fitted_.model_id
    for command in "score", "drift":
        assert run_cli(command, "old", "batch.csv", "--json")["model_id"] == model_id
    assert model_id not in run_cli("score", "old", "batch.csv")
    assert model_id in report.html(load("old").tally("batch.csv"))


def test_diff_groups_the_changed_verdicts_by_reason(run_cli):
    values = run_cli("diff", "old", "new", "batch.csv", "--json")
    before, after = (load(name).assess("batch.csv").flagged for name in ("old", "new"))
    assert values["items"] == 67
    assert values["newly_flagged"] == np.sum(after & ~before) >= 10
    assert values["no_longer_flagged"] == np.sum(before & ~after) >= 6
    assert values["still_flagged"] == np.sum(before & after)
    largest = values["no_longer_flagged_groups"][0]
    assert largest["name"] == "country: unseen"
    assert "FR" in largest["examples"][0]["reason"]
    assert "country: unseen" in run_cli("diff", "old", "new", "batch.csv")
    assert "0 of 67 verdicts change" in run_cli("diff", "old", "old", "batch.csv")


def test_diff_rejects_models_of_different_kinds(run_cli):
    samples.require_kind("log")
    other = FIXTURE_DIRECTORY / "format-1" / "log.oddbits"
    assert "log data" in run_cli("diff", "old", other, "batch.csv", expected_code=2)


def split_flags(ids, chunk_length):
    result = Result(*[np.array(ids)] * len(ARRAY_FIELDS), alpha=0.1)
    result = replace(result, flagged=np.ones(len(ids), bool))
    return (result[start : start + chunk_length] for start in range(0, len(ids), chunk_length))


@given(st.integers(1, 30), st.integers(1, 9), st.integers(1, 9))
def test_streams_are_aligned_by_position(count, first_length, second_length):
    streams = split_flags(range(count), first_length), split_flags(range(count), second_length)
    pairs = list(align_results(*streams, matches_ids=False))
    assert [x for first, _ in pairs for x in first.id] == list(range(count))
    assert all(first.id.tolist() == second.id.tolist() for first, second in pairs)
    with pytest.raises(OddbitsError, match="different numbers"):
        list(align_results(split_flags(range(count), 3), split_flags(range(count + 1), 4), False))


@given(*[st.lists(st.integers(0, 9), min_size=1, max_size=12)] * 2)
def test_sessions_are_aligned_by_id_and_none_is_lost(first_ids, second_ids):
    pairs = list(align_results(split_flags(first_ids, 2), split_flags(second_ids, 3), True))
    assert all(first.id.tolist() == second.id.tolist() for first, second in pairs)
    for side, ids in enumerate([first_ids, second_ids]):
        assert sorted(x for pair in pairs for x in pair[side].id[pair[side].flagged]) == sorted(ids)
    common_count = sum(min(first_ids.count(x), second_ids.count(x)) for x in set(first_ids))
    assert sum(np.sum(first.flagged & second.flagged) for first, second in pairs) == common_count
