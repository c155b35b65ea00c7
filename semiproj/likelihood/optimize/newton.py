"""Damped Newton iteration, for a single problem or a stack of replicates."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...blocks import Array

MAX_ITERATIONS = 200  # a separated fit can take a hundred
ROUNDING = 1e-9  # a decrement that rounding can hold above a tighter tolerance, at the maximum
TOLERANCE = 1e-14  # per observation: the decrement at which a fit has converged
NOISE = 1e-12  # per observation: the rounding error of a log-likelihood
LEAST_NOBS = 100  # a fit to fewer observations is allowed the rounding of this many
ARMIJO = 1e-4  # the share of its predicted gain that a step must make
MAX_TRIALS = 60  # lengths of one step
HALVINGS = 6  # of a step, after which it is cut by ten each time


class Point(NamedTuple):
    """A function's value, gradient and curvature at `z`."""

    z: Array
    value: Any
    gradient: Array
    curvature: Any  # with a method ascent(gradient, free), which gives the Newton step


class NewtonResult(NamedTuple):
    point: Point
    step: Array  # the next one, not taken
    decrement: Any  # the squared distance to the maximum, in standard errors
    converged: Any
    iterations: int


def newton(
    evaluate: Callable[[Array], Point],
    point: Point,
    *,
    tolerance: float,
    noise: float,
    free: Array | None = None,
    maxiter: int = MAX_ITERATIONS,
) -> NewtonResult:
    """Ascend until the decrement is below `tolerance`. Values within `noise` count as equal."""
    exhausted = maxiter >= MAX_ITERATIONS
    for iteration in range(maxiter + 1):
        step = point.curvature.ascent(point.gradient, free)
        decrement = abs(np.vecdot(step, point.gradient))
        if iteration == maxiter or (decrement < tolerance).all():
            break
        trial = backtrack(evaluate, point, step, decrement, noise)
        if trial is None:
            exhausted = True
            break
        point = trial
    if exhausted:
        tolerance = max(tolerance, ROUNDING)
    return NewtonResult(point, step, decrement, decrement < tolerance, iteration)


def backtrack(
    evaluate: Callable[[Array], Point], point: Point, step: Array, decrement: Any, noise: float
) -> Point | None:
    """Shorten the step until it gains enough (Armijo's rule); None if no length does."""
    required_gain = ARMIJO * decrement
    for attempt in range(MAX_TRIALS):
        trial = evaluate(point.z + step)
        accepted = trial.value >= point.value + required_gain - noise
        if accepted.all():
            return trial
        if attempt == 3 and (decrement < ROUNDING).all():
            break  # the value cannot show so small a gain
        factor = np.where(accepted, 1, 0.5 if attempt < HALVINGS else 0.1)
        step = step * factor[..., None]
        required_gain = required_gain * factor
    return None
