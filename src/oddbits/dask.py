"""Scoring of a Dask DataFrame, under whichever scheduler Dask is configured to use."""

__lazy_modules__ = ["dask", "dask.dataframe", "dask.dataframe.dispatch", "pandas"]

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any, NamedTuple
from zlib import crc32

import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask import delayed
from dask.dataframe.dispatch import make_meta, meta_nonempty

from oddbits.calibration.decision import DecisionRule, count_p_values
from oddbits.core.errors import OddbitsError, require_module
from oddbits.core.options import ReadOptions
from oddbits.core.result import Result
from oddbits.core.segments import factorize_segments
from oddbits.core.space import Array
from oddbits.detector import Detector
from oddbits.io.tables.names import resolve_column
from oddbits.io.tables.segments import format_segment_names
from oddbits.pipeline import FittedDetector, score_all

MAX_SHARD_COUNT = 64
"""The number of tasks among which the series of a fleet are divided."""


class _PartitionResult(NamedTuple):
    result: Result
    labels: Any


class _ScoringContext(NamedTuple):
    fitted: FittedDetector
    options: ReadOptions
    threshold: float
    empty_result: Result


def assess(
    detector: Detector,
    frame: Any,
    alpha: float | None = None,
    fdr: float | None = None,
    confidence: float | None = None,
    **read_options: Any,
) -> Any:
    """Score a Dask DataFrame lazily.

    The detector is one node of the task graph, so each worker loads it once. The series of a
    fleet are divided among as many tasks as there are partitions, up to 64.

    Args:
        detector: A fitted detector.
        frame: The Dask DataFrame to score.
        alpha: As for `Detector.assess`.
        fdr: As for `Detector.assess`. The flags then depend on every row, so all partitions are
            scored before the first is returned.
        confidence: As for `Detector.assess`.
        **read_options: As for `Detector.assess`.

    Returns:
        A Dask DataFrame with the index and the partitions of `frame`, and the values of
        `detector.assess(frame.compute()).to_pandas()`.
    """
    require_module("dask", "dask", "scoring a Dask DataFrame")
    fitted, options = detector._fitted, detector._build_read_options(read_options)
    is_fleet = bool(fitted.kind.segment_timeouts)
    if fitted.kind.is_stateful and not is_fleet:
        raise OddbitsError(
            f"a {fitted.kind.name} detector scores each row from the rows before it, so it cannot "
            "score partitions separately; pass the files to Detector.assess or Detector.tally"
        )
    rule = DecisionRule.build(fitted.calibration, detector.alpha, alpha, fdr, confidence)
    # Scoring placeholder rows reports a missing column now, and gives the output dtypes.
    placeholder = meta_nonempty(make_meta(frame))
    empty_result = score_all(fitted, placeholder, options, rule.threshold)[:0]
    context = _ScoringContext(fitted, options, rule.threshold, empty_result)
    context_node, rule_node = (delayed(value, traverse=False) for value in (context, rule))

    frame = frame.optimize()
    parts = frame.to_delayed(optimize_graph=False)
    if is_fleet:
        partitions = _score_by_segment(parts, context_node)
    else:
        partitions = [delayed(_score_partition)(rows, context_node) for rows in parts]
    offsets = accumulate(partitions[:-1], delayed(_advance_offset), initial=0)
    threshold = None
    if fdr is not None:
        counts = [delayed(_count_p_values)(partition) for partition in partitions]
        threshold = delayed(_compute_final_threshold)(rule_node, counts)
    frames = [
        delayed(_build_frame)(partition, offset, rule_node, threshold)
        for partition, offset in zip(partitions, offsets, strict=True)
    ]
    meta = _build_frame(_PartitionResult(empty_result, placeholder.index[:0]), 0, rule, None)
    return dd.from_delayed(frames, meta, frame.divisions)


def _score_partition(rows: Any, context: _ScoringContext) -> _PartitionResult:
    fitted, options, threshold, empty_result = context
    result = score_all(fitted, rows, options, threshold) if len(rows) else empty_result
    return _PartitionResult(result, rows.index)


def _score_by_segment(parts: Sequence[Any], context_node: Any) -> list[Any]:
    """Score all rows of a series in one task, and return the results to their partitions."""
    count = min(len(parts), MAX_SHARD_COUNT)
    splits = [delayed(_split_partition)(rows, context_node, count) for rows in parts]
    shards = [
        delayed(_score_shard)([split[index] for split in splits], context_node)
        for index in range(count)
    ]
    return [
        delayed(_join_shards)([shard[index] for shard in shards]) for index in range(len(parts))
    ]


def _split_partition(rows: Any, context: _ScoringContext, count: int) -> list[tuple[Any, Array]]:
    """Return the rows of each of `count` shards, with their indices in the partition."""
    columns = context.fitted.resolve_options(context.options).segment
    table = rows.reset_index() if rows.index.name in set(columns) - set(rows.columns) else rows
    header = list(map(str, table.columns))
    indices = [resolve_column(name, header, "the data frame") for name in columns]
    cells = (table.iloc[:, index].to_numpy(object, na_value=None).tolist() for index in indices)
    names, codes = factorize_segments(format_segment_names(cells))
    shards = np.array([crc32(name.encode(errors="replace")) % count for name in names])[codes]
    return [(rows[shards == shard], np.flatnonzero(shards == shard)) for shard in range(count)]


def _score_shard(
    pieces: Sequence[tuple[Any, Array]], context: _ScoringContext
) -> list[tuple[_PartitionResult, Array]]:
    result = _score_partition(pd.concat([rows for rows, _ in pieces]), context).result
    result = replace(result, input_indices=None)
    stops = accumulate(len(rows) for rows, _ in pieces)
    return [
        (_PartitionResult(result[stop - len(rows) : stop], rows.index), indices)
        for (rows, indices), stop in zip(pieces, stops, strict=True)
    ]


def _join_shards(pieces: Sequence[tuple[_PartitionResult, Array]]) -> _PartitionResult:
    order = np.concatenate([indices for _, indices in pieces]).argsort()
    result = Result.concatenate([part.result for part, _ in pieces])[order]
    if result.id.dtype != object:
        result = replace(result, id=np.arange(len(result)))
    first, *others = (part.labels for part, _ in pieces)
    return _PartitionResult(result, first.append(others)[order])


def _advance_offset(offset: int, partition: _PartitionResult) -> int:
    return offset + len(partition.result)


def _count_p_values(partition: _PartitionResult) -> dict[float, int]:
    return count_p_values(partition.result)


def _compute_final_threshold(rule: DecisionRule, counts: Sequence[Mapping[float, int]]) -> float:
    return rule.compute_final_threshold(sum(map(Counter, counts), Counter()))


def _build_frame(
    partition: _PartitionResult, offset: int, rule: DecisionRule, threshold: float | None
) -> Any:
    result = partition.result
    if threshold is not None:
        result = rule.apply_threshold(result, threshold)
    frame = result.offset_ids(offset).to_pandas().set_axis(partition.labels)
    # pandas infers a string dtype from the values, and an empty partition has none.
    columns = result.get_columns()
    return frame.astype({name: "string" for name in columns if columns[name].dtype.kind in "OU"})
