"""Bases fitted to the data: one by name, or the handful that the automatic estimate chooses among."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .. import bases
from ..bases import Basis
from ..columns import some_rows
from ..exceptions import InputError, listing
from .evidence import Evidence
from .warps import OnPoints, Warp, Warped, basis_name, span

ON_INTERVAL = {"cosine": bases.Cosine, "fourier": bases.Fourier, "legendre": bases.Legendre, "haar": bases.Haar}
NAMES = ("auto", *ON_INTERVAL, "hermite", "laguerre")
PLAIN = Warp("linear")


def _on_positions(evidence: Evidence, name: str) -> Basis:
    points = evidence.domain.points
    assert points is not None
    position = points.searchsorted(evidence.values)
    mean = float(position @ evidence.masses)
    if name == "hermite":
        return bases.Hermite(mean, max(np.sqrt((position - mean) ** 2 @ evidence.masses), 0.5))
    return bases.Laguerre(-0.5, mean + 0.5) if name == "laguerre" else ON_INTERVAL[name](-0.5, len(points) - 0.5)


def named(evidence: Evidence, name: str) -> Basis:
    """Without a given support, a bounded basis covers the data and a tenth of their range on each side."""
    domain = evidence.domain
    if domain.points is not None:
        return OnPoints(_on_positions(evidence, name), domain.points)
    pad = (domain.last - domain.first) / 10
    low, high = max(domain.first - pad, domain.low), min(domain.last + pad, domain.high)
    if name in ON_INTERVAL:
        return ON_INTERVAL[name](*((domain.low, domain.high) if domain.given else (low, high)))
    require_spread(evidence)
    mean, deviation = evidence.moments(PLAIN)
    if name == "hermite":
        return bases.Hermite(mean, deviation)
    low = domain.low if domain.given and np.isfinite(domain.low) else float(low)
    return bases.Laguerre(low, min(mean - low, deviation))


def require_spread(evidence: Evidence) -> None:
    if not evidence.has_spread:
        raise InputError(
            "This sample's distribution sits on a single value, so it has no density. Its cdf and masses do exist; "
            "a tilt with fewer terms, or fit(penalty='firth'), lets it borrow a shape from the others."
        )


def resolve(evidence: Evidence, basis: Any, k: int | None) -> Basis:
    """A name or the user's own object, checked."""
    if isinstance(basis, str) and basis.lower() in NAMES[1:]:
        return named(evidence, basis.lower())
    if isinstance(basis, type) or not isinstance(basis, Basis):
        raise InputError(
            f"basis must be one of {listing(NAMES)}, or an object such as bases.Cosine(0, 1), not {basis!r}."
        )
    low, high = basis.support
    if (outside := ((evidence.values < low) | (evidence.values > high)) & (evidence.masses > 0)).any():
        raise InputError(
            f"The response lies outside the basis's support {basis.support} in "
            f"{some_rows(outside, evidence.values)}. Widen the support to cover all samples."
        )
    if not type(basis).__module__.startswith("semiproj."):
        count = min(k or 8, 8)
        edges = np.linspace(*span(basis, count), 2**13 + 1)
        table = np.asarray(basis((edges[1:] + edges[:-1]) / 2, count))
        if table.shape != (2**13, count):
            raise InputError(f"basis(y, k) must have shape (len(y), k) = {(2**13, count)}, not {table.shape}.")
        if not np.allclose(table.T @ table * (edges[1] - edges[0]), np.eye(count), atol=1e-2):
            raise InputError(f"The {basis_name(basis)} basis is not orthonormal on its support. Check its scaling.")
    return basis


class Candidate(NamedTuple):
    basis: Basis
    placed: int = 0  # how many of its location, scale and shift were fitted to the data
    jumps: int = 0
    fade: tuple[list[float], list[float]] = ([0], [1])  # a polyline that takes the curve to zero across any padding


def candidates(evidence: Evidence) -> list[Candidate]:
    points = evidence.domain.points
    if points is not None:
        excess = len(points) > 3 and evidence.masses @ (evidence.values == points[0]) > 1.5 / len(points)
        return [
            Candidate(OnPoints(_on_positions(evidence, name), points, free), placed + free)
            for name, placed in (("cosine", 0), ("legendre", 0), ("hermite", 2), ("laguerre", 1))
            for free in (False, True)[: 1 + excess]
        ]
    require_spread(evidence)
    found = []
    for name, warp in evidence.warps.items():
        base = bases.Hermite(*evidence.moments(PLAIN if name == "linear" else warp, 0.5))
        found.append(Candidate(base if name == "linear" else Warped(base, warp), 2 + (name == "shifted")))
    if "log" in evidence.warps and evidence.warps["log"].unit > 0:
        origin = evidence.warps["log"].origin
        mean, deviation = evidence.moments(Warp("linear", origin))
        if mean > deviation:
            found.append(Candidate(bases.Laguerre(origin, deviation**2 / mean, (mean / deviation) ** 2), 2))
    for low, high, hard_low, hard_high in evidence.extents:
        ends = [float(hard_low or low == evidence.domain.low), 1, 1, float(hard_high or high == evidence.domain.high)]
        fade = [low, *evidence.quantile([0, 1]), high], ends
        found.append(Candidate(bases.Cosine(low, high), 0, hard_low + hard_high, fade))
        if hard_low and hard_high:
            found.append(Candidate(bases.Legendre(low, high), 0, 2))
        elif hard_low or hard_high:
            warp = Warp("linear", low) if hard_low else Warp("linear", high, -1.0)
            found.append(Candidate(Warped(bases.Laguerre(0.0, evidence.moments(warp)[0]), warp), 1, 1))
            sign = warp.unit
            unit, median = np.abs(evidence.quantile([0.5 - 0.25 * sign, 0.5]) - warp.origin)
            if (
                0 < unit < median < 0.7 * evidence.moments(warp)[1]
            ):  # a tail too long for Laguerre functions to follow smoothly
                stretched = Warp("log", warp.origin - sign * unit, sign * unit)
                reach = 1.2 * stretched(np.array([low, high]))[0].max()
                found.append(Candidate(Warped(bases.Legendre(0.0, reach), stretched), 0, 1))
    return found
