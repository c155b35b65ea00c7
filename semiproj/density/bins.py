"""The bins of the log-series. Each observation is an interval, so rounding needs no other rule."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

import numpy as np
from scipy import interpolate

from ..blocks import Array
from .support import ONE_DEVIATION, Support

EDGE_WIDTH = 1.5  # spacings of the outermost values, over which the density falls by e at an edge
# Among few rows those spacings are often narrow by chance, and the edge would show as a corner. So
# its width is at least this many spreads, over the rows.
LEAST_EDGE = 5
# Contrasts of neighbouring counts: the sixth difference, and the second of overlapping pairs.
BINWISE = np.array([-1, 6, -15, 20, -15, 6, -1])
PAIRWISE = np.array([-1, -2, 1, 4, 1, -2, -1])
MOST_EDGE_FALL = 30  # in logs. No count can show a deeper one, and it would stall the fit
ADJACENT = 1.5  # steps of rounding: values that are nearer have no possible one between them
# The bins number 160 at 2,000 rows, and grow slowly, since more rows can show finer detail.
USUAL_BINS, USUAL_ROWS, BIN_GROWTH, BIN_RANGE = 160, 2000, 0.15, (96, 320)
RANK_SHARE = 0.3  # of the scale on which they are even. The rest is asinh y, which keeps the gaps
RANK_KNOTS = 41  # at which that scale is tabulated
OUTER_BINS, OUTER_WIDENING = 10, 1.5  # beyond each end of the data, and the power that spaces them
END_VALUES = 2, 20  # the least and the most that show the spacing at an end
ROUNDING = 1e-9  # of the spread: a length that counts as none
SLIVER = 1e-6  # of a bin: what a spike's cell leaves of it by rounding alone


@dataclass(frozen=True)
class Bins:
    edges: Array
    centres: Array
    widths: Array  # less the rounding cells of any spikes
    data_ends: Array  # the outer edges of the first and last values' rounding cells
    edge_widths: Array  # at those two ends
    discrete: bool = False
    soft: bool = False  # whether an edge is rounded off, since the data need not stop short there
    open_ends: tuple[bool, bool] = (False, False)  # whether the bins stop short of any bound

    def __len__(self) -> int:
        return len(self.centres)

    @property
    def used(self) -> Array:
        return self.widths > 0

    @property
    def extents(self) -> Array:
        """What turns heights into masses."""
        return np.ones(len(self)) if self.discrete else np.diff(self.edges)

    @property
    def drawn(self) -> Array:
        """A curve bridges the cell of a spike, unless that lies at its end."""
        if self.discrete:
            return self.used
        return (self.used.cumsum() > 0) & (self.used[::-1].cumsum()[::-1] > 0)

    @cached_property
    def bridging(self) -> Array:
        """Bins in use x all bins: linear interpolation from those to these."""
        centres = self.centres[self.used]
        spline = interpolate.make_interp_spline(centres, np.eye(len(centres)), 1, axis=1)
        return spline(self.centres.clip(centres[0], centres[-1]))

    def falling_outward(self, heights: Array, centre: float) -> Array:
        """Beyond the data, heights fall at least as a Cauchy's do, unless they run up to a bound.

        Nothing holds a series there, and a small sample's could turn up again.
        """
        heights = heights.copy()
        squares = (self.centres - centre) ** 2 + 1e-300
        inside = np.flatnonzero(
            (self.edges[1:] > self.data_ends[0]) & (self.edges[:-1] < self.data_ends[1])
        )
        tails = slice(inside[0], None, -1), slice(inside[-1], None)
        for tail in compress(tails, self.open_ends):
            against_cauchy = np.minimum.accumulate(heights[..., tail] * squares[tail], -1)
            heights[..., tail] = against_cauchy / squares[tail]
        return heights

    def of(self, y: Array) -> Array:
        return np.clip(self.edges.searchsorted(y, "right") - 1, 0, len(self) - 1)

    def beyond_data(self, y: Array) -> Array:
        """2 x points: how far y lies below and above the data, in widths of an edge.

        Where the density stops short, the chance that it reaches a point falls off exponentially.
        """
        distances = np.array([self.data_ends[0] - y, y - self.data_ends[1]])
        distances /= self.edge_widths[:, None]
        # max(d, 0), with a parabola in place of its corner, which the curve would show.
        hinge = np.maximum(distances, (distances.clip(-1, 1) + 1) ** 2 / 4)
        return np.minimum(np.logaddexp(0, distances) if self.soft else hinge, MOST_EDGE_FALL)


def _of_points(support: Support, points: Array) -> Bins:
    """Bins of one width, on a scale on which the points are evenly spaced or nearly so."""
    middles = (points[1:] + points[:-1]) / 2
    edges = np.concatenate([2 * points[:1] - middles[:1], middles, 2 * points[-1:] - middles[-1:]])
    widths = np.where(np.isin(points, support.spikes), 0, np.median(np.diff(edges)))
    return Bins(edges, points, widths, edges[[0, -1]], np.ones(2), True)


def between_cells(edges: Array, values: Array, step: float) -> Array:
    """Move each edge out of the rounding cells of its two neighbours, or midway if they touch."""
    after = values.searchsorted(edges).clip(1, len(values) - 1)
    left = values[after - 1]
    right = values[after]
    margin = np.minimum(step, right - left) / 2
    moved = np.clip(edges, left + margin, right - margin)
    return np.where(right - left < ADJACENT * step, (left + right) / 2, moved)


class _Asinh:
    """A scale that is linear in the bulk of the data, and logarithmic far from it."""

    def __init__(self, support: Support) -> None:
        lower, self.centre, upper = support.quantile(ONE_DEVIATION)
        self.unit = upper - lower

    def __call__(self, y: Array) -> Array:
        return np.arcsinh((y - self.centre) / self.unit)

    def inverse(self, x: Array) -> Array:
        return self.centre + self.unit * np.sinh(x)


def _inner_edges(support: Support, asinh: _Asinh, ends: Array) -> Array:
    """Even in a blend of asinh y and the pooled ranks."""
    values = support.values
    levels = np.linspace(0, 1, RANK_KNOTS)
    knots = asinh(np.r_[ends[0], support.quantile(levels[1:-1]), ends[1]])
    blend = RANK_SHARE * levels + (1 - RANK_SHARE) * (knots - knots[0]) / np.ptp(knots)
    count = int(np.clip(USUAL_BINS * (support.counts.sum() / USUAL_ROWS) ** BIN_GROWTH, *BIN_RANGE))
    edges = asinh.inverse(np.interp(np.linspace(0, 1, count + 1)[1:-1], blend, knots))
    edges = edges[(edges > values[0]) & (edges < values[-1])]
    return between_cells(edges, np.union1d(values, support.spikes), support.step)


def _outer_edges(support: Support, asinh: _Asinh, end: Array, sign: int) -> Array:
    """Bins that widen outward from one end of the data, as far as the support allows."""
    reach = 0.5 + 2 / np.sqrt(support.counts.sum())  # few rows leave more of the tail unseen
    limit = asinh.inverse(asinh(end) + sign * reach).clip(support.low, support.high)
    if limit == end:
        return np.zeros(0)
    along = np.linspace(0, 1, OUTER_BINS + 1)[1:-1] ** OUTER_WIDENING
    return np.append(asinh.inverse(asinh(end) + along * (asinh(limit) - asinh(end))), limit)


def _widths(support: Support, edges: Array, cell: float) -> Array:
    """No other observation can lie in a spike's rounding cell, so it does not count."""
    whole = np.diff(edges)
    widths = whole.copy()
    for spike in set(support.spikes) - set(support.regions):
        widths -= np.diff(np.clip(edges, spike - cell / 2, spike + cell / 2))
    occupied = np.histogram(support.values, edges)[0] > 0
    return np.where(occupied, np.maximum(widths, whole / 4), widths * (widths > SLIVER * whole))


