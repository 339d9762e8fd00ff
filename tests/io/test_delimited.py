"""Each record of a delimited file is one row, in the dialects that common exporters write."""

import csv
import io
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oddbits.core.errors import OddbitsError
from oddbits.core.options import ReadOptions
from oddbits.io.tables import delimited, partition_tables, textfile, write_table_subset

FRAGMENTS = [*'12,,,;\n\n\n"" \t\r.a-\\#\0é\ufeff', "\r\n", '""', "NA", "1,5", "01/02/2024"]
cells = st.lists(st.sampled_from(FRAGMENTS), max_size=40).map("".join)
short_cells = st.lists(st.sampled_from(FRAGMENTS), max_size=3).map("".join)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("tables") / "t.csv"


def join_rows(rows, separator):
    return "".join(separator.join(row) + "\n" for row in rows)


def create_rows(count):
    return [["x", "note", "y"], *([f"{n % 7}.5", "ok", str(n)] for n in range(count))]


@given(
    st.lists(st.tuples(cells, cells), min_size=1, max_size=8),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.integers(1, 200),
)
def test_output_of_the_csv_module_is_read_back(path, read_rows, pairs, separator, quoting, length):
    rows = [["x", "y"], ["1", "2"], *([f"c{x}".strip(), y.strip()] for x, y in pairs)]
    csv.writer(text := io.StringIO(), delimiter=separator, quoting=quoting).writerows(rows)
    path.write_bytes(text.getvalue().encode())
    with patch.object(textfile, "BLOCK_LENGTH", length):
        assert read_rows(path, ["x", "y"], encoding="utf-8") == rows


@settings(max_examples=300)
@given(st.lists(st.tuples(short_cells, short_cells), max_size=4), st.sampled_from(",\t"))
def test_polars_and_the_record_reader_agree(path, read_rows, pairs, separator):
    path.write_bytes(join_rows([("x", "y"), *[("1", "2")] * 9, *pairs], separator).encode())
    rows = read_rows(path, ["x", "y"], encoding="utf-8")
    with patch.object(delimited, "parse_regular_block", return_value=None):
        assert read_rows(path, ["x", "y"], encoding="utf-8") == rows


def test_a_long_row_does_not_hide_a_short_row(write_file, read_rows):
    rows = read_rows(write_file("x,y\n1,2\n3,4\n1\n,1,\n"))
    assert rows[3:] == ["the row has 1 cell, not 2", ["", "1"]]


@pytest.mark.parametrize("separator", "\t,;|")
@pytest.mark.parametrize(("first", "last"), [(20, 120), (1, 300), (250, 252)])
@pytest.mark.parametrize("length", [100, 1 << 20])
def test_unrelated_quotes_do_not_join_rows(separator, first, last, length, write_file, read_rows):
    rows = create_rows(300)
    rows[first][1], rows[last][1] = '"urgent', 'pipe 5"'
    with patch.object(textfile, "BLOCK_LENGTH", length):
        assert read_rows(write_file(join_rows(rows, separator))) == rows


def test_quotes_in_an_unquoted_tsv_are_text(write_file, read_rows):
    rows = [*create_rows(9), ["1", '"Hi" she said', "2"], ["1", '"a', '5"'], ["1", '"b', "2"]]
    rows.append(["1", 'c"', "2"])
    assert read_rows(write_file(join_rows(rows, "\t"))) == rows


def test_a_quoted_address_with_commas_is_one_cell(write_file, read_rows):
    address = "Acme\n1 High St, Flat 2\nLeeds, UK"
    text = "n,address\n" + f'1,"{address}"\n' * 5
    assert read_rows(write_file(text))[1:] == [["1", address]] * 5


@pytest.mark.parametrize("index", [1, 300])
@pytest.mark.parametrize("blank_line", ["", "\n"])
def test_a_cell_may_exceed_the_limit_of_the_csv_module(index, blank_line, write_file, read_rows):
    rows, cell = create_rows(300), "one, two\n" * 50_000 + "end"
    rows[index][1] = f'"{cell}"'
    path, limit = write_file(join_rows(rows, ",") + blank_line + "1,b,3\n"), csv.field_size_limit()
    rows[index][1] = cell
    assert read_rows(path) == [*rows, ["1", "b", "3"]]
    assert csv.field_size_limit() == limit < len(cell)


@pytest.mark.parametrize(
    ("separator", "line", "expected"),
    [
        (",", r'1,"said \"hi\", left",2', ["1", 'said "hi", left', "2"]),
        (",", r'1,"{\"a\": 1, \"b\": \"c\"}",2', ["1", '{"a": 1, "b": "c"}', "2"]),
        (",", r'1,"pipe 5\"",\N', ["1", 'pipe 5"', r"\N"]),
        (",", '1,"two\nlines \\"x\\"",2', ["1", 'two\nlines "x"', "2"]),
        (",", r"1,a\,b,2", ["1", "a,b", "2"]),
        (",", r'1,"C:\dir\",2', ["1", "C:\\dir\\", "2"]),
        ("\t", "1\ta\\\tb\t2", ["1", "a\tb", "2"]),
        ("\t", "1\ttwo\\\nlines\t\\N", ["1", "two\nlines", r"\N"]),
        ("\t", "1\ta\ttwo\\\nlines", ["1", "a", "two\nlines"]),
        ("\t", "1\ta\tC:\\dir\\", ["1", "a", "C:\\dir\\"]),
    ],
)
@pytest.mark.parametrize("length", [1, 1 << 20])
def test_backslash_escapes(separator, line, expected, length, write_file, read_rows):
    rows = create_rows(20)
    text = join_rows(rows, separator) + f"{line}\n" * 2 + join_rows(rows[1:], separator)
    with patch.object(textfile, "BLOCK_LENGTH", length):
        assert read_rows(write_file(text)) == [*rows, expected, expected, *rows[1:]]


