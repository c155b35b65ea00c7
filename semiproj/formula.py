"""Formulas, evaluated. The only module that uses patsy.

Factors are evaluated here and patsy codes only their distinct rows, which spares it large data and awkward dtypes.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import patsy

from .columns import as_series, combine, factorize, numbers, plain
from .design import Design, check_size, independent_columns
from .exceptions import InputError, listing
from .likelihood.problem import Array

Columns = Mapping[Any, Any]
Namespace = dict[str, Any]
NOT_ROWWISE = (
    "depends on all the rows at once, as x - x.mean() does, so it has no value at new ones. "
    "Use center() or standardize(), which remember the data, or write the constants out."
)


@contextmanager
def _reported(what: str, cure: str = "") -> Iterator[None]:
    try:
        with np.errstate(all="ignore"):
            yield
    except (patsy.PatsyError, SyntaxError) as error:
        cause = error.__cause__
        if isinstance(cause, InputError):
            raise cause from None
        if isinstance(cause, NotImplementedError):
            raise InputError(f"{what}: a spline has no value outside the range of the data it was built on.") from error
        raise InputError(f"{what}: {cause or getattr(error, 'message', error)}. {cure}".strip()) from error


def _parse(formula: str) -> patsy.ModelDesc:
    with _reported(f"Cannot read the formula {formula!r}", "Write a column with an odd name as Q('name')."):
        tree = patsy.parse_formula.parse_formula(formula)
        if _collapses(tree) or re.search(r"\^\s*\d", re.sub(r"'[^']*'|\"[^\"]*\"", "", formula)):
            raise InputError(f"In a formula, y**2, y^2 and y*y are no powers. Write that in {formula!r} as I(y**2).")
        return patsy.ModelDesc.from_formula(tree)


def _codes(terms: Iterable[patsy.Term]) -> list[str]:
    return list(dict.fromkeys(factor.code for term in terms for factor in term.factors))


def _has_arithmetic(node: patsy.infix_parser.ParseNode) -> bool:
    return node.type not in ("+", "PYTHON_EXPR") or any(map(_has_arithmetic, node.args))


def split(formula: str) -> tuple[list[str], list[str]]:
    """The code of each response, and of each factor of the design."""
    description = _parse(formula) if isinstance(formula, str) else None
    if description is None or not description.lhs_termlist:
        raise InputError(f"The formula must have the response on its left, as in 'y ~ C(group)', not {formula!r}.")
    if _has_arithmetic(patsy.parse_formula.parse_formula(formula).args[0]):
        raise InputError("Join several responses with +, and write arithmetic on one inside I(), as in I(post - pre).")
    return _codes(description.lhs_termlist), _codes(description.rhs_termlist)


def capture(text: str, depth: int) -> Namespace:
    """What the names in `text` mean to the caller, `depth` frames above this function's caller."""
    namespace = patsy.EvalEnvironment.capture(depth + 1).namespace
    return {name: namespace[name] for name in re.findall(r"[^\W\d]\w*", text) if name in namespace}


class _ColumnLookups(ast.NodeTransformer):
    """Rewrites `x` and `Q('x')` as `_columns['x']`, so that a column cannot hide a function of the same name."""

    def __init__(self, columns: Iterable[Any]) -> None:
        self.columns = list(columns)
        self.used: dict[Any, None] = {}
        self.other: dict[str, None] = {}

    def _lookup(self, name: Any) -> ast.expr:
        self.used[name] = None
        return ast.Subscript(ast.Name("_columns", ast.Load()), ast.Constant(name), ast.Load())

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if node.id in self.columns:
            return self._lookup(node.id)
        self.other[node.id] = None
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if not isinstance(node.func, ast.Name):
            return self.generic_visit(node)
        if node.func.id == "Q" and node.args and isinstance(node.args[0], ast.Constant):
            return self._lookup(node.args[0].value)
        self.other[node.func.id] = None
        return ast.Call(node.func, [self.visit(a) for a in node.args], [self.visit(k) for k in node.keywords])


def _rewrite(code: str, columns: Iterable[Any]) -> tuple[str, _ColumnLookups]:
    lookups = _ColumnLookups(columns)
    with _reported(f"Cannot read {code!r}", "Write a column with an odd name as Q('name')."):
        return ast.unparse(lookups.visit(ast.parse(code, mode="eval"))), lookups


