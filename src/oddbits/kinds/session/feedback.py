"""Feedback on log sessions."""

import math
from dataclasses import replace
from typing import Any

from oddbits.core.feedback import FeedbackAdapter, Record
from oddbits.core.options import ReadOptions
from oddbits.core.result import Result
from oddbits.core.space import Array
from oddbits.io.sequences.sources import is_table
from oddbits.kinds.session.records import MAX_ID_LENGTH, _find_ids


class SessionAdapter(FeedbackAdapter):
    kind_name = "session"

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
