"""Speed and memory of the default detectors, as the tables of docs/benchmarks/speed.md.

    python benchmarks/speed.py DATA OUTPUT [PART ...] [--baseline PYTHON] [--kinds NAME ...]

The parts are ratios, interfaces, analyses and peers. OUTPUT keeps the inputs, the models and every
measurement, so the same command resumes a run. To measure again, delete a JSON file there, or use a
new directory. Run it on Linux, on an idle machine with at least two cores.
"""

import argparse
import os
from pathlib import Path

from timing.kinds import print_analyses, print_interfaces
from timing.ratios import print_peers, print_ratios
from timing.runner import Runner
from timing.worker import CACHE_VARIABLES
from timing.workloads import KIND_LOADERS, REFERENCE_LOADERS

PARTS = ("ratios", "interfaces", "analyses", "peers")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("parts", nargs="*", choices=PARTS, metavar="PART")
    parser.add_argument("--baseline", metavar="PYTHON", help="an interpreter with another oddbits")
    parser.add_argument("--alibi", metavar="PYTHON", help="an interpreter with alibi-detect")
    parser.add_argument("--kinds", nargs="+", choices=KIND_LOADERS, default=list(KIND_LOADERS))
    parser.add_argument("--scale", type=float, default=1, help="a factor for all sample counts")
    arguments = parser.parse_args()

    # Without cached bytecode and kernels, every process would include their compilation.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    output_directory = arguments.output.absolute()
    for variable in CACHE_VARIABLES:
        os.environ.setdefault(variable, str(output_directory / "cache"))

    directory = output_directory / f"scale-{arguments.scale:g}"
    runners = {
        name: Runner(loader, arguments.data, directory / name, arguments.scale, arguments.baseline)
        for name, loader in (REFERENCE_LOADERS | KIND_LOADERS).items()
    }
    kind_runners = {name: runners[name] for name in arguments.kinds}
    for part in arguments.parts or PARTS:
        match part:
            case "ratios":
                print_ratios(runners)
            case "interfaces":
                print_interfaces(kind_runners)
            case "analyses":
                print_analyses(kind_runners)
            case "peers":
                print_peers(runners, arguments.alibi)


if __name__ == "__main__":
    main()
