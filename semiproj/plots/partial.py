"""Means or quantiles over a covariate, with their intervals and the data."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes
lazy from matplotlib.legend import Legend
lazy from matplotlib.lines import Line2D
lazy from matplotlib.transforms import offset_copy

from ..blocks import Array
from .style import (
    COLOURS,
    ECHOES,
    LEGEND,
    axes,
    echo_curves,
    finish,
    footnote,
    grid,
    label_log_axis,
    plain_text,
    scale_with_zeros,
    shade,
    tidy_grid,
)

MAX_CHART_CURVES = 6  # on one Axes, if each group has several
MAX_OVERLAPPING = 2  # bands at one point, if the groups are more than three
TALLEST_BAND = 0.45  # of the frame, on average. A taller one would hide the curves
GROWTHS = 1, 1.2, 1.4  # of the frame, that are tried before bands give way to outlines
BULK = 0.01, 0.99  # of the rows, which the frame always holds
REACH = 0.3  # how far it follows a band beyond the bulk, as a share of that
DATA_REACH = 0.6  # the same, for rows
SMALL_VALUES = 0.1  # of the positive ones, which may lie in the linear stretch of a log axis
FEW_POINTS = 10  # of a curve, which are then marked, since the lines merely join them
LONG_NUMBER = 1e5  # such labels of the horizontal axis must be fewer, or they run together
STUB = 0.03  # of the frame's width. A shorter curve is drawn as a point with a bar
MARGIN = 0.05  # around all that is shown
DOT, LARGEST_DOT = 10, 90  # areas, in square points
MAX_SETTINGS, ROWS_STACKED = 40, 5  # values of x, and rows at each, where groups stand side by side
SETTING_ROOM = 220  # in so many points of the frame's width for all
SPARSE = 200  # dots. Fewer are drawn larger and darker, and more smaller and fainter
LIMIT: dict[str, Any] = {"linewidth": 0.6, "alpha": 0.7}  # the outline of a band
MARKS = {"+": "A cross is a censored row.", "D": "Diamonds mark rows beyond the frame."}


class ChartGroup(NamedTuple):
    """One level's curves over a covariate, and its data."""

    curves: Mapping[str, pd.DataFrame]  # each with columns estimate, lower and upper
    x: Array
    y: Array
    censored: Array  # whether each y is only a limit
    are_means: bool  # of many rows each. The bands are then as large as their scatter


class ChartCaptions(NamedTuple):
    x: str
    y: str
    title: str
    notes: list[str]


def _bulk(values: Array) -> list[float]:
    """Its two ends, as values that occur."""
    if not values.size:
        return []
    return [
        np.quantile(values, BULK[0], method="higher"),
        np.quantile(values, BULK[1], method="lower"),
    ]


def _near(values: Array, low: float, high: float, reach: float) -> Array:
    """Those that the frame takes in. It is not stretched towards a value that it cannot reach."""
    return values[(values >= low - reach) & (values <= high + reach)]


def _shown_range(ax: Axes, groups: Collection[ChartGroup]) -> tuple[float, float]:
    """Of the curves and the bulk of the data. Far values and limits must not flatten the curves."""
    scale = ax.yaxis.get_transform()
    fitted = pd.concat([table for group in groups for table in group.curves.values()])
    observed = np.concatenate([group.y for group in groups])
    if ax.get_yscale() == "log":  # which has no place for a mean of zeros
        observed = observed[observed > 0]
    bulk = [*fitted.estimate.dropna(), *_bulk(observed)]
    low, high = scale.transform([min(bulk), max(bulk)])
    span = high - low or abs(high) or 1.0
    limits = scale.transform(fitted.to_numpy().ravel())
    sizes = [sum(table.size for table in group.curves.values()) for group in groups]
    reach = np.repeat([np.inf if group.are_means else REACH * span for group in groups], sizes)
    limits = limits.clip(low - reach, high + reach)[np.isfinite(limits)]
    shown = np.append(limits, _near(scale.transform(observed), low, high, DATA_REACH * span))
    least, most = shown.min(), shown.max()
    margin = MARGIN * span
    least, bottom, top = scale.inverted().transform([least, least - margin, most + margin])
    if least > 0:  # so that the user can ask for a log scale
        bottom = max(bottom, least / 2)
    return bottom, top


