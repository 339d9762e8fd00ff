"""The scikit-learn estimator."""

__lazy_modules__ = ["oddbits.analysis.monitor", "oddbits.analysis.monitor.fleet"]

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import wraps
from numbers import Integral
from typing import Any, Literal, Self, cast

import numpy as np
from sklearn.base import BaseEstimator, OutlierMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from oddbits import store
from oddbits.analysis.audit import Audit, audit_dataset
from oddbits.analysis.check import CheckResult, check_detector
from oddbits.analysis.compare import (
    MAX_TEST_COUNT,
    Comparison,
    MethodSpec,
    compare_methods,
)
from oddbits.analysis.diagnose import Diagnosis, diagnose_dataset
from oddbits.analysis.drift import DEFAULT_LEVEL, Drift, detect_drift
from oddbits.analysis.monitor import Monitor
from oddbits.analysis.monitor.fleet import create_monitor
from oddbits.analysis.segments import warn_of_segment_changes
from oddbits.analysis.summary import TOP_SAMPLE_COUNT, FitSummary, ScoreSummary, describe_alpha
from oddbits.calibration.decision import DecisionRule
from oddbits.core.device import use_device
from oddbits.core.errors import OddbitsError, validate_probability
from oddbits.core.kind import KINDS
from oddbits.core.options import (
    OPTION_NAMES,
    SAMPLING_OPTION_NAMES,
    DateOrder,
    ReadOptions,
    validate_keywords,
)
from oddbits.core.result import Result
from oddbits.core.space import Array
from oddbits.inputs import (
    attach_index,
    convert_input,
    convert_labeled_input,
    get_feature_names,
    reject_bare_string,
)
from oddbits.io.fork import retry_after_fork
from oddbits.io.remote import download_arguments
from oddbits.numerics.ranking import auroc
from oddbits.numerics.resampling import resize_map
from oddbits.pipeline import (
    DetectorConfig,
    FittedDetector,
    fit_detector,
    recalibrate,
    score_all,
    score_stream,
)
from oddbits.pipeline.feedback.inputs import Feedback
from oddbits.pipeline.fitted import MAX_SCORE
from oddbits.pipeline.parameters import build_fit_arguments
from oddbits.pipeline.recalibration import RefitRequiredError

type FilePath = str | os.PathLike[str]


def _use_own_device[F: Callable[..., Any]](method: F) -> F:
    """Decorate a method of `Detector` to run its networks on `self.device`."""

    @wraps(method)
    def call_method(self: Detector, *arguments: Any, **keywords: Any) -> Any:
        with use_device(self.device):
            return method(self, *arguments, **keywords)

    return cast(F, call_method)


def _download_urls[F: Callable[..., Any]](method: F) -> F:
    """Decorate a method of `Detector` to take URLs as data, and the fields of `QueryOptions`."""

    @wraps(method)
    def call_method(self: Detector, *arguments: Any, **keywords: Any) -> Any:
        kind = None if method.__name__ in ("fit", "audit") else self._fitted.kind
        with download_arguments(arguments, keywords, kind) as (positional, named):
            return method(self, *positional, **named)

    return cast(F, call_method)


