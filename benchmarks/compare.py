"""Regenerate docs/benchmarks/methods.md and study.md: the comparison, its ablations and the study.

    python benchmarks/compare.py DATA [comparison] [ablations] [study] [--jobs N] [--device NAME]

DATA contains images/{fashion,mnist,cifar10,svhn}_{train,test}.npz and images/cifar100_test.npz,
the general dataset of every task. Each run is appended to --results, so repeating the command
resumes it.
"""

import argparse
import json
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import study
from images import load_images

from oddbits import compare
from oddbits.core.kind import KINDS
from oddbits.core.model import MODELS
from oddbits.pipeline.plan import list_methods

type Options = dict[str, Any]
type Record = dict[str, Any]
"""The JSON form of a `Comparison`, with the keys of its `Run`."""


class Run(NamedTuple):
    """One call of `compare`, in which the methods share their fitted models."""

    task: str
    model: str
    methods: Sequence[tuple[str, Options]]
    options: Options | None = None
    steps: int | None = None


SECTIONS = ("comparison", "ablations", "study")
FASHION, CIFAR = "fashion→mnist", "cifar10→svhn"
TASK_PAIRS = ((FASHION, "mnist→fashion"), (CIFAR, "svhn→cifar10"))
MODEL_NAMES = ("local", "ebm", "flow", "injective-flow", "kde", "mixture", "pixelcnn", "vae")
TRAINING_COUNT, TEST_COUNT = 8_000, 2_000
MULTI_MODEL_METHODS = ("general-ratio", "waic")
"""The comparison runs these only with `local`."""
VARIANTS = {
    "complexity": [{"codec": "png"}, {"codec": "webp"}, {"codec": "jpeg-xl"}],
    "dose": [{"variant": "svm"}],
    "general-ratio": [{"start": "general"}, {"start": "general", "outlier_weight": 1}],
}
FINE_TUNING = [("general-ratio", {"start": "general", "outlier_weight": w}) for w in (0, 0.1, 1)]
BACKGROUNDS = [
    ("background-ratio", {"mutation": mutation, "penalty": penalty})
    for mutation in (0.02, 0.1, 0.3)
    for penalty in (0, 0.03)
]
ABLATIONS = [
    Run(CIFAR, "vae", [("regret", {})], {"architecture": "patch"}),
    Run(CIFAR, "local", BACKGROUNDS),
    Run(FASHION, "local", BACKGROUNDS),
    Run(CIFAR, "local", FINE_TUNING, steps=4_000),
    Run(CIFAR, "pixelcnn", FINE_TUNING),
    Run(CIFAR, "flow", FINE_TUNING),
    Run(CIFAR, "flow", [("waic", {})]),
    Run(CIFAR, "flow", [("last-scale", {})], steps=8_000),
    Run(CIFAR, "flow", [("waic", {})], steps=448),
    Run(CIFAR, "flow", [("waic", {})], steps=1_491),
]


def list_comparison_runs() -> Iterator[Run]:
    for model in MODEL_NAMES:
        methods = [
            (name, options)
            for name in list_methods(KINDS["image"], MODELS[model]())
            if model == "local" or name not in MULTI_MODEL_METHODS
            for options in [{}, *VARIANTS.get(name, [])]
        ]
        yield from (Run(task, model, methods) for pair in TASK_PAIRS for task in pair)


def execute_run(run: Run, data_directory: Path, **settings: Any) -> Record:
    """Call `compare` with `settings`, which are arguments of `Detector`."""
    inliers, outliers = run.task.split("→")
    if any(name == "general-ratio" for name, _ in run.methods):
        settings["general"] = load_images(data_directory, "cifar100_test")[:TEST_COUNT]
    comparison = compare(
        load_images(data_directory, f"{inliers}_train")[:TRAINING_COUNT],
        load_images(data_directory, f"{inliers}_test")[:TEST_COUNT],
        load_images(data_directory, f"{outliers}_test")[:TEST_COUNT],
        models=[run.model],
        methods=run.methods,
        options=run.options,
        steps=run.steps,
        **settings,
    )
    return run._asdict() | {"key": repr((run, settings["random_state"]))} | comparison.to_dict()


