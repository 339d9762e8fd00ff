"""The structured records from which the reason for a flag is rendered."""

import math
from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any, NamedTuple

import numpy as np

from oddbits.core.space import Array


class Finding(NamedTuple):
    """One way in which a sample differs from the training data.

    A field that does not apply is None. The values are numbers, strings, dates or lists of them.

    Examples:
        >>> Finding("high", "{column} is {value}, above {high}", "age", 130, 18, 90).text
        'age is 130, above 90'
    """

    change: str
    """The type of change, such as `high`, `low`, `missing` or `unseen`."""
    template: str
    """The `str.format` template of `text`. Input data may have braces, so it is an argument."""
    column: str | None = None
    """The column, channel, field or measured property."""
    value: Any = None
    """The observed value."""
    low: Any = None
    """The lower end of the expected range."""
    high: Any = None
    """The upper end of the expected range."""
    expected: Any = None
    """The expected value."""
    region: Mapping[str, int] | None = None
    """`x`, `y`, `width` and `height` in an image, or `start` and `stop` in a sequence."""
    details: Mapping[str, Any] | None = None
    """Further arguments of `template`, which take precedence over the fields of the same name."""

    @classmethod
    def from_text(cls, text: str, change: str = "other") -> Finding:
        """Return a finding that has no values."""
        return cls(change, "{text}", details={"text": text})

    @property
    def text(self) -> str:
        """The finding in words."""
        _, template, column, value, low, high, expected, region, details = self
        arguments = {"column": column, "value": value, "low": low, "high": high}
        arguments["expected"], arguments["region"] = expected, region
        return template.format_map(arguments | details if details else arguments)  # type: ignore[operator]

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON object: `change`, `text`, and each other public field that applies."""
        record = {"change": self.change, "text": self.text}
        for name, value in zip(self._fields[2:-1], self[2:-1], strict=True):
            if value is not None:
                record[name] = value if type(value) is str else _to_json_value(value)
        return record


type Explanation = Sequence[Finding] | Finding | str
"""Why one sample is flagged: its findings, most important first, or only a text."""


def render_explanations(explanations: Sequence[Explanation], separator: str) -> tuple[Array, Array]:
    """Return object arrays of the N reasons and of the N tuples of findings.

    An object that occurs several times in `explanations` is rendered once.
    """
    ids = np.fromiter(map(id, explanations), np.uint64, len(explanations))
    _, first_indices, inverse = np.unique(ids, return_index=True, return_inverse=True)
    findings = [to_findings(explanations[index]) for index in first_indices.tolist()]
    reasons = (separator.join([finding.text for finding in row]) for row in findings)
    return np.fromiter(reasons, object)[inverse], np.fromiter(findings, object)[inverse]


def create_empty_findings(count: int) -> Array:
    """Return an object array of `count` empty tuples."""
    findings = np.empty(count, object)
    findings.fill(())
    return findings


def to_findings(explanation: Explanation) -> tuple[Finding, ...]:
    """Return the findings of an explanation in any of its forms."""
    if isinstance(explanation, str):
        return (Finding.from_text(explanation),)
    return (explanation,) if isinstance(explanation, Finding) else tuple(explanation)


def _to_json_value(value: Any) -> Any:
    match value:
        case float():
            return float(value) if math.isfinite(value) else None
        case str() | int() | None:
            return value
        case np.datetime64():
            return str(value)
        case np.generic() | np.ndarray():
            return _to_json_value(value.tolist())
        case list() | tuple():
            return list(map(_to_json_value, value))
        case Mapping():
            return {key: _to_json_value(item) for key, item in value.items()}
    return value.isoformat() if isinstance(value, date) else str(value)