def make_bins(support: Support) -> Bins:
    """Inner bins that split no rounding cell, outer ones for the tails, and each edge's width."""
    if support.points is not None:
        return _of_points(support, support.points)
    values = support.values
    extremes = values[[0, -1]]
    asinh = _Asinh(support)
    tiny = ROUNDING * asinh.unit
    cell = min(support.step, np.median(np.diff(values)))
    ends = extremes + (cell / 2 + tiny) * np.array([-1, 1])
    # A value that is rounded to a censoring limit has half its cell beyond that limit.
    low = min(support.low, ends[0]) if support.low in support.regions else support.low
    high = max(support.high, ends[1]) if support.high in support.regions else support.high
    support = replace(support, low=low, high=high)
    # The cell is only estimated, so one that all but reaches a bound leaves no sliver before it.
    ends = np.where(abs(ends - [low, high]) < cell / 4, [low, high], ends.clip(low, high))
    below = _outer_edges(support, asinh, ends[0], -1)
    above = _outer_edges(support, asinh, ends[1], 1)
    edges = np.concatenate([below, ends, _inner_edges(support, asinh, ends), above])
    edges = np.unique(edges.clip(support.low, support.high))

    n = support.counts.sum()
    few = int(np.clip(np.sqrt(n) / 2, *END_VALUES))
    spacings = np.abs(support.quantile([few / n, 1 - few / n]) - extremes) / few
    spacings = np.maximum(spacings, cell / (support.counts[[0, -1]] + 1))  # within the last cell
    if support.has_edges:  # a sharp one would claim to know where the response ends
        least = np.abs(support.quantile(ONE_DEVIATION[::2]) - extremes) / 4
    else:
        least = LEAST_EDGE * asinh.unit / n
    edge_widths = np.maximum(EDGE_WIDTH * spacings, least) + tiny
    centres = (edges[1:] + edges[:-1]) / 2
    widths = _widths(support, edges, cell)
    open_ends = bool(edges[0] > low), bool(edges[-1] < high)
    return Bins(edges, centres, widths, ends, edge_widths, False, support.has_edges, open_ends)


