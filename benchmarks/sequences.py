"""Accuracy, false-alarm rates and memory on DNA, text and logs.

    python benchmarks/sequences.py DATA [BENCHMARK ...]

DATA holds dna/*.fasta.gz, text/{clinc,rostd}_{train,test,ood}.txt and logs/*_2k.log.
"""

import argparse
import gzip
import re
import string
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from meter import measure_command

from oddbits import Detector
from oddbits.numerics.ranking import auroc

LOG_HEADERS = {
    "Apache": r"\[.*?\] \[\w+\] ",
    "HDFS": r"\d+ \d+ \d+ \w+ \S+: ",
    "Linux": r"\w+ +\d+ \S+ \S+ .*?: ",
    "OpenSSH": r"\w+ +\d+ \S+ \S+ .*?: ",
    "Spark": r"\S+ \S+ \w+ \S+: ",
    "Zookeeper": r"\S+ \S+ - \w+ +\[.*?\] - ",
}
DUPLICATE_SEED_COUNT = 20


def read_genomes(directory: Path) -> dict[str, str]:
    return {
        path.name.split(".")[0]: re.sub(r">.*|\s", "", gzip.decompress(path.read_bytes()).decode())
        for path in sorted((directory / "dna").glob("*.fasta.gz"))
    }


def read_lines(path: Path) -> list[str]:
    return path.read_text(encoding="utf-8").splitlines()


def read_logs(directory: Path) -> dict[str, list[str]]:
    return {name: read_lines(directory / "logs" / f"{name}_2k.log") for name in LOG_HEADERS}


def cut_reads(bases: str, length: int) -> list[str]:
    return [bases[start : start + length] for start in range(0, len(bases) - length + 1, length)]


def shuffle_samples[T](samples: list[T], seed: int) -> list[T]:
    return [samples[index] for index in np.random.default_rng(seed).permutation(len(samples))]


def format_range(values: Iterable[float]) -> str:
    """Format the mean over seeds, and the range."""
    values = list(values)
    return f"{np.mean(values):.3f} ({min(values):.3f}–{max(values):.3f})"


def measure_dna(directory: Path, seeds: range) -> None:
    genomes = read_genomes(directory)
    reads = [read for genome in genomes.values() for read in cut_reads(genome[800_000:], 250)]
    repeats = [(unit * 250)[:250] for unit in ("A", "C", "AT", "GC", "CAG", "GATA", "TTAGGG")]
    for method in ("auto", "likelihood"):
        rows, repeat_rates = [], []
        for seed in seeds:
            aurocs, recalls, false_alarm_rates = {}, {}, []
            for index, (name, genome) in enumerate(genomes.items()):
                detector = Detector(kind="dna", method=method, random_state=seed)
                result = detector.fit(cut_reads(genome[:800_000], 250)).assess(reads)
                scores = result.score.reshape(len(genomes), -1)
                rates = result.flagged.reshape(len(genomes), -1).mean(1)
                false_alarm_rates.append(rates[index])
                for other_index, other in enumerate(genomes):
                    if other != name:
                        aurocs[name, other] = auroc(scores[index], scores[other_index])
                        recalls[name, other] = rates[other_index]
                repeat_rates.append(detector.assess(repeats).flagged.mean())
            worst = min(aurocs, key=aurocs.get)
            means = (np.mean(list(values.values())) for values in (aurocs, recalls))
            rows.append([*means, np.mean(false_alarm_rates), aurocs[worst], recalls[worst]])
        template = "dna, {}: AUROC {}, recall {}, false alarms {}; worst pair AUROC {}, recall {}"
        print(
            template.format(method, *map(format_range, np.transpose(rows))),
            f"({'→'.join(worst)}); repeats flagged {np.mean(repeat_rates):.0%}",
        )


