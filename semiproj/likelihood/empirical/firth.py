"""Firth's penalty: half the log-determinant of the information. It keeps every estimate finite."""

from dataclasses import replace

import numpy as np

from ...blocks import Array, chunks
from ..optimize.curvature import DenseCurvature, solve_symmetric
from ..optimize.fit import Fit
from ..optimize.newton import MAX_ITERATIONS, Point
from ..optimize.solver import Restriction, solve
from .dual import ExponentialDual


class FirthDual(ExponentialDual):
    concave = False

    def evaluate(self, z: Array) -> Point:
        """l + log det(I) / 2. The penalty's gradient is tr(I^-1 dI) / 2, summed atom by atom."""
        problem = self.problem
        plain = super().evaluate(z)
        assert isinstance(plain.curvature, DenseCurvature)
        information = plain.curvature.matrix
        sign, log_determinant = np.linalg.slogdet(information)
        penalty = log_determinant / 2 if sign > 0 else -np.inf

        m = problem.samples
        d = len(problem.terms)
        cov_theta = self.embedding @ solve_symmetric(information, self.embedding.T)
        cov_theta = cov_theta.reshape(m, d, m, d)
        adjustment = np.zeros((m, d))
        leverage = np.empty(problem.atoms)
        for part in chunks(problem.atoms, m * m):
            q = problem.terms[:, part]
            pi = self.probabilities(z, part)
            # At each atom: the variance of each sample's log-weight about their mean under pi.
            cov_eta = np.tensordot(cov_theta, q[:, None] * q, axes=([1, 3], [0, 1]))
            with_mean = np.einsum("kji,ji->ki", cov_eta, pi)
            variance = np.einsum("kki->ki", cov_eta) - 2 * with_mean + (pi * with_mean).sum(0)
            leverage[part] = (pi * variance).sum(0)
            adjustment += pi * (variance - leverage[part]) * problem.totals[part] @ q.T / 2

        # The penalty acts like extra observations, whose curvature stands in for its Hessian.
        augmented = replace(problem, totals=problem.totals * (1 + np.abs(leverage)))
        curvature = ExponentialDual(augmented).evaluate(z).curvature
        gradient = plain.gradient + adjustment.ravel() @ self.embedding
        return Point(z, plain.value + penalty, gradient, curvature)


def firth_maximum(plain: Fit) -> Fit:
    likelihood = FirthDual(plain.problem)
    solution = solve(likelihood, maxiter=5 * MAX_ITERATIONS)
    return replace(plain, likelihood=likelihood, solution=solution)


def at_firth_slopes(plain: Fit, penalised: Fit) -> Fit:
    """The plain likelihood at Firth's slopes, with the constants that normalise the masses."""
    held = solve(plain.likelihood, Restriction.fixed(penalised.slopes), starts=[penalised.z])
    solution = replace(
        penalised.solution,
        point=held.point,
        recession=np.zeros((len(penalised.slopes), 0)),
        free=None,
        covariance=held.point.curvature.covariance(None),
    )
    return replace(plain, solution=solution)
