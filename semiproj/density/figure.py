"""All samples' densities in one figure, over their histograms."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
lazy from matplotlib.axes import Axes
lazy from matplotlib.ticker import FixedLocator

from .. import plots
from ..blocks import Array
from .bins import between_cells
from .density import Density
from .support import Support

# Samples get a panel each if one frame would hold more curves, bands, histograms or bars than this,
MAX_OVERLAID, MAX_BANDS, MAX_HISTOGRAMS, MAX_SIDE_BY_SIDE = 5, 3, 2, 44
MAX_CONTRAST = 8  # or curves whose heights differ by more than this factor
SHARED_SCALE = 4  # panels whose heights differ by less get one vertical scale,
MAX_ECHOED = 6  # and up to so many of those show one another's curves
LOG_GAIN = 2.5  # a log axis is taken if it makes the curves' heights so many times more alike
TAIL_REACH = 1.5  # of the axis beyond the outer deciles, in units of the distance between them
SHOWN_SHARES = 0.005, 0.1, 0.9, 0.995  # the most of the data that the axis needs, and those deciles
CROP_MARGIN = 0.12  # of that range, on each side
NEAR_END, END_MARGIN = 0.3, 0.01  # the same: how far it goes on to the last value, and past that
MAX_BARS = 60  # in one panel
MOST_IN_RUN = 0.4  # the tallest share, times the points that may share a bar without hiding it
MAX_CODES = 12  # points that are drawn evenly, whatever their values
BAR_WIDTH = 0.8  # of the distance between points
MIN_HISTOGRAM = 25  # fewer rows get a rug
MAX_RUG = 200  # rows, whose marks can still be told apart
HISTOGRAM_FACTOR, HISTOGRAM_BINS = 2.5, (6, 60)  # times the cube root of the rows, in this range
NORMAL_WIDTH = 6  # interquartile ranges, which a normal curve is well within
SLIVER = 0.4  # of a usual bin: an end bin that a bound cuts shorter would tower
ARROWS = "An arrow is a point mass, drawn as a share of the frame's height. Curves hold the rest."
type Observed = tuple[Array, Array, float]  # a sample's own values, their masses, and its size


class Captions(NamedTuple):
    title: str
    variable: str  # whose levels the labels are; empty if they say so themselves
    notes: list[str]


def _bin_count(size: float) -> int:
    return int(np.clip(HISTOGRAM_FACTOR * size ** (1 / 3), *HISTOGRAM_BINS))


def _histogram_edges(support: Support, grid: Array, size: float, log: bool) -> Array:
    """Over the ends of the `grid`, such that rounded values fall evenly into the bins."""
    count = _bin_count(size)
    cell = support.coarse_step
    # No bar reaches past the data, where it would stand over no curve.
    first, last = support.values[[0, -1]] + np.array([-cell, cell]) / 2
    start, stop = np.clip(grid[[0, -1]], first, last)
    scale = np.log if log else np.positive
    count = max(round(count * np.ptp(scale([start, stop])) / np.ptp(scale(grid))), 4)
    if log:
        edges = np.geomspace(start, stop, count + 1)
    else:
        width = (stop - start) / count
        if cell:
            width = max(round(width / cell), 1) * cell
            start -= (start - support.values[support.counts.argmax()] + cell / 2) % cell
        if start < 0 < stop:  # no bar mixes the signs
            start -= (start + cell / 2) % width
        edges = (start + width * np.arange((stop - start) // width + 2)).clip(first, last)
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
    widths = np.diff(np.log(edges) if log else edges)
    is_sliver = widths[[0, -1]] < SLIVER * np.median(widths)
    is_sliver &= edges[[0, -1]] * edges[[2, -3]] >= 0
    return np.delete(edges, np.array([1, -2])[is_sliver])  # it joins the next bin


def _has_rugs(densities: Sequence[Density], observed: Sequence[Observed | None]) -> bool:
    """Whether all samples get one. One's histogram among rugs would be taken for everybody's."""
    pairs = zip(densities, observed, strict=True)
    sizes = [own[2] * each._cells[0].sum() for each, own in pairs if own is not None] or [0]
    return bool(min(sizes) < MIN_HISTOGRAM and max(sizes) <= MAX_RUG)


def _untied(values: Array, support: Support) -> Array:
    """With the rows of each tie spread over half their rounding cell, so that each one shows."""
    values = np.sort(values)
    first, last = (values.searchsorted(values, side) for side in ("left", "right"))
    along = (np.arange(len(values)) - first + 0.5) / (last - first) - 0.5
    spread = values + along * support.coarse_step / 2
    return np.where((spread > 0) == (values > 0), spread, values)


def _width(density: Density, log: bool) -> float:
    """Of a curve as it is drawn, but for any tail that is longer than a normal's."""
    scale = np.log if log else np.positive
    drawn = np.ptp(scale(density._grid(log)))
    masses = density._cells[0]
    if not masses.any():
        return float(drawn)
    quartiles = np.interp([0.25, 0.75], masses.cumsum() / masses.sum(), density._nodes[1:])
    return float(min(drawn, NORMAL_WIDTH * np.ptp(scale(quartiles))))


