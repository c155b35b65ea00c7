"""All samples' densities in one figure, over their histograms."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from .. import plots
from ..blocks import Array
from .bins import between_cells
from .density import Density
from .support import Support

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_OVERLAID = 5  # more samples get a panel each
MAX_BANDS = 3  # the same, with bands
MAX_BARS = 60  # the same, in bars
MAX_CONTRAST = 8  # and so do curves whose heights differ by more than this
MIN_HISTOGRAM = 25  # fewer rows get a rug
Observed = tuple[Array, Array, float]  # a sample's own values, their masses, and its size


def _histogram_edges(support: Support, grid: Array, size: float, log: bool) -> Array:
    """Over the curve's grid, such that rounded values fall evenly into the bins."""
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
        edges = np.arange(start, grid[-1] + width, width)
    if cell:
        inside = (edges > support.values[0]) & (edges < support.values[-1])
        edges[inside] = between_cells(edges[inside], support.values, cell)
    return np.unique(edges.clip(max(support.low, grid[0] / 2 if log else -np.inf), support.high))


def _draw(
    ax: Axes, density: Density, observed: Observed | None, band: str | None, log: bool
) -> None:
    if observed is not None and density._cells[0].any():
        values, masses, size = observed
        smooth = ~np.isin(values, density.atoms.index)
        if size * masses[smooth].sum() < MIN_HISTOGRAM:
            plots.rug(ax, values[smooth])
        else:
            edges = _histogram_edges(density._support, density._grid(log), size, log)
            totals = np.histogram(values[smooth], edges, weights=masses[smooth])[0]
            plots.histogram(ax, edges, totals / np.diff(np.log10(edges) if log else edges))
    density.plot(ax, band=band, log=log)


def _draw_bars(
    ax: Axes, densities: Sequence[Density], observed: Sequence[Observed | None], band: str | None
) -> None:
    """Each sample's observed shares as bars side by side, with the fitted ones as points."""
    first = densities[0]
    points = np.unique(np.concatenate([density._grid() for density in densities]))
    few = len(points) <= 12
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
            plots.bars(ax, at, np.array([masses[values == point].sum() for point in points]), width)
        limits = None
        if band is not None:
            limits = density.conf_int(points, simultaneous=band == "simultaneous")
        style = {"label": density._label, "linestyle": ":" if even and not few else "none"}
        plots.probabilities(ax, at, density(points), limits, first._name, categories, style)
    plots.label_points(ax, places, categories)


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
        log = first._wants_log_axis() or (ax is not None and ax.get_xscale() == "log")
    heights = [height for each in densities if (height := each._usual_height(log))] or [1.0]
    crowded = len(densities) > (MAX_OVERLAID if band is None else MAX_BANDS)
    crowded |= (
        first.discrete and len(densities) > 2 and len(densities) * len(first._grid()) > MAX_BARS
    )
    if ax is None and (crowded or max(heights) > MAX_CONTRAST * min(heights)):
        axes = plots.grid(len(densities))
        groups = [[index] for index in range(len(densities))]
    else:
        axes = [plots.axes(ax)]
        groups = [list(range(len(densities)))]
    for panel, group in zip(axes, groups, strict=True):
        own = [observed[index] if len(group) <= MAX_OVERLAID else None for index in group]
        if all(densities[index].discrete for index in group):
            _draw_bars(panel, [densities[index] for index in group], own, band)
            continue
        for index, each in zip(group, own, strict=True):
            _draw(panel, densities[index], each, band, log)
    if len(axes) > 1:
        plots.tidy_grid(axes, title)
    elif title:
        axes[0].set_title(title, fontsize="medium", wrap=True)
    return axes[0]
