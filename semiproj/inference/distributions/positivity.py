"""Which covariates a level never has, so that an average over them would be pure extrapolation.

Rows are put in order by a linear propensity score for the level, each row's from a fit without it.
The level lacks the lowest of them, as far as it is twenty times rarer there than it is overall. The
share that is left out grows by degrees with the evidence, so that no one row decides it.
"""

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from ...blocks import Array
from ...likelihood.problem.problem import mid_distribution

RARE = 0.05  # a level's frequency in a gap, over its frequency overall
LEAST_SHARE = 0.1  # of the rows
# Over these ranges, from none of a gap to all of it is left out.
GAPS = (LEAST_SHARE, 0.2)  # its share of the rows. A narrower one is ordinary imbalance
SURPRISES = (11.0, 16.0)  # minus the log of its chance, which the fitted score makes look smaller
LEAST_ROWS = 5  # of a level. Fewer are no such surprise until they miss nine tenths of the rows
MOST_LEVERAGE = 0.9  # a score without its own row is divided by one less the leverage
COLLINEAR = 1e-10  # a relative eigenvalue of the regressors' sums of squares that counts as zero
SCORE_DIGITS = 9  # scores that agree to so many are tied


class Covariates:
    """The `columns` of the design's `rows` that an average leaves as they are."""

    def __init__(self, rows: Array, columns: Iterable[int], sizes: Array) -> None:
        self._sizes = sizes
        shares = sizes / sizes.sum()
        ranks, squares = [], []
        for column in (rows[:, j] for j in columns):
            distinct, rank = np.unique(column, return_inverse=True)
            if len(distinct) > 1:
                centred = mid_distribution(rank, shares) - 0.5
                ranks.append(centred / np.sqrt(centred**2 @ shares))
            if len(distinct) > 2:  # the squares find a level that lies in the middle
                squares.append(ranks[-1] ** 2)
        self._regressors = np.array([np.ones(len(sizes)), *ranks, *squares])
        # Columns x samples, with mean 0 and variance 1. Ranks tame outliers, and keep dummies.
        self.ranks = self._regressors[1 : 1 + len(ranks)]

    @cached_property
    def _regression(self) -> tuple[Array, Array]:
        """The regressors' inverse sums of squares, and each sample's leverage."""
        x = self._regressors
        inverse = np.linalg.pinv(x * self._sizes @ x.T, hermitian=True, rtol=COLLINEAR)
        return inverse, np.minimum(np.vecdot((inverse @ x).T, x.T), MOST_LEVERAGE)

    def lacking(self, own: Array) -> Array:
        """For each sample, whether the level that the `own` samples have lacks its covariates."""
        x, sizes = self._regressors, self._sizes
        inverse, leverage = self._regression
        slopes = inverse @ (x[:, own] @ sizes[own])
        score = (slopes @ x - leverage * own) / (1 - leverage)  # from a fit without the row
        rank = np.unique(score.round(SCORE_DIGITS), return_inverse=True)[1]

        # The gap ends where the level has fallen furthest short of its rare count.
        count = sizes @ own
        below = np.bincount(rank, sizes).cumsum() / sizes.sum()
        own_below = np.bincount(rank, sizes * own).cumsum() / max(count, 1)
        end = (RARE * below - own_below).argmax()
        gap, own_gap = below[end], own_below[end]
        if not own_gap < RARE * gap:
            return np.zeros(len(own), bool)

        # The level's rows all miss the gap with the chance (1 - gap)^count. Each row that is there
        # speaks for twenty that were expected.
        surprise = -count * (np.log(max(1 - gap, 1e-12)) + own_gap / RARE)
        left_out = gap * np.interp(gap, GAPS, [0, 1]) * np.interp(surprise, SURPRISES, [0, 1])
        return below[rank] <= left_out


def in_gaps(points: Array, x: Array, own: Array, sizes: Array) -> Array:
    """Whether each point lies in a stretch of x that has many rows, and none of the `own`."""
    ends = np.unique(x[own])
    between = ~np.isin(x, ends)
    gaps = np.bincount(ends.searchsorted(x[between]), sizes[between], len(ends) + 1) / sizes.sum()
    # As in `lacking`, the own rows all miss a gap with the chance (1 - gap)^count. Rows with
    # one x may be one subject's, and so count once.
    surprises = -len(ends) * np.log1p(-gaps)
    is_gap = (gaps > LEAST_SHARE) & (surprises > SURPRISES[0])
    return is_gap[ends.searchsorted(points)] & ~np.isin(points, ends)
