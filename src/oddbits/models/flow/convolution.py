"""Size-preserving convolutions with a cheap second derivative."""

from typing import Any

from torch import Tensor, autograd, nn
from torch.nn.functional import conv2d


class SameConv2d(nn.Conv2d):
    """A convolution with an odd kernel size, a stride of 1 and "same" padding."""

    def forward(self, images: Tensor) -> Tensor:
        return convolve(images, self.weight, self.bias)


def convolve(images: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Apply `conv2d` with "same" padding to N×C×H×W `images`."""
    is_frozen = images.requires_grad and not weight.requires_grad
    return (_FrozenConv2d.apply if is_frozen else _FrozenConv2d.forward)(images, weight, bias)


class _FrozenConv2d(autograd.Function):
    """Skips the weight gradient, which doubles the cost of torch's own double backward."""

    generate_vmap_rule = True

    @staticmethod
    def forward(images: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return conv2d(images, weight, bias, padding=weight.shape[2] // 2)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.weight = inputs[1]

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        return convolve(gradients[0], ctx.weight.flip(2, 3).transpose(0, 1), None), None, None
