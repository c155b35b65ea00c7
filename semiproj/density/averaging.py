"""The automatic projection: an average over bases and truncations, weighted exponentially by estimated risk."""

from __future__ import annotations

from functools import partial

import numpy as np
from scipy import optimize, special

from ..likelihood.problem import Array
from .candidates import candidates
from .curves import Curve, interpolant
from .evidence import Evidence
from .series import Series, evaluate, kernel
from .tuning import TUNING
from .warps import basis_name


def ranked(evidence: Evidence, k: int | None = None) -> tuple[list[Series], list[Array]]:
    """The candidates' series, and the risk of each truncation in units of a typical coefficient's variance."""
    choices = candidates(evidence)
    series = [Series.of(evidence, basis, k) for basis, _ in choices]
    mass = evidence.masses.sum()
    if evidence.domain.points is None:
        height = evidence.height
    else:
        height = np.square(np.bincount(evidence.domain.points.searchsorted(evidence.values), evidence.masses)).sum()
    noise = height * mass**2 / evidence.size
    risks = []
    for each, (_, cost) in zip(series, choices, strict=True):
        # A location or scale fitted to the data is paid for by the first coefficients, which it makes vanish.
        floor = each.variance[1 : int(min(cost, 2)) + 1][::-1].cumsum()[::-1] if cost else np.zeros(0)
        risk = each.risk() / noise + max(cost - 2, 0)
        risk[: len(floor)] += 2 * floor / noise
        risks.append(risk)
    return series, risks


def best_series(evidence: Evidence, k: int | None = None) -> Series:
    series, risks = ranked(evidence, k)
    return series[int(np.argmin([risk[-1] if k else risk.min() for risk in risks]))]


def _calm_tails(evidence: Evidence, nodes: Array, heights: Array) -> Array:
    """Make the curve fall steadily where too few observations remain to show anything else."""
    tail = min(0.1, 1.0 / np.sqrt(evidence.size))
    left, right = nodes.searchsorted(evidence.quantile([tail, 1 - tail]))
    widths, heights = np.gradient(nodes), heights.copy()
    for part, rising in ((slice(0, left + 1), True), (slice(right, None), False)):
        calm = optimize.isotonic_regression(heights[part], weights=widths[part], increasing=rising).x
        noise = np.maximum(calm, 0) @ widths[part] * evidence.height / evidence.size
        change = (calm - heights[part]) ** 2 @ widths[part]
        if change < 4 * noise:
            heights[part] = calm
    return heights


def averaged(evidence: Evidence) -> Curve:
    series, risks = ranked(evidence)
    flat = special.softmax(-np.concatenate(risks) / TUNING.temperature)
    flat = np.where(flat > 1e-3 * flat.max(), flat, 0)
    weights = np.split(flat / flat.sum(), np.cumsum([len(risk) for risk in risks])[:-1])
    used = sorted(
        ((s, np.trim_zeros(w, "b")) for s, w in zip(series, weights, strict=True) if w.any()), key=lambda u: -u[1].sum()
    )
    terms = [(each.basis, weight[::-1].cumsum()[::-1]) for each, weight in used]

    nodes = evidence.domain.points
    if nodes is None:
        low, high = evidence.extents[0][:2]
        pad = 2 * evidence.spread
        nodes = evidence.grid(max(low - pad, evidence.domain.low), min(high + pad, evidence.domain.high))
    heights = np.zeros(len(nodes))
    for (each, _), (basis, factors) in zip(used, terms, strict=True):
        heights += evaluate(basis, each.coef[: len(factors)] * factors, nodes)

    components = [{"basis": basis_name(s.basis), "k": int(w.argmax()) + 1, "weight": w.sum()} for s, w in used]
    leader, k = used[0][0], int(used[0][1].argmax()) + 1
    choice = f"average of series, led by {basis_name(leader.basis)} with k = {k} (weight {used[0][1].sum():.2f})"
    function = interpolant(nodes, heights)
    return Curve(
        evidence, function, partial(kernel, terms), nodes, choice, leader.basis, leader.coef[:k], None, components
    )
