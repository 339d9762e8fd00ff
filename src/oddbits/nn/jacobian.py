"""Log-volumes and singular values of a Jacobian, from its products with vectors."""

from collections.abc import Callable

import torch
from torch import Tensor

type RowFunction = Callable[[Tensor], Tensor]
"""Maps N×d to N×D, each row independently."""

RELATIVE_JITTERS = (1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1)
COLUMN_CHUNK_SIZE = 64
SOLVER_TOLERANCE = 1e-3
"""The relative residual at which conjugate gradients stop."""


class Jacobian:
    """J = ∂f/∂u at each of N points, from one forward pass through f.

    Jᵀw is linear in w, so differentiating it with respect to w gives Jv.
    """

    def __init__(self, function: RowFunction, points: Tensor) -> None:
        with torch.enable_grad():
            self.points = points if points.requires_grad else points.detach().requires_grad_()
            self.values = function(self.points)
            self._cotangent = torch.zeros_like(self.values, requires_grad=True)
            self._gradient = self.vjp(self._cotangent)

    def jvp(self, vectors: Tensor) -> Tensor:
        """Return Jv (N×D) for N×d `vectors`."""
        return _backpropagate(self._gradient, self._cotangent, vectors)

    def vjp(self, vectors: Tensor) -> Tensor:
        """Return Jᵀw (N×d) for N×D `vectors`."""
        return _backpropagate(self.values, self.points, vectors)

    def compute_columns(self) -> Tensor:
        """Return the dense Jᵀ, N×d×D."""
        count, size = self.points.shape
        identity = torch.eye(size, dtype=self.points.dtype, device=self.points.device)
        batched_jvp = torch.vmap(self.jvp, out_dims=1, chunk_size=COLUMN_CHUNK_SIZE)
        return batched_jvp(identity[:, None].expand(size, count, size))


def compute_log_volume(jacobian: Jacobian) -> Tensor:
    """Return ½ log det JᵀJ (N). Jitter is added only where the Cholesky factorisation fails."""
    columns = jacobian.compute_columns()
    gram = (columns @ columns.mT).double()
    identity = torch.eye(gram.shape[1], device=gram.device)
    jitter = gram.new_zeros(len(gram), 1, 1)
    for factor in RELATIVE_JITTERS:
        failed = torch.linalg.cholesky_ex(gram.detach() + jitter * identity).info > 0
        if not failed.any():
            break
        jitter[failed] = factor * gram.detach()[failed].amax((1, 2), keepdim=True).clamp(min=1)
    return torch.linalg.cholesky_ex(gram + jitter * identity).L.diagonal(0, 1, 2).log().sum(1)


def compute_log_volume_surrogate(jacobian: Jacobian, probes: Tensor) -> Tensor:
    """Return ½ (A⁻¹ε)ᵀAε with A = JᵀJ and A⁻¹ε held constant (Caterini et al., 2021).

    Its expected gradient over `probes` ε is that of `compute_log_volume`. Its value is meaningless.
    """
    with torch.no_grad():
        solution = _solve_conjugate_gradient(lambda v: jacobian.vjp(jacobian.jvp(v)), probes)
    return (jacobian.jvp(solution) * jacobian.jvp(probes)).sum(1) / 2


def compute_spectrum(jacobian: Jacobian) -> Tensor:
    """Return N×2×d: the singular values in decreasing order, and their multiplicities of 1."""
    values = torch.linalg.svdvals(jacobian.compute_columns())
    return torch.stack([values, torch.ones_like(values)], 1)


def estimate_spectrum(jacobian: Jacobian, signs: Tensor, step_count: int) -> Tensor:
    """Return N×2×(`step_count` + 1): quadrature nodes for the singular values, and multiplicities.

    Golub–Kahan bidiagonalisation from the random `signs` (N×d) gives a quadrature that is unbiased
    for polynomials in σ² of degree up to 2·`step_count` (Ubaru, Chen and Saad, 2017). The zero last
    row fixes one node at 0 (Gauss–Radau), near which most of a flow's singular values lie.
    """
    right_basis, left_basis = [signs / signs.shape[1] ** 0.5], list[Tensor]()
    bidiagonal = signs.new_zeros(len(signs), step_count + 1, step_count + 1)
    for step in range(step_count):
        bidiagonal[:, step, step] = _extend_basis(left_basis, jacobian.jvp(right_basis[-1]))
        bidiagonal[:, step, step + 1] = _extend_basis(right_basis, jacobian.vjp(left_basis[-1]))
    _, values, right_vectors = torch.linalg.svd(bidiagonal)
    return torch.stack([values, signs.shape[1] * right_vectors[:, :, 0].square()], 1)


def _backpropagate(outputs: Tensor, inputs: Tensor, vectors: Tensor) -> Tensor:
    return torch.autograd.grad(
        outputs, inputs, vectors, retain_graph=True, create_graph=torch.is_grad_enabled()
    )[0]


def _solve_conjugate_gradient(multiply: RowFunction, targets: Tensor) -> Tensor:
    """Solve Av = b for each row b of `targets`, with its own symmetric positive definite A."""
    solution, residual, direction = torch.zeros_like(targets), targets, targets
    error = _dot_rows(residual, residual)
    max_error = SOLVER_TOLERANCE**2 * error
    for _ in range(targets.shape[1]):
        is_active = error > max_error
        if not is_active.any():
            break
        product = multiply(direction)
        step_size = (error / _dot_rows(direction, product)).where(is_active, 0)
        solution, residual = solution + step_size * direction, residual - step_size * product
        error, previous_error = _dot_rows(residual, residual), error
        direction = residual + (error / previous_error).where(is_active, 0) * direction
    return solution


def _extend_basis(basis: list[Tensor], vectors: Tensor) -> Tensor:
    """Orthonormalise `vectors` against `basis`, append them, and return the residual norms."""
    for basis_vectors in reversed(basis):
        vectors = vectors - _dot_rows(basis_vectors, vectors) * basis_vectors
    norms = vectors.norm(dim=1, keepdim=True)
    basis.append(vectors / norms.clamp(min=1e-30))
    return norms[:, 0]


def _dot_rows(left: Tensor, right: Tensor) -> Tensor:
    return (left * right).sum(1, keepdim=True)
