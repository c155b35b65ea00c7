"""The empirical likelihood of a general weight function w(y, theta).

With a free constant in w, the nuisance parameters are those constants. Without one, they are the
Lagrange multipliers of the paper's Eq. (3), and the likelihood is a saddle in (lambda, theta).
"""

from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
from scipy import linalg, special

from ...blocks import Array, Index
from ..optimize.curvature import DenseCurvature
from ..optimize.likelihood import LinearForm
from ..optimize.newton import NOISE, Point, newton
from ..problem.problem import Problem
from .kinds import DualLikelihood

SOLVED = 1e-12  # the decrement below which the multipliers count as found
MASS_TOLERANCE = 1e-6  # masses that sum farther from one show that no masses meet the constraints
MAX_LOG_WEIGHT = 300  # much beyond this, the square of w overflows
RANK_TOLERANCE = 1e-7  # a combination of the w - 1 with a smaller root mean square is zero


class LogWeights(NamedTuple):
    """log w at the atoms, and its derivatives. They are not finite where w is not positive."""

    value: Array  # samples x atoms
    first: Array  # slopes x atoms
    second: list[Array]  # for each sample but the anchor: its slopes x its slopes x atoms


class WeightFamily(Protocol):
    """The weight functions of all samples. The anchor's is one."""

    @property
    def owner(self) -> Array:
        """The sample of each slope."""

    @property
    def initial(self) -> Array:
        """The slopes from which the fit starts."""

    def log_weights(self, slopes: Array) -> LogWeights: ...

    @property
    def constant_at(self) -> Array | None:
        """The slopes at which every w is constant, if there are any."""


def solve_multipliers(excess: Array, totals: Array, start: Array) -> Array | None:
    """Solve Eq. (3) for lambda; None if no masses meet the constraints.

    It maximises totals @ log(1 + lambda @ excess), where `excess` is w - 1: other samples x atoms.
    """

    def evaluate(lam: Array) -> Point:
        denominator = 1 + lam @ excess
        if denominator.min() > 0:
            ratio = excess / denominator
            value = totals @ np.log(denominator)
        else:
            ratio = excess
            value = np.float64(-np.inf)
        return Point(lam, value, ratio @ totals, DenseCurvature(ratio * totals @ ratio.T, len(lam)))

    n = totals.sum()
    found = newton(evaluate, evaluate(start), tolerance=1e-22 * n, noise=1e-13 * n, maxiter=100)
    lam = found.point.z
    total_mass = totals @ (1 / (1 + lam @ excess)) / n
    return lam if found.decrement < SOLVED and abs(total_mass - 1) < MASS_TOLERANCE else None


