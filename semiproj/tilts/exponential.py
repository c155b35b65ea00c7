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
from ..likelihood.problem.known import Known, shortest
from ..likelihood.problem.problem import Problem
from ..likelihood.remainder.covariates import level_keys
from ..likelihood.remainder.sites import SiteLikelihood, SiteVariances
from .base import Tilt, TiltLabels, function_name, observations
from .follow_up import FollowUp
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
LEAST_ATOMS = 10  # between the horizons, for h to be fitted to
END_TERMS = ("I(y < limit)", "I(y > limit)")


class ExponentialTilt(Tilt):
    """`values` are the user's terms at the rows, and spare evaluating their code again.

    Under censoring, a region beyond all the data has no value of h. It gets a term of its own.
    That region starts at the `horizons`, where the shortest follow-up ends, so that no level has a
    coefficient for responses that it never reaches.
    """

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
        if data.censoring is not None:  # censored rows say nothing of where the knots belong
            atoms = np.unique(self._held(data.censoring.values))[None]
            return formula_terms(self.tilt, atoms, data.responses, self.namespace, None)
        return formula_terms(self.tilt, data.y, data.responses, self.namespace, data.freq)

    def _at_rows(self) -> Array:
        """h: terms x rows. The user's own code is run once, and its values are kept."""
        if self._is_named:
            return self._terms(self._held(self.data.y))
        if self._values is None:
            self._values = self._terms(self._held(self.data.y))
        return self._values

    # Censoring

    @property
    def _open_ends(self) -> tuple[bool, bool]:
        return (False, False) if self.data.censoring is None else self.data.censoring.open_ends

    @cached_property
    def _follow_up(self) -> FollowUp:
        assert self.data.bounds is not None
        return FollowUp(self.data, self.data.bounds)

    @cached_property
    def _ends(self) -> tuple[float, float]:
        """Where the end terms begin. They are infinite where the data have no open end."""
        data = self.data
        if data.censoring is None:
            return -np.inf, np.inf
        values = data.censoring.values
        if self._horizons is None:
            low, high = shortest(self._follow_up.at(data.design.matrix), data.sizes)
            has_room = np.count_nonzero((values >= low) & (values <= high)) >= LEAST_ATOMS
            self._horizons = [low, high] if has_room else [-np.inf, np.inf]
        outside = np.nextafter(self._horizons, [-np.inf, np.inf]).clip(*values[[0, -1]])
        low, high = np.where(self._open_ends, outside, [-np.inf, np.inf])
        return low, high

    def _held(self, y: Array) -> Array:
        """The responses clipped to the ends, so that h is level beyond them."""
        return y.clip(*self._ends) if any(self._open_ends) else y

    def _with_ends(self, terms: Array, y: Array) -> Array:
        """Terms x rows, and below them the indicator of each open end."""
        if not any(self._open_ends):
            return terms
        ends = np.array([y[0] <= self._ends[0], y[0] >= self._ends[1]])
        return np.vstack([terms, ends[list(self._open_ends)]])

    def _limits_at(self, rows: Array) -> Array:
        return self._follow_up.at(self._coordinates.user_rows(rows))

    # The model

    @cached_property
    def _affine(self) -> tuple[Array, Array]:
        """The terms in use are `linear @ h + constant`."""
        ends = sum(self._open_ends)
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
        terms = list(self._terms.names)
        notes = list(self._terms.notes)
        for name, limit, is_open in zip(END_TERMS, self._ends, self._open_ends, strict=True):
            if is_open:
                terms.append(name)
                notes.append(
                    f"{name} frees the mass beyond {limit:.6g}, where a level's observation ends. "
                    "It has no estimate if a sample has no mass there."
                )
        if self.data.entry is not None:
            notes.append(f"Distributions are conditional on exceeding {self.data.entry.min():.6g}.")
        return TiltLabels(
            name=self.tilt if isinstance(self.tilt, str) else function_name(self.tilt),
            terms=terms,
            params=[f"{column}:{term}" for column in design.columns for term in terms],
            column_of=[j for j in range(len(design.columns)) for _ in terms],
            term_of=[term for term in design.term_of for _ in terms],
            notes=notes,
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
        data = self.data
        data.require_rows()
        design = data.design
        raw = self._with_ends(self._at_rows(), data.y)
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
        problem = Problem.tabulate(values, terms, standard, anchor, rows, self._open_ends)
        problem = replace(problem, sites=len(design.sites), wide_factor=_wide_factor(design))
        if problem.reach > MAX_REACH:
            farthest = problem.values[:, np.abs(problem.terms).max(0).argmax()]
            raise InputError(
                f"The response {listing(farthest.tolist())} is too far from the others for the "
                "arithmetic of this tilt. If it is a code for a missing value, set it to NaN; if "
                "not, take logs."
            )
        if data.bounds is not None and data.censoring is not None:
            if data.entry is not None:
                _check_risk_sets(problem, design.labels if problem.saturated else [])
            extents = data.censoring.extents
            known = Known(extents, problem.totals, self._limits_at, data.bounds, data.sample)
            problem = replace(problem, known=known)
        return coordinates, problem

    def _collinear(self, dependent: DependentColumn) -> str:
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
        frozen = {"values": values, "centres": self._centres, "horizons": self._horizons}
        arguments = {"tilt": self.tilt, "namespace": self.namespace} | frozen
        if self.data.has_rows and self.data.design.sites:
            assert isinstance(self.likelihood, SiteLikelihood)
            arguments["site_variances"] = self.likelihood.variances
        return arguments

    def resampled(self, rows: Array) -> ExponentialTilt:
        twin = copy.copy(self)
        for name in ("_standardised", "likelihood", "to_params"):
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
            at_first_rows = self._terms(self._held(self.data.y[:, :2]))
            if not np.allclose(at_first_rows, self._at_rows()[:, :2], rtol=1e-9, atol=1e-12):
                raise InputError(f"The tilt {NOT_ROWWISE}")
        return self._coordinates.terms(self._with_ends(self._terms(self._held(y)), y))[1:]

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


def _check_risk_sets(problem: Problem, labels: list[Any]) -> None:
    """If all the rows at risk end at once, nothing links those that enter later to the start.

    `labels` are the samples', if each has a tilt of its own.
    """
    groups = {"": problem.rows}
    for label, own in zip(labels, problem.rows.by_sample() if labels else (), strict=True):
        groups[f" of the sample {label!r}"] = problem.rows.take(own)
    for name, rows in groups.items():
        assert rows.entry is not None
        emptied = np.flatnonzero(rows.hazards(problem.atoms)[: rows.entry.max()] > 1 - 1e-9)
        if emptied.size:
            time = problem.values[0, emptied[-1]]
            raise InputError(
                f"No row{name} is left at risk after {time:.6g}, though others enter later. Start "
                "at a time t beyond that: keep the rows with exit > t, and write "
                "Surv(np.maximum(entry, t), exit, event)."
            )
