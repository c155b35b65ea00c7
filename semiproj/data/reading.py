"""The two ways in: `ModelData` from arrays, or from a formula and a frame."""

import ast
import re
from typing import Any

import numpy as np
import pandas as pd

from ..blocks import Array
from ..exceptions import InputError, check_choice, listing
from . import columns as cols
from .coder import ArrayCoder, Coder, FormulaCoder
from .design import MAX_PARAMS, Design, check_size
from .expression import Expression, Reading
from .formula import QUOTING, R_SPELLINGS, factor_codes, parse_model, site_terms
from .frame import Frame, kept_rows
from .model_data import ModelData
from .namespace import Namespace
from .surv import Surv, turnbull_atoms


def _weight_columns(frame: Frame, freq_weights: Any, weights: Any) -> dict[str, Array]:
    """Those that are given, with NaN for a gap."""
    given = {"freq_weights": freq_weights, "weights": weights}
    found = {}
    for name, values in given.items():
        if values is None:
            continue
        found[name] = column = cols.as_floats(frame.aligned(values, name), name)
        bad = (column < 0) | np.isinf(column)
        kind = "zero or more"
        if name == "freq_weights":
            bad |= np.abs(column - column.round()) > 0
            kind = "counts (sampling weights go in weights=)"
        if bad.any():
            raise InputError(
                f"{name} must be {kind}, but are not in {cols.some_rows(bad, column)}."
            )
    return found


def _select(frame: Frame, gaps: dict[Any, Array], weights: dict[str, Array], missing: str) -> int:
    """Leave out the rows that are incomplete or have no weight, and count the incomplete ones."""
    check_choice("missing", missing, ("drop", "raise"))
    dropped = frame.drop_missing(gaps | {n: np.isnan(w) for n, w in weights.items()}, missing)
    for column in weights.values():
        frame.kept = frame.kept & (column > 0)
    if not frame.kept.any():
        raise InputError(
            f"No rows are left of {frame.length:,} ({dropped:,} had missing values). "
            "Check the data and subset."
        )
    return dropped


def _ordered_categories(column: Any) -> list[Any] | None:
    """Those to be scored 1, 2, ... Increasing numbers are their own scores, and give None."""
    dtype = getattr(column, "dtype", None)
    if isinstance(dtype, pd.CategoricalDtype) and dtype.ordered:
        labels = dtype.categories
        are_values = labels.dtype.kind in "biuf" and labels.is_monotonic_increasing
        return None if are_values else labels.tolist()
    return None


def _response(column: Any, name: str) -> Array:
    if np.ndim(column) != 1:
        raise InputError(f"The response {name!r} must be one number for each row.")
    if _ordered_categories(column):
        column = column.cat.codes + 1
    y = cols.restore_decimals(cols.numbers(column, f"The response {name!r}"))
    if y[0] == y[-1] and (y == y[0]).all():
        raise InputError(
            f"The response {name!r} is constant: all {len(y):,} rows hold {y[0]:g}. "
            "There is nothing to compare; check the column."
        )
    return y


def _censored_counts(bounds: Array, entry: Array | None, freq: Array | None) -> dict[str, int]:
    """Of each kind that occurs."""
    open_below, open_above = np.isinf(bounds)
    for rows, absent in (open_below, "detected values"), (open_above, "events"):
        if rows.all():
            raise InputError(
                f"The data have no {absent}: all rows are censored. Check the coding of the events."
            )
    between = (bounds[0] < bounds[1]) & ~open_below & ~open_above
    kinds = {"right": open_above, "left": open_below, "interval": between}
    if entry is not None:
        kinds["entered late"] = entry >= bounds[1].min()
    counts = {kind: rows.sum() if freq is None else rows @ freq for kind, rows in kinds.items()}
    return {kind: int(count) for kind, count in counts.items() if count}


def _assemble(
    formula: str | None,
    frame: Frame,
    responses: dict[str, Any],
    weights: dict[str, Array],
    dropped: int,
    coded: tuple[Design, Array, Coder],
) -> ModelData:
    """Keep the rows in use of the responses and weights. `coded` has only those rows already."""
    design, sample, coder = coded
    kept = frame.kept
    freq = kept_rows(weights["freq_weights"], kept) if "freq_weights" in weights else None
    weight = kept_rows(weights["weights"], kept) if "weights" in weights else None
    if weight is not None:
        weight = weight / np.average(weight, weights=freq)
    sizes = np.bincount(sample, freq).astype(float)
    if design.saturated and sizes.sum() == len(design) > 2:
        raise InputError(
            "Every row is a sample of its own. Is the grouping an ID column? Choose a coarser one."
        )

    bounds = entry = None
    censored = {}
    columns = list(responses.values())
    if any(isinstance(column, Surv) for column in columns):
        if len(columns) > 1:
            raise InputError("A censored response must be the only one. Fit them one at a time.")
        bounds = columns[0].bounds[:, kept]
        responses = {columns[0].name: columns[0]}
        entry = None if columns[0].entry is None else columns[0].entry[kept]
        censored = _censored_counts(bounds, entry, freq)
        atoms = turnbull_atoms(bounds)
        y = atoms.values[atoms.last][None]
    else:
        rows = [_response(kept_rows(column, kept), name) for name, column in responses.items()]
        y = rows[0][None] if len(rows) == 1 else np.array(rows)

    categories = {name: _ordered_categories(column) for name, column in responses.items()}
    return ModelData(
        formula,
        list(responses),
        design,
        sizes,
        dropped,
        weighting=[{"freq_weights": "frequency", "weights": "sampling"}[name] for name in weights],
        categories={name: levels for name, levels in categories.items() if levels},
        censored=censored,
        y=y,
        sample=sample,
        freq=freq,
        weight=weight,
        bounds=bounds if censored else None,
        entry=entry if "entered late" in censored else None,
        index=kept_rows(frame.index, kept),
        coder=coder,
        frame=frame,
    )


