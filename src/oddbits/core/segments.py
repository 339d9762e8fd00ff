"""The names of segments: parts of the data, such as hosts, that each have their own threshold."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import repeat

import numpy as np

from oddbits.core.space import Array, Batch


def join_segment_names(columns: Sequence[Iterable[str]]) -> Array:
    r"""Return each sample's segment name, given its text in each of the `segment` columns.

    >>> join_segment_names([["eu", "eu/west"], ["web", "db"]]).tolist()
    ['eu/web', 'eu\\/west/db']
    """
    if len(columns) == 1:
        return np.fromiter(columns[0], object)
    rows = list(zip(*columns, strict=True))
    names = {
        row: "/".join(text.replace("\\", "\\\\").replace("/", "\\/") for text in row)
        for row in set(rows)
    }
    return np.fromiter(map(names.__getitem__, rows), object, len(rows))


def encode_segments(segments: Array, codes_by_name: Mapping[str, int]) -> Array:
    """Return the code of each name in `segments`, or −1 if it has none."""
    codes = map(codes_by_name.get, segments.tolist(), repeat(-1))
    return np.fromiter(codes, np.int64, len(segments))


def factorize_segments(segments: Array) -> tuple[list[str], Array]:
    """Return the distinct names in ascending order, and the index of each sample's name."""
    names = sorted(set(segments.tolist()))
    return names, encode_segments(segments, {name: code for code, name in enumerate(names)})


def split_segments(segments: Array) -> dict[str, Array]:
    """Return the ascending indices of each segment's samples, in ascending order of the names.

    >>> split_segments(np.array(["b", "a", "b"], object))
    {'a': array([1]), 'b': array([0, 2])}
    """
    names, codes = factorize_segments(segments)
    order = np.argsort(codes.astype(np.min_scalar_type(len(names))), kind="stable")
    return dict(zip(names, np.split(order, np.bincount(codes).cumsum())[:-1], strict=True))


def attach_segments(batch: Batch, segments: Array | None) -> Array:
    """Return one array that holds each sample with its segment name, so both can be subsampled."""
    if segments is None:
        return batch
    records = np.empty(len(batch), [("sample", batch.dtype, batch.shape[1:]), ("segment", object)])
    records["sample"], records["segment"] = batch, segments
    return records


def detach_segments(records: Array) -> tuple[Batch, Array | None]:
    """Invert `attach_segments`."""
    if records.dtype.names != ("sample", "segment"):
        return records, None
    return records["sample"].copy(), records["segment"].copy()


def format_segment(name: str, max_length: int = 60) -> str:
    """Return `name` as one short line of printable text, for a message."""
    text = name if name.isprintable() else name.encode("unicode_escape").decode()
    return (text if len(text) <= max_length else text[: max_length - 1] + "…") or "(empty)"