@pytest.mark.parametrize("separator", ",\t ")
@pytest.mark.parametrize("known_names", [(), ("x", "city")])
def test_row_names_without_a_header_cell(separator, known_names, write_file, read_rows):
    rows = [[f'"car {n}"', f"{n % 7}.5", '"New York"'] for n in range(30)]
    path = write_file(join_rows([['"x"', '"city"'], *rows], separator))
    names, *body = read_rows(path, known_names)
    assert names == ["Unnamed: 0", "x", "city"]
    assert body == [[cell.strip('"') for cell in row] for row in rows]


ZEEK = (
    "#separator \\x09\n#path\tconn\n#fields\tts\tproto\n#types\ttime\tenum\n1.5\tudp\n#close\tx\n"
)


def test_logs_with_a_fields_directive(write_file, read_rows):
    assert read_rows(write_file(ZEEK * 2, "conn.log")) == [["ts", "proto"], *[["1.5", "udp"]] * 2]
    w3c = "#Version: 1.0\n#Fields: date sc-status\n2024-01-31 200\n"
    assert read_rows(write_file(w3c)) == [["date", "sc-status"], ["2024-01-31", "200"]]
    with pytest.raises(OddbitsError, match="changes its columns"):
        read_rows(write_file(ZEEK + ZEEK.replace("proto", "port")))


def test_the_separator_option(write_file, read_rows):
    path = write_file("a^b,c\n1^2,5\n3^4,5\n")
    assert read_rows(path, separator="^") == [["a", "b,c"], ["1", "2,5"], ["3", "4,5"]]
    assert read_rows(write_file("a\tb\n1\t2\n"), separator="\\t") == [["a", "b"], ["1", "2"]]
    with pytest.raises(OddbitsError, match="one ASCII character"):
        read_rows(path, separator="::")
    with pytest.raises(OddbitsError, match="choose with --separator"):
        read_rows(write_file("a;b|c\nd;e|f\ng;h|i\n"))


def test_partitions_and_subsets_keep_escaped_line_breaks(write_file, monkeypatch, tmp_path):
    monkeypatch.setattr(textfile, "PARTITION_SIZE", 50)
    rows = ["1\ta\tb\n", "2\ta\tb\n", "3\ta\ttwo\\\nlines\n"] * 20
    path = write_file("x\ty\tz\n" + "".join(rows), "t.tsv")
    assert len(partition_tables(path, ReadOptions(), [])) == 1
    write_table_subset(path, ReadOptions(), [], np.arange(60) % 3 == 2, tmp_path / "kept.tsv")
    assert (tmp_path / "kept.tsv").read_text() == "x\ty\tz\n" + rows[2] * 20


@pytest.mark.parametrize("footer", ["Total,,12\n", ',"grand total",12\r\n,,\n\n', "```"])
@pytest.mark.parametrize("length", [1, 1 << 20])
def test_a_footer_is_skipped_with_a_warning(footer, length, write_file, read_rows, warnings):
    rows = create_rows(20)
    with patch.object(textfile, "BLOCK_LENGTH", length):
        assert read_rows(write_file(join_rows(rows, ",") + footer)) == rows
    assert ["skipped the last line" in message for message in warnings] == [True]


@pytest.mark.parametrize("length", [1, 1 << 20])
def test_total_may_be_a_category(length, write_file, read_rows):
    rows = [["sex", "n"], ["F", "1"], ["Total", "3"], ["F", "2"], ["Total", "3"]]
    with patch.object(textfile, "BLOCK_LENGTH", length):
        for count in (4, 5):
            assert read_rows(write_file(join_rows(rows[:count], ","))) == rows[:count]


@pytest.mark.parametrize("units", ["$,,-", "kg,,", "(m),,[s]"])
def test_a_row_of_units_is_skipped(units, write_file, read_rows):
    rows = create_rows(20)
    assert read_rows(write_file(join_rows([rows[0], [units], *rows[1:]], ","))) == rows


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ('"x"\n"1"\t2.5\n"2"\t3.5\n"3"\t2.5\n', ["Unnamed: 0", "x"]),
        ("x,y\na,1,\nb,2,\nc,3,4\n", ["Unnamed: 0", "x", "y"]),
        ("x,y\na,1,\nb,2,\nc,3,\n", ["x", "y"]),
    ],
)
def test_row_names_differ_from_a_trailing_separator(text, names, write_file, read_rows):
    assert read_rows(write_file(text))[0] == names


@pytest.mark.parametrize("prefix", [b"\0" * 100, b"\xff"])
def test_a_corrupt_header_names_the_encoding_option(prefix, write_file, read_rows):
    with pytest.raises(OddbitsError, match=r"header.*--encoding"):
        read_rows(write_file(prefix + "a,b\né,1\nè,2\n".encode()))


@given(st.integers(0, 200), st.integers(0, 200))
def test_quoted_separators_do_not_hide_a_short_row(path, read_rows, first_length, second_length):
    text = f'x,y\n1,2\n3,"{"a," * first_length}"\n4,\n'
    assert delimited.parse_regular_block(text, ",", 2) is not None
    path.write_text(text + f'"{"a," * second_length}b"\n5,6\n')
    assert read_rows(path, ["x", "y"])[4:] == ["the row has 1 cell, not 2", ["5", "6"]]
