"""The paper's estimator, Eq. (4)/(5): its coefficients, their variances, and where to stop."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from ..bases import Basis
from ..blocks import Array, chunks
from ..inference.variances.influence import Influence
from .curves import Curve, cells
from .fitted_bases import PilotCosines, basis_name, span
from .masses import Masses

MAX_K = 512  # terms. Their covariance grows with the square
RULES = ("auto", "unbiased", "bosq", "threshold")
CAUTION = 3.0  # times its variance, that a coefficient must repay to be added to a pilot
LENGTH_FACTOR, LENGTHS = 2.5, (8, 160)  # of a default series: times the root of the size, in range
FINE_ROUNDING = 200  # steps across the bulk, from which no wave up to MAX_K can follow them
EVEN_NODES = 2**14  # of a series' curve. A power of two, so that Haar's steps fall on them
NARROW_BULK = 1000  # a span of so many deviations gets as many further nodes, even in mass
VALUES_PER_WAVE = 5  # of rounded data, that a wave added to a pilot must span


def basis_rows(basis: Basis, k: int, y: Array) -> Array:
    return basis(y, k).T


def _evaluate(basis: Basis, coef: Array, y: Array) -> Array:
    parts = [basis(y[part], len(coef)) @ coef for part in chunks(len(y), len(coef) // 8)]
    return np.concatenate([np.zeros(0), *parts])


def default_length(masses: Masses, basis: Basis) -> int:
    """How many coefficients are worth a look: more with more data."""
    return min(int(np.clip(LENGTH_FACTOR * np.sqrt(masses.size), *LENGTHS)), longest(masses, basis))


def longest(masses: Masses, basis: Basis) -> int:
    """The most terms there can be, without waves so short that they follow the rounding."""
    support = masses.support
    if support.points is not None:
        return min(len(support.points), MAX_K)
    if not support.step:
        return MAX_K
    low, high = support.quantile([0.05, 0.95])
    bulk = high - low
    if bulk > FINE_ROUNDING * support.step:
        return MAX_K
    signs = np.sign(basis(np.linspace(low, high, 2 * FINE_ROUNDING), MAX_K))
    crossings = (signs[1:] * signs[:-1] < 0).sum(0)
    too_short = crossings - 1 > bulk / (2 * support.step)
    resolved = int(np.append(too_short, True).argmax())
    return max(resolved, 3)


@dataclass(frozen=True, eq=False)
class Series:
    masses: Masses
    basis: Basis
    coef: Array
    influence: Influence
    placed: int = 0  # how many of the basis's location and scale were fitted to the data

    @classmethod
    def of(cls, masses: Masses, basis: Basis, k: int, placed: int = 0) -> Series:
        return cls(masses, basis, *masses.sums(partial(basis_rows, basis, k), k), placed)

    @cached_property
    def variance(self) -> Array:
        return np.nan_to_num(self.influence.covariance(diagonal=True))

    def charged(self, variance: Array) -> Array:
        """Fitting a location or scale makes an early coefficient vanish, but costs its variance."""
        early = min(self.placed + 1, len(variance))
        return np.concatenate([[variance[:early].sum()], np.zeros(early - 1), variance[early:]])

    def kept(self, rule: str) -> Array:
        """A mask of the coefficients that a rule keeps, ending at the last of them."""
        if rule == "unbiased":
            risk = np.cumsum(2 * self.charged(self.variance) - self.coef**2)
            return np.ones(risk.argmin() + 1, bool)
        if rule == "bosq":  # a threshold of order sqrt(log n / n), in the coefficients' own units
            passes = self.coef**2 > 2 * np.log(self.masses.size) * self.variance.mean()
        else:
            passes = self.coef**2 > 2 * np.log(len(self.coef)) * self.variance
        passes[0] = True
        return passes[: np.flatnonzero(passes)[-1] + 1] | (rule == "bosq")

    def _covariance(self, noisy: Array, y: Array, diagonal: bool) -> Array:
        """Of the curve, from the coefficients whose noise it follows."""
        table = self.basis(y, noisy.max(initial=0) + 1)[:, noisy]
        half = table @ self.influence[noisy].covariance()
        return np.vecdot(half, table) if diagonal else half @ table.T

    def _nodes(self, k: int) -> Array:
        support = self.masses.support
        if support.points is not None:
            return support.points
        low, high = span(self.basis, k)
        even = np.linspace(max(low, support.low), min(high, support.high), EVEN_NODES + 1)
        if self.masses.has_spread and np.ptp(even) > NARROW_BULK * self.masses.spread:
            by_mass = self.masses.quantile(np.linspace(0, 1, NARROW_BULK))
            return np.union1d(even, by_mass.clip(even[0], even[-1]))
        return even

    def curve(self, kept: Array, how: str = "") -> Curve:
        coef = self.coef[: len(kept)] * kept
        noisy = np.union1d(np.flatnonzero(kept), np.arange(min(self.placed + 1, len(self.coef))))
        return Curve(
            partial(_evaluate, self.basis, coef),
            partial(self._covariance, noisy),
            self._nodes(len(kept)),
            self.masses.spikes,
            f"{basis_name(self.basis)} series, k = {len(kept)}{how}",
            self.masses.pooling,
            positive=False,
            basis=self.basis,
            coef=coef,
        )


def _sum_of_covariances(
    first: Curve, series: Series, noisy: Array, y: Array, diagonal: bool
) -> Array:
    return first.covariance(y, diagonal) + series._covariance(noisy, y, diagonal)


def _cdf_gaps(series: Series, pilot: Curve, k: int) -> Array:
    """For each truncation up to k, the largest gap between its CDF and that of the masses."""
    masses = series.masses
    at, widths = cells(pilot.nodes, masses.support.discrete)
    terms = series.basis(at, k) * series.coef[:k]
    heights = terms.cumsum(axis=1).clip(0)
    fitted = np.cumsum(heights * widths[:, None], axis=0)
    cell = pilot.nodes[-len(at) : -1].searchsorted(masses.values)
    observed = np.bincount(cell, masses.masses, len(at)).cumsum()
    return np.abs(fitted / fitted[-1] - (observed / observed[-1])[:, None]).max(0)


def pilot_projection(masses: Masses, pilot: Curve) -> Curve:
    """The projection on a basis shaped by the default density, cut at the least estimated risk."""
    basis = PilotCosines(pilot, masses.support.discrete)
    counts = masses.support.counts
    resolved = basis.size
    if not masses.support.discrete:
        resolved = counts.sum() // (VALUES_PER_WAVE * counts.max()) + 1
    series = Series.of(masses, basis, int(min(basis.size, resolved)))
    k = int(np.cumsum(CAUTION * series.variance - series.coef**2).argmin()) + 1
    # The risk is mostly that of the highest peak, and a term that serves it may spoil the rest.
    gaps = _cdf_gaps(series, pilot, k)
    k = int(np.flatnonzero(gaps <= gaps[0] + 0.5 / np.sqrt(masses.size))[-1]) + 1
    covariance = partial(_sum_of_covariances, pilot, series, np.arange(1, k))
    curve = series.curve(np.ones(k, bool), " (by estimated risk)")
    return replace(curve, nodes=pilot.nodes, covariance=covariance, positive=True)
