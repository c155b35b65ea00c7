"""From the user's `Weight` to a likelihood: calling w, differentiating it, and naming what is wrong with it."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
from scipy import linalg, optimize

from .columns import some_rows
from .design import Design
from .exceptions import InputError, listing
from .likelihood.problem import Array, Problem
from .likelihood.weighted import LogWeights, Weighted
from .tilts import Weight

STEP = 1e-4  # of central differences, in units that move log w by about one


class _SampleWeight:
    """One sample's w at the atoms, as a function of slopes, where theta = axes @ slopes."""

    def __init__(self, weight: Weight, label: Any, y: Array) -> None:
        def own(option: Any, default: Any = None) -> Any:
            return option.get(label, default) if isinstance(option, Mapping) else option

        self.w, self.gradient, self.hessian, self.y = own(weight.w), own(weight.gradient), own(weight.hessian), y
        self.label, self.start = label, np.array(own(weight.start, ()), float).ravel()
        self.axes = np.eye(len(self.start))
        self.takes_theta = bool(self.start.size) or _needs_two_arguments(self.w)
        self._check_start()
        self.axes = np.diag([self._natural_scale(j) for j in range(len(self.start))])
        self._whiten(weight.normalize)

    @property
    def initial(self) -> Array:
        return np.linalg.solve(self.axes, self.start)

    def _whiten(self, normalize: bool) -> None:
        """Turn to axes along which log w changes independently, as it does not when y has a distant origin."""
        with np.errstate(all="ignore"):
            first = self.differenced(self.initial)[1]
            first = first - first.mean(1, keepdims=True) * normalize
        if not (first.size and np.isfinite(first).all()):
            return
        _, sizes, directions = np.linalg.svd(first.T / np.sqrt(len(self.y)), full_matrices=False)
        if len(sizes) == len(first) and sizes[-1] > 1e-6:
            plain, self.axes = self.axes, self.axes @ directions.T / sizes
            with np.errstate(all="ignore"):  # but no step may be so long that w bends within it
                bends = np.sqrt(np.mean(self.differenced(self.initial)[2].diagonal() ** 2, axis=0))
            self.axes = self.axes / np.sqrt(np.maximum(bends, 1)) if np.isfinite(bends).all() else plain

    def _w(self, theta: Array, y: Array) -> Array:
        with np.errstate(all="ignore"):
            value = np.asarray(self.w(y.copy(), theta.copy()) if self.takes_theta else self.w(y.copy()), float)
        if value.shape not in ((), (len(y),)):
            raise InputError(f"w must give one weight for each of the {len(y):,} responses, not shape {value.shape}.")
        return np.broadcast_to(value, len(y))

    def log(self, slopes: Array, y: Array | None = None) -> Array:
        with np.errstate(all="ignore"):
            return np.log(self._w(self.axes @ slopes, self.y if y is None else y))

    def _check_start(self) -> None:
        try:
            w = self._w(self.start, self.y)
        except InputError:
            raise
        except (IndexError, TypeError, ValueError) as error:
            raise InputError(
                f"w failed on an array of responses and the {len(self.start)} parameters in start ({error}). "
                "Give start one value for each parameter, and write w with NumPy's functions."
            ) from error
        if (bad := ~(np.isfinite(w) & (w > 0))).any():
            raise InputError(
                f"The weight function of sample {self.label!r} is not positive and finite at start: it is "
                f"{w[bad][0]:g} for the response in {some_rows(bad, self.y)}. Change w or start."
            )

    def _natural_scale(self, j: int) -> float:
        """The change in parameter j that moves log w by about one."""
        step, unit = 1e-6 * max(abs(self.start[j]), 1), np.eye(len(self.start))[j]
        for _ in range(8):
            with np.errstate(invalid="ignore"):
                change = self.log(self.start + step * unit) - self.log(self.start - step * unit)
            size = np.sqrt(np.mean(change**2)) / 2
            if size < 1e-13:
                return 1.0
            if size < 1e-2:
                return float(step / size)
            step /= 1e3
        raise InputError(f"w of sample {self.label!r} is not positive and smooth around start. Move start inwards.")

    def _supplied(self, function: Any, slopes: Array, order: int) -> Array:
        shape = (len(self.y), *[len(slopes)] * order)
        value = np.asarray(function(self.y.copy(), self.axes @ slopes), float)
        if value.shape != shape and not (len(slopes) == 1 and value.size == len(self.y)):
            raise InputError(
                f"The {('gradient', 'hessian')[order - 1]} of w must have shape {shape}, not {value.shape}."
            )
        value = value.reshape(shape) @ self.axes
        return (value if order == 1 else self.axes.T @ value).T / self._w(self.axes @ slopes, self.y)

    def differenced(self, slopes: Array) -> tuple[Array, Array, Array]:
        steps, value = STEP * np.eye(len(slopes)), self.log(slopes)
        up, down = (np.reshape([self.log(slopes + s) for s in signed], (-1, len(value))) for signed in (steps, -steps))
        bends = up + down - 2 * value
        second = np.eye(len(slopes))[:, :, None] * bends
        for i, j in combinations(range(len(slopes)), 2):
            both = self.log(slopes + steps[i] + steps[j]) + self.log(slopes - steps[i] - steps[j]) - 2 * value
            second[i, j] = second[j, i] = (both - bends[i] - bends[j]) / 2
        return value, (up - down) / (2 * STEP), second / STEP**2

    def derivatives(self, slopes: Array) -> tuple[Array, Array, Array]:
        with np.errstate(all="ignore"):
            if self.gradient is None or self.hessian is None or not slopes.size:
                value, first, second = self.differenced(slopes)
            else:
                value = self.log(slopes)
            if self.gradient is not None and slopes.size:
                first = self._supplied(self.gradient, slopes, 1)
            if self.hessian is not None and slopes.size:
                second = self._supplied(self.hessian, slopes, 2) - first[:, None] * first
        return value, first, second

    def identified_at(self, slopes: Array, normalize: bool, floor: float) -> bool:
        first = self.derivatives(slopes)[1]
        if not np.isfinite(first).all():
            return False
        first = first - first.mean(1, keepdims=True) * normalize
        return np.linalg.matrix_rank(first, tol=floor * np.sqrt(len(self.y))) == len(slopes) if slopes.size else True

    def check(self, normalize: bool) -> None:
        start = self.initial
        nearby = start + 0.05 * np.sqrt(np.arange(2, len(start) + 2))
        for point in (start, nearby):
            with np.errstate(all="ignore"):
                pairs = zip(self.derivatives(point)[1:], self.differenced(point)[1:], strict=True)
            for name, (given, found) in zip(("gradient", "hessian"), pairs, strict=True):
                if np.isfinite(found).all() and not np.allclose(given, found, rtol=1e-2, atol=1e-3):
                    raise InputError(f"The {name} given does not match w. It must be that of w itself, not of log w.")
        if not any(self.identified_at(point, normalize, 1e-7) for point in (start, nearby)):
            cure = " With normalize=True a constant factor is already free: remove it from w." if normalize else ""
            raise InputError(
                f"The weight function of sample {self.label!r} does not identify theta: a parameter, or a "
                f"combination of them, has no effect on the distribution.{cure} If y is far from zero, centre it in w."
            )

    def constant_at(self) -> Array | None:
        """Slopes at which w is constant and theta is identified, if there are any."""

        def spread(slopes: Array) -> Array:
            logs = np.nan_to_num(self.log(slopes), nan=1e3, posinf=1e3, neginf=-1e3)
            return logs - logs.mean()

        slopes = self.initial
        if slopes.size and np.abs(spread(slopes)).max() > 0:
            slopes = optimize.least_squares(spread, slopes, xtol=1e-14, ftol=1e-14, gtol=1e-15).x
        return slopes if np.abs(spread(slopes)).max() < 1e-7 and self.identified_at(slopes, True, 1e-3) else None


