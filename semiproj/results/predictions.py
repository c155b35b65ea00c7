"""The results' predictions for many rows at once."""

import warnings
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..blocks import Array
from ..data import reading
from ..data.columns import distinct_rows
from ..data.frame import Frame
from ..data.namespace import capture
from ..exceptions import ExtrapolationWarning, InputError, UnavailableError, check_alpha
from ..inference.distributions.adaptive import Poolings
from ..inference.distributions.marginal import Ties
from ..inference.estimates import functionals
from ..inference.estimates.rows import RowTable
from ..inference.estimates.scores import scorer_of
from ..inference.parameters import theta
from .densities import DensityMethods
from .distributions import RowDistributions

MAX_PREDICTED = 20_000  # distinct rows. Each one's error costs a pass over the samples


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
        self._responses = poolings.tilt.data.responses
        self._source = poolings[pooling]
        self._distinct, self._place = _answerable(poolings, pooling, rows)
        index = poolings.tilt.data.index if rows is None else getattr(exog, "index", None)
        fits = isinstance(index, pd.Index) and len(index) == len(self._place)
        self.index = index if fits else None

    def table(self, response: int, ties: Ties = "step") -> RowTable:
        return RowTable(self._source, self._distinct, self._place, response, ties)

    def means(self, response: int | None = None) -> pd.Series | pd.DataFrame:
        columns = list(range(len(self._responses))) if response is None else [response]
        table = self.table(columns[0])
        means = table.expect(table.problem.centres[columns])
        names = [self._responses[column] for column in columns]
        return pd.DataFrame(means, self.index, names).squeeze(axis=1)


def _quantiles(table: RowTable, levels: Array) -> Array:
    """Rows x levels."""
    return table.quantile(np.broadcast_to(levels[:, None], (len(levels), len(table.place)))).T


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

    def __init__(self, rows: RowTable, index: pd.Index | None) -> None:
        self._rows = rows
        self._index = index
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
            for positions, means in rows.mean_estimates():
                limits = means.conf_int(alpha).reshape(-1, 2)
                table[positions] = np.column_stack([means.value, means.se, limits])
            self._tables[alpha] = table
        names = ["mean", "mean_se", "mean_ci_lower", "mean_ci_upper"]
        return pd.DataFrame(rows.of_rows(self._tables[alpha]), self._index, names)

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
        return _quantiles(self._rows, levels)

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


class PredictionMethods(DensityMethods):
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
            As in `quantile`. By default "spread", which undoes rounding and adds tails beyond the
            data; but "step" if the response is censored, or if `density` finds it discrete or finds
            a spike within its range.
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
        rows = self._new_rows(exog, pooling)
        table = _quantiles(rows.table(column, self._ties(ties, column)), levels)
        return pd.DataFrame(table, rows.index, pd.Index(levels, name="q"))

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
        rows = self._new_rows(exog, pooling)
        return Prediction(rows.table(column, self._ties(ties, column)), rows.index)

    def get_distribution(
        self,
        exog: Any = None,
        *,
        ties: str | None = None,
        response: str | None = None,
        pooling: str = "adaptive",
    ) -> RowDistributions:
        """Each row's whole fitted distribution, for centiles, risks and simulation.

        Parameters
        ----------
        exog, ties, pooling
            As in `predict`.
        response : str, optional
            Needed if there are several.

        Returns
        -------
        RowDistributions

        Examples
        --------
        >>> penguins = datasets.load_penguins()[:2]
        >>> res.get_distribution(penguins).cdf(penguins.flipper_length_mm).round(1).tolist()
        [0.1, 0.3]
        """
        column = self._data.response(response)
        table = self._new_rows(exog, pooling).table(column, self._ties(ties, column))
        density = partial(self._densities(response, None).of_rows, pooling)
        return RowDistributions(table, self._categories(column), density)

    @property
    def fittedvalues(self) -> pd.Series | pd.DataFrame:
        """The conditional mean of each row in use, as from ``predict()``."""
        try:
            return self.predict()
        except InputError as error:  # as when censoring leaves no mean known
            raise UnavailableError(str(error)) from None

    @property
    def resid(self) -> pd.Series | pd.DataFrame:
        """The response less `fittedvalues`; NaN in a censored row."""
        data = self._data
        fitted = self.fittedvalues
        y = data.y if data.bounds is None else np.where(np.equal(*data.bounds), data.y, np.nan)
        return y.T.reshape(fitted.shape) - fitted

    def evaluate(
        self,
        data: Any,
        *,
        weights: str | ArrayLike | None = None,
        upto: float | None = None,
        response: str | None = None,
        pooling: str = "adaptive",
    ) -> pd.Series:
        """Score the fitted distributions on new rows.

        Parameters
        ----------
        data : DataFrame or dict
            With the response. Rows that are incomplete or far beyond the data are left out.
        weights : str or array_like, optional
            Of the new rows.
        upto : float, optional
            Under censoring, the horizon. By default, when nine tenths of the new rows have left,
            or the end of the fit's follow-up if that is sooner.
        response : str, optional
            Needed if there are several.
        pooling : {"adaptive", "full", "none"}
            As in `mean`.

        Returns
        -------
        Series
            ``crps``, the continuous ranked probability score in the response's units; and ``rows``,
            the number scored. Also ``pinball``, the mean loss of the quantiles at 5%, 10%, ...,
            95%, and the ``coverage`` of three central intervals. Under right censoring, in their
            place: ``brier``, the mean Brier score up to the horizon ``upto``, weighted for
            censoring, of which ``crps`` is the integral; and Harrell's ``concordance``.

        Examples
        --------
        >>> res.evaluate(datasets.load_penguins())[["crps", "coverage 90%"]].round(1).tolist()
        [3.7, 0.9]
        """
        column = self._data.response(response)
        frame = Frame(data)
        bounds = reading.new_responses(self._data, column, frame, capture(self._data.formula, 1))
        counts = reading.weights_of(frame, weights)
        is_seen = ~np.isnan(bounds[0]) & (counts > 0)
        rows = self._data.code(data)[is_seen]
        if not len(rows):
            raise InputError("No new row has both a response and a weight.")
        table = NewRows(self._poolings, pooling, None, rows).table(column, self._ties(None, column))
        horizon = None if upto is None else functionals.point(upto, "upto")
        limit = np.nanmin(table.limits[1], initial=np.inf)
        scorer = scorer_of(
            bounds[:, is_seen], counts[is_seen], limit, horizon, table.problem.censored
        )
        return pd.Series(scorer.scores(scorer.forecast(table)), dtype=float, name="score")
