import io
import json
import os
import signal
import subprocess
import sys
import time

import pandas as pd
import pytest
import samples

from oddbits import load
from oddbits.cli import options, run

COMMAND = [sys.executable, "-m", "oddbits"]


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("commands")
    samples.generate_table(300).to_csv(directory / "train.csv", index=False)
    new = pd.concat([samples.generate_table(20, 2), samples.generate_outliers("table", 2)])
    new.to_csv(directory / "new.csv", index=False)
    assert run(["fit", str(directory / "train.csv"), "-o", str(directory / "model")]) == 0
    return directory


@pytest.fixture
def run_cli(data_directory, monkeypatch, capsys):
    monkeypatch.chdir(data_directory)

    def run_line(command_line, expected_code=0):
        assert run(command_line.split()) == expected_code
        return capsys.readouterr()

    return run_line


def test_score_matches_the_python_api(run_cli):
    captured = run_cli("score model new.csv")
    results, expected = pd.read_csv(io.StringIO(captured.out)), load("model").assess("new.csv")
    assert list(results) == list(expected.get_columns())
    assert results.score.tolist() == pytest.approx(expected.score)
    assert results.flagged.tolist() == expected.flagged.tolist()
    assert "weight" in results.reason.iloc[-1]
    assert "expected by chance" in captured.err


def test_summaries_print_as_json(run_cli, tmp_path):
    fit = json.loads(run_cli(f"fit train.csv -o {tmp_path / 'm'} --ignore visits --json").out)
    assert (fit["kind"], fit["items"], fit["calibration"]) == ("table", 300, "cross-fitted")
    assert "ignore" in fit["data"]["visits"]
    assert json.loads(run_cli("score model new.csv --json").out)["items"] == 22
    recalibrated = json.loads(run_cli(f"calibrate model new.csv -o {tmp_path / 'm'} --json").out)
    assert (recalibrated["calibration_items"], recalibrated["alpha"]) == (22, 1 / 23)
    catalog = json.loads(run_cli("list --json").out)
    assert "vae" in catalog["models"] and catalog["methods"]["regret"]["models"] == ["vae"]


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("fit absent.csv -o m", "absent.csv does not exist"),
        ("fit train.csv", "--output"),
        ("fit train.csv -o nowhere/m", "directory does not exist"),
        ("fit train.csv -o train.csv", "also an input"),
        ("fit train.csv -o m --ignore age", "age"),
        ("fit train.csv -o m --option components", "NAME=VALUE"),
        ("score new.csv model", "not an oddbits model file"),
        ("score model new.csv -o model", "also an input"),
        ("score model *.csv -o new.csv", "also an input"),
        ("score model . -o new.csv", "also an input"),
        ("score model new.csv -o m.parquet", ".csv, .tsv or .jsonl"),
        ("score model new.csv --alpha 0.001", "at least 999 calibration samples"),
        ("score model new.csv --alpha 2", "between 0 and 1"),
        ("fit train.csv -o m --type visits", "COLUMN=TYPE"),
        ("fit train.csv -o m --type visits=a --type visits=b", "two types"),
        ("score model new.csv -o m.parquet.gz", "not .parquet"),
        ("score model new.csv -o m.zip", "not .zip"),
        ("audit train.csv -o m.feather", "not .feather"),
        ("score model new.csv --report m.pdf", "not .pdf"),
        ("train", "No such command"),
    ],
)
def test_invalid_input_prints_one_line_and_writes_nothing(
    run_cli, data_directory, command_line, message
):
    before = {path: path.read_bytes() for path in data_directory.iterdir()}
    captured = run_cli(command_line, expected_code=2)
    assert not captured.out and captured.err.count("\n") == 1 and message in captured.err
    assert {path: path.read_bytes() for path in data_directory.iterdir()} == before


