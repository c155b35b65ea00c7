"""What censoring leaves known: how far each distribution was followed, and the atoms' intervals.

Every estimate asks this one object. A CDF is known up to its own limits, and at the intervals'
ends. Inside an interval it is interpolated, and its confidence limits allow for any position there.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import interpolate, special

from ...blocks import Array

UNFOLLOWED = 0.1  # the share of an average's rows that may lie beyond their own follow-up
MAX_BRACKETS = 20  # whose density is drawn bracket by bracket, however narrow they are
STEPS = 64  # of equal probability, in which a bracket is tabulated
TABULATED = 2**20  # points of all brackets together: many narrow ones need fewer steps each
POINTS_PER_STEP = 64  # at which the guide is evaluated, to be inverted


def own_limits(bounds: Array, group: Array) -> Array:
    """2 x groups: the limits beyond which a group has only censored rows; else infinite."""
    limits = []
    for near, far in -bounds[::-1], bounds:  # the lower limits mirror the upper ones
        censored = np.isinf(far)
        last_censored, last_seen = np.full((2, group.max() + 1), -np.inf)
        np.maximum.at(last_censored, group[censored], near[censored])
        np.maximum.at(last_seen, group[~censored], far[~censored])
        is_open = np.nextafter(last_censored, np.inf) >= last_seen
        limits.append(np.where(is_open, last_censored, np.inf))
    return np.array([-limits[0], limits[1]])


def shortest(limits: Array, weights: Array) -> tuple[float, float]:
    """From the lower and upper limits of some rows, those of their average."""
    low = -np.quantile(-limits[0], UNFOLLOWED, weights=weights, method="inverted_cdf")
    high = np.quantile(limits[1], UNFOLLOWED, weights=weights, method="inverted_cdf")
    return float(low), float(high)


class Observable:
    """What can be seen of a response that is not censored: all of it. Limits are low and high."""

    @property
    def intervals(self) -> Known | None:
        """Itself, if any atom is an interval."""
        return None

    def limits_at(self, rows: Array) -> Array:
        """2 x rows of the design: those of their levels."""
        return np.broadcast_to([[-np.inf], [np.inf]], (2, len(rows)))

    def of_mixture(self, limits: Array, shares: Array) -> tuple[float, float]:
        """From those of its rows."""
        return -np.inf, np.inf

    def limits_of_samples(self, samples: Array) -> tuple[float, float]:
        """The nearest that any of these samples' own rows have."""
        return -np.inf, np.inf

    def limits_of_rows(self, positions: Array) -> tuple[float, float]:
        """Those of any observations, taken together."""
        return -np.inf, np.inf


EVERYTHING = Observable()


@dataclass(frozen=True, eq=False)
class Known(Observable):
    """What censoring leaves."""

    extents: Array  # 2 x atoms: the ends of each one's interval
    totals: Array  # the pooled weight on each atom
    follow_up: Callable[[Array], Array]  # as `limits_at`
    bounds: Array  # 2 x observations: the ends of each one's interval
    sample: Array  # of each observation

    @property
    def intervals(self) -> Known | None:
        return self if self.wide.any() else None

    def limits_at(self, rows: Array) -> Array:
        return self.follow_up(rows)

    def of_mixture(self, limits: Array, shares: Array) -> tuple[float, float]:
        return shortest(limits, shares)

    @cached_property
    def _of_samples(self) -> Array:
        return own_limits(self.bounds, self.sample)

    def limits_of_samples(self, samples: Array) -> tuple[float, float]:
        lows, highs = self._of_samples[:, samples]
        return float(lows.max()), float(highs.min())

    def limits_of_rows(self, positions: Array) -> tuple[float, float]:
        low, high = own_limits(self.bounds[:, positions], np.zeros(len(positions), int))[:, 0]
        return float(low), float(high)

    @cached_property
    def wide(self) -> Array:
        """Whether each atom is an interval, and not a value."""
        return self.extents[0] < self.extents[1]

    @cached_property
    def end_to_end(self) -> bool:
        """Whether most intervals touch the next, as brackets of income or rounded values do."""
        left, right = self.extents
        touching = (right[:-1] == left[1:]) & self.wide[1:]
        return bool(self.wide.any() and 2 * touching.sum() >= self.wide.sum() - 1)

    @cached_property
    def bracketed(self) -> bool:
        """Whether they are also too few, or one is too wide, to be smoothed as rounding is."""
        left, right = self.extents
        quartiles = np.quantile(right, [0.25, 0.75], weights=self.totals, method="inverted_cdf")
        is_coarse = len(left) <= MAX_BRACKETS or (right - left).max() > np.ptp(quartiles)
        return bool(self.end_to_end and is_coarse)

    def _guide(self, y: Array) -> Array:
        """A smooth CDF through the pooled one at the brackets' ends, with normal tails.

        A response that is never negative goes on the log scale, and so has lognormal tails.
        """
        ends = self.extents[1, :-1]
        scores = special.ndtri(self.totals.cumsum()[:-1] / self.totals.sum())
        if self.extents.min() >= 0 and ends[0] > 0:
            ends, y = np.log(ends), np.log(y.clip(1e-300))
        ends, first = np.unique(ends, return_index=True)
        if len(ends) < 2:
            return np.zeros(y.shape)
        scores = scores[first]
        inside = y.clip(ends[0], ends[-1])
        # Each tail takes its slope across a whole deviation, since a narrow bracket's is noise.
        inner = scores.searchsorted([scores[0] + 1, scores[-1] - 1])
        inner = inner.clip([1, 0], [len(ends) - 1, len(ends) - 2])
        slopes = (scores[inner] - scores[[0, -1]]) / (ends[inner] - ends[[0, -1]])
        beyond = (y - inside) * np.where(y < inside, slopes[0], slopes[-1])
        return special.ndtr(interpolate.PchipInterpolator(ends, scores)(inside) + beyond)

    @cached_property
    def points(self) -> Array:
        """Atoms x an odd number, from end to end of each, in steps of equal probability.

        The even columns are the edges of the steps, and the odd ones their medians.
        """
        left, right = self.extents
        if not self.end_to_end:
            return np.linspace(left, right, 3, axis=1)
        steps = int(np.clip(TABULATED // len(left) // POINTS_PER_STEP, 1, STEPS))
        along = np.linspace(0, 1, POINTS_PER_STEP * steps + 1)
        y = left[:, None] + np.outer(right - left, along)
        # Each atom's guide is scaled to run from 2 k to 2 k + 1, so one lookup inverts them all.
        heights = self._guide(y) + 1e-9 * along
        heights = (heights - heights[:, :1]) / np.ptp(heights, axis=1, keepdims=True)
        starts = 2 * np.arange(len(left))[:, None]
        levels = starts + np.linspace(0, 1, 2 * steps + 1)
        return np.interp(levels, (starts + heights).ravel(), y.ravel())
