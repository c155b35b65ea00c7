"""The exponential tilt, w = exp(alpha + x'B h(y)), and the choice of its likelihood."""

import copy
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg

from ..blocks import Array
from ..data.design import Design, check_size
from ..data.expression import NOT_ROWWISE
from ..data.model_data import ModelData
from ..data.namespace import Namespace, loaded
from ..exceptions import InputError, listing
from ..likelihood.empirical.absorption import LEAST_LEVELS
from ..likelihood.empirical.censoring import Censored
from ..likelihood.empirical.dual import ExponentialDual
from ..likelihood.empirical.quadrature import Quadrature
from ..likelihood.optimize.likelihood import Likelihood
from ..likelihood.optimize.solver import Restriction
from ..likelihood.problem.coordinates import Coordinates, DependentColumn, standardise
from ..likelihood.problem.problem import Problem
from ..likelihood.remainder.covariates import level_keys
from ..likelihood.remainder.sites import SiteLikelihood, SiteVariances
from .base import Tilt, TiltLabels, function_name, observations
from .ends import Ends, ends_of
from .terms import (
    FAMILIES,
    Terms,
    formula_terms,
    function_terms,
    is_formula,
    named_terms,
    typical_values,
)

MAX_REACH = 1e21  # robust deviations of an outlier's term, beyond which the arithmetic fails
DUAL_SAMPLES = 64  # up to here the dual is the cheaper form of an unsaturated design
DUAL_SAMPLES_OF_SEVERAL = 400  # the same with several responses


