"""`Surv`: a response that is known only to lie in an interval, and the atoms that it implies."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..blocks import Array
from ..exceptions import InputError, check_choice, listing
from .columns import as_floats, as_series, restore_decimals, some_rows


class Surv:
    """A censored response, for the left side of a formula or as ``endog``.

    Parameters
    ----------
    time : array_like
        The time or measurement; under ``"interval2"``, the lower end.
    *others : array_like
        ``Surv(time, event)`` or, for delayed entry, ``Surv(entry, exit, event)``. A row is then at
        risk after its entry and up to its exit; one with no time at risk counts as missing.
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
    entry : ndarray or None

    Examples
    --------
    >>> from semiproj import Surv
    >>> lower, upper = Surv([5, 8, 9], [True, False, True]).bounds
    >>> upper.tolist()
    [5.0, inf, 9.0]
    """

    def __init__(
        self, time: ArrayLike, *others: Any, event: ArrayLike | None = None, type: str = "right"
    ) -> None:
        columns = [time, *others] if event is None else [time, *others, event]
        if len(columns) == 3 and isinstance(columns[2], str):
            type = str(columns.pop())
        check_choice("The type of Surv", type, ("right", "left", "interval2"))
        most = 3 if type == "right" else 2
        shapes = {np.shape(column) for column in columns}
        if not 2 <= len(columns) <= most or len(shapes) > 1 or np.ndim(time) != 1:
            raise InputError(
                "Surv takes two columns of the same length, or for right-censored times with "
                "delayed entry three: Surv(entry, exit, event)."
            )
        indexes = [column.index for column in columns if isinstance(column, pd.Series)]
        if not all(index.equals(indexes[0]) for index in indexes):
            raise InputError("The columns of Surv have different indexes. Align them first.")

        self.index: pd.Index | None = indexes[0] if indexes else None
        self.name = str(getattr(columns[-2], "name", None) or "y")
        self.entry = None
        values = _times(columns[-2], "The time in Surv")
        if type == "interval2":
            self.bounds = _intervals(values, _times(columns[-1], "The upper end in Surv"))
        else:
            self.bounds = _one_sided(values, _events(as_series(columns[-1])), type)
        if len(columns) == 3:
            self.entry = _times(time, "The entry in Surv")
            if (late := self.entry > values).any():
                rows = some_rows(late, np.c_[self.entry, values])
                raise InputError(
                    f"The entry in Surv comes after the exit in {rows}. "
                    "Write Surv(entry, exit, event), and correct or drop those rows."
                )
            self.bounds[:, ~(self.entry < values)] = np.nan

    def __len__(self) -> int:
        return self.bounds.shape[1]

    def __repr__(self) -> str:
        return f"<Surv: {len(self):,} rows, {(self.bounds[0] < self.bounds[1]).sum():,} censored>"


def _times(column: Any, what: str) -> Array:
    values = as_floats(as_series(column), what)
    finite = np.isfinite(values)
    if finite.any():
        values[finite] = restore_decimals(values[finite])
    return values


def _one_sided(values: Array, observed: Array, side: str) -> Array:
    """2 x rows: the bounds, with an infinite one on this side of each censored value."""
    if np.isinf(values).any():
        raise InputError(
            f"The time in Surv is infinite in {some_rows(np.isinf(values), values)}. Give the "
            "last time that the row was seen, and mark it as censored."
        )
    censored = observed == 0
    if censored.any() and np.isnan(values[censored]).all():
        raise InputError(
            f"All {censored.sum():,} censored rows of Surv lack a value. Give each the limit "
            "at which it is censored, as in y.fillna(limit); or if they are missing, drop them."
        )
    bounds = np.array([values, values])
    if side == "right":
        bounds[1, censored] = np.inf
    else:
        bounds[0, censored] = -np.inf
    bounds[:, np.isnan(values) | np.isnan(observed)] = np.nan
    return bounds


def _events(column: pd.Series) -> Array:
    """One for observed, zero for censored."""
    codes = set(column.dropna().unique().tolist())
    if not (codes <= {0, 1} or codes <= {1, 2}):
        raise InputError(
            "The events in Surv must be booleans, 0/1 or 1/2, not "
            f"{listing(sorted(codes, key=str))}. "
            "Say which code is an observed value, as in Surv(time, status == 2). Competing risks "
            "are not supported: that censors the other events, and so overstates a risk."
        )
    return as_floats(column, "The events in Surv") - (2 in codes)


def _intervals(low: Array, high: Array) -> Array:
    """2 x rows: the bounds. A missing end is open, and a row that is open at both is missing."""
    lower = np.where(np.isnan(low), -np.inf, low)
    upper = np.where(np.isnan(high), np.inf, high)
    bounds = np.array([lower, upper])
    reversed_ends = (bounds[0] > bounds[1]) | (bounds[0] == np.inf) | (bounds[1] == -np.inf)
    if reversed_ends.any():
        raise InputError(
            f"The interval in Surv is reversed in {some_rows(reversed_ends, bounds.T)}. "
            "Give the lower end first."
        )
    # A row that is open below lies strictly below its bound, and these include their upper end.
    bounds[1] = np.where(np.isinf(lower), np.nextafter(upper, np.inf), upper)
    bounds[:, np.isinf(bounds).all(0)] = np.nan
    return bounds


class Atoms(NamedTuple):
    values: Array  # sorted
    first: Array  # the first and last atoms that each row allows
    last: Array
    open_ends: tuple[bool, bool]  # whether an end atom stands for everything beyond it
    extents: Array  # 2 x atoms: the ends of each one's interval; an open one has no width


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
    wide = (left < right) & np.isfinite(left) & np.isfinite(right)
    extents = np.where(wide, [np.nextafter(left, -np.inf), right], values)
    return Atoms(values, first, last, open_ends, extents)
