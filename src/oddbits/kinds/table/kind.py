"""The table kind."""

__lazy_modules__ = ["pandas"]

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from oddbits.core.errors import OddbitsError
from oddbits.core.finding import Explanation
from oddbits.core.kind import Chunk, Corruption, DriftFeature, Kind, Preview, TrainingSet
from oddbits.core.model import Model
from oddbits.core.options import TABLE_FILE_OPTION_NAMES, ReadOptions
from oddbits.core.progress import WarningCollector, use_reporter
from oddbits.core.score import Evaluator, Evidence
from oddbits.core.space import Array, Batch, Space
from oddbits.io import tables
from oddbits.io.files import is_path_input, is_pipe
from oddbits.io.tables.names import truncate_text
from oddbits.io.tables.parsing import format_cell, is_missing
from oddbits.io.tables.source import get_column
from oddbits.kinds.table import corruptions, fitting
from oddbits.kinds.table.columns import CategoricalColumn, Column, DateColumn
from oddbits.kinds.table.columns.categorical import RARE_VALUE
from oddbits.kinds.table.explanations import RowExplainer, attribute_cells
from oddbits.kinds.table.relationships import Relationships
from oddbits.kinds.table.schema import Schema

MAX_DRIFT_LEVEL_COUNT = 250
"""For `drift`, the rarer categories of a column share the last of these levels."""


