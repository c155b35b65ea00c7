"""From the arguments of `density` and `mise` to their results: which masses, which method, which basis."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from ..bases import Basis
from ..exceptions import InputError, check_choice, check_count, listing
from ..likelihood.base import Target
from ..likelihood.fit import Fit
from .averaging import averaged, best_candidate
from .candidates import resolve
from .curves import Curve
from .density import Density
from .domain import Domain
from .evidence import Evidence, own_share
from .kernel import kernel_estimate
from .log_series import log_series
from .mise import MiseCurve
from .pieces import piecewise
from .series import MAX_K, RULES, Series


@dataclass(frozen=True)
class Subject:
    """One distribution of one response, and the names to show for them."""

    fit: Fit
    target: Target
    response: int
    domain: Domain
    label: str
    name: str

    @cached_property
    def _binned(self) -> Fit:
        return self.fit if self.domain.points is not None else self.fit.binned(self.domain.spikes)

    @property
    def has_own(self) -> bool:
        return self.target.sample is not None and self.fit.problem.sizes[self.target.sample] > 1

    def evidence(self, pooled: bool, exact: bool = False) -> Evidence:
        fit, sample = self.fit if exact else self._binned, self.target.sample
        if not pooled and sample is None:
            raise InputError("No observation has this row of the design, so it has no estimate of its own. Pool.")
        return Evidence(
            fit.law(self.target) if pooled or sample is None else fit.own(sample), self.response, self.domain
        )


def _is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def _basis(evidence: Evidence, basis: Any, k: int | None) -> tuple[Basis, int]:
    """The basis, and how many of its location and scale were fitted to this distribution."""
    if _is_auto(basis):
        chosen, placed, *_ = best_candidate(evidence.without_outliers(), k)
        return chosen, min(placed, 2)
    return resolve(evidence, basis, k), 2 * (isinstance(basis, str) and basis.lower() == "hermite")


def _truncated(basis: Basis, placed: int, k: int | str, evidence: Evidence) -> Curve:
    if isinstance(k, int):
        return Series.of(evidence, basis, k, placed).curve(np.ones(k, bool))
    series = Series.of(evidence, basis, None, placed)
    return series.curve(series.kept(k), f" (by the {'MISE curve' if k == 'auto' else f'{k} rule'})")


def _smoother(
    pooled: Evidence, basis: Any, k: int | str, method: str, bandwidth: str | float | None
) -> Callable[[Evidence], Curve]:
    if method != "projection" and not (_is_auto(basis) and _is_auto(k)):
        raise InputError(f"basis and k belong to method='projection'; leave them out for {method!r}.")
    if method != "kernel" and bandwidth is not None:
        raise InputError("bandwidth belongs to method='kernel'.")
    if method != "projection" and pooled.domain.points is not None:
        raise InputError(
            f"The response is discrete, and method={method!r} gives a continuous density. Use the default method "
            "for its probabilities, or pass support=(low, high) to smooth it anyway."
        )
    if method == "kernel":
        return partial(kernel_estimate, bandwidth="plug-in" if bandwidth is None else bandwidth)
    if _is_auto(basis) and _is_auto(k):
        return partial(piecewise, averaged if method == "projection" else log_series)
    return partial(_truncated, *_basis(pooled, basis, k if isinstance(k, int) else None), k)


def density(
    subject: Subject, basis: Any, k: Any, method: str, nonnegative: bool, pooling: str, bandwidth: str | float | None
) -> Density:
    check_choice("method", method, ("projection", "log-series", "kernel"))
    check_choice("pooling", pooling, ("auto", "full", "none", "adaptive"))
    if isinstance(k, str) and k not in RULES:
        raise InputError(f"k must be a whole number or one of {listing(RULES)}, not {k!r}.")
    exact = not isinstance(k, str)
    k = check_count("k", k, MAX_K) if exact else k
    pooled = subject.evidence(True)
    smoother = _smoother(pooled, basis, k, method, bandwidth)

    share = float(pooling == "none")
    if pooling == "adaptive" or (pooling == "auto" and not exact):
        share = own_share(pooled.law, subject.response)
        if share and subject.domain.points is None and not subject.evidence(False).has_spread:
            share = 0.0
    parts = []
    if share < 1:
        parts.append((1 - share, smoother(subject.evidence(True, True) if exact else pooled)))
    if share > 0:
        parts.append((share, smoother(subject.evidence(False, exact))))
    return Density(parts, 1 - share, nonnegative, subject.label, subject.name)


def mise(subject: Subject, basis: Any, k_max: int | None) -> MiseCurve:
    k_max = None if k_max is None else check_count("k_max", k_max, MAX_K)
    pooled = subject.evidence(True)
    chosen, placed = _basis(pooled, basis, None)
    if k_max and subject.domain.points is not None:
        k_max = min(k_max, len(subject.domain.points))
    series = Series.of(pooled, chosen, k_max, placed)
    classical = np.full(len(series.coef), np.nan)
    if subject.has_own and subject.fit.robust:
        classical = Series.of(subject.evidence(False), chosen, len(classical)).variance
    elif subject.has_own:  # the model's estimate of each function's variance in this sample
        squares = pooled.means(lambda y: chosen(y, len(classical)).T ** 2, len(classical))[0]
        classical = np.maximum(squares - series.coef**2, 0) / subject.fit.problem.sizes[subject.target.sample]
    return MiseCurve(series, classical, subject.label, subject.name, partial(mise, subject, k_max=k_max))
