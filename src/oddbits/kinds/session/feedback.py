"""Feedback on log sessions."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from oddbits.core.feedback import FeedbackAdapter, Record
from oddbits.core.kind import Chunk
from oddbits.core.options import ReadOptions
from oddbits.core.result import Result
from oddbits.core.score import Evidence
from oddbits.core.space import Array, Batch
from oddbits.io.sequences.sources import is_table
from oddbits.kinds.session.encoding import (
    BOUNDARY,
    UNKNOWN_EVENT,
    PackedSessions,
    decode_session,
    encode_session,
)
from oddbits.kinds.session.records import MAX_ID_LENGTH, _find_ids
from oddbits.numerics.ragged import to_object_array

MAX_FEATURE_COUNT = 512


class SessionAdapter(FeedbackAdapter):
    kind_name = "session"
    has_common_scale = True

    def read_records(
        self, data: Any, options: ReadOptions, result: Result, indices: Array
    ) -> list[list[Record]]:
        reader, session_ids = self.kind.reader, result.id[indices].tolist()
        if reader.column and not options.column and is_table(data):
            options = replace(options, column=reader.column)
        lines: dict[str, list[Record]] = {session_id: [] for session_id in session_ids}
        pattern = None if reader.is_field else reader._compile_pattern()
        for chunk in reader._read_chunks(data, options, math.nan):
            ids = _find_ids(pattern, chunk) if pattern else zip(chunk.session_ids.tolist())
            for line, row in zip(chunk.originals.tolist(), ids, strict=True):
                for session_id in {id_[:MAX_ID_LENGTH] for id_ in row if id_} & lines.keys():
                    lines[session_id].append(line.strip())
        return [lines[session_id] for session_id in session_ids]

    def read_chunks(self, data: Any, options: ReadOptions) -> Iterator[Chunk]:
        """Take each session as complete, although the input starts or ends with it."""
        for chunk in super().read_chunks(data, options):
            sessions = ([BOUNDARY, *decode_session(x)[1:-1], BOUNDARY] for x in chunk.batch)
            yield replace(chunk, batch=to_object_array(map(encode_session, sessions)))

    def compute_features(self, batch: Batch, evidence: Evidence) -> Array:
        """Return log(1 + count) of each event."""
        symbols, rows, _ = PackedSessions.from_batch(batch)
        counts = np.zeros((len(batch), min(self.kind.space.levels[0], MAX_FEATURE_COUNT)))
        np.add.at(counts, (rows, symbols % MAX_FEATURE_COUNT), 1)
        return np.log1p(counts[:, UNKNOWN_EVENT:])

    def describe_unseen_values(self, chunk: Chunk, rows: Array) -> Sequence[str]:
        return ["\n".join(sorted(set(lines.splitlines()))) for lines in chunk.raw_values[rows]]
