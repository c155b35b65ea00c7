"""A few nodes that stand for many atoms: narrow bins, or the Gauss rule of the pooled data.

Either way a function on the atoms is *projected* to the nodes, and one on the nodes is
*interpolated* back. The functions L_k that do both are orthogonal under the pooled distribution,
sum to one, and have the nodes' weights as their integrals.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse, special

from ...blocks import Array, Index
from .binning import AsinhBins
from .problem import Problem, Rows, mid_shares

ORDER = 8  # Gauss nodes in a panel
TERM_TOLERANCE = 1e-7  # on the root mean square error of interpolating a standardised term
LEAST_NODE_WEIGHT = 1e-3  # of the lightest atom's. Less shows that the Lanczos iteration broke down


@dataclass(frozen=True, eq=False)
class Nodes:
    lagrange: sparse.csr_array  # atoms x nodes: L_k at each atom
    totals: Array  # of the atoms

    @classmethod
    def of_keys(cls, key: Array, totals: Array) -> Nodes:
        """Bins: atoms with the same key share a node."""
        used = np.bincount(key) > 0
        node = (used.cumsum() - 1).astype(np.int32)[key]
        pointers = np.arange(len(key) + 1, dtype=np.int32)
        return cls(sparse.csr_array((np.ones(len(key)), node, pointers)), totals)

    @classmethod
    def bins(cls, problem: Problem, count: int) -> Nodes:
        """About `count` bins, or the distinct values themselves if they are no more."""
        responses = len(problem.values)
        if responses == 1:
            return cls.of_keys(_bin_keys(problem, 0, count), problem.totals)
        if problem.atoms <= 4 * count:
            return cls.of_keys(np.arange(problem.atoms), problem.totals)
        side = max(round((4 * count) ** (1 / responses)), 2)
        keys = np.array([_bin_keys(problem, j, side) for j in range(responses)])
        cell = np.unique(keys, axis=1, return_inverse=True)[1].ravel()
        return cls.of_keys(cell, problem.totals)

    def split(self, key: Array) -> Nodes:
        """Finer bins, in which atoms with different keys are apart."""
        cell = np.unique(self.node_of * (key.max() + 1) + key, return_inverse=True)[1]
        return self.of_keys(cell, self.totals)

    def __len__(self) -> int:
        return self.lagrange.shape[1]

    @cached_property
    def are_bins(self) -> bool:
        return self.lagrange.nnz == self.lagrange.shape[0]

    @cached_property
    def weights(self) -> Array:
        return self.totals @ self.lagrange

    @cached_property
    def node_of(self) -> Array:
        """Each atom's bin, in the type that NumPy indexes with."""
        return self.lagrange.indices.astype(np.intp)

    def _at(self, atoms: Index) -> sparse.csr_array:
        whole = isinstance(atoms, slice) and len(self.totals[atoms]) == len(self.totals)
        return self.lagrange if whole else self.lagrange[atoms]

    def project(self, values: Array, atoms: Index = slice(None)) -> Array:
        """Functions x atoms to functions x nodes. The parts from chunks of atoms add up."""
        weighted = values * self.totals[atoms]
        if self.are_bins and len(values) <= 8:  # slicing the matrix would cost more than this
            node = self.node_of[atoms]
            sums = [np.bincount(node, each, len(self)) for each in weighted]
            return np.reshape(sums, (len(values), len(self))) / self.weights
        return weighted @ self._at(atoms) / self.weights

    def interpolate(self, values: Array, atoms: Index = slice(None)) -> Array:
        """Functions x nodes to functions x atoms."""
        if self.are_bins:
            return values.take(self.node_of[atoms], axis=-1)
        return (self._at(atoms) @ values.T).T

    def tally(self, rows: Rows, group: Array, count: int) -> Array:
        """Groups x nodes: the weight of each group's rows."""
        if self.are_bins:
            cell = group * len(self) + rows.at_atoms(self.node_of)
            return np.bincount(cell, rows.case_weight, count * len(self)).reshape(count, -1)
        by_atom = sparse.csr_array((rows.weights, (group, rows.atom)), (count, len(self.totals)))
        return (by_atom @ self.lagrange).toarray()

    def ranks_and_terms(self, problem: Problem) -> tuple[Array, Array]:
        """Each response's mid-rank, and the tilt's terms."""
        ranks = [problem.mid_ranks(response) for response in range(len(problem.values))]
        return self.project(np.array(ranks)), self.project(problem.terms[1:])

    # Under censoring the nodes are bins of sorted atoms, which keep their pooled proportions.

    @cached_property
    def _cumulative(self) -> tuple[Array, Array]:
        """The pooled weight below each atom, and below each node."""
        below = np.append(0, self.totals.cumsum())
        return below, below[self.node_of.searchsorted(np.arange(len(self) + 1))]

    def spans(self, first: Array, last: Array) -> Array:
        """2 x runs of atoms: where each starts and stops, if node k reaches from k to k + 1."""
        below, edges = self._cumulative
        return np.interp(below[[first, last + 1]], edges, np.arange(len(edges)))

    def covered(self, spans: Array) -> Array:
        """Nodes x spans: the share of each node that each span covers."""
        starts = np.arange(len(self))[:, None]
        return np.maximum(np.minimum(spans[1] - starts, 1) - np.maximum(spans[0] - starts, 0), 0)

    def expected(self, rows: Rows, probabilities: Array) -> Array:
        """Nodes x rows: where each row could have been seen, given its entry."""
        if rows.entry is None:
            return probabilities
        last = np.full(len(rows), len(self.totals) - 1)
        seen = self.covered(self.spans(rows.entry, last)) * probabilities
        return seen / seen.sum(0)

    def observed(self, rows: Rows, probabilities: Array) -> Array:
        """Nodes x rows: where each row lies. A censored one is shared out by `probabilities`."""
        if rows.exact.all():
            return self.lagrange[rows.atom].toarray().T
        within = self.covered(self.spans(rows.start, rows.atom)) * probabilities
        return within / within.sum(0)


