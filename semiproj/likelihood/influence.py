"""Variances of anything that is a smooth function of weighted means and slopes.

A mean T of phi under a fitted law moves with a row's case weight in two ways: directly, by the row's mass times
(phi - T), and through the parameters, by D' H^-1 s for the row's score s and D = dT/dz. The two are uncorrelated
under the model, so Var T = sum(direct^2) + D' H^-1 D. A sandwich sums the squares of the same influences instead.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TypeAlias

import numpy as np
from scipy import sparse

from .fit import Fit, Law
from .problem import Array, Index, chunks

Features: TypeAlias = Callable[[Index], Array]  # atoms -> functions x atoms
RowValues: TypeAlias = Callable[[Array, Array], Array]  # (sample, atom) of rows -> quantities x rows


def _columns(table: Array, atoms: Index) -> Array:
    return table[:, atoms]


def _applied(function: Callable[[Array], Array], values: Array, atoms: Index) -> Array:
    return function(values[atoms])


def tabulated(table: Array) -> Features:
    return partial(_columns, np.atleast_2d(table))


def applied(function: Callable[[Array], Array], values: Array) -> Features:
    return partial(_applied, function, values)


@dataclass(frozen=True)
class _Mean:
    law: Law
    features: Features
    centre: Array
    mix: sparse.csr_array | None  # quantities x features; None for the identity

    def direct(self, atoms: Index) -> Array:
        return (self.features(atoms) - self.centre[:, None]) * self.law.unit[atoms]

    @cached_property
    def _touched(self) -> tuple[Array, sparse.csr_array]:
        assert self.mix is not None
        rows = np.flatnonzero(np.diff(self.mix.indptr))
        return rows, self.mix[rows]

    def add_to(self, total: Array, block: Array) -> None:
        """Mix a block with a row for each feature into one with a row for each quantity."""
        if self.mix is None:
            total += block
        else:
            rows, mix = self._touched
            total[rows] += mix @ block


@dataclass(frozen=True, eq=False)
class Influence:
    """The linearisation of `size` quantities: a mix of weighted means, plus `slopes` (quantities x slopes)."""

    fit: Fit
    size: int
    means: tuple[_Mean, ...] = ()
    slopes: Array | None = None

    @classmethod
    def of_mean(cls, law: Law, features: Features, value: Array) -> Influence:
        return cls(law.fit, len(value), (_Mean(law, features, value, None),))

    @classmethod
    def of_log_normaliser(cls, law: Law) -> Influence:
        return cls.of_mean(law, tabulated(np.broadcast_to(1.0, law.unit.shape)), np.zeros(1))

    @classmethod
    def of_slopes(cls, fit: Fit, matrix: Array) -> Influence:
        return cls(fit, len(matrix), slopes=matrix)

    @classmethod
    def stack(cls, parts: Sequence[Influence]) -> Influence:
        ends = np.cumsum([part.size for part in parts])
        placed = [
            part.map(sparse.eye_array(ends[-1], part.size, k=part.size - end))
            for part, end in zip(parts, ends, strict=True)
        ]
        return sum(placed[1:], placed[0])

    def map(self, matrix: Array | sparse.sparray) -> Influence:
        matrix = sparse.csr_array(matrix)
        means = tuple(replace(mean, mix=matrix if mean.mix is None else matrix @ mean.mix) for mean in self.means)
        return Influence(self.fit, matrix.shape[0], means, None if self.slopes is None else matrix @ self.slopes)

    def scale(self, factors: Array | float) -> Influence:
        return self.map(sparse.diags_array(np.broadcast_to(np.asarray(factors, float), self.size)))

    def __add__(self, other: Influence) -> Influence:
        slopes = [part for part in (self.slopes, other.slopes) if part is not None]
        return Influence(self.fit, self.size, self.means + other.means, np.sum(slopes, axis=0) if slopes else None)

    def __sub__(self, other: Influence) -> Influence:
        return self + other.scale(-1)

    def _chunks(self, length: int) -> Iterator[slice]:
        return chunks(length, (self.size + len(self.fit.z)) // 4)

    def _direct(self, atoms: Index) -> Array:
        total = np.zeros((self.size, len(self.fit.problem.totals[atoms])))
        for mean in self.means:
            mean.add_to(total, mean.direct(atoms))
        return total

    @cached_property
    def _gradient(self) -> Array:
        """D: parameters x quantities."""
        likelihood, z, totals = self.fit.likelihood, self.fit.z, self.fit.problem.totals
        gradient = np.zeros((len(z), self.size))
        if self.slopes is not None:
            gradient[likelihood.n_inner :] = self.slopes.T
        for chunk in self._chunks(len(totals)) if self.means and len(z) else ():
            total = np.zeros((self.size, chunk.stop - chunk.start))
            for mean in self.means:
                weights = mean.direct(chunk) * totals[chunk]
                tilting = likelihood.tilt_gradient(z, mean.law.target, chunk, weights)
                mean.add_to(gradient[likelihood.n_inner :].T, tilting.T)
                mean.add_to(total, weights)
            gradient -= likelihood.denominator_jacobian(z, chunk) @ total.T
        return gradient

    @cached_property
    def _response(self) -> Array:
        return self.fit.solution.inverse_times(self._gradient)

    def at_rows(self, sample: Array, atom: Array) -> Array:
        """The derivative of each quantity in the case weight of each of these rows."""
        return self._direct(atom) + self._response.T @ self.fit.likelihood.scores(self.fit.z, sample, atom)

    @property
    def grain(self) -> float:
        """The largest mass that one observation carries."""
        return max(mean.law.unit.max() for mean in self.means)

    @cached_property
    def errors(self) -> Array:
        return np.sqrt(self.covariance(diagonal=True))

    def covariance(self, diagonal: bool = False) -> Array:
        """The covariance matrix, or its diagonal alone."""
        if self.fit.robust:
            return sandwich(self.fit, self.at_rows, self.size, at_null=False, diagonal=diagonal)
        totals = self.fit.problem.totals
        total = _product(self._gradient.T, self._response.T, diagonal)
        for chunk in self._chunks(len(totals)) if self.means else ():
            root = self._direct(chunk) * np.sqrt(totals[chunk])
            total += _product(root, root, diagonal)
        return np.maximum(total, 0) if diagonal else (total + total.T) / 2


def _product(left: Array, right: Array, diagonal: bool) -> Array:
    return np.vecdot(left, right) if diagonal else left @ right.T


def expect(law: Law, features: Features) -> tuple[Array, Influence]:
    """The means of the features under a fitted law, and their influence."""
    size = len(features(slice(0, 1)))
    value = np.zeros(size)
    for chunk in chunks(len(law.masses), size // 4):
        value += features(chunk) @ law.masses[chunk]
    return value, Influence.of_mean(law, features, value)


def log_ratio(law: Law, other: Law, logs: Array, gradient: Array) -> tuple[Array, Influence]:
    """log(g / g_other) at some points, from the difference of the log tilts there and its derivative."""
    constant = Influence.of_log_normaliser(other) - Influence.of_log_normaliser(law)
    influence = constant.map(np.ones((len(logs), 1))) + Influence.of_slopes(law.fit, gradient)
    return logs + other.log_normaliser - law.log_normaliser, influence


def sandwich(fit: Fit, at_rows: RowValues, size: int, *, at_null: bool, diagonal: bool = False) -> Array:
    """The sum of squares and products of the rows' weighted influences, totalled by cluster if there are any.

    Away from a null hypothesis, the influences have been fitted to sum to zero, and few clusters need a correction.
    """
    rows, sizes = fit.rows, fit.problem.sizes
    ones = np.broadcast_to(1.0, rows.sample.shape)
    weight = ones if rows.case_weight is None else rows.case_weight
    parts = list(chunks(len(weight), (size + len(fit.z)) // 4))
    means = np.zeros((size, len(sizes)))

    def weighted(part: slice) -> Array:
        return (at_rows(rows.sample[part], rows.atom[part]) - means[:, rows.sample[part]]) * weight[part]

    def totals(groups: Array) -> Array:
        sums = np.zeros((groups.max() + 1, size))
        for part in parts:
            np.add.at(sums, groups[part], weighted(part).T)
        return sums.T

    if not at_null and fit.problem.saturated:  # sample sizes are fixed only where each sample is a stratum
        means = totals(rows.sample) / sizes
    if rows.cluster is not None:
        if not at_null:
            counts = fit.clusters_by_sample
            weight = weight * np.sqrt(counts / np.where(counts > 1, counts - 1, np.nan))[rows.sample]
        sums = totals(rows.cluster)
        return _product(sums, sums, diagonal)
    freq = ones if rows.freq is None else rows.freq
    roots = (weighted(part) / np.sqrt(freq[part]) for part in parts)
    return np.asarray(sum(_product(root, root, diagonal) for root in roots))


def modelled_sandwich(fit: Fit, at_rows: RowValues) -> Array:
    """The expected sum of squares of the rows' weighted scores, were the weights unrelated to the response."""
    rows, atoms = fit.rows, np.arange(fit.problem.atoms)
    squares = fit.problem.sizes if rows.weight is None else np.bincount(rows.sample, rows.weight * rows.case_weight)
    total = np.zeros(())
    for sample, scale in enumerate(squares):
        masses = fit.law(fit.target(sample)).masses
        for part in chunks(len(atoms), len(fit.z)):
            values = at_rows(np.full(len(atoms[part]), sample), atoms[part])
            total = total + scale * (values * masses[part]) @ values.T
    return total
