"""The log-weights of a table of rows by nodes, as a sum of terms.

    log p(node k | row i) = baseline_k + sum_t x_t(i)' Gamma_t u_t(k) - log normaliser_i

A term pairs some columns x of the rows with some functions u of the response. The indicators of a
factor with many levels are never stored as columns: each row names its level, and each level has
coefficients of its own. The vector z holds the baseline, each term's Gamma by rows, and then each
level's coefficients. The first two are the *shared* parameters.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from ...blocks import Array, Index


class Columns(NamedTuple):
    """Some rows as a table sees them. The rows run along the last axis of each array.

    A row of the data has one level, or none if there are no levels. A new row that lies between
    levels, as one between two doses does, has a share in each.
    """

    dense: Array  # columns x rows
    level: Array  # the levels that a row is in (none, one or more) x rows
    share: Array  # the same shape

    @classmethod
    def of(cls, dense: Array, level: Array | None = None) -> Columns:
        levels = np.zeros((0, dense.shape[1]), int) if level is None else level[None]
        return cls(dense, levels, np.ones(levels.shape))

    def take(self, rows: Index) -> Columns:
        return Columns(self.dense[:, rows], self.level[:, rows], self.share[:, rows])

    def by_level(self) -> Index:
        """An order of the rows in which each level's are together."""
        return self.level[0].argsort(kind="stable") if len(self.level) else slice(None)


class Term(NamedTuple):
    """Positions among the dense columns, and among the functions."""

    columns: Array
    functions: Array


@dataclass(frozen=True, eq=False)
class Terms:
    """The structure of a model. With other `functions`, it is the same model at other responses."""

    functions: Array  # functions x nodes
    shared: Sequence[Term]
    baseline: int  # its parameters: one for each node, or none if the terms hold a smooth one
    # Levels x width: the positions of each level's functions. A function that is zero pads them.
    own: Array = field(default_factory=partial(np.zeros, (0, 0), int))
    offset: Array | float = 0.0  # at each node
    own_offset: Array | None = None  # levels x nodes

    @cached_property
    def spans(self) -> list[slice]:
        """Where each term's coefficients lie in z."""
        sizes = [len(term.columns) * len(term.functions) for term in self.shared]
        ends = np.cumsum([self.baseline, *sizes])
        return list(map(slice, ends[:-1], ends[1:], strict=True))

    @cached_property
    def index(self) -> Term:
        """The column and the function of each of the terms' coefficients."""
        columns = [np.repeat(term.columns, len(term.functions)) for term in self.shared]
        functions = [np.tile(term.functions, len(term.columns)) for term in self.shared]
        none = np.zeros(0, int)
        return Term(np.concatenate([none, *columns]), np.concatenate([none, *functions]))

    @property
    def n_shared(self) -> int:
        return self.baseline + len(self.index.columns)

    def __len__(self) -> int:
        return self.n_shared + self.own.size

    def own_part(self, z: Array) -> Array:
        """A view of the levels' entries of z: levels x width, and any further axes of z."""
        return z[self.n_shared :].reshape(*self.own.shape, *z.shape[1:])

    def log_weights(self, z: Array, x: Columns) -> Array:
        """Nodes x rows, before they are normalised."""
        gamma = np.zeros((len(self.functions), len(x.dense)))
        gamma[self.index.functions, self.index.columns] = z[self.baseline : self.n_shared]
        loadings = np.ones((len(gamma) + 1, x.dense.shape[1]))
        np.matmul(gamma, x.dense, out=loadings[:-1])  # each row's coefficient of each function
        for level, share in zip(x.level, x.share, strict=True):
            present, place = np.unique(level, return_inverse=True)
            by_level = np.zeros((len(loadings), len(present)))
            by_level[self.own[present].T, np.arange(len(present))] = self.own_part(z)[present].T
            loadings += by_level.take(place, axis=1) * share
        # What all the rows share is one more function, which each of them loads on once.
        common = np.zeros(self.functions.shape[1]) + self.offset
        common[: self.baseline] += z[: self.baseline]
        eta = np.vstack([self.functions, common]).T @ loadings
        if self.own_offset is not None:
            eta += np.einsum("li,lik->ki", x.share, self.own_offset[x.level])
        return eta

    def row_statistics(self, x: Columns, means: Array) -> Array:
        """The terms' coefficients x rows: x u, from each row's means of the functions."""
        statistics = np.empty((len(self.index.columns), means.shape[1]))
        for term, span in zip(self.shared, self.spans, strict=True):
            block = statistics[span.start - self.baseline : span.stop - self.baseline]
            by_pair = block.reshape(len(term.columns), len(term.functions), means.shape[1])
            np.multiply(x.dense[term.columns, None], means[term.functions], out=by_pair)
        return statistics

    def node_statistics(self, by_column: Array) -> Array:
        """The terms' coefficients x nodes: x u, from the columns' totals at each node."""
        return by_column[self.index.columns] * self.functions[self.index.functions]

    def statistics(self, by_node: Array, by_column: Array, by_level: Array) -> Array:
        """The sufficient statistics of z, from a table's margins, which all run along the nodes."""
        of_terms = self.node_statistics(by_column).sum(1)
        of_levels = np.take_along_axis(by_level @ self.functions.T, self.own, axis=1)
        return np.concatenate([by_node[: self.baseline], of_terms, of_levels.ravel()])

    def jacobian(self, x: Columns) -> Array:
        """Parameters x nodes: the derivative of one row's log-weights."""
        jacobian = np.zeros((len(self), self.functions.shape[1]))
        np.fill_diagonal(jacobian[: self.baseline], 1)
        jacobian[self.baseline : self.n_shared] = self.node_statistics(x.dense)
        for (level,), (share,) in zip(x.level, x.share, strict=True):
            self.own_part(jacobian)[level] = share * self.functions[self.own[level]]
        return jacobian

    def by_row(self, x: Columns, weights: Array) -> Array:
        """Parameters x rows: the derivative of each row's weighted sum of log-weights."""
        means = self.functions @ weights
        derivative = np.zeros((len(self), weights.shape[1]))
        derivative[: self.baseline] = weights[: self.baseline]
        derivative[self.baseline : self.n_shared] = self.row_statistics(x, means)
        row = np.arange(weights.shape[1])
        for level, share in zip(x.level, x.share, strict=True):
            self.own_part(derivative)[level, :, row] = (means[self.own[level].T, row] * share).T
        return derivative

    def along(self, directions: Array, x: Columns, weights: Array) -> Array:
        """`directions.T @ by_row(x, weights)`, without the zeros of other rows' levels."""
        means = self.functions @ weights
        moves = directions[: self.baseline].T @ weights[: self.baseline]
        moves += directions[self.baseline : self.n_shared].T @ self.row_statistics(x, means)
        for level, share in zip(x.level, x.share, strict=True):
            own = np.take_along_axis(means.T, self.own[level], axis=1)
            moves += np.einsum("ij,ijd->di", own, self.own_part(directions)[level]) * share
        return moves
