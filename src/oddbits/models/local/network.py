"""A small network that predicts each pixel from its causal neighbourhood.

Tensors are laid out as images × units × pixels, so that each image's matrix products fit in the
cache and elementwise operations run over long rows. Pixels gathered from several images are
treated as one image.
"""

from collections.abc import Collection, Iterator
from itertools import repeat
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from oddbits.models.local.layout import COMPONENT_COUNT, MEAN_FLOOR, Layout
from oddbits.nn.layers import Activations, summarize_activations
from oddbits.nn.logistic import MixtureBins, evaluate_mixture
from oddbits.nn.network import Network
from oddbits.nn.noise import Noise

TRAINING_PIXELS_PER_IMAGE = 32
MAX_PASSES_PER_PIXEL = 10
BLOCK_PIXEL_COUNT = 20_480


class Prediction(NamedTuple):
    """The result of a forward pass over P pixels in each of N images."""

    pixels: Tensor
    """The observed values, N×C×P."""
    linear_prediction: Tensor
    outputs: Tensor
    """For each component and channel: a logit, a mean offset and a log-scale, and for colour
    images the coefficient of the previous channel's residual."""
    activations: Activations

    def evaluate_bins(self) -> MixtureBins:
        """Evaluate `pixels` under the predicted mixtures."""
        parameters = self.outputs.unflatten(1, (-1, COMPONENT_COUNT, self.pixels.shape[1]))
        logits, offsets, log_scales, *coefficients = parameters.movedim(0, 2)
        means = self.linear_prediction.add(offsets, alpha=16)
        if coefficients:
            residuals = pad((self.pixels - self.linear_prediction)[:, :-1], (0, 0, 1, 0))
            means = means.add_(residuals).addcmul_(coefficients[0], residuals, value=0.5)
        return evaluate_mixture(self.pixels, logits, means, log_scales)

    def compute_terms(self) -> Tensor:
        """Return the log-probability of each value, N×C×P."""
        return self.evaluate_bins().probability.log()

    def sample_pixels(self, generator: torch.Generator) -> Tensor:
        """For N = 1, draw C×P values channel by channel from their 256 probabilities."""
        pixels = self.pixels.clone()
        linear_prediction = self.linear_prediction.repeat_interleave(256, 2)
        outputs = self.outputs.repeat_interleave(256, 2)
        for channel in range(pixels.shape[1]):
            candidates = pixels.repeat_interleave(256, 2)
            candidates[0, channel] = torch.arange(256).repeat(pixels.shape[2])
            bins = Prediction(candidates, linear_prediction, outputs, []).evaluate_bins()
            probabilities = bins.probability[0, channel].view(-1, 256).cpu()
            pixels[0, channel] = torch.multinomial(probabilities, 1, generator=generator)[:, 0]
        return pixels[0].to(torch.uint8)