def _bin_keys(problem: Problem, response: int, count: int) -> Array:
    """Bins that are narrow both in rank and in value, and narrowest in rank in the tails."""
    distinct, rank = problem.distinct[response]
    if len(distinct) <= count:
        return rank
    mid_rank = mid_shares(np.bincount(rank, problem.totals))
    # Edges are found on a grid of probits, which spares a special function of every atom.
    reach = -special.ndtri(min(mid_rank[0], 1 - mid_rank[-1], 0.1) + 1e-12)
    edges = special.ndtr(np.linspace(-reach, reach, 2 * count // 3 + 1)[1:-1])
    starts = np.bincount(mid_rank.searchsorted(edges), minlength=len(distinct) + 1)
    key = starts[:-1].cumsum() + AsinhBins(distinct, count // 3)(distinct)
    key[1:] += problem.open_ends[0]
    key[-1] += problem.open_ends[1]
    return key[rank]


@dataclass(frozen=True, eq=False)
class Panel:
    """A run of sorted atoms, with the Gauss rule of their own empirical distribution."""

    atoms: slice
    lagrange: Array  # atoms x nodes
    last_coefficient: Array  # from values at the nodes to that of the highest polynomial

    @classmethod
    def of(cls, problem: Problem, atoms: slice) -> Panel:
        """A run of ORDER atoms or fewer is its own rule."""
        y = problem.values[0, atoms]
        if len(y) <= ORDER:
            return cls(atoms, np.eye(len(y)), np.zeros(len(y)))
        shares = problem.totals[atoms] / problem.totals[atoms].sum()
        x = (y - shares @ y) / (y[-1] - y[0])
        # Lanczos: the orthonormal polynomials, times the roots of the shares.
        vectors = np.empty((ORDER, len(y)))
        vectors[0] = np.sqrt(shares)
        for degree in range(1, ORDER):
            vector = x * vectors[degree - 1]
            for _ in range(2):
                vector -= vectors[:degree] @ vector @ vectors[:degree]
            vectors[degree] = vector / np.sqrt(vector @ vector)
        # Golub and Welsch: the eigenvectors of the Jacobi matrix give the rule.
        rotation = np.linalg.eigh(vectors * x @ vectors.T)[1]
        rotation = rotation * rotation[0]
        vectors /= np.sqrt(shares)
        return cls(atoms, vectors.T @ rotation, rotation[-1])

    def resolves_terms(self, problem: Problem) -> bool:
        """Whether polynomials follow the tilt's terms here, as they do not across a kink."""
        totals = problem.totals[self.atoms]
        terms = problem.terms[1:, self.atoms]
        weights = totals @ self.lagrange
        if not weights.min() > LEAST_NODE_WEIGHT * totals.min():
            return False
        error = terms - (terms * totals) @ self.lagrange / weights @ self.lagrange.T
        return bool((error**2 @ totals).max() <= TERM_TOLERANCE**2 * problem.nobs)

    def halves(self, problem: Problem) -> list[Panel]:
        """Cut at the mean, which soon isolates an outlier or finds a gap."""
        y = problem.values[0, self.atoms]
        mean = np.average(y, weights=problem.totals[self.atoms])
        cut = self.atoms.start + int(np.clip(y.searchsorted(mean), 1, len(y) - 1))
        lower = panels(problem, slice(self.atoms.start, cut))
        return lower + panels(problem, slice(cut, self.atoms.stop))


def panels(problem: Problem, atoms: slice) -> list[Panel]:
    """Panels that cover these atoms, on each of which the tilt's terms are smooth."""
    panel = Panel.of(problem, atoms)
    exact = panel.lagrange.shape[0] <= ORDER
    return [panel] if exact or panel.resolves_terms(problem) else panel.halves(problem)


def gauss_nodes(problem: Problem, pieces: list[Panel]) -> tuple[Nodes, list[Panel]]:
    """The nodes, and the same panels as views of their memory."""
    entries = np.concatenate([panel.lagrange.ravel() for panel in pieces])
    columns = np.empty(len(entries), np.int32)
    pointers = np.full(problem.atoms + 1, len(entries), np.int32)
    views = []
    start = first_node = 0
    for panel in pieces:
        length, width = panel.lagrange.shape
        stop = start + length * width
        columns[start:stop].reshape(length, width)[:] = first_node + np.arange(width)
        pointers[panel.atoms] = np.arange(start, stop, width)
        views.append(replace(panel, lagrange=entries[start:stop].reshape(length, width)))
        start = stop
        first_node += width
    lagrange = sparse.csr_array((entries, columns, pointers), (problem.atoms, first_node))
    return Nodes(lagrange, problem.totals), views
