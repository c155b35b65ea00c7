"""Bartlett corrections: the mean of a likelihood ratio statistic is df + epsilon(larger) - epsilon(smaller).

For a canonical exponential family, 12 epsilon = 3 rho13 + 2 rho23 - 3 rho4, in the two invariant skewnesses and the
kurtosis of the standardised score.
"""

from __future__ import annotations

import numpy as np
from scipy import linalg

from ..likelihood.exponential import Exponential
from ..likelihood.problem import Array, Problem, chunks

MAX_WORK = 1e9


def _cumulants(vectors: Array, weights: Array) -> tuple[float, float, float]:
    """|sum z u|^2, |sum u u u|^2 and sum z^2 for weighted columns u, with z = |u|^2."""
    size, count = vectors.shape
    squares = (vectors**2).sum(0)
    if count < size**2:
        cubes = sum(weights[c] @ (vectors[:, c].T @ vectors) ** 3 @ weights for c in chunks(count, count))
    else:
        pairs = ((vectors[:, None, c] * vectors[:, c]).reshape(size**2, -1) for c in chunks(count, size**2))
        parts = zip(pairs, chunks(count, size**2), strict=True)
        cubes = np.square(sum(pair @ (vectors[:, c] * weights[c]).T for pair, c in parts)).sum()
    return np.square(vectors @ (weights * squares)).sum(), cubes, weights @ squares**2


def _orthonormal(vectors: Array, weights: Array) -> Array:
    root = np.sqrt(weights)
    return linalg.qr((vectors * root).T, mode="economic", check_finite=False)[0].T / root


def _guarded(excess: float, df: int) -> float:
    """The expansion fails on extreme data; it must never make a test more liberal than chi-square."""
    return float(np.clip(1 + excess / df, 1, 2))


def homogeneity_factor(problem: Problem) -> float:
    """Under homogeneity the score is a product of design and tilt, and so are its cumulants."""
    shares, (m, p) = problem.sizes / problem.nobs, problem.design.shape
    if problem.saturated:
        total = (1 / shares).sum()
        design = total - m**2, total - 3 * m + 2, total - m**2 - 2 * m + 2
    else:
        skew, cubes, fourth = _cumulants(
            _orthonormal(problem.design.T - (shares @ problem.design)[:, None], shares), shares
        )
        design = skew, cubes, fourth - p * (p + 2)
    tilt = np.array(_cumulants(_orthonormal(problem.terms, problem.totals), problem.totals)) - 1 / problem.nobs
    return _guarded(np.multiply([3, 2, -3], design) @ tilt / 12, p * (len(problem.terms) - 1))


def _epsilon(scores: Array, weights: Array, totals: Array) -> float:
    """`scores` is parameters x samples x atoms, and `weights` the fitted table."""
    flat = scores.reshape(len(scores), -1)
    flat = flat / np.sqrt(flat**2 @ weights.ravel() + 1e-300)[:, None]
    values, vectors = np.linalg.eigh(flat * weights.ravel() @ flat.T)
    white = (vectors[:, values > 1e-13] / np.sqrt(values[values > 1e-13])).T @ flat
    skew, cubes, fourth = _cumulants(white, weights.ravel())
    roots = (white.reshape(-1, *weights.shape) * np.sqrt(weights)).transpose(2, 1, 0)
    within = roots @ roots.mT
    fourth -= (np.trace(within, axis1=1, axis2=2) ** 2 + 2 * (within**2).sum((1, 2))) @ (1 / totals)
    return (3 * skew + 2 * cubes - 3 * fourth) / 12


def nested_factor(likelihood: Exponential, z: Array, larger: Array, smaller: Array) -> float:
    """For the test of one span of slopes within another, at the restricted maximum `z`.

    Where that costs too much, the factor of the test of homogeneity stands in for it.
    """
    problem, size = likelihood.problem, likelihood.n_inner
    cells = len(problem.sizes) * problem.atoms
    if cells * len(z) * min(cells, len(z) ** 2) > MAX_WORK or cells > 1e6 or problem.sizes.mean() < 3:
        return homogeneity_factor(problem)
    sample, atom = np.indices((len(problem.sizes), problem.atoms))
    scores = likelihood.scores(z, sample.ravel(), atom.ravel())
    weights = likelihood.probabilities(z, slice(None)) * problem.totals
    large, small = (
        _epsilon(
            np.vstack([scores[:size], free.T @ scores[size:]]).reshape(-1, *weights.shape), weights, problem.totals
        )
        for free in (larger, smaller)
    )
    return _guarded(large - small, larger.shape[1] - smaller.shape[1])
