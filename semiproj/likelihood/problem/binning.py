"""Problems on bins of a single response, so narrow that smooth functions are unaffected."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...blocks import Array, sum_over_chunks
from .problem import Problem, Rows

BINS = 2048  # of a binned problem
# Of the log-weights' deviations within bins, summed over the rows. A bin is all but symmetric, so
# the log-likelihood errs by about 1e-5 at most.
MOST_CUBES = 0.25
ROUNDING = 1e-14  # of a mean square, and so of a variance that is taken from it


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
    """Each bin as two atoms, one deviation of the terms to either side of their mean.

    A smooth function of the terms then has the rows' own sum but for its third derivative.
    """

    problem: Problem  # its rows are the cells of the table, and its values number the atoms
    lost: Array  # samples x terms: what the table lacks of the sufficient statistics
    cubes: float  # the sum over the rows of their bin's deviation, cubed

    def resolves(self, theta: Array) -> bool:
        """Whether the log-weights vary so little within bins that the likelihood cannot tell."""
        steepness = np.sqrt(1 + np.square(np.ptp(theta[:, 1:], axis=0)).sum() / 4)
        return self.cubes * steepness**3 < MOST_CUBES


def aggregate(problem: Problem, count: int) -> Aggregate:
    """The table of samples by bins, in one pass and without any array as long as the rows."""
    y = problem.values[0]
    bin_of = AsinhBins(y, count)
    cells = problem.samples * (count + 1)

    def of_chunk(part: slice) -> list[Array]:
        rows = problem.rows.take(part)
        atoms = part if problem.rows.own_atoms else rows.atom
        key = bin_of(y[atoms])
        cell = key + rows.sample * (count + 1)
        terms = problem.terms[:, atoms]
        weighted = terms if rows.case_weight is None else terms * rows.case_weight
        sums = [np.bincount(cell, term, cells) for term in weighted]
        squares = [np.bincount(key, square, count + 1) for square in weighted[1:] * terms[1:]]
        return [np.array(sums), np.array(squares)]

    sums, squares = sum_over_chunks(of_chunk, len(problem.rows), 8, least=cells)
    sums = sums.reshape(-1, problem.samples, count + 1)
    used = sums[0].any(0)
    table = sums[0][:, used]
    totals = table.sum(0)
    means = sums.sum(1)[:, used] / totals
    squares = squares[:, used] / totals
    variances = np.abs(squares - means[1:] ** 2)
    cubes = totals @ (variances + ROUNDING * squares).sum(0) ** 1.5

    # Across so narrow a bin each term is a line, which rises or falls as the bins' means do.
    deviations = np.zeros(means.shape)
    deviations[1:] = np.copysign(np.sqrt(variances), np.gradient(means[1:], axis=1))
    terms = np.stack([means - deviations, means + deviations], -1).reshape(len(means), -1)
    halves = np.repeat(table / 2, 2, axis=1)
    atom, sample = np.nonzero(halves.T)
    coarse = replace(
        problem,
        values=1.0 * np.arange(terms.shape[1])[None],
        terms=terms,
        rows=Rows(sample, atom, weight=halves[sample, atom]),
        counts=halves,
        totals=halves.sum(0),
    )
    return Aggregate(coarse, sums.sum(2).T - table @ means.T, cubes)
