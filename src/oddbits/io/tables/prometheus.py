"""Saved responses of Prometheus's `query_range` endpoint, as a table in long format."""

__lazy_modules__ = ["msgspec", "polars"]

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, Self

import msgspec
import numpy as np
import polars as pl

from oddbits.core.errors import OddbitsError
from oddbits.core.progress import warn
from oddbits.core.space import Array
from oddbits.io.files import get_suffix
from oddbits.io.sources import Sources
from oddbits.io.tables.nested import list_named_columns
from oddbits.io.tables.source import CellChunk, build_frame
from oddbits.io.tables.textfile import TextFile
from oddbits.io.text import open_binary

COLUMNS = ("time", "series", "value")
HEAD_SIZE = 512
_SIGNATURE = re.compile(
    rb'[^{\[]{0,3}\{("status":"error","errorType":"(bad_data|execution)"|'
    rb'("\w+":("\w+"|false|true),)*'
    rb'"data":\{"(resultType":"(matrix|vector)"|result":\[\{"(metric"|values":\[\[\d)))'
)


def is_range_response(path: Path) -> bool:
    """Return whether the file starts like a response of the Prometheus query API."""
    with suppress(OSError, OddbitsError), open_binary(path) as stream:
        return is_response_head(stream.read(HEAD_SIZE))
    return False


def is_response_head(content: bytes) -> bool:
    """Like `is_range_response`, for the first bytes in UTF-8 or UTF-16."""
    return bool(_SIGNATURE.match(content[:HEAD_SIZE].translate(None, b"\0 \t\r\n")))


def get_fit_defaults(sources: Sources | None) -> dict[str, Any]:
    """Return the `kind`, `time` and `segment` of range responses, and nothing for other data."""
    files = [file for file in sources.files if not file.is_auxiliary] if sources else []
    if files and all(is_range_response(file.path) for file in files):
        return {"kind": "series", "time": "time", "segment": ["series"]}
    return {}


def decode_response(content: str | bytes, source_name: str) -> list[dict[str, Any]]:
    """Return the `metric` labels and the undecoded `values` of each series of a response.

    Raises:
        OddbitsError: If the response is an error, is partial, or is not that of a range query.
    """
    try:
        members = msgspec.json.decode(content, type=dict[str, msgspec.Raw])
        data = msgspec.json.decode(members.pop("data", b"null"), type=dict[str, msgspec.Raw] | None)
        status = {name: msgspec.json.decode(value) for name, value in members.items()}
        if status.get("status") == "error":
            raise OddbitsError(f"{source_name} rejected the query: {status.get('error')}")
        if not data or msgspec.json.decode(data["resultType"]) != "matrix":
            raise OddbitsError(f"{source_name} is not a response of /api/v1/query_range")
        series = msgspec.json.decode(data["result"], type=list[dict[str, msgspec.Raw]])
        # Any other warning reports a failed store, whose series are then absent.
        for message in [
            *status.get("warnings", []),
            *["isPartial"] * bool(status.get("isPartial")),
        ]:
            if not message.startswith("PromQL "):
                raise OddbitsError(f"{source_name} gave a partial response: {message}")
            warn(message)
        if any("histograms" in item for item in series):
            raise OddbitsError(f"{source_name} has native histograms; use histogram_quantile")
        return [
            {
                "metric": msgspec.json.decode(item["metric"], type=dict[str, str]),
                "values": item["values"],
            }
            for item in series
        ]
    except (msgspec.MsgspecError, KeyError) as error:
        raise OddbitsError(f"{source_name} is not a whole query_range response: {error}") from None


def format_labels(labels: dict[str, str]) -> str:
    """Return the PromQL selector of a series.

    >>> format_labels({"job": "api", "__name__": "up"})
    'up{job="api"}'
    """
    pairs = (
        f"{name}={json.dumps(value, ensure_ascii=False)}"
        for name, value in sorted(labels.items())
        if name != "__name__"
    )
    return f"{labels.get('__name__', '')}{{{','.join(pairs)}}}"


class PrometheusFile(TextFile):
    """One response, or one on each line of a `.jsonl` file. A row is one point of one series.

    A label has its own column only if an option or the model names it. A numeric label such as a
    status code would otherwise be modeled as a measurement.
    """

    def read_header(self, known_names: Sequence[str]) -> None:
        super().read_header(known_names)
        named = [*list_named_columns(known_names, self.options), *self.options.segment]
        names = [name for name in dict.fromkeys(named) if name not in COLUMNS]
        responses = self._read_responses() if names else []
        labels = {label for series in responses for item in series for label in item["metric"]}
        self.names = [*COLUMNS, *(name for name in names if name in labels)]

    def _read_responses(self) -> Iterator[list[dict[str, Any]]]:
        with self.open_stream() as stream:
            texts = stream if get_suffix(self.path) == ".jsonl" else [stream.read()]
            yield from (decode_response(text, self.name) for text in texts if not text.isspace())

    def read_stored_chunks(self, indices: Sequence[int]) -> Iterator[CellChunk]:
        for series in filter(None, self._read_responses()):
            series.sort(key=lambda item: format_labels(item["metric"]))
            points = [self._parse_points(item["values"]) for item in series]
            owners = np.repeat(np.arange(len(series)), list(map(len, points)))
            times, values = np.concatenate(points).T
            labels = [pl.Series([format_labels(item["metric"]) for item in series])]
            labels += [
                pl.Series([item["metric"].get(name) for item in series], dtype=pl.String)
                for name in self.names[len(COLUMNS) :]
            ]
            order, chunk_size = np.argsort(times, kind="stable"), self.get_chunk_row_count()
            for rows in np.split(order, range(chunk_size, len(order), chunk_size)):
                microseconds = np.rint(times[rows] * 1e3).astype(np.int64) * 1000
                columns = [
                    pl.Series(microseconds).cast(pl.Datetime("us", "UTC")),
                    *(column.gather(owners[rows]) for column in labels),
                ]
                columns.insert(2, pl.Series(values[rows], nan_to_null=True))
                yield CellChunk(build_frame([columns[index] for index in indices]))

    def _parse_points(self, encoded: Any) -> Array:
        """Convert `[[time, "value"], ...]` to an N×2 array."""
        numbers = bytes(encoded).translate(None, b'[]" \t\r\n')
        try:
            points = np.fromstring(numbers, sep=",").reshape(-1, 2)
            if len(points) != bytes(encoded).count(b"[") - 1:
                raise ValueError
        except ValueError:
            raise OddbitsError(f"{self.name} has a point that is not [time, value]") from None
        return points

    def are_spans_independent(self, spans: Sequence[Any]) -> bool:
        return False

    @classmethod
    def write_subset(cls, files: Sequence[Self], keep: Array, stream: BinaryIO) -> None:
        raise OddbitsError(f"{files[0].name} holds a Prometheus response, which cannot be filtered")
