"""The CDF and quantiles of one quantity under a fitted distribution, with their influence."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from ...blocks import Array
from ...likelihood.problem.known import Known
from ...likelihood.problem.problem import mid_distribution
from ..variances.influence import Influence
from .distribution import FittedDistribution, applied
from .measured import Measured, cell_widths, located_in_cells

type Ties = str | Measured  # "step", "spread", or as a prediction spreads every value
SLACK = 1e-11  # keeps rounding from skipping a step that the CDF just reaches
NO_MASS = 1e-9  # a probability that counts as zero
REACH = 1.96  # standard errors to each side of a level, across which the CDF's slope is taken
TIED_JUMP = 0.5  # a jump of the CDF, in its standard errors, beyond which a value counts as tied


def at_most(limits: Array, values: Array) -> Array:
    return values <= limits[:, None]


def among(count: int, numbers: Array) -> Array:
    """An indicator of each number from 0 to `count` - 1."""
    return numbers == np.arange(count)[:, None]


@dataclass(frozen=True)
class Marginal:
    """The quantity takes the sorted values `distinct`, and each atom has the one at its `rank`."""

    distribution: FittedDistribution
    distinct: Array
    rank: Array

    @classmethod
    def of(cls, distribution: FittedDistribution, response: int) -> Marginal:
        return cls(distribution, *distribution.fit.problem.distinct[response])

    @property
    def values(self) -> Array:
        return self.distinct[self.rank]

    @cached_property
    def heights(self) -> Array:
        """The CDF below the first value and at each."""
        heights = np.bincount(self.rank, self.distribution.masses).cumsum()
        return np.append(0, heights / heights[-1])

    def mid_distribution(self) -> Array:
        """At each atom, the mass below it plus half the mass on it."""
        return mid_distribution(self.rank, self.distribution.masses)

    def located(self, y: Array) -> tuple[Array, Array]:
        """The last value whose mass starts at or below y, and the share of it that lies there."""
        position = np.maximum(self.distinct.searchsorted(y, "right") - 1, 0)
        return position, 1.0 * (y >= self.distinct[position])

    def cdf(self, y: Array) -> Array:
        position, share = self.located(y)
        return (1 - share) * self.heights[position] + share * self.heights[position + 1]

    def cdf_influence(self, y: Array) -> Influence:
        ranks = self.distinct.searchsorted(y, "right") - 1
        return self.distribution.expect(applied(partial(at_most, ranks), self.rank))[1]

    def _position(self, q: Array) -> Array:
        levels = np.clip(np.nan_to_num(q) - SLACK, SLACK, 1 - SLACK)
        return self.heights[1:].searchsorted(levels)

    def within(self, position: Array, share: Array) -> Array:
        """The point below which each of these values has that share of its mass."""
        return self.distinct[position]

    def quantile(self, q: Array) -> Array:
        """The left-continuous inverse of the CDF."""
        position = self._position(q)
        jump = self.heights[position + 1] - self.heights[position]
        return self.within(position, np.clip((q - self.heights[position]) / jump, 0, 1))

    def _run(self, at: Array, low: Array, high: Array, errors: Array) -> Array:
        """The distance between the quantiles at two levels around that of `at`."""
        distinct = self.distinct
        first = self._position(low)
        last = self._position(high)
        # A quantile of tied data can be wrong by a whole step, so it reaches halfway to the next.
        tied = self.cdf(at) - self.cdf(np.nextafter(at, -np.inf)) > TIED_JUMP * errors
        before = (distinct[first] + distinct[np.maximum(first - 1, 0)]) / 2
        after = (distinct[last] + distinct[np.minimum(last + 1, len(distinct) - 1)]) / 2
        return np.where(tied, after - before, distinct[last] - distinct[first])

    def bounds(self, levels: Array) -> Array:
        """For each pair of levels, the least quantile at the first and the most at the second."""
        return self.quantile(levels)

    def level_influence(self, q: Array) -> tuple[Influence, Array]:
        """The influence of the CDF at these quantiles, and its standard errors."""
        at = self.quantile(q)
        below = np.nextafter(at, -np.inf)
        # Of the two ends of the jump, the one nearer the median is never stuck at zero or one.
        end = np.where((q > 0.5) & (self.cdf(below) > NO_MASS), below, at)
        # A tie takes that end away from q, where a probability has another variance.
        height = self.cdf(end).clip(NO_MASS, 1 - NO_MASS)
        to_level = np.sqrt(q * (1 - q) / (height * (1 - height)))
        influence = self.cdf_influence(end).scale(to_level)
        return influence, influence.errors

    def _slope(self, run: Array, low: Array, high: Array) -> Array:
        """Of a quantile in the CDF. NaN if the levels reach beyond the data or their limits."""
        least, most = self.distribution.limits
        bounded = (low > 0) & (high < 1)
        bounded &= (self.quantile(low) >= least) & (self.quantile(high) <= most)
        return np.where(bounded, -run / np.maximum(high - low, NO_MASS), np.nan)

    def quantile_influence(self, q: Array) -> tuple[Influence, Array]:
        """The influence of the quantiles, and the standard error of the CDF there.

        The density that scales it is the CDF's slope across its own interval (Woodruff's method),
        so it needs no bandwidth.
        """
        influence, errors = self.level_influence(q)
        low = np.maximum(q - REACH * errors, 0)
        high = np.minimum(q + REACH * errors, 1)
        run = self._run(self.quantile(q), low, high, errors)
        return influence.scale(self._slope(run, low, high)), errors


class IntervalMarginal(Marginal):
    """Where atoms are intervals. Figures inside one are interpolated, and have slack."""

    @cached_property
    def _edges(self) -> Array:
        """Atoms x the edges of steps of equal probability."""
        known = self.distribution.fit.problem.intervals
        assert known is not None
        return known.points[:, ::2]

    def located(self, y: Array) -> tuple[Array, Array]:
        edges = self._edges
        steps = edges.shape[1] - 1
        atom = np.maximum(edges[:, 0].searchsorted(y, "right") - 1, 0)
        place = np.interp(y, edges.ravel(), np.arange(edges.size), left=0)
        return atom, ((place - atom * (steps + 1)) / steps).clip(0, 1)

    def cdf_influence(self, y: Array) -> Influence:
        atom, share = self.located(y)
        features = applied(partial(_up_to, atom, share), self.rank)
        in_doubt = np.diff(self.heights)[atom] * (share > 0) * (share < 1)
        slack = np.column_stack([share, 1 - share]) * in_doubt[:, None]
        return self.distribution.expect(features)[1].with_slack(slack)

    def within(self, position: Array, share: Array) -> Array:
        steps = self._edges.shape[1] - 1
        place = position * (steps + 1) + np.nan_to_num(share) * steps
        return np.interp(place, np.arange(self._edges.size), self._edges.ravel())

    def bounds(self, levels: Array) -> Array:
        return self._edges[self._position(levels), [0, -1]]

    def quantile_influence(self, q: Array) -> tuple[Influence, Array]:
        # The CDF is known at an interval's ends, so its error is taken at the inner one.
        at_ends = Marginal(self.distribution, self.distinct, self.rank)
        influence, errors = at_ends.level_influence(q)
        levels = (q[:, None] + REACH * errors[:, None] * [-1, 1]).clip(0, 1)
        interpolated = self.quantile(levels)
        slack = np.abs(self.bounds(levels) - interpolated)
        slope = self._slope(np.ptp(interpolated, axis=1), *levels.T)
        return influence.scale(slope).with_slack(np.nan_to_num(slack)), errors


def _up_to(atom: Array, share: Array, rank: Array) -> Array:
    """Points x atoms: the share of each atom's mass at or below the points that were `located`."""
    return (rank < atom[:, None]) + share[:, None] * (rank == atom[:, None])


