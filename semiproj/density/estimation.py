"""From the arguments of `density` and `mise` to their results: which masses, method and basis."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from ..blocks import Array, progress
from ..exceptions import InputError, check_choice, check_count, listing
from ..inference.distributions.adaptive import PenalisedPooling, Poolings
from ..inference.distributions.mixture import Mixture
from ..inference.distributions.pooling import NodePooling, SitePooling, SmoothPooling
from ..inference.estimates.rows import RowTable
from ..likelihood.problem.small_sample import Correction
from .brackets import bracket_curve
from .counts import Counts
from .curves import Curve, cut_at
from .density import Density
from .fitted_bases import AUTO_BASES, resolve
from .kernel import kernel_estimate
from .masses import Masses
from .mise import MiseCurve, error_table
from .projection import MAX_K, RULES, Series, default_length, longest, pilot_projection
from .relative import RelativeCurve, relative_curve
from .rows import RowDensities
from .smoothing import Smoothing, own_curve, settled
from .support import Support

NEAR_THE_END = 0.8  # of a MISE table. A minimum beyond may not be the last, so the series grows


def _is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def _is_average(mixture: Mixture) -> bool:
    """Whether it has own rows, and those are not just one sample."""
    return mixture.own is not None and not mixture.own.is_sample


def _is_by_rank(source: SmoothPooling) -> bool:
    """Whether its ratios are smooth in the pooled rank, and not in the response."""
    return isinstance(source, PenalisedPooling | SitePooling) and not source.fit.problem.saturated


def _probabilities(rows: RowTable, y: Array) -> Array:
    """Of exactly y, however the rows spread their ties."""
    steps = RowTable(rows.source, rows.distinct, rows.place, rows.response, "step")
    return steps.cdf(y) - steps.cdf(np.nextafter(y, -np.inf))


def _placement_parameters(basis: Any) -> int:
    """How many parameters of the basis are fitted: Hermite's location and scale."""
    if isinstance(basis, str) and basis.lower() == "hermite":
        return 2
    return 0


def _method(method: str | None, basis: Any, k: Any, bandwidth: Any, support: Support) -> str:
    """The one that the arguments ask for, if they agree with one another and with the response."""
    check_choice("method", method, (None, "projection", "log-series", "kernel"))
    names_a_series = not (_is_auto(basis) and _is_auto(k))
    method = method or ("projection" if names_a_series else "log-series")
    if method != "projection" and names_a_series:
        raise InputError(
            f"basis and k belong to method='projection'; leave them out for {method!r}."
        )
    if method != "kernel" and bandwidth is not None:
        raise InputError("bandwidth belongs to method='kernel'.")
    if method == "kernel" and support.discrete:
        raise InputError(
            "The response is discrete, and method='kernel' gives a continuous density. Use the "
            "default method for its probabilities, or pass support=(low, high) to smooth it anyway."
        )
    return method


