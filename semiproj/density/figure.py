"""All samples' densities in one figure, over their histograms."""

from collections.abc import Sequence
from typing import Any

import numpy as np
lazy from matplotlib.axes import Axes
lazy from matplotlib.ticker import FixedLocator

from .. import plots
from ..blocks import Array
from .bins import between_cells
from .density import Density
from .support import Support

MAX_OVERLAID = 5  # more samples get a panel each
MAX_BANDS = 3  # the same, with bands or histograms
TAIL_REACH = 1.5  # beyond the outer deciles, in units of the distance between them
CROP_MARGIN = 0.12  # of the data's range
MAX_BARS = 60  # the same, in bars
MAX_CODES = 12  # points that are drawn evenly, whatever their values
MAX_CONTRAST = 8  # and so do curves whose heights differ by more than this
SHARED_SCALE = 3  # panels whose heights differ by less than this get one vertical scale
MIN_HISTOGRAM = 25  # fewer rows get a rug
MAX_RUG = 200  # rows, whose marks can still be told apart
type Observed = tuple[Array, Array, float]  # a sample's own values, their masses, and its size


def _histogram_edges(support: Support, grid: Array, size: float, log: bool) -> Array:
    """Over the ends of the `grid`, such that rounded values fall evenly into the bins."""
    count = int(np.clip(2.5 * size ** (1 / 3), 6, 60))
    cell = support.coarse_step
    if log:
        edges = np.geomspace(grid[0], grid[-1], count + 1)
    else:
        width = np.ptp(grid) / count
        start = grid[0]
        if cell:
            width = max(round(width / cell), 1) * cell
            start -= (start - support.values[support.counts.argmax()] + cell / 2) % cell
        if start < 0 < grid[-1]:  # no bar mixes the signs
            start -= (start + cell / 2) % width
        edges = np.arange(start, grid[-1] + width, width)
    if cell:
        inside = (edges > support.values[0]) & (edges < support.values[-1])
        edges[inside] = between_cells(edges[inside], support.values, cell)
        for end, outward in (support.values[0], -cell / 2), (support.values[-1], cell / 2):
            edges[~inside & (abs(edges - end) < cell / 2)] = end + outward
    # A point mass at a bound takes its half cell out of the histogram.
    low, high = support.low, support.high
    if low in support.spikes:
        low += min(cell, support.values[0] - low) / 2
    if high in support.spikes:
        high -= min(cell, high - support.values[-1]) / 2
    edges = np.unique(edges.clip(max(low, grid[0] / 2 if log else -np.inf), high))
    # A bound can cut an end bin to a sliver, whose bar would tower. It joins the next one.
    widths = np.diff(np.log(edges) if log else edges)
    slivers = [place for end, place in ((0, 1), (-1, -2)) if widths[end] < 0.4 * np.median(widths)]
    return np.delete(edges, slivers)


def _draw_curves(
    ax: Axes,
    densities: Sequence[Density],
    observed: Sequence[Observed | None],
    band: str | None,
    log: bool,
) -> None:
    """Each over its histogram or its rug. The histograms share their bins."""
    grid = np.unique(np.concatenate([density._grid(log) for density in densities]))
    widths = [np.ptp(np.log(each._grid(log)) if log else each._grid(log)) for each in densities]
    # The bins are as wide as a usual sample would have them on its own.
    stretch = np.ptp(np.log(grid) if log else grid) / (np.median(widths) + 1e-300)
    size = np.median([own[2] for own in observed if own is not None] or [0]) * stretch**3
    # One sample's histogram among rugs would be taken for everybody's.
    pairs = zip(densities, observed, strict=True)
    sizes = [own[2] * each._cells[0].sum() for each, own in pairs if own is not None] or [0]
    all_rugs = min(sizes) < MIN_HISTOGRAM and max(sizes) <= MAX_RUG
    # Curves that coincide would hide each other, so a few get a kind of line each.
    dashes = plots.DASHES if 2 < len(densities) <= MAX_OVERLAID else ()
    for index, (density, own) in enumerate(zip(densities, observed, strict=True)):
        if own is not None and density._cells[0].any():
            values, masses, count = own
            smooth = ~np.isin(values, density.atoms.index)
            if all_rugs or count * masses[smooth].sum() < MIN_HISTOGRAM:
                plots.rug(ax, values[smooth])
            else:
                edges = _histogram_edges(density._support, grid, size, log)
                totals = np.histogram(values[smooth], edges, weights=masses[smooth])[0]
                plots.histogram(ax, edges, totals / np.diff(np.log10(edges) if log else edges))
        style: dict[str, Any] = {"linestyle": dashes[index % len(dashes)]} if dashes else {}
        density.plot(ax, band=band, log=log, **style)
    plots.show_histograms(ax)


