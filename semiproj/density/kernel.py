"""The semiparametric kernel estimator: Gaussian kernels on the fitted masses, reflected at the support's ends."""

from __future__ import annotations

from functools import partial
from numbers import Real

import numpy as np
from scipy import signal, special

from ..exceptions import InputError
from ..likelihood.problem import BINS, Array, chunks
from .candidates import require_spread
from .curves import Curve
from .evidence import Evidence

ROOT_2PI = np.sqrt(2 * np.pi)


class _Pairs:
    """The distances between pairs of observations, binned, with the products of their masses."""

    def __init__(self, evidence: Evidence) -> None:
        first, middle, last = evidence.quantile([0, 0.5, 1])
        ends = max(first, middle - 40 * evidence.spread), min(last, middle + 40 * evidence.spread)
        heights, edges = np.histogram(evidence.values, 4096, ends, weights=evidence.masses / evidence.masses.sum())
        self.products = signal.correlate(heights, heights, method="fft")
        self.distances = (edges[1] - edges[0]) * np.arange(-4095, 4096)

    def mean(self, width: float, order: int = 0) -> float:
        """The mean over pairs of a derivative of the Gaussian kernel."""
        x = np.minimum(np.abs(self.distances / width), 30)
        return (
            self.products @ (special.eval_hermitenorm(order, x) * np.exp(-x * x / 2)) / ROOT_2PI / width ** (order + 1)
        )


def _plug_in(evidence: Evidence, pairs: _Pairs, scale: float) -> float:
    """Two-stage direct plug-in. The variance term is that of the masses, through their effective number."""
    n, roughness = evidence.size, 105 / (32 * np.sqrt(np.pi) * scale**9)
    for order, peak in ((6, 30), (4, 6)):
        pilot = (peak / (ROOT_2PI * roughness * n)) ** (1 / (order + 3))
        roughness = abs(pairs.mean(max(pilot, evidence.domain.resolution), order))
    return (2 * np.sqrt(np.pi) * roughness * n) ** -0.2


def _cross_validated(evidence: Evidence, pairs: _Pairs, scale: float) -> float:
    """Least-squares cross-validation, leaving out each observation's own mass."""
    n = evidence.size
    widths = np.geomspace(0.05, 2, 80) * scale * n**-0.2
    widths = np.maximum(widths, evidence.domain.resolution)
    scores = [pairs.mean(np.sqrt(2) * h) - 2 * (pairs.mean(h) - 1 / (n * ROOT_2PI * h)) / (1 - 1 / n) for h in widths]
    return widths[np.argmin(scores)]


def _reflected(width: float, low: float, high: float, y: Array, t: Array) -> Array:
    images = [t, *(2 * end - t for end in (low, high) if np.isfinite(end))]
    return sum(np.exp(-(np.minimum(np.abs(y[:, None] - image) / width, 30) ** 2) / 2) for image in images) / (
        ROOT_2PI * width
    )


def _smoothed(kernel: partial[Array], t: Array, masses: Array, y: Array) -> Array:
    return np.concatenate([np.zeros(0), *(kernel(y[part], t) @ masses for part in chunks(len(y), len(t)))])


def kernel_estimate(evidence: Evidence, bandwidth: str | float) -> Curve:
    domain, selectors = evidence.domain, {"plug-in": _plug_in, "cv": _cross_validated}
    if isinstance(bandwidth, str) and bandwidth in selectors:
        require_spread(evidence)
        scale = min(evidence.moments(evidence.warps["linear"])[1], 1) * evidence.spread
        # Below 0.6 rounding steps the kernels no longer merge, and the curve turns into a comb.
        width = max(selectors[bandwidth](evidence, _Pairs(evidence), scale), 0.6 * domain.resolution)
    elif isinstance(bandwidth, Real) and 0 < float(bandwidth) < np.inf:
        width = float(bandwidth)
    else:
        raise InputError(f"bandwidth must be 'plug-in', 'cv' or a positive number, not {bandwidth!r}.")
    kept = evidence.masses > 1e-12 * evidence.masses.max()
    t, inverse = np.unique(evidence.values[kept], return_inverse=True)
    masses, step = np.bincount(inverse, evidence.masses[kept]), width / 16
    if len(t) > 2 * BINS:
        inverse = np.unique(np.round(4 * (t - t[0]) / step), return_inverse=True)[1]
        t, masses = np.bincount(inverse, masses * t) / np.bincount(inverse, masses), np.bincount(inverse, masses)
    cells = np.unique(np.round((t - t[0]) / width))
    nodes = np.unique(
        (t[0] + step * np.unique(16 * cells[:, None] + np.arange(-120, 121))).clip(domain.low, domain.high)
    )
    kernel = partial(_reflected, width, domain.low, domain.high)
    function = partial(_smoothed, kernel, t, masses)
    how = f" ({bandwidth})" if isinstance(bandwidth, str) else ""
    return Curve(
        evidence, function, kernel, nodes, f"Gaussian kernel, bandwidth {width:.4g}{how}", bandwidth=float(width)
    )
