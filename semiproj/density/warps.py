"""Bases carried to another scale of the response, or to a set of points. They stay orthonormal."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special

from ..bases import Basis
from ..exceptions import InputError
from ..likelihood.problem import Array


@dataclass(frozen=True)
class Warp:
    """A monotone change of scale z(y), with u = (y - origin) / unit. A negative unit turns the axis round."""

    kind: str  # "linear", "log", "asinh" or "logit" of u
    origin: float = 0.0
    unit: float = 1.0

    def __call__(self, y: Array) -> tuple[Array, Array]:
        """z, and |dz/dy|, which is zero where z is not defined."""
        u = (y - self.origin) / self.unit
        if self.kind == "linear":
            return u, np.full(len(u), 1 / abs(self.unit))
        if self.kind == "asinh":
            return np.arcsinh(u), 1 / np.hypot(1, u) / abs(self.unit)
        inside = (u > 0) & ((u < 1) | (self.kind == "log"))
        u = np.where(inside, u, 0.5)
        z, run = (np.log(u), u) if self.kind == "log" else (special.logit(u), u * (1 - u))
        return z, inside / np.maximum(run, 1e-200) / abs(self.unit)

    def inverse(self, z: Array) -> Array:
        undo = {"linear": np.positive, "log": np.exp, "asinh": np.sinh, "logit": special.expit}[self.kind]
        with np.errstate(over="ignore"):
            return self.origin + self.unit * undo(z)


def span(basis: Basis, k: int) -> tuple[float, float]:
    if np.isfinite(basis.support).all():
        return basis.support
    if not hasattr(basis, "span"):
        raise InputError("A basis with an infinite support needs a method span(k); see semiproj.bases.Basis.")
    return basis.span(k)


@dataclass(frozen=True)
class Warped:
    """e(z(y)) sqrt|z'(y)|."""

    base: Basis
    warp: Warp

    def _back(self, interval: tuple[float, float]) -> tuple[float, float]:
        low, high = np.sort(self.warp.inverse(np.array(interval)))
        return float(low), float(high)

    @property
    def support(self) -> tuple[float, float]:
        return self._back(self.base.support)

    def span(self, k: int) -> tuple[float, float]:
        return self._back(span(self.base, k))

    def __call__(self, y: Array, k: int) -> Array:
        z, slope = self.warp(np.asarray(y, float).ravel())
        return self.base(z, k) * np.sqrt(slope)[:, None]


@dataclass(frozen=True, eq=False)
class OnPoints:
    """A basis of the points' positions 0, 1, 2, ..., made orthonormal under counting measure by Gram-Schmidt."""

    base: Basis
    points: Array
    free_first: bool = False  # start with the indicator of the first point, for an excess of zeros

    @property
    def support(self) -> tuple[float, float]:
        return float(self.points[0]), float(self.points[-1])

    def __call__(self, y: Array, k: int) -> Array:
        count = len(self.points)
        if k > count:
            raise InputError(
                f"A discrete law on {count} points has only {count} basis functions, so k cannot be {k}. "
                "Lower k, or pass support=(low, high) for a continuous density."
            )
        table = self.base(np.arange(count, dtype=float), k)
        vectors, triangle = np.linalg.qr(
            np.column_stack([np.eye(count, 1), table[:, :-1]]) if self.free_first else table
        )
        y = np.asarray(y, float).ravel()
        position = self.points.searchsorted(y).clip(0, count - 1)
        return (vectors * np.where(triangle.diagonal() < 0, -1, 1))[position] * (self.points[position] == y)[:, None]


def basis_name(basis: object) -> str:
    if isinstance(basis, Warped):
        return basis_name(basis.base) + ("" if basis.warp.kind == "linear" else f" in {basis.warp.kind} y")
    return f"discrete {basis_name(basis.base)}" if isinstance(basis, OnPoints) else type(basis).__name__.lower()
