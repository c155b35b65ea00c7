"""`solve`: the fit, and every refit behind a test, an interval or a resample."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import linalg

from ...blocks import Array
from .curvature import RootCurvature
from .likelihood import Likelihood
from .newton import LEAST_NOBS, MAX_ITERATIONS, NOISE, TOLERANCE, NewtonResult, Point, newton
from .separation import VANISHED, directions_of_recession

# A far outlier makes the decrement fall to about 1 / reach at a wrong answer, then rebound.
BELOW_REBOUND = 1e-4  # so a tolerance is at most this share of 1 / reach
# A refit that is known to have a maximum stops sooner among many rows, where a pass is costly and
# the likelihood all but quadratic. Its last step is taken on that quadratic.
REFIT_POWER = 3  # of the rows over LEAST_NOBS, by which its tolerance grows
REFIT_BELOW_REBOUND = 1e-2  # as `BELOW_REBOUND`, for such a refit
PLAIN_STEPS = 70  # after which a concave likelihood is taken to have a ridge
RIDGE_STEPS = 12  # along a ridge, between checks that the value still rises
RIDGE_TOLERANCE = 1e-11  # on the decrement there
STALLED_GAIN = 1e3  # times the rounding noise: a smaller gain is no rise,
STALLED_DECREMENT = 1e-4  # provided that the decrement is below this
MAX_DRIFT = 1e-3  # of a log-weight in the next step. More suggests separation,
MAX_VARIANCE = 1e9  # as does more than this for n times a slope's variance
NEAR_SUPREMUM = 1e-6  # the decrement below which any likelihood is checked for separation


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

        Elimination keeps the free slopes on their own axes, which matters where an outlier pins
        one of them.
        """
        rank, size = matrix.shape
        rotation, triangle, order = linalg.qr(matrix, pivoting=True)
        eliminated = order[:rank]
        sides = np.column_stack([rotation.T @ right, triangle[:, rank:]])
        solved = linalg.solve_triangular(triangle[:, :rank], sides)
        offset = np.zeros(size)
        offset[eliminated] = solved[:, 0]
        free = np.zeros((size, size - rank))
        free[eliminated] = -solved[:, 1:]
        free[order[rank:]] = np.eye(size - rank)
        return cls(offset, free)

    def nearest(self, slopes: Array) -> Array:
        """The offset, plus the projection of `slopes` on the free directions."""
        return self.offset + self.free @ np.linalg.lstsq(self.free, slopes)[0]


@dataclass(frozen=True)
class Solution:
    """A maximum, or under separation a point at which the likelihood has reached its supremum."""

    point: Point
    converged: bool
    iterations: int
    recession: Array  # columns: the directions of the slopes that the data leave undetermined
    free: Array | None  # columns: the directions that were estimated; None for all
    covariance: Array  # of the slopes, from the curvature

    def inverse_times(self, right: Array) -> Array:
        """The inverse curvature, along the estimated directions, times parameters x columns."""
        return self.point.curvature.solve(right, self.free)


def rounding_noise(likelihood: Likelihood) -> float:
    """How far two values of the likelihood can differ by rounding alone."""
    return NOISE * max(likelihood.problem.nobs, LEAST_NOBS)


def _best_start(
    likelihood: Likelihood, restriction: Restriction | None, starts: Sequence[Array]
) -> Point:
    points = [likelihood.evaluate(z) for z in starts]
    if not any(point.value > 0 for point in points):  # none is better than homogeneity
        default = likelihood.start()
        if restriction is not None:
            default[likelihood.n_nuisance :] = restriction.nearest(default[likelihood.n_nuisance :])
        points.insert(0, likelihood.evaluate(default))
    return max(points, key=lambda point: point.value)


