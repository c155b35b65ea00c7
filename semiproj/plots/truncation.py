"""The MISE against the truncation, and the coefficients behind it."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
lazy from matplotlib.axes import Axes

from .style import (
    COLOURS,
    axes,
    finish,
    plain_text,
    style_of,
)

UPTURN = 1.02  # of the least error, which a later one must exceed for that to be a minimum
MISE_DEPTH, NOISE_DEPTH = (
    10,
    30,
)  # how far a log axis goes below the least error, or the usual noise


def _against_k(ax: Axes, last: int, floor: float) -> None:
    ax.set(yscale="log", xlim=(0.5, last + 0.5))
    if floor > 0:
        ax.set_ylim(floor, 2 * ax.dataLim.ymax)
    ax.locator_params(axis="x", integer=True)


def _best_marked(ax: Axes, errors: pd.Series, label: str, **style: Any) -> None:
    best = int(errors.idxmin())
    if errors.iloc[best - 1 :].max() > UPTURN * errors.min():
        style |= {"marker": "o", "markevery": [best - 1], "label": f"{label}, best k = {best}"}
    else:  # it has not turned upward, so its least value is no minimum
        style["label"] = f"{label}, still falling or level"
    ax.plot(errors, **style)


def mise(ax: Axes | None, table: pd.DataFrame, title: str) -> Axes:
    ax = axes(ax)
    shown = table.where(table > 0)
    _best_marked(ax, table.mise, "MISE, pooled", color=COLOURS[0], linewidth=2.2)
    if table.mise_classical.notna().any():
        _best_marked(ax, table.mise_classical, "MISE, the sample alone", color=COLOURS[1])
    ax.plot(shown.variance, color=COLOURS[0], linestyle="--", linewidth=1, label="variance, pooled")
    ax.plot(shown.bias2, color="grey", linestyle=":", label="squared bias of truncation")
    if shown.tilt_bias2.notna().any():
        label = "squared bias of the tilt"
        ax.plot(shown.tilt_bias2, color=COLOURS[2], linestyle="-.", label=label)
    _against_k(ax, len(table), shown.mise.min() / MISE_DEPTH)
    return finish(ax, "truncation k", "estimated integrated squared error", title)


def mise_by_basis(ax: Axes | None, curves: Mapping[str, pd.Series], title: str) -> Axes:
    ax = axes(ax)
    for index, (name, errors) in enumerate(curves.items()):
        _best_marked(ax, errors, plain_text(name), **style_of(index))
    _against_k(ax, max(map(len, curves.values())), 0)
    return finish(ax, "truncation k", "estimated MISE", title)


def coefficients(ax: Axes | None, table: pd.DataFrame, k: int, title: str) -> Axes:
    ax = axes(ax)
    size = table.coef.abs()
    noise = table.se.where(table.se > 1e-9 * table.se.max())
    ax.plot(size.loc[:k], "o", color=COLOURS[0], label="kept")
    ax.plot(size.loc[k + 1 :], "o", color="grey", fillstyle="none", label="dropped")
    ax.plot(2 * noise, color=COLOURS[1], label="two standard errors")
    _against_k(ax, len(table), noise.median() / NOISE_DEPTH)
    return finish(ax, "index j", "|coefficient|", title)
