"""`RowDistributions`: one fitted distribution for each of many rows, used as SciPy's are."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..blocks import Array
from ..exceptions import InputError, listing
from ..inference.estimates.functionals import beyond
from ..inference.estimates.rows import RowTable
from ..inference.parameters.resampling import Seed


class RowDistributions:
    """The fitted distribution of each row. Its methods broadcast as a frozen SciPy one's do.

    The rows run along the last axis. So a number gives a figure for each row, an array with one
    entry for each row pairs them, and a column of k points gives k x rows. A row that is incomplete
    or far beyond the data gives NaN, and so does a figure that censoring leaves unknown.

    Examples
    --------
    >>> rows = res.get_distribution({"species": ["Adelie", "Gentoo"]})
    >>> rows.cdf([190, 230]).round(1).tolist(), rows.ppf([[0.1], [0.9]]).shape
    ([0.5, 1.0], (2, 2))
    """

    def __init__(
        self,
        table: RowTable,
        categories: list[Any],
        density: Callable[[RowTable], Callable[[Array], Array]],
    ) -> None:
        self._table = table
        self._categories = categories
        self._density_of = density

    def __len__(self) -> int:
        return len(self._table.place)

    def __repr__(self) -> str:
        return f"<RowDistributions: {len(self):,} rows; pooling {self._table.source}>"

    def _numbers(self, y: ArrayLike) -> Array:
        """An ordered response's labels become its scores."""
        scores = {label: score for score, label in enumerate(self._categories, 1)}
        given = np.array(y, object) if scores else y
        if scores and all(each in scores or each != each for each in np.ravel(given)):
            return np.vectorize(lambda label: scores.get(label, np.nan), [float])(given)
        try:
            return np.asarray(y, float)
        except TypeError, ValueError:
            labels = f", or among {listing(scores)}" if scores else ""
            raise InputError(f"The points must be numbers{labels}.") from None

    def _broadcast(self, function: Callable[[Array], Array], points: Array) -> Array:
        """Apply a function of points x rows."""
        if len(self) == 1:
            return function(points.reshape(-1, 1)).reshape(points.shape or 1)
        if points.shape[-1:] not in ((), (1,), (len(self),)):
            raise InputError(
                f"The last axis pairs the points with the {len(self):,} rows, so the shape "
                f"{points.shape} does not fit. For every row at every point, pass y[:, None]."
            )
        points = np.broadcast_to(points, (*points.shape[:-1], len(self)))
        return (
            function(points.reshape(-1, len(self))).reshape(points.shape) if points.size else points
        )

    def cdf(self, y: ArrayLike) -> Array:
        """The probability of a value at or below y: at a row's own response, its centile.

        Parameters
        ----------
        y : array_like
            Numbers, or the labels of an ordered response.

        Returns
        -------
        ndarray

        Examples
        --------
        >>> res.get_distribution({"species": ["Gentoo"]}).cdf(216).round(1).tolist()
        [0.5]
        """
        return self._broadcast(self._table.cdf, self._numbers(y))

    def sf(self, y: ArrayLike) -> Array:
        """The probability of a value above y.

        Parameters
        ----------
        y : array_like

        Returns
        -------
        ndarray

        Examples
        --------
        >>> res.get_distribution({"species": ["Gentoo"]}).sf(200).round(1).tolist()
        [1.0]
        """
        return 1 - self.cdf(y)

    @cached_property
    def _density(self) -> Callable[[Array], Array]:
        return self._density_of(self._table)

    def _heights(self, y: Array) -> Array:
        return np.where(beyond(y, *self._table.limits), np.nan, self._density(y))

    def pdf(self, y: ArrayLike) -> Array:
        """The smoothed density, as from ``density``; for a discrete response, the probability.

        Parameters
        ----------
        y : array_like

        Returns
        -------
        ndarray
            Beside a spike, that of the continuous part.

        Examples
        --------
        >>> res.get_distribution({"species": ["Gentoo"]}).pdf(215).round(1).tolist()
        [0.1]
        """
        return self._broadcast(self._heights, self._numbers(y))

    def ppf(self, q: ArrayLike) -> Array:
        """The inverse of `cdf`.

        Parameters
        ----------
        q : array_like
            From 0 to 1.

        Returns
        -------
        ndarray

        Examples
        --------
        >>> res.get_distribution({"species": ["Gentoo"]}).ppf(0.5).round().tolist()
        [216.0]
        """
        levels = np.asarray(q, float)
        if not ((levels >= 0) & (levels <= 1)).all():
            raise InputError("q must lie between 0 and 1: the median is 0.5, not 50.")
        return self._broadcast(self._table.quantile, levels)

    def interval(self, confidence: ArrayLike) -> tuple[Array, Array]:
        """The central range that holds this share of each distribution.

        Parameters
        ----------
        confidence : array_like
            From 0 to 1.

        Returns
        -------
        low, high : ndarray

        Examples
        --------
        >>> np.round(res.get_distribution({"species": ["Gentoo"]}).interval(0.5)).tolist()
        [[212.0], [221.0]]
        """
        share = np.asarray(confidence, float)
        if not ((share >= 0) & (share <= 1)).all():
            raise InputError("confidence must lie between 0 and 1: 0.95, not 95.")
        return self.ppf((1 - share) / 2), self.ppf((1 + share) / 2)

    def rvs(self, size: int | tuple[int, ...] | None = None, random_state: Seed = None) -> Array:
        """Simulated responses.

        Parameters
        ----------
        size : int or tuple, optional
            By default one for each row. Its last entry must be the number of rows.
        random_state : int or Generator, optional

        Returns
        -------
        ndarray
            NaN for a draw beyond a censoring limit.

        Examples
        --------
        >>> res.get_distribution().rvs((3, 342), random_state=0).shape
        (3, 342)
        """
        return self.ppf(
            np.random.default_rng(random_state).random(len(self) if size is None else size)
        )

    def mean(self) -> Array:
        """The mean of each row, with each observed value's mass on that value.

        Returns
        -------
        ndarray

        Examples
        --------
        >>> res.get_distribution({"species": ["Gentoo"]}).mean().round(1).tolist()
        [217.2]
        """
        table = self._table
        return table.expect(table.problem.centres[[table.response]])[:, 0]

    def std(self) -> Array:
        """The standard deviation of each row, with the masses as in `mean`.

        Returns
        -------
        ndarray

        Examples
        --------
        >>> res.get_distribution({"species": ["Gentoo"]}).std().round(1).tolist()
        [6.5]
        """
        table = self._table
        y = table.problem.centres[table.response]
        y = y - np.median(y)
        first, second = table.expect(np.array([y, y**2])).T
        return np.sqrt(np.maximum(second - first**2, 0))
