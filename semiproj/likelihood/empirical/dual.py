"""The dual empirical likelihood of an exponential tilt.

It is a multinomial logit of sample on the tilt's terms q = (1, h):

    sum_i theta_g(i)'q(t_i) - sum_i log sum_k exp(theta_k'q(t_i))

where pi_k(t), the softmax of theta_k'q(t), is the chance that a value t comes from sample k. The
nuisance parameters are the constants of all samples but the anchor.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
from scipy import linalg

from ...arrays import distinct_pairs, normalise, softmax
from ...blocks import CACHE, Array, Index, chunks, in_parallel, sum_in_parallel
from ..optimize.curvature import Curvature, DenseCurvature, RootCurvature, solve_symmetric
from ..optimize.newton import Point, newton
from ..optimize.separation import VANISHED
from ..optimize.solver import rounding_noise, solve
from ..problem.binning import BINS, Aggregate, aggregate, binned
from ..problem.problem import Problem
from . import bartlett
from .kinds import DualLikelihood, LogLinear

FEW_SAMPLES = 8  # up to here the Hessian is summed over pairs of samples
MAX_WORK = 1e9  # operations spent on an exact Bartlett factor, and half those on a QR root
MAX_CELLS = 1e6  # samples x atoms for an exact Bartlett factor, which holds each cell's score
PLAIN_REACH = 100  # terms beyond this mark an outlier, and the discriminant is then not used
COARSE_STEPS = 40  # spent on a start from binned data
REPLICATE_TOLERANCE = 1e-4  # on the decrement: loose, as the last step and its gain are added
REPLICATE_STEPS = 1, 5  # for all replicates, and then for the slow few, which must not hold them up
BETWEEN_LEFT = 0.1  # of the spread between samples, which keeps a separated discriminant finite


def _residuals(pi: Array, sample: Array) -> Array:
    """For each column: the indicator of its sample, less pi."""
    residuals = -pi
    residuals[sample, np.arange(len(sample))] += 1
    return residuals


def _pair_products(q: Array, pi: Array, expected: Array, scratch: Array) -> Array:
    """For each pair of samples, the sum over atoms of total * pi * pi * q q'."""
    samples, width = pi.shape[-2:]
    start = 0
    for k in range(1, samples):
        stop = start + samples - k
        np.multiply(expected[..., k - 1 : k, :], pi[..., k:, :], out=scratch[..., start:stop, :])
        start = stop
    first, second, both_ways = distinct_pairs(len(q), len(q), True)
    return (scratch.reshape(-1, width) @ (q[first] * q[second]).T)[:, both_ways.ravel()]


