"""A model of the numbers in log lines."""

__lazy_modules__ = ["oddbits.kinds.log.masking"]

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache
from typing import Self

import numpy as np

from oddbits.core.model import Likelihood as Likelihood
from oddbits.core.model import Model, Training
from oddbits.core.space import Array, Batch, Space
from oddbits.core.space import Form as Form
from oddbits.core.stored import learned
from oddbits.kinds.log.masking import MAX_VARIABLE_COUNT
from oddbits.kinds.log.numbers.fields import compute_field_keys, is_in_header, parse_quantity
from oddbits.kinds.log.numbers.ranges import FieldRange
from oddbits.numerics.ragged import find_distinct, get_lengths

type Fields = list[tuple[int, list[FieldRange]]]
"""The index of each modeled variable of a template with its ranges, most specific first."""

MIN_VALUE_COUNT = 8
MAX_CACHED_COUNT = 4_096
MAX_CACHED_LENGTH = 2_000


@dataclass(eq=False)
class Numbers(Model, tag="model.numbers"):
    """The range of each number in a log template, except for identifiers, counters and times.

    A field is one variable of one template. For a rare template, the fields with the same
    neighboring words are pooled. It reads the `variables` of each sample, which the log kind sets.

    - `surprisal` (N): the estimated −log probability of the line's most extreme number, in nats.
      It is 0 if every number is in its range.
    - `outlier` (N×3): that number's index in `variables`, and the lowest and highest typical value.
    """

    name = "numbers"
    forms = ("sequence",)
    supported_kinds = ("log",)
    quick = True
    statistic_names = ("surprisal", "outlier")

    ranges: dict[str, FieldRange] = learned()
    """By the hashed key of each field."""

    def fit(self, batch: Batch, space: Space, training: Training) -> Self:
        rows_by_template: dict[bytes, list[int]] = defaultdict(list)
        variables = [getattr(sample, "variables", ()) for sample in batch]
        for row, sample in enumerate(batch):
            if variables[row]:
                rows_by_template[sample].append(row)
        template_rows = list(rows_by_template.values())
        # For each key, the indices of the template and the variable of every field that has it.
        fields: dict[str, list[tuple[int, int]]] = defaultdict(list)
        for template_index, rows in enumerate(template_rows):
            for index, keys in compute_field_keys(batch[rows[0]], len(variables[rows[0]])):
                for key in keys:
                    fields[key].append((template_index, index))

        @cache
        def fit_range(*members: tuple[int, int]) -> FieldRange:
            rows = np.concatenate([template_rows[template] for template, _ in members])
            counts = [len(template_rows[template]) for template, _ in members]
            indices, order = np.repeat([index for _, index in members], counts), rows.argsort()
            rows, indices = rows[order].tolist(), indices[order].tolist()
            texts = [variables[row][index] for row, index in zip(rows, indices, strict=True)]
            is_header = is_in_header(batch[rows[0]], variables[rows[0]], indices[0])
            return FieldRange.fit(texts, is_header)

        ranges = {
            key: fit_range(*members)
            for key, members in fields.items()
            if sum(len(template_rows[template]) for template, _ in members) >= MIN_VALUE_COUNT
        }
        return replace(self, ranges=ranges)

    def statistics(self, batch: Batch, names: Collection[str]) -> dict[str, Array]:
        templates, indices = find_distinct(batch)
        fields, columns = list(map(self._get_fields, templates)), np.zeros((len(batch), 4))
        rows = np.flatnonzero(get_lengths(fields)[indices])
        for row, template_index in zip(rows.tolist(), indices[rows].tolist(), strict=True):
            variables = getattr(batch[row], "variables", ())
            for index, ranges in fields[template_index] if variables else ():
                value, typical = parse_quantity(variables[index]), ranges[0]
                if typical.compute_surprisal(value):
                    # A pooled field has more values, so it can give stronger evidence.
                    surprisal = max(pooled.compute_surprisal(value) for pooled in ranges)
                    if surprisal > columns[row, 0]:
                        columns[row] = surprisal, index, typical.minimum, typical.maximum
        return {"surprisal": columns[:, 0], "outlier": columns[:, 1:]}

    def _get_fields(self, template: bytes) -> Fields:
        if len(template) > MAX_CACHED_LENGTH:
            return self._find_fields(template)
        return self._find_cached_fields(bytes(template))

    @cached_property
    def _find_cached_fields(self) -> Callable[[bytes], Fields]:
        return lru_cache(MAX_CACHED_COUNT)(self._find_fields)

    def _find_fields(self, template: bytes) -> Fields:
        count = min(template.count(b"0"), MAX_VARIABLE_COUNT)
        fields = (
            (index, [self.ranges[key] for key in keys if key in self.ranges])
            for index, keys in compute_field_keys(template, count)
        )
        return [(index, ranges) for index, ranges in fields if ranges and ranges[0].is_modeled]
