"""Writing of selected text records, byte for byte."""

import codecs
from collections.abc import Iterable, Iterator
from itertools import batched, zip_longest
from typing import BinaryIO

from oddbits.core.errors import OddbitsError
from oddbits.core.space import Array

WRITE_BATCH_SIZE = 1024


def select_records[T](records: Iterable[T], keep: Array, source_name: object) -> Iterator[T]:
    """Yield the records that the mask `keep` selects. Raise if their counts differ."""
    for record, is_kept in zip_longest(records, keep.tolist()):
        if record is None or is_kept is None:
            raise OddbitsError(f"{source_name} changed while it was being filtered")
        if is_kept:
            yield record


def write_text(stream: BinaryIO, texts: Iterable[str], encoding: str) -> None:
    """Write `texts` to `stream`, restoring the bytes that could not be decoded."""
    encoder = codecs.getincrementalencoder(encoding)("surrogateescape")
    for batch in batched(texts, WRITE_BATCH_SIZE, strict=False):
        stream.write(encoder.encode("".join(batch)))
