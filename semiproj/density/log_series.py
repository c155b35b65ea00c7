"""A smooth, strictly positive estimate: a parametric start times the exponential of a penalised cosine series.

Given the tilt, the pooled data are a Poisson process whose intensity is the density times a known exposure, so
each start is a penalised Poisson fit. Starts and penalties are averaged by their Laplace marginal likelihoods.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from ..likelihood.curvature import DenseCurvature, solve_symmetric
from ..likelihood.newton import Point, climb
from ..likelihood.problem import Array, chunks
from .candidates import require_spread
from .curves import Curve, interpolant
from .evidence import Evidence
from .tuning import TUNING
from .warps import Warp

FAMILIES = {
    "linear": "normal",
    "log": "lognormal",
    "shifted": "shifted lognormal",
    "asinh": "Johnson SU",
    "logit": "logit-normal",
}


@dataclass(frozen=True)
class Start:
    """log f(y) = log z'(y) + the family's two terms + cosines in z, between `low` and `high` in y."""

    family: str
    warp: Warp
    low: float
    high: float
    jumps: int
    cosines: int

    @property
    def ends(self) -> Array:
        return np.sort(self.warp(np.array([self.low, self.high]))[0])

    def columns(self, y: Array) -> tuple[Array, Array]:
        """Terms x points, and the Jacobian, which is zero outside the interval."""
        z, slope = self.warp(y.clip(self.low, self.high))
        u = (z - self.ends[0]) / np.ptp(self.ends)
        if self.family == "gamma":
            own = [u, np.exp(z - self.ends[1])]
        elif self.family == "beta":
            own = [special.log_expit(z), special.log_expit(-z)]
        else:
            own = [u] if self.family == "exponential" else [u, (2 * u - 1) ** 2]
        waves = np.cos(np.pi * np.arange(1, self.cosines + 1)[:, None] * u)
        return np.vstack([np.ones(len(y)), *own, waves]), slope * ((y >= self.low) & (y <= self.high))


class Solved(NamedTuple):
    start: Start
    coef: Array
    log_evidence: float
    curvature: Array
    mean: Array  # of the columns under the fitted density
    mass: float


def _starts(evidence: Evidence) -> Iterator[Start]:
    domain, soft = evidence.domain, evidence.extents[0]
    first, last = evidence.quantile([0, 1])

    def start(family: str, warp: Warp, low: float, high: float, jumps: int) -> Start:
        widest = Start(family, warp, float(low), float(high), jumps, int(np.clip(2 * np.sqrt(evidence.size), 8, 64)))
        count = domain.smooth_enough(lambda y: widest.columns(y)[0][-widest.cosines :].T, widest.cosines)
        return replace(widest, cosines=max(count, 1))

    for name, warp in evidence.warps.items():
        z = np.sort(warp(np.array([first, last]))[0])
        pad = max(1.5 * evidence.moments(warp)[1], 0.1 * np.ptp(z))
        low, high = np.sort(warp.inverse(z + pad * np.array([-1, 1]))).clip(domain.low, domain.high)
        low, high = (end if warp(np.array([end]))[1][0] else inner for end, inner in ((low, first), (high, last)))
        yield start(FAMILIES[name], warp, low, high, name == "shifted")
        if name in ("log", "logit"):
            yield start("gamma" if name == "log" else "beta", warp, low, high, 0)
    pad = evidence.spread
    for low, high, hard_low, hard_high in evidence.extents[1:]:
        low = low if hard_low else max(soft.low - pad, domain.low)
        high = high if hard_high else min(soft.high + pad, domain.high)
        yield start("exponential", evidence.warps["linear"], low, high, hard_low + hard_high)


def _exposure(evidence: Evidence) -> partial[Array]:
    """How many observations stand behind a unit of mass, as a function of y; capped where the sample hardly reaches."""
    knots = evidence.quantile(np.linspace(0, 1, 21) ** 2 * (3 - 2 * np.linspace(0, 1, 21)))
    cell = ((knots[1:] + knots[:-1]) / 2).searchsorted(evidence.values)
    mass, squares = (
        np.bincount(cell, evidence.masses * evidence.relevant * weight, len(knots)) for weight in (1, evidence.law.unit)
    )
    unit = squares[mass > 0] / mass[mass > 0]
    return partial(np.interp, xp=knots[mass > 0], fp=1 / np.maximum(unit, 0.02 * unit.max()) / evidence.inflation)


def _path(start: Start, y: Array, counts: Array, nodes: Array, widths: Array, exposure: Array) -> Iterator[Solved]:
    """Fit from the start alone to the most flexible series. `widths` are in z."""
    grid, n = start.columns(nodes)[0], counts.sum()
    totals, offset = np.zeros(len(grid)), 0.0
    for part in chunks(len(y), len(grid)):
        columns, slope = start.columns(y[part])
        totals, offset = totals + columns @ counts[part], offset + counts[part] @ np.log(np.maximum(slope, 1e-300))
    free = len(grid) - start.cosines
    orders = np.concatenate([np.zeros(free), np.arange(1.0, start.cosines + 1) ** TUNING.roughness_order])

    def evaluate(penalty: Array, coef: Array) -> Point:
        columns, size = grid[: len(coef)], len(coef)
        expected = np.exp(np.minimum(coef @ columns, 300)) * widths * exposure
        value = totals[:size] @ coef - expected.sum() - penalty @ coef**2 / 2
        gradient = totals[:size] - columns @ expected - penalty * coef
        return Point(coef, value, gradient, DenseCurvature(columns * expected @ columns.T + np.diag(penalty), 0))

    coef, prior = np.eye(free)[0] * np.log(n / (widths @ exposure)), 0.0
    # The wave at which the penalty matches the information; about that many coefficients are in play.
    for cutoff in (0, *np.geomspace(2.5, max(start.cosines, 3), 8)):
        penalty = orders * n / cutoff**TUNING.roughness_order if cutoff else orders[:free]
        coef = np.pad(coef, (0, len(penalty) - len(coef)))
        objective = partial(evaluate, penalty)
        point = climb(objective, objective(coef), tolerance=1e-2, noise=1e-9 * n, maxiter=50).point
        assert isinstance(point.curvature, DenseCurvature)
        coef, curvature = point.z, point.curvature.matrix
        if not np.isfinite(np.linalg.slogdet(curvature)[1]):  # too few distinct values for this start
            return
        if not cutoff:  # a unit-information prior on the start's own parameters
            prior = np.linalg.slogdet(curvature / n)[1] / 2 - TUNING.jump_prior * start.jumps
        laplace = point.value + (np.log(penalty[free:]).sum() - np.linalg.slogdet(curvature)[1]) / 2
        density = np.exp(coef @ grid[: len(coef)]) * widths
        log_evidence = laplace + offset + prior + TUNING.stiff_prior * (not cutoff)
        yield Solved(start, coef, log_evidence, curvature, grid[: len(coef)] @ density / density.sum(), density.sum())


def _heights(fit: Solved, columns: Array, slope: Array) -> Array:
    return np.exp(np.maximum(fit.coef @ columns[: len(fit.coef)], -600)) * slope / fit.mass


def _kernel(fits: list[tuple[float, Solved]], exposure: partial[Array], y: Array, t: Array) -> Array:
    total = np.zeros((len(y), len(t)))
    for weight, fit in fits:
        (at_y, slope), at_t, size = fit.start.columns(y), fit.start.columns(t)[0], len(fit.coef)
        change = (at_y[:size] - fit.mean[:, None]) * _heights(fit, at_y, slope)
        total += weight * solve_symmetric(fit.curvature, change).T @ at_t[:size] * exposure(t)
        total += weight * _heights(fit, at_y, slope)[:, None] / sum(share for share, _ in fits)  # if the mass is < 1
    return total


def log_series(evidence: Evidence) -> Curve:
    require_spread(evidence)
    exposure, (first, last) = _exposure(evidence), evidence.quantile([0, 1])
    inside = (evidence.masses > 0) & (evidence.values >= first) & (evidence.values <= last)
    y = evidence.values[inside]
    counts, fits = evidence.masses[inside] * exposure(y), list[Solved]()
    for start in _starts(evidence):
        edges = np.linspace(*start.ends, 257)  # type: ignore[call-overload]
        nodes = start.warp.inverse((edges[1:] + edges[:-1]) / 2)
        fits += _path(start, y, counts, nodes, np.diff(edges), exposure(nodes))
    weights = special.softmax(np.nan_to_num([fit.log_evidence for fit in fits], nan=-np.inf))
    weights = np.where(weights > 1e-3 * weights.max(), weights, 0)
    used = [(w * evidence.masses.sum() / weights.sum(), fit) for w, fit in zip(weights, fits, strict=True) if w]

    starts = list(dict.fromkeys(fit.start for _, fit in used))
    nodes = evidence.grid(min(start.low for start in starts), max(start.high for start in starts))
    heights, components = np.zeros(len(nodes)), []
    for start in starts:
        columns, own = start.columns(nodes), [(weight, fit) for weight, fit in used if fit.start == start]
        heights += sum(weight * _heights(fit, *columns) for weight, fit in own)
        components.append({"start": start.family, "weight": sum(weight for weight, _ in own) / evidence.masses.sum()})
    components.sort(key=lambda component: -component["weight"])
    choice = "log-series, led by the {start} start (weight {weight:.2f})".format(**components[0])
    return Curve(
        evidence, interpolant(nodes, heights), partial(_kernel, used, exposure), nodes, choice, components=components
    )