class ExponentialDual(LogLinear, DualLikelihood):
    """For a modest number of samples, with a dense Hessian. Replicates may be stacked."""

    def __init__(self, problem: Problem, floor: float = 0.0) -> None:
        super().__init__(problem)
        self.floor = floor  # probabilities below this count as zero
        self.n_nuisance = problem.samples - 1
        self._by_pairs = problem.samples <= FEW_SAMPLES

    def on(self, problem: Problem) -> ExponentialDual:
        return type(self)(problem)

    def start(self) -> Array:
        problem = self.problem
        constants = np.log(problem.sizes[problem.others] / problem.sizes[problem.anchor])
        return np.concatenate([constants, self.null_slopes])

    def theta(self, z: Array) -> Array:
        """Each sample's coefficients of q. The constant's includes the log of the sample's size."""
        problem = self.problem
        theta = np.zeros((*z.shape[:-1], problem.samples, len(problem.terms)))
        theta[..., problem.others, 0] = z[..., : self.n_nuisance]
        theta[..., 1:] = problem.design @ self.slope_matrix(z)
        return theta

    @cached_property
    def embedding(self) -> Array:
        """The matrix from z to theta laid out flat."""
        problem = self.problem
        m = problem.samples
        d = len(problem.terms) - 1
        matrix = np.zeros((m, 1 + d, self.n_nuisance + self.n_slopes))
        matrix[problem.others, 0, np.arange(self.n_nuisance)] = 1
        for term in range(d):
            matrix[:, 1 + term, self.n_nuisance + term :: d] = problem.design
        return matrix.reshape(m * (1 + d), -1)

    def probabilities(self, z: Array, atoms: Index) -> Array:
        """pi: samples x atoms."""
        return normalise(self.theta(z) @ self.problem.terms[:, atoms], -2)[0]

    def _surviving_probabilities(self, z: Array, atoms: Index, floor: float) -> Array:
        """pi in the limit of a separated fit, where those below `floor` have vanished."""
        pi = self.probabilities(z, atoms)
        pi[pi < floor] = 0
        return pi / pi.sum(0)

    # The value and its derivatives

    @cached_property
    def _scratch_rows(self) -> int:
        m = self.problem.samples
        return m * (m - 1) // 2 if self._by_pairs else m * len(self.problem.terms)

    def _sums(self, theta: Array, parts: Sequence[slice]) -> list[Array]:
        """The value, the score in theta and the Hessian's products, over some chunks of atoms."""
        problem = self.problem
        *stack, m, _ = theta.shape
        # The chunks reuse one block of memory, since fresh memory costs more than the sums.
        widest = math.prod(stack) * (parts[0].stop - parts[0].start)
        memory = np.empty(widest * (2 * m + max(m, self._scratch_rows)))
        value = score = products = np.zeros(())
        for part in parts:
            q = problem.terms[:, part]
            totals = problem.totals[..., part]
            counts = problem.counts[..., part]
            columns = math.prod(stack) * q.shape[1]
            eta, pi, residual = memory[: 3 * m * columns].reshape(3, *stack, m, -1)

            denominator = softmax(np.matmul(theta, q, out=eta), -2, pi)[2][..., 0, :]
            if self.floor:
                pi[pi < self.floor] = 0
            value = value + np.vecdot(counts.reshape(*stack, -1), eta.reshape(*stack, -1))
            value = value - np.vecdot(totals, np.log(denominator, out=denominator))
            expected = np.multiply(pi, totals[..., None, :], out=eta)
            np.subtract(counts, expected, out=residual)
            score = score + np.vecdot(residual[..., None, :], q)

            scratch = memory[2 * m * columns : (2 * m + self._scratch_rows) * columns]
            scratch = scratch.reshape(*stack, self._scratch_rows, q.shape[1])
            if self._by_pairs:
                products = products + _pair_products(q, pi, expected, scratch)
            else:  # the same sums as blocks of one symmetric product: faster for many samples
                scaled = q * np.sqrt(totals)[..., None, :]
                by_sample = scratch.reshape(*stack, m, *q.shape)
                np.multiply(pi[..., None, :], scaled[..., None, :, :], out=by_sample)
                products = products + scratch @ scratch.mT
        return [value, score, products]

    @cached_property
    def _pair_differences(self) -> Array:
        """Pairs of samples x terms x parameters: the derivative of the difference of thetas."""
        blocks = self.embedding.reshape(self.problem.samples, len(self.problem.terms), -1)
        return np.concatenate([blocks[k] - blocks[k + 1 :] for k in range(len(blocks))])

    def _information(self, products: Array, stack: tuple[int, ...]) -> Array:
        """Minus the Hessian in z, built from products of two samples' probabilities.

        The usual pi (1 - pi) would lose the curvature at an outlier, where pi is close to one.
        """
        m = self.problem.samples
        d = len(self.problem.terms)
        if self._by_pairs:
            differences = self._pair_differences
            shape = (len(differences) * d, differences.shape[-1])
            weighted = products.reshape(*stack, len(differences), d, d) @ differences
            return differences.reshape(shape).T @ weighted.reshape(*stack, *shape)
        blocks = products.reshape(*stack, m, d, m, d)
        diagonal = np.einsum("...kakb->...kab", blocks)
        diagonal[...] = 0
        diagonal[...] = -blocks.sum(-2)
        if self.problem.saturated:  # the embedding only picks entries
            picked = (np.arange(m * d) @ self.embedding).astype(int)
            return -products.take(picked, -1).take(picked, -2)
        return -self.embedding.T @ products @ self.embedding

    def evaluate(self, z: Array) -> Point:
        problem = self.problem
        stack = z.shape[:-1]
        theta = (z @ self.embedding.T).reshape(*stack, problem.samples, len(problem.terms))
        if not stack and (table := self._aggregate) and table.resolves(theta):
            # The likelihood is linear in the sufficient statistics, so what bins lose is put back.
            _, value, gradient, curvature = self._coarse.evaluate(z)
            lost = table.lost.ravel() @ self.embedding
            return Point(z, value + lost @ z, gradient + lost, curvature)
        parts = chunks(problem.atoms, problem.samples + self._scratch_rows // 2)
        value, score, products = sum_in_parallel(partial(self._sums, theta), parts)
        gradient = score.reshape(*stack, -1) @ self.embedding
        curvature = DenseCurvature(self._information(products, stack), self.n_nuisance)
        return Point(z, value - self._null_value, gradient, curvature)

    @cached_property
    def _null_value(self) -> float:
        return self.problem.sizes @ np.log(self.problem.sizes / self.problem.nobs)

    # Masses and influence

    def log_denominator(self, z: Array) -> Array:
        theta = self.theta(z)
        logs = np.empty(self.problem.atoms)

        def fill(parts: Sequence[slice]) -> None:
            for part in parts:
                logs[part] = normalise(theta @ self.problem.terms[:, part], 0)[1]

        list(in_parallel(fill, chunks(len(logs), len(theta))))
        return logs

    def tilt_gradient(self, z: Array, design_rows: Array, atoms: Index, weights: Array) -> Array:
        moments = weights @ self.problem.terms[1:, atoms].T
        by_column_and_term = np.einsum("rp,rqd->pdq", design_rows, moments)
        return by_column_and_term.reshape(self.n_slopes, weights.shape[1])

    def _jacobian(self, shares: Array, atoms: Index) -> Array:
        """The derivative of a mix of the samples' log-weights at each atom: parameters x atoms."""
        problem = self.problem
        constants = shares[problem.others]
        mean_row = constants if problem.saturated else problem.design.T @ shares
        slopes = mean_row[:, None] * problem.terms[1:, atoms]
        return np.concatenate([constants, slopes.reshape(self.n_slopes, shares.shape[1])])

    def denominator_jacobian(self, z: Array, atoms: Index) -> Array:
        return self._jacobian(self.probabilities(z, atoms), atoms)

    def scores(self, z: Array, sample: Array, atom: Array) -> Array:
        return self._jacobian(_residuals(self.probabilities(z, atom), sample), atom)

    def homogeneity_factor(self) -> float:
        """With rows enough to be binned it is close to one, and the bins give it to many digits."""
        if self._aggregate is None:
            return super().homogeneity_factor()
        return self._coarse.homogeneity_factor()

    def bartlett_factor(self, z: Array, larger: Array, smaller: Array) -> float:
        """Exact where each cell's score can be held, and else that of homogeneity."""
        problem = self.problem
        cells = problem.samples * problem.atoms
        work = cells * len(z) * min(cells, len(z) ** 2)
        if work > MAX_WORK or cells > MAX_CELLS or not problem.grouped:
            return self.homogeneity_factor()
        pi = self._surviving_probabilities(z, slice(None), VANISHED)
        sample, atom = np.indices(pi.shape).reshape(2, -1)
        scores = self._jacobian(_residuals(pi[:, atom], sample), atom)
        constants, slopes = np.split(scores, [self.n_nuisance])
        return bartlett.nested_factor(
            np.vstack([constants, larger.T @ slopes]),
            np.vstack([constants, smaller.T @ slopes]),
            pi * problem.totals,
        )

    # Speed

    @cached_property
    def _aggregate(self) -> Aggregate | None:
        """The table of samples by bins, where the atoms are many; else None."""
        problem = self.problem
        is_large = problem.atoms > BINS and problem.atoms * problem.samples > 2 * CACHE
        if not is_large or len(problem.values) > 1:
            return None
        return aggregate(problem, min(2 * BINS, problem.atoms // 12, 4 * CACHE // problem.samples))

    @cached_property
    def _coarse(self) -> ExponentialDual:
        assert self._aggregate is not None
        return ExponentialDual(self._aggregate.problem)

    def _discriminant(self, counts: Array) -> Array:
        """Fisher's linear discriminant: the maximum, were the terms normal with one covariance."""
        problem = self.problem
        sums = counts @ problem.terms.T
        means = sums / sums[:, :1]
        squares = problem.terms * problem.totals @ problem.terms.T
        within = squares - (1 - BETWEEN_LEFT) * means.T @ sums
        theta = problem.nobs * solve_symmetric(within, means.T).T
        theta[:, 0] += np.log(problem.sizes) - np.vecdot(theta, means) / 2
        return (theta - theta[problem.anchor]).ravel() @ self.embedding

    def warm_starts(self) -> list[Array]:
        """For many rows, the maximum on binned data."""
        problem = self.problem
        if self._aggregate is None:
            is_plain = problem.saturated and self.reach < PLAIN_REACH
            if is_plain and isinstance(problem.counts, np.ndarray):
                return [self._discriminant(problem.counts)]
            return []
        coarse = self._coarse
        rough = solve(coarse, starts=coarse.warm_starts(), maxiter=COARSE_STEPS)
        if not rough.converged or rough.recession.size:
            return []
        lost = self._aggregate.lost.ravel() @ self.embedding
        return [rough.point.z + rough.point.curvature.ascent(lost, None)]

    def binned(self, apart: tuple[float, ...]) -> ExponentialDual | None:
        if self.problem.atoms <= 2 * BINS or len(self.problem.values) > 1:
            return None
        return self.on(binned(self.problem, apart))

    def solve_replicates(
        self, sample: Array, atom: Array, start: Array
    ) -> tuple[Array, Array, Array]:
        """Newton's method on a stack of tables: replicates x samples x atoms."""
        problem = self.problem
        count = len(sample)
        if count == 1:
            return super().solve_replicates(sample, atom, start)
        cells = problem.samples * problem.atoms
        cell = np.arange(count)[:, None] * cells + sample * problem.atoms + atom
        flat = np.bincount(cell.ravel(), np.ones(cell.size), count * cells)
        counts = flat.reshape(count, problem.samples, problem.atoms)

        # The first step shares one curvature among all the replicates.
        pi = self.probabilities(start, slice(None))
        expected = np.tensordot(counts.sum(1), pi[:, None] * problem.terms, (1, 2))
        gradients = (counts @ problem.terms.T - expected).reshape(count, -1) @ self.embedding
        z = start + self.evaluate(start).curvature.solve(gradients.T).T

        value = np.zeros(count)
        waiting = np.ones(count, bool)
        for maxiter in REPLICATE_STEPS:
            tables = counts if waiting.all() else counts[waiting]
            stack = self.on(replace(problem, counts=tables, totals=tables.sum(-2)))
            found = newton(
                stack.evaluate,
                stack.evaluate(z[waiting]),
                tolerance=min(REPLICATE_TOLERANCE, 1e-3 / self.reach),  # see solver.BELOW_REBOUND
                noise=rounding_noise(self),
                maxiter=maxiter,
            )
            z[waiting] = found.point.z + found.step
            value[waiting] = found.point.value + found.decrement / 2
            waiting[waiting] = ~found.converged
            if not waiting.any():
                break
        return z, value, ~waiting

    # Separation

    def information_root(self, z: Array, floor: float, levelled: bool) -> Array | None:
        """Parameters x parameters: R of the QR of the cells' weighted scores, chunk by chunk."""
        problem = self.problem
        if not self.concave or problem.samples * problem.atoms * len(z) ** 2 > 2 * MAX_WORK:
            return None
        root = np.zeros((len(z), len(z)))
        for part in chunks(problem.atoms, problem.samples * len(z)):
            pi = self._surviving_probabilities(z, part, floor)
            totals = problem.totals[part]
            if levelled:
                totals = totals / (problem.terms[:, part] ** 2).sum(0)
            # One row for each cell in doubt: its score, times the root of its fitted count.
            sample, atom = np.nonzero(pi * (pi < 1))
            scores = self._jacobian(_residuals(pi[:, atom], sample), part.start + atom)
            rows = (scores * np.sqrt(totals[atom] * pi[sample, atom])).T
            root = linalg.qr(np.vstack([root, rows]), mode="raw", check_finite=False)[1]
        return root

    def levelled_information(self, point: Point) -> Array:
        lift = 1e12  # far above the solver's ridge
        totals = lift * self.problem.totals / (self.problem.terms**2).sum(0)
        levelled = self.on(replace(self.problem, totals=totals))
        return levelled.evaluate(point.z).curvature.information / lift

    def limiting_curvature(self, point: Point, floor: float) -> Curvature:
        """At a distant sample even the vanished probabilities would carry weight."""
        root = self.information_root(point.z, floor, levelled=False)
        if root is not None:
            return RootCurvature(root, self.n_nuisance)
        return type(self)(self.problem, floor).evaluate(point.z).curvature