def _points(densities: Sequence[Density]) -> Array:
    """At which to draw discrete distributions. All panels get the same, and so the same style."""
    support = densities[0]._support
    points = np.unique(np.concatenate([each._grid() for each in densities if each.discrete]))
    is_even = len(np.unique(np.diff(points))) == 1
    if len(points) <= (MAX_BARS / 2 if is_even else MAX_CODES):
        return points
    low, high = _bulk(densities, False)
    margin = CROP_MARGIN * (high - low)
    possible = points if support.points is None else support.points
    return possible[(possible >= low - margin) & (possible <= high + margin)]


def _draw_bars(
    ax: Axes,
    densities: Sequence[Density],
    observed: Sequence[Observed | None],
    band: str | None,
    points: Array,
) -> None:
    """Each sample's observed shares as bars side by side, with the fitted ones as points."""
    first = densities[0]
    few = len(points) <= MAX_CODES
    places = points
    categories = first._categories
    if few and not categories:  # they may be codes, however unevenly spaced
        places = np.arange(len(points)) + 1.0
        categories = [f"{point:g}" for point in points]
    width = 0.8 * (np.median(np.diff(places)) if len(places) > 1 else 1) / len(densities)
    even = np.ptp(np.diff(places, append=2 * places[-1] - places[-2:][0])) < 1e-9
    for index, (density, own) in enumerate(zip(densities, observed, strict=True)):
        at = places + width * (index - (len(densities) - 1) / 2)
        if own is not None:
            values, masses, _ = own
            shares = np.array([masses[values == point].sum() for point in points])
            if len(points) <= MAX_BARS or not even:
                plots.bars(ax, at, shares, width)
            else:  # bars would be hairlines, so runs of points share one
                starts = np.arange(0, len(points), len(points) // 30)
                edges = np.append(starts, len(points))
                heights = np.add.reduceat(shares, starts) / np.diff(edges)
                plots.histogram(ax, points[0] + (points[1] - points[0]) * (edges - 0.5), heights)
        elif not even or few:  # dots alone would float
            plots.bars(ax, at, density(points), width)
        limits = None
        if band is not None:
            limits = density.conf_int(points, simultaneous=band == "simultaneous")
        style = {"label": density._label, "linestyle": ":" if even and not few else "none"}
        plots.probabilities(ax, at, density(points), limits, first._name, categories, style)
    plots.label_points(ax, places, categories)


def _bulk(densities: Sequence[Density], log: bool) -> tuple[float, float]:
    """The range of nearly all the data, with the point masses and the middle of every sample."""
    support = densities[0]._support
    least, lower, upper, most = np.quantile(
        support.values, [0.005, 0.1, 0.9, 0.995], weights=support.counts, method="inverted_cdf"
    )
    # On a linear axis, heavy tails are followed only so far that the middle can still be read.
    reach = np.inf if log or upper == lower else TAIL_REACH * (upper - lower)
    shown = [max(least, lower - reach), min(most, upper + reach)]
    # A far outlier is a point mass too, but the legend must do for it.
    span = np.ptp(support.values)
    near = (-np.inf, np.inf) if log else (support.values[0] - span, support.values[-1] + span)
    for density in densities:
        atoms = density.atoms.index[(density.atoms > plots.SHOWN_SPIKE) & (not density.discrete)]
        shown += [at for at in atoms if at in support.end_spikes or near[0] <= at <= near[1]]
        shown += [at for at in density.ppf([0.1, 0.9]) if near[0] <= at <= near[1]]
    shown = [at for at in shown if at > (0 if log else -np.inf)]
    return min(shown), max(shown)


def _crop(ax: Axes, densities: Sequence[Density], log: bool) -> None:
    """To the data, and a margin. A long thin tail of one sample would crowd all into a corner."""
    forward, back = (np.log, np.exp) if log else (np.positive, np.positive)
    low, high = forward(_bulk(densities, log))
    if high > low and not densities[0].discrete:
        margin = CROP_MARGIN * (high - low)
        ax.set_xlim(*back([low - margin, high + margin]).clip(*ax.get_xlim()))


def _beyond_axis(ax: Axes, support: Support) -> str:
    """For a title: the data's range, if the axis stops short of it."""
    values = np.append(support.values, np.setdiff1d(support.spikes, support.regions))
    values = values[values > 0] if ax.get_xscale() == "log" else values
    left, right = ax.get_xlim()
    is_place = isinstance(ax.xaxis.get_major_locator(), FixedLocator)  # the axis numbers categories
    if is_place or not values.size or (left <= values.min() and values.max() <= right):
        return ""
    least, most = (
        f"{v:,.0f}" if abs(v) >= 1000 else f"{v:.4g}" for v in (values.min(), values.max())
    )
    return f"The data run from {least} to {most}"


def _contrast(densities: Sequence[Density], log: bool) -> float:
    """The tallest curve's usual height over the flattest one's."""
    heights = [height for each in densities if (height := each._usual_height(log))] or [1.0]
    return max(heights) / min(heights)


def _suits_log_axis(densities: Sequence[Density]) -> bool:
    """If the response is very skewed, or if the samples' spreads grow with their means."""
    first = densities[0]
    if first.discrete or min([first._support.values[0], *first._support.spikes]) <= 0:
        return first._wants_log_axis()
    return first._wants_log_axis() or _contrast(densities, False) > 2.5 * _contrast(densities, True)


def plot_densities(
    ax: Axes | None,
    densities: Sequence[Density],
    observed: Sequence[Observed | None],
    band: str | None,
    log: bool | None,
    title: str,
) -> Axes:
    first = densities[0]
    if log is None:
        log = _suits_log_axis(densities) or (ax is not None and ax.get_xscale() == "log")
    histograms = sum(own is not None and own[2] >= MIN_HISTOGRAM for own in observed)
    crowded = len(densities) > (MAX_OVERLAID if band is None else MAX_BANDS)
    crowded |= histograms > MAX_BANDS and not first.discrete
    crowded |= (
        first.discrete and len(densities) > 2 and len(densities) * len(first._grid()) > MAX_BARS
    )
    if ax is None and (crowded or _contrast(densities, log) > MAX_CONTRAST):
        axes = plots.grid(len(densities))
        groups = [[index] for index in range(len(densities))]
    else:
        axes = [plots.axes(ax)]
        groups = [list(range(len(densities)))]
    for panel, group in zip(axes, groups, strict=True):
        own = [observed[index] if len(group) <= MAX_OVERLAID else None for index in group]
        if all(densities[index].discrete for index in group):
            _draw_bars(panel, [densities[index] for index in group], own, band, _points(densities))
        else:
            _draw_curves(panel, [densities[index] for index in group], own, band, log)
    if ax is None:
        _crop(axes[0], densities, log)
        plots.label_log_axis(axes[0].xaxis)
        for panel in axes:
            plots.drop_far_arrows(panel)
        title = "\n".join(filter(None, [title, _beyond_axis(axes[0], first._support)]))
    if first.discrete and any(own is not None for own in observed):
        title = f"Fitted, over each sample's observed shares\n{title}".strip()
    if len(axes) > 1:
        tops = [panel.get_ylim()[1] for panel in axes]
        if max(tops) <= SHARED_SCALE * min(tops):
            for panel in axes:
                panel.set_ylim(0, max(tops))
        plots.tidy_grid(axes, title)
    elif title:
        axes[0].set_title(title, fontsize="medium", wrap=True)
    return axes[0]
