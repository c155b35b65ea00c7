"""The sum of squares of the rows' influences, with what a fit asks to be done to them first."""

from collections.abc import Callable

import numpy as np

from ...blocks import Array, Index
from ...likelihood.optimize.fit import Fit
from ...likelihood.problem.sampling import tally, weighted_totals
from ...likelihood.problem.small_sample import LEAST_SHOWN
from .linearisation import RowValues


def sandwich(
    fit: Fit,
    at_rows: RowValues,
    size: int,
    diagonal: bool = False,
    by_covariates: Callable[[Index], Array] | None = None,
    by_cluster: Array | None = None,
    at_null: bool = False,
) -> Array:
    """The sum of squares and products of the rows' influences, as the fit's sampling takes it.

    Where each sample is a stratum of fixed size, they are centred within samples. That is left out
    `at_null`, where their totals are what is being tested. `by_cluster` is quantities x clusters:
    factors on the squares.
    """
    rows = fit.rows
    means = None
    if fit.problem.saturated and not at_null:
        by_sample = tally(rows.sample, rows.weights, fit.problem.samples)
        means = weighted_totals(lambda part: at_rows(rows.take(part)), size, by_sample)
        means /= fit.problem.sizes
    # A row that the baseline has bent to shows too little of its score, and is scaled up as in HC3.
    leverages = fit.likelihood.leverages(fit.z) if at_null or (fit.guarded and fit.robust) else 0.0
    shown = np.broadcast_to(np.maximum(1 - leverages, LEAST_SHOWN), len(rows))

    def influence(part: slice) -> Array:
        values = at_rows(rows.take(part)) / shown[part]
        if means is not None:
            values = values - means[:, rows.sample[part]]
        return values if by_covariates is None else values + by_covariates(part)

    summed = fit.sandwich if by_cluster is None else fit.sandwich._replace(factors=by_cluster)
    return summed(influence, size, diagonal)
