"""Each sample's own means against the fitted ones: the evidence that the tilt is wrong."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import linalg

from .fit import Fit, mid_distribution
from .influence import Influence, expect, sandwich, tabulated
from .problem import Array


def rank_cosines(values: Array, masses: Array, count: int) -> Array:
    """Smooth, bounded functions of the response that no outlier or change of units can affect."""
    ranks = mid_distribution(values, masses / masses.sum())
    waves = np.pi * np.arange(1, count + 1)[:, None] * ranks
    return np.multiply(np.cos(waves, out=waves), np.sqrt(2), out=waves)


def discrepancy(fit: Fit, samples: Sequence[int], features: Array) -> tuple[Array, Array]:
    """Own less fitted means of the features, sample by sample, and their covariance. Both are scaled by size."""
    rows, sizes = fit.rows, fit.problem.sizes
    own, fitted, parts, spreads = [], [], [], []
    for sample in samples:
        law, inside = fit.law(fit.target(sample)), rows.sample == sample
        weights = None if rows.case_weight is None else rows.case_weight[inside]
        own.append(features @ np.bincount(rows.atom[inside], weights, features.shape[1]) / sizes[sample])
        value, influence = expect(law, tabulated(features))
        centred = features - value[:, None]
        fitted.append(value)
        parts.append(influence)
        spreads.append(centred * law.masses @ centred.T / sizes[sample])
    pooled = Influence.stack(parts)

    def at_rows(sample: Array, atom: Array) -> Array:
        alone = [
            (features[:, atom] - mean[:, None]) * (sample == k) / sizes[k]
            for k, mean in zip(samples, fitted, strict=True)
        ]
        return np.concatenate(alone) - pooled.at_rows(sample, atom)

    if fit.robust:
        covariance = sandwich(fit, at_rows, pooled.size, at_null=True)
    else:  # the fitted mean is efficient, so it is uncorrelated with the difference
        covariance = linalg.block_diag(*spreads) - pooled.covariance()
    scale = np.repeat(np.sqrt(sizes[list(samples)]), len(features))
    return scale * (np.ravel(own) - np.ravel(fitted)), scale[:, None] * covariance * scale


def chi_square(vector: Array, covariance: Array, floor: float) -> tuple[float, int]:
    """The quadratic form and its degrees of freedom, over the directions whose variance is above `floor`."""
    values, vectors = np.linalg.eigh(covariance)
    kept = values > floor
    return float(((vector @ vectors[:, kept]) ** 2 / values[kept]).sum()), int(kept.sum())
