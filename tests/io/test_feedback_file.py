import pytest

from oddbits import OddbitsError
from oddbits.io.feedback import FeedbackFile, Sample

ROW, OTHER_ROW = Sample("table", [{"a": 1.5, "b": "x"}]), Sample("table", [{"a": 2, "b": "é\n"}])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "feedback.jsonl"


def test_an_undo_restores_the_earlier_label_after_a_restart(path):
    FeedbackFile(path).add_marks([ROW], "real")
    FeedbackFile(path).add_marks([ROW, OTHER_ROW], "fine")
    assert [mark.label for mark in FeedbackFile(path).get_marks()] == ["fine", "fine"]
    content = path.read_bytes()
    assert len(FeedbackFile(path).undo_last_action()) == 2
    assert path.read_bytes().startswith(content)
    file = FeedbackFile(path)
    assert (file.get_label(ROW), file.get_label(OTHER_ROW)) == ("real", None)
    assert len(file.undo_last_action()) == 1
    assert file.undo_last_action() == FeedbackFile(path).get_marks() == []


def test_a_sample_is_identified_by_its_content():
    assert Sample("table", [{"b": "x", "a": "1.50", "c": None}]).key == ROW.key != OTHER_ROW.key
    moved = (Sample("image", [{"path": name, "sha256": "00"}]) for name in ("a.png", "b.png"))
    assert len({sample.key for sample in moved}) == 1


def test_an_incident_matches_a_mark_with_other_bounds(path):
    rows, file = [{"time": index, "value": 0} for index in range(10)], FeedbackFile(path)
    file.add_marks([Sample("series", rows[2:5], rows[:2])], "real")
    assert file.get_label(Sample("series", rows[4:7], rows[:4])) == "real"
    assert file.get_label(Sample("series", rows[5:7], rows[:5])) is None


@pytest.mark.parametrize(("removed_count", "label"), [(1, "fine"), (20, None)])
def test_an_unterminated_last_line_loses_no_other_mark(path, removed_count, label):
    FeedbackFile(path).add_marks([OTHER_ROW], "fine")
    path.write_bytes(path.read_bytes()[:-removed_count])
    FeedbackFile(path).add_marks([ROW], "real")
    file = FeedbackFile(path)
    assert (file.get_label(ROW), file.get_label(OTHER_ROW)) == ("real", label)


@pytest.mark.parametrize("line", [b"a,b", b"[1]", b'{"label": "maybe"}', b"\xff\xfe\xfd"])
def test_another_file_is_rejected_with_the_line_number(path, line):
    path.write_bytes(b"\n" + line)
    with pytest.raises(OddbitsError, match="line 2 of"):
        FeedbackFile(path)
