"""The compiled loops of the patch descriptors, the line filters and the patch memory."""

import numpy as np

from oddbits.core.space import Array
from oddbits.numerics.compiled import unchecked


@unchecked
def filter_planes(planes: Array, taps: Array, step: int) -> Array:
    """Convolve C×H×W planes with centered separable `taps`, and keep every `step`-th value."""
    count, height, width = planes.shape
    margin = (len(taps) - step) // 2
    output = np.zeros((count, height // step, width // step), np.float32)
    padded = np.empty(width + len(taps), np.float32)
    line, filtered = padded[margin : margin + width], np.empty(width, np.float32)
    for plane in range(count):
        for row in range(output.shape[1]):
            line[:] = 0
            for index, tap in enumerate(taps):
                source = planes[plane, min(max(step * row + index - margin, 0), height - 1)]
                _add_scaled(line, source, tap)
            padded[:margin], padded[margin + width :], filtered[:] = line[0], line[-1], 0
            for index, tap in enumerate(taps):
                _add_scaled(filtered, padded[index:], tap)
            for column in range(output.shape[2]):
                output[plane, row, column] = filtered[step * column]
    return output


@unchecked
def interpolate_cells(cells: Array, centers: Array, offsets: Array) -> Array:
    """Sample H×W×C cells bilinearly at K `offsets` from each of N `centers`, as N×K×C."""
    height, width, count = cells.shape
    output = np.empty((len(centers), len(offsets), count), np.float32)
    for row in range(len(centers)):
        for index in range(len(offsets)):
            y = min(max(centers[row, 0] + offsets[index, 0], 0.0), height - 1.0)
            x = min(max(centers[row, 1] + offsets[index, 1], 0.0), width - 1.0)
            top, left = int(y), int(x)
            bottom, right = min(top + 1, height - 1), min(left + 1, width - 1)
            down, across = np.float32(y - top), np.float32(x - left)
            a, b = cells[top, left], cells[top, right]
            c, d = cells[bottom, left], cells[bottom, right]
            for channel in range(count):
                upper = a[channel] + across * (b[channel] - a[channel])
                lower = c[channel] + across * (d[channel] - c[channel])
                output[row, index, channel] = upper + down * (lower - upper)
    return output


@unchecked
def pool_line_sums(padded: Array, corners: Array, stride: int, output: Array) -> None:
    """Sum the windows of `padded` at `corners`, and pool the sums into the h×w×2 `output`.

    It gets the maximum and the minimum of each cell of `stride` pixels.
    """
    sums = np.empty(output.shape[1] * stride, np.float32)
    highs, lows = np.empty_like(sums), np.empty_like(sums)
    for row in range(len(output)):
        highs[:], lows[:] = -np.inf, np.inf
        for y in range(stride * row, stride * row + stride):
            sums[:] = 0
            for top, left in corners:
                _add_scaled(sums, padded[y + top, left:], np.float32(1))
            for x in range(len(sums)):
                highs[x], lows[x] = max(highs[x], sums[x]), min(lows[x], sums[x])
        for column in range(output.shape[1]):
            high, low = highs[stride * column], lows[stride * column]
            for x in range(stride * column, stride * column + stride):
                high, low = max(high, highs[x]), min(low, lows[x])
            output[row, column, 0], output[row, column, 1] = high, -low


@unchecked
def search_banks(
    points: Array, labels: Array, centers: Array, metrics: Array, banks: Array, norms: Array
) -> Array:
    """Return the distance from each point to its cluster's bank. See `PatchMemory`."""
    distances = np.empty(len(points), np.float32)
    whitened, scores = np.empty(banks.shape[1], np.float32), np.empty(banks.shape[2], np.float32)
    for row in np.argsort(labels):
        label = labels[row]
        whitened[:] = 0
        _add_product(whitened, points[row] - centers[label], metrics[label])
        scores[:] = norms[label]
        _add_product(scores, np.float32(-2) * whitened, banks[label])
        nearest, total = scores.argmin(), np.float32(0)
        for axis in range(len(whitened)):
            total += (whitened[axis] - banks[label, axis, nearest]) ** 2
        distances[row] = np.sqrt(total)
    return distances


@unchecked
def select_far_points(columns: Array, count: int) -> Array:
    """Return the indices of `count` of the F×N points, each the farthest from those before it."""
    norms = (columns * columns).sum(0)
    distances, indices = np.full(len(norms), np.inf, np.float32), np.zeros(count, np.int64)
    for step in range(1, count):
        last = indices[step - 1]
        squares = norms + norms[last]
        _add_product(squares, np.float32(-2) * columns[:, last], columns)
        distances = np.minimum(distances, squares)
        indices[step] = distances.argmax()
    return indices


@unchecked
def invert_triangular(matrices: Array) -> Array:
    """Invert K lower triangular matrices by forward substitution."""
    inverses = np.zeros_like(matrices)
    for index in range(len(matrices)):
        for row in range(matrices.shape[1]):
            target, coefficients = inverses[index, row], matrices[index, row]
            target[row] = -1
            _add_product(target, coefficients[:row], inverses[index])
            target /= -coefficients[row]
    return inverses


@unchecked
def _add_scaled(target: Array, source: Array, factor: np.float32) -> None:
    for index in range(len(target)):
        target[index] += factor * source[index]


@unchecked
def _add_product(target: Array, vector: Array, matrix: Array) -> None:
    """Add `vector @ matrix`, four rows at a time so that `target` is stored less often."""
    stop = len(vector) // 4 * 4
    for row in range(0, stop, 4):
        a, b, c, d = vector[row], vector[row + 1], vector[row + 2], vector[row + 3]
        for index in range(len(target)):
            target[index] += (a * matrix[row, index] + b * matrix[row + 1, index]) + (
                c * matrix[row + 2, index] + d * matrix[row + 3, index]
            )
    for row in range(stop, len(vector)):
        _add_scaled(target, matrix[row], vector[row])
