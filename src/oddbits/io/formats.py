"""The file format that a suffix or a signature names."""

import re
from pathlib import Path
from typing import Any

from oddbits.core.errors import OddbitsError
from oddbits.io.files import COMPRESSIONS, get_suffix
from oddbits.io.sources import resolve_sources
from oddbits.io.text import open_binary

TABLE_FORMATS = {
    ".csv": "CSV",
    **dict.fromkeys([".tsv", ".tab"], "TSV"),
    ".psv": "PSV",
    **dict.fromkeys([".jsonl", ".ndjson"], "JSON Lines"),
    ".json": "JSON",
    **dict.fromkeys([".parquet", ".pq"], "Parquet"),
    **dict.fromkeys([".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"], "workbook"),
    ".npy": "NPY",
    ".npz": "NPZ",
}
FORMATS = {
    **TABLE_FORMATS,
    **dict.fromkeys([".fa", ".fas", ".fasta", ".ffn", ".fna"], "FASTA"),
    **dict.fromkeys([".fq", ".fastq"], "FASTQ"),
}
BINARY_SUFFIXES = {"Parquet": ".parquet", "workbook": ".xlsx", "NPY": ".npy", "NPZ": ".npz"}
"""The suffix with which each binary format is written."""

_UNSUPPORTED_SUFFIXES = {
    *(".zip", ".tar", ".tgz", ".7z", ".lz4", ".br", ".html", ".xml", ".pdf", ".oddbits"),
    *(".arrow", ".feather", ".avro", ".orc", ".h5", ".pkl", ".db", ".sqlite", ".bam", ".sam"),
}
_SIGNATURES = {
    "Parquet": re.compile(rb"PAR1"),
    "workbook": re.compile(rb"PK\x03\x04"),
    "JSON": re.compile(rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"'),
}


def is_table_path(path: Path) -> bool:
    """Return whether the suffix of `path` names a table format."""
    return get_suffix(path) in TABLE_FORMATS


def detect_storage_format(path: Path) -> str | None:
    """Return the format that the suffix or else the first bytes name, or None for other text."""
    if file_format := FORMATS.get(get_suffix(path)):
        return file_format
    with open_binary(path) as stream:
        head = stream.read(256)
    return next((name for name, pattern in _SIGNATURES.items() if pattern.match(head)), None)


def validate_subset_target(data: Any, target: Path) -> None:
    """Raise `OddbitsError` if the suffix of `target` names a format that the files `data` lack.

    A subset is always written in the format of its input.
    """
    if (sources := resolve_sources(data)) is None:
        return
    source = sources.select(lambda file: is_table_path(file.path))[0].path
    source_format, suffix = detect_storage_format(source), get_suffix(target)
    target_format = FORMATS.get(suffix)
    if expected := BINARY_SUFFIXES.get(source_format or ""):
        is_valid = suffix in ("", expected) or target_format == source_format == "Parquet"
        is_valid &= target.suffix.lower() not in COMPRESSIONS
    elif get_suffix(source) in FORMATS:
        expected, is_valid = get_suffix(source), target_format in (None, source_format)
    else:  # The writer checks the separator or record format of other text.
        expected, is_valid = get_suffix(source) or ".txt", target_format not in BINARY_SUFFIXES
    if not is_valid or suffix in _UNSUPPORTED_SUFFIXES:
        raise create_format_error(target, source, expected)


def create_format_error(target: Path, source: Path, expected_suffix: str) -> OddbitsError:
    """Return the error for a `target` whose suffix does not name the format of `source`."""
    return OddbitsError(
        f"cannot write {target}: records are copied in the format of {source}, "
        f"so the output name must end in {expected_suffix}"
    )
