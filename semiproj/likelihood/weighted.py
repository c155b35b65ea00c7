"""The empirical likelihood of a general weight function w(y, theta).

With a free constant in w, the inner parameters are those constants. Without one, they are the Lagrange multipliers
of the paper's Eq. (3), and the likelihood is its profile, a saddle point in (lambda, theta).
"""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
from scipy import linalg, special

from .base import Likelihood, Target
from .curvature import DenseCurvature
from .newton import Point, climb
from .problem import Array, Index, Problem


class LogWeights(NamedTuple):
    """log w at the atoms, and its derivatives in each sample's own slopes. Not finite where w is not positive."""

    value: Array  # samples x atoms
    first: Array  # slopes x atoms
    second: list[Array]  # for each sample but the anchor: slopes x slopes x atoms


class WeightFamily(Protocol):
    def __call__(self, slopes: Array) -> LogWeights: ...

    @property
    def homogeneous(self) -> Array | None: ...


def multipliers(excess: Array, totals: Array, start: Array) -> Array | None:
    """Solve Eq. (3) for lambda, given w - 1; None if no masses meet the constraints."""

    def evaluate(lam: Array) -> Point:
        denominator = 1 + lam @ excess
        inside = denominator.min() > 0
        ratio = excess / denominator if inside else excess
        value = totals @ np.log(denominator) if inside else np.float64(-np.inf)
        return Point(lam, value, ratio @ totals, DenseCurvature(ratio * totals @ ratio.T, len(lam)))

    n = totals.sum()
    found = climb(evaluate, evaluate(start), tolerance=1e-22 * n, noise=1e-13 * n, maxiter=100)
    lam = found.point.z
    return lam if found.decrement < 1e-12 and abs(totals @ (1 / (1 + lam @ excess)) / n - 1) < 1e-6 else None


