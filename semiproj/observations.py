"""The rows of a model, validated: from arrays or from a formula, with one mask applied to every column."""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from . import formula as formulas
from .columns import Table, as_series, factorize, numbers, plain, some_rows
from .design import Design
from .exceptions import InputError, check_choice, listing
from .likelihood.problem import Array


@dataclass(frozen=True)
class Recipe:
    """What coded the design, kept so that new rows can be coded the same way."""

    formula: str
    columns: dict[Any, pd.Series]
    namespace: dict[str, Any]
    length: int

    @cached_property
    def coder(self) -> formulas.DesignCoder:
        return formulas.DesignCoder(self.formula, self.columns, self.namespace, self.length)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "coder"}  # patsy's objects do not pickle


@dataclass(frozen=True)
class Observations:
    y: Array  # responses x rows
    responses: list[str]
    sample: Array
    design: Design
    freq: Array | None
    weight: Array | None
    index: pd.Index | None  # of the rows in use; None for 0, 1, 2, ...
    dropped: int
    recipe: Recipe | None = None
    table: Table | None = field(default=None, repr=False)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"table": None}  # a worker has no use for the user's whole frame

    def take(self, rows: Array) -> Observations:
        """These rows, each counted once."""
        present, sample = np.unique(self.sample[rows], return_inverse=True)
        weight = None if self.weight is None else self.weight[rows]
        design = self.design.take(present)
        return replace(
            self, y=self.y[:, rows], sample=sample, design=design, freq=None, weight=weight, index=None, table=None
        )

    def clusters(self, groups: Any) -> Array:
        table = self.table or Table({"y": self.sample})
        column = table.used(table.aligned(groups, "groups"))
        if column.isna().any():
            raise InputError(f"The cluster is missing in {column.isna().sum():,} rows. Fill them in, or drop them.")
        return factorize(column)[0]

    def code(self, rows: Any) -> Array:
        """The design's rows for new data, given by column name or, after the array constructor, by position."""
        design = self.design
        if not hasattr(rows, "keys") and not hasattr(rows, "columns"):
            values = np.array(rows, object).reshape(-1, len(design.variables))
            rows = dict(zip(design.variables, values.T, strict=True))
        if isinstance(rows, Mapping | pd.Series):
            length = Table(rows).length
            rows = {name: value if np.ndim(value) else [value] * length for name, value in rows.items()}
        table = Table(rows)
        if absent := [
            name for name in (self.recipe.columns if self.recipe else design.variables) if name not in table.names
        ]:
            raise InputError(f"The new rows need a value for {listing(absent)}.")
        if self.recipe is not None:
            columns = {name: table[name] for name in self.recipe.columns}
            if any(column.isna().any() for column in columns.values()):
                raise InputError("The new rows have missing values. Fill them in, or drop them.")
            return self.recipe.coder({name: plain(column) for name, column in columns.items()}, table.length)
        if not design.contrasts:
            return np.column_stack([numbers(table[name], f"Column {name!r}") for name in design.columns])
        labels = table[design.variables[0]].tolist()
        positions = [design.position(label) for label in labels]
        if None in positions:
            raise InputError(design.no_such(labels[positions.index(None)]))
        return design.matrix[np.array(positions)]


def _select(
    table: Table, columns: dict[Any, Any], missing: str, freq_weights: Any, weights: Any
) -> tuple[Array | None, Array | None, int]:
    """Drop the rows that are incomplete or have no weight; return both weights and the count of incomplete rows."""
    check_choice("missing", missing, ("drop", "raise"))
    given = {"freq_weights": freq_weights, "weights": weights}
    given = {name: table.aligned(value, name) for name, value in given.items() if value is not None}
    dropped = table.drop_missing(columns | given, missing)
    for name, column in given.items():
        values = numbers(table.used(column), name)
        bad = (values < 0) | ((name == "freq_weights") & (values != values.round()))
        if bad.any():
            kind = "counts (sampling weights go in weights=)" if name == "freq_weights" else "zero or more"
            raise InputError(f"{name} must be {kind}, but are not in {some_rows(bad, values)}.")
        table.rows[table.rows] = values > 0
    if not table.rows.any():
        raise InputError(
            f"No rows are left of {table.length:,} ({dropped:,} had missing values). Check the data and subset."
        )
    freq, weight = (numbers(table.used(given[n]), n) if n in given else None for n in ("freq_weights", "weights"))
    return freq, None if weight is None else weight / np.average(weight, weights=freq), dropped


def _responses(columns: dict[str, Any]) -> Array:
    y = [numbers(column, f"The response {name!r}") for name, column in columns.items()]
    for name, column in zip(columns, y, strict=True):
        if column[0] == column[-1] and (column == column[0]).all():
            raise InputError(
                f"The response {name!r} is constant: all {len(column):,} rows hold {column[0]:g}. "
                "There is nothing to compare; check the column."
            )
    return y[0][None] if len(y) == 1 else np.array(y)


