"""Accuracy on log sessions and on structured logs.

Usage: python benchmarks/sessions.py DATA [sessions] [structured]

DATA holds sessions/hdfs.log.gz, sessions/hdfs_labels.csv.gz and logs/*_2k.log.
"""

import csv
import gzip
import json
import re
import sys
import tempfile
from pathlib import Path

import numpy as np
from sequences import LOG_HEADERS, create_log_outliers, read_logs

from oddbits import Detector
from oddbits.numerics.ranking import auroc

SESSION_PATTERN = r"blk_-?\d+"
LEVEL_PATTERN = re.compile(r"\b(INFO|WARN|ERROR|notice|error)\b")


def measure_sessions(directory: Path) -> None:
    """Fit on the normal sessions of one half, and score every session of the other half."""
    with gzip.open(directory / "sessions/hdfs.log.gz", "rt") as file:
        lines = file.read().splitlines()
    with gzip.open(directory / "sessions/hdfs_labels.csv.gz", "rt") as file:
        labels = {row["block_id"]: row["label"] == "1" for row in csv.DictReader(file)}
    line_ids = [re.findall(SESSION_PATTERN, line)[0] for line in lines]
    ids = list(dict.fromkeys(line_ids))
    orders = {f"random {seed}": np.random.default_rng(seed).permutation(ids) for seed in range(3)}
    for name, order in ({"time order": ids} | orders).items():
        first_half = set(order[: len(ids) // 2])
        pairs = list(zip(line_ids, lines, strict=True))
        train = [line for id_, line in pairs if id_ in first_half and not labels[id_]]
        test = [line for id_, line in pairs if id_ not in first_half]
        detector = Detector(kind="log", session=SESSION_PATTERN).fit(train)
        result = detector.assess(test, alpha=0.01)
        is_anomaly, flagged = np.array([labels[id_] for id_ in result.id]), result.flagged
        f1 = 2 * np.sum(flagged & is_anomaly) / (flagged.sum() + is_anomaly.sum())
        print(
            f"{name:10}  F1 {f1:.3f}  recall {flagged[is_anomaly].mean():.3f}  "
            f"false alarms {flagged[~is_anomaly].mean():.2%}  "
            f"AUROC {auroc(result.score[~is_anomaly], result.score[is_anomaly]):.4f}  "
            f"incomplete {np.sum(result.status == 'incomplete'):,} of {len(result):,}"
        )


def convert_to_json(line: str, rng: np.random.Generator) -> str:
    """Split a line into a time, a level, a logger and a message, with the keys in random order."""
    headers = filter(None, (re.match(pattern, line) for pattern in LOG_HEADERS.values()))
    end = next((header.end() for header in headers), 0)
    timestamp = re.match(r".{0,20}?\d\d:\d\d:\d\d(,\d+| \d{4}\])?|\d{6} \d{6}|", line)[0]
    rest = line[len(timestamp) : end]
    level = LEVEL_PATTERN.search(rest)
    fields = {
        "time": timestamp.strip("[]"),
        "level": level and level[0].lower(),
        "logger": LEVEL_PATTERN.sub("", rest).strip(" -:[]"),
        "message": line[max(end, len(timestamp)) :],
    }
    return json.dumps({key: fields[key] for key in rng.permutation(list(fields)) if fields[key]})


def measure_structured(directory: Path) -> None:
    """Compare each log as plain text and as JSON Lines, against swapped messages."""
    logs, rng = read_logs(directory), np.random.default_rng(0)
    for name, lines in logs.items():
        shuffled = rng.permutation(lines).tolist()
        train, test = shuffled[: len(lines) // 2], shuffled[len(lines) // 2 :]
        parts = [train, test, create_log_outliers(logs, name, test, 0)[1]]
        json_parts = [[convert_to_json(line, rng) for line in part] for part in parts]
        for suffix, contents in (".log", parts), (".jsonl", json_parts):
            with tempfile.TemporaryDirectory() as temporary:
                paths = [Path(temporary, f"{index}{suffix}") for index in range(len(contents))]
                for path, content in zip(paths, contents, strict=True):
                    path.write_text("\n".join(content))
                detector = Detector(kind="log").fit(paths[0])
                inliers, outliers = map(detector.assess, paths[1:])
            print(
                f"{name:10} {suffix:7} AUROC {auroc(inliers.score, outliers.score):.4f}  "
                f"recall {outliers.flagged.mean():.3f}  false alarms {inliers.flagged.mean():.3f}"
            )


if __name__ == "__main__":
    tasks = {"sessions": measure_sessions, "structured": measure_structured}
    for task in sys.argv[2:] or tasks:
        tasks[task](Path(sys.argv[1]))
