"""Conversion of scored samples to the content that a feedback file holds."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from oddbits.core.errors import OddbitsError
from oddbits.core.feedback import FeedbackAdapter
from oddbits.core.options import ReadOptions
from oddbits.core.progress import WarningCollector, use_reporter
from oddbits.core.result import Result
from oddbits.core.space import Array
from oddbits.io.feedback import Sample
from oddbits.pipeline.fitted import FittedDetector


def extract_samples(
    fitted: FittedDetector,
    data: Any,
    options: ReadOptions,
    result: Result,
    selections: Sequence[int | Sequence[int] | Array],
) -> list[Sample]:
    """Read `data` again, and return the content of some of its samples.

    Args:
        fitted: The detector that scored `data`.
        data: The input, which cannot be a pipe.
        options: The options with which it was scored.
        result: The result of all of `data`.
        selections: For each sample to return, its index in `result`. For an incident of a series,
            the ascending indices of all rows from its start to its end.

    Raises:
        OddbitsError: If a selected sample is unreadable.
    """
    adapter = FeedbackAdapter.create(fitted.kind)
    if not (groups := [np.atleast_1d(selection) for selection in selections]):
        return []
    if any(result.status[rows[0]] == "error" for rows in groups):
        raise OddbitsError("an unreadable sample cannot be marked")
    contexts = [_select_context(result, rows[0], adapter.context_length) for rows in groups]
    indices = np.unique(np.concatenate([*groups, *contexts]))
    with use_reporter(WarningCollector()):  # Scoring gave the same warnings.
        contents = adapter.read_records(data, fitted.resolve_options(options), result, indices)
    if len(contents) != len(indices):
        raise OddbitsError("the data has changed since it was scored")
    records = dict(zip(indices.tolist(), contents, strict=True))

    def join_records(rows: Array) -> list[Any]:
        return list(chain.from_iterable(map(records.__getitem__, rows.tolist())))

    return [
        Sample(
            fitted.kind.name,
            join_records(rows),
            join_records(context),
            {"id": str(result.id[rows[0]]), "reason": result.reason[rows[0]]},
        )
        for rows, context in zip(groups, contexts, strict=True)
    ]


def _select_context(result: Result, index: int, length: int) -> Array:
    """Return the indices of the `length` samples of the same segment that precede `index`."""
    if not length or (segments := result.segment) is None:
        return np.arange(max(index - length, 0), index)
    return np.flatnonzero(segments[:index] == segments[index])[-length:]
