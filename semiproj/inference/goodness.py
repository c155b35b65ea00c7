"""Is the tilt right? A score test against a richer tilt, and two bootstrap tests of distance."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import ndimage

from ..exceptions import InputError
from ..likelihood.base import Likelihood
from ..likelihood.discrepancy import chi_square, discrepancy, rank_cosines
from ..likelihood.exponential import Exponential
from ..likelihood.fit import Fit, independent_terms
from ..likelihood.problem import Array, Rows
from ..likelihood.solver import Restriction, solve
from .hypotheses import score_test_at
from .outcome import HypothesisTest
from .resampling import Seed, batch_size, ordered_rows, refit, refuse_if_dependent, replicate, resampled_test

NAME = "Score test of fit"


def score_test_of_fit(fit: Fit) -> HypothesisTest:
    """Add three cosines of each response's pooled mid-ranks to the tilt, and test that they are not needed."""
    problem, likelihood = fit.problem, fit.likelihood
    if not fit.solution.converged:
        return HypothesisTest.undefined("the fit did not converge")
    cosines = (rank_cosines(values, problem.totals, 3) for values in problem.values)
    terms = independent_terms(np.vstack([problem.terms, *cosines]), problem.totals)
    p, d = problem.design.shape[1], len(problem.terms) - 1
    if len(terms) == d + 1:
        return HypothesisTest.undefined("the tilt is saturated on so few distinct values")
    if isinstance(likelihood, Exponential):
        added = np.tile(np.arange(len(terms) - 1) >= d, p)
        axes, z = np.eye(len(added)), np.concatenate([fit.z[: likelihood.n_inner], np.zeros(len(added))])
        z[likelihood.n_inner :][~added] = fit.slopes
        richer = likelihood.on(replace(problem, terms=terms))
        held = solve(richer, Restriction(np.zeros(len(added)), axes[:, ~added]), starts=[z], maxiter=0)
        test = score_test_at(replace(fit, likelihood=richer, solution=held), axes[:, added], NAME)
    else:
        others = [k for k in range(len(problem.sizes)) if k != problem.anchor]
        test = HypothesisTest.chi_square(*chi_square(*discrepancy(fit, others, terms[1:]), 1e-8), NAME)
    return test if test.df else HypothesisTest.undefined("the samples do not overlap")


@dataclass(frozen=True)
class _Distance:
    """Between each sample's fitted and own distribution, averaged with the samples' shares as weights."""

    cell: Array  # of each atom: its rank among distinct values, or its bin
    bandwidth: float = 0.0  # for "l2", in bins
    untied: Array | None = None  # for "ks": whether each atom's value occurs once in the data

    @classmethod
    def of(cls, fit: Fit, method: str, response: int) -> _Distance:
        values, totals = fit.problem.values[response], fit.problem.totals
        if method == "ks":
            cell = np.unique(values, return_inverse=True)[1]
            return cls(cell, untied=np.bincount(cell, totals)[cell] == 1)
        low, high = np.quantile(values, [0.25, 0.75], weights=totals, method="inverted_cdf")
        spread = np.sqrt(np.cov(values, aweights=totals, ddof=0))
        width = 0.9 * (min(spread, (high - low) / 1.34) or spread) * fit.problem.sizes.mean() ** -0.2 / 4
        order = values.argsort()
        cell = np.empty(len(values), int)  # gaps too wide for two kernels to meet are closed up
        cell[order] = np.minimum(np.diff(values[order], prepend=values.min()) / width, 40).cumsum().round() + 16
        return cls(cell, bandwidth=4.0)

    def __call__(self, likelihood: Likelihood, z: Array, rows: Rows, rng: np.random.Generator | None = None) -> float:
        """Give `rng` for a resample: ties that the data did not have would hide part of the sup, so it breaks them."""
        cell = self.cell[rows.atom]
        if self.untied is not None and rng is not None:
            cell = np.unique(cell + self.untied[rows.atom] * rng.random(len(cell)), return_inverse=True)[1]
        sizes, cells = likelihood.problem.sizes, int(cell.max()) + 17
        totals = np.bincount(rows.atom, minlength=len(self.cell))
        own = np.bincount(rows.sample * cells + cell, minlength=len(sizes) * cells)
        gap = -own.reshape(len(sizes), cells) / sizes[:, None]
        for row, masses in zip(gap, likelihood.masses(z, totals), strict=True):
            row += np.bincount(cell, masses[rows.atom] / totals[rows.atom], cells)
        if self.untied is not None:
            return sizes @ np.abs(gap.cumsum(1)).max(1) / np.sqrt(sizes.sum())
        return sizes @ (ndimage.gaussian_filter1d(gap, self.bandwidth, mode="constant") ** 2).sum(1) * self.bandwidth


def _simulated(fit: Fit, distance: _Distance, rng: np.random.Generator, count: int) -> Array:
    problem = fit.problem
    sizes, order = problem.sizes.round().astype(int), np.lexsort(problem.values)
    masses = fit.likelihood.masses(fit.z, problem.totals)[:, order]
    atom = np.hstack([rng.choice(order, (count, size), p=p) for size, p in zip(sizes, masses, strict=True)])
    sample = np.repeat(np.arange(len(sizes)), sizes)
    refits = refit(fit.likelihood, np.broadcast_to(sample, atom.shape), atom, fit.z)
    return np.array(
        [
            (np.nan, 0)
            if found is None
            else (distance(fit.likelihood, found.z, Rows(sample, drawn), rng), found.separated)
            for found, drawn in zip(refits, atom, strict=True)
        ]
    )


def distance_test(
    fit: Fit, method: str, response: int, n_resamples: int, rng: Seed, n_jobs: int | None
) -> HypothesisTest:
    """Qin and Zhang's sup distance of CDFs ("ks") or Cheng and Chu's L2 distance of kernel estimates ("l2")."""
    refuse_if_dependent(fit, "A bootstrap test of fit", "method='score'")
    if not fit.problem.saturated and fit.problem.sizes.mean() < 3:
        raise InputError("With a continuous covariate no sample has a distribution of its own. Use method='score'.")
    distance = _Distance.of(fit, method, response)
    observed = distance(fit.likelihood, fit.z, fit.rows.take(ordered_rows(fit)))
    replicates = replicate(partial(_simulated, fit, distance), n_resamples, batch_size(fit.likelihood), rng, n_jobs)
    name = "Kolmogorov-Smirnov" if method == "ks" else "L2"
    return resampled_test(observed, replicates, np.nan, f"{name} bootstrap test of fit")
