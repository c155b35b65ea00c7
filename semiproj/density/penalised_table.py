"""A log-linear model for a table of samples by bins, with normal priors on its coefficients.

    log p_l(bin) = offset + common coefficients @ common terms + own coefficients_l @ own terms

Coefficients come in groups that share a prior variance. The variances are found by Fellner-Schall
steps on the Laplace marginal likelihood, interleaved with the Newton steps.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..blocks import Array
from ..likelihood.table import OneWay

FREE = -1  # the group of coefficients whose prior is vague and fixed
FREE_VARIANCE = 10.0
MAX_ITERATIONS = 30
TOLERANCE = 0.1  # on the log marginal likelihood


class Terms(NamedTuple):
    """At some responses, which run along the last axis."""

    offset: Array
    common: Array
    own: Array


class Curvature:
    """Minus the penalised Hessian. Each sample's block is eliminated first."""

    def __init__(self, common: Array, cross: Array, blocks: Array) -> None:
        size = len(common)
        self.inverses = np.linalg.inv(blocks)
        self._blocks = blocks
        self._regression = (self.inverses @ cross).reshape(-1, size)
        self._schur = common - cross.reshape(-1, size).T @ self._regression
        self._covariance = np.linalg.inv(self._schur)

    def solve(self, right: Array) -> Array:
        size = len(self._schur)
        columns = right.shape[1]
        common = self._covariance @ (right[:size] - self._regression.T @ right[size:])
        own = self.inverses @ right[size:].reshape(*self.inverses.shape[:2], columns)
        return np.vstack([common, own.reshape(-1, columns) - self._regression @ common])

    def variances(self) -> Array:
        """The diagonal of the inverse."""
        within = self.inverses.diagonal(0, 1, 2).ravel()
        through_common = np.vecdot(self._regression @ self._covariance, self._regression)
        return np.concatenate([self._covariance.diagonal(), within + through_common])

    def log_determinant(self) -> float:
        return np.linalg.slogdet(self._blocks)[1].sum() + np.linalg.slogdet(self._schur)[1]


@dataclass(frozen=True)
class TableFit:
    coef: Array  # the common ones, and then each sample's
    precision: Array  # of each coefficient's prior
    variances: Array  # of each group
    curvature: Curvature
    probabilities: Array  # samples x bins
    log_evidence: float

    def log_weights(self, sample: int, terms: Terms) -> Array:
        common, own = np.split(self.coef, [len(terms.common)])
        own = own.reshape(len(self.probabilities), len(terms.own))
        return terms.offset + common @ terms.common + own[sample] @ terms.own


class PenalisedTable:
    """`group` numbers each coefficient's prior variance, and `typical` is each one's usual size."""

    def __init__(self, counts: Array, terms: Terms, group: Array, typical: Array) -> None:
        self.model = OneWay(counts, terms.own, terms.offset)
        self.common = terms.common
        self.own_shape = (len(counts), len(terms.own))
        self.group = group
        self.typical = typical
        self._members = 1.0 * (group == np.arange(len(typical))[:, None])

    def _log_probabilities(self, coef: Array) -> Array:
        size = len(self.common)
        own = coef[size:].reshape(self.own_shape)
        return self.model.log_probabilities(coef[:size] @ self.common, own)

    def _value(self, coef: Array, logs: Array, precision: Array) -> float:
        return np.vdot(self.model.counts, logs) - precision @ coef**2 / 2

    def _derivatives(self, coef: Array, logs: Array, precision: Array) -> tuple[Array, Curvature]:
        common = self.common
        size = len(common)
        fitted, score, own_score, cross, blocks = self.model.derivatives(logs)
        means = fitted @ common.T / np.sqrt(self.model.sizes)[:, None]
        information = common * fitted.sum(0) @ common.T - means.T @ means
        information += np.diag(precision[:size])
        np.einsum("kaa->ka", blocks)[...] += precision[size:].reshape(self.own_shape)
        cross = (cross.T @ common.T).reshape(*self.own_shape, size)
        gradient = np.concatenate([common @ score, own_score]) - precision * coef
        return gradient, Curvature(information, cross, blocks)

    def _line_search(
        self, coef: Array, logs: Array, step: Array, precision: Array
    ) -> tuple[Array, Array]:
        least = self._value(coef, logs, precision) - 1e-6
        for halvings in range(30):
            trial = coef + step / 2**halvings
            trial_logs = self._log_probabilities(trial)
            if self._value(trial, trial_logs, precision) > least:
                return trial, trial_logs
        return coef, logs

    def _updated(self, variances: Array, coef: Array, effective: Array) -> Array:
        """Each variance is its group's sum of squares over their effective number.

        One more coefficient of the typical size steadies that ratio in small samples.
        """
        target = (self._members @ coef**2 + self.typical) / (self._members @ effective + 1)
        change = (target / variances) ** 1.5  # the plain update falls short
        return variances * change.clip(0.05, 20)

    def fit(self, coef: Array, variances: Array) -> TableFit:
        """From starting values."""
        logs = self._log_probabilities(coef)
        previous = -np.inf
        for _ in range(MAX_ITERATIONS):
            precision = 1 / np.append(variances, FREE_VARIANCE)[self.group]
            gradient, curvature = self._derivatives(coef, logs, precision)
            step = curvature.solve(gradient[:, None])[:, 0]
            coef, logs = self._line_search(coef, logs, step, precision)
            occam = (np.log(precision).sum() - curvature.log_determinant()) / 2
            log_evidence = self._value(coef, logs, precision) + occam
            if abs(log_evidence - previous) < TOLERANCE and step @ gradient < 1:
                break
            previous = log_evidence
            variances = self._updated(variances, coef, 1 - precision * curvature.variances())
        return TableFit(coef, precision, variances, curvature, np.exp(logs), float(log_evidence))
