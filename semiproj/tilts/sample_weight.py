"""One sample's weight function: calling it, differentiating it, and diagnosing its faults."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import optimize
from statsmodels.tools.numdiff import approx_fprime

from ..blocks import Array
from ..data.columns import some_rows
from ..exceptions import InputError

STEP = 2e-4  # across a central difference, in units that move log w by about one
NO_EFFECT = 1e-13  # a smaller change in log w is taken for rounding
LINEAR_CHANGE = 1e-2  # and one below this is taken to be proportional to its step
LEAST_SPREAD = 1e-6  # of log w's derivative along every axis, for the axes to be turned
NEGLIGIBLE = 1e-7  # log w is constant, or a parameter has no effect, if it varies less than this
CLEARLY_IDENTIFIED = 1e-3  # the least effect of a parameter where w is constant


def _jacobian(function: Callable[[Array], Array], at: Array) -> Array:
    """Parameters x outputs."""
    if not at.size:
        return np.zeros((0, function(at).size))
    return approx_fprime(at, function, STEP, centered=True).reshape(-1, len(at)).T


class SampleWeight:
    """w at the responses `y`, as a function of standardised slopes: theta = axes @ slopes."""

    def __init__(
        self, label: Any, y: Array, w: Any, start: Any, gradient: Any, hessian: Any, normalize: bool
    ) -> None:
        self.label = label
        self.y = y
        self.w = w
        self.start = np.array(() if start is None else start, float).ravel()
        self.gradient = gradient
        self.hessian = hessian
        self.normalize = normalize
        self._takes_theta = bool(self.start.size)
        if not self._takes_theta and not isinstance(w, np.ufunc):
            try:
                inspect.signature(w).bind(None)
            except TypeError:  # w cannot be called with y alone
                self._takes_theta = True
        self._check_start()
        self.axes = np.eye(len(self.start))
        self.axes = np.diag([self._natural_scale(j) for j in range(len(self.start))])
        self._whiten()
        self._check_derivatives()

    @property
    def initial(self) -> Array:
        return np.linalg.solve(self.axes, self.start)

    def _call(self, theta: Array, y: Array) -> Array:
        arguments = (y.copy(), theta.copy()) if self._takes_theta else (y.copy(),)
        with np.errstate(all="ignore"):
            value = np.asarray(self.w(*arguments), float)
        if value.shape not in ((), (len(y),)):
            raise InputError(
                f"w must give one weight for each of the {len(y):,} responses, not shape "
                f"{value.shape}."
            )
        return np.broadcast_to(value, len(y))

    @np.errstate(all="ignore")
    def log(self, slopes: Array, y: Array | None = None) -> Array:
        return np.log(self._call(self.axes @ slopes, self.y if y is None else y))

    # Derivatives of log w in the slopes

    @np.errstate(all="ignore")
    def numeric_first(self, slopes: Array, y: Array | None = None) -> Array:
        return _jacobian(lambda at: self.log(at, y), slopes)

    @np.errstate(all="ignore")
    def _numeric_second(self, slopes: Array) -> Array:
        second = _jacobian(lambda at: self.numeric_first(at).ravel(), slopes)
        return second.reshape(len(slopes), len(slopes), len(self.y))

    def _supplied(self, name: str, slopes: Array, order: int) -> Array:
        """The user's derivative of w, over w."""
        shape = (len(self.y), *[len(slopes)] * order)
        theta = self.axes @ slopes
        value = np.asarray(getattr(self, name)(self.y.copy(), theta), float)
        if value.shape != shape and not (len(slopes) == 1 and value.size == len(self.y)):
            raise InputError(f"The {name} of w must have shape {shape}, not {value.shape}.")
        value = value.reshape(shape) @ self.axes
        if order == 2:
            value = self.axes.T @ value
        return value.T / self._call(theta, self.y)

    @np.errstate(all="ignore")
    def first(self, slopes: Array) -> Array:
        """Slopes x points."""
        if self.gradient is None or not slopes.size:
            return self.numeric_first(slopes)
        return self._supplied("gradient", slopes, 1)

    @np.errstate(all="ignore")
    def second(self, slopes: Array) -> Array:
        """Slopes x slopes x points: w'' / w - (w' / w)(w' / w)^T."""
        if self.hessian is None or not slopes.size:
            return self._numeric_second(slopes)
        first = self.first(slopes)
        return self._supplied("hessian", slopes, 2) - first[:, None] * first

    # Coordinates

    def _natural_scale(self, j: int) -> float:
        """The change in parameter j that moves log w by about one."""
        step = 1e-6 * max(abs(self.start[j]), 1)
        axis = np.eye(len(self.start))[j]
        for _ in range(8):
            with np.errstate(invalid="ignore"):
                change = self.log(self.start + step * axis) - self.log(self.start - step * axis)
            size = np.sqrt(np.mean(change**2)) / 2
            if size < NO_EFFECT:
                return 1.0
            if size < LINEAR_CHANGE:
                return float(step / size)
            step /= 1e3
        raise InputError(
            f"w of sample {self.label!r} is not positive and smooth around start. "
            "Move start inwards."
        )

    def _centred(self, first: Array) -> Array:
        """A free constant absorbs the mean of log w."""
        return first - first.mean(1, keepdims=True) if self.normalize else first

    def _whiten(self) -> None:
        """Turn to axes along which log w changes independently, as it may not far from y = 0."""
        first = self.numeric_first(self.initial)
        if not (first.size and np.isfinite(first).all()):
            return
        spread = self._centred(first).T / np.sqrt(len(self.y))
        _, sizes, directions = np.linalg.svd(spread, full_matrices=False)
        if len(sizes) < len(first) or sizes[-1] <= LEAST_SPREAD:
            return
        plain = self.axes
        self.axes = plain @ directions.T / sizes
        # No step may be so long that w bends within it.
        bends = np.sqrt(np.mean(self._numeric_second(self.initial).diagonal() ** 2, axis=0))
        self.axes = self.axes / np.sqrt(np.maximum(bends, 1)) if np.isfinite(bends).all() else plain

    # Checks

    def _check_start(self) -> None:
        try:
            w = self._call(self.start, self.y)
        except InputError:
            raise
        except (IndexError, TypeError, ValueError) as error:
            raise InputError(
                f"w failed on an array of responses and the {len(self.start)} parameters in start "
                f"({error}). Give start one value for each parameter, and write w with NumPy's "
                "functions."
            ) from error
        bad = ~(np.isfinite(w) & (w > 0))
        if bad.any():
            raise InputError(
                f"The weight function of sample {self.label!r} is not positive and finite at "
                f"start: it is {w[bad][0]:g} for the response in {some_rows(bad, self.y)}. "
                "Change w or start."
            )

    def _identified_at(self, slopes: Array, floor: float) -> bool:
        """Whether each unit move of the slopes changes log w by a root mean square over `floor`."""
        first = self.first(slopes)
        if not slopes.size:
            return True
        if not np.isfinite(first).all():
            return False
        rank = np.linalg.matrix_rank(self._centred(first), tol=floor * np.sqrt(len(self.y)))
        return rank == len(slopes)

    def _check_derivatives(self) -> None:
        start = self.initial
        points = [start, start + 0.05 * np.sqrt(np.arange(2, len(start) + 2))]
        checks: list[tuple[str, Any, Any]] = [
            ("gradient", self.first, self.numeric_first),
            ("hessian", self.second, self._numeric_second),
        ]
        for name, given, numeric in checks:
            if not getattr(self, name):
                continue
            for point in points:
                found = numeric(point)
                if np.isfinite(found).all() and not np.allclose(given(point), found, 1e-2, 1e-3):
                    raise InputError(
                        f"The {name} given does not match w. It must be that of w itself, not of "
                        "log w."
                    )
        if not any(self._identified_at(point, NEGLIGIBLE) for point in points):
            cure = " With normalize=True a constant factor is already free: remove it from w."
            raise InputError(
                f"The weight function of sample {self.label!r} does not identify theta: a "
                "parameter, or a combination of them, has no effect on the distribution."
                f"{cure * self.normalize} If y is far from zero, centre it in w."
            )

    def constant_at(self) -> Array | None:
        """Slopes at which w is constant and theta is identified, if there are any."""

        def spread(slopes: Array) -> Array:
            logs = np.nan_to_num(self.log(slopes), nan=1e3, posinf=1e3, neginf=-1e3)
            return logs - logs.mean()

        slopes = self.initial
        if slopes.size and spread(slopes).any():
            slopes = optimize.least_squares(spread, slopes, xtol=1e-14, ftol=1e-14, gtol=1e-15).x
        constant = np.abs(spread(slopes)).max() < NEGLIGIBLE
        return slopes if constant and self._identified_at(slopes, CLEARLY_IDENTIFIED) else None
