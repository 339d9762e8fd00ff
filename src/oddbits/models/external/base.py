"""The conversion of batches to the input format of a user's model."""

__lazy_modules__ = ["oddbits.models.external.torch_adapter"]

import math
from abc import abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np

from oddbits.core.errors import OddbitsError
from oddbits.core.model import Model, Training
from oddbits.core.score import concatenate_evidence
from oddbits.core.space import UNSEEN_CATEGORY, Array, Batch, Space
from oddbits.core.stored import learned
from oddbits.models.external.torch_adapter import call_with_tensors
from oddbits.numerics.gram import of_layers

MIN_LOG_PROB = -1e30
"""The log-probability of a sample that the model cannot accept or gives no finite value."""
BLOCK_VALUE_COUNT = 2**17

type Function = Callable[[Any], Any]


@dataclass(eq=False)
class ExternalModel(Model, register=False):
    """Passes samples to a trained object in the format that its library expects."""

    name = "own"
    forms = ("image", "table", "sequence")
    quick = True
    max_image_size = 256
    is_trained = False

    thing: Any
    """The trained object or function."""
    _: KW_ONLY
    layers: Sequence[str] = ()
    """The names in a torch module's `named_modules()` whose outputs the gram method reads."""
    scale: tuple[float, float] | None = None
    """The pixel values of black and white. The default is (0, 1) for torch, otherwise (0, 255)."""
    rgb: bool = False
    """Whether to repeat a grey image's channel three times."""
    tensors: bool = False
    """Whether a plain function takes torch tensors."""
    missing: bool = False
    """Whether the model accepts rows with NaN. If not, such rows are flagged without a call."""
    decode: Function = learned()
    space: Space = learned()
    placeholder: Batch = learned()
    """A training sample that replaces each invalid row in the model's input."""

    @abstractmethod
    def evaluate_block(self, batch: Batch, names: Collection[str]) -> dict[str, Array]:
        """Compute the named statistics of a small batch of valid samples."""

    def fit(self, batch: Batch, space: Space, training: Training) -> Self:
        fitted = replace(self, space=space, placeholder=batch[:1], decode=training.decode)
        if invalid_count := np.sum(fitted._find_invalid_rows(batch)):
            raise OddbitsError(
                f"{invalid_count:,} training rows have a missing or infinite cell; remove them, or "
                "wrap the model with missing=True if it accepts NaN"
            )
        try:  # Report an incompatible model before any other model is trained.
            fitted.evaluate_block(batch[:2], self.gives(space.form))
        except OddbitsError:
            raise
        except Exception as error:
            inputs = "tensors" if self._takes_tensors else "no tensors (see Density's `tensors`)"
            raise OddbitsError(
                f"the model, given {inputs}, failed on {space.form} samples of shape "
                f"{space.shape}: {error!r}; docs/guides/own-model.md describes the input formats"
            ) from error
        return fitted

    def statistics(self, batch: Batch, names: Collection[str]) -> dict[str, Array]:
        if (is_invalid := self._find_invalid_rows(batch)).any():
            batch = np.where(is_invalid[:, None], self.placeholder, batch)
        size = math.ceil(BLOCK_VALUE_COUNT / self.space.dimensions(batch).max())
        blocks = (batch[start : start + size] for start in range(0, len(batch), size))
        statistics = concatenate_evidence([self.evaluate_block(block, names) for block in blocks])
        for name, values in statistics.items():
            values[is_invalid] = MIN_LOG_PROB if name == "log_prob" else np.nan
        return statistics

    def call_function(
        self, function: Function, batch: Batch, with_gram: bool = False
    ) -> tuple[Array, dict[str, Array]]:
        """Return the float64 output of `function`, and the `gram` statistic if requested."""
        if not self._takes_tensors:
            if self.layers:
                raise OddbitsError("layers requires a torch module, and this model is not one")
            return np.array(function(self._to_array_inputs(batch)), np.float64), {}
        output, activations = call_with_tensors(
            function, self._owner, self._to_torch_inputs(batch), self.layers if with_gram else ()
        )
        statistics = {"gram": of_layers(activations).astype(np.float32)} if activations else {}
        return output.astype(np.float64), statistics

    @property
    def _owner(self) -> Any:
        """`thing`, or its instance if it is a bound method."""
        return getattr(self.thing, "__self__", self.thing)

    @property
    def _takes_tensors(self) -> bool:
        return self.tensors or is_from_library(self._owner, "torch")

    @property
    def _pixel_range(self) -> tuple[float, float]:
        return self.scale or ((0, 1) if self._takes_tensors else (0, 255))

    def _find_invalid_rows(self, batch: Batch) -> Array:
        """Test the decoded cells, since a placeholder such as 99999 is encoded with NaN."""
        is_invalid = np.zeros(len(batch), bool)
        if self.space.form == "table" and len(rows := np.flatnonzero(~np.isfinite(batch).all(1))):
            cells = np.asarray(self.decode(batch[rows]), object)
            is_missing = np.equal(cells, np.array(None)) | (cells != cells)
            is_rejected = (cells == np.inf) | (cells == UNSEEN_CATEGORY)
            is_invalid[rows] = (is_rejected if self.missing else is_rejected | is_missing).any(1)
        return is_invalid

    def _scale_pixels(self, batch: Batch) -> Array:
        black, white = self._pixel_range
        pixels = batch.repeat(3 // batch.shape[3] if self.rgb else 1, 3)
        return pixels if (black, white) == (0, 255) else black + pixels / 255 * (white - black)

    def _to_torch_inputs(self, batch: Batch) -> Any:
        if self.space.form == "image":
            return np.ascontiguousarray(self._scale_pixels(batch).transpose(0, 3, 1, 2))
        samples = self.decode(batch)
        try:
            return np.array(samples, np.float64) if self.space.form == "table" else samples
        except (TypeError, ValueError) as error:
            raise OddbitsError(
                "a torch model accepts only numeric columns; pass the others to `ignore`"
            ) from error

    def _to_array_inputs(self, batch: Batch) -> Any:
        """Convert `batch` to the conventions of NumPy, pandas or scikit-learn."""
        is_estimator = is_from_library(self._owner, "sklearn")
        if self.space.form == "image":
            pixels = self._scale_pixels(batch)
            if is_estimator:
                return pixels.reshape(len(batch), -1)
            return pixels[..., 0] if pixels.shape[3] == 1 else pixels
        samples = self.decode(batch.copy())
        if not (is_estimator and hasattr(samples, "columns")):
            return samples
        if (columns := getattr(self._owner, "feature_names_in_", None)) is None:
            return samples.to_numpy()
        if missing_columns := [column for column in columns if column not in samples]:
            raise OddbitsError(
                f"the model requires column {missing_columns[0]!r}, which is not a modeled column"
            )
        return samples[list(columns)]


def is_from_library(value: Any, library: str) -> bool:
    """Return whether a base class of `value` is defined in `library`, without importing it."""
    return any(base.__module__.partition(".")[0] == library for base in type(value).__mro__)
