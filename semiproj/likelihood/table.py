"""The model as a log-linear one for the table of samples by nodes.

A sample with design row x puts on node k a probability proportional to

    exp(c_k + x'B q_k)

The normalising constants are profiled out, where the dual profiles out the masses. So the
parameters are z = (c, B) however many samples there are, and the work is linear in their number.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ..blocks import Array, chunks, in_parallel, sum_in_parallel, sum_over_chunks
from .curvature import BlockCurvature, Curvature, Dense, DiagonalLessLowRank
from .newton import Point
from .nodes import Nodes
from .problem import Problem, Rows


def normalise(eta: Array, axis: int) -> tuple[Array, Array]:
    """Turn log-weights into probabilities in place. Also return the logs of their totals."""
    top = eta.max(axis, keepdims=True)
    eta -= top
    eta.clip(-300, 0, out=eta)  # subnormal numbers are slow
    np.exp(eta, out=eta)
    total = eta.sum(axis, keepdims=True)
    eta *= np.reciprocal(total)
    return eta, (top + np.log(total)).squeeze(axis)


def block_diagonal(blocks: Array) -> Array:
    count, size, _ = blocks.shape
    matrix = np.zeros((count, size, count, size))
    np.einsum("kakb->kab", matrix)[...] = blocks
    return matrix.reshape(count * size, count * size)


class Table(ABC):
    """`terms` is terms x nodes. Methods take `rows` of the problem's design."""

    def __init__(self, problem: Problem, nodes: Nodes, terms: Array) -> None:
        self.problem = problem
        self.nodes = nodes
        self.terms = terms

    @abstractmethod
    def coded(self, rows: Array) -> Array:
        """Rows of the problem's design as the x that multiplies B."""

    @abstractmethod
    def evaluate(self, z: Array, ridge: Array | None = None) -> Point:
        """The log-likelihood. `ridge` is added to the diagonal of the curvature only."""

    def _terms(self, x: Array) -> Array:
        return self.terms

    def _offset(self, x: Array) -> Array | float:
        return 0.0

    def slope_matrix(self, z: Array) -> Array:
        return z[len(self.nodes) :].reshape(self.design.shape[1], self.terms.shape[-2])

    @cached_property
    def design(self) -> Array:
        return self.coded(self.problem.design)

    def _term_means(self, x: Array, weights: Array) -> Array:
        terms = self._terms(x)
        return weights @ terms.T if terms.ndim == 2 else np.vecdot(terms, weights[:, None])

    def log_weights(self, z: Array, x: Array) -> Array:
        """Rows x nodes."""
        slopes = x @ self.slope_matrix(z)
        terms = self._terms(x)
        tilt = slopes @ terms if terms.ndim == 2 else (slopes[:, None] @ terms)[:, 0]
        tilt += z[: len(self.nodes)] + self._offset(x)
        return tilt

    def _by_rows(self, work: Callable[[slice], Array], count: int) -> Array:
        def run(parts: Sequence[slice]) -> Array:
            return np.concatenate([work(part) for part in parts])

        return np.concatenate(list(in_parallel(run, chunks(count, len(self.nodes)))))

    def log_normalisers(self, z: Array, rows: Array) -> Array:
        def work(part: slice) -> Array:
            return normalise(self.log_weights(z, self.coded(rows[part])), 1)[1]

        return self._by_rows(work, len(rows))

    def means(self, z: Array, rows: Array, features: Array) -> Array:
        """Rows x features: the conditional means of functions on the nodes."""

        def work(part: slice) -> Array:
            return normalise(self.log_weights(z, self.coded(rows[part])), 1)[0] @ features.T

        return self._by_rows(work, len(rows))

    def log_mixture(self, z: Array, rows: Array, shares: Array) -> Array:
        """The log probabilities of the nodes in a mixture of these rows' distributions."""

        def work(parts: Sequence[slice]) -> Array:
            total = np.full(len(self.nodes), -np.inf)
            for part in parts:
                logs = self.log_weights(z, self.coded(rows[part]))
                logs += (np.log(shares[part]) - normalise(logs.copy(), 1)[1])[:, None]
                total = np.logaddexp(total, normalise(logs, 0)[1])
            return total

        runs = list(in_parallel(work, chunks(len(rows), len(self.nodes))))
        return np.logaddexp.reduce(runs)

    def gradient(
        self, z: Array, rows: Array, shares: Array, features: Array, centred: bool = True
    ) -> Array:
        """The derivative of the features' means in such a mixture: parameters x features.

        If not `centred`, the derivative leaves out the normalising constants.
        """

        def work(parts: Sequence[slice]) -> list[Array]:
            by_node = np.zeros((len(self.nodes), len(features)))
            by_slope = np.zeros((*self.slope_matrix(z).shape, len(features)))
            for part in parts:
                x = self.coded(rows[part])
                probabilities = normalise(self.log_weights(z, x), 1)[0]
                means = probabilities @ features.T * centred
                weights = probabilities * shares[part, None]
                by_node += weights.sum(0)[:, None] * features.T - weights.T @ means
                used = np.flatnonzero(x.any(0))  # one sample of many has few columns
                terms = self.terms if self.terms.ndim == 2 else self.terms[used]
                products = (x[:, used].T @ weights)[:, None] * terms @ features.T
                expected = self._term_means(x, weights).T * x[:, used].T[:, None] @ means
                by_slope[used] += products - expected
            return [by_node, by_slope.reshape(-1, len(features))]

        return np.vstack(sum_in_parallel(work, chunks(len(rows), len(self.nodes))))

    def _observed(self, rows: Rows, probabilities: Array) -> Array:
        """Rows x nodes: where each observation lies."""
        return self.nodes.lagrange[rows.atom].toarray()

    def _cells(self, rows: Rows) -> Array:
        """A number that rows with the same score share."""
        place = self.nodes.lagrange.indices[rows.atom] if self.nodes.are_bins else rows.atom
        return rows.sample * self.problem.atoms + place

    def score_along(self, z: Array, directions: Array, rows: Rows) -> Array:
        """Each row's term of the gradient, along the columns of `directions`."""
        cells = self._cells(rows)
        _, representative, cell = np.unique(cells, return_index=True, return_inverse=True)
        by_node, by_slope = np.split(directions, [len(self.nodes)])
        scores = np.empty((len(representative), directions.shape[1]))
        for part in chunks(len(representative), len(z) // 4):
            some = rows.take(representative[part])
            x = self.design[some.sample]
            probabilities = normalise(self.log_weights(z, x), 1)[0]
            residual = self._observed(some, probabilities) - probabilities
            in_slopes = x[:, :, None] * self._term_means(x, residual)[:, None]
            scores[part] = residual @ by_node + in_slopes.reshape(len(x), -1) @ by_slope
        return scores[cell].T


class OneWay:
    """The likelihood of a table of counts, in which each sample has coefficients of its own."""

    def __init__(self, counts: Array, terms: Array, offset: Array | float = 0.0) -> None:
        self.counts = counts
        self.terms = np.broadcast_to(terms, (len(counts), *terms.shape[-2:]))
        self.offset = offset
        self.sizes = counts.sum(1)

    def log_probabilities(self, common: Array, slopes: Array) -> Array:
        eta = (slopes[:, None] @ self.terms)[:, 0] + common + self.offset
        return eta - normalise(eta.copy(), 1)[1][:, None]

    def derivatives(self, logs: Array) -> tuple[Array, Array, Array, Array, Array]:
        """From the log probabilities: the fitted table, the scores and two blocks of curvature.

        The scores are in the common log-weights and in the slopes. The blocks are common x slopes,
        and each sample's slopes x slopes.
        """
        probabilities = np.exp(np.maximum(logs, -300))
        fitted = probabilities * self.sizes[:, None]
        residual = self.counts - fitted
        centred = self.terms - self.terms @ probabilities[:, :, None]
        weighted = centred * fitted[:, None]
        slope_score = (centred @ residual[:, :, None]).ravel()
        cross = weighted.reshape(-1, logs.shape[1]).T
        return fitted, residual.sum(0), slope_score, cross, weighted @ centred.mT


class OneWayTable(Table):
    """For a saturated design. Every sample has a row of B, so a ridge must identify them.

    `terms` and `offset` may have a leading axis of samples.
    """

    def __init__(
        self, problem: Problem, nodes: Nodes, terms: Array, offset: Array | None = None
    ) -> None:
        super().__init__(problem, nodes, terms)
        self.offset = offset
        rows = problem.rows
        cell = rows.sample * len(nodes) + nodes.lagrange.indices[rows.atom]
        counts = np.bincount(cell, rows.case_weight, problem.samples * len(nodes))
        counts = counts.reshape(problem.samples, len(nodes)).astype(float)
        self._model = OneWay(counts, terms, 0.0 if offset is None else offset)

    def coded(self, rows: Array) -> Array:
        indicators = rows.round()
        return np.insert(indicators, self.problem.anchor, 1 - indicators.sum(1), axis=1)

    def _terms(self, x: Array) -> Array:
        return self.terms if self.terms.ndim == 2 else self.terms[x.argmax(1)]

    def _offset(self, x: Array) -> Array | float:
        return 0.0 if self.offset is None else self.offset[x.argmax(1)]

    def evaluate(self, z: Array, ridge: Array | None = None) -> Point:
        assert ridge is not None
        model = self._model
        size = len(self.nodes)
        logs = model.log_probabilities(z[:size], self.slope_matrix(z))
        fitted, node_score, slope_score, cross, blocks = model.derivatives(logs)
        np.einsum("kaa->ka", blocks)[...] += self.slope_matrix(ridge)
        diagonal = fitted.sum(0) + ridge[:size]
        # Leaving one sample out of the low-rank part fixes the level of c, which has no effect.
        factor = (fitted / np.sqrt(model.sizes)[:, None])[self.problem.others].T
        curvature: Curvature
        if cross.shape[1] <= size:
            nuisance = DiagonalLessLowRank(diagonal, factor)
            curvature = Curvature(nuisance, cross, block_diagonal(blocks))
        else:
            curvature = BlockCurvature(np.diag(diagonal) - factor @ factor.T, cross, blocks)
        gradient = np.concatenate([node_score, slope_score])
        return Point(z, np.vdot(model.counts, logs), gradient, curvature)


class Moments(NamedTuple):
    """Sums over rows of the log normaliser, and of its first and second derivatives."""

    value: Array
    by_node: Array
    by_slope: Array
    node_node: Array
    node_slope: Array
    slope_slope: Array


class RegressionTable(Table):
    """For any design. `rotation` recodes the problem's design, if given."""

    def __init__(
        self, problem: Problem, nodes: Nodes, terms: Array, rotation: Array | None = None
    ) -> None:
        super().__init__(problem, nodes, terms)
        self.rotation = rotation

    def coded(self, rows: Array) -> Array:
        return rows if self.rotation is None else rows @ self.rotation

    def _exact_rows(self) -> Rows:
        return self.problem.rows

    @cached_property
    def statistics(self) -> Array:
        """The sufficient statistics of c and of B."""
        rows = self._exact_rows()
        shape = (self.problem.atoms, self.problem.samples)
        counts = sparse.coo_array((rows.weights, (rows.atom, rows.sample)), shape)
        totals = np.bincount(rows.atom, rows.case_weight, shape[0]) @ self.nodes.lagrange
        sums = self.nodes.lagrange.T @ (counts @ self.design)
        return np.concatenate([totals, (self.terms @ sums).T.ravel()])

    def moments(
        self,
        z: Array,
        design: Array,
        sizes: Array,
        log_allowed: Callable[[slice], Array] | None = None,
    ) -> Moments:
        """Over rows of `design`. `log_allowed` confines each row's distribution to some nodes."""
        q = self.terms
        d, size = q.shape
        p = design.shape[1]
        by_column = np.column_stack([z[:size], (self.slope_matrix(z) @ q).T])
        centred = q - (q @ self.nodes.weights / self.nodes.weights.sum())[:, None]
        # Second moments are summed over whichever has fewer pairs: the terms or the columns.
        by_terms = d <= p
        first, second = np.triu_indices(min(d, p))
        powers = np.vstack([centred, centred[first] * centred[second]]) if by_terms else centred

        def of_chunk(part: slice) -> list[Array]:
            # One symmetric product of this block gives nearly all the sums over rows.
            block = np.empty((size + 1 + p + p * d, part.stop - part.start))
            eta, with_constant, expected = np.split(block, [size, size + 1 + p])
            x = with_constant[1:]
            with_constant[0] = 1
            x[:] = design[part].T
            np.matmul(by_column, with_constant, out=eta)
            if log_allowed is not None:
                eta += log_allowed(part)
            probabilities, logs = normalise(eta, 0)
            means, squares = np.split(powers @ probabilities, [d])
            np.multiply(x[:, None], means, out=expected.reshape(p, d, block.shape[1]))
            n = sizes[part]
            if by_terms:
                pairs = (x[:, None] * x).reshape(p * p, len(n)) @ (squares * n).T
            else:
                pairs = (x[first] * x[second] * n) @ probabilities.T
            if not (n == 1).all():
                block *= np.sqrt(n)
            return [logs @ n, block @ block.T, pairs]

        value, products, pairs = sum_over_chunks(of_chunk, len(design), size)
        boundaries = [size, size + 1, size + 1 + p]
        node_node, by_node, of_design, of_expected = np.split(products[:size], boundaries, axis=1)
        blocks = np.empty((p, p, d, d))
        if by_terms:
            pairs = pairs.reshape(p, p, len(first))
            blocks[:, :, first, second] = blocks[:, :, second, first] = pairs
        else:
            blocks[first, second] = blocks[second, first] = pairs[:, None] * centred @ centred.T
        of_squares = blocks.transpose(0, 2, 1, 3).reshape(p * d, p * d)
        node_slope = (of_design[:, :, None] * centred.T[:, None]).reshape(size, p * d)
        return Moments(
            value=value,
            by_node=by_node[:, 0],
            by_slope=(q @ of_design).T.ravel(),
            node_node=np.diag(by_node[:, 0]) - node_node,
            node_slope=node_slope - of_expected,
            slope_slope=of_squares - products[size + 1 + p :, size + 1 + p :],
        )

    def point(self, z: Array, moments: Moments, ridge: Array | None) -> Point:
        size = len(self.nodes)
        weights = self.nodes.weights
        ridge = np.zeros(len(z)) if ridge is None else ridge
        # The level of c has no effect; the outer product fixes it.
        nuisance = moments.node_node + np.outer(weights, weights) / weights.sum()
        curvature = Curvature(
            Dense(nuisance + np.diag(ridge[:size])),
            moments.node_slope,
            moments.slope_slope + np.diag(ridge[size:]),
        )
        gradient = self.statistics - np.concatenate([moments.by_node, moments.by_slope])
        return Point(z, self.statistics @ z - moments.value, gradient, curvature)

    def evaluate(self, z: Array, ridge: Array | None = None) -> Point:
        return self.point(z, self.moments(z, self.design, self.problem.sizes), ridge)

    def on_rows(self, design: Array, sizes: Array) -> Callable[[Array], Point]:
        """`evaluate`, with the normalising constants summed over other rows."""
        moments = partial(self.moments, design=design, sizes=sizes)
        return lambda z: self.point(z, moments(z), None)
