"""The data as the likelihood sees them: a table of samples by atoms.

An atom is a point on which the fitted distributions put mass: a row, a distinct value or a narrow
bin. Atoms run along the last axis of every array. They are sorted and distinct in a problem with
covariates or censoring, and need not be otherwise.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from ...blocks import CACHE, Array, Index
from .known import EVERYTHING, Known, Observable

MAX_DENSE_CELLS = 4 * CACHE  # a larger table is held as its rows
STAND_INS = 50  # known sites that stand for a new one
TURNBULL_STEPS = 500  # at most, for the pooled totals of censored rows
LEAST_TOTAL = 1e-7  # keeps every atom's log-mass finite
# An atom that the pooled data leave empty may have mass under the model, and a log-mass that starts
# far down would never climb back.
LEAST_UNSEEN_TOTAL = 0.05
GROUP_SIZE = 3  # rows to a sample, on average, from which samples count as groups
SAME_ROW = 2e-11  # rows of the design that lie nearer than this are one
CERTAIN = 1 - 1e-9  # a hazard that leaves none at risk
LEAST_RESIDUAL = 1e-9  # the share of a term's length that the terms before it must leave
TURNBULL_TOLERANCE = 1e-8  # on the share of the mass that one step moves
OWN_ROWS = 2, 5  # that show a sample's own figures: if it has its own tilt, and if it shares one


@dataclass(frozen=True)
class Rows:
    """The observations. A row stands for `freq` observations, each of sampling weight `weight`.

    Under censoring, a row lies somewhere from atom `first` to atom `atom`. Under delayed entry, it
    could not have been seen before atom `entry`.
    """

    sample: Array
    atom: Array
    freq: Array | None = None
    weight: Array | None = None
    first: Array | None = None
    entry: Array | None = None
    position: Array | None = None  # of each among a fit's observations, if they are those

    def __len__(self) -> int:
        return len(self.sample)

    @cached_property
    def case_weight(self) -> Array | None:
        """The product of both weights; None if every row counts once."""
        if self.freq is None:
            return self.weight
        if self.weight is None:
            return self.freq
        return self.freq * self.weight

    @property
    def weights(self) -> Array:
        """`case_weight`, always as an array."""
        return np.broadcast_to(1.0, len(self)) if self.case_weight is None else self.case_weight

    @property
    def count(self) -> float:
        """Of the observations."""
        return float(len(self) if self.freq is None else self.freq.sum())

    @property
    def squared_weights(self) -> Array:
        """As a sandwich needs them: a frequency counts once, and a sampling weight twice."""
        return self.weights if self.weight is None else self.weights * self.weight

    @property
    def start(self) -> Array:
        """The first atom that each row allows."""
        return self.atom if self.first is None else self.first

    @property
    def exact(self) -> Array:
        """Whether each row lies on one atom, and so is not censored."""
        return np.broadcast_to(True, len(self)) if self.first is None else self.first == self.atom

    def ties(self, rank: Array, length: int) -> Array:
        """How often each value was observed, given each atom's rank. A censored row is no tie."""
        counts = self.freq
        if self.first is not None:
            counts = self.exact if counts is None else counts * self.exact
        return np.bincount(rank[self.atom], counts, length).astype(float)

    def by_sample(self) -> list[Array]:
        """The row numbers of each sample."""
        return np.split(self.sample.argsort(kind="stable"), np.bincount(self.sample).cumsum()[:-1])

    @cached_property
    def own_atoms(self) -> bool:
        """Whether row i is atom i, which spares a great deal of indexing."""
        return len(self) - 1 in self.atom[-1:] and bool((self.atom[1:] > self.atom[:-1]).all())

    def at_atoms(self, values: Array) -> Array:
        """Each row's entry of an array over the atoms."""
        return values[: len(self)] if self.own_atoms else values[self.atom]

    def take(self, index: Index) -> Rows:
        optional = (self.freq, self.weight, self.first, self.entry, self.position)
        taken = (None if column is None else column[index] for column in optional)
        return Rows(self.sample[index], self.atom[index], *taken)

    def repeated(self) -> Array:
        """Row numbers, each as often as its frequency."""
        numbers = np.arange(len(self))
        return numbers if self.freq is None else np.repeat(numbers, self.freq.astype(int))

    def hazards(self, atoms: int) -> Array:
        """Of right-censored rows: the share of those at risk at each atom that end there."""
        ending = np.bincount(self.atom, self.weights * self.exact, atoms)
        entry = 0 * self.atom if self.entry is None else self.entry
        entering = np.bincount(entry, self.weights, atoms + 1)
        leaving = np.bincount(self.start + self.exact, self.weights, atoms + 1)
        at_risk = (entering - leaving).cumsum()[:-2]
        return np.append(ending[:-1] / np.maximum(at_risk, ending[:-1] + 1e-300), 1)

    def _self_consistent(self, atoms: int) -> Array:
        """Turnbull's iteration: share each row out over its atoms, in proportion to the totals."""
        totals = np.ones(atoms)
        for _ in range(TURNBULL_STEPS):
            cumulative = np.append(0, totals.cumsum())
            share = self.weights / (cumulative[self.atom + 1] - cumulative[self.start])
            entering = np.bincount(self.start, share, atoms + 1)
            leaving = np.bincount(self.atom + 1, share, atoms + 1)
            growth = np.maximum((entering - leaving).cumsum()[:-1], 0)
            change = np.abs(growth - 1) @ totals
            totals = np.maximum(totals * growth, LEAST_TOTAL)
            if change < TURNBULL_TOLERANCE * totals.sum() + LEAST_TOTAL * atoms:
                break
        return totals

    def totals(self, atoms: int) -> Array:
        """The weight on each atom. Under censoring, by Kaplan and Meier or by Turnbull."""
        if self.first is None:
            return np.bincount(self.atom, self.case_weight, atoms).astype(float)
        if (self.exact | (self.atom == atoms - 1)).all():
            hazards = self.hazards(atoms)
            surviving = np.append(1, np.cumprod(1 - hazards[:-1]))
            totals = np.maximum(self.weights.sum() * surviving * hazards, LEAST_TOTAL)
        else:
            totals = self._self_consistent(atoms)
        holds_exact = np.bincount(self.atom, self.exact, atoms) > 0
        return np.where(holds_exact, totals, np.maximum(totals, LEAST_UNSEEN_TOTAL))


