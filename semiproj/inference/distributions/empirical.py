"""Each sample alone: its empirical distribution, or Kaplan and Meier's or Turnbull's estimate."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from ...blocks import Array, Index, chunks
from ...data.surv import turnbull_atoms
from ...likelihood.empirical.censoring import Censored
from ...likelihood.optimize.fit import Fit, maximise
from ...likelihood.problem.problem import CERTAIN, Problem, Rows
from ..variances.linearisation import Linearisation, Parameters, RowValues
from ..variances.residuals import Residuals
from .distribution import Features, FittedDistribution, NodeDistribution, tabulated
from .mixture import Mixture

LARGEST_DEVIATION = 0.5  # of an event's indicator, so a CDF's error is at most this over sqrt(n)


class OwnSample:
    """One sample's masses, on some atoms of the pooled problem."""

    def __init__(self, rows: Rows) -> None:
        self.size = rows.weights.sum()
        self.atoms = rows.atom
        self.masses = rows.weights / self.size

    def influence(self, features: Features, value: Array) -> RowValues:
        return partial(self._at_rows, features, value)

    def _at_rows(self, features: Features, value: Array, rows: Rows) -> Array:
        return (features(rows.atom) - value[:, None]) / self.size


class OwnCensoredSample(OwnSample):
    def __init__(self, problem: Problem, rows: Rows) -> None:
        assert rows.first is not None
        last = problem.atoms - 1
        censored = ~rows.exact
        open_above = censored & (rows.atom == last)
        open_below = censored & (rows.first == 0) & ~open_above
        low = np.where(open_below, -np.inf, rows.first - 0.25)
        high = np.where(open_above, np.inf, rows.atom + 0.25)
        own = turnbull_atoms(np.array([low, high]))  # on the scale of the pooled atoms' numbers
        self.atoms = own.values.round().astype(int)
        self._ends = self.atoms.copy()
        if own.open_ends[0]:
            self.atoms[0] = 0
        if own.open_ends[1]:
            self.atoms[-1] = last
        alone = self._renumbered(rows)
        no_terms = np.ones((1, len(self.atoms)))
        problem = Problem.tabulate(own.values[None], no_terms, np.zeros((1, 0)), 0, alone)
        likelihood = Censored(problem)
        fit = maximise(likelihood)
        self.size = problem.nobs
        self._distribution = NodeDistribution(
            fit, Mixture.of_data(problem), likelihood.model, parameters_of(fit)
        )
        self.masses = self._distribution.masses

    def _renumbered(self, rows: Rows) -> Rows:
        """From the pooled problem's atoms to this sample's own."""
        assert rows.first is not None
        last = self._ends.searchsorted(rows.atom, "right") - 1
        first = self._ends.searchsorted(rows.first)
        entry = None if rows.entry is None else self._ends.searchsorted(rows.entry)
        return Rows(0 * rows.sample, last, rows.freq, rows.weight, first=first, entry=entry)

    def influence(self, features: Features, value: Array) -> RowValues:
        influence = self._distribution.expect(tabulated(features(self.atoms)), False)[1]
        return partial(self._through, influence.at_rows)

    def _through(self, at_rows: RowValues, rows: Rows) -> Array:
        return at_rows(self._renumbered(rows))


def enters_in_time(problem: Problem, rows: Rows) -> bool:
    """Whether the mass that is gone before the first of these rows enters is within their error."""
    if rows.entry is None:
        return True
    gone = problem.totals[: rows.entry.min()].sum() / problem.nobs
    return gone < LARGEST_DEVIATION / np.sqrt(len(rows))


def follows_from_start(problem: Problem, positions: Array) -> bool:
    """Whether some rows enter in time, and leave no time at which none is left at risk."""
    if problem.rows.entry is None:
        return True
    rows = problem.rows.take(positions)
    is_emptied = rows.hazards(problem.atoms)[: problem.rows.entry[positions].max()] > CERTAIN
    return enters_in_time(problem, rows) and not is_emptied.any()


def own_sample(problem: Problem, rows: Rows) -> OwnSample:
    """The distribution of these rows alone."""
    return OwnCensoredSample(problem, rows) if problem.censored else OwnSample(rows)


def parameters_of(fit: Fit) -> Parameters:
    return Parameters(fit.z, fit.solution.inverse_times, partial(fit.likelihood.score_along, fit.z))


@dataclass(frozen=True, eq=False)
class EmpiricalDistribution(FittedDistribution):
    samples: Array  # of each row of the design
    own: dict[int, OwnSample]

    @cached_property
    def _share_of(self) -> Array:
        return np.bincount(self.samples, self.shares, self.fit.problem.samples)

    @property
    def masses(self) -> Array:
        atoms = np.concatenate([own.atoms for own in self.own.values()])
        masses = np.concatenate([own.masses * self._share_of[k] for k, own in self.own.items()])
        return np.bincount(atoms, masses, self.fit.problem.atoms)

    def unit(self, atoms: Index = slice(None)) -> Array:
        return (self.masses / self.fit.problem.totals)[atoms]

    def _followed(self) -> tuple[float, float]:
        return self.fit.problem.known.limits_of_samples(self.samples)

    def _by_row(self, influences: dict[int, RowValues], size: int, rows: Rows) -> Array:
        total = np.zeros((size, len(rows)))
        for sample, influence in influences.items():
            inside = np.flatnonzero(rows.sample == sample)
            if inside.size:
                total[:, inside] = self._share_of[sample] * influence(rows.take(inside))
        return total

    def _linearise(self, features: Features, size: int) -> tuple[Array, Linearisation]:
        """A mix of the samples' own means. A row moves that of its own sample alone."""
        means = {}
        for sample, own in self.own.items():
            parts = chunks(len(own.atoms), size // 4)
            sums = (features(own.atoms[part]) @ own.masses[part] for part in parts)
            means[sample] = np.asarray(sum(sums))
        row_means = np.array([means[sample] for sample in self.samples])
        value = self.shares @ row_means
        influences = {k: own.influence(features, means[k]) for k, own in self.own.items()}
        linearisation = Linearisation(
            size,
            by_row=partial(self._by_row, influences, size),
            largest_mass=max(self._share_of[k] / own.size for k, own in self.own.items()),
        )
        return value, self._with_covariates(linearisation, tabulated((row_means - value).T))


@dataclass(frozen=True, eq=False)
class SubgroupDistribution(FittedDistribution):
    """Of some observations alone, whichever samples they are in."""

    positions: Array

    @cached_property
    def _rows(self) -> Rows:
        return self.fit.rows.take(self.positions)

    @cached_property
    def _own(self) -> OwnSample:
        return own_sample(self.fit.problem, self._rows)

    @property
    def masses(self) -> Array:
        return np.bincount(self._own.atoms, self._own.masses, self.fit.problem.atoms)

    def unit(self, atoms: Index = slice(None)) -> Array:
        return (self.masses / self.fit.problem.totals)[atoms]

    def _followed(self) -> tuple[float, float]:
        return self.fit.problem.known.limits_of_rows(self.positions)

    def _linearise(self, features: Features, size: int) -> tuple[Array, Linearisation]:
        own = self._own
        value = features(own.atoms) @ own.masses
        values = own.size * own.influence(features, value)(self._rows)
        residuals = Residuals(self.fit, self.positions, self._rows.weights / own.size, values)
        return value, Linearisation(size, residuals=residuals, largest_mass=1 / own.size)
