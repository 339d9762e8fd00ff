"""Rendering of a result as one HTML file, without scripts or external resources."""

import os
import re
from base64 import b64encode
from dataclasses import dataclass
from functools import cache
from html import escape
from importlib.metadata import version
from math import isfinite
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup

from oddbits.analysis.formatting import describe_subsample, format_percent
from oddbits.io.files import write_atomically
from oddbits.report.gallery import PALETTES, Gallery, encode_png, truncate_text
from oddbits.report.views import figures, get_view

MAX_TEXT_LENGTH = 1_000
INVISIBLE_PATTERN = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
"""Control characters, bidirectional overrides, and the surrogates of undecodable bytes."""


def html(record: Any) -> str:
    """Return the report as a string.

    Args:
        record: The result of `tally`, `diagnose`, `check`, `drift`, `audit` or `compare`.

    Raises:
        OddbitsError: If `record` is of another type.
    """
    plots = {name: plot.to_png() for name, plot in figures(record).items()}
    template = load_template(get_view(record).template)
    return template.render(record=record, plots=plots)


def write(record: Any, path: str | os.PathLike[str]) -> None:
    """Write `html(record)` to `path` atomically."""
    content = html(record).encode()
    with write_atomically(path) as stream:
        stream.write(content)


def show(record: Any) -> Page:
    """Return `html(record)` as an object that a notebook displays."""
    return Page(html(record))


@dataclass(frozen=True, repr=False)
class Page:
    """A report that a notebook displays in a frame, which isolates its style sheet."""

    html: str

    def _repr_html_(self) -> str:
        return (
            '<iframe title="oddbits report" sandbox style="width:100%;height:48rem;border:0" '
            f'srcdoc="{escape(self.html)}"></iframe>'
        )


def load_template(name: str) -> Template:
    """Return a template of `templates/`, which escapes and truncates every value."""
    return _create_environment().get_template(name)


@cache
def _create_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("oddbits.report"),
        autoescape=True,
        finalize=_sanitize_value,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "integer": "{:,}".format,
        "number": _format_number,
        "percent": format_percent,
        "data_url": _to_data_url,
    }
    environment.globals |= {
        "version": version("oddbits"),
        "palettes": PALETTES,
        "build_gallery": Gallery.from_result,
        "describe_subsample": describe_subsample,
        "encode_png": encode_png,
    }
    return environment


def _sanitize_value(value: Any) -> Any:
    """Truncate text, and replace invisible characters by escapes. Jinja then escapes markup."""
    if isinstance(value, Markup):
        return value
    text = truncate_text(str(value), MAX_TEXT_LENGTH)
    return INVISIBLE_PATTERN.sub(lambda match: ascii(match[0])[1:-1], text)


def _format_number(value: float | None, format_spec: str = ".2f") -> str:
    if value is None or not isfinite(value):
        return "–"
    return format(value, format_spec if abs(value) < 1e6 else ".2g").replace("-", "−")


def _to_data_url(image: bytes) -> Markup:
    subtype = "png" if image.startswith(b"\x89PNG") else "jpeg"
    return Markup(f"data:image/{subtype};base64,{b64encode(image).decode()}")
