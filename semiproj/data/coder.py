"""From columns to rows of the design, for the data and for new rows alike.

Factors are evaluated on all the rows. patsy then codes only the distinct combinations of their
values, which gives the same design and spares it large data.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import pandas as pd
import patsy
import patsy.builtins

from ..blocks import Array, Index
from ..exceptions import InputError, listing
from . import columns as cols
from .design import Design, check_several, check_size, independent_columns, reference_sample
from .expression import NOT_ROWWISE, Categorical, Evaluated, Expression
from .formula import factor_codes, parse_model, reported, site_terms
from .frame import kept_rows
from .namespace import Namespace

Columns = Mapping[Any, pd.Series]
ALIAS_TOLERANCE = 1e-7  # how far a new row may depart from the dependence among the data's columns


class Coder(Protocol):
    @property
    def names(self) -> list[Any]:
        """The columns that the design is made from."""

    def code(self, columns: Columns) -> Array:
        """The design's rows for new data; NaN for a row that is incomplete."""

    def code_with(self, values: Mapping[Any, Any], samples: Index) -> Array:
        """These samples' rows of the design, were some of their columns given these values."""


@dataclass(frozen=True)
class ArrayCoder:
    """For a model built from arrays: its exog is one column of labels, or the design itself."""

    design: Design
    constants: dict[int, float] = field(default_factory=dict)  # the columns left out, by position

    @property
    def names(self) -> list[Any]:
        return list(self.design.variables)

    def without_constants(self, rows: Array) -> Array:
        """Rows that are laid out as exog was, less its constant columns. Others stay as given."""
        table = np.atleast_2d(rows)
        if not self.constants or table.shape[1:] != (len(self.names) + len(self.constants),):
            return rows
        has_constants = (table[:, list(self.constants)] == list(self.constants.values())).all()
        return np.delete(table, list(self.constants), axis=1) if has_constants else rows

    def code(self, columns: Columns) -> Array:
        design = self.design
        if not design.contrasts:
            numbers = [cols.as_floats(columns[name], f"Column {name!r}") for name in self.names]
            return np.column_stack(numbers)
        codes, labels = pd.factorize(columns[self.names[0]])
        rows = np.full((len(labels) + 1, len(design.columns)), np.nan)
        for row, label in zip(rows, labels.tolist(), strict=False):
            if (sample := design.position(label)) is None:
                raise InputError(design.no_such(label))
            row[:] = design.matrix[sample]
        return rows[codes]  # a gap has the code -1, and so the last row

    def code_with(self, values: Mapping[Any, Any], samples: Index) -> Array:
        matrix = self.design.matrix[samples].copy()
        for name, value in values.items():
            matrix[:, self.names.index(name)] = cols.numbers([value], f"The value of {name!r}")
        return matrix


@dataclass(frozen=True)
class Factor:
    """A factor's values in some rows: codes of `levels`, or else rows x columns of numbers."""

    values: Array
    levels: list[Any] | None = None
    contrast: Any = None

    @property
    def keys(self) -> list[Array]:
        return [self.values] if self.levels is not None else list(self.values.T)

    def take(self, rows: Array) -> Factor:
        return Factor(self.values.take(rows, axis=0), self.levels, self.contrast)

    def for_patsy(self, with_contrast: bool = False) -> Any:
        """patsy takes a bare categorical's codes, but goes through labels or a C() row by row."""
        if self.levels is None:
            return self.values
        index = pd.Index(self.levels, dtype=object, tupleize_cols=False)
        categorical = pd.Categorical.from_codes(self.values, index)
        return patsy.builtins.C(categorical, self.contrast) if with_contrast else categorical

    def shown(self) -> Any:
        if self.levels is not None:
            return [self.levels[code] for code in self.values]
        if self.values.shape[1] == 1:
            return self.values[:, 0]
        return [tuple(row) for row in self.values.tolist()]


