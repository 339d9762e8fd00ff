"""Decompression and decoding."""

import gzip
import io
import lzma
import os
import threading

import numpy as np
import pytest
import samples

from oddbits.core.errors import OddbitsError
from oddbits.core.options import ReadOptions
from oddbits.io.sequences.sources import read_text_chunks
from oddbits.io.tables import write_table_subset
from oddbits.io.text import SAMPLE_SIZE, open_text
from oddbits.kinds import detect_kind


def create_csv(words, row_count=300):
    return "city,x\n" + "".join(f"{words[n % len(words)]},{n}\n" for n in range(row_count))


def read_text(path, **options):
    with open_text(path, **options) as stream:
        return stream.read()


def read_lines(data, **options):
    chunks = read_text_chunks(data, ReadOptions(**options))
    return [text for chunk in chunks for text in chunk.texts]


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1252", "Zürich Genève Köln"),
        ("cp1252", "España Málaga"),
        ("cp1252", "Tromsø"),
        ("cp1252", "5°C £5 €"),
        ("cp1250", "Łódź Kraków Gdańsk"),
        ("cp1251", "Иван Москва"),
        ("shift_jis", "東京 大阪"),
        ("iso2022_jp", "東京 大阪"),
        ("gbk", "北京 上海 广州"),
        *((name, "é€😀 a") for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")),
    ],
)
def test_the_encoding_is_detected(encoding, words, write_file):
    text = create_csv(words.split())
    assert read_text(write_file(text.encode(encoding))) == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_the_sample_may_end_inside_a_character(encoding, write_file):
    text = "é€😀 " * (SAMPLE_SIZE // 8) + "\n"
    assert read_text(write_file(text.encode(encoding))) == text


def test_a_named_encoding(write_file):
    assert read_text(write_file("é".encode("cp850")), encoding="cp850") == "é"
    assert read_text(write_file("é".encode("utf-16")), encoding="utf-16-le") == "é"
    with pytest.raises(OddbitsError, match="--encoding klingon"):
        read_text(write_file("a"), encoding="klingon")


@pytest.mark.parametrize("content", [bytes(range(256)), "a,b\n".encode("utf-16")[:-1]])
def test_undecodable_data_names_the_option(content, write_file):
    with pytest.raises(OddbitsError, match="--encoding"):
        read_text(write_file(content))


@pytest.mark.parametrize("record", [b"Z\xfcrich,1\n", b"\0" * 5000 + b"\n", b"1,Z\xc3"])
@pytest.mark.parametrize("row_count", [2, 300, 100_000])
def test_a_corrupt_record_affects_no_other(record, row_count, write_file, read_rows):
    text = create_csv(["Zürich", "Genève"], row_count)
    path = write_file(text.encode() + record)
    *rows, error = read_rows(path)
    assert rows == [line.split(",") for line in text.splitlines()]
    assert ("1 cell" if b"\0" in record else "--encoding") in error
    assert read_lines(path)[:-1] == text.splitlines()


def test_an_early_invalid_byte_does_not_decide_for_later_text(write_file):
    content = b"bad \xf7\xbf\n" + b"plain line\n" * 200_000 + "café\n".encode()
    assert read_lines(write_file(content, "app.log"))[-1] == "café"


def test_an_invalid_byte_is_an_error_row_in_text_and_json(write_file, read_rows):
    content = '{"a": "é"}\n'.encode() * 3 + b'{"a": "\xe9"}\n'
    assert "--encoding" in read_rows(write_file(content, "t.jsonl"))[4]
    (chunk,) = samples.require_kind("text")().read(write_file(content, "t.txt"), ReadOptions())
    assert list(chunk.errors) == [3]
    assert "--encoding" in chunk.errors[3]


def test_a_subset_restores_invalid_bytes(write_file, tmp_path):
    path = write_file(create_csv(["Köln"], 2).encode() + b"K\xf6ln,5\n")
    write_table_subset(path, ReadOptions(), [], np.array([0, 0, 1]), tmp_path / "kept.csv")
    assert (tmp_path / "kept.csv").read_bytes() == b"city,x\nK\xf6ln,5\n"


@pytest.mark.parametrize("encoding", ["cp850", "utf-8", "utf-16"])
@pytest.mark.parametrize("ascii_count", [1, 150_000])
def test_the_training_encoding_is_a_hint(encoding, ascii_count, write_file, read_rows):
    path = write_file((create_csv(["Oslo"], ascii_count) + "Málaga,1\n").encode(encoding))
    assert read_rows(path, training_encoding="cp850")[-1] == ["Málaga", "1"]
    assert read_lines(path, training_encoding="cp850")[-1] == "Málaga,1"


@pytest.mark.parametrize("encoding", ["cp850", "utf-8"])
def test_the_training_encoding_applies_to_standard_input(encoding, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO("Málaga\n".encode(encoding))))
    assert read_lines("-", training_encoding="cp850") == ["Málaga"]


def test_a_named_pipe_is_read_once(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    writer = threading.Thread(target=path.write_bytes, args=["Köln\n".encode("cp1252")])
    writer.start()
    assert read_lines(path) == ["Köln"]
    writer.join()


@pytest.mark.parametrize(("name", "compress"), [("t.gz", gzip.compress), ("t.xz", lzma.compress)])
def test_kind_detection_reports_a_truncated_archive(name, compress, write_file):
    archive = compress("".join(f"please book table {n}\n" for n in range(5000)).encode())
    with pytest.raises(OddbitsError, match="cut short"):
        detect_kind(write_file(archive[: len(archive) // 2], name))
