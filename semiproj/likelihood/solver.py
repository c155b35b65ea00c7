"""`solve(likelihood, restriction)`: the fit, and every refit behind a test, an interval or a resample."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import linalg

from .base import Likelihood
from .exponential import Exponential
from .newton import MAX_ITERATIONS, Climb, Point, climb
from .problem import BINS, CACHE, Array, Rows
from .separation import evaluate_finely, flat_directions, has_root, limiting_curvature


@dataclass(frozen=True)
class Restriction:
    """The slopes `offset + free @ anything`."""

    offset: Array
    free: Array

    @classmethod
    def fixed(cls, slopes: Array) -> Restriction:
        return cls(slopes, np.zeros((len(slopes), 0)))

    @classmethod
    def linear(cls, matrix: Array, right: Array) -> Restriction:
        """From independent equations `matrix @ slopes = right`.

        Elimination keeps the free slopes on their own axes, which matters where an outlier pins one of them.
        """
        rank, size = matrix.shape
        rotation, triangle, order = linalg.qr(matrix, pivoting=True)
        solved = linalg.solve_triangular(triangle[:, :rank], np.column_stack([rotation.T @ right, triangle[:, rank:]]))
        offset, free = np.zeros(size), np.zeros((size, size - rank))
        offset[order[:rank]], free[order[:rank]], free[order[rank:]] = solved[:, 0], -solved[:, 1:], np.eye(size - rank)
        return cls(offset, free)


@dataclass(frozen=True)
class Solution:
    """A maximum, or under separation a point at which the likelihood has reached its supremum.

    The columns of `flat` are the directions of the slopes that the data leave undetermined; those of `free` are the
    rest, or None for all.
    """

    point: Point
    converged: bool
    iterations: int
    flat: Array
    free: Array | None
    covariance: Array  # of the slopes, from the curvature

    def inverse_times(self, right: Array) -> Array:
        return self.point.curvature.solve(right, self.free)

    def released(self) -> Solution:
        """The same point, with the covariance that it has once its restriction is lifted."""
        return replace(self, free=None, covariance=self.point.curvature.covariance(None))


def _precision(likelihood: Likelihood) -> tuple[float, float]:
    """The tolerance and the noise.

    A far outlier makes the decrement fall to about 1 / reach at a wrong answer before it rebounds.
    """
    n = max(likelihood.problem.nobs, 100)
    return min(1e-14 * n, 1e-4 / likelihood.reach), 1e-12 * n


def _extrapolated(likelihood: Likelihood, point: Point, move: Array) -> Array:
    """Go on along a move, twice as far each time, while the value rises."""
    while (trial := likelihood.evaluate(point.z + move)).value > point.value + _precision(likelihood)[1]:
        point, move = trial, 2 * move
    return point.z


def _refined(likelihood: Likelihood, found: Climb, free: Array | None, maxiter: int) -> Climb:
    """Follow a nearly flat direction to its end, as a lone row among close neighbours or a distant sample needs.

    Rounding keeps the decrement from vanishing there, so this ends when the value stops rising.
    """
    fine = has_root(likelihood)
    evaluate = partial(evaluate_finely, likelihood) if fine else likelihood.evaluate
    tolerance, noise = min(1e-11, 1e-4 / likelihood.reach), _precision(likelihood)[1]
    used, last, z = found.iterations, found.point, found.point.z
    while True:
        found = climb(evaluate, first := evaluate(z), tolerance=tolerance, noise=noise, free=free, maxiter=12)
        used += found.iterations
        settled = found.converged or (found.point.value - last.value < 1e3 * noise and found.decrement < 1e-4)
        if settled or used >= maxiter:
            return found._replace(converged=settled, iterations=used)
        last = found.point
        z = last.z if fine else _extrapolated(likelihood, last, last.z - first.z)


def solve(
    likelihood: Likelihood,
    restriction: Restriction | None = None,
    *,
    starts: Sequence[Array] = (),
    maxiter: int = MAX_ITERATIONS,
) -> Solution:
    """Maximise from the best of `starts`, which must meet the restriction, or else from the default start."""
    size, free = likelihood.n_inner, None if restriction is None else restriction.free
    point = max(map(likelihood.evaluate, starts), key=lambda point: point.value, default=None)
    if point is None or not point.value > 0:  # no better than homogeneity
        start = likelihood.start()
        if restriction is not None:
            start[size:] = restriction.offset + restriction.free @ np.linalg.lstsq(restriction.free, start[size:])[0]
        default = likelihood.evaluate(start)
        point = point if point is not None and point.value > default.value else default
    tolerance, noise = _precision(likelihood)
    refinable = maxiter >= MAX_ITERATIONS and likelihood.concave
    found = climb(
        likelihood.evaluate, point, tolerance=tolerance, noise=noise, free=free, maxiter=70 if refinable else maxiter
    )
    covariance, flat = found.point.curvature.covariance(free), np.zeros((likelihood.n_slopes, 0))
    drifting = np.abs(found.step).max(initial=0) * likelihood.reach > 1e-3
    vague = np.abs(covariance.diagonal()).max(initial=0) * likelihood.problem.nobs > 1e9
    if found.converged and not (drifting or vague):
        last = found.step if maxiter else 0  # too small to need checking
        point = found.point._replace(z=found.point.z + last)
        return Solution(point, bool(point.value > -np.inf), found.iterations, flat, free, covariance)

    found = _refined(likelihood, found, free, maxiter) if refinable else found
    if refinable or found.decrement < 1e-6:
        flat = flat_directions(likelihood, found.point, free)
    point = found.point
    if flat.size:
        basis = np.eye(len(flat)) if free is None else free
        free = basis @ Restriction.linear(flat.T @ basis, np.zeros(flat.shape[1])).free
        point = point._replace(curvature=limiting_curvature(likelihood, point))
    elif refinable and found.converged:  # an outlier's small mass settles well after the decrement does
        point = point._replace(z=point.z + found.step * (found.decrement < tolerance))
    return Solution(point, bool(found.converged), found.iterations, flat, free, point.curvature.covariance(free))


def warm_starts(likelihood: Likelihood, rows: Rows) -> list[Array]:
    """For a large problem, the maximum on binned data, which leaves one exact pass to confirm it."""
    problem = likelihood.problem
    bins = min(4 * BINS, max(256, CACHE // len(problem.sizes)))
    if not isinstance(likelihood, Exponential) or len(problem.values) > 1 or problem.atoms < 4 * bins:
        return []
    binned = problem.binned(rows, bins)[0]
    rough = solve(likelihood.on(binned), maxiter=40)
    if not rough.converged or rough.flat.size:
        return []
    # Most of what binning loses is in each sample's sums of the terms, and those are cheap to get exactly.
    lost = problem.sums(rows) - binned.counts[..., slice(0, binned.atoms)] @ binned.terms.T
    return [rough.point.z + rough.point.curvature.ascent(likelihood.pull_back(lost), None)]


def solve_replicates(likelihood: Exponential, counts: Array, start: Array) -> tuple[Array, Array, Array]:
    """The parameters and maximum for a stack of tables, and which of them a few steps have settled."""
    problem, pi = likelihood.problem, likelihood.probabilities(start, slice(None))
    # The first step shares one curvature among all the replicates.
    scores = counts @ problem.terms.T - np.tensordot(counts.sum(1), pi[:, None] * problem.terms, (1, 2))
    gradients = scores.reshape(len(counts), -1) @ likelihood.embedding
    z, value = start + likelihood.evaluate(start).curvature.solve(gradients.T).T, np.zeros(len(counts))
    waiting = np.ones(len(counts), bool)
    tolerance, noise = min(1e-4, 1e-3 / likelihood.reach), _precision(likelihood)[1]
    for maxiter in (1, 5):  # the slow few must not hold up the rest
        stack = likelihood.on(problem.with_counts(counts if waiting.all() else counts[waiting]))
        found = climb(stack.evaluate, stack.evaluate(z[waiting]), tolerance=tolerance, noise=noise, maxiter=maxiter)
        z[waiting], value[waiting] = found.point.z + found.step, found.point.value + found.decrement / 2
        waiting[waiting] = ~found.converged
        if not waiting.any():
            break
    return z, value, ~waiting
