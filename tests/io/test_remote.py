"""Object stores and databases. Each server has one test, so that it starts once in a run."""

import csv
import gzip
import io
import sqlite3
import tempfile
import traceback
from contextlib import closing
from datetime import UTC, date, datetime
from pathlib import Path

import numpy as np
import polars as pl
import programs
import pytest
import samples
from adbc_driver_postgresql.dbapi import connect
from PIL import Image
from serving import start_server, wait_for_metric

from oddbits import Detector, OddbitsError, load
from oddbits.cli import run
from oddbits.core import errors
from oddbits.core.kind import KINDS
from oddbits.io import objects
from oddbits.io.remote import sql

QUERY = "SELECT * FROM orders ORDER BY order_id; "


@pytest.fixture(autouse=True)
def use_own_directories(tmp_path, monkeypatch):
    """Each test must also delete its temporary copies."""
    monkeypatch.chdir(tmp_path)
    yield
    assert not list(Path("copies").glob("*"))


@pytest.fixture
def expected(orders, monkeypatch, tmp_path):
    """The results of the CSV file `orders.csv` under the model `model`, which is fitted on it."""
    orders.to_csv("orders.csv", index=False)
    assert run(["fit", "orders.csv", "-o", "model"]) == 0
    assert run(["score", "model", "orders.csv", "-o", "expected.csv"]) == 0
    return Path("expected.csv").read_text()


def redirect_copies(monkeypatch):
    Path("copies").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(Path("copies").absolute()))


def get_error(capsys, *arguments):
    """Return the message of a command that must fail, and must show no credential."""
    capsys.readouterr()
    assert run(list(arguments)) == 2
    output = capsys.readouterr()
    assert not output.out
    assert not any(text in output.err for text in ("s3cr", "pass ", programs.ACCESS_KEY_ID))
    return output.err


def assert_same_results(expected, *data):
    """Fit and score `data`, and compare the results with those of the CSV file."""
    assert run(["fit", *data, "-o", "remote-model"]) == 0
    assert run(["score", "remote-model", *data, "-o", "actual.csv", "--report", "r.html"]) == 0
    assert Path("actual.csv").read_text() == expected
    for content in Path("remote-model").read_bytes(), Path("r.html").read_bytes():
        assert not any(text in content for text in (b"s3cr", b"SELECT", b"copies"))


def read_query(url, query):
    """Return the table that the readers receive."""
    if url.startswith("sqlite"):
        sql.export_sqlite(sql.get_sqlite_path(url), query, Path("result.parquet"))
    else:
        sql.export_postgresql(url, query, Path("result.parquet"))
    return pl.read_parquet("result.parquet")


def test_s3(expected, orders, subtests, monkeypatch, capsys, tmp_path):
    (bucket := Path("buckets/data")).mkdir(parents=True)
    for name, rows in {"a b/1.csv": orders[:200], "a b/2.csv.gz": orders[200:]}.items():
        (bucket / name).parent.mkdir(exist_ok=True)
        rows.to_csv(bucket / name, index=False)
    orders.to_csv(bucket / "a b.csv", index=False)
    with programs.start_s3("buckets") as port:
        programs.set_s3_environment(monkeypatch, port)
        redirect_copies(monkeypatch)

        with subtests.test("an object, a prefix and a glob give the results of the file"):
            assert_same_results(expected, "s3://data/a b.csv")
            for url in "s3://data/a b", "s3://data/a b/", "s3://data/*/[12].csv*":
                assert run(["score", "model", url, "-o", "actual.csv"]) == 0
                assert Path("actual.csv").read_text() == expected

        with subtests.test("models, results and reports are objects"):
            load("model").save(model := "s3://data/out/model")
            outputs = ["-o", "s3://data/out/r.csv.gz", "--report", "s3://data/out/r.html"]
            assert run(["score", model, "orders.csv", *outputs]) == 0
            assert gzip.decompress((bucket / "out/r.csv.gz").read_bytes()).decode() == expected
            assert (bucket / "out/r.html").stat().st_size
            assert len(load(model).assess("s3://data/a b.csv")) == len(orders)

        with subtests.test("a failed command replaces no object"):
            (bucket / "bad.csv").write_text("x,y\n1,2\n")
            message = get_error(capsys, "score", model, "s3://data/bad.csv", *outputs)
            assert "s3://data/bad.csv" in message
            assert gzip.decompress((bucket / "out/r.csv.gz").read_bytes()).decode() == expected
            for data, output in [("a b.csv", "a b.csv"), ("a b", "a b/r.csv"), ("a*.csv", "a.csv")]:
                arguments = [f"s3://data/{data}", "-o", f"s3://data/{output}"]
                assert "replace or join" in get_error(capsys, "score", model, *arguments)

        for name in {"text", "log", "dna"} & KINDS.keys():
            with subtests.test("lines", kind=name):
                lines = samples.generate_inliers(name, 40)
                (path := bucket / "lines.txt").write_text("\n".join(lines))
                detector = Detector(name, KINDS[name].reference, "likelihood", alpha=0.5)
                result = detector.fit("s3://data/lines.txt").assess(Path("s3://data/lines.txt"))
                assert np.array_equal(result.score, detector.fit(path).assess(path).score)
                if KINDS[name].string_is_ambiguous:
                    with pytest.raises(OddbitsError, match="ambiguous"):
                        detector.assess("s3://data/lines.txt")

        with subtests.test("images are named by their keys, and are monitored once"):
            detector = Detector("auto", samples.require_kind("image").reference, "likelihood", 0.5)
            (bucket / "images").mkdir()
            for index, pixels in enumerate(samples.generate_images(12)):
                Image.fromarray(pixels[..., 0]).save(bucket / f"images/{index:02}.png")
            detector.fit("s3://data/images").save("image-model")
            assert detector.assess("s3://data/images/").id[0] == "00.png"
            assert detector.assess(url := "s3://data/images/00.png").id[0] == url
            for _ in range(2):
                assert run(["monitor", "image-model", "s3://data/images", "--state", "state"]) == 0
                assert "in 12 samples" in capsys.readouterr().err

        with subtests.test("the service reloads an object"):
            load("model").save(model)
            with start_server(load("model"), Path("s3://data/out")) as client:
                Detector(alpha=0.05).fit("orders.csv").save(model)
                wait_for_metric(client, 1, "model_reloads_total", outcome="success")

        with subtests.test("errors"):
            assert "does not exist" in get_error(capsys, "score", "model", "s3://data/a")
            assert "no model file at s3://data/m" in get_error(capsys, "score", "s3://data/m", "-")
            monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "s3cr-incorrect")
            assert "cannot read s3://data/a" in get_error(capsys, "score", "model", "s3://data/a")

        monkeypatch.setattr(objects, "MAX_RETRY_COUNT", 0)
        with (
            subtests.test("a dropped connection is an error"),
            programs.start_dropping_proxy(port, 9_000) as proxy_port,
        ):
            programs.set_s3_environment(monkeypatch, proxy_port)
            assert "cannot read" in get_error(capsys, "score", "model", "s3://data/a b.csv")


