"""The dual empirical likelihood of an exponential tilt: a multinomial logit of sample on the tilt's terms."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from .base import Likelihood, Target
from .curvature import DenseCurvature
from .newton import Point
from .problem import Array, Index, Problem, chunks

FEW_SAMPLES = 8


def softmax(eta: Array, out: Array | None = None) -> tuple[Array, Array]:
    """Probabilities down the samples and their total before scaling. Shifts `eta` in place to a maximum of zero."""
    eta -= eta.max(-2, keepdims=True)
    pi = np.maximum(eta, -300, out=out)  # subnormal numbers are slow
    np.exp(pi, out=pi)
    total = pi.sum(-2, keepdims=True)
    pi *= np.reciprocal(total)
    return pi, total[..., 0, :]


class Chunk(NamedTuple):
    terms: Array
    totals: Array
    pi: Array
    expected: Array  # the fitted table
    value: Any
    score: Array  # in theta
    scratch: Array


@cache
def _triangle(size: int) -> tuple[Array, Array, Array]:
    """The entries of a symmetric matrix's upper triangle, and which of them each entry of the whole is."""
    first, second = np.triu_indices(size)
    index = np.empty((size, size), int)
    index[first, second] = index[second, first] = np.arange(len(first))
    return first, second, index.ravel()


def _pair_products(chunk: Chunk) -> Array:
    """For each pair of samples, the sum of total * pi * pi * q q'."""
    (m, width), pairs, start = chunk.pi.shape[-2:], chunk.scratch, 0
    for k in range(1, m):
        np.multiply(chunk.expected[..., k - 1 : k, :], chunk.pi[..., k:, :], out=pairs[..., start : start + m - k, :])
        start += m - k
    first, second, both_ways = _triangle(len(chunk.terms))
    return (pairs.reshape(-1, width) @ (chunk.terms[first] * chunk.terms[second]).T)[:, both_ways]


def _all_products(chunk: Chunk) -> Array:
    """The same sums as blocks of one symmetric product, which is faster for many samples."""
    scaled = chunk.terms * np.sqrt(chunk.totals)[..., None, :]
    root = chunk.scratch
    np.multiply(
        chunk.pi[..., None, :], scaled[..., None, :, :], out=root.reshape(*chunk.pi.shape[:-1], *scaled.shape[-2:])
    )
    return root @ root.mT


