"""A table under normal priors: Newton's method for its coefficients, and a selector of variances.

Coefficients come in groups, each with a prior N(0, sigma^2 I). The variances maximise the Laplace
marginal likelihood, by the Fellner-Schall iteration (Wood and Fasiolo 2017, Biometrics 73,
1071-1081): sigma^2 is the group's sum of squares over its effective degrees of freedom.
"""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg

from ...blocks import Array, one_blas_thread, progress
from ..optimize.newton import Point, backtrack, newton
from .moments import Moments
from .surrogate import Surrogate, misjudged
from .table import Evaluation, Table

FIXED = -1  # the group of the parameters whose precision is given, and not learnt
MAX_ROUNDS = 100  # of coefficients and variances in turn. Ten is usual
MAX_UPDATES = 8  # of the variances in one round
MAX_GROWTH = 10  # of a variance in one round
LEAST_RATIO = 0.05  # of a variance to its value before one update
STRETCH = 1.5  # the power of an update's ratio, since the plain one falls short
TRUSTED_GAIN = 0.25  # of its decrement, that a step must gain for the variances to be updated next
TOLERANCE = 0.05  # on what a round gains in log marginal likelihood
CONVERGED = 1.0  # a decrement: the maximum is then within a standard error
TABLE_NOISE = 1e-11  # per observation: the rounding error of a table's log-likelihood
BLENDS = (0, 1e-6, 1e-4, 1e-3, 1e-2, 0.1, 0.3)  # the shares of the uncensored information to try
LEAST_RIDGE, RIDGE = 1e-14, 1e-6  # relative to the diagonal, at a share of none and of all
LARGE_BLOCK = 64  # NumPy inverts narrower blocks fastest, though it ignores that they are triangles
# A surrogate pays once its steps cost a small part of a pass over the table.
MANY_CELLS = 5000
EXACT_CELLS = 150  # that each further surrogate takes exactly
CONCENTRATED = 0.8  # their share of the error. With less, the step is too long for all the rows
MAX_SURROGATES = 3  # for one step, each with more cells taken exactly
SURROGATE_STEPS = 40  # of Newton's method on one, at most
SURROGATE_CUT = 100  # a surrogate is climbed until the decrement has fallen by this factor
NEAR = 0.5  # a decrement within which the approximation serves the variances without a new pass


class PenalisedCurvature:
    """The information plus the prior's precision. Each level's block is eliminated first."""

    def __init__(self, evaluation: Evaluation, precision: Array) -> None:
        self.evaluation = evaluation
        self.precision = precision

    def _factorise(self, matrix: Moments, ridge: float) -> tuple[Array, Array, Array]:
        """With L L' the levels' blocks: L^-1, L^-1 cross, and the root of the Schur complement."""
        shared, own = matrix.shared.copy(), matrix.own.copy()
        precisions = self.precision[: len(shared)], self.precision[len(shared) :]
        for block, precision in zip((shared, own), precisions, strict=True):
            diagonal = np.einsum("...ii->...i", block)
            diagonal += ridge * np.abs(diagonal) + precision.reshape(diagonal.shape)
        roots = np.linalg.cholesky(own)
        if own.shape[1] < LARGE_BLOCK:
            whitening = np.linalg.inv(roots)
        else:
            whitening = np.array([linalg.lapack.dtrtri(root, lower=True)[0] for root in roots])
        cross = (whitening @ matrix.cross).reshape(-1, len(shared))
        return whitening, cross, np.linalg.cholesky(shared - cross.T @ cross)

    @cached_property
    def _factors(self) -> tuple[Array, Array, Array]:
        """Away from the maximum, censoring or rounding can leave the information indefinite.

        It is then moved toward that of uncensored rows, which never is, by as little as will do.
        """
        _, observed, complete = self.evaluation
        for share in BLENDS:
            pairs = zip(observed, complete, strict=True)
            blend = Moments(*(a + share * (b - a) for a, b in pairs)) if share else observed
            with contextlib.suppress(np.linalg.LinAlgError):
                return self._factorise(blend, LEAST_RIDGE + RIDGE * share)
        return self._factorise(complete, RIDGE)

    def solve(self, right: Array) -> Array:
        """The inverse times parameters x columns."""
        whitening, cross, root = self._factors
        of_shared, of_own = right[: len(root)], right[len(root) :]
        by_level = (*whitening.shape[:2], right.shape[1])
        white = (whitening @ of_own.reshape(by_level)).reshape(of_own.shape)
        shared = linalg.lapack.dpotrs(root.T, of_shared - cross.T @ white)[0]
        own = whitening.mT @ (white - cross @ shared).reshape(by_level)
        return np.concatenate([shared, own.reshape(of_own.shape)])

    def times(self, right: Array) -> Array:
        return self.evaluation.observed.times(right) + self.precision[:, None] * right

    def ascent(self, gradient: Array, free: Array | None = None) -> Array:
        """The Newton step. A penalised fit has no restrictions."""
        return self.solve(gradient[:, None])[:, 0]

    @cached_property
    def degrees(self) -> Array:
        """Each parameter's effective degrees of freedom: 1 - posterior over prior variance."""
        whitening, cross, root = self._factors
        inverse_root = linalg.lapack.dtrtri(root, lower=True)[0]
        through_shared = (cross @ inverse_root.T).reshape(*whitening.shape[:2], len(root))
        of_own = np.square(whitening).sum(1) + np.square(whitening.mT @ through_shared).sum(2)
        variances = np.concatenate([np.square(inverse_root).sum(0), of_own.ravel()])
        return np.maximum(1 - self.precision * variances, 0)

    def log_determinant(self) -> float:
        whitening, _, root = self._factors
        return 2 * (np.log(root.diagonal()).sum() - np.log(whitening.diagonal(0, 1, 2)).sum())


