"""The data as the likelihood sees them: a table of samples by atoms.

An atom is a point on which the fitted distributions put mass: a row, a distinct value or a narrow bin.
Atoms need be neither sorted nor distinct. They run along the last axis of every array.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray
Index: TypeAlias = slice | np.ndarray

CACHE = 2**17  # numbers in a chunk: what a core's own cache holds
BINS = 2048


def chunks(length: int, height: int) -> Iterator[slice]:
    """Cut an axis so that a block of the given height stays in the cache."""
    width = max(CACHE // max(height, 1), 256)
    return (slice(start, min(start + width, length)) for start in range(0, length, width))


def _times(values: Array, weights: Array | None) -> Array:
    return values if weights is None else values * weights


@dataclass(frozen=True)
class Rows:
    """The observations. A row stands for `freq` observations, each of sampling weight `weight`."""

    sample: Array
    atom: Array
    freq: Array | None = None
    weight: Array | None = None
    cluster: Array | None = None

    @cached_property
    def case_weight(self) -> Array | None:
        if self.freq is None or self.weight is None:
            return self.weight if self.freq is None else self.freq
        return self.freq * self.weight

    @cached_property
    def own_atoms(self) -> bool:
        """Whether row i is atom i, which spares a great deal of indexing."""
        return self.atom[-1] == len(self.atom) - 1 and bool((self.atom[1:] > self.atom[:-1]).all())

    def at_atoms(self, values: Array) -> Array:
        return values[: len(self.atom)] if self.own_atoms else values[self.atom]

    def take(self, index: Array) -> Rows:
        columns = (self.freq, self.weight, self.cluster)
        return Rows(self.sample[index], self.atom[index], *(None if c is None else c[index] for c in columns))

    def repeated(self) -> Array:
        """Row numbers, each as often as its frequency."""
        numbers = np.arange(len(self.sample))
        return numbers if self.freq is None else np.repeat(numbers, self.freq.astype(int))


@dataclass(frozen=True)
class SparseCounts:
    """A table too large to hold: rows sorted by atom, made dense a chunk at a time."""

    rows: Rows
    height: int

    def __getitem__(self, key: tuple[Any, slice]) -> Array:
        chunk, rows = key[1], self.rows
        part, width = slice(*rows.atom.searchsorted([chunk.start, chunk.stop])), chunk.stop - chunk.start
        cell = rows.sample[part] * width + (rows.atom[part] - chunk.start)
        weight = np.ones(len(cell)) if rows.case_weight is None else rows.case_weight[part]
        return np.bincount(cell, weight, self.height * width).reshape(self.height, width)


@dataclass(frozen=True)
class Problem:
    """Everything that the likelihood depends on. `counts` and `totals` may have a leading axis of replicates."""

    values: Array  # responses x atoms
    terms: Array  # (1 + tilt terms) x atoms, standardised; the first is the constant
    design: Array  # samples x columns, standardised; the anchor's row is zero
    anchor: int
    counts: Array | SparseCounts  # samples x atoms
    totals: Array  # atoms
    sizes: Array  # samples

    @classmethod
    def tabulate(cls, values: Array, terms: Array, design: Array, anchor: int, rows: Rows) -> Problem:
        m, atoms, weight = len(design), values.shape[1], rows.case_weight
        if m * atoms <= 4 * CACHE:
            cell = rows.sample * atoms
            cell += rows.atom
            table = np.bincount(cell, weight, m * atoms).reshape(m, atoms).astype(float)
            return cls(values, terms, design, anchor, table, table.sum(0), table.sum(1))
        sizes = np.bincount(rows.sample, weight, m).astype(float)
        if rows.own_atoms and len(rows.atom) == atoms:
            totals = np.ones(atoms) if weight is None else weight
        else:
            rows, totals = (
                rows.take(rows.atom.argsort(kind="stable")),
                np.bincount(rows.atom, weight, atoms).astype(float),
            )
        return cls(values, terms, design, anchor, SparseCounts(rows, m), totals, sizes)

    def with_rows(self, rows: Rows) -> Problem:
        return self.tabulate(self.values, self.terms, self.design, self.anchor, rows)

    def with_counts(self, counts: Array) -> Problem:
        """Replicates that keep the sample sizes."""
        return replace(self, counts=counts, totals=counts.sum(-2))

    @property
    def atoms(self) -> int:
        return self.values.shape[1]

    @property
    def saturated(self) -> bool:
        """Whether each sample has a tilt of its own, as in the paper."""
        return self.design.shape[1] == len(self.design) - 1

    @cached_property
    def nobs(self) -> float:
        return float(self.sizes.sum())

    def sums(self, rows: Rows) -> Array:
        """Samples x terms: the sufficient statistics."""
        weighted = (_times(rows.at_atoms(term), rows.case_weight) for term in self.terms[1:])
        return np.column_stack([self.sizes, *(np.bincount(rows.sample, term, len(self.sizes)) for term in weighted)])

    def binned(self, rows: Rows, bins: int = BINS, apart: tuple[float, ...] = ()) -> tuple[Problem, Rows]:
        """Merge atoms into narrow bins of the one response; each value in `apart` keeps a bin to itself."""
        y = self.values[0]
        centre = np.median(y[:: len(y) // 1024 + 1])
        distance = np.abs(y[:: len(y) // 1024 + 1] - centre)
        scale = 3 * np.median(distance[distance > 0]) if distance.any() else np.ptp(y)
        low, high = np.arcsinh((np.array([y.min(), y.max()]) - centre) / scale)
        key = np.empty(len(y), np.intp)
        for part in chunks(len(y), 8):  # bins widen in the tails, so outliers cost no resolution
            key[part] = (np.arcsinh((y[part] - centre) / scale) - low) * (bins / (high - low))
        for value in apart:
            key += np.sign(y - value).astype(np.intp) + 1
        totals = np.bincount(key, self.totals)
        used, weights = totals > 0, None if rows.own_atoms and rows.case_weight is None else self.totals

        def average(columns: Array) -> Array:
            return np.array([np.bincount(key, _times(column, weights))[used] for column in columns]) / totals[used]

        values = average(self.values)
        for value in apart:
            values[0, np.abs(values[0] - value).argmin()] = value  # averaging rounds
        terms = np.vstack([np.ones(used.sum()), *(average(term[None]) for term in self.terms[1:])])
        merged = replace(rows, atom=rows.at_atoms((used.cumsum() - 1).take(key, out=key, mode="clip")))
        return self.tabulate(values, terms, self.design, self.anchor, merged), merged
