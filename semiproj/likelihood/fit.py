"""A solved likelihood with its rows, and the distributions that it fits."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from .base import Likelihood, Target
from .coordinates import standardise
from .covariates import exponential_likelihood
from .exponential import Exponential
from .problem import BINS, Array, Problem, Rows
from .solver import Restriction, Solution, solve, warm_starts


@dataclass(frozen=True, eq=False)
class Fit:
    """With `robust`, covariances come from the rows' influences and not from the model."""

    likelihood: Likelihood
    rows: Rows
    solution: Solution
    robust: bool = False
    _binned: dict[tuple[float, ...], Fit] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def maximise(cls, likelihood: Likelihood, rows: Rows, robust: bool = False) -> Fit:
        return cls(likelihood, rows, solve(likelihood, starts=warm_starts(likelihood, rows)), robust)

    @property
    def problem(self) -> Problem:
        return self.likelihood.problem

    @property
    def z(self) -> Array:
        return self.solution.point.z

    @property
    def slopes(self) -> Array:
        return self.z[self.likelihood.n_inner :]

    @cached_property
    def log_denominator(self) -> Array:
        return self.likelihood.log_denominator(self.z)

    @cached_property
    def clusters(self) -> int | None:
        return None if self.rows.cluster is None else int(np.count_nonzero(np.bincount(self.rows.cluster)))

    @cached_property
    def clusters_by_sample(self) -> Array:
        """How many clusters inform each sample. Where samples share parameters, all of them do."""
        cluster, m = self.rows.cluster, len(self.problem.sizes)
        if cluster is None or not self.problem.saturated:
            return np.full(m, self.clusters or 0)
        return np.bincount(np.unique(cluster * m + self.rows.sample) % m)

    @property
    def df(self) -> int | None:
        """Degrees of freedom of a cluster covariance: those of the sample with the fewest clusters."""
        return None if self.clusters is None else int(self.clusters_by_sample.min()) - 1

    @property
    def independent(self) -> bool:
        """Whether the observations are exchangeable within samples."""
        return self.rows.cluster is None and self.rows.weight is None

    def target(self, sample: int) -> Target:
        return Target(self.problem.design[sample], sample)

    def law(self, target: Target) -> Law:
        logs = self.likelihood.log_tilt(self.z, target) - self.log_denominator
        top = logs.max()
        unit = np.exp(logs - top)
        total = unit @ self.problem.totals
        return Law(self, target, unit / total, top + np.log(total))

    def restricted(self, restriction: Restriction, likelihood: Likelihood | None = None) -> Solution:
        """The maximum under a restriction, starting where the quadratic approximation puts it."""
        curvature, (offset, free) = self.solution.point.curvature, (restriction.offset, restriction.free)
        move = offset - self.slopes
        move += free @ np.linalg.lstsq(free.T @ curvature.information @ free, -free.T @ curvature.information @ move)[0]
        return solve(likelihood or self.likelihood, restriction, starts=[self.z + curvature.lift(move)])

    def _rows_of(self, samples: list[int]) -> tuple[Array, Rows]:
        rows = self.rows.take(np.flatnonzero(np.isin(self.rows.sample, samples)))
        atoms, atom = np.unique(rows.atom, return_inverse=True)
        return atoms, replace(rows, sample=np.searchsorted(sorted(samples), rows.sample), atom=atom)

    def own(self, sample: int) -> Law:
        """The empirical distribution of one sample alone: a model with no tilt."""
        atoms, rows = self._rows_of([sample])
        problem = Problem.tabulate(self.problem.values[:, atoms], np.ones((1, len(atoms))), np.zeros((1, 0)), 0, rows)
        alone = Fit.maximise(Exponential(problem), rows, self.robust)
        return alone.law(alone.target(0))

    def pair(self, first: int, second: int) -> Fit | None:
        """The exponential tilt fitted to two samples alone; None if all their values are the same."""
        atoms, rows = self._rows_of([first, second])
        terms = independent_terms(self.problem.terms[:, atoms], np.ones(len(atoms)))[1:]
        if not len(terms):
            return None
        owner, design = np.empty(len(atoms), int), np.array([[0.0], [1.0]])
        owner[rows.atom] = rows.sample
        coordinates, terms, anchor = standardise(terms, design, owner)
        problem = Problem.tabulate(self.problem.values[:, atoms], terms, coordinates.design(design), anchor, rows)
        return Fit.maximise(Exponential(problem), rows, self.robust)

    def binned(self, apart: tuple[float, ...] = ()) -> Fit:
        """The same fit on narrow bins, if that saves work. Smooth functions of the response cannot tell the two."""
        problem = self.problem
        if problem.atoms <= 2 * BINS or len(problem.values) > 1 or not isinstance(self.likelihood, Exponential):
            return self
        if apart not in self._binned:
            problem, rows = problem.binned(self.rows, apart=apart)
            likelihood = exponential_likelihood(problem)
            solution = replace(self.solution, point=likelihood.evaluate(self.z))
            self._binned[apart] = Fit(likelihood, rows, solution, self.robust)
        return self._binned[apart]


def independent_terms(terms: Array, totals: Array) -> Array:
    """Those rows of `terms` that are no combination of the rows before them."""
    step = terms.shape[1] // 2048
    if step > 1 and len(independent_terms(terms[:, ::step], totals[::step])) == len(terms):
        return terms
    kept, basis = [], np.zeros((0, terms.shape[1]))
    levelled = terms * np.sqrt(totals / (terms**2).sum(0))
    for index, term in enumerate(levelled):
        rest = term - basis @ term @ basis
        rest -= basis @ rest @ basis
        if (norm := np.linalg.norm(rest)) > 1e-9 * np.linalg.norm(term):
            kept.append(index)
            basis = np.vstack([basis, rest / norm])
    return terms[kept]


@dataclass(frozen=True, eq=False)
class Law:
    """One fitted distribution. `unit` is the mass that a single observation at each atom carries."""

    fit: Fit
    target: Target
    unit: Array
    log_normaliser: float

    @cached_property
    def masses(self) -> Array:
        return self.unit * self.fit.problem.totals

    @property
    def has_own(self) -> bool:
        """Whether the sample has rows enough for its own figures to be worth showing."""
        problem, sample = self.fit.problem, self.target.sample
        return sample is not None and (problem.saturated or problem.sizes[sample] >= 5)

    def observed(self) -> Law:
        """The sample's own empirical masses on the same atoms: for values only, not for variances."""
        rows, problem = self.fit.rows, self.fit.problem
        own = rows.take(np.flatnonzero(rows.sample == self.target.sample))
        counts = np.bincount(own.atom, own.case_weight, problem.atoms)
        return replace(self, unit=counts / counts.sum() / problem.totals)


def mid_distribution(values: Array, masses: Array) -> Array:
    """At each value, the mass below it plus half the mass on it."""
    inverse = np.unique(values, return_inverse=True)[1]
    merged = np.bincount(inverse, masses)
    return (merged.cumsum() - merged / 2)[inverse]
