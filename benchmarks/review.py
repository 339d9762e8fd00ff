"""Measure the first view and the marks of the review page in Chromium, which must be on PATH.

    python benchmarks/review.py DATA_DIRECTORY

The input is 100,000 flights, of which about 5,000 are flagged.
"""

import argparse
import shutil
import threading
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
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
KEY_SCRIPT = """([key, shiftKey]) => new Promise((resolve) => {
  const start = performance.now(), options = {childList: true};
  const observer = new MutationObserver(() => {
    observer.disconnect();
    resolve(performance.now() - start);
  });
  observer.observe(document.getElementById("progress"), options);
  dispatchEvent(new KeyboardEvent("keydown", {key, shiftKey}));
})"""
"""Returns the milliseconds from a key until the page shows the saved mark."""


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


def main(data_directory: Path, directory: Path) -> None:
    fitted = write_input(data_directory, path := directory / "flights.csv").fitted_
    result = score_with_previews(fitted, path, ReadOptions(), fitted.resolve_alpha())
    with sync_playwright() as playwright, open_listener("127.0.0.1", 0) as listener:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page()
        start_time, start_cpu = time.perf_counter(), time.process_time()
        flag_list, settings = (
            FlagList.from_result(fitted, path, ReadOptions(), result),
            Settings(path),
        )
        review = Review(fitted, path.name, flag_list, FeedbackFile(directory / "feedback.jsonl"))
        server = uvicorn.Server(configure_server(create_app(review, settings), settings))
        threading.Thread(target=server.run, args=[[listener]], daemon=True).start()
        page.goto(f"http://127.0.0.1:{listener.getsockname()[1]}")
        page.wait_for_selector("article[aria-current=true]")
        print(
            f"{len(result):,} rows, {len(flag_list.flags):,} flags, {len(flag_list.groups)} groups"
        )
        seconds, cpu_seconds = time.perf_counter() - start_time, time.process_time() - start_cpu
        print(f"first view: {seconds:.2f} s, of which {cpu_seconds:.2f} s is the server's CPU time")
        durations = [page.evaluate(KEY_SCRIPT, ["r", False]) for _ in range(MARK_COUNT)]
        print(
            "mark: p50 {:.0f} ms, p95 {:.0f} ms, max {:.0f} ms".format(
                *np.percentile(durations, [50, 95, 100])
            )
        )
        milliseconds = page.evaluate(KEY_SCRIPT, ["R", True])
        marked_count = review.encode_labels().count("r") - MARK_COUNT
        print(f"group mark of {marked_count:,} flags: {milliseconds:.0f} ms")
        print(f"undo: {page.evaluate(KEY_SCRIPT, ['u', False]):.0f} ms")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Measure the review page.")
    parser.add_argument("data_directory", type=Path)
    with TemporaryDirectory() as temporary_directory:
        main(parser.parse_args().data_directory, Path(temporary_directory))
