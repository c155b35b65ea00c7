"""The log-series of a fit: its table, each sample's curve, and the curve's band.

In the paper's one-way layout the table holds every sample's own counts. Any other distribution,
such as one at a covariate's value or under censoring, makes a table of one row from its masses.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy import interpolate, sparse

from ..blocks import Array
from ..likelihood.fit import Fit
from .bins import Bins, allocation, make_bins
from .curves import Curve, point_masses
from .log_series import Candidate, LogSeries, fit_log_series
from .masses import Masses
from .support import Support

REFINEMENT = 4  # nodes of the curve in each bin
# From how each cell of the table moves some quantities (samples x bins x quantities), to their
# covariance from sampling; None where the counts are plain multinomial ones.
Sampling = Callable[[Array], Array] | None


def _no_terms(y: Array) -> Array:
    return np.zeros((0, len(y)))


def _transposed(function: Callable[[Array], Array], y: Array) -> Array:
    return function(y).T


def _tilt_terms(fit: Fit, support: Support) -> Callable[[Array], Array]:
    """h at any response, interpolated from the atoms, so that the user's code is not needed."""
    problem = fit.problem
    if len(problem.values) > 1 or len(problem.terms) == 1 or len(support.values) < 2:
        return _no_terms
    distinct, rank = problem.distinct[0]
    atom = np.empty(len(distinct), int)
    atom[rank] = np.arange(len(rank))
    last = len(support.values) - 1
    positions = np.r_[
        np.linspace(0, last, 400), np.geomspace(1, last, 30), last - np.geomspace(1, last, 30)
    ]
    knots = support.values[np.unique(positions.round().astype(int))]
    terms = problem.terms[1:, atom[distinct.searchsorted(knots)]]
    # Orthonormal over the bulk of the data, so that one prior variance suits them all.
    bulk = interpolate.make_interp_spline(knots, terms.T, k=1)(
        support.quantile(np.linspace(0.01, 0.99, 99))
    )
    _, lengths, directions = np.linalg.svd(bulk - bulk.mean(0), full_matrices=False)
    varying = lengths > 1e-8 * lengths[0]
    terms = (
        (terms.T - bulk.mean(0)) @ directions[varying].T * (np.sqrt(len(bulk)) / lengths[varying])
    )
    return partial(_transposed, interpolate.make_interp_spline(knots, terms, k=1))


def _fit(fit: Fit, support: Support, bins: Bins, counts: Array, remainder: bool) -> LogSeries:
    bounds = (bins.edges[0], np.inf) if support.discrete else (support.low, support.high)
    return fit_log_series(
        bins, counts, _tilt_terms(fit, support), bounds, remainder, support.discrete
    )


