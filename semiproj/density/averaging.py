"""The automatic projection: an average over bases and truncations, weighted exponentially by estimated risk."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from ..bases import Basis
from ..likelihood.problem import Array, chunks
from .candidates import candidates
from .curves import Curve, interpolant
from .evidence import Evidence
from .series import evaluate, kernel, longest
from .tuning import TUNING
from .warps import basis_name


class Scored(NamedTuple):
    basis: Basis
    coef: Array
    risk: Array  # of each truncation, in units of a typical coefficient's variance


def _scored(evidence: Evidence, basis: Basis, cost: float, k: int | None) -> Scored:
    """The noise from theta is left out: it tilts the whole curve, and no truncation removes it."""
    k = k or longest(evidence, basis)
    masses, squares = evidence.masses, evidence.masses * evidence.law.unit
    coef, first, second = np.zeros((3, k))
    for part in chunks(len(masses), k // 4):
        table = basis(evidence.values[part], k)
        coef, first, second = (
            coef + masses[part] @ table,
            first + squares[part] @ table,
            second + squares[part] @ table**2,
        )
    variance = (second - 2 * coef * first + coef**2 * (evidence.law.masses @ evidence.law.unit)) * evidence.inflation
    noise = evidence.height * masses.sum() ** 2 / evidence.size
    risk = np.cumsum(2 * variance - coef**2) / noise
    size = np.arange(1, k + 1)
    return Scored(basis, coef, risk + cost + TUNING.length_cost * np.log(size) + TUNING.term_cost * size)


def best_basis(evidence: Evidence, k: int | None = None) -> Basis:
    scored = [_scored(evidence, basis, cost, k) for basis, cost in candidates(evidence)]
    return min(scored, key=lambda each: each.risk[-1] if k else each.risk.min()).basis


def _calm_tails(evidence: Evidence, nodes: Array, heights: Array) -> Array:
    """Make each tail fall steadily, unless its bumps stand clear of the noise."""
    tail = min(0.1, 1 / np.sqrt(evidence.size))
    left, right = nodes.searchsorted(evidence.quantile([tail, 1 - tail]))
    widths, heights = np.gradient(nodes), heights.copy()
    for part, rising in ((slice(0, left + 1), True), (slice(right, None), False)):
        calm = optimize.isotonic_regression(heights[part], weights=widths[part], increasing=rising).x
        moved = np.abs(calm.clip(0) - heights[part].clip(0)) @ widths[part] / 2
        if moved < 2 * np.sqrt(tail / evidence.size):
            heights[part] = calm
    return heights


def averaged(evidence: Evidence) -> Curve:
    scored = [_scored(evidence, basis, cost, None) for basis, cost in candidates(evidence)]
    flat = special.softmax(-np.concatenate([each.risk for each in scored]) / TUNING.temperature)
    flat = np.where(flat > 1e-3 * flat.max(), flat, 0)
    weights = np.split(flat / flat.sum(), np.cumsum([len(each.risk) for each in scored])[:-1])
    used = [(each, np.trim_zeros(weight, "b")) for each, weight in zip(scored, weights, strict=True) if weight.any()]
    used.sort(key=lambda pair: -pair[1].sum())
    terms = [(each.basis, weight[::-1].cumsum()[::-1]) for each, weight in used]

    domain, nodes = evidence.domain, evidence.domain.points
    if nodes is None:
        (low, high, *_), pad = evidence.extents[0], 2 * evidence.spread
        nodes = evidence.grid(max(low - pad, domain.low), min(high + pad, domain.high))
    heights = np.zeros(len(nodes))
    for (each, _), (basis, factors) in zip(used, terms, strict=True):
        heights += evaluate(basis, each.coef[: len(factors)] * factors, nodes)
    heights = _calm_tails(evidence, nodes, heights) if domain.points is None else heights

    components = [{"basis": basis_name(s.basis), "k": int(w.argmax()) + 1, "weight": w.sum()} for s, w in used]
    choice = "average of series, led by {basis} with k = {k} (weight {weight:.2f})".format(**components[0])
    leader, function = used[0][0], interpolant(nodes, heights)
    coef = leader.coef[: int(used[0][1].argmax()) + 1]
    return Curve(evidence, function, partial(kernel, terms), nodes, choice, leader.basis, coef, None, components)
