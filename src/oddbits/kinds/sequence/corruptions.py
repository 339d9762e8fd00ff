"""Corruptions and mutations of lines."""

import string
from collections import Counter
from collections.abc import Callable
from functools import partial
from itertools import chain

import numpy as np
from numpy.random import Generator

from oddbits.core.kind import Corruption
from oddbits.core.space import Batch
from oddbits.numerics.ragged import get_offsets, to_object_array, unpack

type Transform[T] = Callable[[T, Generator], T]

BASE64_ALPHABET = np.frombuffer((string.ascii_letters + string.digits + "+/").encode(), np.uint8)


def substitute_words(batch: Batch, rng: Generator, rate: float) -> Batch:
    """Replace each word with probability `rate`, as in Gangal et al. (2020).

    Replacements are drawn from the words of `batch`, weighted by the square root of their count.
    """
    lines = [decode_line(sample).split(" ") for sample in batch]
    words = to_object_array(chain.from_iterable(lines))
    counts = Counter(words.tolist())
    weights = np.sqrt(list(counts.values()))
    mask = rng.random(len(words)) < rate
    words[mask] = rng.choice(to_object_array(counts), mask.sum(), p=weights / weights.sum())
    mutated = unpack(words, get_offsets(lines))
    return to_object_array(encode_line(" ".join(line)) for line in mutated)


def _substitute_characters(batch: Batch, rng: Generator, rate: float) -> Batch:
    """Replace each character with probability `rate`, drawing uniformly from those of `batch`."""
    lines = list(map(decode_line, batch))
    code_points = np.frombuffer("".join(lines).encode("utf-32-le"), "<u4").copy()
    mask = rng.random(len(code_points)) < rate
    code_points[mask] = rng.choice(np.unique(code_points), mask.sum())
    mutated = unpack(code_points.tobytes().decode("utf-32-le"), get_offsets(lines))
    return to_object_array(map(encode_line, mutated))


def decode_line(sample: bytes) -> str:
    """Return an encoded line as a string, without its line feed."""
    return sample.decode(errors="ignore").removesuffix("\n")


def encode_line(line: str) -> bytes:
    """Return `line` in UTF-8, followed by a line feed."""
    return f"{line}\n".encode()


def _map_lines(transform: Transform[str]) -> Transform[Batch]:
    return lambda batch, rng: to_object_array(
        encode_line(transform(decode_line(sample) or " ", rng)) for sample in batch
    )


def _repeat_character(line: str, rng: Generator) -> str:
    return line[rng.integers(len(line))] * len(line)


def _repeat_word(line: str, rng: Generator) -> str:
    words = line.split(" ")
    return " ".join([words[rng.integers(len(words))][:20]] * max(len(words), 3))


def _randomize_characters(line: str, rng: Generator) -> str:
    return rng.choice(BASE64_ALPHABET, len(line)).tobytes().decode()


def _shuffle_words(line: str, rng: Generator) -> str:
    words = line.split(" ")
    return " ".join(words[index] for index in rng.permutation(len(words)))


def _splice_lines(batch: Batch, rng: Generator) -> Batch:
    """Join the first half of each line's words to the second half of a random line's."""
    lines = [decode_line(sample).split(" ") for sample in batch]
    tails = (lines[index][len(lines[index]) // 2 :] for index in rng.permutation(len(lines)))
    spliced = (words[: len(words) // 2] + tail for words, tail in zip(lines, tails, strict=True))
    return to_object_array(encode_line(" ".join(words)) for words in spliced)


LINE_CORRUPTIONS = (
    Corruption("one letter repeated", "simpler", _map_lines(_repeat_character), is_gross=True),
    Corruption("one word repeated", "simpler", _map_lines(_repeat_word)),
    Corruption("20% typos", "more complex", partial(_substitute_characters, rate=0.2)),
    Corruption(
        "random characters", "more complex", _map_lines(_randomize_characters), is_gross=True
    ),
    Corruption("shuffled words", "rearranged", _map_lines(_shuffle_words)),
    Corruption("two lines spliced", "rearranged", _splice_lines),
)
