import json

import pandas as pd
import pytest
import samples

from oddbits.cli import run


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("batches")
    clean, outliers = samples.generate_table(900, 1), samples.generate_outliers("table", 100, 2)
    tables = {
        "train": samples.generate_table(400),
        "clean": clean,
        "mixed": pd.concat([clean, outliers]),
    }
    for name, rows in (tables | {"isolated": pd.concat([clean, outliers[:1]])}).items():
        rows.to_csv(directory / f"{name}.csv", index=False)
    (directory / "ragged.csv").write_text("height,weight,visits,country\n170,70,3,US\n170,70\n")
    assert run(["fit", str(directory / "train.csv"), "-o", str(directory / "model")]) == 0
    return directory


@pytest.fixture
def run_cli(directory, monkeypatch, capsys):
    monkeypatch.chdir(directory)
    capsys.readouterr()
    return lambda command_line: (run(command_line.split()), *capsys.readouterr())


@pytest.mark.parametrize(
    ("command_line", "expected_code"),
    [
        ("drift model mixed.csv", 0),
        ("drift model mixed.csv --fail-on shifted", 1),
        ("drift model clean.csv --fail-on shifted,foreign,errors", 0),
        ("drift model mixed.csv --fail-on shifted:30%", 0),
        ("drift model mixed.csv --fail-on foreign:0.05", 1),
        ("drift model mixed.csv --fail-on foreign:15%", 0),
        ("score model clean.csv --fail-on flagged", 1),
        ("score model clean.csv --fail-on flagged:5% --fail-on errors", 0),
        ("score model clean.csv --fdr 0.05 --fail-on flagged", 0),
        ("score model clean.csv --fail-on flagged,flagged:5%", 1),
        ("score model ragged.csv --fail-on errors", 1),
        ("score model ragged.csv --fail-on flagged", 1),
    ],
)
def test_fail_on_sets_the_exit_code(run_cli, command_line, expected_code):
    exit_code, _, stderr = run_cli(command_line)
    assert (exit_code, "Failed on" in stderr) == (expected_code, bool(expected_code))


def test_output_is_written_when_a_threshold_is_exceeded(run_cli):
    exit_code, summary, _ = run_cli("score model mixed.csv -o out.csv --json --fail-on flagged:5%")
    assert exit_code == 1
    assert pd.read_csv("out.csv").flagged.sum() == json.loads(summary)["flagged"] >= 100


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("score model clean.csv --fail-on shifted", "not one of flagged, errors"),
        ("score model clean.csv --fail-on flagged:5", "not a fraction"),
        ("score model clean.csv --fail-on flagged:nan", "not a fraction"),
        ("score model clean.csv --fail-on flagged:", "not a fraction"),
        ("score model clean.csv --alpha 0.1 --fdr 0.1", "not both"),
        ("score model clean.csv --jobs 2 --scheduler 127.0.0.1:1", "not both"),
        ("drift model clean.csv --alpha 2", "between 0 and 1"),
        ("audit clean.csv -o clean.csv", "also an input"),
        ("audit -", "reads its data twice"),
    ],
)
def test_invalid_usage_prints_one_line(run_cli, command_line, message):
    exit_code, output, stderr = run_cli(command_line)
    assert (exit_code, output, stderr.count("\n")) == (2, "", 1)
    assert message in stderr


def test_summary_explains_zero_discoveries_and_lists_the_highest_scores(run_cli):
    _, results, summary = run_cli("score model isolated.csv --fdr 0.05")
    assert ",true," not in results
    assert "at least 45 samples must reach it" in summary
    assert summary.partition("reason\n")[2].split()[0] == "900"


def test_drift_prints_json(run_cli):
    result = json.loads(run_cli("drift model mixed.csv --json")[1])
    assert result["shifted"] is True
    assert result["p_value"] < 1e-6
    assert 0.05 <= result["foreign_share_lower"] <= 0.1
    assert result["columns"][0]["name"] == "weight"


def test_audit_writes_the_ranking(run_cli):
    exit_code, summary, _ = run_cli("audit isolated.csv -o ranking.csv --top 3")
    ranking = pd.read_csv("ranking.csv")
    assert (exit_code, len(ranking), ranking.id[0], ranking.flagged.sum()) == (0, 901, 900, 3)
    assert "weight" in ranking.reason[0]
    assert "No false-alarm rate is guaranteed" in summary
