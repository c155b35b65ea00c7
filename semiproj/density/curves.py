"""What every method hands back: a curve, with the linearisation that its bands need."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from ..bases import Basis
from ..likelihood.influence import Influence
from ..likelihood.problem import Array
from .evidence import Evidence


@dataclass(frozen=True)
class Curve:
    """The curve is close to the sum over atoms t of mass(t) * kernel(y, t), for a kernel of shape (y, t)."""

    evidence: Evidence
    function: Callable[[Array], Array]
    kernel: Callable[[Array, Array], Array]
    nodes: Array  # sorted, and close enough to integrate the curve
    choice: str  # in words
    basis: Basis | None = None
    coef: Array | None = None
    bandwidth: float | None = None
    components: list[dict[str, Any]] = field(default_factory=list)

    def influence(self, y: Array) -> Influence:
        return self.evidence.means(partial(self.kernel, y), len(y))[1]


def _interpolated(nodes: Array, heights: Array, y: Array) -> Array:
    return np.interp(y, nodes, heights, left=0, right=0)


def interpolant(nodes: Array, heights: Array) -> Callable[[Array], Array]:
    return partial(_interpolated, nodes, heights)


def nearest_density(heights: Array, widths: Array, mass: float) -> tuple[float, float]:
    """The cut and factor for which factor * max(heights - cut, 0) has this mass.

    Cutting is the L2 projection on densities. A shortfall is made up in proportion, which keeps the tails at zero.
    """
    order = np.argsort(-heights)
    cuts = ((heights * widths)[order].cumsum() - mass) / widths[order].cumsum()
    cut = max(float(cuts.max()), 0.0)
    total = np.maximum(heights - cut, 0) @ widths
    return cut, mass / total if total > 0 else 0.0
