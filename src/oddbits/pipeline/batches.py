"""Streaming of an input into the aggregates of its batches, at fit and in `drift`."""

import os
import re
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from typing import Any, Self

import numpy as np

from oddbits.calibration.history import MIN_ROW_COUNT, BatchHistory
from oddbits.core.errors import OddbitsError
from oddbits.core.kind import Chunk, Kind
from oddbits.core.options import ReadOptions
from oddbits.core.progress import WarningCollector, use_reporter, warn
from oddbits.core.result import Result
from oddbits.core.space import Array
from oddbits.io.files import is_path_input
from oddbits.io.sources import resolve_sources
from oddbits.numerics.hashing import hash_rows
from oddbits.pipeline.baseline import STATISTIC_WEIGHTS, count_feature_regions
from oddbits.pipeline.fitted import FittedDetector
from oddbits.pipeline.stream import Executor, run_locally, score_stream

MIN_BATCH_COUNT = 5
MAX_STORED_BATCH_COUNT = 400
MAX_BATCH_COUNT = 4_000
MAX_VALUE_COUNT = 2**24
"""The limit on the region counts in memory, over all batches."""
SKETCH_SIZE = 1_024
SHARD_NAME = re.compile(r"^(part|shard|chunk)[-_.\d]|\d-of-\d", re.IGNORECASE)

type Label = date | str
"""The label of a batch. It is empty for rows whose batch is unknown."""


@dataclass(frozen=True)
class BatchAggregate:
    """The fields of `BatchHistory` for some rows of one batch."""

    row_count: int
    region_counts: Array
    isolated_null_counts: Array
    moments: Array
    """2×3×F: those of the values that are not stray, and of all values."""
    fingerprint: int
    sketch_hashes: Array
    """The smallest distinct row hashes. All copies of a row are in the sketch, or none is."""
    sketch_counts: Array

    def __add__(self, other: Self) -> BatchAggregate:
        return BatchAggregate(
            self.row_count + other.row_count,
            self.region_counts + other.region_counts,
            self.isolated_null_counts + other.isolated_null_counts,
            self.moments + other.moments,
            (self.fingerprint + other.fingerprint) % 2**64,
            *_build_sketch(
                np.concatenate([self.sketch_hashes, other.sketch_hashes]),
                np.concatenate([self.sketch_counts, other.sketch_counts]),
            ),
        )


class BatchCollector:
    """Accumulates the aggregates of the `max_count` batches with the latest labels."""

    def __init__(self, fitted: FittedDetector, column: str | None) -> None:
        self.fitted, self.column = fitted, column
        self.max_count = _get_max_batch_count(fitted)
        self.aggregates: dict[Label, BatchAggregate] = {}
        self.is_truncated = False

    def score_data(
        self,
        data: Any,
        options: ReadOptions,
        alpha: float,
        preview_count: int = 0,
        executor: Executor = run_locally,
    ) -> Iterator[Result]:
        """Yield the results of `score_stream`, and add each chunk to its batches."""
        files = [] if self.column else list_batch_files(self.fitted.kind, data, options)
        for file in files if len(files) > 1 else [None]:
            for result, aggregates in score_stream(
                self.fitted,
                file or data,
                replace(options, batch=self.column),
                alpha,
                preview_count=preview_count,
                summarize=aggregate_chunk,
                executor=executor,
            ):
                if file:
                    aggregates = {str(file): aggregates[""]}
                    result = replace(result, id=(f"{file}:" + result.id.astype(str)).astype(object))
                self._add_aggregates(aggregates)
                yield result

    def build_history(self) -> tuple[list[str], BatchHistory]:
        """Return the labels and the aggregates of the batches, ordered by label."""
        aggregates = dict(self.aggregates)
        if "" in aggregates and len(aggregates) > 1:
            unlabelled = aggregates.pop("")
            aggregates[max(aggregates, key=lambda key: aggregates[key].row_count)] += unlabelled
        labels = sorted(aggregates, key=_get_sort_key)
        batches = [aggregates[label] for label in labels]
        days = [np.nan if isinstance(key, str) else (key - date(1970, 1, 1)).days for key in labels]
        sketches = np.array([(b.sketch_counts.sum(), len(b.sketch_counts)) for b in batches])
        return list(map(str, labels)), BatchHistory(
            self.column,
            np.array(days, np.float64),
            np.array([batch.row_count for batch in batches]),
            np.array([batch.region_counts for batch in batches]),
            np.array([batch.isolated_null_counts for batch in batches]),
            np.array([_select_moments(*batch.moments) for batch in batches]),
            np.column_stack([sketches[:, 0] - sketches[:, 1], sketches[:, 0]]),
            np.array([batch.fingerprint for batch in batches], np.uint64),
        )

    def _add_aggregates(self, aggregates: dict[Label, BatchAggregate]) -> None:
        for label, aggregate in aggregates.items():
            earlier = self.aggregates.get(label)
            self.aggregates[label] = earlier + aggregate if earlier else aggregate
        if len(self.aggregates) > self.max_count:
            labels = sorted(self.aggregates, key=_get_sort_key)[-self.max_count :]
            self.aggregates = {label: self.aggregates[label] for label in labels}
            self.is_truncated = True


