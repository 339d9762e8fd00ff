"""Salted hashes, which replace rare cell values in a model file."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from hashlib import blake2b

from oddbits.io.tables.names import format_list
from oddbits.io.tables.parsing import is_missing

HASH_PREFIX = "\0"
MAX_CODE_LENGTH = 3
"""Hashing does not protect a text this short, since all candidates can be tried."""


def is_sensitive(text: str, count: int, total_count: int) -> bool:
    """Return whether a text that occurs in `count` of `total_count` cells must be hashed."""
    if len(text) <= MAX_CODE_LENGTH or is_missing(text) or text.lower() in ("true", "false"):
        return False
    is_frequent = count >= max(20, total_count / 50) or count >= max(3, total_count / 10)
    return "@" in text or not is_frequent


def create_salt(texts: Iterable[str], seed: int) -> str:
    """Derive a salt that differs between datasets, yet is reproducible from the same `seed`."""
    return blake2b(repr([seed, *texts]).encode(), digest_size=16).hexdigest()


@lru_cache(2**16)
def hash_text(text: str, salt: str) -> str:
    return HASH_PREFIX + blake2b((salt + text).encode(), digest_size=8).hexdigest()


def is_hash(text: str) -> bool:
    return text.startswith(HASH_PREFIX)


def format_stored_texts(texts: Sequence[str]) -> str:
    """List the first texts that are not hashed, and count the others."""
    examples = [text for text in texts if not is_hash(text)][:3]
    if not examples:
        return "rare values, stored as hashes"
    other_count = len(texts) - len(examples)
    return format_list(examples) + (f" and {other_count:,} more" if other_count else "")
