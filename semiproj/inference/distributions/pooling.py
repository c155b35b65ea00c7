"""How far a sample's distribution leans on the others: fully, not at all, or as the data allow."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from ...arrays import normalise
from ...blocks import Array, chunks
from ...exceptions import InputError
from ...likelihood.empirical.kinds import DualLikelihood
from ...likelihood.empirical.quadrature import TableLikelihood
from ...likelihood.optimize.fit import Fit
from ...likelihood.problem.nodes import Nodes
from ...likelihood.problem.problem import Problem, Rows
from ...likelihood.remainder.assembly import MOST_BINS
from ...likelihood.remainder.sites import SiteLikelihood, site_groups
from ...likelihood.table.table import NodeModel
from ...likelihood.table.terms import Terms
from ...tilts.base import Tilt
from ..variances.influence import Influence
from ..variances.linearisation import Linearisation, Parameters
from .cells import Cells, Ladder, Runs
from .distribution import DualDistribution, FittedDistribution, NodeDistribution, tabulated
from .empirical import (
    EmpiricalDistribution,
    OwnSample,
    SubgroupDistribution,
    enters_in_time,
    own_sample,
    parameters_of,
)
from .mixture import Mixture

KEPT = 4  # the latest distributions, whose costly sums then serve further estimates


class Pooling(ABC):
    """A source of fitted distributions. Rows are those of the standardised design."""

    def __init__(self, fit: Fit, description: str) -> None:
        self.fit = fit
        self.description = description
        self._averages: list[FittedDistribution] = []

    def __str__(self) -> str:
        return self.description

    def distribution(self, mixture: Mixture) -> FittedDistribution:
        if len(mixture) == 1:
            return self._distribution(mixture)
        for average in self._averages:
            if average.mixture.equals(mixture):
                return average
        self._averages = [self._distribution(mixture), *self._averages][:KEPT]
        return self._averages[0]

    def at(self, row: Array) -> FittedDistribution:
        return self.distribution(Mixture.at(row))

    @abstractmethod
    def _distribution(self, mixture: Mixture) -> FittedDistribution: ...

    def means(self, rows: Array, features: Array) -> Array:
        """Rows x features: conditional means of functions of the atoms, without influence."""
        return np.array([features @ self.at(row).masses for row in rows])

    def run_starts(self, response: int) -> Array:
        """Among the distinct values, where each run of those in pooled proportions starts."""
        return np.arange(len(self.fit.problem.distinct[response][0]))

    def on_runs(self, rows: Array, response: int) -> Array:
        """Rows x runs: the probabilities. Without a table, the rows are samples, and so are few."""
        rank = self.fit.problem.distinct[response][1]
        return np.array([np.bincount(rank, self.at(row).masses) for row in rows])


class SmoothPooling(Pooling):
    """One under which each distribution is a smooth tilt of the others."""

    parameters: Parameters

    @cached_property
    def bins(self) -> Nodes:
        """On which the ratio of two distributions is all but level."""
        return Nodes.bins(self.fit.problem, MOST_BINS)

    @cached_property
    def _ladder(self) -> Ladder:
        return Ladder(self.fit.problem, self.bins.node_of)

    def cells(self, own_atoms: Array) -> Cells:
        """On which its distributions can be corrected by observations at these atoms."""
        problem = self.fit.problem
        return Cells(problem) if len(problem.values) > 1 else Runs(self._ladder, own_atoms)

    @abstractmethod
    def log_normaliser(self, row: Array) -> tuple[Array, Influence]:
        """Of one row's weights."""

    def log_weight(self, tilt: Tilt, row: Array, y: Array) -> tuple[Array, Influence]:
        value, gradient = tilt.log_weight(self.fit.slopes, row, y)
        return value, self.of_slopes(gradient, self._contrast(row))

    def _contrast(self, row: Array) -> Array:
        return np.append(0, self.fit.problem.fixed(row))

    def _of_last(self, matrix: Array, contrasts: Array | None) -> Influence:
        """The influence of `matrix` times the last of the parameters."""
        gradient = np.pad(matrix.T, ((len(self.parameters.z) - matrix.shape[1], 0), (0, 0)))
        part = Linearisation(len(matrix), self.parameters, gradient, contrasts=contrasts)
        return Influence.of(self.fit, part)

    def of_slopes(self, matrix: Array, contrasts: Array | None = None) -> Influence:
        """That of `matrix @ slopes`."""
        return self._of_last(matrix, contrasts)

    def of_coefficients(self, tilt: Tilt, matrix: Array) -> Influence:
        """The same for the tilt's slopes, each of which belongs to a column of the design."""
        column = np.array(tilt.labels.column_of, int)
        by_column = np.equal.outer(1 + column, range(1 + self.fit.problem.columns))
        # Each quantity is taken to be like the term of the tilt that it draws on most.
        term = np.arange(len(column)) - column.searchsorted(column)
        chief = term[np.abs(matrix).argmax(1)] if matrix.size else np.zeros(len(matrix))
        return self.of_slopes(matrix, matrix * (term == chief[:, None]) @ by_column)

    def log_ratio(self, tilt: Tilt, row: Array, other: Array, y: Array) -> tuple[Array, Influence]:
        """log(g / g_other) at y, which is responses x points."""

        def over_baseline(at: Array) -> tuple[Array, Influence]:
            log_weight, of_weight = self.log_weight(tilt, at, y)
            log_normaliser, of_normaliser = self.log_normaliser(at)
            return log_weight - log_normaliser, of_weight - of_normaliser[np.zeros(y.shape[1], int)]

        above, of_above = over_baseline(row)
        below, of_below = over_baseline(other)
        return above - below, of_above - of_below