def add_batch_history(fitted: FittedDetector, data: Any, options: ReadOptions) -> FittedDetector:
    """Return a copy of `fitted` with the history of the batches in `data`, which it reads again.

    Raises:
        OddbitsError: If `options.batch` is given, and `data` has too few such batches.
    """
    had_history, fitted = fitted.batch_history is not None, replace(fitted, batch_history=None)
    column = fitted.kind.batch_column
    if options.batch == "none" and column != "none":
        return fitted
    files = [] if column else list_batch_files(fitted.kind, data, options)
    if not column and options.batch not in (None, "file"):
        raise OddbitsError(
            f"batch must be 'file' or 'none', not {options.batch!r}: a batch column can be set "
            "only when a table is fitted"
        )
    batch_count, is_requested = len(files), options.batch or had_history
    if column or (len(files) >= MIN_BATCH_COUNT and (is_requested or _is_file_series(files))):
        collector = BatchCollector(fitted, column)
        with use_reporter(WarningCollector()):  # The first pass has reported the warnings.
            for _ in collector.score_data(data, options, alpha=0):
                pass
        history = _drop_incomplete_batches(collector.build_history()[1])[-MAX_STORED_BATCH_COUNT:]
        if (batch_count := len(history)) >= MIN_BATCH_COUNT:
            counts = history.region_counts
            history.region_counts = counts.astype(np.min_scalar_type(counts.max()))
            return replace(fitted, batch_history=history.anonymize())
    message = (
        f"needs at least {MIN_BATCH_COUNT} batches of {MIN_ROW_COUNT} or more samples, and the "
        f"data has {batch_count}"
    )
    if options.batch:
        raise OddbitsError(f"batch={options.batch!r} {message}")
    if had_history:
        warn(f"drift will compare samples instead of batches: a batch history {message}")
    return fitted


def list_batch_files(kind: Kind, data: Any, options: ReadOptions) -> list[Path]:
    """Return the data files that `data` names, if each of them can be a batch."""
    if not kind.has_file_batches or kind.is_stateful or options.mate:
        return []
    if isinstance(data, list | tuple) and not (
        is_path_input(data) and all(map(os.path.exists, data))
    ):
        return []  # The entries are samples.
    if (sources := resolve_sources(data)) is None or sources.is_pipe:
        return []
    [(suffix, _)] = Counter(file.suffix for file in sources.select()).most_common(1)
    return [file.path for file in sources.select(lambda file: file.suffix == suffix)]


def aggregate_chunk(
    fitted: FittedDetector, chunk: Chunk, result: Result
) -> dict[Label, BatchAggregate]:
    """Return the aggregates of a chunk by batch. Unreadable samples join its largest batch."""
    kind, readable = fitted.kind, result[result.status != "error"]
    features = np.where(
        kind.find_missing_values(chunk), np.nan, kind.compute_drift_features(chunk.batch)
    )
    is_calendar = np.array([feature.is_calendar for feature in kind.drift_features])
    hashes = _hash_samples(chunk.batch if chunk.batch.ndim == 1 else features[:, ~is_calendar])
    is_isolated_null = _find_isolated_nulls(kind, features)
    is_finite = np.isfinite(features)
    is_usual = is_finite & ~_find_stray_values(fitted, features)
    aggregates: dict[Label, BatchAggregate] = {}
    error_count = len(result) - len(readable)
    for label, rows in _group_rows(chunk, _get_max_batch_count(fitted) + 1):
        values = features[rows]
        aggregates[label] = BatchAggregate(
            len(rows) + error_count,
            count_feature_regions(fitted, values, readable[rows], error_count),
            is_isolated_null[rows].sum(0),
            np.array([_sum_moments(values, mask[rows]) for mask in (is_usual, is_finite)]),
            int(hashes[rows].sum()),
            *_build_sketch(hashes[rows], np.ones(len(rows))),
        )
        error_count = 0
    return aggregates


