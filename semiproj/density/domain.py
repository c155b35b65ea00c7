"""What kind of response this is: discrete, rounded, spiked, bounded. Judged once, from all the samples."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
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
    stretches: tuple[tuple[float, float, float], ...] = ()  # the same locally: from, to and step
    heaping: float = 1.0  # how much more the counts of neighbouring values differ than chance explains

    def smooth_enough(self, functions: Callable[[Array], Array], count: int) -> int:
        """How many of these ever finer functions (points x count) have waves of four rounding steps or more."""
        for low, high, step in self.stretches:
            if high - low < 100 * step:
                signs = np.sign(functions(np.linspace(low, high, 128)))
                crossings = (signs[1:] * signs[:-1] < 0).sum(0)
                count = min(count, int(np.append(crossings - 1 > (high - low) / (2 * step), True).argmax()))
        return count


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
    narrow = high - low <= (30 if values[0] in (0, 1) else 12 if abs(values[0]) <= 10 else -1)
    return len(values) <= 11 or bool(narrow and (values == values.round()).all())


def _spikes(values: Array, counts: Array) -> list[int]:
    """Zero, or an extreme such as a detection limit, if it is repeated far more often than its neighbours."""
    found = []
    for index in {0, len(values) - 1, *np.flatnonzero(values == 0).tolist()}:
        neighbours = np.r_[counts[max(index - 5, 0) : index], counts[index + 1 : index + 6]].max()
        if counts[index] >= max(5, 0.005 * counts.sum(), 3 * neighbours + 3 * np.sqrt(neighbours) * (neighbours > 1)):
            found.append(index)
    return sorted(found)


def _rounding(values: Array, counts: Array) -> tuple[float, tuple[tuple[float, float, float], ...]]:
    """The rounding step overall, and in each fifth of the data. Heaping on round numbers counts as coarser rounding.

    The chance of a tie is the step times the integral of the squared density.
    """
    tied = counts * (counts - 1)
    if not tied.any() or len(values) < 3:
        return 0.0, ()
    reach, index = max(1, len(values) // 12), np.arange(len(values))
    start, stop = np.maximum(index - reach, 0), np.minimum(index + reach, len(values) - 1)
    middle = counts.cumsum() - counts / 2
    crowding = counts * (middle[stop] - middle[start]) / (values[stop] - values[start])
    cuts = np.unique(middle.searchsorted(np.linspace(0.005, 0.995, 6) * counts.sum()).clip(0, len(values) - 1))
    stretches = tuple(
        (values[a], values[b], tied[a : b + 1].sum() / crowding[a : b + 1].sum()) for a, b in pairwise(cuts)
    )
    return float(tied.sum() / crowding.sum()), stretches


def _heaping(counts: Array) -> float:
    """The square root of the overdispersion: heaps are noise for fine detail, but leave the coarse shape intact."""
    expected = 0.5 * (counts[:-2] + counts[1:-1] + counts[2:]).sum()
    return max(np.square(np.diff(counts, 2) / 2).sum() / max(expected, 1), 1.0) ** 0.5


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
    rounding = _rounding(rest, counts[~spiked])
    spikes_at = tuple(values[spiked].tolist())
    return Domain(
        low,
        high,
        float(rest[0]),
        float(rest[-1]),
        support is not None,
        None,
        spikes_at,
        *rounding,
        _heaping(counts[~spiked]),
    )
