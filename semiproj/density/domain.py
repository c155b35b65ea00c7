"""What kind of response this is: discrete, rounded, spiked, bounded. Judged once, from all the samples."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..columns import some_rows
from ..exceptions import InputError
from ..likelihood.fit import Fit
from ..likelihood.problem import Array

MAX_POINTS = 2000
SUPPORT_FORMS = (
    "support must be a tuple (low, high) with low < high, a set or array of a discrete law's points, or 'discrete'"
)


@dataclass(frozen=True)
class Domain:
    low: float  # no mass lies outside these two
    high: float
    first: float  # the data's own extremes
    last: float
    given: bool = False
    points: Array | None = None  # of a discrete law
    spikes: tuple[float, ...] = ()
    resolution: float = 0.0  # the step to which the values are rounded


def _lattice(values: Array) -> Array:
    """Every whole number in the range, if the values are whole; otherwise just the values."""
    if (values == values.round()).all() and np.ptp(values) < 2**53:
        step = np.gcd.reduce(np.diff(values).astype(np.int64))
        if np.ptp(values) / step < min(MAX_POINTS, 20 * len(values)):
            return np.arange(values[0], values[-1] + step / 2, step)
    if len(values) > MAX_POINTS:
        raise InputError(
            f"A discrete law may have {MAX_POINTS:,} points, not {len(values):,}. Give support=(low, high)."
        )
    return values


def _is_discrete(values: Array, counts: Array) -> bool:
    """A handful of repeated values, or counts: whole numbers that start near zero, with a narrow middle half."""
    if 2 * len(values) > counts.sum() or len(values) > MAX_POINTS:
        return False
    low, high = np.quantile(values, [0.25, 0.75], weights=counts, method="inverted_cdf")
    return len(values) <= 11 or bool((values == values.round()).all() and abs(values[0]) <= 10 and high - low <= 12)


def _spikes(values: Array, counts: Array) -> list[int]:
    """Zero, or an extreme such as a detection limit, if it is repeated far more often than its neighbours."""
    found = []
    for index in {0, len(values) - 1, *np.flatnonzero(values == 0).tolist()}:
        neighbours = np.r_[counts[max(index - 5, 0) : index], counts[index + 1 : index + 6]].max()
        if counts[index] >= max(5, 0.005 * counts.sum(), 3 * neighbours + 3 * np.sqrt(neighbours) * (neighbours > 1)):
            found.append(index)
    return sorted(found)


def _resolution(values: Array, counts: Array) -> float:
    """The rounding step, averaged over the observations. Heaping on round numbers counts as coarser rounding.

    The chance of a tie is the step times the integral of the squared density.
    """
    tied = counts @ (counts - 1)
    if not tied or len(values) < 3:
        return 0.0
    reach = max(1, len(values) // 12)
    index = np.arange(len(values))
    start, stop = np.maximum(index - reach, 0), np.minimum(index + reach, len(values) - 1)
    middle = counts.cumsum() - counts / 2
    return float(tied / (counts @ ((middle[stop] - middle[start]) / (values[stop] - values[start]))))


def _given(support: Any, values: Array, counts: Array) -> tuple[float, float, Array | None]:
    try:
        numbers = np.array(sorted(support) if isinstance(support, set | frozenset) else support, float)
    except (TypeError, ValueError):
        numbers = np.zeros(())
    interval = numbers.shape == (2,) and not isinstance(support, set | frozenset | range)
    if numbers.ndim != 1 or not (numbers[0] < numbers[1] if interval else numbers.size and np.isfinite(numbers).all()):
        raise InputError(f"{SUPPORT_FORMS}, not {support!r}.")
    outside = (values < numbers[0]) | (values > numbers[1]) if interval else ~np.isin(values, numbers)
    if outside.any():
        rows = np.repeat(values[outside], counts[outside].astype(int))
        raise InputError(
            f"The response lies outside the support in {some_rows(np.ones(len(rows), bool), rows)}. The estimate "
            f"uses all samples, so widen the support to cover {values[0]:g} to {values[-1]:g}."
        )
    if not interval and len(numbers) > MAX_POINTS:
        raise InputError(f"A discrete law may have {MAX_POINTS:,} points, not {len(numbers):,}.")
    return float(numbers.min()), float(numbers.max()), None if interval else np.unique(numbers)


def judge(fit: Fit, response: int, support: Any, zero_apart: bool) -> Domain:
    """`zero_apart` says that the tilt treats zero as a point mass."""
    y = fit.problem.values[response][fit.rows.atom]
    if fit.rows.freq is None:
        values, counts = np.unique(y, return_counts=True)
    else:
        values, inverse = np.unique(y, return_inverse=True)
        counts = np.bincount(inverse, fit.rows.freq)
    counts, first, last = counts.astype(float), float(values[0]), float(values[-1])
    if isinstance(support, str) and support != "discrete":
        raise InputError(f"{SUPPORT_FORMS}, not {support!r}.")
    if isinstance(support, str) or (support is None and _is_discrete(values, counts)):
        return Domain(first, last, first, last, points=_lattice(values))
    if support is None:
        low = 0.0 if first >= 0 else -np.inf
        high = 0.0 if last <= 0 else 1.0 if first >= 0 and 0.5 < last <= 1 else np.inf
        spikes = _spikes(values, counts)
    else:
        (low, high, points), spikes = _given(support, values, counts), []
        if points is not None:
            return Domain(low, high, first, last, True, points)
    spiked = np.isin(np.arange(len(values)), spikes) | ((values == 0) & zero_apart)
    rest = values[~spiked]
    if len(rest) < 2:
        return Domain(first, last, first, last, points=values)
    if support is None:  # values pile up where they are censored, so none lies beyond
        low, high = first if spiked[0] else low, last if spiked[-1] else high
    resolution = _resolution(rest, counts[~spiked])
    spikes_at = tuple(values[spiked].tolist())
    return Domain(low, high, float(rest[0]), float(rest[-1]), support is not None, None, spikes_at, resolution)
