import json
import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
import samples
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import generate_vectors

from oddbits import Detector, OddbitsError, load
from oddbits.cli import run
from oddbits.core.options import ReadOptions
from oddbits.kinds import detect_kind
from oddbits.kinds.embedding import Embeddings
from oddbits.kinds.embedding import kind as kind_module
from oddbits.kinds.embedding.reading import RESOLUTION, encode_vectors
from oddbits.numerics.sphere import normalize_rows

TRAINING, INLIERS, OUTLIERS = (
    generate_vectors(300),
    generate_vectors(200, seed=1),
    generate_vectors(20, center_seed=1),
)


@pytest.fixture(scope="module")
def detector():
    return Detector("embedding").fit(TRAINING)


def create_frame(array, **columns):
    return pl.DataFrame({**columns, "vector": array.tolist()})


def save(path, write):
    write(path)
    return path


def fit_kind(data, **options):
    return Embeddings.fit(data, ReadOptions(**options))


COLUMN_INPUTS = {
    "pandas": lambda array, _: pd.DataFrame({"vector": list(array)}),
    "polars list": lambda array, _: create_frame(array),
    "polars array": lambda array, _: pl.DataFrame({"vector": array}),
    "lazy": lambda array, _: create_frame(array).lazy(),
    "records": lambda array, _: [{"vector": row} for row in array],
    "with ids": lambda array, _: create_frame(array, doc_id=range(len(array))),
    "parquet": lambda array, path: save(path / "a.parquet", create_frame(array).write_parquet),
    "jsonl": lambda array, path: save(path / "a.jsonl", create_frame(array).write_ndjson),
    "numpy text": lambda array, path: save(
        path / "a.csv",
        pd.DataFrame(
            {"vector": [np.array2string(v, precision=17) for v in array * np.float64(1)]}
        ).to_csv,
    ),
    "csv": lambda array, path: save(
        path / "a.csv", lambda p: pd.DataFrame({"vector": array.tolist()}).to_csv(p, index=False)
    ),
}
MATRIX_INPUTS = {
    "array": lambda array, _: array,
    "lists": lambda array, _: array.tolist(),
    "numeric columns": lambda array, _: pd.DataFrame(array).add_prefix("x"),
    "npy": lambda array, path: save(path / "a.npy", lambda p: np.save(p, array)),
    "npz": lambda array, path: save(path / "a.npz", lambda p: np.savez(p, X=array)),
    "numeric csv": lambda array, path: save(
        path / "a.csv", lambda p: np.savetxt(p, array, delimiter=",")
    ),
}


@pytest.mark.parametrize("name", COLUMN_INPUTS | MATRIX_INPUTS)
def test_every_input_gives_the_same_vectors_and_only_a_column_is_detected(name, detector, tmp_path):
    data = (COLUMN_INPUTS | MATRIX_INPUTS)[name](INLIERS[:30], tmp_path)
    expected = samples.require_kind("embedding" if name in COLUMN_INPUTS else "table")
    assert detect_kind(data) is expected
    np.testing.assert_array_equal(fit_kind(data)[1].batch, encode_vectors(INLIERS[:30]))
    np.testing.assert_allclose(detector.assess(data).score, detector.assess(INLIERS[:30]).score)


def test_tensors_and_series_are_read(detector):
    torch = pytest.importorskip("torch")
    tensor, expected = torch.tensor(OUTLIERS, requires_grad=True), detector.assess(OUTLIERS).score
    for data in tensor, tensor.bfloat16(), list(tensor.detach()), pd.Series(list(OUTLIERS)):
        np.testing.assert_allclose(detector.assess(data).score, expected, 0.01)


def test_other_content_or_varying_lengths_keep_a_table():
    samples.require_kind("table")
    frame = create_frame(INLIERS, price=INLIERS[:, 0])
    assert detect_kind(frame).name == "table"
    assert detect_kind(frame, ReadOptions(column="vector")).name == "embedding"
    assert detect_kind(frame, ReadOptions(ignore=["price"])).name == "embedding"
    assert detect_kind(pl.DataFrame({"a": [[1] * n for n in range(9, 30)]})).name == "table"


def test_column_and_id_are_stored(tmp_path):
    def build(array):
        names = [f"row {index}" for index in range(len(array))]
        return create_frame(array, name=names, other=(-array).tolist())

    Detector(column="vector", id="name").fit(build(TRAINING)).save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    result = loaded.assess(build(INLIERS))
    assert result.id[:2].tolist() == ["row 0", "row 1"]
    np.testing.assert_array_equal(result.score, loaded.assess(INLIERS).score)


