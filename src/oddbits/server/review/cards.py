"""The values from which the templates render a flag."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from oddbits.analysis.reasons import get_columns
from oddbits.analysis.timeline import Trace
from oddbits.core.kind import Kind
from oddbits.core.result import Result
from oddbits.core.space import Array
from oddbits.report.gallery import Gallery
from oddbits.server.review.flags import Flag

MAX_CELL_COUNT = 16
MAX_CHANNEL_COUNT = 3
MIN_CONTEXT_LENGTH = 100
"""The rows that a plot shows on each side of an incident, unless the incident is longer."""
PLOT_WIDTH, PLOT_HEIGHT = 1000, 100
"""The coordinate system of a plot, which the page stretches."""


def build_cards(result: Result, flags: Sequence[Flag], kind: Kind) -> tuple[str, list[Any]]:
    """Return the layout, and for each flag the entry of a `Gallery` with further keys."""
    peaks = result[np.array([flag.peak for flag in flags], int)]
    gallery = Gallery.from_result(peaks)
    for card, flag, findings in zip(gallery.samples, flags, peaks.findings, strict=True):
        if result.values is not None:
            card |= _describe_incident(result, flag, kind)
        elif gallery.layout == "row":
            card |= _describe_cells(card["preview"], findings)
    return gallery.layout if result.values is None else "incident", gallery.samples


def _describe_cells(preview: Any, findings: Sequence[Any]) -> dict[str, Any]:
    """Keep the column order, and omit only cells that no finding names."""
    names = {column for finding in findings for column in get_columns(finding)}
    is_wrong = np.array([str(label) in names for label in preview.labels])
    indices = np.sort(np.argsort(~is_wrong, kind="stable")[: max(MAX_CELL_COUNT, is_wrong.sum())])
    cells = [(preview.labels[i], preview.parts[i], is_wrong[i]) for i in indices]
    return {"cells": cells, "omitted_count": len(is_wrong) - len(cells)}


def _describe_incident(result: Result, flag: Flag, kind: Kind) -> dict[str, Any]:
    first, last = flag.rows[[0, -1]]
    rows = np.arange(len(result))
    if result.segment is not None:
        rows = rows[result.segment == result.segment[first]]
    start, length = rows.searchsorted(first), len(flag.rows)
    margin = max(MIN_CONTEXT_LENGTH, length)
    window = rows[max(start - margin, 0) : start + length + margin]
    (trace := Trace()).add_result(result[window])
    counts = Counter(x.column for row in result.findings[flag.rows] for x in row)
    names = [feature.name for feature in kind.drift_features]
    channels = sorted(range(trace.columns["minimum"].shape[1]), key=lambda i: -counts[names[i]])
    named_count = sum(counts[names[channel]] > 0 for channel in channels) or MAX_CHANNEL_COUNT
    scale = PLOT_WIDTH / len(window)
    x = (trace.columns["start"] + 0.5) * scale
    return {
        "bounds": [
            (result.id[row], None if result.time is None else result.time[row].tolist())
            for row in (first, last)
        ],
        "row_count": length,
        "span": (round(min(start, margin) * scale, 1), round(length * scale, 1)),
        "plots": [
            {"name": names[channel], **_plot_channel(trace, channel, x)}
            for channel in channels[: min(named_count, MAX_CHANNEL_COUNT)]
        ],
    }


def _plot_channel(trace: Trace, channel: int, x: Array) -> dict[str, Any]:
    """Return the range of the axis, and the SVG points of the line and of the expected band."""
    columns = {name: a[:, channel] for name, a in trace.columns.items() if a.ndim == 2}
    values = np.column_stack([columns["minimum"], columns["maximum"]]).ravel()
    edges = [columns[name] for name in ("low", "high") if name in columns]
    medians = [np.median(finite) for edge in edges if len(finite := edge[np.isfinite(edge)])]
    limits = [*values[np.isfinite(values)], *medians] or [0.0]
    low, high = min(limits), max(limits)

    def to_points(x: Array, y: Array) -> list[list[float]]:
        y = np.interp(y, (low, high), (0.95 * PLOT_HEIGHT, 0.05 * PLOT_HEIGHT))
        points = np.column_stack([x, y])[np.isfinite(y)]
        return points.round(1).tolist()

    band = to_points(x, edges[0]) + to_points(x, edges[1])[::-1] if edges else []
    return {"low": low, "high": high, "line": to_points(x.repeat(2), values), "band": band}
