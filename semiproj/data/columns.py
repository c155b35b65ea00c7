"""One column, as people save it, turned into numbers or labels. No argument is modified."""

import contextlib
import re
import warnings
from collections.abc import Sequence
from decimal import Decimal, InvalidOperation
from typing import Any

import numpy as np
import pandas as pd

from ..blocks import Array
from ..exceptions import InputError, listing

WIDEST = {"b": bool, "i": np.int64, "u": np.int64, "f": np.float64}
DECIMALS = 6  # the most that are restored, in values of at most as many digits before the point
OFF_GRID = 1e-8  # the share of the last decimal's unit that is put down to binary error
# A number as it is typed or exported: 1.5, "1,5", "1 200", "<0.5", "12%", "$3".
NUMERAL = re.compile(r"\s*[<>≤≥=$€£]*\s*[-+−]?(\d[\d\s.,']*|[.,]\d+)([eE][-+]?\d+)?\s*%?\s*")


def as_series(values: Any) -> pd.Series:
    """From pandas, polars, NumPy or a list."""
    if isinstance(values, pd.Series):
        return values
    if type(getattr(values, "dtype", None)).__name__ == "Enum":  # polars' ordered categorical
        order = values.dtype.categories.to_list()
        return pd.Series(pd.Categorical(values.to_list(), order, ordered=True))
    if hasattr(values, "to_numpy") and not isinstance(values, pd.Index):
        values = values.to_numpy()
    return pd.Series(values, copy=False)


def plain(column: pd.Series) -> pd.Series:
    """With NumPy's widest dtypes in place of nullable, Arrow and narrow ones. A gap becomes NaN."""
    if column.dtype == object:
        column = column.infer_objects()
    if column.dtype.kind == "O" and pd.api.types.infer_dtype(column) == "decimal":
        column = column.astype(float)
    widest = WIDEST.get(column.dtype.kind)
    if widest is None or column.dtype == widest:
        return column
    if column.hasnans or widest is np.float64:
        return pd.Series(as_floats(column, ""), column.index, name=column.name)
    return column.astype(widest)


def with_unknowns(column: pd.Series) -> pd.Series:
    """With pandas' NA in its gaps. Unlike NaN, that is neither equal nor unequal to a value."""
    if not column.hasnans:
        return column
    if isinstance(column.dtype, pd.CategoricalDtype) and not column.dtype.ordered:
        column = column.astype(object)
    return column.convert_dtypes()


def _widened(values: Array, dtype: Any) -> Array:
    """Single precision holds 3.7 as 3.70000005. If all values are such decimals, restore them."""
    if dtype.kind == "f" and dtype.itemsize < 8:
        narrow = values.astype(f"f{dtype.itemsize}")
        for decimals in range(8):  # single precision has about seven digits
            rounded = values.round(decimals)
            if np.array_equal(rounded.astype(narrow.dtype), narrow, equal_nan=True):
                return rounded
    return values


def some_rows(bad: Array, values: Any) -> str:
    """'3 rows, such as -1.0'."""
    count = int(bad.sum())
    example = np.asarray(values)[bad][:1].tolist()[0]
    noun = "row" if count == 1 else "rows"
    return f"{count:,} {noun}, such as {example!r}"


def numbers(values: Any, what: str) -> Array:
    """A new array of finite floats, or an error that shows the offender."""
    if isinstance(values, np.ndarray) and values.dtype.kind in "biuf":
        result = _widened(values.astype(float), values.dtype)
    else:
        result = as_floats(as_series(values), what)
    if not np.isfinite(result).all():
        raise InputError(
            f"{what} is infinite or undefined in {some_rows(~np.isfinite(result), result)}. "
            "Correct or drop those rows; a log of zero or of a negative number is a common cause."
        )
    return result


def as_floats(column: pd.Series, what: str) -> Array:
    """A new array, with NaN for each gap."""
    if column.dtype.kind in "biuf":
        return _widened(column.to_numpy(float, na_value=np.nan, copy=True), column.dtype)
    if column.dtype.kind in "mMc":
        raise InputError(
            f"{what} holds values of type {column.dtype}, such as {str(column.iloc[0])!r}. Convert "
            "it to real numbers; for dates, (dates - dates.min()).dt.total_seconds() does."
        )
    source = column.astype(object)
    result = pd.to_numeric(source, errors="coerce").to_numpy(float, na_value=np.nan, copy=True)
    text = np.isnan(result) & column.notna().to_numpy()
    if text.any():
        raise InputError(
            f"{what} holds text in {some_rows(text, source)}. Convert it with pd.to_numeric, or "
            "read the file with decimal= or na_values=. For values below a limit, see Surv."
        )
    return result


