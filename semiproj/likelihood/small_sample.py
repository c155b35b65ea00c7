"""Small-sample variances and degrees of freedom, from the design alone.

Residuals understate the variance of whatever they were fitted to. For a linear function of a
working linear model, each unit's shortfall follows from the design, and so do the Satterthwaite
degrees of freedom of the variance that makes up for it (Bell and McCaffrey 2002). For the mean of
one sample they are n / (n - 1) and n - 1, and with G equal clusters G / (G - 1) and G - 1. Three
equal clusters against seventeen have 2.76 degrees of freedom.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import sparse

from ..blocks import Array
from .problem import Problem, Rows

# Residuals show (G - 1) / G of the variance of G clusters, so this is well short of two clusters.
LEAST_SHOWN = 0.25
MAX_OVERLAP = 10**7  # operations; with more units than that allows, their overlap is negligible


class Correction(NamedTuple):
    factor: float  # on the whole variance
    df: float  # NaN where too few rows or clusters inform the quantity
    by_unit: Array  # the factor on each unit's share of the variance


class WorkingModel:
    """The independent units of a fit, which are clusters or rows, against its design."""

    def __init__(self, problem: Problem, rows: Rows) -> None:
        if rows.cluster is None and rows.weight is None:  # one unit stands for a sample's rows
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
        design = np.column_stack([np.ones(problem.samples), problem.fixed(problem.design)])
        gram = design.T * (self.copies @ self.units) @ design
        self._whitening = np.linalg.inv(np.linalg.cholesky(gram)).T
        self._design = design @ self._whitening
        self._leverage = np.vecdot(self._design, self._design)
        self._clustered = rows.cluster is not None

    def correction(self, contrast: Array) -> Correction:
        """For a linear function of the intercept and the standardised design's coefficients."""
        # The function is sum(a_i y_i), with one a for each sample.
        a = self._design @ (contrast @ self._whitening)
        variance = self.units @ a**2
        informing = np.flatnonzero(variance > 1e-12 * variance.max())
        by_unit = np.ones(len(variance))
        if not informing.size:
            return Correction(1.0, np.inf, by_unit)
        variance = variance[informing]
        copies = self.copies[informing]
        units = self.units[informing]
        units.data *= a[units.indices]

        # The units' residual sums have covariance diag(variance) - fitted @ fitted.T.
        few = self._clustered or len(informing) * len(contrast) ** 2 < MAX_OVERLAP
        fitted = units @ self._design if few else np.zeros((len(informing), 0))
        lost = np.vecdot(fitted, fitted) if few else units.power(2) @ self._leverage
        shown = variance - lost
        hidden = shown < LEAST_SHOWN * variance
        by_unit[informing] = scale = variance / np.maximum(shown, LEAST_SHOWN * variance)
        total = copies @ variance
        if copies * hidden @ variance > LEAST_SHOWN * total:
            return Correction(1.0, np.nan, by_unit)
        factor = total / (copies @ shown)
        if not self._clustered:  # a model's variance has no share for each unit
            scale = np.ones(len(scale))

        # Satterthwaite: the squared trace of that covariance, scaled, over the trace of its square.
        fitted *= np.sqrt(copies * scale)[:, None]
        overlap = fitted @ fitted.T if len(fitted) < fitted.shape[1] else fitted.T @ fitted
        square = copies * scale**2 @ (variance**2 - 2 * variance * lost)
        square += np.vdot(overlap, overlap) if few else copies**2 @ lost**2
        return Correction(factor, (copies * scale @ shown) ** 2 / square, by_unit)
