"""Observations and a tilt, assembled into a likelihood; and the way back to the user's labels and units."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from .columns import combine, factorize
from .design import Design, check_size
from .exceptions import InputError, UnknownSampleError, listing
from .formula import NOT_ROWWISE
from .likelihood.base import Likelihood, Target
from .likelihood.coordinates import DependentColumn, standardise
from .likelihood.covariates import DENSE_SAMPLES, exponential_likelihood
from .likelihood.fit import Fit
from .likelihood.problem import CACHE, Array, Problem, Rows
from .observations import Observations
from .terms import Deferred, Terms, freeze_terms, function_name, is_formula
from .tilts import Tilt, Weight
from .weight_functions import WeightFunctions

MAX_REACH = 1e21
MAX_CELLS = 10**10


@dataclass(frozen=True)
class Outline:
    """All that is known of a model without its data."""

    formula: str | None
    responses: list[str]
    design: Design
    sizes: Array
    dropped: int
    weighting: list[str]
    tilt: str
    terms: list[str]
    names: list[str]
    term_of: list[str]  # for each coefficient, its term of the design
    notes: list[str]


class Specification(ABC):
    likelihood: Likelihood
    rows: Rows
    to_params: Array  # params = to_params @ slopes
    outline: Outline

    def __init__(self, observations: Observations, tilt: Tilt) -> None:
        self.observations, self.tilt, self.design = observations, tilt, observations.design
        rows = len(observations.sample) if observations.freq is None else observations.freq.sum()
        if rows == len(self.design.labels) == len(self.design.columns) + 1 > 2:
            raise InputError("Every row is a sample of its own. Is the grouping an ID column? Choose a coarser one.")

    def _atoms(self) -> Array | slice:
        """Set `rows`, and return a row for each atom. Ties are merged where that saves work."""
        observations = self.observations
        y, m = observations.y, len(self.design.labels)
        atom, witness = np.arange(y.shape[1]), slice(None)
        if y.shape[1] * m > CACHE // 8:
            probe = y[0, :: y.shape[1] // 2048 + 1]
            if m > DENSE_SAMPLES or len(np.unique(probe)) < 0.8 * len(probe):
                atom, witness = combine([factorize(column)[0] for column in y])  # type: ignore[assignment]
        if m * (int(atom.max()) + 1) > MAX_CELLS:
            raise InputError(
                f"{m:,} distinct rows of the design times {atom.max() + 1:,} distinct responses is more than the "
                f"limit of {MAX_CELLS:.0e}. Round the response or the covariates."
            )
        self.rows = Rows(observations.sample, atom, observations.freq, observations.weight)
        return witness

    def _outline(self, tilt: str, terms: list[str], names: list[str], term_of: list[str], notes: list[str]) -> Outline:
        given = self.observations
        weighting = [name for name, w in (("frequency", given.freq), ("sampling", given.weight)) if w is not None]
        sizes = self.likelihood.problem.sizes if given.weight is None else np.bincount(given.sample, given.freq)
        formula = given.recipe.formula if given.recipe else None
        return Outline(
            formula, given.responses, self.design, sizes, given.dropped, weighting, tilt, terms, names, term_of, notes
        )

    def target(self, l: Any) -> Target:
        """The distribution that a label, a tuple or a dict addresses."""
        design, sample = self.design, self.design.position(l)
        if sample is not None:
            return Target(self.likelihood.problem.design[sample], sample)
        named = isinstance(l, Mapping | pd.Series)
        parts = l if isinstance(l, tuple) else (l,)
        if not named and (len(parts) != len(design.variables) or any(np.ndim(part) or part is None for part in parts)):
            raise UnknownSampleError(
                design.no_such(l) + " Name one sample at a time." * (l is None or isinstance(l, list))
            )
        if named and (sample := design.position(tuple(l.get(name) for name in design.variables))) is not None:
            return self.target(design.labels[sample])
        try:
            rows = self.observations.code(l if named else [parts])
        except InputError as error:
            if named:
                raise
            one_factor = len(design.variables) == 1 and design.contrasts
            raise UnknownSampleError(design.no_such(l) + ("" if one_factor else f" {error}")) from None
        if len(rows) != 1:
            raise InputError(f"Give one value for each of {listing(design.variables)}; predict() takes many rows.")
        same = np.flatnonzero((design.matrix == rows[0]).all(1))
        return self.target(design.labels[same[0]]) if same.size else Target(self.standardised(rows)[0], None)

    def check_determined(self, fit: Fit, rows: Array) -> None:
        """Refuse the new rows whose distribution the data do not determine."""
        flat, design, values = fit.solution.flat, fit.problem.design, fit.problem.values
        beyond = ((rows < design.min(0) - 1e-9) | (rows > design.max(0) + 1e-9)).any(1)
        extremes, most = np.append(values.argmin(1), values.argmax(1)), max(0.03, 5 / fit.problem.nobs)
        if any(fit.law(self.target_at(row)).unit[extremes].max() > most for row in rows[beyond]):
            raise InputError(
                "That row lies too far beyond the data. The model puts mass only on the responses observed, and there "
                "it would pile up on the most extreme of them. Stay within the range of the covariates."
            )
        if flat.size:  # a new row then has a distribution only if it drifts with some sample
            seen = np.array([self.drift(fit.target(k), flat) for k in range(len(self.design.labels))])
            if any(np.abs(seen - self.drift(self.target_at(row), flat)).max(1).min() > 1e-6 for row in rows):
                raise InputError("Separation leaves the distribution at that row undetermined. See the summary.")

    def predict(self, fit: Fit, exog: Any) -> pd.Series | pd.DataFrame:
        given = self.observations
        if exog is None:
            position, index, design = given.sample, given.index, fit.problem.design
        else:
            rows, position = np.unique(given.code(exog), axis=0, return_inverse=True)
            index, design = exog.index if isinstance(exog, pd.DataFrame) else None, self.standardised(rows)
            self.check_determined(fit, design)
        means = np.array([fit.problem.values @ fit.law(self.target_at(row)).masses for row in design])
        return pd.DataFrame(means[position.ravel()], index, given.responses).squeeze(axis=1)

    def response(self, name: str | None) -> int:
        responses = self.observations.responses
        if name is None and len(responses) == 1:
            return 0
        if name not in responses:
            raise InputError(f"Say which response: pass response= one of {listing(responses)}.")
        return responses.index(name)

    @abstractmethod
    def standardised(self, rows: Array) -> Array:
        """Rows of the design in the likelihood's coordinates."""

    @abstractmethod
    def target_at(self, row: Array) -> Target:
        """From a standardised row."""

    @abstractmethod
    def drift(self, target: Target, flat: Array) -> Array:
        """How a distribution's tilt moves along the undetermined directions of the slopes."""

    @abstractmethod
    def log_tilt(self, slopes: Array, target: Target, y: Array | None) -> tuple[Array, Array]:
        """log w at responses, without its constant, and its derivative in the slopes. None stands for h = 0."""

    @abstractmethod
    def sample_slopes(self, slopes: Array) -> Array:
        """Samples x terms: each sample's own parameters, in the user's units."""

    @abstractmethod
    def slope_gradient(self, sample: int) -> Array:
        """The derivative of a row of `sample_slopes`."""

    @abstractmethod
    def take(self, rows: Array) -> Specification:
        """The same model for a resample of the rows."""


