"""Student's t distribution with two degrees of freedom, whose CDF is algebraic."""

import numpy as np

from oddbits.core.space import Array


def compute_bin_probabilities(centers: Array, widths: Array) -> Array:
    """Return the probability of each bin, accurately even for narrow bins and far tails.

    The CDF is ½ + x / (2√(2 + x²)).

    >>> float(compute_bin_probabilities(np.array(0.0), np.array(2 * np.sqrt(2))).round(6))
    0.707107
    """
    centers = np.abs(centers)
    lower, upper = centers - widths / 2, centers + widths / 2
    lower_root, upper_root = np.sqrt(2 + lower * lower), np.sqrt(2 + upper * upper)
    total = upper * lower_root + np.abs(lower) * upper_root
    # With both ends on one side of 0, the difference of the CDFs is expanded to avoid cancellation.
    return np.where(lower < 0, total / 2, 2 * centers * widths / total) / (lower_root * upper_root)
