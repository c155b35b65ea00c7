"""Automatic estimates are made piece by piece where wide gaps cut the data, and without far outliers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from ..likelihood.problem import Array
from .curves import Curve, interpolant
from .evidence import Evidence


def _kernel(curves: list[Curve], y: Array, t: Array) -> Array:
    inside = [(t >= curve.evidence.window[0]) & (t <= curve.evidence.window[1]) for curve in curves]
    return np.sum([curve.kernel(y, t) * mask for curve, mask in zip(curves, inside, strict=True)], axis=0)


def piecewise(smoother: Callable[[Evidence], Curve], evidence: Evidence) -> Curve:
    curves = sorted(
        (smoother(piece.without_outliers()) for piece in evidence.pieces()), key=lambda c: -c.evidence.masses.sum()
    )
    if len(curves) == 1:
        return curves[0]
    nodes = np.unique(
        np.concatenate([np.append(c.nodes, np.nextafter(c.nodes[[0, -1]], [-np.inf, np.inf])) for c in curves])
    )
    nodes = nodes[1:-1]
    heights = np.sum([np.maximum(curve.function(nodes), 1e-300) for curve in curves], axis=0)
    masses = [curve.evidence.masses.sum() for curve in curves]
    components = [
        row | {"weight": row["weight"] * mass / sum(masses)}
        for curve, mass in zip(curves, masses, strict=True)
        for row in curve.components
    ]
    windows = np.array([curve.evidence.window for curve in curves])
    return replace(
        curves[0],
        evidence=replace(evidence, window=(windows.min(), windows.max())),
        function=interpolant(nodes, heights),
        kernel=partial(_kernel, curves),
        nodes=nodes,
        choice=f"{len(curves)} separate pieces; in the largest, {curves[0].choice}",
        components=components,
    )
