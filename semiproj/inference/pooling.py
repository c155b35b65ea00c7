"""How far a sample's distribution leans on the others: fully, not at all, or as the data allow."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from ..blocks import Array, chunks
from ..exceptions import InputError, check_choice
from ..likelihood.base import DualLikelihood
from ..likelihood.fit import Fit
from ..likelihood.quadrature import TableLikelihood
from ..likelihood.remainder import PenalisedFit, Remainder
from ..likelihood.table import Table
from ..tilts.base import Tilt
from .distribution import DualDistribution, FittedDistribution, NodeDistribution, tabulated
from .empirical import EmpiricalDistribution, OwnSample, component_of, own_sample
from .influence import Component, Influence, Linearisation, sandwich
from .small_sample import Correction, WorkingModel


class Pooling(ABC):
    """A source of fitted distributions. Rows are those of the standardised design."""

    def __init__(
        self, fit: Fit, name: str, tilt_weight: float, correct: Callable[[Array], Correction]
    ) -> None:
        self.fit = fit
        self.name = name
        self.tilt_weight = tilt_weight  # one for the paper's estimate, zero for a sample alone
        self.correct = correct
        self._averages: list[FittedDistribution] = []  # the latest few, which hold costly sums

    def __str__(self) -> str:
        weight = self.tilt_weight
        return f"{self.name} ({weight:.0%} the tilt, {1 - weight:.0%} each sample's own shape)"

    def distribution(self, rows: Array, shares: Array | None = None) -> FittedDistribution:
        """Several rows with no `shares` are one for each sample, and weighted by its size."""
        if shares is not None:
            return self._distribution(rows, shares)
        if len(rows) == 1:
            return self.distribution(rows, np.ones(1))
        for average in self._averages:
            if np.array_equal(average.rows, rows):
                return average
        problem = self.fit.problem
        average = self.distribution(rows, problem.sizes / problem.nobs)
        self._averages = [average, *self._averages[:3]]
        return average

    @abstractmethod
    def _distribution(self, rows: Array, shares: Array) -> FittedDistribution: ...

    def means(self, rows: Array, features: Array) -> Array:
        """Rows x features: conditional means of functions of the atoms, without influence."""
        return np.array([features @ self.distribution(row[None]).masses for row in rows])


class SmoothPooling(Pooling):
    """One under which each distribution is a smooth tilt of the others."""

    components: tuple[Component, ...]

    @abstractmethod
    def log_normaliser(self, row: Array) -> tuple[Array, Influence]:
        """Of one row's weights, for each component."""

    @abstractmethod
    def log_weight(self, tilt: Tilt, row: Array, y: Array) -> tuple[Array, Influence]:
        """Components x points."""

    def of_slopes(self, matrix: Array) -> Influence:
        """The influence of `matrix @ slopes`."""
        gradients = [
            np.pad(matrix.T, ((len(c.z) - matrix.shape[1], 0), (0, 0))) for c in self.components
        ]
        return Influence.of(self.fit, Linearisation(len(matrix), self.components, gradients))

    def log_ratio(self, tilt: Tilt, row: Array, other: Array, y: Array) -> tuple[Array, Influence]:
        """log(g / g_other) at responses y."""
        logs = 0.0
        influences = []
        for sign, each in (1, row), (-1, other):
            log_weight, of_weight = self.log_weight(tilt, each, y)
            log_normaliser, of_normaliser = self.log_normaliser(each)
            logs = logs + sign * (log_weight - log_normaliser[:, None])
            influences.append(of_weight - of_normaliser[np.zeros(y.shape[1], int)])
        weights = np.array([component.weight for component in self.components])
        value = weights @ logs
        spread = Linearisation(len(value), noise=(logs - value).T * np.sqrt(weights))
        return value, influences[0] - influences[1] + Influence.of(self.fit, spread)


