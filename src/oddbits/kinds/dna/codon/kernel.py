"""A hidden Markov model of DNA whose states are the reading frames.

States 0–2 are the codon positions, 3–5 are those of the opposite strand, and 6–7 are non-coding.
Each state predicts a base from the previous bases. The index of an n-gram is a leading 1 bit and
then two bits for each base, so one table holds every order.
"""

from typing import Any, NamedTuple

import numpy as np

from oddbits.core.space import Array
from oddbits.numerics.compiled import compiled, subroutine, unchecked
from oddbits.numerics.lanes import define_load, sum_lanes

STATE_COUNT = 8
load_vector = define_load(STATE_COUNT, 1)
STATE_AT_PHASE = np.array(
    [[0, 1, 2, 3, 4, 5, 6, 7], [1, 2, 0, 4, 5, 3, 6, 7], [2, 0, 1, 5, 3, 4, 6, 7]]
)
"""The successor of each state after 0, 1 and 2 bases."""
DEGENERACY = np.array([0, 0, 1, 1, 0, 0, 0.5, 0.5])
"""How freely the base of each state can mutate. It is highest at the third codon position."""
STATE_PRIOR = np.array([0.145] * 6 + [0.065] * 2)
_PRIOR_LANES = STATE_PRIOR.astype(np.float32)
BLOCK_LENGTH = 12
"""The state is resampled only between blocks of whole codons, which saves most of the work."""
RESAMPLE_PROBABILITY = BLOCK_LENGTH / 500
BACKOFF_COUNT = 100.0
"""The pseudocount, in bases, of the next shorter context."""


class Hmms(NamedTuple):
    """A full model and three coarse models of no higher order, which one pass evaluates."""

    emissions: Array
    """Probabilities by position in the block modulo 3, n-gram, and state at the block's start."""
    coarse_emissions: Array
    """The same, with the states of the three models on the last axis."""
    non_base_probabilities: Array
    """The probability of each symbol that is not a base. The chain restarts after one."""


def build_emissions(emissions: list[Array], base_probability: float = 1.0) -> Array:
    """Convert P(base | context, state) of each order, as contexts × 4 × states, for `Hmms`."""
    table = np.zeros((8 * len(emissions[-1]), STATE_COUNT), np.float32)
    for probabilities in emissions:
        start = 4 * len(probabilities)
        table[start : 2 * start] = probabilities.reshape(start, STATE_COUNT) * base_probability
    return np.ascontiguousarray(table[:, STATE_AT_PHASE].transpose(1, 0, 2))


