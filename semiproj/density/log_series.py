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
from itertools import product

import numpy as np
from scipy import special

from ..blocks import Array, one_blas_thread, progress
from .bins import Bins
from .penalised_table import FREE, PenalisedTable, TableFit, Terms
from .scales import Scale

# The groups of coefficients, and the prior variances that are typical of real data.
SHAPE, TILT, SHIFT, REMAINDER = range(4)
TYPICAL = np.array([0.15, 0.04, 0.035, 0.07])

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

    def terms(self, y: Array) -> Terms:
        z, log_slope = self.scale(y)
        offset = log_slope - np.array(self.edges) @ self.bins.beyond_data(y)
        quadratic = np.array([z, z * z / 2])
        tilt = self.tilt(y)
        if not self.common_waves:
            return Terms(offset, np.vstack([quadratic, tilt]), tilt)

        # On this wide scale the waves die out in the tails. Dividing by j^2 is a penalty of j^4.
        orders = np.arange(3, self.common_waves + 1)[:, None]
        waves = np.cos(np.pi * orders * special.ndtr(z / 4)) * (3 / orders) ** 2
        # Real shapes stray further from the normal in their tails than in the middle.
        common = np.vstack([quadratic, waves * (1 + z * z) ** 0.25])
        if not self.own_waves:
            return Terms(offset, common, tilt)
        own = np.vstack([tilt, z, z * z / 4, waves[: self.own_waves - 2]])
        return Terms(offset, common, own)

    def fit(self, counts: Array, variances: Array) -> TableFit:
        """`counts` is samples x the bins that have a width."""
        bins = self.bins
        terms = self.terms(bins.centres[bins.used])
        terms = terms._replace(offset=terms.offset + np.log(bins.widths[bins.used]))
        common = np.full(len(terms.common), SHAPE if self.common_waves else FREE)
        common[:2] = FREE
        own = np.full(len(terms.own), TILT)
        if self.own_waves:
            own[-self.own_waves :] = [SHIFT] * 2 + [REMAINDER] * (self.own_waves - 2)
        group = np.concatenate([common, np.tile(own, len(counts))])
        standard_normal = np.zeros(len(group))
        standard_normal[1] = -1
        return PenalisedTable(counts, terms, group, TYPICAL).fit(standard_normal, variances)

    def tilt_weight(self, fit: TableFit, sample: int) -> float:
        """How much of the remainder's prior variance the sample's data leave in place."""
        count = self.own_waves
        if not count:
            return 1.0
        own = self.terms(self.bins.centres[self.bins.used]).own
        information = np.cov(own, aweights=fit.probabilities[sample], ddof=0)
        # The tilt's terms come first, and take what they can.
        taken = np.linalg.pinv(information[:-count, :-count]) @ information[:-count, -count:]
        information = information[-count:, -count:] - information[-count:, :-count] @ taken
        posterior = fit.curvature.inverses[sample, -count:, -count:]
        prior = np.diag(1 / fit.precision[-count:])
        return float(np.vdot(information, posterior) / np.vdot(information, prior))


@dataclass(frozen=True)
class Member:
    """A fitted candidate in the average."""

    weight: float
    candidate: Candidate
    fit: TableFit


def _with_variants(smooth: Candidate, counts: Array) -> Iterator[tuple[Candidate, TableFit]]:
    """A candidate without edges, those with edges that it leaves plausible, and parametric ones."""
    bins = smooth.bins
    first = smooth.fit(counts, TYPICAL)
    # An edge can gain only where the smooth fit expects observations beyond the data.
    outside = bins.beyond_data(bins.centres[bins.used]) > 0
    expected = outside @ (counts.sum(1) @ first.probabilities)
    choices = [[False, True] if count > 1.5 else [False] for count in expected]
    for lower, upper in product(*choices):
        series = replace(smooth, edges=(lower, upper))
        yield series, series.fit(counts, first.variances) if lower or upper else first
        parametric = replace(series, common_waves=0, own_waves=0)
        yield parametric, parametric.fit(counts, first.variances)


@one_blas_thread()
def fit_log_series(
    bins: Bins, counts: Array, scales: list[Scale], tilt: Callable[[Array], Array], remainder: bool
) -> list[Member]:
    """The candidates that matter, heaviest first. Without `remainder`, the tilt is trusted."""
    # More rows can show finer detail.
    n = counts.sum()
    common_waves = int(np.clip(48 * (n / 2000) ** 0.3, 48, 160))
    own_waves = int(np.clip(16 * (n / len(counts) / 400) ** 0.3, 16, 48)) * remainder
    fitted: list[tuple[Candidate, TableFit]] = []
    for scale in progress(scales, "scale"):
        smooth = Candidate(bins, scale, tilt, common_waves, own_waves)
        fitted += _with_variants(smooth, counts[:, bins.used])
    scores = np.array([fit.log_evidence - candidate.cost for candidate, fit in fitted])
    weights = special.softmax(TEMPER * np.nan_to_num(scores, nan=-np.inf))
    kept = [j for j in np.argsort(-weights) if weights[j] > NEGLIGIBLE * weights.max()]
    return [Member(weights[j] / weights[kept].sum(), *fitted[j]) for j in kept]
