"""The severity levels of log records."""

LEVELS = (
    ("TRACE", "VERBOSE", "DEBUG", "INFO", "INFORMATION", "NOTICE"),
    ("WARN", "WARNING"),
    ("ERR", "ERROR", "SEVERE", "FAILURE"),
    ("CRIT", "CRITICAL", "ALERT", "FATAL", "PANIC", "EMERG", "EMERGENCY"),
)
"""The names of each rank, from the least severe."""
RANKS = {name: rank for rank, names in enumerate(LEVELS) for name in names}
LEVEL_REGEX = f"(?:{'|'.join(sorted(RANKS, key=len, reverse=True))})"
SYSLOG_LEVELS = ("EMERG", "ALERT", "CRIT", "ERROR", "WARN", "NOTICE", "INFO", "DEBUG")
NUMERIC_LEVELS = {
    **{str(code): name for code, name in enumerate(SYSLOG_LEVELS)},
    **{"10": "TRACE", "20": "DEBUG", "30": "INFO", "40": "WARN", "50": "ERROR", "60": "FATAL"},
}
"""The levels of syslog, and those of Pino and Bunyan."""
