"""The forms of categories, which distinguish a new category from a value that is none."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from oddbits.core.stored import Stored

MAX_PATTERN_COUNT = 1_000
_LETTERS, _DIGITS, _REPEATS = re.compile(r"[^\W\d_]+"), re.compile(r"\d+"), re.compile(r"(..?)\1+")


@dataclass(eq=False)
class CategoryForms(Stored, tag="category-forms"):
    """The patterns and lengths of a column's texts.

    >>> forms = CategoryForms.fit([("AB-12", 5), ("CD-7", 2), ("???", 1)])
    >>> [forms.is_familiar(text) for text in ("xy-345", "AB", "???")]
    [True, False, False]
    """

    patterns: list[str]
    """The results of `to_pattern` that at least two training cells have."""
    min_length: int
    max_length: int

    @classmethod
    def fit(cls, counts: Sequence[tuple[str, int]]) -> Self:
        """Fit to distinct texts with their counts. Only a fixed length is enforced exactly."""
        pattern_counts: Counter[str] = Counter()
        length_counts: Counter[int] = Counter()
        for text, count in counts:
            pattern_counts[to_pattern(text)] += count
            length_counts[len(text)] += count
        commonest = pattern_counts.most_common(MAX_PATTERN_COUNT)
        patterns = [pattern for pattern, count in commonest if count > 1]
        lengths = [length for length, count in length_counts.items() if count > 1] or [0]
        slack = 1 if len(lengths) == 1 else 2
        return cls(patterns, min(lengths) // slack, max(lengths) * slack)

    def is_familiar(self, text: str) -> bool:
        return self.min_length <= len(text) <= self.max_length and to_pattern(text) in self.patterns


def to_pattern(text: str) -> str:
    """Replace each run of letters by `a` and of digits by `9`, and drop repetitions.

    >>> to_pattern("N14228"), to_pattern("Salt Lake City"), to_pattern("???")
    ('a9', 'a a', '?')
    """
    return _REPEATS.sub(r"\1", _DIGITS.sub("9", _LETTERS.sub("a", text)))
