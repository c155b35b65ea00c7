"""The automatic projection: an average over bases and truncations, weighted exponentially by estimated risk."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from ..likelihood.problem import Array, chunks
from .candidates import Candidate, candidates
from .curves import Curve, interpolant
from .evidence import Evidence
from .series import evaluate, followed, kernel, longest
from .tuning import TUNING
from .warps import basis_name


class Scored(NamedTuple):
    candidate: Candidate
    coef: Array
    risk: Array  # of each truncation, in units of a typical coefficient's variance


def _modes(curves: Array) -> Array:
    """The number of visible peaks in each column."""
    rises = np.diff(curves, axis=0, prepend=-np.inf, append=-np.inf) > 0
    return (rises[:-1] & ~rises[1:] & (curves > 0.01 * curves.max(0))).sum(0)


def _neglect(evidence: Evidence, curves: Array) -> Array:
    """The deviance, beyond chance, of the tail that each curve most underrates. Squared error is blind to low tails."""
    weights, masses = evidence.tails
    unit = evidence.masses.sum() / evidence.size
    seen = masses[:, None] / unit
    expected = np.clip(weights @ curves.clip(0) / unit, 0.5, seen)
    return np.maximum(2 * special.kl_div(seen, expected) - 8, 0).max(0, initial=0)


def _scored(evidence: Evidence, candidate: Candidate, k: int | None) -> Scored:
    """The noise from theta is left out: it tilts the whole curve, and no truncation removes it."""
    basis = candidate.basis
    k = k or longest(evidence, basis)
    masses, squares = evidence.masses, evidence.masses * evidence.law.unit
    coef, first, second = np.zeros((3, k))
    for part in chunks(len(masses), k // 4):
        table = np.mean([basis(values[part], k) for values in evidence.blurred], axis=0)
        coef, first, second = (
            coef + masses[part] @ table,
            first + squares[part] @ table,
            second + squares[part] @ table**2,
        )
    variance = (second - 2 * coef * first + coef**2 * (evidence.law.masses @ evidence.law.unit)) * evidence.inflation
    noise = evidence.height * masses.sum() ** 2 / evidence.size
    risk = np.cumsum(2 * variance - coef**2) / noise
    size = np.arange(1, k + 1)
    if evidence.domain.points is None:
        curves = (basis(evidence.probe, k) * coef).cumsum(1)
        risk += TUNING.mode_cost * _modes(curves) + _neglect(evidence, curves)
    risk += TUNING.placing_cost * candidate.placed + TUNING.jump_cost * candidate.jumps
    return Scored(candidate, coef, risk + TUNING.length_cost * np.log(size) + TUNING.term_cost * size)


def best_candidate(evidence: Evidence, k: int | None = None) -> Candidate:
    scored = [_scored(evidence, candidate, k) for candidate in candidates(evidence)]
    return min(scored, key=lambda each: each.risk[-1] if k else each.risk.min()).candidate


def _weighted(scored: list[Scored]) -> list[tuple[Scored, Array]]:
    """The candidates that matter, heaviest first, with the weight of each truncation."""
    flat = special.softmax(-np.concatenate([each.risk for each in scored]) / TUNING.temperature)
    flat = np.where(flat > 1e-3 * flat.max(), flat, 0)
    weights = np.split(flat / flat.sum(), np.cumsum([len(each.risk) for each in scored])[:-1])
    used = [(each, np.trim_zeros(weight, "b")) for each, weight in zip(scored, weights, strict=True) if weight.any()]
    if 0 < sum(weight.sum() for each, weight in used if each.candidate.jumps) < 0.1:  # it would only leave a kink
        return _weighted([each for each in scored if not each.candidate.jumps])
    return sorted(used, key=lambda pair: -pair[1].sum())


def _calm_tails(evidence: Evidence, nodes: Array, heights: Array) -> Array:
    """Make each tail fall steadily, unless its bumps stand clear of the noise."""
    tail = min(0.1, 1 / np.sqrt(evidence.size))
    left, right = nodes.searchsorted(evidence.quantile([tail, 1 - tail]))
    widths, heights = np.gradient(nodes), heights.copy()
    for part, rising in ((slice(0, left + 1), True), (slice(right, None), False)):
        calm = optimize.isotonic_regression(heights[part], weights=widths[part], increasing=rising).x
        moved = np.abs(calm.clip(0) - heights[part].clip(0)) @ widths[part] / 2
        if (
            moved < evidence.masses.sum() * (0.7 * np.sqrt(tail / evidence.size) + 2 / evidence.size)
            and heights[part].max() < 0.8 * heights.max()
        ):
            heights[part] = calm
    return heights


def averaged(evidence: Evidence) -> Curve:
    used = _weighted([_scored(evidence, candidate, None) for candidate in candidates(evidence)])
    domain, nodes = evidence.domain, evidence.domain.points
    if nodes is None:
        (low, high, *_), pad = evidence.extents[0], 2 * evidence.spread
        nodes = evidence.grid(max(low - pad, domain.low), min(high + pad, domain.high))
    heights, terms, components = np.zeros(len(nodes)), [], []
    for ((basis, placed, _, fade), coef, _), weight in used:
        factors = weight[::-1].cumsum()[::-1]
        heights += evaluate(basis, coef[: len(factors)] * factors, nodes) * np.interp(nodes, *fade)
        # Weights that depend on the data make the curve follow the noise by more than the factors say.
        terms.append((basis, factors[0] * followed(np.sqrt(factors / factors[0]), min(placed, len(coef) - 1))))
        components.append({"basis": basis_name(basis), "k": int(weight.argmax()) + 1, "weight": factors[0]})
    function = interpolant(nodes, _calm_tails(evidence, nodes, heights) if domain.points is None else heights)
    choice = "average of series, led by {basis} with k = {k} (weight {weight:.2f})".format(**components[0])
    leader, weight = used[0]
    coef = leader.coef[: weight.argmax() + 1]
    return Curve(
        evidence, function, partial(kernel, terms), nodes, choice, leader.candidate.basis, coef, None, components
    )