class Densities:
    """The densities of one response on one support."""

    def __init__(
        self, poolings: Poolings, response: int, support: Support, name: str, categories: list[Any]
    ) -> None:
        self.poolings = poolings
        self.fit = poolings.fit
        self.response = response
        self.support = support
        self.name = name
        self.categories = categories
        self._tables: dict[str, Smoothing] = {}
        self._pooled: dict[str, tuple[Masses, Curve]] = {}

    @cached_property
    def _binned(self) -> Poolings:
        """On demand, since the joint table of a one-way layout has bins of its own."""
        binned = self.fit if self.support.discrete else self.fit.binned(self.support.spikes)
        return self.poolings if binned is self.fit else Poolings(binned, self.poolings.tilt)

    def _design_effect(self) -> float:
        return self.poolings.design_effect

    def _masses(
        self, mixture: Mixture, pooling: str, support: Support, exact: bool = False
    ) -> Masses:
        """An average is corrected by its own rows. A sample's are smoothed by the model alone."""
        poolings = self.poolings if exact else self._binned
        mixture = mixture if _is_average(mixture) else replace(mixture, own=None)
        distribution = poolings.distribution(pooling, mixture)
        name = str(poolings[pooling])
        return Masses(distribution, self.response, support, name, self._design_effect)

    @property
    def _series_support(self) -> Support:
        """On a set of points a series can follow a spike, so none is set apart."""
        return replace(self.support, spikes=()) if self.support.discrete else self.support

    def _correction(self, mixture: Mixture) -> Correction:
        return self.fit.working_model.correction(
            np.append(1, mixture.shares @ self.fit.problem.fixed(mixture.rows))
        )

    def _of_sample(self, mixture: Mixture, pooling: str) -> Curve:
        """In a one-way layout, from the table of all samples."""
        fit = self.fit
        if pooling not in self._tables:
            counts = Counts.of_samples(fit, self.support, self._design_effect())
            self._tables[pooling] = settled(counts, self.support, pooling == "adaptive")
        factor = 1.0 if fit.exchangeable else self._correction(mixture).factor
        return own_curve(
            self._tables[pooling], int(fit.problem.sample_at(mixture.rows)[0]), pooling, factor
        )

    def _of_masses(self, masses: Masses) -> Curve:
        if not masses.has_spread:
            return masses.as_points()
        # A standardised level's few rows cannot show where the response ends, but all the rows do.
        own = masses.distribution.mixture.own
        support = replace(masses.support, has_edges=own is not None and own.covariates is not None)
        return settled(Counts.of_masses(masses), support).curve(0, masses.pooling, 1.0)

    def _of_level(self, masses: Masses) -> Curve:
        """A standardised level. Its point masses are the pooled data's, so that levels compare."""
        pooled = self._pooled_curve("adaptive")[1]
        if pooled.discrete:
            return replace(masses.as_points(), discrete=True)
        spikes = np.array(list(pooled.spikes))
        return self._of_masses(replace(masses, support=self.support.with_spikes(spikes)))

    def _log_series(self, mixture: Mixture, pooling: str) -> Curve:
        """The default curve: from the joint table, from these masses alone, or by a ratio."""
        problem = self.fit.problem
        one_way = self.fit.likelihood.is_multinomial
        single = len(problem.values) == 1
        is_corrected = _is_average(mixture) and pooling != "full"
        if one_way and single and len(mixture) == 1 and pooling != "none" and not is_corrected:
            return self._of_sample(mixture, pooling)
        masses = self._masses(mixture, pooling, self.support)
        known = problem.intervals
        if known is not None and known.bracketed and not self.support.discrete:
            return bracket_curve(masses, known)
        if (jumps := masses.jumps()).size:
            return self._of_masses(replace(masses, support=self.support.with_spikes(jumps)))
        source = self._binned[pooling]
        # A censored sample's ratio follows the ranks of few events, and so would be ragged.
        is_ragged = problem.censored and problem.saturated and pooling == "adaptive"
        if is_corrected and mixture.own is not None and mixture.own.covariates is not None:
            return self._of_level(masses)
        if is_corrected or is_ragged or not single or not isinstance(source, SmoothPooling):
            return self._of_masses(masses)
        pooled, smooth = self._pooled_curve(pooling)
        return relative_curve(masses, pooled, smooth, source.bins.node_of, _is_by_rank(source))

    def _pooled_curve(self, pooling: str) -> tuple[Masses, Curve]:
        if pooling not in self._pooled:
            pooled = self._masses(Mixture.of_data(self.fit.problem), pooling, self.support)
            self._pooled[pooling] = pooled, self._of_masses(pooled)
        return self._pooled[pooling]

    def of_rows(self, pooling: str, rows: RowTable) -> Callable[[Array], Array]:
        """From points x rows to each row's default density there, or its probability."""
        problem, source = self.fit.problem, rows.source
        if self.support.discrete and problem.intervals is None:
            return partial(_probabilities, rows)
        is_relative = len(problem.values) == 1 and problem.intervals is None
        if not (is_relative and isinstance(source, NodePooling)) or problem.saturated:
            return partial(self._of_each_row, pooling, rows)
        smooth = self._pooled_curve(pooling)[1]
        if smooth.discrete or not smooth.components:  # it proved to have point masses only
            return partial(_probabilities, rows)
        support = replace(self.support, spikes=tuple(smooth.spikes))
        pooled = self._masses(Mixture.of_data(problem), pooling, support, exact=True)
        curve = RelativeCurve(pooled, pooled, smooth, source.bins.node_of, _is_by_rank(source))
        return RowDensities(rows, curve)

    def _of_each_row(self, pooling: str, rows: RowTable, y: Array) -> Array:
        """Where a sample's density is no ratio to the pooled one, each has its own."""
        heights = np.full(y.shape, np.nan)
        for place, row in enumerate(progress(rows.distinct, "row")):
            density = self.density(Mixture.at(row), "", "auto", "auto", None, True, pooling, None)
            heights[:, rows.place == place] = density.pdf(y[:, rows.place == place])
        return heights

    def _pilot(self, mixture: Mixture) -> Curve:
        """The default density, with its spikes in the curve if the response is discrete."""
        curve = self._log_series(mixture, "adaptive")
        if not self.support.discrete:
            return curve
        return replace(curve, function=self._density(curve, mixture, "", True, "adaptive"))

    def _mise(
        self, mixture: Mixture, label: str, k_max: int | None, pooling: str, basis: Any
    ) -> MiseCurve:
        """The error of each truncation, on this basis or on the best of the usual ones."""
        if _is_auto(basis):
            curves = [self._mise(mixture, label, k_max, pooling, name) for name in AUTO_BASES]
            return min(curves, key=lambda curve: curve.table.mise.min())
        masses = self._masses(mixture, pooling, self._series_support)
        masses.require_spread()
        placed = _placement_parameters(basis)
        basis = resolve(masses, basis, k_max)
        own = None
        if pooling == "full" and self.poolings.has_own(mixture):
            own = self._masses(mixture, "none", self._series_support)
        pilot = self._pilot(mixture)
        most = longest(masses, basis)
        length = default_length(masses, basis) if k_max is None else k_max
        if self.support.discrete:
            length = min(length, most)
        while True:
            series = Series.of(masses, basis, length, placed)
            table = error_table(series, own, pilot)
            errors = np.nan_to_num(table[["mise", "mise_classical"]].to_numpy())
            best = errors.argmin(0).max() + 1
            if k_max is not None or best < NEAR_THE_END * length or length >= most:
                of_basis = partial(self._mise, mixture, label, k_max, pooling)
                return MiseCurve(series, table, f"{self.name} for {label}", of_basis)
            length = min(2 * length, most)

    def mise(self, mixture: Mixture, label: str, basis: Any, k_max: int | None) -> MiseCurve:
        k_max = None if k_max is None else check_count("k_max", k_max, MAX_K)
        return self._mise(mixture, label, k_max, "full", basis)

    def _papers_projection(self, mixture: Mixture, pooling: str, basis: Any, k: int) -> Curve:
        if _is_auto(basis):
            curves = {name: self._mise(mixture, "", k, pooling, name) for name in AUTO_BASES}
            basis = min(curves, key=lambda name: curves[name].table.mise.iloc[-1])
        support = self._series_support.for_projection()
        placed = _placement_parameters(basis)
        basis = resolve(self._masses(mixture, "full", support), basis, k)
        masses = self._masses(mixture, pooling, support, exact=True)
        return Series.of(masses, basis, k, placed).curve(np.ones(k, bool))

    def _projection(self, mixture: Mixture, pooling: str, basis: Any, k: Any) -> Curve:
        """With k terms, or with those that a rule keeps."""
        if not isinstance(k, str):
            return self._papers_projection(mixture, pooling, basis, check_count("k", k, MAX_K))
        if k not in RULES:
            raise InputError(f"k must be a whole number or one of {listing(RULES)}, not {k!r}.")
        if _is_auto(basis) and _is_auto(k):
            pilot = self._log_series(mixture, pooling)
            spikes = np.array(list(pilot.spikes))
            inside_bins = not np.isin(spikes, self.support.spikes).all()
            masses = self._masses(mixture, pooling, self.support.with_spikes(spikes), inside_bins)
            if not pilot.components or not masses.has_spread:  # it has point masses only
                return pilot
            return replace(pilot_projection(masses, pilot), spikes=pilot.spikes, size=pilot.size)
        curve = self._mise(mixture, "", None, pooling, basis)
        if _is_auto(k):
            return curve._series.curve(np.ones(curve.k, bool), " (by the MISE curve)")
        return curve._series.curve(curve._series.kept(k), f" (by the {k} rule)")

    def _density(
        self, curve: Curve, mixture: Mixture, label: str, nonnegative: bool, pooling: str
    ) -> Density:
        """The curve as a distribution, with any mass beyond a censoring limit set apart."""
        df = np.inf if self.fit.sampling.is_independent else self._correction(mixture).df
        support = self.support
        if curve.discrete and not support.discrete:
            support = replace(support, points=np.union1d(support.values, support.spikes))
        limits = -np.inf, np.inf
        if self.fit.problem.censored:
            distribution = self.poolings.distribution(pooling, mixture)
            low, high = limits = distribution.limits
            y = self.fit.problem.values[0]
            curve = cut_at(curve, limits, np.array([y < low, y > high]) @ distribution.masses)
            if support.points is not None:
                inside = support.points[(support.points >= low) & (support.points <= high)]
                support = replace(support, points=np.union1d(inside, list(curve.spikes)))
        return Density(curve, support, nonnegative, df, label, self.name, self.categories, limits)

    def density(
        self,
        mixture: Mixture,
        label: str,
        basis: Any,
        k: Any,
        method: str | None,
        nonnegative: bool,
        pooling: str,
        bandwidth: str | float | None,
    ) -> Density:
        method = _method(method, basis, k, bandwidth, self.support)
        check_choice("pooling", pooling, ("auto", "full", "none", "adaptive"))
        if pooling == "auto":
            pooling = "adaptive" if isinstance(k, str) else "full"
        if method == "log-series":
            curve = self._log_series(mixture, pooling)
        elif method == "projection":
            curve = self._projection(mixture, pooling, basis, k)
        else:
            masses = self._masses(mixture, pooling, self.support)
            curve = kernel_estimate(masses, "plug-in" if bandwidth is None else bandwidth)
        return self._density(curve, mixture, label, nonnegative, pooling)
