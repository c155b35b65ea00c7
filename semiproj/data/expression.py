"""One factor of a formula, evaluated by patsy on the indexed columns, as statsmodels does it."""

import ast
import builtins
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import patsy

from ..blocks import Array
from ..exceptions import InputError
from .columns import as_series, plain, refuse_numerals
from .formula import QUOTING, reported
from .namespace import PATSY_NAMES, Namespace, loaded
from .surv import Surv

MAX_REPEATED = 10**7  # rows on which a transform is fitted under frequency weights
OWN_NAMES = {"np": np, "Surv": Surv} | PATSY_NAMES
CONTRASTS = ("Treatment", "Sum", "Helmert", "Poly", "Diff")
NOT_ROWWISE = (
    "depends on all the rows at once, as x - x.mean() does, so it has no value at new ones. "
    "Use center() or standardize(), which remember the data, or write the constants out."
)


class Categorical(NamedTuple):
    """What C(...) evaluates to."""

    data: Any
    contrast: Any = None
    levels: Any = None


class Evaluated(NamedTuple):
    """A Series, a rows x columns array or a Surv; the rows where it is missing; and its C(...)."""

    data: Any
    missing: Array
    coding: Categorical | None = None


def _as_float(value: Any) -> Any:
    dtype = getattr(value, "dtype", None)
    if getattr(dtype, "kind", "") == "i":
        return value.astype(float)
    return value


def _called(node: ast.Call) -> str:
    """The last name of the function that is called."""
    return getattr(node.func, "id", getattr(node.func, "attr", ""))


class Reading(ast.NodeTransformer):
    """What a factor's code uses, and the code to give patsy in its place.

    `x` and `Q('x')` become `_columns['x']`, so that a column cannot hide a function of the same
    name. Products and powers are taken in floats, since integers overflow silently.
    """

    def __init__(self, code: str, columns: Iterable[Any]) -> None:
        self._available = list(columns)
        self._in_label = False  # within C(...) or an index, where integers must stay integers
        self.columns: dict[Any, None] = {}
        self.operands: list[Any] = []  # the columns that enter arithmetic
        self._uses: Counter[Any] = Counter()  # of each column
        self._comparisons: Counter[Any] = Counter()  # the uses that lie within one
        self.names: dict[str, None] = {}  # of the caller's
        self.lookups: set[str] = set()  # those names that are tables to look values up in
        with reported(f"Cannot read {code!r}", QUOTING):
            tree = ast.parse(code, mode="eval")
        nodes = list(ast.walk(tree))
        self._local = {node.arg for node in nodes if isinstance(node, ast.arg)}
        self._local |= {n.id for n in nodes if isinstance(n, ast.Name) and type(n.ctx) is ast.Store}
        calls = {_called(node) for node in nodes if isinstance(node, ast.Call)}
        uses_attributes = any(isinstance(node, ast.Attribute) for node in nodes)
        self.is_arithmetic = calls <= {"I", "C", "Q", *CONTRASTS} and not uses_attributes
        body = self.visit(tree).body
        self.code = ast.unparse(body)
        while isinstance(body, ast.Call) and _called(body) in ("C", "I") and body.args:
            body = body.args[0]
        self.is_bare = self._column_of(body) is not None  # so each row's value is its own

    def unknown_names(self, namespace: Namespace) -> list[str]:
        known = {*OWN_NAMES, *namespace, *dir(builtins), *self._local}
        return [name for name in self.names if name not in known]

    @staticmethod
    def _column_of(node: ast.AST) -> Any:
        if isinstance(node, ast.Subscript) and getattr(node.value, "id", "") == "_columns":
            return ast.literal_eval(node.slice)
        return None

    def _lookup(self, name: Any) -> ast.expr:
        self.columns[name] = None
        self._uses[name] += 1
        return ast.Subscript(ast.Name("_columns", ast.Load()), ast.Constant(name), ast.Load())

    def _visit_label(self, node: ast.AST) -> Any:
        before = self._in_label
        self._in_label = True
        node = self.visit(node)
        self._in_label = before
        return node

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if node.id in self._available:
            return self._lookup(node.id)
        self.names[node.id] = None
        return node

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        before = self._uses.copy()
        visited = self.generic_visit(node)
        self._comparisons += self._uses - before
        return visited

    @property
    def only_compared(self) -> list[Any]:
        """The columns whose gaps would leave no trace, since a comparison with one is false."""
        return [name for name, count in self._uses.items() if self._comparisons[name] == count]

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        self.lookups.add(getattr(node.value, "id", ""))
        return ast.Subscript(self.visit(node.value), self._visit_label(node.slice), node.ctx)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        called = _called(node)
        if called == "Q" and node.args and isinstance(node.args[0], ast.Constant):
            return self._lookup(node.args[0].value)
        if isinstance(node.func, ast.Name):
            self.names[called] = None
        else:
            node.func = self.visit(node.func)
        if called in ("map", "replace", "isin", "take"):
            self.lookups.update(getattr(argument, "id", "") for argument in node.args)
        visit = self._visit_label if called in ("C", "take") else self.visit
        return ast.Call(node.func, list(map(visit, node.args)), list(map(visit, node.keywords)))

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        left = self.visit(node.left)
        right = self.visit(node.right)
        if not self._in_label:
            self.operands += [self._column_of(side) for side in (left, right)]
            if isinstance(node.op, ast.Mult | ast.Pow):
                as_float = ast.Name("_as_float", ast.Load())
                left = ast.Call(as_float, [left], [])
                right = ast.Call(as_float, [right], [])
        return ast.BinOp(left, node.op, right)