def test_a_detector_with_column_options_scores_bare_vectors():
    frame = create_frame(TRAINING, name=list(map(str, range(300))), user=np.arange(300) // 2)
    detector = Detector(column="vector", id="name", group="user").fit(frame)
    expected = detector.assess(frame[:3]).score
    for data in TRAINING[:3], list(TRAINING[:3]):
        np.testing.assert_allclose(detector.assess(data).score, expected)


def test_unnamed_id_column_is_excluded_again_at_scoring():
    labeled = np.c_[np.arange(300) + 1_000, TRAINING]
    kind, training_set = fit_kind(labeled, id="1")
    for data, first_id in (labeled, "1000"), (TRAINING, 0):
        chunk = next(kind.read(data, ReadOptions()))
        assert chunk.ids[0] == first_id
        np.testing.assert_array_equal(chunk.batch, training_set.batch)


def test_numeric_columns_are_matched_by_name():
    frame = pd.DataFrame(TRAINING).add_prefix("x")
    kind, training_set = fit_kind(frame)
    chunk = next(kind.read(frame[frame.columns[::-1]], ReadOptions()))
    np.testing.assert_array_equal(chunk.batch, training_set.batch)


def test_invalid_vectors_become_error_rows(detector, tmp_path):
    valid = INLIERS[0].tolist()
    cells = [valid, [0.0] * 24, [np.nan, *valid[1:]], valid[:5], None, "text", valid]
    path = tmp_path / "a.jsonl"
    path.write_text("\n".join(json.dumps({"vector": cell}) for cell in cells))
    for data in cells, pd.DataFrame({"vector": cells}), path:
        result = detector.assess(data)
        assert result.status.tolist() == ["ok", *["error"] * 5, "ok"]
        causes = ["zero", "NaN", "5 values, not 24", "missing", "not a list"]
        assert all(map(str.__contains__, result.reason[1:-1], causes, strict=True))


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (np.zeros((20, 4)), {}, "none of the 20 samples.*zero"),
        (np.ones((20, 1)), {}, "vector"),
        (np.ones((20, 3, 3)), {}, "2-D"),
        (create_frame(INLIERS, other=INLIERS.tolist()), {}, "--column"),
        (create_frame(INLIERS), {"column": "absent"}, "no column absent"),
        (pd.DataFrame({"a": ["1,5"] * 9, "b": ["2,5"] * 9}), {}, "not a list of numbers.*1,5"),
        (create_frame(INLIERS), {"time": "date"}, "can be 'order'"),
        (pd.DataFrame(INLIERS).add_prefix("x").assign(label=range(200)), {}, "integers.*label"),
    ],
)
def test_invalid_training_data_names_the_cause(data, options, message):
    with pytest.raises(OddbitsError, match=message):
        Detector("embedding", **options).fit(data)


def test_reason_gives_the_input_index_and_similarity_of_the_nearest_sample(caplog):
    training = np.r_[np.zeros((3, 24)), TRAINING]
    reasons = Detector("embedding").fit(training).assess(OUTLIERS).reason
    assert "Left out 3 of 303" in caplog.text
    similarities = normalize_rows(OUTLIERS) @ normalize_rows(training).T
    for reason, row in zip(reasons, similarities, strict=True):
        index, similarity = re.search(r"index (\d+), at cosine similarity (\S+)", reason).groups()
        assert row[int(index)] == pytest.approx(row.max(), abs=0.005)
        assert float(similarity) == pytest.approx(row.max(), abs=0.01)


def test_stored_vectors_are_bounded_and_keep_their_input_indices(monkeypatch):
    monkeypatch.setattr(kind_module, "MAX_TRAINING_VALUE_COUNT", 24 * 50)
    for sample in None, 200:
        kind, training_set = fit_kind(TRAINING, sample=sample)
        assert (len(kind.exemplars.codes), len(training_set.batch)) == (50, sample or 50)
        pair = kind.exemplars.codes.astype(float), TRAINING[kind.exemplars.indices]
        assert np.vecdot(*map(normalize_rows, pair)).min() > 0.9999


@given(st.integers(0, 99), st.sampled_from([1e-200, 1e-3, 7.0, 1e200]))
@settings(max_examples=20)
def test_encoding_is_a_unit_vector_at_any_scale(seed, scale):
    array = generate_vectors(5, seed)
    np.testing.assert_allclose(
        encode_vectors(scale * array), normalize_rows(array), atol=RESOLUTION
    )


