import itertools
from functools import partial

import numpy as np
import pytest
import samples
from hypothesis import given
from hypothesis import strategies as st

from oddbits.core.errors import OddbitsError
from oddbits.core.model import Training
from oddbits.core.space import Space
from oddbits.models.context import Context
from oddbits.models.repeats import Repeats
from oddbits.models.topics import Topics
from oddbits.models.topics.kernel import hash_words
from oddbits.numerics.bases import reverse_complement
from oddbits.numerics.hash_index import build_index, find_rows
from oddbits.numerics.ragged import pack, to_object_array

Codon = pytest.importorskip("oddbits.kinds.dna.codon").Codon
substitute_bases = pytest.importorskip("oddbits.kinds.dna.corruptions").substitute_bases
DNA = Space("sequence", levels=np.array([6]))
BYTES = Space("sequence", levels=np.array([256]))


def generate_genes(count, seed=0):
    """Reads of a source with 1.36 bits a base in its frame, from either strand and any frame."""
    rng = np.random.default_rng(seed)
    emissions = [[0.1, 0.1, 0.7, 0.1], [0.7, 0.1, 0.1, 0.1], [0.1, 0.7, 0.1, 0.1]]
    codons = np.stack([rng.choice(4, (count, 41), p=p) for p in emissions], 2).reshape(count, -1)
    reads = [row[rng.integers(3) :][:120].astype(np.uint8).tobytes() for row in codons]
    return to_object_array(
        reverse_complement(read) if rng.random() < 0.5 else read for read in reads
    )


def encode_lines(lines):
    return to_object_array(f"{line}\n".encode() for line in lines)


def compute_log_probs(model, sequences):
    return model.statistics(to_object_array(sequences), ["log_prob"])["log_prob"]


@pytest.fixture(scope="module")
def dna_models():
    return {
        model.name: model().fit(generate_genes(300), DNA, Training())
        for model in (Codon, Context, Repeats)
    }


@pytest.fixture(scope="module")
def text_models():
    batch = encode_lines(samples.generate_text(300))
    return {
        model.name: model().fit(batch, BYTES, Training()) for model in (Context, Repeats, Topics)
    }


@pytest.mark.parametrize("name", ["codon", "context", "repeats"])
def test_all_reads_of_a_length_sum_to_one(dna_models, name):
    reads = map(bytes, itertools.product(range(6), repeat=5))
    assert np.exp(compute_log_probs(dna_models[name], reads)).sum() == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("name", ["codon", "context", "repeats"])
@given(
    unit=st.lists(st.sampled_from([0, 1, 2, 3] * 4 + [4, 5]), max_size=26),
    repeat_count=st.integers(1, 3),
)
def test_read_continuations_sum_to_the_probability_of_the_prefix(
    dna_models, name, unit, repeat_count
):
    read = bytes(unit * repeat_count)
    prefix, *continuations = compute_log_probs(
        dna_models[name], [read, *(read + bytes([symbol]) for symbol in range(6))]
    )
    assert np.logaddexp.reduce(continuations) == pytest.approx(prefix, abs=1e-4)


@pytest.mark.parametrize("name", ["context", "repeats"])
@given(start=st.sampled_from([b"", b"please set the al", b"ab ab a"]), suffix=st.binary(max_size=4))
def test_line_continuations_sum_to_the_probability_of_the_prefix(text_models, name, start, suffix):
    line = start + suffix
    prefix, *continuations = compute_log_probs(
        text_models[name], [line, *(line + bytes([symbol]) for symbol in range(256))]
    )
    assert np.logaddexp.reduce(continuations) == pytest.approx(prefix, abs=1e-4)


@pytest.mark.parametrize("name", ["codon", "context", "repeats"])
def test_terms_sum_to_log_prob_and_do_not_depend_on_the_batch(dna_models, name):
    reads = to_object_array(
        [*generate_genes(1_100, seed=1), bytes(5_000), bytes([1, 4, 4, 2, 5, 3])]
    )
    statistics = dna_models[name].statistics(reads, dna_models[name].gives("sequence"))
    assert [len(terms) for terms in statistics["terms"]] == [len(read) for read in reads]
    sums = [terms.sum(dtype=float) for terms in statistics["terms"]]
    np.testing.assert_allclose(sums, statistics["log_prob"], rtol=1e-5)
    for index in (0, 700, -2, -1):
        assert (
            compute_log_probs(dna_models[name], [reads[index]])[0] == statistics["log_prob"][index]
        )


@pytest.mark.parametrize("order", [0, 1, 3, 5])
def test_codon_blocks_give_the_same_probability_as_single_bases(order):
    reads = generate_genes(300)
    model = Codon(order).fit(reads, DNA, Training())
    batch = to_object_array([*reads[:20], reads[0][:31] + b"\x04" + reads[1], b"".join(reads)])
    statistics = model.statistics(batch, ["log_prob", "terms"])
    totals = [terms.sum(dtype=float) for terms in statistics["terms"]]
    np.testing.assert_allclose(statistics["log_prob"], totals, rtol=1e-5)


def test_a_context_spans_the_windows_of_a_long_line(text_models):
    line = " ".join(samples.generate_text(30)).encode()
    starts = range(0, len(line) - 40, 20)
    batch = to_object_array([line, *(line[start : start + 40] for start in starts)])
    terms, *excerpts = text_models["context"].statistics(batch, ["terms"])["terms"]
    assert len(line) > 500
    for start, excerpt in zip(starts, excerpts, strict=True):
        np.testing.assert_array_equal(excerpt[6:], terms[start + 6 : start + 40])


