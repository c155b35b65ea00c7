"""The cells on which a distribution is corrected: runs of atoms that keep their pooled proportions.

A cell starts at each bin of the model, and each own value is a cell by itself. So the own rows' CDF
is followed step by step, at a cost that does not grow with the other samples.
"""

import numpy as np

from ...blocks import Array, Index
from ...likelihood.problem.problem import Problem

OWN_CELLS = 512  # more own values are thinned evenly, which misplaces far less than their error


class Cells:
    """With several responses there are no runs, and each atom is a cell."""

    def __init__(self, problem: Problem) -> None:
        self.atoms = np.arange(problem.atoms)  # one in each cell
        self.totals = problem.totals
        self.means = problem.values  # responses x cells
        self.variances = np.zeros(self.means.shape)

    def of(self, atoms: Index) -> Array:
        """The cell of each."""
        return self.atoms[atoms]


class Ladder:
    """The distinct values of a single response in order, which all of a fit's runs are cut from."""

    def __init__(self, problem: Problem, bin_of_atom: Array) -> None:
        distinct, self.rank = problem.distinct[0]
        self.atoms = np.empty(len(distinct), np.intp)
        self.atoms[self.rank] = np.arange(problem.atoms)
        self.totals = np.bincount(self.rank, problem.totals)
        self.values = problem.centres[0, self.atoms]

        bins = bin_of_atom[self.atoms]
        self.bin_starts = np.flatnonzero(np.diff(bins, prepend=-1))
        # Each value is measured from its bin's least, so that no far one costs it its digits.
        self.origins = self.values[self.bin_starts]
        offsets = self.values - self.origins.repeat(np.diff(self.bin_starts, append=len(bins)))
        self.moments = np.array([self.totals, self.totals * offsets, self.totals * offsets**2])


class Runs(Cells):
    def __init__(self, ladder: Ladder, own_atoms: Array) -> None:
        self._rank = ladder.rank
        own = np.sort(ladder.rank[own_atoms])
        if len(own) > OWN_CELLS:
            own = own[np.linspace(0, len(own) - 1, OWN_CELLS).astype(int)]
        edges = np.unique(np.concatenate([ladder.bin_starts, own, own + 1, [len(ladder.values)]]))
        starts = edges[:-1]
        self._lengths = np.diff(edges)
        self.atoms = ladder.atoms[starts + self._lengths // 2]

        self.totals, first, second = np.add.reduceat(ladder.moments, starts, axis=1)
        origins = ladder.origins[ladder.bin_starts.searchsorted(starts, "right") - 1]
        shifts = first / self.totals
        is_run = self._lengths > 1
        self.means = np.where(is_run, origins + shifts, ladder.values[starts])[None]
        self.variances = is_run * np.maximum(second / self.totals - shifts**2, 0)[None]

    def of(self, atoms: Index) -> Array:
        of_ranks = np.arange(len(self._lengths), dtype=np.int16).repeat(self._lengths)
        return of_ranks.take(self._rank[atoms])