def measure_text(directory: Path, seeds: range) -> None:
    """Also report the rate for test queries that are capitalized and end in a question mark."""
    for name in ("rostd", "clinc"):
        train, test, ood = (
            directory / f"text/{name}_{split}.txt" for split in ("train", "test", "ood")
        )
        questions = [f"{line.capitalize().rstrip('.?!')}?" for line in read_lines(test)]
        for method in ("auto", "likelihood"):
            rows = []
            for seed in seeds:
                detector = Detector(method=method, random_state=seed).fit(train)
                inliers, outliers, reworded = map(detector.assess, (test, ood, questions))
                rates = (result.flagged.mean() for result in (outliers, inliers, reworded))
                rows.append([auroc(inliers.score, outliers.score), *rates])
            template = "{}, {}: AUROC {}, recall {}, false alarms {}, as capitalized questions {}"
            print(template.format(name, method, *map(format_range, np.transpose(rows))))


def create_log_outliers(
    logs: dict[str, list[str]], name: str, inliers: list[str], seed: int
) -> tuple[list[str], list[str]]:
    """Return the lines of the other systems, and `inliers` with those systems' messages."""

    def split_header(system: str, line: str) -> tuple[str, str]:
        end = header.end() if (header := re.match(LOG_HEADERS[system], line)) else 0
        return line[:end], line[end:]

    others = [(system, line) for system in logs if system != name for line in logs[system]]
    others = shuffle_samples(others, seed)
    pairs = zip(inliers, others, strict=False)
    swapped = [split_header(name, line)[0] + split_header(*other)[1] for line, other in pairs]
    return [line for _, line in others], swapped