def deferred_terms(tilt: Tilt, given: Observations, namespace: dict[str, Any]) -> Deferred:
    return Deferred(partial(freeze_terms, tilt, given.y, given.responses, namespace, given.freq))


class ExponentialSpecification(Specification):
    """`known` gives the terms and their values at the rows, which spares evaluating the user's code again."""

    def __init__(
        self,
        observations: Observations,
        tilt: Tilt,
        namespace: dict[str, Any],
        known: tuple[Terms, Array] | None = None,
    ) -> None:
        super().__init__(observations, tilt)
        design, self.namespace = self.design, namespace
        if known is None:
            function = deferred_terms(tilt, observations, namespace)
            known = replace(function.terms, function=function), function.terms(observations.y)
        self.terms, self.values = known
        check_size(len(design.columns) * len(self.terms.names), "The model")
        try:
            self.coordinates, terms, anchor = standardise(self.values, design.matrix, observations.sample)
        except DependentColumn as dependent:
            raise InputError(self._collinear(dependent)) from None
        witness = self._atoms()
        standard = self.coordinates.design(design.matrix)
        problem = Problem.tabulate(observations.y[:, witness], terms[:, witness], standard, anchor, self.rows)
        self.likelihood = exponential_likelihood(problem)
        if self.likelihood.reach > MAX_REACH:
            farthest = problem.values[:, np.abs(problem.terms).max(0).argmax()]
            raise InputError(
                f"The response {listing(farthest.tolist())} is too far from the others for the arithmetic of this "
                "tilt. If it is a code for a missing value, set it to NaN; if not, take logs."
            )
        self.to_params = self.coordinates.to_params(self.terms.linear)
        self.outline = self._outline(
            tilt if isinstance(tilt, str) else function_name(tilt),
            self.terms.names,
            [f"{column}:{term}" for column in design.columns for term in self.terms.names],
            [term for term, _ in design.terms for _ in self.terms.names],
            [self.terms.note] if self.terms.note else [],
        )

    def _collinear(self, dependent: DependentColumn) -> str:
        term, y = self.terms.names[dependent.index], self.observations.y
        if dependent.by_rounding:
            return (
                f"The tilt's term {term!r} has lost its digits to rounding, and is collinear with the terms before "
                f"it: the response, such as {y[0, 0]:.12g}, is large beside its spread. "
                "Subtract a typical value from it, or use tilt='normal', which does so."
            )
        cure = "Drop that term, or choose a tilt with fewer terms."
        if self.tilt == "two-part" and not (y == 0).any():
            cure = "The response has no zeros: use tilt='gamma'."
        elif is_formula(self.tilt) and "cr(" in term:
            cure = "Pass constraints='center' to cr()."
        return (
            f"The tilt's term {term!r} is constant or collinear with the terms before it, on the "
            f"{np.unique(y, axis=1).shape[1]:,} distinct values of the response. {cure}"
        )

    def standardised(self, rows: Array) -> Array:
        return self.coordinates.design(rows)

    def target_at(self, row: Array) -> Target:
        return Target(row, None)

    def drift(self, target: Target, flat: Array) -> Array:
        return target.row @ flat.reshape(len(target.row), -1)

    def log_tilt(self, slopes: Array, target: Target, y: Array | None) -> tuple[Array, Array]:
        if y is not None and not np.allclose(self.terms(self.observations.y[:, :2]), self.values[:, :2], 1e-9, 0):
            raise InputError(f"The tilt {NOT_ROWWISE}")
        terms = self.coordinates.terms(self.terms.constant[:, None] if y is None else self.terms(y))[1:]
        gradient = (target.row[:, None, None] * terms).reshape(len(slopes), -1).T
        return gradient @ slopes, gradient

    def sample_slopes(self, slopes: Array) -> Array:
        rows = self.likelihood.problem.design
        standard = (rows - rows[self.design.reference]) @ slopes.reshape(rows.shape[1], -1)
        return standard @ self.coordinates.rotation @ self.terms.linear

    def slope_gradient(self, sample: int) -> Array:
        rows = self.likelihood.problem.design
        return np.kron(rows[sample] - rows[self.design.reference], (self.coordinates.rotation @ self.terms.linear).T)

    def take(self, rows: Array) -> Specification:
        known = self.terms, self.values[:, rows]
        return ExponentialSpecification(self.observations.take(rows), self.tilt, self.namespace, known)


