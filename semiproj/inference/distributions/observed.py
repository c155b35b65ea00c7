"""What some weighted rows say of their own distribution, and what each of them adds to a mean.

Where a response is seen, that is its own value. A censored one is shared out by the model, after
the model's baseline has been fitted again to these rows alone. Without covariates that gives Kaplan
and Meier's or Turnbull's estimate. With them it still holds when censoring depends on them.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from ...blocks import Array, chunks, one_blas_thread
from ...likelihood.empirical.censoring import ObservedCurvature
from ...likelihood.optimize.newton import Point, newton
from ...likelihood.problem.problem import Problem, Rows
from ...likelihood.table.penalty import TABLE_NOISE
from ...likelihood.table.table import NodeModel
from .distribution import Features

ANCHORING = 1e-3  # the precision that keeps the model's shape where the rows were not followed
TOLERANCE = 1e-2  # a decrement: the refit is then within a tenth of a standard error


class Observed:
    """The `rows` have the `weights`, which sum to one."""

    def __init__(self, problem: Problem, rows: Rows, weights: Array) -> None:
        self.problem = problem
        self.rows = rows
        self.weights = weights

    @property
    def masses(self) -> tuple[Array, Array]:
        """Some atoms, which may repeat, and the mass on each."""
        return self.rows.atom, self.weights

    def values(self, features: Features) -> Array:
        """Features x rows, whose weighted means are the estimates."""
        return features(self.rows.atom).astype(float)


class CensoredObserved(Observed):
    """`model` at `z` has a baseline parameter for each of its bins."""

    def __init__(self, model: NodeModel, z: Array, rows: Rows, weights: Array) -> None:
        super().__init__(model.problem, rows, weights)
        self._model = model
        self._z = z
        self._samples, sample = np.unique(rows.sample, return_inverse=True)
        self._shares = np.bincount(sample, weights)

    def _moved(self, baseline: Array) -> Array:
        return self._z + np.pad(baseline, (0, len(self._z) - len(baseline)))

    @cached_property
    @one_blas_thread()
    def _refit(self) -> Point:
        """The move of the baseline that maximises the rows' weighted likelihood."""
        counts = self.weights * self.rows.count
        table = self._model.table_of(replace(self.rows, freq=None, weight=counts))
        size = len(self._model.nodes)
        anchoring = ANCHORING * np.eye(size)

        def evaluate(baseline: Array) -> Point:
            _, observed, complete = table.evaluate(self._moved(baseline))
            value = observed.value - ANCHORING * baseline @ baseline / 2
            gradient = observed.gradient[:size] - ANCHORING * baseline
            information, bound = (m.shared[:size, :size] + anchoring for m in (observed, complete))
            return Point(baseline, value, gradient, ObservedCurvature(information, bound, size))

        noise = TABLE_NOISE * self.rows.count
        return newton(evaluate, evaluate(np.zeros(size)), tolerance=TOLERANCE, noise=noise).point

    @cached_property
    def masses(self) -> tuple[Array, Array]:
        nodes = self._model.nodes
        design = self.problem.design[self._samples]
        logs = self._model.log_mixture(self._moved(self._refit.z), design, self._shares)
        units = nodes.interpolate(np.exp(logs) / nodes.weights)
        return np.arange(self.problem.atoms), units * nodes.totals

    def values(self, features: Features) -> Array:
        """A row's fitted mean, plus n D'H^-1 s for its score s and the mixture's derivative D."""
        model = self._model
        size = len(model.nodes)
        z = self._moved(self._refit.z)
        projected = model.nodes.project(features(slice(None)))
        gradient = model.gradient(z, self.problem.design[self._samples], self._shares, projected)
        response = self.rows.count * self._refit.curvature.solve(gradient[:size])

        table = np.empty((len(projected), len(self.rows)))
        for part in chunks(len(self.rows), size):
            some = self.rows.take(part)
            table[:, part] = projected @ model.probabilities(z, some.sample)
            table[:, part] += response.T @ model.residuals(z, some)
        return table