class Exponential(Likelihood):
    """For a modest number of samples, with a dense Hessian. Replicates may be stacked."""

    concave = True
    floor = 0.0  # probabilities below this count as zero

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.n_slopes = problem.design.shape[1] * (len(problem.terms) - 1)
        self.reach = max(problem.terms.max(), -problem.terms.min())
        self.others = np.flatnonzero(np.arange(len(problem.sizes)) != problem.anchor)
        self.null_value = problem.sizes @ np.log(problem.sizes / problem.nobs)

    @property
    def homogeneous(self) -> Array:
        return np.zeros(self.n_slopes)

    def on(self, problem: Problem) -> Exponential:
        return type(self)(problem)

    def start(self) -> Array:
        sizes = self.problem.sizes
        return np.concatenate([np.log(sizes[self.others] / sizes[self.problem.anchor]), self.homogeneous])

    def slopes(self, z: Array) -> Array:
        """Design columns x tilt terms."""
        return z[..., self.n_inner :].reshape(*z.shape[:-1], self.problem.design.shape[1], len(self.problem.terms) - 1)

    def theta(self, z: Array) -> Array:
        """Each sample's coefficients of the terms; the constant's includes the log of the sample's size."""
        theta = np.zeros((*z.shape[:-1], len(self.problem.sizes), len(self.problem.terms)))
        theta[..., self.others, 0] = z[..., : self.n_inner]
        theta[..., 1:] = self.problem.design @ self.slopes(z)
        return theta

    @cached_property
    def embedding(self) -> Array:
        """The matrix from z to theta laid out flat."""
        size = self.n_inner + self.n_slopes
        return self.theta(np.eye(size)).reshape(size, len(self.problem.sizes) * len(self.problem.terms)).T

    def probabilities(self, z: Array, atoms: Index) -> Array:
        """The chance that an observation at each atom comes from each sample."""
        return softmax(self.theta(z) @ self.problem.terms[:, atoms])[0]

    def sweep(self, theta: Array, spare: int) -> Iterator[Chunk]:
        """Each chunk's arrays, with `spare` scratch rows, reuse one block: fresh memory costs more than the sums."""
        problem, (*stack, m, _) = self.problem, theta.shape
        heights, copies = (m, m, max(m, spare)), math.prod(stack)
        parts = list(chunks(problem.atoms, sum(heights) // 2))
        block = np.empty(copies * sum(heights) * parts[0].stop)
        for part in parts:
            q, totals, counts = problem.terms[:, part], problem.totals[..., part], problem.counts[..., part]
            size, shape = copies * m * q.shape[1], (*stack, m, q.shape[1])
            eta, pi, residual = block[: 3 * size].reshape(3, *shape)
            total = softmax(np.matmul(theta, q, out=eta), pi)[1]
            if self.floor:
                pi[pi < self.floor] = 0
            flat = (*stack, -1)
            value = np.vecdot(counts.reshape(flat), eta.reshape(flat)) - np.vecdot(totals, np.log(total, out=total))
            expected = np.multiply(pi, totals[..., None, :], out=eta)
            score = np.vecdot(np.subtract(counts, expected, out=residual)[..., None, :], q)
            scratch = block[2 * size : 2 * size + size // m * spare].reshape(*stack, spare, q.shape[1])
            yield Chunk(q, totals, pi, expected, value, score, scratch)

    def pull_back(self, score: Array) -> Array:
        """A derivative in theta, as one in z."""
        return np.concatenate([score[self.others, 0], (self.problem.design.T @ score[:, 1:]).ravel()])

    @cached_property
    def _pair_differences(self) -> Array:
        """Pairs of samples x terms x parameters: the derivative of the difference of their thetas."""
        blocks = self.embedding.reshape(len(self.problem.sizes), len(self.problem.terms), self.embedding.shape[1])
        return np.concatenate([blocks[k] - blocks[k + 1 :] for k in range(len(blocks))])

    def evaluate(self, z: Array) -> Point:
        """The Hessian is built from products of two samples' probabilities, never from pi (1 - pi).

        That subtraction would lose the curvature at an outlier, where pi is close to one.
        """
        stack, m, d = z.shape[:-1], len(self.problem.sizes), len(self.problem.terms)
        by_pairs, theta = m <= FEW_SAMPLES, (z @ self.embedding.T).reshape(*stack, m, d)
        value, score, products = -self.null_value, np.zeros(theta.shape), np.zeros(())
        for chunk in self.sweep(theta, m * (m - 1) // 2 if by_pairs else m * d):
            value, score = value + chunk.value, score + chunk.score
            products = products + (_pair_products(chunk) if by_pairs else _all_products(chunk))
        if by_pairs:
            differences = self._pair_differences
            rows = (len(differences) * d, z.shape[-1])
            weighted = products.reshape(*stack, len(differences), d, d) @ differences
            matrix = differences.reshape(rows).T @ weighted.reshape(*stack, *rows)
        else:
            blocks = products.reshape(*stack, m, d, m, d)
            diagonal = np.einsum("...kakb->...kab", blocks)
            diagonal[...] = 0
            diagonal[...] = -blocks.sum(-2)
            matrix = -self.embedding.T @ products @ self.embedding
        return Point(z, value, score.reshape(*stack, m * d) @ self.embedding, DenseCurvature(matrix, m - 1))

    def levelled_information(self, point: Point) -> Array:
        lift = 1e12  # far above the solver's ridge
        totals = lift * self.problem.totals / (self.problem.terms**2).sum(0)
        return self.on(replace(self.problem, totals=totals)).evaluate(point.z).curvature.information / lift

    def log_tilt(self, z: Array, target: Target) -> Array:
        return target.row @ self.slopes(z) @ self.problem.terms[1:]

    def log_denominator(self, z: Array) -> Array:
        theta, logs = self.theta(z), np.empty(self.problem.atoms)
        for chunk in chunks(len(logs), len(theta)):
            eta = theta @ self.problem.terms[:, chunk]
            logs[chunk] = eta.max(0)
            logs[chunk] += np.log(softmax(eta)[1])
        return logs

    def tilt_gradient(self, z: Array, target: Target, atoms: Index, weights: Array) -> Array:
        moments = self.problem.terms[1:, atoms] @ weights.T
        return (target.row[:, None, None] * moments).reshape(self.n_slopes, len(weights))

    def jacobian(self, membership: Array, atoms: Index) -> Array:
        """The derivative of a mix of the samples' log-weights at each atom: parameters x atoms."""
        slopes = (self.problem.design.T @ membership)[:, None] * self.problem.terms[1:, atoms]
        return np.concatenate([membership[self.others], slopes.reshape(self.n_slopes, membership.shape[1])])

    def denominator_jacobian(self, z: Array, atoms: Index) -> Array:
        return self.jacobian(self.probabilities(z, atoms), atoms)

    def scores(self, z: Array, sample: Array, atom: Array) -> Array:
        residual = -self.probabilities(z, atom)
        residual[sample, np.arange(len(atom))] += 1
        return self.jacobian(residual, atom)
