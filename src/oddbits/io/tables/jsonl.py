"""JSON Lines, and JSON arrays of objects."""

__lazy_modules__ = ["msgspec"]

import io
import json
import re
from collections.abc import Iterator, Sequence
from itertools import batched, chain, filterfalse
from pathlib import Path
from typing import Any, BinaryIO, Self

import msgspec

from oddbits.core.errors import OddbitsError
from oddbits.core.space import Array
from oddbits.io.files import get_suffix
from oddbits.io.formats import FORMATS, create_format_error
from oddbits.io.subset import select_records, write_text
from oddbits.io.tables.frames import select_record_cells
from oddbits.io.tables.names import match_columns, normalize_name
from oddbits.io.tables.nested import flatten_records
from oddbits.io.tables.source import CellChunk, validate_column_count
from oddbits.io.tables.textfile import TextFile
from oddbits.io.text import INVALID_BYTES_MESSAGE, Span, has_invalid_bytes

MAX_ARRAY_LENGTH = 1 << 28
"""In characters."""
MAX_SPARSE_KEY_COUNT = 1000
"""The limit on keys if a record has under 1% of them on average."""
_NON_RECORD = re.compile(r"\s*$|//|#|```")
"""A blank line, a comment or a Markdown fence."""
_WHITESPACE = re.compile(r"\s*")


