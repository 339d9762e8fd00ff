"""The contract of a model."""

import pickle

import numpy as np

from oddbits.core.model import Likelihood, Training
from oddbits.store.tree import decode_tree, encode_tree


def flatten_ragged(values):
    return np.concatenate(list(values)) if values.dtype == object else values


def assert_model_contract(model, kind, batch):
    """Assert determinism, batch independence and round trips for every statistic of `model`."""
    names = list(model.gives(kind.form))
    fitted, refitted = (model.fit(batch[:32], kind.space, Training(7, steps=2)) for _ in range(2))
    test_batch, arrays = batch[32:], {}
    expected = fitted.statistics(test_batch, names)
    reloaded = decode_tree(encode_tree(fitted, arrays), arrays)
    for name in names:
        assert len(expected[name]) == len(test_batch), name
        is_finite = np.isfinite(flatten_ragged(expected[name]))
        if name == "usual":  # Only the cells that a reason can name have typical values.
            is_finite = np.isfinite(expected[name]).all(2).any(1)
        if name == "expectation":  # Only a violation has an expected range.
            is_finite = np.isfinite(expected[name][:, 0])
        assert is_finite.all(), name
    for copy in refitted, reloaded, pickle.loads(pickle.dumps(fitted)):
        for name, values in copy.statistics(test_batch, names).items():
            np.testing.assert_array_equal(*map(flatten_ragged, (values, expected[name])), name)
    single = fitted.statistics(test_batch[3:4], names)
    for name in names:
        pair = map(flatten_ragged, (single[name], expected[name][3:4]))
        np.testing.assert_allclose(*pair, 2e-3, 2e-3, err_msg=name)
    assert ("log_prob" in names) == (model.likelihood(kind.form) != Likelihood.NONE)
    if model.has_code_length(kind.form):
        assert (expected["log_prob"] < 0).all()
    if "terms" in names and model.likelihood(kind.form) == Likelihood.EXACT:
        totals = [terms.sum(dtype=np.float64) for terms in expected["terms"]]
        np.testing.assert_allclose(totals, expected["log_prob"], 1e-4, 1e-3)
