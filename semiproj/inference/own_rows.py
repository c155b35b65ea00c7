"""The observations that an average answers to, and the weight of each.

An average is some target rows, perhaps with a factor's level set. Its *own rows* are those among
them that really have that level. They are weighted so that their covariates are like the target's.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..blocks import Array
from ..likelihood.problem import Problem, Rows
from .positivity import Covariates

RIDGE = 5.0  # in rows: an imbalance that so few rows could show is left to the model
ENOUGH_ROWS = 10  # for a sample of the design to take its whole correction


@dataclass(frozen=True, eq=False)
class OwnRows:
    """`covariates` are those to balance: None if the own rows are the target rows themselves."""

    positions: Array  # sorted, among the observations
    covariates: Covariates | None = None
    trust: float = 1.0  # the share of their correction that they make
    is_sample: bool = False  # whether they are all those at one row of the design

    @classmethod
    def of_sample(cls, problem: Problem, sample: int) -> OwnRows:
        """The model speaks for a sample of one row, and gives way as the rows grow to ten."""
        positions = np.flatnonzero(problem.rows.sample == sample)
        trust = (problem.rows.take(positions).count - 1) / (ENOUGH_ROWS - 1)
        return cls(positions, trust=min(trust, 1.0), is_sample=True)

    @classmethod
    def among(cls, members: Array, has_level: Array, covariates: Covariates) -> OwnRows | None:
        """From masks of the observations; None if no row at all has the level.

        Where no member has it, as for the treated had they not been, all that have it stand in.
        """
        own = members & has_level
        if np.array_equal(own, members):
            return cls(np.flatnonzero(own))
        if not has_level.any():
            return None
        return cls(np.flatnonzero(own if own.any() else has_level), covariates)

    def equals(self, other: OwnRows | None) -> bool:
        if other is None or (self.covariates is None) != (other.covariates is None):
            return False
        return self.trust == other.trust and np.array_equal(self.positions, other.positions)

    def weights(self, rows: Rows, target_samples: Array, target_shares: Array) -> Array:
        """For each of the own `rows`. They sum to one.

        They are the least variable that bring the covariates' means near the target's. With d the
        case weights and S the own rows' sums of squares about their mean:

            w_i = d_i {1 / sum(d) + (target's mean - own mean)' (S + ridge I)^-1 (x_i - own mean)}
        """
        weights = rows.weights * (rows.count / rows.weights.sum())
        if self.covariates is None:
            return weights / rows.count
        covariates = self.covariates.ranks
        x = covariates[:, rows.sample]
        centre = x @ weights / rows.count
        x -= centre[:, None]
        imbalance = covariates[:, target_samples] @ target_shares - centre
        slopes = np.linalg.solve(x * weights @ x.T + RIDGE * np.eye(len(x)), imbalance)
        # A negative weight would extrapolate, and that is the model's work.
        weights = weights * np.maximum(1 / rows.count + slopes @ x, 0)
        return weights / weights.sum()
