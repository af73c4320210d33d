"""A one-against-rest linear SVM for tens of thousands of features held in half precision.

It minimises mean_i Σ_c max(0, 1 - y_ic (x_i·w_c + b_c))² + penalty/2 Σ_c ‖w_c‖² by L-BFGS.
Pooled features are strongly correlated, so the search runs in coordinates that flatten the top
of their spectrum. Unlike a Cholesky factor of the Gram matrix, that takes little memory and
serves every penalty.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from rbmkit.kernels.products import matmul

_CACHED_VALUES, _GPU_VALUES = 2**20, 2**27
_SPECTRUM_ROWS = 16_384
# The hinge's curvature is 2 on the rows inside a margin, which are about a quarter of them.
_CURVATURE = 0.5


def _blocks(features: Tensor, n_rows: int | None = None) -> Iterator[tuple[slice, Tensor]]:
    """Runs of rows as float32, each overwriting the last."""
    n_rows = n_rows or max(
        64, (_CACHED_VALUES if features.is_cpu else _GPU_VALUES) // features.shape[1]
    )
    buffer = torch.empty(min(n_rows, len(features)), features.shape[1], device=features.device)
    for start in range(0, len(features), n_rows):
        rows = features[start : start + n_rows]
        yield slice(start, start + len(rows)), buffer[: len(rows)].copy_(rows)


@dataclass(frozen=True)
class Spectrum:
    """Leading eigenvalues of X'X / n, largest first, and their eigenvectors as rows."""

    values: Tensor
    vectors: Tensor

    @classmethod
    def estimate(cls, features: Tensor) -> "Spectrum":
        """By randomised subspace iteration on the first rows."""
        sample, n_features = features[:_SPECTRUM_ROWS], features.shape[1]
        rank = min(n_features, len(sample), max(512, n_features // 16))
        image = torch.randn(n_features, rank, generator=torch.Generator().manual_seed(0))
        image = image.to(features.device)
        for _ in range(2):
            basis = torch.linalg.qr(image).Q.contiguous()
            image = torch.zeros_like(basis)
            for _, rows in _blocks(sample, 2048):
                image += matmul(rows.T.contiguous(), matmul(rows, basis))
        values, rotation = torch.linalg.eigh(matmul(basis.T.contiguous(), image) / len(sample))
        return cls(values.flip(0).clamp(min=0), matmul(rotation.flip(1).T, basis.T))

    def precondition(self, weights: Tensor, penalty: float) -> Tensor:
        """``weights`` times roughly the inverse square root of the objective's Hessian."""
        scales = (_CURVATURE * self.values + penalty).rsqrt()
        along = (weights @ self.vectors.T) * (scales - scales[-1])
        return weights * scales[-1] + along @ self.vectors


@dataclass(frozen=True)
class LinearSVM:
    """``weights`` is classes × features."""

    weights: Tensor
    biases: Tensor
    n_iterations: int = 0
    converged: bool = False

    def accuracy(self, features: Tensor, labels: Tensor) -> float:
        """The percentage of rows that are classified correctly."""
        labels = labels.to(features.device)
        right = sum(
            int(((rows @ self.weights.T + self.biases).argmax(1) == labels[at]).sum())
            for at, rows in _blocks(features)
        )
        return 100 * right / len(labels)


def _objective(
    svm: LinearSVM, features: Tensor, signs: Tensor, penalty: float
) -> tuple[float, Tensor, Tensor]:
    """The value, and its gradients for the weights and the biases, in one pass over the rows."""
    residuals, slope = torch.empty_like(signs), torch.zeros_like(svm.weights)
    for at, rows in _blocks(features):
        scores = torch.addmm(svm.biases, rows, svm.weights.T)
        residuals[at] = (signs[at] * scores - 1).clamp_(max=0) * signs[at]
        slope.addmm_(residuals[at].T, rows)
    loss = residuals.double().square().sum() / len(signs)
    value = float(loss + penalty / 2 * svm.weights.double().square().sum())
    return value, slope * (2 / len(signs)) + penalty * svm.weights, 2 * residuals.mean(0)


def fit_svm(
    features: Tensor,
    labels: Tensor,
    penalty: float,
    spectrum: Spectrum,
    *,
    start: LinearSVM | None = None,
    tolerance: float = 1e-5,
    max_iterations: int = 300,
) -> LinearSVM:
    """Fit to centred features, until a step lowers the objective by under ``tolerance`` of it."""
    signs = 2 * torch.nn.functional.one_hot(labels).float().to(features.device) - 1
    origin = start or LinearSVM(signs.new_zeros(signs.shape[1], features.shape[1]), signs.mean(0))
    bias_scale = _CURVATURE**-0.5

    def moved(step: np.ndarray) -> LinearSVM:
        change = torch.from_numpy(step).to(signs).view(signs.shape[1], -1)
        weights = origin.weights + spectrum.precondition(change[:, :-1], penalty)
        return LinearSVM(weights, origin.biases + bias_scale * change[:, -1])

    def value_and_gradient(step: np.ndarray) -> tuple[float, np.ndarray]:
        value, by_weight, by_bias = _objective(moved(step), features, signs, penalty)
        parts = spectrum.precondition(by_weight, penalty), bias_scale * by_bias[:, None]
        return value, torch.cat(parts, dim=1).double().cpu().numpy().ravel()

    found = minimize(
        value_and_gradient,
        np.zeros(origin.weights.numel() + len(origin.biases)),
        jac=True,
        method="L-BFGS-B",
        options={"ftol": tolerance, "gtol": 0, "maxiter": max_iterations},
    )
    best = moved(found.x)
    return LinearSVM(best.weights, best.biases, int(found.nit), bool(found.success))