@dataclass(frozen=True)
class SparseCounts:
    """A table too large to hold, made dense one chunk of atoms at a time."""

    rows: Rows
    height: int

    @cached_property
    def _by_atom(self) -> Rows:
        rows = self.rows
        return rows if rows.own_atoms else rows.take(rows.atom.argsort(kind="stable"))

    def __getitem__(self, key: tuple[Any, slice]) -> Array:
        chunk = key[1]
        width = chunk.stop - chunk.start
        start, stop = self._by_atom.atom.searchsorted([chunk.start, chunk.stop])
        rows = self._by_atom.take(slice(start, stop))
        cell = rows.sample * width + (rows.atom - chunk.start)
        return np.bincount(cell, rows.weights, self.height * width).reshape(self.height, width)


@dataclass(frozen=True)
class Problem:
    """Everything that the likelihood depends on.

    `counts` and `totals` may have a leading axis of replicates.
    """

    values: Array  # responses x atoms
    terms: Array  # (1 + tilt terms) x atoms, standardised; the first is the constant
    design: Array  # samples x columns, standardised, so the anchor's are zero; then any `sites`
    anchor: int  # the sample whose tilt is held at zero
    rows: Rows
    counts: Array | SparseCounts  # samples x atoms
    totals: Array  # atoms
    sizes: Array  # samples
    open_ends: tuple[bool, bool] = (False, False)  # whether an end atom stands for all beyond it
    known: Observable = EVERYTHING  # a `Known` under censoring
    sites: int = 0  # random terms, each with a column of `design` that numbers the rows' sites
    wide_factor: Array | None = None  # each sample's level, if the design spans many indicators

    @classmethod
    def tabulate(
        cls,
        values: Array,
        terms: Array,
        design: Array,
        anchor: int,
        rows: Rows,
    ) -> Problem:
        """Count the rows by sample and atom: in a dense table, if that is small and uncensored."""
        samples = len(design)
        atoms = values.shape[1]
        counts: Array | SparseCounts
        if samples * atoms <= MAX_DENSE_CELLS and rows.first is None:
            cell = rows.sample * atoms
            cell += rows.atom
            table = np.bincount(cell, rows.case_weight, samples * atoms).astype(float)
            counts = table.reshape(samples, atoms)
            totals = counts.sum(0)
            sizes = counts.sum(1)
        else:
            counts = SparseCounts(rows, samples)
            one_row_each = rows.first is None and len(rows) == atoms and rows.own_atoms
            totals = np.array(rows.weights) if one_row_each else rows.totals(atoms)
            sizes = np.bincount(rows.sample, rows.case_weight, samples).astype(float)
        return cls(values, terms, design, anchor, rows, counts, totals, sizes)

    def with_rows(self, rows: Rows) -> Problem:
        """Other observations of the same atoms."""
        new = self.tabulate(self.values, self.terms, self.design, self.anchor, rows)
        return replace(self, rows=rows, counts=new.counts, totals=new.totals, sizes=new.sizes)

    @property
    def atoms(self) -> int:
        return self.values.shape[1]

    @property
    def samples(self) -> int:
        return len(self.sizes)

    @property
    def columns(self) -> int:
        """How many of the design's have coefficients."""
        return self.design.shape[1] - self.sites

    def fixed(self, rows: Array) -> Array:
        """Those columns of some rows of the design."""
        return rows[..., : self.columns]

    def sites_of(self, rows: Array) -> Array:
        """Rows x random terms. A new site is -1."""
        return rows[..., self.columns :].astype(int)

    @cached_property
    def site_of_rows(self) -> Array:
        """Random terms x observations."""
        return self.sites_of(self.design).T[:, self.rows.sample]

    @cached_property
    def _stand_in_sites(self) -> Array:
        """For each random term, sites evenly spread from the lowest responses to the highest."""
        ranks = self.mid_ranks(0)[self.rows.atom]
        codes = self.site_of_rows
        count = min(codes.max() + 1, STAND_INS)
        rng = np.random.default_rng(0)
        chosen = []
        for site in codes:
            order = (np.bincount(site, ranks) / np.bincount(site)).argsort(kind="stable")
            spread = order[((np.arange(count) + 0.5) * len(order) / count).astype(int)]
            chosen.append(rng.permutation(spread))  # the terms are independent
        return np.transpose(chosen)

    def stand_ins(self, rows: Array) -> list[Array]:
        """Versions of these rows, in equal shares. A new site is like any of the known ones."""
        sites = self.sites_of(rows)
        if (sites >= 0).all():
            return [rows]
        versions = (np.where(sites < 0, known, sites) for known in self._stand_in_sites)
        return [np.hstack([self.fixed(rows), each]) for each in versions]

    @cached_property
    def nobs(self) -> float:
        return float(self.sizes.sum())

    @cached_property
    def reach(self) -> float:
        """The largest size of a standardised term."""
        return float(max(self.terms[1:].max(initial=1), -self.terms[1:].min(initial=0)))

    @cached_property
    def others(self) -> Array:
        """All samples but the anchor."""
        return np.flatnonzero(np.arange(self.samples) != self.anchor)

    @cached_property
    def distinct(self) -> list[tuple[Array, Array]]:
        """For each response: its distinct values in order, and which of them each atom has."""
        return [np.unique(values, return_inverse=True) for values in self.values]

    def mid_ranks(self, response: int) -> Array:
        """The pooled mid-distribution at each atom, between zero and one."""
        return mid_distribution(self.distinct[response][1], self.totals / self.totals.sum())

    def normal_scores(self) -> Array:
        """Of each row's first response, with mean zero. A censored row is in its range's middle."""
        ranks = self.mid_ranks(0)
        scores = special.ndtri((ranks[self.rows.start] + ranks[self.rows.atom]) / 2)
        return scores - np.average(scores, weights=self.rows.weights)

    def ranks_at(self, y: Array) -> Array:
        """`mid_ranks` at responses x any points, by interpolation."""
        ranks = []
        for values, (distinct, rank) in zip(y, self.distinct, strict=True):
            ranks.append(np.interp(values, distinct, mid_shares(np.bincount(rank, self.totals))))
        return np.array(ranks)

    @property
    def censored(self) -> bool:
        return self.rows.first is not None

    @property
    def limits(self) -> tuple[float, float]:
        """Nothing is observed beyond these. An open end's atom lies just outside its limit."""
        low = np.nextafter(self.values[0, 0], np.inf) if self.open_ends[0] else -np.inf
        high = np.nextafter(self.values[0, -1], -np.inf) if self.open_ends[1] else np.inf
        return float(low), float(high)

    def limits_at(self, rows: Array) -> Array:
        """2 x rows of the design: the same, or nearer if a row's own levels were followed less."""
        low, high = self.limits
        return self.known.limits_at(rows).clip([[low], [-np.inf]], [[np.inf], [high]])

    def limits_of(self, rows: Array, shares: Array) -> tuple[float, float]:
        """Those of a mixture of rows."""
        return self.known.of_mixture(self.limits_at(rows), shares)

    @property
    def intervals(self) -> Known | None:
        """What is known, if any atom is an interval."""
        return self.known.intervals

    @cached_property
    def centres(self) -> Array:
        """`values`, but with each interval at its interpolated mean."""
        known = self.intervals
        return self.values if known is None else known.points[:, 1::2].mean(1)[None]

    @property
    def saturated(self) -> bool:
        """Whether each sample has a tilt of its own, as in the paper."""
        return self.columns == self.samples - 1 and not self.sites

    @property
    def grouped(self) -> bool:
        """Whether the samples are groups of rows, and not single rows of a continuous covariate."""
        return self.saturated or self.nobs >= GROUP_SIZE * self.samples

    def has_rows_enough(self, sample: int) -> bool:
        """Whether a sample's own figures are worth showing beside the model's."""
        return self.sizes[sample] >= OWN_ROWS[not self.saturated]

    @cached_property
    def _finder(self) -> RowFinder:
        return RowFinder(self.design)

    def sample_at(self, design_rows: Array) -> Array:
        """The sample that has each of these rows of the design, or -1."""
        sample, distance = self._finder.nearest(design_rows)
        return np.where(distance < SAME_ROW, sample, -1)