class DualPooling(SmoothPooling):
    def __init__(self, likelihood: DualLikelihood, fit: Fit, *common: Any) -> None:
        super().__init__(fit, *common)
        self.likelihood = likelihood
        jacobian = partial(likelihood.denominator_jacobian, fit.z)
        self.components = (replace(component_of(fit), denominator_jacobian=jacobian),)

    @cached_property
    def _log_denominator(self) -> Array:
        return self.likelihood.log_denominator(self.fit.z)

    def _distribution(self, rows: Array, shares: Array) -> DualDistribution:
        return DualDistribution(
            self.fit,
            rows,
            shares,
            self.correct,
            self.likelihood,
            self.components,
            self._log_denominator,
        )

    def means(self, rows: Array, features: Array) -> Array:
        means = []
        for part in chunks(len(rows), self.fit.problem.atoms):
            block = rows[part]
            equal_shares = np.full(len(block), 1 / len(block))
            mixture = self._distribution(block, equal_shares)
            means.append(mixture.row_means(tabulated(features), len(features)))
        return np.vstack(means)

    def log_normaliser(self, row: Array) -> tuple[Array, Influence]:
        distribution = self._distribution(row[None], np.ones(1))
        ones = tabulated(np.broadcast_to(1.0, self.fit.problem.atoms))
        linearisation = distribution.linearised_sum(ones, np.zeros((1, 1)))
        return distribution.log_normalisers, Influence.of(self.fit, linearisation)

    def log_weight(self, tilt: Tilt, row: Array, y: Array) -> tuple[Array, Influence]:
        value, gradient = tilt.log_weight(self.fit.slopes, row, y)
        return value[None], self.of_slopes(gradient)


class NodePooling(SmoothPooling):
    def __init__(
        self,
        table: Table,
        components: tuple[Component, ...],
        remainder: Remainder | None,
        *common: Any,
    ) -> None:
        super().__init__(*common)
        self.table = table
        self.components = components
        self.remainder = remainder

    def _distribution(self, rows: Array, shares: Array) -> NodeDistribution:
        return NodeDistribution(self.fit, rows, shares, self.correct, self.table, self.components)

    def means(self, rows: Array, features: Array) -> Array:
        projected = self.table.nodes.project(features)
        means = (c.weight * self.table.means(c.z, rows, projected) for c in self.components)
        return np.asarray(sum(means))

    def log_normaliser(self, row: Array) -> tuple[Array, Influence]:
        table = self.table
        ones = np.ones((1, len(table.nodes)))
        logs = np.concatenate([table.log_normalisers(c.z, row[None]) for c in self.components])
        gradients = [
            table.gradient(c.z, row[None], np.ones(1), ones, False) for c in self.components
        ]
        return logs, Influence.of(self.fit, Linearisation(1, self.components, gradients))

    def log_weight(self, tilt: Tilt, row: Array, y: Array) -> tuple[Array, Influence]:
        offset, terms = tilt.linear_terms(self.fit.slopes, row, y)
        if self.remainder is not None:
            terms = np.vstack([terms, self.remainder.terms_at(y)])
        gradient = np.kron(self.table.coded(row[None]), terms.T)
        logs = [offset + gradient @ c.z[len(self.table.nodes) :] for c in self.components]
        return np.array(logs), self.of_slopes(gradient)


class NoPooling(Pooling):
    def __init__(self, *common: Any) -> None:
        super().__init__(*common)
        self._own: dict[int, OwnSample] = {}

    @cached_property
    def _rows_by_sample(self) -> list[Array]:
        return self.fit.rows.by_sample()

    def _distribution(self, rows: Array, shares: Array) -> EmpiricalDistribution:
        problem = self.fit.problem
        samples = problem.sample_at(rows)
        if (samples < 0).any():
            raise InputError(
                "No observation has this row of the design, so it has no estimate of its own. "
                "Leave pooling at its default."
            )
        for sample in set(samples.tolist()) - set(self._own):
            observations = self.fit.rows.take(self._rows_by_sample[sample])
            self._own[sample] = own_sample(problem, observations)
        own = {sample: self._own[sample] for sample in np.unique(samples)}
        return EmpiricalDistribution(self.fit, rows, shares, self.correct, samples, own)


