"""The default density: one penalised model for the table of samples by bins.

    log g_l(y) = log z'(y) + alpha_l + quadratic(z) + f(z) + beta_l'h(y) + r_l(z)

z is a scale on which the samples look normal, so the tails are parametric. The common shape f and
each sample's remainder r_l are cosine series with roughness penalties, and h is the tilt.

The candidates differ in their scale, in whether the density has an edge at either end of the data,
and in whether they are parametric, with h in place of f and no remainder. They share their bins,
so they are averaged by their marginal likelihoods. The constants were chosen on the shapes and the
tuning populations of tests/benchmarks/accuracy.py.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np
from scipy import special

from ..blocks import Array, one_blas_thread, progress
from ..likelihood.penalty import FIXED, PenalisedFit, Prior, select
from ..likelihood.table import Table
from ..likelihood.terms import Term, Terms, normalise
from .bins import Bins
from .scales import Scale

# The groups of coefficients, and the prior variances that are typical of real data.
SHAPE, TILT, SHIFT, REMAINDER = range(4)
TYPICAL = np.array([0.15, 0.04, 0.035, 0.07])
VAGUE = 0.1  # the precision of the quadratic, and of a parametric shape

# Prior costs, in log-odds.
EDGE_COST = 4.0
SCALE_COST = 1.0  # for each parameter of the scale
SERIES_COST = 1.0  # against the parametric candidate
TEMPER = 0.5  # no candidate is true, so the weights are flatter than posterior probabilities
NEGLIGIBLE = 0.02  # a weight


@dataclass(frozen=True)
class Candidate:
    bins: Bins
    scale: Scale
    tilt: Callable[[Array], Array]  # h at any responses
    common_waves: int  # the highest order of cosine in f; zero if parametric
    own_waves: int  # the same in r; zero for no remainder
    edges: tuple[bool, bool] = (False, False)

    @property
    def cost(self) -> float:
        of_scale = SCALE_COST * len(self.scale.parameters)
        return of_scale + EDGE_COST * sum(self.edges) + SERIES_COST * bool(self.common_waves)

    def _functions(self, y: Array) -> tuple[Array, Array, Array]:
        """The offset, the functions that all samples share, and those that each has of its own."""
        z, log_slope = self.scale(y)
        offset = log_slope - np.array(self.edges) @ self.bins.beyond_data(y)
        quadratic = np.array([z, z * z / 2])
        tilt = self.tilt(y)
        if not self.common_waves:
            return offset, np.vstack([quadratic, tilt]), tilt

        # On this wide scale the waves die out in the tails. Dividing by j^2 is a penalty of j^4.
        orders = np.arange(3, self.common_waves + 1)[:, None]
        waves = np.cos(np.pi * orders * special.ndtr(z / 4)) * (3 / orders) ** 2
        # Real shapes stray further from the normal in their tails than in the middle.
        common = np.vstack([quadratic, waves * (1 + z * z) ** 0.25])
        if not self.own_waves:
            return offset, common, tilt
        own = np.vstack([tilt, z, z * z / 4, waves[: self.own_waves - 2]])
        return offset, common, own

    def terms(self, y: Array, samples: int, log_widths: Array | float = 0.0) -> Terms:
        offset, common, own = self._functions(y)
        shared = Term(np.zeros(1, int), np.arange(len(common)))
        positions = np.tile(len(common) + np.arange(len(own)), (samples, 1))
        return Terms(np.vstack([common, own]), [shared], 0, positions, offset + log_widths)

    def fit(self, counts: Array, variances: Array) -> Member:
        """`counts` is samples x the bins that have a width."""
        bins = self.bins
        terms = self.terms(bins.centres[bins.used], len(counts), np.log(bins.widths[bins.used]))
        group = np.full(len(terms), SHAPE if self.common_waves else FIXED)
        group[:2] = FIXED
        own = terms.own_part(group)
        own[:] = TILT
        if self.own_waves:
            own[:, -self.own_waves :] = [SHIFT] * 2 + [REMAINDER] * (self.own_waves - 2)
        standard_normal = np.zeros(len(group))
        standard_normal[1] = -1
        prior = Prior(group, TYPICAL, VAGUE)
        fit = select(Table.of_counts(terms, counts), prior, standard_normal, variances)
        # The table's likelihood leaves out the offsets, in which the candidates differ.
        return Member(self, fit, fit.log_evidence + (counts * terms.offset).sum() - self.cost)


@dataclass(frozen=True)
class Member:
    """A fitted candidate in the average."""

    candidate: Candidate
    fit: PenalisedFit
    log_odds: float
    weight: float = 1.0

    @cached_property
    def z(self) -> Array:
        return self.fit.z + self.fit.step

    @cached_property
    def probabilities(self) -> Array:
        """Samples x bins."""
        table = self.fit.table
        return normalise(table.terms.log_weights(self.z, table.cells.x), 0)[0].T

    def remainder_degrees(self, sample: int) -> float:
        """The effective degrees of freedom of one sample's remainder."""
        degrees = self.fit.table.terms.own_part(self.fit.curvature.degrees)[sample]
        return float(degrees[len(degrees) - self.candidate.own_waves :].sum())


def _with_variants(smooth: Candidate, counts: Array) -> Iterator[Member]:
    """A candidate without edges, those with edges that it leaves plausible, and parametric ones."""
    bins = smooth.bins
    first = smooth.fit(counts, TYPICAL)
    variances = first.fit.variances
    # An edge can gain only where the smooth fit expects observations beyond the data.
    outside = bins.beyond_data(bins.centres[bins.used]) > 0
    expected = outside @ (counts.sum(1) @ first.probabilities)
    choices = [[False, True] if count > 1.5 else [False] for count in expected]
    for lower, upper in product(*choices):
        series = replace(smooth, edges=(lower, upper))
        yield series.fit(counts, variances) if lower or upper else first
        yield replace(series, common_waves=0, own_waves=0).fit(counts, variances)


@one_blas_thread()
def fit_log_series(
    bins: Bins, counts: Array, scales: list[Scale], tilt: Callable[[Array], Array], remainder: bool
) -> list[Member]:
    """The candidates that matter, heaviest first. Without `remainder`, the tilt is trusted."""
    # More rows can show finer detail.
    n = counts.sum()
    common_waves = int(np.clip(48 * (n / 2000) ** 0.3, 48, 160))
    own_waves = int(np.clip(16 * (n / len(counts) / 400) ** 0.3, 16, 48)) * remainder
    fitted: list[Member] = []
    for scale in progress(scales, "scale"):
        smooth = Candidate(bins, scale, tilt, common_waves, own_waves)
        fitted += _with_variants(smooth, counts[:, bins.used])
    scores = np.array([member.log_odds for member in fitted])
    weights = special.softmax(TEMPER * np.nan_to_num(scores, nan=-np.inf))
    kept = [j for j in np.argsort(-weights) if weights[j] > NEGLIGIBLE * weights.max()]
    return [replace(fitted[j], weight=weights[j] / weights[kept].sum()) for j in kept]