def _factor(expression: Expression, evaluated: Evaluated, kept: Array) -> Factor:
    """A factor in the rows that are kept, as numbers unless it is text or stands in C(...)."""
    code = expression.code
    what = f"The term {code!r}"
    data = kept_rows(evaluated.data, kept)
    if data.ndim == 2:
        return Factor(np.column_stack([cols.numbers(column, what) for column in data.T]))
    data = cols.plain(data)
    if data.dtype.kind == "f" and not expression.reading.is_bare:
        data = pd.Series(cols.restore_decimals(cols.numbers(data, what)))
    coding = evaluated.coding
    if coding is None:
        if data.dtype.kind in "if":
            return Factor(cols.numbers(data, what)[:, None])
        holds_dates = data.dtype.kind in "mM" or hasattr(data.iloc[0], "strftime")
        if holds_dates and not isinstance(data.dtype, pd.CategoricalDtype):
            raise InputError(
                f"{code!r} holds dates or durations. For a trend, convert it to numbers, as "
                f"(dates - dates.min()).dt.days does; for one sample a date, write C({code})."
            )
        cols.refuse_numerals(data, code)
        coding = Categorical(data)

    codes, levels = cols.labels(data, code)
    if coding.levels is not None:
        ordered = [level for level in coding.levels if level in levels]
        if left_out := [level for level in levels if level not in ordered]:
            raise InputError(f"{code!r} leaves out {listing(left_out)}. Add it to levels=.")
        codes = np.array([ordered.index(level) for level in levels])[codes]
        levels = ordered
    return Factor(codes, levels, coding.contrast)


def _spelled(name: str, factors: Mapping[str, Factor]) -> str:
    """A column's name, with dates and intervals written as they print."""
    for factor in factors.values():
        for level in factor.levels or ():
            if not isinstance(level, str | int | float):
                name = name.replace(repr(level), str(level))
    return name


