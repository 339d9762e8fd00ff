"""Training and evaluation of the models that a score reads."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from oddbits.calibration.splits import Split
from oddbits.core.keys import ModelKey, StatisticKey, group_by_model
from oddbits.core.kind import Kind, TrainingSet
from oddbits.core.model import FineTuningConfig, Model, Training
from oddbits.core.progress import report_progress
from oddbits.core.score import Evidence, concatenate_evidence
from oddbits.core.space import Batch

CHUNK_SIZE = 1_000

type Models = dict[str, Model]
"""Models by the string form of their `ModelKey`."""


@dataclass
class Trainer:
    """Fits models on a batch. A model of the general dataset is fitted once and then reused."""

    kind: Kind
    training: Training
    general_batch: Batch | None = None
    seconds: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    """The total CPU time spent on each model."""
    _general_models: Models = field(default_factory=dict)

    def fit_models(self, models: Models, batch: Batch) -> Models:
        """Return fitted copies of `models`, each trained as the role in its key specifies."""
        general_batch = batch if self.general_batch is None else self.general_batch
        keys = {model_key: ModelKey.parse(model_key) for model_key in models}
        for model_key, key in keys.items():
            if key.role == "general" and model_key not in self._general_models:
                self._general_models[model_key] = self._fit_model(
                    key, models[model_key], general_batch
                )
        return {
            model_key: self._general_models.get(model_key)
            or self._fit_model(key, models[model_key], batch)
            for model_key, key in keys.items()
        }

    def cross_fit_model(
        self, model_key: str, model: Model, training_set: TrainingSet, splits: Sequence[Split]
    ) -> tuple[Model, Evidence]:
        """Call `Model.cross_fit`. Return the statistics of all splits, keyed as evidence."""
        start_time = time.process_time()
        batch = self.kind.prepare_batch(training_set.batch, model)
        training = replace(self.training, task=f"training {model_key}")
        fitted, parts = model.cross_fit(batch, training_set.groups, splits, training)
        self.seconds[model_key] += time.process_time() - start_time
        statistics = concatenate_evidence(parts)
        return fitted, {f"{model_key}.{name}": values for name, values in statistics.items()}

    def _fit_model(self, key: ModelKey, model: Model, batch: Batch) -> Model:
        training = replace(self.training, task=f"training {key}", decode=self.kind.decode)
        if key.role == "background":
            rate, _, penalty = key.argument.partition(",")
            mutate = partial(self.kind.mutate, rate=float(rate))
            training = replace(training, perturb=mutate, penalty=float(penalty or 0))
        elif key.role == "tuned" and self.general_batch is not None:
            general_model = self._general_models[str(ModelKey(key.name, "general"))]
            fine_tuning = FineTuningConfig(general_model, self.general_batch, float(key.argument))
            training = replace(training, fine_tuning=fine_tuning)
        elif key.role.isdigit():
            seed = training.seed + 1_000_003 * int(key.role)
            training = replace(training, seed=seed, is_ensemble_member=True)
            if model.quick:  # A deterministic fit differs between members only by its subsample.
                order = np.random.default_rng(training.seed).permutation(len(batch))
                batch = batch[np.sort(order[: max(len(batch) // 2, 4)])]
        start_time = time.process_time()
        fitted = model.fit(self.kind.prepare_batch(batch, model), self.kind.space, training)
        self.seconds[str(key)] += time.process_time() - start_time
        return fitted


def compute_evidence(models: Models, kind: Kind, batch: Batch, keys: Iterable[str]) -> Evidence:
    """Compute the statistics named by `keys`, with one call to each model."""
    evidence = {"dimensions": kind.space.dimensions(batch)}
    for model_key, names in group_by_model(keys).items():
        model = models[str(model_key)]
        statistics = model.statistics(kind.prepare_batch(batch, model), names)
        evidence |= {str(StatisticKey(model_key, name)): statistics[name] for name in names}
    return evidence


def map_chunks(function: Callable[[Batch], Evidence], batch: Batch, task: str) -> Evidence:
    """Compute `function(batch)` in chunks, to bound memory and to report progress as `task`."""
    parts = []
    for start in range(0, len(batch), CHUNK_SIZE):
        parts.append(function(batch[start : start + CHUNK_SIZE]))
        report_progress(task, min(start + CHUNK_SIZE, len(batch)), len(batch))
    return concatenate_evidence(parts)
