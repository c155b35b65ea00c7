"""Random terms, (1 | site): sites that differ at random in location, spread and shape.

    log p(bin k | row i) = baseline_k + x_i'B h(k) + sum_terms u_site(i)' shapes(k) - normaliser_i

Each of those three sets of a site's coefficients is normal, with a variance that `select` finds
under a flat prior on B, in the manner of REML. A linear mixed model sets its scale. Given the
variances, the sites' coefficients are penalised nuisance parameters, so every test of B works as it
does without them.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...blocks import Array, one_blas_thread
from ...exceptions import InputError
from ..empirical.quadrature import TableLikelihood
from ..optimize.curvature import Curvature
from ..optimize.newton import LEAST_NOBS, NOISE, Point, newton
from ..problem.nodes import Nodes
from ..problem.problem import Problem
from ..table.moments import Moments
from ..table.penalty import FIXED, PenalisedCurvature, PenalisedFit, Prior, select
from ..table.table import Evaluation, NodeModel
from ..table.terms import Terms
from .covariates import Effect, Factor
from .layout import Layout, Part
from .mixed import Variances, variance_components
from .shapes import Shapes

SETS = ["location", "spread", "shape"]
LEAST_LOCATION = 0.01  # the variance that is typical of real surveys, whose sites differ little
# Sites that differ more in location also differ more in spread and shape, up to a point.
LEAST_OTHER, OTHER_SHARE, MOST_OTHER = 0.001, 0.1, 0.03
COSINES = 4  # of a site's shape, for each response
MAX_COLUMNS = 1000  # sites beside the largest term's. Those are blocks; these cost their square
TABLE_CELLS, LEAST_BINS, MOST_BINS = 2e6, 64, 128  # samples x bins, and the range of the bins
POLISHED, POLISHING_STEPS = 1e-8, 100  # the decrement at the maximum, and the most steps to it

# For each random term, the variance of each set of functions that it acts on.
type SiteVariances = list[dict[str, float]]


class Sites(Factor):
    """One random term. Its columns are plain indicators, since the sites' prior centres them.

    Only the `chosen` sites have a column, if those are given.
    """

    kind = "sites"

    def __init__(self, problem: Problem, term: int, chosen: Array | None = None) -> None:
        self.term = term
        self.names = ()
        self._column = problem.columns + term
        self.of_samples = problem.sites_of(problem.design)[:, term]
        self.count = int(self.of_samples.max()) + 1
        self._chosen = np.arange(self.count) if chosen is None else chosen
        self.width = len(self._chosen)

    def levels(self, rows: Array) -> tuple[Array, Array]:
        return rows[None, :, self._column].astype(int), np.ones((1, len(rows)))

    def columns(self, rows: Array) -> Array:
        return 1.0 * (rows[:, self._column] == self._chosen[:, None])


class _Design(Effect):
    """The columns that have coefficients."""

    kind = "line"

    def __init__(self, width: int) -> None:
        self.names = ()
        self.width = width

    def columns(self, rows: Array) -> Array:
        return rows[:, : self.width].T


def random_terms(problem: Problem) -> list[Sites]:
    return [Sites(problem, term) for term in range(problem.sites)]


def typical_variances(of_scores: Variances) -> SiteVariances:
    """From a linear mixed model of the normal scores.

    A tilt's coefficient is a shift over the residual variance, so a location's is tau^2 / sigma^4.
    """
    table = []
    for between in of_scores.of_terms:
        location = max(between / of_scores.residual**2, LEAST_LOCATION)
        other = min(LEAST_OTHER + OTHER_SHARE * location, MOST_OTHER)
        table.append({"location": location, "spread": other, "shape": other})
    return table


def score_variances(problem: Problem, x: Array) -> Variances:
    """Of the normal scores. No fit can be sharper than the ranks of its rows allow."""
    found = variance_components(problem, x, problem.normal_scores())
    return found._replace(residual=max(found.residual, 1 / problem.nobs))


def site_part(term: Sites, name: str, shapes: Shapes, typical: float, is_block: bool) -> Part:
    functions = shapes.positions(name)
    if name == "shape":
        functions = functions[(functions - functions[0]) % shapes.cosines < COSINES]
    return Part(term, name, np.tile(functions, (term.count, 1)) if is_block else functions, typical)


def site_parts(
    terms: Sequence[Sites], shapes: Shapes, block: Effect | None, variances: SiteVariances
) -> list[Part]:
    """One for each of the `variances` whose set of functions the response has."""
    return [
        site_part(term, name, shapes, variance, term is block)
        for term, by_name in zip(terms, variances, strict=True)
        for name, variance in by_name.items()
        if name in shapes.sets
    ]


def without_dense_shapes(
    terms: Sequence[Sites], block: Effect | None, variances: SiteVariances
) -> SiteVariances:
    """Only sites that are blocks can all afford a shape. The others' is left to the screening."""
    return [
        {name: value for name, value in by_name.items() if name != "shape" or term is block}
        for term, by_name in zip(terms, variances, strict=True)
    ]


