"""How far the rows of each level were followed, or down to which limit they were detected."""

import numpy as np

from ..blocks import Array
from ..data.design import Design
from ..data.model_data import ModelData
from ..likelihood.problem.known import own_limits
from ..likelihood.problem.problem import RowFinder


def _factor_columns(design: Design) -> list[Array]:
    """The columns that tell apart each factor's levels, and the cells of their interactions."""
    if design.saturated:
        return [np.arange(len(design.columns))]
    of_factors = {}
    for term, factors in design.terms.items():
        columns = np.flatnonzero(np.array(design.term_of) == term)
        is_binary = len(columns) == 1 and len(np.unique(design.matrix[:, columns])) == 2
        if len(factors) == 1 and (term in design.contrasts or is_binary):
            of_factors[term] = columns
    crossed = (factors for factors in design.terms.values() if set(factors) <= set(of_factors))
    return [np.concatenate([of_factors[name] for name in factors]) for factors in crossed]


class FollowUp:
    """A row of the design is followed as far as the least followed of its factors' levels.

    In a saturated design the levels are the samples. A covariate sets no limit.
    """

    def __init__(self, data: ModelData, bounds: Array) -> None:
        self._factors = []
        for columns in _factor_columns(data.design):
            coding, level = np.unique(data.design.matrix[:, columns], axis=0, return_inverse=True)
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
