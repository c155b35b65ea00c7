"""Minus the Hessian, split into the nuisance parameters and the slopes.

The nuisance block is large but structured, so it is eliminated first. What remains is the
information of the profile likelihood.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy import linalg

from ...blocks import Array

RIDGE = 1e-14  # relative to one plus the diagonal: keeps steps finite where the likelihood is flat
ROOT_RIDGE = 1e-21  # the same for a root of the matrix, which resolves more digits
SMALL_MATRIX = 32  # rows, up to which NumPy's checks cost more than the solve


def solve_symmetric(matrix: Array, right: Array) -> Array:
    """Solve for the columns of `right`, whatever the scale of each coordinate."""
    scale = (np.abs(matrix.diagonal(0, -2, -1)) + 1)[..., None] ** -0.5
    scaled = matrix * scale * scale.mT
    diagonal = np.einsum("...ii->...i", scaled)
    diagonal += np.copysign(RIDGE, diagonal)
    if matrix.ndim == 2 and 0 < len(matrix) <= SMALL_MATRIX and right.size:
        return scale * linalg.lapack.dgesv(scaled, scale * right)[2]
    return scale * np.linalg.solve(scaled, scale * right)


class Block(Protocol):
    """A symmetric matrix that is known by what it does."""

    def times(self, right: Array) -> Array: ...

    def solve(self, right: Array) -> Array: ...


@dataclass(frozen=True)
class Dense:
    matrix: Array

    def times(self, right: Array) -> Array:
        return self.matrix @ right

    def solve(self, right: Array) -> Array:
        return solve_symmetric(self.matrix, right)


class Curvature:
    """The matrix [[nuisance, cross], [cross.T, slopes]]."""

    def __init__(self, nuisance: Block, cross: Array, slopes: Array) -> None:
        self.nuisance = nuisance
        self.cross = cross
        self.slopes = slopes

    @cached_property
    def _regression(self) -> Array:
        """Minus the move of the nuisance parameters' optimum for a unit move of each slope."""
        return self.nuisance.solve(self.cross)

    @cached_property
    def information(self) -> Array:
        """Minus the Hessian of the profile likelihood of the slopes."""
        information = self.slopes - self.cross.T @ self._regression
        return (information + information.T) / 2

    def times(self, right: Array) -> Array:
        of_nuisance, of_slopes = np.split(right, [len(self.cross)])
        top = self.nuisance.times(of_nuisance) + self.cross @ of_slopes
        return np.vstack([top, self.cross.T @ of_nuisance + self.slopes @ of_slopes])

    def lift(self, slopes: Array) -> Array:
        """Extend moves of the slopes so that the nuisance parameters stay at their optimum."""
        return np.concatenate([-self._regression @ slopes, slopes])

    def solve(self, right: Array, free: Array | None = None, uphill: bool = False) -> Array:
        """The inverse times `right`, with the slopes confined to the span of `free`.

        With `uphill`, curvature of the wrong sign is flipped, so that a Newton step ascends.
        """
        size = len(self.cross)
        information = self.information
        profiled = right[size:] - self._regression.T @ right[:size]
        if free is not None:
            information = free.T @ information @ free
            profiled = free.T @ profiled
        if uphill:
            values, vectors = np.linalg.eigh(information)
            information = vectors * np.abs(values) @ vectors.T
        move = solve_symmetric(information, profiled)
        solution = self.lift(move if free is None else free @ move)
        solution[:size] += self.nuisance.solve(right[:size])
        return solution

    def ascent(self, gradient: Array, free: Array | None) -> Array:
        """The Newton step."""
        return self.solve(gradient[:, None], free)[:, 0]

    def covariance(self, free: Array | None) -> Array:
        """Of the slopes, confined to the span of `free`."""
        if free is None:
            return solve_symmetric(self.information, np.eye(len(self.slopes)))
        return free @ solve_symmetric(free.T @ self.information @ free, free.T)


class DenseCurvature(Curvature):
    """One matrix, or a stack of them for replicates. The first `size` parameters are nuisance."""

    def __init__(self, matrix: Array, size: int, concave: bool = True) -> None:
        nuisance = Dense(matrix[..., :size, :size])
        super().__init__(nuisance, matrix[..., :size, size:], matrix[..., size:, size:])
        self.matrix = matrix
        self.concave = concave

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
        basis = np.eye(len(right))
        if free is not None:
            basis = linalg.block_diag(np.eye(len(self.cross)), free)
        root = self.root @ basis
        scale = np.sqrt((root**2).sum(0) + 1)[:, None]
        _, values, vectors = np.linalg.svd(root / scale.T, full_matrices=False)
        rotated = vectors @ (basis.T @ right / scale)
        rotated /= values[:, None] ** 2 + ROOT_RIDGE
        return basis @ (vectors.T @ rotated / scale)

    def ascent(self, gradient: Array, free: Array | None) -> Array:
        return self.solve(gradient[:, None], free)[:, 0]

    def covariance(self, free: Array | None) -> Array:
        size = len(self.cross)
        return self.solve(np.eye(len(self.root))[:, size:], free)[size:]
