"""The one optimiser: damped Newton ascent, for a single problem or a stack of replicates."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .curvature import Curvature
from .problem import Array

MAX_ITERATIONS = 200


class Point(NamedTuple):
    """A function's value, gradient and curvature at `z`: the inner parameters, then the slopes."""

    z: Array
    value: Any
    gradient: Array
    curvature: Curvature


class Climb(NamedTuple):
    point: Point
    step: Array  # the next one, not taken
    decrement: Any  # the squared distance to the maximum, in standard errors
    converged: Any
    iterations: int


def climb(
    evaluate: Callable[[Array], Point],
    point: Point,
    *,
    tolerance: float,
    noise: float,
    free: Array | None = None,
    maxiter: int = MAX_ITERATIONS,
) -> Climb:
    """Climb until the Newton decrement is below `tolerance`. Values that differ by `noise` count as equal."""
    exhausted = maxiter >= MAX_ITERATIONS
    for iteration in range(maxiter + 1):
        step = point.curvature.ascent(point.gradient, free)
        decrement = abs(np.vecdot(step, point.gradient))
        if iteration == maxiter or (decrement < tolerance).all():
            break
        trial = _backtrack(evaluate, point, step, decrement, noise)
        if trial is None:
            exhausted = True
            break
        point = trial
    # Rounding can hold the decrement above a very tight tolerance, at a point that is the maximum for all purposes.
    converged = decrement < (max(tolerance, 1e-9) if exhausted else tolerance)
    return Climb(point, step, decrement, converged, iteration)


def _backtrack(
    evaluate: Callable[[Array], Point], point: Point, step: Array, decrement: Any, noise: float
) -> Point | None:
    gain = 1e-4 * decrement
    for attempt in range(60):
        trial = evaluate(point.z + step)
        accepted = trial.value >= point.value + gain - noise
        if accepted.all():
            return trial
        factor = np.where(accepted, 1, 0.5 if attempt < 6 else 0.1)
        step, gain = step * factor[..., None], gain * factor
    return None
