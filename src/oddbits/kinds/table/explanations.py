"""The reason for a flagged row. Equal findings are built once, which is faster for many rows."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import batched
from typing import Any

import numpy as np

from oddbits.core.finding import Finding
from oddbits.core.score import Evaluator, Evidence
from oddbits.core.space import Array, Batch
from oddbits.io.tables.names import format_list
from oddbits.kinds.table.columns import CategoricalColumn, Column
from oddbits.kinds.table.relationships import EXPECTATION_KEY, SOURCE_COUNT, VIOLATION_KEY
from oddbits.kinds.table.relationships.intervals import FLAGGED_SURPRISAL
from oddbits.models.mixture.attribution import EXTREME_SURPRISAL
from oddbits.numerics.histograms import MIN_COUNT

MIN_SURPRISAL = math.log(100)
"""The surprisal, in nats, of a cell with a conditional tail probability of 1%."""
MIN_INVALID_SURPRISAL = math.log(20)
"""Above this, an invalid cell is listed first. Below it, invalid cells are usual in its column."""
UNSEEN_SURPRISAL = -math.log(MIN_COUNT)
"""Above this, no training cell of the column was encoded as invalid."""
PRIORITY = 1e6
"""Exceeds every surprisal."""
MAX_FINDING_COUNT = 3

type Feature = tuple[Column, int]


def attribute_cells(batch: Batch, evidence: Evidence, evaluate: Evaluator) -> Evidence:
    """Return `mixture.surprise` and `mixture.usual`, which cost several times as much as a score.

    A row with a decisive violation or invalid cell needs no conditioning. It gets the marginal
    statistics of its extreme cells instead.
    """
    marginal = evaluate(batch, ["marginal.surprise", "marginal.usual"])
    surprisals, typical = marginal["marginal.surprise"], marginal["marginal.usual"].copy()
    is_decisive = (np.isinf(batch) & (surprisals >= UNSEEN_SURPRISAL)).any(1)
    if VIOLATION_KEY in evidence:
        is_decisive |= evidence[VIOLATION_KEY] >= FLAGGED_SURPRISAL
    is_invalid = np.isinf(batch) & (surprisals > MIN_INVALID_SURPRISAL)
    surprisals = surprisals * (is_invalid | (surprisals > EXTREME_SURPRISAL))
    if len(rows := np.flatnonzero(~is_decisive)):
        conditional = evaluate(batch[rows], ["mixture.surprise", "mixture.usual"])
        surprisals[rows] = conditional["mixture.surprise"]
        typical[rows] = conditional["mixture.usual"]
    return {"mixture.surprise": surprisals, "mixture.usual": typical}


@dataclass(frozen=True)
class RowExplainer:
    """Explains N flagged rows."""

    features: Sequence[Feature]
    rows: Array
    evidence: Evidence
    get_texts: Callable[[Array, Column], list[str]]
    """Returns the original texts of a column's cells, given their indices into `rows`."""

    def explain_rows(self) -> list[tuple[Finding, ...]]:
        """List each row's invalid cells, its violated relationship, and other surprising cells."""
        weights = self.evidence["mixture.surprise"].copy()
        weights[np.isinf(self.rows) & (weights > MIN_INVALID_SURPRISAL)] += 2 * PRIORITY
        is_violation = np.zeros(weights.shape, bool)
        if (expectations := self.evidence.get(EXPECTATION_KEY)) is not None:
            rows = np.flatnonzero(expectations[:, 0] >= MIN_SURPRISAL)
            targets = expectations[rows, 1].astype(np.intp)
            is_violation[rows, targets], weights[rows, targets] = True, PRIORITY
        rankings, top_weights = self._rank_features(weights)
        is_listed = top_weights >= MIN_SURPRISAL
        is_listed[:, 0] |= rankings.shape[1] == 1
        # A slot holds an index into `findings`, or 0 if it is empty.
        slots = np.zeros(rankings.shape, np.intp)
        findings: list[Finding] = [Finding.from_text("")]

        def add_findings(rows: Array, ranks: Array | int, distinct: list, inverse: Array) -> None:
            slots[rows, ranks] = len(findings) + inverse
            findings.extend(distinct)

        listed_rows, listed_ranks = is_listed.nonzero()
        listed_features = rankings[is_listed]
        groups = 2 * listed_features + is_violation[listed_rows, listed_features]
        for group in np.unique(groups).tolist():
            rows, ranks = listed_rows[groups == group], listed_ranks[groups == group]
            explain = self._explain_violations if group % 2 else self._explain_cells
            add_findings(rows, ranks, *explain(rows, group // 2))
        if len(rows := np.flatnonzero(~is_listed[:, 0])):
            add_findings(rows, 0, *_map_distinct(self._explain_combination, rankings[rows].T))
        distinct, inverse = _map_distinct(
            lambda *indices: tuple([findings[index] for index in indices if index]), slots.T
        )
        return [distinct[index] for index in inverse.tolist()]

    def _rank_features(self, weights: Array) -> tuple[Array, Array]:
        """Return the top features of distinct columns and their weights. Overwrites `weights`."""
        columns = np.cumsum([not index for _, index in self.features])
        rows, rankings, top_weights = np.arange(len(weights)), [], []
        for _ in range(min(MAX_FINDING_COUNT, columns[-1])):
            rankings.append(best := weights.argmax(1))
            top_weights.append(weights[rows, best])
            weights[columns[best, None] == columns] = -np.inf
        return np.column_stack(rankings), np.column_stack(top_weights)

    def _explain_combination(self, *indices: int) -> Finding:
        names = [self.features[index][0].name for index in indices]
        details = {"names": format_list(names)}
        template = "no single cell stands out, but the combination is unusual, mainly of {names}"
        return Finding("combination", template, value=names, details=details)

    def _explain_cells(self, rows: Array, index: int) -> tuple[list[Finding], Array]:
        (column, feature), codes = self.features[index], self.rows[rows, index]

        def explain_cell(code: float, text: str, is_stored: bool, *typical: float) -> Finding:
            if not math.isinf(code):
                return column.explain_unusual(text, code, typical, feature)
            reason = column.explain_invalid(text)
            if not isinstance(column, CategoricalColumn):
                return Finding("invalid", "{text}", column.name, text, details={"text": reason})
            if feature:
                reason += ", and is unlike its categories in form"
            elif not is_stored:
                reason += ", or too rarely to be stored"
            return Finding("unseen", "{text}", column.name, text, details={"text": reason})

        # Rare training categories are encoded as invalid too, which then has a probability.
        is_stored = np.isinf(codes) & (
            self.evidence["mixture.surprise"][rows, index] >= UNSEEN_SURPRISAL
        )
        typical = column.round_ranges(self.evidence["mixture.usual"][rows, index, ::2], feature)
        typical[np.isinf(codes)] = 0
        texts = self._get_quoted_texts(rows, index)
        return _map_distinct(explain_cell, [codes, texts, is_stored, *typical.T])

    def _explain_violations(self, rows: Array, index: int) -> tuple[list[Finding], Array]:
        column, feature = self.features[index]
        sources, ends = np.hsplit(self.evidence[EXPECTATION_KEY][rows, 2:], [SOURCE_COUNT])
        sources = np.nan_to_num(sources, nan=-1).astype(np.intp)
        conditions = np.full(sources.shape, "", object)
        for source in np.unique(sources[sources >= 0]).tolist():
            is_source = sources == source
            source_column = self.features[source][0]
            labels = self._format_cells(rows[is_source.any(1)], source, f"{source_column.name} ")
            conditions[is_source] = labels

        @cache
        def describe_ranges(*ends: float) -> tuple[str, dict[str, Any]]:
            """Return the text and the fields of the finding."""
            ranges = [pair for pair in batched(ends, 2, strict=True) if not math.isnan(pair[0])]
            if column.levels[feature]:
                labels = list(dict.fromkeys(column.format_value(low, feature) for low, _ in ranges))
                return _join_words(labels, "or"), {"expected": labels}
            labels = [column.format_typical_range(*pair, feature) or "" for pair in ranges]
            low, high = ranges[0][0], ranges[-1][1]
            fields = {"low": low} if high == math.inf else {"low": low, "high": high}
            return _join_words(list(dict.fromkeys(labels)), "or"), fields

        def explain_violation(code: float, text: str, *values: Any) -> Finding:
            expected, fields = describe_ranges(*values[SOURCE_COUNT:])
            condition = _join_words(list(filter(None, values[:SOURCE_COUNT])), "and")
            details = {"value": text, "condition": condition, "expected": expected}
            change = "order" if fields.keys() == {"low"} else "mismatch"
            template = "{column} is {value}; for {condition} it is {expected}"
            value = column.get_raw_value(text, code, feature)
            return Finding(change, template, column.name, value, **fields, details=details)

        ends = column.round_ranges(ends.reshape(len(rows), -1, 2), feature).reshape(ends.shape)
        cells = [self.rows[rows, index], self._format_cells(rows, index)]
        return _map_distinct(explain_violation, [*cells, *conditions.T, *ends.T])

    def _format_cells(self, rows: Array, index: int, prefix: str = "") -> Array:
        column, feature = self.features[index]
        distinct, inverse = _map_distinct(
            lambda code, text: prefix + column.format_cell_value(text, code, feature),
            [self.rows[rows, index], self._get_quoted_texts(rows, index)],
        )
        return np.array(distinct, object)[inverse]

    def _get_quoted_texts(self, rows: Array, index: int) -> Array:
        """Return the texts of the cells that their code does not identify, and otherwise ""."""
        column, feature = self.features[index]
        texts, codes = np.full(len(rows), "", object), self.rows[rows, index]
        if (is_quoted := ~np.isfinite(codes) | column.is_hashed(codes, feature)).any():
            texts[is_quoted] = self.get_texts(rows[is_quoted], column)
        return texts


def _join_words(words: list[str], conjunction: str) -> str:
    return f"{', '.join(words[:-1])} {conjunction} {words[-1]}" if len(words) > 1 else words[0]


def _map_distinct[T](
    function: Callable[..., T], arguments: Sequence[Array] | Array
) -> tuple[list[T], Array]:
    """Call `function` once for each distinct tuple of `arguments`, which are arrays of length N.

    Returns:
        The distinct results, and the index into them of each of the N tuples.
    """
    indices: dict[tuple, int] = {}
    columns = [
        # Tuples with NaN are equal only if they hold the same object.
        np.where(np.isnan(values), np.array(math.nan, object), values.astype(object))
        if values.dtype.kind == "f" and np.isnan(values).any()
        else values
        for values in arguments
    ]
    keys = zip(*(values.tolist() for values in columns), strict=True)
    inverse = [indices.setdefault(key, len(indices)) for key in keys]
    return [function(*key) for key in indices], np.array(inverse, np.intp)