@pytest.mark.parametrize("noise", [0, 0.01])
def test_duplicates_do_not_raise_the_false_alarm_rate(noise):
    rng = np.random.default_rng(0)
    copies = rng.permutation(generate_vectors(150).repeat(4, 0)) + rng.normal(0, noise, (600, 24))
    detector = Detector("embedding", alpha=0.05).fit(copies)
    assert len(detector.fitted_.calibration) <= 160
    assert detector.assess(generate_vectors(1_000, seed=1)).flagged.mean() < 0.1


def test_a_few_recurring_vectors_pass_and_others_are_flagged():
    vectors = generate_vectors(4, width=100)
    detector = Detector("embedding").fit(np.tile(vectors, (100, 1)))
    assert detector.assess(np.r_[vectors, -vectors]).flagged.tolist() == [False] * 4 + [True] * 4


def test_group_column_merges_groups():
    _, training_set = fit_kind(create_frame(TRAINING, user=np.arange(300) // 10), group="user")
    assert len(set(training_set.groups)) == 30


@pytest.mark.parametrize("width", [3, 64])
def test_false_alarm_rate_holds(width):
    rates = []
    for seed in range(4):
        array = generate_vectors(700, seed, seed, width)
        detector = Detector("embedding", alpha=0.1, random_state=seed).fit(array[:200])
        rates.append(detector.assess(array[200:]).flagged.mean())
    assert 0.05 < np.mean(rates) < 0.135


def test_outliers_of_a_single_cluster_are_flagged():
    rng = np.random.default_rng(0)
    detector = Detector("embedding").fit(rng.normal(3, 1, (300, 64)))
    assert detector.assess(rng.normal(3, 3, (50, 64))).flagged.all()


def test_only_the_reference_gives_bits_and_they_match_the_entropy_of_the_rounding():
    array = np.random.default_rng(0).normal(size=(1_000, 64))
    detector = Detector("embedding").fit(array[:500])
    result, diagnosis = detector.assess(array[500:]), detector.diagnose(array[500:]).to_dict()
    entropy = np.log2(np.sqrt(2 * np.pi * np.e / 64) / RESOLUTION)
    assert np.isnan(result.model_bits).all()
    assert entropy < result.reference_bits.mean() < entropy + 0.3
    assert entropy < diagnosis["other"]["entropy_upper"] < entropy + 0.3
    assert diagnosis["other"]["cross_entropy"] is None and diagnosis["other"]["kl_lower"] is None


def test_drift_check_and_audit(detector):
    assert not detector.drift(INLIERS).shifted
    assert detector.drift(np.r_[INLIERS, OUTLIERS]).shifted
    check = detector.check(INLIERS)
    assert check.calibrated and len(check.corruptions) == 6 and not check.blind_spots
    top = detector.audit(np.r_[TRAINING, OUTLIERS[:1]]).ranking[:1]
    assert top.id.tolist() == [300] and "index 300" not in top.reason[0]


def test_commands_write_reports_and_filter_rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    create_frame(TRAINING).write_parquet("train.parquet")
    create_frame(np.r_[INLIERS[:5], OUTLIERS]).write_parquet("new.parquet")
    run(["fit", "train.parquet", "-o", "model"])
    for command in "score", "drift":
        run([command, "model", "new.parquet", "--report", f"{command}.html"])
        assert "nearest training sample" in (tmp_path / f"{command}.html").read_text()
    run(["filter", "model", "new.parquet", "-o", "kept.parquet"])
    assert pl.read_parquet("kept.parquet").equals(create_frame(INLIERS[:5]))


@pytest.mark.parametrize("separator", "\t;|")
@pytest.mark.parametrize(("joiner", "has_header"), [(", ", True), (",", False), (" ", True)])
def test_an_unquoted_vector_column_is_read(tmp_path, encode, separator, joiner, has_header):
    vectors = (f"[{joiner.join(map(str, vector))}]" for vector in TRAINING.tolist())
    rows = [("id", "vector"), *((f"document {n}", text) for n, text in enumerate(vectors))]
    (path := tmp_path / "vectors.csv").write_text(
        "\n".join(map(separator.join, rows[not has_header :]))
    )
    assert not has_header or detect_kind(path, ReadOptions()) is Embeddings
    kind, training_set = fit_kind(path)
    np.testing.assert_array_equal(training_set.batch, encode_vectors(TRAINING.astype(float)))
    np.testing.assert_array_equal(encode(kind, path), training_set.batch)


def test_vectors_are_read_from_a_field_of_a_struct(tmp_path):
    frame = pl.DataFrame({"item": [{"n": 1, "vector": vector} for vector in TRAINING.tolist()]})
    for data in frame, save(tmp_path / "vectors.parquet", frame.write_parquet):
        batch = fit_kind(data, column="item.vector")[1].batch
        np.testing.assert_array_equal(batch, encode_vectors(TRAINING.astype(float)))
