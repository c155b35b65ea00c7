"""The best combination of several markers, scored on rows that had no part in choosing it."""

import numpy as np
from scipy import special

from ...blocks import Array
from ...likelihood.optimize.fit import Fit

MAX_LEVERAGE = 0.9  # the step grows as 1 / (1 - leverage)


def left_out_marker(fit: Fit, case: Array, control: Array) -> Array:
    """At each atom: the log density ratio of two rows of the design, fitted without its row.

    One Newton step from the maximum takes the row out (Pregibon 1981, Annals of Statistics 9).
    """
    problem = fit.problem
    likelihood = fit.likelihood
    rows = problem.rows
    h = problem.terms[1:]
    h = h - (h @ problem.totals / problem.nobs)[:, None]
    gradient = np.kron((case - control)[:, None], np.eye(len(h)))  # of the ratio's slopes on h
    marker = fit.slopes @ gradient @ h
    response = fit.solution.inverse_times(np.pad(gradient, ((likelihood.n_nuisance, 0), (0, 0))))
    pull = np.vecdot(likelihood.score_along(fit.z, response, rows).T, h.T[rows.atom])

    # In a logistic regression, a row's leverage is its pull times the chance of its own label.
    chance = special.expit(np.sign(pull) * marker[rows.atom])
    pull /= 1 - np.minimum(np.abs(pull) * chance, MAX_LEVERAGE)
    return marker - np.bincount(rows.atom, pull * rows.weights) / problem.totals


def instability(fit: Fit) -> float:
    """The factor on the variance of a left-out score.

    Each row's marker depends on the other rows. That doubles the variance where the markers are
    noise, and fades as the signal outgrows the number of coefficients.
    """
    return 1 + len(fit.slopes) / max(fit.llr, len(fit.slopes))
