"""The log encodings of formats 1 to 3, in which wrappers and timestamps are part of a template."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from oddbits.io.text import INVISIBLE_PATTERN
from oddbits.kinds.log.fields import parse_fields
from oddbits.kinds.log.kind import Log
from oddbits.kinds.log.levels import LEVEL_CODES
from oddbits.kinds.log.masking import MaskRules
from oddbits.kinds.log.parser import HEADER_PATTERN, LineParser, ParsedLines
from oddbits.kinds.log.records import RecordReader
from oddbits.numerics.ragged import to_object_array

ROLE_KEYS = (
    "@timestamp timestamp time ts @t t t.$date datetime asctime date __realtime_timestamp",
    "level severity levelname log.level lvl loglevel log_level @l level_name severity_text "
    "severitytext priority",
    "logger logger_name log.logger component module caller target syslog_identifier stream",
    "message msg @m @mt @message log fields.message short_message textpayload event content body "
    "text",
)
"""The keys of the time, the level, the logger and the message."""


@dataclass(frozen=True)
class ReleasedParser(LineParser):
    parses_fields: bool = True
    """If not, each line is a sample of plain text, as before format 3."""

    def parse_lines(self, lines: Sequence[str], depth: int = 0) -> ParsedLines:
        parsed = ParsedLines.from_texts(to_object_array(lines))
        if not self.parses_fields:
            return parsed._replace(is_header=np.fromiter(map(str.strip, lines), bool))
        texts = parsed.texts.copy()
        for row, line in enumerate(lines):
            if (record := parse_fields(INVISIBLE_PATTERN.sub("", line))) is not None:
                fields = dict(sorted(_flatten_value(record, "")))
                if self.session_field:
                    parsed.session_ids[row] = fields.pop(self.session_field, "")
                texts[row] = self._format_fields(fields)
        is_header = np.fromiter(map(HEADER_PATTERN.match, lines), bool)
        return parsed._replace(texts=texts, is_header=is_header)

    def _format_fields(self, fields: dict[str, str]) -> str:
        fields = {key: text for key, text in fields.items() if key not in self.ignored_fields}
        keys = {key.lower(): key for key in fields}
        time, level, logger, message = (
            next((fields.pop(keys[name]) for name in names.split() if name in keys), "")
            for names in ROLE_KEYS
        )
        level = LEVEL_CODES.get(level, level) if level.isdigit() else level.upper()
        header = filter(None, (time, level, logger and f"{logger}:", message))
        return " ".join([*header, *(f"{key}={text}" for key, text in fields.items())]) or "{}"


@dataclass(eq=False)
class ReleasedLog(Log, tag="legacy.logs.log"):
    mask_version: int = 2
    """With 1, host names and HTTP statuses are part of the template."""
    parses_fields: bool = True

    @property
    def _reader(self) -> RecordReader:
        parser = ReleasedParser(tuple(self.ignored_fields), parses_fields=self.parses_fields)
        return RecordReader(parser, self.continuation)

    @property
    def _mask_rules(self) -> MaskRules:
        return MaskRules(masks_hosts=self.mask_version > 1, masks_statuses=self.mask_version > 1)


def _flatten_value(value: Any, key: str, depth: int = 0) -> Iterator[tuple[str, str]]:
    if depth > 100 or value is None:
        return
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _flatten_value(item, f"{key}.{name}" if key else name, depth + 1)
    elif isinstance(value, list):
        leaves = (leaf for item in value for leaf in sorted(_flatten_value(item, "", depth + 1)))
        yield key, " ".join(f"{name}={text}" if name else text for name, text in leaves)
    else:
        yield key, value if isinstance(value, str) else str(value).lower()
