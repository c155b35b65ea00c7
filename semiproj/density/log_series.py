"""The default density: one penalised model for the table of samples by bins.

    log g_l(y) = log z'(y) + alpha_l + quadratic(z) + f(z) + beta_l'h(y) + r_l(z)

z is a scale on which the samples look normal, so the tails are parametric. The common shape f and
each sample's remainder r_l are cosine series with roughness penalties, and h is the tilt.

The candidates differ in their scale, in whether the density has an edge at either end of the data,
and in whether they are parametric, with h in place of f and no remainder. They share their bins,
so they are averaged by their marginal likelihoods. The constants were chosen on the shapes and the
tuning populations of tests/benchmarks/accuracy.py.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np
from scipy import special

from ..arrays import normalise
from ..blocks import Array, one_blas_thread, progress
from ..likelihood.table.penalty import FIXED, PenalisedFit, Prior, select, settle
from ..likelihood.table.table import Table
from ..likelihood.table.terms import Term, Terms
from .bins import Bins
from .scales import Scale

# The groups of coefficients, and the prior variances that are typical of real data.
SHAPE, TILT, SHIFT, REMAINDER = range(4)
TYPICAL = np.array([0.15, 0.1, 0.03, 0.06])
VAGUE = 0.1  # the precision of the quadratic, and of a parametric shape

# Prior costs, in log-odds.
EDGE_COST = 4.0
SCALE_COST = 1.0  # for each parameter of the scale
SERIES_COST = 1.25  # against the parametric candidate
TEMPER = 0.5  # no candidate is true, so the weights are flatter than posterior probabilities
LARGE_LOSS = 5.0  # in log-likelihood, which no last step under a prior should cost
NEGLIGIBLE = 0.02  # a weight
EDGE_NAMES = ("none", "lower", "upper", "lower and upper")
LEAST_BEYOND = 1.5  # rows expected beyond the data. An edge that saves fewer cannot repay its cost
# The highest order of cosine: the least, the most, and the rows from which it grows. More rows can
# show finer detail.
COMMON_WAVES, OWN_WAVES = (48, 160, 2000), (16, 48, 400)
WAVE_GROWTH = 0.3  # the power of the rows


@dataclass(frozen=True)
class Candidate:
    bins: Bins
    scale: Scale
    tilt: Callable[[Array], Array]  # h at any responses
    common_waves: int  # the highest order of cosine in f; zero if parametric
    own_waves: int  # the same in r; zero for no remainder
    dispersion: float  # of the pooled counts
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

    def _terms(self, samples: int) -> Terms:
        bins = self.bins
        offset, common, own = self._functions(bins.centres[bins.used])
        log_widths = np.log(bins.widths[bins.used])
        shared = Term(np.zeros(1, int), np.arange(len(common)))
        positions = np.tile(len(common) + np.arange(len(own)), (samples, 1))
        return Terms(np.vstack([common, own]), [shared], 0, positions, offset + log_widths)

    def fit(self, counts: Array, variances: Array) -> Member:
        """`counts` is samples x the bins that have a width."""
        terms = self._terms(len(counts))
        group = np.full(len(terms), SHAPE if self.common_waves else FIXED)
        group[:2] = FIXED
        own = terms.own_part(group)
        own[:] = TILT
        if self.own_waves:
            own[:, -self.own_waves :] = [SHIFT] * 2 + [REMAINDER] * (self.own_waves - 2)
        standard_normal = np.zeros(len(group))
        standard_normal[1] = -1
        # Heaps are noise to the waves. They must not pool samples that differ in place or spread.
        inflation = np.where(np.isin(range(len(TYPICAL)), [SHAPE, REMAINDER]), self.dispersion, 1)
        prior = Prior(group, TYPICAL, VAGUE, inflation=inflation)
        fit = select(Table.of_counts(terms, counts), prior, standard_normal, variances)
        member = Member(self, fit, 0.0)

        # The table's likelihood leaves out the offsets, in which the candidates differ. The part
        # of it that the pooled counts give is worth less by their dispersion.
        evidence = fit.log_evidence + (counts * terms.offset).sum()
        pooled = counts.sum(0) @ np.log(counts.sum(1) @ member.probabilities)
        pooled -= (fit.curvature.precision * fit.z**2)[group == SHAPE].sum() / 2
        log_odds = evidence - (1 - 1 / self.dispersion) * pooled - self.cost
        return replace(member, log_odds=log_odds if fit.converged else -np.inf)


@dataclass(frozen=True)
class Member:
    """A fitted candidate in the average."""

    candidate: Candidate
    fit: PenalisedFit
    log_odds: float
    weight: float = 1.0

    @cached_property
    def z(self) -> Array:
        """After one more Newton step, unless that would throw the mass onto a far, empty bin."""
        fit = self.fit
        further = fit.z + fit.step
        loss = fit.curvature.evaluation.observed.value - fit.table.value(further)
        return further if loss < LARGE_LOSS else fit.z

    @cached_property
    def probabilities(self) -> Array:
        """Samples x bins."""
        table = self.fit.table
        return normalise(table.terms.log_weights(self.z, table.cells.x), 0)[0].T

    @property
    def description(self) -> dict[str, object]:
        candidate = self.candidate
        return {
            "scale": candidate.scale.name,
            "shape": "series" if candidate.common_waves else "parametric",
            "edges": EDGE_NAMES[candidate.edges[0] + 2 * candidate.edges[1]],
            "weight": self.weight,
        }

    def with_own_variances(self) -> Member:
        """Each sample's variances vary about the common ones, so that its prior has heavy tails.

        A normal prior would pull in a sample that truly differs from the rest.
        """
        fit = self.fit
        terms = fit.table.terms
        group = fit.prior.group.copy()
        terms.own_part(group)[:] += (len(TYPICAL) - 1) * np.arange(len(terms.own))[:, None]

        def spread(by_group: Array) -> Array:
            return np.append(by_group[SHAPE], np.tile(by_group[1:], len(terms.own)))

        typical = spread(np.append(TYPICAL[SHAPE], fit.variances[1:]))
        inflation = spread(np.asarray(fit.prior.inflation))
        prior = Prior(group, typical, VAGUE, inflation=inflation)
        start = PenalisedFit.at(fit.table, prior, spread(fit.variances), fit.curvature.evaluation)
        refit = settle(start)
        return replace(self, fit=refit) if refit.converged else self

    def remainder_degrees(self, sample: int) -> float:
        """The effective degrees of freedom of one sample's remainder."""
        degrees = self.fit.table.terms.own_part(self.fit.curvature.degrees)[sample]
        return float(degrees[len(degrees) - self.candidate.own_waves :].sum())


