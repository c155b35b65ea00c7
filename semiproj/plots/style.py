"""Axes, panels, colours and labels, which all the plots share."""

import math
import textwrap
from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
lazy import matplotlib.pyplot as plt
lazy from matplotlib import cbook, lines, ticker
lazy from matplotlib.axes import Axes
lazy from matplotlib.axis import Axis

from ..blocks import Array

# Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
DASHES = ("-", "--", ":", "-.")
MAX_INSIDE = 8  # entries of a legend; more go beside the plot
LEGEND: dict[str, Any] = {"edgecolor": "0.85", "framealpha": 0.85, "fontsize": "small"}
ECHOES = "Grey curves repeat the other panels."
LETTERS_PER_INCH = 15  # in a footnote
PANEL, GRID_PANEL = (4.4, 3.8), (2.8, 2.2)  # inches: of a plot beside others, and of one in a grid
LEGEND_ROWS = 24  # in a column beside the plot
# A log axis is for values whose 98% point lies this many times further above the median than the
# 2% point lies below it, and is this many times the 2% point.
LOG_SKEW, LOG_RANGE = 3.5, 12
BULK = 0.02, 0.5, 0.98


def axes(ax: Axes | None) -> Axes:
    return plt.subplots(layout="constrained")[1] if ax is None else ax


def panels(count: int) -> list[Axes]:
    size = (PANEL[0] * count, PANEL[1])
    return list(plt.subplots(1, count, figsize=size, layout="constrained", squeeze=False)[1][0])


def grid(count: int, sharey: bool = False) -> list[Axes]:
    """Panels that share their horizontal axis."""
    rows = math.isqrt(count)
    columns = math.ceil(count / rows)
    size = (GRID_PANEL[0] * columns + 0.6, max(GRID_PANEL[1] * rows + 0.9, PANEL[1]))
    _, table = plt.subplots(
        rows, columns, figsize=size, sharex=True, sharey=sharey, layout="constrained"
    )
    table.flat[0].ticklabel_format(axis="x", scilimits=(-4, 4))  # long numbers would run together
    for spare in table.flat[count:]:
        spare.remove()
    for above_a_gap in table.flat[count - columns : count]:
        above_a_gap.tick_params(labelbottom=True)
    return list(table.flat[:count])


def tidy_grid(panels: Sequence[Axes], title: str = "") -> None:
    """Name each panel by its curve, the horizontal axis under each column, and the other once."""
    figure = panels[0].figure
    if title:
        figure.suptitle(plain_text(title), fontsize="medium", wrap=True)
    figure.supylabel(panels[0].get_ylabel(), fontsize="medium")
    for panel in panels:
        panel.set_title(panel.get_legend_handles_labels()[1][0], fontsize="medium", wrap=True)
        panel.set_xlabel(
            panels[0].get_xlabel(), visible=panel.xaxis.get_tick_params()["labelbottom"]
        )
        panel.yaxis.label.set_visible(False)
        panel.legend().remove()


def name_curves(panels: Sequence[Axes], variable: str, title: str) -> None:
    """Give a figure its title, and say which variable's levels its curves or panels are."""
    if len(panels) > 1:
        tidy_grid(panels, title or (variable and f"By {variable}"))
        return
    if title:
        panels[0].set_title(plain_text(title), fontsize="medium", wrap=True)
    if legend := panels[0].get_legend():
        legend.set_title(plain_text(variable))
        legend.get_title().set_fontsize("small")


def echo_curves(panels: Sequence[Axes]) -> None:
    """Each panel's curve in grey behind the others', so that they can still be compared."""
    curves = [line for panel in panels for line in panel.lines if line.get_gid() == "curve"]
    for panel, curve in product(panels, curves):
        if curve.axes is not panel:
            panel.plot(
                *curve.get_data(), color="0.75", lw=0.8, zorder=0, scalex=False, scaley=False
            )


