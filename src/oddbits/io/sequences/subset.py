"""Subsets of files of lines, FASTA records and FASTQ records."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import chain, islice
from pathlib import Path
from typing import Any

from oddbits.core.errors import OddbitsError
from oddbits.core.space import Array
from oddbits.io.files import get_suffix, open_output
from oddbits.io.formats import FORMATS, create_format_error, validate_subset_target
from oddbits.io.sequences.fastx import detect_format
from oddbits.io.sources import resolve_sources
from oddbits.io.subset import select_records, write_text
from oddbits.io.text import open_text

type RecordSplitter = Callable[[Iterator[str]], Iterator[Iterable[str]]]
"""Groups the lines of a file into records."""


def write_record_subset(
    files: Sequence[tuple[Any, Path]],
    encoding: str | None,
    split_records: RecordSplitter,
    keep: Array,
    training_encoding: str | None = None,
) -> None:
    """Copy the records that the mask `keep` selects, for each (source, target) in `files`.

    A target has the encoding of its source and the compression that its suffix names. No target
    appears until all are written.
    """
    with ExitStack() as outputs:
        for data, target in files:
            sources = resolve_sources(data, strings_are_samples=True)
            if not sources or sources.is_pipe or len(sources.files) > 1:
                raise OddbitsError(f"only a single file can be filtered, not {data!s:.80}")
            source = sources.files[0].path
            validate_subset_target(source, target)
            with open_text(source, encoding, "", training_encoding=training_encoding) as text:
                head = list(islice(text, 100))
                _validate_record_format(head, source, target)
                records = select_records(split_records(chain(head, text)), keep, source)
                output = outputs.enter_context(open_output(target))
                write_text(output, chain.from_iterable(records), text.encoding)


def _validate_record_format(head: list[str], source: Path, target: Path) -> None:
    target_format, record_format = FORMATS.get(get_suffix(target)), detect_format(head)
    is_mismatch = target_format in ("FASTA", "FASTQ") and target_format != record_format.upper()
    if is_mismatch and get_suffix(target) != get_suffix(source):
        suffix = ".txt" if record_format == "lines" else f".{record_format}"
        raise create_format_error(target, source, suffix)
