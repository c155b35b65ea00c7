"""Small-sample variances and degrees of freedom, from the design alone.

Residuals understate the variance of whatever they were fitted to. For a linear function of a
working linear model, each unit's shortfall follows from the design, and so do the Satterthwaite
degrees of freedom of the variance that makes up for it (Bell and McCaffrey 2002). For the mean of
one sample they are n / (n - 1) and n - 1, and with G equal clusters G / (G - 1) and G - 1. Three
equal clusters against seventeen have 2.76 degrees of freedom.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ...arrays import triple
from ...blocks import Array, one_blas_thread, sum_over_chunks
from .problem import Problem
from .sampling import Sampling

# Residuals show (G - 1) / G of the variance of G clusters, so this is well short of two clusters.
LEAST_SHOWN = 0.25
FITTED_EXACTLY = 1 - 1e-6  # a row's leverage. A row that is merely far out still has a residual
MAX_OVERLAP = 10**7  # operations; with more samples than that allows, their overlap is negligible
LEAST_INFORMING = 1e-12  # of the largest cluster's variance. A cluster with less is left out


class Correction(NamedTuple):
    """Of one contrast; or without clusters, as arrays, of each of several."""

    factor: Any  # on the whole variance
    df: Any  # NaN where too few rows or clusters inform the quantity
    by_cluster: Array | None = None  # the factor on each one's share of the variance


class WorkingModel:
    """The independent units of a fit, which are clusters or rows, against its design.

    A contrast of the coefficients is sum(a_i y_i), with one a for each sample. The units' residual
    sums then have the covariance diag(variance) - fitted fitted'. Satterthwaite's df are its
    squared trace over the trace of its square.

    Of a unit's variance, the fit takes a part that is *lost*, and its residual keeps the part that
    is *shown*. Where little is shown, the unit's variance is *hidden*.
    """

    def __init__(self, problem: Problem, sampling: Sampling) -> None:
        self._rows = rows = problem.rows
        self._sampling = sampling
        self._has_overlap = not problem.saturated  # two samples' fitted values share coefficients
        design = np.column_stack([np.ones(problem.samples), problem.fixed(problem.design)])
        self._variances = np.bincount(rows.sample, rows.squared_weights, problem.samples)
        self._whitening = np.linalg.inv(np.linalg.cholesky(design.T * self._variances @ design)).T
        self._design = design @ self._whitening
        self._leverage = np.vecdot(self._design, self._design)

    @one_blas_thread()
    def correction(self, contrast: Array) -> Correction:
        """For a linear function of the intercept and the standardised design's coefficients."""
        a = contrast @ self._whitening @ self._design.T
        sampling = self._sampling
        found = self._of_rows(a) if sampling.cluster is None else self._of_clusters(a)
        if not sampling.is_survey or not a.any():
            return found
        # A survey's variance has factors of its own, and its strata cost degrees of freedom.
        if sampling.cluster is None:
            variances = self._rows.squared_weights * a[self._rows.sample] ** 2
        else:
            variances = self._clusters @ a**2
        return Correction(1.0, np.minimum(found.df, sampling.df_of(variances)))

    @cached_property
    def _by_sample(self) -> tuple[Array, Array, Array]:
        """Sums over each sample's rows: of their variances squared, cubed, and where hidden."""
        rows = self._rows
        variance = 1.0 if rows.weight is None else rows.weight**2
        is_hidden = variance * self._leverage[rows.sample] > FITTED_EXACTLY
        sum_v2, sum_v3, hidden = (
            np.bincount(rows.sample, rows.squared_weights * factor, len(self._design))
            for factor in (variance, variance**2, is_hidden)
        )
        return sum_v2, sum_v3, hidden

    def _overlap(self, lost: Array) -> Array:
        """The trace of the square of fitted fitted', from each sample's sum of squares in it."""
        design = self._design.T
        if not self._has_overlap or design.size * len(design) > MAX_OVERLAP:
            return lost**2 @ self._leverage**2
        weights = np.atleast_2d(lost)

        def of_chunk(part: slice) -> list[Array]:
            return [triple(weights[:, part], design[:, part], design[:, part])]

        products = sum_over_chunks(of_chunk, design.shape[1], len(design) ** 2)[0]
        return np.square(products).sum((1, 2)).reshape(lost.shape[:-1])

    def _of_rows(self, a: Array) -> Correction:
        """Each row is a unit. `a` is one contrast's value at each sample, or contrasts x those."""
        sum_v2, sum_v3, hidden = self._by_sample
        a2 = a**2
        total = a2 @ self._variances
        shown = total - a2 @ (sum_v2 * self._leverage)
        trace_of_square = a2**2 @ (sum_v2 - 2 * sum_v3 * self._leverage)
        trace_of_square += self._overlap(a2 * sum_v2)
        is_hidden = a2 @ hidden > LEAST_SHOWN * total
        with np.errstate(all="ignore"):
            shortfall = total / np.maximum(shown, LEAST_SHOWN * total)
            factor = np.where(is_hidden | (total == 0), 1.0, shortfall)
            df = np.select([is_hidden, total == 0], [np.nan, np.inf], shown**2 / trace_of_square)
        return Correction(factor[()], df[()])

    @cached_property
    def _clusters(self) -> sparse.csr_array:
        """Clusters x samples: the sums of the rows' variances."""
        rows = self._rows
        return sparse.csr_array((rows.squared_weights, (self._sampling.cluster, rows.sample)))

    def _of_clusters(self, a: Array) -> Correction:
        """Each cluster is a unit. `a` is one contrast's value at each sample."""
        variance = self._clusters @ a**2
        informing = np.flatnonzero(variance > LEAST_INFORMING * variance.max())
        by_cluster = np.ones(len(variance))
        if not informing.size:
            return Correction(1.0, np.inf, by_cluster)
        variance = variance[informing]
        clusters = self._clusters[informing]
        clusters.data *= a[clusters.indices]

        fitted = clusters @ self._design
        lost = np.vecdot(fitted, fitted)
        shown = variance - lost
        by_cluster[informing] = scale = variance / np.maximum(shown, LEAST_SHOWN * variance)
        if (shown < LEAST_SHOWN * variance) @ variance > LEAST_SHOWN * variance.sum():
            return Correction(1.0, np.nan, by_cluster)

        # Each cluster's square is scaled up by its own shortfall, and so is that covariance.
        fitted *= np.sqrt(scale)[:, None]
        overlap = fitted @ fitted.T if len(fitted) < fitted.shape[1] else fitted.T @ fitted
        square = scale**2 @ (variance**2 - 2 * variance * lost) + np.vdot(overlap, overlap)
        return Correction(variance.sum() / shown.sum(), (scale @ shown) ** 2 / square, by_cluster)
