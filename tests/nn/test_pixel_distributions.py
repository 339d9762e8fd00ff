"""Pixel distributions are normalised and causal, and their samplers follow them."""

import numpy as np
import pytest
import torch
from scipy import stats

from oddbits.core.space import Space
from oddbits.models.local.network import LocalNetwork
from oddbits.models.pixelcnn.gated import GatedPixelCnnNetwork, compute_bin_log_prob
from oddbits.models.pixelcnn.network import CausalContext, PixelCnnNetwork
from oddbits.models.vae.dcgan import DcganDecoder
from oddbits.models.vae.decoders import PatchDecoder


def compute_terms(network, samples):
    with torch.no_grad():
        return network.statistics(samples, ["terms"])["terms"].flatten(1)


@pytest.mark.parametrize("shape", [(5, 7, 1), (3, 4, 3)], ids=str)
@pytest.mark.parametrize(
    ("network_type", "preset"), [(PixelCnnNetwork, "small"), (GatedPixelCnnNetwork, "large")]
)
def test_pixelcnn_is_causal(network_type, preset, shape, build_randomized, generator):
    network = build_randomized(lambda: network_type(Space("image", shape), preset), 0.05)
    size = np.prod(shape)
    image = torch.randint(1, 6, (size,), generator=generator, dtype=torch.uint8)
    perturbed = image + 3 * torch.eye(size, dtype=torch.uint8)
    before, after = (
        compute_terms(network, x.reshape(-1, *shape)) for x in (image.repeat(size), perturbed)
    )
    changed = before != after  # Entry (i, j): whether perturbing value i changed term j.
    assert not changed.tril(-1).any()
    assert changed.diagonal().all()


@pytest.mark.parametrize("shape", [(64, 64, 1), (17, 33, 1)], ids=str)
def test_pixelcnn_context_is_exactly_the_earlier_pixels(shape):
    context = CausalContext(shape, 1, 1)
    for parameter in context.parameters():
        torch.nn.init.ones_(parameter)  # No ReLU is inactive, and no paths cancel.
    images = torch.ones(1, 1, *shape[:2], requires_grad=True)
    features = context(images, context.run_vertical_stack(images)).flatten()
    for index in (0, shape[1], len(features) // 2 + 5, len(features) - shape[1], len(features) - 1):
        (gradient,) = torch.autograd.grad(features[index], images, retain_graph=True)
        assert torch.equal(gradient.flatten() > 0, torch.arange(len(features)) < index)


def test_gated_pixelcnn_probabilities_of_all_images_sum_to_one(build_randomized):
    network = build_randomized(lambda: GatedPixelCnnNetwork(Space("image", (1, 2, 1)), "small"))
    images = torch.cartesian_prod(*[torch.arange(256, dtype=torch.uint8)] * 2).view(-1, 1, 2, 1)
    assert compute_terms(network, images).double().sum(1).exp().sum() == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize(("location", "scale"), [(100.3, 0.25), (-40.0, 7.0), (254.0, 255.0)])
def test_logistic_bins_match_scipy_and_do_not_underflow(location, scale):
    actual = compute_bin_log_prob(torch.arange(256.0), torch.tensor(location), torch.tensor(scale))
    edges = [-np.inf, *np.arange(0.5, 255), np.inf]
    expected = np.diff(stats.logistic.cdf(edges, location, scale))
    np.testing.assert_allclose(actual.exp(), expected, rtol=1e-4, atol=1e-12)
    assert actual.isfinite().all()


def assert_distributed_as(samples, log_probabilities):
    """Test conditional distributions with the randomised probability integral transform."""
    probabilities = log_probabilities.double().exp()
    torch.testing.assert_close(
        probabilities.sum(1), torch.ones(len(samples)).double(), atol=1e-4, rtol=0
    )
    rows, values = torch.arange(len(samples)), samples.long()
    jitter = torch.rand(len(samples), generator=torch.Generator().manual_seed(1))
    quantiles = probabilities.cumsum(1)[rows, values] - jitter * probabilities[rows, values]
    assert stats.kstest(quantiles.numpy(), "uniform").pvalue > 0.01


def enumerate_last_value(samples):
    candidates = samples.repeat_interleave(256, 0)
    candidates[:, -1, -1, -1] = torch.arange(256).repeat(len(samples))
    return candidates


@pytest.mark.parametrize(
    "factory",
    [
        lambda: PixelCnnNetwork(Space("image", (2, 2, 3)), "small"),
        lambda: GatedPixelCnnNetwork(Space("image", (2, 2, 3)), "small"),
        lambda: LocalNetwork((2, 2, 3), 1, 8),
    ],
    ids=["pixelcnn", "gated", "local"],
)
def test_network_is_normalised_and_sampler_matches(factory, build_randomized, generator):
    network = build_randomized(factory)
    with torch.no_grad():
        samples = network.sample(100, generator)
    last_terms = compute_terms(network, enumerate_last_value(samples))[:, -1]
    assert_distributed_as(samples[:, -1, -1, -1], last_terms.view(-1, 256))


@pytest.mark.parametrize(("decoder_type", "sizes"), [(PatchDecoder, (4, 1)), (DcganDecoder, (2,))])
def test_decoder_is_normalised_and_sampler_matches(
    decoder_type, sizes, build_randomized, generator
):
    space = Space("image", (1, 2, 3))
    decoder = build_randomized(lambda: decoder_type(space, 2, *sizes), 0.3).eval()
    with torch.no_grad():
        samples = decoder.sample(torch.ones(200, 2), generator)
        inputs, _ = decoder.preprocess_samples(enumerate_last_value(samples), None)
        last_terms = decoder.compute_terms(inputs, torch.ones(len(inputs), 1, 2))[:, 0, -1]
    assert_distributed_as(samples[:, -1, -1, -1], last_terms.view(-1, 256))