def footnote(ax: Axes, sentences: Sequence[str]) -> None:
    """Under the whole figure: what a reader needs in order to take it rightly."""
    if sentences:
        letters = int(LETTERS_PER_INCH * ax.figure.bbox.width / ax.figure.dpi)
        text = textwrap.fill(plain_text(" ".join(sentences)), letters)
        ax.figure.supxlabel(text, x=0.01, ha="left", fontsize="small", color="0.3")


def plain_text(label: object) -> str:
    """A user's label, safe from mathtext and from the legend's hiding of a leading underscore."""
    text = str(label).replace("$", r"\$")
    return " " + text if text.startswith("_") else text


def style_of(index: int) -> dict[str, Any]:
    dash = DASHES[index // len(COLOURS) % len(DASHES)]
    return {"color": COLOURS[index % len(COLOURS)], "linestyle": dash}


def next_style(ax: Axes) -> dict[str, Any]:
    return style_of(sum(line.get_gid() == "curve" for line in ax.lines))


def curve_style(ax: Axes, defaults: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    style = next_style(ax) | defaults | cbook.normalize_kwargs(given, lines.Line2D)
    hidden = style["label"] is None or style["label"] == "_nolegend_"
    return style | {"gid": "curve", "label": None if hidden else plain_text(style["label"])}


def finish(ax: Axes, x: str, y: str, title: str = "") -> Axes:
    ax.set(xlabel=plain_text(x), ylabel=plain_text(y))
    if title:
        ax.set_title(plain_text(title), fontsize="medium", wrap=True)
    entries = len(ax.get_legend_handles_labels()[0])
    if entries > MAX_INSIDE:
        beside: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
        columns = math.ceil(entries / LEGEND_ROWS)
        ax.legend(frameon=False, fontsize="x-small", ncols=columns, **beside)
    elif entries:
        ax.legend(**LEGEND)
    return ax


def shade(ax: Axes, x: Any, lower: Any, upper: Any, colour: str, **options: Any) -> None:
    ax.fill_between(x, lower, upper, color=colour, alpha=0.2, linewidth=0, **options)


def needs_log_axis(low: float, middle: float, high: float) -> bool:
    """From the `BULK` points: whether a linear axis would hide the bulk in a corner."""
    return bool(low > 0 and high - middle > LOG_SKEW * (middle - low) and high > LOG_RANGE * low)


def label_log_axis(axis: Axis) -> None:
    """Over a few decades, the powers of ten alone are too few to read values from."""
    scale = axis.get_scale()
    if scale not in ("log", "symlog"):
        return
    low, high = axis.get_view_interval()
    least = low if scale == "log" else getattr(axis.get_transform(), "linthresh", low)
    ends = np.log10([least, high])
    decades = np.ptp(ends)
    labels = axis.get_tick_space() / decades  # that fit in one decade
    if labels >= 2 and decades >= 1 and abs(ends).max() < 6:  # longer numbers need exponents
        locator = ticker.LogLocator(subs=(1, 2, 5) if labels >= 4 else (1, 3))
        if scale == "log":
            axis.set_major_locator(locator)
        else:
            ticks = [at for at in locator.tick_values(least, high) if least <= at <= high]
            axis.set_major_locator(ticker.FixedLocator([0, *ticks]))
        axis.set_major_formatter("{x:,g}")
        axis.set_minor_formatter(ticker.NullFormatter())


def axis_scale(values: Array) -> str:
    is_positive = values.size and values.min() > 0
    is_skewed = is_positive and needs_log_axis(*np.quantile(values, BULK))
    return "log" if is_skewed else "linear"


def scale_with_zeros(values: Array) -> str:
    """As `axis_scale`, but "symlog" where zeros alone stand in the way of a log axis."""
    if values.size and values.min() == 0 and axis_scale(values[values > 0]) == "log":
        return "symlog"
    return axis_scale(values)
