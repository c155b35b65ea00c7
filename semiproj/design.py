"""The samples: their labels and their rows of the design. Plain data, whether or not a formula made them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from .columns import combine, factorize
from .exceptions import InputError, listing
from .likelihood.coordinates import DependentColumn, whitening
from .likelihood.problem import Array

MAX_PARAMS = 2000


def short_name(label: Any) -> str:
    if hasattr(label, "items"):
        return ", ".join(f"{key}={value}" for key, value in label.items())
    return ", ".join(map(str, label)) if isinstance(label, tuple) else str(label)


def check_size(count: int, what: str) -> None:
    if count > MAX_PARAMS:
        raise InputError(
            f"{what} needs {count:,} or more coefficients; the limit is {MAX_PARAMS:,}. Is the grouping an ID column "
            "or a measurement? Group by a column with fewer levels, or enter a measurement without C()."
        )


def _check_several(labels: list[Any]) -> None:
    if len(labels) < 2:
        raise InputError(f"There is only one sample, {labels[0]!r}. The model compares two or more: check the groups.")


def independent_columns(matrix: Array, names: list[str], labels: list[Any], droppable: Sequence[bool]) -> Array:
    """Which columns to keep. Only the `droppable` ones, which empty cells explain, may depend on the others."""
    _check_several(labels)
    kept = np.ones(len(names), bool)
    while True:
        try:
            whitening(matrix[:, kept].T)
        except DependentColumn as dependent:
            index = np.flatnonzero(kept)[dependent.index]
            if not droppable[index]:
                raise InputError(
                    f"The design's column {names[index]!r} is constant or collinear with the columns before it. "
                    "Drop that term, or centre it if its values are large and close together."
                ) from None
            kept[index] = False
        else:
            return kept


@dataclass(frozen=True)
class Design:
    """One row for each sample. The intercept is left out, since g_ref absorbs it."""

    matrix: Array
    columns: list[str]
    terms: list[tuple[str, list[str]]]  # for each column: its term, and the factors of that term
    labels: list[Any]
    variables: list[Any]  # what the parts of a label are values of
    contrasts: dict[str, tuple[list[Any], Array]] = field(default_factory=dict)  # a factor's levels and their coding
    aliased: list[str] = field(default_factory=list)

    @classmethod
    def of_labels(cls, groups: Any, name: str) -> tuple[Design, Array]:
        sample, labels = factorize(groups)
        _check_several(labels)
        check_size(len(labels) - 1, f"The grouping {name!r}")
        matrix, columns = np.eye(len(labels))[:, 1:], [f"{name}[T.{label}]" for label in labels[1:]]
        return cls(matrix, columns, [(name, [name])] * len(columns), labels, [name], {name: (labels, matrix)}), sample

    @classmethod
    def of_matrix(cls, exog: Array, names: list[str]) -> tuple[Design, Array]:
        """From the columns that vary."""
        check_size(len(names), "The design")
        sample, witness = combine([factorize(column)[0] for column in exog.T])
        matrix = exog[witness]
        labels = [tuple(row) if len(names) > 1 else row[0] for row in matrix.tolist()]
        independent_columns(matrix, names, labels, [False] * len(names))
        return cls(matrix, names, [(name, [name]) for name in names], labels, names), sample

    def take(self, samples: Array) -> Design:
        if len(samples) == len(self.labels):
            return self
        matrix, labels = self.matrix[samples], [self.labels[k] for k in samples]
        independent_columns(matrix, self.columns, labels, [False] * len(self.columns))
        return replace(self, matrix=matrix, labels=labels)

    @cached_property
    def reference(self) -> int:
        """The sample that the coding sets to zero, or else the first."""
        return int(self.matrix.any(1).argmin())

    @cached_property
    def others(self) -> list[int]:
        return [k for k in range(len(self.labels)) if k != self.reference]

    @cached_property
    def index(self) -> pd.Index:
        if len(self.variables) > 1:
            return pd.MultiIndex.from_tuples(self.labels, names=self.variables)
        return pd.Index(self.labels, name=self.variables[0], tupleize_cols=False)

    @cached_property
    def _positions(self) -> dict[Any, int]:
        return {label: k for k, label in enumerate(self.labels)}

    @cached_property
    def _dates(self) -> dict[Any, int]:
        """Dates by their usual spelling."""
        dated = ((k, label) for k, label in enumerate(self.labels) if hasattr(label, "strftime"))
        return {str(label).removesuffix(" 00:00:00"): k for k, label in dated}

    def position(self, label: Any) -> int | None:
        try:
            return self._positions.get(label, self._dates.get(label))
        except TypeError:  # not hashable
            return None

    def caption(self, label: Any) -> str:
        """A label that can stand alone: a bare number gets the name of its variable."""
        if hasattr(label, "items"):
            return short_name(label)
        parts = label if isinstance(label, tuple) and len(self.variables) > 1 else (label,)
        return ", ".join(
            f"{name}={part:.6g}"
            if isinstance(part, float)
            else f"{name}={part}"
            if isinstance(part, int)
            else str(part)
            for name, part in zip(self.variables, parts, strict=True)
        )

    def no_such(self, label: Any) -> str:
        return f"There is no sample {label!r}. The labels are {listing(self.labels)}."
