"""All drawing. Each function takes numbers and an optional Axes, and returns the Axes.

matplotlib is imported late, since it is slow to load.
"""

from __future__ import annotations

import math
import textwrap
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from .blocks import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
DASHES = ("-", "--", ":", "-.")
OWN: dict[str, Any] = {"linewidth": 0.7, "linestyle": "--"}  # a curve from a sample's own rows
MAX_NAMED = 120  # sites on an axis
MAX_INSIDE = 8  # entries of a legend; more go beside the plot
SHOWN_SPIKE = 0.005  # the least mass that is drawn
MAX_DOTS = 60  # probabilities; more run together, and are drawn as a line
MAX_CHART_CURVES = 6  # on one Axes, each with a band
TALLEST_BAND = 0.3  # of the frame, on average. A taller one would hide the curves
MARKS = {"+": "censored", "^": "above the frame", "v": "below the frame"}
LEGEND: dict[str, Any] = {"frameon": False, "fontsize": "small"}


def axes(ax: Axes | None) -> Axes:
    import matplotlib.pyplot as plt

    return plt.subplots(layout="constrained")[1] if ax is None else ax


def panels(count: int) -> list[Axes]:
    import matplotlib.pyplot as plt

    size = (4.4 * count, 3.8)
    return list(plt.subplots(1, count, figsize=size, layout="constrained", squeeze=False)[1][0])


def grid(count: int, sharey: bool = False) -> list[Axes]:
    """Panels that share their horizontal axis."""
    import matplotlib.pyplot as plt

    columns = count if count < 4 else math.ceil(math.sqrt(count))
    rows = math.ceil(count / columns)
    size = (2.8 * columns + 0.6, max(2 * rows + 0.9, 3.4))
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
    """Name each panel by its curve, and the axes once for all."""
    figure = panels[0].figure
    if title:
        figure.suptitle(_text(title), fontsize="medium", wrap=True)
    figure.supxlabel(panels[0].get_xlabel(), fontsize="medium")
    figure.supylabel(panels[0].get_ylabel(), fontsize="medium")
    for panel in panels:
        panel.set_title(panel.get_legend_handles_labels()[1][0], fontsize="small", wrap=True)
        panel.xaxis.label.set_visible(False)
        panel.yaxis.label.set_visible(False)
        panel.legend().remove()


def _text(label: object) -> str:
    """A user's label, safe from mathtext and from the legend's hiding of a leading underscore."""
    text = str(label).replace("$", r"\$")
    return " " + text if text.startswith("_") else text


