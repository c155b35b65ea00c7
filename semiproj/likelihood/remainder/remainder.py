"""The penalised model of the default estimates: the formula, and a remainder for what it misses.

The baseline has a free mass for each bin of the response, so a fitted distribution still sits on
the observed values. `assembly` decides which parts the model has. This file fits them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from ...blocks import Array, one_blas_thread
from ..optimize.fit import Fit
from ..problem.nodes import Nodes
from ..problem.problem import Problem
from ..table.penalty import MANY_CELLS, TOLERANCE, PenalisedFit, select
from ..table.table import NodeModel
from ..table.terms import Terms
from .layout import Layout, Part
from .shapes import Shapes

COARSE_FUNCTIONS, COARSE_COLUMNS = 4, 12  # whose coefficients the design effect is judged on
POLISHING_STEPS = 40  # of Newton's method, at most, once the variances are chosen
POLISHED = 1e-3  # the decrement at which they stop
EXACT = 1e-11  # the same in a saturated design, whose samples keep their own means of h
FAR = 200.0  # median distances from the median, which no sample of a usual shape reaches
NEVER = -1e100  # a log-weight that no coefficient can make up for


def _out_of_reach(problem: Problem, nodes: Nodes) -> Array:
    """Samples x bins: those that lie far from the bulk, and beyond all of the sample's own rows.

    Where another sample lies a million deviations away, the least step in the coefficient of y^2
    would send all of this one's mass there, and Newton's method would stall against that wall.
    """
    rows = problem.rows
    median = partial(np.quantile, q=0.5, method="inverted_cdf")
    beyond = np.zeros((problem.samples, len(nodes)), bool)
    for y in nodes.project(problem.values):
        offsets = y - median(y, weights=nodes.weights)
        usual = median(np.abs(offsets), weights=nodes.weights * (offsets != 0))
        for distances, atoms in (offsets, rows.atom), (-offsets, rows.start):
            if distances.max() > FAR * usual:
                reach = np.full(problem.samples, FAR * usual)
                np.maximum.at(reach, rows.sample, distances[nodes.node_of[atoms]])
                beyond |= distances > reach[:, None]
    return beyond


@dataclass(frozen=True, eq=False)
class Remainder:
    """A layout on some bins, with starting values for its coefficients and its variances.

    Its functions of the response are, in order: a zero, the shapes, the free terms of the tilt, and
    an indicator of each `tied` value.
    """

    fit: Fit
    nodes: Nodes
    shapes: Shapes
    layout: Layout
    start: Array
    variances: Array
    design_effect: float = 1.0
    tied: Sequence[float] = ()

    @classmethod
    def of(cls, fit: Fit, nodes: Nodes, shapes: Shapes, parts: Sequence[Part]) -> Remainder:
        layout = Layout(tuple(parts))
        typical = np.array([part.typical for part in layout.learnt])
        return cls(fit, nodes, shapes, layout, np.zeros(len(nodes) + layout.size), typical)

    def _terms(self, ranks: Array, h: Array, free: Array, y: Array) -> Terms:
        """At some points, which run along the last axis of each array."""
        ties = np.equal.outer(self.tied, y)
        return self.layout.terms(self.shapes.functions(ranks, h, free, ties))

    def _at_nodes(self, free: Array) -> Terms:
        """Without the baseline. `free` are the tilt's free terms there."""
        problem = self.fit.problem
        y = np.empty(len(self.nodes))
        y[self.nodes.node_of] = problem.values[0]
        return self._terms(*self.nodes.ranks_and_terms(problem), free, y)

    def _table_terms(self) -> Terms:
        """They start from the pooled distribution."""
        terms = self._at_nodes(np.zeros((0, len(self.nodes))))
        return replace(terms, baseline=len(self.nodes), offset=np.log(self.nodes.weights))

    @cached_property
    def model(self) -> NodeModel:
        return NodeModel(self.fit.problem, self.nodes, self._table_terms(), self.layout.code)

    def _free_terms(self, own_terms: Array) -> Array:
        return own_terms[:0]

    def terms_at(self, y: Array, own_terms: Array) -> Terms:
        """The terms at any responses, without the baseline and the offset."""
        problem = self.fit.problem
        h = own_terms[: len(problem.terms) - 1]
        return self._terms(problem.ranks_at(y), h, self._free_terms(own_terms), y[0])

    @cached_property
    def solution(self) -> PenalisedFit:
        prior = self.layout.prior(len(self.nodes), self.design_effect)
        return select(self.model.table, prior, self.start, self.variances)

    def entries(self, part: Part, values: Array) -> Array:
        """Columns x functions: one part's share of a vector over all the parameters."""
        return values[len(self.nodes) + self.layout.positions[part]]

    def extended(self, parts: Sequence[Part], nodes: Nodes, tied: Sequence[float]) -> Remainder:
        """With more parts, on bins that are as fine or finer, starting from this one's maximum."""
        layout = Layout((*self.layout.parts, *parts))
        z = self.solution.z
        start = np.zeros(len(nodes) + layout.size)
        start[nodes.node_of] = z[self.nodes.node_of]
        for part in self.layout.parts:
            start[len(nodes) + layout.positions[part]] = self.entries(part, z)
        variances = np.append(self.solution.variances, [part.typical for part in parts])
        return replace(
            self, nodes=nodes, layout=layout, start=start, variances=variances, tied=tied
        )

    def weakened(self, floor: float) -> Remainder:
        """With no variance below `floor`."""
        parts = tuple(replace(part, floor=floor) for part in self.layout.parts)
        return replace(self, layout=Layout(parts))

    def degrees(self) -> dict[Part, float]:
        """Each part's effective degrees of freedom."""
        degrees = self.solution.curvature.degrees
        return {part: float(self.entries(part, degrees).sum()) for part in self.layout.learnt}

    def log_bayes_factor(self, part: Part) -> float:
        """For a part against its absence: its prior density at zero over its posterior one."""
        fit = self.solution
        positions = self.entries(part, np.arange(len(fit.z))).ravel()
        axes = 1.0 * (np.arange(len(fit.z))[:, None] == positions)
        covariance = fit.curvature.solve(axes)[positions]
        # The precision is inflated by the design effect, and so is the rest of the curvature.
        distance = fit.z[positions] @ np.linalg.solve(covariance, fit.z[positions])
        narrowing = np.linalg.slogdet(covariance * fit.curvature.precision[positions])[1]
        return float(distance / self.design_effect + narrowing) / 2

    def coarse_directions(self) -> Array:
        """Parameters x a few: the coarsest shapes of the first columns, which stand for all."""
        parts = self.layout.parts
        # A response with few values has no shape, and then its last set serves.
        finest = [part for part in parts if part.name == parts[-1].name]
        numbers = np.arange(len(self.start))
        chosen = np.vstack([self.entries(part, numbers)[:, :COARSE_FUNCTIONS] for part in finest])
        return 1.0 * (numbers[:, None] == chosen[:COARSE_COLUMNS].ravel())

    @one_blas_thread()
    def polished(self) -> PenalisedFit:
        """Converged to a small part of a standard error."""
        fit = self.solution
        if len(fit.table.cells.weights) >= MANY_CELLS and abs(fit.decrement) < TOLERANCE:
            return fit.finished()  # among so many rows the quadratic approximation is all but exact
        return fit.climbed(POLISHED, POLISHING_STEPS)


