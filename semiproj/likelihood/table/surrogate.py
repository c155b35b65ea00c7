"""A cheap stand-in for a table of many rows, for when a few of them spoil Newton's step.

A row whose distribution is narrow has no curvature for the nodes far from it. Newton's step may
then move all its mass to one of those, and must be cut to a sliver for that one row's sake. The
surrogate takes such rows exactly, and the rest by their quadratic approximation. Climbing it costs
no pass over the table.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...arrays import normalise
from ...blocks import Array, in_parallel
from .moments import Cells, Moments, moments, row_chunks, total_log_normaliser
from .table import Evaluation, Table


def misjudged(table: Table, z: Array, step: Array) -> Array:
    """For each cell, how far the step raises its log normaliser beyond the quadratic's forecast."""
    terms, cells = table.terms, table.cells

    def work(parts: Sequence[slice]) -> Array:
        errors = []
        for part in parts:
            before, after = (cells.log_weights(terms, at, part) for at in (z, z + step))
            move = after - before
            probabilities, logs = normalise(before, 0)
            mean = np.vecdot(probabilities, move, axis=0)
            variance = np.vecdot(probabilities, (move - mean) ** 2, axis=0)
            errors.append(normalise(after, 0)[1] - logs - mean - variance / 2)
        return np.concatenate(errors)

    parts = row_chunks(terms, len(cells.weights))
    return cells.weights * np.concatenate(list(in_parallel(work, parts)))


@dataclass(frozen=True, eq=False)
class Surrogate(Table):
    """Its `cells` are taken exactly. `rest` is all else in the log-likelihood, expanded about z."""

    rest: Evaluation | None = None

    @classmethod
    def of(cls, table: Table, at: Evaluation, exact: Array) -> Surrogate:
        """`exact` holds the sorted positions of some of the table's cells."""
        cells = Cells(table.cells.x.take(exact), table.cells.weights[exact])
        own = moments(table.terms, at.z, cells)
        value, gradient, *matrix = at.observed
        matrix = [whole - part for whole, part in zip(matrix, own[2:], strict=True)]
        rest = Moments(value + own.value, gradient + own.gradient, *matrix)
        return cls(table.terms, table.statistics, cells, None, Evaluation(at.z, rest, rest))

    def _quadratic(self, z: Array) -> Moments:
        assert self.rest is not None
        return self.rest.observed.moved(z - self.rest.z)

    def value(self, z: Array) -> Array:
        return self._quadratic(z).value - total_log_normaliser(self.terms, z, self.cells)

    def evaluate(self, z: Array) -> Evaluation:
        rest, own = self._quadratic(z), moments(self.terms, z, self.cells)
        matrix = map(np.add, rest[2:], own[2:], strict=True)
        total = Moments(rest.value - own.value, rest.gradient - own.gradient, *matrix)
        return Evaluation(z, total, total)