class LocalNetwork(Network):
    """An MLP over each pixel's neighbourhood. A `radius` of 0 means 3 for grey, 2 for colour."""

    is_single_threaded = True
    steps = 1200
    learning_rate = 1e-2
    batch_size = 128

    def __init__(self, shape: tuple[int, ...], radius: int, hidden_size: int) -> None:
        super().__init__()
        layout = Layout.from_options(shape, radius, hidden_size)
        self.height, self.width, self.channel_count, self.radius, _ = layout
        self.epochs = MAX_PASSES_PER_PIXEL * self.height * self.width / TRAINING_PIXELS_PER_IMAGE
        self.block_size = max(1, BLOCK_PIXEL_COUNT // (self.height * self.width))
        self.offsets, input_size = layout.offsets, layout.context_size
        self.input_layer = nn.Linear(input_size + self.channel_count, hidden_size, bias=False)
        self.row_bias = nn.Parameter(torch.zeros(self.height, hidden_size))
        self.column_bias = nn.Parameter(torch.zeros(self.width, hidden_size))
        self.hidden_layer = nn.Linear(hidden_size, hidden_size)
        self.output_layer = nn.Linear(hidden_size, layout.output_size)
        self.skip_weight = nn.Parameter(torch.zeros(self.channel_count, input_size))
        with torch.no_grad():
            log_scales = self.output_layer.bias.view(-1, COMPONENT_COUNT, self.channel_count)[2]
            log_scales += torch.linspace(0, 3, COMPONENT_COUNT)[:, None]

    def compute_loss(self, samples: Tensor, generator: torch.Generator) -> Tensor:
        image = torch.arange(len(samples), device=self.device)
        image = image.repeat_interleave(TRAINING_PIXELS_PER_IMAGE)
        row, column = (
            torch.randint(side, image.shape, generator=generator).to(self.device)
            for side in (self.height, self.width)
        )
        return -self._predict_pixels(samples, 0.0, image, row, column).compute_terms().mean()

    def compute_log_prob(self, samples: Tensor, noise: Noise) -> Tensor:
        return self._predict_images(samples).compute_terms().sum((1, 2))

    def statistics(self, samples: Tensor, names: Collection[str]) -> dict[str, Tensor]:
        prediction = self._predict_images(samples)
        bins = prediction.evaluate_bins()
        terms = bins.probability.log()
        channel_sums = terms.sum(2)
        log_prob = channel_sums.sum(1, dtype=torch.float64)
        statistics = {"log_prob": log_prob}
        if "terms" in names:
            statistics["terms"] = terms.mT.reshape(samples.shape)
        if "summary" in names:
            statistics["summary"] = torch.stack([log_prob, terms.std((1, 2), correction=0)], 1)
        if "gram" in names:
            statistics |= summarize_activations(prediction.activations, ["gram"])
        if "features" in names:
            means = torch.cat([layer.mean(2) for layer in prediction.activations], 1)
            features = channel_sums / terms.shape[2], means.add_(MEAN_FLOOR).log_()
            statistics["features"] = torch.cat([*features, _compute_residual_moments(bins)], 1)
        return statistics

    def sample(self, count: int, generator: torch.Generator) -> Tensor:
        shape = (count, self.height, self.width, self.channel_count)
        samples = torch.zeros(shape, dtype=torch.uint8, device=self.device)
        image = torch.arange(count, device=self.device)
        for row in range(self.height):
            for column, context in enumerate(self._iterate_row_context(samples, row)):
                indices = image, torch.full_like(image, row), torch.full_like(image, column)
                prediction = self._predict_pixels(samples, context, *indices)
                samples[:, row, column] = prediction.sample_pixels(generator).T
        return samples

    def _iterate_row_context(self, samples: Tensor, row: int) -> Iterator[Tensor | float]:
        """Yield the input layer's additional bias for each pixel, while `row` is being sampled."""
        return repeat(0.0, self.width)

    def _pad_images(self, samples: Tensor) -> Tensor:
        return pad(samples.permute(0, 3, 1, 2).contiguous(), (self.radius,) * 3 + (0,))

    def _gather_windows(
        self, samples: Tensor, image: Tensor, row: Tensor, column: Tensor
    ) -> Tensor:
        """Return the values at `offsets` for P pixels: 1 × offsets × C × P."""
        padded = self._pad_images(samples)
        _, channel_count, height, width = padded.shape
        corners = (image * channel_count * height + row) * width + column
        # In this view, the last index is that of a window's upper left corner in `padded`.
        shape = self.radius + 1, 2 * self.radius + 1, channel_count
        extent = (channel_count - 1) * height * width + self.radius * (width + 2)
        windows = padded.as_strided(
            (*shape, padded.numel() - extent), (width, 1, height * width, 1)
        )
        windows = windows.gather(3, corners.expand(*shape, -1)).flatten(0, 1)
        return windows[None, : len(self.offsets)].float()

    def _predict_pixels(
        self, samples: Tensor, context: Tensor | float, image: Tensor, row: Tensor, column: Tensor
    ) -> Prediction:
        """Predict the pixels `samples[image, row, column]`."""
        bias = _select_bias(self.row_bias, row).add_(_select_bias(self.column_bias, column))
        windows = self._gather_windows(samples, image, row, column)
        return self._predict_windows(windows, bias.add_(context))

    def _predict_images(self, samples: Tensor) -> Prediction:
        padded = self._pad_images(samples).float()
        windows = padded.unfold(2, self.radius + 1, 1).unfold(3, 2 * self.radius + 1, 1)
        # The windows overlap in `padded`, so they are copied before they are overwritten.
        windows = windows.permute(0, 4, 5, 1, 2, 3).contiguous()
        windows = windows.flatten(1, 2)[:, : len(self.offsets)].flatten(3)
        bias = self.row_bias.T.contiguous()[:, :, None] + self.column_bias.T.contiguous()[:, None]
        return self._predict_windows(windows, bias.flatten(1))

    def _predict_windows(self, windows: Tensor, bias: Tensor) -> Prediction:
        """Run the layers on N × offsets × C × P `windows`, which are overwritten."""
        pixels = windows[:, -1].clone()
        # The mean of the pixels to the left and above.
        baseline = (windows[:, -2] + windows[:, -2 * self.radius - 2]).div_(2)
        differences = windows.sub_(baseline[:, None]).flatten(1, 2)
        target = -self.channel_count  # The predicted pixel's channels come last.
        linear_prediction = _apply_affine(baseline, self.skip_weight, differences[:, :target])
        inputs = differences.abs().add_(1).rsqrt_().mul_(differences)
        inputs[:, target:] = baseline / 21 - 6
        first = _apply_affine(bias, self.input_layer.weight / 6, inputs).relu_()
        second = _apply_linear(self.hidden_layer, first).relu_()
        outputs = _apply_linear(self.output_layer, second)
        return Prediction(pixels, linear_prediction, outputs, [first, second])


def _select_bias(table: Tensor, indices: Tensor) -> Tensor:
    """Return `table[indices].T` by the operation whose gradient is deterministic on its device."""
    return table[indices].T if table.is_cuda else table.T.contiguous().index_select(1, indices)


def _apply_linear(layer: nn.Linear, inputs: Tensor) -> Tensor:
    return _apply_affine(layer.bias[:, None], layer.weight, inputs)


def _apply_affine(bias: Tensor, weight: Tensor, inputs: Tensor) -> Tensor:
    return torch.baddbmm(bias, weight.expand(len(inputs), -1, -1), inputs)


def _compute_residual_moments(bins: MixtureBins) -> Tensor:
    """Return each component's log mean responsibility, and two weighted moments of 2·CDF − 1.

    These are cheap proxies for the gradients of its weight, mean and scale. `bins` is overwritten.
    """
    weights = bins.mass.div_(bins.probability)
    residuals = bins.lower_cdf.add_(bins.upper_cdf).sub_(1)
    responsibility = weights.mean(3) + MEAN_FLOOR
    first_moment = weights.mul_(residuals).mean(3) / responsibility
    second_moment = weights.mul_(residuals).mean(3) / responsibility
    return torch.cat([responsibility.log(), first_moment, second_moment]).transpose(0, 1).flatten(1)
