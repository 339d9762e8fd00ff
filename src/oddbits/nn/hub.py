"""Pretrained weights from Hugging Face or a directory, identified by a digest of their files."""

__lazy_modules__ = [
    "huggingface_hub",
    "oddbits.nn.device",
    "oddbits.nn.isolation",
    "torch",
    "transformers",
    "transformers.utils",
]

import hashlib
import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import partial
from itertools import combinations
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, ClassVar, Self

import huggingface_hub
import torch
import transformers
from transformers.utils import logging as transformers_logging

from oddbits.core.errors import OddbitsError, require_module
from oddbits.core.progress import warn
from oddbits.core.stored import Stored
from oddbits.nn.device import resolve_device
from oddbits.nn.isolation import SeededRandom, isolate_torch

WEIGHTS_PATTERN = "model*.safetensors"
VOCABULARY_PATTERNS = ["tokenizer.json", "vocab.*", "*.model"]
FILE_PATTERNS = [
    WEIGHTS_PATTERN,
    "model.safetensors.index.json",
    "config.json",
    "preprocessor_config.json",
    "1_Pooling/config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "merges.txt",
    *VOCABULARY_PATTERNS,
    "processor_config.json",
    "modules.json",
    "config_sentence_transformers.json",
    "sentence_bert_config.json",
    "?_Dense/config.json",
    "?_Dense/model.safetensors",
]
"""The files that are downloaded and hashed: no pickle and no code. Stored digests depend on it."""
WEIGHTS_VARIABLE = "ODDBITS_WEIGHTS"
"""The environment variable that names a parent of weights directories, which is searched first."""


@dataclass(eq=False)
class WeightsReference(Stored, tag="weights-reference"):
    """Identifies the weights that a detector was calibrated with, without holding them."""

    name: str
    """A name on the hub, or an absolute path."""
    revision: str | None
    digest: str
    file_patterns: ClassVar = FILE_PATTERNS

    @classmethod
    def from_name(cls, name: Any) -> Self:
        """Resolve a directory, or `owner/model` on the hub with an optional `@revision`."""
        _require_libraries()
        if not isinstance(name, str | os.PathLike):
            raise OddbitsError(f"weights must be a directory or a Hugging Face name, not {name!r}")
        directory, revision = Path(name).expanduser(), None
        if directory.is_dir():
            name = str(directory.resolve())
        elif directory.is_absolute():
            raise OddbitsError(f"there is no directory {directory}")
        else:
            name, _, requested_revision = str(name).partition("@")
            *_, directory = _iter_snapshots(name, requested_revision or None, FILE_PATTERNS)
            revision = directory.name
        if not any(directory.glob(WEIGHTS_PATTERN)):
            raise OddbitsError(f"{name} has no model.safetensors, and no other format is read")
        return cls(name, revision, _compute_digest(_hash_files(directory, FILE_PATTERNS)))

    @contextmanager
    def open_directory(self) -> Iterator[Path]:
        """Yield a directory of the hashed files, and raise a failure to load as `OddbitsError`."""
        directory, names = self.find_files()
        with ExitStack() as stack:
            stack.enter_context(_wrap_load_errors(directory))
            if names != _list_files(directory, self.file_patterns):
                # The libraries would read the other files, which could change the embeddings.
                copy = Path(stack.enter_context(TemporaryDirectory(ignore_cleanup_errors=True)))
                for name in names:
                    (copy / name).parent.mkdir(exist_ok=True)
                    (directory / name).copy(copy / name)
                directory = copy
            yield directory

    def find_files(self) -> tuple[Path, list[str]]:
        """Return a directory, and the names of its files that have the stored digest.

        Files are downloaded only if they are not found locally. A fit without a connection hashes
        what the cache has, so a hub snapshot may have gained configuration files since then.
        """
        _require_libraries()
        for directory in self._iter_candidates():
            hashes = _hash_files(directory, self.file_patterns)
            optional = [x for x in hashes if self.revision and not fnmatch(x, WEIGHTS_PATTERN)]
            for count in range(len(optional) + 1):
                for excluded in combinations(optional, count):
                    subset = {name: hashes[name] for name in hashes if name not in excluded}
                    if _compute_digest(subset) == self.digest:
                        return directory, list(subset)
        if not directory.is_dir():
            raise OddbitsError(
                f"the weights directory {directory} does not exist; "
                f"set {WEIGHTS_VARIABLE} to its new parent"
            )
        raise OddbitsError(
            f"{directory} does not hold the weights that this model was fitted with "
            f"(SHA-256 {self.digest[:12]}…): restore them, or fit again"
        )

    def _iter_candidates(self) -> Iterable[Path]:
        parent = os.environ.get(WEIGHTS_VARIABLE)
        if parent and (directory := Path(parent) / Path(self.name).name).is_dir():
            return [directory]
        if self.revision is None:
            return [Path(self.name)]
        return _iter_snapshots(self.name, self.revision, self.file_patterns)


