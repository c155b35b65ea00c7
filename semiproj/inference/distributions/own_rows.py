"""The observations that an average answers to, and the weight of each.

An average is some target rows, perhaps with a factor's level set. Its *own rows* are those among
them that really have that level. They are weighted so that their covariates are like the target's.
"""

from dataclasses import dataclass

import numpy as np

from ...blocks import Array
from ...likelihood.problem.problem import Problem, Rows
from .positivity import Covariates

RIDGE = 5.0  # in rows: an imbalance that so few rows could show is left to the model
ENOUGH_ROWS = 10  # for a sample of the design to take its whole correction


def balancing_weights(x: Array, counts: Array, target: Array) -> Array:
    """The least variable shares that bring the means of x, columns x rows, near the `target`.

    The columns are standardised. With d the counts and S the sums of squares about their mean m:

        w_i = d_i {1 / sum(d) + (target - m)' (S + ridge I)^-1 (x_i - m)}
    """
    centre = x @ counts / counts.sum()
    x = x - centre[:, None]
    slopes = np.linalg.solve(x * counts @ x.T + RIDGE * np.eye(len(x)), target - centre)
    # A negative weight would extrapolate, and that is the model's work.
    weights = counts * np.maximum(1 / counts.sum() + slopes @ x, 0)
    return weights / weights.sum()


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

    def equals(self, other: OwnRows) -> bool:
        if (self.covariates is None) != (other.covariates is None):
            return False
        return self.trust == other.trust and np.array_equal(self.positions, other.positions)

    def weights(self, rows: Rows, target_samples: Array, target_shares: Array) -> Array:
        """For each of the own `rows`. They sum to one."""
        counts = rows.weights * (rows.count / rows.weights.sum())
        if self.covariates is None:
            return counts / rows.count
        ranks = self.covariates.ranks
        target = ranks[:, target_samples] @ target_shares
        return balancing_weights(ranks[:, rows.sample], counts, target)