def test_user_text_is_escaped(run_cli, tmp_path):
    names = ["=cmd()", "@x", "-5", "[red]\x1b[2J"]
    samples.generate_table(4).assign(name=names, **{"\x1b[2J": 1}).to_csv(
        tmp_path / "a.csv", index=False
    )
    captured = run_cli(f"score model {tmp_path / 'a.csv'} --id name")
    assert pd.read_csv(io.StringIO(captured.out)).id.tolist() == ["'=cmd()", "'@x", *names[2:]]
    assert "[2J" in captured.err and "\x1b" not in captured.err


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_signal_leaves_the_existing_output(data_directory, tmp_path, signal_number):
    (output := tmp_path / "results.csv").write_text("earlier")
    process = subprocess.Popen(
        [*COMMAND, "score", data_directory / "model", "-", "-o", output],
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while len(os.listdir(tmp_path)) < 2 and process.poll() is None:  # noqa: PTH208
        time.sleep(0.02)
    time.sleep(0.2)
    process.send_signal(signal_number)
    process.wait(60)
    assert not process.communicate()[1] and process.returncode in (
        128 + signal_number,
        -signal_number,
    )
    assert output.read_text() == "earlier"
    assert signal_number == signal.SIGKILL or list(tmp_path.iterdir()) == [output]


@pytest.mark.parametrize(
    ("arguments", "excluded_modules"),
    [
        (["--help"], {"numpy", "polars", "rich"}),
        (
            ["score", "model", "new.csv", "--fdr", "0.2", "--json"],
            {"torch", "sklearn", "matplotlib"},
        ),
        (["drift", "model", "new.csv"], {"torch", "sklearn", "matplotlib"}),
        (["score", "model", "new.csv"], {"torch", "sklearn", "matplotlib"}),
    ],
)
def test_heavy_libraries_are_not_imported(data_directory, arguments, excluded_modules):
    script = f"import sys, oddbits.cli as c; assert not c.run({arguments}); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], cwd=data_directory, text=True)
    assert "click" in modules.split() and not excluded_modules & set(modules.split())


def test_fit_summary_reports_dependence_between_samples(run_cli, tmp_path):
    rows = samples.generate_table(300)[["height", "weight"]]
    (rows - rows.mean()).cumsum().round(1).to_csv(tmp_path / "walk.csv", index=False)
    command_line = f"fit {tmp_path / 'walk.csv'} -o {tmp_path / 'm'}"
    notes = json.loads(run_cli(f"{command_line} --json").out)["notes"]
    assert notes
    assert "\n".join(notes) in run_cli(command_line).out


def test_fit_options_reach_the_pipeline(run_cli, monkeypatch):
    calls = []

    def capture_arguments(data, config, read_options, feedback):
        calls.append((config, read_options))
        raise KeyboardInterrupt

    monkeypatch.setattr("oddbits.cli.commands.fit.fit_detector", capture_arguments)
    run_cli(
        r"fit train.csv -o m --type a=b=number --type c=category --separator \t --sheet Data "
        "--seed 3 --steps 4 --option a-b=5",
        expected_code=130,
    )
    ((config, read_options),) = calls
    assert read_options.types == {"a=b": "number", "c": "category"}
    assert (read_options.separator, read_options.sheet, read_options.seed) == ("\t", "Data", 3)
    assert (config.training.seed, config.training.steps, config.options) == (3, 4, {"a_b": 5})


def test_unknown_option_name_raises(data_directory):
    with pytest.raises(TypeError, match="seperator"):
        options.create_read_options(load(data_directory / "model").fitted_, seperator=";")


@pytest.mark.parametrize("command", ["check", "diagnose", "calibrate -o /dev/null"])
def test_seed_defaults_to_that_of_the_model(run_cli, tmp_path, command):
    run_cli(f"fit train.csv -o {tmp_path / 'm'} --seed 7")
    command_line = f"{command} {tmp_path / 'm'} train.csv --sample 60 --json"
    default, same, other = (
        run_cli(command_line + seed).out for seed in ("", " --seed 7", " --seed 0")
    )
    assert default == same != other
