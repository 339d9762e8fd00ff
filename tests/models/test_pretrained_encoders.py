"""An encoder's own preprocessing, pooling, prompt and layers apply."""

import json

import numpy as np
import pytest
import samples

from oddbits import OddbitsError
from oddbits.core.model import Training
from oddbits.core.space import Space
from oddbits.models.pretrained import Pretrained
from oddbits.nn import hub
from oddbits.numerics.ragged import to_object_array
from oddbits.store.legacy.pretrained import LegacyPretrained, LegacyWeightsReference

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

LAYER_OPTIONS = {
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 16,
}
IMAGES = samples.generate_images(4, side=32, channels=3)
LINES = to_object_array([b"hello world"])
SIZE = {"height": 32, "width": 32}


def fit_model(directory, batch, side=0):
    space = Space("sequence") if batch.dtype == object else Space("image", batch.shape[1:])
    return Pretrained(str(directory), side).fit(batch, space, Training())


def write_configs(directory, configs):
    for name, config in configs.items():
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_text(json.dumps(config))


def save_vit(directory, model_class=None):
    torch.manual_seed(0)
    model_class = model_class or transformers.ViTModel
    network = model_class(model_class.config_class(**LAYER_OPTIONS, image_size=32, patch_size=8))
    network.save_pretrained(directory)
    return network.eval().requires_grad_(False)


@pytest.fixture
def compute_states(tmp_path):
    """Save a text encoder in `tmp_path`, and return a function from a line to its T×F states."""
    torch.manual_seed(0)
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "hello", "world", "query"]
    tokenizer = transformers.BertTokenizer(vocab={word: index for index, word in enumerate(words)})
    network = transformers.BertModel(transformers.BertConfig(vocab_size=8, **LAYER_OPTIONS))
    tokenizer.save_pretrained(tmp_path)
    network.eval().requires_grad_(False).save_pretrained(tmp_path)
    return lambda line: network(**tokenizer(line, return_tensors="pt"))[0][0].numpy()


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("ViT", {"do_normalize": False}),
        ("ViT", {"do_rescale": False, "image_mean": [120, 110, 100], "image_std": [60, 50, 40]}),
        ("ViT", {"rescale_factor": 1 / 127.5}),
        ("MobileViT", {"size": {"shortest_edge": 32}, "crop_size": SIZE}),
    ],
)
def test_image_processor_options_apply(tmp_path, name, options):
    network = save_vit(tmp_path)
    processor = getattr(transformers, f"{name}ImageProcessor")(**{"size": SIZE} | options)
    processor.save_pretrained(tmp_path)
    expected = network(**processor(list(IMAGES), return_tensors="pt")).last_hidden_state.mean(1)
    np.testing.assert_allclose(fit_model(tmp_path, IMAGES).embed(IMAGES), expected, atol=1e-4)


@pytest.mark.parametrize("architecture", ["test_resnet", "test_vit"])
def test_timm_encoder_uses_its_own_normalisation_and_pooling(tmp_path, architecture):
    timm = pytest.importorskip("timm")
    network = timm.create_model(architecture).eval().requires_grad_(False)
    timm.models._hub.save_for_hf(network, tmp_path, safe_serialization=True)
    config = network.pretrained_cfg
    images = samples.generate_images(2, side=config["input_size"][1], channels=3)
    pixels = torch.tensor((images / 255 - config["mean"]) / config["std"]).float()
    features = network.forward_features(pixels.permute(0, 3, 1, 2))
    expected = network.forward_head(features, pre_logits=True)
    np.testing.assert_allclose(fit_model(tmp_path, images).embed(images), expected, atol=1e-4)
    assert fit_model(tmp_path, IMAGES, side=32).embed(IMAGES).shape == (4, expected.shape[1])


def test_nondeterministic_encoder_is_rejected(tmp_path):
    save_vit(tmp_path, transformers.ViTMAEModel)
    with pytest.raises(OddbitsError, match="nondeterministic encoder"):
        fit_model(tmp_path, IMAGES)


