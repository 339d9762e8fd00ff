"""Pretrained networks, tested with small random ones that need no download."""

import json
import math
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import samples
from contract import assert_model_contract

from oddbits import Detector, OddbitsError, load
from oddbits.core import errors
from oddbits.core.kind import KINDS
from oddbits.core.model import Training
from oddbits.core.options import ReadOptions
from oddbits.models.language import Language
from oddbits.models.pretrained import model as pretrained
from oddbits.models.pretrained.model import DEFAULT_ENCODERS, Pretrained
from oddbits.nn import hub
from oddbits.numerics.ragged import to_object_array
from oddbits.numerics.ranking import auroc

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
huggingface_hub = pytest.importorskip("huggingface_hub")

LAYER_OPTIONS = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
COMMIT = "a" * 40
TEXT_SPACE = samples.require_kind("text")().space


def build_byte_tokenizer():
    from tokenizers import Tokenizer, models, pre_tokenizers

    alphabet = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "<s>"]
    tokenizer = Tokenizer(models.BPE({token: n for n, token in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token="<s>")


@pytest.fixture(scope="module")
def weights_root(tmp_path_factory):
    """A directory with a subdirectory for each network."""
    root, t = tmp_path_factory.mktemp("weights"), transformers
    options = LAYER_OPTIONS | {"intermediate_size": 16}
    builders = {
        "image": lambda: t.ViTModel(t.ViTConfig(**options, image_size=64, patch_size=16)),
        "dino": lambda: t.Dinov2Model(
            t.Dinov2Config(**LAYER_OPTIONS, image_size=64, patch_size=16)
        ),
        "resnet": lambda: t.ResNetModel(t.ResNetConfig(hidden_sizes=[16], depths=[1])),
        "text": lambda: t.BertForMaskedLM(t.BertConfig(**options, vocab_size=257)),
        "language": lambda: t.GPT2LMHeadModel(
            t.GPT2Config(**LAYER_OPTIONS, vocab_size=257, n_positions=32)
        ),
    }
    for name, build in builders.items():
        with torch.random.fork_rng():
            torch.manual_seed(0)
            build().save_pretrained(root / name)
        build_byte_tokenizer().save_pretrained(root / name)
    return root


@pytest.fixture
def text_directory(weights_root, tmp_path):
    return shutil.copytree(weights_root / "text", tmp_path / "text")


def encode_samples(kind_name, count=40):
    kind, training = KINDS[kind_name].fit(samples.generate_inliers(kind_name, count), ReadOptions())
    return kind, training.batch


def fit_on_text(model):
    return model.fit(encode_samples("text")[1], TEXT_SPACE, Training())


def create_detector(kind, directory, method="auto"):
    options = {"encoder": directory, "side": 32}
    return Detector(kind, "pretrained", method, alpha=0.1, options=options, steps=20)


@pytest.mark.parametrize("name", ["image", "dino", "resnet", "text"])
def test_encoder_satisfies_the_contract(weights_root, name):
    kind = "text" if name == "text" else "image"
    assert_model_contract(Pretrained(str(weights_root / name), 32), *encode_samples(kind))


def test_language_model_satisfies_the_contract(weights_root):
    assert_model_contract(Language(str(weights_root / "language")), *encode_samples("text"))


@pytest.mark.parametrize("kind", ["image", "text", "log"])
def test_saved_detector_flags_outliers(kind, weights_root, tmp_path, capfd):
    detector = create_detector(kind, weights_root / ("image" if kind == "image" else "text"))
    detector.fit(samples.generate_inliers(kind, 120)).save(tmp_path / "model")
    foreign = samples.generate_outliers(kind, 20)
    result = load(tmp_path / "model").assess(foreign)
    assert result.score == pytest.approx(detector.assess(foreign).score)
    assert result.flagged.all() and all(result.reason)
    assert np.isnan(result.model_bits).all()
    assert detector.assess(samples.generate_inliers(kind, 100, seed=1)).flagged.mean() < 0.25
    assert capfd.readouterr() == ("", "")


def test_diagnose_omits_values_that_need_a_code_length(weights_root):
    detector = create_detector("text", weights_root / "text", "likelihood").fit(
        samples.generate_text(80)
    )
    result = detector.diagnose(samples.generate_outliers("text", 40)).to_dict()
    assert result["other"]["cross_entropy"] is None and result["other"]["kl_lower"] is None
    assert result["other"]["entropy_upper"] > 0
    assert result["likelihood_auroc"] == pytest.approx(result["detector_auroc"])
    assert "not a code length" in result["notes"][0]


def test_fit_embeds_a_bounded_number_of_training_images_once(weights_root, monkeypatch):
    embedded, embed = [], Pretrained.embed
    monkeypatch.setattr(
        Pretrained, "embed", lambda m, b: embedded.extend(map(bytes, b)) or embed(m, b)
    )
    monkeypatch.setitem(pretrained.MAX_TRAINING_COUNTS, "image", 25)
    monkeypatch.setitem(pretrained.MAX_HOLDOUT_COUNTS, "image", 30)
    training = samples.generate_images(100)
    detector = create_detector("image", weights_root / "image").fit(training)
    planted_count = sum(map(len, detector.fitted_.planted_p_values.values()))
    assert len(embedded) - planted_count == len(set(embedded) & set(map(bytes, training))) == 55
    assert detector.assess(samples.generate_outliers("image", 5)).flagged.all()
    assert len(embedded) - planted_count == 60


def test_line_score_depends_only_on_its_own_prefix(weights_root):
    model = fit_on_text(Pretrained(str(weights_root / "text")))
    batch = to_object_array(
        [b"set a timer\n", b"\n", b"ab" * 200, b"ab" * 2_500_000, b"\xe2\x82\n"]
    )
    result = model.statistics(batch, ["log_prob"])["log_prob"] / TEXT_SPACE.dimensions(batch)
    assert np.isfinite(result).all() and result[2] == pytest.approx(result[3])
    assert model.statistics(batch[:1], ["log_prob"])["log_prob"] / 12 == pytest.approx(result[0])


def test_language_model_probabilities_are_normalised(weights_root):
    model = fit_on_text(Language(str(weights_root / "language")))

    def compute_log_prob(*lines):
        return model.statistics(to_object_array(lines), ["log_prob"])["log_prob"]

    # Random weights give an almost uniform distribution over the 257 tokens, and half are ASCII.
    conditional = compute_log_prob(
        *(b"ab" + bytes([byte]) for byte in range(128))
    ) - compute_log_prob(b"ab")
    assert np.exp(conditional).sum() == pytest.approx(0.5, abs=0.02)
    assert np.diff(compute_log_prob(b"a" * 30, b"a" * 130)) == pytest.approx(-100 * math.log(256))
    assert compute_log_prob(b"<s>") == pytest.approx(-3 * math.log(257), rel=0.05)


def test_language_reference_needs_no_general_dataset(weights_root):
    options = {"reference": "language", "language.weights": str(weights_root / "language")}
    detector = Detector("text", method="general-ratio", alpha=0.1, options=options)
    detector.fit(samples.generate_text(60))
    scores = (
        detector.assess(data).score
        for data in (samples.generate_text(20, 1), samples.generate_dna(20))
    )
    assert auroc(*scores) == 1


@pytest.mark.parametrize("file", ["model.safetensors", "tokenizer.json"])
def test_model_file_holds_a_digest_instead_of_the_weights(text_directory, tmp_path, file):
    create_detector("text", text_directory, "likelihood").fit(samples.generate_text(40)).save(
        tmp_path / "model"
    )
    assert (text_directory / file).read_bytes()[-64:] not in (tmp_path / "model").read_bytes()
    (text_directory / file).write_bytes((text_directory / file).read_bytes()[:-1] + b"\x01")
    with pytest.raises(OddbitsError, match="not hold the weights that this model was fitted with"):
        load(tmp_path / "model").assess(["set a timer"])


def test_moved_weights_are_found_through_the_environment(text_directory, tmp_path, monkeypatch):
    reference = fit_on_text(Pretrained(str(text_directory))).weights_reference
    moved = shutil.move(text_directory, tmp_path / "elsewhere" / "text")
    with pytest.raises(OddbitsError, match=r"does not exist.* ODDBITS_WEIGHTS"):
        reference.find_files()
    monkeypatch.setenv("ODDBITS_WEIGHTS", str(moved.parent))
    assert reference.find_files()[0] == moved


@pytest.fixture
def fake_hub(weights_root, tmp_path, monkeypatch):
    """The real client reads the cache. Downloads are copies, and are logged in `requests`."""
    cache, client = tmp_path / "models--someone--small", huggingface_hub.snapshot_download
    state = SimpleNamespace(snapshot=cache / "snapshots" / COMMIT, requests=[], reachable=True)

    def download(name, **options):
        if options["local_files_only"]:
            return client(name, cache_dir=tmp_path, **options)
        state.requests.append(options["revision"])
        if not state.reachable:
            raise ConnectionError("no route\nsecond line")
        shutil.copytree(weights_root / "text", state.snapshot, dirs_exist_ok=True)
        (cache / "refs").mkdir(exist_ok=True)
        (cache / "refs" / "main").write_text(COMMIT)
        return state.snapshot

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    return state


def test_stored_revision_is_downloaded_only_if_not_cached(fake_hub):
    reference = fit_on_text(Pretrained("someone/small")).weights_reference
    assert (reference.find_files()[0], reference.revision, fake_hub.requests) == (
        fake_hub.snapshot,
        COMMIT,
        [None],
    )
    (fake_hub.snapshot / "tokenizer.json").unlink()
    assert (reference.find_files()[0], fake_hub.requests) == (fake_hub.snapshot, [None, COMMIT])


def test_unreachable_hub_falls_back_to_the_cache_or_raises(fake_hub):
    reference = fit_on_text(Pretrained("someone/small")).weights_reference
    fake_hub.reachable = False
    assert fit_on_text(Pretrained("someone/small")).weights_reference.digest == reference.digest
    shutil.rmtree(fake_hub.snapshot)
    with pytest.raises(OddbitsError, match=r"^someone/small .* not be downloaded \(no route\)$"):
        reference.find_files()


def test_a_model_fitted_from_a_partial_cache_keeps_its_embeddings(fake_hub):
    model = fit_on_text(Pretrained("someone/small"))
    lines = to_object_array([b"hello world"])
    expected = model.embed(lines)
    (fake_hub.snapshot / "1_Pooling").mkdir()
    (fake_hub.snapshot / "1_Pooling/config.json").write_text('{"pooling_mode": "cls"}')
    reloaded = Pretrained(space=model.space, weights_reference=model.weights_reference)
    np.testing.assert_array_equal(reloaded.embed(lines), expected)
    assert not np.allclose(fit_on_text(Pretrained("someone/small")).embed(lines), expected)
    fake_hub.reachable = False
    (fake_hub.snapshot / "config.json").write_text("{}")
    with pytest.raises(OddbitsError, match="does not hold the weights"):
        model.weights_reference.find_files()


def test_pickles_and_code_are_not_loaded(text_directory):
    (text_directory / "own.py").write_text(f"open({str(text_directory / 'ran')!r}, 'w')")
    classes = {"AutoConfig": "own.Config", "AutoModel": "own.Model"}
    (text_directory / "config.json").write_text(
        json.dumps({"model_type": "own", "auto_map": classes})
    )
    with pytest.raises(OddbitsError, match=r"cannot be loaded: .*custom code"):
        fit_on_text(Pretrained(str(text_directory)))
    assert not (text_directory / "ran").exists()
    (text_directory / "model.safetensors").rename(text_directory / "pytorch_model.bin")
    with pytest.raises(OddbitsError, match=r"no model\.safetensors"):
        fit_on_text(Pretrained(str(text_directory)))


def test_missing_vocabulary_or_layer_is_rejected(text_directory):
    (text_directory / "tokenizer.json").unlink()
    with pytest.raises(OddbitsError, match="holds no tokenizer"):
        fit_on_text(Pretrained(str(text_directory)))
    config = json.loads((text_directory / "config.json").read_text())
    (text_directory / "config.json").write_text(json.dumps(config | {"num_hidden_layers": 2}))
    with pytest.raises(OddbitsError, match="has no weights for"):
        fit_on_text(Pretrained(str(text_directory)))


@pytest.mark.parametrize(
    ("kind", "model", "options", "message"),
    [
        ("text", "pretrained", {"encoder": "image"}, "ViTModel, not an encoder of text"),
        ("image", "pretrained", {"encoder": "text"}, "BertModel, not an encoder of images"),
        ("text", "pretrained", {"encoder": "absent"}, "there is no directory"),
        ("text", "pretrained", {"encoder": 3}, "a directory or a Hugging Face name"),
        ("image", "pretrained", {"side": 5}, "side must be an integer from 32 to 1,024"),
        ("text", "language", {"weights": "text"}, "no causal language model"),
        ("dna", "pretrained", {}, "does not take dna"),
    ],
)
def test_invalid_options_name_the_cause(weights_root, kind, model, options, message):
    options = {name: weights_root / v if isinstance(v, str) else v for name, v in options.items()}
    with pytest.raises(OddbitsError, match=message):
        Detector(kind, model, "likelihood", options=options).fit(samples.generate_inliers(kind, 20))


def test_missing_extra_gives_its_install_command(monkeypatch):
    monkeypatch.setattr(errors, "find_spec", lambda module: None)
    with pytest.raises(OddbitsError, match=r"pip install 'oddbits\[pretrained\]'"):
        fit_on_text(Pretrained())


def test_default_text_encoder_ranks_by_meaning(monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    try:
        name = DEFAULT_ENCODERS["sequence"]
        huggingface_hub.snapshot_download(
            name, allow_patterns=hub.FILE_PATTERNS, local_files_only=True
        )
    except OSError:
        pytest.skip(f"needs {name} in the Hugging Face cache")
    detector = Detector(model="pretrained", method="likelihood", alpha=0.1).fit(
        samples.generate_text(200)
    )
    related = ["wake me up at 7", "postpone my appointment", "schedule a call on friday"]
    unrelated = ["show me the rings of saturn", "how do i bake bread", "who won the world cup"]
    assert detector.assess(related).score.max() < detector.assess(unrelated).score.min()
