"""The likelihood of a table of rows by nodes, under a sum of terms.

The normalising constants are profiled out, where the dual profiles out the masses. So there are as
many parameters however many rows there are. A censored row contributes the log of its mass on the
nodes that it allows, which is one more log normaliser with the opposite sign. The curvature is then
the observed information (Louis 1982). Under delayed entry, a row's own normaliser runs only over
the nodes where it could have been seen.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ...arrays import normalise
from ...blocks import Array, Index, chunks, in_parallel
from ..problem.nodes import Nodes
from ..problem.problem import Problem, Rows
from .moments import Cells, Moments, mean_gradient, moments, row_chunks, total_log_normaliser
from .terms import Columns, Terms

MAX_KEPT_SCORES = 2 * 10**7  # numbers


class Evaluation(NamedTuple):
    """The log-likelihood at z, its gradient and minus its Hessian."""

    z: Array
    observed: Moments
    complete: Moments  # whose matrix is the information that uncensored rows would give


@dataclass(frozen=True, eq=False)
class Table:
    """log-likelihood = statistics'z - the cells' log normalisers + those of the censored cells."""

    terms: Terms
    statistics: Array  # of the rows that are not censored
    cells: Cells
    censored: Cells | None = None

    @classmethod
    def of_counts(cls, terms: Terms, counts: Array) -> Table:
        """From levels x nodes. The one dense column is the constant."""
        totals = counts.sum(0)
        x = Columns.of(np.ones((1, len(counts))), np.arange(len(counts)))
        return cls(terms, terms.statistics(totals, totals[None], counts), Cells(x, counts.sum(1)))

    def value(self, z: Array) -> Array:
        value = self.statistics @ z - total_log_normaliser(self.terms, z, self.cells)
        if self.censored is None:
            return value
        return value + total_log_normaliser(self.terms, z, self.censored)

    def evaluate(self, z: Array) -> Evaluation:
        """The baseline's information has two safeguards, which change no variance at a maximum."""
        observed = complete = moments(self.terms, z, self.cells)
        missing = None if self.censored is None else moments(self.terms, z, self.censored)
        value = self.statistics @ z - complete.value
        score = self.statistics - complete.gradient
        if missing is not None:
            value, score = value + missing.value, score + missing.gradient

        # The baseline's level has no effect, so a term of rank one holds it in place.
        nodes = slice(self.terms.baseline)
        expected = complete.gradient[nodes]
        level = np.outer(expected, expected) / self.cells.weights.sum()
        # Newton's step for a node that is expected far too rarely is enormous, and would stall all
        # else. There the curvature nears the secant's, (O - E) / log(O / E), whose step is right.
        shortfall = np.maximum(score[nodes], expected)
        secant = shortfall / np.log1p(shortfall / expected)
        complete.shared[nodes, nodes] += level + np.diag(np.maximum(secant - 2 * expected, 0))
        if missing is not None:
            observed = Moments(*map(np.subtract, complete, missing, strict=True))
        return Evaluation(z, observed._replace(value=value, gradient=score), complete)


