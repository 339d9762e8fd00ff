"""The record of when, by which release and on which data a detector was fitted."""

import hashlib
import os
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from oddbits.core.errors import OddbitsError
from oddbits.core.fingerprint import compute_fingerprint
from oddbits.core.kind import Kind
from oddbits.core.options import ReadOptions
from oddbits.core.space import Batch
from oddbits.numerics.sampling import compute_content_keys


def collect_provenance(data: Any, options: ReadOptions, kind: Kind, batch: Batch) -> dict[str, str]:
    """Return `version`, `date`, `data_digest` and `digest_scope`.

    The scope is `file` if `data` is one file, whose SHA-256 the digest then is. Otherwise it is
    `samples`, and the digest covers the encoded training samples in `batch`.
    """
    if is_file := isinstance(data, str | os.PathLike) and os.path.isfile(data) and not options.mate:  # noqa: PTH113
        with Path(data).open("rb") as stream:
            digest = hashlib.file_digest(stream, "sha256").hexdigest()
    elif batch.dtype.hasobject:
        digest = compute_fingerprint(kind, _hash_samples(batch))
    else:
        digest = compute_fingerprint(kind, batch)
    return {
        "version": version("oddbits"),
        "date": _get_date(),
        "data_digest": digest,
        "digest_scope": "file" if is_file else "samples",
    }


def _hash_samples(batch: Batch) -> str:
    keys = compute_content_keys(batch)
    return compute_fingerprint(list(map(len, keys)), hashlib.sha256(b"".join(keys)).hexdigest())


def _get_date() -> str:
    """Return the UTC date. `SOURCE_DATE_EPOCH` overrides it, as in other reproducible builds."""
    epoch = os.environ.get("SOURCE_DATE_EPOCH")
    try:
        time = datetime.fromtimestamp(int(epoch), UTC) if epoch else datetime.now(UTC)
    except ValueError, OverflowError, OSError:
        raise OddbitsError(f"SOURCE_DATE_EPOCH must be a Unix time, not {epoch!r}") from None
    return time.date().isoformat()
