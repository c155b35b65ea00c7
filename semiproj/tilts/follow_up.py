"""How far the rows of each level were followed, or down to which limit they were detected."""

from __future__ import annotations

import numpy as np

from ..blocks import Array
from ..data.model_data import ModelData
from ..likelihood.problem import RowFinder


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


class FollowUp:
    """A row of the design is followed as far as the least followed of its factors' levels.

    In a saturated design the levels are the samples. A covariate sets no limit.
    """

    def __init__(self, data: ModelData, bounds: Array) -> None:
        design = data.design
        term_of = np.array(design.term_of)
        self._factors = []
        for term in [None] if design.saturated else dict.fromkeys(design.term_of):
            columns = np.flatnonzero((term_of == term) | design.saturated)
            coding, level = np.unique(design.matrix[:, columns], axis=0, return_inverse=True)
            if design.saturated or term in design.contrasts or len(coding) == 2:
                limits = own_limits(bounds, level[data.sample])
                self._factors.append((columns, RowFinder(coding), limits))

    def at(self, rows: Array) -> Array:
        """2 x rows of the user's design."""
        low, high = np.full((2, len(rows)), [[-np.inf], [np.inf]])
        for columns, finder, limits in self._factors:
            level = finder.nearest(rows[:, columns])[0]
            low = np.maximum(low, limits[0, level])
            high = np.minimum(high, limits[1, level])
        return np.array([low, high])
