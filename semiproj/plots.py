"""All drawing. Each function takes numbers and an optional Axes, and returns the Axes. matplotlib is imported late."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Array = np.ndarray
# Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
DASHES = ("-", "--", ":", "-.")


def _axes(ax: Axes | None) -> Axes:
    import matplotlib.pyplot as plt

    return plt.subplots(layout="constrained")[1] if ax is None else ax


def _text(label: object) -> str:
    """A user's label, safe from mathtext and from the legend's rule that hides a leading underscore."""
    text = str(label).replace("$", r"\$")
    return " " + text if text.startswith("_") else text


def _style(index: int) -> dict[str, Any]:
    return {"color": COLOURS[index % len(COLOURS)], "linestyle": DASHES[index // len(COLOURS) % len(DASHES)]}


def _finish(ax: Axes, x: str, y: str, title: str = "") -> Axes:
    ax.set(xlabel=_text(x), ylabel=_text(y))
    if title:
        ax.set_title(_text(title), fontsize="medium")
    if ax.get_legend_handles_labels()[0]:
        ax.legend(frameon=False, fontsize="small")
    return ax


def _labelled_lines(ax: Axes) -> int:
    return sum(not str(line.get_label()).startswith("_") for line in ax.lines)


def density(
    ax: Axes | None,
    y: Array,
    heights: Array,
    band: pd.DataFrame | None,
    spikes: pd.Series,
    discrete: bool,
    name: str,
    style: dict[str, Any],
) -> Axes:
    from matplotlib import cbook, lines

    ax = _axes(ax)
    look: dict[str, Any] = _style(_labelled_lines(ax)) | (
        {"marker": "o", "linestyle": ":", "markersize": 4} if discrete else {}
    )
    look |= cbook.normalize_kwargs(style, lines.Line2D)
    look["label"] = _text(look["label"]) + "".join(f" (mass {mass:.2f} at {at:g})" for at, mass in spikes.items())
    ax.plot(y, heights, **look)
    if band is not None and discrete:
        ax.vlines(y, band.lower, band.upper, color=look["color"], alpha=0.5)
    elif band is not None:
        ax.fill_between(band.index, band.lower, band.upper, color=look["color"], alpha=0.2, linewidth=0)
    for at, mass in spikes.items():  # a probability has no height on a density's axis, so it is drawn as a share of it
        ax.plot([at, at], [0, mass], transform=ax.get_xaxis_transform(), color=look["color"], marker="^", markevery=[1])
    ax.lines[0].sticky_edges.y.append(0)
    if discrete and (y == y.round()).all():
        ax.locator_params(axis="x", integer=True)
    return _finish(ax, name, "probability" if discrete else "density")


def histogram(ax: Axes | None, edges: Array, heights: Array) -> Axes:
    """In the colour of the next curve."""
    ax = _axes(ax)
    colour = _style(_labelled_lines(ax))["color"]
    ax.stairs(heights, edges, fill=True, facecolor=(colour, 0.07), edgecolor=(colour, 0.6), linewidth=0.6)
    return ax


def _against_k(ax: Axes, last: int, floor: float) -> None:
    ax.set(yscale="log", xlim=(0.5, last + 0.5))
    if floor > 0:
        ax.set_ylim(floor, 2 * ax.dataLim.ymax)
    ax.locator_params(axis="x", integer=True)


def mise(ax: Axes | None, table: pd.DataFrame, k: int, title: str) -> Axes:
    ax, shown = _axes(ax), table.where(table > 0)
    ax.plot(shown.mise, color=COLOURS[0], linewidth=2.2, label="MISE, pooled")
    if shown.mise_classical.notna().any():
        ax.plot(shown.mise_classical, color=COLOURS[1], linewidth=1.5, label="MISE, one sample alone")
    ax.plot(shown.variance, color=COLOURS[0], linestyle="--", linewidth=1, label="variance, pooled")
    ax.plot(shown.bias2, color="grey", linestyle=":", label="squared bias")
    ax.plot(k, table.mise[k], "o", color="black", label=f"chosen k = {k}")
    _against_k(ax, len(table), shown.mise.min() / 10)
    return _finish(ax, "truncation k", "estimated integrated squared error", title)


def mise_by_basis(ax: Axes | None, curves: Sequence[tuple[str, pd.Series, int]], title: str) -> Axes:
    ax = _axes(ax)
    for index, (name, values, k) in enumerate(curves):
        ax.plot(values.index, values, marker="o", markevery=[k - 1], label=f"{_text(name)}, k = {k}", **_style(index))
    _against_k(ax, max(len(values) for _, values, _ in curves), 0)
    return _finish(ax, "truncation k", "MISE, less the best basis's bias", title)


def coefficients(ax: Axes | None, table: pd.DataFrame, k: int, title: str) -> Axes:
    ax, size, noise = _axes(ax), table.coef.abs(), table.se.where(table.se > 1e-9 * table.se.max())
    ax.plot(size.loc[:k], "o", color=COLOURS[0], label="kept")
    ax.plot(size.loc[k + 1 :], "o", color="grey", fillstyle="none", label="dropped")
    ax.plot(2 * noise, color=COLOURS[1], label="two standard errors")
    _against_k(ax, len(table), noise.median() / 30)
    return _finish(ax, "index j", "|coefficient|", title)


def roc(
    ax: Axes | None,
    fitted: tuple[Array, Array],
    band: Sequence[Array],
    observed: tuple[Array, Array] | None,
    title: str,
) -> Axes:
    ax = _axes(ax)
    ax.plot([0, 1], [0, 1], color="lightgrey", linewidth=1)
    if observed is not None:
        ax.plot(*observed, color=COLOURS[1], linewidth=1, label="empirical")
    ax.plot(*fitted, color=COLOURS[0], label="fitted")
    ax.fill_between(band[0], band[1], band[2], color=COLOURS[0], alpha=0.2, linewidth=0)
    ax.set(aspect="equal", xlim=(-0.01, 1.01), ylim=(-0.01, 1.01))
    return _finish(ax, "1 - specificity", "sensitivity", title)


def cdfs(ax: Axes | None, curves: Sequence[tuple[str, Array, Array, Array]], name: str) -> Axes:
    ax = _axes(ax)
    for index, (label, y, fitted, own) in enumerate(curves):
        ax.step(y, fitted, where="post", label=_text(label), **_style(index))
        ax.step(y, own, where="post", color=_style(index)["color"], linewidth=3, alpha=0.3)
    return _finish(ax, name, "CDF", "Fitted (thin) and own-sample (pale) CDFs")


def quantiles(ax: Axes | None, curves: Sequence[tuple[str, Array, Array]], name: str) -> Axes:
    ax = _axes(ax)
    for index, (label, fitted, own) in enumerate(curves):
        ax.plot(
            fitted,
            own,
            "os^D"[index // len(COLOURS) % 4],
            markersize=3,
            label=_text(label),
            color=_style(index)["color"],
        )
    corner = float(curves[0][1][0])
    ax.axline((corner, corner), slope=1, color="grey", linewidth=1)
    return _finish(ax, f"fitted quantile of {name}", "own-sample quantile", "Quantiles")


def log_ratios(
    ax: Axes | None, curves: Sequence[tuple[int, str, Array, Array, Array]], name: str, reference: str
) -> Axes:
    ax = _axes(ax)
    ax.axhline(0, color="grey", linewidth=1)
    for index, label, y, value, half in curves:
        ax.plot(y, value, label=_text(label), **_style(index))
        ax.fill_between(y, value - half, value + half, color=_style(index)["color"], alpha=0.2, linewidth=0)
    return _finish(ax, name, f"log density ratio to {reference}", "Fitted tilts")


def panels(count: int) -> list[Axes]:
    import matplotlib.pyplot as plt

    return list(plt.subplots(1, count, figsize=(4.4 * count, 3.8), layout="constrained", squeeze=False)[1][0])
