"""The options that select the data of a URL. No kind receives them, and no model stores them."""

from dataclasses import dataclass, fields
from typing import Any, Self

from oddbits.core.options import declare_option


@dataclass(frozen=True, kw_only=True)
class QueryOptions:
    """What to read from a database or a Prometheus server."""

    query: str | None = declare_option("TEXT", "The SQL or PromQL query, if DATA is such a URL.")
    start: str | None = declare_option(
        "TIME", "The first time in Prometheus, or an age such as 7d."
    )
    end: str | None = declare_option("TIME", "The last time in Prometheus, an age, or 'now'.")
    step: str | None = declare_option("DURATION", "The interval between points in Prometheus.")

    @classmethod
    def pop_from(cls, values: dict[str, Any]) -> Self:
        """Remove the options from the keyword arguments `values`."""
        return cls(**{item.name: values.pop(item.name, None) for item in fields(cls)})