def read_records(path: Path, runs: Iterable[Run], seed: int) -> list[Record | None]:
    """Return the stored record of each run, or None where there is none."""
    lines = path.read_text().splitlines() if path.exists() else []
    records = {record["key"]: record for record in map(json.loads, lines)}
    return [records.get(repr((run, seed))) for run in runs]


def execute_missing_runs(runs: Sequence[Run], arguments: argparse.Namespace) -> None:
    records = read_records(arguments.results, runs, arguments.seed)
    settings = {"random_state": arguments.seed, "device": arguments.device}
    os.environ["OMP_NUM_THREADS"] = "1"  # The workers inherit it.
    with ProcessPoolExecutor(arguments.jobs, get_context("spawn")) as pool:
        futures = [
            pool.submit(execute_run, run, arguments.data, **settings)
            for run, record in zip(runs, records, strict=True)
            if not record
        ]
        for future in as_completed(futures):
            with arguments.results.open("a") as stream:
                print(json.dumps(future.result()), file=stream)


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(*(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows]), sep="\n")
    print()


def format_auroc(result: Record) -> str:
    return f"{result['foreign'][0]['auroc']:.3f}".removeprefix("0")


def format_gap(result: Record) -> str:
    gap = result["foreign"][0]["entropy_gap"]
    return f"{gap['reference_bits'] / gap['model_bits']:.0%}" if gap else ""


def print_comparison(records: Sequence[Record]) -> None:
    """Print AUROCs for each pair of tasks, the cancelled entropy gaps, and CPU times."""
    cells: dict[tuple[str, str], dict[tuple[str, str], str]] = defaultdict(dict)
    for record in records:
        for result in record["pairings"]:
            values = {"auroc": format_auroc(result), "gap": format_gap(result)}
            values["time"] = "{training_seconds:.0f} / {milliseconds_per_item:.2g}".format(**result)
            for table, value in values.items():
                cells[table, f"`{result['method']}`"][record["task"], record["model"]] = value
            if result["bits"]:
                for side, source in (("inliers", result), ("outliers", result["foreign"][0])):
                    row = cells["auroc", f"bits/dim, {side}"]
                    row[record["task"], record["model"]] = f"{source['bits']:.2f}"
    tables = [*(("auroc", pair) for pair in TASK_PAIRS), ("gap", (FASHION, CIFAR))]
    for table, tasks in [*tables, ("time", (FASHION,))]:
        rows = [
            [
                label,
                *(
                    " / ".join(filter(None, (row.get((task, model)) for task in tasks)))
                    for model in MODEL_NAMES
                ),
            ]
            for (name, label), row in sorted(cells.items())
            if name == table
        ]
        header = [f"{table}: {' / '.join(tasks)}", *MODEL_NAMES]
        print_table(header, (row for row in rows if any(row[1:])))


def print_ablations(records: Sequence[Record]) -> None:
    rows = [
        [
            *(str(record[key] or "") for key in ("task", "model", "options", "steps")),
            *(result["method"], format_auroc(result), format_gap(result)),
            f"{result['bits']:.2f}" if result["bits"] else "",
        ]
        for record in records
        for result in sorted(record["pairings"], key=lambda result: result["method"])
    ]
    print_table(["Task", "Model", "Options", "Steps", "Method", "AUROC", "Gap", "Bits"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("sections", nargs="*", choices=SECTIONS)
    parser.add_argument("--results", type=Path, default=Path("compare.jsonl"))
    parser.add_argument("--model", nargs="+", choices=MODEL_NAMES, default=MODEL_NAMES)
    parser.add_argument("--jobs", type=int, default=1, help="the number of worker processes")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--show", action="store_true", help="only print the stored results")
    arguments = parser.parse_args()
    sections = arguments.sections or SECTIONS
    for section, all_runs, print_records in [
        ("comparison", list_comparison_runs(), print_comparison),
        ("ablations", ABLATIONS, print_ablations),
    ]:
        if section in sections:
            runs = [run for run in all_runs if run.model in arguments.model]
            if not arguments.show:
                execute_missing_runs(runs, arguments)
            print_records([*filter(None, read_records(arguments.results, runs, arguments.seed))])
    if "study" in sections and not arguments.show:
        study.run_experiments(study.EXPERIMENTS, arguments.data, study.FIGURE_DIRECTORY)


if __name__ == "__main__":
    main()