def references(codes: Iterable[str], columns: Iterable[Any]) -> tuple[list[Any], list[str]]:
    """The columns that the code uses, and its other names."""
    found = [_rewrite(code, columns)[1] for code in codes]
    return list({n: None for f in found for n in f.used}), list({n: None for f in found for n in f.other})


class _Levels(NamedTuple):
    """What C(...) evaluates to."""

    data: Any
    contrast: Any = None
    levels: Any = None


class Expression:
    """A factor, with the state of transforms such as center() and bs() frozen on the data given here."""

    def __init__(self, code: str, columns: Columns, namespace: Namespace) -> None:
        rewritten, lookups = _rewrite(code, columns)
        self.code, self.columns, self.factor = code, list(lookups.used), patsy.EvalFactor(rewritten)
        self.state: dict[str, Any] = {}
        environment = patsy.EvalEnvironment([{"C": _Levels, "I": patsy.builtins.I}, namespace, {"np": np}])
        with self._reported(columns):
            for index in range(self.factor.memorize_passes_needed(self.state, environment)):
                self.factor.memorize_chunk(self.state, index, self._data(columns))
                self.factor.memorize_finish(self.state, index)

    def _reported(self, columns: Columns) -> Any:
        return _reported(f"Cannot evaluate {self.code!r}", f"The columns at hand are {listing(columns)}.")

    def _data(self, columns: Columns) -> dict[str, Columns]:
        def safe(column: Any) -> Any:  # products of integers overflow silently; the user's code may write in place
            return column.astype(float) if "*" in self.code and column.dtype.kind == "i" else column.copy()

        return {"_columns": {name: safe(columns[name]) for name in self.columns}}

    def __call__(self, columns: Columns) -> Any:
        with self._reported(columns):
            return self.factor.eval(self.state, self._data(columns))


def _as_factor(value: Any, code: str, length: int) -> _Levels | Array:
    """Levels, or a rows x columns array of numbers."""
    data = value.data if isinstance(value, _Levels) else value
    if np.ndim(data) == 0 or len(data) != length:
        raise InputError(f"{code!r} must give one value for each of the {length:,} rows in use.")
    if np.ndim(data) == 2:
        return np.column_stack([numbers(column, f"The term {code!r}") for column in np.asarray(data).T])
    column = plain(as_series(data))
    if isinstance(value, _Levels):
        return value._replace(data=column)
    return numbers(column, f"The term {code!r}")[:, None] if column.dtype.kind in "if" else _Levels(column)


def _level_codes(factor: _Levels, code: str) -> tuple[Array, list[Any]]:
    codes, levels = factorize(factor.data)
    if factor.levels is None:
        return codes, levels
    ordered = [level for level in factor.levels if level in levels]
    if len(ordered) < len(levels):
        raise InputError(f"{code!r} leaves out {listing(v for v in levels if v not in ordered)}. Add it to levels=.")
    return np.array([ordered.index(level) for level in levels])[codes], ordered


def _design_info(terms: list[patsy.Term], values: Mapping[str, Any]) -> patsy.DesignInfo:
    lookups = [patsy.Term([patsy.LookupFactor(factor.code) for factor in term.factors]) for term in terms]
    with _reported("Cannot code the design"):
        return patsy.design_matrix_builders([[patsy.INTERCEPT, *lookups]], lambda: iter([values]), 0)[0]


def _matrix(info: patsy.DesignInfo, values: Mapping[str, Any]) -> Array:
    with _reported("Cannot code the design"):
        return np.asarray(patsy.build_design_matrices([info], values, NA_action=patsy.NAAction(NA_types=[]))[0])[:, 1:]


