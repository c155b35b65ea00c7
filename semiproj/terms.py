"""The terms h(y) of an exponential tilt, from a name, a formula or a function, frozen on the data."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from .columns import some_rows
from .exceptions import InputError, listing
from .formula import Namespace, as_terms, tilt_formula
from .likelihood.problem import Array, chunks

NAMED = {
    "normal": ["{}", "I({} ** 2)"],
    "linear": ["{}"],
    "gamma": ["{}", "np.log({})"],
    "lognormal": ["np.log({})", "I(np.log({}) ** 2)"],
    "beta": ["np.log({})", "np.log(1 - {})"],
    "two-part": ["I({} == 0)", "{}", "log+({})"],
}


@dataclass(frozen=True)
class Terms:
    """`function` gives `linear @ h(y) + constant`: squares are taken about a centre, so that they keep their digits."""

    names: list[str]
    function: Callable[[Array], Array]  # responses x rows -> terms x rows
    linear: Array
    constant: Array
    note: str = ""

    @classmethod
    def plain(cls, names: list[str], function: Callable[[Array], Array]) -> Terms:
        return cls(names, function, np.eye(len(names)), np.zeros(len(names)))

    def __call__(self, y: Array) -> Array:
        with np.errstate(all="ignore"):
            terms = self.function(y)
        if not np.isfinite(terms).all():
            bad = ~np.isfinite(terms)
            index = int(bad.any(1).argmax())
            values = y[0] if len(y) == 1 else y.T
            raise InputError(
                f"The tilt's term {self.names[index]!r} is infinite or undefined for the response in "
                f"{some_rows(bad[index], values)}. A log needs positive values: use tilt='two-part' for exact "
                "zeros, tilt='normal' for negative values, or drop those rows."
            )
        return terms


@dataclass(frozen=True)
class Deferred:
    """A tilt's function, frozen on first use. It can go to a worker or a file, which patsy's objects cannot."""

    freeze: Callable[[], Terms]

    @cached_property
    def terms(self) -> Terms:
        return self.freeze()

    def __call__(self, y: Array) -> Array:
        return self.terms.function(y)

    def __getstate__(self) -> dict[str, Any]:
        return {"freeze": self.freeze}


def _two_valued(y: Array) -> bool:
    return len(set(y[:16].tolist())) <= 2 and bool(((y == y.min()) | (y == y.max())).all())


def _named_terms(name: str, y: Array, centre: float) -> list[Array]:
    if name in ("normal", "lognormal"):
        centred = (y if name == "normal" else np.log(y)) - centre
        return [centred, centred * centred]
    if name == "two-part":
        return [y == 0, y, np.log(np.where(y == 0, 1, y))]
    return [y] if name == "linear" else [y, np.log(y)] if name == "gamma" else [np.log(y), np.log1p(-y)]


def _all_named_terms(kinds: list[tuple[str, float]], y: Array) -> Array:
    terms = np.empty((sum(len(NAMED[name]) for name, _ in kinds), y.shape[1]))
    for part in chunks(y.shape[1], 8):
        blocks = (_named_terms(name, column, centre) for (name, centre), column in zip(kinds, y[:, part], strict=True))
        terms[:, part] = [term for block in blocks for term in block]
    return terms


def _named(name: str, y: Array, symbols: list[str]) -> Terms:
    kinds, names, squares = [], list[str](), []
    for column, symbol in zip(y, symbols, strict=True):
        kind = "linear" if name == "normal" and _two_valued(column) else name
        probe = np.sort(column[:: len(column) // 256 + 1])
        centre = probe[len(probe) // 2]
        if kind == "lognormal":
            centre = np.log(centre) if centre > 0 else 0.0
        if kind in ("normal", "lognormal"):
            squares.append((len(names), centre))
        kinds.append((kind, centre))
        names += [template.format(symbol) for template in NAMED[kind]]
    linear, constant = np.eye(len(names)), np.zeros(len(names))
    for first, centre in squares:
        linear[first + 1, first], constant[first : first + 2] = -2 * centre, (-centre, centre**2)
    reduced = any(kind != name for kind, _ in kinds)
    note = "A response with two values has no use for a square: its tilt is linear." if reduced else ""
    return Terms(names, partial(_all_named_terms, kinds), linear, constant, note)


def _by_name(responses: list[str], y: Array) -> dict[str, Array]:
    return dict(zip(responses, y, strict=True)) | ({"y": y[0]} if len(y) == 1 else {})


def _called(function: Callable[..., Any], y: Array) -> Array:
    return as_terms(function(y[0].copy() if len(y) == 1 else y.T.copy()), y.shape[1], function_name(function))


def function_name(function: Any) -> str:
    return getattr(function, "__name__", type(function).__name__)


def is_formula(tilt: Any) -> bool:
    return isinstance(tilt, str) and tilt not in NAMED


def freeze_terms(tilt: Any, y: Array, responses: list[str], namespace: Namespace, freq: Array | None) -> Terms:
    if is_formula(tilt):
        # Knots and centres must be those of the repeated rows.
        repeated = y if freq is None or freq.sum() > 1e7 else np.repeat(y, freq.astype(int), axis=1)
        return Terms.plain(*tilt_formula(tilt, partial(_by_name, responses), repeated, namespace))
    if isinstance(tilt, str):
        return _named(tilt, y, ["y"] if len(y) == 1 else responses)
    if not callable(tilt):
        raise InputError(f"tilt must be one of {listing(NAMED)}, a formula in y, a function or a tilts.Weight.")
    try:
        with np.errstate(all="ignore"):
            value = tilt(y[0].copy() if len(y) == 1 else y.T.copy())
    except TypeError as error:
        raise InputError(
            f"The tilt failed on an array of responses ({error}). A function h takes y alone, and uses NumPy; "
            "a function w(y, theta) goes in tilts.Weight(w, start)."
        ) from error
    count = len(as_terms(value, y.shape[1], function_name(tilt)))
    names = list(map(str, value.columns)) if isinstance(value, pd.DataFrame) else [f"h{j + 1}" for j in range(count)]
    return Terms.plain(names, partial(_called, tilt))
