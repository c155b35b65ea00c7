"""The kind of response: discrete, rounded, spiked or bounded. It is the same for all samples."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import ndimage, special

from ..blocks import Array
from ..data.columns import some_rows
from ..exceptions import InputError
from ..likelihood.problem.problem import Problem, mid_shares

MAX_POINTS = 2000  # of a discrete distribution, each of which is a bin of its own
NEARBY = 5  # values beside an end of the data, which show what is usual there
COMMON = 10  # rows at each of two values, between which an empty one is then no accident
FORMS = (
    "support must be a tuple (low, high) with low < high, a set or array of the possible "
    "points, or 'discrete'"
)
PERCENTILES = np.linspace(0.01, 0.99, 99)
ONE_DEVIATION = (0.16, 0.5, 0.84)  # the levels of a normal law's mean, and one deviation from it
# A response is discrete with so few values, as a scale from 0 to 10 has; or in whole steps of
# which so few span its middle half. With more, a curve fits as well and is easier to read.
FEW_VALUES, FEW_STEPS = 11, 12
SPARSEST_LATTICE = 20  # possible points for each that is observed
LEAST_SPIKE, LEAST_SPIKE_SHARE = 5, 0.005  # of the rows. A smaller tie may be chance, or unseen
TIE_NEIGHBOURS, TIE_WINDOWS = 10, 6  # a tie is judged by so many values, or by one part in so many
ROUNDING_WINDOWS = 12  # the same for the density that the step of rounding is judged by
ZEROS_LEVEL = 0.01  # of the test that rounding explains the zeros
LOG_SKEW = 20  # the 98% point over the median, from which only a log scale suits the values
# Two rows, or half a percent of many, are outliers. More are a mode, and so is a fifth of few.
OUTLYING_ROWS, OUTLYING_SHARES = 2.5, (0.005, 0.2)
OUTLYING_GAP, OUTLYING_RATIO = 5, 4  # over the spread of the rest; and across it, if positive


@dataclass(frozen=True)
class Support:
    low: float  # no mass lies outside these two
    high: float
    values: Array  # the distinct values that are no spikes
    counts: Array
    given: bool = False  # by the user
    points: Array | None = None  # of a discrete distribution
    spikes: tuple[float, ...] = ()  # point masses beside the curve
    end_spikes: tuple[float, ...] = ()  # those that the paper's projection sets apart
    step: float = 0.0  # to which the values are rounded
    regions: tuple[float, ...] = ()  # the spikes that stand for all beyond a censoring limit
    has_edges: bool = False  # whether the density must fall off within a few spacings of the data

    @property
    def discrete(self) -> bool:
        return self.points is not None

    @property
    def is_measured(self) -> bool:
        """Whether ties within its range come from rounding alone, and not from counts or spikes."""
        return not (self.discrete or any(self.values[0] < y < self.values[-1] for y in self.spikes))

    @property
    def has_curve(self) -> bool:
        """Whether two or more values are left beside the spikes."""
        return bool(np.isin(self.values, self.spikes, invert=True).sum() > 1)

    @property
    def coarse_step(self) -> float:
        """The usual distance between the commonest values: that of the heaps, if there are any."""
        counts = self.counts
        if len(counts) < 3 or counts.max() <= 1:
            return 0.0
        high = np.quantile(counts, 0.9, weights=counts, method="inverted_cdf")
        high = min(high, np.sort(counts)[-3])
        common = self.values[counts >= high - 2 * np.sqrt(high)]  # as common, but for chance
        return float(np.quantile(np.diff(common), 0.5, method="lower"))

    def within(self, values: Array, counts: Array) -> Support:
        """For a sample that has only these values."""
        if self.discrete:
            return self
        kept = np.isin(values, self.values)
        ties = np.minimum(counts[kept].round(), self.counts[np.isin(self.values, values)]).clip(1)
        return replace(
            self, values=values[kept], counts=ties, step=_rounding_step(values[kept], ties)
        )

    def cut_at_piles(self, values: Array, counts: Array) -> Support:
        """For a sample whose rows pile up on a point mass at its own end: none lies beyond that."""
        if self.given or self.discrete:
            return self
        is_pile = np.isin(values, self.spikes) & _heavy_ties(counts)
        low = values[0] if is_pile[0] else self.low
        high = values[-1] if is_pile[-1] else self.high
        return replace(self, low=float(low), high=float(high))

    def with_spikes(self, more: Array) -> Support:
        spiked = replace(self, spikes=tuple(np.union1d(self.spikes, more)))
        kept = np.isin(self.values, more, invert=True)
        return spiked.within(self.values[kept], self.counts[kept])

    def quantile(self, q: Any) -> Array:
        return np.interp(q, mid_shares(self.counts), self.values)

    def for_projection(self) -> Support:
        """With only the spikes at zero and at the ends set apart."""
        inner = np.setdiff1d(self.spikes, self.end_spikes)
        values = np.append(self.values, inner)
        order = values.argsort(kind="stable")
        counts = np.append(self.counts, np.ones(len(inner)))
        return replace(self, values=values[order], counts=counts[order], spikes=self.end_spikes)


def _whole_steps(values: Array) -> Array | None:
    """Each value's distance from the first, if those are all whole, as they are for counts."""
    steps = values - values[0]
    is_whole = steps[-1] < 2**53 and np.allclose(steps, steps.round(), rtol=0, atol=1e-9)
    return steps.round().astype(np.int64) if is_whole and np.all(np.diff(steps) > 0.5) else None


