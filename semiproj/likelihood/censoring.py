"""Censored responses: a row's likelihood is its sample's mass on the atoms that it allows.

The derivatives are those of the complete data, less the same moments of each censored row's
distribution within its interval. So the curvature is the observed information (Louis's formula).
"""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy import linalg

from ..blocks import Array
from .curvature import Curvature, DenseCurvature
from .newton import Point, newton
from .nodes import Nodes
from .problem import Problem, Rows
from .quadrature import TableLikelihood
from .table import Moments, RegressionTable

MAX_NODES = 400  # beyond this, neighbouring atoms share a parameter


class ObservedCurvature(DenseCurvature):
    """Away from the maximum it can be indefinite, and steps then lean on the complete data's."""

    def __init__(self, observed: Array, complete: Array, size: int) -> None:
        super().__init__(observed, size)
        self.complete = complete

    def ascent(self, gradient: Array, free: Array | None) -> Array:
        size = len(self.cross)
        basis = None if free is None else linalg.block_diag(np.eye(size), free)
        for share in (0, 1e-4, 1e-3, 1e-2, 0.1, 0.3, 1):
            matrix = self.matrix + share * (self.complete - self.matrix)
            confined = matrix if basis is None else basis.T @ matrix @ basis
            ridge = np.diag(1e-12 * (np.abs(confined.diagonal()) + 1))
            if not linalg.lapack.dpotrf(confined + ridge)[1]:  # it is positive definite
                break
        return DenseCurvature(matrix, size).ascent(gradient, free)


def _as_matrix(curvature: Curvature) -> Array:
    nuisance = curvature.nuisance.matrix  # type: ignore[attr-defined]
    return np.block([[nuisance, curvature.cross], [curvature.cross.T, curvature.slopes]])


class CensoredTable(RegressionTable):
    """The nodes are bins of sorted atoms. Within a bin, masses keep their pooled proportions."""

    def _exact_rows(self) -> Rows:
        rows = self.problem.rows
        return rows.take(np.flatnonzero(rows.exact))

    def _cells(self, rows: Rows) -> Array:
        atoms = self.problem.atoms
        return (rows.sample * atoms + rows.atom) * atoms + rows.first

    @cached_property
    def _censored(self) -> Rows:
        """The distinct censored rows, with their total weights."""
        rows = self.problem.rows
        rows = rows.take(np.flatnonzero(~rows.exact))
        _, representative, cell = np.unique(self._cells(rows), True, True)
        some = rows.take(representative)
        return Rows(some.sample, some.atom, np.bincount(cell, rows.weights), first=some.first)

    @cached_property
    def _cumulative(self) -> tuple[Array, Array]:
        """The pooled weight below each atom, and below each node."""
        below = np.append(0, self.problem.totals.cumsum())
        starts = self.nodes.lagrange.indices.searchsorted(np.arange(len(self.nodes) + 1))
        return below, below[starts]

    def _allowed(self, rows: Rows) -> Array:
        """Nodes x rows: the share of each node that each row allows."""
        below, edges = self._cumulative
        low = np.maximum(edges[:-1, None], below[rows.first])
        high = np.minimum(edges[1:, None], below[rows.atom + 1])
        return np.maximum(high - low, 0) / np.diff(edges)[:, None]

    def _observed(self, rows: Rows, probabilities: Array) -> Array:
        within = self._allowed(rows).T * probabilities
        return within / within.sum(1, keepdims=True)

    def evaluate(self, z: Array, ridge: Array | None = None) -> Point:
        censored = self._censored

        def log_allowed(part: slice) -> Array:
            allowed = self._allowed(censored.take(part))
            return np.log(allowed, out=np.full(allowed.shape, -np.inf), where=allowed > 0)

        complete = self.moments(z, self.design, self.problem.sizes)
        observed = complete
        if len(censored):
            missing = self.moments(z, self.design[censored.sample], censored.weights, log_allowed)
            observed = Moments(*(a - b for a, b in zip(complete, missing, strict=True)))
        point = self.point(z, observed, ridge)
        curvature = ObservedCurvature(
            _as_matrix(point.curvature),
            _as_matrix(self.point(z, complete, ridge).curvature),
            len(self.nodes),
        )
        return point._replace(curvature=curvature)


class Censored(TableLikelihood):
    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.nodes = Nodes.bins(problem, MAX_NODES)
        self.n_nuisance = len(self.nodes)

    @cached_property
    def table(self) -> CensoredTable:
        return CensoredTable(self.problem, self.nodes, self.nodes.project(self.problem.terms[1:]))

    def on(self, problem: Problem) -> Censored:
        return Censored(problem)

    @cached_property
    def _pooled(self) -> Point:
        """The maximum under homogeneity: Kaplan and Meier's or Turnbull's estimate."""
        n = max(self.problem.nobs, 100)
        evaluate = self.table.evaluate
        start = evaluate(self.start())
        none_free = np.zeros((self.n_slopes, 0))
        return newton(evaluate, start, tolerance=1e-14 * n, noise=1e-12 * n, free=none_free).point

    @property
    def _null_value(self) -> float:
        return self._pooled.value

    @property
    def null_loglike(self) -> float:
        """As in the paper, tied observations divide their atom's mass."""
        rows = self.table._exact_rows()
        nodes = self.table.nodes
        ties = np.bincount(rows.atom, rows.weights, self.problem.atoms)
        ties[[0, -1]] = np.where(self.problem.open_ends, 1, ties[[0, -1]])  # a region is no value
        within_node = (nodes.totals / nodes.interpolate(nodes.weights))[rows.atom]
        return float(self._null_value + rows.weights @ np.log(within_node / ties[rows.atom]))