def _named_columns(values: Any, stem: str) -> dict[str, Any]:
    """The columns of endog or exog. Those without a name are called `stem`, or stem1, stem2, ..."""
    if isinstance(values, Surv):
        return {values.name: values}
    if np.ma.is_masked(values):
        values = np.where(values.mask, None, values.data)
    if hasattr(values, "columns"):
        frame = Frame(values)
        return {str(name): frame[name] for name in frame.names}
    if np.ndim(values) == 1:
        name = str(getattr(values, "name", None) or stem)
        if isinstance(values, np.ndarray):
            return {name: np.asarray(values)}
        return {name: cols.as_series(values)}
    if np.ndim(values) != 2:
        raise InputError(
            f"The {stem} array must have one or two dimensions, not {np.ndim(values)}."
        )
    return {f"{stem}{j + 1}": column for j, column in enumerate(np.asarray(values).T)}


def _gaps(column: Any) -> Array:
    return np.isnan(column.bounds[0]) if isinstance(column, Surv) else np.asarray(pd.isna(column))


def _array_design(columns: dict[str, Any], labelled: bool) -> tuple[Design, Array]:
    if labelled:
        ((name, groups),) = columns.items()
        if not (isinstance(groups, np.ndarray) and groups.dtype.kind in "bif"):
            groups = cols.plain(cols.as_series(groups))
        return Design.of_labels(groups, name)
    columns = {n: cols.numbers(c, f"The design's column {n!r}") for n, c in columns.items()}
    varying = {name: column for name, column in columns.items() if np.ptp(column) > 0}
    if not varying:
        raise InputError(
            "All rows of exog are the same, so there is only one sample. Add the grouping."
        )
    return Design.of_columns(varying)


def from_arrays(endog: Any, exog: Any, missing: str, freq_weights: Any, weights: Any) -> ModelData:
    """A one-dimensional `exog` holds labels, and any other a design."""
    labelled = np.ndim(exog) == 1
    responses = _named_columns(endog, "y")
    covariates = _named_columns(exog, "group" if labelled else "x")
    if len(endog) != len(exog):
        raise InputError(
            f"endog has {len(endog):,} rows and exog has {len(exog):,}; they must be equally long."
        )
    candidates = [getattr(part, "index", None) for part in (endog, exog)]
    indexes: list[pd.Index] = [index for index in candidates if isinstance(index, pd.Index)]
    if len(indexes) == 2 and not indexes[0].equals(indexes[1]):
        raise InputError("endog and exog have different indexes. Align them, or pass arrays.")
    uncensored = {name: c for name, c in responses.items() if not isinstance(c, Surv)}
    frame = Frame(uncensored | covariates, indexes[0] if indexes else None)

    gaps = {name: _gaps(column) for name, column in responses.items()}
    for name, column in covariates.items():
        gaps[name] = _gaps(column) | gaps[name] if name in gaps else _gaps(column)
    given = _weight_columns(frame, freq_weights, weights)
    dropped = _select(frame, gaps, given, missing)
    covariates = {name: kept_rows(column, frame.kept) for name, column in covariates.items()}
    design, sample = _array_design(covariates, labelled)
    constants = {
        position: float(np.asarray(column)[0])
        for position, (name, column) in enumerate(covariates.items())
        if name not in design.variables
    }
    coded = design, sample, ArrayCoder(design, constants)
    return _assemble(None, frame, responses, given, dropped, coded)


