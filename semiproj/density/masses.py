"""One response under one fitted distribution, less its spikes: what a curve is fitted to."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from ..blocks import Array
from ..exceptions import InputError
from ..inference.distributions.distribution import (
    MAX_TABULATED,
    FittedDistribution,
    applied,
    tabulated,
)
from ..inference.distributions.marginal import NO_MASS
from ..inference.variances.influence import Influence
from ..likelihood.problem.problem import mid_shares
from .curves import Curve, point_masses
from .support import Support

JUMP = 0.2  # the mass of one event that a curve would smear over a range with no events
HEAVY_EVENT = 4  # times the usual event's mass, which a jump also exceeds
# A value is reached if one row there, and all of them, have these shares of a usual row's mass.
REACHED_UNIT, REACHED_MASS = 1e-3, 1e-6
NORMAL_IQR = 1.349  # in deviations


def _without(function: Callable[[Array], Array], spikes: tuple[float, ...], y: Array) -> Array:
    return np.where(np.isin(y, spikes), 0, function(y)) if spikes else function(y)


@dataclass(frozen=True, eq=False)
class Masses:
    distribution: FittedDistribution
    response: int
    support: Support
    pooling: str
    design_effect: Callable[[], float]

    @property
    def values(self) -> Array:
        return self.distribution.fit.problem.values[self.response]

    @cached_property
    def _all_masses(self) -> Array:
        return self.distribution.masses

    @cached_property
    def masses(self) -> Array:
        return np.where(np.isin(self.values, self.support.spikes), 0, self._all_masses)

    @cached_property
    def spikes(self) -> dict[float, float]:
        found = {at: self._all_masses[self.values == at].sum() for at in self.support.spikes}
        return {float(at): float(mass) for at, mass in found.items() if mass > NO_MASS}

    def jumps(self) -> Array:
        """The values where censoring leaves one event with more mass than a curve can show."""
        distribution, problem = self.distribution, self.distribution.fit.problem
        has_exact_events = problem.censored and problem.intervals is None
        if self.support.discrete or not (has_exact_events and self.masses.any()):
            return np.zeros(0)
        usual = np.median(self._unit[self._unit > REACHED_MASS * self._unit.max()])
        is_known = self.values == self.values.clip(*distribution.limits)
        return self.values[is_known & (self._unit > max(JUMP, HEAVY_EVENT * usual))]

    def sums(self, function: Callable[[Array], Array], size: int) -> tuple[Array, Influence]:
        """Of `size` functions of the response over the masses, with their influence."""
        masked = partial(_without, function, self.support.spikes)
        small = size * len(self.values) <= MAX_TABULATED
        features = tabulated(masked(self.values)) if small else applied(masked, self.values)
        return self.distribution.expect(features, small_sample=False)

    def covariance(
        self, kernel: Callable[[Array, Array], Array], y: Array, diagonal: bool
    ) -> Array:
        """Of the curve that is the sum over atoms t of mass(t) * kernel(y, t)."""
        return self.sums(partial(kernel, y), len(y))[1].covariance(diagonal)

    @cached_property
    def _unit(self) -> Array:
        """The mass of one observation. Censored rows add mass to an atom, but no observations."""
        problem = self.distribution.fit.problem
        rows = problem.rows
        if rows.first is None:
            return self.masses / problem.totals
        exact = np.bincount(rows.atom, rows.weights * rows.exact, problem.atoms)
        return self.masses / exact.clip(1)

    @cached_property
    def size(self) -> float:
        """The size of a plain sample that would say as much about fine detail (Kish's)."""
        kish = self.masses.sum() ** 2 / (self.masses @ self._unit + 1e-300)
        return max(float(kish / self.design_effect()), 2.0)

    @cached_property
    def _reached(self) -> tuple[Array, Array]:
        """The distinct values that this distribution reaches, and their masses."""
        usual = self.masses @ self._unit / (self.masses.sum() + 1e-300)
        kept = (self._unit > REACHED_UNIT * usual) & (self.masses > REACHED_MASS * usual)
        values, inverse = np.unique(self.values[kept], return_inverse=True)
        return values, np.bincount(inverse, self.masses[kept])

    @property
    def has_spread(self) -> bool:
        return self.masses.sum() > NO_MASS and len(self._reached[0]) > 1

    def as_points(self) -> Curve:
        """For a distribution without spread."""
        values, masses = self._reached
        rest = dict(zip(values.tolist(), masses.tolist(), strict=True))
        return point_masses(self.spikes | rest, self.size)

    def require_spread(self) -> None:
        if not self.has_spread:
            raise InputError(
                "This sample's distribution sits on a single value, so it has no curve. Its cdf "
                "and masses do exist, and density(l) gives it as a point mass."
            )

    def quantile(self, q: Array | list[float]) -> Array:
        values, masses = self._reached
        return np.interp(q, mid_shares(masses), values)

    @cached_property
    def spread(self) -> float:
        """The standard deviation of the normal law with these quartiles."""
        return float(np.ptp(self.quantile([0.25, 0.75]))) / NORMAL_IQR

    def moments(self) -> tuple[float, float]:
        """The mean and standard deviation, with values held within three times the deciles."""
        values, masses = self._reached
        low, middle, high = self.quantile([0.1, 0.5, 0.9])
        values = values.clip(middle - 3 * (middle - low), middle + 3 * (high - middle))
        mean = np.average(values, weights=masses)
        return float(mean), float(np.sqrt(np.average((values - mean) ** 2, weights=masses)))