def _with_variants(smooth: Candidate, counts: Array) -> Iterator[Member]:
    """A candidate, those with further edges that it leaves plausible, and parametric ones."""
    bins = smooth.bins
    first = smooth.fit(counts, TYPICAL)
    variances = first.fit.variances
    # An edge can gain only where the smooth fit expects observations beyond the data.
    centres = bins.centres[bins.used]
    outside = np.array([centres < bins.data_ends[0], centres > bins.data_ends[1]])
    expected = outside @ (counts.sum(1) @ first.probabilities)
    choices = [[False, True] if count > LEAST_BEYOND else [False] for count in expected]
    if bins.soft:  # the edges are not in question
        choices = [[has_edge] for has_edge in smooth.edges]
    for lower, upper in product(*choices):
        series = replace(smooth, edges=(lower, upper))
        yield series.fit(counts, variances) if series.edges != smooth.edges else first
        yield replace(series, common_waves=0, own_waves=0).fit(counts, variances)


def _waves(rows: float, least: int, most: int, rows_served: int) -> int:
    return int(np.clip(least * (rows / rows_served) ** WAVE_GROWTH, least, most))


@one_blas_thread()
def fit_log_series(
    bins: Bins,
    counts: Array,
    scales: list[Scale],
    tilt: Callable[[Array], Array],
    remainder: bool,
    dispersion: float,
    edges: tuple[bool, bool],
) -> list[Member]:
    """The candidates that converge and matter, heaviest first. `counts` is samples x bins."""
    common_waves = _waves(counts.sum(), *COMMON_WAVES)
    own_waves = _waves(counts.sum() / len(counts), *OWN_WAVES) * remainder
    fitted: list[Member] = []
    for scale in progress(scales, "scale"):
        smooth = Candidate(bins, scale, tilt, common_waves, own_waves, dispersion, edges)
        fitted += _with_variants(smooth, counts[:, bins.used])
    fitted = [member for member in fitted if member.log_odds > -np.inf]
    if not fitted:
        return []
    weights = normalise(TEMPER * np.array([member.log_odds for member in fitted]), 0)[0]
    kept = [j for j in np.argsort(-weights) if weights[j] > NEGLIGIBLE * weights.max()]
    members = [replace(fitted[j], weight=weights[j] / weights[kept].sum()) for j in kept]
    return [member.with_own_variances() for member in members] if remainder else members