def required_edges(support: Support, bins: Bins) -> tuple[bool, bool]:
    """At each end, whether the support asks for an edge, and has no bound there already."""
    room = np.abs([support.low, support.high] - bins.data_ends) / bins.edge_widths
    lower, upper = (room > 0.5) & (support.has_edges and not support.discrete)
    return bool(lower), bool(upper)


def _roughness(counts: Array, widths: Array, contrast: Array) -> float:
    """The variance of a contrast of neighbouring bins, over that of multinomial counts."""
    window = np.ones(len(contrast))
    totals = np.convolve(counts, window, "valid")
    spans = np.convolve(widths, window, "valid")
    # The contrast's moments for one observation, were the density flat across the window.
    mean = np.convolve(widths, contrast, "valid") / spans
    variance = np.convolve(widths, contrast**2, "valid") / spans - mean**2
    residuals = np.convolve(counts, contrast, "valid") - totals * mean
    return float(residuals @ residuals / (totals @ variance))


def tie_dispersion(support: Support, bins: Bins, counts: Array) -> float:
    """How many times noisier than Poisson the pooled counts are, for heaps on round numbers.

    It is the lesser of two contrasts' variances. One is blind to a smooth peak, even a narrow one.
    The other is blind to counts that merely alternate, as of whole years among half years, which
    mislead no wave. Only ties can cause such noise, so it is at most their mean size.
    """
    counts = counts[bins.used]
    most = support.counts @ support.counts / support.counts.sum()
    if support.discrete or len(counts) < len(PAIRWISE) or most <= 1:  # on points, show a heap
        return 1.0
    widths = bins.widths[bins.used]
    least = min(_roughness(counts, widths, contrast) for contrast in (BINWISE, PAIRWISE))
    return float(np.clip(least, 1, most))
