"""Results as plain data: dicts, lists, numbers, text, NumPy arrays and the user's own labels.

A saved file names one thing in this package, `semiproj.results.restore`. Whatever changes here, every format
below must go on loading: raise FORMAT, and convert the older states in `migrated`.
"""

from __future__ import annotations

import importlib
import pickle
import sys
from dataclasses import fields, replace
from functools import reduce
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
import pandas as pd

from .design import Design
from .exceptions import InputError
from .observations import Observations, Recipe
from .specification import ExponentialSpecification, Outline, Specification, deferred_terms, specify
from .terms import NAMED, Terms
from .tilts import Weight

FORMAT = 1


def migrated(state: dict[str, Any]) -> dict[str, Any]:
    if state["format"] > FORMAT:
        raise InputError(f"These results were saved in format {state['format']} by a later semiproj. Upgrade it.")
    return state


class _Later:
    """A function of the user's, looked up by name when it is first needed."""

    def __init__(self, module: str, name: str) -> None:
        self.module, self.name, self.__name__ = module, name, name.rpartition(".")[2]

    @property
    def __wrapped__(self) -> Any:
        try:
            return reduce(getattr, self.name.split("."), importlib.import_module(self.module))
        except (ImportError, AttributeError):
            raise InputError(
                f"This needs the function {self.name!r} of the module {self.module!r}, which saved results hold "
                "only by name. Define or import it as it was, and call again."
            ) from None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.__wrapped__(*args, **kwargs)


def _pack(value: Any) -> tuple[Any, ...]:
    """The user's code by name, and anything else as it is."""
    if isinstance(value, ModuleType):
        return "module", value.__name__
    if isinstance(value, dict):
        return "dict", [(key, _pack(item)) for key, item in value.items()]
    if isinstance(value, _Later):
        return "function", value.module, value.name
    try:
        pickle.dumps(value)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise InputError(
            f"Cannot save these results: they use {value!r}, and a lambda or a local function cannot be stored. Define "
            "it with def at the top level, write the tilt as a formula, or call save(..., remove_data=True)."
        ) from error
    own = isinstance(value, FunctionType) and not hasattr(value, "__patsy_stateful_transform__")
    return ("function", value.__module__, value.__qualname__) if own else ("value", value)


def _unpack(packed: tuple[Any, ...]) -> Any:
    kind, *parts = packed
    if kind == "dict":
        return {key: _unpack(item) for key, item in parts[0]}
    if kind == "module":
        return sys.modules.get(parts[0]) or importlib.import_module(parts[0])
    return _Later(*parts) if kind == "function" else parts[0]


def _pack_column(column: pd.Series | pd.Index) -> dict[str, Any]:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return {"levels": column.dtype.categories.tolist(), "codes": np.asarray(column.array.codes)}
    return {"values": column.to_numpy() if isinstance(column.dtype, np.dtype) else column.to_numpy(object)}


def _unpack_column(packed: dict[str, Any]) -> pd.Series:
    if "codes" in packed:
        return pd.Series(pd.Categorical.from_codes(packed["codes"], packed["levels"]))
    return pd.Series(packed["values"]).infer_objects()


def unpack_outline(packed: dict[str, Any]) -> Outline:
    return replace(Outline(**packed), design=Design(**packed["design"]))


def pack_data(spec: Specification) -> dict[str, Any]:
    given, recipe, index = spec.observations, spec.observations.recipe, spec.observations.index
    packed: dict[str, Any] = {"y": given.y, "sample": given.sample, "freq": given.freq, "weight": given.weight}
    if index is not None:
        packed["index"] = [(name, _pack_column(index.get_level_values(j))) for j, name in enumerate(index.names)]
    if recipe is not None:
        columns = [(name, _pack_column(column)) for name, column in recipe.columns.items()]
        packed["recipe"] = {"columns": columns, "namespace": _pack(recipe.namespace), "length": recipe.length}
    if isinstance(spec, ExponentialSpecification):
        named = isinstance(spec.tilt, str) and spec.tilt in NAMED
        return packed | {
            "tilt": _pack(spec.tilt),
            "namespace": _pack(spec.namespace),
            "terms": None if named else spec.values,
        }
    return packed | {"weight_function": _pack({field.name: getattr(spec.tilt, field.name) for field in fields(Weight)})}


def unpack_data(packed: dict[str, Any], outline: Outline) -> Specification:
    index, recipe = None, None
    if "index" in packed:
        levels = [pd.Index(_unpack_column(column), name=name, tupleize_cols=False) for name, column in packed["index"]]
        index = levels[0] if len(levels) == 1 else pd.MultiIndex.from_arrays(levels)
    if "recipe" in packed and outline.formula:
        columns = {name: _unpack_column(column) for name, column in packed["recipe"]["columns"]}
        recipe = Recipe(outline.formula, columns, _unpack(packed["recipe"]["namespace"]), packed["recipe"]["length"])
    arrays = packed["y"], outline.responses, packed["sample"], outline.design, packed["freq"], packed["weight"]
    given = Observations(*arrays, index, outline.dropped, recipe)
    if "weight_function" in packed:
        return specify(given, Weight(**_unpack(packed["weight_function"])), {})
    tilt, namespace = _unpack(packed["tilt"]), _unpack(packed["namespace"])
    if packed["terms"] is None:
        return specify(given, tilt, namespace)
    terms = Terms.plain(outline.terms, deferred_terms(tilt, given, namespace))
    return ExponentialSpecification(given, tilt, namespace, (terms, packed["terms"]))
