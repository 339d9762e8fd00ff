"""Location of the span of a sequence with the highest surprisal."""

import numpy as np

from oddbits.core.space import Array
from oddbits.numerics.compiled import compiled


@compiled
def find_max_subarrays(values: Array, offsets: Array, penalty: float, max_length: int) -> Array:
    """Return N×2 indices: the start and end of the span with the largest sum of value − penalty.

    This is Kadane's algorithm, which is exact unless a span is truncated to `max_length`.

    >>> find_max_subarrays(np.array([0.0, 5, 0, 5, 0]), np.array([0, 5]), 1.0, 9)
    array([[1, 4]])
    """
    spans = np.zeros((len(offsets) - 1, 2), np.int64)
    for sample in range(len(spans)):
        terms = values[offsets[sample] : offsets[sample + 1]]
        max_total, total, start = -np.inf, 0.0, 0
        for index in range(len(terms)):
            if index - start == max_length:
                total, start = total - (terms[start] - penalty), start + 1
            if total <= 0:
                total, start = 0.0, index
            total += terms[index] - penalty
            if total > max_total:
                max_total, spans[sample, 0], spans[sample, 1] = total, start, index + 1
    return spans