def _covariate_range(ax: Axes, groups: Collection[ChartGroup]) -> tuple[float, float]:
    """Of the curves and the bulk of the rows, and of the rows that lie near those."""
    scale = ax.xaxis.get_transform()
    drawn = np.concatenate([table.index for group in groups for table in group.curves.values()])
    drawn = np.append(drawn, _bulk(np.concatenate([group.x for group in groups])))
    low, high = scale.transform([drawn.min(), drawn.max()])
    span = high - low or 1.0
    rows = scale.transform(np.concatenate([drawn, *(group.x for group in groups)]))
    rows = _near(rows, low, high, DATA_REACH * span)
    margin = MARGIN * span
    left, right = scale.inverted().transform([rows.min() - margin, rows.max() + margin])
    return left, right


def _set_limits(ax: Axes, groups: Collection[ChartGroup]) -> None:
    """For these groups, and for whatever the Axes shows already."""
    across, up = list(_covariate_range(ax, groups)), list(_shown_range(ax, groups))
    if ax.has_data():
        across += ax.get_xlim()
        up += ax.get_ylim()
    ax.set(xlim=(min(across), max(across)), ylim=(min(up), max(up)))


def _set_scale(set_scale: Callable[..., None], values: Array) -> None:
    """Logarithmic if the values are very skewed. Zeros get a linear stretch."""
    scale = scale_with_zeros(values)
    if scale == "symlog":
        small = np.quantile(values[values > 0], SMALL_VALUES)
        set_scale(scale, linthresh=10 ** np.floor(np.log10(small)), linscale=0.4)
    else:
        set_scale(scale)


def _band_height(ax: Axes, table: pd.DataFrame) -> float:
    """On average along the curve, as a share of the frame."""
    shown = table[["lower", "upper"]].clip(*ax.get_ylim()).dropna()
    if len(shown) < 2:
        return 0.0
    to_frame = ax.transScale + ax.transLimits
    x, lower = to_frame.transform(np.column_stack([shown.index, shown.lower])).T
    upper = to_frame.transform(np.column_stack([shown.index, shown.upper]))[:, 1]
    return float(np.trapezoid(upper - lower, x) / np.ptp(x))


def _make_room(ax: Axes, tables: Sequence[pd.DataFrame]) -> bool:
    """Heighten the frame if that lets the bands fit, and tell whether they do."""
    limits = ax.get_ylim()
    scale = ax.yaxis.get_transform()
    low, high = scale.transform(limits)
    for growth in GROWTHS:
        ax.set_ylim(*scale.inverted().transform([low, low + growth * (high - low)]))
        if all(_band_height(ax, table) <= TALLEST_BAND for table in tables):
            return True
    ax.set_ylim(limits)
    return False


def _dashes(count: int) -> list[Any]:
    """For quantiles in order: solid in the middle, and more broken further out."""
    if count < 3:
        return ["-", "--"][:count]
    steps = np.abs(np.arange(count) - (count - 1) / 2).astype(int)
    return [("-", "--", ":", "-.")[min(step, 3)] for step in steps]


class Dots(NamedTuple):
    """How all groups' rows are drawn. Rows that coincide share a larger dot."""

    area: float  # of one row
    power: float  # of a dot's rows, by which its area grows: one, if the largest has room
    opacity: float
    gap: float  # in points, between groups whose rows would otherwise cover one another

    @classmethod
    def of(cls, groups: Collection[ChartGroup]) -> Dots:
        each = [np.unique([g.x, g.y], axis=1, return_counts=True)[1] for g in groups]
        counts = np.concatenate(each)
        most = counts.max(initial=2)
        sparseness = np.sqrt(SPARSE / (len(counts) + 1))
        area = DOT * np.clip(sparseness**0.5, 0.6, 2)
        power = min(np.log(LARGEST_DOT / area) / np.log(most), 1)
        settings = len(np.unique(np.concatenate([group.x for group in groups])))
        is_stacked = settings <= min(MAX_SETTINGS, counts.sum() / ROWS_STACKED)
        gap = min(np.sqrt(area * most**power), SETTING_ROOM / settings / len(groups))
        return cls(area, power, np.clip(0.4 * sparseness, 0.12, 0.7), gap * is_stacked)

    def draw(self, ax: Axes, x: Array, y: Array, colour: str, place: float) -> None:
        """`place` is the group's among the others, counted from their middle."""
        points, counts = np.unique([x, y], axis=1, return_counts=True)
        areas = self.area * counts**self.power
        moved = offset_copy(
            ax.transData, ax.get_figure(root=True), place * self.gap, units="points"
        )
        style: dict[str, Any] = {"alpha": self.opacity, "lw": 0, "gid": "rows"}
        ax.scatter(points[0], points[1], areas, colour, transform=moved, **style)


