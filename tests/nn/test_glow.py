from dataclasses import replace

import numpy as np
import pytest
import torch

from oddbits.core.errors import OddbitsError
from oddbits.core.model import Training
from oddbits.core.space import Space
from oddbits.models.flow import Flow
from oddbits.models.flow.glow import AffineCoupling, Glow, create_masks
from oddbits.nn.splines import SplineFlow
from oddbits.scores.lid import compute_lid

FLOWS = {
    "two scales, both odd": lambda: Glow((19, 17, 1), 4, 2, "channel", 0),
    "colour": lambda: Glow((4, 5, 3), 4, 6, "channel", 0),
    "one pixel": lambda: Glow((1, 1, 1), 4, 2, "channel", 0),
    "checkerboard": lambda: Glow((6, 4, 1), 4, 2, "checkerboard", 0),
    "horizontal": lambda: Glow((6, 4, 1), 4, 2, "horizontal", 3),
    "cycle": lambda: Glow((6, 7, 1), 4, 4, "cycle", 0),
    "splines": lambda: SplineFlow(4, 8, 2),
    "one column": lambda: SplineFlow(1, 8, 2),
}


@pytest.mark.parametrize("factory", FLOWS.values(), ids=FLOWS)
def test_flow_is_invertible_and_log_det_matches_autograd(factory, build_randomized, generator):
    flow = build_randomized(factory).double()
    x = torch.randn(1, sum(flow.latent_sizes), dtype=torch.float64, generator=generator)
    latents, log_dets = flow(x)
    torch.testing.assert_close(flow.inverse(latents), x)
    jacobian = torch.autograd.functional.jacobian(lambda x: flow(x[None])[0][0], x[0])
    torch.testing.assert_close(log_dets.sum(), torch.linalg.slogdet(jacobian).logabsdet)


def test_cycle_mask_conditions_each_quadrant_on_previous_one(build_randomized, generator):
    cycle = [create_masks("cycle", (1, 4, 4), index) for index in (3, 2, 1, 0)]
    assert sum(output_mask.int() for _, output_mask in cycle).eq(1).all()
    x = torch.randn(1, 1, 4, 4, generator=generator)
    for (_, previous_mask), (input_mask, output_mask) in zip(
        cycle[-1:] + cycle, cycle, strict=False
    ):
        assert torch.equal(input_mask, previous_mask)
        coupling = build_randomized(
            lambda input_mask=input_mask, output_mask=output_mask: AffineCoupling(
                input_mask, output_mask, 8
            ),
            0.5,
        )
        y = coupling(x)[0]
        assert torch.equal(y[0] != x[0], output_mask)
        assert torch.equal(
            coupling(x + ~(input_mask | output_mask))[0][0, output_mask], y[0, output_mask]
        )


def test_bottleneck_limits_jacobian_rank(build_randomized, generator):
    input_mask, output_mask = create_masks("checkerboard", (1, 4, 4), 0)
    x = torch.randn(1, 1, 4, 4, generator=generator, dtype=torch.float64)

    def compute_rank(bottleneck):
        coupling = build_randomized(
            lambda: AffineCoupling(input_mask, output_mask, 16, bottleneck), 0.3
        ).double()
        jacobian = torch.autograd.functional.jacobian(lambda x: coupling(x)[0][0, output_mask], x)
        return torch.linalg.matrix_rank(jacobian[:, 0, input_mask]).item()

    assert (compute_rank(2), compute_rank(0)) == (2, 8)


@pytest.mark.parametrize(
    "space",
    [Space("image", (9, 8, 1)), Space("table", (66,), np.zeros(66, int), np.full(66, 1e-6))],
    ids=["image", "table"],
)
def test_estimated_and_exact_spectra_give_similar_dimension(space):
    values = np.random.default_rng(0).normal(size=(20, *space.shape))
    batch = values if space.form == "table" else (100 * values).clip(0, 255).astype(np.uint8)
    fitted = Flow().fit(batch, space, Training(steps=3))
    estimated, exact = (
        model.statistics(batch[:4], ["spectrum"])["spectrum"]
        for model in (fitted, replace(fitted, lanczos=0))
    )
    threshold = np.quantile(exact[:, 0], 0.7)
    np.testing.assert_allclose(
        compute_lid(estimated, threshold), compute_lid(exact, threshold), 0.3
    )


def test_exact_spectrum_above_dimension_limit_raises():
    with pytest.raises(OddbitsError, match="3,072"):
        Flow(lanczos=0).fit(np.zeros((2, 64, 64, 1)), Space("image", (64, 64, 1)), Training())