def _follow_ridge(
    likelihood: Likelihood, found: NewtonResult, free: Array | None, maxiter: int
) -> NewtonResult:
    """Follow a nearly flat direction to its end, as a lone row or a distant sample needs.

    Rounding keeps the decrement from vanishing there, so this ends when the value stops rising.
    """

    def evaluate(z: Array) -> Point:
        point = likelihood.evaluate(z)
        root = likelihood.information_root(z, 0, levelled=False)
        if root is None:
            return point
        return point._replace(curvature=RootCurvature(root, likelihood.n_nuisance))

    tolerance = min(RIDGE_TOLERANCE, BELOW_REBOUND / likelihood.reach)
    noise = rounding_noise(likelihood)
    climb = partial(newton, evaluate, tolerance=tolerance, noise=noise, free=free)
    iterations = found.iterations
    previous = found.point
    z = previous.z
    while True:
        first = evaluate(z)
        found = climb(first, maxiter=RIDGE_STEPS)
        iterations += max(found.iterations, 1)
        gain = found.point.value - previous.value
        stalled = gain < STALLED_GAIN * noise and found.decrement < STALLED_DECREMENT
        settled = found.converged or stalled
        if settled or iterations >= maxiter:
            return found._replace(converged=settled, iterations=iterations)
        previous = best = found.point
        if not isinstance(first.curvature, RootCurvature):
            # Then the steps fall short. Go on, twice as far each time, while the value rises.
            move = best.z - first.z
            while (trial := likelihood.evaluate(best.z + move)).value > best.value + noise:
                best = trial
                move = 2 * move
        z = best.z


def solve(
    likelihood: Likelihood,
    restriction: Restriction | None = None,
    *,
    starts: Sequence[Array] = (),
    maxiter: int = MAX_ITERATIONS,
    has_maximum: bool = False,
) -> Solution:
    """Maximise from the best of `starts`, which must meet the restriction, or from the default.

    If it is known that the likelihood `has_maximum`, no separation is looked for.
    """
    free = None if restriction is None else restriction.free
    n = likelihood.problem.nobs
    tolerance = TOLERANCE * max(n, LEAST_NOBS)
    if has_maximum:
        tolerance *= max(n / LEAST_NOBS, 1) ** REFIT_POWER
    most = REFIT_BELOW_REBOUND if has_maximum else BELOW_REBOUND
    tolerance = min(tolerance, most / likelihood.reach)
    can_follow_ridge = maxiter >= MAX_ITERATIONS and likelihood.concave
    found = newton(
        likelihood.evaluate,
        _best_start(likelihood, restriction, starts),
        tolerance=tolerance,
        noise=rounding_noise(likelihood),
        free=free,
        maxiter=PLAIN_STEPS if can_follow_ridge else maxiter,
    )
    covariance = found.point.curvature.covariance(free)
    recession = np.zeros((likelihood.n_slopes, 0))
    drifting = np.abs(found.step).max(initial=0) * likelihood.reach > MAX_DRIFT
    vague = np.abs(covariance.diagonal()).max(initial=0) * n > MAX_VARIANCE
    if found.converged and (has_maximum or not (drifting or vague)):
        point = found.point
        if maxiter:  # the last step is too small to need checking
            point = point._replace(z=point.z + found.step, value=point.value + found.decrement / 2)
        finite = bool(point.value > -np.inf)
        return Solution(point, finite, found.iterations, recession, free, covariance)

    # What follows is for separation, outliers and failure.
    if can_follow_ridge:
        found = _follow_ridge(likelihood, found, free, maxiter)
    if can_follow_ridge or found.decrement < NEAR_SUPREMUM:
        recession = directions_of_recession(likelihood, found.point, free)
    point = found.point
    if recession.size:
        basis = np.eye(len(recession)) if free is None else free
        free = basis @ Restriction.linear(recession.T @ basis, np.zeros(recession.shape[1])).free
        point = point._replace(curvature=likelihood.limiting_curvature(point, VANISHED))
    elif can_follow_ridge and found.converged and found.decrement < tolerance:
        # An outlier's small mass settles well after the decrement does.
        point = point._replace(z=point.z + found.step)
    covariance = point.curvature.covariance(free)
    return Solution(point, bool(found.converged), found.iterations, recession, free, covariance)