class Detector(OutlierMixin, BaseEstimator):
    """Is fitted on trusted data, then flags samples that are unlike it.

    Data is a path, an array, a data frame, or a list of strings, paths or PIL images. The arguments
    apply to `fit` and `audit`. The methods that take new data accept read options such as `id`,
    `dates`, `decimal`, `encoding` and `mate` as keywords, which apply to that call only.

    Data can also be a URL: an object, prefix or glob in `s3://`, or a database or Prometheus server
    with the keyword `query`. Prometheus also takes `start`, `end` and `step`. No model stores them.

    Args:
        kind: `image`, `table`, `series`, `embedding`, `text`, `log` or `dna`. `auto` detects any
            but `series`, and takes a 2-D array as a table.
        model: A model name from `oddbits list`, a `Model`, or an external trained density.
        method: A method name from `oddbits list`.
        alpha: The significance level: the expected fraction of inliers that are flagged.
        random_state: The seed. One seed gives one model.
        options: Options of the model and the method, by name.
        general: A general dataset of the same kind, for the `general-ratio` method.
        steps: The number of training steps of a neural model.
        seconds: The training time limit of each neural model.
        checkpoints: A directory from which interrupted training resumes.
        device: Where networks run in every call: `cpu`, `cuda`, `cuda:1`, or `auto` for a GPU if
            there is one. It is not saved.
        ignore: Table columns to exclude from the model.
        types: Column types by column name, which override the inferred types.
        id: The column that identifies each row in the results.
        column: The column of a table that holds the text or vectors.
        group: A column, or `folder` for images, whose equal values stay in one calibration fold.
        time: A column that orders the samples in time, `order` for the input order, or `none` if
            they have no order.
        segment: A column, a list of columns, a field of a log, or `directory` for images. The
            false-alarm rate then holds for each of its values, such as each host or country.
        batch: The column that labels the batches that `drift` compares, `file` for one batch per
            file, or `none`. By default it is detected.
        session: For a log, a regular expression or a field name that gives each record's session
            id. Each session is then one sample.
        size: The longer side of the model's images, in pixels. Above 256, it is the size at which
            the patches of photos are scored.
        mask: A path, PIL image or array that is white where photos are inspected.
        sample: The maximum number of training samples, drawn uniformly.
        dates: The order of day and month in ambiguous dates.
        decimal: The decimal separator.
        separator: The field separator of a delimited text file.
        sheet: The sheet of a workbook.
        encoding: The encoding of text files.

    Examples:
        >>> rows = np.random.default_rng(0).normal(size=(300, 3))
        >>> Detector().fit(rows).assess([[0, 0, 0], [0, 9, 0]]).flagged
        array([False,  True])
    """

    def __init__(
        self,
        kind: str = "auto",
        model: Any = "auto",
        method: str = "auto",
        alpha: float = 0.01,
        random_state: int | np.random.RandomState | None = 0,
        *,
        options: Mapping[str, Any] | None = None,
        general: Any = None,
        steps: int | None = None,
        seconds: float | None = None,
        checkpoints: FilePath | None = None,
        device: str = "auto",
        ignore: Sequence[str] | None = (),
        types: Mapping[str, str] | None = None,
        id: str | None = None,
        column: str | None = None,
        group: str | None = None,
        time: str | None = None,
        segment: str | Sequence[str] | None = None,
        batch: str | None = None,
        session: str | None = None,
        size: int | None = None,
        mask: Any = None,
        sample: int | None = None,
        dates: DateOrder | None = None,
        decimal: Literal[".", ","] | None = None,
        separator: str | None = None,
        sheet: str | None = None,
        encoding: str | None = None,
    ) -> None:
        self.kind = kind
        self.model = model
        self.method = method
        self.alpha = alpha
        self.random_state = random_state
        self.options = options
        self.general = general
        self.steps = steps
        self.seconds = seconds
        self.checkpoints = checkpoints
        self.device = device
        self.__dict__.update(
            {name: value for name, value in locals().items() if name in OPTION_NAMES}
        )

    @retry_after_fork
    @_use_own_device
    @_download_urls
    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        outliers: Any = None,
        inliers: Any = None,
        feedback: FilePath | None = None,
        mate: FilePath | None = None,
    ) -> Self:
        """Fit the models on trusted data, and calibrate the score on held-out parts of it.

        Args:
            X: The training data.
            y: Ignored.
            outliers: Known outliers, in any form that `assess` takes. Similar samples are then
                flagged more often. For a series, an excerpt with one incident, or a list of them.
            inliers: Flagged samples that a reviewer accepted. They and their close variants are no
                longer flagged.
            feedback: A feedback file, whose marks are added to `outliers` and `inliers`.
            mate: The second file of paired DNA reads.

        Warns:
            UserWarning: If there are too few samples to attain `alpha`.
        """
        data = convert_input(X, KINDS.get(self.kind))
        outliers, inliers = (
            convert_labeled_input(x, KINDS.get(self.kind)) for x in (outliers, inliers)
        )
        labeled = Feedback(outliers, inliers, feedback)
        self.fitted_ = fit_detector(data, *self._build_fit_arguments(mate), labeled)
        for attribute in ("n_features_in_", "feature_names_in_"):
            self.__dict__.pop(attribute, None)
        if len(getattr(data, "shape", ())) == 2:
            self.n_features_in_ = data.shape[1]
        if (feature_names := get_feature_names(data)) is not None:
            self.feature_names_in_ = feature_names
        self._warn_if_alpha_unattainable()
        return self

    @retry_after_fork
    @_use_own_device
    @_download_urls
    def calibrate(self, data: Any, **read_options: Any) -> Self:
        """Replace the calibration set without retraining.

        Args:
            data: Trusted data that was not passed to `fit`.
            **read_options: How to read `data`.

        Warns:
            UserWarning: If gross faults would pass afterward. The detector is then unchanged, and
                needs a refit on data that includes `data`.
        """
        data, options = self._prepare_input(data, read_options, (*SAMPLING_OPTION_NAMES, "batch"))
        try:
            self.fitted_ = recalibrate(self._fitted, data, options)
        except RefitRequiredError as error:
            warnings.warn(str(error), stacklevel=4)
        self._warn_if_alpha_unattainable()
        return self

    @retry_after_fork
    @_use_own_device
    @_download_urls
    def assess(
        self,
        data: Any,
        alpha: float | None = None,
        *,
        fdr: float | None = None,
        confidence: float | None = None,
        **read_options: Any,
    ) -> Result:
        """Score each sample, flag the anomalous ones, and give a reason for each flag.

        Args:
            data: The samples to score.
            alpha: The significance level for this call.
            fdr: Instead of `alpha`, a bound on the expected fraction of flags that are false.
            confidence: The probability with which the rate holds for this particular fit. Without
                it, the rate holds on average over fits.
            **read_options: How to read `data`.

        Returns:
            One entry for each sample, in input order.

        Raises:
            OddbitsError: If the data is invalid, or the rate needs more calibration samples.
        """
        reject_bare_string(data, self._fitted.kind)
        rule = DecisionRule.build(self._fitted.calibration, self.alpha, alpha, fdr, confidence)
        stream = score_stream(
            self._fitted, *self._prepare_input(data, read_options), rule.threshold
        )
        result = Result.concatenate(list(rule.apply(result for result, _ in stream)))
        warn_of_segment_changes(self._fitted.segmentation, result)
        return attach_index(result, data, self._fitted.kind)

    @retry_after_fork
    @_use_own_device
    @_download_urls
    def localize(self, images: Any, **read_options: Any) -> Array | list[Array]:
        """Return a `float32` H×W anomaly map for each image, at the image's own size.

        For photos, 95% of the trusted images stay below 1 everywhere. For other images, a map
        holds the smoothed code length of each pixel, in bits.

        Args:
            images: The images to map.
            **read_options: How to read `images`.

        Returns:
            An N×H×W array if `images` is an array of pixels, and otherwise a list. An unreadable
            image has an empty map in a list, and NaN in an array.

        Raises:
            OddbitsError: If the detector is not for images, or its model gives no maps.
        """
        data, options = self._prepare_input(images, read_options)
        stream = score_stream(self._fitted, data, options, alpha=0, localize=True)
        maps = [
            resize_map(item.values, item.shape) if item else np.zeros((0, 0), np.float32)
            for _, chunk_maps in stream
            for item in chunk_maps
        ]
        if not isinstance(data, np.ndarray) or data.dtype == object:
            return maps
        missing = np.full_like(max(maps, key=np.size), np.nan)
        return np.array([values if values.size else missing for values in maps])

    @retry_after_fork
    @_use_own_device
    @_download_urls
    def drift(self, data: Any, level: float = DEFAULT_LEVEL, **read_options: Any) -> Drift:
        """Test whether a batch has shifted, and report the size and location of the shift.

        Args:
            data: The batch.
            level: The significance level of the test.
            **read_options: How to read `data`.
        """
        reject_bare_string(data, self._fitted.kind)
        data, options = self._prepare_input(data, read_options, ("batch", "seed", "stream_state"))
        return detect_drift(self._fitted_with_alpha, data, options, level, TOP_SAMPLE_COUNT)

    @_use_own_device
    def monitor(
        self, run_length: int = 1000, *, adaptive: bool = False, state: FilePath | None = None
    ) -> Monitor:
        """Return a monitor whose `update` takes a stream in parts and returns its alarms.

        Args:
            run_length: A lower bound on the mean number of inliers between false alarms.
            adaptive: Whether the threshold follows slow drift, so that only fast changes alarm.
            state: A file that `Monitor.save` wrote. If it exists, the monitor resumes from it.
        """
        # The copy keeps the monitor on this fit if the detector is fitted again.
        prepare_input = copy(self)._prepare_samples
        monitor = create_monitor(self._fitted_with_alpha, run_length, adaptive, prepare_input)
        if state is not None:
            monitor.restore(state)
        return monitor

    @retry_after_fork
    @_use_own_device
    @_download_urls
    def audit(self, data: Any, top: int | None = None, *, mate: FilePath | None = None) -> Audit:
        """Rank the samples of an uncleaned dataset by cross-fitting. The detector is not modified.

        Args:
            data: The dataset, which may contain outliers.
            top: The number of samples to flag and explain; by default 1%, and at least ten.
            mate: The second file of paired DNA reads.
        """
        return audit_dataset(convert_input(data), *self._build_fit_arguments(mate), top)

    @retry_after_fork
    @_use_own_device
    @_download_urls
    def tally(self, data: Any, alpha: float | None = None, **read_options: Any) -> ScoreSummary:
        """Count the flags and keep the highest-scoring samples, in constant memory.

        Args:
            data: The samples to score.
            alpha: The significance level for this call.
            **read_options: How to read `data`.
        """
        fitted = self._fitted_with_alpha
        reject_bare_string(data, fitted.kind)
        data, options = self._prepare_input(data, read_options)
        return ScoreSummary.compute(fitted, data, options, fitted.resolve_alpha(alpha))

    @retry_after_fork
    @_use_own_device
    @_download_urls
    def diagnose(self, data: Any, *, steps: int | None = None, **read_options: Any) -> Diagnosis:
        """Decompose the code length of `data` into entropy and KL divergence.

        Args:
            data: The samples to compare with the calibration samples.
            steps: The training steps of the neural model that is fitted on `data`, for images.
            **read_options: How to read `data`.
        """
        data, options = self._prepare_input(data, read_options, SAMPLING_OPTION_NAMES)
        return diagnose_dataset(self._fitted, data, options, steps)

    @retry_after_fork
    @_use_own_device
    @_download_urls
    def check(self, data: Any, alpha: float | None = None, **read_options: Any) -> CheckResult:
        """Measure the false-alarm rate, and find the corruptions that go undetected.

        Args:
            data: Trusted data that was not passed to `fit`.
            alpha: The significance level for this call.
            **read_options: How to read `data`.
        """
        alpha = self._fitted_with_alpha.resolve_alpha(alpha)
        data, options = self._prepare_input(data, read_options, SAMPLING_OPTION_NAMES)
        return check_detector(self._fitted, data, options, alpha)

    def summary(self) -> FitSummary:
        """Return how the training data was interpreted and how the detector was calibrated."""
        return FitSummary(self._fitted_with_alpha)

    def save(self, path: FilePath) -> None:
        """Write a model file atomically. The current `alpha` becomes its default."""
        store.save(self._fitted_with_alpha, path)

    @retry_after_fork
    @_use_own_device
    @_download_urls
    def score_samples(self, X: Any) -> Array:
        """Return N scores that are larger for inliers: the negative of `assess(X).score`.

        If samples of different lengths have their own thresholds, each is shifted to `offset_`.
        """
        reject_bare_string(X, self._fitted.kind)
        # No p-value is 0, so no explanation is computed.
        result = score_all(self._fitted, *self._prepare_input(X, {}), alpha=0)
        calibration = self._fitted.calibration
        thresholds = calibration.compute_thresholds(self.alpha)
        shifts = (thresholds - thresholds[0])[calibration.find_strata(result.size)]
        return np.nan_to_num(shifts - result.score, nan=-MAX_SCORE)

    @property
    def offset_(self) -> float:
        """The value of `score_samples` below which a sample is flagged."""
        return -float(self._fitted.calibration.compute_thresholds(self.alpha)[0])

    def decision_function(self, X: Any) -> Array:
        """Return `score_samples(X) - offset_`, which is negative for flagged samples.

        It is also negative for the rows of a series that `predict` passes after adaptation.
        """
        return self.score_samples(X) - self.offset_

    @_download_urls
    def predict(self, X: Any) -> Array:
        """Return +1 for each inlier and −1 for each flagged sample."""
        reject_bare_string(X, self._fitted.kind)
        result = score_all(self._fitted, *self._prepare_input(X, {}), alpha=0)
        return np.where(result.p_value > self._fitted.calibration.clip_alpha(self.alpha), 1, -1)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "fitted_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.three_d_array = True
        tags.input_tags.categorical = tags.input_tags.string = True
        return tags

    @property
    def _fitted(self) -> FittedDetector:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        return self.fitted_

    @property
    def _fitted_with_alpha(self) -> FittedDetector:
        return replace(self._fitted, alpha=validate_probability("alpha", self.alpha))

    def _build_fit_arguments(self, mate: FilePath | None) -> tuple[DetectorConfig, ReadOptions]:
        validate_probability("alpha", self.alpha)
        seed = self.random_state
        if not isinstance(seed, Integral):
            seed = check_random_state(seed).randint(2**31)
        return build_fit_arguments(vars(self) | {"random_state": seed, "mate": mate})

    def _warn_if_alpha_unattainable(self) -> None:
        fitted = self._fitted_with_alpha
        if (alpha := fitted.resolve_alpha()) > self.alpha:
            warnings.warn(describe_alpha(fitted, alpha), stacklevel=5)

    def _build_read_options(
        self, values: Mapping[str, Any], further_names: Sequence[str] = ()
    ) -> ReadOptions:
        """Use only what a model file stores, so that a reloaded detector behaves identically."""
        validate_keywords(values, further_names)
        return ReadOptions.from_values({"seed": self._fitted.seed, **values})

    def _prepare_samples(self, data: Any, values: Mapping[str, Any]) -> tuple[Any, ReadOptions]:
        reject_bare_string(data, self._fitted.kind)
        return self._prepare_input(data, values)

    def _prepare_input(
        self, data: Any, values: Mapping[str, Any], further_names: Sequence[str] = ("stream_state",)
    ) -> tuple[Any, ReadOptions]:
        data = convert_input(data, self._fitted.kind)
        expected_count = getattr(self, "n_features_in_", None)
        is_matrix = isinstance(data, np.ndarray) and data.ndim == 2
        is_positional = not hasattr(self, "feature_names_in_")  # The kind matches named columns.
        if is_matrix and is_positional and expected_count not in (None, data.shape[1]):
            raise OddbitsError(
                f"X has {data.shape[1]} features, but Detector is expecting {expected_count} "
                "features as input"
            )
        return data, self._build_read_options(values, further_names)


