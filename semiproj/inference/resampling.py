"""One engine for permutations and bootstraps. The result for a seed does not depend on the number of workers."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from ..exceptions import InputError, check_alpha, check_count
from ..likelihood.base import Likelihood
from ..likelihood.exponential import Exponential
from ..likelihood.fit import Fit
from ..likelihood.problem import CACHE, Array, Rows
from ..likelihood.solver import solve, solve_replicates
from .outcome import HypothesisTest

Seed: TypeAlias = int | np.random.Generator | np.random.SeedSequence | None
Task: TypeAlias = Callable[[np.random.Generator, int], Array]  # gives a row for each replicate
MAX_RESAMPLES = 10**7
MAX_REPEATED_ROWS = 10**8


def replicate(task: Task, n_resamples: int, batch: int, rng: Seed, n_jobs: int | None) -> Array:
    """Run the task in batches, each on a random stream of its own."""
    from joblib import Parallel, delayed
    from tqdm import tqdm

    n_resamples = check_count("n_resamples", n_resamples, MAX_RESAMPLES)
    sizes = [min(batch, n_resamples - start) for start in range(0, n_resamples, batch)]
    streams = np.random.default_rng(np.random.default_rng(rng).integers(2**63, size=2)).spawn(len(sizes))
    jobs = (delayed(task)(stream, size) for stream, size in zip(streams, sizes, strict=True))
    blocks = []
    with tqdm(total=n_resamples, delay=3, leave=False, unit="resample") as progress:
        for block in Parallel(n_jobs, return_as="generator")(jobs):
            blocks.append(block)
            progress.update(len(block))
    return np.concatenate(blocks)


def ordered_rows(fit: Fit) -> Array:
    """A row number for each observation, in an order that the order of the data does not affect."""
    if fit.problem.nobs > MAX_REPEATED_ROWS:
        raise InputError(f"Resampling is limited to {MAX_REPEATED_ROWS:.0e} observations. Use the asymptotic result.")
    numbers, rows = fit.rows.repeated(), fit.rows
    return numbers[np.lexsort((*fit.problem.values[:, rows.atom[numbers]], rows.sample[numbers]))]


def batch_size(likelihood: Likelihood) -> int:
    problem = likelihood.problem
    width = len(problem.sizes) * len(problem.terms)
    return int(np.clip(8 * CACHE // (width * max(problem.nobs, width)), 1, 250))


@dataclass(frozen=True)
class Refit:
    z: Array
    value: float
    separated: bool


def refit(likelihood: Likelihood, sample: Array, atom: Array, start: Array) -> Iterator[Refit | None]:
    """Maximise for each replicate of the rows (replicates x rows, with the sizes unchanged); None where that fails."""
    problem, count = likelihood.problem, len(sample)
    settled = np.zeros(count, bool)
    if type(likelihood) is Exponential and count > 1:
        cells = len(problem.sizes) * problem.atoms
        index = np.arange(count)[:, None] * cells + sample * problem.atoms + atom
        tables = np.bincount(index.ravel(), np.ones(index.size), count * cells).reshape(count, -1, problem.atoms)
        z, value, settled = solve_replicates(likelihood, tables, start)
    for index in range(count):
        if settled[index]:
            yield Refit(z[index], value[index], False)
            continue
        try:
            found = solve(likelihood.on(problem.with_rows(Rows(sample[index], atom[index]))), starts=[start])
        except (InputError, np.linalg.LinAlgError):
            yield None
        else:
            yield Refit(found.point.z, found.point.value, bool(found.flat.size)) if found.converged else None


def resampled_test(statistic: float, replicates: Array, df: float, method: str) -> HypothesisTest:
    """`replicates` has columns for the statistic (NaN if the refit failed) and for separation."""
    values = replicates[:, 0]
    smaller = np.count_nonzero(values < statistic - 1e-6 * max(abs(statistic), 1))  # ties count as extreme
    pvalue = (1 + len(values) - smaller) / (1 + len(values))
    counts = len(values), int(replicates[:, 1].sum()), int(np.isnan(values).sum())
    return HypothesisTest(float(statistic), df, float(pvalue), method, 1.0, *counts)


def refuse_if_dependent(fit: Fit, what: str, instead: str) -> None:
    if not fit.independent:
        raise InputError(f"{what} is not valid with clusters or sampling weights. Use {instead}, which is robust.")


def _permuted(likelihood: Likelihood, rows: Rows, rng: np.random.Generator, count: int) -> Array:
    sample = rng.permuted(np.tile(rows.sample, (count, 1)), axis=1)
    refits = refit(likelihood, sample, np.broadcast_to(rows.atom, sample.shape), likelihood.start())
    return np.array([(np.nan, 0) if found is None else (2 * found.value, found.separated) for found in refits])


def permutation_test(fit: Fit, n_resamples: int, rng: Seed, n_jobs: int | None) -> HypothesisTest:
    refuse_if_dependent(fit, "A permutation test", "the default method")
    task = partial(_permuted, fit.likelihood, fit.rows.take(ordered_rows(fit)))
    replicates = replicate(task, n_resamples, batch_size(fit.likelihood), rng, n_jobs)
    return resampled_test(2 * fit.solution.point.value, replicates, len(fit.slopes), "Permutation test of homogeneity")


@dataclass(frozen=True)
class Units:
    """What a bootstrap draws: rows or whole clusters, within strata."""

    rows: Array  # row numbers, unit by unit
    bounds: Array  # where each unit starts in `rows`, and where the last ends
    stratum: Array  # of each unit, sorted

    @classmethod
    def of(cls, fit: Fit) -> Units:
        rows, problem = ordered_rows(fit), fit.problem
        sample = fit.rows.sample[rows]
        unit = np.arange(len(rows)) if fit.rows.cluster is None else fit.rows.cluster[rows]
        home = np.zeros(unit.max() + 1, int)
        home[unit] = sample
        # Resampling within strata of a few units would understate the variance.
        enough = np.bincount(home, minlength=len(problem.sizes)).min() >= (2 if problem.saturated else 10)
        stratified = (home[unit] == sample).all() and (enough or (problem.saturated and fit.rows.cluster is None))
        stratum = sample if stratified else np.zeros_like(sample)
        order = np.lexsort((unit, stratum))
        starts = np.flatnonzero(np.diff(unit[order], prepend=-1))
        return cls(rows[order], np.append(starts, len(rows)), stratum[order][starts])

    def draw(self, rng: np.random.Generator) -> tuple[Array, Array]:
        """Row numbers, and the new unit that each belongs to."""
        chosen = rng.integers(self.stratum.searchsorted(self.stratum), self.stratum.searchsorted(self.stratum, "right"))
        lengths = np.diff(self.bounds)[chosen]
        unit = np.repeat(np.arange(len(chosen)), lengths)
        return self.rows[np.arange(len(unit)) + (self.bounds[chosen] - lengths.cumsum() + lengths)[unit]], unit


@dataclass(frozen=True, repr=False)
class Bootstrap:
    """The bootstrap distribution of a statistic.

    Attributes
    ----------
    value : Series
        The statistic on the data.
    replicates : DataFrame
        One row for each resample; NaN where the refit failed or the statistic does not exist.
    n_separated, n_failed : int

    Examples
    --------
    >>> boot = res.bootstrap(lambda r: r.quantile("Adelie", 0.5), n_resamples=99, rng=0)
    >>> boot.value.tolist(), boot.replicates.shape
    ([190.0], (99, 1))
    """

    value: pd.Series
    replicates: pd.DataFrame
    n_separated: int
    n_failed: int

    @property
    def se(self) -> pd.Series:
        """The replicates' standard deviation; NaN if any is missing, since the rest would understate it."""
        return self.replicates.std(skipna=False)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Percentile intervals. Missing replicates count as beyond both ends, so they can only widen one."""
        check_alpha(alpha)
        low = np.quantile(self.replicates.fillna(-np.inf), alpha / 2, axis=0, method="lower")
        high = np.quantile(self.replicates.fillna(np.inf), 1 - alpha / 2, axis=0, method="higher")
        return pd.DataFrame({"lower": low, "upper": high}, self.value.index)

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """The estimate, its standard error and interval, and the count of missing replicates."""
        table = self.conf_int(alpha).assign(missing=self.replicates.isna().sum().to_numpy())
        return pd.concat([pd.DataFrame({"estimate": self.value, "se": self.se}), table], axis=1)

    def __repr__(self) -> str:
        counts = f"{len(self.replicates)} resamples ({self.n_separated} separated, {self.n_failed} failed)"
        return f"Bootstrap, {counts}\n{self.summary_frame()}"


def _resampled(
    analyse: Callable[[Array, Array], Any], units: Units, size: int, rng: np.random.Generator, count: int
) -> Array:
    rows = np.full((count, size + 2), np.nan)
    for row in rows:
        try:
            row[:-2], row[-2] = analyse(*units.draw(rng))
            row[-1] = False
        except (InputError, np.linalg.LinAlgError):
            row[-2:] = False, True
    return rows


def bootstrap(
    fit: Fit, value: pd.Series, analyse: Callable[[Array, Array], Any], n_resamples: int, rng: Seed, n_jobs: int | None
) -> Bootstrap:
    """`analyse(rows, units)` gives a resample's statistic and whether it is separated, or raises InputError."""
    rows = replicate(partial(_resampled, analyse, Units.of(fit), len(value)), n_resamples, 25, rng, n_jobs)
    return Bootstrap(value, pd.DataFrame(rows[:, :-2], columns=value.index), *map(int, rows[:, -2:].sum(0)))