class WeightDual(DualLikelihood):
    def __init__(self, problem: Problem, family: WeightFamily, normalize: bool) -> None:
        self.problem = problem
        self.family = family
        self.normalize = normalize
        self.n_nuisance = problem.samples - 1
        self.n_slopes = len(family.owner)
        self._counts = problem.counts[..., slice(0, problem.atoms)]
        self._shares = problem.sizes / problem.nobs

    @property
    def null_slopes(self) -> Array | None:
        # Without a free constant, the constraints vanish at w = 1 and lambda is not identified.
        return self.family.constant_at if self.normalize and self.n_slopes else None

    def on(self, problem: Problem) -> WeightDual:
        return WeightDual(problem, self.family, self.normalize)

    def _log_weights(self, z: Array) -> LogWeights:
        return self.family.log_weights(z[self.n_nuisance :])

    @property
    def _log_odds(self) -> Array:
        return np.log(self._shares[self.problem.others] / self._shares[self.problem.anchor])

    def start(self) -> Array:
        others = self.problem.others
        if not self.normalize:
            return np.concatenate([self._shares[others], self._pilot])
        typical = np.median(self.family.log_weights(self.family.initial).value[others], axis=1)
        return np.concatenate([self._log_odds - typical, self.family.initial])

    @cached_property
    def _pilot(self) -> Array:
        """The maximum with lambda held at the samples' shares, if the constraints can be met there.

        It is consistent, and it avoids a trap: where two samples have one w their constraints
        merge, and the profile has a ridge from which Newton's method cannot escape.
        """
        normalised = WeightDual(self.problem, self.family, normalize=True)
        initial = self.family.initial

        def evaluate(slopes: Array) -> Point:
            point = normalised.evaluate(np.concatenate([self._log_odds, slopes]))
            curvature = DenseCurvature(point.curvature.slopes, 0, concave=False)
            return Point(slopes, point.value, point.gradient[self.n_nuisance :], curvature)

        noise = NOISE * self.problem.nobs
        found = newton(evaluate, evaluate(initial), tolerance=1e-8, noise=noise, maxiter=50)
        feasible = self._with_multipliers(found.point.z) is not None
        return found.point.z if feasible else initial

    def regular_at(self, z: Array) -> bool:
        excess = np.expm1(self._log_weights(z).value[self.problem.others].clip(max=30))
        rank = np.linalg.matrix_rank(excess, tol=RANK_TOLERANCE * np.sqrt(self.problem.atoms))
        return self.normalize or rank == len(excess)

    def multipliers(self, z: Array) -> Array:
        if self.normalize:
            return self._shares
        lam = z[: self.n_nuisance]
        return np.insert(lam, self.problem.anchor, 1 - lam.sum())

    def _denominator(self, z: Array, atoms: Index) -> tuple[Array, Array, Array]:
        """Its log, each sample's share of it, and the log's gradient in the nuisance parameters."""
        others = self.problem.others
        log_w = self._log_weights(z).value[:, atoms]
        if self.normalize:
            eta = log_w + np.insert(z[: self.n_nuisance], self.problem.anchor, 0)[:, None]
            logs = special.logsumexp(eta, axis=0)
            pi = np.exp(eta - logs)
            return logs, pi, pi[others]
        w = np.exp(log_w)
        lam = self.multipliers(z)
        denominator = lam @ w
        return np.log(denominator), lam[:, None] * w / denominator, (w[others] - 1) / denominator

    def _with_multipliers(self, slopes: Array) -> Array | None:
        """z = (lambda, slopes), with lambda solved for; None if there is no solution."""
        others = self.problem.others
        log_w = self.family.log_weights(slopes).value
        if log_w.max() > MAX_LOG_WEIGHT:
            return None
        lam = solve_multipliers(np.expm1(log_w[others]), self.problem.totals, self._shares[others])
        return None if lam is None else np.concatenate([lam, slopes])

    def evaluate(self, z: Array) -> Point:
        """The paper's Eq. (2) at z, or minus infinity where no masses meet its constraints."""
        size = self.n_nuisance
        log_w, first, second = self._log_weights(z)
        feasible = None
        if all(np.isfinite(part).all() for part in (log_w, first, *second)):
            feasible = z if self.normalize else self._with_multipliers(z[size:])
        if feasible is None:
            identity = DenseCurvature(np.eye(len(z)), size)
            return Point(z, np.float64(-np.inf), np.zeros(len(z)), identity)
        z = feasible
        totals = self.problem.totals
        others = self.problem.others
        owner = self.family.owner
        logs, pi, _ = self._denominator(z, slice(None))
        jacobian = self.denominator_jacobian(z, slice(None))

        # Eq. (2), with the masses of Eq. (3).
        value = np.vdot(self._counts, log_w) - totals @ logs
        gradient = -jacobian @ totals
        gradient[size:] += np.vecdot(self._counts[owner], first)

        residual = self._counts - pi * totals
        bending = [each @ residual[k] for k, each in zip(others, second, strict=True)]
        matrix = -(jacobian * totals) @ jacobian.T
        matrix[size:, size:] += (owner[:, None] == owner) * (jacobian[size:] * totals @ first.T)
        matrix[size:, size:] -= linalg.block_diag(*bending)
        by_nuisance = pi[owner] if self.normalize else np.exp(log_w[owner] - logs)
        cross = (others[:, None] == owner) * (by_nuisance * first @ totals)
        matrix[:size, size:] += cross
        matrix[size:, :size] += cross.T
        if self.normalize:  # the constants are part of the weights
            sizes = self.problem.sizes
            value += sizes[others] @ z[:size] - sizes @ np.log(self._shares)
            gradient[:size] += sizes[others]
            matrix[:size, :size] += np.diag(pi[others] @ totals)
        return Point(z, value, gradient, DenseCurvature(matrix, size, concave=False))

    def log_tilt(self, z: Array, design_rows: Array, atoms: Index) -> Array:
        # The design's rows are indicators of the samples, and the anchor's log w is zero.
        return design_rows @ self._log_weights(z).value[:, atoms][self.problem.others]

    def log_denominator(self, z: Array) -> Array:
        return self._denominator(z, slice(None))[0]

    def log_normalisers(self, z: Array) -> Array:
        return super().log_normalisers(z) if self.normalize else np.zeros(self.problem.samples)

    def tilt_gradient(self, z: Array, design_rows: Array, atoms: Index, weights: Array) -> Array:
        owns = design_rows @ (self.problem.others[:, None] == self.family.owner)
        return np.einsum("rs,rqs->sq", owns, weights @ self._log_weights(z).first[:, atoms].T)

    def denominator_jacobian(self, z: Array, atoms: Index) -> Array:
        _, pi, by_nuisance = self._denominator(z, atoms)
        by_slopes = pi[self.family.owner] * self._log_weights(z).first[:, atoms]
        return np.concatenate([by_nuisance, by_slopes])

    def scores(self, z: Array, sample: Array, atom: Array) -> Array:
        by_nuisance = (self.problem.others[:, None] == sample) * self.normalize
        by_slopes = (self.family.owner[:, None] == sample) * self._log_weights(z).first[:, atom]
        return np.concatenate([by_nuisance, by_slopes]) - self.denominator_jacobian(z, atom)

    def linear_form(self, z: Array) -> LinearForm:
        """Each sample's terms are the derivatives of its own log w."""
        log_w, first, _ = self._log_weights(z)
        owner = self.family.owner
        own = np.full((self.problem.samples, np.bincount(owner).max(initial=0)), -1)
        for sample in self.problem.others:
            positions = np.flatnonzero(owner == sample)
            own[sample, : len(positions)] = positions
        return LinearForm(np.eye(len(own)), log_w, first, own)
