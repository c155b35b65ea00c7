"""The densities of many rows at once: the pooled curve times each row's ratio, as in `relative`."""

import numpy as np

from ..blocks import Array
from ..inference.estimates.rows import RowTable
from .curves import cells
from .relative import RelativeCurve

GRID = 400  # steps of equal pooled mass, on which each row's curve is normalised
TAIL_STEPS = 10  # of those at each end, where the curve's own cells are finer


class RowDensities:
    """`pooled` is the curve of all the rows together, whose bins are the runs of `rows`."""

    def __init__(self, rows: RowTable, pooled: RelativeCurve) -> None:
        self._rows = rows
        self._pooled = pooled
        at, widths = cells(pooled.smooth.nodes, discrete=False)
        masses = pooled.smooth.function(at) * widths
        # The steps are even in rank, and in the tails each of the curve's own cells is one.
        levels = masses.cumsum() / masses.sum()
        is_tail = np.minimum(levels, 1 - levels) < TAIL_STEPS / GRID
        step = (is_tail | (np.diff(np.floor(GRID * levels), prepend=-1) > 0)).cumsum() - 1
        self._masses = np.bincount(step, masses) + 1e-300
        self._points = np.bincount(step, masses * at) / self._masses

    def _ratios(self, logs: Array, row: Array, y: Array) -> Array:
        """The logs of each row's ratio are joined by lines between the knots, and level beyond."""
        knots = self._pooled.knots
        place = np.interp(y, knots, np.arange(len(knots)))
        before = np.nan_to_num(place).astype(int).clip(0, len(knots) - 2)
        first, second = logs[row, before], logs[row, before + 1]
        return np.exp(first + (place - before) * (second - first))

    def _heights(self, probabilities: Array, row: Array, y: Array) -> Array:
        pooled = self._pooled
        ratios = probabilities[:, pooled.bins] / pooled.bin_shares + 1e-300
        logs = np.log(ratios[:, pooled.has_knot])
        totals = self._masses @ self._ratios(logs, np.arange(len(logs)), self._points[:, None])
        factors = ratios @ pooled.curve_shares / totals  # the curve has what the spikes leave
        nodes = pooled.smooth.nodes
        inside = (y >= nodes[0]) & (y <= nodes[-1])
        heights = np.zeros(y.shape)
        heights[inside] = pooled.smooth.function(y[inside])
        return heights * self._ratios(logs, row, y) * factors[row]

    def __call__(self, y: Array) -> Array:
        """At points x rows."""
        return self._rows.read(self._heights, y)
