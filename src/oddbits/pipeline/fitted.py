"""A fitted detector: the content of a model file, and the scoring of one chunk."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from oddbits.calibration.baseline import DriftBaseline
from oddbits.calibration.conformal import Calibration
from oddbits.calibration.history import BatchHistory
from oddbits.core.errors import OddbitsError, validate_probability
from oddbits.core.finding import Explanation, Finding, create_empty_findings, render_explanations
from oddbits.core.fingerprint import compute_fingerprint
from oddbits.core.keys import group_by_model
from oddbits.core.kind import AnomalyMap, Chunk, Kind, Preview
from oddbits.core.options import ReadOptions
from oddbits.core.progress import report_progress
from oddbits.core.result import Result
from oddbits.core.score import Evidence, Score, compute_bits, select_rows
from oddbits.core.space import Array, Batch
from oddbits.core.stored import Stored, learned
from oddbits.numerics.resampling import blur_map
from oddbits.pipeline.models import Models, compute_evidence
from oddbits.pipeline.plan import get_code_length_keys
from oddbits.pipeline.segments import Segmentation
from oddbits.pipeline.supervised.fitted import FittedFeedback

MAX_SCORE = 1e30
BITS_SIGMA = 1.5
"""The smoothing of a map of code lengths, in the model's pixels."""