class ExponentialTilt(Tilt):
    """`values` are the user's terms at the rows, and spare evaluating their code again."""

    cure_for_separation = (
        "Use a tilt with fewer terms, merge or drop samples, or call fit(penalty='firth') for "
        "finite estimates."
    )

    def __init__(
        self,
        tilt: Any,
        data: ModelData,
        namespace: Namespace,
        values: Array | None = None,
        centres: list[float] | None = None,
        horizons: list[float] | None = None,
        site_variances: SiteVariances | None = None,
    ) -> None:
        self.tilt = tilt
        self.data = data
        self.namespace = namespace
        self.point_masses = (0.0,) if self._is_named and FAMILIES[tilt].zero_apart else ()
        self._frozen_on = data
        self._values = values
        self._centres = centres
        self._horizons = horizons
        self._site_variances = site_variances

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_terms"}

    @property
    def _is_named(self) -> bool:
        return isinstance(self.tilt, str) and not is_formula(self.tilt)

    @cached_property
    def _terms(self) -> Terms:
        data = self._frozen_on
        if self._is_named:
            if self._centres is None:
                weights = observations(data)[0].case_weight if self.point_masses else None
                self._centres = typical_values(self.tilt, data.y, weights)
            return named_terms(self.tilt, data.y, data.responses, self._centres)
        if not is_formula(self.tilt):
            return function_terms(loaded(self.tilt), data.y)
        y, freq = ends_of(data, self._horizons).knot_values()
        return formula_terms(self.tilt, y, data.responses, self.namespace, freq)

    def _at_rows(self) -> Array:
        """h: terms x rows. The user's own code is run once, and its values are kept."""
        if self._is_named:
            return self._terms(self._ends.held(self.data.y))
        if self._values is None:
            self._values = self._terms(self._ends.held(self.data.y))
        return self._values

    @cached_property
    def _ends(self) -> Ends:
        return ends_of(self.data, self._horizons)

    # The model

    @cached_property
    def _affine(self) -> tuple[Array, Array]:
        """The terms in use are `linear @ h + constant`."""
        ends = len(self._ends.names)
        if not self._is_named:
            size = len(self._at_rows()) + ends
            return np.eye(size), np.zeros(size)
        if not ends:
            return self._terms.linear, self._terms.constant
        linear = linalg.block_diag(self._terms.linear, np.eye(ends))
        return linear, np.pad(self._terms.constant, (0, ends))

    @cached_property
    def labels(self) -> TiltLabels:
        design = self.data.design
        terms = [*self._terms.names, *self._ends.names]
        return TiltLabels(
            name=self.tilt if isinstance(self.tilt, str) else function_name(self.tilt),
            terms=terms,
            params=[f"{column}:{term}" for column in design.columns for term in terms],
            column_of=[j for j in range(len(design.columns)) for _ in terms],
            term_of=[term for term in design.term_of for _ in terms],
            notes=[*self._terms.notes, *self._ends.notes],
            has_alpha=not design.sites,
        )

    @property
    def _by_dual(self) -> bool:
        """Whether to profile out the masses, as the paper does, and not the constants."""
        data = self.data
        most = DUAL_SAMPLES if len(data.y) == 1 else DUAL_SAMPLES_OF_SEVERAL
        is_plain = data.censoring is None and not data.design.sites
        return is_plain and (data.design.saturated or len(data.design) <= most)

    @cached_property
    def _standardised(self) -> tuple[Coordinates, Problem]:
        """The data's trip to a `Problem`: h at the rows, standardised, and tabulated by atoms."""
        data = self.data
        data.require_rows()
        design = data.design
        raw = self._ends.with_terms(self._at_rows(), data.y)
        check_size(len(design.columns) * len(raw), "The model")
        try:
            coordinates, terms, anchor = standardise(raw, design.matrix, data.sample)
        except DependentColumn as dependent:
            raise InputError(self._collinear(dependent)) from None

        rows, atoms = observations(data, merge_ties=not self._by_dual)
        standard = coordinates.design(design.rows)
        if design.saturated:
            standard = standard.round()  # they are indicators
        values = data.y
        if not isinstance(atoms, slice):
            values = values.take(atoms, axis=1)
            terms = terms.take(atoms, axis=1)
        problem = Problem.tabulate(values, terms, standard, anchor, rows)
        problem = replace(problem, sites=len(design.sites), wide_factor=_wide_factor(design))
        if problem.reach > MAX_REACH:
            farthest = problem.values[:, np.abs(problem.terms).max(0).argmax()]
            raise InputError(
                f"The response {listing(farthest.tolist())} is too far from the others for the "
                "arithmetic of this tilt. If it is a code for a missing value, set it to NaN; if "
                "not, take logs."
            )
        return coordinates, self._ends.completed(problem, coordinates.user_rows)

    def _collinear(self, dependent: DependentColumn) -> str:
        """Why a term adds nothing to those before it, and the cure."""
        term = self.labels.terms[dependent.index]
        y = self.data.y
        if dependent.by_rounding:
            return (
                f"The tilt's term {term!r} has lost its digits to rounding, and is collinear with "
                f"the terms before it: the response, such as {y[0, 0]:.12g}, is large beside its "
                "spread. Subtract a typical value from it, or use tilt='normal', which does so."
            )
        cure = "Drop that term, or choose a tilt with fewer terms."
        if self.point_masses and not (y == 0).any():
            cure = "The response has no zeros: use tilt='gamma'."
        elif "cr(" in term:
            cure = "Pass constraints='center' to cr()."
        return (
            f"The tilt's term {term!r} is constant or collinear with the terms before it, on the "
            f"{np.unique(y, axis=1).shape[1]:,} distinct values of the response. {cure}"
        )

    @property
    def _coordinates(self) -> Coordinates:
        return self._standardised[0]

    @cached_property
    def likelihood(self) -> Likelihood:
        problem = self._standardised[1]
        if self._by_dual:
            return ExponentialDual(problem)
        if problem.sites:
            return SiteLikelihood(problem, self._site_variances)
        return Censored(problem) if problem.censored else Quadrature.of(problem)

    @cached_property
    def to_params(self) -> Array:
        return self._coordinates.to_params(self._affine[0])

    @property
    def design_map(self) -> Array:
        return self._coordinates.design_map

    def arguments(self) -> dict[str, Any]:
        values = None if self._is_named or not self.data.has_rows else self._at_rows()
        horizons = self._ends.horizons or self._horizons
        frozen = {"values": values, "centres": self._centres, "horizons": horizons}
        arguments = {"tilt": self.tilt, "namespace": self.namespace} | frozen
        if self.data.has_rows and self.data.design.sites:
            assert isinstance(self.likelihood, SiteLikelihood)
            arguments["site_variances"] = self.likelihood.variances
        return arguments

    def resampled(self, rows: Array) -> ExponentialTilt:
        twin = copy.copy(self)
        for name in ("_ends", "_standardised", "likelihood", "to_params"):
            vars(twin).pop(name, None)
        twin.data = self.data.take(rows)
        if twin.data.censoring is not None:  # its atoms are not the data's
            return ExponentialTilt(self.tilt, twin.data, self.namespace, centres=self._centres)
        twin._values = None if self._is_named else self._at_rows()[:, rows]
        return twin

    def standardised(self, design_rows: Array) -> Array:
        return self._coordinates.design(design_rows)

    def _standard_terms(self, y: Array) -> Array:
        """Terms x points: h at any responses, in the likelihood's coordinates."""
        if not self._is_named:
            at_first_rows = self._terms(self._ends.held(self.data.y[:, :2]))
            if not np.allclose(at_first_rows, self._at_rows()[:, :2], rtol=1e-9, atol=1e-12):
                raise InputError(f"The tilt {NOT_ROWWISE}")
        raw = self._ends.with_terms(self._terms(self._ends.held(y)), y)
        return self._coordinates.terms(raw)[1:]

    def log_weight(self, slopes: Array, row: Array, y: Array) -> tuple[Array, Array]:
        gradient = np.kron(self.likelihood.problem.fixed(row), self._standard_terms(y).T)
        return gradient @ slopes, gradient

    def linear_terms(self, slopes: Array, row: Array, y: Array) -> Array:
        return self._standard_terms(y)

    def constant_gradient(self, design_rows: Array) -> Array:
        at_zero = self._coordinates.terms(self._affine[1][:, None])[1:, 0]
        return np.kron(design_rows, at_zero)

    @property
    def _to_terms(self) -> Array:
        return self._coordinates.rotation @ self._affine[0]

    @property
    def _fixed_design(self) -> Array:
        problem = self.likelihood.problem
        return problem.fixed(problem.design)

    def sample_slopes(self, slopes: Array) -> Array:
        rows = self._fixed_design
        contrasts = rows - rows[self.data.design.reference]
        return contrasts @ slopes.reshape(rows.shape[1], len(self._to_terms)) @ self._to_terms

    def slope_gradient(self, sample: int) -> Array:
        rows = self._fixed_design
        return np.kron(rows[sample] - rows[self.data.design.reference], self._to_terms.T)

    def drift(self, design_rows: Array, recession: Array) -> Array:
        rows = self.likelihood.problem.fixed(design_rows)
        return rows @ recession.reshape(rows.shape[1], -1)

    def alike(self, first: Array, second: Array) -> Restriction | str:
        gaps = self.likelihood.problem.fixed(first - second)
        _, lengths, directions = np.linalg.svd(gaps, full_matrices=False)
        equations = np.kron(directions[lengths > 1e-9 * lengths[0]], np.eye(len(self._to_terms)))
        return Restriction.linear(equations, np.zeros(len(equations)))


def _wide_factor(design: Design) -> Array | None:
    """Each sample's level of the widest factor, if it has many and each has a coefficient."""
    widest = max(design.contrasts, key=design.term_of.count, default=None)
    own = [j for j, term in enumerate(design.term_of) if term == widest]
    if len(own) + 1 < LEAST_LEVELS or design.sites:
        return None
    _, keys, level = level_keys(design.matrix[:, own])
    return level if len(keys) == len(own) + 1 else None
