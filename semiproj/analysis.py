"""A fit joined to its labels: the work behind the results object that needs the data."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from statsmodels.tools import numdiff

from .density.domain import judge
from .density.estimation import Subject
from .design import MAX_PARAMS, short_name
from .exceptions import InputError, check_choice, listing
from .fitting import Options, maximum, penalised
from .inference import distributions, goodness, hypotheses
from .inference.coefficients import Coefficients, determined
from .inference.estimates import Estimate, positive_limits
from .inference.outcome import HypothesisTest
from .inference.roc import Roc
from .likelihood.base import Target
from .likelihood.fit import Law
from .likelihood.influence import Influence, log_ratio
from .likelihood.problem import Array
from .likelihood.weighted import Weighted
from .specification import Specification

MAX_LISTED = 1000  # samples in one table of estimates
MAX_ALPHAS = 200  # in a summary
MAX_MASSES = 2 * 10**8


class Analysis:
    """`fit` is what the user asked for. Under a penalty, `plain` is the unpenalised maximum, which the tests use."""

    def __init__(self, spec: Specification, options: Options, start: Array | None = None) -> None:
        self.spec, self.options, self.design = spec, options, spec.design
        self.plain = maximum(spec, options, start)
        self.fit, self.optimum = penalised(self.plain) if options.penalty else (self.plain, self.plain)

    def coefficients(self) -> Coefficients:
        fit = self.fit
        covariance = fit.solution.covariance
        if fit.robust:
            covariance = Influence.of_slopes(fit, np.eye(len(covariance))).covariance()
        if not fit.solution.converged:  # standard errors would make it look like an estimate
            covariance = covariance * np.nan
        return Coefficients(fit.slopes, covariance, fit.solution.flat, self.spec.to_params, fit.clusters, fit.df)

    def resampled(self, rows: Array, units: Array) -> Analysis:
        cluster = None if self.options.cluster is None else units
        return Analysis(self.spec.take(rows), replace(self.options, method="newton", cluster=cluster))

    # The figures of the summary

    @property
    def llr(self) -> float:
        return 2 * float(self.plain.solution.point.value)

    @cached_property
    def homogeneity(self) -> HypothesisTest:
        return hypotheses.homogeneity(self.plain)

    @cached_property
    def lack_of_fit(self) -> HypothesisTest:
        return goodness.score_test_of_fit(self.plain)

    @property
    def null_params(self) -> Array | None:
        null = self.fit.likelihood.homogeneous
        return None if null is None else self.spec.to_params @ null

    @property
    def has_alpha(self) -> bool:
        return not isinstance(self.fit.likelihood, Weighted) or self.fit.likelihood.normalize

    @cached_property
    def _identified(self) -> Array:
        """Samples x terms: which of each sample's own parameters exist."""
        shape, flat = (len(self.design.labels), len(self.spec.outline.terms)), self.fit.solution.flat
        if not flat.size:
            return np.ones(shape, bool)
        return np.array([determined(self.spec.slope_gradient(k), flat) for k in range(shape[0])])

    @cached_property
    def theta(self) -> Array:
        """A row for each sample but the reference."""
        fit, reference = self.fit, self.design.reference
        table = np.where(self._identified, self.spec.sample_slopes(fit.slopes), np.nan)
        if self.has_alpha:
            inner = np.insert(fit.z[: fit.likelihood.n_inner], fit.problem.anchor, 0) - np.log(fit.problem.sizes)
            inner += [self.spec.log_tilt(fit.slopes, fit.target(k), None)[0][0] for k in range(len(inner))]
            alpha = np.where(self._identified.all(1), inner - inner[reference], np.nan)
            table = np.column_stack([alpha, table])
        return table[self.design.others]

    @cached_property
    def multipliers(self) -> Array:
        if self.has_alpha:
            return (self.fit.problem.sizes / self.fit.problem.nobs)[self.design.others]
        return self.fit.z[: self.fit.likelihood.n_inner]

    def _alphas(self) -> list[Influence]:
        reference = self.fit.law(self.fit.target(self.design.reference))
        return [self._log_ratio(self.fit.law(self.fit.target(k)), reference, None)[1] for k in self.design.others]

    @cached_property
    def alpha_errors(self) -> Array | None:
        """None where the summary has no table of alphas."""
        problem = self.fit.problem
        if not self.has_alpha or len(problem.sizes) > MAX_ALPHAS or (not problem.saturated and len(problem.sizes) > 24):
            return None
        return np.where(np.isnan(self.theta[:, 0]), np.nan, Influence.stack(self._alphas()).errors)

    def cov_theta(self) -> Array:
        if self.theta.size > 2 * MAX_PARAMS:
            raise InputError(f"theta has {self.theta.size:,} entries, too many for a covariance. Use cov_params().")
        parts = [[Influence.of_slopes(self.fit, self.spec.slope_gradient(k))] for k in self.design.others]
        for part, alpha in zip(parts, self._alphas() if self.has_alpha else (), strict=False):
            part.insert(0, alpha)
        mask = np.where(np.isnan(self.theta.ravel()), np.nan, 1)
        return Influence.stack([each for part in parts for each in part]).covariance() * mask * mask[:, None]

    @cached_property
    def separation(self) -> str:
        """What to tell the user; empty if every coefficient exists."""
        flat, labels = self.fit.solution.flat, self.design.labels
        if not flat.size:
            return ""
        missing = np.array(self.spec.outline.names)[~determined(self.spec.to_params, flat)].tolist()
        who = "some rows from all the others"
        if len(labels) <= MAX_LISTED and (self.fit.problem.saturated or self.fit.problem.sizes.mean() >= 3):
            drifts = np.array([self.spec.drift(self.fit.target(k), flat) for k in range(len(labels))])
            leader = [int(np.argmax(np.abs(drifts - drift).max(1) <= 1e-6)) for drift in drifts]
            groups = ([labels[k] for k in np.flatnonzero(np.equal(leader, first))] for first in dict.fromkeys(leader))
            who = "these sets of samples from one another: " + " | ".join(listing(group, 8) for group in groups)[:600]
        cure = "Use a tilt with fewer terms, merge or drop samples, or call fit(penalty='firth') for finite estimates."
        if len(missing) == len(self.fit.slopes) > flat.shape[1]:
            cure += " Another reference sample may show the contrasts that do exist."
        if isinstance(self.fit.likelihood, Weighted):
            cure = "Or else w does not identify theta here. Use a w with fewer parameters, or merge samples."
        return (
            f"Separation: the tilt separates {who}. No finite estimate exists for {listing(missing, 6)}. The other "
            f"coefficients, likelihood ratio tests, masses and densities are still right. {cure}"
        )

    # Distributions

    def target(self, l: Any) -> Target:
        target = self.spec.target(l)
        if target.sample is None:
            self.spec.check_determined(self.fit, target.row[None])
        return target

    def listed(self, l: Any) -> list[Any] | None:
        """The labels, if `l` is a list or an array of them or None for all; None if it is one sample."""
        if l is None:
            return self.design.labels
        several = isinstance(l, list | range | np.ndarray | pd.Index | pd.api.extensions.ExtensionArray)
        return list(l) if several else None

    def estimate(self, l: Any, make: Callable[[Law, str], Estimate]) -> Estimate:
        labels = self.listed(l)
        if labels is None:
            return make(self.fit.law(self.target(l)), short_name(l))
        if not 0 < len(labels) <= MAX_LISTED:
            raise InputError(f"Name from 1 to {MAX_LISTED:,} samples, not {len(labels):,}; predict() takes more.")
        return Estimate._join([make(self.fit.law(self.target(label)), short_name(label)) for label in labels])

    def mean(self, response: str | None, law: Law, name: str) -> Estimate:
        names = self.spec.observations.responses
        chosen = range(len(names)) if response is None else [self.spec.response(response)]
        labels = [f"mean({name}{f', {names[j]}' * (len(names) > 1)})" for j in chosen]
        return distributions.means(law, self.fit.problem.values[list(chosen)], labels)

    def _log_ratio(self, law: Law, other: Law, y: Array | None) -> tuple[Array, Influence]:
        (top, by_top), (bottom, by_bottom) = (
            self.spec.log_tilt(self.fit.slopes, each.target, y) for each in (law, other)
        )
        logs, influence = log_ratio(law, other, top - bottom, by_top - by_bottom)
        flat = self.fit.solution.flat
        if flat.size and np.abs(self.spec.drift(law.target, flat) - self.spec.drift(other.target, flat)).max() > 1e-6:
            logs = np.full(len(logs), np.nan)
        return logs, influence

    def log_ratio(self, law: Law, y: Array, to: Any = None) -> tuple[Array, Influence]:
        other = self.fit.target(self.design.reference) if to is None else self.target(to)
        return self._log_ratio(law, self.fit.law(other), y)

    def ratio(self, y: ArrayLike, to: Any, law: Law, name: str) -> Estimate:
        count, at = len(self.fit.problem.values), distributions.points(y, "y")
        if count > 1 and np.shape(y)[-1:] != (count,):
            raise InputError(f"y needs a value for each of the {count} responses, along its last axis.")
        logs, influence = self.log_ratio(law, at.reshape(-1, count).T, to)
        labels = [f"ratio({name}, {', '.join(f'{v:g}' for v in point)})" for point in at.reshape(-1, count)]
        value, scalar = np.exp(np.minimum(logs, 700)), np.ndim(y) == (count > 1)
        return Estimate(
            value,
            influence.scale(np.nan_to_num(value)),
            labels,
            scalar,
            None,
            partial(positive_limits, logs, influence),
        )

    def delta_method(self, function: Callable[[pd.Series], Any], coefficients: Coefficients) -> Estimate:
        if not coefficients.slopes.size:
            raise InputError("A known weight function has no parameters to transform.")
        names, errors = self.spec.outline.names, np.sqrt(np.abs(coefficients.covariance.diagonal())) + 1e-300

        def at(move: Array) -> Array:  # in standard errors, so that one step size suits every coefficient
            params = replace(coefficients, slopes=coefficients.slopes + errors * move).values
            return np.ravel(function(pd.Series(params, names))).astype(float)

        value, origin = function(pd.Series(coefficients.values, names)), np.zeros(len(names))
        jacobian = numdiff.approx_fprime(origin, at, 2e-4, centered=True).reshape(-1, len(names)) / errors
        labels = (
            list(map(str, value.index)) if isinstance(value, pd.Series) else [f"f{j}" for j in range(np.size(value))]
        )
        return Estimate(at(origin), Influence.of_slopes(self.fit, np.nan_to_num(jacobian)), labels, np.ndim(value) == 0)

    def roc(self, case: Any, control: Any, direction: str, response: str | None) -> Roc:
        check_choice("direction", direction, ("higher", "lower"))
        fit, names = self.fit, self.spec.observations.responses
        cases, controls = fit.law(self.target(case)), fit.law(self.target(control))
        if response is None and len(names) > 1:
            tilts = [fit.likelihood.log_tilt(fit.z, law.target) - law.log_normaliser for law in (cases, controls)]
            marker, name = tilts[0] - tilts[1], "the log density ratio"
        else:
            marker, name = fit.problem.values[self.spec.response(response)], names[self.spec.response(response)]
        title = f"{name}, {self.design.caption(case)} against {self.design.caption(control)}"
        return Roc(cases, controls, marker, 1 if direction == "higher" else -1, title)

    def masses(self) -> pd.DataFrame:
        fit, rows, labels = self.fit, self.fit.rows, self.design.labels
        if len(rows.atom) * len(labels) > MAX_MASSES:
            raise InputError(f"masses would have {len(rows.atom):,} x {len(labels):,} entries. Use expect() or cdf().")
        table = np.empty((len(labels), len(rows.atom)))
        for k, row in enumerate(table):
            row[:] = fit.law(fit.target(k)).unit[rows.atom] * (1 if rows.case_weight is None else rows.case_weight)
        return pd.DataFrame(table.T, self.spec.observations.index, self.design.index, copy=False)

    def subject(self, l: Any, response: str | None, support: Any) -> Subject:
        target, column = self.target(l), self.spec.response(response)
        domain = judge(self.fit, column, support, zero_apart=self.spec.outline.tilt == "two-part")
        return Subject(
            self.fit, target, column, domain, self.design.caption(l), self.spec.observations.responses[column]
        )
