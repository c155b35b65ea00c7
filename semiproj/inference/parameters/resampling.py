"""One engine for permutations and bootstraps. A seed's result does not depend on the workers."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import joblib
import numpy as np

from ...blocks import CACHE, Array, in_parallel, one_blas_thread, progress
from ...exceptions import InputError, check_count
from ...likelihood.optimize.fit import Fit
from ...likelihood.optimize.likelihood import Likelihood
from ...likelihood.optimize.solver import solve
from ...likelihood.problem.problem import Rows
from .hypothesis_test import HypothesisTest

type Seed = int | np.random.Generator | np.random.SeedSequence | None
type Task = Callable[[np.random.Generator, int], Array]  # gives a row for each replicate
MAX_RESAMPLES = 10**7  # more is surely a slip, and would never end
MAX_REPEATED_ROWS = 10**8  # frequencies are written out as rows, in memory
MAX_BATCH = 250  # replicates that are refitted together, if they stay near the cache
BATCHES_AT_ONCE = 8  # for each worker, between two updates of the progress bar
TIE = 1e-6  # of the statistic: a replicate so near it is a tie, and counts as extreme


def _run(task: Task, stream: np.random.Generator, count: int) -> Array:
    with one_blas_thread():
        return task(stream, count)


def replicate(
    task: Task, n_resamples: int, batch: int, rng: Seed, n_jobs: int | None, cost: float
) -> Array:
    """Run the task in batches, each on its own random stream. `cost` is that of one replicate."""
    n_resamples = check_count("n_resamples", n_resamples, MAX_RESAMPLES)
    sizes = [min(batch, n_resamples - start) for start in range(0, n_resamples, batch)]
    seed = np.random.default_rng(rng).integers(2**63, size=2)
    streams = np.random.default_rng(seed).spawn(len(sizes))
    jobs = [joblib.delayed(_run)(task, *pair) for pair in zip(streams, sizes, strict=True)]
    workers = joblib.effective_n_jobs(n_jobs)
    step = 1 if workers == 1 else BATCHES_AT_ONCE * workers
    blocks = []
    with joblib.Parallel(n_jobs) as parallel:
        for start in progress(range(0, len(jobs), step), "batch", operations=cost * n_resamples):
            blocks += parallel(jobs[start : start + step])
    return np.concatenate(blocks)


def ordered_rows(fit: Fit) -> Array:
    """A row number for each observation, in an order that the data's own order does not affect."""
    if fit.problem.nobs > MAX_REPEATED_ROWS:
        raise InputError(
            f"Resampling is limited to {MAX_REPEATED_ROWS:.0e} observations. "
            "Use the asymptotic result."
        )
    numbers = fit.rows.repeated()
    rows = fit.rows.take(numbers)
    keys = [*fit.problem.values[:, rows.atom], rows.sample]
    censoring = [key for key in (rows.entry, rows.first) if key is not None]
    return numbers[np.lexsort([*censoring, *keys])]


def refit_cost(fit: Fit) -> float:
    """Roughly, the operations on array elements in one refit."""
    return 10 * fit.problem.nobs * len(fit.z)


def batch_size(fit: Fit) -> int:
    width = len(fit.z) + len(fit.problem.terms)
    return int(np.clip(8 * CACHE // (width * max(fit.problem.nobs, width)), 1, MAX_BATCH))


class Refit(NamedTuple):
    likelihood: Likelihood
    z: Array
    value: float
    separated: bool


def refit(
    likelihood: Likelihood, rows: Rows, sample: Array, start: Array
) -> Iterator[Refit | None]:
    """Maximise with each row of `sample` as the rows' labels; None where that fails."""
    z, value, settled = likelihood.solve_replicates(sample, rows.atom, start)
    for index, labels in enumerate(sample):
        if settled[index]:
            yield Refit(likelihood, z[index], value[index], False)
            continue
        try:
            relabelled = Rows(labels, rows.atom, first=rows.first, entry=rows.entry)
            own = likelihood.on(likelihood.problem.with_rows(relabelled))
            found = solve(own, starts=[start])
        except InputError, np.linalg.LinAlgError:
            yield None
            continue
        separated = bool(found.recession.size)
        yield Refit(own, found.point.z, found.point.value, separated) if found.converged else None


def resampled_test(statistic: float, replicates: Array, df: float, method: str) -> HypothesisTest:
    """`replicates` has columns for the statistic (NaN if the refit failed) and for separation."""
    values, separated = replicates.T
    tie = TIE * max(abs(statistic), 1)
    pvalue = (1 + len(values) - np.count_nonzero(values < statistic - tie)) / (1 + len(values))
    counts = len(values), int(separated.sum()), int(np.isnan(values).sum())
    return HypothesisTest(float(statistic), df, float(pvalue), method, 1.0, *counts)


def refuse_if_dependent(fit: Fit, what: str, instead: str) -> None:
    if not fit.exchangeable or fit.problem.sites:
        raise InputError(
            f"{what} is not valid with clusters, a survey, random sites or sampling weights. "
            f"Use {instead}, which allows for them."
        )


def _permuted(likelihood: Likelihood, rows: Rows, rng: np.random.Generator, count: int) -> Array:
    """Replicates x (statistic, whether separated). The halves of a batch take a thread each."""
    sample = rng.permuted(np.tile(rows.sample, (count, 1)), axis=1)
    start = likelihood.start()

    def statistics(numbers: Sequence[int]) -> list[tuple[float, float]]:
        refits = refit(likelihood, rows, sample[list(numbers)], start)
        return [(2 * each.value, each.separated) if each else (np.nan, 0) for each in refits]

    halves = in_parallel(statistics, range(count), per_task=MAX_BATCH // 2)
    return np.concatenate(list(halves))


def permutation_test(fit: Fit, n_resamples: int, rng: Seed, n_jobs: int | None) -> HypothesisTest:
    refuse_if_dependent(fit, "A permutation test", "the default method")
    task = partial(_permuted, fit.likelihood, fit.rows.take(ordered_rows(fit)))
    replicates = replicate(task, n_resamples, batch_size(fit), rng, n_jobs, refit_cost(fit))
    return resampled_test(fit.llr, replicates, len(fit.slopes), "Permutation test of homogeneity")
