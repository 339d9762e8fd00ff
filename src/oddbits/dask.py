"""Scoring of a Dask DataFrame, under whichever scheduler Dask is configured to use."""

__lazy_modules__ = ["dask", "dask.dataframe", "dask.dataframe.dispatch"]

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import dask.dataframe as dd
from dask import delayed
from dask.dataframe.dispatch import make_meta, meta_nonempty

from oddbits.calibration.decision import DecisionRule, count_p_values
from oddbits.core.errors import OddbitsError, require_module
from oddbits.core.options import ReadOptions
from oddbits.core.result import Result
from oddbits.detector import Detector
from oddbits.pipeline import FittedDetector, score_all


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

    The detector is one node of the task graph, so each worker loads it once.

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
    if fitted.kind.is_stateful:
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
    partitions = [
        delayed(_score_partition)(rows, context_node)
        for rows in frame.to_delayed(optimize_graph=False)
    ]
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
