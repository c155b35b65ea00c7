"""The log-series of a fit: its table, each sample's curve, and the curve's band.

In the paper's one-way layout the table holds every sample's own counts. Any other distribution,
such as one at a covariate's value or under censoring, makes a table of one row from its masses.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy import interpolate, sparse, special

from ..blocks import Array
from ..likelihood.fit import Fit
from ..likelihood.terms import Columns, Terms
from .bins import Bins, allocation, make_bins
from .curves import Curve, cells, point_masses
from .log_series import TEMPER, Member, fit_log_series
from .masses import Masses
from .scales import candidate_scales
from .support import Support

REFINEMENT = 4  # nodes of the curve in each bin
# The members err alike, so the variance between them is this many times less than their squared
# bias. It was set so that bands hold their level on the tuning populations.
SHARED_BIAS = 3.0
EDGE_NAMES = {
    (False, False): "none",
    (True, False): "lower",
    (False, True): "upper",
    (True, True): "lower and upper",
}
# From how each cell of the table moves some quantities (samples x bins x quantities), to their
# covariance from sampling; None where the counts are plain multinomial ones.
Sampling = Callable[[Array], Array] | None


def _no_terms(y: Array) -> Array:
    return np.zeros((0, len(y)))


def _tilt_terms(fit: Fit, support: Support) -> Callable[[Array], Array]:
    """h at any response, interpolated from the atoms, so that the user's code is not needed."""
    problem = fit.problem
    if len(problem.values) > 1 or len(problem.terms) == 1 or len(support.values) < 2:
        return _no_terms
    distinct, rank = problem.distinct[0]
    atom = np.empty(len(distinct), int)
    atom[rank] = np.arange(len(rank))
    last = len(support.values) - 1
    near_an_end = np.geomspace(1, last, 30)
    positions = np.concatenate([np.linspace(0, last, 400), near_an_end, last - near_an_end])
    knots = support.values[np.unique(positions.round().astype(int))]
    terms = problem.terms[1:, atom[distinct.searchsorted(knots)]]

    # Orthonormal over the bulk of the data, so that one prior variance suits them all.
    percentiles = support.quantile(np.linspace(0.01, 0.99, 99))
    bulk = interpolate.make_interp_spline(knots, terms.T, k=1)(percentiles)
    _, lengths, directions = np.linalg.svd(bulk - bulk.mean(0), full_matrices=False)
    varying = lengths > 1e-8 * lengths[0]
    whitening = directions[varying] * (np.sqrt(len(bulk)) / lengths[varying, None])
    terms = whitening @ (terms - bulk.mean(0)[:, None])
    return interpolate.make_interp_spline(knots, terms, k=1, axis=1)


def _fit(fit: Fit, support: Support, bins: Bins, counts: Array, remainder: bool) -> list[Member]:
    low = bins.edges[0] if support.discrete else support.low
    high = np.inf if support.discrete else support.high
    scales = candidate_scales(bins.centres, counts, low, high)
    return fit_log_series(bins, counts, scales, _tilt_terms(fit, support), remainder)