def _index(table: Table) -> pd.Index | None:
    if table.rows.all():
        return table.index
    return pd.Index(np.flatnonzero(table.rows)) if table.index is None else table.index[table.rows]


def _named_columns(values: Any, stem: str) -> dict[str, Any]:
    if hasattr(values, "columns"):
        table = Table(values)
        return {str(name): table[name] for name in table.names}
    if np.ndim(values) == 1:
        name = getattr(values, "name", None)
        return {str(name or stem): values if isinstance(values, np.ndarray) else as_series(values)}
    if np.ndim(values) != 2:
        raise InputError(f"The {stem} array must have one or two dimensions, not {np.ndim(values)}.")
    return {f"{stem}{j + 1}": column for j, column in enumerate(np.asarray(values).T)}


def from_arrays(endog: Any, exog: Any, missing: str, freq_weights: Any, weights: Any) -> Observations:
    endog, exog = (np.where(a.mask, None, a.data) if np.ma.is_masked(a) else a for a in (endog, exog))
    labelled = np.ndim(exog) == 1
    responses, covariates = _named_columns(endog, "y"), _named_columns(exog, "group" if labelled else "x")
    if len(endog) != len(exog):
        raise InputError(f"endog has {len(endog):,} rows and exog has {len(exog):,}; they must be equally long.")
    indexes = [part.index for part in (endog, exog) if isinstance(part, pd.Series | pd.DataFrame)]
    if len(indexes) == 2 and not indexes[0].equals(indexes[1]):
        raise InputError("endog and exog have different indexes. Align them, or pass arrays.")
    table = Table(responses | covariates, indexes[0] if indexes else None)
    gaps = responses | {f"{name} " if name in responses else name: column for name, column in covariates.items()}
    freq, weight, dropped = _select(table, gaps, missing, freq_weights, weights)
    y = _responses({name: table.used(column) for name, column in responses.items()})
    if labelled:
        ((name, groups),) = covariates.items()
        groups = table.used(groups)
        plain_already = isinstance(groups, np.ndarray) and groups.dtype.kind in "bif"
        design, sample = Design.of_labels(groups if plain_already else plain(as_series(groups)), name)
    else:
        columns = {
            name: numbers(table.used(column), f"The design's column {name!r}") for name, column in covariates.items()
        }
        varying = {name: column for name, column in columns.items() if np.ptp(column) > 0}
        if not varying:
            raise InputError("All rows of exog are the same, so there is only one sample. Add the grouping.")
        design, sample = Design.of_matrix(np.column_stack(list(varying.values())), list(varying))
    return Observations(y, list(responses), sample, design, freq, weight, _index(table), dropped, None, table)


def _response_name(code: str) -> str:
    quoted = re.fullmatch(r"Q\(('[^']*'|\"[^\"]*\")\)", code)
    return ast.literal_eval(quoted[1]) if quoted else code


def from_formula(
    formula: str, data: Any, namespace: dict[str, Any], subset: Any, missing: str, freq_weights: Any, weights: Any
) -> Observations:
    left, right = formulas.split(formula)
    table = Table(data)
    if subset is not None:
        table.select(subset)
    used, other = formulas.references(left + right, table.names)
    columns = {name: table[name] for name in used}
    namespace = {name: namespace[name] for name in other if name in namespace}
    for name, value in list(namespace.items()):  # the caller's own vectors count as columns
        if isinstance(value, np.ndarray | pd.Series | list) and np.shape(value) == (table.length,):
            columns[name] = table.aligned(namespace.pop(name), name)
    freq, weight, dropped = _select(table, columns, missing, freq_weights, weights)
    columns = {name: plain(table.used(column)) for name, column in columns.items()}
    length, known = int(np.count_nonzero(table.rows)), dict.fromkeys(table.names) | columns

    responses = {_response_name(code): formulas.Expression(code, known, namespace)(known) for code in left}
    for name, value in responses.items():
        if isinstance(value, tuple) or np.shape(value) != (length,):
            raise InputError(f"The response {name!r} must be one number for each of the {length:,} rows in use.")
    y = _responses(responses)
    coder = formulas.DesignCoder(formula, known, namespace, length)
    needed, other = formulas.references(right, known)
    recipe = Recipe(
        formula,
        {name: columns[name].copy() for name in needed},
        {name: value for name, value in namespace.items() if name in other},
        length,
    )
    vars(recipe)["coder"] = coder
    return Observations(
        y, list(responses), coder.sample, coder.design, freq, weight, _index(table), dropped, recipe, table
    )
