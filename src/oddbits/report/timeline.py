"""The plot of a series with its flags shaded and its expected bands."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from oddbits.analysis.timeline import Trace
from oddbits.core.space import Array
from oddbits.report.gallery import truncate_text
from oddbits.report.plots import COLORS, GRAY, Plot

MAX_CHANNEL_COUNT = 8
MAX_LABEL_LENGTH = 60
BAND_QUANTILE = 0.02
DATE_RANGE = np.array(["1000-01-01", "9000-01-01"], "datetime64[us]")
"""Beyond these dates, the margins of an axis could leave the range that matplotlib supports."""


def plot_series(trace: Trace, names: Sequence[str]) -> Plot:
    """Plot the range of each bucket, and shade it in the channels that its flags name.

    A flag that names no channel, such as an unreadable row, is shaded in all. A channel that has
    flags is drawn in its expected band. Of more than `MAX_CHANNEL_COUNT` channels, those with the
    most flags are shown.
    """
    row_counts = np.array([trace.flag_counts[name] for name in names])
    channels = np.sort(np.argsort(-row_counts, kind="stable")[:MAX_CHANNEL_COUNT])
    x, label = _select_axis(trace)
    edges = np.append(x, x[-1] + (x[-1] - x[0]) / max(len(x) - 1, 1))
    plot = Plot(figsize=(10, 0.9 + 1.1 * len(channels)), layout="constrained")
    all_axes = plot.subplots(len(channels), sharex=True, squeeze=False)[:, 0]
    for axes, channel in zip(all_axes, channels, strict=True):
        ranges = np.column_stack([trace.columns[key][:, channel] for key in ("minimum", "maximum")])
        axes.plot(x.repeat(2), ranges.ravel(), color=COLORS[0], linewidth=0.6)
        _shade_buckets(
            axes, edges, trace.flagged_buckets[names[channel]] | trace.flagged_buckets[None]
        )
        if row_counts[channel] and "low" in trace.columns:
            _draw_band(axes, x, *(trace.columns[key][:, channel] for key in ("low", "high")))
        title = truncate_text(names[channel], MAX_LABEL_LENGTH)
        axes.set_title(title, loc="left", fontsize="small", pad=2, parse_math=False)
        axes.margins(x=0)
        axes.spines[["top", "right"]].set_visible(False)
        axes.spines[:].set_color(GRAY)
        axes.tick_params(color=GRAY, labelsize="small")
    if x.dtype.kind == "M":
        all_axes[-1].xaxis.set_major_locator(locator := AutoDateLocator())
        all_axes[-1].xaxis.set_major_formatter(ConciseDateFormatter(locator))
    all_axes[-1].set_xlabel(label)
    return plot


def _shade_buckets(axes: Axes, edges: Array, buckets: set[int]) -> None:
    is_shaded = np.isin(np.arange(len(edges) - 1), list(buckets))
    bounds = np.flatnonzero(np.diff(is_shaded, prepend=False, append=False))
    spans = [(start, stop - start) for start, stop in edges[bounds].reshape(-1, 2)]
    transform = axes.get_xaxis_transform()
    axes.broken_barh(spans, (0, 1), transform=transform, color=COLORS[2], alpha=0.25, lw=0.5)


def _draw_band(axes: Axes, x: Array, low: Array, high: Array) -> None:
    """Fill the band, and keep a briefly wide one from setting the limits of the axis."""
    if (is_known := np.isfinite(low)).any():
        bottom, top = axes.get_ylim()
        axes.fill_between(x, low, high, color=COLORS[0], alpha=0.2, linewidth=0, label="expected")
        bottom = min(bottom, np.quantile(low[is_known], BAND_QUANTILE))
        axes.set_ylim(bottom, max(top, np.quantile(high[is_known], 1 - BAND_QUANTILE)))


def _select_axis(trace: Trace) -> tuple[Array, str]:
    """Return the times of the buckets if they increase, and else their row indices."""
    times = trace.columns.get("time")
    if times is None or not (times[0] < times[-1] and (times[1:] >= times[:-1]).all()):
        return trace.columns["start"], "row"
    if times.dtype.kind == "M" and not DATE_RANGE[0] < times[0] < times[-1] < DATE_RANGE[1]:
        return trace.columns["start"], "row"
    return times, "time"
