"""The bins of the log-series. Each observation is an interval, so rounding needs no other rule."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from ..blocks import Array
from .support import Support

EDGE_WIDTH = 1.5  # spacings of the outermost values, over which the density falls by e at an edge


@dataclass(frozen=True)
class Bins:
    edges: Array
    centres: Array
    widths: Array  # less the rounding cells of any spikes
    data_ends: Array  # the outer edges of the first and last values' rounding cells
    edge_widths: Array  # at those two ends

    def __len__(self) -> int:
        return len(self.centres)

    @property
    def used(self) -> Array:
        return self.widths > 0

    def of(self, y: Array) -> Array:
        return np.clip(self.edges.searchsorted(y, "right") - 1, 0, len(self) - 1)

    def beyond_data(self, y: Array) -> Array:
        """2 x points: how far y lies below and above the data, in widths of an edge.

        Where the density stops short, the chance that it reaches a point falls off exponentially.
        """
        distances = np.array([self.data_ends[0] - y, y - self.data_ends[1]])
        return np.clip(distances / self.edge_widths[:, None], 0, 30)


def _of_points(support: Support, points: Array) -> Bins:
    """Bins of one width, on a scale on which the points are evenly spaced or nearly so."""
    middles = (points[1:] + points[:-1]) / 2
    edges = np.concatenate([2 * points[:1] - middles[:1], middles, 2 * points[-1:] - middles[-1:]])
    widths = np.where(np.isin(points, support.spikes), 0, np.median(np.diff(edges)))
    return Bins(edges, points, widths, edges[[0, -1]], np.ones(2))


def between_cells(edges: Array, values: Array, step: float) -> Array:
    """Move each edge out of the rounding cells of its two neighbours, or midway if they touch."""
    after = values.searchsorted(edges).clip(1, len(values) - 1)
    left = values[after - 1]
    right = values[after]
    margin = np.minimum(step, right - left) / 2
    moved = np.clip(edges, left + margin, right - margin)
    return np.where(right - left < 1.5 * step, (left + right) / 2, moved)


class _Asinh:
    """A scale that is linear in the bulk of the data, and logarithmic far from it."""

    def __init__(self, support: Support) -> None:
        lower, self.centre, upper = support.quantile([0.16, 0.5, 0.84])
        self.unit = upper - lower

    def __call__(self, y: Array) -> Array:
        return np.arcsinh((y - self.centre) / self.unit)

    def inverse(self, x: Array) -> Array:
        return self.centre + self.unit * np.sinh(x)


def _inner_edges(support: Support, asinh: _Asinh, ends: Array) -> Array:
    """Even in a blend of asinh y and the pooled ranks."""
    values = support.values
    levels = np.linspace(0, 1, 41)
    knots = asinh(np.r_[ends[0], support.quantile(levels[1:-1]), ends[1]])
    blend = 0.3 * levels + 0.7 * (knots - knots[0]) / np.ptp(knots)
    count = int(np.clip(160 * (support.counts.sum() / 2000) ** 0.15, 96, 320))
    edges = asinh.inverse(np.interp(np.linspace(0, 1, count + 1)[1:-1], blend, knots))
    edges = edges[(edges > values[0]) & (edges < values[-1])]
    return between_cells(edges, np.union1d(values, support.spikes), support.step)


def _outer_edges(support: Support, asinh: _Asinh, end: Array, sign: int) -> Array:
    """Ten bins that widen outward from one end of the data, as far as the support allows."""
    reach = 0.5 + 2 / np.sqrt(support.counts.sum())
    limit = asinh.inverse(asinh(end) + sign * reach).clip(support.low, support.high)
    if limit == end:
        return np.zeros(0)
    along = np.linspace(0, 1, 11)[1:-1] ** 1.5
    return np.append(asinh.inverse(asinh(end) + along * (asinh(limit) - asinh(end))), limit)


def _widths(support: Support, edges: Array, cell: float) -> Array:
    """No other observation can lie in a spike's rounding cell, so it does not count."""
    whole = np.diff(edges)
    widths = whole.copy()
    for spike in support.spikes:
        widths -= np.diff(np.clip(edges, spike - cell / 2, spike + cell / 2))
    occupied = np.histogram(support.values, edges)[0] > 0
    return np.where(occupied, np.maximum(widths, whole / 4), widths * (widths > 1e-6 * whole))


def make_bins(support: Support) -> Bins:
    if support.points is not None:
        return _of_points(support, support.points)
    values = support.values
    extremes = values[[0, -1]]
    asinh = _Asinh(support)
    tiny = 1e-9 * asinh.unit
    cell = min(support.step, np.median(np.diff(values)))
    ends = np.clip(extremes + (cell / 2 + tiny) * np.array([-1, 1]), support.low, support.high)
    below = _outer_edges(support, asinh, ends[0], -1)
    above = _outer_edges(support, asinh, ends[1], 1)
    edges = np.concatenate([below, ends, _inner_edges(support, asinh, ends), above])
    edges = np.unique(edges.clip(support.low, support.high))

    n = support.counts.sum()
    few = int(np.clip(np.sqrt(n) / 2, 2, 20))
    spacings = np.abs(support.quantile([few / n, 1 - few / n]) - extremes) / few
    spacings = np.maximum(spacings, cell / (support.counts[[0, -1]] + 1))  # within the last cell
    edge_widths = EDGE_WIDTH * spacings + tiny
    centres = (edges[1:] + edges[:-1]) / 2
    return Bins(edges, centres, _widths(support, edges, cell), ends, edge_widths)


def find_heaps(support: Support) -> tuple[Array, Array]:
    """The values that hold far more than their neighbours, and how far off the next such value is.

    That distance is the coarser step to which their observations were rounded.
    """
    values = support.values
    counts = support.counts
    comparable = (counts - np.sqrt(counts)) / 2.5
    neighbours = np.maximum(np.append(counts[1:], 0), np.append(0, counts[:-1]))
    heaps = np.flatnonzero(neighbours < comparable)
    if support.discrete or len(heaps) < 3:  # a habit of rounding shows at several values
        return np.zeros(0), np.zeros(0)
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
    heaps, reach = find_heaps(support)
    heaped = np.isin(y, heaps)
    own_bin = sparse.csr_array((1.0 * (inside & ~heaped), bins.of(y), pointers), shape)
    if not heaped.any():
        return own_bin
    edges = bins.edges.clip(*bins.data_ends)
    x = np.clip((edges - heaps[:, None]) / reach[:, None], -1, 1)
    shares = np.diff(x - x * np.abs(x) / 2) * bins.widths / np.diff(bins.edges)
    shares = sparse.csr_array(shares / shares.sum(1, keepdims=True))
    which = (np.flatnonzero(heaped), heaps.searchsorted(y[heaped]))
    return own_bin + sparse.csr_array((np.ones(heaped.sum()), which), (len(y), len(heaps))) @ shares
