"""The inner loop of `Autoregression.evaluate`. It imports Numba."""

import math

import numpy as np

from oddbits.core.space import Array
from oddbits.numerics.compiled import unchecked
from oddbits.numerics.lanes import (
    LANE_COUNT,
    broadcast,
    exp2,
    load,
    log2,
    maximum,
    minimum,
    store,
    where,
)

LOG_2 = math.log(2)


@unchecked
def evaluate_tiles(
    steps: Array,
    marginal: Array,
    factor_output: Array,
    column_parameters: Array,
    feature_parameters: Array,
    feature_offsets: Array,
    component_parameters: Array,
    slopes: Array,
    log_weight: Array,
    constants: tuple[float, ...],
) -> Array:
    """Return N×2 results for N×D `steps` and their `marginal` probabilities.

    The K×N×D log-factors are written to `factor_output`, unless it is empty. The other arguments
    are `Autoregression._kernel_parameters`.

    The mass of a step is σ(h − u) − σ(−h − u) = (1 − e⁻²ʰ) / ((1 + eᵘ⁻ʰ)(1 + e⁻ᵘ⁻ʰ)), which loses
    no precision. A step at a limit is open on one side, and lacks that side's term.
    """
    max_feature, max_exponent, min_indicator = constants
    (row_count, column_count), (component_count, feature_count, _) = steps.shape, slopes.shape
    if not (
        column_parameters.shape == (4, column_count)
        and feature_parameters.shape == (4, feature_count)
        and len(feature_offsets) == column_count + 1
        and component_parameters.shape == (3, component_count, column_count)
        and slopes.shape[2] == feature_count + 1
        and len(log_weight) == component_count > 0
    ):
        raise ValueError("the parameters of the mixture have inconsistent shapes")
    results = np.empty((row_count, 2))
    cells, floors = np.empty((column_count, LANE_COUNT)), np.empty((column_count, LANE_COUNT))
    features, clipped = np.empty((feature_count, LANE_COUNT)), np.empty((feature_count, LANE_COUNT))
    log_factors = np.empty((column_count * component_count, LANE_COUNT))
    joint, outputs = np.empty((component_count, LANE_COUNT)), np.empty((2, LANE_COUNT))
    for start in range(0, row_count, LANE_COUNT):
        lane_count = min(LANE_COUNT, row_count - start)
        for lane in range(LANE_COUNT):
            row = start + min(lane, lane_count - 1)
            for column in range(column_count):
                cells[column, lane], floors[column, lane] = (
                    steps[row, column],
                    marginal[row, column],
                )
        for component in range(component_count):
            store(joint, component, log_weight[component] / LOG_2)

        for column in range(column_count):
            weight, present = column_parameters[0, column], column_parameters[1, column]
            low, high = column_parameters[2, column], column_parameters[3, column]
            first, end = feature_offsets[column], feature_offsets[column + 1]
            if not 0 <= first < end <= feature_count:
                raise ValueError("feature_offsets must increase")
            is_category, cell = feature_parameters[0, first] >= 0, load(cells, column)
            for feature in range(first, end):
                level, center = feature_parameters[0, feature], feature_parameters[1, feature]
                scale, bound = feature_parameters[2, feature], feature_parameters[3, feature]
                value = where(cell == level, 1, 0) if is_category else cell
                value = minimum(maximum((value - center) / scale, -max_feature), max_feature)
                # An invalid category matches no indicator, and any other non-finite cell is 0.
                value = where(cell == cell if is_category else cell < np.inf, value, 0)
                store(features, feature, value)
                store(clipped, feature, minimum(maximum(value, -bound), bound))
            finite_weight = where(cell < np.inf, weight, 0)
            floor, factor = load(floors, column) * (1 - finite_weight), finite_weight * present
            is_closed_below, is_closed_above = where(cell == low, 0, 1), where(cell == high, 0, 1)
            is_interior = is_closed_below * is_closed_above
            outer_factor = factor * (1 - is_interior)
            inner_factor = where(cell < low, 0, where(cell > high, 0, factor * is_interior))

            for component in range(component_count):
                total = selected = predicted = broadcast(0.0)
                for feature in range(first, end):
                    predicted, other = broadcast(slopes[component, feature, -1]), broadcast(0.0)
                    for earlier in range(0, first - 1, 2):
                        predicted += (
                            load(clipped, earlier) * slopes[component, feature, np.uintp(earlier)]
                        )
                        other += (
                            load(clipped, earlier + 1)
                            * slopes[component, feature, np.uintp(earlier + 1)]
                        )
                    if first % 2:
                        other += load(clipped, first - 1) * slopes[component, feature, first - 1]
                    predicted += other
                    if is_category:
                        center, scale = (
                            feature_parameters[1, feature],
                            feature_parameters[2, feature],
                        )
                        indicator = maximum(predicted * scale + center, min_indicator)
                        total += indicator
                        selected += where(cell == feature_parameters[0, feature], indicator, 0)
                if is_category:
                    value = selected / total
                else:
                    value = (predicted - load(features, first)) * component_parameters[
                        0, component, column
                    ]
                    value = minimum(maximum(value, -max_exponent), max_exponent) * (1 / LOG_2)
                store(log_factors, column * component_count + component, value)

            entries = range(column * component_count, (column + 1) * component_count)
            if is_category:
                for entry in entries:
                    store(log_factors, entry, load(log_factors, entry) * factor + floor)
            else:
                for entry in entries:
                    store(log_factors, entry, exp2(load(log_factors, entry)))
                for component, entry in enumerate(entries):
                    odds, edge = (
                        load(log_factors, entry),
                        component_parameters[1, component, column],
                    )
                    mass = component_parameters[2, component, column] * inner_factor + outer_factor
                    divisor = (1 + odds * edge * is_closed_above) * (odds + edge * is_closed_below)
                    store(log_factors, entry, mass * odds / divisor + floor)
            for component, entry in enumerate(entries):
                log_factor = log2(load(log_factors, entry))
                store(log_factors, entry, log_factor)
                store(joint, component, load(joint, component) + log_factor)

        peak, total = load(joint, 0), broadcast(0.0)
        for component in range(1, component_count):
            peak = maximum(peak, load(joint, component))
        for component in range(component_count):
            store(joint, component, exp2(maximum(load(joint, component) - peak, -300)))
            total += load(joint, component)
        conflict, inverse = broadcast(-np.inf), 1 / total
        for column in range(column_count):
            expected = broadcast(0.0)
            for component in range(component_count):
                log_factor = load(log_factors, column * component_count + component)
                expected += load(joint, component) * log_factor
            conflict = maximum(conflict, log2(load(floors, column)) - expected * inverse)
        store(outputs, 0, (peak + log2(total)) * LOG_2)
        store(outputs, 1, conflict * LOG_2)
        for lane in range(lane_count):
            results[start + lane, 0], results[start + lane, 1] = outputs[0, lane], outputs[1, lane]
            for component in range(len(factor_output)):
                for column in range(column_count):
                    log_factor_bits = log_factors[column * component_count + component, lane]
                    factor_output[component, start + lane, column] = log_factor_bits * LOG_2
    return results
