"""Covariates in linear time.

With a continuous covariate nearly every row is a sample of its own. The likelihood needs the n
responses only through the sum of a smooth function of them, so their own Gauss rule on a few panels
can stand in for them. Its weights are positive, so the problem stays concave.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy import special

from ...arrays import normalise
from ...blocks import CACHE, Array, in_parallel, one_blas_thread
from ...exceptions import InputError
from ..optimize.curvature import DenseCurvature, solve_symmetric
from ..optimize.newton import NOISE, Point, newton
from ..problem.nodes import Nodes, Panel, gauss_nodes, panels
from ..problem.problem import Problem, Rows, mid_distribution
from ..table.moments import Cells
from ..table.table import Evaluation, NodeModel, Table
from ..table.terms import Columns, Term, Terms
from .absorption import Absorbed
from .kinds import LogLinear

MAX_NODES = 1024  # a fit that needs a finer rule is refused
MAX_EXACT_NODES = 4000  # with several responses, which have no Gauss rule
LEAST_RANK_ERROR = 0.0075  # for normal data, a residual deviation of a fortieth of the response's
LEAST_VARIANCE_LEFT = 2e-6  # of the response's: a residual deviation of 1 / 700
PILOT_ROWS = 2048  # that stand for all, in the first steps and in judging the rule
PILOT_TOLERANCE = 1e-2  # on the decrement of those steps: a tenth of a standard error
PILOT_ROUNDS = 13  # of two steps each, after which the rule is judged
# On the coefficient of the highest polynomial in a panel; the rule's error is about its square.
ROW_TOLERANCE = 1e-4  # of a row's density against the pooled distribution
LOG_TOLERANCE = 1e-5  # of the log of the masses, which are interpolated
GROSS_ERROR = 1e-2  # of a row's density, at which Newton's steps on the rule lead astray


def _design_columns(rows: Array) -> Columns:
    return Columns.of(rows.T)


class TableLikelihood(LogLinear):
    """An exponential tilt on nodes. The nuisance parameters are the nodes' log-masses."""

    def __init__(self, problem: Problem, nodes: Nodes) -> None:
        super().__init__(problem)
        self.nodes = nodes
        self.n_nuisance = len(nodes)

    @cached_property
    def model(self) -> NodeModel:
        """The table of one term: the design by h."""
        h = self.nodes.project(self.problem.terms[1:])
        tilt = Term(np.arange(self.problem.design.shape[1]), np.arange(len(h)))
        terms = Terms(h, [tilt], baseline=len(self.nodes))
        return NodeModel(self.problem, self.nodes, terms, _design_columns)

    @cached_property
    def _absorbed(self) -> Absorbed | None:
        level = self.problem.wide_factor
        h = self.model.terms.functions
        return None if level is None else Absorbed(self.problem, self.nodes, h, level)

    @property
    def _table(self) -> Table | Absorbed:
        return self._absorbed or self.model.table

    @property
    def _null_value(self) -> float:
        weights = self.nodes.weights
        return weights @ np.log(weights / self.problem.nobs)

    def start(self) -> Array:
        return np.concatenate([np.log(self.nodes.weights), self.null_slopes])

    def in_table(self, z: Array) -> Array:
        """In the order of the table's parameters."""
        return z

    def _curvature(self, evaluation: Evaluation) -> DenseCurvature:
        return DenseCurvature(evaluation.observed.shared, self.n_nuisance)

    def _point(self, evaluation: Evaluation) -> Point:
        observed = evaluation.observed
        return Point(evaluation.z, observed.value, observed.gradient, self._curvature(evaluation))

    def evaluate(self, z: Array) -> Point:
        point = self._point(self._table.evaluate(z))
        return point._replace(value=point.value - self._null_value)

    def score_along(self, z: Array, directions: Array, rows: Rows) -> Array:
        model = self._absorbed or self.model
        return model.score_along(self.in_table(z), self.in_table(directions), rows)

    def log_normalisers(self, z: Array) -> Array:
        return self.model.log_normalisers(self.in_table(z))


class _Balancing(DenseCurvature):
    """Where a node has under half of its count, the step is that of proportional fitting.

    That always gains. Under Newton's steps the node would lag, and hold the slopes back.
    """

    def __init__(self, matrix: Array, counts: Array) -> None:
        super().__init__(matrix, len(counts))
        self._counts = counts

    def ascent(self, gradient: Array, free: Array | None) -> Array:
        shares = 1 - gradient[: len(self._counts)] / self._counts
        if not shares.min() < 0.5:
            return super().ascent(gradient, free)
        return np.pad(-np.log(shares.clip(1e-15)), (0, len(self.slopes)))