def _inputs(
    codes: list[str], frame: Frame, namespace: Namespace
) -> tuple[dict[Any, pd.Series], Namespace]:
    """The columns that the code uses, the caller's own vectors among them, and its other names."""
    columns: dict[Any, pd.Series] = {}
    names = {}
    for reading in (Reading(code, frame.names) for code in codes):
        columns |= {name: frame[name].copy() for name in reading.columns}
        if unknown := reading.unknown_names(namespace):
            raise InputError(
                f"{unknown[0]!r} is no column, and is not defined. The columns are "
                f"{listing(frame.names)}. {R_SPELLINGS.get(unknown[0], QUOTING)}"
            )
        for name in (name for name in reading.names if name in namespace):
            value = namespace[name]
            is_vector = isinstance(value, np.ndarray | pd.Series | list)
            if is_vector and name not in reading.lookups and np.shape(value) == (frame.length,):
                columns[name] = frame.aligned(value, name).copy()
            else:
                names[name] = value
    return columns, names


def from_formula(
    formula: str,
    frame: Frame,
    namespace: Namespace,
    missing: str,
    freq_weights: Any,
    weights: Any,
    tilt_terms: int = 1,
) -> ModelData:
    """`tilt_terms` are those for each column, which let a model too large be refused early."""
    left, right = parse_model(formula)
    given = _weight_columns(frame, freq_weights, weights)
    if not len(frame.index):
        _select(frame, {}, given, missing)  # which says that no rows are left
    freq = np.nan_to_num(given["freq_weights"]) if "freq_weights" in given else None

    columns, names = _inputs(left, frame, namespace)
    responses = {}
    gaps = {}
    for code in left:
        expression = Expression(code, columns, names, freq)
        evaluated = expression.evaluate(columns, frame.index)
        if evaluated.coding is not None:
            raise InputError(f"The response {code!r} must be numbers, or an ordered categorical.")
        quoted = re.fullmatch(r"Q\(('[^']*'|\"[^\"]*\")\)", code)
        name = ast.literal_eval(quoted[1]) if quoted else code
        responses[name] = evaluated.data
        gaps[name] = evaluated.missing

    groupings = [code for codes in site_terms(formula).values() for code in codes]
    columns, names = _inputs(factor_codes(right) + groupings, frame, namespace)
    coder = FormulaCoder(formula, columns, names, frame.index, freq)
    gaps |= {code: evaluated.missing for code, evaluated in coder.evaluated.items()}
    dropped = _select(frame, gaps, given, missing)
    coder.kept = frame.kept
    if coder.least_width * tilt_terms > MAX_PARAMS:
        y = next(iter(responses.values()))
        is_binary = not isinstance(y, Surv) and len(pd.unique(kept_rows(y, frame.kept))) <= 2
        if not is_binary:  # a binary y is itself the tilt, which so has one term
            check_size(coder.least_width * tilt_terms, "The model")
    return _assemble(formula, frame, responses, given, dropped, (*coder.design(), coder))


def weights_of(frame: Frame, weights: Any) -> Array:
    """One for each row, if none are given."""
    return _weight_columns(frame, None, weights).get("weights", np.ones(frame.length))


def _response_bounds(values: Any, name: str, categories: list[Any]) -> Array:
    """2 x rows. A seen value is both ends of its interval, and a gap is NaN."""
    if isinstance(values, Surv):
        if values.entry is not None:
            raise InputError("Scores do not allow for delayed entry. Use rows followed throughout.")
        return values.bounds
    if categories:
        labels = values.astype(object)
        values = labels.map({label: score for score, label in enumerate(categories, 1)})
        if unknown := labels[values.isna() & labels.notna()].unique().tolist():
            raise InputError(
                f"{name!r} has no level {listing(unknown)}: see {listing(categories)}."
            )
    y = cols.as_floats(values, f"The response {name!r}")
    seen = ~np.isnan(y)
    y[seen] = cols.numbers(y[seen], f"The response {name!r}")
    return np.array([y, y])


def new_responses(data: ModelData, response: int, frame: Frame, namespace: Namespace) -> Array:
    """2 x rows: the ends of the interval that each new row's response lies in."""
    name = data.responses[response]
    categories = data.categories.get(name, [])
    if data.formula is None:
        return _response_bounds(frame[name], name, categories)
    code = parse_model(data.formula)[0][response]
    # A vector of the caller's that has the response's name belongs to the old rows.
    callables = {key: value for key, value in namespace.items() if not np.ndim(value)}
    if absent := Reading(code, frame.names).unknown_names(callables):
        raise InputError(f"The new rows need the response: they have no column {listing(absent)}.")
    columns, names = _inputs([code], frame, callables)

    def at(rows: slice) -> Array:
        some = {key: column.iloc[rows] for key, column in columns.items()}
        evaluated = Expression(code, some, names).evaluate(some, frame.index[rows])
        bounds = _response_bounds(evaluated.data, name, categories)
        return np.where(evaluated.missing, np.nan, bounds)

    bounds = at(slice(None))
    half = slice(frame.length // 2 + 1)
    if "Surv" not in code and not np.allclose(at(half), bounds[:, half], equal_nan=True):
        raise InputError(
            f"The response {code!r} depends on all the rows at once, so new rows are on another "
            "scale. Write its constants out."
        )
    return bounds
