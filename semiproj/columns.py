"""The user's columns, of whatever dtype, as plain ones. Nothing here changes its argument."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np
import pandas as pd

from .exceptions import InputError, listing
from .likelihood.problem import Array


def as_series(values: Any) -> pd.Series:
    """A column of pandas, polars, NumPy or a list, indexed by position."""
    if isinstance(values, pd.Series):
        return values.reset_index(drop=True)
    if hasattr(values, "to_numpy") and not isinstance(values, pd.Index):
        values = values.to_numpy()
    return pd.Series(values, copy=False)


def plain(column: pd.Series) -> pd.Series:
    """A column without missing values, with NumPy's widest dtypes in place of nullable, Arrow and narrow ones."""
    if column.dtype == object:
        column = column.infer_objects()
    wide = {"b": bool, "i": np.int64, "u": np.int64, "f": np.float64}.get(column.dtype.kind)
    return column if wide is None else column.astype(wide)


def some_rows(bad: Array, values: Any) -> str:
    """'3 rows, such as -1.0'."""
    count, example = int(bad.sum()), np.asarray(values)[bad][:1].tolist()[0]
    return f"{count:,} row{'s' * (count != 1)}, such as {example!r}"


def numbers(values: Any, what: str) -> Array:
    """A new array of finite floats, or an error that shows the offender."""
    if isinstance(values, np.ndarray) and values.dtype.kind in "biuf":
        result = values.astype(float)
    else:
        column = as_series(values)
        if column.dtype.kind in "mMc":
            raise InputError(
                f"{what} holds values of type {column.dtype}, such as {str(column.iloc[0])!r}. Convert it to real "
                "numbers; for dates, (dates - dates.min()).dt.total_seconds() does."
            )
        source = column if column.dtype.kind in "biuf" else column.astype(object)
        result = pd.to_numeric(source, errors="coerce").to_numpy(float, na_value=np.nan, copy=True)
        if (text := np.isnan(result) & column.notna().to_numpy()).any():
            raise InputError(
                f"{what} holds text in {some_rows(text, source)}. Convert it with pd.to_numeric, "
                "or read the file with decimal= or na_values=."
            )
    if not np.isfinite(result).all():
        raise InputError(
            f"{what} is infinite or undefined in {some_rows(~np.isfinite(result), result)}. "
            "Correct or drop those rows; a log of zero or of a negative number is a common cause."
        )
    return result


def factorize(values: Any) -> tuple[Array, list[Any]]:
    """Codes, and the levels that occur: in a categorical's own order, or else sorted."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        codes, levels = np.asarray(values.array.codes, np.intp), values.dtype.categories
    elif isinstance(values.dtype, np.dtype) and values.dtype.kind == "i" and 0 <= values.min() <= values.max() < 4096:
        codes, levels = np.array(values, np.intp), np.arange(int(values.max()) + 1)
    else:
        codes, levels = pd.factorize(values, sort=True)
    if codes.min() < 0:
        raise InputError(f"A grouping is missing in {(codes < 0).sum():,} rows. Give them a level, or drop them.")
    used = np.bincount(codes, minlength=len(levels)) > 0
    return (codes, levels.tolist()) if used.all() else ((used.cumsum() - 1)[codes], levels[used].tolist())


def combine(codes: list[Array]) -> tuple[Array, Array]:
    """Number the distinct combinations of codes in sorted order, and give a row that has each."""
    joint = codes[0]
    for code in codes[1:]:
        joint = factorize(joint * (code.max() + 1) + code)[0]
    witness = np.empty(joint.max() + 1, np.intp)
    witness[joint] = np.arange(len(joint))
    return joint, witness


class Table:
    """A data frame or a mapping of columns, and the rows of it that are in use."""

    def __init__(self, data: Any, index: pd.Index | None = None) -> None:
        if hasattr(data, "columns"):
            self.names, self.length = list(data.columns), len(data)
        elif hasattr(data, "keys"):
            self.names = list(data.keys())
            self.length = max((len(data[name]) for name in self.names if np.ndim(data[name])), default=1)
        else:
            raise InputError(f"data must be a data frame or a dict of columns, not {type(data).__name__}.")
        self.data, self.rows = copy.copy(data), np.ones(self.length, bool)
        self.index = data.index if isinstance(data, pd.DataFrame) else index

    def __getitem__(self, name: Any) -> pd.Series:
        if self.names.count(name) != 1:
            count = "Several columns are" if name in self.names else "No column is"
            raise InputError(f"{count} named {name!r}. The columns are {listing(self.names)}.")
        column = as_series(self.data[name])
        if len(column) != self.length:
            raise InputError(f"Column {name!r} has {len(column):,} rows where another has {self.length:,}.")
        return column

    def aligned(self, values: Any, what: str) -> pd.Series:
        """A column given by name or by value, with one entry for each row of the data."""
        if isinstance(values, str):
            return self[values]
        if isinstance(values, pd.Series) and self.index is not None and not values.index.equals(self.index):
            if not (values.index.is_unique and self.index[self.rows].isin(values.index).all()):
                raise InputError(f"The index of {what} does not match the data's. Give a column name or an array.")
            values = values.reindex(self.index)
        if np.ndim(values) == 1 and len(values) == self.length:
            return as_series(values)
        if np.ndim(values) == 1 and len(values) == self.rows.sum():
            return as_series(values).set_axis(np.flatnonzero(self.rows)).reindex(range(self.length))
        raise InputError(
            f"{what} must be a column name or hold one value for each of the {self.length:,} rows; "
            f"its shape is {np.shape(values)}."
        )

    def select(self, subset: Any) -> None:
        """Keep a boolean mask, or a list of index labels."""
        given = as_series(subset) if np.ndim(subset) == 1 else None
        if given is not None and pd.api.types.infer_dtype(given) == "boolean":
            self.rows = self.aligned(subset, "subset").astype("boolean").to_numpy(bool, na_value=False, copy=True)
            return
        index = pd.RangeIndex(self.length) if self.index is None else self.index
        if given is None or not given.isin(index).all() or (len(given) == self.length > 2 and given.isin([0, 1]).all()):
            raise InputError("subset must be a boolean mask, such as data.x > 0, or labels from the data's index.")
        self.rows = np.array(index.isin(given))

    def drop_missing(self, columns: dict[Any, Any], missing: str) -> int:
        """Stop using the rows in which any of the columns is missing, and count them."""
        before = np.count_nonzero(self.rows)
        for name, column in columns.items():
            gaps = np.asarray(pd.isna(column)) & self.rows
            if gaps.any() and missing == "raise":
                raise InputError(
                    f"{name!r} is missing in {gaps.sum():,} rows, the first at position {gaps.argmax()}. "
                    "Fill them in, or pass missing='drop'."
                )
            self.rows &= ~gaps
        return int(before - np.count_nonzero(self.rows))

    def used(self, column: Any) -> Any:
        if self.rows.all():
            return column
        kept = column[self.rows]
        return kept.reset_index(drop=True) if isinstance(kept, pd.Series | pd.DataFrame) else kept