def test_embeddings_are_independent_of_torch_global_state(tmp_path):
    save_vit(tmp_path, transformers.ViTForImageClassification)
    random_state = torch.get_rng_state()
    expected = fit_model(tmp_path, IMAGES, 32).embed(IMAGES)
    assert torch.equal(torch.get_rng_state(), random_state)
    torch.set_default_dtype(torch.float64)
    try:
        with torch.autocast("cpu"):
            np.testing.assert_array_equal(fit_model(tmp_path, IMAGES, 32).embed(IMAGES), expected)
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(
    ("config", "pool"),
    [
        ({}, lambda states: states.mean(0)),
        ({"pooling_mode_cls_token": True}, lambda states: states[0]),
        ({"pooling_mode": "cls"}, lambda states: states[0]),
        ({"pooling_mode_lasttoken": True}, lambda states: states[-1]),
        ({"pooling_mode": "mean_sqrt_len_tokens"}, lambda states: states.sum(0) / 2),
        ({"pooling_mode": "weightedmean"}, lambda states: [0.1, 0.2, 0.3, 0.4] @ states),
        ({"pooling_mode": ["max", "cls"]}, lambda states: [*states.max(0), *states[0]]),
    ],
)
def test_pooling_mode_applies(tmp_path, compute_states, config, pool):
    write_configs(tmp_path, {"1_Pooling/config.json": config})
    expected = pool(compute_states("hello world"))
    np.testing.assert_allclose(fit_model(tmp_path, LINES).embed(LINES)[0], expected, atol=1e-5)


@pytest.mark.parametrize(("include_prompt", "start"), [(True, 0), (False, 2)])
def test_default_prompt_applies(tmp_path, compute_states, include_prompt, start):
    prompts = {"prompts": {"search": "query "}, "default_prompt_name": "search"}
    pooling = {"pooling_mode": "mean", "include_prompt": include_prompt}
    write_configs(
        tmp_path, {"config_sentence_transformers.json": prompts, "1_Pooling/config.json": pooling}
    )
    expected = compute_states("query hello world")[start:].mean(0)
    np.testing.assert_allclose(fit_model(tmp_path, LINES).embed(LINES)[0], expected, atol=1e-5)


def test_dense_module_applies_and_an_unknown_module_is_rejected(tmp_path, compute_states):
    modules = [{"type": "models.Dense", "path": "2_Dense"}]
    dense = {"activation_function": "torch.nn.modules.activation.Tanh"}
    write_configs(tmp_path, {"modules.json": modules, "2_Dense/config.json": dense})
    weight = np.eye(16, dtype=np.float32)[:3]
    save_file = pytest.importorskip("safetensors.numpy").save_file
    save_file({"linear.weight": weight}, tmp_path / "2_Dense/model.safetensors")
    expected = np.tanh(compute_states("hello world").mean(0)[:3])
    np.testing.assert_allclose(fit_model(tmp_path, LINES).embed(LINES)[0], expected, atol=1e-5)
    write_configs(tmp_path, {"modules.json": [{"type": "models.LSTM", "path": "2_LSTM"}]})
    with pytest.raises(OddbitsError, match="needs a LSTM module"):
        fit_model(tmp_path, LINES)


def test_legacy_reference_keeps_its_digest_and_pooling(tmp_path, compute_states):
    write_configs(tmp_path, {"1_Pooling/config.json": {"pooling_mode": "cls"}})
    digest = hub.WeightsReference.from_name(tmp_path).digest
    prompts = {"prompts": {"search": "query "}, "default_prompt_name": "search"}
    write_configs(tmp_path, {"config_sentence_transformers.json": prompts})
    with pytest.raises(OddbitsError, match="does not hold the weights"):
        hub.WeightsReference(str(tmp_path), None, digest).find_files()
    reference = LegacyWeightsReference(str(tmp_path), None, digest)
    model = LegacyPretrained(space=Space("sequence"), weights_reference=reference)
    expected = compute_states("hello world").mean(0)
    np.testing.assert_allclose(model.embed(LINES)[0], expected, atol=1e-5)
