"""Separation: directions of recession, along which the likelihood rises to a limit and never falls.

Newton's method reaches that limit at a finite point, where the probabilities that tend to zero have
all but vanished. The directions are then the null space of the information in those that remain.
"""

import numpy as np
from scipy import linalg

from ...blocks import Array
from .likelihood import Likelihood
from .newton import Point

VANISHED = 1e-9  # a probability below this counts as zero in the limit
NULL_VALUE = 1e-10  # likewise a singular value of the information's root, with its columns scaled
LEAST_SCALE = 1e-4  # of those columns. In a balanced design, one may hold nothing but rounding
NULL_SLOPES = 1e-7  # likewise the slopes' part of a unit null vector
MAX_COSINE = 1e-6  # between a function that has an estimate and the directions of recession


def directions_of_recession(likelihood: Likelihood, point: Point, free: Array | None) -> Array:
    """An orthonormal basis of them, within the span of `free`."""
    basis = np.eye(likelihood.n_slopes) if free is None else free
    if not basis.size:
        return basis
    limiting_root = likelihood.information_root(point.z, VANISHED, levelled=True)
    whole_root = likelihood.information_root(point.z, 0, levelled=False)
    if limiting_root is None or whole_root is None:
        # Vanished probabilities give a direction at most their own size of information a row.
        basis = linalg.orth(basis)
        values, vectors = np.linalg.eigh(basis.T @ likelihood.levelled_information(point) @ basis)
        return basis @ vectors[:, np.abs(values) < VANISHED * likelihood.problem.nobs]

    size = likelihood.n_nuisance
    receding = basis @ _null_slopes(limiting_root, size, basis, LEAST_SCALE)
    # A gap too narrow for the arithmetic stops the iteration before its probabilities vanish.
    rest = basis @ linalg.null_space(receding.T @ basis) if receding.size else basis
    stalled = rest @ _null_slopes(whole_root, size, rest, 1.0)
    both = np.hstack([receding, stalled])
    return linalg.orth(both) if both.size else both


def _null_slopes(root: Array, size: int, basis: Array, least_scale: float) -> Array:
    """The slopes' part of the null space, in terms of `basis`.

    A null vector that moves only the first `size` parameters, the constants, has no such part.
    """
    root = root @ linalg.block_diag(np.eye(size), basis)
    scale = np.maximum(np.linalg.norm(root, axis=0), least_scale)
    _, values, vectors = np.linalg.svd(root / scale, full_matrices=False)
    null_slopes = vectors[values < NULL_VALUE, size:].T
    directions, lengths, _ = np.linalg.svd(null_slopes, full_matrices=False)
    null = directions[:, lengths > NULL_SLOPES] / scale[size:, None]
    return null / np.linalg.norm(null, axis=0)


def determined(rows: Array, recession: Array) -> Array:
    """Which linear functions of the slopes have a finite estimate."""
    return np.linalg.norm(rows @ recession, axis=-1) <= MAX_COSINE * np.linalg.norm(rows, axis=-1)