def _lattice(values: Array, counts: Array) -> Array:
    """Values a whole step apart, with the gaps filled in unless those are no matter of chance."""
    if len(values) > 1 and (steps := _whole_steps(values)) is not None:
        unit = np.gcd.reduce(steps)
        places = steps // unit
        skipped = (np.diff(places) > 1) & (np.minimum(counts[1:], counts[:-1]) >= COMMON)
        if not skipped.any() and places[-1] < min(MAX_POINTS, SPARSEST_LATTICE * len(values)):
            points = values[0] + unit * np.arange(places[-1] + 1.0)
            points[places] = values
            return points
    if len(values) > MAX_POINTS:
        raise InputError(
            f"A discrete distribution may have {MAX_POINTS:,} points, not {len(values):,}. "
            "Give support=(low, high)."
        )
    return values


def _is_discrete(values: Array, counts: Array) -> bool:
    """A handful of repeated values, or whole steps whose middle half spans a dozen or fewer."""
    if 2 * len(values) > counts.sum() or len(values) > MAX_POINTS:
        return False
    whole = _whole_steps(values) is not None
    # A spike would make any response look narrow, so the commonest value counts as the next does.
    capped = np.minimum(counts, np.sort(counts)[-2:][0])
    quartiles = np.quantile(values, [0.25, 0.75], weights=capped, method="inverted_cdf")
    return len(values) <= FEW_VALUES or bool(whole and np.ptp(quartiles) <= FEW_STEPS)