class DualPooling(SmoothPooling):
    def __init__(self, fit: Fit, likelihood: DualLikelihood) -> None:
        super().__init__(fit, "full")
        self.likelihood = likelihood
        jacobian = partial(likelihood.denominator_jacobian, fit.z)
        self.parameters = replace(parameters_of(fit), denominator_jacobian=jacobian)

    @cached_property
    def _log_denominator(self) -> Array:
        return self.likelihood.log_denominator(self.fit.z)

    def _distribution(self, mixture: Mixture) -> DualDistribution:
        fitted = self.likelihood, self.parameters, self._log_denominator
        return DualDistribution(self.fit, mixture, *fitted)

    def means(self, rows: Array, features: Array) -> Array:
        means = []
        for part in chunks(len(rows), self.fit.problem.atoms):
            block = rows[part]
            equal_shares = np.full(len(block), 1 / len(block))
            mixture = self._distribution(Mixture(block, equal_shares))
            means.append(mixture.row_means(tabulated(features), len(features)))
        return np.vstack(means)

    def log_normaliser(self, row: Array) -> tuple[Array, Influence]:
        distribution = self._distribution(Mixture.at(row))
        ones = tabulated(np.broadcast_to(1.0, self.fit.problem.atoms))
        linearisation = distribution.linearised_sum(ones, np.zeros((1, 1)))
        linearisation = replace(linearisation, contrasts=self._contrast(row))
        return distribution.log_normalisers, Influence.of(self.fit, linearisation)


class NodePooling(SmoothPooling):
    def __init__(
        self, fit: Fit, description: str, model: NodeModel, parameters: Parameters
    ) -> None:
        super().__init__(fit, description)
        self.model = model
        self.parameters = parameters
        if model.nodes.are_bins:
            self.bins = model.nodes

    def _distribution(self, mixture: Mixture) -> NodeDistribution:
        return NodeDistribution(self.fit, mixture, self.model, self.parameters)

    def means(self, rows: Array, features: Array) -> Array:
        return self.model.means(self.parameters.z, rows, self.model.nodes.project(features))

    def run_starts(self, response: int) -> Array:
        if len(self.fit.problem.values) > 1:
            return super().run_starts(response)
        return self._ladder.bin_starts

    def on_runs(self, rows: Array, response: int) -> Array:
        if len(self.fit.problem.values) > 1:
            return super().on_runs(rows, response)
        nodes = self.model.nodes

        def probabilities(eta: Array) -> Array:
            if not nodes.are_bins:  # the log of the unit mass is smooth, so it is interpolated
                starts = self.run_starts(response)
                middles = (starts + np.append(starts[1:], len(nodes.totals)) - 1) // 2
                eta = nodes.interpolate(eta.T - np.log(nodes.weights), middles).T
                eta += np.log(self.bins.weights)[:, None]
            return normalise(eta, 0)[0]

        return self.model.by_rows(self.parameters.z, rows, probabilities).T

    def log_normaliser(self, row: Array) -> tuple[Array, Influence]:
        model = self.model
        x = model.code(row[None])
        probabilities, logs = normalise(model.terms.log_weights(self.parameters.z, x), 0)
        gradient = model.terms.jacobian(x) @ probabilities
        return logs, self._of_last(gradient.T, self._contrast(row))

    def _log_weight_of(self, terms: Terms, row: Array) -> tuple[Array, Influence]:
        """From the table's terms at some responses, without the baseline."""
        gradient = terms.jacobian(self.model.code(row[None])).T
        value = gradient @ self.parameters.z[-len(terms) :]
        return value, self._of_last(gradient, self._contrast(row))