@dataclass(frozen=True, eq=False)
class SampleCurve:
    """One row of a fitted table, as a density of total `mass`."""

    series: LogSeries
    row: int
    mass: float
    support: Support
    sampling: Sampling
    mass_variance: float  # of log(mass), where spikes take the rest

    @cached_property
    def nodes(self) -> Array:
        if self.support.points is not None:
            return self.support.points
        edges = self.series.bins.edges
        start = min(candidate.shape.start for _, candidate in self.series.members)
        stop = max(candidate.shape.stop for _, candidate in self.series.members)
        positions = np.arange(REFINEMENT * start, REFINEMENT * stop + 1) / REFINEMENT
        return np.interp(positions, np.arange(len(edges)), edges)

    def _inside(self, candidate: Candidate, y: Array) -> tuple[Array, Array]:
        """Whether y is within the candidate's edges; and y, held within the outer bins' centres."""
        bins = self.series.bins
        shape = candidate.shape
        inside = (y >= bins.edges[shape.start]) & (y <= bins.edges[shape.stop])
        if self.support.discrete:
            inside &= ~np.isin(y, self.support.spikes)
        return inside, y.clip(bins.centres[shape.start], bins.centres[shape.stop - 1])

    def _log_heights(self, candidate: Candidate, y: Array) -> Array:
        inside, held = self._inside(candidate, y)
        return np.where(inside, candidate.log_density(self.row, held), -np.inf)

    @cached_property
    def _log_totals(self) -> list[float]:
        nodes = self.nodes
        at = nodes if self.support.discrete else (nodes[1:] + nodes[:-1]) / 2
        log_widths = 0 if self.support.discrete else np.log(np.diff(nodes) + 1e-300)
        logs = (self._log_heights(c, at) + log_widths for _, c in self.series.members)
        return [np.logaddexp.reduce(each) - np.log(self.mass) for each in logs]

    def _heights(self, y: Array) -> Array:
        """Candidates x points. They stay above zero within their edges."""
        pairs = zip(self.series.members, self._log_totals, strict=True)
        logs = np.array([self._log_heights(c, y) - total for (_, c), total in pairs])
        return np.where(logs > -np.inf, np.exp(np.maximum(logs, -600)), 0)

    @property
    def _weights(self) -> Array:
        return np.array([weight for weight, _ in self.series.members])

    def __call__(self, y: Array) -> Array:
        return self._weights @ self._heights(y)

    def _log_covariance(self, candidate: Candidate, y: Array) -> Array:
        """The posterior's, which allows for the bias of smoothing as the prior expects it."""
        bins = self.series.bins
        probabilities = candidate.probabilities
        _, common, own = candidate.shape.terms(bins.centres[candidate.used])
        _, common_at, own_at = candidate.shape.terms(self._inside(candidate, y)[1])
        gradient = np.zeros((len(candidate.coef), len(y)))
        gradient[: len(common)] = common_at - (common @ probabilities[self.row])[:, None]
        own_part = gradient[len(common) :].reshape(len(probabilities), len(own), len(y))
        own_part[self.row] = own_at - (own @ probabilities[self.row])[:, None]
        response = candidate.curvature.solve(gradient)
        if self.sampling is None:
            return gradient.T @ response
        moves = common.T @ response[: len(common)] + own.T @ response[len(common) :].reshape(
            own_part.shape
        )
        by_cell = np.zeros((len(probabilities), len(bins), len(y)))
        by_cell[:, candidate.used] = moves - probabilities[:, None] @ moves
        return self.sampling(by_cell) + response.T * candidate.precision @ response

    def covariance(self, y: Array, diagonal: bool) -> Array:
        heights = self._heights(y)
        mean = self._weights @ heights
        total = self.mass_variance * np.outer(mean, mean)
        for (weight, candidate), own in zip(self.series.members, heights, strict=True):
            total += weight * np.outer(own, own) * self._log_covariance(candidate, y)
            total += weight * np.outer(own - mean, own - mean)
        return total.diagonal() if diagonal else total

    def curve(self, spikes: dict[float, float], pooling: float) -> Curve:
        bins = self.series.bins
        components = []
        for weight, candidate in self.series.members:
            shape = candidate.shape
            edges = {"lower": shape.start > 0, "upper": shape.stop < len(bins)}
            named = " and ".join(name for name, cut in edges.items() if cut) or "none"
            components.append({"scale": shape.scale.name, "edges": named, "weight": weight})
        description = "log-series, led by the {scale} scale (weight {weight:.2f})".format(
            **components[0]
        )
        return Curve(
            self, self.covariance, self.nodes, spikes, description, pooling, components=components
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
    series = _fit(masses.distribution.fit, support, bins, counts[None], remainder=False)
    sampling = partial(_sampling_of_masses, masses, bins)
    variance = _mass_variance(masses.spikes, masses.size / mass)
    return SampleCurve(series, 0, mass, support, sampling, variance).curve(
        masses.spikes, masses.pooling
    )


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
    def series(self) -> LogSeries:
        counts = self._counts[self._has_curve] / self.design_effect
        return _fit(self.fit, self.support, self.bins, counts, self.remainder and len(counts) > 1)

    def _sampling(self, factor: float, by_cell: Array) -> Array:
        """The sandwich, from the table of units by cells."""
        rows = self.fit.rows
        values = np.zeros((len(self._counts), self._width, by_cell.shape[2]))
        values[self._has_curve, : len(self.bins)] = by_cell / self.design_effect
        values = values.reshape(-1, by_cell.shape[2])
        if rows.cluster is None:
            squares = rows.weights * (1 if rows.weight is None else rows.weight)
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
        fitted = SampleCurve(self.series, row, mass, self.support, sampling, variance)
        return fitted.curve(spikes, self.series.tilt_weight(row))