def _heavy_ties(counts: Array) -> Array:
    """Which values are repeated far more often than any near them, even heaps on round numbers."""
    reach = max(TIE_NEIGHBOURS, len(counts) // TIE_WINDOWS)
    if len(counts) < 3 or counts.max() < LEAST_SPIKE:
        return np.zeros(len(counts), bool)
    running = ndimage.maximum_filter1d(np.pad(counts, reach), reach, origin=-(reach // 2))
    neighbours = np.maximum(running[: len(counts)], running[reach + 1 :][: len(counts)])
    # Three times the commonest neighbour, and three Poisson deviations besides.
    chance = 3 * neighbours + 3 * np.sqrt(neighbours) * (neighbours > 1)
    return counts >= np.maximum(chance, max(LEAST_SPIKE, LEAST_SPIKE_SHARE * counts.sum()))


def _exact_zeros(values: Array, counts: Array) -> Array:
    """Whether each value is a zero that the rounding of small positive values cannot explain.

    Half a rounding cell rounds to zero. The density there is taken from the next few values.
    Zeros also stand apart from values so skewed that only a log scale suits them.
    """
    is_exact = np.zeros(len(values), bool)
    if len(values) > NEARBY and values[0] == 0 and counts[0] > 1:
        cell = np.quantile(np.diff(values), 0.1, method="lower")
        nearby = slice(1, NEARBY + 1)
        densities = counts[nearby].cumsum() / values[nearby]
        density = densities.max()
        median, high = np.interp([0.5, 0.98], mid_shares(counts[1:]), values[1:])
        chance = special.pdtrc(counts[0] - 1, density * cell / 2)
        is_exact[0] = chance < ZEROS_LEVEL or high > LOG_SKEW * median
    return is_exact


def _has_ceiling(counts: Array) -> bool:
    """Whether the greatest value is as common as those before it. In a tail they would thin out."""
    return len(counts) > 2 * NEARBY and counts[-1] >= max(4, np.median(counts[-1 - NEARBY : -1]))


def _far_outliers(values: Array, counts: Array) -> Array:
    """The few values cut off by a very wide gap: for positive data, also a ratio above four."""
    below = counts.cumsum()[:-1] / counts.sum()
    few = np.clip(OUTLYING_ROWS / counts.sum(), *OUTLYING_SHARES)
    fifth, median, ninety_fifth = np.interp([0.05, 0.5, 0.95], np.append(below, 1), values)
    reach = np.minimum(abs(values[:-1] - median), abs(values[1:] - median))
    wide = np.diff(values) > OUTLYING_GAP * np.maximum(reach, (ninety_fifth - fifth) / 2)
    if wide.any() and values[0] > 0:
        wide &= np.diff(np.log(values)) > np.log(OUTLYING_RATIO)
    low = values[1:][wide & (below < few)].max(initial=-np.inf)
    high = values[:-1][wide & (1 - below < few)].min(initial=np.inf)
    return (values < low) | (values > high)


def _rounding_step(values: Array, counts: Array) -> float:
    """The chance of a tie is the step times the integral of the squared density.

    So heaping on round numbers counts as coarser rounding.
    """
    ties = counts @ (counts - 1)
    if not ties or len(values) < 3:
        return 0.0
    reach = max(1, len(values) // ROUNDING_WINDOWS)
    index = np.arange(len(values))
    start = np.maximum(index - reach, 0)
    stop = np.minimum(index + reach, len(values) - 1)
    middle = counts.cumsum() - counts / 2
    crowding = (middle[stop] - middle[start]) / (values[stop] - values[start])
    return float(ties / (counts @ crowding))


def _given(support: Any, values: Array, counts: Array) -> tuple[Array, bool]:
    """The user's numbers, and whether they are the ends of an interval."""
    is_set = isinstance(support, set | frozenset)
    try:
        numbers = np.array(sorted(support) if is_set else support, float)
    except TypeError, ValueError:
        numbers = np.zeros(())
    interval = numbers.shape == (2,) and not (is_set or isinstance(support, range))
    valid = numbers[0] < numbers[1] if interval else numbers.size and np.isfinite(numbers).all()
    if numbers.ndim != 1 or not valid:
        raise InputError(f"{FORMS}, not {support!r}.")
    if interval:
        outside = (values < numbers[0]) | (values > numbers[1])
    else:
        outside = ~np.isin(values, numbers)
    if outside.any():
        rows = np.repeat(values[outside], np.maximum(counts[outside], 1).astype(int))
        where = some_rows(np.ones(len(rows), bool), rows)
        raise InputError(
            f"The response lies outside the support in {where}. "
            f"The estimate uses all samples, so widen it to cover {values[0]:g} to {values[-1]:g}."
        )
    if not interval and len(numbers) > MAX_POINTS:
        raise InputError(f"A support may have {MAX_POINTS:,} points, not {len(numbers):,}.")
    return numbers, interval


def _natural_bounds(first: float, last: float) -> tuple[float, float]:
    """Data of one sign keep it, and proportions that fill [0, 1] stay within."""
    if last <= 0:
        return -np.inf, 0.0
    if first < 0:
        return -np.inf, np.inf
    if 0.5 < last <= 1:
        return 0.0, 1.0
    return 0.0, np.inf


def infer_support(
    problem: Problem, response: int, support: Any, point_masses: tuple[float, ...]
) -> Support:
    """`support` is the user's argument; `point_masses` are values that the tilt treats apart."""
    values, rank = problem.distinct[response]
    counts = problem.rows.ties(rank, len(values))
    if problem.censored:  # an atom that only censored rows reach counts once
        counts = counts.clip(1)
    censored_ends = np.zeros(len(values), bool)
    censored_ends[[0, -1]] = problem.open_ends

    if support is None and (known := problem.intervals) is not None and known.bracketed:
        low, high = known.extents[[0, 1], [0, -1]]
        spikes = tuple(values[~known.wide])
        return Support(
            low, high, values[known.wide], counts[known.wide], True, None, spikes, spikes
        )
    points = None
    low, high = _natural_bounds(values[0], values[-1])
    if isinstance(support, str) and support != "discrete":
        raise InputError(f"{FORMS}, not {support!r}.")
    if isinstance(support, str) or (support is None and _is_discrete(values, counts)):
        points = np.union1d(_lattice(values[~censored_ends], counts[~censored_ends]), values)
    elif support is not None:
        numbers, interval = _given(support, values, counts)
        low = numbers.min()
        high = numbers.max()
        points = None if interval else np.unique(numbers)
    given = support is not None and not isinstance(support, str)

    fixed = np.isin(values, point_masses) | censored_ends
    ties = _heavy_ties(counts)
    spiked = fixed | ties
    if points is None and np.count_nonzero(~spiked) < 2:
        points = values
    if points is not None:
        return Support(points[0], points[-1], values, counts, given, points, tuple(values[spiked]))

    if not given:  # values pile up where they are cut off, so none lies beyond
        is_cut = _has_ceiling(counts)
        spiked[-1] |= is_cut and counts[-1] >= 2 * np.median(counts[-1 - NEARBY : -1])  # a pile
        spiked[0] |= counts[0] >= max(COMMON, 2 * counts[1 : NEARBY + 1].max(initial=0))  # a floor
        if spiked[0] and values[1] - values[0] < np.ptp(values[1:]) / 4:
            low = values[0]
        if (spiked[-1] or is_cut) and values[-1] - values[-2] < np.ptp(values[:-1]) / 4:
            # A last value that is as common as its neighbours fills a whole rounding cell.
            cell = 0 if spiked[-1] else np.median(np.diff(values[-1 - NEARBY :]))
            high = min(high, values[-1] + cell / 2)
    if censored_ends[0]:
        low = values[0]
    if censored_ends[-1]:
        high = values[-1]
    at_ends = (values == 0) | (values == values[0]) | (values == values[-1])
    end_spikes = tuple(values[fixed | (ties & at_ends & (not given))])
    spiked |= _exact_zeros(values, counts)
    spiked[~spiked] = _far_outliers(values[~spiked], counts[~spiked])
    spikes = tuple(values[spiked])
    regions = tuple(values[censored_ends])
    values = values[~spiked]
    counts = counts[~spiked]
    step = _rounding_step(values, counts)
    ends = float(low), float(high)
    return Support(*ends, values, counts, given, None, spikes, end_spikes, step, regions)