def measure_logs(directory: Path, seeds: range, is_shuffled: bool = True) -> None:
    logs = read_logs(directory)
    for name, lines in logs.items():
        rows = []
        for seed in seeds:
            ordered = shuffle_samples(lines, seed) if is_shuffled else lines
            train, test = ordered[: len(lines) // 2], ordered[len(lines) // 2 :]
            detector = Detector(kind="log", random_state=seed).fit(train)
            inliers = detector.assess(test)
            outliers = list(map(detector.assess, create_log_outliers(logs, name, test, seed)))
            rates = [np.mean(inliers.p_value <= alpha) for alpha in (0.01, 0.05)]
            aurocs = [auroc(inliers.score, result.score) for result in outliers]
            rows.append([*rates, *aurocs, *(result.flagged.mean() for result in outliers)])
        template = (
            "{}: false alarms {} at .01, {} at .05; AUROC other systems {}, swapped {}; "
            "recall at .01 {}, {}"
        )
        print(template.format(name, *map(format_range, np.transpose(rows))))


def measure_chronological(directory: Path, seeds: range) -> None:
    """Fit on the first half of each log, and score the second half."""
    measure_logs(directory, seeds, is_shuffled=False)


def measure_duplicates(directory: Path, _: range) -> None:
    """Report the false-alarm rate at .01 on new samples, if the training set has duplicates."""
    queries = read_lines(directory / "text" / "clinc_train.txt")
    reads = cut_reads(read_genomes(directory)["escherichia_coli"], 150)
    for kind, samples in {"text": queries, "log": queries, "dna": reads}.items():
        alphabet = list("ACGT" if kind == "dna" else string.ascii_lowercase)
        for label, copy_counts, error_rate in (
            ("3 near duplicates of 300", [3] * 300, 0.02),
            ("20 copies of 100", [20] * 100, 0),
            ("40 copies of 25 among 500", [40] * 25 + [1] * 475, 0),
        ):
            rates = []
            for seed in range(DUPLICATE_SEED_COUNT):
                rng, shuffled = np.random.default_rng(seed), shuffle_samples(samples, seed)
                copies = np.repeat(shuffled[: len(copy_counts)], copy_counts).tolist()
                train = shuffle_samples(copies, seed)
                lines = []
                for sample in [*train, *shuffled[-1_000:]]:
                    letters = np.array(list(sample))
                    mask = rng.random(len(letters)) < error_rate
                    letters[mask] = rng.choice(alphabet, mask.sum())
                    header = f"10:{rng.integers(60):02}:00 INFO app.server[{rng.integers(999)}]: "
                    lines.append(header * (kind == "log") + "".join(letters))
                if not error_rate:  # An exact copy of a log line repeats its header too.
                    originals = dict(zip(train, lines, strict=False))
                    lines[: len(train)] = map(originals.get, train)
                detector = Detector(kind=kind, random_state=seed).fit(lines[: len(train)])
                rates.append(detector.assess(lines[len(train) :]).flagged.mean())
            print(f"{kind}, {label}: {format_range(rates)}")


def measure_lengths(directory: Path, seeds: range) -> None:
    """Report the false-alarm rate at .05 in the shortest and longest third of held-out samples."""
    rng, genomes = np.random.default_rng(0), read_genomes(directory)
    reads = cut_reads(genomes["escherichia_coli"], 150)
    datasets = {
        "clinc": read_lines(directory / "text" / "clinc_train.txt"),
        "rostd": read_lines(directory / "text" / "rostd_train.txt"),
        "reads of 30 to 150 bases": [read[: rng.integers(30, 151)] for read in reads],
    }
    for name, samples in datasets.items():
        for count, split_count in ((300, 5 * len(seeds)), (4_000, len(seeds))):
            rates = []
            for seed in range(split_count):
                shuffled = shuffle_samples(samples, seed)
                detector = Detector(alpha=0.05, random_state=seed).fit(shuffled[:count])
                test = sorted(shuffled[count : count + 3_000], key=len)
                thirds = np.array_split(detector.assess(test).flagged, 3)
                rates.append([thirds[0].mean(), thirds[2].mean()])
            short_rate, long_rate = np.mean(rates, 0)
            print(f"{name}, {count:,} samples: short {short_rate:.3f}, long {long_rate:.3f}")
    lengths, rates = (36, 75, 150, 250, 1_000), []
    for seed, genome in enumerate(genomes.values()):
        contigs = shuffle_samples(cut_reads(genome, 10_000), seed)
        detector, held_out = Detector(alpha=0.05).fit(contigs[:70]), "".join(contigs[70:])
        rates.append([detector.assess(cut_reads(held_out, n)).flagged.mean() for n in lengths])
    pairs = zip(lengths, np.mean(rates, 0), strict=True)
    print("fitted on a genome:", ", ".join(f"{length} bases {rate:.3f}" for length, rate in pairs))


def measure_memory(directory: Path, _: range) -> None:
    """Report the peak memory of `oddbits score` on one very long sample."""
    bases = read_genomes(directory)["helicobacter_pylori"]
    line = " ".join(read_lines(directory / "logs/HDFS_2k.log"))
    with tempfile.TemporaryDirectory() as temporary_directory:
        model_path, sample_path = (Path(temporary_directory, name) for name in ("model", "sample"))
        for training_file, header, body, base_length in (
            ("dna/escherichia_coli.fasta.gz", ">chromosome\n", bases * 100, 10_000_000),
            ("logs/Linux_2k.log", "", line * 20, 500_000),
        ):
            measure_command("fit", directory / training_file, "-o", model_path)
            for length in (base_length, 10 * base_length):
                sample_path.write_text(header + body[:length])
                megabytes = measure_command("score", model_path, sample_path)[1]
                print(f"{training_file}, {length:,} symbols: {megabytes:.0f} MB")


BENCHMARKS = {
    "dna": measure_dna,
    "text": measure_text,
    "logs": measure_logs,
    "chronological": measure_chronological,
    "duplicates": measure_duplicates,
    "lengths": measure_lengths,
    "memory": measure_memory,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("benchmarks", nargs="*", choices=BENCHMARKS)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    for benchmark in arguments.benchmarks or BENCHMARKS:
        BENCHMARKS[benchmark](arguments.data, range(arguments.seeds))
