"""Reading of only the new samples of an input, given a position in each of its files."""

import hashlib
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import batched
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from oddbits.analysis.monitor import Monitor
from oddbits.analysis.monitor.state import Position
from oddbits.core.errors import OddbitsError
from oddbits.core.options import ReadOptions
from oddbits.core.progress import WarningCollector, use_reporter, warn
from oddbits.core.result import Result
from oddbits.io.files import COMPRESSIONS
from oddbits.io.sources import Source, Sources
from oddbits.pipeline.stream import ChunkResult, ChunkScorer, run_locally

PIPE_PATH = "-"
READ_SIZE = 1 << 20
ACTIVE_FILE_SECONDS = 60
"""A text file that changed more recently may end inside a record."""
MAX_STREAM_STATE_COUNT = 32
"""The number of most recently read files that a stateful kind can resume."""
FILE_BATCH_SIZE = 256


class _Selection(BaseException):
    """Stops a reader once it has selected its files, which are the arguments."""


class _SelectionProbe(Sources):
    def select(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise _Selection(*super().select(*arguments, **keywords))


class ResumingReader:
    """Yields the scored samples that `monitor` has not consumed, and advances `positions`.

    The positions include a chunk when it is yielded, so the caller adds it before it saves them.
    """

    def __init__(self, monitor: Monitor, positions: list[Position], options: ReadOptions) -> None:
        self._monitor, self._positions, self._options = monitor, positions, options
        self._stream_state = monitor.state.stream_state

    def read_pipe(self, data: str, is_replay: bool) -> Iterator[ChunkResult]:
        """Continue the stream, or if `is_replay`, skip as many samples as the last pipe gave."""
        previous = next((p for p in self._positions if p.path == PIPE_PATH), None)
        if previous and not is_replay:
            self._positions.remove(previous)
        return self._read_input(data, previous if previous and is_replay else Position(PIPE_PATH))

    def read_files(self, sources: Sources) -> Iterator[ChunkResult]:
        """Read the files that are new, and the new end of each file that has grown."""
        kind = self._monitor.fitted.kind
        pending = self._match_positions(self._select_sources(sources))
        if kind.is_stateful and len(pending) > 1:
            times = [self._read_first_time(source) for source, _ in pending]
            if None not in times:
                pending = [pending[index] for index in np.argsort(times, kind="stable")]
        if kind.sample_type != "file":
            for source, position in pending:
                with _open_snapshot(source) as (snapshot, file_version):
                    position.size, position.digest = _hash_prefixes(snapshot, [])[-1]
                    if position.size:
                        yield from self._read_input(Sources(str(snapshot), (snapshot,)), position)
                    position.file_version = file_version
            return
        for batch in batched(pending, FILE_BATCH_SIZE, strict=False):
            files, versions = zip(*((s, _get_file_version(s.path)) for s, _ in batch), strict=True)
            chunks = self._monitor.score(replace(sources, files=files), self._options)
            results, features = zip(*chunks, strict=True)
            for (_, position), version in zip(batch, versions, strict=True):
                position.file_version = version
                self._positions.append(position)
            yield ChunkResult(Result.concatenate(results), np.concatenate(features))

    def _select_sources(self, sources: Sources) -> list[Source]:
        """Return the files that the kind's reader would read, which skips other formats."""
        if any(source.origin == "directory" for source in sources.files):
            try:
                probe = _SelectionProbe(sources.name, sources.files)
                next(
                    self._monitor.fitted.read(probe, replace(self._options, stream_state=None)),
                    None,
                )
            except _Selection as selection:
                return list(selection.args)
        return sources.select()

    def _read_first_time(self, source: Source) -> Any:
        """Return the time of the first sample, or None. The later read reports any error."""
        with suppress(OddbitsError), use_reporter(WarningCollector()):
            for chunk in self._monitor.fitted.read(source, replace(self._options, stream_state={})):
                return None if chunk.times is None else next(iter(chunk.times.tolist()), None)
        return None

    def _match_positions(self, sources: Sequence[Source]) -> list[tuple[Source, Position]]:
        """Return each changed file with its position, and discard the positions of lost files.

        A position applies to the file that starts with its content: at its own path, or at any
        path if its file has been renamed, compressed or truncated, as by log rotation.
        """
        by_path = {position.path: position for position in self._positions}
        changed: dict[str, Source] = {}
        for source in sources:
            position = by_path.get(path := source.url or str(source.path.resolve()))
            if not position or position.file_version != _get_file_version(source.path):
                changed[path] = source
        listed_paths = {PIPE_PATH, *(source.url for source in sources)}
        matches, orphans = {}, []
        for path, position in by_path.items():
            if path in changed and _find_prefix(changed[path], [position]):
                matches[path] = position
            elif path in changed or not (path in listed_paths or Path(path).exists()):
                orphans.append(position)
        lost_ids = set(map(id, orphans))
        for path, source in changed.items():
            if path not in matches and (position := _find_prefix(source, orphans)):
                orphans.remove(matches.setdefault(path, position))
                lost_ids.remove(id(position))
                position.path = path
            if path in matches:
                matches[path].file_version = None
        self._positions[:] = [p for p in self._positions if id(p) not in lost_ids]
        return [(source, matches.get(path) or Position(path)) for path, source in changed.items()]

    def _read_input(self, data: Any, position: Position) -> Iterator[ChunkResult]:
        monitor, options, skip_count = self._monitor, self._options, position.sample_count
        if monitor.fitted.kind.is_stateful:
            if position.stream_state is not None:
                self._stream_state.clear()
                self._stream_state.update(position.stream_state)
            elif position in self._positions:
                raise OddbitsError(
                    f"{position.path} has grown, but the stream has since continued in "
                    f"{MAX_STREAM_STATE_COUNT} other files; put new samples in a new file"
                )
            position.stream_state = dict(self._stream_state)
        self._positions[:] = [*(p for p in self._positions if p is not position), position]
        for earlier in self._positions[:-MAX_STREAM_STATE_COUNT]:
            earlier.stream_state = None
        if skip_count:
            warn(f"Resuming after the first {skip_count:,} samples of {position.path}.")

        def skip_chunks(scorer: ChunkScorer, data: Any, options: ReadOptions) -> Iterator[Any]:
            remaining_count = skip_count
            for chunk in scorer.fitted.read(data, options):
                if remaining_count < max(len(chunk.ids), 1):
                    result, features = scorer(chunk)
                    yield result[remaining_count:], features[remaining_count:]
                remaining_count = max(remaining_count - len(chunk.ids), 0)

        executor = skip_chunks if skip_count else run_locally
        for result, features in monitor.score(data, options, executor):
            position.sample_count += len(result)
            yield ChunkResult(result, features)


def _get_file_version(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def _find_prefix(source: Source, positions: Sequence[Position]) -> Position | None:
    """Return the longest of the `positions` whose content starts `source`."""
    by_content = {(p.size, p.digest): p for p in positions if p.size}
    prefixes = _hash_prefixes(source, sorted(size for size, _ in by_content)) if by_content else []
    return next((by_content[prefix] for prefix in prefixes[::-1] if prefix in by_content), None)


def _hash_prefixes(source: Source, sizes: Sequence[int]) -> list[tuple[int, str]]:
    """Return the size and digest of the prefixes of ascending `sizes`, or else of all content."""
    digest, size, prefixes = hashlib.sha256(), 0, []
    with source.open() as stream:
        for limit in sizes or [2**63]:
            while block := stream.read(min(limit - size, READ_SIZE)):
                digest.update(block)
                size += len(block)
            prefixes.append((size, digest.hexdigest()))
    return prefixes


@contextmanager
def _open_snapshot(source: Source) -> Iterator[tuple[Source, tuple[int, int] | None]]:
    """Yield the complete lines of a file that is being written, and its version if that is all."""
    size, modification_time = version = _get_file_version(source.path)
    is_active = time.time() - modification_time / 1e9 < ACTIVE_FILE_SECONDS
    is_document = source.path.suffix.lower() in (*COMPRESSIONS, ".json")
    if not is_active or is_document or source.url or b"\0" in source.head:
        yield source, version
        return
    with tempfile.TemporaryDirectory() as directory:
        # The names of the subdirectories may hold the values of partition columns.
        path, complete_size = Path(directory, source.path.relative_to(source.root)), 0
        path.parent.mkdir(parents=True, exist_ok=True)
        with source.path.open("rb") as stream, path.open("wb") as copy:
            while block := stream.read(min(size - copy.tell(), READ_SIZE)):
                if end := max(block.rfind(b"\n"), block.rfind(b"\r")) + 1:
                    complete_size = copy.tell() + end
                copy.write(block)
            copy.truncate(complete_size)
        if complete_size < size:
            warn(
                f"The last line of {source} has no line ending, so a later run reads it once it is "
                f"complete, or once the file has been unchanged for {ACTIVE_FILE_SECONDS} seconds."
            )
        try:
            yield (
                replace(source, path=path, root=Path(directory)),
                version if complete_size == size else None,
            )
        except OddbitsError as error:
            error.args = (str(error).replace(str(path), str(source)),)
            raise
