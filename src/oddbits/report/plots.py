"""Plots of plain arrays. They do not use pyplot, so they change no global state."""

from collections.abc import Mapping
from io import BytesIO

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from oddbits.core.space import Array

COLORS = ("#4a6fa5", "#e8963a", "#b3261e", "#3b8a6b")
"""The colours of the sets in a plot, in order."""
GRAY = "#aab2bd"
BIN_COUNT = 48
PNG_DPI = 200
MAX_AXIS_EXTENSION = 6
"""How far an axis may extend beyond the first set's range, in multiples of that range."""


class Plot(Figure):
    """A figure that a notebook displays without pyplot."""

    def to_png(self) -> bytes:
        """Return the figure as a PNG file. `savefig` would draw it twice."""
        dpi, self.dpi = self.dpi, PNG_DPI
        try:
            FigureCanvasAgg(self).print_png(stream := BytesIO())
        finally:
            self.dpi = dpi
        return stream.getvalue()

    _repr_png_ = to_png


def histograms(sets: Mapping[str, ArrayLike], label: str, threshold: float | None = None) -> Plot:
    """Plot overlaid, normalised histograms. Values beyond the axis count in its end bins.

    Args:
        sets: Up to four arrays of values by name. The first determines the axis limits.
        label: The label of the x axis.
        threshold: A value to mark with a vertical line.
    """
    plot, axes = create_plot(label, "fraction of samples")
    finite_sets = {name: _select_finite(values) for name, values in sets.items()}
    low, high = _fit_limits(axes.xaxis, *finite_sets.values())
    for (name, values), color in zip(finite_sets.items(), COLORS, strict=False):
        counts, edges = np.histogram(values.clip(low, high), BIN_COUNT, (low, high))
        percents = 100 * counts / max(len(values), 1)
        axes.stairs(percents, edges, fill=True, color=color, alpha=0.55, linewidth=0, label=name)
    if threshold is not None and low <= threshold <= high:
        axes.axvline(threshold, color=COLORS[2], linestyle="--", linewidth=1, label="threshold")
    axes.yaxis.set_major_formatter("{x:g}%")
    return add_legend(plot)


def code_lengths(sets: Mapping[str, tuple[ArrayLike, ArrayLike]]) -> Plot:
    """Plot model against reference code lengths. Points beyond an axis are drawn at its end.

    Args:
        sets: Up to four pairs (model bits, reference bits) by name, in bits per dimension.
    """
    plot, axes = create_plot("reference model, bits/dim", "model, bits/dim")
    models, references = (map(_select_finite, bits) for bits in zip(*sets.values(), strict=True))
    y_limits, x_limits = _fit_limits(axes.yaxis, *models), _fit_limits(axes.xaxis, *references)
    for (name, (model, reference)), color in zip(sets.items(), COLORS, strict=False):
        x, y = np.clip(reference, *x_limits), np.clip(model, *y_limits)
        marker_size = np.interp(np.size(x), (30, 600), (16, 6))
        axes.scatter(x, y, marker_size, color, alpha=0.55, linewidths=0, label=name)
    axes.autoscale_view()
    axes.set_autoscale_on(False)
    axes.axline((0, 0), slope=1, color=GRAY, linewidth=1, zorder=0)
    return add_legend(plot)


def stacked_terms(sets: Mapping[str, tuple[float, float | None]]) -> Plot:
    """Plot the entropy and KL terms of each set as a stacked bar.

    Args:
        sets: (Upper bound on entropy, lower bound on KL or None) by name, in bits per dimension.
    """
    plot, axes = create_plot("bits/dim")
    entropies, kls = np.array(list(sets.values()), float).T
    rows = np.arange(len(sets))
    axes.barh(rows, entropies, 0.45, color=GRAY, label="entropy, upper bound")
    if not np.isnan(kls).all():
        axes.barh(rows, kls, 0.45, entropies, color=COLORS[2], label="KL, lower bound")
    for row, (name, (entropy, kl)) in enumerate(sets.items()):
        kl_label = "KL unavailable" if kl is None else f"KL ≥ {kl:.2f}"
        label = f"{name}:  entropy ≤ {entropy:.2f},  {kl_label}"
        axes.annotate(label, (0, row - 0.225), (0, 5), textcoords="offset points", parse_math=False)
    axes.set(yticks=[], ylim=(len(sets) - 0.55, -0.6))
    axes.spines.left.set_visible(False)
    return add_legend(plot)


def create_plot(x_label: str, y_label: str = "") -> tuple[Plot, Axes]:
    """Return an empty figure with one pair of axes, in the style of the reports."""
    plot = Plot(figsize=(4.4, 3), layout="constrained")
    axes = plot.add_subplot()
    axes.set_xlabel(x_label, parse_math=False)
    axes.set_ylabel(y_label)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[:].set_color(GRAY)
    axes.tick_params(color=GRAY, labelsize="small")
    return plot, axes


def add_legend(plot: Plot) -> Plot:
    """Add a legend of the labelled artists above the axes, and return `plot`."""
    spacing = {"handlelength": 1, "handletextpad": 0.4, "columnspacing": 1.2}
    column_count = 2 if len(plot.axes[0].get_legend_handles_labels()[1]) > 3 else 3
    legend = plot.legend(
        loc="outside upper center", ncols=column_count, frameon=False, markerscale=1.8, **spacing
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    return plot


def _select_finite(values: ArrayLike) -> Array:
    array = np.asarray(values, np.float64)
    return array[np.isfinite(array)]


def _fit_limits(axis: Axis, *sets: Array) -> tuple[float, float]:
    """Return the range of the values within `MAX_AXIS_EXTENSION`. Note clipping in the label."""
    arrays = [values for values in sets if len(values)] or [np.zeros(1)]
    low, high = min(map(np.min, arrays)), max(map(np.max, arrays))
    start, end = np.quantile(arrays[0], [0.01, 0.99], method="nearest")
    if end > start:
        extension = MAX_AXIS_EXTENSION * (end - start)
        min_low, max_high = start - extension, end + extension
        if clipped := [f"{value:.3g}" for value in (low, high) if not min_low <= value <= max_high]:
            note = f"(clipped; reaches {' and '.join(clipped)})"
            axis.label.set_text(f"{axis.get_label_text()}\n{note}")
        low, high = max(low, min_low), min(high, max_high)
    if high - low <= 1e-6 * abs(high):
        margin = 0.5 + 0.01 * abs(high)
        return low - margin, high + margin
    return low, high