def test_postgresql(expected, orders, subtests, monkeypatch, capsys):
    def get_url(port, password=programs.ENCODED_PASSWORD):
        return f"postgresql://tester:{password}@127.0.0.1:{port}/postgres?gssencmode=disable"

    with programs.start_postgresql() as port:
        url = get_url(port)
        redirect_copies(monkeypatch)
        with connect(url, autocommit=True) as database, database.cursor() as cursor:
            cursor.adbc_ingest("orders", pl.from_pandas(orders).to_arrow())
            cursor.execute(
                "ALTER TABLE orders ALTER price_usd TYPE numeric, ALTER weight TYPE real"
            )
            cursor.execute("CREATE SEQUENCE counter")

        with subtests.test("a query gives the results of the file"):
            monkeypatch.setattr(sql, "BATCH_BYTE_COUNT", 4096)
            assert_same_results(expected, url, "--query", QUERY)
            result = load("model").assess(url.replace(":", "+psycopg:", 1), query=QUERY)
            expected_scores = [float(row["score"]) for row in csv.DictReader(io.StringIO(expected))]
            assert result.score.tolist() == expected_scores

        with subtests.test("columns keep their types"):
            uuid = "00000000-0000-0000-0000-000000000001"
            cells = {
                "0.1::real": 0.1,
                "1.25::numeric(5, 2)": 1.25,
                "9007199254740993": 9007199254740993,
                "12345678901234567891::numeric(20)": "12345678901234567891",
                "'007'::char(5)": "007",
                f"'{uuid}'::uuid": uuid,
                "'10.0.0.1'::inet": "10.0.0.1/32",
                "'1 minute'::interval": 60.0,
                "'2026-01-02'::date": date(2026, 1, 2),
                "'2026-01-02 03:00+01'::timestamptz": datetime(2026, 1, 2, 2, tzinfo=UTC),
                "ARRAY[1.5, 2]::float8[]": [1.5, 2.0],
                "true": True,
                "NULL": None,
            }
            columns = ", ".join(f'{text} AS "c""{index}"' for index, text in enumerate(cells))
            assert read_query(url, f"SELECT {columns} -- end").row(0) == tuple(cells.values())

        with subtests.test("a query cannot write"):
            deletion = "DELETE FROM orders RETURNING *"
            for query in deletion, f"{QUERY} {deletion}", "SELECT nextval('counter')":
                message = get_error(capsys, "score", "model", url, "--query", query)
            assert "read-only" in message
            assert len(read_query(url, QUERY)) == len(orders)

        with subtests.test("errors name their cause and no password"):
            arguments = ["score", "model", url, "--query"]
            assert '"absent" does not exist' in get_error(capsys, *arguments, "TABLE absent")
            assert "2 columns named a" in get_error(capsys, *arguments, "SELECT 1 a, 2 a")
            assert "no samples" in get_error(capsys, *arguments, "TABLE orders LIMIT 0")
            assert f"//127.0.0.1:{port}/postgres " in get_error(capsys, *arguments, "SELECT 1 a")
            incorrect_url = get_url(port, "s3cr-incorrect")
            with pytest.raises(OddbitsError, match="authentication failed") as caught:
                Detector().fit(incorrect_url, query=QUERY)
            assert "s3cr" not in "".join(traceback.format_exception(caught.value))

        with subtests.test("a failure after the first rows is an error"):
            failing = "SELECT *, 1 / (1300 - order_id) FROM orders"
            assert "division by zero" in get_error(capsys, *arguments, failing)
            query = "SELECT orders.* FROM orders, generate_series(1, 200)"
            with programs.start_dropping_proxy(port, 2_000_000) as proxy_port:
                message = get_error(capsys, "score", "model", get_url(proxy_port), "--query", query)
            assert "closed the connection" in message


