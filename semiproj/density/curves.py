"""What every method hands to `Density`: a curve, its point masses, and its heights' covariance."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import interpolate

from ..arrays import MOST_LOG
from ..bases import Basis
from ..blocks import Array

PEAK = 1.5  # a bin's height over its neighbours', from which the cubic loses its mass


@dataclass(frozen=True)
class Curve:
    function: Callable[[Array], Array]
    covariance: Callable[[Array, bool], Array]  # at some points; its diagonal if True
    nodes: Array  # sorted, and close enough to integrate the curve
    spikes: dict[float, float]  # point masses
    description: str
    pooling: str
    positive: bool = True  # if not, it is cut to the nearest density
    basis: Basis | None = None
    coef: Array | None = None
    bandwidth: float | None = None
    components: list[dict[str, Any]] = field(default_factory=list)
    discrete: bool = False  # whether the response proved to be so, though it did not look it
    size: float = np.inf  # of a plain sample that would know the point masses as well


class Heights:
    """Curves through heights at the bins' centres, which run along the last axis.

    Their logs are joined by a cubic that never overshoots. They stay within a factor of two of each
    bin's own height, so no bin is drawn with a mass far from the one that the fit gave it.
    """

    def __init__(self, edges: Array, heights: Array) -> None:
        self.edges = edges
        self.heights = heights
        drawn = heights.reshape(-1, heights.shape[-1]).any(0)
        centres = (edges[1:] + edges[:-1])[drawn] / 2
        logs = np.log(heights[..., drawn])
        self._logs = interpolate.PchipInterpolator(centres, logs, -1)
        # A peak as narrow as its bin would lose much of its mass, and is raised to keep it.
        around = np.pad(logs, [(0, 0)] * (logs.ndim - 1) + [(1, 1)], constant_values=np.inf)
        is_peak = logs > np.maximum(around[..., :-2], around[..., 2:]) + np.log(PEAK)
        within = centres[:, None] + np.outer(np.diff(edges)[drawn], [-3, -1, 1, 3]) / 8
        for _ in range(2 * is_peak.any()):
            logs = logs - is_peak * np.log(self(within).mean(-1) / heights[..., drawn])
            self._logs = interpolate.PchipInterpolator(centres, logs, -1)

    def __call__(self, y: Array) -> Array:
        own = self.heights[..., self.edges[1:-1].searchsorted(y, "right")]
        # Beyond the outer centres the logs go straight on, where the cubic could turn back.
        inside = np.clip(y, *self._logs.x[[0, -1]])
        logs = self._logs(inside) + self._logs(inside, 1) * (y - inside)
        return np.exp(logs.clip(None, MOST_LOG)).clip(own / 2, 2 * own)


def cells(nodes: Array, discrete: bool) -> tuple[Array, Array]:
    """The points at which a curve on these nodes is summed, and the width of each."""
    if discrete:
        return nodes, np.ones(len(nodes))
    widths = np.diff(nodes)
    return nodes[:-1] + widths / 2, widths


def nearest_density(heights: Array, widths: Array, mass: float) -> tuple[float, float]:
    """The cut and the factor for which factor * max(heights - cut, 0) has this mass.

    Cutting is the L2 projection on densities. A shortfall is made up in proportion, which keeps
    the tails at zero.
    """
    order = np.argsort(-heights)
    cuts = ((heights * widths)[order].cumsum() - mass) / widths[order].cumsum()
    cut = max(float(cuts.max()), 0.0)
    total = np.maximum(heights - cut, 0) @ widths
    return cut, mass / total if total > 0 else 0.0


def _nothing(y: Array) -> Array:
    return np.zeros(len(y))


def _certain(y: Array, diagonal: bool) -> Array:
    return np.zeros(len(y) if diagonal else (len(y), len(y)))


def point_masses(spikes: dict[float, float], size: float) -> Curve:
    """For a distribution with no continuous part."""
    nodes = np.array([min(spikes), max(spikes)])
    return Curve(_nothing, _certain, nodes, spikes, "point masses", "none", size=size)


def cut_at(curve: Curve, limits: tuple[float, float], tails: Array) -> Curve:
    """With the mass beyond each censoring limit as a point just outside it."""
    low, high = limits
    outside = np.nextafter(limits, [-np.inf, np.inf]).tolist()
    spikes = {at: mass for at, mass in curve.spikes.items() if low <= at <= high}
    spikes |= {at: float(mass) for at, mass in zip(outside, tails, strict=True) if mass > 0}
    nodes = np.unique(curve.nodes.clip(low, high))
    return replace(curve, nodes=nodes if len(nodes) > 1 else curve.nodes, spikes=spikes)
