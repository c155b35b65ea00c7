"""Problems on bins of a single response, so narrow that smooth functions are unaffected."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...blocks import Array, sum_over_chunks
from .problem import Problem, Rows

BINS = 2048  # of a binned problem
HESSIAN_TOLERANCE = 1e-5  # the relative error that summing it over bins may bring


def _asinh(x: Array) -> Array:
    """To an absolute 1e-16, which is enough for bins, and three times faster than NumPy's."""
    size = np.abs(x).clip(0, 1e150)
    size += np.sqrt(size * size + 1)
    return np.copysign(np.log(size, out=size), x, out=size)


class AsinhBins:
    """Bins numbered 0 to `count` that widen in the tails, so that outliers cost no resolution."""

    def __init__(self, y: Array, count: int) -> None:
        probe = y[:: len(y) // 1024 + 1]
        self._centre = np.median(probe)
        distance = np.abs(probe - self._centre)
        if distance.any():
            self._scale = 3 * np.median(distance[distance > 0])
        else:
            self._scale = np.ptp(y) + 1e-300
        self._low, high = _asinh((np.array([y.min(), y.max()]) - self._centre) / self._scale)
        self._per_unit = count / (high - self._low)

    def __call__(self, y: Array) -> Array:
        x = y - self._centre
        x /= self._scale
        x = _asinh(x)
        x -= self._low
        x *= self._per_unit
        return x.astype(np.intp)


def binned(problem: Problem, apart: tuple[float, ...]) -> Problem:
    """The same rows, each moved to the mean of its bin. Each value in `apart` stays alone."""
    y = problem.values[0]
    key = AsinhBins(y, BINS)(y)
    for value in apart:
        key += np.sign(y - value).astype(np.intp) + 1
    totals = np.bincount(key, problem.totals)
    used = totals > 0

    def average(column: Array) -> Array:
        return np.bincount(key, column * problem.totals)[used] / totals[used]

    values = average(y)
    for value in apart:
        values[np.abs(values - value).argmin()] = value  # averaging rounds it
    terms = np.vstack([np.ones(len(values)), *map(average, problem.terms[1:])])
    bin_of_atom = (used.cumsum() - 1)[key]
    rows = replace(problem.rows, atom=problem.rows.at_atoms(bin_of_atom))
    return Problem.tabulate(values[None], terms, problem.design, problem.anchor, rows)


class Aggregate(NamedTuple):
    problem: Problem  # its rows are the cells of the table, and its values number the bins
    sums: Array  # samples x terms: the exact sufficient statistics
    lost_variance: float  # of the standardised terms, within bins

    def resolves(self, theta: Array) -> bool:
        """Whether the log-weights vary so little within bins that the Hessian cannot tell."""
        steepness = 1 + (np.ptp(theta[:, 1:], axis=0) ** 2).sum() / 4
        return self.lost_variance * steepness < HESSIAN_TOLERANCE


def aggregate(problem: Problem, count: int) -> Aggregate:
    """The table of samples by bins, in one pass and without any array as long as the rows."""
    y = problem.values[0]
    bin_of = AsinhBins(y, count)
    cells = problem.samples * (count + 1)

    def of_chunk(part: slice) -> list[Array]:
        rows = problem.rows.take(part)
        atoms = part if problem.rows.own_atoms else rows.atom
        cell = bin_of(y[atoms]) + rows.sample * (count + 1)
        terms = problem.terms[:, atoms]
        weighted = terms if rows.case_weight is None else terms * rows.case_weight
        sums = np.array([np.bincount(cell, term, cells) for term in weighted])
        return [sums, np.vecdot(weighted, terms).sum()]

    sums, squares = sum_over_chunks(of_chunk, len(problem.rows), 4, least=cells)
    sums = sums.reshape(-1, problem.samples, count + 1)
    used = np.flatnonzero(sums[0].any(0))
    table = sums[0][:, used]
    totals = table.sum(0)
    terms = sums.sum(1)[:, used] / totals
    atom, sample = np.nonzero(table.T)
    rows = Rows(sample, atom, weight=table[sample, atom])
    coarse = replace(
        problem, values=1.0 * used[None], terms=terms, rows=rows, counts=table, totals=totals
    )
    within = abs(squares - (terms**2).sum(0) @ totals) + 1e-14 * squares  # and its rounding
    return Aggregate(coarse, sums.sum(2).T, within / problem.nobs)
