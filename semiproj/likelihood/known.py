"""What censoring leaves known: how far each distribution was followed, and the atoms' intervals.

Every estimate asks this one object. A CDF is known up to its own limits, and at the intervals'
ends. Inside an interval it is interpolated, and its confidence limits allow for any position there.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import interpolate, special

from ..blocks import Array

UNFOLLOWED = 0.1  # the share of an average's rows that may lie beyond their own follow-up
MAX_BRACKETS = 20  # more are as good as rounding
STEPS = 64  # of equal probability, in which a bracket is tabulated


def shortest(limits: Array, weights: Array) -> tuple[float, float]:
    """From the lower and upper limits of some rows, those of their average."""
    ends = [
        np.quantile(each, UNFOLLOWED, weights=weights, method="inverted_cdf")
        for each in (-limits[0], limits[1])
    ]
    return -float(ends[0]), float(ends[1])


@dataclass(frozen=True, eq=False)
class Known:
    extents: Array  # 2 x atoms: the ends of each one's interval
    totals: Array  # the pooled weight on each atom
    limits_at: Callable[[Array], Array]  # rows of the design -> 2 x rows: their levels' limits
    of_samples: Array  # 2 x samples: the limits of each one's own rows

    @cached_property
    def wide(self) -> Array:
        """Whether each atom is an interval, and not a value."""
        return self.extents[0] < self.extents[1]

    @cached_property
    def bracketed(self) -> bool:
        """Whether a few intervals lie end to end, as incomes do on a questionnaire."""
        left, right = self.extents
        touching = (right[:-1] == left[1:]) & self.wide[1:]
        is_few = self.wide.any() and len(left) <= MAX_BRACKETS
        return bool(is_few and 2 * touching.sum() >= self.wide.sum() - 1)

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
        slopes = np.diff(scores) / np.diff(ends)
        beyond = (y - inside) * np.where(y < inside, slopes[0], slopes[-1])
        return special.ndtr(interpolate.PchipInterpolator(ends, scores)(inside) + beyond)

    @cached_property
    def points(self) -> Array:
        """Atoms x an odd number, from end to end of each, in steps of equal probability.

        The even columns are the edges of the steps, and the odd ones their medians.
        """
        left, right = self.extents
        if not self.bracketed:
            return np.linspace(left, right, 3, axis=1)
        points = np.linspace(left, right, 2 * STEPS + 1, axis=1)
        along = np.linspace(0, 1, 4001)
        for atom in np.flatnonzero(self.wide):
            y = np.interp(along, [0, 1], self.extents[:, atom])
            heights = self._guide(y) + 1e-9 * along
            points[atom] = np.interp(
                np.linspace(heights[0], heights[-1], 2 * STEPS + 1), heights, y
            )
        return points