class DesignCoder:
    """The right side of a formula, frozen on the data: it codes new rows as it coded the old."""

    def __init__(self, formula: str, columns: Columns, namespace: Namespace, length: int) -> None:
        terms = [term for term in _parse(formula).rhs_termlist if term.factors]
        if not terms:
            raise InputError("The formula has only one sample. Name the grouping on its right, as in 'y ~ C(group)'.")
        self.expressions = {code: Expression(code, columns, namespace) for code in _codes(terms)}
        factors = {code: _as_factor(e(columns), code, length) for code, e in self.expressions.items()}
        self.levels: dict[str, list[Any]] = {}
        keys, widths = {}, {}
        for code, factor in factors.items():
            if isinstance(factor, _Levels):
                keys[code], self.levels[code] = _level_codes(factor, code)
                widths[code] = len(self.levels[code])
            else:
                keys[code], widths[code] = combine([factorize(column)[0] for column in factor.T])[0], factor.shape[1]
        for term in terms:
            check_size(int(np.prod([float(widths[f.code]) for f in term.factors])) - 1, f"The term {term.name()!r}")
        self.sample, witness = combine(list(keys.values()))

        values, shown = {}, {}
        for code, factor in factors.items():
            if isinstance(factor, _Levels):
                shown[code] = [self.levels[code][key] for key in keys[code][witness]]
                values[code] = patsy.builtins.C(_objects(shown[code]), factor.contrast, self.levels[code])
            else:
                values[code] = factor[witness]
                shown[code] = [row[0] if len(row) == 1 else tuple(row) for row in values[code].tolist()]
        self.info = _design_info(terms, values)
        self._first = {name: columns[name].iloc[:1] for e in self.expressions.values() for name in e.columns}
        self.design = self._describe(_matrix(self.info, values), self._own_labels(columns, witness) or shown)

    def _own_labels(self, columns: Columns, witness: Array) -> dict[Any, list[Any]]:
        """The values of the columns themselves, if each sample has just one, as under log(dose) but not age > 40."""
        names = {name: None for expression in self.expressions.values() for name in expression.columns}
        for name in names:
            column = columns[name]
            values = np.asarray(column.array.codes if isinstance(column.dtype, pd.CategoricalDtype) else column)
            if not (values[witness][self.sample] == values).all():
                return {}
        return {name: columns[name].iloc[witness].tolist() for name in names}

    def _describe(self, matrix: Array, labels: dict[Any, list[Any]]) -> Design:
        names, terms, contrasts, cells = self.info.column_names[1:], [], {}, []
        for level in (v for levels in self.levels.values() for v in levels if not isinstance(v, str | int | float)):
            names = [name.replace(repr(level), str(level)) for name in names]
        for term, codings in list(self.info.term_codings.items())[1:]:
            width, codes = sum(coding.num_columns for coding in codings), [factor.name() for factor in term.factors]
            terms += [(term.name(), codes)] * width
            cells += [len(codes) > 1 and all(code in self.levels for code in codes)] * width
            if len(codes) == 1 and codes[0] in self.levels:
                contrasts[term.name()] = self.levels[codes[0]], codings[0].contrast_matrices[term.factors[0]].matrix
        samples = list(zip(*labels.values(), strict=True)) if len(labels) > 1 else next(iter(labels.values()))
        self.kept = independent_columns(matrix, names, samples, droppable=cells)
        padded = np.column_stack([np.ones(len(matrix)), matrix[:, self.kept]])
        self.aliases = np.linalg.lstsq(padded, matrix[:, ~self.kept])[0] if not self.kept.all() else None
        return Design(
            matrix=matrix[:, self.kept],
            columns=[name for name, kept in zip(names, self.kept, strict=True) if kept],
            terms=[term for term, kept in zip(terms, self.kept, strict=True) if kept],
            labels=samples,
            variables=list(labels),
            contrasts=contrasts,
            aliased=[name for name, kept in zip(names, self.kept, strict=True) if not kept],
        )

    def __call__(self, columns: Columns, length: int) -> Array:
        try:
            rowwise = np.allclose(self._coded(self._first, 1), self.design.matrix[self.sample[0]], 1e-9, 1e-12)
        except InputError:
            rowwise = False
        if not rowwise:
            raise InputError(f"A term of the design {NOT_ROWWISE}")
        return self._coded(columns, length)

    def _coded(self, columns: Columns, length: int) -> Array:
        values: dict[str, Any] = {}
        for code, expression in self.expressions.items():
            factor = _as_factor(expression(columns), code, length)
            if isinstance(factor, _Levels) != (code in self.levels):
                raise InputError(f"{code!r} takes {listing(self.levels[code]) if code in self.levels else 'numbers'}.")
            values[code] = _objects(factor.data.tolist()) if isinstance(factor, _Levels) else factor
            if code in self.levels and (unknown := set(values[code]) - set(self.levels[code])):
                raise InputError(f"{code!r} has no level {listing(unknown)}; it has {listing(self.levels[code])}.")
        matrix = _matrix(self.info, values)
        padded = np.column_stack([np.ones(length), matrix[:, self.kept]])
        if self.aliases is not None and not np.allclose(padded @ self.aliases, matrix[:, ~self.kept], atol=1e-7):
            raise InputError("That cell has no data, and the interaction leaves it free. Join the factors with +.")
        return padded[:, 1:]


