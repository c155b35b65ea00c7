"""What the log-series is fitted to: a table of samples by distinct values.

In the paper's one-way layout it holds every sample's own counts. Any other distribution makes a
table of one row from its fitted masses.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import interpolate, sparse

from ..blocks import Array
from ..inference.distributions.distribution import applied
from ..inference.distributions.marginal import NO_MASS, among
from ..likelihood.optimize.fit import Fit
from ..likelihood.problem.sampling import Sandwich, tally
from .masses import Masses
from .support import PERCENTILES, Support

# From each value's bin, and the number of bins, to the covariance of the table's cells. That is a
# function of how each cell moves some quantities, as samples x bins x quantities.
CellCovariance = Callable[[Array, int], Callable[[Array], Array]]
EVEN_KNOTS, END_KNOTS = 400, 30  # of the spline through h. A log bends most at an end
COLLINEAR = 1e-8  # the relative length of a combination of the terms that is constant in the bulk


def _no_terms(y: Array) -> Array:
    return np.zeros((0, len(y)))


def _continued(smooth: interpolate.PPoly, centre: Array, whitening: Array, y: Array) -> Array:
    """The whitened terms. Beyond the data they go on in straight lines."""
    inside = y.clip(smooth.x[0], smooth.x[-1])
    return whitening @ (smooth(inside) + smooth(inside, 1) * (y - inside) - centre)


def tilt_terms(fit: Fit, support: Support) -> Callable[[Array], Array]:
    """h at any response, interpolated from the atoms, so that the user's code is not needed."""
    problem = fit.problem
    if len(problem.values) > 1 or len(problem.terms) == 1 or len(support.values) < 2:
        return _no_terms
    distinct, rank = problem.distinct[0]
    atom = np.empty(len(distinct), int)
    atom[rank] = np.arange(len(rank))
    last = len(support.values) - 1
    near_an_end = np.geomspace(1, last, END_KNOTS)
    positions = np.concatenate([np.linspace(0, last, EVEN_KNOTS), near_an_end, last - near_an_end])
    knots = support.values[np.unique(positions.round().astype(int))]
    terms = problem.terms[1:, atom[distinct.searchsorted(knots)]]

    # Orthonormal over the bulk of the data, so that one prior variance suits them all.
    smooth = interpolate.CubicSpline(knots, terms, axis=1)
    bulk = smooth(support.quantile(PERCENTILES)).T
    _, lengths, directions = np.linalg.svd(bulk - bulk.mean(0), full_matrices=False)
    varying = lengths > COLLINEAR * lengths[0]
    whitening = directions[varying] * (np.sqrt(len(bulk)) / lengths[varying, None])
    return partial(_continued, smooth, bulk.mean(0)[:, None], whitening)


@dataclass(frozen=True, eq=False)
class Counts:
    values: Array  # distinct and sorted
    table: sparse.csr_array  # samples x values, in effective observations
    lone: Array  # whether each sample is a single row, for which the others can speak
    tilt: Callable[[Array], Array]
    sampling: CellCovariance | None  # None for plain multinomial counts

    @classmethod
    def of_samples(cls, fit: Fit, support: Support, design_effect: float) -> Counts:
        problem = fit.problem
        rows = fit.rows
        distinct, rank = problem.distinct[0]
        cells = rows.sample, rows.at_atoms(rank)
        table = sparse.csr_array((rows.weights / design_effect, cells))
        lone = (np.bincount(rows.sample, rows.freq) == 1) & (not fit.solution.recession.size)
        sampling = None if fit.exchangeable else partial(_of_units, fit, design_effect)
        return cls(distinct, table, lone, tilt_terms(fit, support), sampling)

    @classmethod
    def of_masses(cls, masses: Masses) -> Counts:
        fit = masses.distribution.fit
        distinct, rank = fit.problem.distinct[masses.response]
        size = masses.size / masses.masses.sum()
        table = np.bincount(rank, masses.distribution.masses) * size
        table[table < NO_MASS] = 0
        tilt = tilt_terms(fit, masses.support)
        sampling = partial(_of_masses, masses, size)
        return cls(distinct, sparse.csr_array(table[None]), np.zeros(1, bool), tilt, sampling)

    def alone(self, sample: int) -> Counts:
        """One sample's row, which borrows nothing."""
        sampling = self.sampling and partial(_of_one, self.sampling, sample, len(self.lone))
        return replace(
            self, table=self.table[[sample]], lone=self.lone[[sample]], sampling=sampling
        )


def _of_units(fit: Fit, design_effect: float, bin_of: Array, bins: int) -> Callable[[Array], Array]:
    """The fit's sandwich. All the rows in one cell have the same influence."""
    rows = fit.rows
    column = rows.at_atoms(bin_of[fit.problem.distinct[0][1]])
    cell = rows.sample * bins + column.clip(0)
    scale = (column >= 0) / design_effect  # a spike lies in no bin
    return partial(_summed, fit.sandwich.merged(tally(cell, scale, fit.problem.samples * bins)))


def _summed(sandwich: Sandwich, by_cell: Array) -> Array:
    influence = by_cell.reshape(-1, by_cell.shape[2]).T
    return sandwich(lambda part: influence[:, part], len(influence), False)


def _of_masses(masses: Masses, size: float, bin_of: Array, bins: int) -> Callable[[Array], Array]:
    distribution = masses.distribution
    rank = distribution.fit.problem.distinct[masses.response][1]
    influence = distribution.expect(applied(partial(among, bins), bin_of[rank]), False)[1]
    return partial(_quadratic, size**2 * influence.covariance())


def _quadratic(covariance: Array, by_cell: Array) -> Array:
    return by_cell[0].T @ covariance @ by_cell[0]


def _of_one(
    sampling: CellCovariance, sample: int, samples: int, bin_of: Array, bins: int
) -> Callable[[Array], Array]:
    return partial(_padded, sampling(bin_of, bins), (sample, samples - sample - 1))


def _padded(covariance: Callable[[Array], Array], pad: tuple[int, int], by_cell: Array) -> Array:
    return covariance(np.pad(by_cell, (pad, (0, 0), (0, 0))))
