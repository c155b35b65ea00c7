"""The fitted distributions of many rows of the design, read all at once.

Within a run of values, every row's distribution keeps the pooled proportions. So a row's CDF at y
is its CDF over the runs, at the pooled weight below y; and its quantile is a pooled one at another
level. Arguments are points x rows.
"""

from collections.abc import Callable, Iterator
from functools import cached_property, partial

import numpy as np
from scipy import special

from ...arrays import normalise
from ...blocks import Array, Index, chunks, progress
from ...likelihood.problem.nodes import Nodes
from ..distributions.distribution import NEGLIGIBLE
from ..distributions.marginal import SLACK, Marginal, Ties, marginal_of
from ..distributions.pooling import NodePooling, Pooling
from ..parameters.resampling import Seed
from ..variances.influence import Influence
from ..variances.linearisation import Linearisation
from . import functionals
from .estimate import Estimate, join

# From the runs' probabilities as distinct rows x runs, each row's place there, and points x rows.
Reader = Callable[[Array, Array, Array], Array]


def _within_nodes(nodes: Nodes, deviations: Array, units: Array, atoms: Index) -> Array:
    return nodes.interpolate(units, atoms) * deviations[atoms]


class RowTable:
    """Each row is the one of the `distinct` rows at its `place`, or has no answer if that is -1."""

    def __init__(
        self, source: Pooling, distinct: Array, place: Array, response: int, ties: Ties
    ) -> None:
        self.source = source
        self.problem = source.fit.problem
        self.distinct = distinct
        self.place = place
        self.response = response
        self.ties = ties

    def of_rows(self, table: Array) -> Array:
        """From the distinct rows, along the first axis, to all."""
        return np.concatenate([table, np.full((1, *table.shape[1:]), np.nan)])[self.place]

    @cached_property
    def limits(self) -> Array:
        """2 x rows: under censoring, the mass beyond these is known only in total."""
        return self.of_rows(self.problem.limits_at(self.distinct).T).T

    # Pooled weights

    @cached_property
    def marginal(self) -> Marginal:
        """Where a value's mass lies, which is the same for every row."""
        return marginal_of(self.source.at(self.problem.design[0]), self.response, self.ties)

    @cached_property
    def _below(self) -> Array:
        """The pooled weight below each distinct value, and then of all."""
        return np.append(0, np.bincount(self.marginal.rank, self.problem.totals).cumsum())

    @cached_property
    def _edges(self) -> Array:
        """The same for each run."""
        return self._below[np.append(self.source.run_starts(self.response), -1)]

    def read(self, reader: Reader, points: Array) -> Array:
        """Apply `reader` to the rows in chunks, so that memory does not grow with their number."""
        found = np.full(points.shape, np.nan)
        order = self.place.argsort(kind="stable")
        places = self.place[order]
        height = (len(self._edges) + len(points)) // 8
        for part in progress(chunks(len(self.distinct), height, least=1), "batch"):
            rows = order[slice(*places.searchsorted([part.start, part.stop]))]
            probabilities = self.source.on_runs(self.distinct[part], self.response)
            found[:, rows] = reader(probabilities, self.place[rows] - part.start, points[:, rows])
        return found

    def _levels(self, probabilities: Array, row: Array, weights: Array) -> Array:
        """A `Reader`: each row's CDF where the pooled weight below is `weights`."""
        run = self._edges[1:-1].searchsorted(weights, "right")
        above = (self._edges[run + 1] - weights) / np.diff(self._edges)[run]
        return (probabilities.cumsum(1)[row, run] - above * probabilities[row, run]).clip(0, 1)

    def _weights(self, probabilities: Array, row: Array, levels: Array) -> Array:
        """A `Reader`, and the inverse of `_levels`."""
        count, runs = probabilities.shape
        heights = probabilities.cumsum(1)
        # Each row's CDF is raised by twice its number, so that one search serves them all.
        raised = (heights + 2 * np.arange(count)[:, None]).ravel()
        run = (raised.searchsorted(levels + 2 * row) - row * runs).clip(0, runs - 1)
        above = (heights[row, run] - levels) / np.maximum(probabilities[row, run], 1e-300)
        return self._edges[run + 1] - np.diff(self._edges)[run] * above.clip(0, 1 - 1e-9)

    def level_at(self, position: Array, share: Array | float) -> Array:
        """Each row's CDF with this share of the distinct value at each position."""
        weights = self._below[position] + share * np.diff(self._below)[position]
        return self.read(self._levels, weights)

    # The distributions

    def cdf(self, y: Array) -> Array:
        position, share = (each.reshape(y.shape) for each in self.marginal.located(y.ravel()))
        is_unknown = np.isnan(y) | (functionals.beyond(y, *self.limits) & np.isfinite(y))
        return np.where(is_unknown, np.nan, self.level_at(position, share))

    def quantile(self, q: Array) -> Array:
        weights = self.read(self._weights, (q - SLACK).clip(SLACK, 1 - SLACK))
        is_answered = ~np.isnan(weights)
        weights = np.nan_to_num(weights)
        position = self._below[1:-1].searchsorted(weights)
        share = (weights - self._below[position]) / np.diff(self._below)[position]
        y = self.marginal.within(position, share.clip(0, 1))
        return np.where(is_answered & (y == y.clip(*self.limits)), y, np.nan)

    def _is_whole(self, rows: Array) -> Array:
        """Whether censoring leaves each of these rows' distributions known to its ends."""
        problem = self.problem
        y = problem.values[0]
        is_whole = np.equal(problem.limits_at(rows).T, problem.limits).all(1)
        if any(problem.open_ends):
            beyond = 1.0 * (y != y.clip(*problem.limits))
            is_whole &= self.source.means(rows, beyond[None])[:, 0] <= NEGLIGIBLE
        return is_whole

    def expect(self, features: Array) -> Array:
        """Rows x features: the means of functions of the atoms. It raises if none is known."""
        table = np.zeros((0, len(features)))
        if len(self.distinct):
            is_whole = self._is_whole(self.distinct)
            if not is_whole.any():  # the estimate says why
                functionals.mean(self.source.at(self.distinct[0]), "", {"": self.response})
            table = np.where(is_whole[:, None], self.source.means(self.distinct, features), np.nan)
        return self.of_rows(table)

    # The errors of the means

    def _means_in_table(self, source: NodePooling, rows: Array) -> Estimate:
        """A mean's gradient is Cov(y, statistics). Neither covariates nor sites are sampled."""
        fit, model = source.fit, source.model
        nodes = model.nodes
        y = self.problem.values[self.response]
        x = model.code(rows)
        probabilities = normalise(model.terms.log_weights(source.parameters.z, x), 0)[0]
        centres = nodes.project(y[None])[0]
        value = centres @ probabilities
        units = probabilities.T / nodes.weights
        contrasts = np.column_stack([np.ones(len(rows)), fit.problem.fixed(rows)])
        linearisation = Linearisation(
            len(rows),
            source.parameters,
            model.terms.by_row(x, probabilities * (centres[:, None] - value)),
            by_atom=partial(_within_nodes, nodes, y - nodes.interpolate(centres), units),
            contrasts=contrasts,
            correction=partial(fit.working_model.correction, contrasts),
            largest_mass=units.max(1),
        )
        influence = Influence.of(fit, linearisation)
        return functionals.mean_estimate(value, influence, y[None], [""] * len(rows))

    def mean_estimates(self) -> Iterator[tuple[Array, Estimate]]:
        """In batches: the positions of the distinct rows whose means are known, and those means.

        A new site is a mixture of rows, and an interval has slack, so those are estimates apiece.
        """
        problem, source = self.problem, self.source
        # A row's small-sample correction holds a few numbers for each sample.
        parts = chunks(len(self.distinct), max(problem.samples // 8, 1000), least=1)
        for part in progress(parts, "batch"):
            positions = part.start + np.flatnonzero(self._is_whole(self.distinct[part]))
            rows = self.distinct[positions]
            is_plain = problem.intervals is None and (problem.sites_of(rows) >= 0).all()
            if len(rows) and is_plain and isinstance(source, NodePooling):
                yield positions, self._means_in_table(source, rows)
            elif len(rows):
                means = [functionals.mean(source.at(row), "", {"": self.response}) for row in rows]
                yield positions, join(means)


def quantile_residuals(table: RowTable, rng: Seed) -> Array:
    """Dunn and Smyth's: the normal quantile of a draw from each row's step of its fitted CDF."""
    problem = table.problem
    rows = problem.rows
    rank = problem.distinct[table.response][1]
    entry = np.zeros(len(rows), int) if rows.entry is None else rows.entry
    positions = np.array([entry, rank[rows.start], rank[rows.atom]])
    unseen, start, stop = table.level_at(positions, np.array([[0], [0], [1]]))
    levels = start + np.random.default_rng(rng).random(len(rows)) * (stop - start)
    return special.ndtri(((levels - unseen) / (1 - unseen)).clip(1e-15, 1 - 1e-15))