@dataclass(frozen=True, eq=False)
class SampleCurve:
    """One row of a fitted table, as a density of total `mass`."""

    members: list[Member]
    bins: Bins
    row: int
    size: float  # the row's count
    mass: float
    support: Support
    sampling: Sampling
    mass_variance: float  # of log(mass), where spikes take the rest

    @cached_property
    def nodes(self) -> Array:
        if self.support.points is not None:
            return self.support.points
        edges = self.bins.edges
        positions = np.arange(REFINEMENT * len(self.bins) + 1) / REFINEMENT
        return np.interp(positions, np.arange(len(edges)), edges)

    def _terms(self, member: Member, y: Array) -> Terms:
        """The curve is level beyond the bins that were fitted, where a scale may have a pole."""
        fitted = self.bins.centres[self.bins.used]
        return member.candidate.terms(y.clip(fitted[0], fitted[-1]), len(member.probabilities))

    @property
    def _columns(self) -> Columns:
        return Columns.of(np.ones((1, 1)), np.array([self.row]))

    def _log_heights(self, member: Member, y: Array) -> Array:
        # A spike at an end holds all that rounds to it, so the curve stops short of its cell.
        used = np.flatnonzero(self.bins.used)
        inside = (y >= self.bins.edges[used[0]]) & (y <= self.bins.edges[used[-1] + 1])
        if self.support.discrete:
            inside &= ~np.isin(y, self.support.spikes)
        logs = self._terms(member, y).log_weights(member.z, self._columns)[:, 0]
        # A fit is too narrow by about two rows' worth, as a normal's maximum likelihood fit is.
        # In a very small sample the priors widen it instead.
        size = max(self.size, 20)
        return np.where(inside, logs * size / (size + 2), -np.inf)

    @cached_property
    def _log_totals(self) -> Array:
        at, widths = cells(self.nodes, self.support.discrete)
        logs = [self._log_heights(member, at) for member in self.members]
        return special.logsumexp(logs, axis=1, b=widths / self.mass, keepdims=True)

    def _heights(self, y: Array) -> Array:
        """Members x points. They stay above zero across the bins."""
        logs = np.array([self._log_heights(member, y) for member in self.members])
        return np.where(logs > -np.inf, np.exp(np.maximum(logs - self._log_totals, -600)), 0)

    @property
    def _weights(self) -> Array:
        return np.array([member.weight for member in self.members])

    def __call__(self, y: Array) -> Array:
        return self._weights @ self._heights(y)

    def _log_covariance(self, member: Member, y: Array) -> Array:
        """The posterior's, which allows for the bias of smoothing as the prior expects it."""
        bins = self.bins
        curvature = member.fit.curvature
        terms = member.fit.table.terms
        probabilities = member.probabilities
        of_normaliser = terms.jacobian(self._columns) @ probabilities[self.row]
        gradient = self._terms(member, y).jacobian(self._columns) - of_normaliser[:, None]
        response = curvature.solve(gradient)
        if self.sampling is None:
            return gradient.T @ response
        moves = terms.functions[terms.index.functions].T @ response[: terms.n_shared]
        moves = moves + terms.functions[terms.own].mT @ terms.own_part(response)
        by_cell = np.zeros((len(probabilities), len(bins), len(y)))
        by_cell[:, bins.used] = moves - probabilities[:, None] @ moves
        return self.sampling(by_cell) + response.T * curvature.precision @ response

    def covariance(self, y: Array, diagonal: bool) -> Array:
        """Within the members, between them, and from the mass that the spikes leave."""
        heights = self._heights(y)
        mean = self._weights @ heights
        total = self.mass_variance * np.outer(mean, mean)
        posterior = self._weights ** (1 / TEMPER)
        posterior /= posterior.sum()
        for member, chance, own in zip(self.members, posterior, heights, strict=True):
            total += chance * np.outer(own, own) * self._log_covariance(member, y)
            total += SHARED_BIAS * member.weight * np.outer(own - mean, own - mean)
        return total.diagonal() if diagonal else total

    @property
    def remainder_degrees(self) -> float:
        degrees = [member.remainder_degrees(self.row) for member in self.members]
        return float(self._weights @ degrees)

    def curve(self, spikes: dict[float, float], pooling: str) -> Curve:
        components = [
            {
                "scale": member.candidate.scale.name,
                "shape": "series" if member.candidate.common_waves else "parametric",
                "edges": EDGE_NAMES[member.candidate.edges],
                "weight": member.weight,
            }
            for member in self.members
        ]
        lead = components[0]
        name = f"log-series, led by the {lead['scale']} scale (weight {lead['weight']:.2f})"
        return Curve(
            self, self.covariance, self.nodes, spikes, name, pooling, components=components
        )


def _mass_variance(spikes: dict[float, float], size: float) -> float:
    mass = 1 - sum(spikes.values())
    return (1 - mass) / (mass * size)


def _sampling_of_masses(masses: Masses, bins: Bins, by_cell: Array) -> Array:
    cell_values = by_cell[0].T * (masses.size / masses.masses.sum())
    return masses.sums(lambda y: cell_values[:, bins.of(y)], len(cell_values))[1].covariance()


