"""The plots of the failed checks of `drift`."""

import numpy as np
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import MaxNLocator, PercentFormatter

from oddbits.analysis.drift import Drift, FailedCheck
from oddbits.core.space import Array
from oddbits.report.plots import COLORS, GRAY, Plot, add_legend, create_plot

MAX_PLOT_COUNT = 8


def plot_histories(drift: Drift) -> dict[str, Plot]:
    """Plot each of `drift.failed_statistics` against its past values, as `history 1` and so on."""
    history = drift.summary.fitted.batch_history
    return {
        f"history {index}": _plot_history(checks, history.days)
        for index, checks in enumerate(drift.failed_statistics[:MAX_PLOT_COUNT], 1)
        if history
    }


def _plot_history(checks: list[FailedCheck], past_days: Array) -> Plot:
    """Plot one statistic, with a point for each batch that fails it."""
    first, days = checks[0], np.array([check.day for check in checks])
    has_dates = np.isfinite(past_days).all()
    y_label = {"fraction": "fraction of rows", "count": "rows"}.get(first.unit, "mean")
    plot, axes = create_plot("" if has_dates else "batch", y_label)
    if has_dates:
        days = np.nan_to_num(days, nan=past_days[-1] + 1)
        past_x, x = (values.astype("datetime64[D]") for values in (past_days, days))
        axes.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=7))
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    else:
        past_x, x = np.split(np.arange(len(past_days) + len(checks)) + 1, [len(past_days)])
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.plot(past_x, first.history, ".-", color=COLORS[0], ms=3, lw=0.7, label="past batches")
    axes.axhspan(*first.usual_range, color=GRAY, alpha=0.25, linewidth=0, label="usual range")
    values = [check.value for check in checks]
    axes.plot(x, values, "o", color=COLORS[2], markersize=5, label="failed")
    if first.unit == "fraction":
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    return add_legend(plot)
