import csv
import io
import re

import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from oddbits.cli.writers import ResultWriter


@given(st.lists(st.text("=+-@.5a \t", min_size=1, max_size=4), min_size=1))
def test_only_formulas_are_escaped(texts):
    output = io.BytesIO()
    ResultWriter(output.write, ",", is_terminal=False).write_frame(pl.DataFrame({"id": texts}))
    is_formula = [
        bool(re.match(r"\s*[-=+@]|\t", text)) and not re.fullmatch(r"[-+][0-9.]+", text)
        for text in texts
    ]
    expected = [["'" * flag + text] for flag, text in zip(is_formula, texts, strict=True)]
    assert list(csv.reader(output.getvalue().decode().splitlines()))[1:] == expected
