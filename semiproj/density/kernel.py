"""The semiparametric kernel estimate: Gaussian kernels on the masses, reflected at any bounds."""

from collections.abc import Callable
from functools import partial
from numbers import Real

import numpy as np
from scipy import signal, special

from ..blocks import Array, chunks
from ..exceptions import InputError
from ..likelihood.problem.binning import BINS
from .curves import Curve
from .masses import Masses

ROOT_2PI = np.sqrt(2 * np.pi)
GRID = 4096  # bins, on which the distances between pairs are counted
PAIR_REACH = 40  # deviations from the median. Rows beyond would only coarsen that grid
VANISHED = 30  # bandwidths, beyond which a kernel is zero and its exponential would be subnormal
CV_GRID = np.geomspace(0.05, 2, 80)  # the bandwidths that are tried, over scale n^(-1/5)
LEAST_WIDTH = 0.6  # in steps of rounding. Narrower kernels do not merge, and the curve is a comb
NO_WEIGHT = 1e-12  # of the largest mass
# In one bandwidth: the values that the kernel can tell apart, and the nodes of the curve.
RESOLVED, NODES = 64, 16
NODE_REACH = 120  # nodes to each side of a value, where its kernel is below 1e-12


class _Pairs:
    """The distances between pairs of observations, binned, with the products of their masses."""

    def __init__(self, masses: Masses) -> None:
        first, middle, last = masses.quantile([0, 0.5, 1])
        reach = PAIR_REACH * masses.spread
        ends = max(first, middle - reach), min(last, middle + reach)
        shares = masses.masses / masses.masses.sum()
        heights, edges = np.histogram(masses.values, GRID, ends, weights=shares)
        self.products = signal.correlate(heights, heights, method="fft")
        self.distances = (edges[1] - edges[0]) * np.arange(1 - GRID, GRID)

    def mean(self, width: float, order: int = 0) -> float:
        """The mean over pairs of a derivative of the Gaussian kernel."""
        x = np.minimum(np.abs(self.distances / width), VANISHED)
        derivative = special.eval_hermitenorm(order, x) * np.exp(-x * x / 2) / ROOT_2PI
        return self.products @ derivative / width ** (order + 1)


def _plug_in(masses: Masses, pairs: _Pairs, scale: float) -> float:
    """Two-stage direct plug-in, with the masses' effective number in the variance term."""
    # Psi_8 of a normal law starts it. `peak` is 2 sqrt(2 pi) |K^(order)(0)|.
    roughness = float(105 / (32 * np.sqrt(np.pi) * scale**9))
    for order, peak in ((6, 30), (4, 6)):
        pilot = (peak / (ROOT_2PI * roughness * masses.size)) ** (1 / (order + 3))
        roughness = abs(pairs.mean(max(pilot, masses.support.step), order))
    return (2 * np.sqrt(np.pi) * roughness * masses.size) ** -0.2


def _cross_validated(masses: Masses, pairs: _Pairs, scale: float) -> float:
    """Least-squares cross-validation, leaving out each observation's own mass."""
    n = masses.size

    def score(width: float) -> float:
        left_out = (pairs.mean(width) - 1 / (n * ROOT_2PI * width)) / (1 - 1 / n)
        return pairs.mean(np.sqrt(2) * width) - 2 * left_out

    candidates = CV_GRID * scale * n**-0.2
    return min(np.maximum(candidates, masses.support.step), key=score)


def _bandwidth(masses: Masses, bandwidth: str | float) -> float:
    selectors = {"plug-in": _plug_in, "cv": _cross_validated}
    if isinstance(bandwidth, str) and bandwidth in selectors:
        masses.require_spread()
        scale = min(masses.moments()[1], masses.spread)
        step = masses.support.coarse_step
        return max(selectors[bandwidth](masses, _Pairs(masses), scale), LEAST_WIDTH * step)
    if isinstance(bandwidth, Real) and 0 < float(bandwidth) < np.inf:
        return float(bandwidth)
    raise InputError(f"bandwidth must be 'plug-in', 'cv' or a positive number, not {bandwidth!r}.")


def _reflected(width: float, bounds: tuple[float, float], y: Array, t: Array) -> Array:
    total = np.zeros((len(y), len(t)))
    for image in (t, *(2 * bound - t for bound in bounds if np.isfinite(bound))):
        total += np.exp(-(np.minimum(np.abs(y[:, None] - image) / width, VANISHED) ** 2) / 2)
    return total / (ROOT_2PI * width)


def _smoothed(kernel: Callable[[Array, Array], Array], t: Array, weights: Array, y: Array) -> Array:
    parts = [kernel(y[part], t) @ weights for part in chunks(len(y), len(t))]
    return np.concatenate([np.zeros(0), *parts])


def kernel_estimate(masses: Masses, bandwidth: str | float) -> Curve:
    """g(y) = sum_t mass(t) K((y - t) / width) / width, with an image of each t in each bound."""
    width = _bandwidth(masses, bandwidth)
    kept = masses.masses > NO_WEIGHT * masses.masses.max()
    t, inverse = np.unique(masses.values[kept], return_inverse=True)
    weights = np.bincount(inverse, masses.masses[kept])
    if len(t) > 2 * BINS:  # merge values that the kernel cannot tell apart
        inverse = np.unique(np.round(RESOLVED * (t - t[0]) / width), return_inverse=True)[1]
        t = np.bincount(inverse, weights * t) / np.bincount(inverse, weights)
        weights = np.bincount(inverse, weights)

    # The nodes lie wherever there are data within reach.
    bounds = masses.support.low, masses.support.high
    occupied = np.unique(np.round((t - t[0]) / width))
    steps = np.unique(NODES * occupied[:, None] + np.arange(-NODE_REACH, NODE_REACH + 1))
    nodes = np.unique((t[0] + steps * width / NODES).clip(*bounds))
    kernel = partial(_reflected, width, bounds)
    how = f" ({bandwidth})" if isinstance(bandwidth, str) else ""
    return Curve(
        partial(_smoothed, kernel, t, weights),
        partial(masses.covariance, kernel),
        nodes,
        masses.spikes,
        f"Gaussian kernel, bandwidth {width:.4g}{how}",
        masses.pooling,
        bandwidth=float(width),
    )
