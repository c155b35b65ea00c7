"""A measured response, whose observed values stand for all those near them and beyond them.

A fitted distribution lives on the observed values, so none of its quantiles could pass the largest.
For a prediction, each value's mass is spread over a cell about it, and that of the outermost two
over a tail. There the response is linear in the normal score of its pooled rank, at a multiple of
the outermost data's slope. Toward a natural bound, the log of the distance to it is.
"""

import numpy as np
from scipy import special

from ...blocks import Array
from ...likelihood.problem.problem import Problem, mid_shares

# The rows that reach a tail are those whose fit is least sure. This brings the 95% intervals of the
# first and last of 200 normal rows to about their level.
WIDENING = 1.5
FINEST_SHARE = 1e-12  # of an end value's mass, at which its tail stops


def cell_widths(values: Array) -> Array:
    """For each of the sorted values, the gap to its nearer neighbour."""
    gaps = np.diff(values)
    return np.minimum(np.append(gaps, np.inf), np.append(np.inf, gaps))


def located_in_cells(start: Array, width: Array, y: Array) -> tuple[Array, Array]:
    """The last cell that starts at or below y, and the share of its width that lies there."""
    position = np.maximum(start.searchsorted(y, "right") - 1, 0)
    distance = y - start[position]
    ramp = distance / np.maximum(width[position], 1e-150)
    return position, np.where(width[position] > 0, ramp.clip(0, 1), distance >= 0)


class _Tail:
    """The upper one. Half of the greatest value's mass lies beyond that value."""

    def __init__(self, values: Array, totals: Array, bound: float) -> None:
        self._last = values[-1]
        self._room = bound - values[-1]
        self._share = totals[-1] / totals.sum()
        scores = -special.ndtri(mid_shares(totals[::-1]))[::-1]
        self._score = scores[-1]
        # One spacing is mostly noise, and a last value that falls short flattens any slope to it.
        # So the steepest counts, of those from a deviation further in and from the median.
        inner = scores.searchsorted([scores[-1] - 1, 0]).clip(0, len(values) - 2)
        slopes = (values[-1] - values[inner]) / (scores[-1] - scores[inner])
        self._slope = WIDENING * slopes.max()

    def beyond(self, share: Array) -> Array:
        """The point with this share of the last value's mass above it, for shares up to a half."""
        score = -special.ndtri(self._share * np.maximum(share, FINEST_SHARE))
        distance = self._slope * (score - self._score)
        if np.isfinite(self._room):
            distance = -self._room * np.expm1(-distance / self._room)
        return self._last + distance

    def share_above(self, y: Array) -> Array:
        """The inverse of `beyond`."""
        distance = y - self._last
        if np.isfinite(self._room):
            with np.errstate(divide="ignore"):
                distance = -self._room * np.log1p(-np.minimum(distance / self._room, 1))
        return special.ndtr(-self._score - distance / self._slope) / self._share


class Measured:
    """No mass passes the `bounds`. A value that lies on one is a pile, and is not spread."""

    def __init__(self, problem: Problem, response: int, bounds: tuple[float, float]) -> None:
        self._values, rank = problem.distinct[response]
        values = self._values
        totals = np.bincount(rank, problem.totals)
        self._width = cell_widths(values)
        self._width[[0, -1]] *= values[[0, -1]] != bounds
        self._start = values - self._width / 2
        low, high = bounds
        self._lower = _Tail(-values[::-1], totals[::-1], -low) if low < values[0] else None
        self._upper = _Tail(values, totals, high) if values[-1] < high else None

    def within(self, position: Array, share: Array) -> Array:
        """The point below which each of these values has that share of its mass."""
        y = self._start[position] + self._width[position] * share
        if self._lower is not None:
            tail = (position == 0) & (share < 0.5)
            y[tail] = -self._lower.beyond(share[tail])
        if self._upper is not None:
            tail = (position == len(self._values) - 1) & (share > 0.5)
            y[tail] = self._upper.beyond(1 - share[tail])
        return y

    def located(self, y: Array) -> tuple[Array, Array]:
        """The last value whose cell starts at or below y, and the share of its mass there."""
        position, share = located_in_cells(self._start, self._width, y)
        if self._lower is not None:
            tail = y < self._values[0]
            share[tail] = self._lower.share_above(-y[tail])
        if self._upper is not None:
            tail = y > self._values[-1]
            share[tail] = 1 - self._upper.share_above(y[tail])
        return position, share
