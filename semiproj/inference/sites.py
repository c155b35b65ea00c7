"""How much random sites differ, and whether they do."""

from __future__ import annotations

import numpy as np
from scipy import special

from ..blocks import Array, one_blas_thread
from ..likelihood.fit import Fit
from ..likelihood.penalty import PenalisedFit
from ..likelihood.sites import SiteGroup, SiteLikelihood, site_groups
from .pooling import full_pooling

ABSENT = 1e-10  # a variance
PROBED = {"location": 0.1, "spread": 0.02, "shape": 0.01}  # the variances that the test looks for


def _pvalue(selected: PenalisedFit, groups: list[SiteGroup], count: int) -> float:
    """The score test of one term, with each coefficient weighted by a variance fixed beforehand.

    With s the score and I the information of a fit without the term, and P that precision,
    s'(I + P)^-1 s is a sum of chi-squares weighted by the effective degrees of freedom. It is
    referred to the one chi-square that has the same mean and variance.
    """
    table, prior = selected.table, selected.prior
    positions = np.concatenate([group.positions for group in groups])
    is_own = np.isin(range(len(prior.typical)), prior.group[positions])
    z = selected.z.copy()
    z[positions] = 0
    variances = np.where(is_own, ABSENT, selected.variances)
    without = PenalisedFit.at(table, prior, variances.copy(), table.evaluate(z)).climbed(1e-3, 50)
    variances[is_own] = [PROBED[group.name] for group in groups]
    probe = PenalisedFit.at(table, prior, variances, without.curvature.evaluation)
    weights = probe.curvature.degrees[positions]
    scale = weights @ weights / weights.sum() * count / (count - 1)  # their mean is not free
    return float(special.chdtrc(weights.sum() / scale, probe.decrement / scale))


def _unshrinking(location: SiteGroup, z: Array) -> float:
    """From the variance of the fitted sites to that of the true ones, by the method of moments.

    A site that is shrunk by d has a mean square of d^2 true + d (1 - d) assumed variance. So the
    typical variance, which would keep the estimate off zero, plays no part.
    """
    squares = np.square(z[location.positions])
    shrinkage = location.degrees
    signal = squares.sum() - location.variance * shrinkage @ (1 - shrinkage)
    return max(signal, 0) / (shrinkage @ shrinkage) / squares.mean()


def _deviations(fit: Fit, location: SiteGroup, count: int, y: Array) -> tuple[float, float]:
    """The standard deviations between the sites' means and within sites, at the mean covariates."""
    problem = fit.problem
    rows = np.tile(problem.sizes @ problem.design / problem.nobs, (count, 1))
    rows[:, problem.columns :] = -1
    rows[:, problem.columns + location.term] = np.arange(count)
    y = y - y @ problem.totals / problem.nobs
    pooling = full_pooling(fit)
    means, squares = pooling.means(rows, np.array([y, y**2])).T
    between = means.var() * _unshrinking(location, pooling.parameters.z)
    # What shrinking takes from between the sites, the fit has put within them.
    within = np.mean(squares - means**2) - (between - means.var())
    return float(np.sqrt(between)), float(np.sqrt(max(within, 0)))


@one_blas_thread()
def site_differences(fit: Fit, term: int) -> tuple[int, list[tuple[float, float]], float]:
    """The number of sites, the two deviations of each response, and the p-value."""
    likelihood = fit.likelihood
    assert isinstance(likelihood, SiteLikelihood)
    problem = fit.problem
    groups = [g for g in site_groups(likelihood.layout, likelihood.selected) if g.term == term]
    count = int(problem.sites_of(problem.design)[:, term].max()) + 1
    deviations = [_deviations(fit, groups[0], count, y) for y in problem.centres]
    pvalue = _pvalue(likelihood.selected, groups, count) if fit.exchangeable else np.nan
    return count, deviations, pvalue