def _needs_two_arguments(function: Any) -> bool:
    if isinstance(function, np.ufunc):
        return False
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        return True
    return False


class WeightFunctions:
    """The weight functions of all samples, on the atoms of a problem."""

    def __init__(self, weight: Weight, design: Design, problem: Problem) -> None:
        labels = [design.labels[k] for k in design.others]
        for option in (weight.w, weight.start, weight.gradient, weight.hessian):
            keys = set(option) if isinstance(option, Mapping) else set(labels)
            if keys - set(labels) or (option is weight.w and keys != set(labels)):
                raise InputError(
                    f"A dict in tilts.Weight needs the keys {listing(labels)}, not {listing(keys)}. The reference, "
                    f"{design.labels[design.reference]!r}, has w = 1; C(group, Treatment(label)) picks another."
                )
        y = problem.values[0] if len(problem.values) == 1 else problem.values.T
        self.parts = {k: _SampleWeight(weight, design.labels[k], y) for k in design.others}
        for part in self.parts.values():
            part.check(weight.normalize)
        self.owner = np.array([k for k, part in self.parts.items() for _ in part.start], int)
        self.to_params = linalg.block_diag(*(part.axes for part in self.parts.values()))
        self.reference, self._last = design.reference, (None, None)
        initial = np.concatenate([part.initial for part in self.parts.values()])
        self.likelihood = Weighted(problem, self, self.owner, initial, weight.normalize)

    def check_feasible(self) -> None:
        if not self.likelihood.evaluate(self.likelihood.start()).value > -np.inf:
            raise InputError(
                "The constraint set is empty: no distribution on the data makes every w average to one, "
                "as when w lies above one, or below it, at every observation. Change start, or pass normalize=True."
            )

    def __call__(self, slopes: Array) -> LogWeights:
        key, weights = self._last
        if key != slopes.tobytes() or weights is None:
            value, first, second = zip(
                *(p.derivatives(slopes[self.owner == k]) for k, p in self.parts.items()), strict=True
            )
            weights = LogWeights(np.insert(value, self.reference, 0, axis=0), np.concatenate(first), list(second))
            self._last = slopes.tobytes(), weights  # type: ignore[assignment]
        return weights

    @cached_property
    def homogeneous(self) -> Array | None:
        found = [part.constant_at() for part in self.parts.values()]
        return None if any(slopes is None for slopes in found) else np.hstack(found)  # type: ignore[arg-type]

    def at(self, slopes: Array, sample: int, y: Array) -> tuple[Array, Array]:
        """log w at new responses, and its derivative: responses x slopes."""
        gradient, own = np.zeros((y.shape[1], len(slopes))), self.owner == sample
        if sample == self.reference:
            return np.zeros(y.shape[1]), gradient
        part, points = self.parts[sample], y[0] if len(y) == 1 else y.T
        value = part.log(slopes[own], points)
        if (bad := ~np.isfinite(value)).any():
            raise InputError(f"The weight function is not positive and finite for {some_rows(bad, points)}.")
        for j, step in zip(np.flatnonzero(own), STEP * np.eye(own.sum()), strict=True):
            gradient[:, j] = (part.log(slopes[own] + step, points) - part.log(slopes[own] - step, points)) / (2 * STEP)
        return value, gradient