@dataclass(frozen=True)
class Prior:
    group: Array  # of each parameter
    typical: Array  # each group's usual variance in real data, which counts as one coefficient
    fixed_precision: float
    floor: Array | float = 0.0  # each group's least variance
    inflation: Array | float = 1.0  # how far clusters or weights inflate each group's noise

    def precision(self, variances: Array) -> Array:
        """Dividing the likelihood by the inflation is the same as multiplying the precision."""
        return np.append(self.inflation / variances, self.fixed_precision)[self.group]

    def totals(self, values: Array) -> Array:
        """By group."""
        return np.bincount(self.group + 1, values, len(self.typical) + 1)[1:]


@dataclass(frozen=True, eq=False)
class PenalisedFit:
    table: Table
    prior: Prior
    variances: Array
    curvature: PenalisedCurvature  # which knows the point that it is taken at

    @classmethod
    def at(
        cls, table: Table, prior: Prior, variances: Array, evaluation: Evaluation
    ) -> PenalisedFit:
        curvature = PenalisedCurvature(evaluation, prior.precision(variances))
        return cls(table, prior, variances, curvature)

    @property
    def z(self) -> Array:
        return self.curvature.evaluation.z

    @cached_property
    def point(self) -> Point:
        """The log posterior."""
        observed = self.curvature.evaluation.observed
        pull = self.curvature.precision * self.z
        value = observed.value - pull @ self.z / 2
        return Point(self.z, value, observed.gradient - pull, self.curvature)

    @cached_property
    def step(self) -> Array:
        return self.curvature.ascent(self.point.gradient)

    @property
    def decrement(self) -> float:
        """The squared distance to the maximum, in standard errors."""
        return float(self.step @ self.point.gradient)

    @property
    def converged(self) -> bool:
        """`select` and `climbed` end when their steps run out, so whoever reports a fit asks."""
        return bool(abs(self.decrement) < CONVERGED)

    @property
    def log_evidence(self) -> float:
        """Laplace's approximation to the log marginal likelihood."""
        occam = np.log(self.curvature.precision).sum() - self.curvature.log_determinant()
        return float(self.point.value + (self.decrement + occam) / 2)

    def with_statistics(self, statistics: Array) -> PenalisedFit:
        """At the same point, for other sufficient statistics. The curvature does not move."""
        z, observed, complete = self.curvature.evaluation
        change = statistics - self.table.statistics
        moved = observed._replace(
            value=observed.value + change @ z, gradient=observed.gradient + change
        )
        table = replace(self.table, statistics=statistics)
        return self.at(table, self.prior, self.variances, Evaluation(z, moved, complete))

    @property
    def _noise(self) -> float:
        return TABLE_NOISE * self.table.cells.weights.sum()

    def _point_at(self, z: Array) -> Point:
        return self.at(self.table, self.prior, self.variances, self.table.evaluate(z)).point

    def _foreseen_step(self, value_at: Callable[[Array], Point]) -> Array:
        """Newton's; or if a few of many rows spoil that, the step to their surrogate's maximum."""
        table, step = self.table, self.step
        if len(table.cells.weights) < MANY_CELLS or table.censored or table.cells.log_allowed:
            return step
        exact = np.zeros(0, int)
        for _ in range(MAX_SURROGATES):
            if value_at(self.z + step).value > self.point.value - self._noise:
                break
            errors = misjudged(table, self.z, step)
            errors[exact] = 0
            worst = errors.argsort()[-EXACT_CELLS:]
            if errors[worst].sum() < CONCENTRATED * errors.clip(0).sum():
                break
            exact = np.union1d(exact, worst)
            surrogate = Surrogate.of(table, self.curvature.evaluation, exact)
            start = self.at(surrogate, self.prior, self.variances, surrogate.evaluate(self.z))
            tolerance = min(self.decrement / SURROGATE_CUT, NEAR)
            step = start.climbed(tolerance, SURROGATE_STEPS).z - self.z
        return step

    def stepped(self) -> PenalisedFit:
        """After one damped Newton step at these variances. Itself, if no step gains."""
        tried: dict[bytes, Point] = {}

        def value_at(z: Array) -> Point:
            """Without derivatives, which a search along a line has no use for."""
            if (key := z.tobytes()) not in tried:
                value = self.table.value(z) - self.curvature.precision * z @ z / 2
                tried[key] = Point(z, value, z[:0], None)
            return tried[key]

        step = self._foreseen_step(value_at)
        slope = np.abs(step @ self.point.gradient)
        point = backtrack(value_at, self.point, step, slope, self._noise)
        return self if point is None else replace(self, curvature=self._point_at(point.z).curvature)

    def finished(self) -> PenalisedFit:
        """After one more Newton step, which is too short to change the curvature."""
        z, observed, complete = self.curvature.evaluation
        evaluation = Evaluation(z + self.step, observed.moved(self.step), complete)
        return self.at(self.table, self.prior, self.variances, evaluation)

    def climbed(self, tolerance: float, maxiter: int) -> PenalisedFit:
        """After Newton steps, until the decrement is below `tolerance`."""
        found = newton(
            self._point_at, self.point, tolerance=tolerance, noise=self._noise, maxiter=maxiter
        )
        return replace(self, curvature=found.point.curvature)

    def reweighted(self, ceiling: Array) -> tuple[PenalisedFit, float]:
        """After a Fellner-Schall step on the quadratic approximation, and what that step gains."""
        prior = self.prior
        squares = prior.totals((self.z + self.step) ** 2) + prior.typical
        degrees = prior.totals(self.curvature.degrees) + 1
        ratio = squares / degrees / self.variances
        stretched = np.maximum(ratio**STRETCH, LEAST_RATIO)
        variances = (self.variances * stretched).clip(prior.floor, ceiling)
        # The slope of the log marginal likelihood in log(sigma^2) is degrees * (ratio - 1) / 2.
        gain = degrees * (ratio - 1) / 2 @ np.log(variances / self.variances)
        return self.at(self.table, prior, variances, self.curvature.evaluation), abs(gain)


