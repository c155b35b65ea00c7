"""Bases placed on the data: by name, on a set of points, or shaped by a pilot density."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg

from .. import bases
from ..bases import Basis
from ..blocks import Array
from ..data.columns import some_rows
from ..exceptions import InputError, listing
from ..likelihood.problem.problem import mid_shares
from .curves import Curve, cells
from .masses import Masses

ON_INTERVAL = {
    "cosine": bases.Cosine,
    "fourier": bases.Fourier,
    "legendre": bases.Legendre,
    "haar": bases.Haar,
}
NAMES = (*ON_INTERVAL, "hermite", "laguerre")
AUTO_BASES = ("cosine", "legendre", "hermite")
MARGIN = 0.1  # of the data's range on each side, where no support is given
INDEPENDENT = 1e-3  # of the first function's length: what Gram-Schmidt must leave of another
# A user's basis is checked on its first functions, by a midpoint rule that is about so accurate.
CHECKED_TERMS, CHECK_POINTS, CHECK_TOLERANCE = 8, 2**13, 1e-2


def span(basis: Basis, k: int) -> tuple[float, float]:
    """A finite interval outside which the first k functions are negligible."""
    if np.isfinite(basis.support).all():
        return basis.support
    if not hasattr(basis, "span"):
        raise InputError(
            "A basis with an infinite support needs a method span(k); see semiproj.bases.Basis."
        )
    return basis.span(k)


def basis_name(basis: object) -> str:
    return getattr(basis, "name", type(basis).__name__.lower())


@dataclass(frozen=True, eq=False)
class OnPoints:
    """A basis of the points' positions 0, 1, 2, ..., made orthonormal under counting measure."""

    base: Basis
    points: Array

    @property
    def name(self) -> str:
        return f"discrete {basis_name(self.base)}"

    @property
    def support(self) -> tuple[float, float]:
        return float(self.points[0]), float(self.points[-1])

    def __call__(self, y: Array, k: int) -> Array:
        count = len(self.points)
        if k > count:
            raise InputError(
                f"A distribution on {count} points has only {count} basis functions, so k cannot "
                f"be {k}. Lower k, or pass support=(low, high) for a continuous density."
            )
        vectors, triangle = np.linalg.qr(self.base(np.arange(count, dtype=float), k))
        vectors = vectors * np.where(triangle.diagonal() < 0, -1, 1)
        y = np.asarray(y, float).ravel()
        position = self.points.searchsorted(y).clip(0, count - 1)
        return vectors[position] * (self.points[position] == y)[:, None]


@dataclass(frozen=True, eq=False)
class PilotCosines:
    """g(y) cos(j pi G(y)) for a pilot density g with CDF G, made orthonormal by Gram-Schmidt.

    As Hermite functions start from a normal shape, these start from the pilot's.
    """

    pilot: Curve
    discrete: bool
    name = "pilot-shaped cosine"
    most = 24

    @property
    def support(self) -> tuple[float, float]:
        return float(self.pilot.nodes[0]), float(self.pilot.nodes[-1])

    @cached_property
    def _quadrature(self) -> tuple[Array, Array, Array]:
        """Points, their widths, and G there."""
        at, widths = cells(self.pilot.nodes, self.discrete)
        masses = self.pilot.function(at) * widths
        return at, widths, mid_shares(masses)

    def _raw(self, y: Array, k: int) -> Array:
        at, _, below = self._quadrature
        waves = np.cos(np.pi * np.interp(y, at, below)[:, None] * np.arange(k))
        return self.pilot.function(y)[:, None] * waves

    @cached_property
    def _triangle(self) -> Array:
        at, widths, _ = self._quadrature
        weighted = self._raw(at, self.most) * np.sqrt(widths)[:, None]
        triangle = np.asarray(np.linalg.qr(weighted, mode="r"))
        return triangle * np.sign(triangle.diagonal())[:, None]

    @property
    def size(self) -> int:
        """How many functions are clearly independent, as few are on a few points."""
        lengths = self._triangle.diagonal()
        return int(np.append(lengths > INDEPENDENT * lengths[0], False).argmin())

    def __call__(self, y: Array, k: int) -> Array:
        raw = self._raw(np.asarray(y, float).ravel(), k)
        return linalg.solve_triangular(self._triangle[:k, :k], raw.T, trans="T").T


def _on_points(masses: Masses, name: str, points: Array) -> Basis:
    position = points.searchsorted(masses.values)
    mean = float(position @ masses.masses)
    base: Basis
    if name == "hermite":
        base = bases.Hermite(mean, max(np.sqrt((position - mean) ** 2 @ masses.masses), 0.5))
    elif name == "laguerre":
        base = bases.Laguerre(-0.5, mean + 0.5)
    else:
        base = ON_INTERVAL[name](-0.5, len(points) - 0.5)
    return OnPoints(base, points)


def _named(masses: Masses, name: str) -> Basis:
    """Unless the support is given, it covers the data and a margin."""
    support = masses.support
    if support.points is not None:
        return _on_points(masses, name, support.points)
    pad = MARGIN * np.ptp(support.values)
    low = float(max(support.values[0] - pad, support.low))
    high = float(min(support.values[-1] + pad, support.high))
    if name in ON_INTERVAL:
        return ON_INTERVAL[name](*((support.low, support.high) if support.given else (low, high)))
    masses.require_spread()
    mean, deviation = masses.moments()
    if name == "hermite":
        return bases.Hermite(mean, deviation)
    if support.given and np.isfinite(support.low):
        low = support.low
    return bases.Laguerre(low, min(mean - low, deviation))


def _check_orthonormal(basis: Basis, count: int) -> None:
    edges = np.linspace(*span(basis, count), CHECK_POINTS + 1)
    table = np.asarray(basis((edges[1:] + edges[:-1]) / 2, count))
    if table.shape != (CHECK_POINTS, count):
        raise InputError(
            f"basis(y, k) must have shape (len(y), k) = {CHECK_POINTS, count}, not {table.shape}."
        )
    products = table.T @ table * (edges[1] - edges[0])
    if not np.allclose(products, np.eye(count), atol=CHECK_TOLERANCE):
        raise InputError(
            f"The {basis_name(basis)} basis is not orthonormal on its support. Check its scaling."
        )


def resolve(masses: Masses, basis: Any, k: int | None) -> Basis:
    """A name or the user's own object, checked."""
    if isinstance(basis, str) and basis.lower() in NAMES:
        return _named(masses, basis.lower())
    if isinstance(basis, type) or not isinstance(basis, Basis):
        raise InputError(
            f"basis must be one of {listing(NAMES)}, or an object such as bases.Cosine(0, 1), "
            f"not {basis!r}."
        )
    low, high = basis.support
    outside = ((masses.values < low) | (masses.values > high)) & (masses.masses > 0)
    if outside.any():
        raise InputError(
            f"The response lies outside the basis's support {basis.support} in "
            f"{some_rows(outside, masses.values)}. Widen the support to cover all samples."
        )
    if not type(basis).__module__.startswith("semiproj."):
        _check_orthonormal(basis, min(k or CHECKED_TERMS, CHECKED_TERMS))
    return basis
