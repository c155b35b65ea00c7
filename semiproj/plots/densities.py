"""Densities and probabilities, over histograms, rugs or bars."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes
lazy from matplotlib.ticker import MaxNLocator, ScalarFormatter

from ..blocks import Array
from .style import (
    axes,
    curve_style,
    finish,
    next_style,
    plain_text,
    shade,
)

SHOWN_SPIKE = 0.005  # the least mass that is drawn
SCALED_SPIKE = 0.05  # a shorter arrow is all head, and could not be read on a scale
MAX_DOTS = 60  # probabilities; more run together, and are drawn as a line


def density(
    ax: Axes | None,
    curve: pd.Series,
    band: pd.DataFrame | None,
    spikes: Mapping[float, tuple[str, float]],
    log: bool,
    name: str,
    given: dict[str, Any],
    usual_height: float,
) -> Axes:
    """`spikes` gives the description and the mass of each point mass."""
    ax = axes(ax)
    style = curve_style(ax, {}, given)
    colour = style["color"]
    spikes = {at: spike for at, spike in spikes.items() if spike[1] >= SHOWN_SPIKE}
    if style["label"] is not None and spikes:
        largest = sorted(spikes.values(), key=lambda spike: -spike[1])[:2]
        style["label"] += f" ({', '.join(f'{mass:.0%} {where}' for where, mass in largest)})"
    if log:
        ax.set_xscale("log")
        curve = curve * curve.index * np.log(10)
        band = None if band is None else band.mul(band.index * np.log(10), axis=0)
    ax.plot(curve.index, curve, **style)
    # A needle, a bar or a band runs off the top rather than flatten all else.
    top = 1.3 * min(curve.max(), 4 * usual_height)
    if band is not None:
        shade(ax, band.index, band.lower, band.upper, colour)
        top = max(top, min(1.05 * band.upper.max(), 1.5 * top))
    if ax.get_gid() == "densities":
        top = max(top, ax.get_ylim()[1])
    if top:
        ax.set(ylim=(0, top), gid="densities")
    else:  # there are only point masses, whose arrows are shares of the axis
        ax.set_ylim(0, 1)
    if not log:
        # Long numbers would run together, so they are fewer, or in a narrow panel get an exponent.
        is_wide = ax.xaxis.get_tick_space() >= 10
        ax.ticklabel_format(axis="x", scilimits=(-4, 6 if is_wide else 5))
        if is_wide and np.abs(curve.index.to_numpy()).max(initial=0) >= 1e5:
            ax.locator_params(axis="x", nbins=6)
    # A probability has no height on a density's axis, so it is drawn as a share of that axis.
    arrows = {at: mass for at, (_, mass) in spikes.items() if at > 0 or not log}
    for at, mass in arrows.items():
        arrow: dict[str, Any] = {"marker": "^", "markevery": [1], "clip_on": False, "color": colour}
        # At one value, the shorter arrow lies in front, and the earlier has the larger head.
        earlier = sum(line.get_gid() == f"spike {at}" for line in ax.lines)
        arrow |= {"gid": f"spike {at}", "zorder": 3 - mass, "markersize": max(9 - 2 * earlier, 4)}
        ax.plot([at, at], [0, mass], transform=ax.get_xaxis_transform(), **arrow)
    if top and max(arrows.values(), default=0) >= SCALED_SPIKE and not ax.child_axes:
        _mass_axis(ax)
    return finish(ax, name, f"density of log10({name})" if log else "density")


def _to_share(ax: Axes, height: Array) -> Array:
    return height / ax.get_ylim()[1]


def _to_height(ax: Axes, share: Array) -> Array:
    return share * ax.get_ylim()[1]


def _mass_axis(ax: Axes) -> None:
    """The arrows' scale, from 0 to 1 however the density's axis is set later."""
    right = ax.secondary_yaxis("right", (partial(_to_share, ax), partial(_to_height, ax)))
    right.set_ylabel("probability (arrows)")


def drop_far_arrows(ax: Axes) -> None:
    """Those beyond the axis, which no frame clips; and their scale, if none is left."""
    left, right = ax.get_xlim()
    arrows = [line for line in ax.lines if str(line.get_gid()).startswith("spike")]
    far = [line for line in arrows if not left <= np.ravel(line.get_xdata())[0] <= right]
    for artist in [*far, *ax.child_axes * (far == arrows)]:
        artist.remove()


def histogram(ax: Axes, edges: Array, heights: Array) -> None:
    """In the colour of the next curve."""
    colour = next_style(ax)["color"]
    ax.stairs(heights, edges, fill=True, facecolor=(colour, 0.07), edgecolor=(colour, 0.6), lw=0.6)


def show_histograms(ax: Axes) -> None:
    """Raise the frame to their tallest bar, unless that would flatten the curves."""
    tallest = max((patch.get_path().get_extents().ymax for patch in ax.patches), default=0)
    top = ax.get_ylim()[1]
    ax.set_ylim(0, np.clip(1.05 * tallest, top, 1.6 * top))


def rug(ax: Axes, values: Array) -> None:
    """In the colour of the next curve, and a little above any earlier rug."""
    level = 0.015 + 0.025 * sum(line.get_gid() == "rug" for line in ax.lines)
    style = {"color": next_style(ax)["color"], "gid": "rug", "transform": ax.get_xaxis_transform()}
    ax.plot(values, np.full(len(values), level), "|", **style)


def bars(ax: Axes, at: Array, heights: Array, width: float) -> None:
    """In the colour of the next curve."""
    ax.bar(at, heights, width, color=next_style(ax)["color"], alpha=0.25, linewidth=0)


def label_points(ax: Axes, points: Array, categories: Sequence[Any]) -> None:
    if categories:
        ax.set_xticks(np.arange(len(categories)) + 1, [plain_text(each) for each in categories])
    elif len(points) <= 12:
        ax.set_xticks(points, [f"{point:g}" for point in points])
    else:
        is_whole = bool((points == points.round()).all())
        ax.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=is_whole))
        ax.xaxis.set_major_formatter(ScalarFormatter())  # an earlier curve may have named its ticks


def probabilities(
    ax: Axes | None,
    y: Array,
    heights: Array,
    band: pd.DataFrame | None,
    name: str,
    categories: Sequence[Any],
    given: dict[str, Any],
) -> Axes:
    ax = axes(ax)
    size = 4 if len(y) <= 30 else 2
    style = curve_style(ax, {"marker": "o", "linestyle": ":", "markersize": size}, given)
    if len(y) > MAX_DOTS and style["linestyle"] == ":":
        style |= {"marker": None, "linestyle": "-"}
    (line,) = ax.plot(y, heights, **style)
    line.sticky_edges.y.append(0)
    ax.update_datalim([(y[-1], 0)])
    if band is not None:
        ax.vlines(y, band.lower, band.upper, color=style["color"], alpha=0.5)
    label_points(ax, y, categories)
    return finish(ax, name, "probability")