class Poolings:
    """The poolings of one fit, each worked out once and only on demand."""

    def __init__(self, fit: Fit) -> None:
        self.fit = fit

    def __getitem__(self, name: str) -> Pooling:
        check_choice("pooling", name, ("adaptive", "full", "none"))
        if name == "none" and self.fit.problem.grouped:
            return self.empirical
        return self.smooth(name)

    def smooth(self, name: str) -> SmoothPooling:
        """As above, but "none" is the limit in which the remainder is free."""
        check_choice("pooling", name, ("adaptive", "full", "none"))
        if name == "full":
            return self.full
        if name == "adaptive":
            return self.adaptive
        return self.free

    @cached_property
    def working_model(self) -> WorkingModel:
        return WorkingModel(self.fit)

    def correction(self, row: Array) -> Correction:
        return self.working_model.correction(row, level=True)

    def has_own(self, rows: Array) -> bool:
        """Whether these rows of the design have observations enough for figures of their own."""
        problem = self.fit.problem
        if not problem.grouped:
            return False
        return all(k >= 0 and problem.has_rows_enough(k) for k in problem.sample_at(rows))

    @cached_property
    def full(self) -> SmoothPooling:
        fit = self.fit
        common = fit, "full", 1.0, self.correction
        likelihood = fit.likelihood
        if isinstance(likelihood, TableLikelihood):
            return NodePooling(likelihood.table, (component_of(fit),), None, *common)
        assert isinstance(likelihood, DualLikelihood)
        return DualPooling(likelihood, *common)

    @cached_property
    def empirical(self) -> NoPooling:
        return NoPooling(self.fit, "none", 0.0, self.correction)

    @cached_property
    def remainder(self) -> Remainder:
        return Remainder(self.fit)

    def _with_remainder(self, name: str, fits: list[tuple[float, PenalisedFit]]) -> NodePooling:
        remainder = self.remainder
        components = tuple(
            Component(
                weight,
                each.point.z,
                each.point.curvature.solve,
                partial(remainder.table.score_along, each.point.z),
                prior_precision=each.precision * remainder.penalised * self.design_effect,
            )
            for weight, each in fits
        )
        share = sum(weight * remainder.tilt_weight(each.variance) for weight, each in fits)
        return NodePooling(
            remainder.table, components, remainder, self.fit, name, share, self.correction
        )

    @cached_property
    def adaptive(self) -> SmoothPooling:
        if not self.fit.likelihood.n_slopes or self.remainder.is_empty:
            return self.full  # a known weight stays as given, and a saturated tilt misses nothing
        return self._with_remainder("adaptive", self.remainder.average(self.design_effect))

    @cached_property
    def free(self) -> SmoothPooling:
        remainder = self.remainder
        if remainder.is_empty:
            return self.full
        weakest = remainder.solve(remainder.weakest_variance, self.design_effect)
        return self._with_remainder("none", [(1.0, remainder.polished(weakest))])

    @cached_property
    def design_effect(self) -> float:
        """How much clusters and sampling weights inflate the noise in the samples' shapes."""
        if self.fit.exchangeable:
            return 1.0
        remainder = self.remainder
        # Under a weak penalty, what the tilt misses is not mistaken for noise.
        weak = remainder.solve(remainder.weakest_variance / 100, 1.0)
        directions = remainder.coarse_directions()
        response = weak.point.curvature.solve(directions)
        by_model = np.vecdot(response.T, directions.T - response.T * weak.precision)
        scores = partial(remainder.table.score_along, weak.point.z, response)
        by_rows = sandwich(self.fit, scores, len(by_model), diagonal=True)
        return float(max(by_rows.sum() / by_model.sum(), 1))
