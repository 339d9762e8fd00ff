"""The reasons given for flagged photos."""

__lazy_modules__ = ["scipy.ndimage"]

import numpy as np
from scipy.ndimage import label

from oddbits.core.kind import AnomalyMap
from oddbits.core.space import Array
from oddbits.kinds.image.explanations import UNFAMILIAR_CONTENT
from oddbits.kinds.photo.normalization import MAX_GAIN, Normalizer

MIN_TEMPLATE_MATCH = 0.5
MAX_LOCAL_FRACTION = 0.3
REGION_LEVEL = 0.35
"""A region ends where the map falls below this fraction of its maximum, or below 1."""
POSITION_NAMES = (
    ("upper left", "top", "upper right"),
    ("left", "centre", "right"),
    ("lower left", "bottom", "lower right"),
)


def describe_photo(
    image: Array, anomaly_map: AnomalyMap, normalizer: Normalizer, content: str
) -> str:
    """Name an uncorrected change of exposure or position, and locate the strongest anomaly.

    `content` is the result of `describe_content`, which is kept if the anomaly is not local.
    """
    findings = []
    exposure = normalizer.estimate_exposure(image)
    if not 1 / MAX_GAIN < exposure < MAX_GAIN:
        direction = "brighter" if exposure > 1 else "darker"
        findings.append(f"it is {abs(exposure - 1):.0%} {direction} than usual")
    shift, match = normalizer.estimate_shift(image)
    if match > MIN_TEMPLATE_MATCH and (shift != normalizer.estimate_correctable_shift(image)).any():
        down, right = (shift / image.shape[:2] * anomaly_map.shape).round().astype(int)
        moves = [(right, "right" if right > 0 else "left"), (down, "down" if down > 0 else "up")]
        distances = [f"{abs(offset)} px {direction}" for offset, direction in moves if offset]
        findings.append(f"it is shifted by about {' and '.join(distances) or '1 px'}")
    fraction = np.mean(anomaly_map.values > 1)
    is_widespread = fraction > MAX_LOCAL_FRACTION
    if content != UNFAMILIAR_CONTENT and (is_widespread or not (fraction or findings)):
        findings.append(content)
    if is_widespread:
        findings.append(f"{fraction:.0%} of the image is unfamiliar")
    elif fraction or not findings:
        findings.append(describe_region(anomaly_map))
    return "; ".join(findings)


def describe_region(anomaly_map: AnomalyMap) -> str:
    """Give the position of the map's maximum, and the size of the connected region around it.

    >>> describe_region(AnomalyMap(np.pad([[2.0, 2.0]], ((1, 8), (7, 1))), (100, 200)))
    'an unfamiliar region of about 40×10 px at x=150, y=15 (upper right)'
    """
    values, peak = anomaly_map.values, anomaly_map.values.max()
    level = min(max(REGION_LEVEL * peak, 1), peak - 0.1 * abs(peak))
    labels, _ = label(values >= level, np.ones((3, 3)))
    cells = np.argwhere(labels == labels.flat[values.argmax()])
    start, stop = cells.min(0) / values.shape, (cells.max(0) + 1) / values.shape
    position = (np.array(np.unravel_index(values.argmax(), values.shape)) + 0.5) / values.shape
    (height, width), (y, x) = np.array([stop - start, position]) * anomaly_map.shape
    row, column = (3 * position).astype(int)
    size = f"about {max(width, 1):.0f}×{max(height, 1):.0f} px"
    description = (
        "an unfamiliar region of" if peak > 1 else "unfamiliar content, most in a region of"
    )
    return f"{description} {size} at x={x:.0f}, y={y:.0f} ({POSITION_NAMES[row][column]})"