@given(st.sets(st.integers(0, 2**64 - 1) | st.integers(0, 9)), st.lists(st.integers(0, 9)))
def test_a_hash_index_finds_every_key_and_no_other(keys, queries):
    keys, queries = sorted(keys), [*keys, *queries, 2**64 - 1]
    rows = np.empty(len(queries), np.uint32)
    find_rows(build_index(np.array(keys, np.uint64)), np.array(queries, np.uint64), rows)
    assert rows.tolist() == [keys.index(query) if query in keys else len(keys) for query in queries]


def test_kneser_ney_matches_its_closed_form():
    model = Context(order=1).fit(to_object_array([b"\0\1\0\1"]), DNA, Training())
    # 0 follows two different contexts and 1 only one; 0 → 1 was seen twice.
    unigram_probability = (1 - 0.85) / 3 + (1.2 + 0.85) / 3 / 6
    terms = model.statistics(to_object_array([b"\0\1"]), ["terms"])["terms"][0]
    assert np.exp(terms[1]) == pytest.approx(
        (2 - 1.2) / 2 + 1.2 / 2 * unigram_probability, rel=1e-6
    )


def test_codon_infers_the_frame_and_reaches_the_entropy(dna_models):
    probabilities = np.array([0.7, 0.1, 0.1, 0.1])
    entropy = -(probabilities * np.log2(probabilities)).sum() + np.log2(6) / 120
    bits = (
        -compute_log_probs(dna_models["codon"], generate_genes(500, seed=1)).mean()
        / 120
        / np.log(2)
    )
    assert entropy - 0.02 < bits < entropy + 0.03


@pytest.mark.parametrize("name", ["codon", "context"])
def test_samples_follow_the_model(dna_models, name):
    generated = dna_models[name].sample(40, seed=1)
    assert list(generated) == list(dna_models[name].sample(40, seed=1))
    assert {len(read) for read in generated} == {120}
    expected = compute_log_probs(dna_models[name], generate_genes(300, seed=2)).mean()
    assert compute_log_probs(dna_models[name], generated).mean() == pytest.approx(expected, rel=0.1)


def test_sampled_lines_end_in_a_line_feed(text_models):
    generated = text_models["context"].sample(10)
    assert all(line.index(b"\n") == len(line) - 1 for line in generated)
    assert len(set(generated) & set(encode_lines(samples.generate_text(3_000)))) >= 2


@pytest.mark.parametrize("model", [Codon, Context])
def test_a_background_model_fits_the_mutated_distribution(dna_models, model):
    noise = Training(perturb=partial(substitute_bases, rate=0.75))
    bits = (
        -compute_log_probs(
            model(order=2).fit(generate_genes(300), DNA, noise), generate_genes(50, 1)
        ).mean()
        / 120
    )
    assert bits / np.log(2) == pytest.approx(2, abs=0.06)


def test_the_reference_measures_complexity(dna_models):
    random = np.random.default_rng(0).integers(4, size=240).astype(np.uint8).tobytes()
    reads = [random, random[:120] * 2, random[:12] * 20, bytes(240)]
    bits = -compute_log_probs(dna_models["repeats"], reads) / 240 / np.log(2)
    np.testing.assert_allclose(bits, [2.03, 1.15, 0.22, 0.12], atol=0.08)


def test_overlapping_mates_are_not_a_repeat(dna_models):
    read = generate_genes(1)[0]
    alone, pair = compute_log_probs(dna_models["repeats"], [read, read + b"\5" + read])
    assert pair < 2 * alone


def test_word_hashes_ignore_case_digits_and_suffixes_but_not_script():
    def get_hashes(line):
        return hash_words(*pack(encode_lines([line])))[0].tolist()

    assert get_hashes("Remind me index 10, please") == get_hashes("reminded ME—index 23 please!")
    assert len(set(get_hashes("кот кит"))) == 2
    assert len(get_hashes("明天下雨吗")) == 5


@given(st.lists(st.binary(max_size=12), min_size=1, max_size=5))
def test_topics_are_finite_for_any_bytes(text_models, lines):
    assert np.isfinite(
        text_models["topics"].statistics(to_object_array(lines), ["summary"])["summary"]
    ).all()


def test_incoherence_detects_known_words_in_a_new_combination():
    rng = np.random.default_rng(0)
    vocabularies = [["rain", "wind", "snow", "cloud"], ["loan", "bank", "card", "cash"]]
    batch = encode_lines(" ".join(rng.choice(vocabularies[index % 2], 4)) for index in range(200))
    model = Topics(topics=8).fit(batch, BYTES, Training())
    statistics = model.statistics(
        encode_lines(["rain snow wind", "rain bank wind"]), ["incoherence"]
    )
    assert statistics["incoherence"][0] < -0.3 < 0 < statistics["incoherence"][1]


@pytest.mark.parametrize("model", [Context(order=-1), Codon(order=30), Topics(topics=0)])
def test_options_out_of_range_raise(model):
    with pytest.raises(OddbitsError, match="must be an integer from"):
        model.fit(generate_genes(10), DNA, Training())