class SiteGroup(NamedTuple):
    """The coefficients of one random term that share a variance."""

    term: int
    name: str
    positions: Array  # among the table's parameters
    variance: float
    degrees: Array  # each coefficient's effective degrees of freedom

    @property
    def df(self) -> float:
        """Of the estimate of the variance, in which the typical one counts once."""
        return float(self.degrees.sum() ** 2 / len(self.degrees)) + 1


def site_groups(layout: Layout, fit: PenalisedFit) -> list[SiteGroup]:
    groups = []
    for part, variance in zip(layout.learnt, fit.variances, strict=True):
        if isinstance(part.effect, Sites):
            positions = fit.table.terms.baseline + layout.positions[part].ravel()
            degrees = fit.curvature.degrees[positions]
            groups.append(SiteGroup(part.effect.term, part.name, positions, variance, degrees))
    return groups


class SiteLikelihood(TableLikelihood):
    """The table's parameters are the baseline, sites as columns, the slopes, and sites as blocks.

    In z the slopes come last.
    """

    def __init__(
        self,
        problem: Problem,
        variances: SiteVariances | None = None,
        poorer: SiteLikelihood | None = None,
    ) -> None:
        """The `variances` are chosen unless they are given."""
        self._is_chosen = variances is None
        self._source = poorer or self  # of the value under homogeneity
        count = np.clip(TABLE_CELLS / problem.samples, LEAST_BINS, MOST_BINS)
        super().__init__(problem, Nodes.bins(problem, int(count)))
        terms = random_terms(problem)
        block = max(terms, key=lambda term: term.count)
        if (others := sum(term.count for term in terms if term is not block)) > MAX_COLUMNS:
            raise InputError(
                f"Beside the largest random term, the others may have {MAX_COLUMNS:,} sites in "
                f"all, not {others:,}. Drop one of them, or merge its sites."
            )
        ranks, h = self.nodes.ranks_and_terms(problem)
        weights = self.nodes.weights / self.nodes.weights.sum()
        self._shapes = Shapes.of(ranks, h[:0], weights, COSINES, SETS)
        if variances is None:
            typical = typical_variances(score_variances(problem, problem.fixed(problem.design).T))
            variances = without_dense_shapes(terms, block, typical)
        parts = site_parts(terms, self._shapes, block, variances)
        if problem.columns:
            functions = self._shapes.first_further + np.arange(len(h))
            parts.append(Part(_Design(problem.columns), "tilt", functions, np.inf))
        self.layout = Layout(tuple(parts))
        self.n_nuisance = len(self.nodes) + self.layout.size - self.n_slopes

    def terms_at(self, ranks: Array, h: Array) -> Terms:
        """At any responses, without the baseline."""
        return self.layout.terms(self._shapes.functions(ranks, h[:0], h))

    @cached_property
    def model(self) -> NodeModel:
        nodes = self.nodes
        terms = self.terms_at(*nodes.ranks_and_terms(self.problem))
        terms = replace(terms, baseline=len(nodes), offset=np.log(nodes.weights))
        return NodeModel(self.problem, nodes, terms, self.layout.code)

    @cached_property
    def _prior(self) -> Prior:
        return self.layout.prior(len(self.nodes), 1.0)

    @cached_property
    @one_blas_thread()
    def selected(self) -> PenalisedFit:
        """The maximum at the sites' variances."""
        table, prior = self.model.table, self._prior
        z = np.zeros(len(table.terms))
        if self._is_chosen:
            fit = select(table, prior, z, prior.typical)
        else:
            fit = PenalisedFit.at(table, prior, prior.typical, table.evaluate(z))
        return fit.climbed(POLISHED, POLISHING_STEPS)

    @cached_property
    def _group_variances(self) -> Array:
        return self.selected.variances if self._is_chosen else self._prior.typical

    @property
    def variances(self) -> SiteVariances:
        """All that is needed, beside the data, to build this likelihood again."""
        table: SiteVariances = [{} for _ in range(self.problem.sites)]
        for part, variance in zip(self.layout.learnt, self._group_variances, strict=True):
            assert isinstance(part.effect, Sites)
            table[part.effect.term][part.name] = float(variance)
        return table

    @cached_property
    def precision(self) -> Array:
        """In the table's order. The slopes have none."""
        prior = self._prior
        return np.where(prior.group == FIXED, 0, prior.precision(self._group_variances))

    @cached_property
    def _order(self) -> Array:
        """The table's position of each entry of z."""
        terms = self.model.terms
        before_slopes = np.arange(terms.n_shared - self.n_slopes)
        slopes = np.arange(len(before_slopes), terms.n_shared)
        blocks = np.arange(terms.n_shared, len(terms))
        return np.concatenate([before_slopes, blocks, slopes])

    def in_table(self, z: Array) -> Array:
        return z[self._order.argsort()]

    def from_table(self, z: Array) -> Array:
        return z[self._order]

    def on(self, problem: Problem) -> SiteLikelihood:
        """For a richer tilt, with the same variances."""
        return SiteLikelihood(problem, self.variances, self)

    def start(self) -> Array:
        return self._null.z.copy()

    def warm_starts(self) -> list[Array]:
        return [self.from_table(self.selected.z)]

    def _penalised(self, z: Array) -> Point:
        return self._point(self.model.table.evaluate(self.in_table(z)))

    def _point(self, evaluation: Evaluation) -> Point:
        """The log-likelihood less sum(precision z^2) / 2, with the slopes' curvature set apart."""
        table_z, observed, complete = evaluation
        pull = self.precision * table_z
        first = len(observed.shared) - self.n_slopes

        def of_nuisance(matrix: Moments) -> Moments:
            shared, cross = matrix.shared[:first, :first], matrix.cross[..., :first]
            return matrix._replace(shared=shared, cross=cross)

        nuisance = PenalisedCurvature(
            Evaluation(table_z, of_nuisance(observed), of_nuisance(complete)),
            self.from_table(self.precision)[: self.n_nuisance],
        )
        with_blocks = observed.cross[..., first:].reshape(self.n_nuisance - first, self.n_slopes)
        cross = np.vstack([observed.shared[:first, first:], with_blocks])
        curvature = Curvature(nuisance, cross, observed.shared[first:, first:])
        value = observed.value - pull @ table_z / 2
        gradient = self.from_table(observed.gradient - pull)
        return Point(self.from_table(table_z), value, gradient, curvature)

    @cached_property
    def _null(self) -> Point:
        """The maximum with the sites alone."""
        noise = NOISE * max(self.problem.nobs, LEAST_NOBS)
        best = self._point(self.selected.curvature.evaluation)
        projected = best.z - best.curvature.lift(best.z[self.n_nuisance :])
        projected[self.n_nuisance :] = 0
        start = self._penalised(projected)
        if not start.value > self.model.table.value(0 * projected):
            start = self._penalised(0 * projected)
        none_free = np.zeros((self.n_slopes, 0))
        found = newton(self._penalised, start, tolerance=noise, noise=noise, free=none_free)
        return found.point

    def evaluate(self, z: Array) -> Point:
        point = self._penalised(z)
        return point._replace(value=point.value - self._source._null.value)

    def prior_variance(self, directions: Array) -> Array:
        return directions.T * self.from_table(self.precision) @ directions
