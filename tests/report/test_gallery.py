import numpy as np
import pytest
from html_parsing import decode_png

from oddbits.core.kind import Preview
from oddbits.report.gallery import (
    MAX_CELL_COUNT,
    TEXT_SHADE_COUNT,
    ColorScale,
    render_image,
    render_row,
    render_text,
)


def test_heat_map_is_brightest_at_the_highest_code_length():
    bits = np.zeros((5, 9))
    bits[1, 7] = 8
    heat_map = decode_png(
        render_image(Preview(np.zeros((5, 9, 3), np.uint8), bits), ColorScale(0, 8))["heat_map"]
    )
    assert heat_map.shape == (5, 9, 3)
    assert np.argwhere(heat_map.sum(2) > 100).tolist() == [[1, 7]]


def test_wide_row_shows_the_highest_code_lengths_first():
    names = [f"c{index}" for index in range(30)]
    view = render_row(Preview(np.arange(30).astype(str), np.arange(30.0) * 2, names), None)
    assert view["cells"][0] == ("c29", "29", 58, 1)
    assert view["omitted_count"] == 30 - len(view["cells"]) == 30 - MAX_CELL_COUNT


def test_characters_are_shaded_by_code_length():
    preview = Preview(np.array([*"abXYc"]), np.array([0, 0, 9, 9, 0]))
    assert render_text(preview, ColorScale(0, 9))["spans"] == [
        (0, "ab"),
        (TEXT_SHADE_COUNT - 1, "XY"),
        (0, "c"),
    ]


def test_previews_without_bits_are_unshaded():
    assert ColorScale.from_previews([plain := Preview(np.array([*"abc"]))]) is None
    assert render_text(plain, None)["spans"] == [(0, "abc")]
    assert render_row(Preview(np.array(["1"]), None, ["a"]), None)["cells"] == [("a", "1", None, 0)]
    assert render_image(Preview(np.zeros((2, 2, 1), np.uint8)), None)["heat_map"] is None


@pytest.mark.parametrize("extreme_bits", [np.inf, np.nan, 1e300])
def test_non_finite_code_length_ranks_highest(extreme_bits):
    preview = Preview(np.array([*"abc"]), np.array([1, extreme_bits, 2]), [*"xyz"])
    assert render_row(preview, None)["cells"][0][0] == "y"
    assert render_text(preview, ColorScale.from_previews([preview]))["spans"][1] == (
        TEXT_SHADE_COUNT - 1,
        "b",
    )
