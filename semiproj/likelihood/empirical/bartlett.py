"""Bartlett corrections, which bring small-sample likelihood ratios close to chi-square.

The statistic has mean df + epsilon(larger model) - epsilon(smaller model). In a canonical
exponential family, 12 epsilon = 3 rho13 + 2 rho23 - 3 rho4, in the two invariant skewnesses and the
kurtosis of the standardised score.
"""

import numpy as np
from scipy import linalg

from ...arrays import triple
from ...blocks import Array, chunks
from ..problem.problem import Problem

MAX_WORK = 2e9  # operations on pairs of columns, beyond which they are sampled
MAX_FACTOR = 2  # the expansion fails on extreme data
NULL_VARIANCE = 1e-13  # a combination of the unit scores that varies less is left out


def _moments(vectors: Array, weights: Array) -> Array:
    """|sum z u|^2, |sum u u u|^2 and sum z^2, for weighted columns u with z = |u|^2."""
    size, count = vectors.shape
    squares = (vectors**2).sum(0)
    if count < size**2:  # by pairs of columns, of which an even sample serves if they are many
        step = int(size * count**2 // MAX_WORK) + 1
        chosen = vectors[:, ::step]
        cubes = 0.0
        for part in chunks(chosen.shape[1], count):
            products = chosen[:, part].T @ vectors
            cubes += step * weights[::step][part] @ (products * products * products) @ weights
    else:  # by the tensor of third moments
        third = np.zeros((size, size, size))
        for part in chunks(count, size**2):
            block = vectors[:, part]
            third += triple(block, block, block * weights[part])
        cubes = np.square(third).sum()
    skew = np.square(vectors @ (weights * squares)).sum()
    return np.array([skew, cubes, weights @ squares**2])


def _orthonormal(vectors: Array, weights: Array) -> Array:
    root = np.sqrt(weights)
    return linalg.qr((vectors * root).T, mode="economic", check_finite=False)[0].T / root


def _factor(excess: float, df: int) -> float:
    """1 + excess / df, which must never make a test more liberal."""
    return float(np.clip(1 + excess / df, 1, MAX_FACTOR))


def homogeneity_factor(problem: Problem) -> float:
    """Under homogeneity the score is a product of design and tilt, and so are its cumulants."""
    shares = problem.sizes / problem.nobs
    design = problem.fixed(problem.design)
    m, p = design.shape
    if problem.saturated:
        total = (1 / shares).sum()
        of_design = np.array([total - m**2, total - 3 * m + 2, total - m**2 - 2 * m + 2])
    else:
        centred = design - shares @ design
        of_design = _moments(_orthonormal(centred.T, shares), shares) - [0, 0, p * (p + 2)]
    terms = _orthonormal(problem.terms, problem.totals)
    of_tilt = _moments(terms, problem.totals) - 1 / problem.nobs
    excess = (of_design * [3, 2, -3]) @ of_tilt / 12
    return _factor(excess, p * (len(problem.terms) - 1))


def _epsilon(scores: Array, table: Array) -> float:
    """`scores` is parameters x cells of `table`, the fitted counts of samples by atoms."""
    weights = table.ravel()
    scores = scores * (weights > 0) / np.sqrt(scores**2 @ weights + 1e-300)[:, None]
    values, vectors = np.linalg.eigh(scores * weights @ scores.T)
    kept = values > NULL_VARIANCE
    white = (vectors[:, kept] / np.sqrt(values[kept])).T @ scores
    skew, cubes, fourth = _moments(white, weights)

    # The fourth cumulant is the fourth moment less the products of covariances within each atom.
    roots = (white.reshape(-1, *table.shape) * np.sqrt(table)).transpose(2, 1, 0)
    within = roots @ roots.mT
    products = np.trace(within, axis1=1, axis2=2) ** 2 + 2 * (within**2).sum((1, 2))
    kurtosis = fourth - products @ (1 / table.sum(0))
    return (3 * skew + 2 * cubes - 3 * kurtosis) / 12


def nested_factor(larger_scores: Array, smaller_scores: Array, table: Array) -> float:
    """From the scores of two nested models in each cell of the table fitted by the smaller."""
    excess = _epsilon(larger_scores, table) - _epsilon(smaller_scores, table)
    return _factor(excess, len(larger_scores) - len(smaller_scores))
