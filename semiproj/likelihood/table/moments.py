"""Sums over rows of the log normaliser and its derivatives.

In a log-linear model the gradient of a row's log normaliser is the mean of the statistics x u under
the row's distribution, and its Hessian is their covariance. Rows are taken in chunks, so time is
linear in their number and memory does not grow with it.
"""

from collections.abc import Callable, Sequence
from itertools import combinations_with_replacement, pairwise
from typing import NamedTuple

import numpy as np

from ...arrays import distinct_pairs, normalise, pairs, triple
from ...blocks import Array, chunks, sum_in_parallel
from .terms import Columns, Term, Terms


class Cells(NamedTuple):
    """Weighted rows, with each level's together. Censoring confines a row to some of the nodes."""

    x: Columns
    weights: Array
    log_allowed: Callable[[slice], Array] | None = None  # for a run of the rows: nodes x rows

    def log_weights(self, terms: Terms, z: Array, part: slice) -> Array:
        """Nodes x a run of the rows."""
        eta = terms.log_weights(z, self.x.take(part))
        if self.log_allowed is not None:
            eta += self.log_allowed(part)
        return eta


class Moments(NamedTuple):
    """A value, its gradient, and a symmetric matrix in which no two levels meet."""

    value: Array
    gradient: Array
    shared: Array  # shared x shared
    cross: Array  # levels x width x shared
    own: Array  # levels x width x width

    def times(self, right: Array) -> Array:
        """The matrix times parameters x columns."""
        shared, own = np.split(right, [len(self.shared)])
        cross = self.cross.reshape(len(own), len(shared))
        by_level = self.own @ own.reshape(*self.own.shape[:2], right.shape[1])
        top = self.shared @ shared + cross.T @ own
        return np.vstack([top, cross @ shared + by_level.reshape(own.shape)])

    def moved(self, step: Array) -> Moments:
        """A step further on the quadratic whose Hessian is minus the matrix."""
        curved = self.times(step[:, None])[:, 0]
        value = self.value + step @ (self.gradient - curved / 2)
        return self._replace(value=value, gradient=self.gradient - curved)


class Chunk(NamedTuple):
    """Some rows under their fitted distributions."""

    x: Columns
    weights: Array
    probabilities: Array  # nodes x rows
    means: Array  # functions x rows


class Levels:
    """The runs of one level in a chunk, with each level's functions centred on its fitted mean.

    Centring changes no covariance, and keeps its digits where a level lies far from the rest.
    """

    def __init__(self, terms: Terms, level: Array, chunk: Chunk) -> None:
        _, weights, probabilities, of_functions = chunk
        is_new = level[1:] != level[:-1]
        starts = np.flatnonzero(np.append(True, is_new))
        self._runs = [slice(*ends) for ends in pairwise([*starts.tolist(), len(level)])]
        lengths = [run.stop - run.start for run in self._runs]
        self.present = level[starts]
        self.fitted = np.add.reduceat(probabilities * weights, starts, axis=1).T  # levels x nodes
        means = of_functions[terms.own[level].T, np.arange(len(level))]
        sizes = np.add.reduceat(np.abs(weights), starts) + 1e-300
        centres = np.add.reduceat(means * np.abs(weights), starts, axis=1) / sizes
        self.functions = terms.functions[terms.own[self.present]] - centres.T[:, :, None]
        self.means = means - centres.repeat(lengths, axis=1)

    def products(self, first: Array, second: Array) -> Array:
        """For each level, first @ second.T over its rows."""
        return np.array([first[:, run] @ second[:, run].T for run in self._runs])


def _term_covariance(terms: Terms, first: Term, second: Term, chunk: Chunk) -> Array:
    """Between two terms' statistics x u: the weighted sum over rows of x1 x2' Cov(u1, u2)."""
    x, weights, probabilities, means = chunk
    x1, x2 = x.dense[first.columns] * weights, x.dense[second.columns]
    u1, u2 = terms.functions[first.functions], terms.functions[second.functions]
    means1, means2 = means[first.functions], means[second.functions]
    sides = len(x1), len(x2), len(u1), len(u2)
    shape = len(x1) * len(u1), len(x2) * len(u2)

    # The sum runs over rows and nodes. The side with fewer pairs is summed out first.
    # Either way it comes as x1 by x2 by u1 by u2, and is laid out as (x1 u1) by (x2 u2).
    if len(x1) * len(x2) < len(u1) * len(u2):
        products = triple(pairs(x1, x2) @ probabilities.T, u1, u2)
        products = products.reshape(sides).swapaxes(1, 2).reshape(shape)
        return products - pairs(x1, means1) @ pairs(x2, means2).T
    # Within one term, (u, v) and (v, u) have the same covariance, which is summed once.
    left, right, pair = distinct_pairs(len(u1), len(u2), first is second)
    by_row = u1[left] * u2[right] @ probabilities - means1[left] * means2[right]
    return triple(x1, x2, by_row)[..., pair].swapaxes(1, 2).reshape(shape)


