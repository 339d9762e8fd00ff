"""Temporary local copies of the data that URLs name.

Only the commands and the methods of `Detector` download data, once for each call. The code below
them receives `Sources`, so every pass reads the same complete data, no credential travels with it,
and a string in a request or a file is never opened as a URL.
"""

__lazy_modules__ = ["oddbits.io.objects", "oddbits.io.remote.prometheus", "oddbits.io.remote.sql"]

import glob
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from oddbits.core.errors import OddbitsError
from oddbits.core.kind import Kind
from oddbits.core.progress import ProgressReporter, get_reporter, report_progress, use_reporter
from oddbits.core.query import QueryOptions
from oddbits.io.objects import ObjectLocation
from oddbits.io.remote.prometheus import DEFAULT_START, PrometheusClient, format_time, parse_time
from oddbits.io.remote.sql import export_postgresql, export_sqlite, get_sqlite_path
from oddbits.io.sources import RemoteSources, Source, create_sources
from oddbits.io.urls import HTTP_SCHEMES, OBJECT_SCHEMES, SQL_SCHEMES, get_scheme, get_url

DOWNLOAD_CONCURRENCY = 8
DATA_KEYWORDS = {"X", "data", "images", "mate", "outliers", "inliers"}


@contextmanager
def open_downloads(
    options: QueryOptions, get_default_step: Callable[[], float | None] = lambda: None
) -> Iterator[Callable[[Any], Any]]:
    """Yield a function that downloads a URL as `RemoteSources`, and returns other data unchanged.

    The copies are deleted after the block. Its errors and warnings name the URLs instead of them.

    Args:
        options: The query of each URL that is a database or a Prometheus server.
        get_default_step: Returns the seconds between the points of Prometheus, if they are known.
    """
    with ExitStack() as stack:

        def download(data: Any) -> Any:
            if not (url := get_url(data)):
                return data
            directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="oddbits-")))
            if get_scheme(url) in OBJECT_SCHEMES:
                location = ObjectLocation(url)
                stack.enter_context(rename_in_messages(directory, location.bucket_url))
                return _download_objects(location, directory)
            sources = _run_query(url, options, get_default_step, directory)
            stack.enter_context(rename_in_messages(sources.local_path, sources.name))
            return sources

        yield download


@contextmanager
def download_arguments(
    arguments: Sequence[Any], keywords: Mapping[str, Any], kind: Kind | None
) -> Iterator[tuple[list[Any], dict[str, Any]]]:
    """Yield the arguments of a Python call with their URLs downloaded, and without `QueryOptions`.

    Args:
        arguments: The positional arguments.
        keywords: The keyword arguments.
        kind: The fitted kind that will read the data, or None for training data.
    """
    options = QueryOptions.pop_from(keywords := dict(keywords))
    values = [*arguments, *(keywords[name] for name in DATA_KEYWORDS & keywords.keys())]
    if kind and kind.string_is_ambiguous and options.query is None:
        values = [value for value in values if not isinstance(value, str)]  # It may be a sample.
    urls = list(filter(get_url, values))
    if urls or options != QueryOptions():
        validate_query(options, urls)
    with open_downloads(options, lambda: kind.step_seconds if kind else None) as download:
        copies = {id(url): download(url) for url in urls}
        yield (
            [copies.get(id(value), value) for value in arguments],
            {name: copies.get(id(value), value) for name, value in keywords.items()},
        )


def validate_query(options: QueryOptions, locations: list[Any]) -> None:
    """Raise `OddbitsError` unless the `locations` of a call support and have their `options`."""
    urls = list(filter(None, map(get_url, locations)))
    schemes = set(map(get_scheme, urls))
    if any(urls.count(url) > 1 and get_scheme(url) not in OBJECT_SCHEMES for url in urls):
        raise OddbitsError("one query would give two inputs the same data; save one to a file")
    for scheme in schemes - {*OBJECT_SCHEMES, *SQL_SCHEMES, *HTTP_SCHEMES}:
        raise OddbitsError(
            f"cannot read {scheme}://; a URL starts with s3://, gs://, az://, postgresql://, "
            "sqlite://, or http[s]:// for Prometheus"
        )
    for scheme in schemes - {*OBJECT_SCHEMES}:
        if not isinstance(options.query, str) or not options.query.strip():
            source = "a Prometheus server" if scheme in HTTP_SCHEMES else "a database"
            raise OddbitsError(f"{scheme}:// names {source}: give --query, or query= in Python")
    for item in fields(options):
        supported = HTTP_SCHEMES + SQL_SCHEMES * (item.name == "query")
        if getattr(options, item.name) is not None and schemes.isdisjoint(supported):
            source = "a database or " * (item.name == "query") + "a Prometheus server"
            raise OddbitsError(f"the option {item.name} applies only to the URL of {source}")


