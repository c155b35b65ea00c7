"""How fast the coefficients fall, and what the paper's Corollary 4.2 makes of it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import optimize

from ..likelihood.problem import Array


@dataclass(frozen=True)
class Decay:
    """The decay of the coefficients: |a_j| ~ j ** -rho ("polynomial") or beta ** -j ("geometric").

    Each law is fitted as the standard deviation of the true coefficients, seen through their noise, and the likelier
    one is reported. It is "undetermined" when fewer than two coefficients after the first stand clear of the noise.

    Attributes
    ----------
    kind : str
    rho, beta : float
        The parameter of each law.
    k_star : float
        Corollary 4.2's n ** (1 / (2 rho)) or log(n) / (2 log(beta)). It is an order of growth, with no constant.
    rate : str
        The corollary's order of the MISE.
    log_odds : float
        How much likelier the reported law is than the other; below about 2 the data do not tell them apart.

    Examples
    --------
    >>> res.mise("Gentoo", "cosine").decay.kind
    'geometric'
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
        signal = np.exp(np.clip(2 * (line[0] - line[1] * x), -300, 300))
        total = signal + variance
        slope = signal / total * (1 - coef**2 / total)
        return (np.log(total) + coef**2 / total).sum() / 2, np.array([slope.sum(), -slope @ x])

    starts = ([0.0, steepness] for steepness in (3 / x[-1], 30 / x[-1]))
    best = min(
        (optimize.minimize(deviance, s, jac=True, bounds=[(None, None), (0, None)]) for s in starts),
        key=lambda r: r.fun,
    )
    return float(best.x[1]), -float(best.fun)


def fit_decay(coef: Array, variance: Array, n: float) -> Decay:
    coef, variance = coef[1:], variance[1:]
    if np.count_nonzero(coef**2 > 9 * variance) < 2 or len(coef) < 4:
        return Decay("undetermined", np.nan, np.nan, np.nan, "unknown", np.nan)
    scale = np.abs(coef).max()
    j, coef, variance = np.arange(2.0, len(coef) + 2), coef / scale, variance / scale**2 + 1e-12
    (rho, polynomial), (log_beta, geometric) = (_fit(x, coef, variance) for x in (np.log(j / 2), j - 2))
    beta, odds = float(np.exp(log_beta)), abs(geometric - polynomial)
    if geometric > polynomial and log_beta > 0:
        return Decay("geometric", rho, beta, float(np.log(n) / (2 * log_beta)), "log(n) / n", odds)
    if rho <= 0.5:
        return Decay("polynomial", rho, beta, np.nan, "none: the corollary needs rho > 1/2", odds)
    return Decay("polynomial", rho, beta, float(n ** (1 / (2 * rho))), f"n ** {(1 - 2 * rho) / (2 * rho):.2f}", odds)
