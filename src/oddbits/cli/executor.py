"""Selection of the executor from `--scheduler` and `--jobs`."""

__lazy_modules__ = ["oddbits.pipeline.cluster"]

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from oddbits.core.errors import OddbitsError, require_module
from oddbits.pipeline.cluster import connect_to_cluster, run_on_cluster, start_local_cluster
from oddbits.pipeline.stream import Executor, run_locally


@contextmanager
def open_executor(scheduler: str | None = None, jobs: int | None = None) -> Iterator[Executor]:
    """Yield an executor for the cluster at `scheduler`, `jobs` new processes, or this one."""
    if scheduler is None and jobs is None:
        yield run_locally
        return
    if scheduler is not None and jobs is not None:
        raise OddbitsError("give --scheduler or --jobs, not both")
    require_module("distributed", "dask", "scoring on workers")
    with start_local_cluster(jobs) if jobs else connect_to_cluster(str(scheduler)) as client:
        yield partial(run_on_cluster, client)