@dataclass(frozen=True, eq=False)
class NodeModel:
    """A problem's table on some nodes, and its distributions at any rows of the design."""

    problem: Problem
    nodes: Nodes
    terms: Terms
    code: Callable[[Array], Columns]  # from rows of the problem's design

    @cached_property
    def columns(self) -> Columns:
        """Of the problem's samples."""
        return self.code(self.problem.design)

    def _statistics(self, rows: Rows) -> Array:
        """The sufficient statistics of z, from rows that are not censored."""
        x = self.columns
        shape = (self.problem.atoms, self.problem.samples)
        counts = sparse.coo_array((rows.weights, (rows.atom, rows.sample)), shape)
        by_node = np.bincount(rows.atom, rows.case_weight, shape[0]) @ self.nodes.lagrange
        by_column = np.zeros((len(x.dense), len(self.nodes)))
        for total, column in zip(by_column, x.dense, strict=True):
            total += counts @ column @ self.nodes.lagrange
        by_level = np.zeros((len(self.terms.own), len(self.nodes)))
        for level in x.level:  # once if a factor has blocks, and else not at all
            by_level += self.nodes.tally(rows, level[rows.sample], len(by_level))
        return self.terms.statistics(by_node, by_column, by_level)

    def _distinct(self, rows: Rows) -> tuple[Rows, Array]:
        """One row for each set that have the same likelihood, and which of those each row is."""
        if self.problem.samples == len(self.problem.rows):  # hardly any two are alike
            return rows, np.arange(len(rows))
        place = self.nodes.node_of[rows.atom] if self.nodes.are_bins else rows.atom
        keys = [rows.sample, np.where(rows.exact, place, rows.atom)]
        if rows.first is not None:
            keys.append(np.where(rows.exact, 0, rows.first + 1))
        if rows.entry is not None:
            keys.append(rows.entry)
        representative, cell = _same_rows(keys)
        return rows.take(representative), cell

    def _confined(self, rows: Rows, first: Array, last: Array) -> Cells:
        """Cells of rows that are each confined to a run of atoms.

        Runs that start and stop in the same quarters of two bins are merged at their mean.
        """
        spans = self.nodes.spans(first, last)
        quarters = np.floor(4 * spans).astype(int)
        chosen, cell = _same_rows([rows.sample, *quarters])
        weights = np.bincount(cell, rows.weights)
        within = [np.bincount(cell, rows.weights * each) for each in spans - quarters / 4]
        order = self.columns.take(rows.sample[chosen]).by_level()
        merged = (quarters[:, chosen] / 4 + within / weights)[:, order]

        def log_allowed(part: slice) -> Array:
            allowed = self.nodes.covered(merged[:, part])
            return np.log(allowed, out=np.full(allowed.shape, -np.inf), where=allowed > 0)

        return Cells(self.columns.take(rows.sample[chosen][order]), weights[order], log_allowed)

    @cached_property
    def table(self) -> Table:
        return self.table_of(self.problem.rows)

    def table_of(self, rows: Rows) -> Table:
        """Of any observations of the problem's samples."""
        if rows.entry is None:
            sizes = np.bincount(rows.sample, rows.case_weight, self.problem.samples).astype(float)
            present = slice(None) if sizes.all() else np.flatnonzero(sizes)
            cells = _cells(self.columns.take(present), sizes[present])
        else:
            cells = self._confined(rows, rows.entry, np.full(len(rows), self.problem.atoms - 1))
        if rows.exact.all():
            return Table(self.terms, self._statistics(rows), cells)
        statistics = self._statistics(rows.take(rows.exact))
        inexact = rows.take(~rows.exact)
        censored = self._confined(inexact, inexact.start, inexact.atom)
        return Table(self.terms, statistics, cells, censored)

    def __getstate__(self) -> dict[str, object]:
        return vars(replace(self))  # a worker builds the table again

    # Distributions at rows of the design

    def _coded(self, rows: Array) -> Columns:
        """Rows of the data's own design are coded already."""
        samples = self.problem.sample_at(rows)
        is_known = (samples >= 0).all() and np.array_equal(self.problem.design[samples], rows)
        return self.columns.take(samples) if is_known else self.code(rows)

    def by_rows(self, z: Array, rows: Array, read: Callable[[Array], Array]) -> Array:
        """Apply `read` to each chunk's log-weights, nodes x rows, and join along the last axis."""

        def log_weights(some: Array) -> Array:
            versions = self.problem.stand_ins(some)  # a new site is a mixture of known ones
            if len(versions) == 1:
                return self.terms.log_weights(z, self._coded(some))
            each = (self.terms.log_weights(z, self.code(version)) for version in versions)
            return np.log(reduce(np.add, (normalise(eta, 0)[0] for eta in each)))

        def work(parts: Sequence[slice]) -> Array:
            return np.concatenate([read(log_weights(rows[part])) for part in parts], axis=-1)

        return np.concatenate(list(in_parallel(work, row_chunks(self.terms, len(rows)))), axis=-1)

    def log_normalisers(self, z: Array) -> Array:
        """Of the problem's samples."""

        def work(parts: Sequence[slice]) -> Array:
            each = (self.terms.log_weights(z, self.columns.take(part)) for part in parts)
            return np.concatenate([normalise(eta, 0)[1] for eta in each])

        return np.concatenate(list(in_parallel(work, row_chunks(self.terms, self.problem.samples))))

    def means(self, z: Array, rows: Array, features: Array) -> Array:
        """Rows x features: the conditional means of functions on the nodes."""
        return self.by_rows(z, rows, lambda eta: features @ normalise(eta, 0)[0]).T

    def log_mixture(self, z: Array, rows: Array, shares: Array) -> Array:
        """The log probabilities of the nodes in a mixture of these rows' distributions."""

        def work(parts: Sequence[slice]) -> Array:
            total = np.full(len(self.nodes), -np.inf)
            for part in parts:
                logs = self.terms.log_weights(z, self._coded(rows[part]))
                logs += np.log(shares[part]) - normalise(logs.copy(), 0)[1]
                total = np.logaddexp(total, normalise(logs, 1)[1])
            return total

        return np.logaddexp.reduce(list(in_parallel(work, row_chunks(self.terms, len(rows)))))

    def gradient(self, z: Array, rows: Array, shares: Array, features: Array) -> Array:
        """Parameters x features: the derivative of the features' means in such a mixture."""
        parts = chunks(len(rows), len(self.columns.dense) // 16)  # few, so levels stay together
        cells = (_cells(self.code(rows[part]), shares[part]) for part in parts)
        return reduce(np.add, (mean_gradient(self.terms, z, each, features) for each in cells))

    # Scores

    def probabilities(self, z: Array, samples: Index) -> Array:
        """Nodes x samples."""
        return normalise(self.terms.log_weights(z, self.columns.take(samples)), 0)[0]

    def residuals(self, z: Array, rows: Rows) -> Array:
        """Nodes x rows: where each observation lies, less where the model expects it."""
        probabilities = self.probabilities(z, rows.sample)
        return self.nodes.observed(rows, probabilities) - self.nodes.expected(rows, probabilities)

    def score_along(self, z: Array, directions: Array, rows: Rows) -> Array:
        """Directions x rows: each row's term of the gradient, along the columns of `directions`."""
        distinct, cell = self._distinct(rows)
        height = self.terms.n_shared + self.terms.own.shape[1] * directions.shape[1]
        scores = np.empty((directions.shape[1], len(distinct)))
        for part in chunks(len(distinct), height // 4):
            some = distinct.take(part)
            x = self.columns.take(some.sample)
            scores[:, part] = self.terms.along(directions, x, self.residuals(z, some))
        return scores[:, cell]


@dataclass(frozen=True, eq=False)
class KeptScores:
    """`score_along` at one z. Every sandwich needs the same rows' scores, so those are kept."""

    model: NodeModel
    z: Array

    @cached_property
    def _table(self) -> Array:
        """Observations x parameters."""
        model, rows = self.model, self.model.problem.rows
        table = np.empty((len(rows), len(self.z)))
        for part in chunks(len(rows), len(self.z)):
            some = rows.take(part)
            x = model.columns.take(some.sample)
            table[part] = model.terms.by_row(x, model.residuals(self.z, some)).T
        return table

    def __call__(self, directions: Array, rows: Rows) -> Array:
        """Directions x rows."""
        if rows.position is None or len(self.model.problem.rows) * len(self.z) > MAX_KEPT_SCORES:
            return self.model.score_along(self.z, directions, rows)
        return (self._table[rows.position] @ directions).T


def _cells(x: Columns, weights: Array) -> Cells:
    order: Index = x.by_level()
    return Cells(x.take(order), weights[order])


def _same_rows(keys: list[Array]) -> tuple[Array, Array]:
    """The first of each set of rows with the same whole-number keys, and each row's set."""
    first = cell = keys[0]
    for key in keys[1:]:
        joint = cell * (key.max() + 1) + key
        _, first, cell = np.unique(joint, return_index=True, return_inverse=True)
    return first, cell
