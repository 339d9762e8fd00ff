"""Lines as bags of hashed words, and a mixture of unigram models over them."""

__lazy_modules__ = ["scipy.sparse"]

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, diags_array

from oddbits.core.space import Array
from oddbits.numerics.compiled import compiled, subroutine
from oddbits.numerics.hash_index import HashIndex, build_index, find_rows

STEM_LENGTH = 6
"""Words that are equal in this many leading characters have the same hash."""
FIRST_IDEOGRAPH_BYTE = 0xE3
"""A UTF-8 character with this lead byte or a higher one is a word, as its script has no spaces."""
PUNCTUATION_BYTE = 0xE2
KMEANS_ITERATION_COUNT = 5
UNSEEN_WORD_COUNT = 5_000
WORD_PSEUDOCOUNT = 0.3
BACKOFF_PSEUDOCOUNT = 5


class UnigramMixture(NamedTuple):
    """log P(word | topic) = log P(word) + the topic's log-backoff + the word's gain, if any."""

    word_hashes: Array
    word_log_probs: Array
    """log P(word). The last entry is that of an unseen word."""
    entry_offsets: Array
    """The offset of each word's entries in `entry_topics` and `entry_gains`."""
    entry_topics: Array
    entry_gains: Array
    log_backoffs: Array
    log_weights: Array


class WordTable(NamedTuple):
    """The lookup structures of a `UnigramMixture`."""

    words: HashIndex
    dense_rows: Array
    """The row of each word in `dense_gains`, or −1 if it has entries in few topics."""
    dense_gains: Array


