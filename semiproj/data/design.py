"""The samples: their labels and their rows of the design. It is plain data, formula or not."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ..blocks import Array
from ..exceptions import InputError, listing
from ..likelihood.problem.coordinates import DependentColumn, whitening
from .columns import distinct_rows, labels

MAX_PARAMS = 2000  # coefficients. A Newton step costs their cube


def short_name(label: Any) -> str:
    if hasattr(label, "items"):
        return ", ".join(f"{key}={value}" for key, value in label.items())
    return ", ".join(map(str, label)) if isinstance(label, tuple) else str(label)


def level_name(level: Any) -> str:
    """Whole numbers are floats in a column that has missing values, but are still codes."""
    return short_name(int(level) if isinstance(level, float) and level.is_integer() else level)


def check_size(count: int, what: str) -> None:
    if count > MAX_PARAMS:
        raise InputError(
            f"{what} needs {count:,} or more coefficients; the limit is {MAX_PARAMS:,}. Is the "
            "grouping an ID column or a measurement? Group by a column with fewer levels, "
            "write many small groups as (1 | group), or enter a measurement without C()."
        )


def check_several(samples: Sequence[Any]) -> None:
    if len(samples) < 2:
        raise InputError(
            f"There is only one sample, {np.asarray(samples, object).tolist()[0]!r}. Check the "
            "groups; or to fit one sample alone, write the formula as 'y ~ 1'."
        )


def independent_columns(matrix: Array, names: list[str], droppable: Sequence[str] = ()) -> Array:
    """Which columns to keep. Only the `droppable` ones, whose dependence is no mistake, may go."""
    kept = np.ones(len(names), bool)
    while kept.any():
        try:
            whitening((matrix if kept.all() else matrix[:, kept]).T)
        except DependentColumn as dependent:
            index = np.flatnonzero(kept)[dependent.index]
            if names[index] not in droppable:
                raise InputError(
                    f"The design's column {names[index]!r} is constant or collinear with the "
                    "columns before it. Drop that term, or centre it if its values are large and "
                    "close together."
                ) from None
            kept[index] = False
        else:
            break
    return kept


def reference_sample(matrix: Array, factor_columns: Array) -> int:
    """The sample that the coding sets to zero, or else the first at the factors' references."""
    off_reference = matrix[:, factor_columns].any(1)
    return int((2 * off_reference + matrix.any(1)).argmin())