def load(path: FilePath, device: str = "auto") -> Detector:
    """Load a detector from a model file of any released format. No code in the file is run.

    It has the parameters of its fit, so `load(path).fit(data)` refits it on other data.

    Args:
        path: The model file.
        device: Where its networks run, as in `Detector`.

    Raises:
        OddbitsError: If the file is damaged, or has a later format.
    """
    fitted = store.load(path)
    detector = Detector(**fitted.get_parameters(), device=device)
    detector.fitted_ = fitted
    return detector


def compare(
    trusted: Any,
    normal: Any,
    *foreign: Any,
    models: Sequence[Any] = (),
    methods: Sequence[MethodSpec] = (),
    tested: int = MAX_TEST_COUNT,
    **settings: Any,
) -> Comparison:
    """Rank models and methods by how well they separate outliers from inliers.

    Args:
        trusted: The training data. Each model is fitted on it once.
        normal: Inliers that are not in `trusted`.
        *foreign: One or more sets of outliers.
        models: Model names or objects; by default, the kind's default model.
        methods: Method names, `all`, or pairs of a name and its options.
        tested: The maximum number of samples to score from each set.
        **settings: Arguments of `Detector`.
    """
    with (
        download_arguments([trusted, normal, *foreign], settings, None) as (datasets, settings),
        use_device(settings.get("device", "auto")),
    ):
        config, options = Detector(**settings)._build_fit_arguments(None)
        training_data, *test_sets = map(convert_input, datasets)
        return compare_methods(training_data, test_sets, config, options, models, methods, tested)


def auroc_scorer(estimator: Any, X: Any, y: Any) -> float:
    """Return the AUROC for labels `y` in which 1 marks outliers. Pass it as `scoring=`.

    `scoring="roc_auc"` gives one minus this value, since `score_samples` is larger for inliers.
    """
    labels, scores = np.asarray(y), -estimator.score_samples(X)
    if not np.isin(labels, (0, 1)).all():
        raise OddbitsError("labels must be 1 for outliers and 0 for inliers")
    return auroc(scores[labels == 0], scores[labels == 1])
