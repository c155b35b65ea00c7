"""The coefficients and their Wald tests. These need no data, and are done in standardised coordinates."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg, stats

from ..exceptions import InputError, check_alpha
from ..likelihood.problem import Array


def critical_value(alpha: float, df: int | None) -> float:
    """Two-sided: normal, or Student's t where there are clusters."""
    check_alpha(alpha)
    return float(stats.norm.isf(alpha / 2) if df is None else stats.t.isf(alpha / 2, df))


def independent_equations(matrix: Array, right: Array) -> tuple[Array, Array]:
    """Drop the equations that the others imply."""
    norms = np.linalg.norm(matrix, axis=1)
    if not (np.isfinite(matrix).all() and np.isfinite(right).all() and norms.any()):
        raise InputError("The hypothesis must be finite and involve at least one coefficient.")
    norms[norms == 0] = 1
    matrix, right = matrix / norms[:, None], right / norms
    _, triangle, order = linalg.qr(matrix.T, mode="economic", pivoting=True)
    kept = np.sort(order[: np.count_nonzero(np.abs(triangle.diagonal()) > 1e-13)])
    implied = np.linalg.lstsq(matrix[kept].T, matrix.T)[0].T @ right[kept] if len(kept) < len(right) else right
    if not np.allclose(implied, right, rtol=0, atol=1e-9 * np.abs(right).max()):
        raise InputError("The equations of the hypothesis contradict each other.")
    return matrix[kept], right[kept]


def determined(rows: Array, flat: Array) -> Array:
    """Which linear functions of the slopes have a finite estimate."""
    return np.linalg.norm(rows @ flat, axis=-1) <= 1e-6 * np.linalg.norm(rows, axis=-1)


@dataclass(frozen=True)
class Coefficients:
    slopes: Array
    covariance: Array
    flat: Array
    to_params: Array
    clusters: int | None
    df: int | None  # of a cluster covariance

    @cached_property
    def mask(self) -> Array:
        """One for a coefficient that exists, NaN for one that does not."""
        return self._mask(self.to_params)

    def _mask(self, rows: Array) -> Array:
        return np.where(determined(rows, self.flat), 1, np.nan) if self.flat.size else np.ones(len(rows))

    @property
    def values(self) -> Array:
        return self.to_params @ self.slopes * self.mask

    @property
    def errors(self) -> Array:
        variances = np.vecdot(self.to_params @ self.covariance, self.to_params) * self.mask
        return np.sqrt(np.where(variances < 0, np.nan, variances))

    def combinations(self, matrix: Array) -> tuple[Array, Array]:
        """The values and covariance of `matrix @ params`."""
        rows = matrix @ self.to_params
        mask = self._mask(rows)
        return rows @ self.slopes * mask, rows @ self.covariance @ rows.T * mask * mask[:, None]

    def wald(self, matrix: Array, right: Array) -> tuple[float, int]:
        """The chi-square statistic and its degrees of freedom; NaN if the hypothesis cannot be tested this way."""
        matrix, right = independent_equations(matrix, right)
        rows = matrix @ self.to_params
        if (
            np.isnan(self.covariance).any()
            or not determined(rows, self.flat).all()
            or (self.clusters is not None and len(rows) >= self.clusters)
        ):
            return np.nan, len(rows)
        scale = np.sqrt(np.abs(self.covariance.diagonal()))
        scale[scale == 0] = 1
        basis, triangle = np.linalg.qr((rows * scale).T)
        gap = basis.T @ (self.slopes / scale) - linalg.solve_triangular(triangle, right, trans="T")
        values, vectors = np.linalg.eigh(basis.T @ (self.covariance / scale / scale[:, None]) @ basis)
        return float(((gap @ vectors) ** 2 / values).sum()) if values[0] > 0 else np.nan, len(rows)


def hotelling(statistic: float, size: int, df: int, clusters: int) -> tuple[float, int]:
    """F and its denominator degrees of freedom, for a Wald statistic with a cluster covariance."""
    return statistic * (clusters - size) / ((clusters - 1) * size), min(df, clusters - size)