def test_sqlite(expected, orders, monkeypatch, capsys):
    redirect_copies(monkeypatch)
    monkeypatch.setattr(sql, "BATCH_CELL_COUNT", 1)
    with closing(sqlite3.connect("my shop.db")) as database:
        orders.assign(paid=orders.paid.astype(str)).to_sql("orders", database, index=False)
    content, url = Path("my shop.db").read_bytes(), "sqlite:///my shop.db"
    assert_same_results(expected, url, "--query", QUERY)
    assert run(["filter", "model", url, "--query", QUERY, "-o", "kept.parquet"]) == 0
    assert len(pl.read_parquet("kept.parquet")) == expected.count(",false,")
    assert "replace" in get_error(capsys, "fit", url, "--query", QUERY, "-o", "my shop.db")
    for query in "DROP TABLE orders", "VACUUM INTO 'copy.db'", f"{QUERY} DROP TABLE orders":
        assert "cannot read" in get_error(capsys, "score", "model", url, "--query", query)
    assert Path("my shop.db").read_bytes() == content
    assert "no SQLite database" in get_error(capsys, "fit", "sqlite:///a", "--query=1", "-om")
    # The type of a column follows from its last cell too.
    cells = ", ".join(f"iif(order_id < 1339, {pair})" for pair in ("1, 1.5", "1, 'a'", "NULL, 2"))
    frame = read_query(f"sqlite:///{Path('my shop.db').absolute()}", f"SELECT {cells} FROM orders")
    assert (frame.row(0), frame.row(-1)) == ((1.0, "1", None), (1.5, "a", 2))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["postgresql://user:s3cr/t@127.0.0.1:1/db", "--query=1"], "//[USER:PASSWORD@]HOST"),
        (["postgresql://user:s3cr@t@127.0.0.1:1/db", "--query=1"], "percent-encoded"),
        (["postgresql://user:s3cr%t@127.0.0.1:1/db", "--query=1"], "percent-encoded"),
        (["postgresql://user:s3cr@127.0.0.1:1/db"], "give --query"),
        (["postgresql://user:s3cr@127.0.0.1:1/db", "--query=1", "--step=1m"], "Prometheus"),
        (["mysql://user:s3cr@127.0.0.1:1/db", "--query=1"], "cannot read mysql://"),
        (["s3://key:s3cr/t@bucket/key"], "AWS_SECRET_ACCESS_KEY"),
        (["sqlite:///db", "--outliers=sqlite:///db", "--query=1"], "the same data"),
        (["rows.csv", "--query=1"], "applies only to the URL"),
        (["rows.csv", "postgresql://user:s3cr@127.0.0.1:1/db"], "extra argument"),
        (["rows.csv", "--like", "postgresql://user:s3cr@127.0.0.1:1/db"], "not with postgresql"),
    ],
)
def test_an_invalid_url_is_refused_without_its_password(arguments, cause, capsys):
    assert cause in get_error(capsys, "fit", *arguments, "-o", "model")


@pytest.mark.parametrize(
    ("arguments", "extra"),
    [
        (["s3://bucket/key"], "s3"),
        (["postgresql://127.0.0.1:1/db", "--query=1"], "sql"),
        (["http://127.0.0.1:1", "--query=1"], "prometheus"),
    ],
)
def test_a_missing_extra_is_named(arguments, extra, capsys, monkeypatch):
    programs.set_s3_environment(monkeypatch, 1)
    monkeypatch.setattr(errors, "find_spec", lambda _: None)
    assert f"pip install 'oddbits[{extra}]'" in get_error(capsys, "fit", *arguments, "-om")


@pytest.mark.parametrize("kind", ["table", "text", "image"])
def test_the_service_opens_no_url(kind, tmp_path, monkeypatch):
    model = samples.require_kind(kind).reference
    detector = Detector(kind, model, "likelihood", 0.5).fit(samples.generate_inliers(kind, 40))
    opened = []
    programs.set_s3_environment(monkeypatch, 1)
    monkeypatch.setattr(objects.ObjectLocation, "__init__", lambda _, url: opened.append(url))
    with start_server(detector, tmp_path) as client:
        for items in ["s3://data/key"], "s3://data/key":
            assert client.post("/v1/score", json={"items": items}).status_code < 500
    assert not opened
