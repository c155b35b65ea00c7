"""Is the tilt right? A score test against a richer tilt, two tests of distance, and residuals."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import linalg, ndimage

from ...arrays import normalise
from ...blocks import Array
from ...exceptions import InputError
from ...likelihood.optimize.fit import Fit
from ...likelihood.optimize.likelihood import Likelihood
from ...likelihood.optimize.solver import Restriction, solve
from ...likelihood.problem.problem import Rows, independent_terms
from ..distributions.distribution import tabulated
from ..distributions.pooling import NoPooling, full_pooling
from ..variances.influence import Influence
from . import resampling
from .hypotheses import NO_TERMS, allowing_for_survey, score_test_at
from .hypothesis_test import HypothesisTest, chi_square_test, no_test, quadratic_form
from .resampling import Seed

NAME = "Score test of fit"
MAX_CELLS = 2 * 10**7  # samples x observations, in a test of distance
LEAST_GAP_VARIANCE = 1e-8  # a direction of the gaps in means with less has no degree of freedom
BANDWIDTH = 4  # of the L2 distance's kernel, in bins
MARGIN = 4 * BANDWIDTH  # the empty bins at each end, which are as many as SciPy's kernel reaches
WIDEST_GAP = 10 * BANDWIDTH  # no two kernels meet across it, so wider gaps are closed up to it


def _test_of_added_terms(fit: Fit, richer: Likelihood) -> HypothesisTest:
    """The score test that the slopes are zero on the terms that `richer` has after the fit's."""
    columns = fit.problem.columns
    is_added = np.arange(richer.n_slopes // columns) >= len(fit.slopes) // columns
    added = np.tile(is_added, columns)
    slopes = np.zeros(len(added))
    slopes[~added] = fit.slopes
    z = np.concatenate([fit.z[: richer.n_nuisance], slopes])
    axes = np.eye(len(added))
    if fit.solution.recession.size:  # find those directions again, among the richer tilt's
        held = solve(richer, Restriction(0 * slopes, axes[:, ~added]), starts=[z], maxiter=0)
    else:
        held = replace(fit.solution, point=richer.evaluate(z), free=axes[:, ~added])
    return score_test_at(replace(fit, likelihood=richer, solution=held), axes[:, added], NAME)


def _test_of_own_means(fit: Fit, features: Array) -> HypothesisTest:
    """Each sample's own means of the features, against the fitted ones."""
    problem = fit.problem
    full = full_pooling(fit)
    empirical = NoPooling(fit)
    gaps = []
    own_parts = []
    fitted_parts = []
    spreads = []
    for sample in problem.others:
        row = problem.design[sample]
        root_size = np.sqrt(problem.sizes[sample])
        distribution = full.at(row)
        fitted, of_fitted = distribution.expect(tabulated(features), small_sample=False)
        own, of_own = empirical.at(row).expect(tabulated(features), False)
        gaps.append(root_size * (own - fitted))
        own_parts.append(of_own.scale(root_size))
        fitted_parts.append(of_fitted.scale(root_size))
        centred = features - fitted[:, None]
        spreads.append(centred * distribution.masses @ centred.T)
    pooled = Influence.stack(fitted_parts)
    if fit.robust:
        covariance = (Influence.stack(own_parts) - pooled).covariance()
    else:  # the fitted mean is efficient, so it is uncorrelated with the gap
        covariance = linalg.block_diag(*spreads) - pooled.covariance()
    statistic, df = quadratic_form(np.concatenate(gaps), covariance, LEAST_GAP_VARIANCE)
    return allowing_for_survey(fit, chi_square_test(statistic, df, NAME))


def score_test_of_fit(fit: Fit) -> HypothesisTest:
    """Add three cosines of each response's pooled mid-ranks to the tilt, and test them."""
    if not fit.solution.converged:
        return no_test("the fit did not converge")
    if not fit.problem.columns:
        return no_test(NO_TERMS)
    fit = fit.binned()
    problem = fit.problem
    orders = np.arange(1, 4)[:, None]
    ranks = (problem.mid_ranks(response) for response in range(len(problem.values)))
    cosines = [np.sqrt(2) * np.cos(np.pi * orders * u) for u in ranks]
    terms = independent_terms(np.vstack([problem.terms, *cosines]), problem.totals)
    if len(terms) == len(problem.terms):
        return no_test("the tilt is saturated on so few distinct values")
    if fit.likelihood.log_linear:
        test = _test_of_added_terms(fit, fit.likelihood.on(replace(problem, terms=terms)))
    else:
        test = _test_of_own_means(fit, terms[1:])
    return test if test.df else no_test("the samples do not overlap")


@dataclass(frozen=True)
class _Distance:
    """Between each sample's fitted and own distribution, averaged with the samples' sizes."""

    cell: Array  # of each atom: its rank among the distinct values, or its bin
    is_smoothed: bool = False  # as for "l2"

    @classmethod
    def of(cls, fit: Fit, method: str, response: int) -> _Distance:
        problem = fit.problem
        distinct, rank = problem.distinct[response]
        if method == "ks":
            return cls(rank)
        values = problem.values[response]
        quartiles = np.quantile(values, [0.25, 0.75], weights=problem.totals, method="inverted_cdf")
        spread = np.sqrt(np.cov(values, aweights=problem.totals, ddof=0))
        robust_spread = min(spread, np.ptp(quartiles) / 1.34) or spread
        silverman = 0.9 * robust_spread * problem.sizes.mean() ** -0.2
        gaps = np.diff(distinct, prepend=distinct[0]) / (silverman / BANDWIDTH)
        bins = np.minimum(gaps, WIDEST_GAP).cumsum().round().astype(int)
        return cls(MARGIN + bins[rank], is_smoothed=True)

    def __call__(self, likelihood: Likelihood, z: Array, rows: Rows) -> float:
        samples = likelihood.problem.samples
        cells = int(self.cell.max()) + 1 + MARGIN
        sizes = np.bincount(rows.sample, minlength=samples)
        counts = np.bincount(rows.sample * cells + self.cell[rows.atom], minlength=samples * cells)
        gap = -counts.reshape(samples, cells) / sizes[:, None]
        for row, masses in zip(gap, _masses(likelihood, z), strict=True):
            row += np.bincount(self.cell, masses, cells)
        if not self.is_smoothed:
            return sizes @ np.abs(gap.cumsum(1)).max(1) / np.sqrt(sizes.sum())
        smoothed = ndimage.gaussian_filter1d(gap, BANDWIDTH, mode="constant")
        return sizes @ (smoothed**2).sum(1) * BANDWIDTH


def _masses(likelihood: Likelihood, z: Array) -> Array:
    """Samples x atoms."""
    problem = likelihood.problem
    tilts = likelihood.log_tilt(z, problem.design, slice(None))
    return normalise(tilts + np.log(problem.totals) - likelihood.log_denominator(z), 1)[0]


def _shrunk(fit: Fit) -> Fit:
    """The fit with its slopes shrunk by the share of the likelihood ratio that is noise.

    A fit to few rows overstates how far apart the samples lie. Draws from it would overlap too
    little, and so would have too small a distance.
    """
    null = fit.likelihood.null_slopes
    if null is None or fit.solution.recession.size:
        return fit
    kept = 1 - len(null) / max(fit.llr, len(null))
    slopes = null + kept * (fit.slopes - null)
    return replace(fit, solution=fit.restricted(Restriction.fixed(slopes)))


def _simulated(
    fit: Fit, rows: Rows, distance: _Distance, rng: np.random.Generator, count: int
) -> Array:
    """Draws x (distance, whether separated), with labels drawn from the fit given the values."""
    chances = (_masses(fit.likelihood, fit.z) * fit.problem.sizes[:, None]).cumsum(0)
    draws = rng.random((count, len(rows))) * chances[-1, rows.atom]
    sample = np.zeros(draws.shape, int)
    for threshold in chances[:-1]:
        sample += draws > threshold[rows.atom]
    # One row of each sample keeps its label, so that no sample is left empty.
    ends = np.bincount(rows.sample).cumsum()
    kept = rng.integers(np.append(0, ends[:-1]), ends, (count, len(ends)))
    np.put_along_axis(sample, kept, np.arange(len(ends)), axis=1)

    table = np.tile([np.nan, 0], (count, 1))
    for index, found in enumerate(resampling.refit(fit.likelihood, rows, sample, fit.z)):
        if found is not None:
            relabelled = Rows(sample[index], rows.atom)
            table[index] = distance(found.likelihood, found.z, relabelled), found.separated
    return table


def distance_test(
    fit: Fit, method: str, response: int, n_resamples: int, rng: Seed, n_jobs: int | None
) -> HypothesisTest:
    """Qin and Zhang's sup distance of CDFs ("ks"), or Cheng and Chu's L2 distance ("l2")."""
    problem = fit.problem
    resampling.refuse_if_dependent(fit, "A bootstrap test of fit", "method='score'")
    if not problem.grouped or problem.censored or problem.samples == 1:
        raise InputError(
            "A test of distance needs groups of uncensored rows, each with a distribution of its "
            "own. Use method='score'."
        )
    if problem.samples * problem.nobs > MAX_CELLS:
        raise InputError(
            f"A test of distance is limited to {MAX_CELLS:.0e} samples times observations, not "
            f"{problem.samples * problem.nobs:.1e}. Use method='score'."
        )
    rows = fit.rows.take(resampling.ordered_rows(fit))
    distance = _Distance.of(fit, method, response)
    task = partial(_simulated, _shrunk(fit), rows, distance)
    batch = resampling.batch_size(fit)
    cost = resampling.refit_cost(fit)
    replicates = resampling.replicate(task, n_resamples, batch, rng, n_jobs, cost)
    name = f"{'Kolmogorov-Smirnov' if method == 'ks' else 'L2'} bootstrap test of fit"
    observed = distance(fit.likelihood, fit.z, rows)
    return resampling.resampled_test(observed, replicates, np.nan, name)