def separating_direction(width: int) -> Array:
    """A random one, along which distinct rows all but surely lie apart."""
    return np.random.default_rng(0).uniform(1, 2, (width,))


def nearest_key(keys: Array, wanted: Array) -> Array:
    """For each wanted number, the position of the nearest of the sorted keys."""
    return ((keys[1:] + keys[:-1]) / 2).searchsorted(wanted)


class RowFinder:
    """Looks rows up in a matrix, along a direction that tells the matrix's own rows apart."""

    def __init__(self, matrix: Array) -> None:
        self._direction = separating_direction(matrix.shape[1])
        self._order = (matrix @ self._direction).argsort()
        self._keys = matrix[self._order] @ self._direction

    def nearest(self, rows: Array) -> tuple[Array, Array]:
        """The nearest of the matrix's rows along that direction, and how far off it is."""
        wanted = rows @ self._direction
        position = nearest_key(self._keys, wanted)
        return self._order[position], np.abs(self._keys[position] - wanted)


def mid_shares(weights: Array) -> Array:
    """For weights in order: the share before each, plus half its own."""
    return (weights.cumsum() - weights / 2) / weights.sum()


def mid_distribution(rank: Array, masses: Array) -> Array:
    """At each atom, the mass of lower ranks plus half the mass of its own."""
    merged = np.bincount(rank, masses)
    return (merged.cumsum() - merged / 2)[rank]


def independent_terms(terms: Array, totals: Array) -> Array:
    """Those rows of `terms` that are no combination of the rows before them."""
    step = terms.shape[1] // 2048
    if step > 1 and len(independent_terms(terms[:, ::step], totals[::step])) == len(terms):
        return terms
    # Rescale atoms to unit leverage, so that an outlier cannot dominate the rank test.
    levelled = terms * np.sqrt(totals / (terms**2).sum(0))
    kept = []
    basis = np.zeros((0, terms.shape[1]))
    for index, term in enumerate(levelled):
        residual = term - basis @ term @ basis
        residual -= basis @ residual @ basis  # twice, since once loses orthogonality
        norm = np.linalg.norm(residual)
        if norm > LEAST_RESIDUAL * np.linalg.norm(term):
            kept.append(index)
            basis = np.vstack([basis, residual / norm])
    return terms[kept]