@dataclass
class FormulaCoder:
    """The right side of a formula, frozen on the data. It pickles as its fields alone."""

    formula: str
    columns: dict[Any, pd.Series]
    namespace: Namespace
    index: pd.Index
    freq: Array | None
    kept: Array = field(default_factory=lambda: np.zeros(0, bool))

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @property
    def names(self) -> list[Any]:
        return list(self.columns)

    @cached_property
    def _terms(self) -> list[patsy.Term]:
        return parse_model(self.formula)[1]

    @cached_property
    def _sites(self) -> dict[str, list[str]]:
        return site_terms(self.formula)

    @cached_property
    def _random(self) -> set[str]:
        """The factors that only name sites."""
        return set(self.expressions) - set(factor_codes(self._terms))

    @cached_property
    def expressions(self) -> dict[str, Expression]:
        codes = factor_codes(self._terms) + [c for codes in self._sites.values() for c in codes]
        return {c: Expression(c, self.columns, self.namespace, self.freq) for c in codes}

    @cached_property
    def evaluated(self) -> dict[str, Evaluated]:
        return {c: e.evaluate(self.columns, self.index) for c, e in self.expressions.items()}

    # The data's own design, once `kept` is known

    @cached_property
    def _samples(self) -> tuple[Array, Array, dict[str, Factor]]:
        """Each row's sample, a representative row of each sample, and the factors in those."""
        factors = {c: _factor(e, self.evaluated[c], self.kept) for c, e in self.expressions.items()}
        for term in self._terms:
            parts = [factors[each.code] for each in term.factors]
            widths = [len(part.levels or part.keys) for part in parts]
            check_size(math.prod(widths) - 1, f"The term {term.name()!r}")
        keys = [key for factor in factors.values() for key in factor.keys]
        sample, representative = cols.distinct_rows(keys or [np.zeros(self.kept.sum(), int)])
        return sample, representative, {c: f.take(representative) for c, f in factors.items()}

    @cached_property
    def _info(self) -> patsy.DesignInfo:
        """patsy's coding of the terms. One row is enough for it, since the levels are known."""
        factors = self._samples[2]
        for code, factor in factors.items():
            for option in ("reference", "omit"):  # patsy would take an unknown one for a position
                named = getattr(factor.contrast, option, None)
                if named is not None and factor.levels is not None and named not in factor.levels:
                    raise InputError(
                        f"{code!r} names the level {named!r}, which the rows in use do not have. "
                        f"Their levels are {listing(factor.levels)}."
                    )
        first = np.arange(1)
        values = {c: each.take(first).for_patsy(with_contrast=True) for c, each in factors.items()}
        terms = [patsy.Term([patsy.LookupFactor(f.code) for f in t.factors]) for t in self._terms]
        with reported("Cannot code the design"):
            termlists = [[patsy.INTERCEPT, *terms]]
            return patsy.design_matrix_builders(termlists, lambda: iter([values]), 0)[0]

    @property
    def least_width(self) -> int:
        """The columns of the main effects, which are known before any row is coded."""
        factors = self._samples[2]
        main = [factors[term.factors[0].code] for term in self._terms if len(term.factors) == 1]
        return sum(len(each.levels) - 1 if each.levels else 1 for each in main)

    def _matrix(self, factors: Mapping[str, Factor]) -> Array:
        """All columns, the intercept and any aliased ones included."""
        if not self._terms:
            return np.ones((len(next(iter(factors.values())).values) if factors else 1, 1))
        values = {code: factors[code].for_patsy() for code in factor_codes(self._terms)}
        keep_all = patsy.NAAction(NA_types=[])
        with reported("Cannot code the design"):
            return np.asarray(patsy.build_design_matrices([self._info], values, keep_all)[0])

    def _site_codes(self, factors: Mapping[str, Factor]) -> Array:
        """Rows x random terms: each row's site among the data's, or -1 for a new one."""
        columns = []
        for codes in self._sites.values():
            known = pd.MultiIndex.from_arrays([self._samples[2][code].values for code in codes])
            wanted = pd.MultiIndex.from_arrays([factors[code].values for code in codes])
            columns.append(known.unique().sort_values().get_indexer(wanted))
        return np.transpose(columns)

    def _site_columns(self) -> dict[str, list[Any]]:
        """For each random term, the user's columns that name its sites."""
        counts = self._site_codes(self._samples[2]).max(0) + 1 if self._sites else []
        rows = self.kept.sum() if self.freq is None else self.freq[self.kept].sum()
        for name, count in zip(self._sites, counts, strict=True):
            if not 1 < count < rows:
                raise InputError(
                    f"{name} needs two or more sites, and some with several rows, but has "
                    f"{count:,} in {rows:,.0f} rows. Choose another grouping."
                )
        return {
            name: [self.expressions[code].columns[0] for code in codes]
            for name, codes in self._sites.items()
        }

    def _variables(self) -> dict[Any, Any]:
        """The columns' own values if each sample has one, as under log(dose) but not age > 40."""
        sample, representative, factors = self._samples
        bare = {e.columns[0] for e in self.expressions.values() if e.reading.is_bare}
        variables = {}
        for name, column in self.columns.items():
            column = cols.plain(kept_rows(column, self.kept))
            if name not in bare and len(representative) < len(sample):
                codes = pd.factorize(column)[0]
                if codes.min() < 0 or (codes[representative][sample] != codes).any():
                    return {code: factor.shown() for code, factor in factors.items()}
            own = column.iloc[representative]
            variables[name] = own.to_numpy() if own.dtype.kind in "if" else own.tolist()
        return variables or {code: factor.shown() for code, factor in factors.items()}

    def _levels(self, contrasts: Mapping[str, tuple[list[Any], Array]]) -> dict[Any, list[Any]]:
        """The levels of each column that enters as a factor, the reference first."""
        levels = {}
        for code, expression in self.expressions.items():
            own = self._samples[2][code].levels
            if own is not None and expression.reading.is_bare and code not in self._random:
                first = int(contrasts[code][1].any(1).argmin()) if code in contrasts else 0
                levels[expression.columns[0]] = [own[first], *own[:first], *own[first + 1 :]]
        return levels

    @cached_property
    def _coding(self) -> tuple[Design, Array, Array]:
        """The design, which of patsy's columns it keeps, and the others in terms of those."""
        factors = self._samples[2]
        variables = self._variables()
        sites = self._site_columns()
        if factors:
            check_several(next(iter(variables.values())))
        names = [_spelled(name, factors) for name in self._info.column_names[1:]]
        term_of = []
        contrasts = {}
        categorical = []  # for each column, whether its term has factors only
        for term, codings in list(self._info.term_codings.items())[1:]:
            codes = [factor.name() for factor in term.factors]
            width = sum(coding.num_columns for coding in codings)
            term_of += [term.name()] * width
            categorical += [all(factors[code].levels is not None for code in codes)] * width
            if len(codes) == 1 and (levels := factors[codes[0]].levels) is not None:
                contrast = codings[0].contrast_matrices[term.factors[0]]
                contrasts[term.name()] = levels, contrast.matrix

        by_degree = sorted(self._terms, key=lambda term: len(term.factors))
        terms = {term.name(): factor_codes([term]) for term in by_degree}
        described = zip(names, term_of, categorical, strict=True)
        cells = [name for name, term, is_cell in described if is_cell and len(terms[term]) > 1]
        # A basis that holds the constant, as cr() does, repeats the intercept.
        bases = {code: each.values for code, each in factors.items() if len(each.keys) > 1}
        full = {code for code, basis in bases.items() if np.allclose(basis.sum(1), 1)}
        cells += [name for name, term in zip(names, term_of, strict=True) if full & {*terms[term]}]
        whole = self._matrix(factors)
        kept = independent_columns(whole[:, 1:], names, droppable=cells)
        used = np.append(True, kept)
        aliases = np.zeros((used.sum(), 0))
        if not kept.all():
            aliases = np.linalg.lstsq(whole[:, used], whole[:, ~used])[0]
        matrix = whole[:, 1:][:, kept]
        design = Design(
            matrix,
            columns=np.array(names, object)[kept].tolist(),
            term_of=np.array(term_of, object)[kept].tolist(),
            terms=terms,
            variables=variables or {"sample": ["all"]},
            reference=reference_sample(matrix, np.array(categorical, bool)[kept]),
            contrasts=contrasts,
            levels=self._levels(contrasts),
            aliased=np.array(names, object)[~kept].tolist(),
            sites=sites,
            site_codes=self._site_codes(factors) if sites else None,
        )
        for term, columns in sites.items():
            if len(columns) == 1 and columns[0] in design.levels:
                raise InputError(f"{columns[0]!r} is both a factor and {term}. Keep one of them.")
        return design, used, aliases

    def design(self) -> tuple[Design, Array]:
        """The data's design, and each row's sample."""
        return self._coding[0], self._samples[0]

    # New rows

    def _at_new_rows(self, expression: Expression, columns: Columns, length: int) -> Evaluated:
        """Evaluate the new rows beside the data, so that x - x.min() keeps the data's minimum.

        If they change the data's own values, or depend on where they stand, the term is refused.
        """
        if expression.reading.is_bare:
            return expression.evaluate(columns, pd.RangeIndex(length))
        old = self.evaluated[expression.code]
        index = pd.RangeIndex(len(self.index) + length)
        found = []
        for new_first in (False, True):
            joined = {}
            for name in expression.columns:
                parts = [cols.plain(self.columns[name]), cols.plain(columns[name])]
                joined[name] = pd.concat(parts[::-1] if new_first else parts, ignore_index=True)
            both = expression.evaluate(joined, index)
            is_new = index < length if new_first else index >= len(self.index)
            found.append(Evaluated(both.data[is_new], both.missing[is_new], both.coding))
            if not (_same(both.data[~is_new], old.data) and _same(found[0].data, found[-1].data)):
                raise InputError(f"The term {expression.code!r} {NOT_ROWWISE}")
        return found[0]

    def _recoded(self, code: str, evaluated: Evaluated, rows: Array) -> Factor:
        """A factor of new rows, in the data's levels."""
        own = self._samples[2][code]
        if own.levels is None:
            data = np.asarray(evaluated.data)[rows].reshape(rows.sum(), -1)
            return Factor(np.column_stack([cols.numbers(c, f"The term {code!r}") for c in data.T]))
        codes, labels = pd.factorize(evaluated.data[rows])
        places = {level: position for position, level in enumerate(own.levels)}
        positions = np.array([places.get(label, -1) for label in labels.tolist()])
        unknown = labels[positions < 0].tolist()
        if unknown and code not in self._random:
            raise InputError(
                f"{code!r} has no level {listing(unknown)}; it has {listing(own.levels)}."
            )
        # Any other label names a new site, unless it misspells a known one.
        known = {cols.spelling(level): level for level in own.levels} if unknown else {}
        if misspelt := [label for label in unknown if cols.spelling(label) in known]:
            meant = known[cols.spelling(misspelt[0])]
            raise InputError(
                f"{code!r} has no level {misspelt[0]!r}, but has {meant!r}. "
                "Give a known site's label the type and spelling that it has in the data, or "
                "a new site a label that is unlike any."
            )
        return Factor(positions[codes], own.levels, own.contrast)

    def _design_rows(self, factors: Mapping[str, Factor]) -> Array:
        """Rows x the columns of `Design.rows`."""
        _, used, aliases = self._coding
        whole = self._matrix(factors)
        if not np.allclose(whole[:, used] @ aliases, whole[:, ~used], atol=ALIAS_TOLERANCE):
            raise InputError(
                "That cell has no data, and the interaction leaves it free. "
                "Join the factors with +."
            )
        rows = whole[:, used][:, 1:]
        return np.hstack([rows, self._site_codes(factors)]) if self._sites else rows

    def code(self, columns: Columns) -> Array:
        length = len(next(iter(columns.values())))
        columns = {name: column.reset_index(drop=True) for name, column in columns.items()}
        evaluated = {c: self._at_new_rows(e, columns, length) for c, e in self.expressions.items()}
        complete = ~np.any([each.missing for each in evaluated.values()], axis=0)
        rows = np.full((length, self._coding[0].rows.shape[1]), np.nan)
        if complete.any():
            factors = {c: self._recoded(c, each, complete) for c, each in evaluated.items()}
            rows[complete] = self._design_rows(factors)
        return rows

    def code_with(self, values: Mapping[Any, Any], samples: Index) -> Array:
        own_sample, representative, factors = self._samples
        factors = dict(factors)
        for code, expression in self.expressions.items():
            others = [name for name in expression.columns if name not in values]
            if len(others) == len(expression.columns):
                continue
            length = len(own_sample) if others else 1
            columns = {name: pd.Series([value] * length) for name, value in values.items()}
            for name in others:
                columns[name] = kept_rows(self.columns[name], self.kept).reset_index(drop=True)
            evaluated = self._at_new_rows(expression, columns, length)
            if evaluated.missing.any():
                raise InputError(f"{code!r} has no value at {dict(values)}.")
            factor = self._recoded(code, evaluated, np.ones(length, bool))
            factors[code] = factor.take(representative if others else 0 * representative)
            if others and not np.allclose(factors[code].values[own_sample], factor.values):
                raise InputError(
                    f"Cannot average over {listing(others)}, which enters only through {code!r}. "
                    "Add it to the formula as a term of its own."
                )
        chosen = np.arange(len(representative))[samples]
        return self._design_rows({code: each.take(chosen) for code, each in factors.items()})


def _same(first: Any, second: Any) -> bool:
    """Whether two evaluations of a factor differ by no more than rounding."""
    first = np.asarray(first)
    second = np.asarray(second)
    if first.dtype.kind in "biuf" and second.dtype.kind in "biuf":
        size = np.nanmax(np.abs(second.astype(float)), initial=0)
        return np.allclose(first, second, rtol=1e-9, atol=1e-12 * size, equal_nan=True)
    return pd.Series(first.ravel(), dtype=object).equals(pd.Series(second.ravel(), dtype=object))
