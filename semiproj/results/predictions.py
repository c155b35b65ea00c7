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
from ..exceptions import ExtrapolationWarning, InputError, check_alpha
from ..inference import conditional, functionals, theta
from ..inference.adaptive import Poolings
from ..inference.distribution import NEGLIGIBLE
from .naming import NamingMethods

MAX_PREDICTED = 20_000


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
        warnings.warn(message, ExtrapolationWarning, stacklevel=5)
    known = known[~far]
    if known.size:
        place[known], representative = distinct_rows([0 * known, *rows[known].T])
        known = known[representative]
    return tilt.standardised(rows[known]), place


class NewRows:
    """The design's `rows` for `exog`, or the data's own if None. Each distinct one is read once."""

    def __init__(self, poolings: Poolings, pooling: str, exog: Any, rows: Array | None) -> None:
        self.data = poolings.tilt.data
        self.problem = poolings.fit.problem
        self.source = poolings[pooling]
        self.distinct, self._place = _answerable(poolings, pooling, rows)
        index = self.data.index if rows is None else getattr(exog, "index", None)
        fits = isinstance(index, pd.Index) and len(index) == len(self._place)
        self._index = index if fits else None

    def frame(self, table: Array, columns: Any) -> pd.DataFrame:
        """From figures for the distinct rows."""
        padded = np.vstack([table.reshape(-1, len(columns)), np.full(len(columns), np.nan)])
        return pd.DataFrame(padded[self._place], self._index, columns)

    def means(self, response: int | None = None) -> pd.Series | pd.DataFrame:
        problem = self.problem
        responses = range(len(problem.values)) if response is None else [response]
        table = np.zeros((0, len(responses)))
        if len(self.distinct):
            y = problem.values[0]
            features = np.vstack([problem.centres[responses], y != y.clip(*problem.limits)])
            table, beyond = np.hsplit(self.source.means(self.distinct, features), [-1])
            followed_less = np.not_equal(problem.limits_at(self.distinct).T, problem.limits).any(1)
            unknown = followed_less | (beyond[:, 0] > NEGLIGIBLE)
            table[unknown] = np.nan
            if unknown.all():  # the estimate says why
                functionals.mean(self.source.at(self.distinct[0]), "", {"": 0})
        return self.frame(table, [self.data.responses[j] for j in responses]).squeeze(axis=1)

    def quantiles(self, response: int, q: Array, ties: str) -> pd.DataFrame:
        table = np.zeros((0, len(q)))
        if len(self.distinct):
            low, high = self.problem.limits_at(self.distinct)[..., None]
            table = self.source.quantiles(self.distinct, response, q, ties)
            table[(table < low) | (table > high)] = np.nan
        return self.frame(table, pd.Index(q, name="q"))


