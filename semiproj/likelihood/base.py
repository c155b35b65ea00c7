"""What the solver and the influence calculus ask of a likelihood.

Every fitted mass has the form total(t) * w(t) / denominator(t), where w is one sample's tilt and the denominator
mixes the tilts of all samples.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from .newton import Point
from .problem import Array, Index, Problem


class Target(NamedTuple):
    """A distribution to estimate: a standardised design row, and the sample that has it, if any does."""

    row: Array
    sample: int | None


class Likelihood(ABC):
    """A log empirical likelihood, less its value -n log n under homogeneity."""

    problem: Problem
    n_slopes: int
    concave = False
    reach: float = 1.0  # the largest change in a log-weight for a unit change in a slope

    @property
    def n_inner(self) -> int:
        return len(self.problem.sizes) - 1

    @property
    @abstractmethod
    def homogeneous(self) -> Array | None:
        """The slopes at which all samples are alike, or None where the likelihood is not regular at such a point."""

    @abstractmethod
    def on(self, problem: Problem) -> Likelihood:
        """The same model for other counts of the same atoms."""

    @abstractmethod
    def start(self) -> Array: ...

    @abstractmethod
    def evaluate(self, z: Array) -> Point: ...

    def regular_at(self, z: Array) -> bool:
        """Whether test statistics are asymptotically chi-square when z is the truth."""
        return True

    def levelled_information(self, point: Point) -> Array:
        """The information on the slopes if far atoms had no more leverage than near ones."""
        return point.curvature.information

    @abstractmethod
    def log_tilt(self, z: Array, target: Target) -> Array:
        """log w at each atom, without its normalising constant."""

    @abstractmethod
    def log_denominator(self, z: Array) -> Array: ...

    def masses(self, z: Array, totals: Array) -> Array:
        """Samples x atoms: every sample's fitted distribution, when the atoms were seen `totals` times."""
        tilts = [self.log_tilt(z, Target(row, k)) for k, row in enumerate(self.problem.design)]
        logs = np.where(totals > 0, tilts - self.log_denominator(z), -np.inf)
        masses = np.exp(logs - logs.max(1, keepdims=True)) * totals
        return masses / masses.sum(1, keepdims=True)

    @abstractmethod
    def tilt_gradient(self, z: Array, target: Target, atoms: Index, weights: Array) -> Array:
        """The derivative in the slopes of `weights @ log_tilt[atoms]`: slopes x rows of `weights`."""

    @abstractmethod
    def denominator_jacobian(self, z: Array, atoms: Index) -> Array:
        """The derivative of `log_denominator[atoms]`: parameters x atoms."""

    @abstractmethod
    def scores(self, z: Array, sample: Array, atom: Array) -> Array:
        """Each observation's term of the gradient: parameters x observations."""