def refuse_numerals(column: pd.Series, name: Any) -> None:
    """Refuse a column of text that is mostly numbers, where a number is expected."""
    if column.dtype.kind not in "OU" or isinstance(column.dtype, pd.CategoricalDtype):
        return
    distinct = column.dropna().unique()
    texts = [value for value in distinct if isinstance(value, str)]
    numerals = len(distinct) - len(texts) + sum(bool(NUMERAL.fullmatch(text)) for text in texts)
    if texts and 2 * numerals > len(distinct):
        as_floats(column, f"The column {name!r}")  # which shows any value that is no number
        raise InputError(
            f"The column {name!r} holds numbers as text, such as {texts[0]!r}. Convert it with "
            f"pd.to_numeric, or write C({name}) if they are labels."
        )


def restore_decimals(values: Array) -> Array:
    """Undo the binary error in sums of rounded values, so that 0.3 - 0.2 ties with 0.2 - 0.1."""
    probe = values[:: len(values) // 64 + 1]  # a few values rule out most grids cheaply
    if not np.abs(probe).max() < 10**DECIMALS:
        return values
    digits = np.arange(DECIMALS + 1)
    steps = probe * 10.0 ** digits[:, None]
    on_grid = (np.abs(steps - steps.round()) < OFF_GRID).all(1)
    for decimals in digits[on_grid]:
        rounded = values.round(decimals) + 0.0  # the sum turns -0.0 into 0.0
        if (np.abs(values - rounded) < OFF_GRID * 10.0**-decimals).all():
            spread_survives = np.count_nonzero(rounded) > np.count_nonzero(values) / 2
            return rounded if spread_survives and np.ptp(rounded) else values
    return values


def factorize(values: Any) -> tuple[Array, Any]:
    """Codes, and the levels that occur: in a categorical's own order, or else sorted.

    Small integers are their own codes, which need no sort and no copy.
    """
    dtype = values.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        codes = np.asarray(values.array.codes, np.intp)
        levels = dtype.categories
    elif dtype == np.float64:
        levels, codes = np.unique(np.asarray(values), return_inverse=True)
        return codes, levels
    elif dtype == np.int64 and 0 <= values.min() <= (most := values.max()) < len(values):
        codes = np.asarray(values)
        levels = np.arange(most + 1)
    else:
        codes, levels = pd.factorize(values, sort=True)
    used = np.bincount(codes, minlength=len(levels)) > 0
    if used.all():
        return codes, levels
    return (used.cumsum() - 1)[codes], levels[used]


def labels(values: Any, name: str) -> tuple[Array, list[Any]]:
    """`factorize` for a grouping, which must not spell one label in two ways."""
    codes, index = factorize(values)
    levels = index.tolist()
    if not any(isinstance(level, str) for level in levels):
        return codes, levels
    texts = [str(int(x) if isinstance(x, float) and x.is_integer() else x) for x in levels]
    if twins := _first_twins(levels, ["".join(text.split()) for text in texts]):
        raise InputError(
            f"{name!r} has the labels {listing(twins)}, which differ only in white space or in "
            "type. Make them one, with .astype(str).str.strip(), or give them distinct names."
        )
    if codes_for_missing := [level for level in levels if str(level).strip() in ("", ".")]:
        raise InputError(
            f"{name!r} has the label {listing(codes_for_missing)}, which looks like a missing "
            "value. Set it to NaN, or give it a name."
        )
    if twins := _first_twins(levels, [text.casefold() for text in texts]):
        message = f"{name!r} has the labels {listing(twins)}, which differ only in case."
        warnings.warn(f"{message} They are kept apart.", stacklevel=2)
    return codes, levels


def spelling(label: Any) -> Any:
    """What a label is but for its type, case, white space and padding: 3, 3.0 and "003" agree."""
    text = "".join(str(label).split()).casefold().removesuffix("00:00:00")
    with contextlib.suppress(InvalidOperation):
        if Decimal(text).is_finite():
            return Decimal(text)
    return text


def _first_twins(levels: list[Any], keys: list[str]) -> list[Any]:
    """The first two levels that share a key, if any do."""
    seen: dict[str, Any] = {}
    for level, key in zip(levels, keys, strict=True):
        if key in seen:
            return [seen[key], level]
        seen[key] = level
    return []


def distinct_rows(columns: Sequence[Any]) -> tuple[Array, Array]:
    """Number the distinct rows in sorted order, and give a representative row for each."""
    joint = factorize(columns[0])[0]
    for column in columns[1:]:
        if joint.max() + 1 == len(joint):  # all rows are distinct already
            break
        codes = factorize(column)[0]
        joint = factorize(joint * (codes.max() + 1) + codes)[0]
    representative = np.empty(joint.max() + 1, np.intp)
    representative[joint] = np.arange(len(joint))
    return joint, representative
