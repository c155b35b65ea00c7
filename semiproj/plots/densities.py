"""Densities and probabilities, over histograms, rugs or bars."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.artist import Artist
lazy from matplotlib.axes import Axes
lazy from matplotlib.ticker import MaxNLocator, ScalarFormatter
lazy from matplotlib.transforms import offset_copy

from ..blocks import Array
from .style import (
    axes,
    curve_style,
    finish,
    next_style,
    plain_text,
    shade,
)

SHOWN_SPIKE = 0.02  # the least mass that calls for arrows. A shorter one is all head
LABELLED_SPIKE = 0.95  # a taller arrow has no room for its label, and the legend must do
ARROW_GAP = 6  # points
LABEL_ROOM, LABEL_HEIGHT = 36, 0.05  # of an arrow's label: in points, and as a share of the frame
MAX_DOTS = 60  # probabilities; more run together, and are drawn as a line
MAX_TICKED = 12  # points that each get a tick
# The frame's top, over the curve's: with room for a legend, and at most for a band or a bar.
HEADROOM, MOST_HEADROOM = 1.2, 1.9
NEEDLE = 4  # usual heights. A taller peak runs off the top rather than flatten all else
RUG_HEIGHT = 8  # points
WIDE_AXIS = 10  # ticks' worth of room, which holds numbers of six digits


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
    """`spikes` gives the description and the mass of each point mass that is to be shown."""
    ax = axes(ax)
    style = curve_style(ax, {}, given)
    colour = style["color"]
    if style["label"] is not None and spikes:
        largest = sorted(spikes.values(), key=lambda spike: -spike[1])[:2]
        shares = ", ".join(f"{mass:.0%} {where}" for where, mass in largest)
        style["label"] = f"{style['label']} ({shares})".replace(") (", "; ")
    if log:
        ax.set_xscale("log")
        curve = curve * curve.index * np.log(10)
        band = None if band is None else band.mul(band.index * np.log(10), axis=0)
    ax.plot(curve.index, curve, **style)
    peak = min(curve.max(), NEEDLE * usual_height)
    top = HEADROOM * peak
    if band is not None:
        shade(ax, band.index, band.lower, band.upper, colour)
        top = np.clip(1.05 * band.upper.max(), top, MOST_HEADROOM * peak)
    if ax.get_gid() == "densities":
        top = max(top, ax.get_ylim()[1])
    if top:
        ax.set(ylim=(0, top), gid="densities")
    else:  # there are only point masses, whose arrows are shares of the axis
        ax.set_ylim(0, 1)
    if not log:
        # Long numbers would run together, so they are fewer, or in a narrow panel get an exponent.
        is_wide = ax.xaxis.get_tick_space() >= WIDE_AXIS
        ax.ticklabel_format(axis="x", scilimits=(-4, 6 if is_wide else 5))
        if is_wide and np.abs(curve.index.to_numpy()).max(initial=0) >= 1e5:
            ax.locator_params(axis="x", nbins=6)
        elif not is_wide:
            ax.locator_params(axis="x", nbins=4)
    for at, (_, mass) in spikes.items():
        if at > 0 or not log:
            _arrow(ax, at, mass, colour, 1 if curve.size and at > np.median(curve.index) else -1)
    return finish(ax, name, f"density of log10({name})" if log else "density")


def _arrow(ax: Axes, at: float, mass: float, colour: str, outward: int) -> None:
    """A probability has no height on a density's axis, so it is drawn as a share of that axis.

    Arrows at one value stand side by side, away from the curve. Their labels lie further `outward`,
    and one that would cover another goes above it.
    """
    gid = f"spike {at}"
    earlier = sum(line.get_gid() == gid for line in ax.lines)
    along = ax.get_xaxis_transform()
    beside = offset_copy(
        along, ax.get_figure(root=True), outward * ARROW_GAP * earlier, units="points"
    )
    style: dict[str, Any] = {"color": colour, "gid": gid}
    ax.plot(
        [at, at], [0, mass], "^-", transform=beside, clip_on=False, markevery=[1], ms=6, **style
    )

    height = max(mass, LABEL_HEIGHT / 2)
    labels: list[Any] = [text for text in ax.texts if text.get_gid() == gid]
    for taken in sorted(label.xy[1] for label in labels):
        height = taken + LABEL_HEIGHT if abs(height - taken) < LABEL_HEIGHT else height
    if earlier < 2 and height < LABELLED_SPIKE:
        style |= {"ha": "left" if outward > 0 else "right", "va": "center", "fontsize": "small"}
        style["bbox"] = {"facecolor": "white", "edgecolor": "none", "pad": 0.5, "alpha": 0.85}
        offset = outward * 2 * ARROW_GAP, 0
        ax.annotate(f"{mass:.0%}", (at, height), offset, along, "offset points", **style)


def _place(part: Artist) -> float:
    """Of an arrow, or of its label."""
    return float(str(part.get_gid()).split()[1])


def drop_far_arrows(ax: Axes) -> bool:
    """Those beyond the axis, which no frame clips. It tells whether any are left."""
    left, right = ax.get_xlim()
    parts = [each for each in (*ax.lines, *ax.texts) if str(each.get_gid()).startswith("spike")]
    far = [each for each in parts if not left <= _place(each) <= right]
    for artist in far:
        artist.remove()
    return len(far) < len(parts)


def fit_arrow_labels(panels: Sequence[Axes]) -> None:
    """Widen their shared axis, so that the labels of arrows at its ends lie inside the frame."""
    labels = [text for ax in panels for text in ax.texts if str(text.get_gid()).startswith("spike")]
    ax = panels[0]
    scale = ax.xaxis.get_transform()
    ends = scale.transform(ax.get_xlim())
    room = np.ptp(ends) * LABEL_ROOM / (ax.bbox.width * 72 / ax.figure.dpi - LABEL_ROOM)
    for label in labels:
        side = 1 if label.get_horizontalalignment() == "left" else -1
        ends = np.append(ends, scale.transform([_place(label)]) + side * room)
    ax.set_xlim(*scale.inverted().transform([ends.min(), ends.max()]))


def histogram(ax: Axes, edges: Array, heights: Array) -> None:
    """In the colour of the next curve."""
    colour = next_style(ax)["color"]
    style: dict[str, Any] = {"facecolor": (colour, 0.1), "edgecolor": (colour, 0.6), "lw": 0.6}
    ax.stairs(heights, edges, fill=True, gid="histogram", **style)


def has_histogram(ax: Axes) -> bool:
    return any(patch.get_gid() == "histogram" for patch in ax.patches)


def show_histograms(ax: Axes) -> None:
    """Raise the frame to their tallest bar, unless that would flatten the curves."""
    tallest = max((patch.get_path().get_extents().ymax for patch in ax.patches), default=0)
    top = ax.get_ylim()[1]
    ax.set_ylim(0, np.clip(1.05 * tallest, top, top * MOST_HEADROOM / HEADROOM))


def rug(ax: Axes, values: Array) -> None:
    """In the colour of the next curve, on a line of its own between the frame and the scale."""
    depth = RUG_HEIGHT * (1 + sum(line.get_gid() == "rug" for line in ax.lines))
    figure = ax.get_figure(root=True)
    below = offset_copy(ax.get_xaxis_transform(), figure, y=2 - depth, units="points")
    style: dict[str, Any] = {"color": next_style(ax)["color"], "ms": RUG_HEIGHT - 2, "mew": 0.8}
    ax.update_datalim(np.column_stack([values, 0 * values]), updatey=False)
    ax.plot(values, 0 * values, "|", transform=below, gid="rug", clip_on=False, **style)
    ax.spines.bottom.set_position(("outward", depth + 4))
    ax.axhline(0, color="black", lw=0.8, clip_on=False)


def trim_rugs(ax: Axes) -> None:
    """To the axis, since no frame clips them."""
    left, right = ax.get_xlim()
    for line in (line for line in ax.lines if line.get_gid() == "rug"):
        values = np.asarray(line.get_xdata())
        shown = values[(values >= left) & (values <= right)]
        line.set_data(shown, 0 * shown)


def bars(ax: Axes, at: Array, heights: Array, width: float) -> None:
    """In the colour of the next curve."""
    ax.bar(at, heights, width, color=next_style(ax)["color"], alpha=0.25, linewidth=0)


def label_points(ax: Axes, points: Array, categories: Sequence[Any]) -> None:
    if categories:
        ax.set_xticks(np.arange(len(categories)) + 1, [plain_text(each) for each in categories])
    elif len(points) <= MAX_TICKED:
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
    """Dots at the values of a discrete response, with a line through each for its interval."""
    ax = axes(ax)
    size = 4 if len(y) <= MAX_DOTS / 2 else 2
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