class SpreadMarginal(Marginal):
    """With each tied value's mass spread evenly over its rounding cell, as for grouped data.

    Its quantiles move smoothly with the data, so that tests on them hold their level. Without ties
    they are the usual ones.
    """

    @cached_property
    def _cells(self) -> tuple[Array, Array]:
        """The start and the width of each value's cell."""
        problem = self.distribution.fit.problem
        tied = problem.rows.ties(self.rank, len(self.distinct)) > 1
        width = cell_widths(self.distinct) * tied
        width[[0, -1]] = 0  # a pile at an end is a bound, and no rounding
        return self.distinct - width / 2, width

    def located(self, y: Array) -> tuple[Array, Array]:
        return located_in_cells(*self._cells, y)

    def cdf_influence(self, y: Array) -> Influence:
        return self.distribution.expect(applied(partial(_up_to, *self.located(y)), self.rank))[1]

    def within(self, position: Array, share: Array) -> Array:
        start, width = self._cells
        return start[position] + width[position] * share

    def _run(self, at: Array, low: Array, high: Array, errors: Array) -> Array:
        return self.quantile(high) - self.quantile(low)


@dataclass(frozen=True)
class MeasuredMarginal(SpreadMarginal):
    """As a prediction takes it: with every value spread, and with tails beyond the data."""

    measured: Measured

    def located(self, y: Array) -> tuple[Array, Array]:
        return self.measured.located(y)

    def within(self, position: Array, share: Array) -> Array:
        return self.measured.within(position, share)


def marginal_of(distribution: FittedDistribution, response: int, ties: Ties = "step") -> Marginal:
    """The kind that suits the response."""
    problem = distribution.fit.problem
    if problem.intervals is not None:
        return IntervalMarginal.of(distribution, response)
    if isinstance(ties, Measured):
        return MeasuredMarginal(distribution, *problem.distinct[response], ties)
    return (Marginal if ties == "step" else SpreadMarginal).of(distribution, response)


def common_ground(
    first: FittedDistribution, second: FittedDistribution, marker: tuple[Array, Array]
) -> tuple[Array, Array, Array]:
    """A marker's values and the atoms' ranks, with all beyond either's limits made one.

    Also which of those values stand for a range, in which the two cannot be told apart.
    """
    distinct, rank = marker
    known = first.fit.problem.known
    if not isinstance(known, Known):
        return distinct, rank, np.zeros(len(distinct), bool)
    low, high = np.clip(first.limits, [second.limits[0], -np.inf], [np.inf, second.limits[1]])
    held = distinct.clip(np.nextafter(low, -np.inf), np.nextafter(high, np.inf))
    distinct, chosen, rank = np.unique(held, return_index=True, return_inverse=True)
    return distinct, rank, (distinct < low) | (distinct > high) | known.wide[chosen]
