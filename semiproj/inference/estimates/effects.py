"""Comparisons of two fitted distributions, in the response's own units."""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..distributions.distribution import FittedDistribution, tabulated
from ..distributions.marginal import Marginal, common_ground
from ..parameters.hypothesis_test import adjusted
from . import functionals
from .estimate import Estimate, join
from .roc import superiority


@dataclass(frozen=True)
class Measures:
    """What a table of effects compares."""

    response: int
    quantiles: Sequence[float] = ()
    at: Sequence[Any] = ()
    categories: Sequence[Any] = ()  # of an ordered response, which `at` may name
    upto: float | None = None
    scale: str = "difference"
    hazards: bool = False  # whether the response is a right-censored time

    def means(self, distributions: Sequence[FittedDistribution]) -> tuple[str, list[Estimate]]:
        """Their name, and each. Under censoring they are held within the shortest follow-up."""
        if self.upto is not None:
            columns = {"": self.response}
            means = [functionals.mean(each, "", columns, self.upto) for each in distributions]
            return "restricted mean", means
        low, high = _common_limits(distributions)
        name = f"mean from {low:.6g}" if low > -np.inf else "mean"
        if high < np.inf:
            name += f" up to {high:.6g}"
        return name, functionals.means_within(distributions, self.response, low, high)

    def others(self, distribution: FittedDistribution) -> dict[str, Estimate]:
        """Quantiles, and the CDF."""
        levels = list(dict.fromkeys([0.5, *self.quantiles]))
        quantiles = functionals.quantile(distribution, "", self.response, levels, ties="spread")
        names = ["median" if level == 0.5 else f"{100 * level:g}% quantile" for level in levels]
        found = {name: quantiles[j] for j, name in enumerate(names)}
        for y in self.at:
            cdf = functionals.cdf(distribution, "", self.response, y, list(self.categories))
            found[f"P(y <= {y if isinstance(y, str) else format(y, '.12g')})"] = cdf
        return found


def _common_limits(distributions: Sequence[FittedDistribution]) -> tuple[float, float]:
    lows, highs = zip(*(each.limits for each in distributions), strict=True)
    return max(lows), min(highs)


def _sd_ratio(sds: list[Estimate], pair: list[FittedDistribution], response: int) -> Estimate:
    """Each deviation is at least as uncertain as the pair's joint kurtosis makes it (Bonett 2006).

    A sample that happens to lack the tail has too small a deviation, and too small an error too.
    """
    y = pair[0].fit.problem.values[response]
    second, fourth, sizes = np.empty((3, 2))  # central moments, and the effective numbers of rows
    for side, distribution in enumerate(pair):
        masses = distribution.masses
        squares = (y - y @ masses) ** 2
        second[side] = squares @ masses
        fourth[side] = squares**2 @ masses
        sizes[side] = distribution.correction().df + 1
    shares = sizes / sizes.sum()
    with np.errstate(all="ignore"):
        joint = shares @ fourth / (shares @ second) ** 2
        inflation = np.fmax((joint - 1) / (fourth / second**2 - 1), 1) * sizes / (sizes - 2).clip(1)
    first, base = (
        replace(sd, _influence=sd._influence.scale(np.sqrt(factor)))
        for sd, factor in zip(sds, inflation, strict=True)
    )
    return first / base


def _hazard_ratio(pair: list[FittedDistribution], horizon: float) -> Estimate:
    """The average one: the integral of S0 dF1 over that of S1 dF0, up to the horizon.

    It is the ratio itself if the hazards are proportional, and censoring has no part in it.
    """
    chances = []  # that a draw from `first` ends by the horizon, and before one from `second`
    for first, second in (pair, pair[::-1]):
        own, other = Marginal.of(first, 0), Marginal.of(second, 0)
        is_early = own.values <= horizon
        outlived = is_early * (1 - other.mid_distribution())
        value, of_first = first.expect(tabulated(outlived))
        ended = np.where(is_early, own.mid_distribution(), first.masses @ is_early)
        influence = of_first + second.expect(tabulated(ended))[1]
        chances.append(Estimate(value, influence, [""], True))
    return _ratio(*chances)


class Compared(NamedTuple):
    """One measure of one pair, with each side's own figure if it has one."""

    estimate: Estimate
    value: float = np.nan
    reference: float = np.nan

    @classmethod
    def of(cls, estimate: Estimate, first: Estimate, second: Estimate) -> Compared:
        return cls(estimate, first._values[0], second._values[0])


def _comparisons(
    pairs: Mapping[Any, list[FittedDistribution]], measures: Measures
) -> dict[str, list[Compared]]:
    """For each measure, each pair's comparison."""
    distributions = list(dict.fromkeys(each for pair in pairs.values() for each in pair))
    name, means = measures.means(distributions)
    figures = {
        each: {name: mean} | measures.others(each)
        for each, mean in zip(distributions, means, strict=True)
    }
    compare = operator.sub if measures.scale == "difference" else _ratio
    found = {}
    for name in figures[distributions[0]]:
        sides = [(figures[a][name], figures[b][name]) for a, b in pairs.values()]
        found[f"{name} {measures.scale}"] = [Compared.of(compare(*two), *two) for two in sides]

    response = measures.response
    low, high = _common_limits(distributions)
    if np.isinf([low, high]).all():
        sd = {each: functionals.standard_deviation(each, "", response) for each in distributions}
        found["sd ratio"] = [
            Compared.of(_sd_ratio([sd[a], sd[b]], [a, b], response), sd[a], sd[b])
            for a, b in pairs.values()
        ]
    if measures.hazards:
        horizon = high if measures.upto is None else measures.upto
        ratios = (_hazard_ratio(pair, horizon) for pair in pairs.values())
        found["average hazard ratio"] = [Compared(ratio) for ratio in ratios]
    found["superiority"] = []
    for level, base in pairs.values():
        marker = level.fit.problem.distinct[response]
        distinct, rank, unresolved = common_ground(level, base, marker)
        case, control = Marginal(level, distinct, rank), Marginal(base, distinct, rank)
        found["superiority"].append(Compared(superiority(case, control, unresolved)))
    return found


def _ratio(first: Estimate, second: Estimate) -> Estimate:
    """On the log scale. It does not exist where either figure is zero."""
    first, second = (
        replace(each, _values=np.where(each._values > 0, each._values, np.nan), _positive=True)
        for each in (first, second)
    )
    return first / second


def effects(
    pairs: Mapping[Any, list[FittedDistribution]],
    measures: Measures,
    adjust: str | None,
    alpha: float,
) -> dict[Any, pd.DataFrame]:
    """A table of measures for each pair, which holds a level's distribution and its base's."""
    tests = ["pvalue"] if adjust is None else ["pvalue", "pvalue_adjusted"]
    columns = ["estimate", "se", "lower", "upper", *tests, "value", "reference"]
    blocks = {}
    for measure, compared in _comparisons(pairs, measures).items():
        estimates, values, references = zip(*compared, strict=True)
        joined = join(estimates)
        limits = joined.conf_int(alpha)
        rows = np.column_stack([joined._values, joined._errors, limits, joined._pvalues()])
        if adjust is not None:  # the family is one measure's comparisons
            rows = np.column_stack([rows, adjusted(rows[:, -1], adjust)])
        blocks[measure] = np.column_stack([rows, values, references])
    tables = np.stack(list(blocks.values()), axis=1)
    index = pd.Index(list(blocks), name="measure")
    return {
        name: pd.DataFrame(table, index, columns) for name, table in zip(pairs, tables, strict=True)
    }
