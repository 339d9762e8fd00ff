"""The severity levels of log records."""

import re

LEVELS = (
    ("TRACE", "VERBOSE", "DEBUG", "INFO", "INFORMATION", "NOTICE"),
    ("WARN", "WARNING"),
    ("ERR", "ERROR", "SEVERE", "FAILURE"),
    ("CRIT", "CRITICAL", "ALERT", "FATAL", "PANIC", "EMERG", "EMERGENCY"),
)
"""The names of each rank, from the least severe."""
RANKS = {name: rank for rank, names in enumerate(LEVELS) for name in names}
LEVEL_REGEX = f"(?:{'|'.join(sorted(RANKS, key=len, reverse=True))})"
LEVEL_PATTERN = re.compile(rf".{{0,40}}?\b{LEVEL_REGEX}\b")
"""A level near the start of a line."""
LEVEL_CODES = {
    **dict(zip("01234567", "EMERG ALERT CRIT ERROR WARN NOTICE INFO DEBUG".split(), strict=True)),  # noqa: SIM905
    **{"10": "TRACE", "20": "DEBUG", "30": "INFO", "40": "WARN", "50": "ERROR", "60": "FATAL"},
    **{name[0]: name for name in ("DEBUG", "INFO", "WARN", "ERROR", "FATAL")},
}
"""The levels of syslog, those of Pino and Bunyan, and the initials of glog and MongoDB."""
