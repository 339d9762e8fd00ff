"""Triggers for a rise of the scores, against the calibration or against a moving window."""

import math
from copy import copy
from dataclasses import replace

import numpy as np

from oddbits.analysis.monitor.incidents import Trigger
from oddbits.analysis.monitor.state import StreamState
from oddbits.calibration.conformal import compute_tie_tolerance
from oddbits.calibration.limits import count_runs
from oddbits.calibration.sequential import SequentialTest, estimate_block_length
from oddbits.core.result import Result
from oddbits.core.space import Array
from oddbits.pipeline import FittedDetector

MIN_QUIET_LENGTH = 20
"""The smallest number of samples without evidence of a change after which the change has ended."""
MIN_WINDOW_LENGTH = 1_000
WINDOW_FLAG_COUNT = 5
"""An adaptive window is long enough to hold this many flags."""
WINDOW_STEP = 100
"""The number of samples between updates of the adaptive threshold."""
WINDOW_LAG_SHIFT = 0.15
"""The standard deviations by which drifting scores may exceed the window, which lags behind."""
FLEET_BLOCK_LENGTH = 128.0
"""The calibration rows of a fleet are too far apart to show their dependence. This length also
covers the error of each series' calibration, which persists."""


class ScoreTest:
    """Applies the sequential test to the stream that `create_stream` selects."""

    state: StreamState

    def __init__(self, fitted: FittedDetector, run_length: int, adaptive: bool) -> None:
        self._fitted, self._run_length, self._alpha = fitted, run_length, fitted.resolve_alpha()
        self._window_length = max(MIN_WINDOW_LENGTH, math.ceil(WINDOW_FLAG_COUNT / self._alpha))
        self._min_block_length, scores = 1.0, fitted.calibration_statistics["score"]
        if fitted.calibration.scheme == "forward" or fitted.kind.is_stateful:
            ranks = np.sort(scores).searchsorted(scores).astype(np.float64)
            self._min_block_length = estimate_block_length(ranks)
        if fitted.kind.segment_timeouts:
            self._min_block_length = max(self._min_block_length, FLEET_BLOCK_LENGTH)
        self._initial_window: list[list[float]] = []
        if adaptive:
            rng, strata = np.random.default_rng(fitted.seed), fitted.calibration.strata
            self._initial_window = [
                rng.permutation(s)[: self._window_length].tolist() for s in strata
            ]
        self.sequential = self._initial_test = self._build_test(self._initial_window)

    def create_stream(self, state: StreamState | None) -> ScoreTest:
        """Return the test of a new stream, or of one that resumes from `state`."""
        test, initial = copy(self), self._initial_test
        test.sequential = self._build_test(state.window) if state and state.window else initial
        window = list(map(list, self._initial_window))
        test.state = state or StreamState(initial.create_state(), window=window)
        return test

    def find_triggers(self, result: Result) -> tuple[Result, list[tuple[int, Trigger]]]:
        """Add the next samples. Return their final result, and each trigger with its index."""
        test_state, is_adaptive = self.state.test, bool(self.state.window)
        first_index, parts, triggers = test_state.sample_count, [], []
        scores = self._compute_tested_scores(result)
        while (offset := test_state.sample_count - first_index) < len(result):
            step = WINDOW_STEP - test_state.sample_count % WINDOW_STEP
            rows = slice(offset, offset + step if is_adaptive else None)
            detections = self.sequential.update_state(test_state, scores[rows], result.size[rows])
            triggers += [
                (index, Trigger(start, max(2 * (index - start + 1), MIN_QUIET_LENGTH)))
                for index, start in detections
            ]
            parts.append(self._adapt_threshold(result[rows]) if is_adaptive else result)
        return Result.concatenate(parts), triggers

    def _build_test(self, window: list[list[float]]) -> SequentialTest:
        calibration, shift = self._fitted.calibration, WINDOW_LAG_SHIFT if window else 0
        if window:
            calibration = replace(calibration, strata=list(map(np.sort, window)))
        seed = self._fitted.seed
        return SequentialTest(calibration, self._run_length, seed, self._min_block_length, shift)

    def _compute_tested_scores(self, result: Result) -> Array:
        """Return the scores, lowered where the kind follows its stream and has no flag.

        Such a score is never extreme. It follows the adapted p-value only from a new baseline until
        it is typical again, so that a change too gradual for a flag still raises an alarm.
        """
        if result.is_baseline is None:
            return result.score
        calibration, state, scores = self._fitted.calibration, self.state, result.score.copy()
        p_values = calibration.compute_p_values(scores, result.size)
        baseline_ages = count_runs(~result.is_baseline, 0 if state.is_adapted else 1)
        typical_ages = count_runs(~(p_values >= 0.5), 1 if state.is_adapted else 0)
        is_adapted = baseline_ages <= typical_ages
        state.is_adapted = bool(is_adapted[-1])
        is_raised = (result.p_value > p_values) & ~result.flagged
        strata = np.where(is_raised, calibration.find_strata(result.size), -1)
        for index, stratum in enumerate(calibration.strata):
            rows = strata == index
            fractions = 1 - np.where(is_adapted[rows], result.p_value[rows], 0)
            limits = stratum[(fractions * (len(stratum) - 1)).astype(np.int64)]
            scores[rows] = np.minimum(scores[rows], limits)
        return scores

    def _adapt_threshold(self, result: Result) -> Result:
        """Keep only the flags that are also extreme in the window, then advance the window."""
        window_p_values = self.sequential.calibration.compute_p_values(result.score, result.size)
        p_value = np.maximum(result.p_value, window_p_values)
        flagged, state = ~(p_value > self._alpha), self.state
        readable = result[result.status != "error"]
        state.pending += zip(readable.score.tolist(), readable.size.tolist(), strict=True)
        if state.test.sample_count % WINDOW_STEP == 0:
            scores, sizes = np.reshape(state.pending, (-1, 2)).T
            strata = self._fitted.calibration.find_strata(sizes)
            for index, window in enumerate(state.window):
                added = (scores + compute_tie_tolerance(scores))[strata == index].tolist()
                window[:] = [*window, *added][-self._window_length :]
            state.pending, self.sequential = [], self._build_test(state.window)
            state.test.bin_counts[:] = 0  # The window now holds these samples.
        return replace(result.clear_reasons(~flagged), p_value=p_value, flagged=flagged)
