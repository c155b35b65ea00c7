"""Censored responses: a row's likelihood is its sample's mass on the atoms that it allows."""

from functools import cached_property

import numpy as np
from scipy import linalg

from ...blocks import Array
from ..optimize.curvature import DenseCurvature
from ..optimize.newton import LEAST_NOBS, NOISE, TOLERANCE, Point, newton
from ..problem.nodes import Nodes
from ..problem.problem import Problem
from ..table.table import Evaluation
from .quadrature import TableLikelihood

MAX_NODES = 400  # beyond this, neighbouring atoms share a parameter
FLAT = 1e-12  # a curvature, relative to its diagonal, that rounding can turn negative
COMPLETE_SHARES = (0, 1e-4, 1e-3, 1e-2, 0.1, 0.3, 1)  # a step takes the least that is definite


class ObservedCurvature(DenseCurvature):
    """Away from the maximum it can be indefinite, and steps then lean on the complete data's."""

    def __init__(self, observed: Array, complete: Array, size: int) -> None:
        super().__init__(observed, size)
        self.complete = complete

    def ascent(self, gradient: Array, free: Array | None) -> Array:
        size = len(self.cross)
        basis = None if free is None else linalg.block_diag(np.eye(size), free)
        for share in COMPLETE_SHARES:
            matrix = self.matrix + share * (self.complete - self.matrix)
            # The step takes the ridge that the test allows, or it could run down a flat direction.
            matrix += np.diag(FLAT * (np.abs(matrix.diagonal()) + 1))
            confined = matrix if basis is None else basis.T @ matrix @ basis
            if not linalg.lapack.dpotrf(confined)[1]:  # it is positive definite
                break
        return DenseCurvature(matrix, size).ascent(gradient, free)


class Censored(TableLikelihood):
    def __init__(self, problem: Problem) -> None:
        super().__init__(problem, Nodes.bins(problem, MAX_NODES))

    def _curvature(self, evaluation: Evaluation) -> ObservedCurvature:
        _, observed, complete = evaluation
        return ObservedCurvature(observed.shared, complete.shared, self.n_nuisance)

    def on(self, problem: Problem) -> Censored:
        return Censored(problem)

    @cached_property
    def _null_value(self) -> float:
        """The maximum under homogeneity: Kaplan and Meier's or Turnbull's estimate."""
        n = max(self.problem.nobs, LEAST_NOBS)

        def evaluate(z: Array) -> Point:
            return self._point(self._table.evaluate(z))

        start = evaluate(self.start())
        none_free = np.zeros((self.n_slopes, 0))
        found = newton(evaluate, start, tolerance=TOLERANCE * n, noise=NOISE * n, free=none_free)
        return found.point.value

    @property
    def null_loglike(self) -> float:
        """As in the paper, tied observations divide their atom's mass."""
        rows = self.problem.rows.take(self.problem.rows.exact)
        nodes = self.nodes
        ties = np.bincount(rows.atom, rows.weights, self.problem.atoms)
        ties[[0, -1]] = np.where(self.problem.open_ends, 1, ties[[0, -1]])  # a region is no value
        within_node = (nodes.totals / nodes.interpolate(nodes.weights))[rows.atom]
        return float(self._null_value + rows.weights @ np.log(within_node / ties[rows.atom]))
