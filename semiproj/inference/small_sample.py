"""Small-sample variances and degrees of freedom, from the design alone.

Residuals understate the variance of whatever they were fitted to. For a linear function of a
working linear model, both that shortfall and the Satterthwaite degrees of freedom of the estimated
variance follow from the design (Bell and McCaffrey 2002). For the mean of one sample they are
n / (n - 1) and n - 1, and with G equal clusters G / (G - 1) and G - 1.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import sparse

from ..blocks import Array
from ..likelihood.fit import Fit

# Residuals show (G - 1) / G of the variance of G clusters, so this is well short of two clusters.
LEAST_SHOWN = 0.25


class Correction(NamedTuple):
    """Both are NaN where too few rows or clusters inform the quantity."""

    factor: float  # on the variance
    df: float


NO_CORRECTION = Correction(1.0, np.inf)


class WorkingModel:
    """The independent units of a fit, which are clusters or rows, against its design."""

    def __init__(self, fit: Fit) -> None:
        problem = fit.problem
        rows = fit.rows
        if fit.exchangeable:  # rows of one sample are alike, so one unit stands for them all
            self.units = sparse.eye_array(problem.samples, format="csr")
            self.copies = problem.sizes
        else:
            freq = np.ones(len(rows)) if rows.freq is None else rows.freq
            precision = np.ones(len(rows)) if rows.weight is None else rows.weight**2
            if rows.cluster is None:
                self.units = sparse.csr_array((precision, (np.arange(len(rows)), rows.sample)))
                self.copies = freq
            else:
                self.units = sparse.csr_array((precision * freq, (rows.cluster, rows.sample)))
                self.copies = np.ones(self.units.shape[0])
        design = np.column_stack([np.ones(problem.samples), problem.design])
        gram = design.T * (self.copies @ self.units) @ design
        self._whitening = np.linalg.inv(np.linalg.cholesky(gram)).T
        self._design = design @ self._whitening

    def correction(self, row: Array, level: bool) -> Correction:
        """For the fitted value at a row of the design, or for a contrast if not `level`."""
        # The function is sum(a_i y_i), with one a for each sample.
        a = self._design @ (np.append(level, row) @ self._whitening)
        variance = self.units @ a**2
        informing = np.flatnonzero(variance > 1e-12 * variance.max())
        variance = variance[informing]
        copies = self.copies[informing]
        units = self.units[informing]
        units.data *= a[units.indices]
        fitted = units @ self._design

        # The units' residual sums have covariance diag(variance) - fitted @ fitted.T.
        lost = np.vecdot(fitted, fitted)
        shown = np.maximum(variance - lost, 1e-9 * variance)
        if copies @ variance < LEAST_SHOWN * (copies @ (variance**2 / shown)):
            return Correction(np.nan, np.nan)
        fitted *= np.sqrt(copies)[:, None]
        overlap = fitted @ fitted.T if len(fitted) < fitted.shape[1] else fitted.T @ fitted
        square = copies @ (variance**2 - 2 * variance * lost) + np.vdot(overlap, overlap)
        return Correction(copies @ variance / (copies @ shown), (copies @ shown) ** 2 / square)
