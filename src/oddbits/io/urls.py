"""Recognition of URLs among paths, and removal of credentials from messages."""

import os
import re
from pathlib import PurePath
from typing import Any
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

from oddbits.core.errors import OddbitsError

OBJECT_SCHEMES = ("s3", "s3a", "gs", "az", "abfs", "abfss")
SQL_SCHEMES = ("postgresql", "postgres", "sqlite")
HTTP_SCHEMES = ("http", "https")

_URL = re.compile(r"([a-zA-Z][a-zA-Z0-9+]+)://")
_PATH_URL = re.compile(rf"({'|'.join(OBJECT_SCHEMES + SQL_SCHEMES + HTTP_SCHEMES)})(\+\w+)?:/")
_CREDENTIALS = re.compile(r"(?<=\w:/)(/?)[^\s/@:[]*:\S*@|(?<=password=)[^\s&]+")


def get_url(location: Any) -> str | None:
    """Return `location` if it is a URL. A `Path` has lost the second slash, which is restored.

    >>> get_url(PurePath("s3://bucket/key")), get_url("rows.csv")
    ('s3://bucket/key', None)
    """
    if isinstance(location, str):
        return location if _URL.match(location) else None
    if isinstance(location, PurePath) and _PATH_URL.match(text := location.as_posix()):
        return text.replace(":/", "://", 1)
    return None


def get_scheme(url: str) -> str:
    """Return the lower-case scheme, without the driver of a URL such as `postgresql+psycopg://`."""
    return url.partition(":")[0].partition("+")[0].lower()


def reject_url(location: str | os.PathLike[str], noun: str) -> None:
    """Raise `OddbitsError` if `location`, which `noun` describes, is a URL."""
    if url := get_url(location):
        raise OddbitsError(f"{noun} must be a local path, not a URL ({get_scheme(url)}://)")


def split_server_url(url: str) -> SplitResult:
    """Parse a URL. Raise `OddbitsError` if a part of its password could be taken for a host."""
    try:
        parts = urlsplit(url)
        if url.count("@") != min(parts.netloc.count("@"), 1) or "#" in url:
            raise ValueError
        if "?" in url.rpartition("@")[0] or re.search(r"%(?![0-9a-fA-F]{2})|\s", url):
            raise ValueError
        if "," not in parts.netloc:  # PostgreSQL accepts a list of hosts.
            parts.port  # noqa: B018  (raises ValueError unless it is a number)
    except ValueError:
        raise OddbitsError(
            f"the URL must have the form {get_scheme(url)}://[USER:PASSWORD@]HOST[:PORT][/PATH], "
            "with special characters percent-encoded"
        ) from None
    return parts


def describe_server(parts: SplitResult) -> str:
    """Return the URL without its user, password and parameters."""
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def remove_secrets(message: str, parts: SplitResult | None = None) -> str:
    """Mask the credentials of each URL in `message`, and the passwords of the URL `parts`.

    >>> remove_secrets("unexpected argument postgresql://user:s3/cret@host/db?password=s3cret")
    'unexpected argument postgresql://***@host/db?password=***'
    """
    if parts:
        passwords = [value for name, value in parse_qsl(parts.query) if "password" in name]
        for password in filter(None, [parts.password, unquote(parts.password or ""), *passwords]):
            message = message.replace(password, "***")
    return _CREDENTIALS.sub(lambda match: "***" if match[1] is None else f"{match[1]}***@", message)
