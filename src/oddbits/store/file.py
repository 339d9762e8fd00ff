"""The container of a model file: a header with a checksum, then one safetensors payload."""

__lazy_modules__ = ["oddbits.store.legacy.parameters"]

import hashlib
import json
import os
import struct
from pathlib import Path

import numpy as np
import safetensors.numpy

from oddbits.core.errors import OddbitsError
from oddbits.core.space import Array
from oddbits.io.files import open_local_copy, write_atomically
from oddbits.io.urls import get_url
from oddbits.pipeline import FittedDetector
from oddbits.store.legacy.parameters import recover_parameters
from oddbits.store.migrations import FORMAT
from oddbits.store.tree import decode_tree, encode_tree

MAGIC = b"\x89oddbits"
HEADER = struct.Struct("<8sI32s")
"""The magic bytes, the format number and the SHA-256 of the payload."""
MAX_FILE_SIZE = 2 * 1024**3


def save(fitted: FittedDetector, path: str | os.PathLike[str]) -> None:
    """Write `fitted` to `path` atomically, in the current format."""
    arrays: dict[str, Array] = {}
    tree = json.dumps(encode_tree(fitted, arrays)).encode()
    payload = safetensors.numpy.save(arrays | {"tree": np.frombuffer(tree, np.uint8)})
    _validate_size(path, HEADER.size + len(payload))
    with write_atomically(path) as stream:
        stream.write(HEADER.pack(MAGIC, FORMAT, hashlib.sha256(payload).digest()))
        stream.write(payload)


def load(path: str | os.PathLike[str]) -> FittedDetector:
    """Read a model file of any released format, or raise `OddbitsError` if it is invalid."""
    name = get_url(path) or str(path)
    with open_local_copy(path) as file:
        if file is None:
            raise OddbitsError(f"there is no model file at {name}")
        version, payload = _read_payload(file, name)
    try:
        arrays = safetensors.numpy.load(payload)
        tree = json.loads(arrays.pop("tree").tobytes())
        fitted = decode_tree(tree, arrays, version)
        if not isinstance(fitted, FittedDetector):
            raise ValueError("it holds no detector")
        fitted.validate()
        if version < 4:
            fitted.parameters = recover_parameters(tree, fitted)
            fitted.provenance = {"version": f"0.{version}"}  # Release 0.N wrote format N.
    except OddbitsError:
        raise
    except Exception as error:  # Another program can write any content with a valid checksum.
        raise OddbitsError(f"{name} is not a valid model file: {error!r}") from error
    return fitted


def _read_payload(path: Path, name: str) -> tuple[int, bytes]:
    with path.open("rb") as stream:
        magic, version, checksum = HEADER.unpack(stream.read(HEADER.size).ljust(HEADER.size))
        if magic != MAGIC:
            raise OddbitsError(f"{name} is not an oddbits model file")
        if not 1 <= version <= FORMAT:
            raise OddbitsError(
                f"{name} has format {version}, and this release reads formats 1 to {FORMAT}: "
                "it is damaged, or needs a later release"
            )
        _validate_size(name, path.stat().st_size)
        payload = stream.read()
    if hashlib.sha256(payload).digest() != checksum:
        raise OddbitsError(f"{name} is damaged or truncated: its checksum does not match")
    return version, payload


def _validate_size(path: str | os.PathLike[str], size: int) -> None:
    if size > MAX_FILE_SIZE:
        raise OddbitsError(f"{path} has {size:,} bytes; the model file limit is {MAX_FILE_SIZE:,}")