@one_blas_thread()
def select(table: Table, prior: Prior, z: Array, variances: Array) -> PenalisedFit:
    """The coefficients and the variances, from these starting values."""
    variances = np.maximum(variances, prior.floor)
    return settle(PenalisedFit.at(table, prior, variances, table.evaluate(z)))


def settle(fit: PenalisedFit) -> PenalisedFit:
    """Alternate Newton steps with steps in the variances, until both settle."""
    table = fit.table
    # A step in the variances needs no pass over the rows, so many rows afford several to a pass.
    affordable = int(np.clip(len(table.cells.weights) / table.terms.n_shared, 1, MAX_UPDATES))
    gain = np.inf
    trusted = True
    for _ in progress(range(MAX_ROUNDS), "round"):
        # The variances rest on the quadratic approximation, and would run away where that is poor.
        ceiling = MAX_GROWTH * fit.variances
        for _ in range(affordable if trusted else 0):
            fit, gain = fit.reweighted(ceiling)
            if gain < TOLERANCE:
                break
        is_steady = gain < TOLERANCE and (fit.variances < ceiling).all()
        if is_steady and fit.decrement < TOLERANCE:
            break
        if trusted and not is_steady and fit.decrement < NEAR:
            continue
        before, fit = fit, fit.stepped()
        trusted = fit.point.value - before.point.value > TRUSTED_GAIN * before.decrement - TOLERANCE
    return fit
