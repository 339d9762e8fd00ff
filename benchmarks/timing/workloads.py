"""The inputs of the speed benchmark."""

import gzip
import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from images import load_images
from sequences import cut_reads, read_genomes, read_lines
from sessions import SESSION_PATTERN
from tables import load_rows


@dataclass(frozen=True)
class Workload:
    """Samples are an array, a data frame, or a list of strings or image paths."""

    label: str
    training: Any
    inliers: Any
    outliers: Any
    usual_count: int
    """The usual number of samples in one input."""
    suffix: str
    """The format of its files. Without a suffix, an input is a directory of images."""
    settings: dict[str, Any] = field(default_factory=dict)
    """Arguments of `Detector`."""
    audit_fractions: tuple[float, ...] = (0.05, 0.5)
    """The sizes at which `audit` is timed, as fractions of the training samples."""


def repeat_samples(samples: Any, count: int) -> Any:
    """Return the first `count` samples, cycling through them if there are fewer."""
    copies = [samples] * -(-count // len(samples))
    if isinstance(samples, list):
        return [sample for copy in copies for sample in copy][:count]
    return (pl.concat if isinstance(samples, pl.DataFrame) else np.concatenate)(copies)[:count]


def write_samples(path: Path, samples: Any) -> None:
    """Write samples in the format that the suffix of `path` names."""
    match path.suffix:
        case "":
            shutil.rmtree(path, ignore_errors=True)
            path.mkdir()
            for index, source in enumerate(samples):
                source.copy(path / f"{index:06}{source.suffix}")
        case ".npy":
            np.save(path, samples)
        case ".csv":
            samples.write_csv(path)
        case ".fastq":
            lines = (f"@read{i}\n{read}\n+\n{'I' * len(read)}\n" for i, read in enumerate(samples))
            path.write_text("".join(lines))
        case _:
            path.write_text("\n".join(samples) + "\n", encoding="utf-8")


def load_image_sets(label: str, name: str, outlier_name: str, count: int, data: Path) -> Workload:
    names = f"{name}_train", f"{name}_test", f"{outlier_name}_test"
    parts = (load_images(data, name) for name in names)
    return Workload(label, *parts, count, ".npy", audit_fractions=(0.1,) if name == "mnist" else ())


def load_photos(data: Path) -> Workload:
    names = "kolektor_sdd/train/good", "kolektor_sdd/test/good", "grid/train/good"
    paths = (sorted((data / "inspection" / name).iterdir())[:100] for name in names)
    return Workload("Photos (KolektorSDD)", *paths, 20, "", audit_fractions=())


def load_celeba(data: Path, as_csv: bool = False) -> Workload:
    rows, outliers = load_rows(data / "adbench/8_celeba.npz")
    parts = *np.split(np.random.default_rng(0).permutation(rows), [100_000, 150_000])[:2], outliers
    if as_csv:
        return Workload("celeba, CSV", *map(pl.DataFrame, parts), 50_000, ".csv")
    return Workload("celeba, 39 columns", *parts, 50_000, ".npy")


def load_flights(data: Path) -> Workload:
    flights = pl.read_csv(data / "csv/flights.csv.gz", null_values=["NA", ""])
    training, inliers = flights[::2], flights[1::2]
    outliers = inliers.with_columns(pl.col("air_time") * 60)
    return Workload("Table (flights)", training, inliers, outliers, 8_000, ".csv")


def load_embeddings(data: Path) -> Workload:
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(250, 384))
    parts = (
        (rng.choice(subjects, 10_000) + rng.normal(0, 0.7, (10_000, 384))).astype(np.float32)
        for subjects in (centres[:200], centres[:200], centres[200:])
    )
    return Workload("Embeddings (simulated)", *parts, 2_000, ".npy", {"kind": "embedding"})


def load_series(data: Path) -> Workload:
    rows = pl.read_parquet(data / "series/asd/omi-1.parquet")
    training, inliers = (part.drop("is_train", "label") for part in rows.partition_by("is_train"))
    outliers = inliers.select(pl.all() * 3)
    parts, settings = (training, inliers, outliers), {"kind": "series"}
    return Workload("Series (ASD)", *parts, 10_000, ".csv", settings, audit_fractions=())