class SampleRemainder(Remainder):
    """Of a saturated design. The paper's fit is its offset, and each sample's tilt stays free."""

    def _table_terms(self) -> Terms:
        fit, nodes = self.fit, self.nodes
        terms = self._at_nodes(nodes.project(fit.likelihood.linear_form(fit.z).terms))
        log_masses, loadings, functions = fit.on_bins(nodes)
        tilts = np.where(_out_of_reach(fit.problem, nodes), NEVER, loadings @ functions)
        return replace(terms, baseline=len(nodes), offset=log_masses, own_offset=tilts)

    def _free_terms(self, own_terms: Array) -> Array:
        return own_terms

    @one_blas_thread()
    def polished(self) -> PenalisedFit:
        """Converged fully, to each sample's exact means of h."""
        fit = self.solution
        problem = self.fit.problem
        if self.fit.likelihood.is_multinomial:
            # What the bins lose of a sample's statistics is its rows' sum of h(y) - h(y's bin).
            rows = problem.rows
            lost = np.zeros(len(self.start))
            positions = self.entries(self.layout.parts[0], np.arange(len(lost)))
            for position, term in zip(positions.T, problem.terms[1:], strict=True):
                error = term - self.nodes.interpolate(self.nodes.project(term[None])[0])
                lost[position] = np.bincount(rows.sample, rows.at_atoms(error) * rows.weights)
            lost[positions[problem.anchor]] = 0
            # If making it up would move a sample by over a standard error, its exact means may lie
            # beyond what the bins can reach, and there would be no maximum.
            if lost @ fit.curvature.ascent(lost) < problem.samples:
                fit = fit.with_statistics(fit.table.statistics + lost)
        return fit.climbed(EXACT, POLISHING_STEPS)
