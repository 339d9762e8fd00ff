import pytest
import torch

from oddbits.models.flow.convolution import convolve


@pytest.mark.parametrize("kernel_size", [1, 3])
def test_frozen_convolution_has_correct_first_and_second_derivatives(kernel_size, generator):
    images, weight, bias = (
        torch.randn(shape, dtype=torch.float64, generator=generator)
        for shape in ((2, 3, 4, 5), (2, 3, kernel_size, kernel_size), (2,))
    )
    for check in torch.autograd.gradcheck, torch.autograd.gradgradcheck:
        assert check(lambda x: convolve(x, weight, bias).square(), images.requires_grad_())
