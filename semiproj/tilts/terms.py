"""The terms h(y) of an exponential tilt, from a name, a formula or a function."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..blocks import Array, chunks, in_parallel
from ..data.columns import some_rows
from ..data.expression import Expression
from ..data.formula import factor_codes, parse
from ..data.namespace import Namespace
from ..exceptions import InputError, listing
from .base import as_points, function_name


class Family(NamedTuple):
    """A named tilt. `terms(y, centre)` gives its terms, where `centre` is a typical response.

    If `squared`, they are u - u(centre) and its square, which keeps the square's digits.
    """

    names: list[str]
    terms: Callable[[Array, float], list[Array]]
    squared: Callable[[float], float] | None = None  # u
    zero_apart: bool = False  # whether zero is a point mass, with a term of its own


def _with_square(u: Array) -> list[Array]:
    return [u, u * u]


def _two_part(y: Array, centre: float) -> list[Array]:
    """The zero's coefficient is its log-odds ratio against the value `centre`, in any units."""
    positive = y != 0
    if not centre:  # measured from the origin, as in results saved in format 1
        return [~positive, y, np.log(np.where(positive, y, 1))]
    return [~positive, (y - centre) * positive, np.log(np.where(positive, y / centre, 1))]


FAMILIES = {
    "normal": Family(["{}", "I({} ** 2)"], lambda y, centre: _with_square(y - centre), float),
    "linear": Family(["{}"], lambda y, _: [y]),
    "gamma": Family(["{}", "np.log({})"], lambda y, _: [y, np.log(y)]),
    "lognormal": Family(
        ["np.log({})", "I(np.log({}) ** 2)"],
        lambda y, centre: _with_square(np.log(y) - np.log(centre)),
        np.log,
    ),
    "beta": Family(["np.log({})", "np.log(1 - {})"], lambda y, _: [np.log(y), np.log1p(-y)]),
    "two-part": Family(["I({} == 0)", "{}", "log+({})"], _two_part, zero_apart=True),
}


@dataclass(frozen=True)
class Terms:
    """`function` takes responses x rows to terms x rows, and gives `linear @ h(y) + constant`."""

    names: list[str]
    function: Callable[[Array], Array]
    linear: Array
    constant: Array
    notes: tuple[str, ...] = ()

    @classmethod
    def plain(cls, names: list[str], function: Callable[[Array], Array]) -> Terms:
        return cls(names, function, np.eye(len(names)), np.zeros(len(names)))

    def __call__(self, y: Array) -> Array:
        with np.errstate(all="ignore"):
            terms = self.function(y)
        if np.isfinite(terms).all():
            return terms
        bad = ~np.isfinite(terms)
        index = int(bad.any(1).argmax())
        raise InputError(
            f"The tilt's term {self.names[index]!r} is infinite or undefined for the response in "
            f"{some_rows(bad[index], as_points(y))}. A log needs positive values: "
            "use tilt='two-part' for exact zeros, tilt='normal' for negative values, or drop "
            "those rows."
        )


def is_formula(tilt: Any) -> bool:
    return isinstance(tilt, str) and tilt not in FAMILIES


