"""From a table of counts to each sample's curve and band, in such a way that none denies its data.

Each curve is compared with its own sample. A tie that it cannot carry becomes a point mass, and a
sample that the joint model cannot carry is fitted alone.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
from scipy import ndimage, sparse, special

from ..blocks import Array
from ..likelihood.table.terms import Columns
from .bins import ADJACENT, make_bins, required_edges, tie_dispersion
from .counts import Counts
from .curves import Curve, Heights, cells, point_masses
from .log_series import TEMPER, Member, fit_log_series
from .scales import candidate_scales
from .support import Support

REFINEMENT = 4  # nodes of the curve in each bin
# The members err alike, so the variance between them is this many times less than their squared
# bias. It was set so that bands hold their level on the tuning populations.
SHARED_BIAS = 3.0
KOLMOGOROV = 1.63  # the 99% point of the largest gap between two CDFs, times the root of the size
UNSEEN_GAP = 0.015  # between two CDFs, which no reader of their densities would see
MEAN_LEVEL, UNSEEN_SHIFT = 0.001, 0.1  # the same two for a mean. The shift is in deviations
PILE_LEVEL = 0.01  # the chance of no row beyond a sample's last point mass, which is then its bound
WIDENED_SIZE = 20  # a smaller sample is widened only as much, since the priors widen it besides
STIFFNESSES = 1, 0.75, 0.5  # tried in turn, until the curves keep within their bands
EVEN_STEPS = 5  # in a row, which chance does not make


def _are_rounded(values: Array) -> Array:
    """Whether each has a neighbour at the least step, or lies in a run of even steps.

    The step may change, as where infants' ages are given in months and others' in years.
    """
    gaps = np.diff(values, prepend=-np.inf, append=np.inf)
    is_step = gaps <= ADJACENT * gaps.min()
    largest = ndimage.maximum_filter1d(gaps, EVEN_STEPS)
    is_middle = largest < ADJACENT * ndimage.minimum_filter1d(gaps, EVEN_STEPS)
    is_step |= ndimage.maximum_filter1d(is_middle, EVEN_STEPS)
    return is_step[1:] | is_step[:-1]


def _allowance(size: Array) -> Array:
    """For the gap between a curve's CDF and its sample's."""
    return KOLMOGOROV / np.sqrt(size) + UNSEEN_GAP


def _at_points(points: Array, heights: Array, y: Array) -> Array:
    return heights[..., points[:-1].searchsorted(y)]


class Smoothing:
    """One fit of the log-series. Without `remainder`, the tilt is trusted.

    Heaps count as noise, by their dispersion to the power `stiffness`.
    """

    def __init__(self, counts: Counts, support: Support, remainder: bool, stiffness: float) -> None:
        self.counts = counts
        self.support = support
        self.remainder = remainder
        self.sizes = counts.table.sum(1)
        self._smooth = ~np.isin(counts.values, support.spikes)
        # A sample with one value has no shape, unless it is one row that the tilt can speak for.
        reached = (counts.table > 0) @ self._smooth.astype(int)
        self._has_curve = (reached > 1) | ((reached == 1) & (counts.lone | support.discrete))
        self._has_curve &= support.has_curve
        self._row = self._has_curve.cumsum() - 1
        self.members: list[Member] = []
        self.dispersion = 1.0
        if self._has_curve.any():
            self.bins = make_bins(support)
            self._bin_of = np.where(self._smooth, self.bins.of(counts.values), -1)
            entries = 1.0 * self._smooth, self._bin_of.clip(0), np.arange(len(self._smooth) + 1)
            grouping = sparse.csr_array(entries, (len(self._smooth), len(self.bins)))
            self._binned = (counts.table @ grouping).toarray()[self._has_curve]
            several = remainder and len(self._binned) > 1
            self.dispersion = tie_dispersion(support, self.bins, self._binned.sum(0)) ** stiffness
            edges = required_edges(support, self.bins)
            scales = candidate_scales(self.bins, self._binned, support)
            self.members = fit_log_series(
                self.bins,
                self._binned,
                scales,
                counts.tilt,
                several,
                self.dispersion,
                edges,
            )

    # The fitted bins

    @cached_property
    def _weights(self) -> Array:
        return np.array([member.weight for member in self.members])

    @cached_property
    def _heights(self) -> Array:
        """Members x curves x bins, each with a total mass of one."""
        bins = self.bins
        logs = np.log([member.probabilities / bins.widths[bins.used] for member in self.members])
        # A fit is too narrow by about two rows' worth, as a normal's maximum likelihood fit is.
        size = np.maximum(self._binned.sum(1, keepdims=True), WIDENED_SIZE)
        heights = np.exp(logs * size / (size + 2) @ bins.bridging)
        heights = bins.falling_outward(heights, float(self.support.quantile(0.5))) * bins.drawn
        return heights / (heights @ bins.extents)[..., None]

    def _function(self, heights: Array) -> Callable[[Array], Array]:
        if self.support.discrete:
            return partial(_at_points, self.bins.centres, heights)
        return Heights(self.bins.edges, heights)

    @cached_property
    def _nodes(self) -> Array:
        if self.support.points is not None:
            return self.support.points
        positions = np.arange(REFINEMENT * len(self.bins) + 1) / REFINEMENT
        return np.interp(positions, np.arange(len(self.bins) + 1), self.bins.edges)

    # The test of the outcome

    @cached_property
    def _drawn(self) -> tuple[Array, Array]:
        """Points, and the counts that each curve puts on them as it is drawn."""
        at, widths = cells(self._nodes, self.support.discrete)
        masses = self._function(np.tensordot(self._weights, self._heights, 1))(at) * widths
        return at, masses * (self._binned.sum(1) / masses.sum(1))[:, None]

    @cached_property
    def beyond_band(self) -> Array:
        """Curves x bins: whether the CDFs are too far apart, at either edge of a bin."""
        if not self.members:
            return np.ones(self._binned.shape, bool)
        fitted = self._drawn[1].reshape(*self._binned.shape, -1).sum(2)
        sizes = self.sizes[self._has_curve, None]
        beyond = np.abs((fitted - self._binned).cumsum(1)) / sizes > _allowance(sizes)
        beyond |= np.roll(beyond, 1, axis=1)
        if not self.support.discrete:
            # No curve comes nearer to a tie's step than half its height, unless that is rounding.
            apart = self._smooth & ~_are_rounded(self.counts.values)
            ties = self.counts.table[np.flatnonzero(self._has_curve)].tocoo()
            steep = (ties.data / 2 > (sizes * _allowance(sizes))[ties.row, 0]) & apart[ties.col]
            beyond[ties.row[steep], self._bin_of[ties.col[steep]]] = True
        return beyond

    def _moves_the_mean(self, sample: int) -> bool:
        """By Student's test, and by enough to be seen besides."""
        own = self.counts.table[[sample]]
        y = self.counts.values[own.indices]
        size = self.sizes[sample]
        at, fitted = self._drawn
        gap = fitted[self._row[sample]] @ at - (own.data * self._smooth[own.indices]) @ y
        deviation = np.sqrt(np.cov(y, aweights=own.data, ddof=0))
        critical = special.stdtrit(size - 1, 1 - MEAN_LEVEL / 2)
        slack = critical / np.sqrt(max(size - 1, 1)) + UNSEEN_SHIFT
        return bool(abs(gap) / size > slack * deviation > 0)

    def own_rows(self, sample: int) -> tuple[Array, Array]:
        """Its values in order, and their counts."""
        own = self.counts.table[[sample]].sorted_indices()
        return self.counts.values[own.indices], own.data

    def _passes_a_pile(self, sample: int) -> bool:
        """Whether the curve expects rows beyond the sample's own bound, where none is seen."""
        support = self.support.cut_at_piles(*self.own_rows(sample))
        at, fitted = self._drawn
        expected = fitted[self._row[sample]] @ ((at < support.low) | (at > support.high))
        return bool(np.exp(-expected) < PILE_LEVEL)

    def contradicts(self, sample: int) -> bool:
        if not self._has_curve[sample]:
            return False
        is_beyond_band = self.beyond_band[self._row[sample]].any()
        return is_beyond_band or self._moves_the_mean(sample) or self._passes_a_pile(sample)

    def uncarried(self) -> Array:
        """The ties that take a curve out of its sample's band, and any others of their order.

        A curve passes through the middle of a tie's step. A sample alone has no other recourse, so
        its commonest value there always counts.
        """
        table = self.counts.table
        totals = table.sum(0) * self._smooth
        least = np.inf
        for sample in np.flatnonzero(self._has_curve):
            beyond = self.beyond_band[self._row[sample]]
            if beyond.any():
                shares = table[[sample]].toarray()[0] * self._smooth / self.sizes[sample]
                culprit = (shares * (beyond[self._bin_of] + 1e-9)).argmax()
                if len(self.sizes) == 1 or shares[culprit] > _allowance(self.sizes[sample]) / 2:
                    least = min(least, totals[culprit] / 2)
        uncarried = totals >= least
        if uncarried.any() and totals @ ~uncarried < self.sizes.sum() / 3:
            return self.counts.values[totals > 0]  # the response is mostly ties, and so discrete
        return self.counts.values[uncarried]

    # Bands

    @cached_property
    def _sampling(self) -> Callable[[Array], Array] | None:
        return self.counts.sampling and self.counts.sampling(self._bin_of, len(self.bins))

    def _log_covariance(self, member: Member, row: int, factor: float, y: Array) -> Array:
        """The posterior's, which allows for the bias of smoothing as the prior expects it."""
        bins = self.bins
        curvature = member.fit.curvature
        terms = member.fit.table.terms
        probabilities = member.probabilities
        jacobian = terms.jacobian(Columns.of(np.ones((1, 1)), np.array([row])))
        jacobian -= (jacobian @ probabilities[row])[:, None]
        gradient = jacobian @ bins.bridging[:, bins.of(y)]
        response = curvature.solve(gradient)
        if self._sampling is None:
            return gradient.T @ response
        moves = terms.functions[terms.index.functions].T @ response[: terms.n_shared]
        moves = moves + terms.functions[terms.own].mT @ terms.own_part(response)
        by_cell = np.zeros((len(self.sizes), len(bins), len(y)))
        by_cell[np.ix_(self._has_curve, bins.used)] = moves - probabilities[:, None] @ moves
        return factor * self._sampling(by_cell) + response.T * curvature.precision @ response

    def _covariance(
        self, sample: int, mass: float, factor: float, y: Array, diagonal: bool
    ) -> Array:
        """Within the members, between them, and from the mass that the spikes leave."""
        row = self._row[sample]
        heights = mass * self._function(self._heights[:, row])(y)
        mean = self._weights @ heights
        total = (1 - mass) / (mass * self.sizes[sample]) * np.outer(mean, mean)
        posterior = self._weights ** (1 / TEMPER)
        posterior /= posterior.sum()
        for member, chance, own in zip(self.members, posterior, heights, strict=True):
            total += chance * np.outer(own, own) * self._log_covariance(member, row, factor, y)
            total += SHARED_BIAS * member.weight * np.outer(own - mean, own - mean)
        return total.diagonal() if diagonal else total

    def curve(self, sample: int, pooling: str, factor: float) -> Curve:
        """`factor` is the small-sample correction of a sandwich."""
        own = self.counts.table[[sample]]
        size = self.sizes[sample]
        apart = ~self._smooth[own.indices] | ~self._has_curve[sample]
        at = self.counts.values[own.indices[apart]]
        spikes = dict(zip(at.tolist(), (own.data[apart] / size).tolist(), strict=True))
        if not self._has_curve[sample]:
            return replace(point_masses(spikes, size), discrete=not self.support.has_curve)
        row = self._row[sample]
        mass = self._binned[row].sum() / size
        if self.remainder and len(self.sizes) > 1:
            degrees = self._weights @ [member.remainder_degrees(row) for member in self.members]
            pooling += f" (the remainder adds {degrees:.1f} df)"
        lead = self.members[0]
        return Curve(
            self._function(mass * self._weights @ self._heights[:, row]),
            partial(self._covariance, sample, mass, factor),
            self._nodes,
            spikes,
            f"log-series, led by the {lead.candidate.scale.name} scale (weight {lead.weight:.2f})",
            pooling,
            components=[member.description for member in self.members],
            size=size,
        )


def settled(counts: Counts, support: Support, remainder: bool = True) -> Smoothing:
    """A fit in which each tie that the curves cannot carry is a point mass."""
    while True:
        # Rounding moves no mass far, so heaps may hide less of the shape than noise of their size.
        for stiffness in STIFFNESSES:
            smoothing = Smoothing(counts, support, remainder, stiffness)
            if smoothing.dispersion == 1 or not smoothing.beyond_band.any():
                break
        uncarried = smoothing.uncarried() if remainder else np.zeros(0)
        if not uncarried.size:
            return smoothing
        support = support.with_spikes(uncarried)


def own_curve(smoothing: Smoothing, sample: int, pooling: str, factor: float = 1.0) -> Curve:
    """A sample's curve from the joint fit; or from its own rows, if they contradict that."""
    if not (smoothing.remainder and smoothing.contradicts(sample)):
        return smoothing.curve(sample, pooling, factor)
    counts = smoothing.counts.alone(sample)
    own = smoothing.own_rows(sample)
    support = smoothing.support.cut_at_piles(*own).within(*own)
    return settled(counts, support).curve(0, "none (its rows contradict the joint fit)", factor)
