"""Minus the Hessian, split into the inner parameters (normalising constants or multipliers) and the slopes."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from .problem import Array

RIDGE = 1e-14  # relative to one plus the diagonal: keeps steps finite where the likelihood is flat


def solve_symmetric(matrix: Array, right: Array) -> Array:
    """Solve for the columns of `right`, whatever the scale of each coordinate."""
    scale = (np.abs(matrix.diagonal(0, -2, -1)) + 1)[..., None] ** -0.5
    scaled = matrix * scale * scale.mT
    diagonal = np.einsum("...ii->...i", scaled)
    diagonal += np.copysign(RIDGE, diagonal)
    return scale * np.linalg.solve(scaled, scale * right)


@dataclass(frozen=True)
class DiagonalLessLowRank:
    """diag(diagonal) - factor @ factor.T, never formed."""

    diagonal: Array
    factor: Array

    def solve(self, right: Array) -> Array:
        diagonal = self.diagonal[:, None] * (1 + 10 * RIDGE)
        scaled = self.factor / diagonal
        core = np.eye(scaled.shape[1]) - self.factor.T @ scaled
        return right / diagonal + scaled @ solve_symmetric(core, scaled.T @ right)


class Curvature:
    """The blocks [[inner, cross], [cross.T, outer]]."""

    def __init__(self, inner: Array | DiagonalLessLowRank, cross: Array, outer: Array) -> None:
        self.inner, self.cross, self.outer = inner, cross, outer

    def _solve_inner(self, right: Array) -> Array:
        return solve_symmetric(self.inner, right) if isinstance(self.inner, np.ndarray) else self.inner.solve(right)

    @cached_property
    def _response(self) -> Array:
        return self._solve_inner(self.cross)

    @cached_property
    def information(self) -> Array:
        """Minus the Hessian of the profile likelihood of the slopes."""
        information = self.outer - self.cross.T @ self._response
        return (information + information.T) / 2

    def lift(self, slopes: Array) -> Array:
        """Extend moves of the slopes with the moves of the inner parameters that keep those at their optimum."""
        return np.concatenate([-self._response @ slopes, slopes])

    def solve(self, right: Array, free: Array | None = None, uphill: bool = False) -> Array:
        """The inverse times `right`, with the slopes confined to the span of `free`.

        With `uphill`, curvature of the wrong sign is flipped, so that a Newton step always climbs.
        """
        size = len(self.cross)
        free = np.eye(len(self.outer)) if free is None else free
        information = free.T @ self.information @ free
        if uphill:
            values, vectors = np.linalg.eigh(information)
            information = vectors * np.abs(values) @ vectors.T
        profiled = free.T @ (right[size:] - self._response.T @ right[:size])
        solution = self.lift(free @ solve_symmetric(information, profiled))
        solution[:size] += self._solve_inner(right[:size])
        return solution

    def ascent(self, gradient: Array, free: Array | None) -> Array:
        return self.solve(gradient[:, None], free)[:, 0]

    def covariance(self, free: Array | None) -> Array:
        """Of the slopes, confined to the span of `free`."""
        if free is None:
            return solve_symmetric(self.information, np.eye(len(self.outer)))
        return free @ solve_symmetric(free.T @ self.information @ free, free.T)


class DenseCurvature(Curvature):
    """One matrix, or a stack of them for replicates."""

    def __init__(self, matrix: Array, size: int, concave: bool = True) -> None:
        super().__init__(matrix[..., :size, :size], matrix[..., :size, size:], matrix[..., size:, size:])
        self.matrix, self.concave = matrix, concave

    def ascent(self, gradient: Array, free: Array | None) -> Array:
        if free is None and self.concave:
            return solve_symmetric(self.matrix, gradient[..., None])[..., 0]
        return self.solve(gradient[:, None], free, uphill=not self.concave)[:, 0]


class RootCurvature(DenseCurvature):
    """root.T @ root, for steps along directions too flat for that product to show."""

    def __init__(self, root: Array, size: int) -> None:
        super().__init__(root.T @ root, size)
        self.root = root

    def solve(self, right: Array, free: Array | None = None, uphill: bool = False) -> Array:
        basis = np.eye(len(right)) if free is None else linalg.block_diag(np.eye(len(self.cross)), free)
        root = self.root @ basis
        scale = np.sqrt((root**2).sum(0) + 1)[:, None]
        _, values, vectors = np.linalg.svd(root / scale.T, full_matrices=False)
        return basis @ (vectors.T @ (vectors @ (basis.T @ right / scale) / (values[:, None] ** 2 + 1e-21)) / scale)

    def ascent(self, gradient: Array, free: Array | None) -> Array:
        return self.solve(gradient[:, None], free)[:, 0]

    def covariance(self, free: Array | None) -> Array:
        size = len(self.cross)
        return self.solve(np.eye(len(self.root))[:, size:], free)[size:]
