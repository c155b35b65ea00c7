"""Means or quantiles over a covariate, with their intervals and the data."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes
lazy from matplotlib.lines import Line2D

from ..blocks import Array
from .style import (
    COLOURS,
    LEGEND,
    axes,
    axis_scale,
    finish,
    grid,
    label_log_axis,
    plain_text,
    shade,
    tidy_grid,
)

MAX_CHART_CURVES = 6  # on one Axes, each with a band
TALLEST_BAND = 0.3  # of the frame, on average. A taller one would hide the curves
REACH = 0.3  # how far the frame goes beyond the bulk, as a share of that
DATA_REACH = 0.5  # the same, for responses
DOT, LARGEST_DOT = 10, 200  # areas, in square points
MARKS = {"+": "censored", "D": "beyond the frame"}


class ChartGroup(NamedTuple):
    """One level's curves over a covariate, and its data."""

    curves: Mapping[str, pd.DataFrame]  # each with columns estimate, lower and upper
    x: Array
    y: Array
    censored: Array  # whether each y is only a limit


def _near(values: Array, low: float, high: float, reach: float) -> Array:
    """Those that the frame takes in. It is not stretched towards a value that it cannot reach."""
    return values[(values >= low - reach) & (values <= high + reach)]


def _shown_range(ax: Axes, groups: Collection[ChartGroup]) -> tuple[float, float]:
    """Of the curves and the bulk of the data. Far values and limits must not flatten the curves."""
    scale = ax.yaxis.get_transform()
    fitted = pd.concat([table for group in groups for table in group.curves.values()])
    observed = np.concatenate([group.y for group in groups])
    bulk = fitted.estimate.dropna().tolist()
    if observed.size:
        bulk += np.quantile(observed, [0.01, 0.99]).tolist()
    low, high = scale.transform([min(bulk), max(bulk)])
    span = high - low or abs(high) or 1.0
    limits = scale.transform(fitted.to_numpy().ravel())
    limits = limits[np.isfinite(limits)].clip(low - REACH * span, high + REACH * span)
    shown = np.append(limits, _near(scale.transform(observed), low, high, DATA_REACH * span))
    least, most = shown.min(), shown.max()
    least, bottom, top = scale.inverted().transform([least, least - span / 20, most + span / 20])
    if least > 0:  # so that the user can ask for a log scale
        bottom = max(bottom, least / 2)
    return bottom, top


def _covariate_range(ax: Axes, groups: Collection[ChartGroup]) -> tuple[float, float]:
    """Of the curves, and of the rows that lie near them."""
    scale = ax.xaxis.get_transform()
    drawn = np.concatenate([table.index for group in groups for table in group.curves.values()])
    low, high = scale.transform([drawn.min(), drawn.max()])
    span = high - low or 1.0
    rows = scale.transform(np.concatenate([drawn, *(group.x for group in groups)]))
    rows = _near(rows, low, high, REACH * span)
    left, right = scale.inverted().transform([rows.min() - span / 25, rows.max() + span / 25])
    return left, right


def _scale_covariate(ax: Axes, x: Array, is_logged: bool) -> None:
    """Logarithmic if the formula says so, or if it is very skewed. Zeros get a linear stretch."""
    positive = x[x > 0]
    if is_logged:
        ax.set_xscale("log")
    elif x.min() == 0 and axis_scale(positive) == "log":
        ax.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(positive.min())), linscale=0.4)
    else:
        ax.set_xscale(axis_scale(x))


def _band_height(ax: Axes, table: pd.DataFrame) -> float:
    """On average along the curve, as a share of the frame."""
    limits = ax.get_ylim()
    shown = table[["lower", "upper"]].clip(*limits).dropna()
    if len(shown) < 2:
        return 0.0
    x = ax.xaxis.get_transform().transform(shown.index.to_numpy())
    lower, upper, frame = map(ax.yaxis.get_transform().transform, [*shown.to_numpy().T, limits])
    return float(np.trapezoid(upper - lower, x) / np.ptp(x) / np.ptp(frame))


def _dashes(count: int) -> list[Any]:
    """For quantiles in order: solid in the middle, and more broken further out."""
    if count < 3:
        return ["-", "--"][:count]
    steps = np.abs(np.arange(count) - (count - 1) / 2).astype(int)
    return [("-", "--", ":", "-.")[min(step, 3)] for step in steps]


def _scatter(ax: Axes, x: Array, y: Array, colour: str) -> None:
    """Rows that coincide share a dot, whose area is in proportion to their number."""
    points, counts = np.unique([x, y], axis=1, return_counts=True)
    area = min(DOT, LARGEST_DOT / counts.max(initial=1))
    faint = np.clip(6 / np.sqrt(len(counts) + 1), 0.12, 0.5)
    areas = np.maximum(area * counts, 3)
    ax.scatter(points[0], points[1], areas, colour, alpha=faint, lw=0, gid="rows")