def _find_stray_values(fitted: FittedDetector, features: Array) -> Array:
    """Return the N×F mask of the values that are so extreme that one could dominate a mean."""
    distance = (fitted.batch_history or BatchHistory).stray_distance
    low, high = fitted.drift_baseline.compute_limits(distance)[:, len(STATISTIC_WEIGHTS) :]
    return (features < low) | (features > high)


def _sum_moments(values: Array, is_included: Array) -> Array:
    values = np.where(is_included, values, 0).clip(-1e100, 1e100)
    return np.array([is_included.sum(0), values.sum(0), (values**2).sum(0)])


def _select_moments(usual_moments: Array, all_moments: Array) -> Array:
    """Exclude a column's stray values, unless most of the batch has moved beyond the limits."""
    return np.where(usual_moments[0] > all_moments[0] / 2, usual_moments, all_moments)


def _group_rows(chunk: Chunk, max_count: int) -> list[tuple[Label, Array]]:
    """Return the rows of `chunk.batch` for the latest `max_count` labels, by descending size."""
    if chunk.batch_labels is None or not len(chunk.batch):
        return [("", np.arange(len(chunk.batch)))]
    labels, indices, counts = np.unique(chunk.batch_labels, return_inverse=True, return_counts=True)
    rows = np.split(np.argsort(indices, kind="stable"), counts.cumsum()[:-1])
    groups = sorted(zip(labels.tolist(), rows, strict=True), key=lambda g: _get_sort_key(g[0]))
    return sorted(groups[-max_count:], key=lambda group: -len(group[1]))


def _get_sort_key(label: Label) -> str:
    """Pad numbers with zeros, so that batch 9 precedes batch 10."""
    return re.sub(r"\d+", lambda match: match[0].zfill(20), str(label))


def _get_max_batch_count(fitted: FittedDetector) -> int:
    return max(min(MAX_BATCH_COUNT, MAX_VALUE_COUNT // len(fitted.drift_baseline.counts)), 30)


def _is_file_series(files: Sequence[Path]) -> bool:
    """Return whether the paths differ only in their digits, and are not shards of one dataset."""
    patterns = {re.sub(r"\d+", "0", str(file)) for file in files}
    return len(patterns) == 1 and not SHARD_NAME.search(files[0].name)


def _drop_incomplete_batches(history: BatchHistory) -> BatchHistory:
    """Drop the batches of a few stray rows, and a first or last batch that the export cut off."""
    counts = history.row_counts
    typical_count = np.quantile(counts, 0.5, weights=counts, method="inverted_cdf")
    history = history[counts >= max(MIN_ROW_COUNT, min(typical_count / 100, 100))]
    counts = history.row_counts
    is_complete = np.ones(len(counts), bool)
    if len(counts) > MIN_BATCH_COUNT:
        is_complete[[0, -1]] = counts[[0, -1]] >= 0.7 * counts[1:-1].min()
    return history[is_complete]


def _find_isolated_nulls(kind: Kind, features: Array) -> Array:
    """Return the N×F mask of the missing values in rows that have only one missing column."""
    _, first_indices = np.unique([feature.name for feature in kind.drift_features], True)
    is_null = np.isnan(features)
    return is_null & (is_null[:, first_indices].sum(1, keepdims=True) == 1)


def _hash_samples(samples: Array) -> Array:
    """Hash N byte strings, or N rows of numbers at float32 precision, to 64 bits each."""
    if samples.ndim == 1:
        checksums = np.array([(zlib.crc32(s), zlib.adler32(s)) for s in samples], np.uint32)
        return hash_rows(checksums.reshape(len(samples), 2))
    with np.errstate(over="ignore"):
        values = np.where(np.isnan(samples), -np.inf, samples + 0.0).astype(np.float32)
    return hash_rows(values.view(np.uint32))


def _build_sketch(hashes: Array, counts: Array) -> tuple[Array, Array]:
    distinct, indices = np.unique(hashes, return_inverse=True)
    totals = np.bincount(indices, counts, len(distinct))
    return distinct[:SKETCH_SIZE].copy(), totals[:SKETCH_SIZE].astype(np.int64)
