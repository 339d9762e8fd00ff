"""Measure the first view and the marks of the review page in Chromium, which must be on PATH.

    python benchmarks/review.py DATA_DIRECTORY

The input is 100,000 flights, of which about 5,000 are flagged.
"""

import argparse
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import psutil
import uvicorn
from playwright.sync_api import sync_playwright

from oddbits import Detector
from oddbits.core.options import ReadOptions
from oddbits.io.feedback import FeedbackFile
from oddbits.server.listener import configure_server, open_listener
from oddbits.server.review.app import Review, create_app
from oddbits.server.review.flags import FlagList, score_with_previews
from oddbits.server.settings import Settings

TRAINING_COUNT, SCORED_COUNT, FAULT_COUNT, MARK_COUNT = 4_000, 100_000, 4_200, 100
STARTUP_MILLISECONDS = 8_000
KEY_SCRIPT = """([key, shiftKey]) => new Promise((resolve) => {
  const options = {childList: true};
  const observer = new MutationObserver(() => {
    observer.disconnect();
    resolve();
  });
  observer.observe(document.getElementById("progress"), options);
  dispatchEvent(new KeyboardEvent("keydown", {key, shiftKey}));
})"""
"""Presses a key, and waits until the page shows the saved mark."""


def write_input(data_directory: Path, path: Path) -> Detector:
    """Write flights with faults in their numbers, and return a detector of other flights."""
    flights = pd.read_csv(data_directory / "csv/flights.csv.gz").sample(frac=1, random_state=0)
    rows = flights[TRAINING_COUNT:][:SCORED_COUNT].reset_index(drop=True)
    columns = list(rows.select_dtypes("number"))
    for column, indices in zip(
        columns, np.arange(FAULT_COUNT).reshape(len(columns), -1), strict=True
    ):
        rows.loc[indices * (SCORED_COUNT // FAULT_COUNT), column] += 100_000
    rows.to_csv(path, index=False)
    return Detector().fit(flights[:TRAINING_COUNT])


@contextmanager
def measure(name: str, repeat_count: int = 1) -> Iterator[None]:
    """Print the mean wall time, and the CPU time of the server and the browser together."""

    def get_cpu_seconds() -> float:
        children = psutil.Process().children(recursive=True)
        browsers = (child for child in children if "chrom" in child.name())
        return time.process_time() + sum(sum(child.cpu_times()[:2]) for child in browsers)

    start_cpu, start_time = get_cpu_seconds(), time.perf_counter()
    yield
    durations = time.perf_counter() - start_time, get_cpu_seconds() - start_cpu
    wall, cpu = (1000 * duration / repeat_count for duration in durations)
    print(f"{name}: {wall:,.0f} ms of wall time, {cpu:,.0f} ms of CPU time")


def main(data_directory: Path, directory: Path) -> None:
    fitted = write_input(data_directory, path := directory / "flights.csv").fitted_
    result = score_with_previews(fitted, path, ReadOptions(), fitted.resolve_alpha())
    feedback, settings = FeedbackFile(directory / "feedback.jsonl"), Settings(path)
    with sync_playwright() as playwright, open_listener("127.0.0.1", 0) as listener:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.wait_for_timeout(STARTUP_MILLISECONDS)
        with measure("first view"):
            flag_list = FlagList.from_result(fitted, path, ReadOptions(), result)
            app = create_app(Review(fitted, path.name, flag_list, feedback), settings)
            server = uvicorn.Server(configure_server(app, settings))
            threading.Thread(target=server.run, args=[[listener]], daemon=True).start()
            page.goto(f"http://127.0.0.1:{listener.getsockname()[1]}")
            page.wait_for_selector("article[aria-current=true]")
        print(f"{len(result):,} rows, {len(flag_list.flags):,} flags")
        with measure("mark of one flag", MARK_COUNT):
            for _ in range(MARK_COUNT):
                page.evaluate(KEY_SCRIPT, ["r", False])
        group = max(flag_list.groups, key=lambda group: group.stop - group.start)
        page.click(f'[data-start="{group.start}"]')
        page.wait_for_selector(f'[data-index="{group.start}"]')
        with measure(f"mark of the largest group, of {group.stop - group.start:,} flags"):
            page.evaluate(KEY_SCRIPT, ["R", True])
        with measure("undo"):
            page.evaluate(KEY_SCRIPT, ["u", False])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Measure the review page.")
    parser.add_argument("data_directory", type=Path)
    with TemporaryDirectory() as temporary_directory:
        main(parser.parse_args().data_directory, Path(temporary_directory))
