"""The user's table, and the one selection of its rows that every column and weight follows."""

import copy
from typing import Any

import numpy as np
import pandas as pd

from ..blocks import Array
from ..exceptions import InputError, listing
from .columns import as_series


class Frame:
    """A data frame or a mapping of columns.

    `subset` selects rows before the formula is evaluated, and `kept` marks those of them that the
    model then uses.
    """

    def __init__(self, data: Any, index: pd.Index | None = None, subset: Any = None) -> None:
        if hasattr(data, "columns"):
            self.names = list(data.columns)
            self.length = len(data)
        elif hasattr(data, "keys"):
            self.names = list(data.keys())
            if index is None:
                data, index = _on_one_index(data)
            lengths = [len(data[name]) for name in self.names if np.ndim(data[name])]
            self.length = max(lengths, default=1)
        else:
            raise InputError(
                f"data must be a data frame or a dict of columns, not {type(data).__name__}."
            )
        self.data = copy.copy(data)
        self._own_index = data.index if isinstance(data, pd.DataFrame) else index
        self.index = pd.RangeIndex(self.length) if self._own_index is None else self._own_index
        self._selected: Array | None = None
        self.kept = np.ones(self.length, bool)
        if subset is not None:
            self._selected = self._positions(subset)
            self.index = self.index[self._selected]
            self.kept = np.ones(len(self.index), bool)

    def _positions(self, subset: Any) -> Array:
        """From a boolean mask, or from index labels, which may repeat."""
        given = as_series(subset) if np.ndim(subset) == 1 else None
        if given is not None and pd.api.types.infer_dtype(given) == "boolean":
            mask = self.aligned(subset, "subset").astype("boolean")
            return np.flatnonzero(mask.to_numpy(bool, na_value=False))
        if given is not None and given.isin(self.index).all():
            mask_of_numbers = len(given) == self.length > 2 and given.isin([0, 1]).all()
            if not mask_of_numbers:
                return self.index.get_indexer_for(given)
        raise InputError(
            "subset must be a boolean mask, such as data.x > 0, or labels from the data's index."
        )

    def mask_of(self, selected: Array) -> Array:
        """From a mask of the selected rows, to one of the whole table's."""
        if self._selected is None:
            return selected
        return np.isin(np.arange(self.length), self._selected[selected])

    def whole(self) -> tuple[Frame, Array]:
        """The table as it was before `subset`, and the positions in it of the rows in use."""
        in_use = np.flatnonzero(self.kept) if self._selected is None else self._selected[self.kept]
        return Frame(self.data, self._own_index), in_use

    def _select(self, column: pd.Series) -> pd.Series:
        selected = column if self._selected is None else column.iloc[self._selected]
        return selected if selected.index is self.index else selected.set_axis(self.index)

    def __getitem__(self, name: Any) -> pd.Series:
        if self.names.count(name) != 1:
            count = "Several columns are" if name in self.names else "No column is"
            raise InputError(f"{count} named {name!r}. The columns are {listing(self.names)}.")
        values = self.data[name]
        column = as_series(values if np.ndim(values) else [values] * self.length)
        if len(column) != self.length:
            raise InputError(
                f"Column {name!r} has {len(column):,} rows where another has {self.length:,}."
            )
        return self._select(column)

    def aligned(self, values: Any, what: str) -> pd.Series:
        """A column given by name, by index or by position, with one entry for each selected row."""
        if isinstance(values, str):
            return self[values]
        by_index = isinstance(values, pd.Series) and self._own_index is not None
        if by_index and not values.index.equals(self._own_index):
            if values.index.equals(self.index):
                return values
            if not (values.index.is_unique and self.index[self.kept].isin(values.index).all()):
                raise InputError(
                    f"The index of {what} does not match the data's. "
                    "Give a column name or an array."
                )
            return values.reindex(self.index)
        length = len(values) if np.ndim(values) == 1 else -1
        if length == self.length:
            return self._select(as_series(values))
        for rows in (np.arange(len(self.index)), np.flatnonzero(self.kept)):
            if length == len(rows):
                column = as_series(values).set_axis(rows).reindex(range(len(self.index)))
                return column.set_axis(self.index)
        raise InputError(
            f"{what} must be a column name or hold one value for each of the {self.length:,} rows; "
            f"its shape is {np.shape(values)}."
        )

    def drop_missing(self, gaps: dict[Any, Array], missing: str) -> int:
        """Stop using the rows in which anything is missing, and count them."""
        before = np.count_nonzero(self.kept)
        for name, mask in gaps.items():
            if not mask.any():
                continue
            if missing == "raise":
                raise InputError(
                    f"{name!r} is missing in {mask.sum():,} rows, the first at position "
                    f"{mask.argmax()}. Fill them in, or pass missing='drop'."
                )
            self.kept = self.kept & ~mask
        return int(before - np.count_nonzero(self.kept))


def _on_one_index(columns: Any) -> tuple[Any, pd.Index | None]:
    """A mapping with all its Series in the first one's order, and that one's index."""
    series = {name: each for name, each in columns.items() if isinstance(each, pd.Series)}
    if not series:
        return columns, None
    first = next(iter(series))
    index = series[first].index
    aligned = dict(columns)
    for name, column in series.items():
        if column.index.equals(index):
            continue
        if not (column.index.is_unique and column.index.sort_values().equals(index.sort_values())):
            raise InputError(
                f"The indexes of {first!r} and {name!r} do not match. Join them in a data frame, "
                "or pass arrays to match them by position."
            )
        aligned[name] = column.reindex(index)
    return aligned, index


def kept_rows(values: Any, kept: Array) -> Any:
    """Those rows, without a copy if they are all."""
    return values if kept.all() else values[kept]
