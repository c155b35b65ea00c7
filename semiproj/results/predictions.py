"""The results' predictions for many rows at once."""

from __future__ import annotations

import warnings
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..blocks import Array
from ..data.columns import distinct_rows
from ..exceptions import ExtrapolationWarning
from ..inference import functionals, theta
from ..inference.adaptive import Poolings
from .base import FitResults


def _answerable(poolings: Poolings, pooling: str, rows: Array | None) -> tuple[Array, Array]:
    """The distinct rows that have an answer, standardised, and each row's place there or -1."""
    tilt = poolings.tilt
    if rows is None:
        return poolings.fit.problem.design, tilt.data.sample
    place = np.full(len(rows), -1)
    known = np.flatnonzero(~np.isnan(rows).any(1))
    far = theta.too_far(partial(poolings.smooth, pooling), tilt, rows[known])
    far |= theta.undetermined(poolings.fit, tilt, tilt.standardised(rows[known]))
    if far.any():
        message = (
            f"{far.sum():,} of {len(rows):,} rows lie too far beyond the data, or where separation "
            "leaves the fit undetermined. Their predictions are NaN."
        )
        warnings.warn(message, ExtrapolationWarning, stacklevel=4)
    known = known[~far]
    if known.size:
        place[known], representative = distinct_rows(list(rows[known].T))
        known = known[representative]
    return tilt.standardised(rows[known]), place


def predictions(
    poolings: Poolings,
    pooling: str,
    exog: Any,
    rows: Array | None,
    levels: Array | None = None,
    response: int | None = None,
) -> Any:
    """Means, or quantiles at `levels`, for the design's `rows` of `exog`; or the data's if None."""
    problem = poolings.fit.problem
    data = poolings.tilt.data
    source = poolings[pooling]
    responses = list(range(len(data.responses))) if response is None else [response]
    if levels is None and any(problem.open_ends):
        functionals.mean(source.distribution(problem.design), "", {"": 0})  # which says why not
    distinct, place = _answerable(poolings, pooling, rows)
    index = data.index if rows is None else getattr(exog, "index", None)
    index = index if isinstance(index, pd.Index) and len(index) == len(place) else None
    columns = (
        [data.responses[j] for j in responses] if levels is None else pd.Index(levels, name="q")
    )
    table = np.full((len(distinct) + 1, len(columns)), np.nan)
    if len(distinct) and levels is None:
        table[:-1] = source.means(distinct, problem.values[responses])
    elif len(distinct) and levels is not None:
        low, high = problem.limits
        found = source.quantiles(distinct, responses[0], levels)
        table[:-1] = np.where((found < low) | (found > high), np.nan, found)
    frame = pd.DataFrame(table[place], index, columns)
    return frame.squeeze(axis=1) if levels is None else frame


class PredictionMethods(FitResults):
    def predict(
        self,
        exog: Any = None,
        *,
        quantiles: ArrayLike | None = None,
        response: str | None = None,
        pooling: str = "adaptive",
    ) -> pd.Series | pd.DataFrame:
        """The conditional mean of each row, or its quantiles.

        Parameters
        ----------
        exog : DataFrame or dict, optional
            New rows; by default those of the fit.
        quantiles : array_like, optional
            Levels strictly between 0 and 1.
        response : str, optional
            One of several responses. Quantiles need it.
        pooling : {"adaptive", "full", "none"}
            As in `mean`.

        Returns
        -------
        Series or DataFrame
            With `quantiles`, a column for each. NaN for a row that is incomplete or far beyond the
            data, and for a quantile beyond a censoring limit. `mean` and `quantile` give the same
            figures with standard errors.

        Warns
        -----
        ExtrapolationWarning
            With the number of rows that are too far beyond the data.

        Examples
        --------
        >>> res.predict({"species": ["Gentoo", "Adelie"]}).round(1).tolist()
        [217.2, 190.0]
        >>> res.predict({"species": ["Gentoo"]}, quantiles=[0.25, 0.5]).to_numpy().tolist()
        [[212.0, 216.0]]
        """
        poolings = self._poolings
        rows = None if exog is None else self._data.code(exog)
        levels = None if quantiles is None else functionals.points(quantiles, "quantiles", True)
        column = None if response is None and levels is None else self._data.response(response)
        return predictions(poolings, pooling, exog, rows, levels, column)
