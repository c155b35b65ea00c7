"""Results as plain data: dicts, lists, numbers, text and NumPy arrays.

A saved file names one thing in this package, `restore`. Whatever changes here, every format must go
on loading: raise FORMAT, and convert the older states in `migrations`.
"""

import copyreg
import pickle
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from types import FunctionType
from typing import Any

import numpy as np
import pandas as pd

from . import migrations, results
from .data.coder import ArrayCoder, FormulaCoder
from .data.design import Design
from .data.model_data import ModelData
from .data.namespace import ImportName
from .exceptions import InputError
from .inference.parameters.coefficients import Coefficients
from .inference.parameters.hypothesis_test import HypothesisTest
from .likelihood.problem.sampling import Replicates, Sampling, Strata
from .model import DensityRatio
from .results import DensityRatioResults
from .results.options import FitOptions
from .tilts import Weight, bind
from .tilts.base import TiltLabels

FORMAT = 5
# The records that a file may hold, by the names that it knows them by.
RECORDS = {
    "array coder": ArrayCoder,
    "coefficients": Coefficients,
    "data": ModelData,
    "design": Design,
    "formula coder": FormulaCoder,
    "import": ImportName,
    "options": FitOptions,
    "replicates": Replicates,
    "sampling": Sampling,
    "strata": Strata,
    "test": HypothesisTest,
    "tilt labels": TiltLabels,
    "weight": Weight,
}
RECORD_NAMES = {kind: name for name, kind in RECORDS.items()}


def _pack_column(column: pd.Series | pd.Index) -> Any:
    if isinstance(column.dtype, pd.CategoricalDtype):
        categories = column.dtype.categories.tolist()
        return {
            "codes": np.asarray(column.array.codes),
            "categories": categories,
            "ordered": column.dtype.ordered,
        }
    if isinstance(column.dtype, np.dtype) and column.dtype != object:
        return column.to_numpy()
    return column.to_numpy(object, na_value=None).tolist()


def _unpack_column(packed: Any) -> pd.Series:
    return pd.Series(pd.Categorical.from_codes(**packed) if isinstance(packed, dict) else packed)


def _pack_foreign(value: Any) -> tuple[str, Any]:
    """The user's code by name, and any other object of theirs as it is."""
    try:
        pickle.dumps(value)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise InputError(
            f"Cannot save these results: they use {value!r}, and a lambda or a local function "
            "cannot be stored. Define it with def at the top level, write the tilt as a formula, "
            "or call save(..., remove_data=True)."
        ) from error
    if isinstance(value, FunctionType):
        return pack(ImportName(value.__module__, value.__qualname__))
    return "object", value


def pack(value: Any) -> Any:
    """Scalars, lists and numeric arrays stay as they are. All else becomes (kind, contents)."""
    if value is None or isinstance(value, str | int | float | np.generic):
        return value
    if isinstance(value, np.ndarray) and value.dtype != object:
        return value
    if isinstance(value, list):
        return [pack(item) for item in value]
    if isinstance(value, tuple):
        return "tuple", pack(list(value))
    if isinstance(value, dict):
        return "dict", [[pack(key), pack(item)] for key, item in value.items()]
    if is_dataclass(value) and type(value) in RECORD_NAMES:
        contents = {field.name: getattr(value, field.name) for field in fields(value)}
        contents.pop("frame", None)  # the user's whole table
        return RECORD_NAMES[type(value)], pack(contents)
    if isinstance(value, pd.Series):
        return "series", pack([_pack_column(value), value.index])
    if isinstance(value, pd.RangeIndex):
        return "range", pack([value.start, value.stop, value.step, value.name])
    if isinstance(value, pd.Index):
        levels = [_pack_column(value.get_level_values(j)) for j in range(value.nlevels)]
        return "index", pack([levels, list(value.names)])
    if isinstance(value, pd.Timestamp):
        return "timestamp", [value.isoformat(), value.tz and str(value.tz)]
    if isinstance(value, pd.Timedelta):
        return "timedelta", [value.isoformat()]
    if isinstance(value, pd.Period):
        return "period", [value.ordinal, value.freqstr]
    if isinstance(value, pd.Interval):
        return "interval", pack([value.left, value.right, value.closed])
    return _pack_foreign(value)


def _index(levels: list[Any], names: list[Any]) -> pd.Index:
    columns = [_unpack_column(level) for level in levels]
    if len(columns) > 1:
        return pd.MultiIndex.from_arrays(columns, names=names)
    return pd.Index(columns[0], name=names[0], tupleize_cols=False)


BUILDERS = {
    "tuple": lambda *items: items,
    "dict": lambda *pairs: dict(pairs),
    "series": lambda column, index: _unpack_column(column).set_axis(index),
    "range": lambda start, stop, step, name: pd.RangeIndex(start, stop, step, name=name),
    "index": _index,
    "timestamp": lambda text, zone: pd.Timestamp(text, tz=zone),
    "timedelta": pd.Timedelta,
    "period": lambda ordinal, freq: pd.Period(ordinal=ordinal, freq=freq),
    "interval": pd.Interval,
}


def unpack(packed: Any, records: Mapping[str, Callable[..., Any]]) -> Any:
    """`records` builds each kind of record from its fields."""
    if isinstance(packed, list):
        return [unpack(item, records) for item in packed]
    if not isinstance(packed, tuple):
        return packed
    kind, contents = packed
    if kind == "object":
        return contents
    if kind in records:
        return records[kind](**unpack(contents, records))
    return BUILDERS[kind](*unpack(contents, records))


def _reduce(fitted: DensityRatioResults) -> tuple[Any, ...]:
    tilt = fitted._tilt
    contents = {
        "data": tilt.data,
        "tilt": tilt.arguments(),
        "labels": tilt.labels,
        "options": fitted._options,
        "figures": fitted._figures(),
        "use_t": fitted.use_t,
    }
    return restore, ({"format": FORMAT, "contents": pack(contents)},)


def restore(state: dict[str, Any]) -> DensityRatioResults:
    """Every saved file calls this function by name, so it must stay where it is."""
    if state["format"] > FORMAT:
        raise InputError(
            f"These results were saved in format {state['format']} by a later semiproj. Upgrade it."
        )
    if state["format"] == 1:
        contents = migrations.from_format_1(state)
    else:
        older = {"options": migrations.options_before_format_5} if state["format"] < 5 else {}
        contents = unpack(state["contents"], {**RECORDS, **older})
    if state["format"] == 2:
        contents = migrations.from_format_2(contents)
    if state["format"] == 3:
        contents = migrations.from_format_3(contents)
    tilt = bind(data=contents["data"], **contents["tilt"])
    vars(tilt)["labels"] = contents["labels"]
    model = DensityRatio.__new__(DensityRatio)
    model._adopt(tilt)
    fitted = DensityRatioResults(model, tilt, contents["options"], **contents["figures"])
    fitted.use_t = contents["use_t"]
    return fitted


def register() -> None:
    """Make results pickle as plain data. Doing so from here keeps imports going one way."""
    copyreg.pickle(DensityRatioResults, _reduce)
    vars(results)["restore"] = restore  # where files of format 1 look for it