class SitePooling(NodePooling):
    """The tilt and the random sites, without a remainder."""

    def __init__(self, fit: Fit, likelihood: SiteLikelihood) -> None:
        self.likelihood = likelihood
        z = likelihood.in_table(fit.z)
        parameters = Parameters(
            z,
            partial(_in_table_order, likelihood, fit.solution.inverse_times),
            partial(likelihood.model.score_along, z),
            prior_precision=likelihood.precision,
            sites=site_groups(likelihood.layout, likelihood.selected),
        )
        super().__init__(fit, "full", likelihood.model, parameters)

    def of_slopes(self, matrix: Array, contrasts: Array | None = None) -> Influence:
        return self._of_last(np.pad(matrix, ((0, 0), (0, self.model.terms.own.size))), contrasts)

    def log_weight(self, tilt: Tilt, row: Array, y: Array) -> tuple[Array, Influence]:
        h = tilt.linear_terms(self.fit.slopes, row, y)
        return self._log_weight_of(self.likelihood.terms_at(self.fit.problem.ranks_at(y), h), row)


def _in_table_order(
    likelihood: SiteLikelihood, solve: Callable[[Array], Array], right: Array
) -> Array:
    return likelihood.in_table(solve(likelihood.from_table(right)))


class NoPooling(Pooling):
    def __init__(self, fit: Fit) -> None:
        super().__init__(fit, "none")
        self._own: dict[int, OwnSample] = {}

    @cached_property
    def _rows_by_sample(self) -> list[Array]:
        return self.fit.rows.by_sample()

    def _distribution(self, mixture: Mixture) -> EmpiricalDistribution:
        problem = self.fit.problem
        samples = problem.sample_at(mixture.rows)
        if (samples < 0).any():
            raise InputError(
                "No observation has this row of the design, so it has no estimate of its own. "
                "Leave pooling at its default."
            )
        for sample in set(samples.tolist()) - set(self._own):
            observations = self.fit.rows.take(self._rows_by_sample[sample])
            _require_timely(problem, observations)
            self._own[sample] = own_sample(problem, observations)
        own = {sample: self._own[sample] for sample in np.unique(samples)}
        return EmpiricalDistribution(self.fit, mixture, samples, own)

    def of_rows(self, mixture: Mixture, positions: Array) -> FittedDistribution:
        """Of the observations at `positions`, which `mixture` averages over as they are."""
        _require_timely(self.fit.problem, self.fit.rows.take(positions))
        return SubgroupDistribution(self.fit, mixture, positions)


def _require_timely(problem: Problem, observations: Rows) -> None:
    if not enters_in_time(problem, observations):
        raise InputError(
            "This sample's rows enter too late to have a distribution of their own. Leave "
            "pooling at its default, or start all samples later."
        )


def full_pooling(fit: Fit) -> SmoothPooling:
    """The paper's estimate."""
    likelihood = fit.likelihood
    if isinstance(likelihood, SiteLikelihood):
        return SitePooling(fit, likelihood)
    if isinstance(likelihood, TableLikelihood):
        return NodePooling(fit, "full", likelihood.model, parameters_of(fit))
    assert isinstance(likelihood, DualLikelihood)
    return DualPooling(fit, likelihood)
