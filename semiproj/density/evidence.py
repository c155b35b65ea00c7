"""The masses that a curve is fitted to, pooled or a sample's own, and what they say of its location and edges."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ..likelihood.discrepancy import chi_square, discrepancy, rank_cosines
from ..likelihood.fit import Law
from ..likelihood.influence import Influence, applied, expect, tabulated
from ..likelihood.problem import Array
from .domain import Domain
from .tuning import TUNING
from .warps import Warp

SMALLEST_OWN = 8  # a smaller sample cannot contradict the model


class Extent(NamedTuple):
    """An interval for a curve. At a hard end the density jumps; towards a soft one it fades."""

    low: float
    high: float
    hard_low: bool
    hard_high: bool


def _masked(function: Callable[[Array], Array], excluded: Callable[[Array], Array], values: Array) -> Array:
    out = excluded(values)
    return function(values) if not out.any() else np.where(out, 0, function(values))


@dataclass(frozen=True, eq=False)
class Evidence:
    """Point masses of the domain, and atoms outside `window`, are no part of the curve."""

    law: Law
    response: int
    domain: Domain
    window: tuple[float, float] = (-np.inf, np.inf)

    @property
    def values(self) -> Array:
        return self.law.fit.problem.values[self.response]

    def _excluded(self, values: Array) -> Array:
        return np.isin(values, self.domain.spikes) | (values < self.window[0]) | (values > self.window[1])

    @cached_property
    def masses(self) -> Array:
        return np.where(self._excluded(self.values), 0, self.law.masses)

    def means(self, function: Callable[[Array], Array], size: int) -> tuple[Array, Influence]:
        """The sums, over the masses, of `size` functions of the response, and their influence."""
        masked = partial(_masked, function, self._excluded)
        small = size * len(self.values) <= 2**21
        return expect(self.law, tabulated(masked(self.values)) if small else applied(masked, self.values))

    @cached_property
    def relevant(self) -> Array:
        """The atoms that this distribution reaches; those of a distant sample say nothing of its ends."""
        unit, kept = self.law.unit, self.masses > 0
        return kept & (unit > 1e-3 * unit[kept].max(initial=0))

    @cached_property
    def _sorted(self) -> tuple[Array, Array, Array]:
        """The distinct relevant values, with their masses and counts."""
        kept = self.relevant
        values, inverse = np.unique(self.values[kept], return_inverse=True)
        return values, np.bincount(inverse, self.masses[kept]), np.bincount(inverse, self.law.fit.problem.totals[kept])

    @property
    def has_spread(self) -> bool:
        return self.masses.sum() > 1e-9 and len(self._sorted[0]) > 1

    def quantile(self, q: Array | list[float]) -> Array:
        values, masses, _ = self._sorted
        return np.interp(q, (masses.cumsum() - masses / 2) / masses.sum(), values)

    @cached_property
    def spread(self) -> float:
        """The standard deviation of the normal law with these quartiles."""
        return float(np.ptp(self.quantile([0.25, 0.75]))) / 1.349

    def moments(self, warp: Warp, power: float = 0.0) -> tuple[float, float]:
        """The mean and standard deviation of z(y), with far values pulled in and masses times z'(y) ** power."""
        values, masses, _ = self._sorted
        (z, slope), (low, middle, high) = warp(values), np.sort(warp(self.quantile([0.1, 0.5, 0.9]))[0])
        weights = masses * slope**power * (slope > 0)
        z = z.clip(middle - 3 * (middle - low), middle + 3 * (high - middle))
        mean = np.average(z, weights=weights)
        return float(mean), float(np.sqrt(np.average((z - mean) ** 2, weights=weights)))

    @cached_property
    def inflation(self) -> float:
        """The factor by which heaping, clusters or sampling weights raise the noise in the fine detail."""
        law = self.law
        if not law.fit.robust:
            return self.domain.heaping
        features = tabulated(rank_cosines(self.values, law.masses, 4))
        plain = replace(law, fit=replace(law.fit, robust=False))
        robust, model = (expect(each, features)[1].covariance(diagonal=True).sum() for each in (law, plain))
        return self.domain.heaping * float(np.clip(np.nan_to_num(robust / model, nan=1.0), 0.5, law.fit.problem.nobs))

    @cached_property
    def size(self) -> float:
        """The size of a plain sample that would say as much about fine detail."""
        return max(float(self.masses.sum() ** 2 / (self.masses @ self.law.unit + 1e-300) / self.inflation), 2.0)

    @cached_property
    def height(self) -> float:
        """The typical height of the curve: about the integral of its square, were its mass one."""
        if self.domain.points is not None:
            return float(np.square(self._sorted[1]).sum())
        gaps = np.diff(self.quantile(np.linspace(0.02, 0.98, 9)))
        return float(np.mean(0.12 / np.maximum(gaps, max(self.domain.resolution, self.spread / 20))))

    def pieces(self) -> list[Evidence]:
        """Cut at each gap that is far wider than the spacing of the values on both sides of it."""
        values, reach = self._sorted[0], 7
        if self.domain.points is not None or len(values) < 2 * reach + 2:
            return [self]
        spans, gaps = values[reach:] - values[:-reach], np.diff(values)[reach:-reach]
        wide = gaps > np.maximum(3 * np.maximum(spans[: len(gaps)], spans[reach + 1 :]), 1.5 * self.spread)
        cuts = [-np.inf, *(values[reach : -reach - 1] + gaps / 2)[wide], np.inf]
        return [replace(self, window=window) for window in pairwise(cuts)] if wide.any() else [self]

    def without_outliers(self) -> Evidence:
        """Set aside the few values that a very wide gap cuts off from the rest."""
        if self.domain.points is not None or not self.has_spread:
            return self
        values, masses, _ = self._sorted
        below, gaps, middle = masses.cumsum()[:-1] / masses.sum(), np.diff(values), self.quantile([0.5])[0]
        few = min(0.2, max(0.02, 2.5 / self.size))
        wide = gaps > 5 * np.maximum(np.minimum(abs(values[:-1] - middle), abs(values[1:] - middle)), 2 * self.spread)
        low, high = values[1:][wide & (below < few)], values[:-1][wide & (1 - below < few)]
        return replace(self, window=(low.max(initial=self.window[0]), high.min(initial=self.window[1])))

    def _end(self, sign: int) -> tuple[float, float | None]:
        """Where a curve that fades should stop at this end, and where one that jumps should, if it might."""
        values, masses, counts = (column[::-sign] for column in self._sorted)
        bound = self.domain.high if sign > 0 else self.domain.low
        count = np.clip(np.sqrt(counts.sum()) / 2, 2, 50)
        inner = int(np.clip(counts.cumsum().searchsorted(count + 1), 1, len(values) - 1))
        run, room = abs(values[inner] - values[0]), abs(bound - values[0])
        spacing = run / counts[:inner].sum()
        pad = max(TUNING.padding * self.spread, run / 2, self.domain.resolution)
        soft = bound if pad >= room else values[0] + sign * pad
        if masses[:inner].sum() / masses.sum() / run < TUNING.edge_height * self.height:
            return soft, None
        step = max(spacing, min(self.domain.resolution, np.abs(np.diff(values[:5])).mean()) / 2)
        return soft, bound if room <= step + (20 if self.domain.given else 3) * spacing else values[0] + sign * step

    @cached_property
    def extents(self) -> list[Extent]:
        """The soft one first, then those with the hard ends that the data make plausible."""
        lows, highs = ([(end, hard) for hard, end in enumerate(self._end(sign)) if end is not None] for sign in (-1, 1))
        return [Extent(float(low), float(high), bool(a), bool(b)) for low, a in lows for high, b in highs]

    def _origin(self, sign: int) -> float:
        """Where a log scale starts at this end: the bound, or just beyond it if a value lies on it or oddly close.

        The log would set such a value far apart from the rest, and a curve would put a spike on it.
        """
        bound, values = self.domain.high if sign > 0 else self.domain.low, self._sorted[0][::-sign]
        if not np.isfinite(bound):
            return bound
        room = np.abs(values[:4] - bound)
        if not room[0] and self.domain.resolution:
            return bound + sign * min(self.domain.resolution, self.spread) / 2
        return bound + sign * max(room[-1] / len(room) - room[0], 0)  # as if the nearest were evenly spaced

    @cached_property
    def warps(self) -> dict[str, Warp]:
        """The scales on which the distribution might look simple."""
        domain, (first, last) = self.domain, self._sorted[0][[0, -1]]
        far_low, low, middle, high, far_high = self.quantile([0.01, 0.1, 0.5, 0.9, 0.99])
        warps = {"linear": Warp("linear", middle, self.spread)}
        near = (middle - domain.low < 6 * self.spread, domain.high - middle < 6 * self.spread)
        bottom, top = self._origin(-1), self._origin(1)
        if np.isfinite(top - bottom) and any(near):
            warps["logit"] = Warp("logit", bottom, top - bottom)
        elif any(near):
            warps["log"] = Warp("log", bottom, self.spread) if near[0] else Warp("log", top, -self.spread)
        skew = (high - middle) - (middle - low)
        if abs(skew) > 0.1 * (high - low):  # the shift of the log that makes these three quantiles symmetric
            origin = middle - (high - middle) * (middle - low) / skew
            origin = min(origin, first - self.spread / 4) if skew > 0 else max(origin, last + self.spread / 4)
            warps["shifted"] = Warp("log", origin, np.sign(skew) * self.spread)
        if far_high - far_low > 5 * self.spread:
            warps["asinh"] = Warp("asinh", middle, TUNING.asinh_unit * self.spread)
        return warps

    @cached_property
    def blurred(self) -> Array:
        """Points across each value's rounding cell, lest a basis that is fine near an end fit the last value alone."""
        step = min(self.domain.resolution, np.median(np.diff(self._sorted[0]))) if self.domain.resolution else 0
        if not step or step * self.height < 0.01:
            return self.values[None]
        low = np.maximum(self.values - step / 2, self.domain.low)
        return low + (np.minimum(self.values + step / 2, self.domain.high) - low) * np.array([[1], [3], [5]]) / 6

    @cached_property
    def tails(self) -> tuple[Array, Array]:
        """For a few left and right tails: the weights that integrate a curve over each from `probe`, and its mass."""
        shares = np.array([0.15, 0.05, 0.015, 0.004])
        shares, probe = shares[shares * self.size >= 4], self.probe
        left, right = self.quantile(shares)[:, None], self.quantile(1 - shares)[:, None]
        edges = np.concatenate([probe[:1], (probe[1:] + probe[:-1]) / 2, probe[-1:]])
        weights = np.diff(np.vstack([np.minimum(edges, left), np.maximum(edges, right)]))
        return weights, np.tile(shares, 2) * self.masses.sum()

    @cached_property
    def probe(self) -> Array:
        """A coarse grid over the data, on which to judge a curve's shape."""
        return self._spaced(self.quantile([0, 1]), 150)

    def _spaced(self, ends: Array, count: int) -> Array:
        warp = Warp("asinh", self.quantile([0.5])[0], self.spread)
        start, stop = warp(ends)[0]
        return warp.inverse(np.linspace(start, stop, count))

    def grid(self, low: float, high: float) -> Array:
        """Nodes for a curve: dense where the data are, and on both sides of each possible jump."""
        nodes = [self._spaced(np.array([low, high]), 700), self.quantile(np.linspace(0, 1, 200))]
        ends = np.unique([end for extent in self.extents for end in extent[:2]])
        nodes += [ends + sign * 1e-6 * self.spread for sign in (-1, 1)]
        return np.unique(np.concatenate([*nodes, [low, high]]).clip(low, high))


def own_share(law: Law, response: int) -> float:
    """How far to trust a sample alone over the pooled masses: a James-Stein factor on the gap between the two."""
    if law.target.sample is None or law.fit.problem.sizes[law.target.sample] < SMALLEST_OWN:
        return 0.0
    values = law.fit.problem.values[response]
    features = rank_cosines(values, (law.masses + law.observed().masses) / 2, 8)
    gap, covariance = discrepancy(law.fit, [law.target.sample], features)
    shares = [0.0]
    for count in (4, 8):
        statistic, df = chi_square(gap[:count], covariance[:count, :count], 1e-3)
        if df and statistic > 0:
            shares.append(1 - (TUNING.pooling_margin * (df + 2) / statistic) ** TUNING.pooling_power)
    return float(max(shares))
