"""How fast the coefficients fall, and what the paper's Corollary 4.2 makes of it."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize

from ..arrays import LEAST_LOG
from ..blocks import Array

DECISIVE = 2.0  # the log-odds from which one law is named
CLEAR = 3  # standard errors. Two coefficients beyond that are needed to show any decay
FIRST_FALLS = 3, 30  # in logs, over the whole series: the starts, since the fit has local maxima


@dataclass(frozen=True)
class Decay:
    """The decay of the coefficients: |a_j| ~ j ** -rho ("polynomial") or beta ** -j ("geometric").

    Each law is fitted as the standard deviation of the true coefficients, seen through their noise.
    One is named only if the data favour it over the other by log-odds of 2 or more; otherwise the
    kind is "undetermined".

    Attributes
    ----------
    kind : str
    rho, beta : float
        The parameter of each law.
    k_star : float
        Corollary 4.2's n ** (1 / (2 rho)) or log(n) / (2 log(beta)). It is an order of growth, with
        no constant.
    rate : str
        The corollary's order of the MISE.
    log_odds : float
        How much likelier the better law is than the other.

    Examples
    --------
    >>> res.mise("Gentoo", "cosine").decay.kind in ("geometric", "undetermined")
    True
    """

    kind: str
    rho: float
    beta: float
    k_star: float
    rate: str
    log_odds: float


def _fit(x: Array, coef: Array, variance: Array) -> tuple[float, float]:
    """The slope of minus log |a| on x, and the log-likelihood."""

    def deviance(line: Array) -> tuple[float, Array]:
        signal = np.exp(np.clip(2 * (line[0] - line[1] * x), LEAST_LOG, -LEAST_LOG))
        total = signal + variance
        slope = signal / total * (1 - coef**2 / total)
        return (np.log(total) + coef**2 / total).sum() / 2, np.array([slope.sum(), -slope @ x])

    bounds = [(None, None), (0, None)]
    starts = ([0, fall / x[-1]] for fall in FIRST_FALLS)
    fits = [optimize.minimize(deviance, start, jac=True, bounds=bounds) for start in starts]
    best = min(fits, key=lambda fit: fit.fun)
    return float(best.x[1]), -float(best.fun)


def fit_decay(coef: Array, variance: Array, n: float) -> Decay:
    """The first coefficient is left out: it fixes the mass, and says nothing of smoothness."""
    coef = coef[1:]
    variance = variance[1:]
    if np.count_nonzero(coef**2 > CLEAR**2 * variance) < 2 or len(coef) < 4:
        return Decay("undetermined", np.nan, np.nan, np.nan, "unknown", np.nan)
    scale = np.abs(coef).max()
    coef = coef / scale
    variance = variance / scale**2 + 1e-12
    j = np.arange(2.0, len(coef) + 2)
    rho, polynomial = _fit(np.log(j / 2), coef, variance)
    log_beta, geometric = _fit(j - 2, coef, variance)
    beta = float(np.exp(log_beta))
    odds = abs(geometric - polynomial)
    if odds < DECISIVE:
        return Decay("undetermined", rho, beta, np.nan, "unknown", odds)
    if geometric > polynomial:
        return Decay("geometric", rho, beta, float(np.log(n) / (2 * log_beta)), "log(n) / n", odds)
    if rho <= 0.5:
        return Decay("polynomial", rho, beta, np.nan, "none: the corollary needs rho > 1/2", odds)
    rate = f"n ** {(1 - 2 * rho) / (2 * rho):.2f}"
    return Decay("polynomial", rho, beta, float(n ** (1 / (2 * rho))), rate, odds)
