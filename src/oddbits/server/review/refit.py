"""The refit with the feedback file, which runs in a thread while the page polls its progress."""

import re
import threading
from contextvars import copy_context
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from typing import Any, Literal

from oddbits.analysis.diff import ModelDiff, diff_detectors
from oddbits.core.errors import OddbitsError
from oddbits.core.options import ReadOptions
from oddbits.core.progress import ProgressReporter, use_reporter
from oddbits.pipeline import FittedDetector, fit_detector
from oddbits.pipeline.feedback.inputs import Feedback
from oddbits.pipeline.parameters import build_fit_arguments
from oddbits.server.scorer import logger
from oddbits.store import save


@dataclass
class Refit(ProgressReporter):
    """Repeats the fit of `fitted` on `training_data`, and compares both models on `data`."""

    fitted: FittedDetector
    model_path: Path
    training_data: Any
    feedback_path: Path
    data: Any
    options: ReadOptions
    alpha: float | None = None
    state: Literal["idle", "running", "done", "failed"] = "idle"
    progress: tuple[str, int, int | None] = ("", 0, None)
    warnings: list[str] = field(default_factory=list)
    error: str = ""
    output_path: Path | None = None
    diff: ModelDiff | None = None

    def start(self) -> None:
        """Start the thread, unless it is running. It does not delay the exit of the process."""
        if self.state != "running":
            self.state, self.progress, self.warnings = "running", ("reading", 0, None), []
            self.output_path = None
            threading.Thread(target=self._run, daemon=True, context=copy_context()).start()

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)

    def report_progress(self, task: str, completed: int, total: int | None = None) -> None:
        self.progress = task, completed, total

    def _run(self) -> None:
        try:
            with use_reporter(self):
                arguments = build_fit_arguments(self.fitted.get_parameters())
                fitted = fit_detector(
                    self.training_data, *arguments, Feedback(path=self.feedback_path)
                )
                fitted = replace(fitted, alpha=self.fitted.alpha)
                self.output_path = save_under_new_name(fitted, self.model_path)
                logger.info("Saved %s.", self.output_path)
                self.diff = diff_detectors(self.fitted, fitted, self.data, self.options, self.alpha)
        except Exception as error:  # The page must leave the running state after any failure.
            if not isinstance(error, OddbitsError | OSError):
                logger.exception("The refit failed.")
            self.error, self.state = str(error) or type(error).__name__, "failed"
        else:
            self.state = "done"


def save_under_new_name(fitted: FittedDetector, model_path: Path) -> Path:
    """Save as the first of `STEM-v2.SUFFIX`, `STEM-v3.SUFFIX` and so on that does not exist."""
    match = re.fullmatch(r"(.*)-v(\d{1,6})", model_path.stem)
    stem, version = (match[1], int(match[2])) if match else (model_path.stem, 1)
    for number in count(version + 1):
        try:  # Exclusive creation reserves the name against other processes.
            (path := model_path.with_stem(f"{stem}-v{number}")).touch(exist_ok=False)
        except FileExistsError:
            continue
        break
    try:
        save(fitted, path)
    except BaseException:
        path.unlink()
        raise
    return path