class Weighted(Likelihood):
    """The anchor is the reference sample, whose w is one. `owner` gives the sample of each slope."""

    def __init__(
        self, problem: Problem, log_weights: WeightFamily, owner: Array, initial: Array, normalize: bool
    ) -> None:
        self.problem, self.log_weights, self.owner, self.initial = problem, log_weights, owner, initial
        self.normalize = normalize
        self.n_slopes = len(owner)
        self.others = np.flatnonzero(np.arange(len(problem.sizes)) != problem.anchor)
        self.counts = problem.counts[..., slice(0, problem.atoms)]
        self.shares = problem.sizes / problem.nobs

    @property
    def homogeneous(self) -> Array | None:
        # Without a free constant, the constraints vanish where w = 1 and lambda is not identified.
        return self.log_weights.homogeneous if self.normalize and self.n_slopes else None

    def on(self, problem: Problem) -> Weighted:
        return Weighted(problem, self.log_weights, self.owner, self.initial, self.normalize)

    def start(self) -> Array:
        inner = self.shares[self.others]
        if not self.normalize:
            return np.concatenate([inner, self._pilot])
        typical = np.median(self.log_weights(self.initial).value[self.others], axis=1)
        return np.concatenate([np.log(inner / self.shares[self.problem.anchor]) - typical, self.initial])

    @cached_property
    def _pilot(self) -> Array:
        """The maximum with lambda held at the samples' shares, if the constraints can be met there.

        It is consistent, and it avoids a trap: where two samples have one w their constraints merge, and the profile
        has a ridge from which Newton's method cannot escape.
        """
        free = Weighted(self.problem, self.log_weights, self.owner, self.initial, True)
        inner, n = np.log(self.shares[self.others] / self.shares[self.problem.anchor]), self.problem.nobs

        def evaluate(slopes: Array) -> Point:
            _, value, gradient, curvature = free.evaluate(np.concatenate([inner, slopes]))
            return Point(slopes, value, gradient[len(inner) :], DenseCurvature(curvature.outer, 0, concave=False))

        slopes = climb(evaluate, evaluate(self.initial), tolerance=1e-8, noise=1e-12 * n, maxiter=50).point.z
        return self.initial if self._with_multipliers(slopes, self.log_weights(slopes).value) is None else slopes

    def regular_at(self, z: Array) -> bool:
        excess = np.expm1(self.log_weights(z[self.n_inner :]).value[self.others].clip(max=30))
        return self.normalize or np.linalg.matrix_rank(excess, tol=1e-7 * np.sqrt(self.problem.atoms)) == len(excess)

    def _mixture(self, z: Array, atoms: Index) -> tuple[Array, Array, Array]:
        """The log denominator, each sample's share of it, and its derivative in the inner parameters."""
        log_w, inner = self.log_weights(z[self.n_inner :]).value[:, atoms], z[: self.n_inner]
        if self.normalize:
            eta = log_w + np.insert(inner, self.problem.anchor, 0)[:, None]
            logs = special.logsumexp(eta, axis=0)
            pi = np.exp(eta - logs)
            return logs, pi, pi[self.others]
        w, lam = np.exp(log_w), np.insert(inner, self.problem.anchor, 1 - inner.sum())
        denominator = lam @ w
        return np.log(denominator), lam[:, None] * w / denominator, (w[self.others] - 1) / denominator

    def _with_multipliers(self, slopes: Array, log_w: Array) -> Array | None:
        if log_w.max() > 300:
            return None
        lam = multipliers(np.expm1(log_w[self.others]), self.problem.totals, self.shares[self.others])
        return None if lam is None else np.concatenate([lam, slopes])

    def evaluate(self, z: Array) -> Point:
        size, totals, everywhere = self.n_inner, self.problem.totals, slice(None)
        log_w, first, second = self.log_weights(z[size:])
        defined = all(np.isfinite(part).all() for part in (log_w, first, *second))
        found = (z if self.normalize else self._with_multipliers(z[size:], log_w)) if defined else None
        if found is None:
            return Point(z, np.float64(-np.inf), np.zeros(len(z)), DenseCurvature(np.eye(len(z)), size))
        z = found
        logs, pi, _ = self._mixture(z, everywhere)
        jacobian = self.denominator_jacobian(z, everywhere)
        value = np.vdot(self.counts, log_w) - totals @ logs
        gradient = np.concatenate([np.zeros(size), np.vecdot(self.counts[self.owner], first)]) - jacobian @ totals

        residual = self.counts - pi * totals
        matrix = -(jacobian * totals) @ jacobian.T
        matrix[size:, size:] += (self.owner[:, None] == self.owner) * ((jacobian[size:] * totals) @ first.T)
        matrix[size:, size:] -= linalg.block_diag(*(s @ residual[k] for k, s in zip(self.others, second, strict=True)))
        through = pi[self.owner] if self.normalize else np.exp(log_w[self.owner] - logs)
        cross = (self.others[:, None] == self.owner) * ((through * first) @ totals)
        matrix[:size, size:] += cross
        matrix[size:, :size] += cross.T
        if self.normalize:
            sizes = self.problem.sizes
            value += sizes[self.others] @ z[:size] - sizes @ np.log(self.shares)
            gradient[:size] += sizes[self.others]
            matrix[:size, :size] += np.diag(pi[self.others] @ totals)
        return Point(z, value, gradient, DenseCurvature(matrix, size, concave=False))

    def log_tilt(self, z: Array, target: Target) -> Array:
        return self.log_weights(z[self.n_inner :]).value[target.sample]

    def log_denominator(self, z: Array) -> Array:
        return self._mixture(z, slice(None))[0]

    def tilt_gradient(self, z: Array, target: Target, atoms: Index, weights: Array) -> Array:
        first = self.log_weights(z[self.n_inner :]).first[:, atoms]
        return (self.owner == target.sample)[:, None] * (first @ weights.T)

    def denominator_jacobian(self, z: Array, atoms: Index) -> Array:
        _, pi, inner = self._mixture(z, atoms)
        return np.concatenate([inner, pi[self.owner] * self.log_weights(z[self.n_inner :]).first[:, atoms]])

    def scores(self, z: Array, sample: Array, atom: Array) -> Array:
        first = self.log_weights(z[self.n_inner :]).first[:, atom]
        own = [(self.others[:, None] == sample) * self.normalize, (self.owner[:, None] == sample) * first]
        return np.concatenate(own) - self.denominator_jacobian(z, atom)
