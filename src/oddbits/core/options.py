"""The options that control how input data is read and sampled, and their validation.

To add one, declare a field here, name it in the `option_names` of the kinds that use it, and add it
to the signature of `Detector`. The command line and the model file derive theirs from the field.
"""

# ruff: noqa: RUF009  (`declare_option` returns a field)

__lazy_modules__ = ["numpy", "oddbits.core.space"]

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np

from oddbits.core.errors import OddbitsError, validate_integer
from oddbits.core.space import Array

DateOrder = Literal["day-first", "month-first", "year-first"]
type MaskArray = Array
"""An alias is evaluated lazily, so the command line reads the fields without importing NumPy."""

_KEYWORDS = {"time": ("order", "none"), "batch": ("file", "none")}
"""The values that name no column, and so apply to every kind."""


def declare_option(metavar: str | None, description: str, **arguments: Any) -> Any:
    """Return a field with its command-line help. Without `arguments`, its default is None."""
    metadata = {"metavar": metavar, "help": description}
    return field(**(arguments or {"default": None}), metadata=metadata)


@dataclass(frozen=True, kw_only=True)
class InputOptions:
    """How to parse one input. Every call that takes data accepts these."""

    id: str | None = declare_option("COLUMN", "The column that identifies each row.")
    column: str | None = declare_option(
        "COLUMN", "The column of a table that holds the text or vectors."
    )
    mate: Path | None = declare_option(None, "The second file of paired reads.")
    dates: DateOrder | None = declare_option(None, "Date order.")
    decimal: Literal[".", ","] | None = declare_option(None, "The decimal separator.")
    separator: str | None = declare_option(
        "CHARACTER", r"The field separator of delimited text; \t for a tab."
    )
    sheet: str | None = declare_option("NAME", "The sheet of a workbook.")
    encoding: str | None = declare_option("NAME", "The encoding of text files.")


@dataclass(frozen=True, kw_only=True)
class FitOptions:
    """What to model, and how to split the training data. Few other calls accept any of these."""

    ignore: Sequence[str] = declare_option("COLUMN", "Exclude a column. Repeatable.", default=())
    types: Mapping[str, str] = declare_option(
        "COLUMN=TYPE", "Override the inferred type of a column. Repeatable.", default_factory=dict
    )
    group: str | None = declare_option("COLUMN", "Keep each group in one fold; or 'folder'.")
    time: str | None = declare_option(
        "COLUMN", "The time order of the samples; or 'order' or 'none'."
    )
    segment: Sequence[str] = declare_option(
        "COLUMN",
        "Hold the false-alarm rate for each value; or 'directory'. Repeatable.",
        default=(),
    )
    batch: str | None = declare_option("COLUMN", "What drift compares; or 'file' or 'none'.")
    session: str | None = declare_option("PATTERN", "A log's session id: a regex or a field.")
    size: int | None = declare_option("PIXELS", "The model's longer image side.")
    mask: Path | MaskArray | None = declare_option("IMAGE", "White where photos are inspected.")
    sample: int | None = declare_option("N", "Use at most N random samples.")


@dataclass(frozen=True, kw_only=True)
class ReadOptions(InputOptions, FitOptions):
    """What a kind receives: the user's options, and the context that the pipeline sets."""

    seed: int = 0
    """The seed of the subsample."""
    max_image_size: int = 64
    """The limit on the longer image side when `size` is None. It comes from the model."""
    is_general: bool = False
    """Whether the data is a general dataset, whose color a grayscale model must not learn."""
    training_encoding: str | None = None
    """The `encoding` that was given at fit, a hint for later files. It comes from the model."""
    stream_state: dict[str, Any] | None = None
    """JSON-serializable state that a stateful kind resumes from, and updates in place.

    Pass one dictionary, empty at first, to consecutive calls to read their inputs as one stream.
    A kind replaces its values and never mutates them, so a shallow copy is a snapshot.
    """

    def __post_init__(self) -> None:
        for name, count in (("size", self.size), ("sample", self.sample)):
            if count is not None:
                validate_integer(name, count, 1)
        if self.dates not in (None, *get_args(DateOrder)):
            raise OddbitsError(
                f"dates must be one of {', '.join(get_args(DateOrder))}, not {self.dates!r}"
            )
        if self.decimal not in (None, ".", ","):
            raise OddbitsError(f"decimal must be '.' or ',', not {self.decimal!r}")
        if not isinstance(self.types, Mapping):
            raise OddbitsError(f"types must map column names to types, not {self.types!r}")

    @classmethod
    def from_values(cls, values: Mapping[str, Any]) -> ReadOptions:
        """Convert keyword arguments, in which None selects the default."""
        values = {name: value for name, value in values.items() if value is not None}
        for name in values.keys() & {"ignore", "segment"}:
            is_sequence = isinstance(values[name], Iterable) and not isinstance(values[name], str)
            values[name] = list(values[name]) if is_sequence else [values[name]]
        if "segment" in values:
            values["segment"] = list(dict.fromkeys(map(str, values["segment"])))
        if "mate" in values:
            values["mate"] = Path(values["mate"])
        if (mask := values.get("mask")) is not None:
            values["mask"] = Path(mask) if isinstance(mask, str | Path) else np.asarray(mask)
        return cls(**values)

    @property
    def time_column(self) -> str | None:
        """The column that `time` names, if it names one."""
        return None if self.time in _KEYWORDS["time"] else self.time

    def get_given_values(self) -> dict[str, Any]:
        """Return the user's options that differ from their defaults."""
        values = ((name, getattr(self, name)) for name in OPTION_NAMES)
        return {name: value for name, value in values if value is not None and not _is_empty(value)}

    def is_applicable(self, option_names: Collection[str]) -> bool:
        """Return whether every given option applies to a kind that has these `option_names`."""
        return not self._find_inapplicable(option_names)

    def validate_applicable(self, kind_name: str, option_names: Collection[str]) -> None:
        """Raise `OddbitsError` for an option that is not in the kind's `option_names`."""
        for name, value in self._find_inapplicable(option_names).items():
            keywords = " or ".join(map(repr, _KEYWORDS.get(name, ())))
            raise OddbitsError(
                f"the option {name}={str(value)[:60]!r} does not apply to {kind_name} data"
                + (keywords and f"; it can be {keywords}")
            )

    def _find_inapplicable(self, option_names: Collection[str]) -> dict[str, Any]:
        return {
            name: value
            for name, value in self.get_given_values().items()
            if name not in (*option_names, "sample") and str(value) not in _KEYWORDS.get(name, ())
        }


INPUT_OPTION_NAMES = tuple(item.name for item in fields(InputOptions))
OPTION_NAMES = (*(item.name for item in fields(FitOptions)), *INPUT_OPTION_NAMES)
TABLE_FILE_OPTION_NAMES = ("id", "separator", "sheet", "encoding")
"""The options of every kind that can be read from a table."""
SAMPLING_OPTION_NAMES = ("sample", "seed")


def _is_empty(value: Any) -> bool:
    return isinstance(value, Sequence | Mapping) and not value


def validate_keywords(values: Mapping[str, Any], further_names: Collection[str]) -> None:
    """Raise unless each key is an input option or one of the call's `further_names`."""
    for name, value in values.items():
        if name in INPUT_OPTION_NAMES or name in further_names:
            continue
        if name not in (*OPTION_NAMES, "seed", "stream_state"):
            raise TypeError(f"unexpected keyword argument {name!r}")
        if value is not None:
            names = ", ".join((*INPUT_OPTION_NAMES, *further_names))
            raise OddbitsError(
                f"the option {name} does not apply to this call, which takes {names}"
            )
