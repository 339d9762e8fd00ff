"""An executor that scores on the workers of a Dask cluster. It needs the `dask` extra."""

import asyncio
import logging
import os
import secrets
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import dask.config
from distributed import Client, Future, KilledWorker, LocalCluster, WorkerPlugin, get_worker
from distributed.client import FutureCancelledError
from distributed.comm import CommClosedError
from distributed.core import rpc
from distributed.security import Security

from oddbits.core.errors import OddbitsError
from oddbits.core.kind import Chunk
from oddbits.core.options import ReadOptions
from oddbits.core.progress import WarningCollector, report_progress, use_reporter, warn
from oddbits.io.sources import RemoteSources
from oddbits.pipeline.stream import ChunkResult, ChunkScorer

SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(
    ("OMP_NUM_THREADS", "POLARS_MAX_THREADS", "NUMBA_NUM_THREADS"), "1"
)
MALLOC_TRIM_SETTING = "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_"
"""Dask's default makes glibc release every temporary array, which causes page faults."""
MAX_PENDING_TASKS_PER_THREAD = 3
CONNECT_TIMEOUT_SECONDS = 10

type TaskResult = tuple[list[ChunkResult], list[str]]
"""The results of one partition, and the warnings from reading it."""


@dataclass
class DetectorPlugin(WorkerPlugin):
    """Holds the scorer. Dask sends a plugin once to each worker, including those that join late."""

    scorer: ChunkScorer


@contextmanager
def connect_to_cluster(address: str) -> Iterator[Client]:
    """Yield a client of the scheduler at `address`, or raise `OddbitsError` if there is none."""
    # `Client` has no timeout for a port that accepts the connection and never replies.
    try:
        asyncio.run(asyncio.wait_for(_check_scheduler(address), CONNECT_TIMEOUT_SECONDS))
    except (OSError, ValueError) as error:
        cause = str(error) or f"no reply in {CONNECT_TIMEOUT_SECONDS:g} seconds"
        raise OddbitsError(f"cannot reach a Dask scheduler at {address}: {cause}") from error
    with Client(address, set_as_default=False) as client:
        yield client


async def _check_scheduler(address: str) -> None:
    async with rpc(address, connection_args=Security().get_connection_args("client")) as peer:
        if (role := (await peer.identity())["type"]) != "Scheduler":
            raise ValueError(f"it is a {role}")


@contextmanager
def start_local_cluster(worker_count: int) -> Iterator[Client]:
    """Yield a client of new single-threaded worker processes that listen on loopback only."""
    with (
        dask.config.set({MALLOC_TRIM_SETTING: None}),
        LocalCluster(
            n_workers=worker_count,
            threads_per_worker=1,
            host="127.0.0.1",
            # Without an address, the scheduler binds port 8787 even with no dashboard.
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            memory_limit=None,
            silence_logs=logging.CRITICAL,
            env=SINGLE_THREAD_ENVIRONMENT,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def run_on_cluster(
    client: Client, scorer: ChunkScorer, data: Any, options: ReadOptions
) -> Iterator[ChunkResult]:
    """Score on the workers of `client`. With `client` bound, this is an `Executor`.

    Workers read their own partitions. Data that cannot be partitioned is read in this process and
    sent chunk by chunk.
    """
    plugin_name, fitted = f"oddbits-{secrets.token_hex(8)}", scorer.fitted
    options = replace(fitted.resolve_options(options), mate=_make_absolute(options.mate))
    # Another machine cannot read the temporary copy of a URL.
    is_shared = isinstance(client.cluster, LocalCluster) or not isinstance(data, RemoteSources)
    partitions = fitted.kind.partition(_make_absolute(data), options) if is_shared else [data]
    is_partitioned = len(partitions) > 1
    inputs = partitions if is_partitioned else fitted.read(data, options)
    sample_count = 0
    with _translate_errors(), _register_scorer(client, scorer, plugin_name):
        if not client.nthreads():
            warn("The cluster has no workers yet; waiting for one.")
        for results, warnings in _map_ordered(client, _score_input, inputs, plugin_name, options):
            for message in warnings:
                warn(message)
            offset = sample_count if is_partitioned else 0
            for result, summary in results:
                yield ChunkResult(result.offset_ids(offset), summary)
                sample_count += len(result)
            report_progress("scoring", sample_count)
    if not sample_count:
        raise OddbitsError("there are no samples in the data")


def _score_input(data: Any, plugin_name: str, options: ReadOptions) -> TaskResult:
    """Score a chunk or a partition on a worker."""
    scorer = cast(DetectorPlugin, get_worker().plugins[plugin_name]).scorer
    with use_reporter(WarningCollector()) as collector:
        chunks = [data] if isinstance(data, Chunk) else scorer.fitted.kind.read(data, options)
        return list(map(scorer, chunks)), collector.warnings


def _map_ordered(
    client: Client, function: Callable[..., TaskResult], inputs: Iterable[Any], *arguments: Any
) -> Iterator[TaskResult]:
    """Yield results in order with a bounded queue. Dask retries the tasks of a dead worker."""
    pending: deque[Future] = deque()
    for data in inputs:
        pending.append(client.submit(function, data, *arguments, pure=False))
        while len(pending) > MAX_PENDING_TASKS_PER_THREAD * max(sum(client.nthreads().values()), 1):
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


@contextmanager
def _register_scorer(client: Client, scorer: ChunkScorer, plugin_name: str) -> Iterator[None]:
    try:
        client.register_plugin(DetectorPlugin(scorer), plugin_name)
        yield
    finally:
        with suppress(OSError, ValueError):
            if client.status == "running":
                client.unregister_worker_plugin(plugin_name)


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except KilledWorker as error:
        raise OddbitsError(
            f"Dask task {error.task} failed on {error.allowed_failures + 1} workers; "
            "increase the worker memory limit"
        ) from error
    except (CommClosedError, FutureCancelledError) as error:
        raise OddbitsError("the connection to the Dask cluster was lost") from error
    except ImportError as error:
        raise OddbitsError(f"the workers need this oddbits and its extras: {error}") from error


def _make_absolute(data: Any) -> Any:
    """Make a path absolute, since workers have their own working directories."""
    is_path = isinstance(data, str | os.PathLike) and str(data) != "-"
    return Path(data).absolute() if is_path and not isinstance(data, RemoteSources) else data