def _level_covariances(terms: Terms, levels: Levels, chunk: Chunk) -> tuple[Array, Array]:
    """The chunk's part of `Moments.cross` and `Moments.own`, for the levels that are present."""
    x, weights, probabilities, of_functions = chunk
    means = np.vstack([probabilities[: terms.baseline], terms.row_statistics(x, of_functions)])
    weighted = levels.functions * levels.fitted[:, None]
    weighted_means = levels.means * weights
    own = weighted @ levels.functions.mT - levels.products(weighted_means, levels.means)
    cross = -levels.products(weighted_means, means)
    cross[..., : terms.baseline] += weighted[..., : terms.baseline]
    by_column = levels.products(x.dense * weights, probabilities)  # levels x columns x nodes
    for term, span in zip(terms.shared, terms.spans, strict=True):
        by_node = levels.functions[:, :, None] * by_column[:, None, term.columns]
        block = by_node.reshape(-1, len(probabilities)) @ terms.functions[term.functions].T
        cross[..., span] += block.reshape(*own.shape[:2], span.stop - span.start)
    return cross, own


def row_chunks(terms: Terms, count: int) -> list[slice]:
    return chunks(count, terms.functions.shape[1] + len(terms.index.columns) // 2, least=512)


def total_log_normaliser(terms: Terms, z: Array, cells: Cells) -> Array:
    """The value of `moments` alone, at a small part of the cost."""

    def work(parts: Sequence[slice]) -> list[Array]:
        total = np.zeros(())
        for part in parts:
            total += normalise(cells.log_weights(terms, z, part), 0)[1] @ cells.weights[part]
        return [total]

    return sum_in_parallel(work, row_chunks(terms, len(cells.weights)))[0]


def moments(terms: Terms, z: Array, cells: Cells) -> Moments:
    """sum_i weight_i log normaliser_i over the cells, with its gradient and Hessian in z."""
    nodes = terms.functions.shape[1]
    size = terms.baseline
    placed = list(zip(terms.shared, terms.spans, strict=True))

    def work(parts: Sequence[slice]) -> list[Array]:
        value = np.zeros(())
        by_node = np.zeros(nodes)
        by_column = np.zeros((len(cells.x.dense), nodes))
        by_level = np.zeros((len(terms.own), nodes))
        shared = np.zeros((terms.n_shared, terms.n_shared))
        cross = np.zeros((*terms.own.shape, terms.n_shared))
        own = np.zeros((*terms.own.shape, terms.own.shape[1]))
        for part in parts:
            x = cells.x.take(part)
            weights = cells.weights[part]
            probabilities, logs = normalise(cells.log_weights(terms, z, part), 0)
            value += logs @ weights
            by_node += probabilities @ weights
            by_column += x.dense * weights @ probabilities.T
            chunk = Chunk(x, weights, probabilities, terms.functions @ probabilities)
            for level in x.level:  # once if a factor has blocks, and else not at all
                levels = Levels(terms, level, chunk)
                blocks = _level_covariances(terms, levels, chunk)
                by_level[levels.present] += levels.fitted
                cross[levels.present] += blocks[0]
                own[levels.present] += blocks[1]
            for (first, rows), (second, columns) in combinations_with_replacement(placed, 2):
                shared[rows, columns] += _term_covariance(terms, first, second, chunk)

            # Covariance = E[s s'] - E[s] E[s]'. The baseline's statistics indicate the nodes.
            root = np.sqrt(weights)
            of_baseline = probabilities[:size]
            of_baseline *= root
            of_terms = terms.row_statistics(x, chunk.means * root)
            shared[:size, :size] -= of_baseline @ of_baseline.T
            shared[:size, size:] -= of_baseline @ of_terms.T
        return [value, by_node, by_column, by_level, shared, cross, own]

    totals = sum_in_parallel(work, row_chunks(terms, len(cells.weights)))
    value, by_node, by_column, by_level, shared, cross, own = totals
    # The baseline's part of E[s s'] needs only the margins.
    shared[:size, :size] += np.diag(by_node[:size])
    shared[:size, size:] += terms.node_statistics(by_column)[:, :size].T
    shared = np.where(np.tri(len(shared), dtype=bool), shared.T, shared)  # from its upper half
    return Moments(value, terms.statistics(by_node, by_column, by_level), shared, cross, own)


def mean_gradient(terms: Terms, z: Array, cells: Cells, features: Array) -> Array:
    """Parameters x features: the derivative of the features' means in a mixture of the cells.

    It is their covariance with the statistics, within rows.
    """
    size = terms.baseline

    def work(parts: Sequence[slice]) -> list[Array]:
        gradient = np.zeros((len(terms), len(features)))
        of_baseline, of_terms, _ = np.split(gradient, [size, terms.n_shared])
        for part in parts:
            x = cells.x.take(part)
            weights = cells.weights[part]
            probabilities = normalise(terms.log_weights(z, x), 0)[0]
            means = features @ probabilities * weights
            of_baseline += (probabilities @ weights * features).T[:size]
            of_baseline -= probabilities[:size] @ means.T
            of_terms += terms.node_statistics(x.dense * weights @ probabilities.T) @ features.T
            of_functions = terms.functions @ probabilities
            of_terms -= terms.row_statistics(x, of_functions) @ means.T
            for level, share in zip(x.level, x.share, strict=True):
                chunk = Chunk(x, weights * share, probabilities, of_functions)
                levels = Levels(terms, level, chunk)
                products = levels.functions * levels.fitted[:, None] @ features.T
                products -= levels.products(levels.means * share, means)
                np.add.at(terms.own_part(gradient), levels.present, products)
        return [gradient]

    return sum_in_parallel(work, row_chunks(terms, len(cells.weights)))[0]