class Quadrature(TableLikelihood):
    """The atoms must be sorted and distinct. With no panels, they are the nodes themselves."""

    def __init__(
        self, problem: Problem, pieces: list[Panel], coarser: tuple[Array, Array] | None = None
    ) -> None:
        """`coarser` is where the fit on a coarser rule got to: each atom's log unit, and slopes."""
        self.panels = pieces
        if pieces:
            nodes, self.panels = gauss_nodes(problem, pieces)
        else:
            nodes = Nodes.of_keys(np.arange(problem.atoms), problem.totals)
        super().__init__(problem, nodes)
        self._from_coarser: list[Array] = []
        if coarser is not None:
            log_units, slopes = coarser
            log_masses = nodes.project(log_units[None])[0] + np.log(nodes.weights)
            self._from_coarser = [np.append(log_masses, slopes)]

    @classmethod
    @one_blas_thread()
    def of(cls, problem: Problem) -> Quadrature:
        """On the atoms themselves if they are few, and else on panels cut from their quarters."""
        if len(problem.values) > 1 and problem.atoms > MAX_EXACT_NODES:
            raise InputError(
                f"With several responses and a continuous covariate, the limit is "
                f"{MAX_EXACT_NODES:,} distinct responses, not {problem.atoms:,}. Round the "
                "responses or the covariates, or model the responses one at a time."
            )
        if len(problem.values) > 1 or problem.atoms <= max(32, CACHE // 2 // problem.samples):
            return cls(problem, [])
        cuts = np.linspace(0, problem.atoms, 5).astype(int)
        quarters = [slice(*ends) for ends in pairwise(cuts)]

        def covering(parts: Sequence[slice]) -> list[Panel]:
            return [panel for atoms in parts for panel in panels(problem, atoms)]

        runs = in_parallel(covering, quarters, per_task=2)
        return cls(problem, [panel for run in runs for panel in run])

    def on(self, problem: Problem) -> Quadrature:
        """The rule holds as long as the atoms keep their totals, as they do under permutation."""
        return Quadrature(problem, self.panels)

    def _curvature(self, evaluation: Evaluation) -> _Balancing:
        return _Balancing(evaluation.observed.shared, self.nodes.weights)

    def _normal_start(self) -> Array:
        """The maximum if the first term of the tilt were normal about its least squares fit.

        From homogeneity, Newton's steps only double the slopes, and can overshoot at a far row.
        """
        problem = self.problem
        coefficients, fitted, variance = _least_squares(problem, problem.terms[1])
        h = self.model.terms.functions[0]
        counts, edges = np.histogram(fitted, 1024, weights=problem.sizes)
        gaps = h[:, None] - (edges[1:] + edges[:-1])[counts > 0] / 2
        log_pooled = special.logsumexp(-(gaps**2) / 2 / variance, axis=1, b=counts[counts > 0])
        log_masses = np.log(self.nodes.weights) - log_pooled
        log_masses += h * (coefficients[0] - h / 2) / variance
        slopes = np.zeros((problem.columns, len(problem.terms) - 1))
        slopes[:, 0] = coefficients[1:] / variance
        return np.append(log_masses, slopes)

    def warm_starts(self) -> list[Array]:
        """Some Newton steps, which show whether the rule is too coarse to have a maximum at all."""
        if not self.panels:
            return []
        table = self._table
        if self.problem.samples >= 4 * PILOT_ROWS >= 100 * self.n_slopes:
            table = replace(self.model.table, cells=self._pilot_cells())

        def evaluate(z: Array) -> Point:
            return self._point(table.evaluate(z))

        noise = NOISE * self.problem.nobs
        starts = [self._normal_start(), *self._from_coarser]
        if self._errors(starts[0])[0].max() > GROSS_ERROR:
            return starts[:1]  # the rule is refined for it first
        point = max(map(evaluate, starts), key=lambda point: point.value)
        if not point.value > self._null_value:
            point = evaluate(self.start())
        for _ in range(PILOT_ROUNDS):
            found = newton(evaluate, point, tolerance=PILOT_TOLERANCE, noise=noise, maxiter=2)
            point = found.point
            if found.converged or self._coarse_panels(point.z).any():
                break
        return [point.z + found.step * found.converged]

    def _pilot_cells(self) -> Cells:
        """A few rows that stand for all, moved to the design's moments."""
        problem = self.problem
        mean, root = _mean_and_root(problem.design, problem.sizes)
        # Far rows decide the masses in the tails, so they are taken more often and weigh less.
        leverage = np.square((problem.design - mean) @ np.linalg.pinv(root)).mean(1)
        chance = problem.sizes * (1 + leverage**2)
        count = max(PILOT_ROWS, problem.samples // 64)
        spaced = (np.arange(count) + 0.5) * (chance.sum() / count)
        chosen = chance.cumsum().searchsorted(spaced)
        sizes = problem.sizes[chosen] / chance[chosen]
        sizes *= problem.nobs / sizes.sum()
        rows = problem.design[chosen]
        pilot_mean, pilot_root = _mean_and_root(rows, sizes)
        rows = (rows - pilot_mean) @ np.linalg.pinv(pilot_root, rtol=1e-6) @ root + mean
        return Cells(_design_columns(rows), sizes)

    def _log_units(self, z: Array) -> Array:
        """At each node, the log of the baseline's mass for one unit of weight."""
        return z[: self.n_nuisance] - np.log(self.nodes.weights)

    def log_denominator(self, z: Array) -> Array:
        """Where the baseline is at its maximum, Eq. (3) makes this minus the log of a unit mass."""
        return -self.nodes.interpolate(self._log_units(z)[None])[0]

    def _errors(self, z: Array) -> Array:
        """2 x panels: how far polynomials are from the rows' densities, and from the log-masses."""
        weights = self.nodes.weights
        log_units = self._log_units(z)
        samples = self.problem.samples
        evenly_spread = np.linspace(0, samples - 1, min(samples, PILOT_ROWS)).astype(int)
        probe = self.model.columns.take(evenly_spread)
        units = normalise(self.model.terms.log_weights(z, probe), 0)[0].T / weights
        errors = []
        own = slice(0, 0)
        for panel in self.panels:
            own = slice(own.stop, own.stop + len(panel.last_coefficient))  # the panel's nodes
            total = weights[own].sum()
            row_error = total * np.abs(units[:, own] @ panel.last_coefficient).mean()
            log_error = abs(log_units[own] @ panel.last_coefficient)
            log_error *= np.sqrt(total / self.problem.nobs)
            errors.append([row_error, log_error])
        return np.transpose(errors)

    def _coarse_panels(self, z: Array) -> Array:
        row_errors, log_errors = self._errors(z)
        return (row_errors > ROW_TOLERANCE) | (log_errors > LOG_TOLERANCE)

    def refined(self, z: Array) -> Quadrature | None:
        """Halve each panel that is too coarse."""
        if not self.panels or not (coarse := self._coarse_panels(z)).any():
            return None
        pieces: list[Panel] = []
        for panel, is_coarse in zip(self.panels, coarse, strict=True):
            pieces += panel.halves(self.problem) if is_coarse else [panel]
        count = sum(len(panel.last_coefficient) for panel in pieces)
        if count > MAX_NODES or (count > MAX_NODES / 8 and _is_near_copy(self.problem)):
            raise InputError(
                "The covariates determine the response almost exactly, which leaves no "
                "distribution to estimate. Drop the covariate that repeats the response, or model "
                "the residuals."
            )
        return Quadrature(self.problem, pieces, (-self.log_denominator(z), z[self.n_nuisance :]))


def _least_squares(problem: Problem, values: Array) -> tuple[Array, Array, float]:
    """Of a function of the atoms: the coefficients, each sample's fit, and the variance left."""
    rows = problem.rows
    sums = np.bincount(rows.sample, rows.weights * rows.at_atoms(values))
    x = np.vstack([np.ones(problem.samples), problem.design.T])
    coefficients = solve_symmetric(x * problem.sizes @ x.T, x @ sums[:, None])[:, 0]
    fitted = coefficients @ x
    total = values**2 @ problem.totals
    return coefficients, fitted, max(total - fitted @ sums, 1e-9 * total) / problem.nobs


def _is_near_copy(problem: Problem) -> bool:
    """Whether least squares foretells the responses' ranks too well for any rule to resolve."""
    rows = problem.rows
    y = problem.values[0] - np.average(problem.values[0], weights=problem.totals)
    _, fitted, variance = _least_squares(problem, y)
    foretold = mid_distribution(fitted.argsort().argsort(), problem.sizes / problem.nobs)
    errors = foretold[rows.sample] - problem.mid_ranks(0)[rows.atom]
    is_close = np.average(errors**2, weights=rows.weights) < LEAST_RANK_ERROR**2
    # Few responses can each be a node, until the fit all but separates them.
    is_exact = variance < LEAST_VARIANCE_LEFT * np.average(y**2, weights=problem.totals)
    return bool(is_close and (problem.atoms > MAX_NODES or is_exact))


def _mean_and_root(rows: Array, sizes: Array) -> tuple[Array, Array]:
    """The weighted mean, and the symmetric root of the covariance."""
    mean = sizes @ rows / sizes.sum()
    centred = rows - mean
    values, vectors = np.linalg.eigh(centred.T * sizes @ centred / sizes.sum())
    return mean, vectors * np.sqrt(values.clip(0)) @ vectors.T
