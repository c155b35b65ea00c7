"""Bases fitted to the data: one by name, or the handful that the automatic estimate chooses among."""

from __future__ import annotations

from typing import Any

import numpy as np

from .. import bases
from ..bases import Basis
from ..columns import some_rows
from ..exceptions import InputError, listing
from .evidence import Evidence
from .tuning import TUNING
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


def candidates(evidence: Evidence) -> list[tuple[Basis, float]]:
    """Each basis, with the cost of having placed it to suit the data."""
    points = evidence.domain.points
    if points is not None:
        excess = len(points) > 3 and evidence.masses @ (evidence.values == points[0]) > 1.5 / len(points)
        return [
            (OnPoints(_on_positions(evidence, name), points, free), placed * TUNING.placing_cost)
            for name, placed in (("cosine", 0), ("legendre", 0), ("hermite", 2), ("laguerre", 1))
            for free in (False, True)[: 1 + excess]
        ]
    require_spread(evidence)
    found: list[tuple[Basis, float]] = []
    for name, warp in evidence.warps.items():
        scale = PLAIN if name == "linear" else warp
        base = bases.Hermite(*evidence.moments(scale, 0.5))
        found.append(
            (base if name == "linear" else Warped(base, warp), (2 + (name == "shifted")) * TUNING.placing_cost)
        )
    if "log" in evidence.warps and evidence.warps["log"].unit > 0:
        origin = evidence.warps["log"].origin
        mean, deviation = evidence.moments(Warp("linear", origin))
        if mean > deviation:
            found.append(
                (bases.Laguerre(origin, deviation**2 / mean, (mean / deviation) ** 2), 2 * TUNING.placing_cost)
            )
    for low, high, hard_low, hard_high in evidence.extents:
        cost = TUNING.jump_cost * (hard_low + hard_high)
        found.append((bases.Cosine(low, high), cost))
        if hard_low and hard_high:
            found.append((bases.Legendre(low, high), cost))
        elif hard_low or hard_high:
            warp = Warp("linear", low) if hard_low else Warp("linear", high, -1.0)
            found.append((Warped(bases.Laguerre(0.0, evidence.moments(warp)[0]), warp), cost + TUNING.placing_cost))
    return found
