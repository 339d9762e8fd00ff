"""Fitting of a detector. Every calibration score comes from a fit that excluded its sample."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from oddbits.core.errors import OddbitsError
from oddbits.core.kind import Kind, TrainingSet
from oddbits.core.options import ReadOptions
from oddbits.core.space import Array, Batch
from oddbits.io.remote import download_arguments
from oddbits.kinds import open_training_input, resolve_kind
from oddbits.pipeline.batches import add_batch_history
from oddbits.pipeline.calibrating import fit_calibrated
from oddbits.pipeline.cross_fit import CrossFitResult, cross_fit_models
from oddbits.pipeline.dependence import find_trends, resolve_dependence
from oddbits.pipeline.feedback.inputs import Feedback
from oddbits.pipeline.fitted import FittedDetector
from oddbits.pipeline.models import Trainer
from oddbits.pipeline.parameters import collect_parameters
from oddbits.pipeline.plan import DetectorConfig, FitPlan, get_code_length_keys, select_variant
from oddbits.pipeline.provenance import collect_provenance
from oddbits.pipeline.samples import Subsample
from oddbits.pipeline.segments import Segmentation

MIN_SAMPLE_COUNT = 8
MAX_GENERAL_COUNT = 20_000


def fit_detector(
    data: Any, config: DetectorConfig, options: ReadOptions, feedback: Feedback | None = None
) -> FittedDetector:
    """Read training data, fit the models and the score, and calibrate them."""
    with open_training_input(data, config.kind, options) as (kind_type, source, options):
        training_set, fit_rows = prepare_fit(
            source, replace(config, kind=kind_type.name), options, feedback
        )
        fitted = add_batch_history(fit_rows(slice(None)), source, options)
        provenance = collect_provenance(source, options, fitted.kind, training_set.batch)
        return replace(fitted, provenance=provenance)


def prepare_fit(
    data: Any, config: DetectorConfig, options: ReadOptions, feedback: Feedback | None = None
) -> tuple[TrainingSet, Callable[[Array | slice], FittedDetector]]:
    """Read training data. Return it with a function that fits a detector on any of its rows."""
    kind_type = select_variant(resolve_kind(data, config.kind, options), data, options, [config])
    parameters = collect_parameters(replace(config, kind=kind_type.name), options)
    plan = FitPlan.build(kind_type, config)
    max_image_size = plan.models[plan.model].max_image_size
    options = replace(options, max_image_size=max_image_size)
    kind, training_set = fit_kind(kind_type, data, options)
    keys = [*plan.score.needs, *get_code_length_keys(kind, plan.models[plan.model])]
    training_set, trending_columns = find_trends(kind, training_set)
    labeled = feedback.encode_samples(kind, options, trending_columns) if feedback else None
    training = replace(config.training, trending_columns=trending_columns)
    trainer = Trainer(kind, training, read_general_set([plan], kind, config, options))

    def cross_fit(subset: TrainingSet) -> CrossFitResult:
        return cross_fit_models(plan.models, keys, trainer, subset, plan.score.corrupted_needs)

    def fit_rows(rows: Array | slice) -> FittedDetector:
        deduplicate = not (options.group or kind.is_stateful)
        subset, segmentation = training_set[rows], None
        if subset.segments is not None:
            segmentation = Segmentation.from_samples(options.segment, subset.segments)
        fitted = fit_calibrated(plan, kind, subset, cross_fit, deduplicate, segmentation, labeled)
        return replace(fitted, seed=options.seed, encoding=options.encoding, parameters=parameters)

    return training_set, fit_rows


def fit_kind(kind_type: type[Kind], data: Any, options: ReadOptions) -> tuple[Kind, TrainingSet]:
    """Call `Kind.fit`, detect dependence, and validate that there is enough data to split."""
    kind, training_set = kind_type.fit(data, options)
    count = len(training_set.batch)
    if count < MIN_SAMPLE_COUNT:
        raise OddbitsError(
            f"fitting needs at least {MIN_SAMPLE_COUNT} readable samples, and there "
            f"{'is 1 sample' if count == 1 else f'are {count}'}"
        )
    if options.segment and training_set.segments is None:
        raise OddbitsError(f"the option segment does not apply to {kind.name} data")
    return kind, resolve_dependence(kind, training_set, options)


def read_general_set(
    plans: Sequence[FitPlan], kind: Kind, config: DetectorConfig, options: ReadOptions
) -> Batch | None:
    """Return an encoded subsample of `config.general`, or None if no plan uses it."""
    if any(plan.uses_general_set for plan in plans):
        options = replace(options, mate=None, segment=(), is_general=True)
        with download_arguments([config.general], {}, None) as ([general], _):
            chunks = kind.read(general, options)
            return Subsample.draw(chunks, options.sample or MAX_GENERAL_COUNT, options.seed).batch
    if config.general is not None:
        raise OddbitsError("only the general-ratio method reads a general dataset")
    return None