class JsonFile(TextFile):
    """A file of JSON objects. Nested objects are flattened to dotted column names."""

    is_sparse = True

    def read_header(self, known_names: Sequence[str]) -> None:
        super().read_header(known_names)
        with self.open_stream() as stream:
            self.is_array_file = stream.read(4096).lstrip().startswith("[")
        self.names = self._find_known_keys(known_names) if known_names else self._find_all_keys()
        if not self.names:
            raise OddbitsError(f"{self.name} holds no JSON objects, one a line or in one array")

    def _find_all_keys(self) -> list[str]:
        """Return every key of the file. An ignored object counts as one key."""
        prefixes = tuple(f"{name}." for name in self.options.ignore)
        keys: dict[str, None] = {}
        record_count = cell_count = 0
        for texts in self._read_blocks(None):
            records = list(filter(None, _parse_records(texts)))
            for key in dict.fromkeys(chain.from_iterable(records)):
                keys[next((p[:-1] for p in prefixes if key.startswith(p)), key)] = None
            record_count += len(records)
            cell_count += sum(map(len, records))
            if len(keys) > max(MAX_SPARSE_KEY_COUNT, 100 * cell_count / max(record_count, 1)):
                parent = next(reversed(keys)).rpartition(".")[0]
                raise OddbitsError(
                    f"{self.name} has at least {len(keys):,} different keys, each in few records; "
                    f"a table takes {MAX_SPARSE_KEY_COUNT:,} such columns"
                    + f"; leave them out with --ignore {parent}"
                    * bool(parent)
                )
            validate_column_count(len(keys) or 1, self.name)
        return list(keys)

    def _find_known_keys(self, known_names: Sequence[str]) -> list[str]:
        """Read until all `known_names` have appeared. Return them with some of the other keys."""
        expected = [*known_names, *filter(None, [self.options.id])]
        expected = [name for name in expected if name not in self.partition.hive_values]
        normalized = set(map(normalize_name, expected))
        keys: dict[str, None] = {}
        missing = expected
        # The first partition validates the whole file, so the others read only their own span.
        for texts in self._read_blocks(None if self.is_first_partition else self.span):
            for key in dict.fromkeys(chain.from_iterable(filter(None, _parse_records(texts)))):
                if len(keys) < MAX_SPARSE_KEY_COUNT or normalize_name(key) in normalized:
                    keys[key] = None
            matches = zip(expected, match_columns(expected, list(keys)), strict=True)
            if not (missing := [name for name, indices in matches if not indices]):
                break
        return [*keys, *([] if self.is_first_partition else missing)]

    def _read_blocks(self, span: Span | None) -> Iterator[Sequence[str]]:
        """Yield the unchanged text of each record, in blocks."""
        with self.open_stream(span) as stream:
            if self.is_array_file:
                elements = self._split_array(stream.read(MAX_ARRAY_LENGTH + 1))
                yield from batched(elements, 10_000, strict=False)
            while text := self.read_block(stream):
                if lines := list(filterfalse(_NON_RECORD.match, io.StringIO(text, newline=""))):
                    yield lines

    def _split_array(self, text: str) -> Iterator[str]:
        if len(text) > MAX_ARRAY_LENGTH:
            raise OddbitsError(f"{self.name} is too large for one array; write one object a line")

        def skip_whitespace(offset: int) -> int:
            return match.end() if (match := _WHITESPACE.match(text, offset)) else offset

        decoder, offset = json.JSONDecoder(), text.index("[")
        try:
            while text.startswith(("[", ","), offset):
                start = offset = skip_whitespace(offset + 1)
                if not text.startswith("]", start):
                    stop = decoder.raw_decode(text, start)[1]
                    yield text[start:stop]
                    offset = skip_whitespace(stop)
                    if text.startswith("[", offset):
                        break
            if text[offset:].strip() != "]":
                raise json.JSONDecodeError("Expecting ',' or a final ']'", text, offset)
        except (ValueError, RecursionError) as error:
            raise OddbitsError(f"{self.name} is not valid JSON: {error}") from None

    def read_stored_chunks(self, indices: Sequence[int]) -> Iterator[CellChunk]:
        keys = [self.names[index] for index in indices]
        for block in self._read_blocks(self.span):
            for texts in batched(block, self.get_chunk_row_count(), strict=False):
                records = _parse_records(texts)
                rows = [record or {} for record in records]
                errors = {
                    index: f"the row {INVALID_BYTES_MESSAGE}"
                    if has_invalid_bytes(texts[index])
                    else "the row is not a valid JSON object"
                    for index, record in enumerate(records)
                    if record is None
                }
                yield CellChunk(select_record_cells(rows, keys, self.keeps_lists), errors)

    def are_spans_independent(self, spans: Sequence[Span]) -> bool:
        return not self.is_array_file

    def validate_target(self, target: Path) -> None:
        super().validate_target(target)
        target_format = FORMATS.get(get_suffix(target))
        expected = ".json" if self.is_array_file else ".jsonl"
        if target_format not in (None, FORMATS[expected], FORMATS.get(get_suffix(self.path))):
            raise create_format_error(target, self.path, expected)

    @classmethod
    def write_subset(cls, files: Sequence[Self], keep: Array, stream: BinaryIO) -> None:
        if len({file.is_array_file for file in files}) > 1:
            raise OddbitsError("JSON arrays and JSON Lines cannot be written as one file")
        texts = (text for file in files for block in file._read_blocks(None) for text in block)
        kept = select_records(texts, keep, files[0].name)
        if files[0].is_array_file:
            kept = iter(["[", ",\n".join(kept), "]\n"])
        else:
            kept = (line if line[-1] in "\r\n" else line + "\n" for line in kept)
        write_text(stream, kept, files[0].encoding)


def _parse_records(texts: Sequence[str]) -> list[dict[str, Any] | None]:
    """Return the flattened objects, with None for each text that is not a JSON object."""
    try:
        records: list[Any] = list(map(msgspec.json.Decoder(dict).decode, texts))
        # Flattening costs more than parsing, and most files do not need it.
        is_flat = "".join(texts).count("{") == len(texts) and all(
            key == key.strip() for key in set(chain.from_iterable(records))
        )
        return records if is_flat else list(flatten_records(records))
    except ValueError, RecursionError:  # msgspec also rejects NaN and Infinity.
        return list(map(_parse_record, texts))


def _parse_record(text: str) -> dict[str, Any] | None:
    try:
        record = json.loads(text)
        return (
            flatten_records([record])[0]
            if isinstance(record, dict) and not has_invalid_bytes(text)
            else None
        )
    except ValueError, RecursionError:
        return None
