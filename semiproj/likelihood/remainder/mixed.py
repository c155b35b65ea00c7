"""A linear mixed model with a random intercept for each site, by REML.

    y_i = x_i'b + sum_terms u_site(i) + e_i,    u ~ N(0, tau^2),    e_i ~ N(0, sigma^2 / weight_i)

On the response's normal scores it sets the scale of the priors. On the response itself it gives the
variance components. With Z the sites' indicators, each times its term's tau / sigma, and the matrix
M = [Z X y]'W[Z X y] plus one on the diagonal of Z's part, the profiled REML deviance is

    log det(M without y) + (n - p) log(what the other columns of M leave of y's entry)
"""

from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse

from ...blocks import Array, one_blas_thread
from ..problem.problem import Problem
from .shapes import regression, whitening

# On log(1 + tau^2 / sigma^2), which is linear near a variance of zero. Beyond this ratio of 10^8,
# rounding would hide the residual.
MOST_LOG_RATIO = 18.0
TOLERANCE = 1e-12  # on the relative fall of the deviance in one step


class Variances(NamedTuple):
    of_terms: Array
    residual: float


class _Products:
    """The sums of squares and products. The largest term's are diagonal, and are eliminated."""

    def __init__(self, problem: Problem, x: Array, y: Array) -> None:
        rows = problem.rows
        shares = problem.sizes / problem.nobs
        x = np.vstack([np.ones(problem.samples), x - (x @ shares)[:, None]])
        x = whitening(x, shares) @ x
        # Neither step changes the model, and both spare the sums their digits.
        y = y - y @ rows.weights / problem.nobs
        means = np.bincount(rows.sample, y * rows.weights) / problem.sizes
        y = y - (regression(means[None], x, shares)[0] @ x)[rows.sample]
        self.df = problem.nobs - len(x)

        sites = problem.site_of_rows
        counts = sites.max(1) + 1
        self._largest = int(counts.argmax())
        self._others = np.delete(np.arange(len(sites)), self._largest)
        self._counts = counts[self._others]
        indicators = [sparse.eye_array(site.max() + 1, format="csr")[site] for site in sites]
        dense = sparse.csr_array(np.column_stack([x.T[rows.sample], y]))
        rest = sparse.hstack([*(indicators[term] for term in self._others), dense], format="csr")
        weighted = sparse.diags_array(np.array(rows.weights)) @ rest
        self._rest = (rest.T @ weighted).toarray()
        self._cross = (indicators[self._largest].T @ weighted).toarray()
        self._sizes = np.bincount(sites[self._largest], rows.weights)

    def profile(self, ratios: Array) -> tuple[float, float]:
        """The REML deviance and the residual variance, at each term's tau^2 / sigma^2."""
        ratio = ratios[self._largest]
        pivots = 1 + ratio * self._sizes
        cross = self._cross * np.sqrt(ratio / pivots)[:, None]
        matrix = self._rest - cross.T @ cross

        of_sites = np.arange(self._counts.sum())
        scale = np.ones(len(matrix))
        scale[of_sites] = np.sqrt(ratios[self._others]).repeat(self._counts)
        matrix *= np.outer(scale, scale)
        matrix[of_sites, of_sites] += 1
        matrix[-1, -1] += 1e-12 * self._rest[-1, -1] + 1e-300  # the fit may leave nothing of y

        squares = np.linalg.cholesky(matrix).diagonal() ** 2
        log_determinant = np.log(pivots).sum() + np.log(squares[:-1]).sum()
        return log_determinant + self.df * np.log(squares[-1]), squares[-1] / max(self.df, 1)


@one_blas_thread()
def variance_components(problem: Problem, x: Array, y: Array) -> Variances:
    """`x` is fixed columns x samples, without the constant. `y` has a value for each row."""
    products = _Products(problem, x, y)

    def deviance(log_ratios: Array) -> float:
        return products.profile(np.expm1(log_ratios))[0]

    start = np.full(problem.sites, 0.5)
    bounds = [(0, MOST_LOG_RATIO)] * problem.sites
    options = {"ftol": TOLERANCE}
    found = optimize.minimize(deviance, start, jac="3-point", bounds=bounds, options=options)
    ratios = np.expm1(found.x)
    residual = products.profile(ratios)[1]
    return Variances(ratios * residual, residual)