def _draw_rows(ax: Axes, group: ChartGroup, colour: str, dots: Dots, place: float) -> None:
    """Those beyond the frame are marked on its edge."""
    low, high = ax.get_ylim()
    left, right = ax.get_xlim()
    is_outside = (group.y > high) | (group.y < low) | (group.x < left) | (group.x > right)
    marks = np.select([is_outside, group.censored], ["D", "+"], ".")
    for mark in sorted(set(marks.tolist()) | {"."}, key=".+D".index):
        x, y = group.x[marks == mark].clip(left, right), group.y[marks == mark].clip(low, high)
        if mark == ".":
            dots.draw(ax, x, y, colour, place)
        else:
            look: dict[str, Any] = {"mew": 0} if mark == "D" else {"mew": 0.8, "alpha": 0.5}
            ax.plot(x, y, mark, color=colour, ms=5, clip_on=False, **look)


def _draw_curves(ax: Axes, group: ChartGroup, colour: str, as_bands: bool) -> None:
    """The intervals are bands, or else their outlines. An infinite limit runs to the edge."""
    dashes = _dashes(len(group.curves))
    for position, table in enumerate(group.curves.values()):
        style: dict[str, Any] = {"color": colour, "linestyle": dashes[position], "gid": "curve"}
        ax.plot(table.estimate, marker="s" if len(table) <= FEW_POINTS else None, ms=4, **style)
        table = table.clip(*ax.get_ylim()).where(table.estimate.notna(), axis=0)
        scale = ax.xaxis.get_transform().transform
        if table.estimate.isna().all():
            continue
        if np.ptp(scale(table.index.to_numpy())) < STUB * np.ptp(scale(ax.get_xlim())):
            middle = table.iloc[[len(table) // 2]]
            ax.vlines(middle.index, middle.lower, middle.upper, color=colour, linewidth=2)
            ax.plot(middle.estimate, "s", color=colour, markeredgecolor="black", gid="stub")
        elif as_bands:
            shade(ax, table.index, table.lower, table.upper, colour)
        else:
            ax.plot(table[["lower", "upper"]], color=colour, linestyle=dashes[position], **LIMIT)


def _dash_legend(names: Sequence[str]) -> list[Any]:
    """An entry for each kind of line, which names the quantiles that are drawn with it."""
    by_dash: dict[Any, list[str]] = {}
    for name, dash in zip(names, _dashes(len(names)), strict=True):
        by_dash.setdefault(dash, []).append(name)
    return [_key(", ".join(own), linestyle=dash) for dash, own in by_dash.items()]


def _key(label: str, **style: Any) -> Any:
    """An entry of a legend that holds for all colours."""
    return Line2D([], [], color="grey", label=label, **style)


def _is_crowded(groups: Collection[ChartGroup], curves: int) -> bool:
    """Whether groups with so many curves each would hide one another."""
    if curves > 1:
        return len(groups) > 1 and len(groups) * curves > MAX_CHART_CURVES
    tables = [table for group in groups for table in group.curves.values()]
    points = pd.concat(tables)
    covering = np.zeros(len(points))
    for table in tables:
        lower, upper = (
            np.interp(points.index, table.index, table[side], np.nan, np.nan)
            for side in ("lower", "upper")
        )
        covering += (lower <= points.upper.to_numpy()) & (points.lower.to_numpy() <= upper)
    return len(groups) > 3 and bool(np.median(covering) > MAX_OVERLAPPING)


def _explanations(frames: Sequence[Axes]) -> list[str]:
    """Of the kinds of mark that were drawn, and of the axes."""
    markers = {line.get_marker() for frame in frames for line in frame.lines}
    notes = [note for mark, note in MARKS.items() if mark in markers]
    if any(line.get_gid() == "stub" for frame in frames for line in frame.lines):
        notes.append("A square with a bar stands for a curve that is too short to see.")
    dots: list[Any] = [each for frame in frames for each in frame.collections]
    if any(
        np.ptp(each.get_sizes())
        for each in dots
        if each.get_gid() == "rows" and each.get_offsets().size
    ):
        notes.append("A larger dot is several rows.")
    scales = {"horizontal": frames[0].get_xscale(), "vertical": frames[0].get_yscale()}
    logged = [axis for axis, scale in scales.items() if scale != "linear"]
    if logged:
        which = "Both axes are" if len(logged) > 1 else f"The {logged[0]} axis is"
        notes.append(f"{which} logarithmic{', except near zero' * ('symlog' in scales.values())}.")
    return notes


def _hides_data(ax: Axes, legend: Legend) -> bool:
    """Whether it lies over any dot or curve, even at its best place."""
    ax.get_figure(root=True).draw_without_rendering()  # type: ignore[union-attr]
    dots: list[Any] = [each.get_offsets() for each in ax.collections if each.get_gid() == "rows"]
    points = np.vstack([*dots, *(line.get_xydata() for line in ax.lines)])
    return legend.get_window_extent().count_contains(ax.transData.transform(points)) > 0


def chart(
    ax: Axes | None,
    groups: Mapping[str, ChartGroup],
    captions: ChartCaptions,
    covariate: Array,
    heights: Array,
    is_logged: bool,
) -> Axes:
    """Curves over a covariate. Too many to tell apart get a panel for each group.

    The values `covariate` and `heights` decide the two scales.
    """
    x, y, title, notes = captions
    names = list(next(iter(groups.values())).curves)
    is_own = ax is None
    is_crowded = is_own and _is_crowded(groups.values(), len(names))
    frames = grid(len(groups), sharey=True) if is_crowded else [axes(ax)] * len(groups)
    if is_own:
        _set_scale(frames[0].set_xscale, covariate)
        _set_scale(frames[0].set_yscale, heights)
        if is_logged:
            frames[0].set_xscale("log")
    _set_limits(frames[0], groups.values())
    may_flood = [each for each in groups.values() if not each.are_means]
    as_bands = _make_room(frames[0], [t for each in may_flood for t in each.curves.values()])
    if (covariate % 1 == 0).all() and frames[0].get_xscale() == "linear":
        frames[0].locator_params(axis="x", integer=True, steps=[1, 2, 5, 10])
    if frames[0].get_xscale() == "linear" and not is_crowded:
        frames[0].ticklabel_format(axis="x", scilimits=(-5, 8))
        if np.abs(covariate).max() >= LONG_NUMBER:
            frames[0].locator_params(axis="x", nbins=6)
    if frames[0].get_yscale() == "linear":
        frames[0].ticklabel_format(axis="y", scilimits=(-5, 8))
    if is_own:
        label_log_axis(frames[0].xaxis)
        label_log_axis(frames[0].yaxis)

    dots = Dots.of(groups.values())
    for number, (frame, (label, group)) in enumerate(zip(frames, groups.items(), strict=True)):
        place = 0 if is_crowded else number - (len(groups) - 1) / 2
        _draw_rows(frame, group, COLOURS[number] if len(groups) > 1 else "0.4", dots, place)
        _draw_curves(frame, group, COLOURS[number], as_bands or group.are_means)
        has_curve = any(table.estimate.notna().any() for table in group.curves.values())
        key = "-" if has_curve else "."
        frame.plot([], [], key, color=COLOURS[number], label=plain_text(label) if label else None)
    ax = finish(frames[0], x, y)
    lines = _dash_legend(names) if len(names) > 1 else []
    if not as_bands:
        lines.append(_key("limits of the interval", **LIMIT))
    if is_own:
        is_echoed = is_crowded and len(names) == 1
        if is_echoed:
            echo_curves(frames)
        is_dodged = bool(dots.gap) and len(groups) > 1 and not is_crowded
        layout = [ECHOES] * is_echoed + ["The groups' rows stand side by side."] * is_dodged
        footnote(ax, notes + layout + _explanations(frames))
    elif notes:  # the figure is the user's, and so gets no footnote
        title += "\n" + " ".join(notes)
    if is_crowded:
        tidy_grid(frames, title)
        if lines:
            ax.figure.legend(handles=lines, loc="outside right center", **LEGEND)
        return ax
    finish(ax, x, y, title)
    if handles := ax.get_legend_handles_labels()[0] + lines:
        legend = ax.legend(handles=handles, **LEGEND)
        if is_own and _hides_data(ax, legend):
            legend = ax.legend(handles=handles, loc="upper left", bbox_to_anchor=(1, 1), **LEGEND)
            figure = ax.get_figure(root=True)
            assert figure is not None
            figure.set_figwidth(
                figure.get_figwidth() + legend.get_window_extent().width / figure.dpi
            )
    return ax
