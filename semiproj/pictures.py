"""The numbers behind the plots that show all samples at once."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from . import plots
from .analysis import Analysis
from .density.density import Density
from .exceptions import InputError, check_choice
from .inference.coefficients import critical_value
from .inference.distributions import Marginal

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_CURVES = 28
MAX_HISTOGRAMS = 5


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
    labels = _chosen(analysis, samples)
    for label in labels:
        density, law = estimate(label), analysis.fit.law(analysis.target(label))
        size = 0 if law.target.sample is None else law.fit.problem.sizes[law.target.sample]
        if size >= 10 and len(labels) <= MAX_HISTOGRAMS:
            edges, smooth = density._bin_edges(size), density.discrete | ~np.isin(values, density.atoms.index)
            masses = np.histogram(values, edges, weights=law.observed().masses * smooth)[0]
            ax = plots.histogram(ax, edges, masses if density.discrete else masses / np.diff(edges))
        ax = density.plot(ax, band=band)
    assert ax is not None
    return ax


def _groups(analysis: Analysis, samples: Any, response: int) -> dict[str, list[Any]]:
    """The labels behind each curve: one apiece, or quarters of the data by fitted mean if there are too many."""
    fit, labels = analysis.fit, analysis.design.labels
    if samples is not None or len(labels) <= MAX_CURVES:
        return {analysis.design.caption(label): [label] for label in _chosen(analysis, samples)}
    order = np.argsort([fit.problem.values[response] @ fit.law(fit.target(k)).masses for k in range(len(labels))])
    sizes = fit.problem.sizes[order]
    quarter = (4 * (sizes.cumsum() - sizes / 2) / sizes.sum()).astype(int)
    return {f"quarter {j + 1} by fitted mean": [labels[k] for k in order[quarter == j]] for j in np.unique(quarter)}


def _marginals(analysis: Analysis, labels: list[Any], response: int) -> tuple[Marginal, Marginal]:
    """The fitted and the observed distribution of these samples' rows."""
    fit, targets = analysis.fit, [analysis.target(label) for label in labels]
    if any(target.sample is None for target in targets):
        raise InputError("A row with no data has nothing to compare with. Leave samples out, or use kind='ratio'.")
    sizes = fit.problem.sizes[np.array([target.sample for target in targets])]
    fitted, own = np.zeros((2, fit.problem.atoms))
    for share, target in zip(sizes / sizes.sum(), targets, strict=True):
        law = fit.law(target)
        fitted, own = fitted + share * law.unit, own + share * law.observed().unit
    values = fit.problem.values[response]
    return Marginal(replace(law, unit=fitted), values), Marginal(replace(law, unit=own), values)


def diagnostic(
    analysis: Analysis, ax: Axes | None, kind: str, samples: Any, response: str | None, alpha: float
) -> Axes:
    check_choice("kind", kind, ("cdf", "quantile", "ratio"))
    fit, column, design = analysis.fit, analysis.spec.response(response), analysis.design
    name, values = analysis.spec.observations.responses[column], fit.problem.values[column]
    groups, levels = _groups(analysis, samples, column), np.linspace(0.002, 0.998, 500)
    y = np.unique(np.quantile(values, levels, weights=fit.problem.totals, method="inverted_cdf"))
    if kind != "ratio":
        q, pairs = levels[10::10], {title: _marginals(analysis, labels, column) for title, labels in groups.items()}
        if kind == "cdf":
            return plots.cdfs(ax, [(title, y, a.cdf(y), b.cdf(y)) for title, (a, b) in pairs.items()], name)
        return plots.quantiles(ax, [(title, a.quantile(q), b.quantile(q)) for title, (a, b) in pairs.items()], name)
    if len(fit.problem.values) > 1:
        raise InputError("With several responses the ratio is no curve. Use kind='cdf' or 'quantile'.")
    y = y if len(y) < 50 else np.union1d(y[::20], np.linspace(y[0], y[-1], 30))
    curves, critical = [], critical_value(alpha, fit.df)
    for index, labels in enumerate(groups.values()):
        middle = labels[len(labels) // 2]
        if (target := analysis.target(middle)).sample != design.reference:
            logs, influence = analysis.log_ratio(fit.law(target), y[None])
            curves.append((index, analysis.design.caption(middle), y, logs, critical * influence.errors))
    return plots.log_ratios(ax, curves, name, analysis.design.caption(design.labels[design.reference]))


def diagnostics(analysis: Analysis, samples: Any, response: str | None, alpha: float) -> list[Axes]:
    kinds = ("cdf", "quantile", "ratio")[: 2 + (len(analysis.fit.problem.values) == 1)]
    return [
        diagnostic(analysis, ax, kind, samples, response, alpha)
        for ax, kind in zip(plots.panels(len(kinds)), kinds, strict=True)
    ]