def _draw_curves(
    ax: Axes,
    densities: Sequence[Density],
    observed: Sequence[Observed | None],
    band: str | None,
    log: bool,
    has_rugs: bool,
    arrows: Collection[float],
) -> None:
    """Each over its histogram or its rug. The histograms share their bins."""
    grid = np.unique(np.concatenate([density._grid(log) for density in densities]))
    widths = [_width(density, log) for density in densities]
    # The bins are as wide as a usual sample would have them on its own.
    stretch = np.ptp(np.log(grid) if log else grid) / (np.median(widths) + 1e-300)
    size = np.median([own[2] for own in observed if own is not None] or [0]) * stretch**3
    # Curves that coincide would hide each other, so a few get a kind of line each.
    dashes = plots.DASHES if 2 < len(densities) <= MAX_OVERLAID else ()
    for index, (density, own) in enumerate(zip(densities, observed, strict=True)):
        if own is not None and density._cells[0].any():
            values, masses, count = own
            smooth = ~np.isin(values, density.atoms.index)
            if has_rugs or count * masses[smooth].sum() < MIN_HISTOGRAM:
                plots.rug(ax, _untied(values[smooth], density._support))
            else:
                edges = _histogram_edges(density._support, grid, size, log)
                totals = np.histogram(values[smooth], edges, weights=masses[smooth])[0]
                plots.histogram(ax, edges, totals / np.diff(np.log10(edges) if log else edges))
        style: dict[str, Any] = {"linestyle": dashes[index % len(dashes)]} if dashes else {}
        density._draw(ax, band, 0.05, log, arrows, style)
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
    beyond = np.array([low - possible[0], possible[-1] - high])
    below, above = np.where(beyond < NEAR_END * (high - low), beyond, margin)
    return possible[(possible >= low - below) & (possible <= high + above)]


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
    width = BAR_WIDTH * (np.median(np.diff(places)) if len(places) > 1 else 1) / len(densities)
    even = np.allclose(np.diff(places, 2), 0)
    for index, (density, own) in enumerate(zip(densities, observed, strict=True)):
        at = places + width * (index - (len(densities) - 1) / 2)
        if own is not None:
            values, masses, size = own
            shares = np.array([masses[values == point].sum() for point in points])
            run = round(len(points) / min(2 * _bin_count(size), MAX_BARS))
            run = min(run, int(MOST_IN_RUN / shares.max(initial=1e-9)))
            if run <= 1 or not even:
                plots.bars(ax, at, shares, width)
            else:  # single bars would be hairlines or noise, so a run of points shares one
                starts = np.arange(0, len(points), run)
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
        support.values, SHOWN_SHARES, weights=support.counts, method="inverted_cdf"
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
        shown += [at for at in density.ppf(SHOWN_SHARES[1:3]) if near[0] <= at <= near[1]]
    shown = [at for at in shown if at > (0 if log else -np.inf)]
    return min(shown), max(shown)


def _crop(ax: Axes, densities: Sequence[Density], log: bool) -> None:
    """To the data, and a margin. A long thin tail of one sample would crowd all into a corner."""
    forward, back = (np.log, np.exp) if log else (np.positive, np.positive)
    low, high = forward(_bulk(densities, log))
    if high > low and not densities[0].discrete:
        ends = np.array([low, high])
        outward = (high - low) * np.array([-1, 1])
        limits = back(ends + CROP_MARGIN * outward).clip(*ax.get_xlim())
        # A tail that ends soon after is shown whole.
        data_ends = forward(densities[0]._support.values[[0, -1]].clip(1e-300 if log else None))
        is_near = (data_ends - ends) / outward < NEAR_END
        shown = np.append(limits, back(data_ends + END_MARGIN * outward)[is_near])
        ax.set_xlim(shown.min(), shown.max())