def _on_observations(transform: Any, freq: Array | None) -> Any:
    """A stateful transform that learns from the complete rows, each as often as it was observed."""

    class Transform(transform.__patsy_stateful_transform__):
        def memorize_chunk(self, *args: Any, **kwargs: Any) -> None:
            columns = [np.asarray(arg, float) for arg in args if np.ndim(arg)]
            length = len(columns[0])
            columns = [column for column in columns if len(column) == length]
            counts = ~np.isnan(np.column_stack(columns)).any(1) * (1 if freq is None else freq)
            if freq is not None and counts.sum() > MAX_REPEATED:
                raise InputError(
                    f"A spline or center() takes up to {MAX_REPEATED:,} observations under "
                    "freq_weights. Compute the term in a column of its own."
                )
            rows = np.repeat(np.arange(length), counts.astype(int))
            repeated = [np.asarray(a)[rows] if np.shape(a)[:1] == (length,) else a for a in args]
            super().memorize_chunk(*repeated, **kwargs)

        def transform(self, first: Any, *args: Any, **kwargs: Any) -> Any:
            values = np.asarray(first, float)
            gaps = np.isnan(values)
            filled = np.where(gaps, values[~gaps][:1].sum(), values)
            evaluate = partial(super().transform, **kwargs)
            knots = getattr(self, "_all_knots", None) if transform is PATSY_NAMES["bs"] else None
            result = _continued(lambda x: np.array(evaluate(x, *args), float), filled, knots)
            result[gaps] = np.nan
            is_column = isinstance(first, pd.Series) and result.ndim == 1
            return pd.Series(result, first.index) if is_column else result

    return patsy.stateful_transform(Transform)


def _continued(basis: Callable[[Array], Array], x: Array, knots: Array | None) -> Array:
    """A B-spline has no value beyond its knots, so it goes on there in a straight line."""
    if knots is None:
        return basis(x)
    low, high = knots.min(), knots.max()
    step = 1e-6 * (high - low)  # of the finite differences that give the slopes at the ends
    ends = basis(np.array([low, low + step, high - step, high]))
    slopes = (ends[1::2] - ends[::2]) / step
    beyond = np.column_stack([np.minimum(x - low, 0), np.maximum(x - high, 0)])
    return basis(x.clip(low, high)) + beyond @ slopes


