"""Which covariates a level never has, so that an average over them would be pure extrapolation.

Rows are put in order by a linear propensity score for the level, each row's from a fit without it.
The level lacks the lowest of them, as far as it is twenty times rarer there than it is overall. The
share that is left out grows by degrees with the evidence, so that no one row decides it.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property

import numpy as np
from scipy import special

from ..blocks import Array
from ..likelihood.problem import mid_distribution

RARE = 0.05
LEAST_SHARE = 0.1  # of the rows. Fewer are ordinary imbalance, and twice as many all go
LEAST_SURPRISE = 7.0  # minus the log chance of so wide a gap. At twice this, all of it goes


def _ramp(value: float, least: float) -> float:
    """Zero up to `least`, and one from twice that."""
    return float(np.clip(value / least - 1, 0, 1))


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
    def _regression(self) -> tuple[Array, Array, Array]:
        """The regressors, their inverse sums of squares, and each sample's leverage."""
        x = self._regressors
        inverse = np.linalg.pinv(x * self._sizes @ x.T, hermitian=True, rtol=1e-10)
        return x, inverse, np.minimum(np.vecdot((inverse @ x).T, x.T), 0.9)

    def lacking(self, own: Array) -> Array:
        """For each sample, whether the level that the `own` samples have lacks its covariates."""
        sizes = self._sizes
        x, inverse, leverage = self._regression
        score = (inverse @ (x[:, own] @ sizes[own]) @ x - leverage * own) / (1 - leverage)
        rank = np.unique(score.round(9), return_inverse=True)[1]

        # The gap ends where the level has fallen furthest short of its rare count.
        count = sizes @ own
        below = np.bincount(rank, sizes).cumsum() / sizes.sum()
        own_below = np.bincount(rank, sizes * own).cumsum() / max(count, 1)
        end = (RARE * below - own_below).argmax()
        gap, own_gap = below[end], own_below[end]

        # Chernoff's bound on the chance that so few of the level's rows fall in it.
        divergence = special.rel_entr([own_gap, 1 - own_gap], [gap, max(1 - gap, 1e-12)]).sum()
        surprise = count * divergence * (own_gap < RARE * gap)
        left_out = gap * _ramp(gap, LEAST_SHARE) * _ramp(surprise, LEAST_SURPRISE)
        return below[rank] <= left_out