def load_network(auto_class: Any, directory: Path) -> Any:
    """Load a frozen float32 network with one of transformers' `Auto` classes."""
    with SeededRandom(0):
        # The attention is set explicitly, because a configuration may name a kernel to download.
        network, loading_info = auto_class.from_pretrained(
            directory,
            use_safetensors=True,
            trust_remote_code=False,
            local_files_only=True,
            attn_implementation="eager",
            dtype=torch.float32,
            output_loading_info=True,
        )
    # Missing weights would be random. A classifier has no pooler, and the pooler is never used.
    if missing := [key for key in loading_info["missing_keys"] if not key.startswith("pooler.")]:
        name = type(network).__name__
        raise OddbitsError(f"{directory} has no weights for {min(missing)} of {name}")
    return network.to(resolve_device()).eval().requires_grad_(False)


def load_tokenizer(directory: Path) -> Any:
    """Load the tokenizer in `directory`, or raise `OddbitsError` if it has no vocabulary."""
    # transformers would create an empty vocabulary, in which every word is unknown.
    if not any(any(directory.glob(pattern)) for pattern in VOCABULARY_PATTERNS):
        raise OddbitsError(f"{directory} holds no tokenizer")
    return transformers.AutoTokenizer.from_pretrained(
        directory, trust_remote_code=False, local_files_only=True
    )


@contextmanager
def _wrap_load_errors(directory: Path) -> Iterator[None]:
    """Load silently under torch's default settings, and raise any failure as `OddbitsError`."""
    try:
        with _silence_libraries(), isolate_torch():
            yield
    except OddbitsError:
        raise
    except Exception as error:  # each library has its own exception types for an invalid file
        raise OddbitsError(f"{directory} cannot be loaded: {_summarize_error(error)}") from error


def _require_libraries() -> None:
    for module in ("torch", "transformers"):
        require_module(module, "pretrained", "a pretrained network")


def _iter_snapshots(name: str, revision: str | None, patterns: list[str]) -> Iterator[Path]:
    """Yield the cached snapshot, which may be incomplete, and then the downloaded one."""
    download = partial(
        huggingface_hub.snapshot_download, name, revision=revision, allow_patterns=patterns
    )
    cached_snapshot = None
    with suppress(OSError, ValueError):
        cached_snapshot = download(local_files_only=True)
    if cached_snapshot:
        yield Path(cached_snapshot)
    else:
        warn(f"Downloading {name} from Hugging Face.")
    try:
        with _silence_libraries():
            snapshot = download(local_files_only=False)
    except Exception as error:  # the hub client also propagates its HTTP library's exceptions
        if cached_snapshot:
            return
        raise OddbitsError(
            f"{name} is not a directory, is not in the Hugging Face cache, and could not be "
            f"downloaded ({_summarize_error(error)})"
        ) from error
    yield Path(snapshot)


def _list_files(directory: Path, patterns: list[str]) -> list[str]:
    paths = {path for pattern in patterns for path in directory.glob(pattern) if path.is_file()}
    return [path.relative_to(directory).as_posix() for path in sorted(paths)]


def _hash_files(directory: Path, patterns: list[str]) -> dict[str, bytes]:
    hashes = {}
    for name in _list_files(directory, patterns):
        with (directory / name).open("rb") as stream:
            hashes[name] = hashlib.file_digest(stream, "sha256").digest()
    return hashes


def _compute_digest(hashes: dict[str, bytes]) -> str:
    return hashlib.sha256(b"".join(name.encode() + hashes[name] for name in hashes)).hexdigest()


@contextmanager
def _silence_libraries() -> Iterator[None]:
    """Disable the libraries' progress bars and warnings inside the block."""
    loggers = huggingface_hub.logging.get_logger(), transformers_logging.get_logger()
    levels = [logger.level for logger in loggers]
    had_progress_bars = transformers_logging.is_progress_bar_enabled()
    for logger in loggers:
        logger.setLevel(logging.ERROR)
    transformers_logging.disable_progress_bar()
    try:
        yield
    finally:
        if had_progress_bars:
            transformers_logging.enable_progress_bar()
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


def _summarize_error(error: Exception) -> str:
    """Return the first sentence of the error's message."""
    return (str(error).strip() or type(error).__name__).splitlines()[0].partition(". ")[0]