def _objects(values: list[Any]) -> Array:
    return np.fromiter(values, object, len(values))


def _collapses(node: patsy.infix_parser.ParseNode) -> bool:
    """Whether the formula has y**2 or y*y, which patsy reads as y."""
    leaves = [argument.token.extra for argument in node.args if argument.type == "PYTHON_EXPR"]
    squared = node.type in ("*", ":") and len(leaves) == 2 and leaves[0] == leaves[1]
    return squared or (node.type == "**" and bool(leaves)) or any(map(_collapses, node.args))


def tilt_formula(
    formula: str, responses: Callable[[Array], Columns], y: Array, namespace: Namespace
) -> tuple[list[str], Callable[[Array], Array]]:
    """The names of a tilt formula's terms, and the function from responses to terms, frozen on `y`."""
    if "~" in formula.lstrip(" ~"):
        raise InputError(f"A tilt formula has no left side: write 'y + np.log(y)', not {formula!r}.")
    terms = [term for term in _parse(formula).rhs_termlist if term.factors]
    if not terms:
        raise InputError(f"The tilt {formula!r} has no term in y.")
    expressions = {code: Expression(code, responses(y), namespace) for code in _codes(terms)}
    for code, expression in expressions.items():
        if not expression.columns:
            raise InputError(
                f"The tilt's term {code!r} is no function of the response. Give a formula in "
                f"{listing(responses(y))}, or one of 'normal', 'linear', 'gamma', 'lognormal', 'beta', 'two-part'."
            )

    def blocks(y: Array) -> Iterator[tuple[str, Array]]:
        values = {code: as_terms(e(responses(y)), y.shape[1], code) for code, e in expressions.items()}
        for term in terms:
            block = np.ones((1, y.shape[1]))
            for factor in term.factors:
                block = (block[:, None] * values[factor.code]).reshape(-1, y.shape[1])
            yield term.name(), block

    names = [name if len(b) == 1 else f"{name}[{j}]" for name, b in blocks(y) for j in range(len(b))]
    return names, lambda y: np.vstack([block for _, block in blocks(y)])


def as_terms(value: Any, length: int, what: str) -> Array:
    """Terms x rows, from one column, a rows x terms array, or a list of columns."""
    try:
        terms = np.array(value, float)
    except (TypeError, ValueError):
        terms = np.zeros(())
    listed = isinstance(value, list | tuple) and terms.ndim == 2 and terms.shape[1] == length
    terms = terms.T if terms.ndim == 2 and len(terms) == length and not listed else np.atleast_2d(terms)
    if terms.ndim != 2 or terms.shape[1] != length:
        raise InputError(f"The tilt {what!r} must give numbers, one row for each of the {length:,} responses.")
    return terms


def linear_constraint(hypothesis: Any, names: list[str]) -> tuple[Array, Array]:
    """R and q of R @ params = q, from a string, a matrix, a pair (R, q) or a dict."""

    def respaced(text: str) -> str:
        for name in sorted(names, key=len, reverse=True):  # patsy respaces code, so I(y**2) must match I(y ** 2)
            if name not in text:
                pattern = r"\s*".join(map(re.escape, name.replace(" ", "")))
                text = re.sub(pattern, lambda m, name=name: m[0] if m[0] in names else name, text)  # type: ignore[misc]
        return text

    if isinstance(hypothesis, str):
        hypothesis = respaced(hypothesis)
    elif isinstance(hypothesis, list) and all(isinstance(item, str) for item in hypothesis):
        hypothesis = list(map(respaced, hypothesis))
    try:
        constraint = patsy.DesignInfo(names).linear_constraint(hypothesis)
    except (patsy.PatsyError, ValueError, TypeError) as error:
        raise InputError(
            f"Cannot read the hypothesis ({getattr(error, 'message', error)}). Give a matrix with {len(names)} "
            f"columns, or equations in {listing(names)}."
        ) from error
    return constraint.coefs, constraint.constants[:, 0]