@compiled
def hash_words(symbols: Array, offsets: Array) -> tuple[Array, Array]:
    """Return each word's FNV-1a hash, ignoring case and digit values, and each line's offset."""
    hashes, word_offsets = np.empty(len(symbols) // 2 + len(offsets), np.uint32), offsets * 0
    count = 0
    for line in range(len(offsets) - 1):
        length, follows_ideograph, is_in_word = 0, False, False
        for byte in symbols[offsets[line] : offsets[line + 1]]:
            if byte & 0xC0 != 0x80:  # The lead byte of a character.
                is_in_word = _is_word_character(byte)
                if not is_in_word or follows_ideograph or byte >= FIRST_IDEOGRAPH_BYTE:
                    length = 0
                if is_in_word and not length and count < len(hashes):
                    hashes[count], count = 0x811C9DC5, count + 1
                length, follows_ideograph = length + is_in_word, byte >= FIRST_IDEOGRAPH_BYTE
            if is_in_word and length <= STEM_LENGTH:
                folded = 48 if 48 <= byte <= 57 else byte | 32 if byte < 128 else byte
                hashes[count - 1] = (hashes[count - 1] ^ folded) * 0x01000193
        word_offsets[line + 1] = count
    return hashes[:count], word_offsets


@subroutine
def _is_word_character(byte: int) -> bool:
    return 48 <= byte <= 57 or 97 <= byte | 32 <= 122 or 0xC3 <= byte != PUNCTUATION_BYTE


def fit_mixture(
    hashes: Array, offsets: Array, max_topic_count: int, rng: np.random.Generator
) -> UnigramMixture:
    """Cluster the lines, then apply Witten–Bell smoothing to each cluster's word counts."""
    word_hashes, words = np.unique(hashes, return_inverse=True)
    line_count, word_count = len(offsets) - 1, len(word_hashes)
    lines = np.repeat(np.arange(line_count), np.diff(offsets))
    occurrences = csr_array((np.ones(len(words)), (lines, words)), (line_count, word_count)).sign()
    clusters = _cluster_lines(occurrences, max_topic_count, rng)
    _, line_topics, sizes = np.unique(clusters, return_inverse=True, return_counts=True)
    entries, counts = np.unique(words * len(sizes) + line_topics[lines], return_counts=True)
    words, topics = np.divmod(entries, len(sizes))
    unigrams = np.bincount(words, counts, word_count + 1) + WORD_PSEUDOCOUNT
    unigrams /= unigrams.sum() + WORD_PSEUDOCOUNT * UNSEEN_WORD_COUNT
    backoff_counts = np.bincount(topics, minlength=len(sizes)) + BACKOFF_PSEUDOCOUNT
    return UnigramMixture(
        word_hashes,
        np.log(unigrams).astype(np.float32),
        np.searchsorted(words, np.arange(word_count + 2)).astype(np.int32),
        topics.astype(np.int32),
        np.log1p(counts / (backoff_counts[topics] * unigrams[words])).astype(np.float32),
        np.log(backoff_counts / (backoff_counts + np.bincount(topics, counts, len(sizes)))),
        np.log(sizes / sizes.sum()),
    )


def _cluster_lines(occurrences: csr_array, max_count: int, rng: np.random.Generator) -> Array:
    """Run spherical k-means on the IDF-weighted rows of a binary lines × words matrix."""

    def normalize_rows(rows: csr_array) -> csr_array:
        return diags_array(1 / np.sqrt(rows.power(2).sum(1) + 1e-12)) @ rows

    line_count = occurrences.shape[0]
    idf = np.log((line_count + 1) / (occurrences.sum(0) + 0.5))
    vectors = normalize_rows(occurrences * idf).tocsr()
    centroids = vectors[rng.permutation(line_count)[:max_count]]
    for _ in range(KMEANS_ITERATION_COUNT):
        clusters = (vectors @ centroids.T).toarray().argmax(1)
        membership = csr_array((np.ones(line_count), (clusters, np.arange(line_count))))
        centroids = normalize_rows(membership @ vectors)
    return clusters


def build_word_table(mixture: UnigramMixture) -> WordTable:
    """Index the words, and give each frequent one a gain for every topic."""
    entry_counts, topic_count = np.diff(mixture.entry_offsets), len(mixture.log_weights)
    is_dense = entry_counts > topic_count // 8
    dense_rows = np.where(is_dense, is_dense.cumsum() - 1, -1)
    rows = dense_rows.repeat(entry_counts)
    dense_gains = np.zeros((is_dense.sum(), topic_count), np.float32)
    dense_gains[rows[rows >= 0], mixture.entry_topics[rows >= 0]] = mixture.entry_gains[rows >= 0]
    return WordTable(build_index(_widen_hashes(mixture.word_hashes)), dense_rows, dense_gains)


def _widen_hashes(hashes: Array) -> Array:
    return hashes.astype(np.uint64) << np.uint64(32)


def compute_summary(
    mixture: UnigramMixture, table: WordTable, symbols: Array, offsets: Array
) -> Array:
    """Return N×2 values: the `rarity` and the `incoherence` of each line."""
    hashes, word_offsets = hash_words(symbols, offsets)
    find_rows(table.words, _widen_hashes(hashes), words := np.empty(len(hashes), np.uint32))
    unigram_log_probs, maxima, log_joints = _compute_log_joints(mixture, table, words, word_offsets)
    # NumPy's exponential uses SIMD, and Numba's does not.
    log_ratios = maxima + np.log(np.exp(log_joints, out=log_joints).sum(1), dtype=float)
    totals = np.array([unigram_log_probs + log_ratios, log_ratios])
    return (-totals / np.maximum(word_offsets[1:] - word_offsets[:-1], 1)).T


@compiled
def _compute_log_joints(
    mixture: UnigramMixture, table: WordTable, words: Array, offsets: Array
) -> tuple[Array, Array, Array]:
    """Return log P(line) under the unigram model, and N×topics log P(line, topic) relative to it.

    The latter is split into its maximum for each line, and the differences from that maximum.
    """
    _, word_log_probs, entry_offsets, topics, gains, log_backoffs, log_weights = mixture
    line_count, topic_count = len(offsets) - 1, min(len(log_weights), len(log_backoffs))
    unigram_log_probs, maxima = np.zeros(line_count), np.zeros(line_count)
    differences, log_joints = np.empty((line_count, topic_count), np.float32), np.empty(topic_count)
    for line in range(line_count):
        _fill_log_priors(log_joints, log_weights, log_backoffs, offsets[line + 1] - offsets[line])
        for index in range(offsets[line], offsets[line + 1]):
            word = np.int64(words[index])
            unigram_log_probs[line] += word_log_probs[word]
            if table.dense_rows[word] >= 0:
                _add_gains(log_joints, table.dense_gains[table.dense_rows[word]])
                continue
            for entry in range(entry_offsets[word], entry_offsets[word + 1]):
                log_joints[np.uint32(topics[np.uint64(entry)])] += gains[np.uint64(entry)]
        maxima[line] = _subtract_maximum(log_joints, differences[line])
    return unigram_log_probs, maxima, differences


@subroutine
def _fill_log_priors(output: Array, log_weights: Array, log_backoffs: Array, count: int) -> None:
    for topic in range(len(output)):
        output[topic] = log_weights[topic] + count * log_backoffs[topic]


@subroutine
def _add_gains(log_joints: Array, gains: Array) -> None:
    for topic in range(len(log_joints)):
        log_joints[topic] += gains[topic]


@subroutine
def _subtract_maximum(values: Array, output: Array) -> float:
    """Return the maximum. Differences are clipped, because subnormal exponentials are slow."""
    maximum = -np.inf
    for index in range(len(values)):
        if values[index] > maximum:
            maximum = values[index]
    for index in range(len(values)):
        output[index] = max(values[index] - maximum, -50.0)
    return maximum
