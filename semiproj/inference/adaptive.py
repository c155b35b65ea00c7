"""The default pooling, which is the penalised model's, and the choice among a fit's poolings."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from ..blocks import Array, one_blas_thread
from ..exceptions import check_choice
from ..likelihood import assembly
from ..likelihood.fit import Fit
from ..likelihood.remainder import Remainder
from ..likelihood.sites import site_groups
from ..tilts.base import Tilt
from .influence import Influence, Parameters, sandwich
from .mixture import Mixture
from .pooling import NodePooling, NoPooling, Pooling, SmoothPooling, full_pooling

LEARNT = ["curve", "shape", "interactions", "ties"]
WEAK = 100.0  # a variance under which each sample is as good as alone


def learnt(fitted: Remainder) -> dict[str, list[float]]:
    """For each term, the effective degrees of freedom of each kind in `LEARNT`.

    A term's own location and spread stand in for the formula's tilt, and so do not count.
    """
    table: dict[str, list[float]] = {}
    for part, degrees in fitted.degrees().items():
        by_effect = {"curve": "curve", "interaction": "interactions"}
        by_functions = {"shape": "shape", "tilt": "shape", "ties": "ties"}
        kind = by_effect.get(part.effect.kind) or by_functions.get(part.name)
        for name in part.effect.names:  # a random term has none
            row = table.setdefault(name, [0.0] * len(LEARNT))
            if kind:
                row[LEARNT.index(kind)] += degrees / len(part.effect.names)
    return table


class PenalisedPooling(NodePooling):
    def __init__(self, name: str, fitted: Remainder) -> None:
        self.remainder = fitted
        self.bins = fitted.nodes
        self.learnt = learnt(fitted)
        solution = fitted.polished()
        curvature = solution.curvature
        scores = partial(fitted.model.score_along, solution.z)
        # The precision was inflated with the noise, and a sandwich inflates only the noise.
        precision = curvature.precision * fitted.design_effect * (solution.prior.group >= 0)
        sites = site_groups(fitted.layout, solution)
        parameters = Parameters(solution.z, curvature.solve, scores, None, precision, sites)
        added = sum(map(sum, self.learnt.values()))
        description = f"{name} (the remainder adds {added:.1f} df)"
        super().__init__(fitted.fit, description, fitted.model, parameters)

    def log_weight(self, tilt: Tilt, row: Array, y: Array) -> tuple[Array, Influence]:
        fit = self.fit
        terms = self.remainder.terms_at(y, tilt.linear_terms(fit.slopes, row, y))
        value, influence = self._log_weight_of(terms, row)
        if self.model.terms.own_offset is not None:
            value += tilt.log_weight(fit.slopes, row, y)[0]
        return value, influence


class Poolings:
    """The poolings of one fit, each worked out once and only on demand."""

    def __init__(self, fit: Fit, tilt: Tilt) -> None:
        self.fit = fit
        self.tilt = tilt

    def __getitem__(self, name: str) -> Pooling:
        if name == "none" and self.fit.problem.grouped:
            return self.empirical
        return self.smooth(name)

    def smooth(self, name: str) -> SmoothPooling:
        """As above, but "none" is the penalised model under very weak priors."""
        check_choice("pooling", name, ("adaptive", "full", "none"))
        if name == "full":
            return self.full
        if name == "adaptive":
            return self.adaptive
        return self.free

    def has_own(self, mixture: Mixture) -> bool:
        """Whether these rows of the design have observations enough for figures of their own."""
        problem = self.fit.problem
        if not problem.grouped:
            return False
        return all(k >= 0 and problem.has_rows_enough(k) for k in problem.sample_at(mixture.rows))

    def shows_own(self, mixture: Mixture) -> bool:
        """The rows at one value of a covariate are too few to judge a regression by."""
        return self.has_own(mixture) and not self.tilt.data.design.has_covariate

    @cached_property
    def full(self) -> SmoothPooling:
        return full_pooling(self.fit)

    @cached_property
    def empirical(self) -> NoPooling:
        return NoPooling(self.fit)

    @cached_property
    def _regression(self) -> assembly.Regression:
        return assembly.Regression(self.fit, self.tilt.design_terms)

    @cached_property
    def _formula(self) -> Remainder:
        """The penalised model with the formula's terms alone."""
        if self.fit.problem.saturated:
            terms = list(self.tilt.data.design.terms)
            return assembly.of_samples(self.fit, terms[0] if len(terms) == 1 else "samples")
        return self._regression.as_typed()

    @cached_property
    @one_blas_thread()
    def adaptive(self) -> SmoothPooling:
        if not self.fit.likelihood.n_slopes or not self._formula.layout.learnt:
            return self.full  # a known weight stays as given, and a saturated tilt misses nothing
        fitted = replace(self._formula, design_effect=self.design_effect)
        if not self.fit.problem.saturated:
            fitted = self._regression.screened(fitted)
        return PenalisedPooling("adaptive", assembly.with_ties(fitted))

    @cached_property
    def free(self) -> SmoothPooling:
        if self.fit.problem.samples == 1 or not self._formula.layout.learnt:
            return self.full
        fitted = replace(self._formula, design_effect=self.design_effect)
        return PenalisedPooling("none", fitted.weakened(WEAK))

    @cached_property
    def design_effect(self) -> float:
        """How much clusters and sampling weights inflate the noise in the samples' shapes."""
        if self.fit.exchangeable or self.fit.problem.samples == 1:
            return 1.0
        # Under a weak penalty, what the tilt misses is not mistaken for noise.
        weak = self._formula.weakened(WEAK / 100)
        curvature = weak.solution.curvature
        directions = weak.coarse_directions()
        response = curvature.solve(directions)
        by_model = np.vecdot(response.T, directions.T - response.T * curvature.precision)
        scores = partial(weak.model.score_along, weak.solution.z, response)
        by_rows = sandwich(self.fit, scores, len(by_model), diagonal=True)
        return float(max(by_rows.sum() / by_model.sum(), 1)) if by_model.size else 1.0
