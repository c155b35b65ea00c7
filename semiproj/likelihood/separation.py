"""Separation: directions of the slopes along which the likelihood rises to a limit and never falls.

Newton's method reaches that limit at a finite point, where the probabilities that tend to zero have all but vanished.
The separating directions are then the null space of the information in the probabilities that remain.
"""

from __future__ import annotations

import numpy as np
from scipy import linalg

from .base import Likelihood
from .curvature import Curvature, RootCurvature
from .exponential import Exponential
from .newton import Point
from .problem import Array, chunks

VANISHED = 1e-9  # a probability


def has_root(likelihood: Likelihood) -> bool:
    """Whether the information can be factored by QR, which resolves twice the digits that forming it does."""
    problem, size = likelihood.problem, likelihood.n_inner + likelihood.n_slopes
    return type(likelihood) is Exponential and len(problem.sizes) * problem.atoms * size**2 <= 2e9


def _root(likelihood: Likelihood, z: Array, floor: float, levelled: bool) -> Array:
    """The triangular root of the information, without the probabilities below `floor`."""
    assert isinstance(likelihood, Exponential)
    problem, root = likelihood.problem, np.zeros((len(z), len(z)))
    for chunk in chunks(problem.atoms, len(problem.sizes) * len(z)):
        pi, totals = likelihood.probabilities(z, chunk), problem.totals[chunk]
        pi[pi < floor] = 0
        pi /= pi.sum(0)
        sample, atom = np.nonzero(pi * (pi < 1))
        residual = -pi[:, atom]
        residual[sample, np.arange(len(atom))] += 1
        weights = (totals / (problem.terms[:, chunk] ** 2).sum(0) if levelled else totals)[atom] * pi[sample, atom]
        rows = likelihood.jacobian(residual, chunk.start + atom) * np.sqrt(weights)
        root = linalg.qr(np.vstack([root, rows.T]), mode="raw", check_finite=False)[1]
    return root


def evaluate_finely(likelihood: Likelihood, z: Array) -> Point:
    return likelihood.evaluate(z)._replace(curvature=RootCurvature(_root(likelihood, z, 0, False), likelihood.n_inner))


def limiting_curvature(likelihood: Likelihood, point: Point) -> Curvature:
    """Without the vanished probabilities: at a distant sample even they would carry weight."""
    if has_root(likelihood):
        return RootCurvature(_root(likelihood, point.z, VANISHED, False), likelihood.n_inner)
    if not (isinstance(likelihood, Exponential) and likelihood.concave):
        return point.curvature
    limit = likelihood.on(likelihood.problem)
    limit.floor = VANISHED
    return limit.evaluate(point.z).curvature


def flat_directions(likelihood: Likelihood, point: Point, free: Array | None) -> Array:
    """An orthonormal basis of them, within the span of `free`. Far atoms are levelled, lest they hide the rest."""
    basis = np.eye(likelihood.n_slopes) if free is None else free
    if not basis.size:
        return basis
    if not has_root(likelihood):
        basis = linalg.orth(basis)
        values, vectors = np.linalg.eigh(basis.T @ likelihood.levelled_information(point) @ basis)
        return basis @ vectors[:, np.abs(values) < 1e-12 * max(likelihood.problem.nobs, 100)]
    size = likelihood.n_inner
    flat = basis @ _null_slopes(_root(likelihood, point.z, VANISHED, True), size, basis, 1e-300)
    # A gap too narrow for the arithmetic stops the climb early, with probabilities that have not vanished.
    rest = basis @ linalg.null_space(flat.T @ basis) if flat.size else basis
    stalled = rest @ _null_slopes(_root(likelihood, point.z, 0, False), size, rest, 1.0)
    both = np.hstack([flat, stalled])
    return linalg.orth(both) if both.size else both


def _null_slopes(root: Array, size: int, basis: Array, least_scale: float) -> Array:
    """The slopes' part of the null space, in terms of `basis`. A vector that moves only the constants has none."""
    root = root @ linalg.block_diag(np.eye(size), basis)
    scale = np.maximum(np.linalg.norm(root, axis=0), least_scale)
    _, values, vectors = np.linalg.svd(root / scale, full_matrices=False)
    left, sizes, _ = np.linalg.svd(vectors[values < 1e-10, size:].T, full_matrices=False)
    null = left[:, sizes > 1e-7] / np.where(scale > 1e-300, scale, 1)[size:, None]
    return null / np.linalg.norm(null, axis=0)