class WeightSpecification(Specification):
    def __init__(self, observations: Observations, tilt: Weight) -> None:
        super().__init__(observations, tilt)
        design, y = self.design, observations.y[:, self._atoms()]
        if len(design.columns) != len(design.others):
            raise InputError(
                "A tilts.Weight gives each sample its own theta, so the design must too: "
                "write y ~ C(group) or y ~ C(a) * C(b), or use an exponential tilt."
            )
        rows = np.eye(len(design.labels))[:, design.others]
        problem = Problem.tabulate(y, np.ones((1, y.shape[1])), rows, design.reference, self.rows)
        self.weights = WeightFunctions(tilt, design, problem)
        self.likelihood, self.to_params = self.weights.likelihood, self.weights.to_params
        check_size(self.likelihood.n_slopes, "The model")
        self.weights.check_feasible()

        parts = self.weights.parts
        terms = [f"theta{j}" for j in range(max(len(part.start) for part in parts.values()))]
        stem = ":".join(map(str, design.variables))
        coded = np.array_equal(design.matrix, rows)  # whether the formula's own names say which sample is meant
        columns = design.columns if coded else [f"{stem}[{design.labels[k]}]" for k in design.others]
        owners = [
            (c, term) for c, part in zip(columns, parts.values(), strict=True) for term in terms[: len(part.start)]
        ]
        name = "by sample" if isinstance(tilt.w, Mapping) else function_name(tilt.w)
        self.outline = self._outline(
            f"Weight({name}{'' if tilt.normalize else ', as given'})",
            terms,
            [f"{column}:{term}" for column, term in owners],
            [design.terms[0][0] if len(design.variables) == 1 else stem] * len(owners),
            [],
        )

    def standardised(self, rows: Array) -> Array:
        same = (rows[:, None] == self.design.matrix).all(2)
        if not same.any(1).all():
            raise InputError("With a tilts.Weight only the samples in the data have a distribution.")
        return self.likelihood.problem.design[same.argmax(1)]

    def target_at(self, row: Array) -> Target:
        return Target(row, self.design.others[row.argmax()] if row.any() else self.design.reference)

    def drift(self, target: Target, flat: Array) -> Array:
        return (flat * (self.weights.owner == target.sample)[:, None]).ravel()

    def log_tilt(self, slopes: Array, target: Target, y: Array | None) -> tuple[Array, Array]:
        assert target.sample is not None
        return (np.zeros(1), np.zeros((1, len(slopes)))) if y is None else self.weights.at(slopes, target.sample, y)

    def sample_slopes(self, slopes: Array) -> Array:
        table = np.full((len(self.design.labels), len(self.outline.terms)), np.nan)
        for sample, part in self.weights.parts.items():
            table[sample, : len(part.start)] = part.axes @ slopes[self.weights.owner == sample]
        return table

    def slope_gradient(self, sample: int) -> Array:
        own = self.to_params[self.weights.owner == sample]
        return np.pad(own, ((0, len(self.outline.terms) - len(own)), (0, 0)))

    def take(self, rows: Array) -> Specification:
        assert isinstance(self.tilt, Weight)
        return WeightSpecification(self.observations.take(rows), self.tilt)


def specify(observations: Observations, tilt: Tilt, namespace: dict[str, Any]) -> Specification:
    if isinstance(tilt, Weight):
        return WeightSpecification(observations, tilt)
    return ExponentialSpecification(observations, tilt, namespace)
