"""The bins of the log-series. Each observation is an interval, so rounding needs no other rule."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from ..blocks import Array
from .support import Support

K = dict(bins=160, rank=0.3, pad=0.5, gap=1.0)


@dataclass(frozen=True)
class Bins:
    edges: Array
    centres: Array
    widths: Array  # less the rounding cells of any spikes
    data_ends: tuple[int, int]  # the edges just beyond the data, where the density might jump

    def __len__(self) -> int:
        return len(self.centres)

    def of(self, y: Array) -> Array:
        return np.clip(self.edges.searchsorted(y, "right") - 1, 0, len(self) - 1)


def _of_points(support: Support, points: Array) -> Bins:
    """Bins of unit width, on a scale on which the points are evenly spaced or nearly so."""
    middles = (points[1:] + points[:-1]) / 2
    edges = np.concatenate([2 * points[:1] - middles[:1], middles, 2 * points[-1:] - middles[-1:]])
    widths = np.where(np.isin(points, support.spikes), 0, np.median(np.diff(edges)))
    return Bins(edges, points, widths, (0, len(points)))


def _between_cells(edges: Array, values: Array, step: float) -> Array:
    """Move each edge out of the rounding cells of its two neighbours, or midway if they touch."""
    after = values.searchsorted(edges).clip(1, len(values) - 1)
    left = values[after - 1]
    right = values[after]
    margin = np.minimum(step, right - left) / 2
    moved = np.clip(edges, left + margin, right - margin)
    return np.where(right - left < 1.5 * step, (left + right) / 2, moved)


def make_bins(support: Support) -> Bins:
    if support.points is not None:
        return _of_points(support, support.points)
    values = support.values
    n = support.counts.sum()
    lower, centre, upper = support.quantile([0.16, 0.5, 0.84])
    unit = upper - lower

    def stretched(y: Array) -> Array:
        return np.arcsinh((y - centre) / unit)

    # An edge of the density would lie about one spacing beyond the data, and outside their cells.
    few = int(np.clip(np.sqrt(n) / 2, 2, 20))
    spacings = np.abs(support.quantile([few / n, 1 - few / n]) - values[[0, -1]]) / few
    cell = min(support.step, np.median(np.diff(values)))
    beyond = np.maximum(K["gap"] * spacings, cell / 2) + 1e-9 * unit
    ends = np.clip(values[[0, -1]] + beyond * [-1, 1], support.low, support.high)

    # Inside, bins are even in a blend of asinh y and the pooled ranks.
    levels = np.linspace(0, 1, 41)
    knots = np.r_[ends[0], support.quantile(levels[1:-1]), ends[1]]
    first, last = stretched(ends)
    blend = K["rank"] * levels + (1 - K["rank"]) * (stretched(knots) - first) / (last - first)
    count = int(np.clip(K["bins"] * (n / 2000) ** 0.15, 0.6 * K["bins"], 2 * K["bins"]))
    inner = centre + unit * np.sinh(
        np.interp(np.linspace(0, 1, count + 1)[1:-1], blend, stretched(knots))
    )
    inner = inner[(inner > values[0]) & (inner < values[-1])]
    inner = _between_cells(inner, np.union1d(values, support.spikes), support.step)

    reach = K["pad"] + 2 / np.sqrt(n)
    outer = []
    for end, sign in (first, -1), (last, 1):
        limit = np.clip(centre + unit * np.sinh(end + sign * reach), support.low, support.high)
        along = np.linspace(0, 1, 11)[1:] ** 1.5
        side = centre + unit * np.sinh(end + along * (stretched(limit) - end))
        side[-1] = limit
        outer.append(side if limit != ends[max(sign, 0)] else side[:0])
    edges = np.unique(np.concatenate([*outer, ends, inner]).clip(support.low, support.high))

    widths = np.diff(edges)
    for spike in support.spikes:
        cell_ends = np.clip(edges, spike - cell / 2, spike + cell / 2)
        widths = widths - np.diff(cell_ends)
    occupied = (
        np.bincount(
            edges.searchsorted(values, "right").clip(1, len(widths)) - 1, minlength=len(widths)
        )
        > 0
    )
    widths = np.where(
        occupied, np.maximum(widths, np.diff(edges) / 4), widths * (widths > 1e-6 * np.diff(edges))
    )
    start, stop = edges.searchsorted(ends)
    return Bins(edges, (edges[1:] + edges[:-1]) / 2, widths, (int(start), int(stop)))


def _heaps(support: Support) -> tuple[Array, Array]:
    """The values that hold far more than their neighbours, and how far off the next such value is.

    That distance is the coarser step to which their observations were rounded.
    """
    values = support.values
    counts = support.counts
    comparable = (counts - np.sqrt(counts)) / 2.5
    neighbours = np.maximum(np.append(counts[1:], 0), np.append(0, counts[:-1]))
    heaps = np.flatnonzero(neighbours < comparable)
    lower, upper = support.quantile([0.16, 0.84])
    reach = np.full(len(heaps), (upper - lower) / 2)
    level = np.floor(np.log2(comparable[heaps]) * 4) / 4
    for each in np.unique(level):
        rivals = np.r_[-np.inf, values[counts >= 2**each], np.inf]
        at = values[heaps[level == each]]
        position = rivals.searchsorted(at)
        nearest = np.minimum(at - rivals[position - 1], rivals[position + 1] - at)
        reach[level == each] = np.minimum(nearest, reach[level == each])
    return values[heaps], reach


def allocation(support: Support, bins: Bins, y: Array) -> sparse.csr_array:
    """Values x bins: where each value's observations lie. Those of a spike lie in none.

    A heap on a round number is shared among the bins around it, in the shape of a triangle.
    """
    inside = np.isin(y, support.spikes, invert=True)
    pointers = np.arange(len(y) + 1)
    shape = (len(y), len(bins))
    heaps, reach = (np.zeros(0),) * 2 if support.discrete else _heaps(support)
    heaped = np.isin(y, heaps)
    own_bin = sparse.csr_array((1.0 * (inside & ~heaped), bins.of(y), pointers), shape)
    if not heaped.any():
        return own_bin
    start, stop = bins.data_ends
    edges = bins.edges.clip(bins.edges[start], bins.edges[stop])
    x = np.clip((edges - heaps[:, None]) / reach[:, None], -1, 1)
    shares = np.diff(x - x * np.abs(x) / 2) * bins.widths / np.diff(bins.edges)
    shares = sparse.csr_array(shares / shares.sum(1, keepdims=True))
    which = (np.flatnonzero(heaped), heaps.searchsorted(y[heaped]))
    return own_bin + sparse.csr_array((np.ones(heaped.sum()), which), (len(y), len(heaps))) @ shares
