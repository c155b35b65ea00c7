"""The values of a covariate at which a chart's curve is fitted."""

from typing import Any, NamedTuple

import numpy as np

from .. import plots
from ..blocks import Array
from ..inference.distributions.positivity import SURPRISES
from ..likelihood.problem.problem import mid_shares, nearest_key

# A curve leaves out so many rows at each end, within these shares. Fewer could bend it into a hook.
END_ROWS, END_SHARES = 10, (0.01, 0.05)
WIDEST_VOID = 0.2  # of a curve's span on its axis, that it may cross without any row


class Grid(NamedTuple):
    points: Array
    is_void: Array  # whether each stands for a stretch without rows, where the curve breaks off


def _inner(counts: Array, least_share: float) -> slice:
    """The distinct values that are left without the rows at each end; all, if only one would be."""
    total = counts.sum()
    left_out = total * np.clip(END_ROWS / total, least_share, END_SHARES[1])
    first = counts.cumsum().searchsorted(left_out, "right")
    last = len(counts) - 1 - counts[::-1].cumsum().searchsorted(left_out, "right")
    return slice(first, last + 1) if first < last else slice(None)


def _axis(x: Array) -> tuple[Any, Any]:
    """The function from x to its place on the axis, and its inverse."""
    if plots.scale_with_zeros(x) == "linear":
        return np.positive, np.positive
    shift = np.quantile(x[x > 0], plots.SMALL_VALUES) * (x.min() == 0)
    return (lambda at: np.log(at + shift)), (lambda at: np.exp(at) - shift)


def at_settings(x: Array, freq: Array) -> Grid:
    """The few values that occur, but for an end that has next to no rows."""
    values, position = np.unique(x, return_inverse=True)
    points = values[_inner(np.bincount(position, freq), 0)]
    return Grid(points, np.zeros(len(points), bool))


def across(x: Array, freq: Array, size: int, on_rows: bool) -> Grid:
    """About `size` points over the bulk of x: closer where the rows are, and at any heaps."""
    values, position = np.unique(x, return_inverse=True)
    counts = np.bincount(position, freq)
    inner = _inner(counts, END_SHARES[0])
    values, counts = values[inner], counts[inner]
    if len(values) == 1:
        return Grid(values, np.zeros(1, bool))

    forward, back = _axis(x)
    places = forward(values)
    ranks = mid_shares(counts)
    by_rank = np.interp(np.linspace(ranks[0], ranks[-1], size), ranks, places)
    even = np.linspace(places[0], places[-1], size)
    points = back((by_rank + even) / 2)[1:-1]
    if on_rows:
        points = values[nearest_key(values, points)]
    heaps = values[counts > max(freq.sum() / size, 1)]

    # Values spread evenly would all miss a stretch with the chance (1 - its share)^their number.
    shares = np.diff(places) / np.ptp(places)
    is_surprising = (1 - shares) ** len(shares) < np.exp(-SURPRISES[0])
    is_void = (shares > WIDEST_VOID) & is_surprising & (len(shares) > 1)
    starts, stops = values[:-1][is_void], values[1:][is_void]
    points = np.unique(np.r_[values[[0, -1]], points, heaps, starts, stops, (starts + stops) / 2])
    return Grid(points, starts.searchsorted(points) > stops.searchsorted(points, "right"))
