"""`Surv`: a response that is known only to lie in an interval, and the atoms that it implies."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..blocks import Array
from ..exceptions import InputError, check_choice, listing
from .columns import as_floats, as_series, some_rows


class Surv:
    """A censored response, for the left side of a formula or as ``endog``.

    Parameters
    ----------
    time : array_like
        The time or measurement; under ``"interval2"``, the lower end.
    event : array_like
        Whether the value was observed: booleans, 0/1, or 1/2 with 2 for observed. Under
        ``"interval2"``, the upper end.
    type : {"right", "left", "interval2"}
        A censored value lies above `time` (``"right"``), or below it (``"left"``). Under
        ``"interval2"`` it lies above the lower end and at or below the upper. A missing or infinite
        end is open, and equal ends are an exact value.

    Attributes
    ----------
    bounds : ndarray
        Shape (2, n): the lower ends, and then the upper ones. NaN where a row is missing.

    Examples
    --------
    >>> from semiproj import Surv
    >>> lower, upper = Surv([5, 8, 9], [True, False, True]).bounds
    >>> upper.tolist()
    [5.0, inf, 9.0]
    """

    def __init__(self, time: ArrayLike, event: ArrayLike, type: str = "right") -> None:
        check_choice("The type of Surv", type, ("right", "left", "interval2"))
        if np.ndim(time) != 1 or np.shape(time) != np.shape(event):
            raise InputError("Surv takes two columns of the same length.")
        self.index = time.index if isinstance(time, pd.Series) else None
        event_index = event.index if isinstance(event, pd.Series) else None
        if not (self.index is None or event_index is None or event_index.equals(self.index)):
            raise InputError("The columns of Surv have different indexes. Align them first.")
        self.name = str(getattr(time, "name", None) or "y")
        first = as_floats(as_series(time), "The first argument of Surv")
        if type == "interval2":
            self.bounds = _intervals(first, as_floats(as_series(event), "The upper end in Surv"))
            return
        if np.isinf(first).any():
            raise InputError(
                f"The time in Surv is infinite in {some_rows(np.isinf(first), first)}. Give the "
                "last time that the row was seen, and mark it as censored."
            )
        observed = _events(as_series(event))
        censored = observed == 0
        if censored.any() and np.isnan(first[censored]).all():
            raise InputError(
                f"All {censored.sum():,} censored rows of Surv lack a value. Give each the limit "
                "at which it is censored, as in y.fillna(limit); or if they are missing, drop them."
            )
        self.bounds = np.array([first, first])
        if type == "right":
            self.bounds[1, censored] = np.inf
        else:
            self.bounds[0, censored] = -np.inf
        self.bounds[:, np.isnan(first) | np.isnan(observed)] = np.nan

    def __len__(self) -> int:
        return self.bounds.shape[1]

    def __repr__(self) -> str:
        return f"<Surv: {len(self):,} rows, {(self.bounds[0] < self.bounds[1]).sum():,} censored>"


def _events(column: pd.Series) -> Array:
    """One for observed, zero for censored."""
    codes = set(column.dropna().unique().tolist())
    if not (codes <= {0, 1} or codes <= {1, 2}):
        raise InputError(
            "The events in Surv must be booleans, 0/1 or 1/2, not "
            f"{listing(sorted(codes, key=str))}. "
            "Say which code is an observed value, as in Surv(time, status == 2)."
        )
    return as_floats(column, "The events in Surv") - (2 in codes)


def _intervals(low: Array, high: Array) -> Array:
    lower = np.where(np.isnan(low), -np.inf, low)
    upper = np.where(np.isnan(high), np.inf, high)
    bounds = np.array([lower, upper])
    reversed_ends = (bounds[0] > bounds[1]) | (bounds[0] == np.inf) | (bounds[1] == -np.inf)
    if reversed_ends.any():
        raise InputError(
            f"The interval in Surv is reversed in {some_rows(reversed_ends, bounds.T)}. "
            "Give the lower end first."
        )
    bounds[:, np.isinf(bounds).all(0)] = np.nan
    return bounds


class Atoms(NamedTuple):
    values: Array  # sorted
    first: Array  # the first and last atoms that each row allows
    last: Array
    open_ends: tuple[bool, bool]  # whether an end atom stands for everything beyond it


def turnbull_atoms(bounds: Array) -> Atoms:
    """Turnbull's innermost intervals: the exact values, and any overlap that holds none of them.

    A bounded interval is placed at its middle, and an open one just beyond its limit.
    """
    low, high = bounds
    starts = np.where((low == high) | np.isinf(low), low, np.nextafter(low, np.inf))
    ends = np.where(np.isinf(low), np.nextafter(high, -np.inf), high)
    lefts = np.unique(starts)
    rights = np.unique(ends)
    nearest_left = lefts[lefts.searchsorted(rights, "right") - 1]
    innermost = np.append(True, nearest_left[1:] > rights[:-1])
    left = nearest_left[innermost]
    right = rights[innermost]
    open_ends = bool(np.isinf(left[0])), bool(np.isinf(right[-1]))
    values = (np.where(np.isinf(left), right, left) + np.where(np.isinf(right), left, right)) / 2
    first = right.searchsorted(starts)
    last = right.searchsorted(ends, "right") - 1
    return Atoms(values, first, last, open_ends)
