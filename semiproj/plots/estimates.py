"""Curves of estimates: ROC, effects, survival, ranked sites and diagnostics."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes

from ..blocks import Array
from .style import (
    COLOURS,
    LEGEND,
    MAX_INSIDE,
    axes,
    curve_style,
    finish,
    plain_text,
    shade,
    style_of,
)

MAX_NAMED = 120  # sites on an axis
OWN: dict[str, Any] = {"linewidth": 0.7, "linestyle": "--"}  # a curve from a sample's own rows


def roc(
    ax: Axes | None,
    fitted: pd.DataFrame,
    band: pd.DataFrame,
    own: pd.DataFrame | None,
    label: str,
) -> Axes:
    """Each further curve on the same Axes gets a colour of its own."""
    ax = axes(ax)
    letters = int(ax.bbox.height / ax.figure.dpi * 12)  # that fit across the square
    style = curve_style(ax, {"label": textwrap.fill(label, letters)}, {})
    ax.plot([0, 1], [0, 1], color="lightgrey", linewidth=1)
    ax.plot(1 - fitted.specificity, fitted.sensitivity, **style)
    shade(ax, band.index, band.lower, band.upper, style["color"])
    if own is not None:
        ax.plot(1 - own.specificity, own.sensitivity, color=style["color"], **OWN)
    ax.set(aspect="equal", xlim=(-0.01, 1.01), ylim=(-0.01, 1.01))
    title = "Fitted ROC" + ", and empirical (dashed)" * (own is not None)
    finish(ax, "1 - specificity", "sensitivity", title)
    ax.legend(loc="lower right", **LEGEND)
    return ax


def curves_with_bands(
    ax: Axes | None,
    curves: Mapping[str, pd.DataFrame],
    x: str,
    y: str,
    title: str = "",
) -> Axes:
    """Each table has columns estimate, lower and upper. A line marks zero."""
    ax = axes(ax)
    ax.axhline(0, color="grey", linewidth=1)
    for index, (label, table) in enumerate(curves.items()):
        ax.plot(table.estimate, label=plain_text(label), **style_of(index))
        if len(curves) <= MAX_INSIDE:  # more bands would be one blur
            shade(ax, table.index, table.lower, table.upper, style_of(index)["color"])
    return finish(ax, x, y, title)


def survival(
    ax: Axes | None,
    curves: Mapping[str, tuple[pd.Series, pd.DataFrame | None, pd.Series | None]],
    x: str,
    y: str,
) -> Axes:
    """For each label: the fitted curve, its band, and the sample's own curve."""
    ax = axes(ax)
    for index, (label, (curve, band, own)) in enumerate(curves.items()):
        colour = style_of(index)["color"]
        ax.step(curve.index, curve, where="post", label=plain_text(label), **style_of(index))
        if band is not None:
            shade(ax, band.index, band.lower, band.upper, colour, step="post")
        if own is not None:
            ax.step(own.index, own, where="post", color=colour, **OWN)
    if any(own is not None for _, _, own in curves.values()):
        ax.plot([], [], color="grey", label="each sample alone", **OWN)
    ax.set_ylim(0, 1.01)
    return finish(ax, x, y)


def visible_ticks(ax: Axes) -> Array:
    low, high = ax.get_xlim()
    ticks = ax.get_xticks()
    return ticks[(ticks >= low) & (ticks <= high)]


def numbers_at_risk(ax: Axes, times: Array, counts: Sequence[Array]) -> None:
    """Under the axis, a line for each curve in its colour."""
    style: dict[str, Any] = {"textcoords": "offset points", "fontsize": "small", "va": "top"}
    ax.annotate("Number at risk", (0, 0), (0, -34), xycoords="axes fraction", **style)
    for index, line in enumerate(counts):
        style |= {"xycoords": ax.get_xaxis_transform(), "ha": "center"}
        for time, count in zip(times, line, strict=True):
            offset = 0, -46 - 11 * index
            ax.annotate(f"{count:.0f}", (time, 0), offset, color=style_of(index)["color"], **style)


def sites(ax: Axes | None, table: pd.DataFrame, x: str, y: str, coverage: float) -> Axes:
    """A line for each row of `table`, from the bottom up."""
    named = len(table) <= MAX_NAMED
    if ax is None:
        ax = axes(ax)
        ax.figure.set(figheight=max(3.5, 1.2 + 0.13 * len(table)) if named else 6)
    places = np.arange(len(table)) + 1
    size = 4 if named else 1.5
    ax.plot(table.own, places, "x", color="grey", markersize=size, label="its own rows alone")
    label = f"fitted, with {coverage:.0%} interval"
    ax.plot(table.estimate, places, "o", color=COLOURS[0], markersize=size, label=label)
    shown = table.to_numpy()[np.isfinite(table.to_numpy())]
    ends = table[["lower", "upper"]].clip(
        shown.min(), shown.max()
    )  # an infinite one runs to the edge
    ax.hlines(places, ends.lower, ends.upper, color=COLOURS[0], alpha=0.5, linewidth=size / 3)
    if named:
        ax.set_yticks(places, [plain_text(each) for each in table.index], fontsize="x-small")
    ax.set_ylim(0, len(table) + 1)
    finish(ax, x, y if named else f"{y}, by rank")
    ax.legend(loc="lower right", **LEGEND)
    return ax


def cdfs(ax: Axes | None, curves: Mapping[str, tuple[pd.Series, pd.Series]], name: str) -> Axes:
    ax = axes(ax)
    for index, (label, (fitted, own)) in enumerate(curves.items()):
        ax.step(fitted.index, fitted, where="post", label=plain_text(label), **style_of(index))
        ax.step(
            own.index, own, where="post", color=style_of(index)["color"], linewidth=3, alpha=0.3
        )
    return finish(ax, name, "CDF", "Fitted (thin) and own-sample (pale) CDFs")


def quantile_pairs(
    ax: Axes | None, pairs: Mapping[str, tuple[Array, Array]], x: str, y: str, title: str
) -> Axes:
    """Points that should lie on the diagonal."""
    ax = axes(ax)
    for index, (label, (expected, observed)) in enumerate(pairs.items()):
        marker = "os^D"[index // len(COLOURS) % 4]
        colour = style_of(index)["color"]
        ax.plot(expected, observed, marker, markersize=3, label=plain_text(label), color=colour)
    corner = ax.dataLim.xmin
    ax.axline((corner, corner), slope=1, color="grey", linewidth=1)
    return finish(ax, x, y, title)
