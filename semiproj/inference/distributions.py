"""Means, CDFs and quantiles of one fitted distribution."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..exceptions import InputError
from ..likelihood.fit import Law
from ..likelihood.influence import Influence, applied, expect, tabulated
from ..likelihood.problem import Array
from .estimates import Estimate, probability_limits


def points(values: ArrayLike, name: str, probabilities: bool = False) -> Array:
    try:
        array = np.array(values, float).ravel()
    except (TypeError, ValueError):
        array = np.array([np.nan])
    if not array.size or np.isnan(array).any():
        raise InputError(f"{name} must be one or more numbers, none of them missing.")
    if probabilities and not ((array > 0) & (array < 1)).all():
        raise InputError(f"{name} must lie strictly between 0 and 1: the median is 0.5, not 50.")
    return array


def _at_most(limits: Array, values: Array) -> Array:
    return values <= limits[:, None]


@dataclass(frozen=True)
class Marginal:
    """The distribution of one quantity, given by its value at each atom, under a law."""

    law: Law
    values: Array

    @cached_property
    def steps(self) -> tuple[Array, Array]:
        """The distinct values, and the CDF below the first and at each."""
        distinct, inverse = np.unique(self.values, return_inverse=True)
        heights = np.bincount(inverse, self.law.masses).cumsum()
        return distinct, np.concatenate([[0], heights / heights[-1]])

    def cdf(self, y: Array) -> Array:
        distinct, heights = self.steps
        return heights[distinct.searchsorted(y, "right")]

    def cdf_influence(self, y: Array) -> Influence:
        return Influence.of_mean(self.law, applied(partial(_at_most, y), self.values), self.cdf(y))

    def quantile(self, q: Array) -> Array:
        """The left-continuous inverse. The slack keeps rounding from skipping a step that the CDF just reaches."""
        distinct, heights = self.steps
        return distinct[heights[1:].searchsorted(np.clip(q - 1e-11, 1e-11, 1 - 1e-11))]

    def quantile_influence(self, q: Array) -> tuple[Influence, Array]:
        """The influence of the quantiles, and the standard error of the CDF there.

        The density that scales it is the CDF's slope across its own interval (Woodruff), so no bandwidth is needed.
        """
        at = self.quantile(q)
        below = np.nextafter(at, -np.inf)
        # Of the two ends of the jump, the one nearer the median never has a CDF stuck at zero or one.
        influence = self.cdf_influence(np.where((q > 0.5) & (self.cdf(below) > 1e-9), below, at))
        low, high = np.clip(q + 1.96 * influence.errors * [[-1], [1]], 0, 1)
        # A quantile of tied data can be wrong by a whole step, so there the interval reaches halfway to the next.
        distinct, tied = self.steps[0], self.cdf(at) - self.cdf(below) > influence.errors / 2
        edges = np.concatenate([distinct[:1], (distinct[1:] + distinct[:-1]) / 2, distinct[-1:]])
        first, last = distinct.searchsorted(self.quantile(np.array([low, high])))
        reach = np.where(tied, edges[last + 1] - edges[first], distinct[last] - distinct[first])
        run = np.where((low > 0) & (high < 1), reach / np.maximum(high - low, 1e-9), np.nan)  # else it is unbounded
        return influence.scale(-run), influence.errors


def _quantile_limits(marginal: Marginal, q: Array, errors: Array, critical: float) -> Array:
    levels = q[:, None] + critical * errors[:, None] * [-1, 1]
    return np.where(levels <= 0, -np.inf, np.where(levels >= 1, np.inf, marginal.quantile(levels)))


def _own(statistic: Callable[[Marginal, Array], Array], marginal: Marginal, argument: Array) -> Array:
    if not marginal.law.has_own:
        return np.full(len(argument), np.nan)
    return statistic(Marginal(marginal.law.observed(), marginal.values), argument)


def cdf(law: Law, name: str, response: int, y: ArrayLike) -> Estimate:
    at, marginal = points(y, "y"), Marginal(law, law.fit.problem.values[response])
    value, influence = marginal.cdf(at), marginal.cdf_influence(at)
    own = partial(_own, Marginal.cdf, marginal, at)
    labels = [f"cdf({name}, {point:g})" for point in at]
    return Estimate(value, influence, labels, np.ndim(y) == 0, own, partial(probability_limits, value, influence))


def quantile(law: Law, name: str, response: int, q: ArrayLike) -> Estimate:
    levels, marginal = points(q, "q", probabilities=True), Marginal(law, law.fit.problem.values[response])
    influence, errors = marginal.quantile_influence(levels)
    own = partial(_own, Marginal.quantile, marginal, levels)
    labels = [f"quantile({name}, {level:g})" for level in levels]
    limits = partial(_quantile_limits, marginal, levels, errors)
    return Estimate(marginal.quantile(levels), influence, labels, np.ndim(q) == 0, own, limits)


def _own_means(law: Law, table: Array) -> Array:
    return table @ law.observed().masses if law.has_own else np.full(len(table), np.nan)


def means(law: Law, table: Array, labels: list[str]) -> Estimate:
    """Of the rows of `table`, which has a column for each atom."""
    value, influence = expect(law, tabulated(table))
    indicator = table.dtype == bool
    limits = partial(probability_limits, value, influence) if indicator else None
    return Estimate(value, influence, labels, len(table) == 1, partial(_own_means, law, table), limits)


def expectation(law: Law, name: str, function: Callable[[Array], Any]) -> Estimate:
    values = law.fit.problem.values
    table = np.asarray(function(values[0].copy() if len(values) == 1 else values.T.copy()))
    if table.ndim not in (1, 2) or len(table) != values.shape[1] or not np.isfinite(table).all():
        raise InputError("f must take an array of n responses and give finite numbers of shape (n,) or (n, k).")
    table = np.atleast_2d(table.T)
    return means(law, table, [f"expect({name}{f', {j}' * (len(table) > 1)})" for j in range(len(table))])