def _beyond_axis(ax: Axes, support: Support) -> list[str]:
    """For a footnote: the data's range, if the axis stops short of it."""
    values = np.append(support.values, np.setdiff1d(support.spikes, support.regions))
    values = values[values > 0] if ax.get_xscale() == "log" else values
    left, right = ax.get_xlim()
    is_place = isinstance(ax.xaxis.get_major_locator(), FixedLocator)  # the axis numbers categories
    if is_place or not values.size or (left <= values.min() and values.max() <= right):
        return []
    ends = values.min(), values.max()
    least, most = (f"{end:,.0f}" if abs(end) >= 1000 else f"{end:.4g}" for end in ends)
    return [f"The axis leaves out the far tail: the data run from {least} to {most}."]


def _contrast(densities: Sequence[Density], log: bool) -> float:
    """The tallest curve's usual height over the flattest one's."""
    heights = [height for each in densities if (height := each._usual_height(log))] or [1.0]
    return max(heights) / min(heights)


def _suits_log_axis(densities: Sequence[Density]) -> bool:
    """If the response is very skewed, or if the samples' spreads grow with their means."""
    first = densities[0]
    if first.discrete or min([first._support.values[0], *first._support.spikes]) <= 0:
        return first._wants_log_axis()
    gain = _contrast(densities, False) / _contrast(densities, True)
    return first._wants_log_axis() or gain > LOG_GAIN


def _needs_panels(
    densities: Sequence[Density], histograms: int, has_bands: bool, log: bool
) -> bool:
    if len(densities) > (MAX_BANDS if has_bands else MAX_OVERLAID):
        return True
    if densities[0].discrete:
        return len(densities) > 1 and len(densities) * len(_points(densities)) > MAX_SIDE_BY_SIDE
    return histograms > MAX_HISTOGRAMS or _contrast(densities, log) > MAX_CONTRAST


def _finish(axes: list[Axes], densities: Sequence[Density], log: bool) -> list[str]:
    """Set the limits of a figure that is the package's own. It gives the notes that these need."""
    first = densities[0]
    _crop(axes[0], densities, log)
    plots.label_log_axis(axes[0].xaxis)
    notes = _beyond_axis(axes[0], first._support)
    if log and 0 in (first._support.values[0], *first._support.spikes):
        notes.append("The log axis leaves out the zeros.")
    if sum(map(plots.drop_far_arrows, axes)):
        notes.insert(0, ARROWS)
        plots.fit_arrow_labels(axes)
    tops = [panel.get_ylim()[1] for panel in axes]
    is_shared = max(tops) <= SHARED_SCALE * min(tops)
    for panel in axes:
        plots.trim_rugs(panel)
        if is_shared:
            panel.set_ylim(0, max(tops))
            panel.tick_params(labelleft=panel.bbox.x0 == axes[0].bbox.x0)
    if not is_shared:
        notes.append("The vertical scales differ.")
    elif 1 < len(axes) <= MAX_ECHOED and not first.discrete:
        plots.echo_curves(axes)
        notes.insert(0, plots.ECHOES)
    return notes


def plot_densities(
    ax: Axes | None,
    densities: Sequence[Density],
    observed: Sequence[Observed | None],
    band: str | None,
    log: bool | None,
    captions: Captions,
) -> Axes:
    """Choose the axis and the panels, draw each sample over its own rows, and explain the marks."""
    first = densities[0]
    if log is None:
        log = _suits_log_axis(densities) or (ax is not None and ax.get_xscale() == "log")
    has_rugs = _has_rugs(densities, observed)
    arrows = {at for each in densities if not each.discrete for at in each._large_spikes()}
    shown = sum(own is not None for own in observed)
    if ax is None and _needs_panels(densities, 0 if has_rugs else shown, bool(band), log):
        axes = plots.grid(len(densities))
        groups = [[index] for index in range(len(densities))]
    else:
        axes = [plots.axes(ax)]
        groups = [list(range(len(densities)))]
    for panel, group in zip(axes, groups, strict=True):
        some = [densities[index] for index in group]
        own = [observed[index] if len(group) <= MAX_OVERLAID else None for index in group]
        if all(density.discrete for density in some):
            _draw_bars(panel, some, own, band, _points(densities))
        else:
            _draw_curves(panel, some, own, band, log, has_rugs, arrows)

    if ax is None:
        notes = ["Dots are fitted, and bars are observed."] * bool(first.discrete and shown)
        if first.discrete and any(plots.has_histogram(panel) for panel in axes):
            notes.append("A bar is the mean over the values that it spans.")
        plots.footnote(axes[0], notes + captions.notes + _finish(axes, densities, log))
    plots.name_curves(axes, captions.variable, captions.title)
    return axes[0]
