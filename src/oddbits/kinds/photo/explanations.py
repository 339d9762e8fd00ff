"""The reasons given for flagged photos."""

__lazy_modules__ = ["scipy.ndimage"]

import math

import numpy as np
from scipy.ndimage import label

from oddbits.core.finding import Finding
from oddbits.core.kind import AnomalyMap
from oddbits.core.space import Array
from oddbits.kinds.image.explanations import UNFAMILIAR_CONTENT
from oddbits.kinds.photo.products import View

MAX_LOCAL_FRACTION = 0.3
HALO_LEVEL = 0.25
"""A strong local defect raises the map around it, up to this fraction of the maximum."""
REGION_LEVEL = 0.5
"""A region ends where the map falls below this fraction of its maximum, or below 1."""
POSITION_NAMES = (
    ("upper left", "top", "upper right"),
    ("left", "center", "right"),
    ("lower left", "bottom", "lower right"),
)


def describe_photo(
    anomaly_map: AnomalyMap, changes: list[Finding], content: Finding
) -> list[Finding]:
    """Follow the `changes` of exposure and framing with the position of the strongest anomaly.

    `content` is the result of `describe_content`, which is kept if the anomaly is not local.
    """
    values, findings = anomaly_map.values, list(changes)
    fraction = float(np.mean(values > 1))
    is_widespread = np.mean(values > max(HALO_LEVEL * values.max(), 1)) > MAX_LOCAL_FRACTION
    if content is not UNFAMILIAR_CONTENT and (is_widespread or not (fraction or findings)):
        findings.append(content)
    if is_widespread:
        template = "{value:.0%} of the image is unfamiliar"
        findings.append(Finding("unfamiliar", template, "area", fraction))
    elif fraction or not findings:
        findings.append(describe_region(anomaly_map))
    return findings


def describe_changes(view: View, shape: tuple[int, int]) -> list[Finding]:
    """Name each unusual change of exposure or framing. `shape` is that of the input image."""
    degrees = math.degrees(view.pose.angle)
    details = {
        "size": abs(degrees),
        "direction": "counterclockwise" if degrees > 0 else "clockwise",
    }
    findings = (
        describe_exposure(view.exposure),
        Finding(
            "rotation", "it is turned by {size:.0f}° {direction}", "angle", degrees, details=details
        ),
        describe_shift(np.array(view.pose[1:]) / view.pixels.shape[:2] * shape),
    )
    return [
        item for item, is_unusual in zip(findings, view.unusual_changes, strict=True) if is_unusual
    ]


def describe_exposure(exposure: float) -> Finding:
    """Describe a brightness that is `exposure` times the usual one."""
    details = {"size": abs(exposure - 1), "direction": "brighter" if exposure > 1 else "darker"}
    template = "it is {size:.0%} {direction} than usual"
    return Finding("exposure", template, "brightness", exposure, expected=1.0, details=details)


def describe_shift(shift: Array) -> Finding:
    """Describe a (down, right) translation in pixels. A much smaller component is omitted."""
    down, right = shift.round().astype(int).tolist()
    moves = [(right, "right" if right > 0 else "left"), (down, "down" if down > 0 else "up")]
    limit = np.abs(shift).max() / 5
    text = " and ".join(f"{abs(offset)} px {name}" for offset, name in moves if abs(offset) > limit)
    template = "it is shifted by about {text}"
    return Finding("shift", template, "position", [right, down], details={"text": text or "1 px"})


def find_region(values: Array) -> tuple[Array, Array, Array]:
    """Return the (y, x) of a map's maximum, and the start and stop of the region around it.

    All are fractions of the height and the width.
    """
    peak = values.max()
    level = min(max(REGION_LEVEL * peak, 1), peak - 0.1 * abs(peak))
    labels, _ = label(values >= level, np.ones((3, 3)))
    cells = np.argwhere(labels == labels.flat[values.argmax()])
    position = (np.array(np.unravel_index(values.argmax(), values.shape)) + 0.5) / values.shape
    return position, cells.min(0) / values.shape, (cells.max(0) + 1) / values.shape


def describe_region(anomaly_map: AnomalyMap) -> Finding:
    """Give the position of the map's maximum, and the size of the connected region around it.

    >>> values = np.pad([[2.0, 2.0]], ((1, 8), (7, 1)))
    >>> describe_region(AnomalyMap(values, (100, 200), values)).text
    'an unfamiliar region of about 40×10 px at x=150, y=15 (upper right)'
    """
    position, start, stop = find_region(anomaly_map.values)
    points = np.array([position, start, stop - start]) * anomaly_map.shape
    (y, x), (top, left), (height, width) = points.round().astype(int).tolist()
    row, column = (3 * position).astype(int)
    peak = float(anomaly_map.values.max())
    subject = "an unfamiliar region" if peak > 1 else "unfamiliar content, most in a region"
    return Finding(
        "unfamiliar",
        subject + " of about {region[width]}×{region[height]} px at x={x}, y={y} ({name})",
        value=peak,
        high=1.0,
        region={"x": left, "y": top, "width": max(width, 1), "height": max(height, 1)},
        details={"x": x, "y": y, "name": POSITION_NAMES[row][column]},
    )
