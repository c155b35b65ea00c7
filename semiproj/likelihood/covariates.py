"""The dual likelihood when nearly every row is a sample of its own, as with a continuous covariate.

The block of the Hessian for the normalising constants is a diagonal less a matrix of low numerical rank, because
the tilt is smooth. One pass sketches that matrix (Nystrom's method), and its exact trace shows that nothing was lost.
"""

from __future__ import annotations

import numpy as np

from ..exceptions import InputError
from .curvature import Curvature, DiagonalLessLowRank
from .exponential import Exponential
from .newton import Point
from .problem import Array, Problem

MAX_RANK = 1024
DENSE_SAMPLES = 64  # up to here the whole Hessian is cheaper than its sketch


def exponential_likelihood(problem: Problem) -> Exponential:
    return Exponential(problem) if problem.saturated or len(problem.sizes) <= DENSE_SAMPLES else ManySamples(problem)


class ManySamples(Exponential):
    def __init__(self, problem: Problem, rank: int = 32) -> None:
        super().__init__(problem)
        self.rank = rank  # grows when a sketch proves too small

    def on(self, problem: Problem) -> ManySamples:
        return ManySamples(problem, self.rank)

    def evaluate(self, z: Array) -> Point:
        while (point := self._evaluate(z)) is None:
            if self.rank >= MAX_RANK:
                raise InputError(
                    "The covariates determine the response almost exactly, which separates the rows and leaves no "
                    "distribution to estimate. Drop the covariate that repeats the response, or model the residuals."
                )
            self.rank *= 2
        return point

    def _evaluate(self, z: Array) -> Point | None:
        design, root_sizes = self.problem.design, np.sqrt(self.problem.sizes)[:, None]
        (m, p), d = design.shape, len(self.problem.terms)
        whole = self.rank >= m
        probe = (np.eye(m) if whole else np.random.default_rng(0).standard_normal((m, self.rank))) / root_sizes
        left = np.hstack([design, probe]).T
        value, score, trace = -self.null_value, np.zeros((m, d)), np.zeros(m)
        sums, outer = np.zeros((m, d * d + self.n_slopes + probe.shape[1])), np.zeros((self.n_slopes, self.n_slopes))
        for q, totals, pi, _, value_part, score_part, _ in self.sweep(self.theta(z), 0):
            value, score = value + value_part, score + score_part
            means = left @ pi
            expected = (means[:p, None] * q[1:]).reshape(self.n_slopes, -1)
            sums += pi @ (np.vstack([(q[:, None] * q).reshape(d * d, -1), expected, means[p:]]) * totals).T
            outer -= expected * totals @ expected.T
            trace += np.square(pi, out=pi) @ totals
        moments, shared, sketch = np.split(sums, [d * d, d * d + self.n_slopes], axis=1)
        moments = moments.reshape(m, d, d)

        values, vectors = np.linalg.eigh(probe.T @ sketch)
        kept = values > 1e-15 * values[-1]
        factor = sketch @ (vectors[:, kept] / np.sqrt(values[kept]))
        trace /= self.problem.sizes
        if not whole and trace.sum() - ((factor / root_sizes) ** 2).sum() > 1e-9 * trace.sum():
            return None

        cross = (design[:, :, None] * moments[:, None, 0, 1:]).reshape(m, -1) - shared
        outer += np.einsum("ki,kj,kab->iajb", design, design, moments[:, 1:, 1:], optimize=True).reshape(outer.shape)
        inner = DiagonalLessLowRank(moments[self.others, 0, 0], factor[self.others])
        return Point(z, value, self.pull_back(score), Curvature(inner, cross[self.others], outer))
