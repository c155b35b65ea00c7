"""Comparisons of two fitted distributions, in the response's own units."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from . import functionals
from .distribution import FittedDistribution
from .estimates import Estimate, join
from .hypothesis_test import adjusted
from .marginal import Marginal
from .roc import superiority

COLUMNS = ["estimate", "se", "lower", "upper", "pvalue"]


def rows_of(estimate: Estimate, alpha: float) -> np.ndarray:
    """Estimates x `COLUMNS`."""
    limits = estimate.conf_int(alpha).reshape(-1, 2)
    return np.column_stack([estimate._values, estimate._errors, limits, estimate._pvalues()])


def _summaries(
    distribution: FittedDistribution,
    response: int,
    levels: Sequence[float],
    upto: float | None,
    complete: bool,
) -> dict[str, Estimate]:
    """By the name of the measure that compares them. Censoring can leave the moments unknown."""
    found = {}
    if upto is not None:
        found["restricted mean difference"] = functionals.mean(
            distribution, "", {"": response}, upto
        )
    elif complete:
        found["mean difference"] = functionals.mean(distribution, "", {"": response})
    quantiles = functionals.quantile(distribution, "", response, levels, ties="spread")
    for j, level in enumerate(levels):
        name = "median" if level == 0.5 else f"{100 * level:g}% quantile"
        found[f"{name} difference"] = quantiles[j]
    if complete:
        found["sd ratio"] = functionals.standard_deviation(distribution, "", response)
    return found


def _moments(distribution: FittedDistribution, response: int) -> tuple[float, float, float]:
    """The second and fourth central moments, and the effective number of rows."""
    y = distribution.fit.problem.values[response]
    masses = distribution.masses
    squares = (y - y @ masses) ** 2
    return squares @ masses, squares**2 @ masses, distribution.correction().df + 1


def _sd_ratio(sds: list[Estimate], pair: list[FittedDistribution], response: int) -> Estimate:
    """Each deviation is at least as uncertain as the pair's joint kurtosis makes it (Bonett 2006).

    A sample that happens to lack the tail has too small a deviation, and too small an error too.
    """
    second, fourth, sizes = np.transpose([_moments(each, response) for each in pair])
    shares = sizes / sizes.sum()
    with np.errstate(all="ignore"):
        joint = shares @ fourth / (shares @ second) ** 2
        inflation = np.fmax((joint - 1) / (fourth / second**2 - 1), 1) * sizes / (sizes - 2).clip(1)
    first, base = (
        replace(sd, _influence=sd._influence.scale(np.sqrt(factor)))
        for sd, factor in zip(sds, inflation, strict=True)
    )
    return first / base


def effects(
    distributions: dict[Any, FittedDistribution],
    pairs: dict[Any, tuple[Any, Any]],
    response: int,
    quantiles: Sequence[float],
    upto: float | None,
    adjust: str | None,
    alpha: float,
) -> pd.DataFrame:
    """`pairs` maps the name of each comparison to its level and its base level."""
    levels = list(dict.fromkeys([0.5, *quantiles]))
    complete = all(np.isinf(each.limits).all() for each in distributions.values())
    summaries = {}
    for level, distribution in distributions.items():
        summaries[level] = _summaries(distribution, response, levels, upto, complete)
    marginals = {level: Marginal.of(each, response) for level, each in distributions.items()}
    estimates = {}
    for name, (level, base) in pairs.items():
        for measure, own in summaries[level].items():
            other = summaries[base][measure]
            pair = [distributions[level], distributions[base]]
            is_ratio = measure == "sd ratio"
            estimates[name, measure] = (
                _sd_ratio([own, other], pair, response) if is_ratio else own - other
            )
        estimates[name, "superiority"] = superiority(marginals[level], marginals[base])

    index = pd.MultiIndex.from_tuples(list(estimates), names=["level", "measure"])
    columns = list(COLUMNS)
    if adjust is not None:
        columns.append("pvalue_adjusted")
    table = pd.DataFrame(np.nan, index, columns)
    measures = index.get_level_values("measure")
    for measure in measures.unique():
        rows = rows_of(join([estimates[name, measure] for name in pairs]), alpha)
        if adjust is not None:  # the family is one measure's comparisons
            rows = np.column_stack([rows, adjusted(rows[:, -1], adjust)])
        table.iloc[measures == measure] = rows
    return table
