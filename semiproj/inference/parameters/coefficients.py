"""The coefficients and their Wald statistics. They need no data, and use standardised slopes."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import linalg, special

from ...blocks import Array
from ...exceptions import InputError, check_alpha
from ...likelihood.optimize.fit import Fit
from ...likelihood.optimize.separation import determined
from ...tilts.base import Tilt
from ..distributions.pooling import full_pooling

NORMAL_DF = 1e9  # with more degrees of freedom, t is taken for the normal and F for chi-square
IMPLIED = 1e-13  # an equation of unit length is implied by others if it lies this near their span
CONTRADICTION = 1e-9  # of the largest right side: by more, an implied equation contradicts them


def critical_value(alpha: float, df: Any = np.inf) -> Any:
    """Two-sided, from Student's t."""
    check_alpha(alpha)
    return -np.where(df > NORMAL_DF, special.ndtri(alpha / 2), special.stdtrit(df, alpha / 2))[()]


def two_sided_pvalue(statistic: Any, df: Any = np.inf) -> Any:
    tail = -np.abs(statistic)
    return 2 * np.where(df > NORMAL_DF, special.ndtr(tail), special.stdtr(df, tail))[()]


def independent_equations(matrix: Array, right: Array) -> tuple[Array, Array]:
    """Of `matrix @ params = right`, those that the others do not imply, scaled to unit length."""
    norms = np.linalg.norm(matrix, axis=1)
    if not (np.isfinite(matrix).all() and np.isfinite(right).all() and norms.any()):
        raise InputError("The hypothesis must be finite and involve at least one coefficient.")
    norms[norms == 0] = 1
    matrix = matrix / norms[:, None]
    right = right / norms
    triangle, order = linalg.qr(matrix.T, mode="r", pivoting=True)
    rank = np.count_nonzero(np.abs(triangle.diagonal()) > IMPLIED)
    kept = np.sort(order[:rank])
    if len(kept) < len(right):
        implied = np.linalg.lstsq(matrix[kept].T, matrix.T)[0].T @ right[kept]
        if not np.allclose(implied, right, rtol=0, atol=CONTRADICTION * np.abs(right).max()):
            raise InputError("The equations of the hypothesis contradict each other.")
    return matrix[kept], right[kept]


def hotelling(statistic: float, size: int, df: float, clusters: int) -> tuple[float, float]:
    """F and its denominator degrees of freedom, for a Wald statistic with a cluster covariance."""
    return statistic * (clusters - size) / ((clusters - 1) * size), min(df, clusters - size)


@dataclass(frozen=True)
class Coefficients:
    slopes: Array
    covariance: Array
    recession: Array
    to_params: Array
    clusters: int | None = None  # or for a survey, one more than its degrees of freedom
    df: Array | None = None  # of each coefficient, with clusters or sites; NaN if too few
    sandwich: Array | None = None  # a second covariance, which counts wherever it is the larger

    @classmethod
    def of(cls, fit: Fit, tilt: Tilt) -> Coefficients:
        """With the model's covariance, or the sandwich if the fit is robust."""
        covariance = fit.solution.covariance
        df = None
        if fit.robust and fit.slopes.size:
            # Clusters are corrected for by contrast, so the slopes go by the user's columns.
            column = np.array(tilt.labels.column_of, int)
            term = np.arange(len(column)) - column.searchsorted(column)
            by_column = tilt.design_map[np.ix_(column, column)] * (term[:, None] == term)
            influence = full_pooling(fit).of_coefficients(tilt, by_column)
            back = np.linalg.inv(by_column)
            covariance = back @ influence.unmasked_covariance() @ back.T
            df = None if fit.sampling.is_independent else influence.df
        if fit.problem.sites and fit.slopes.size:
            df = full_pooling(fit).of_slopes(tilt.to_params).df.clip(max=fit.problem.nobs)
        if not fit.solution.converged:  # standard errors would make it look like an estimate
            covariance = covariance * np.nan
        clusters = None if fit.sampling.is_independent else int(fit.sampling.df) + 1
        return cls(fit.slopes, covariance, fit.solution.recession, tilt.to_params, clusters, df)

    def _variances(self, rows: Array) -> Array:
        found = [each for each in (self.covariance, self.sandwich) if each is not None]
        return np.max([np.vecdot(rows @ each, rows) for each in found], axis=0)

    def _exist(self, rows: Array) -> Array:
        """One for each function of the slopes that has an estimate, and NaN for the others."""
        if not self.recession.size:
            return np.ones(len(rows))
        return np.where(determined(rows, self.recession), 1, np.nan)

    @property
    def values(self) -> Array:
        return self.to_params @ self.slopes * self._exist(self.to_params)

    @property
    def errors(self) -> Array:
        variances = self._variances(self.to_params) * self._exist(self.to_params)
        if self.df is not None:
            variances[np.isnan(self.df)] = np.nan
        return np.sqrt(np.where(variances < 0, np.nan, variances))

    def df_of(self, matrix: Array) -> Array:
        """For each row of `matrix @ params`, the least df of the coefficients in it."""
        if self.df is None:
            return np.full(len(matrix), np.inf)
        return np.where(matrix != 0, self.df, np.inf).min(1, initial=np.inf)

    def widening(self, rows: Array) -> Array:
        """For each function of the slopes: the error that tests use, over the model's."""
        by_model = np.vecdot(rows @ self.covariance, rows)
        return np.sqrt(np.fmax(self._variances(rows) / by_model.clip(1e-300), 1))

    def combinations(self, matrix: Array) -> tuple[Array, Array]:
        """The values and covariance of `matrix @ params`."""
        rows = matrix @ self.to_params
        exist = self._exist(rows)
        testable = np.where(np.isnan(self.df_of(matrix)), np.nan, exist)
        covariance = rows @ self.covariance @ rows.T
        if self.sandwich is not None:
            testable *= self.widening(rows)
        return rows @ self.slopes * exist, covariance * np.outer(testable, testable)

    def wald(self, matrix: Array, right: Array) -> tuple[float, int]:
        """The chi-square statistic and its df; NaN if the hypothesis cannot be tested this way."""
        if self.sandwich is not None:
            plain = replace(self, sandwich=None)
            statistic, df = plain.wald(matrix, right)
            robust = replace(plain, covariance=self.sandwich).wald(matrix, right)[0]
            return float(np.fmin(statistic, robust)), df
        matrix, right = independent_equations(matrix, right)
        rows = matrix @ self.to_params
        too_few_clusters = self.clusters is not None and len(rows) >= self.clusters
        unknown = np.isnan(self._exist(rows) + self.df_of(matrix)).any()
        if too_few_clusters or unknown or np.isnan(self.covariance.diagonal()).any():
            return np.nan, len(rows)
        # Orthonormal equations in units of standard errors keep their rank in any units of y.
        scale = np.sqrt(np.abs(self.covariance.diagonal()))
        # A direction of recession has no error of its own, only rounding.
        scale[(scale == 0) | ~determined(np.eye(len(scale)), self.recession)] = 1
        basis, triangle = np.linalg.qr((rows * scale).T)
        gap = basis.T @ (self.slopes / scale) - linalg.solve_triangular(triangle, right, trans="T")
        basis = basis / scale[:, None]
        values, vectors = np.linalg.eigh(basis.T @ self.covariance @ basis)
        statistic = ((gap @ vectors) ** 2 / values).sum() if values[0] > 0 else np.nan
        return float(statistic), len(rows)
