"""The options that control how input data is read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from oddbits.core.errors import OddbitsError, validate_integer


@dataclass(frozen=True)
class ReadOptions:
    """How to read and subsample one input. A kind uses the options that apply to it."""

    ignore: Sequence[str] = ()
    """Table columns to exclude from the model."""
    types: Mapping[str, str] = field(default_factory=dict)
    """Column types by column name, which override the inferred types."""
    id: str | None = None
    """The column that identifies each row in the results."""
    column: str | None = None
    """The column of a table that holds the text or vectors."""
    group: str | None = None
    """A column, or `folder` for images, whose equal values stay on one side of every split."""
    time: str | None = None
    """A column that orders the samples in time, or `order` for the input order."""
    batch: str | None = None
    """The column that labels the batches that `drift` compares, or `file`, or `none`."""
    session: str | None = None
    """A regular expression or a field name that gives the session id of each log record."""
    size: int | None = None
    """The longer side of the model's images, in pixels."""
    max_image_size: int = 64
    """The limit on that side when `size` is None. It comes from the model."""
    is_general: bool = False
    """Whether the data is a general dataset, whose colour a greyscale model must not learn."""
    dates: Literal["day-first", "month-first"] | None = None
    decimal: Literal[".", ","] | None = None
    separator: str | None = None
    """The field separator of a delimited text file."""
    sheet: str | None = None
    """The sheet of a workbook."""
    encoding: str | None = None
    training_encoding: str | None = None
    """The `encoding` that was given at fit, a hint for later files. It comes from the model."""
    mate: Path | None = None
    """The second file of paired reads."""
    sample: int | None = None
    """The maximum size of a uniform subsample. Each kind and analysis has its own default."""
    seed: int = 0
    """The seed of that subsample."""
    stream_state: dict[str, Any] | None = None
    """JSON-serialisable state that a stateful kind resumes from, and updates in place.

    Pass one dictionary, empty at first, to consecutive calls to read their inputs as one stream.
    A kind replaces its values and never mutates them, so a shallow copy is a snapshot.
    """

    def __post_init__(self) -> None:
        for name, count in (("size", self.size), ("sample", self.sample)):
            if count is not None:
                validate_integer(name, count, 1)
        if self.dates not in (None, "day-first", "month-first"):
            raise OddbitsError(f"dates must be 'day-first' or 'month-first', not {self.dates!r}")
        if self.decimal not in (None, ".", ","):
            raise OddbitsError(f"decimal must be '.' or ',', not {self.decimal!r}")
        if not isinstance(self.types, Mapping):
            raise OddbitsError(f"types must map column names to types, not {self.types!r}")
