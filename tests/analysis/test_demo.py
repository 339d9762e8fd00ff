import json

import numpy as np
import pytest
from html_parsing import Document

from oddbits.analysis import demo
from oddbits.cli import run
from oddbits.core import errors


def test_default_detector_flags_what_raw_likelihood_prefers(tmp_path, monkeypatch, capsys):
    pytest.importorskip("torch")
    result = demo.run_demo()
    monkeypatch.setattr("oddbits.cli.commands.demo.run_demo", lambda: result)
    monkeypatch.chdir(tmp_path)
    assert run(["demo", "--json"]) == 0
    values = json.loads(capsys.readouterr().out)
    held_out, _, digits = values["sets"]
    assert held_out["flagged"] <= 0.04
    assert digits["likelihood_flagged"] < 0.05 < 0.9 < digits["flagged"]
    assert (
        values["diagnosis"]["likelihood_auroc"] < 0.2 < 0.95 < values["diagnosis"]["detector_auroc"]
    )
    document = Document((tmp_path / "oddbits-demo.html").read_text("utf-8"))
    assert document.find_images("Entropy and KL")
    assert document.find_images("Where the image is unfamiliar")
    assert "simpler than usual" in document.text
    assert f"{digits['model_bits']:.2f}" in str(result)
    assert max(map(len, str(result).splitlines())) <= 80


def test_patches_do_not_overlap():
    rows, columns = np.indices((100, 100))
    tile = (rows // demo.PATCH_SIZE * 7 + columns // demo.PATCH_SIZE).astype(np.uint8)
    patches = demo.extract_patches(np.stack([tile] * 3, 2)).reshape(-1, 3 * demo.PATCH_SIZE**2)
    assert not np.ptp(patches, 1).any()
    assert len(set(patches[:, 0])) == len(patches) == (100 // demo.PATCH_SIZE) ** 2


def test_test_images_are_disjoint_from_training_images():
    training_images, test_images = demo.load_images()
    assert not set(map(bytes, training_images)) & set(
        map(bytes, np.concatenate(list(test_images.values())))
    )


def test_missing_torch_gives_the_install_command(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(errors, "find_spec", lambda _: None)
    assert run(["demo", "--report", str(tmp_path / "a.html")]) == 2
    assert "pip install 'oddbits[torch]'" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_unwritable_report_is_rejected_before_any_work(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("oddbits.cli.commands.demo.run_demo", pytest.fail)
    assert run(["demo", "--report", str(tmp_path / "absent" / "a.html")]) == 2
    assert "directory does not exist" in capsys.readouterr().err