def _download_objects(location: ObjectLocation, directory: Path) -> RemoteSources:
    origin, objects = location.list_objects()
    paths = [directory / item["path"] for item in objects]
    if not all(path.resolve().is_relative_to(directory.resolve()) for path in paths):
        raise OddbitsError(f"{location.url} has a key that is not a relative path")
    with ThreadPoolExecutor(DOWNLOAD_CONCURRENCY) as pool:
        for index, _ in enumerate(pool.map(location.download_object, objects, paths)):
            report_progress("downloading", index + 1, len(objects))
    pattern = location.url if origin == "glob" else glob.escape(location.url.rstrip("/"))
    if origin == "file":
        root, files = paths[0], [Source(paths[0], location.url, paths[0].parent)]
    else:
        root = Path(os.path.commonpath({path.parent for path in paths}))
        if origin == "directory":
            root, pattern = directory / location.key, f"{pattern}/**"
        files = list(create_sources(paths, root, origin))
    urls = (
        location.bucket_url + f.path.as_posix().removeprefix(directory.as_posix()) for f in files
    )
    sources = tuple(replace(file, url=url) for file, url in zip(files, urls, strict=True))
    return RemoteSources(location.url, sources, root, pattern)


def _run_query(
    url: str, options: QueryOptions, get_default_step: Callable[[], float | None], directory: Path
) -> RemoteSources:
    validate_query(replace(options, start=None, end=None, step=None), [url])
    assert options.query
    path, pattern = directory / "query.parquet", ""
    if get_scheme(url) == "sqlite":
        export_sqlite(database := get_sqlite_path(url), options.query, path)
        name, pattern = url, glob.escape(database.as_posix())
    elif get_scheme(url) in SQL_SCHEMES:
        name = export_postgresql(url, options.query, path)
    else:
        step = get_default_step() if options.step is None else options.step
        with PrometheusClient(url, options.query, step) as client:
            _export_range(client, options, path := directory / "query.jsonl")
        name = client.name
    return RemoteSources(name, (Source(path, name, directory, url=name),), path, pattern)


def _export_range(client: PrometheusClient, options: QueryOptions, path: Path) -> None:
    now = client.fetch_latest_time()
    end = min(parse_time("end", options.end or "now", now), now)
    if options.start is None:
        start = client.resolve_start(DEFAULT_START, end)
    else:
        start = client.resolve_start(options.start, now)
    if start > end:
        raise OddbitsError(f"start ({format_time(start)}) is after end ({format_time(end)})")
    with path.open("wb") as file:
        for content, stop in client.fetch_pages(start, end):
            file.write(content)
            report_progress("downloading", min(stop, end) - start, end - start)
    if not path.stat().st_size:
        raise OddbitsError(
            f"the query has no series in {client.name} from {format_time(start)} to "
            f"{format_time(end)}"
        )


@dataclass
class _RenamingReporter(ProgressReporter):
    reporter: ProgressReporter
    path: str
    name: str

    def warn(self, message: str) -> None:
        self.reporter.warn(message.replace(self.path, self.name))

    def report_progress(self, task: str, completed: int, total: int | None = None) -> None:
        self.reporter.report_progress(task, completed, total)


@contextmanager
def rename_in_messages(path: Path, name: str) -> Iterator[None]:
    """Replace `path` by `name` in the warnings and the errors of the block."""
    try:
        with use_reporter(_RenamingReporter(get_reporter(), str(path), name)):
            yield
    except OddbitsError as error:
        error.args = (str(error).replace(str(path), name),)
        raise
