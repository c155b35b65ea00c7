"""A penalised remainder for what the tilt misses.

    log g_l(y) / g_ref(y) = alpha_l + beta_l'h(y) + gamma_l'z(y),    gamma_l ~ N(0, tau^2 I)

At tau = 0 this is the paper's model, and as tau grows it becomes each sample alone. The model is
fitted along a path of tau, and the fits are weighted by their Laplace marginal likelihoods.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import count

import numpy as np
from scipy import special

from ..blocks import Array, one_blas_thread, progress
from .censoring import CensoredTable
from .fit import Fit
from .newton import Point, newton
from .nodes import Nodes
from .problem import Problem
from .table import OneWayTable, RegressionTable, Table, normalise

# The path is in g = tau^2 n / m, the prior variance in units of a sample's sampling variance.
# Starting above zero keeps coverage where the misfit is too small to detect.
FIRST_VARIANCE = 2.8
VARIANCE_STEP = 4
NEGLIGIBLE = 0.01  # a weight on the path
VAGUE = 1e-8  # the precision that keeps unpenalised parameters finite under separation
MAX_COEFFICIENTS = 3000


@dataclass(frozen=True)
class PenalisedFit:
    """One point of the path."""

    variance: float  # g
    precision: Array  # of each parameter
    point: Point
    log_evidence: float


def _cosines(problem: Problem) -> int:
    """Eight serve up to 400 rows a sample; more rows can show finer misfit."""
    columns = problem.design.shape[1] + 1
    wanted = 8 * np.sqrt(problem.nobs / columns / 400)
    affordable = MAX_COEFFICIENTS / columns if problem.saturated else 100 / columns
    return int(np.clip(min(wanted, affordable), 8, 48))


class Remainder:
    def __init__(self, fit: Fit) -> None:
        problem = fit.problem
        self.fit = fit
        self.problem = problem
        self.nodes = Nodes.bins(problem, int(np.clip(1e6 / problem.samples, 64, 256)))
        self._orders = np.arange(1, _cosines(problem) + 1)
        ranks = [problem.mid_ranks(j) for j in range(len(problem.values))]
        waves = self._waves(self.nodes.project(np.array(ranks)))

        # Scale z so that what the tilt's own terms leave of it has total variance one.
        root = np.sqrt(self.nodes.weights / self.nodes.weights.sum())
        tilt = np.linalg.qr((self.nodes.project(problem.terms) * root).T)[0]
        beyond = waves * root - (waves * root) @ tilt @ tilt.T
        variances = (beyond**2).sum(1)
        self.is_empty = bool(variances.sum() < 1e-12)  # the tilt is saturated on so few values
        self._scale = np.sqrt(variances.sum() + 1e-12)
        self._shares = variances / self._scale**2
        self.table, self.start = self._table(waves / self._scale)

    @property
    def _one_way(self) -> bool:
        return self.problem.saturated and not self.problem.censored

    def _waves(self, ranks: Array) -> Array:
        """cos(j pi u) / j for each response's pooled mid-distribution u."""
        orders = self._orders[:, None]
        return np.concatenate([np.cos(np.pi * orders * u) / orders for u in ranks])

    def terms_at(self, y: Array) -> Array:
        """z at any responses."""
        ranks = []
        for response, (distinct, rank) in enumerate(self.problem.distinct):
            at_distinct = np.empty(len(distinct))
            at_distinct[rank] = self.problem.mid_ranks(response)
            ranks.append(np.interp(y[response], distinct, at_distinct))
        return self._waves(np.array(ranks)) / self._scale

    def _table(self, waves: Array) -> tuple[Table, Array]:
        """The table with the remainder's terms after the tilt's, and the paper's fit in it."""
        problem = self.problem
        nodes = self.nodes
        form = self.fit.likelihood.linear_form(self.fit.z)
        own = nodes.project(form.terms.reshape(-1, problem.atoms))
        own = own.reshape(*form.terms.shape[:-1], len(nodes))
        terms = np.concatenate([own, np.broadcast_to(waves, (*own.shape[:-2], *waves.shape))], -2)
        table: Table
        if self._one_way:
            offset = None if form.offset is None else nodes.project(form.offset)
            table = OneWayTable(problem, nodes, terms, offset)
            slopes = problem.design @ form.coefficients
        else:
            # In these coordinates independent coefficients give each sample the variance tau^2.
            columns = problem.design.shape[1] + 1
            spread = np.atleast_2d(np.cov(problem.design.T, ddof=0)) * columns
            root = np.linalg.cholesky(spread).T
            kind = CensoredTable if problem.censored else RegressionTable
            table = kind(problem, nodes, terms, np.linalg.inv(root))
            slopes = root @ form.coefficients
        slopes = np.pad(slopes, ((0, 0), (0, len(waves))))
        z = np.concatenate([np.zeros(len(nodes)), slopes.ravel()])

        # Eq. (3) gives the masses from the tilts and their normalising constants.
        constants = np.log(problem.sizes) - self.fit.likelihood.log_normalisers(self.fit.z)
        denominator = np.full(len(nodes), -np.inf)
        for part in np.array_split(np.arange(problem.samples), problem.samples // 4096 + 1):
            logs = table.log_weights(z, table.design[part]) + constants[part, None]
            denominator = np.logaddexp(denominator, normalise(logs, 0)[1])
        z[: len(nodes)] = np.log(nodes.weights) - denominator
        return table, z

    @cached_property
    def penalised(self) -> Array:
        """Which parameters are the remainder's."""
        mask = np.zeros(len(self.start), bool)
        self.table.slope_matrix(mask)[:, -len(self._shares) :] = True
        return mask

    @property
    def _mean_size(self) -> float:
        return self.problem.nobs / (self.problem.design.shape[1] + 1)

    def _evaluate(self, precision: Array, z: Array) -> Point:
        point = self.table.evaluate(z, precision)
        move = z - self.start
        value = point.value - precision @ move**2 / 2
        return point._replace(value=value, gradient=point.gradient - precision * move)

    @one_blas_thread()
    def solve(self, variance: float, design_effect: float, z: Array | None = None) -> PenalisedFit:
        """The maximum at one g. Clusters or weights divide the likelihood by `design_effect`."""
        ridge = design_effect * self._mean_size / variance
        precision = np.where(self.penalised, ridge, VAGUE)
        if self._one_way and self.fit.likelihood.log_linear:
            # Hold the anchor's tilt, so that its outlier stays out of the arithmetic.
            self.table.slope_matrix(precision)[self.problem.anchor, : -len(self._shares)] = 1e40
        evaluate = partial(self._evaluate, precision)
        noise = 1e-11 * self.problem.nobs
        start = evaluate(self.start if z is None else z)
        found = newton(evaluate, start, tolerance=1e-3, noise=noise, maxiter=50)
        prior = self.penalised.sum() * np.log(ridge)
        occam = (prior - found.point.curvature.log_determinant()) / 2
        value = (found.point.value + found.decrement / 2) / design_effect
        return PenalisedFit(variance, precision, found.point, float(value + occam))

    @property
    def weakest_variance(self) -> float:
        """The g at which each sample is as good as alone: tau = 10."""
        return 100 * self._mean_size

    def _path(self, design_effect: float) -> Iterator[PenalisedFit]:
        """Each fit from the last, until the marginal likelihood has fallen well off its peak."""
        best = -np.inf
        z = None
        operations = 40 * self.problem.samples * len(self.nodes)
        for step in progress(count(), "penalty", operations=operations):
            fit = self.solve(FIRST_VARIANCE * VARIANCE_STEP**step, design_effect, z)
            yield fit
            z = fit.point.z
            best = max(best, fit.log_evidence)
            falling = not fit.log_evidence > best + np.log(3 * NEGLIGIBLE)
            if falling or fit.variance > self.weakest_variance:
                return

    def average(self, design_effect: float) -> list[tuple[float, PenalisedFit]]:
        """The fits that matter, with their weights."""
        path = list(self._path(design_effect))
        weights = special.softmax(np.nan_to_num([fit.log_evidence for fit in path], nan=-np.inf))
        kept = weights > NEGLIGIBLE
        weights = weights / weights[kept].sum()
        return [(weights[j], self.polished(path[j])) for j in np.flatnonzero(kept)]

    @cached_property
    def _lost_in_binning(self) -> Array:
        """The exact sums of the tilt's terms less the binned ones, as a part of the gradient."""
        problem = self.problem
        lost = np.zeros(len(self.start))
        if self.fit.likelihood.log_linear and not problem.censored:
            rows = problem.rows
            for j, term in enumerate(problem.terms[1:]):
                error = rows.at_atoms(term - self.nodes.interpolate(self.table.terms[j]))
                by_sample = np.bincount(rows.sample, error * rows.weights)
                self.table.slope_matrix(lost)[:, j] = by_sample @ self.table.design
        return lost

    @one_blas_thread()
    def polished(self, fit: PenalisedFit) -> PenalisedFit:
        """Converge fully, to the exact means of h: those are the same all along the path."""
        point = fit.point
        lost = self._lost_in_binning
        if not lost @ point.curvature.ascent(lost, None) < self.table.design.shape[1]:
            lost = 0 * lost  # those means lie beyond what the bins can reach

        def evaluate(z: Array) -> Point:
            return corrected(self._evaluate(fit.precision, z))

        def corrected(point: Point) -> Point:
            value = point.value + lost @ (point.z - fit.point.z)
            return point._replace(value=value, gradient=point.gradient + lost)

        noise = 1e-11 * self.problem.nobs
        found = newton(evaluate, corrected(point), tolerance=1e-11, noise=noise, maxiter=40)
        return PenalisedFit(fit.variance, fit.precision, found.point, fit.log_evidence)

    def tilt_weight(self, variance: float) -> float:
        """How much of the difference between tilt and sample is settled in the tilt's favour."""
        return float(self._shares @ (1 / (1 + variance * self._shares)))

    def coarse_directions(self) -> Array:
        """Parameters x a few: the coarsest terms of the remainder, whose scores show clustering."""
        first = self.table.terms.shape[-2] - len(self._shares)
        index = self.table.slope_matrix(np.arange(len(self.start)))
        chosen = index[:12, first : first + 4].ravel()
        return 1.0 * (np.arange(len(self.start))[:, None] == chosen)
