"""The coefficients of the paper's Eq. (4)/(5), their variances, and the rules that truncate them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from ..bases import Basis, Haar
from ..likelihood.influence import Influence
from ..likelihood.problem import Array, chunks
from .curves import Curve
from .evidence import Evidence
from .tuning import TUNING
from .warps import OnPoints, basis_name, span

MAX_K = 512
RULES = ("auto", "unbiased", "bosq", "threshold")


def _rows(basis: Basis, k: int, y: Array) -> Array:
    return basis(y, k).T


def evaluate(basis: Basis, coef: Array, y: Array) -> Array:
    return np.concatenate([np.zeros(0), *(basis(y[part], len(coef)) @ coef for part in chunks(len(y), len(coef) // 8))])


def kernel(terms: list[tuple[Basis, Array]], y: Array, t: Array) -> Array:
    """Of a sum of series whose coefficients are shrunk by the given factors."""
    return np.asarray(sum(basis(y, len(factors)) * factors @ basis(t, len(factors)).T for basis, factors in terms))


def followed(factors: Array, placed: int) -> Array:
    """How far a curve follows each coefficient's noise: a fitted location or scale follows the first few fully."""
    factors = np.pad(factors, (0, max(placed + 1 - len(factors), 0)))
    factors[: placed + 1] = 1
    return factors


def longest(evidence: Evidence, basis: Basis) -> int:
    """How many coefficients are worth a look: more with more data, but none so fine that it sees the rounding."""
    if isinstance(basis, OnPoints):
        return min(len(basis.points), 64)
    k = int(np.clip(2.5 * np.sqrt(evidence.size), 8, 160))
    step = evidence.domain.resolution
    if isinstance(basis, Haar):
        return int(np.clip(np.ptp(basis.support) / (2 * step), 2, k)) if step else k
    return max(evidence.domain.smooth_enough(lambda y: basis(y, k), k), 3)


@dataclass(frozen=True, eq=False)
class Series:
    evidence: Evidence
    basis: Basis
    coef: Array
    influence: Influence
    placed: int = 0  # how many of the basis's location and scale were fitted to the data

    @classmethod
    def of(cls, evidence: Evidence, basis: Basis, k: int | None = None, placed: int = 0) -> Series:
        k = k or longest(evidence, basis)
        return cls(evidence, basis, *evidence.means(partial(_rows, basis, k), k), placed)

    @cached_property
    def variance(self) -> Array:
        return np.nan_to_num(self.influence.covariance(diagonal=True))

    def charged(self, variance: Array) -> Array:
        """Fitting a location or scale makes an early coefficient vanish, but costs its variance at every k."""
        early = min(self.placed + 1, len(variance))
        return np.concatenate([[variance[:early].sum()], np.zeros(early - 1), variance[early:]])

    def risk(self, penalty: float | None = None) -> Array:
        """For each k, the MISE less the integral of the squared density. It can be compared across bases."""
        return np.cumsum((penalty or TUNING.penalty) * self.charged(self.variance) - self.coef**2)

    def kept(self, rule: str) -> Array:
        """A mask of the coefficients that a rule keeps, ending at the last of them."""
        if rule in ("auto", "unbiased"):
            return np.ones(self.risk(2.0 if rule == "unbiased" else None).argmin() + 1, bool)
        if rule == "bosq":  # a threshold of order sqrt(log n / n), in the coefficients' own units
            passes = self.coef**2 > 2 * np.log(self.evidence.size) * self.variance.mean()
        else:
            passes = self.coef**2 > 2 * np.log(len(self.coef)) * self.variance
        passes[0] = True
        last = np.flatnonzero(passes)[-1] + 1
        return passes[:last] | (rule == "bosq")

    def curve(self, kept: Array, how: str = "") -> Curve:
        basis, coef, domain = self.basis, self.coef[: len(kept)] * kept, self.evidence.domain
        nodes = domain.points
        if nodes is None:
            low, high = span(basis, len(kept))
            low, high = max(low, domain.low), min(high, domain.high)
            even = np.linspace(low, high, 2**14 + 1)  # Haar's steps fall on these
            stretched = self.evidence.has_spread and high - low > 1000 * self.evidence.spread
            nodes = np.union1d(even, self.evidence.grid(low, high)) if stretched else even
        choice = f"{basis_name(basis)} series, k = {len(kept)}{how}"
        functions = partial(evaluate, basis, coef), partial(kernel, [(basis, followed(kept * 1.0, self.placed))])
        return Curve(self.evidence, *functions, nodes, choice, basis, coef)