def curve_of_masses(masses: Masses) -> Curve:
    support = masses.support
    if not masses.has_spread:
        at = float(masses.values[masses.masses.argmax()])
        rest = {at: masses.masses.sum()} if masses.masses.sum() > 1e-9 else {}
        return point_masses(masses.spikes | rest)
    bins = make_bins(support)
    mass = masses.masses.sum()
    counts = masses.masses @ allocation(support, bins, masses.values) * (masses.size / mass)
    members = _fit(masses.distribution.fit, support, bins, counts[None], remainder=False)
    sampling = partial(_sampling_of_masses, masses, bins)
    variance = _mass_variance(masses.spikes, masses.size / mass)
    fitted = SampleCurve(members, bins, 0, masses.size, mass, support, sampling, variance)
    return fitted.curve(masses.spikes, masses.pooling)


class JointTable:
    """All samples of a one-way layout in one fit. Without `remainder`, the tilt is trusted."""

    def __init__(self, fit: Fit, support: Support, remainder: bool, design_effect: float) -> None:
        self.fit = fit
        self.support = support
        self.remainder = remainder
        self.design_effect = design_effect
        self.bins = make_bins(support)
        problem = fit.problem
        rows = fit.rows
        distinct, rank = problem.distinct[0]
        spikes = distinct.searchsorted(support.spikes)
        column = self.bins.of(distinct)
        column[spikes] = len(self.bins) + np.arange(len(spikes))
        self._width = len(self.bins) + len(spikes)
        self._cell = rows.sample * self._width + rows.at_atoms(column[rank])
        table = np.bincount(self._cell, rows.case_weight, problem.samples * self._width)
        self._spike_counts = table.reshape(-1, self._width)[:, len(self.bins) :]
        shape = (problem.samples, len(distinct))
        by_value = sparse.coo_array((rows.weights, (rows.sample, rows.at_atoms(rank))), shape)
        self._counts = (by_value @ allocation(support, self.bins, distinct)).toarray()

        # A sample with one value has no shape, unless it is one row that the tilt can speak for.
        y = rows.at_atoms(problem.values[0])
        smooth = np.flatnonzero(self._cell % self._width < len(self.bins))
        self._least = np.full(problem.samples, np.inf)
        most = np.full(problem.samples, -np.inf)
        np.minimum.at(self._least, rows.sample[smooth], y[smooth])
        np.maximum.at(most, rows.sample[smooth], y[smooth])
        lone = (np.bincount(rows.sample, rows.freq) == 1) & (not fit.solution.recession.size)
        self._has_curve = (most > self._least) | ((most == self._least) & (lone | support.discrete))

    @cached_property
    def members(self) -> list[Member]:
        counts = self._counts[self._has_curve] / self.design_effect
        return _fit(self.fit, self.support, self.bins, counts, self.remainder and len(counts) > 1)

    def _sampling(self, factor: float, by_cell: Array) -> Array:
        """The sandwich, from the table of units by cells."""
        rows = self.fit.rows
        padded = np.zeros((len(self._counts), self._width, by_cell.shape[2]))
        padded[self._has_curve, : len(self.bins)] = by_cell / self.design_effect
        values = padded.reshape(-1, by_cell.shape[2])
        if rows.cluster is None:
            squares = rows.squared_weights
            return factor * values.T * np.bincount(self._cell, squares, len(values)) @ values
        shape = (rows.cluster.max() + 1, len(values))
        sums = sparse.csr_array((rows.weights, (rows.cluster, self._cell)), shape) @ values
        return factor * sums.T @ sums

    def curve(self, sample: int, small_sample_factor: float) -> Curve:
        size = self.fit.problem.sizes[sample]
        shares = zip(self.support.spikes, self._spike_counts[sample] / size, strict=True)
        spikes = {float(at): float(share) for at, share in shares if share}
        mass = self._counts[sample].sum() / size
        if not self._has_curve[sample] or len(self.support.values) < 2:
            return point_masses(spikes | ({float(self._least[sample]): mass} if mass else {}))
        row = int(self._has_curve[:sample].sum())
        sampling = None if self.fit.exchangeable else partial(self._sampling, small_sample_factor)
        variance = _mass_variance(spikes, size / self.design_effect)
        count = mass * size / self.design_effect
        fitted = SampleCurve(
            self.members, self.bins, row, count, mass, self.support, sampling, variance
        )
        adaptive = f"adaptive (the remainder adds {fitted.remainder_degrees:.1f} df)"
        return fitted.curve(spikes, adaptive if self.remainder else "full")