@dataclass(eq=False)
class Table(Kind, tag="kind.table"):
    """Rows of numbers, categories and dates, from files, arrays or data frames."""

    name = "table"
    form = "table"
    model = "mixture"
    reference = "marginal"
    reads_sources = True
    vector_meaning = "invalid"
    option_names = (
        *TABLE_FILE_OPTION_NAMES,
        "dates",
        "decimal",
        "ignore",
        "types",
        "group",
        "time",
        "batch",
        "segment",
    )
    explanation_statistics = ("mixture.surprise", "mixture.usual")
    finding_separator = ". "
    has_file_batches = True

    schema: Schema

    @classmethod
    def match_input(cls, data: Any) -> int:
        return tables.match_table_input(data)

    @classmethod
    def claims_input(cls, data: Any, options: ReadOptions) -> bool:
        if options.column:
            return False
        # A log in JSON Lines is also a table.
        names_columns = (options.id or options.group) and cls.match_input(data) == 3
        return bool(options.separator or options.sheet or names_columns)

    @classmethod
    def fit(cls, data: Any, options: ReadOptions) -> tuple[Self, TrainingSet]:
        schema, training_set = fitting.fit_schema(data, options)
        return cls(schema), training_set

    @property
    def space(self) -> Space:
        return self.schema.space

    def read(self, data: Any, options: ReadOptions) -> Iterator[Chunk]:
        options, row_count = self._apply_stored_options(data, options), 0
        names = self.schema.expected_names
        for source in tables.open_tables(data, options, names, incremental=True):
            for chunk in self.schema.read(source, options):
                has_names = chunk.ids.dtype == object
                yield chunk if has_names else replace(chunk, ids=chunk.ids + row_count)
                row_count += len(chunk.ids)

    @property
    def decode(self) -> Callable[[Batch], Any]:
        """A function that holds the texts of hashed categories, which a copy of the kind omits."""
        columns = [
            replace(column, categories=column.labels)
            if isinstance(column, CategoricalColumn)
            else column
            for column in self.schema.columns
        ]
        return partial(_decode_rows, replace(self.schema, columns=columns))

    @property
    def drift_features(self) -> Sequence[DriftFeature]:
        return [
            DriftFeature(
                column.name,
                min(column.levels[index], MAX_DRIFT_LEVEL_COUNT),
                partial(_format_drift_value, column, index),
                resolution,
                has_shared_level=_has_shared_level(column, index),
                is_calendar=isinstance(column, DateColumn),
                is_cyclic=isinstance(column, DateColumn) and index > 0,
            )
            for (column, index), resolution in zip(
                self.schema.features, self.space.resolution.tolist(), strict=True
            )
        ]

    def compute_drift_features(self, batch: Batch) -> Array:
        if not (is_large := self.space.levels > MAX_DRIFT_LEVEL_COUNT).any():
            return batch
        is_shared = is_large & (batch >= MAX_DRIFT_LEVEL_COUNT) & (batch < np.inf)
        return np.where(is_shared, MAX_DRIFT_LEVEL_COUNT - 1, batch)

    def find_missing_values(self, chunk: Chunk) -> Array:
        """An empty cell is encoded as invalid if its categorical column had none in training."""
        mask = np.isinf(chunk.batch)
        for feature in np.flatnonzero(mask.any(0)):
            rows, (column, _) = np.flatnonzero(mask[:, feature]), self.schema.features[feature]
            cells = get_column(chunk.raw_values[rows], self.schema.column_indices[column])
            mask[rows, feature] = [is_missing(format_cell(cell)) for cell in cells]
        return mask

    @property
    def batch_column(self) -> str | None:
        return self.schema.batch_column.name if self.schema.batch_column else None

    def partition(self, data: Any, options: ReadOptions) -> Sequence[Any]:
        options = self._apply_stored_options(data, options)
        return tables.partition_tables(data, options, self.schema.expected_names)

    def write_subset(
        self, data: Any, options: ReadOptions, keep: Array, targets: Sequence[Path]
    ) -> None:
        options = self._apply_stored_options(data, options)
        tables.write_table_subset(data, options, self.schema.expected_names, keep, targets[0])

    def describe(self) -> dict[str, str]:
        descriptions = {
            name: f"not modeled: {cause}" for name, cause in self.schema.excluded_columns.items()
        }
        descriptions |= {column.name: column.describe() for column in self.schema.columns}
        for name in self.schema.overridden_columns:
            descriptions[name] += " (type set by option)"
        descriptions = {name: descriptions[name] for name in self.schema.names}
        intervals = [item for item in self.schema.intervals if item.is_stationary]
        return descriptions | {item.name: item.describe() for item in intervals}

    def describe_relationships(self, models: Iterable[Model]) -> list[str]:
        names = [column.get_feature_name(index) for column, index in self.schema.features]
        return [
            relationship.describe(names)
            for model in models
            if isinstance(model, Relationships)
            for relationship in model.relationships
        ] + [f"{item.end} ≥ {item.start}" for item in self.schema.intervals if item.is_ordered]

    def get_corruptions(self) -> Sequence[Corruption]:
        return corruptions.build_corruptions(self.space, self.schema.feature_offsets)

    def mutate(self, batch: Batch, rng: np.random.Generator, rate: float) -> Batch:
        return corruptions.mutate(self.space, batch, rng, rate)

    def compute_explanation_statistics(
        self, batch: Batch, evidence: Evidence, evaluate: Evaluator
    ) -> Evidence:
        return attribute_cells(batch, evidence, evaluate)

    def explain(
        self, chunk: Chunk, rows: Array, evidence: Evidence, baseline: Evidence
    ) -> Sequence[Explanation]:
        def get_texts(indices: Array, column: Column) -> list[str]:
            return self._get_cell_texts(chunk, rows[indices], column)

        explainer = RowExplainer(self.schema.features, chunk.batch[rows], evidence, get_texts)
        return explainer.explain_rows()

    def build_previews(self, chunk: Chunk, rows: Array, terms: Array | None) -> list[Preview]:
        schema = self.schema
        columns = (self._get_cell_texts(chunk, rows, column) for column in schema.columns)
        cells = np.array([list(map(truncate_text, texts)) for texts in columns], object).T
        bits: Any = [None] * len(rows)
        if terms is not None:
            bits = np.add.reduceat(terms, schema.feature_offsets, axis=1) / -np.log(2)
            bits = bits[:, : len(schema.columns)]
        return [Preview(*pair, schema.modeled_names) for pair in zip(cells, bits, strict=True)]

    def _apply_stored_options(self, data: Any, options: ReadOptions) -> ReadOptions:
        """Add the separator and sheet of `fit`, unless `data` lacks the columns with them."""
        if not (self.schema.separator or self.schema.sheet):
            return options
        defaults = replace(
            options,
            separator=options.separator or self.schema.separator,
            sheet=self.schema.sheet if options.sheet is None else options.sheet,
        )
        if is_path_input(data) and is_pipe(data):  # A pipe cannot be read twice.
            return defaults
        try:
            with use_reporter(WarningCollector()):
                sources = tables.open_tables(data, defaults, self.schema.expected_names)
                self.schema.locate_columns(next(sources))
        except OddbitsError:
            return options
        return defaults

    def _get_cell_texts(self, chunk: Chunk, rows: Array, column: Column) -> list[str]:
        """Return the original texts of cells, or their formatted values in synthetic rows."""
        if chunk.raw_values is not None:
            cells = chunk.raw_values[:, [self.schema.column_indices[column]]][rows]
            return list(map(format_cell, get_column(cells, 0)))
        codes = chunk.batch[rows, self.schema.features.index((column, 0))]
        return [
            column.format_value(code) if np.isfinite(code) else "?" * bool(np.isinf(code))
            for code in codes
        ]


def _decode_rows(schema: Schema, batch: Batch) -> Any:
    is_matrix = not schema.has_header and schema.is_numeric
    if is_matrix and len(schema.features) == len(schema.columns):
        return batch
    columns: dict[str, Array] = {}
    feature_blocks = np.hsplit(batch, schema.feature_offsets[1:])[: len(schema.columns)]
    for column, features in zip(schema.columns, feature_blocks, strict=True):
        columns |= column.decode(features)
    return np.column_stack(list(columns.values())) if is_matrix else pd.DataFrame(columns)


def _has_shared_level(column: Column, feature: int) -> bool:
    return not feature and len(getattr(column, "categories", ())) > MAX_DRIFT_LEVEL_COUNT


def _format_drift_value(column: Column, feature: int, code: float) -> str:
    is_shared = _has_shared_level(column, feature) and code == MAX_DRIFT_LEVEL_COUNT - 1
    return RARE_VALUE if is_shared else column.format_value(code, feature)
