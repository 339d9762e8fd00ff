"""Micro-batching of requests, reloading of the model, and saving of the monitor's state."""

import asyncio
import io
import math
import time
from collections import Counter, deque
from collections.abc import AsyncIterator, Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from typing import Any, NamedTuple

from PIL import Image

from oddbits.analysis.monitor import IncompatibleStateError, Monitor
from oddbits.core.kind import Kind
from oddbits.server.items import get_batch_key, get_item_types
from oddbits.server.scorer import Scorer, logger
from oddbits.server.settings import Settings
from oddbits.store import load

MAX_BATCH_SIZE = 1_024
"""Requests are merged up to this number of items."""

type Rows = list[dict[str, Any]]


class Job(NamedTuple):
    items: Sequence[Any]
    is_stream: bool
    key: Hashable | None
    future: asyncio.Future[Rows]


class Service:
    """Runs all work on the model in one thread, in the order of arrival.

    Requests that arrive while that thread is busy are scored together, so batching adds no delay.

    Raises:
        OddbitsError: If the model file or the state file is invalid.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings, self.reload_counts = settings, Counter(success=0, failure=0)
        self.is_model_current = True
        """Whether the model file's latest version was loaded."""
        self._file_version = self._get_file_version()
        self.scorer, self.load_time = Scorer(self._load_monitor()), time.time()
        if settings.state_path:
            try:
                self.scorer.monitor.restore(settings.state_path)
            except IncompatibleStateError:  # A new model starts a new stream, as on a reload.
                logger.warning("The model or its settings changed, so the monitor starts afresh.")
            self.scorer.monitor.save(settings.state_path)
        self._saved_batch_count = 0
        self._jobs: deque[Job] = deque()
        self._has_jobs = asyncio.Event()
        self._worker = ThreadPoolExecutor(1, "oddbits-scorer")

    @asynccontextmanager
    async def run_tasks(self) -> AsyncIterator[None]:
        """Run the background tasks inside the block, and save the monitor's state after it."""
        tasks = asyncio.create_task(self._process_jobs()), asyncio.create_task(self._poll_files())
        yield
        for task in tasks:
            task.cancel()
        await self.run_in_worker(self._save_state)
        self._worker.shutdown()

    async def score_items(self, items: Sequence[Any], is_stream: bool) -> Rows:
        """Queue a request, and return its result rows."""
        future = asyncio.get_running_loop().create_future()
        self._jobs.append(Job(items, is_stream, get_batch_key(items), future))
        self._has_jobs.set()
        rows: Rows = await future
        return rows

    def run_in_worker[T](self, function: Callable[..., T], *arguments: Any) -> asyncio.Future[T]:
        """Call `function` in the thread that owns the scorer."""
        return asyncio.get_running_loop().run_in_executor(self._worker, function, *arguments)

    async def _process_jobs(self) -> None:
        while await self._has_jobs.wait():
            jobs = self._take_batch()
            outcome = self.run_in_worker(self._score_jobs, jobs)
            await asyncio.wait([outcome])
            for index, job in enumerate(jobs):
                if job.future.cancelled():
                    continue
                if error := outcome.exception():
                    job.future.set_exception(RuntimeError(f"scoring failed: {error!r}"))
                else:
                    job.future.set_result(outcome.result()[index])

    def _take_batch(self) -> list[Job]:
        """Remove the first job, and those after it that can be merged with it."""
        jobs, queue = [self._jobs.popleft()], self._jobs
        first, item_count = jobs[0], len(jobs[0].items)
        while queue and first.key is not None and first[1:3] == queue[0][1:3]:
            if (item_count := item_count + len(queue[0].items)) > MAX_BATCH_SIZE:
                break
            jobs.append(queue.popleft())
        if not queue:
            self._has_jobs.clear()
        return jobs

    def _score_jobs(self, jobs: list[Job]) -> list[Rows]:
        if len(jobs) == 1 or self.scorer.monitor.fitted.kind.is_stateful:
            return [self.scorer.score_items(job.items, job.is_stream) for job in jobs]
        items = [item for job in jobs for item in job.items]
        rows, offset, responses = self.scorer.score_items(items, jobs[0].is_stream), 0, []
        for job in jobs:
            responses.append(rows[offset : offset + len(job.items)])
            for row in responses[-1]:
                if isinstance(row["id"], int):
                    row["id"] -= offset
            offset += len(job.items)
        return responses

    async def _poll_files(self) -> None:
        while True:
            await asyncio.sleep(self.settings.reload_interval_seconds)
            if (version := self._get_file_version()) != self._file_version:
                self._file_version = version
                await self._reload_model()
            await self.run_in_worker(self._save_state)

    async def _reload_model(self) -> None:
        """Load the model in another thread, while the previous one continues to serve."""
        try:
            monitor = await asyncio.to_thread(self._load_monitor)
        except Exception as error:
            logger.error("Keeping the previous model: %s", error)
            self.is_model_current = False
        else:
            await self.run_in_worker(self.scorer.replace_monitor, monitor)
            logger.info("Reloaded %s.", self.settings.model_path)
            self.is_model_current, self.load_time = True, time.time()
        self.reload_counts["success" if self.is_model_current else "failure"] += 1

    def _get_file_version(self) -> Hashable:
        with suppress(OSError):
            status = self.settings.model_path.stat()
            return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        return None

    def _load_monitor(self) -> Monitor:
        fitted, settings = load(self.settings.model_path), self.settings
        # A discarded monitor scores synthetic items, so that no request waits for compilation.
        Scorer(Monitor(fitted)).score_items(_create_probe_items(fitted.kind), is_stream=True)
        return Monitor(fitted, settings.run_length, settings.adaptive)

    def _save_state(self) -> None:
        batch_count = self.scorer.counts["batches"]
        if self.settings.state_path and batch_count != self._saved_batch_count:
            try:
                self.scorer.monitor.save(self.settings.state_path)
                self._saved_batch_count = batch_count
            except (OSError, ValueError) as error:
                logger.error("Cannot save the monitor's state: %s", error)


def _create_probe_items(kind: Kind) -> list[Any]:
    if kind.form == "image":
        Image.new("L", (8, 8)).save(stream := io.BytesIO(), "PNG")
        return [stream.getvalue()]
    if "a string" in get_item_types(kind):
        return ["ACGT"]
    return [dict.fromkeys(kind.describe(), 0), [1] * math.prod(kind.space.shape)]