def _style(index: int) -> dict[str, Any]:
    dash = DASHES[index // len(COLOURS) % len(DASHES)]
    return {"color": COLOURS[index % len(COLOURS)], "linestyle": dash}


def _next_style(ax: Axes) -> dict[str, Any]:
    return _style(sum(line.get_gid() == "curve" for line in ax.lines))


def _curve_style(ax: Axes, defaults: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    from matplotlib import cbook, lines

    style = _next_style(ax) | defaults | cbook.normalize_kwargs(given, lines.Line2D)
    hidden = style["label"] is None or style["label"] == "_nolegend_"
    return style | {"gid": "curve", "label": None if hidden else _text(style["label"])}


def _finish(ax: Axes, x: str, y: str, title: str = "") -> Axes:
    ax.set(xlabel=_text(x), ylabel=_text(y))
    if title:
        ax.set_title(_text(title), fontsize="medium", wrap=True)
    entries = len(ax.get_legend_handles_labels()[0])
    if entries > MAX_INSIDE:
        beside: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
        ax.legend(frameon=False, fontsize="x-small", ncols=math.ceil(entries / 24), **beside)
    elif entries:
        ax.legend(**LEGEND)
    return ax


def _band(ax: Axes, x: Any, lower: Any, upper: Any, colour: str, **options: Any) -> None:
    ax.fill_between(x, lower, upper, color=colour, alpha=0.2, linewidth=0, **options)


# Densities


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
    from matplotlib.transforms import ScaledTranslation

    ax = axes(ax)
    style = _curve_style(ax, {}, given)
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
        _band(ax, band.index, band.lower, band.upper, colour)
        top = max(top, min(1.05 * band.upper.max(), 1.5 * top))
    if ax.get_gid() == "densities":
        top = max(top, ax.get_ylim()[1])
    if top:
        ax.set(ylim=(0, top), gid="densities")
    else:  # there are only point masses, whose arrows are shares of the axis
        ax.set_ylim(0, 1)
    if not log:
        ax.ticklabel_format(axis="x", scilimits=(-4, 5))  # long numbers would run together
    for at, (_, mass) in spikes.items():
        # A probability has no height on a density's axis, so it is drawn as a share of that axis.
        if at > 0 or not log:
            arrow = {"marker": "^", "markevery": [1], "clip_on": False, "color": colour}
            # Arrows at one value stand side by side.
            earlier = sum(line.get_gid() == f"spike {at}" for line in ax.lines)
            points = 6 * ((earlier + 1) // 2) * (-1) ** earlier
            beside = ScaledTranslation(points / 72, 0, ax.figure.dpi_scale_trans)
            line = ax.plot([at, at], [0, mass], transform=ax.get_xaxis_transform(), **arrow)[0]
            line.set(transform=ax.get_xaxis_transform() + beside, gid=f"spike {at}")
    return _finish(ax, name, f"density of log10({name})" if log else "density")


def histogram(ax: Axes, edges: Array, heights: Array) -> None:
    """In the colour of the next curve."""
    colour = _next_style(ax)["color"]
    ax.stairs(heights, edges, fill=True, facecolor=(colour, 0.07), edgecolor=(colour, 0.6), lw=0.6)


def show_histograms(ax: Axes) -> None:
    """Raise the frame to their tallest bar, unless that would flatten the curves."""
    tallest = max((patch.get_path().get_extents().ymax for patch in ax.patches), default=0)
    top = ax.get_ylim()[1]
    ax.set_ylim(0, np.clip(1.05 * tallest, top, 1.6 * top))


def rug(ax: Axes, values: Array) -> None:
    """In the colour of the next curve, and a little above any earlier rug."""
    level = 0.015 + 0.025 * sum(line.get_gid() == "rug" for line in ax.lines)
    style = {"color": _next_style(ax)["color"], "gid": "rug", "transform": ax.get_xaxis_transform()}
    ax.plot(values, np.full(len(values), level), "|", **style)


def bars(ax: Axes, at: Array, heights: Array, width: float) -> None:
    """In the colour of the next curve."""
    ax.bar(at, heights, width, color=_next_style(ax)["color"], alpha=0.25, linewidth=0)


def label_points(ax: Axes, points: Array, categories: Sequence[Any]) -> None:
    from matplotlib.ticker import MaxNLocator, ScalarFormatter

    if categories:
        ax.set_xticks(np.arange(len(categories)) + 1, [_text(each) for each in categories])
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
    style = _curve_style(ax, {"marker": "o", "linestyle": ":", "markersize": size}, given)
    if len(y) > MAX_DOTS and style["linestyle"] == ":":
        style |= {"marker": None, "linestyle": "-"}
    (line,) = ax.plot(y, heights, **style)
    line.sticky_edges.y.append(0)
    ax.update_datalim([(y[-1], 0)])
    if band is not None:
        ax.vlines(y, band.lower, band.upper, color=style["color"], alpha=0.5)
    label_points(ax, y, categories)
    return _finish(ax, name, "probability")


# The MISE curve


def _against_k(ax: Axes, last: int, floor: float) -> None:
    ax.set(yscale="log", xlim=(0.5, last + 0.5))
    if floor > 0:
        ax.set_ylim(floor, 2 * ax.dataLim.ymax)
    ax.locator_params(axis="x", integer=True)


def _best_marked(ax: Axes, errors: pd.Series, label: str, **style: Any) -> None:
    best = int(errors.idxmin())
    if errors.iloc[best - 1 :].max() > 1.02 * errors.min():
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
    _against_k(ax, len(table), shown.mise.min() / 10)
    return _finish(ax, "truncation k", "estimated integrated squared error", title)


def mise_by_basis(ax: Axes | None, curves: Mapping[str, pd.Series], title: str) -> Axes:
    ax = axes(ax)
    for index, (name, errors) in enumerate(curves.items()):
        _best_marked(ax, errors, _text(name), **_style(index))
    _against_k(ax, max(map(len, curves.values())), 0)
    return _finish(ax, "truncation k", "estimated MISE", title)


def coefficients(ax: Axes | None, table: pd.DataFrame, k: int, title: str) -> Axes:
    ax = axes(ax)
    size = table.coef.abs()
    noise = table.se.where(table.se > 1e-9 * table.se.max())
    ax.plot(size.loc[:k], "o", color=COLOURS[0], label="kept")
    ax.plot(size.loc[k + 1 :], "o", color="grey", fillstyle="none", label="dropped")
    ax.plot(2 * noise, color=COLOURS[1], label="two standard errors")
    _against_k(ax, len(table), noise.median() / 30)
    return _finish(ax, "index j", "|coefficient|", title)


# Estimates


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
    style = _curve_style(ax, {"label": textwrap.fill(label, letters)}, {})
    ax.plot([0, 1], [0, 1], color="lightgrey", linewidth=1)
    ax.plot(1 - fitted.specificity, fitted.sensitivity, **style)
    _band(ax, band.index, band.lower, band.upper, style["color"])
    if own is not None:
        ax.plot(1 - own.specificity, own.sensitivity, color=style["color"], **OWN)
    ax.set(aspect="equal", xlim=(-0.01, 1.01), ylim=(-0.01, 1.01))
    title = "Fitted ROC" + ", and empirical (dashed)" * (own is not None)
    _finish(ax, "1 - specificity", "sensitivity", title)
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
        ax.plot(table.estimate, label=_text(label), **_style(index))
        if len(curves) <= MAX_INSIDE:  # more bands would be one blur
            _band(ax, table.index, table.lower, table.upper, _style(index)["color"])
    return _finish(ax, x, y, title)


def survival(
    ax: Axes | None,
    curves: Mapping[str, tuple[pd.Series, pd.DataFrame | None, pd.Series | None]],
    x: str,
    y: str,
) -> Axes:
    """For each label: the fitted curve, its band, and the sample's own curve."""
    ax = axes(ax)
    for index, (label, (curve, band, own)) in enumerate(curves.items()):
        colour = _style(index)["color"]
        ax.step(curve.index, curve, where="post", label=_text(label), **_style(index))
        if band is not None:
            _band(ax, band.index, band.lower, band.upper, colour, step="post")
        if own is not None:
            ax.step(own.index, own, where="post", color=colour, **OWN)
    if any(own is not None for _, _, own in curves.values()):
        ax.plot([], [], color="grey", label="each sample alone", **OWN)
    ax.set_ylim(0, 1.01)
    return _finish(ax, x, y)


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
            ax.annotate(f"{count:.0f}", (time, 0), offset, color=_style(index)["color"], **style)


class ChartGroup(NamedTuple):
    """One level's curves over a covariate, and its data."""

    curves: Mapping[str, pd.DataFrame]  # each with columns estimate, lower and upper
    x: Array
    y: Array
    censored: Array  # whether each y is only a limit


def needs_log_axis(low: float, middle: float, high: float) -> bool:
    """From the 2%, 50% and 98% points: whether a linear axis would hide the bulk in a corner."""
    return bool(low > 0 and high - middle > 6 * (middle - low) and high > 40 * low)


def axis_scale(values: Array) -> str:
    is_positive = values.size and values.min() > 0
    is_skewed = is_positive and needs_log_axis(*np.quantile(values, [0.02, 0.5, 0.98]))
    return "log" if is_skewed else "linear"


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
    whole = scale.transform(np.append(fitted, observed))
    whole = whole[np.isfinite(whole)].clip(low - 0.3 * span, high + 0.3 * span)
    least, most = whole.min(), whole.max()
    least, bottom, top = scale.inverted().transform([least, least - span / 20, most + span / 20])
    if least > 0:  # so that the user can ask for a log scale
        bottom = max(bottom, least / 2)
    return bottom, top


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


def _chart_group(ax: Axes, group: ChartGroup, number: int, as_bands: bool) -> None:
    """The intervals are bands, or else a few bars. An infinite limit runs to the edge."""
    colour = COLOURS[number]
    faint = np.clip(10 / np.sqrt(len(group.x) + 1), 0.15, 0.6)
    low, high = ax.get_ylim()
    marks = np.select([group.y > high, group.y < low, group.censored], ["^", "v", "+"], ".")
    for mark in sorted(set(marks.tolist()) | {"."}, key=".+^v".index):
        x, y = group.x[marks == mark], group.y[marks == mark].clip(low, high)
        ax.plot(x, y, mark, color=colour, ms=5, alpha=faint, mew=0.8 * (mark == "+"), clip_on=False)
    dashes = _dashes(len(group.curves))
    for position, table in enumerate(group.curves.values()):
        ax.plot(table.estimate, color=colour, linestyle=dashes[position])
        table = table.clip(*ax.get_ylim())
        if as_bands and len(table) > 1:
            _band(ax, table.index, table.lower, table.upper, colour)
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
    from matplotlib.lines import Line2D

    return Line2D([], [], color="grey", label=label, **style)


def chart(ax: Axes | None, groups: Mapping[str, ChartGroup], x: str, y: str, title: str) -> Axes:
    """Curves over a covariate. Too many to tell apart get a panel for each group."""
    names = list(next(iter(groups.values())).curves)
    is_crowded = ax is None and len(groups) > 1 and len(groups) * len(names) > MAX_CHART_CURVES
    frames = grid(len(groups), sharey=True) if is_crowded else [axes(ax)] * len(groups)
    tables = [table for group in groups.values() for table in group.curves.values()]
    if ax is None:
        frames[0].set_xscale(axis_scale(np.concatenate([each.x for each in groups.values()])))
        frames[0].set_yscale(axis_scale(np.concatenate([each.y for each in groups.values()])))
    frames[0].set_ylim(_shown_range(frames[0], groups.values()))
    as_bands = max(_band_height(frames[0], table) for table in tables) <= TALLEST_BAND

    for number, (frame, (label, group)) in enumerate(zip(frames, groups.items(), strict=True)):
        _chart_group(frame, group, number, as_bands)
        frame.plot([], [], color=COLOURS[number], label=_text(label) if label else None)
    ax = _finish(frames[0], x, y)
    lines = _dash_legend(names) if len(names) > 1 else []
    drawn = {line.get_marker() for frame in frames for line in frame.lines}
    lines += [
        _key(name, marker=mark, linestyle="") for mark, name in MARKS.items() if mark in drawn
    ]
    if is_crowded:
        tidy_grid(frames, title)
        if lines:
            ax.figure.legend(handles=lines, loc="outside right center", **LEGEND)
        return ax
    _finish(ax, x, y, title)
    if handles := ax.get_legend_handles_labels()[0] + lines:
        ax.legend(handles=handles, **LEGEND)
    return ax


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
        ax.set_yticks(places, [_text(each) for each in table.index], fontsize="x-small")
    ax.set_ylim(0, len(table) + 1)
    _finish(ax, x, y if named else f"{y}, by rank")
    ax.legend(loc="lower right", **LEGEND)
    return ax


# Diagnostics


def cdfs(ax: Axes | None, curves: Mapping[str, tuple[pd.Series, pd.Series]], name: str) -> Axes:
    ax = axes(ax)
    for index, (label, (fitted, own)) in enumerate(curves.items()):
        ax.step(fitted.index, fitted, where="post", label=_text(label), **_style(index))
        ax.step(own.index, own, where="post", color=_style(index)["color"], linewidth=3, alpha=0.3)
    return _finish(ax, name, "CDF", "Fitted (thin) and own-sample (pale) CDFs")


def quantile_pairs(
    ax: Axes | None, pairs: Mapping[str, tuple[Array, Array]], x: str, y: str, title: str
) -> Axes:
    """Points that should lie on the diagonal."""
    ax = axes(ax)
    for index, (label, (expected, observed)) in enumerate(pairs.items()):
        marker = "os^D"[index // len(COLOURS) % 4]
        colour = _style(index)["color"]
        ax.plot(expected, observed, marker, markersize=3, label=_text(label), color=colour)
    corner = ax.dataLim.xmin
    ax.axline((corner, corner), slope=1, color="grey", linewidth=1)
    return _finish(ax, x, y, title)
