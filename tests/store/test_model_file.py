import hashlib
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import samples
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from oddbits import Detector, OddbitsError, load, store
from oddbits.store.file import HEADER, MAGIC
from oddbits.store.tree import decode_tree, encode_tree

FIXTURES = Path(__file__).parent / "fixtures"
VALID_FILE = (FIXTURES / "format-1" / "table.oddbits").read_bytes()
ARRAYS = arrays(
    st.sampled_from(["u1", "i8", "f4", "f8", "?"]), array_shapes(min_dims=0, min_side=0)
)
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text()
    | ARRAYS
    | ARRAYS.map(np.transpose),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


def add_header(payload, version=store.FORMAT):
    return HEADER.pack(MAGIC, version, hashlib.sha256(payload).digest()) + payload


def edit_tree(change):
    tensors = safetensors.numpy.load(VALID_FILE[HEADER.size :])
    tree = change(tensors["tree"].tobytes().decode())
    return add_header(
        safetensors.numpy.save(tensors | {"tree": np.frombuffer(tree.encode(), "u1")}), 1
    )


@given(VALUES)
def test_any_stored_value_round_trips(value):
    tensors = {}
    tree = json.dumps(encode_tree(value, tensors))
    decoded = decode_tree(json.loads(tree), safetensors.numpy.load(safetensors.numpy.save(tensors)))
    assert type(decoded) is type(value)
    np.testing.assert_equal(decoded, value)


def test_damaged_files_are_rejected(tmp_path):
    rng, path = np.random.default_rng(0), tmp_path / "model"
    for trial in range(1_000):
        index = rng.integers(64 if trial % 5 == 0 else len(VALID_FILE))
        flipped = bytes([VALID_FILE[index] ^ 1 << rng.integers(8)])
        rest = [
            b"",
            flipped + VALID_FILE[index + 1 :],
            VALID_FILE[index + 1 :],
            flipped + VALID_FILE[index:],
        ][trial % 4]
        path.write_bytes(VALID_FILE[:index] + rest)
        with pytest.raises(OddbitsError, match=r"damaged|not an oddbits model"):
            store.load(path)


def test_a_corrupted_tree_with_a_valid_checksum_is_rejected_or_scores(tmp_path):
    rng, path, outcomes = np.random.default_rng(0), tmp_path / "model", []

    def corrupt_tree(tree):
        index = rng.integers(len(tree))
        return tree[:index] + rng.choice([*'0{}[]",:x-']) + tree[index + rng.integers(3) :]

    for _ in range(300):
        path.write_bytes(edit_tree(corrupt_tree))
        try:
            result = load(path).assess(samples.generate_outliers("table", 2))
            outcomes.append("scored" if np.isfinite(result.p_value).all() else "invalid")
        except OddbitsError:
            outcomes.append("rejected")
    assert set(outcomes) == {"scored", "rejected"}


def iterate_objects(node):
    """Yield the `fields` dictionary of every stored object in a JSON tree."""
    if isinstance(node, dict):
        yield from [node["fields"]] if "class" in node else []
        node = list(node.values())
    for child in node if isinstance(node, list) else []:
        yield from iterate_objects(child)


def test_a_file_that_lacks_any_field_is_rejected(tmp_path):
    path = tmp_path / "model"
    Detector(alpha=0.1).fit(samples.generate_table(40)).save(path)
    tensors = safetensors.numpy.load(path.read_bytes()[HEADER.size :])
    tree = json.loads(tensors["tree"].tobytes())
    for fields in list(iterate_objects(tree)):
        for name in list(fields):
            value = fields.pop(name)
            encoded = np.frombuffer(json.dumps(tree).encode(), "u1")
            path.write_bytes(add_header(safetensors.numpy.save(tensors | {"tree": encoded})))
            with pytest.raises(OddbitsError, match=f"lacks the field {name}"):
                load(path)
            fields[name] = value


def test_a_null_fitted_field_is_rejected(tmp_path):
    def clear_histograms(text):
        tree = json.loads(text)
        tree["fields"]["sources"]["dict"]["marginal"]["fields"]["histograms"] = None
        return json.dumps(tree)

    (tmp_path / "model").write_bytes(edit_tree(clear_histograms))
    with pytest.raises(OddbitsError, match=r"histograms of model\.marginal"):
        load(tmp_path / "model")


@pytest.mark.parametrize("kind", ["image", "table", "text", "log", "dna"])
def test_a_file_holds_no_module_path(kind, tmp_path):
    load(FIXTURES / "format-2" / f"{kind}.oddbits").save(tmp_path / "model")
    assert b'"class": "oddbits.' not in (tmp_path / "model").read_bytes()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not an oddbits model file"),
        (pickle.dumps({"a": 1}), "not an oddbits model file"),
        (add_header(VALID_FILE[HEADER.size :], 99), "has format 99"),
        (add_header(b"nonsense"), "not a valid model file"),
        (edit_tree(lambda _: "[1]"), "holds no detector"),
        (edit_tree(lambda _: "[" * 100_000), "not a valid model file"),
        (edit_tree(lambda _: '{"class": "subprocess.Popen", "fields": {}}'), "subprocess.Popen"),
    ],
    ids=["empty", "pickle", "later", "payload", "no detector", "deep", "unregistered class"],
)
def test_other_files_are_rejected(content, message, tmp_path):
    (tmp_path / "model").write_bytes(content)
    with pytest.raises(OddbitsError, match=message):
        load(tmp_path / "model")


def test_an_oversized_file_is_rejected_before_reading(tmp_path):
    with (tmp_path / "model").open("wb") as stream:
        stream.write(VALID_FILE)
        stream.truncate(2**40)
    with pytest.raises(OddbitsError, match="the model file limit"):
        load(tmp_path / "model")
