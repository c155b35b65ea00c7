"""The numbers behind the plots that show all samples at once."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from . import plots
from .analysis import Analysis
from .density.density import Density
from .exceptions import InputError, check_choice
from .inference.coefficients import critical_value
from .inference.distributions import Marginal
from .likelihood.fit import Law

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_CURVES = 28


def _chosen(analysis: Analysis, samples: Any) -> list[Any]:
    labels = analysis.listed(samples) or [samples]
    if len(labels) > MAX_CURVES:
        raise InputError(
            f"A plot shows up to {MAX_CURVES} samples, not {len(labels):,}. Choose some with samples=[...]."
        )
    return labels


def densities(
    analysis: Analysis,
    ax: Axes | None,
    samples: Any,
    band: str | None,
    response: str | None,
    estimate: Callable[[Any], Density],
) -> Axes:
    values = analysis.fit.problem.values[analysis.spec.response(response)]
    for label in _chosen(analysis, samples):
        density, law = estimate(label), analysis.fit.law(analysis.target(label))
        if law.target.sample is not None and (size := law.fit.problem.sizes[law.target.sample]) >= 10:
            edges, smooth = density._bin_edges(size), density.discrete | ~np.isin(values, density.atoms.index)
            masses = np.histogram(values, edges, weights=law.observed().masses * smooth)[0]
            ax = plots.histogram(ax, edges, masses if density.discrete else masses / np.diff(edges))
        ax = density.plot(ax, band=band)
    assert ax is not None
    return ax


def _marginals(analysis: Analysis, laws: dict[str, Law], response: int) -> dict[str, tuple[Marginal, Marginal]]:
    values = analysis.fit.problem.values[response]
    if any(law.target.sample is None for law in laws.values()):
        raise InputError("A row with no data has no distribution of its own to compare. Use kind='ratio'.")
    return {name: (Marginal(law, values), Marginal(law.observed(), values)) for name, law in laws.items()}


def diagnostic(
    analysis: Analysis, ax: Axes | None, kind: str, samples: Any, response: str | None, alpha: float
) -> Axes:
    check_choice("kind", kind, ("cdf", "quantile", "ratio"))
    fit, column, design = analysis.fit, analysis.spec.response(response), analysis.design
    name, values = analysis.spec.observations.responses[column], fit.problem.values[column]
    laws = {analysis.name(label): fit.law(analysis.target(label)) for label in _chosen(analysis, samples)}
    y = np.unique(
        np.quantile(values, np.linspace(0.002, 0.998, 500), weights=fit.problem.totals, method="inverted_cdf")
    )
    if kind == "cdf":
        pairs = _marginals(analysis, laws, column)
        return plots.cdfs(ax, [(label, y, a.cdf(y), b.cdf(y)) for label, (a, b) in pairs.items()], name)
    if kind == "quantile":
        q, pairs = np.linspace(0.02, 0.98, 49), _marginals(analysis, laws, column)
        return plots.quantiles(ax, [(label, a.quantile(q), b.quantile(q)) for label, (a, b) in pairs.items()], name)
    if len(fit.problem.values) > 1:
        raise InputError("With several responses the ratio is no curve. Use kind='cdf' or 'quantile'.")
    curves, critical = [], critical_value(alpha, fit.df)
    for label, law in laws.items():
        if law.target.sample != design.reference:
            logs, influence = analysis.log_ratio(law, y[None])
            curves.append((label, y, logs, critical * influence.errors))
    return plots.log_ratios(ax, curves, name, analysis.name(design.labels[design.reference]))


def diagnostics(analysis: Analysis, samples: Any, response: str | None, alpha: float) -> list[Axes]:
    _chosen(analysis, samples)
    kinds = ("cdf", "quantile", "ratio")[: 2 + (len(analysis.fit.problem.values) == 1)]
    return [
        diagnostic(analysis, ax, kind, samples, response, alpha)
        for ax, kind in zip(plots.panels(len(kinds)), kinds, strict=True)
    ]
