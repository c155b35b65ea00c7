"""Which covariates a level never has, so that an average over them would be pure extrapolation.

Rows are put in order by a linear propensity score for the level, each row's from a fit without it.
The level lacks the lowest of them, as far as it is twenty times rarer there than it is overall.
"""

from __future__ import annotations

import numpy as np

from ..blocks import Array
from ..likelihood.problem import mid_distribution

RARE = 0.05
LEAST_SHARE = 0.1  # of the rows; fewer are ordinary imbalance


def _regressors(rows: Array, shares: Array) -> Array:
    """Columns x samples. Ranks tame outliers, and their squares find a level in the middle."""
    columns = [np.ones(len(rows))]
    for column in rows.T[np.ptp(rows, axis=0) > 0]:
        if ((column == column.min()) | (column == column.max())).all():
            columns.append(1.0 * (column > column.min()))
        else:
            ranks = mid_distribution(np.unique(column, return_inverse=True)[1], shares) - 0.5
            columns += [ranks, ranks**2]
    return np.array(columns)


def lacking(rows: Array, own: Array, sizes: Array) -> Array:
    """For each sample, whether the level lacks its covariates.

    `rows` are the samples' rows of the design were they all at the level, and `own` marks those
    that are.
    """
    nowhere = np.zeros(len(rows), bool)
    share = sizes @ own / sizes.sum()
    if RARE * share * sizes.sum() <= 0.5:  # so few rows lack much by chance
        return nowhere
    x = _regressors(rows, sizes / sizes.sum())
    response = np.linalg.pinv(x * sizes @ x.T, hermitian=True, rtol=1e-10) @ x
    leverage = np.minimum(np.vecdot(response.T, x.T), 0.9)
    score = (x @ (own * sizes) @ response - leverage * own) / (1 - leverage)
    rank = np.unique(score.round(9), return_inverse=True)[1]
    # The cut is where the level has fallen furthest short of that rare count, if by half a row.
    shortfall = np.bincount(rank, sizes * (RARE * share - own)).cumsum()
    lacks = rank <= shortfall.argmax()
    return lacks if shortfall.max() > 0.5 and sizes @ lacks > LEAST_SHARE * sizes.sum() else nowhere