class Expression:
    """A factor, with the state of transforms such as center() and bs() frozen on the data."""

    def __init__(
        self, code: str, columns: Mapping[Any, Any], namespace: Namespace, freq: Array | None = None
    ) -> None:
        self.code = code
        self.reading = Reading(code, columns)
        self.columns = list(self.reading.columns)
        visible = OWN_NAMES | namespace | {"C": Categorical, "I": PATSY_NAMES["I"]}
        names = {name: loaded(visible[name]) for name in self.reading.names if name in visible}
        stateful = [PATSY_NAMES[own] for own in ("center", "standardize", "bs", "cr", "cc")]
        for name, value in names.items():
            if any(value is transform for transform in stateful):
                names[name] = _on_observations(value, freq)
        environment = patsy.EvalEnvironment([{"_as_float": _as_float}, names])
        self._factor = patsy.EvalFactor(self.reading.code)
        self._state: dict[str, Any] = {}
        with reported(f"Cannot evaluate {self.code!r}"), np.errstate(all="ignore"):
            for step in range(self._factor.memorize_passes_needed(self._state, environment)):
                self._factor.memorize_chunk(self._state, step, self._data(columns))
                self._factor.memorize_finish(self._state, step)

    def _data(self, columns: Mapping[Any, Any]) -> dict[str, Any]:
        used = {name: columns[name] for name in self.columns}
        if self.reading.is_bare:
            return {"_columns": used}
        for name, column in used.items():
            if isinstance(column, pd.Series):
                column = plain(column)
                if name in self.reading.operands:
                    refuse_numerals(column, name)
            used[name] = column.copy()  # the user's code may write in place
        return {"_columns": used}

    def value(self, columns: Mapping[Any, Any]) -> tuple[Any, bool]:
        """The value as patsy gives it, and whether NumPy met an invalid operation on the way."""
        invalid = []
        try:
            with (
                reported(f"Cannot evaluate {self.code!r}"),
                np.errstate(all="ignore", invalid="call", call=lambda *_: invalid.append(True)),
            ):
                return self._factor.eval(self._state, self._data(columns)), bool(invalid)
        except InputError:
            for name in self.columns:  # numbers held as text are the likeliest cause
                refuse_numerals(as_series(columns[name]), name)
            raise

    def evaluate(self, columns: Mapping[Any, pd.Series], index: pd.Index) -> Evaluated:
        """One entry for each row of `index`. A value that is undefined is NaN, but not missing."""
        data, invalid = self.value(columns)
        coding = data if isinstance(data, Categorical) else None
        data = data if coding is None else coding.data
        is_labelled = isinstance(data, pd.Series | pd.DataFrame)
        misaligned = is_labelled and not data.index.equals(index)
        if misaligned and data.index.is_unique and index.isin(data.index).any():
            data = data.reindex(index)
        if isinstance(data, tuple) or not hasattr(data, "__len__") or len(data) != len(index):
            raise InputError(
                f"{self.code!r} must give one value for each of the {len(index):,} rows."
            )
        if isinstance(data, Surv):
            compared = [columns[name].isna().to_numpy() for name in self.reading.only_compared]
            return Evaluated(data, np.any([np.isnan(data.bounds[0]), *compared], axis=0))
        data = np.asarray(data) if np.ndim(data) == 2 else as_series(data)
        missing = np.asarray(pd.isna(data))
        if missing.ndim > 1:
            missing = missing.any(1)
        if not self.reading.is_bare and self.columns and (invalid or self.reading.is_arithmetic):
            # The log of a negative number is not a gap, and a comparison with a gap is one.
            gaps = np.any([columns[name].isna().to_numpy() for name in self.columns], axis=0)
            missing = gaps if self.reading.is_arithmetic else gaps & missing
        return Evaluated(data, np.asarray(missing), coding)
