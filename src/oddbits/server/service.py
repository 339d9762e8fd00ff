"""Micro-batching of requests, reloading of the model, and saving of the monitor's state."""

import asyncio
import time
from collections import Counter, deque
from collections.abc import AsyncIterator, Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager
from typing import Any, NamedTuple

from oddbits.analysis.monitor import Monitor
from oddbits.core.errors import OddbitsError
from oddbits.core.events import Event
from oddbits.io.files import get_file_version
from oddbits.server.items import create_probe_items, get_item_key
from oddbits.server.scorer import Scorer, logger
from oddbits.server.settings import Settings
from oddbits.server.streams import ClientStreams, Rows
from oddbits.store import load

MAX_BATCH_SIZE = 1_024
"""Requests are merged up to this number of items."""
SAVE_INTERVAL_FACTOR = 10
"""A large state is saved less often, so that saving takes at most a tenth of the time."""
DELIVERY_TIMEOUT_SECONDS = 5

type EventWriter = Callable[[Sequence[Event], str], Any]


class Job(NamedTuple):
    items: Sequence[Any]
    stream_name: str | None
    key: Hashable
    """The `get_item_key` of the first item. Merging requests with other keys gains nothing."""
    future: asyncio.Future[tuple[Rows, str]]


class Service:
    """Runs all work on the model in one thread, in the order of arrival.

    Requests that arrive while that thread is busy are scored together, so batching adds no delay.

    Raises:
        OddbitsError: If the model file or the state file is invalid.
    """

    def __init__(self, settings: Settings, write_events: EventWriter) -> None:
        self.settings, self.reload_counts = settings, Counter(success=0, failure=0)
        self.is_model_current = True
        """Whether the model file's latest version was loaded."""
        self._file_version = get_file_version(settings.model_path)
        self.clients = ClientStreams(self._load_monitor(), settings, write_events)
        self.streams, self.load_time = self.clients.streams, time.time()
        self.save_error, self._next_save_time = "", 0.0
        with ExitStack() as stack:
            stack.enter_context(self.streams.open(accepts_other_model=True))
            self.streams.is_changed = True
            self.streams.save()
            self._exit_stack = stack.pop_all()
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
        await self.run_in_worker(self._shut_down)
        self._worker.shutdown()

    async def score_items(self, items: Sequence[Any], stream_name: str | None) -> tuple[Rows, str]:
        """Queue a request. Return its result rows, and the id of the model that scored them."""
        future = asyncio.get_running_loop().create_future()
        self._jobs.append(Job(items, stream_name, get_item_key(items[0]), future))
        self._has_jobs.set()
        response: tuple[Rows, str] = await future
        return response

    @property
    def model_id(self) -> str:
        """The id of the model in use. Only the worker thread replaces the model."""
        return self.streams.prototype.fitted.model_id

    def run_in_worker[T](self, function: Callable[..., T], *arguments: Any) -> asyncio.Future[T]:
        """Call `function` in the thread that owns the scorer."""
        return asyncio.get_running_loop().run_in_executor(self._worker, function, *arguments)

    async def _process_jobs(self) -> None:
        while await self._has_jobs.wait():
            jobs = self._take_batch()
            outcome = self.run_in_worker(self._answer_jobs, jobs)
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
        while queue and first[1:3] == queue[0][1:3]:
            if (item_count := item_count + len(queue[0].items)) > MAX_BATCH_SIZE:
                break
            jobs.append(queue.popleft())
        if not queue:
            self._has_jobs.clear()
        return jobs

    def _answer_jobs(self, jobs: list[Job]) -> list[tuple[Rows, str]]:
        return [(rows, self.model_id) for rows in self._score_jobs(jobs)]

    def _score_jobs(self, jobs: list[Job]) -> list[Rows]:
        if len(jobs) == 1 or self.streams.prototype.fitted.kind.is_stateful:
            return [self.clients.score_items(job.items, job.stream_name) for job in jobs]
        items = [item for job in jobs for item in job.items]
        rows, offset, responses = self.clients.score_items(items, jobs[0].stream_name), 0, []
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
            version = await asyncio.to_thread(get_file_version, self.settings.model_path)
            if version != self._file_version:
                self._file_version = version
                await self._reload_model()
            await self.run_in_worker(self._maintain_streams)

    async def _reload_model(self) -> None:
        """Load the model in another thread, while the previous one continues to serve."""
        try:
            monitor = await asyncio.to_thread(self._load_monitor)
        except Exception as error:
            logger.error("Keeping the previous model: %s", error)
            self.is_model_current = False
        else:
            await self.run_in_worker(self.clients.replace_model, monitor)
            logger.info("Reloaded %s.", self.settings.model_path)
            self.is_model_current, self.load_time = True, time.time()
        self.reload_counts["success" if self.is_model_current else "failure"] += 1

    def _load_monitor(self) -> Monitor:
        prototype = self.settings.monitor.create_monitor(load(self.settings.model_path))
        # A discarded stream scores synthetic items, so that no request waits for compilation.
        probe = prototype.create_stream("")
        for chunk in Scorer(probe, lambda _: None).score_items(
            create_probe_items(probe.fitted.kind), {}
        ):
            probe.add_result(*chunk)
        return prototype

    def _maintain_streams(self) -> None:
        try:
            self.clients.check_timeouts()
        except Exception:
            logger.exception("Cannot check the timeouts.")
        if (start_time := time.monotonic()) >= self._next_save_time:
            self._save_state()
            duration = time.monotonic() - start_time
            self._next_save_time = start_time + SAVE_INTERVAL_FACTOR * duration

    def _save_state(self) -> None:
        try:
            self.streams.save()
            self.save_error = ""
        except (OSError, OddbitsError) as error:
            if not self.save_error:
                logger.error("Cannot save the monitor's state: %s", error)
            self.save_error = str(error)

    def _shut_down(self) -> None:
        """Without a state file, the streams end here, so their last samples are reported."""
        with self._exit_stack:
            if not self.settings.monitor.state_path:
                for name in list(self.streams.monitors):
                    self.clients.end_stream(name)
            self._save_state()
            if sender := self.streams.sender:
                if not sender.wait_for_delivery(DELIVERY_TIMEOUT_SECONDS):
                    logger.error("Alertmanager has not received %d alerts.", sender.pending_count)
                self._save_state()
