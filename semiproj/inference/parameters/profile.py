"""Profile intervals: the values of a linear function of the slopes that the likelihood allows."""

import numpy as np
from scipy import optimize

from ...blocks import Array, one_blas_thread, progress
from ...likelihood.optimize.fit import Fit
from ...likelihood.optimize.separation import determined
from ...likelihood.optimize.solver import Restriction

NEWTON_STEPS = 12  # toward one limit, after which bisection is surer
SETTLED = 1e-6  # the squared length of a last step, in standard errors
ASTRAY = 20  # Newton gives up this many squared critical values below the level
DOUBLINGS = 50  # of the bracket, after which the limit is infinite


def _limit_by_newton(fit: Fit, row: Array, critical: float) -> float | None:
    """Venzon and Moolgavkar's iteration, which moves along the profile and to its level at once.

    It needs a concave likelihood, and gives None if it does not settle.
    """
    point = fit.solution.point
    level = point.value - critical**2 / 2
    function = np.pad(row, (fit.likelihood.n_nuisance, 0))
    for _ in range(NEWTON_STEPS):
        right = np.column_stack([point.gradient, function])
        to_maximum, along = point.curvature.solve(right, fit.solution.free).T
        # The quadratic approximation has its maximum this far above the level.
        room = point.value + point.gradient @ to_maximum / 2 - level
        distance = np.sqrt(2 * max(room, 0) / abs(function @ along))
        step = to_maximum + np.copysign(distance, critical) * along
        if room > 0 and step @ point.curvature.times(step[:, None])[:, 0] < SETTLED:
            return float(function @ (point.z + step))
        point = fit.likelihood.evaluate(point.z + step)
        if not point.value > level - ASTRAY * critical**2:
            break
    return None


def _limit_by_bisection(fit: Fit, row: Array, critical: float) -> float:
    """Where the root of the likelihood ratio reaches `critical`, whose sign gives the side."""
    estimate = row @ fit.slopes
    error = np.sqrt(row @ fit.solution.covariance @ row)

    def excess(distance: float) -> float:
        value = np.array([estimate + distance * error])
        refit = fit.restricted(Restriction.linear(row[None], value))
        return np.sqrt(np.clip(fit.llr - 2 * refit.point.value, 0, 1e6)) - abs(critical)

    inside = 0.0
    outside = critical
    for _ in range(DOUBLINGS):
        if excess(outside) > 0:
            return estimate + error * optimize.brentq(excess, inside, outside, xtol=1e-9)
        inside = outside
        outside *= 2
    return np.copysign(np.inf, critical)


@one_blas_thread()
def profile_intervals(fit: Fit, rows: Array, critical: float) -> Array:
    """Rows x 2: where the likelihood ratio statistic for `row @ slopes` is `critical` squared."""
    limits = np.full((len(rows), 2), np.nan)
    operations = 10 * len(rows) * len(fit.z) * max(fit.problem.atoms, fit.problem.samples)
    for index in progress(range(len(rows)), "coefficient", operations=operations):
        row = rows[index]
        if not determined(row, fit.solution.recession):
            continue
        for side, signed in enumerate((-critical, critical)):
            limit = _limit_by_newton(fit, row, signed) if fit.likelihood.concave else None
            limits[index, side] = _limit_by_bisection(fit, row, signed) if limit is None else limit
    return limits
