"""Firth's penalty, half the log-determinant of the dual's information, which keeps every estimate finite."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from .curvature import DenseCurvature, solve_symmetric
from .exponential import Exponential
from .newton import Point
from .problem import Array, chunks


class Penalised(Exponential):
    concave = False

    def evaluate(self, z: Array) -> Point:
        plain, problem = super().evaluate(z), self.problem
        assert isinstance(plain.curvature, DenseCurvature)
        sign, log_determinant = np.linalg.slogdet(plain.curvature.matrix)
        m, d = len(problem.sizes), len(problem.terms)
        covariance = (self.embedding @ solve_symmetric(plain.curvature.matrix, self.embedding.T)).reshape(m, d, m, d)
        adjustment, leverage = np.zeros((m, d)), np.empty(problem.atoms)
        for chunk in chunks(problem.atoms, m * m):
            q, pi = problem.terms[:, chunk], self.probabilities(z, chunk)
            between = np.tensordot(covariance, q[:, None] * q, axes=([1, 3], [0, 1]))
            pulled = np.einsum("kji,ji->ki", between, pi)
            spread = pi * (np.einsum("kki->ki", between) - 2 * pulled + (pi * pulled).sum(0))
            leverage[chunk] = spread.sum(0)
            adjustment += (spread - pi * leverage[chunk]) * problem.totals[chunk] @ q.T / 2
        # The penalty acts like extra observations at each atom; their curvature stands in for its Hessian.
        augmented = Exponential(replace(problem, totals=problem.totals * (1 + np.abs(leverage))))
        value = plain.value + (log_determinant / 2 if sign > 0 else -np.inf)
        return Point(z, value, plain.gradient + adjustment.ravel() @ self.embedding, augmented.evaluate(z).curvature)
