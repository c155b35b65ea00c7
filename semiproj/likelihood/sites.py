"""Random terms, (1 | site): sites that differ at random in location, spread and shape.

    log p(bin k | row i) = baseline_k + x_i'B h(k) + sum_terms u_site(i)' shapes(k) - normaliser_i

Each of those three sets of a site's coefficients is normal, with a variance that `select` finds
under a flat prior on B, in the manner of REML. Given the variances, the sites' coefficients are
penalised nuisance parameters, so every test of B works as it does without them.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..blocks import Array
from ..exceptions import InputError
from .covariates import Effect, Factor
from .curvature import Curvature
from .layout import Layout, Part
from .moments import Moments
from .newton import Point, newton
from .nodes import Nodes
from .penalty import FIXED, PenalisedCurvature, PenalisedFit, select
from .problem import Problem
from .quadrature import TableLikelihood
from .shapes import Shapes
from .table import Evaluation, NodeModel
from .terms import Terms

# Variances in real surveys. Sites that differ more in location also differ more in the rest, so
# each typical variance is the first of these plus the second times the location's estimate.
TYPICAL = {"location": (0.01, 0.0), "spread": (0.001, 0.1), "shape": (0.001, 0.1)}
COSINES = 4
# The largest term's sites are blocks. Any other's are columns, whose cost is quadratic.
MAX_SHAPED = 50  # such sites that get a shape
MAX_COLUMNS = 1000


class Sites(Factor):
    """One random term. Its columns are plain indicators, since the sites' prior centres them."""

    kind = "sites"

    def __init__(self, problem: Problem, term: int) -> None:
        self.term = term
        self.names = ()
        self._column = problem.columns + term
        self.of_samples = problem.sites_of(problem.design)[:, term]
        self.count = self.width = int(self.of_samples.max()) + 1

    def levels(self, rows: Array) -> tuple[Array, Array]:
        return rows[None, :, self._column].astype(int), np.ones((1, len(rows)))

    def columns(self, rows: Array) -> Array:
        return 1.0 * (rows[:, self._column] == np.arange(self.count)[:, None])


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


def _typical(name: str, location: float) -> float:
    least, share = TYPICAL[name]
    return least + share * location


def site_parts(
    terms: Sequence[Sites], shapes: Shapes, block: Effect | None, locations: Sequence[float]
) -> list[Part]:
    """`locations` are the variances of the terms' locations."""
    parts = []
    for term, location in zip(terms, locations, strict=True):
        for name in (name for name in TYPICAL if name in shapes.sets):
            typical = _typical(name, location)
            functions = shapes.positions(name)
            if name == "shape":
                functions = functions[(functions - functions[0]) % shapes.cosines < COSINES]
            if term is block:
                parts.append(Part(term, name, np.tile(functions, (term.count, 1)), typical))
            elif name != "shape" or term.count <= MAX_SHAPED:
                parts.append(Part(term, name, functions, typical))
    return parts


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

    def __init__(self, problem: Problem, poorer: SiteLikelihood | None = None) -> None:
        self._source = poorer or self  # of the variances, and of the value under homogeneity
        super().__init__(problem, Nodes.bins(problem, int(np.clip(2e6 / problem.samples, 64, 128))))
        terms = random_terms(problem)
        block = max(terms, key=lambda term: term.count)
        if (others := sum(term.count for term in terms if term is not block)) > MAX_COLUMNS:
            raise InputError(
                f"Beside the largest random term, the others may have {MAX_COLUMNS:,} sites in "
                f"all, not {others:,}. Drop one of them, or merge its sites."
            )
        ranks, h = self.nodes.ranks_and_terms(problem)
        weights = self.nodes.weights / self.nodes.weights.sum()
        self._shapes = Shapes.of(ranks, h[:0], weights, COSINES, list(TYPICAL))
        parts = site_parts(terms, self._shapes, block, [0.0] * len(terms))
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
    def _first_fit(self) -> PenalisedFit:
        prior = self.layout.prior(len(self.nodes), 1.0)
        return select(self.model.table, prior, self.start(), 10 * prior.typical, near=0)

    @property
    def locations(self) -> list[float]:
        """The variance of each term's locations."""
        groups = site_groups(self.layout, self._first_fit)
        return [group.variance for group in groups if group.name == "location"]

    @cached_property
    def selected(self) -> PenalisedFit:
        """The fit that chose the variances.

        Saved results choose them again, and must reach the ones behind their coefficients. So the
        selector's path is part of the format, and here it skips no pass.
        """
        first = self._first_fit
        typical = [
            _typical(g.name, self.locations[g.term]) for g in site_groups(self.layout, first)
        ]
        prior = replace(first.prior, typical=np.array(typical))
        return select(self.model.table, prior, first.z, first.variances, near=0)

    @cached_property
    def precision(self) -> Array:
        """In the table's order. The slopes have none."""
        prior = self.layout.prior(len(self.nodes), 1.0)
        return np.where(prior.group == FIXED, 0, prior.precision(self._source.selected.variances))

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
        return SiteLikelihood(problem, self)

    def start(self) -> Array:
        return np.zeros(self.n_nuisance + self.n_slopes)

    def warm_starts(self) -> list[Array]:
        return [self.from_table(self.selected.z)]

    def _penalised(self, z: Array) -> Point:
        table_z, observed, complete = self.model.table.evaluate(self.in_table(z))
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
        return Point(z, value, self.from_table(observed.gradient - pull), curvature)

    @cached_property
    def _null_value(self) -> float:
        """The maximum with the sites alone."""
        n = max(self.problem.nobs, 100)
        best = self._penalised(self.from_table(self.selected.z))
        start = self._penalised(best.z - best.curvature.lift(best.z[self.n_nuisance :]))
        start = max(start, self._penalised(self.start()), key=lambda point: point.value)
        none_free = np.zeros((self.n_slopes, 0))
        found = newton(self._penalised, start, tolerance=1e-12 * n, noise=1e-12 * n, free=none_free)
        return found.point.value

    def evaluate(self, z: Array) -> Point:
        point = self._penalised(z)
        return point._replace(value=point.value - self._source._null_value)

    def prior_variance(self, directions: Array) -> Array:
        return directions.T * self.from_table(self.precision) @ directions