def _chart_group(ax: Axes, group: ChartGroup, number: int, as_bands: bool, is_alone: bool) -> None:
    """The intervals are bands, or else a few bars. An infinite limit runs to the edge."""
    colour = COLOURS[number]
    low, high = ax.get_ylim()
    left, right = ax.get_xlim()
    is_outside = (group.y > high) | (group.y < low) | (group.x < left) | (group.x > right)
    marks = np.select([is_outside, group.censored], ["D", "+"], ".")
    for mark in sorted(set(marks.tolist()) | {"."}, key=".+D".index):
        x, y = group.x[marks == mark].clip(left, right), group.y[marks == mark].clip(low, high)
        if mark == ".":
            _scatter(ax, x, y, "0.4" if is_alone else colour)
        else:
            look: dict[str, Any] = {"mew": 0} if mark == "D" else {"mew": 0.8, "alpha": 0.5}
            ax.plot(x, y, mark, color=colour, ms=5, clip_on=False, **look)
    dashes = _dashes(len(group.curves))
    for position, table in enumerate(group.curves.values()):
        ax.plot(table.estimate, color=colour, linestyle=dashes[position])
        table = table.clip(*ax.get_ylim()).where(table.estimate.notna(), axis=0)
        if as_bands and len(table) > 1:
            shade(ax, table.index, table.lower, table.upper, colour)
            continue
        # The curves take turns, so that no two bars of a group lie on one another.
        step = max(len(table) // 3, min(len(table), len(dashes)))
        some = table.iloc[(number * len(dashes) + position) % step :: step]
        style: dict[str, Any] = {"color": colour, "alpha": 0.6, "linewidth": 0.9}
        ax.vlines(some.index, some.lower, some.upper, **style)
        ax.plot(some.estimate, "s", markersize=3, **style)


def _dash_legend(names: Sequence[str]) -> list[Any]:
    """An entry for each kind of line, which names the quantiles that are drawn with it."""
    by_dash: dict[Any, list[str]] = {}
    for name, dash in zip(names, _dashes(len(names)), strict=True):
        by_dash.setdefault(dash, []).append(name)
    return [_key(", ".join(own), linestyle=dash) for dash, own in by_dash.items()]


def _key(label: str, **style: Any) -> Any:
    """An entry of a legend that holds for all colours."""
    return Line2D([], [], color="grey", label=label, **style)


def chart(
    ax: Axes | None, groups: Mapping[str, ChartGroup], x: str, y: str, title: str, is_logged: bool
) -> Axes:
    """Curves over a covariate. Too many to tell apart get a panel for each group."""
    names = list(next(iter(groups.values())).curves)
    is_crowded = ax is None and len(groups) > 1 and len(groups) * len(names) > MAX_CHART_CURVES
    frames = grid(len(groups), sharey=True) if is_crowded else [axes(ax)] * len(groups)
    tables = [table for group in groups.values() for table in group.curves.values()]
    x_values = np.concatenate([each.x for each in groups.values()])
    if ax is None:
        _scale_covariate(frames[0], x_values, is_logged)
        frames[0].set_yscale(axis_scale(np.concatenate([each.y for each in groups.values()])))
    frames[0].set_ylim(_shown_range(frames[0], groups.values()))
    frames[0].set_xlim(_covariate_range(frames[0], groups.values()))
    if (x_values % 1 == 0).all() and frames[0].get_xscale() == "linear":
        frames[0].locator_params(axis="x", integer=True, steps=[1, 2, 5, 10])
    if frames[0].get_yscale() == "linear":
        frames[0].ticklabel_format(axis="y", scilimits=(-5, 8))
    if ax is None:
        label_log_axis(frames[0].xaxis)
        label_log_axis(frames[0].yaxis)
    as_bands = max(_band_height(frames[0], table) for table in tables) <= TALLEST_BAND

    for number, (frame, (label, group)) in enumerate(zip(frames, groups.items(), strict=True)):
        _chart_group(frame, group, number, as_bands, len(groups) == 1)
        frame.plot([], [], color=COLOURS[number], label=plain_text(label) if label else None)
    ax = finish(frames[0], x, y)
    lines = _dash_legend(names) if len(names) > 1 else []
    drawn = {line.get_marker() for frame in frames for line in frame.lines}
    lines += [
        _key(name, marker=mark, linestyle="") for mark, name in MARKS.items() if mark in drawn
    ]
    dots: list[Any] = [
        each for frame in frames for each in frame.collections if each.get_gid() == "rows"
    ]
    if any(each.get_sizes().max(initial=0) > 3 * DOT for each in dots):
        lines.append(_key("area shows the number of rows", marker="o", linestyle=""))
    if is_crowded:
        tidy_grid(frames, title)
        if lines:
            ax.figure.legend(handles=lines, loc="outside right center", **LEGEND)
        return ax
    finish(ax, x, y, title)
    if handles := ax.get_legend_handles_labels()[0] + lines:
        ax.legend(handles=handles, **LEGEND)
    return ax
