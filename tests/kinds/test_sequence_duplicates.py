import string

import numpy as np
import pytest
import samples

from oddbits import Detector
from oddbits.core.options import ReadOptions

WORDS = [
    "".join(row) for row in np.random.default_rng(0).choice([*string.ascii_lowercase], (3_000, 5))
]


def generate_samples(kind, count, seed=0):
    if kind == "dna":
        return samples.generate_dna(count, seed)
    header = "INFO org.example.server.Handler: " * (kind == "log")
    return [header + " ".join(row) for row in np.random.default_rng(seed).choice(WORDS, (count, 9))]


def substitute_letter(sample, rng):
    index = len(sample) - 1 - rng.integers(50)
    return sample[:index] + rng.choice([*"ACGT"]) + sample[index + 1 :]


def get_groups(kind, lines):
    return samples.require_kind(kind).fit(lines, ReadOptions())[1].groups


@pytest.mark.parametrize("kind", ["text", "log", "dna"])
def test_near_duplicates_share_a_group_and_distinct_samples_do_not(kind):
    rng, originals = np.random.default_rng(0), generate_samples(kind, 200)
    groups = get_groups(kind, [substitute_letter(line, rng) for line in originals * 3])
    first, second, third = groups.reshape(3, -1)
    assert np.mean((first == second) & (first == third)) > 0.95
    assert len(set(first)) == 200


def test_a_read_is_a_near_duplicate_of_its_other_strand():
    reads = [f"A{read}G" for read in samples.generate_dna(50)]
    groups = get_groups("dna", reads + [f"T{read[1:]}" for read in reads])
    np.testing.assert_array_equal(groups[:50], groups[50:])


@pytest.mark.parametrize("kind", ["text", "log", "dna"])
@pytest.mark.parametrize("copy_counts", [[20] * 60, [30] * 20 + [1] * 300])
def test_oversampled_copies_share_a_group(kind, copy_counts):
    lines = np.repeat(generate_samples(kind, len(copy_counts)), copy_counts).tolist()
    _, sizes = np.unique(get_groups(kind, lines), return_counts=True)
    np.testing.assert_array_equal(sizes, copy_counts)


def test_frequent_and_short_lines_keep_their_counts():
    lines = generate_samples("text", 100) * 2 + ["connection closed by peer"] * 50 + ["ok"] * 2
    _, training_set = samples.require_kind("text").fit(lines, ReadOptions())
    np.testing.assert_array_equal(training_set.groups[:100], training_set.groups[100:200])
    assert len(set(training_set.groups)) == 152
    notes = Detector("text").fit(lines).summary().to_dict()["notes"]
    assert notes[0].startswith("Duplicates or near duplicates make up 100 of")


def test_different_combinations_of_common_phrases_are_not_near_duplicates():
    lines = sorted(set(samples.generate_text(400)))
    assert len(set(get_groups("text", lines))) > 0.95 * len(lines)


def test_occasional_paraphrases_keep_their_counts():
    rng, lines = np.random.default_rng(0), generate_samples("text", 300)
    lines += [f"{substitute_letter(line, rng)} too" for line in lines[:20]]
    assert len(set(get_groups("text", lines))) == 320


@pytest.mark.parametrize("counts", [[300 // rank**2 + 1 for rank in range(1, 41)], [25] * 40])
def test_recurring_log_templates_keep_their_counts(counts):
    templates = np.repeat(generate_samples("log", 40), counts)
    lines = [f"{template} id={index}" for index, template in enumerate(templates)]
    assert len(set(get_groups("log", lines))) == len(lines)


@pytest.mark.parametrize("kind", ["text", "log", "dna"])
def test_near_duplicates_keep_the_false_alarm_rate(kind):
    samples.require_kind(kind)
    rates = []
    for seed in range(3):
        rng, originals = np.random.default_rng(seed), generate_samples(kind, 700, seed)
        lines = [substitute_letter(line, rng) for line in originals[:200] * 3 + originals[200:]]
        detector = Detector(kind, alpha=0.05).fit(lines[:600])
        rates.append(detector.assess(lines[600:]).flagged.mean())
    assert np.mean(rates) <= 0.075
