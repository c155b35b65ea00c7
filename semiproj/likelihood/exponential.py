"""The dual empirical likelihood of an exponential tilt: a multinomial logit of sample on the tilt's terms."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from .base import Likelihood, Target
from .curvature import DenseCurvature
from .newton import Point
from .problem import Array, Index, Problem, chunks


def softmax(eta: Array) -> tuple[Array, Array]:
    """Probabilities down the samples and their total before scaling. Shifts `eta` in place to a maximum of zero."""
    eta -= eta.max(-2, keepdims=True)
    pi = np.maximum(eta, -300)  # subnormal numbers are slow
    np.exp(pi, out=pi)
    total = pi.sum(-2, keepdims=True)
    pi *= 1 / total
    return pi, total[..., 0, :]


class Exponential(Likelihood):
    """For a modest number of samples: the Hessian is one symmetric product. Replicates may be stacked."""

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

    def sweep(self, z: Array, height: int) -> Iterator[tuple[Array, Array, Array, Any, Array]]:
        """For each chunk: its terms, totals and probabilities, and its parts of the value and of theta's score."""
        problem, theta = self.problem, self.theta(z)
        for chunk in chunks(problem.atoms, height):
            q, totals, counts = problem.terms[:, chunk], problem.totals[..., chunk], problem.counts[..., chunk]
            eta = theta @ q
            pi, total = softmax(eta)
            value = np.einsum("...ki,...ki->...", counts, eta) - np.vecdot(totals, np.log(total))
            np.multiply(pi, totals[..., None, :], out=eta)
            yield q, totals, pi, value, np.subtract(counts, eta, out=eta) @ q.T

    def evaluate(self, z: Array) -> Point:
        stack, m, d = z.shape[:-1], len(self.problem.sizes), len(self.problem.terms)
        value, score, products = -self.null_value, 0, np.zeros((*stack, m * d, m * d))
        for q, totals, pi, value_part, score_part in self.sweep(z, min(m * d, 128)):
            value, score = value + value_part, score + score_part
            root = (pi[..., None, :] * (q * np.sqrt(totals)[..., None, :])[..., None, :, :]).reshape(*stack, m * d, -1)
            products -= root @ root.mT
        # pi (1 - pi) is summed from the other samples' products: subtracting would lose it where pi is near one.
        blocks = products.reshape(*stack, m, d, m, d)
        diagonal = np.einsum("...kakb->...kab", blocks)
        diagonal[...] = 0
        diagonal[...] = -blocks.sum(-2)
        gradient = np.reshape(score, (*stack, m * d)) @ self.embedding
        return Point(z, value, gradient, DenseCurvature(self.embedding.T @ products @ self.embedding, m - 1))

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
