"""Scales z(y) on which the samples look as nearly normal as they can."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import special

from ..blocks import Array
from ..likelihood.problem.problem import mid_shares
from .bins import Bins
from .support import ONE_DEVIATION, Support

# From y and the parameters to z and log z'(y). Parameters broadcast, so a grid is tried at once.
Transform = Callable[..., tuple[Array, Array]]
LADDER = {"log": 0, "cube root": 1 / 3, "two-thirds power": 2 / 3}
HOPELESS = 25.0  # how far a scale's normal log-likelihood may lie below the best one's
# The grids that are searched. The series mends what lies between their points.
SKEWS, TAILS = np.linspace(-1.2, 1.2, 17), np.geomspace(0.2, 1.3, 10)  # of sinh-arcsinh
FOLDED_POWERS = np.linspace(0, 0.75, 4)


def _linear(y: Array) -> tuple[Array, Array]:
    return y, np.zeros(len(y))


def _box_cox(origin: float, unit: float, y: Array, power: Array) -> tuple[Array, Array]:
    u = (y - origin) / unit
    return np.sign(unit) * special.boxcox(u, power), (power - 1) * np.log(u) - np.log(abs(unit))


def _folded_power(low: float, high: float, y: Array, power: Array) -> tuple[Array, Array]:
    """The logit at power zero."""
    u = (y - low) / (high - low)
    z = special.boxcox(u, power) - special.boxcox(1 - u, power)
    return z, np.log((u ** (power - 1) + (1 - u) ** (power - 1)) / (high - low))


def _sinh_arcsinh(
    centre: float, unit: float, y: Array, skew: Array, tail: Array
) -> tuple[Array, Array]:
    u = (y - centre) / unit
    inner = tail * np.arcsinh(u) - skew
    return np.sinh(inner), np.log(tail * np.cosh(inner) / np.hypot(1, u) / unit)


@dataclass(frozen=True)
class Scale:
    """A transform, standardised on the pooled data."""

    name: str
    transform: Transform
    parameters: tuple[float, ...]
    mean: float
    deviation: float
    loglike: float  # of normal samples on this scale
    steepest: float  # the largest log slope at the data

    def __call__(self, y: Array) -> tuple[Array, Array]:
        z, log_slope = self.transform(y, *self.parameters)
        # A power's slope has a pole at its origin, which only data that reach it may show.
        log_slope = np.minimum(log_slope, self.steepest)
        return (z - self.mean) / self.deviation, log_slope - np.log(self.deviation)


def _fitted(name: str, transform: Transform, grid: list[Array], y: Array, counts: Array) -> Scale:
    """The member of a family that makes each row of `counts` most nearly normal."""
    parameters = [axis.reshape(-1, 1) for axis in np.meshgrid(*grid)]
    z, log_slope = np.atleast_2d(*transform(y, *parameters))
    pooled = counts.sum(0)
    sizes = counts.sum(1)
    mean = z @ pooled / pooled.sum()
    z = z - mean[:, None]
    variance = z**2 @ pooled / pooled.sum()
    # Each sample's variance leans a little on the pooled one, so a tiny sample cannot decide.
    squares = z**2 @ counts.T - (z @ counts.T) ** 2 / sizes
    within = (squares + 2 * variance[:, None]) / (sizes + 2)
    loglike = log_slope @ pooled - np.log(within) @ sizes / 2
    best = int(np.argmax(loglike))
    chosen = tuple(float(values[best, 0]) for values in parameters)
    deviation = np.sqrt(variance[best])
    steepest = log_slope[best, pooled > 0].max()
    return Scale(name, transform, chosen, mean[best], deviation, loglike[best], steepest)


def candidate_scales(bins: Bins, counts: Array, support: Support) -> list[Scale]:
    """`counts` is samples x bins."""
    y = bins.centres
    low = bins.edges[0] if support.discrete else min(support.low, bins.edges[0])
    high = np.inf if support.discrete else max(support.high, bins.edges[-1])
    below = mid_shares(counts.sum(0))
    lower, median, upper = np.interp(ONE_DEVIATION, below, y)
    unit = max((upper - lower) / 2, np.diff(y).min())
    families: list[tuple[str, Transform, list[Array]]] = [
        ("linear", _linear, []),
        ("sinh-arcsinh", partial(_sinh_arcsinh, median, unit), [SKEWS, TAILS]),
    ]
    if np.isfinite(high - low):
        families.append(("folded power", partial(_folded_power, low, high), [FOLDED_POWERS]))
    origin = low if np.isfinite(low) else high
    if np.isfinite(origin):
        box_cox = partial(_box_cox, origin, median - origin)
        families += [(name, box_cox, [np.array([power])]) for name, power in LADDER.items()]
    linear, *others = (_fitted(*family, y, counts) for family in families)
    best = max(scale.loglike for scale in (linear, *others))
    # The linear scale always stays, since with an edge it can suit data that look far from normal.
    return [linear, *(scale for scale in others if scale.loglike > best - HOPELESS)]
