"""The default pooling, which is the penalised model's, and the choice among a fit's poolings."""

from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from ...blocks import Array, one_blas_thread
from ...exceptions import InputError, check_choice
from ...likelihood.optimize.fit import Fit
from ...likelihood.remainder import assembly
from ...likelihood.remainder.remainder import Remainder
from ...likelihood.remainder.sites import site_groups
from ...likelihood.table.table import KeptScores
from ...tilts.base import Tilt
from ..variances.influence import Influence
from ..variances.linearisation import Parameters
from ..variances.sandwich import sandwich
from .correction import CorrectedDistribution
from .distribution import FittedDistribution
from .empirical import follows_from_start
from .mixture import Mixture
from .own_rows import OwnRows
from .pooling import KEPT, NodePooling, NoPooling, Pooling, SmoothPooling, full_pooling

LEARNT = ["curve", "shape", "interactions", "ties"]
BENT = 5.0  # a log Bayes factor: odds of 150 to one
WEAK = 100.0  # a variance under which each sample is as good as alone
MILD = 1.0  # one under which what the tilt misses is not mistaken for noise


class RemainderError(InputError):
    """The penalised model did not converge, so no figure may be read from it."""


def learnt(fitted: Remainder) -> dict[str, list[float]]:
    """For each term, the effective degrees of freedom of each kind in `LEARNT`.

    A term's own location and spread stand in for the formula's tilt, and so do not count.
    """
    table: dict[str, list[float]] = {}
    for part, degrees in fitted.degrees().items():
        by_effect = {
            "curve": "curve",
            "interaction": "interactions",
            "level curves": "interactions",
        }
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
        self.learnt = learnt(fitted)
        solution = fitted.polished()
        if not solution.converged:
            raise RemainderError(
                "The penalised model behind the default estimates did not converge. Pass "
                "pooling='full' for the formula alone, or pooling='none' for the rows' own figures."
            )
        curvature = solution.curvature
        scores = KeptScores(fitted.model, solution.z)
        # The precision was inflated with the noise, and a sandwich inflates only the noise.
        precision = curvature.precision * fitted.design_effect * (solution.prior.group >= 0)
        sites = site_groups(fitted.layout, solution)
        parameters = Parameters(solution.z, curvature.solve, scores, None, precision, sites)
        added = sum(map(sum, self.learnt.values()))
        description = f"{name} (the remainder adds {added:.1f} df)"
        super().__init__(fitted.fit, description, fitted.model, parameters)

    @cached_property
    def degrees(self) -> float:
        """Those of the parts that move the means. A free part spends all of its own."""
        degrees = self.remainder.degrees()
        parts = (p for p in self.remainder.layout.parts if p.name in ("location", "tilt"))
        fixed = (part for part in parts if part.effect.kind != "sites")  # sites are summed whole
        return 1 + sum(degrees.get(part, len(part.functions) - 1) for part in fixed)

    def bends(self) -> list[str]:
        """The terms whose location is beyond doubt no straight line."""
        parts = self.remainder.layout.parts
        curves = [p for p in parts if (p.effect.kind, p.name) == ("curve", "location")]
        return [p.effect.names[0] for p in curves if self.remainder.log_bayes_factor(p) > BENT]

    def without_sites(self, terms: list[int]) -> NodePooling:
        """With every site of these random terms made a typical one."""
        z = self.parameters.z.copy()
        for group in self.parameters.sites:
            if group.term in terms:
                z[group.positions] = 0
        return NodePooling(self.fit, "", self.model, replace(self.parameters, z=z))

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
        self._corrected: list[CorrectedDistribution] = []  # the latest few, which hold costly sums

    def __getitem__(self, name: str) -> Pooling:
        """A numeric covariate leaves no sample with rows of its own to stand on."""
        if name == "none" and not self.tilt.data.design.has_covariate:
            return self.empirical
        return self.smooth(name)

    def distribution(self, name: str, mixture: Mixture) -> FittedDistribution:
        """What an estimate is read from: by default the model's, corrected by its own rows."""
        own = mixture.own
        if own is not None and name == "none" and not (own.covariates or own.is_sample):
            return self.empirical.of_rows(mixture, own.positions)
        if own is None or name != "adaptive" or not self._can_correct(mixture, own):
            return self[name].distribution(mixture)
        for each in self._corrected:
            if each.own.equals(own) and each.mixture.equals(mixture):
                return each
        corrected = CorrectedDistribution(self.fit, mixture, own, *self._predictors(own))
        self._corrected = [corrected, *self._corrected][:KEPT]
        return corrected

    def _can_correct(self, mixture: Mixture, own: OwnRows) -> bool:
        problem = self.fit.problem
        if self.adaptive is self.full and problem.saturated:
            # The tilt is known, or leaves nothing free, so whole samples are right as they are.
            is_everybody = len(own.positions) == len(problem.rows)
            if own.is_sample or is_everybody or (len(mixture) > 1 and mixture.members is None):
                return False
        return own.trust > 0 and follows_from_start(problem, own.positions)

    def _predictors(self, own: OwnRows) -> tuple[SmoothPooling, SmoothPooling, float]:
        """The model, the one that the residuals are taken from, and its df.

        Where whole sites have the level, their effects would hide its own, so they are left in the
        residuals.
        """
        source = self.adaptive
        if not isinstance(source, PenalisedPooling):
            return source, source, 1 + self.fit.problem.columns
        whole = [
            term
            for term, site in enumerate(self.fit.problem.site_of_rows)
            if own.covariates and np.isin(site, site[own.positions]).sum() == len(own.positions)
        ]
        return source, source.without_sites(whole) if whole else source, source.degrees

    def own_rows(self, row: Array) -> OwnRows | None:
        """Of one row of the design, if it is a sample or a cell of factors that was observed."""
        problem = self.fit.problem
        if problem.sites or self.tilt.data.design.has_covariate:
            return None
        sample = problem.sample_at(row[None])[0]
        return None if sample < 0 else OwnRows.of_sample(problem, sample)

    def smooth(self, name: str) -> SmoothPooling:
        """The pooling of this name, but "none" is the penalised model under very weak priors."""
        check_choice("pooling", name, ("adaptive", "full", "none"))
        if name == "full":
            return self.full
        if name == "adaptive":
            return self.adaptive
        return self.free

    def has_own(self, mixture: Mixture) -> bool:
        """Whether these rows of the design have observations enough for figures of their own."""
        problem = self.fit.problem
        return all(k >= 0 and problem.has_rows_enough(k) for k in problem.sample_at(mixture.rows))

    def shows_own(self, mixture: Mixture) -> bool:
        """The rows at one value of a covariate are too few to judge a regression by."""
        return not self.tilt.data.design.has_covariate and self.has_own(mixture)

    @cached_property
    def full(self) -> SmoothPooling:
        return full_pooling(self.fit)

    @cached_property
    def empirical(self) -> NoPooling:
        return NoPooling(self.fit)

    @cached_property
    def _parts(self) -> assembly.OneWay | assembly.Regression:
        if not self.fit.problem.saturated:
            return assembly.Regression(self.fit, self.tilt.design_terms)
        terms = list(self.tilt.data.design.terms)
        return assembly.OneWay(self.fit, terms[0] if len(terms) == 1 else "samples")

    @cached_property
    def _formula(self) -> Remainder:
        """The penalised model with the formula's terms alone."""
        return self._parts.as_typed()

    @cached_property
    @one_blas_thread()
    def adaptive(self) -> SmoothPooling:
        has_parameters = self.fit.likelihood.n_slopes or self.fit.problem.sites
        if not has_parameters or not self._formula.layout.learnt:
            return self.full  # a known weight stays as given, and a saturated tilt misses nothing
        fitted = self._parts.screened(replace(self._formula, design_effect=self.design_effect))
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
        weak = self._formula.weakened(MILD)
        curvature = weak.solution.curvature
        directions = weak.coarse_directions()
        response = curvature.solve(directions)
        by_model = np.vecdot(response.T, directions.T - response.T * curvature.precision)
        scores = partial(weak.model.score_along, weak.solution.z, response)
        by_rows = sandwich(self.fit, scores, len(by_model), diagonal=True)
        return float(max(by_rows.sum() / by_model.sum(), 1)) if by_model.size else 1.0