class Prediction:
    """Conditional means with their errors, and prediction intervals, as in statsmodels.

    Attributes
    ----------
    predicted_mean, se_mean : ndarray
        NaN where censoring leaves the mean unknown.

    Examples
    --------
    >>> res.get_prediction({"species": ["Gentoo"]}).predicted_mean.round(1).tolist()
    [217.2]
    """

    def __init__(self, rows: NewRows, response: int, ties: str) -> None:
        self._rows = rows
        self._ties = ties
        self._response = response
        self._tables: dict[float, Array] = {}  # of the means, by alpha

    def _of_means(self, alpha: float) -> pd.DataFrame:
        rows = self._rows
        if len(rows.distinct) > MAX_PREDICTED:
            raise InputError(
                f"Standard errors are limited to {MAX_PREDICTED:,} distinct rows, not "
                f"{len(rows.distinct):,}. Use predict(), with quantiles= for prediction intervals."
            )
        if alpha not in self._tables:
            table = np.full((len(rows.distinct), 4), np.nan)
            for positions, means in conditional.means(rows.source, rows.distinct, self._response):
                limits = means.conf_int(alpha).reshape(-1, 2)
                table[positions] = np.column_stack([means.value, means.se, limits])
            self._tables[alpha] = table
        names = ["mean", "mean_se", "mean_ci_lower", "mean_ci_upper"]
        return rows.frame(self._tables[alpha], names)

    @property
    def predicted_mean(self) -> Array:
        return self._of_means(0.05)["mean"].to_numpy()

    @property
    def se_mean(self) -> Array:
        return self._of_means(0.05)["mean_se"].to_numpy()

    def conf_int(self, obs: bool = False, alpha: float = 0.05) -> Array:
        """Limits for each row's mean, or for a new observation.

        Parameters
        ----------
        obs : bool
            Give prediction intervals: the row's fitted quantiles at alpha / 2 and 1 - alpha / 2.
        alpha : float
            0.05 gives 95% intervals.

        Returns
        -------
        ndarray
            Rows x 2.

        Examples
        --------
        >>> res.get_prediction({"species": ["Gentoo"]}).conf_int(True, 0.5).round().tolist()
        [[212.0, 221.0]]
        """
        check_alpha(alpha)
        if not obs:
            return self._of_means(alpha).to_numpy()[:, 2:]
        levels = np.array([alpha / 2, 1 - alpha / 2])
        return self._rows.quantiles(self._response, levels, self._ties).to_numpy()

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """A table with a row for each new row.

        Parameters
        ----------
        alpha : float
            0.05 gives 95% intervals.

        Returns
        -------
        DataFrame
            Columns ``mean``, ``mean_se``, ``mean_ci_lower``, ``mean_ci_upper``, ``obs_ci_lower``
            and ``obs_ci_upper``.

        Examples
        --------
        >>> res.get_prediction().summary_frame().shape
        (342, 6)
        """
        lower, upper = self.conf_int(True, alpha).T
        return self._of_means(alpha).assign(obs_ci_lower=lower, obs_ci_upper=upper)


class PredictionMethods(NamingMethods):
    def _new_rows(self, exog: Any, pooling: str) -> NewRows:
        poolings = self._poolings
        return NewRows(poolings, pooling, exog, None if exog is None else self._data.code(exog))

    def predict(
        self,
        exog: Any = None,
        *,
        quantiles: ArrayLike | None = None,
        ties: str | None = None,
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
        ties : {"step", "spread"}, optional
            As in `quantile`. By default "spread", which undoes rounding; but "step" if the response
            is censored, or if `density` finds it discrete or finds a spike within its range.
        response : str, optional
            One of several responses. Quantiles need it.
        pooling : {"adaptive", "full", "none"}
            As in `mean`.

        Returns
        -------
        Series or DataFrame
            With `quantiles`, a column for each. NaN for a row that is incomplete or far beyond the
            data, and for a figure that censoring leaves unknown. Given the same frame, `mean` and
            `quantile` with the same `ties` give these figures with standard errors.

        Warns
        -----
        ExtrapolationWarning
            With the number of rows that are too far beyond the data.

        Examples
        --------
        >>> res.predict({"species": ["Gentoo", "Adelie"]}).round(1).tolist()
        [217.2, 190.0]
        >>> res.predict({"species": ["Gentoo"]}, quantiles=[0.25, 0.5]).round(1).to_numpy().tolist()
        [[212.2, 216.2]]
        """
        if quantiles is None:
            column = None if response is None else self._data.response(response)
            return self._new_rows(exog, pooling).means(column)
        levels = functionals.points(quantiles, "quantiles", True)
        column = self._data.response(response)
        return self._new_rows(exog, pooling).quantiles(column, levels, self._ties(ties, column))

    def get_prediction(
        self,
        exog: Any = None,
        *,
        ties: str | None = None,
        response: str | None = None,
        pooling: str = "adaptive",
    ) -> Prediction:
        """Each row's mean with its confidence interval, and its prediction interval.

        Parameters
        ----------
        exog, ties, pooling
            As in `predict`.
        response : str, optional
            Needed if there are several.

        Returns
        -------
        Prediction

        Examples
        --------
        >>> table = res.get_prediction({"species": ["Gentoo"]}).summary_frame(alpha=0.1)
        >>> table.round().to_numpy().tolist()
        [[217.0, 1.0, 216.0, 218.0, 208.0, 230.0]]
        """
        column = self._data.response(response)
        return Prediction(self._new_rows(exog, pooling), column, self._ties(ties, column))