def typical_values(name: str, y: Array, weights: Array | None) -> list[float]:
    """The centre of each response."""
    centres = []
    for column in y:
        if FAMILIES[name].zero_apart:  # it defines a coefficient, so no row's place may matter
            positive = column > 0
            own_weights = None if weights is None else weights[positive]
            logs = np.log(column[positive])
            centres.append(np.exp(np.average(logs, weights=own_weights)) if logs.size else 1.0)
        else:
            probe = np.sort(column[:: len(column) // 256 + 1])
            median = probe[len(probe) // 2]
            centres.append(1.0 if name == "lognormal" and median <= 0 else median)
    return [float(centre) for centre in centres]


def _evaluate_named(families: list[str], centres: list[float], y: Array) -> Array:
    terms = np.empty((sum(len(FAMILIES[name].names) for name in families), y.shape[1]))

    def fill(parts: Sequence[slice]) -> None:
        for part in parts:
            each = zip(families, centres, y[:, part], strict=True)
            with np.errstate(all="ignore"):
                blocks = [FAMILIES[name].terms(column, centre) for name, centre, column in each]
            terms[:, part] = [term for block in blocks for term in block]

    list(in_parallel(fill, chunks(y.shape[1], 8)))
    return terms


def named_terms(name: str, y: Array, responses: list[str], centres: list[float]) -> Terms:
    """Of a family, for each response. A square is centred, and `linear` undoes that."""
    families = [name] * len(y)
    for j, column in enumerate(y):
        is_candidate = name == "normal" and len(set(column[:16].tolist())) <= 2  # a cheap look
        if is_candidate and ((column == column.min()) | (column == column.max())).all():
            families[j] = "linear"
    symbols = responses if len(y) > 1 else ["y"]
    size = sum(len(FAMILIES[family].names) for family in families)
    names: list[str] = []
    linear = np.eye(size)
    constant = np.zeros(size)
    for family, symbol, centre in zip(families, symbols, centres, strict=True):
        scale = FAMILIES[family].squared
        if scale is not None:  # (u - c)**2 = u**2 - 2 c u + c**2
            first = len(names)
            linear[first + 1, first] = -2 * scale(centre)
            constant[first : first + 2] = -scale(centre), scale(centre) ** 2
        names += [template.format(symbol) for template in FAMILIES[family].names]
    notes = []
    if families != [name] * len(y):
        notes.append("A response with two values has no use for a square: its tilt is linear.")
    if FAMILIES[name].zero_apart and all(centres):
        at = ", ".join(f"{centre:.4g}" for centre in centres)
        notes.append(
            f"The zero's coefficient compares it with the geometric mean of the rest, {at}."
        )
    return Terms(names, partial(_evaluate_named, families, centres), linear, constant, tuple(notes))


def _as_terms(value: Any, length: int, what: str) -> Array:
    """Terms x rows, from one column, a rows x terms array, or a list of columns."""
    try:
        terms = np.array(value, float)
    except TypeError, ValueError:
        terms = np.zeros(())
    is_list_of_columns = isinstance(value, list | tuple) and terms.shape[1:] == (length,)
    if terms.ndim == 2 and len(terms) == length and not is_list_of_columns:
        terms = terms.T
    terms = np.atleast_2d(terms)
    if terms.shape[1:] != (length,):
        raise InputError(
            f"The tilt {what!r} must give numbers, one row for each of the {length:,} responses."
        )
    return terms


def formula_terms(
    formula: str, y: Array, responses: list[str], namespace: Namespace, freq: Array | None
) -> Terms:
    """Knots and centres are frozen on `y`."""

    def columns(y: Array) -> dict[str, Array]:
        return dict(zip(responses, y, strict=True)) | ({"y": y[0]} if len(y) == 1 else {})

    if "~" in formula.lstrip(" ~"):
        raise InputError(
            f"A tilt formula has no left side: write 'y + np.log(y)', not {formula!r}."
        )
    terms = parse(formula)[1]
    if not terms:
        raise InputError(f"The tilt {formula!r} has no term in y.")
    expressions = {c: Expression(c, columns(y), namespace, freq) for c in factor_codes(terms)}
    for code, expression in expressions.items():
        if not expression.columns:
            raise InputError(
                f"The tilt's term {code!r} is no function of the response. Give a formula in "
                f"{listing(columns(y))}, or one of {listing(FAMILIES)}."
            )

    def blocks(y: Array) -> list[Array]:
        length = y.shape[1]
        values = {c: _as_terms(e.value(columns(y))[0], length, c) for c, e in expressions.items()}
        products = []
        for term in terms:
            product = np.ones((1, length))
            for factor in term.factors:
                product = (product[:, None] * values[factor.code]).reshape(-1, length)
            products.append(product)
        return products

    names = []
    for term, block in zip(terms, blocks(y), strict=True):
        name = term.name()
        names += [name] if len(block) == 1 else [f"{name}[{j}]" for j in range(len(block))]
    return Terms.plain(names, lambda y: np.vstack(blocks(y)))


def function_terms(function: Any, y: Array) -> Terms:
    """The user's function is tried once, to count and name its terms."""
    if not callable(function):
        raise InputError(
            f"tilt must be one of {listing(FAMILIES)}, a formula in y, a function or a "
            "tilts.Weight."
        )
    try:
        with np.errstate(all="ignore"):
            value = function(as_points(y).copy())
    except TypeError as error:
        raise InputError(
            f"The tilt failed on an array of responses ({error}). A function h takes y alone, and "
            "uses NumPy; a function w(y, theta) goes in tilts.Weight(w, start)."
        ) from error
    name = function_name(function)
    names = [f"h{j + 1}" for j in range(len(_as_terms(value, y.shape[1], name)))]
    if isinstance(value, pd.DataFrame):
        names = [str(column) for column in value.columns]
    return Terms.plain(names, lambda y: _as_terms(function(as_points(y).copy()), y.shape[1], name))


def least_terms(tilt: Any) -> int:
    """How many terms a tilt has at least, before it has seen the data."""
    return len(FAMILIES[tilt].names) if isinstance(tilt, str) and tilt in FAMILIES else 1
