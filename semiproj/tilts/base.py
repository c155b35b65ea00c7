"""`Tilt`: a weight function on the data.

It builds the likelihood, and leads from the likelihood's standardised slopes back to the user's
parameters. Everything is worked out on first use, so saved results open without the user's code.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..blocks import CACHE, Array
from ..data.columns import distinct_rows
from ..data.model_data import ModelData
from ..likelihood.optimize.likelihood import Likelihood
from ..likelihood.optimize.solver import Restriction
from ..likelihood.problem.problem import Rows
from ..likelihood.remainder.covariates import DesignTerm

MERGED_BELOW = 0.8  # the share of distinct responses below which merging ties saves work


@dataclass(frozen=True)
class TiltLabels:
    """All that is known of a tilt without the data."""

    name: str
    terms: list[str]
    params: list[str]
    column_of: list[int]  # for each parameter, its column of the design
    term_of: list[str]  # and its term of the design
    notes: list[str]
    log_linear: bool = True  # whether params are the design's columns by the same terms
    has_alpha: bool = True  # whether w has a free constant


class Tilt(ABC):
    """Design rows are in the likelihood's coordinates, except in `standardised`."""

    data: ModelData
    point_masses: tuple[float, ...] = ()  # the values that the tilt treats apart
    cure_for_separation: str

    @property
    @abstractmethod
    def labels(self) -> TiltLabels: ...

    @property
    @abstractmethod
    def likelihood(self) -> Likelihood: ...

    @property
    @abstractmethod
    def to_params(self) -> Array:
        """params = to_params @ slopes."""

    @property
    @abstractmethod
    def design_map(self) -> Array:
        """From the slopes of the standardised design's columns to those of the user's."""

    @property
    def design_terms(self) -> list[DesignTerm]:
        """The terms of the formula, main effects first, as functions of the standardised rows."""
        design = self.data.design
        loadings = np.pad(np.linalg.inv(self.design_map), ((0, len(design.sites)), (0, 0)))
        origin = design.matrix[self.likelihood.problem.anchor]
        terms = []
        for name, factors in design.terms.items():
            own = np.flatnonzero([term == name for term in design.term_of])
            kinds = len(factors) == 1, name in design.contrasts
            if own.size:
                values = design.matrix[:, own]
                terms.append(DesignTerm(name, *kinds, values, loadings[:, own], origin[own]))
        return terms

    @abstractmethod
    def arguments(self) -> dict[str, Any]:
        """The arguments of `bind` that rebuild this tilt on the same data."""

    @abstractmethod
    def resampled(self, rows: Array) -> Tilt:
        """The same tilt on a resample of the rows."""

    @abstractmethod
    def standardised(self, design_rows: Array) -> Array:
        """Rows of the user's design in the likelihood's coordinates."""

    @abstractmethod
    def log_weight(self, slopes: Array, row: Array, y: Array) -> tuple[Array, Array]:
        """log w at responses, without its constant, and its derivative: points x slopes."""

    @abstractmethod
    def linear_terms(self, slopes: Array, row: Array, y: Array) -> Array:
        """The terms of the likelihood's `linear_form` at any responses, as one row needs them."""

    @abstractmethod
    def constant_gradient(self, design_rows: Array) -> Array:
        """Rows x slopes: what standardising moved from alpha into the log-weights."""

    @abstractmethod
    def sample_slopes(self, slopes: Array) -> Array:
        """Samples x terms: each sample's own parameters, in the user's units."""

    @abstractmethod
    def slope_gradient(self, sample: int) -> Array:
        """The derivative of one row of `sample_slopes`."""

    @abstractmethod
    def drift(self, design_rows: Array, recession: Array) -> Array:
        """For each row, how its tilt moves along the directions of recession."""

    @abstractmethod
    def alike(self, first: Array, second: Array) -> Restriction | str:
        """The restriction that makes these design rows alike, or why there is none."""


def observations(data: ModelData, merge_ties: bool = False) -> tuple[Rows, Array | slice]:
    """The rows, and a representative row for each atom. Ties are merged where that saves work."""
    y = data.y
    if not merge_ties and y.shape[1] * len(data.design) > CACHE // 8:
        probe = y[0, :: y.shape[1] // 2048 + 1]
        merge_ties = len(np.unique(probe)) < MERGED_BELOW * len(probe)
    if merge_ties:
        atom, representative = distinct_rows(list(y))
        rows = Rows(data.sample, atom, data.freq, data.weight)
        if (atoms := data.censoring) is not None:
            entry = None if data.entry is None else atoms.values.searchsorted(data.entry, "right")
            rows = replace(rows, first=atoms.first, entry=entry)
        return rows, representative
    return Rows(data.sample, np.arange(y.shape[1]), data.freq, data.weight), slice(None)


def as_points(y: Array) -> Array:
    """From responses x rows to what the user's function takes: a vector, or rows x responses."""
    return y[0] if len(y) == 1 else y.T


def function_name(function: Any) -> str:
    return getattr(function, "__name__", type(function).__name__)
