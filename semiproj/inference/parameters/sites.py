"""How much random sites differ, and whether they do."""

import numpy as np
from scipy import special

from ...blocks import Array, one_blas_thread
from ...likelihood.optimize.fit import Fit
from ...likelihood.problem.problem import Problem
from ...likelihood.remainder.mixed import variance_components
from ...likelihood.remainder.sites import SiteLikelihood, site_groups
from ...likelihood.table.penalty import PenalisedFit

ABSENT = 1e-10  # the prior variance that takes a term out of the fit
PROBED = {"location": 0.1, "spread": 0.02, "shape": 0.01}  # the variances that the test looks for
TOLERANCE, MAX_STEPS = 1e-3, 50  # the decrement of the fit without a term, and the steps to it


@one_blas_thread()
def site_pvalue(fit: Fit, term: int) -> float:
    """Of the score test that one term's sites are alike. Sampling weights leave it undefined.

    Each coefficient is weighted by a variance fixed beforehand.
    With s the score and I the information of a fit without the term, and P that precision,
    s'(I + P)^-1 s is a sum of chi-squares weighted by the effective degrees of freedom. It is
    referred to the one chi-square that has the same mean and variance.
    """
    if not fit.exchangeable:
        return np.nan
    likelihood = fit.likelihood
    assert isinstance(likelihood, SiteLikelihood)
    selected = likelihood.selected
    table, prior = selected.table, selected.prior
    groups = [group for group in site_groups(likelihood.layout, selected) if group.term == term]
    positions = np.concatenate([group.positions for group in groups])
    is_own = np.isin(range(len(prior.typical)), prior.group[positions])
    z = selected.z.copy()
    z[positions] = 0
    variances = np.where(is_own, ABSENT, selected.variances)
    start = PenalisedFit.at(table, prior, variances.copy(), table.evaluate(z))
    without = start.climbed(TOLERANCE, MAX_STEPS)
    if not without.converged:
        return np.nan
    variances[is_own] = [PROBED[group.name] for group in groups]
    probe = PenalisedFit.at(table, prior, variances, without.curvature.evaluation)
    weights = probe.curvature.degrees[positions]
    count = int(fit.problem.site_of_rows[term].max()) + 1
    scale = weights @ weights / weights.sum() * count / (count - 1)  # the sites' mean is not free
    return float(special.chdtrc(weights.sum() / scale, probe.decrement / scale))


def site_deviations(problem: Problem, response: int) -> Array:
    """In the response's units: each random term's standard deviation, and then the residual one.

    A censored value counts as its limit, and an interval as its middle.
    """
    values = problem.centres[response]
    rows = problem.rows
    y = (values[rows.start] + values[rows.atom]) / 2
    y = np.where(rows.exact | (rows.atom < problem.atoms - 1), y, values[rows.start])
    y = np.where(rows.exact | (rows.start > 0), y, values[rows.atom])
    found = variance_components(problem, problem.fixed(problem.design).T, y)
    return np.sqrt(np.append(found.of_terms, found.residual))