@dataclass(frozen=True)
class Design:
    """One row for each sample. The intercept is left out, since g_ref absorbs it."""

    matrix: Array
    columns: list[str]
    term_of: list[str]  # for each column
    terms: dict[str, list[str]]  # the factors of each term, in the order of sequential tests
    variables: dict[Any, Any]  # what labels are made of, with each one's value in each sample
    reference: int
    contrasts: dict[str, tuple[list[Any], Array]] = field(default_factory=dict)  # by term
    levels: dict[Any, list[Any]] = field(default_factory=dict)  # by column, the reference first
    aliased: list[str] = field(default_factory=list)
    sites: dict[str, list[Any]] = field(default_factory=dict)  # each random term's columns
    site_codes: Array | None = None  # samples x random terms

    @classmethod
    def of_labels(cls, groups: Any, name: str) -> tuple[Design, Array]:
        """The design of a one-way layout, and each row's sample."""
        sample, levels = labels(groups.copy(), name)
        check_several(levels)
        check_size(len(levels) - 1, f"The grouping {name!r}")
        matrix = np.eye(len(levels))[:, 1:]
        design = cls(
            matrix,
            columns=[f"{name}[T.{level}]" for level in levels[1:]],
            term_of=[name] * (len(levels) - 1),
            terms={name: [name]},
            variables={name: levels},
            reference=0,
            contrasts={name: (levels, matrix)},
            levels={name: levels},
        )
        return design, sample

    @classmethod
    def of_columns(cls, columns: dict[str, Array]) -> tuple[Design, Array]:
        """From numeric columns that vary."""
        names = list(columns)
        check_size(len(names), "The design")
        sample, representative = distinct_rows(list(columns.values()))
        matrix = np.column_stack([column[representative] for column in columns.values()])
        independent_columns(matrix, names)
        variables = dict(zip(names, matrix.T, strict=True))
        reference = reference_sample(matrix, np.zeros(len(names), bool))
        terms = {name: [name] for name in names}
        return cls(matrix, names, names, terms, variables, reference), sample

    def __len__(self) -> int:
        return len(self.matrix)

    @cached_property
    def rows(self) -> Array:
        """`matrix`, and after its columns the number of each sample's site in each random term."""
        return self.matrix if self.site_codes is None else np.hstack([self.matrix, self.site_codes])

    def take(self, samples: Array) -> Design:
        """The design of some samples, in order."""
        if len(samples) == len(self):
            return self
        check_several([self.label(k) for k in samples[:2]])
        independent_columns(self.matrix[samples], self.columns)
        variables = {name: [each[k] for k in samples] for name, each in self.variables.items()}
        reference = min(int(samples.searchsorted(self.reference)), len(samples) - 1)
        return replace(self, matrix=self.matrix[samples], variables=variables, reference=reference)

    @cached_property
    def others(self) -> Array:
        """All samples but the reference."""
        return np.delete(np.arange(len(self)), self.reference)

    def overshoot(self, rows: Array) -> Array:
        """How far each row lies beyond the data, in units of that end's distance from the mean.

        Only main effects count, so a new combination of values within their ranges has none.
        """
        low, high, reach_below, reach_above = self._ranges
        rows = rows[:, : len(low)]
        beyond = np.maximum((low - rows) / reach_below, (rows - high) / reach_above)
        return beyond.max(1, initial=0)

    @cached_property
    def _ranges(self) -> tuple[Array, Array, Array, Array]:
        """Each column's least and greatest value, and the unit of distance beyond each."""
        main = np.array([len(self.terms[term]) == 1 for term in self.term_of], bool)
        alone = np.array([self.term_of.count(term) == 1 for term in self.term_of])
        low, high, mean = self.matrix.min(0), self.matrix.max(0), self.matrix.mean(0)
        # A spline's column is zero on most rows, so its whole range is the unit.
        reach = np.where(alone, [mean - low, high - mean], high - low)
        reach = np.where(main | ~main.any(), reach, np.inf)
        return low, high, reach[0], reach[1]

    def _labels(self, samples: slice) -> list[Any]:
        parts = [values[samples] for values in self.variables.values()]
        parts = [part if isinstance(part, list) else part.tolist() for part in parts]
        return list(zip(*parts, strict=True)) if len(parts) > 1 else parts[0]

    @cached_property
    def labels(self) -> list[Any]:
        return self._labels(slice(None))

    def label(self, sample: int) -> Any:
        return self._labels(slice(sample, sample + 1))[0]

    @cached_property
    def index(self) -> pd.Index:
        names = list(self.variables)
        if len(names) > 1:
            return pd.MultiIndex.from_tuples(self.labels, names=names)
        return pd.Index(self.labels, name=names[0], tupleize_cols=False)

    @cached_property
    def _positions(self) -> dict[Any, int]:
        positions = {label: k for k, label in enumerate(self.labels)}
        dated = ((k, label) for k, label in enumerate(self.labels) if hasattr(label, "strftime"))
        return {str(label).removesuffix(" 00:00:00"): k for k, label in dated} | positions

    def position(self, label: Any) -> int | None:
        """The sample with this label. A date may be given in its usual spelling."""
        try:
            return self._positions.get(label)
        except TypeError:  # not hashable
            return None

    @property
    def saturated(self) -> bool:
        """Whether each sample has a tilt of its own, as in the paper."""
        return len(self.columns) == len(self) - 1 and not self.sites

    @property
    def site_names(self) -> list[str]:
        """Each random term's grouping, such as "school:class"."""
        return [name.removeprefix("(1 | ").removesuffix(")") for name in self.sites]

    @property
    def site_columns(self) -> list[Any]:
        """The user's columns that name random sites, and are no factors besides."""
        return [name for names in self.sites.values() for name in names if name not in self.levels]

    @cached_property
    def covariates(self) -> list[Any]:
        """The variables with more than two values that enter as numbers, and not as factors."""
        labelling = self.variables if self.saturated else {*self.levels, *self.site_columns}
        numeric = (item for item in self.variables.items() if item[0] not in labelling)
        return [name for name, values in numeric if len(pd.unique(pd.Series(values))) > 2]

    @property
    def has_covariate(self) -> bool:
        return bool(self.covariates)

    @cached_property
    def level_codes(self) -> dict[Any, Array]:
        """For each factor that labels the samples, the position of each one's level."""
        codes = {}
        for name in self.levels.keys() & self.variables.keys():
            position = {level: j for j, level in enumerate(self.levels[name])}
            codes[name] = np.array([position.get(value, -1) for value in self.variables[name]])
        return codes

    def has_level(self, name: Any, level: Any) -> Array | None:
        """Whether each sample has it; None if it is no value of a variable that labels them."""
        if name in self.covariates and isinstance(level, int | float):
            return np.equal(self.variables[name], level)
        if name not in self.level_codes or level not in self.levels[name]:
            return None
        return self.level_codes[name] == self.levels[name].index(level)

    def sets_levels(self, names: Iterable[Any]) -> bool:
        """Whether giving these columns values names a level that many rows may have."""
        factors = {*self.levels, *self.variables} - {*self.covariates, *self.site_columns}
        return set(names) <= factors

    def caption(self, label: Any) -> str:
        """A label that can stand alone: a bare number gets the name of its variable."""
        if hasattr(label, "items"):
            return short_name(label)
        parts = label if isinstance(label, tuple) and len(self.variables) > 1 else (label,)
        captions = []
        for name, part in zip(self.variables, parts, strict=True):
            text = f"{part:.6g}" if isinstance(part, float) else str(part)
            captions.append(f"{name}={text}" if isinstance(part, int | float) else text)
        return ", ".join(captions)

    def no_such(self, label: Any) -> str:
        first = self._labels(slice(13))  # one more than `listing` shows, so that it adds "..."
        return f"There is no sample {label!r}. The labels are {listing(first)}."