@dataclass(eq=False)
class FittedDetector(Stored, tag="detector"):
    """The kind, models, score and calibration that result from a fit. It is never mutated."""

    kind: Kind
    model: str
    method: str
    sources: Models
    """The fitted models by key."""
    score: Score
    calibration: Calibration
    calibration_statistics: Evidence
    """The `score`, `dimensions` and scalar statistics of each calibration sample."""
    sample_count: int
    """The number of samples in the training data."""
    training_count: int
    """The number of those that the final models were fitted on."""
    alpha: float = 0.01
    """The default significance level."""
    seed: int = 0
    """The seed of the fit, which is also the default seed of later analyses."""
    encoding: str | None = None
    """The text encoding that was given for the training data."""
    dependence: list[str] = field(default_factory=list)
    """The dependence and the events that the calibration accounts for, as sentences."""
    backtest_p_values: Array | None = None
    """For time-ordered data: the p-values of the latest calibration samples against the others."""
    batch_history: BatchHistory | None = None
    """The past batches, if the training data had them."""
    parameters: dict[str, Any] = field(default_factory=dict)
    """The parameters of `Detector` that were set for the fit, except `alpha` and the seed."""
    is_time_ordered: bool = False
    """Whether the order of the training samples is an order in time."""
    planted_p_values: dict[str, Array] = field(default_factory=dict)
    """The p-values of calibration samples with a gross fault, by the name of the fault."""
    segmentation: Segmentation | None = None
    """The segments, if any. Scores are then surprisals within a segment."""
    provenance: dict[str, str] = field(default_factory=dict)
    """The result of `collect_provenance`. For an older file, only the `version`."""
    feedback: FittedFeedback | None = None
    """What it learned from known outliers and accepted samples, if there were any."""
    drift_baseline: DriftBaseline = learned()

    @cached_property
    def model_id(self) -> str:
        """16 hexadecimal digits that identify the content, apart from `alpha` and `provenance`."""
        names = [item.name for item in fields(self) if item.name not in ("alpha", "provenance")]
        return compute_fingerprint({name: getattr(self, name) for name in names})[:16]

    def validate(self) -> None:
        """Raise `ValueError` if a statistic that scoring reads is unavailable."""
        validate_probability("alpha", self.alpha)
        keys = [*self._required_keys, *self.kind.explanation_statistics]
        for model_key, names in group_by_model(keys).items():
            if missing := set(names) - set(self.sources[str(model_key)].gives(self.kind.form)):
                raise ValueError(f"the {model_key} model gives no {missing.pop()}")
        keys = ["score", "dimensions", *get_code_length_keys(self.kind, self.sources[self.model])]
        if missing := set(keys) - self.calibration_statistics.keys():
            raise ValueError(f"the calibration statistics lack {missing.pop()}")

    def get_parameters(self) -> dict[str, Any]:
        """Return the parameters of `Detector` that repeat this fit on other data."""
        defaults = {"kind": self.kind.name, "model": self.model, "method": self.method}
        return defaults | self.parameters | {"alpha": self.alpha, "random_state": self.seed}

    def resolve_alpha(self, alpha: float | None = None) -> float:
        """Return `alpha`, which must be attainable, or else the nearest attainable default."""
        if alpha is None:
            return self.calibration.clip_alpha(self.alpha)
        return self.calibration.validate_alpha(alpha)

    def resolve_options(self, options: ReadOptions) -> ReadOptions:
        """Validate `options` for the kind, and add the settings that come from the model."""
        options.validate_applicable(self.kind.name, self.kind.option_names)
        if self.segmentation:
            options = replace(options, segment=self.segmentation.columns)
        return replace(options, training_encoding=self.encoding) if self.encoding else options

    def read(self, data: Any, options: ReadOptions) -> Iterator[Chunk]:
        """Encode `data` in chunks and report progress. Raise `OddbitsError` if it is empty."""
        sample_count = 0
        for chunk in self.kind.read(data, self.resolve_options(options)):
            yield chunk
            sample_count += len(chunk.ids)
            report_progress("scoring", sample_count)
        if not sample_count and options.stream_state is None:  # A stream may hold samples back.
            raise OddbitsError("there are no samples in the data")

    def score_chunk(
        self, chunk: Chunk, alpha: float, preview_count: int = 0, evidence: Evidence | None = None
    ) -> Result:
        """Score a chunk, and explain the samples with p ≤ `alpha`.

        The `preview_count` flagged samples with the highest scores also get previews. `evidence` is
        the result of `compute_evidence` for the chunk, if the caller already has it.
        """
        count, readable = len(chunk.ids), chunk.readable
        indices = np.flatnonzero(readable)
        score, p_value, model_bits, reference_bits, size = np.full((5, count), np.nan)
        reason, preview = np.full(count, "", object), np.full(count, None, object)
        findings = create_empty_findings(count)
        for index, message in chunk.errors.items():
            reason[index], findings[index] = message, (Finding.from_text(message, "unreadable"),)
        if len(indices):
            evidence = evidence or self.compute_evidence(chunk.batch)
            score[indices] = self.compute_scores(chunk.batch, evidence, chunk.readable_segments)
            if self.feedback:
                score[indices] = self.feedback.lower_scores(
                    self.kind, chunk, evidence, score[indices]
                )
            size[indices] = evidence["dimensions"]
            p_value[indices] = self.calibration.compute_p_values(score[indices], size[indices])
            if chunk.min_p_values is not None:
                feedback = self.feedback
                is_known = feedback.find_matches(self.kind, chunk, evidence) if feedback else False
                p_value = np.maximum(p_value, np.where(is_known, 0, chunk.min_p_values))
            model_bits[indices] = self.compute_bits(evidence, self.model)
            reference_bits[indices] = self.compute_bits(evidence, self.kind.reference)
            if len(rows := np.flatnonzero(p_value[indices] <= alpha)):
                reason[indices[rows]], findings[indices[rows]] = self._explain(
                    chunk, rows, select_rows(evidence, rows)
                )
                top_rows = rows[np.argsort(-score[indices[rows]], kind="stable")[:preview_count]]
                if len(top_rows):
                    preview[indices[top_rows]] = self._build_previews(
                        chunk, top_rows, select_rows(evidence, top_rows)
                    )
        status, flagged = np.where(readable, "ok", "error"), ~(p_value > alpha)
        if chunk.is_incomplete is not None:
            status = np.where(chunk.is_incomplete, "incomplete", status)
        columns = score, p_value, flagged, model_bits, reference_bits, reason, size, preview
        event_key = self._compute_event_keys(chunk, indices, flagged)
        segment = chunk.segments
        if self.segmentation and segment is None:
            segment = np.full(count, "", object)
        return Result(
            *(chunk.ids, status, *columns, alpha, chunk.times, event_key, chunk.values, findings),
            is_baseline=chunk.is_baseline,
            bands=chunk.bands,
            input_indices=chunk.input_indices,
            segment=segment,
            event_policy=self.kind.event_policy,
            model_id=self.model_id,
        )

    def localize_chunk(self, chunk: Chunk, evidence: Evidence) -> list[AnomalyMap | None]:
        """Return the map of each sample of `chunk`, or None for an unreadable one.

        If the score has no maps, they are the smoothed code lengths of the pixels, in bits.
        """
        if not self.kind.has_anomaly_maps:
            raise OddbitsError(f"anomaly maps need images, not {self.kind.name} data")
        if not len(rows := np.arange(len(chunk.batch))):
            return [None] * len(chunk.ids)
        if (maps := self.score.localize(evidence)) is None:
            if (terms := self._compute_terms(chunk.batch)) is None:
                raise OddbitsError(
                    f"the {self.model} model gives no anomaly maps; fit with the patches model"
                )
            maps = np.array([blur_map(bits, BITS_SIGMA) for bits in -terms.mean(3) / np.log(2)])
        aligned = iter(self.kind.align_maps(chunk, rows, maps))
        return [next(aligned) if is_readable else None for is_readable in chunk.readable]

    def compute_evidence(self, batch: Batch, keys: Iterable[str] | None = None) -> Evidence:
        """Compute the statistics in `keys`; by default, those of the score and the code lengths."""
        keys = self._required_keys if keys is None else keys
        return compute_evidence(self.sources, self.kind, batch, keys)

    def compute_scores(self, batch: Batch, evidence: Evidence, segments: Array | None) -> Array:
        """Return the scores that `calibration` ranks, given the segment name of each sample."""
        scores = self.compute_pooled_scores(batch, evidence, segments)
        if self.segmentation is None:
            return scores
        return clip_scores(self.segmentation.normalize_scores(self.kind, batch, scores, segments))

    def compute_pooled_scores(
        self, batch: Batch, evidence: Evidence, segments: Array | None
    ) -> Array:
        """Return the scores before they are converted to surprisals within a segment."""
        scores = clip_scores(self.score(evidence))
        if self.feedback is None:
            return scores
        return self.feedback.raise_scores(self.kind, batch, evidence, scores, segments)

    def compute_bits(self, evidence: Evidence, model_key: str) -> Array:
        """Return code lengths in bits per dimension, or NaN if that model has none."""
        if not self.sources[model_key].has_code_length(self.kind.form):
            return np.full(len(evidence["dimensions"]), np.nan)
        return compute_bits(evidence, model_key)

    @cached_property
    def _required_keys(self) -> list[str]:
        return [*self.score.needs, *get_code_length_keys(self.kind, self.sources[self.model])]

    def _explain(self, chunk: Chunk, rows: Array, evidence: Evidence) -> tuple[Array, Array]:
        evidence |= self.kind.compute_explanation_statistics(
            chunk.batch[rows], evidence, self.compute_evidence
        )
        if (maps := self.score.localize(evidence)) is not None:
            evidence["anomaly_map"] = maps
        baseline = self.calibration_statistics
        explanations: Sequence[Explanation] = list(
            self.kind.explain(chunk, rows, evidence, baseline)
        )
        if self.segmentation and (segments := chunk.readable_segments) is not None:
            scores = clip_scores(self.score(evidence))
            explanations = self.segmentation.revise_explanations(
                self.kind, chunk.batch[rows], scores, segments[rows], explanations
            )
        if self.feedback:
            scores, segments = clip_scores(self.score(evidence)), chunk.readable_segments
            segments = None if segments is None else segments[rows]
            explanations = self.feedback.extend_explanations(
                self.kind, chunk.batch[rows], evidence, scores, segments, explanations
            )
        return render_explanations(explanations, self.kind.finding_separator)

    def _compute_event_keys(self, chunk: Chunk, indices: Array, flagged: Array) -> Array | None:
        has_key = flagged if chunk.is_baseline is None else flagged | chunk.is_baseline
        rows = np.flatnonzero(has_key[indices])
        if (keys := self.kind.compute_event_keys(chunk, rows)) is None:
            return None
        event_key = np.full(len(flagged), "", object)
        event_key[indices[rows]] = np.fromiter(keys, object, len(rows))
        return event_key

    def _build_previews(self, chunk: Chunk, rows: Array, evidence: Evidence) -> Sequence[Preview]:
        if (maps := self.score.localize(evidence)) is None:
            return self.kind.build_previews(chunk, rows, self._compute_terms(chunk.batch[rows]))
        return list(map(self.kind.build_map_preview, self.kind.align_maps(chunk, rows, maps)))

    def _compute_terms(self, batch: Batch) -> Array | None:
        for model_key in (self.model, self.kind.model):
            if model_key in self.sources and "terms" in self.sources[model_key].gives(
                self.kind.form
            ):
                return self.compute_evidence(batch, [f"{model_key}.terms"])[f"{model_key}.terms"]
        return None


def clip_scores(scores: Array) -> Array:
    """Clip scores to ±`MAX_SCORE`. A non-finite score becomes `MAX_SCORE`, so it is flagged."""
    scores = np.asarray(scores, np.float64)
    return np.where(np.isfinite(scores), scores.clip(-MAX_SCORE, MAX_SCORE), MAX_SCORE)
