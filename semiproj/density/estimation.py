"""From the arguments of `density` and `mise` to their results: which masses, method and basis."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from ..blocks import Array
from ..exceptions import InputError, check_choice, check_count, listing
from ..inference.adaptive import PenalisedPooling, Poolings
from ..inference.pooling import SmoothPooling
from ..likelihood.small_sample import Correction
from .counts import Counts
from .curves import Curve
from .density import Density
from .fitted_bases import AUTO_BASES, resolve
from .kernel import kernel_estimate
from .masses import Masses
from .mise import MiseCurve, error_table
from .projection import MAX_K, RULES, Series, default_length, longest, pilot_projection
from .relative import relative_curve
from .smoothing import Smoothing, own_curve, settled
from .support import Support


def _is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def _placement_parameters(basis: Any) -> int:
    """How many parameters of the basis are fitted: Hermite's location and scale."""
    if isinstance(basis, str) and basis.lower() == "hermite":
        return 2
    return 0


def _method(method: str | None, basis: Any, k: Any, bandwidth: Any, support: Support) -> str:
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
    """The densities of one response on one support. `rows` are those of the standardised design."""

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

    def _masses(self, rows: Array, pooling: str, support: Support, exact: bool = False) -> Masses:
        source = (self.poolings if exact else self._binned)[pooling]
        distribution = source.distribution(rows)
        return Masses(distribution, self.response, support, str(source), self._design_effect)

    @property
    def _series_support(self) -> Support:
        """On a set of points a series can follow a spike, so none is set apart."""
        return replace(self.support, spikes=()) if self.support.discrete else self.support

    def _correction(self, rows: Array) -> Correction:
        return self.fit.working_model.correction(np.append(1, rows.mean(0)))

    def _of_sample(self, rows: Array, pooling: str) -> Curve:
        """In a one-way layout, from the table of all samples."""
        fit = self.fit
        if pooling not in self._tables:
            counts = Counts.of_samples(fit, self.support, self._design_effect())
            self._tables[pooling] = settled(counts, self.support, pooling == "adaptive")
        factor = 1.0 if fit.exchangeable else self._correction(rows).factor
        return own_curve(
            self._tables[pooling], int(fit.problem.sample_at(rows)[0]), pooling, factor
        )

    def _of_masses(self, masses: Masses) -> Curve:
        if not masses.has_spread:
            return masses.as_points()
        return settled(Counts.of_masses(masses), self.support).curve(0, masses.pooling, 1.0)

    def _log_series(self, rows: Array, pooling: str) -> Curve:
        problem = self.fit.problem
        one_way = problem.saturated and self.fit.likelihood.log_linear and not problem.censored
        single = len(problem.values) == 1
        if one_way and single and len(rows) == 1 and pooling != "none":
            return self._of_sample(rows, pooling)
        masses = self._masses(rows, pooling, self.support)
        source = self._binned[pooling]
        if not (single and isinstance(source, SmoothPooling)):  # no smooth ratio is fitted
            return self._of_masses(masses)
        if pooling not in self._pooled:
            pooled = self._masses(problem.design, pooling, self.support)
            self._pooled[pooling] = pooled, self._of_masses(pooled)
        by_rank = isinstance(source, PenalisedPooling) and not problem.saturated
        return relative_curve(masses, *self._pooled[pooling], source.bins.node_of, by_rank)

    def _pilot(self, rows: Array) -> Curve:
        """The default density, with its spikes in the curve if the response is discrete."""
        curve = self._log_series(rows, "adaptive")
        if not self.support.discrete:
            return curve
        return replace(curve, function=self._density(curve, rows, ""))

    def _mise(
        self, rows: Array, label: str, k_max: int | None, pooling: str, basis: Any
    ) -> MiseCurve:
        if _is_auto(basis):
            curves = [self._mise(rows, label, k_max, pooling, name) for name in AUTO_BASES]
            return min(curves, key=lambda curve: curve.table.mise.min())
        masses = self._masses(rows, pooling, self._series_support)
        masses.require_spread()
        placed = _placement_parameters(basis)
        basis = resolve(masses, basis, k_max)
        own = None
        if pooling == "full" and self.poolings.has_own(rows):
            own = self._masses(rows, "none", self._series_support)
        pilot = self._pilot(rows)
        most = longest(masses, basis)
        length = default_length(masses, basis) if k_max is None else k_max
        if self.support.discrete:
            length = min(length, most)
        while True:
            series = Series.of(masses, basis, length, placed)
            table = error_table(series, own, pilot)
            errors = np.nan_to_num(table[["mise", "mise_classical"]].to_numpy())
            best = errors.argmin(0).max() + 1
            # A minimum near the end of the table may not be the last, so the series is lengthened.
            if k_max is not None or best < 0.8 * length or length >= most:
                of_basis = partial(self._mise, rows, label, k_max, pooling)
                return MiseCurve(series, table, f"{self.name} for {label}", of_basis)
            length = min(2 * length, most)

    def mise(self, rows: Array, label: str, basis: Any, k_max: int | None) -> MiseCurve:
        k_max = None if k_max is None else check_count("k_max", k_max, MAX_K)
        return self._mise(rows, label, k_max, "full", basis)

    def _papers_projection(self, rows: Array, pooling: str, basis: Any, k: int) -> Curve:
        if _is_auto(basis):
            curves = {name: self._mise(rows, "", k, pooling, name) for name in AUTO_BASES}
            basis = min(curves, key=lambda name: curves[name].table.mise.iloc[-1])
        support = self._series_support.for_projection()
        placed = _placement_parameters(basis)
        basis = resolve(self._masses(rows, "full", support), basis, k)
        masses = self._masses(rows, pooling, support, exact=True)
        return Series.of(masses, basis, k, placed).curve(np.ones(k, bool))

    def _projection(self, rows: Array, pooling: str, basis: Any, k: Any) -> Curve:
        if not isinstance(k, str):
            return self._papers_projection(rows, pooling, basis, check_count("k", k, MAX_K))
        if k not in RULES:
            raise InputError(f"k must be a whole number or one of {listing(RULES)}, not {k!r}.")
        if _is_auto(basis) and _is_auto(k):
            pilot = self._log_series(rows, pooling)
            spikes = np.array(list(pilot.spikes))
            inside_bins = not np.isin(spikes, self.support.spikes).all()
            masses = self._masses(rows, pooling, self.support.with_spikes(spikes), inside_bins)
            if not pilot.components or not masses.has_spread:  # it has point masses only
                return pilot
            return replace(pilot_projection(masses, pilot), spikes=pilot.spikes, size=pilot.size)
        curve = self._mise(rows, "", None, pooling, basis)
        if _is_auto(k):
            return curve._series.curve(np.ones(curve.k, bool), " (by the MISE curve)")
        return curve._series.curve(curve._series.kept(k), f" (by the {k} rule)")

    def _density(self, curve: Curve, rows: Array, label: str, nonnegative: bool = True) -> Density:
        df = np.inf if self.fit.clusters is None else self._correction(rows).df
        values = self.fit.problem.values[self.response]
        ends = zip(values[[0, -1]], "<>", self.fit.problem.open_ends, strict=True)
        regions = {float(at): sign for at, sign, is_open in ends if is_open}
        support = self.support
        if curve.discrete and not support.discrete:
            support = replace(support, points=np.union1d(support.values, support.spikes))
        return Density(curve, support, nonnegative, df, label, self.name, self.categories, regions)

    def density(
        self,
        rows: Array,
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
            curve = self._log_series(rows, pooling)
        elif method == "projection":
            curve = self._projection(rows, pooling, basis, k)
        else:
            masses = self._masses(rows, pooling, self.support)
            curve = kernel_estimate(masses, "plug-in" if bandwidth is None else bandwidth)
        return self._density(curve, rows, label, nonnegative)