def smooth_counts(counts: Array) -> list[Array]:
    """Return the emissions of each order, from the counts of bases under their longest context."""
    sizes = 4 ** np.arange(1, len(counts).bit_length() // 2)
    tables = [counts[size : 2 * size].reshape(-1, 4, STATE_COUNT).astype(float) for size in sizes]
    for order in range(len(tables) - 1, 0, -1):
        tables[order - 1] += tables[order].reshape(4, -1, 4, STATE_COUNT).sum(0)
    emissions, backoff = [], np.full((1, 4, STATE_COUNT), 0.25)
    for table in tables:
        totals = table.sum(1, keepdims=True)
        emissions.append((table + BACKOFF_COUNT * backoff) / (totals + BACKOFF_COUNT))
        backoff = np.tile(emissions[-1], (4, 1, 1))
    return emissions


def scale_gc_odds(emissions: list[Array], factor: float) -> list[Array]:
    """Multiply the odds of G and C in each state by `factor` to the power of its `DEGENERACY`."""
    weights = factor ** np.outer([0, 1, 1, 0], DEGENERACY)
    return [table * weights / (table * weights).sum(1, keepdims=True) for table in emissions]


def reestimate_counts(emissions: list[Array], order: int, bases: Array, offsets: Array) -> Array:
    """Return the expected counts of one Baum–Welch step, for contexts of up to `order` bases."""
    extra_orders = range(1, order + 2 - len(emissions))
    emissions = emissions + [np.tile(emissions[-1], (4**extra, 1, 1)) for extra in extra_orders]
    counts = _compute_expected_counts(build_emissions(emissions), bases, offsets)
    return np.sum([counts[phase][:, np.argsort(STATE_AT_PHASE[phase])] for phase in range(3)], 0)


@unchecked
def _get_next_context(ngram: int, row_count: int) -> int:
    leading_bit = row_count >> 3
    return ngram if ngram < 2 * leading_bit else ngram & (leading_bit - 1) | leading_bit


@unchecked
def compute_log_probs(hmms: Hmms, symbols: Array, offsets: Array, probabilities: Array) -> Array:
    """Return N×5 values: the log-probabilities of the four models, by the forward algorithm.

    The last value is the log-ratio of the symbols that are not bases to uniformly random bases.
    Unless `probabilities` is empty, it receives each symbol's probability under the full model.
    """
    emissions, coarse_emissions, non_base_probabilities = hmms
    row_count, coarse_row_count = emissions.shape[1], coarse_emissions.shape[1]
    log_probs, products = np.zeros((len(offsets) - 1, 5)), np.ones(4)
    prior = load_vector(_PRIOR_LANES, 0)
    forward = prior, prior, prior, prior
    for sample in range(len(log_probs)):
        index, end, context = offsets[sample], offsets[sample + 1], 1
        while index < end:
            if context == 1:
                forward = prior, prior, prior, prior
            ngram, union, non_base_probability = context, 4, 1.0
            if index + BLOCK_LENGTH <= end and 8 * context >= row_count and not len(probabilities):
                union = 0
                for position in range(BLOCK_LENGTH):
                    symbol = symbols[np.uint64(index + position)]
                    ngram, union = 4 * ngram + symbol, union | symbol
            if union < 4:  # Most blocks hold only bases with full contexts, and need no branches.
                for shift in range(2 * BLOCK_LENGTH - 2, 0, -6):
                    for phase in range(3):
                        suffix = ngram >> (shift - 2 * phase)
                        row = _get_suffix_row(suffix, row_count)
                        coarse_row = _get_suffix_row(suffix, coarse_row_count)
                        forward = _emit_base(forward, hmms, phase, row, coarse_row)
                index += BLOCK_LENGTH
            else:
                ngram, phase, previous_mass = context, 0, 1.0
                block_end = min(index + BLOCK_LENGTH, end)
                while index < block_end and symbols[np.uint64(index)] < 4:
                    ngram = 4 * ngram + symbols[np.uint64(index)]
                    row = min(ngram, _get_suffix_row(ngram, row_count))
                    coarse_row = min(ngram, _get_suffix_row(ngram, coarse_row_count))
                    forward = _emit_base(forward, hmms, phase, row, coarse_row)
                    if len(probabilities):
                        mass = sum_lanes(forward[0])
                        probabilities[np.uint64(index)], previous_mass = mass / previous_mass, mass
                    index, phase = index + 1, 0 if phase == 2 else phase + 1
                if index < block_end:
                    non_base = min(symbols[index] - 4, len(non_base_probabilities) - 1)
                    non_base_probability = non_base_probabilities[non_base]
                    log_probs[sample, 4] += np.log(4 * non_base_probability)
                    if len(probabilities):
                        probabilities[index] = non_base_probability
                    index, ngram = index + 1, 1
            context = _get_next_context(ngram, row_count)
            forward, masses = _resample_states(forward, prior)
            for model in range(4):
                products[model] *= non_base_probability * masses[model]
            if index == end or min(products[0], products[1], products[2], products[3]) < 1e-200:
                for model in range(4):
                    log_probs[sample, model] += np.log(products[model])
                    products[model] = 1.0
    return log_probs


@subroutine
def _get_suffix_row(bases: int, row_count: int) -> int:
    """Return the row of the longest n-gram, whose bases are the lowest bits of `bases`."""
    return (bases & ((row_count >> 1) - 1)) + (row_count >> 1)


@subroutine
def _emit_base(forward: Any, hmms: Hmms, phase: int, row: int, coarse_row: int) -> Any:
    """Multiply the four vectors of forward probabilities by the emissions of one base."""
    emissions, coarse_emissions, _ = hmms
    offset = STATE_COUNT * (phase * emissions.shape[1] + row)
    coarse_offset = 3 * STATE_COUNT * (phase * coarse_emissions.shape[1] + coarse_row)
    return (
        forward[0] * load_vector(emissions, offset),
        forward[1] * load_vector(coarse_emissions, coarse_offset),
        forward[2] * load_vector(coarse_emissions, coarse_offset + STATE_COUNT),
        forward[3] * load_vector(coarse_emissions, coarse_offset + 2 * STATE_COUNT),
    )


@subroutine
def _resample_states(forward: Any, prior: Any) -> tuple[Any, Any]:
    """Return the four vectors of state probabilities of the next block, and their former sums."""
    first, second, third, fourth = forward
    masses = sum_lanes(first), sum_lanes(second), sum_lanes(third), sum_lanes(fourth)
    kept, resampled = np.float32(1 - RESAMPLE_PROBABILITY), prior * RESAMPLE_PROBABILITY
    return (
        first * (kept / masses[0]) + resampled,
        second * (kept / masses[1]) + resampled,
        third * (kept / masses[2]) + resampled,
        fourth * (kept / masses[3]) + resampled,
    ), masses


@compiled
def _compute_expected_counts(emissions: Array, bases: Array, offsets: Array) -> Array:
    counts = np.zeros(emissions.shape)
    for segment in range(len(offsets) - 1):
        ngrams, context = np.empty(offsets[segment + 1] - offsets[segment], np.uint32), 1
        likelihoods = np.ones(((len(ngrams) + BLOCK_LENGTH - 1) // BLOCK_LENGTH, STATE_COUNT))
        for index in range(len(ngrams)):
            ngrams[index] = 4 * context + bases[offsets[segment] + index]
            context = _get_next_context(int(ngrams[index]), emissions.shape[1])
            block = index // BLOCK_LENGTH
            for state in range(STATE_COUNT):
                likelihoods[block, state] *= emissions[index % 3, ngrams[index], state]
        posteriors = _compute_posteriors(likelihoods)
        for index in range(len(ngrams)):
            for state in range(STATE_COUNT):
                counts[index % 3, ngrams[index], state] += posteriors[index // BLOCK_LENGTH, state]
    return counts


@compiled
def _compute_posteriors(likelihoods: Array) -> Array:
    """Run forward–backward on blocks × states likelihoods."""
    posteriors, masses = likelihoods.copy(), np.zeros(len(likelihoods))
    backward, stay_probability = np.ones(STATE_COUNT), 1 - RESAMPLE_PROBABILITY
    for block in range(len(likelihoods)):
        for state in range(STATE_COUNT):
            previous = posteriors[block - 1, state] if block else STATE_PRIOR[state]
            resampled = RESAMPLE_PROBABILITY * STATE_PRIOR[state]
            posteriors[block, state] *= stay_probability * previous + resampled
            masses[block] += posteriors[block, state]
        for state in range(STATE_COUNT):
            posteriors[block, state] /= masses[block]
    for block in range(len(likelihoods) - 1, -1, -1):
        resampled = 0.0
        for state in range(STATE_COUNT):
            posteriors[block, state] *= backward[state]
            backward[state] *= likelihoods[block, state] / masses[block]
            resampled += STATE_PRIOR[state] * backward[state]
        for state in range(STATE_COUNT):
            backward[state] = stay_probability * backward[state] + RESAMPLE_PROBABILITY * resampled
    return posteriors


def sample_read(hmms: Hmms, length: int, rng: np.random.Generator) -> bytes:
    """Draw a read of `length` symbols from the full model."""
    symbols, context, position, state = bytearray(), 1, 0, 0
    for _ in range(length):
        if position == 0 or (position % BLOCK_LENGTH == 0 and rng.random() < RESAMPLE_PROBABILITY):
            state = rng.choice(STATE_COUNT, p=STATE_PRIOR)
        base_probabilities = hmms.emissions[position % 3, 4 * context : 4 * context + 4, state]
        cumulative = np.concatenate([base_probabilities, hmms.non_base_probabilities]).cumsum()
        symbols.append(symbol := int(cumulative.searchsorted(rng.random() * cumulative[-1])))
        next_context = _get_next_context(4 * context + symbol, hmms.emissions.shape[1])
        context, position = (next_context, position + 1) if symbol < 4 else (1, 0)
    return bytes(symbols)
