"""`Mixture`: the rows of the design that a distribution averages over, with their shares."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...blocks import Array
from ...likelihood.problem.problem import Problem
from .own_rows import OwnRows


@dataclass(frozen=True, eq=False)
class Mixture:
    """An average over the data's covariates also knows whose they are, for their sampling."""

    rows: Array  # of the standardised design
    shares: Array
    samples: Array | None = None  # sorted: whose covariates each row has
    members: Array | None = None  # whether each observation is averaged over; None for all
    place: Array | None = field(default=None, kw_only=True)  # each sample's row, if they share some
    own: OwnRows | None = field(default=None, kw_only=True)  # that correct the model's figures
    # A factor and its level, if the factor's levels have no rows in common to be averaged over.
    apart: tuple[Any, Any] | None = field(default=None, kw_only=True)
    note: str = field(default="", kw_only=True)  # what a label must say of it

    @classmethod
    def at(cls, row: Array) -> Mixture:
        return cls(row[None], np.ones(1))

    @classmethod
    def over(cls, problem: Problem, rows: Array, members: Array | None = None) -> Mixture:
        """`rows` has one for each sample, and each counts as often as the sample has members."""
        if members is None or members.all():
            members, sizes = None, problem.sizes
            if problem.sites:  # all the data's own sites stand for a new one
                is_new = np.pad(problem.sites_of(rows) < 0, ((0, 0), (problem.columns, 0)))
                rows = np.where(is_new, problem.design, rows)
        else:
            sizes = np.bincount(problem.rows.sample, problem.rows.weights * members)
        samples = np.flatnonzero(sizes)
        if len(samples) == 1:
            return cls.at(rows[samples[0]])
        rows = rows if members is None else rows[samples]
        return cls(rows, sizes[samples] / sizes.sum(), samples, members)

    @classmethod
    def of_data(cls, problem: Problem) -> Mixture:
        """All the observations, as they are."""
        return cls.over(problem, problem.design)

    def row_of(self, samples: Array) -> Array:
        """Which row stands for each of these samples. One that is not averaged over gets any."""
        assert self.samples is not None
        position = self.samples[:-1].searchsorted(samples)
        return position if self.place is None else self.place[position]

    def __len__(self) -> int:
        return len(self.rows)

    def equals(self, other: Mixture) -> bool:
        pairs = (self.rows, other.rows), (self.shares, other.shares), (self.members, other.members)
        return all(np.array_equal(np.asarray(mine), np.asarray(theirs)) for mine, theirs in pairs)