def load_text(label: str, name: str, count: int, data: Path) -> Workload:
    parts = (read_lines(data / f"text/{name}_{part}.txt") for part in ("train", "test", "ood"))
    return Workload(label, *parts, count, ".txt", {"kind": "text"})


def load_linux_log(data: Path) -> Workload:
    lines, outliers = (read_lines(data / f"logs/{name}_2k.log") for name in ("Linux", "OpenSSH"))
    return Workload(
        "Linux log", lines[::2], lines[1::2], outliers, 100_000, ".log", {"kind": "log"}
    )


def load_hdfs_log(data: Path, as_json: bool = False) -> Workload:
    lines = _read_hdfs_lines(data)
    training = lines[::10]
    del lines[::10]
    messages = [line.split(": ", 1)[-1] for line in read_lines(data / "logs/Spark_2k.log")]
    pairs = zip(lines, repeat_samples(messages, len(lines)), strict=True)
    parts = training, lines, [f"{line.split(': ')[0]}: {message}" for line, message in pairs]
    if as_json:
        records = ([_convert_to_json(line) for line in part[:100_000]] for part in parts)
        return Workload("Structured log (HDFS)", *records, 10_000, ".jsonl", {"kind": "log"})
    return Workload("Log (HDFS)", *parts, 15_000, ".log", {"kind": "log"})


def load_sessions(data: Path) -> Workload:
    lines, settings = _read_hdfs_lines(data), {"kind": "log", "session": SESSION_PATTERN}
    training, inliers = lines[:-100_000], lines[-100_000:]
    outliers = [line.replace("block", "object") for line in inliers]
    # A smaller part of the log has too few complete sessions for an audit.
    return Workload(
        "Sessions (HDFS)", training, inliers, outliers, 10_000, ".log", settings, (0.1, 1.0)
    )


def load_reads(label: str, name: str, outlier_name: str, count: int, data: Path) -> Workload:
    genomes = read_genomes(data)
    genome, outliers = genomes[name], cut_reads(genomes[outlier_name], 150)
    starts = np.random.default_rng(0).integers(800_000, len(genome) - 150, 200_000)
    inliers = [genome[start : start + 150] for start in starts]
    training = cut_reads(genome[:800_000], 150)
    return Workload(label, training, inliers, outliers, count, ".fastq", {"kind": "dna"})


def _read_hdfs_lines(data: Path) -> list[str]:
    return gzip.decompress((data / "sessions/hdfs.log.gz").read_bytes()).decode().splitlines()


def _convert_to_json(line: str) -> str:
    day, clock, thread, level, logger, message = line.split(" ", 5)
    fields = {"time": f"{day} {clock}", "level": level, "logger": logger.rstrip(":")}
    return json.dumps(fields | {"message": message, "thread": int(thread)})


type Loader = Callable[[Path], Workload]

REFERENCE_LOADERS: dict[str, Loader] = {
    "fashion": partial(
        load_image_sets, "Fashion-MNIST, 28×28 grayscale", "fashion", "mnist", 5_000
    ),
    "cifar10": partial(load_image_sets, "CIFAR-10, 32×32 color", "cifar10", "svhn", 4_000),
    "celeba": load_celeba,
    "celeba-csv": partial(load_celeba, as_csv=True),
    "clinc": partial(load_text, "CLINC150, text", "clinc", 100_000),
    "linux": load_linux_log,
    "e-coli": partial(
        load_reads, "*E. coli*, 150-base reads", "escherichia_coli", "vibrio_cholerae", 200_000
    ),
}
"""The datasets on which the code was profiled and tuned."""

KIND_LOADERS: dict[str, Loader] = {
    "grey": partial(load_image_sets, "Grayscale (MNIST)", "mnist", "kmnist", 2_000),
    "colour": partial(load_image_sets, "Color (SVHN)", "svhn", "cifar100", 1_000),
    "photos": load_photos,
    "table": load_flights,
    "embedding": load_embeddings,
    "series": load_series,
    "text": partial(load_text, "Text (ROSTD)", "rostd", 25_000),
    "log": load_hdfs_log,
    "structured-log": partial(load_hdfs_log, as_json=True),
    "session": load_sessions,
    "dna": partial(
        load_reads, "DNA (*B. subtilis*)", "bacillus_subtilis", "mycobacterium_tuberculosis", 50_000
    ),
}
"""Another dataset for every kind."""
