"""Means, CDFs, quantiles and other summaries of one fitted distribution, each built on `expect`.

Every function takes the distribution and the name to show for it, and returns an `Estimate`.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from ...blocks import Array
from ...exceptions import InputError
from ...likelihood.problem.problem import Problem, mid_distribution
from ..distributions.distribution import FittedDistribution, applied, tabulated
from ..distributions.marginal import Marginal, Ties, at_most, common_ground, marginal_of
from ..variances.influence import Influence
from .estimate import EDGE, SIGNS, Estimate, join, log_limits, probability_limits, unseen_mass

NO_SPREAD = 1e-6  # a standard error, in usual distances from the mean, that is only rounding
PROBES = np.geomspace(1e-6, 1e3, 10)  # in ranges of the data: where f is tried beyond a limit
TAILS = np.geomspace(0.7, 1e-3, 16)  # of the mass beyond a level: where the CDF's band is tried


def points(values: ArrayLike, name: str, probabilities: bool = False) -> Array:
    try:
        array = np.array(values, float).ravel()
    except TypeError, ValueError:
        array = np.array([np.nan])
    if not array.size or np.isnan(array).any():
        raise InputError(f"{name} must be one or more numbers, none of them missing.")
    if probabilities and not ((array > 0) & (array < 1)).all():
        raise InputError(f"{name} must lie strictly between 0 and 1: the median is 0.5, not 50.")
    return array


def point(value: ArrayLike, name: str, probabilities: bool = False) -> float:
    array = points(value, name, probabilities)
    if len(array) > 1:
        raise InputError(f"{name} must be one number, not {len(array)}. Make a call for each.")
    return float(array[0])


def probability(value: Array, influence: Influence, labels: list[str], scalar: bool) -> Estimate:
    value = np.clip(value, 0, 1)
    limits = partial(probability_limits, value, influence)
    return Estimate(
        value, influence, labels, scalar, _limits=limits, _positive=True, _link=special.logit
    )


def bounded(estimate: Estimate) -> Estimate:
    """For a figure that nothing interpolates: where it is only bounded, the bounds stand for it."""
    unknown = estimate._influence.only_bounded
    if not unknown.any():
        return estimate
    ends = estimate._values[:, None] + estimate._influence.slack * SIGNS
    texts = np.where(unknown, [f"{low:.3g} to {high:.3g}" for low, high in ends], "").tolist()
    values = np.where(unknown, np.nan, estimate._values)
    return replace(estimate, _values=values, _limits=estimate._interval, _texts=texts)


def _is_rounding(errors: Array, value: Array, table: Array) -> Array:
    """Whether each mean's error is nothing beside the median distance of the other values from it.

    A median, since one wide sample would make every other look constant.
    """
    is_rounding = errors < NO_SPREAD * np.ptp(table, axis=1)
    for j in np.flatnonzero(is_rounding):
        distances = np.abs(table[j % len(table)] - value[j])
        others = distances[distances > distances.min()]
        is_rounding[j] = errors[j] < NO_SPREAD * np.median(others if others.size else distances)
    return is_rounding


def _mean_limits(value: Array, influence: Influence, table: Array, critical: Array) -> Array:
    """Student's, but those of a probability if there are two values, and Wilson's if there is one.

    Rows that are all alike leave room for some mass on any other value. `table` has the features
    at the atoms: one row for each mean, or one for all.
    """
    ends = np.column_stack([table.min(1), table.max(1)])
    width = np.ptp(ends, axis=1) + 1e-300
    limits = value[:, None] + influence.margins(critical)
    if influence.slack.any():
        return limits
    binary = ((table == ends[:, :1]) | (table == ends[:, 1:])).all(1)
    if binary.any():
        share = (value - ends[:, 0]) / width
        shares = probability_limits(share, influence.scale(1 / width), critical)
        limits = np.where(binary[:, None], ends[:, :1] + width[:, None] * shares, limits)
    alike = _is_rounding(influence.errors, value, table)
    if alike.any():
        room = unseen_mass(influence, critical)[:, None]
        limits[alike] = ((1 - room) * value[:, None] + room * ends)[alike]
    return limits


def mean_estimate(value: Array, influence: Influence, table: Array, labels: list[str]) -> Estimate:
    limits = partial(_mean_limits, value, influence, table)
    positive = bool(table.min() >= 0)
    return Estimate(value, influence, labels, len(value) == 1, _limits=limits, _positive=positive)


def _means(distribution: FittedDistribution, table: Array, labels: list[str]) -> Estimate:
    """Of the rows of `table`, which has a column for each atom."""
    value, influence = distribution.expect(tabulated(table))
    if table.dtype == bool:
        return probability(value, influence, labels, len(table) == 1)
    # A function that has one value on all the mass has that mean. The rest would be rounding, which
    # a difference of two such means would then find significant.
    masses = distribution.masses
    commonest = table[:, masses.argmax()]
    is_constant = (table != commonest[:, None]) @ masses < EDGE
    return mean_estimate(np.where(is_constant, commonest, value), influence, table, labels)


class _Function:
    """Of the response, at the atoms. Over an interval it is its mean, and its range is slack."""

    def __init__(self, problem: Problem, function: Callable[[Array], Array]) -> None:
        """`function` takes responses x points to a table."""
        self._sides: list[Array] = []
        if problem.intervals is None:
            self._table = function(problem.values)
            return
        points = problem.intervals.points
        values = function(points.reshape(1, -1)).reshape(-1, *points.shape).astype(float)
        self._table = values[..., 1::2].mean(2)
        self._sides = [self._table - values.min(2), values.max(2) - self._table]

    def means(self, distribution: FittedDistribution, labels: list[str]) -> Estimate:
        if not self._sides:
            return _means(distribution, self._table, labels)
        value, influence = distribution.expect(tabulated(self._table))
        influence = influence.with_slack((self._sides @ distribution.masses).T.clip(0))
        return mean_estimate(value, influence, self._table, labels)


def _require_known(low: float, high: float, what: str) -> None:
    """Refuse a summary that needs the mass below `low` or above `high`."""
    if np.isfinite(low):
        raise InputError(
            f"{what} depends on the mass below {low:.6g}, where the responses are censored. Use a "
            f"quantile, or expect(l, lambda y: np.maximum(y, {low:.6g}))."
        )
    if np.isfinite(high):
        raise InputError(
            f"{what} depends on the mass above {high:.6g}, where the responses are censored. Use a "
            f"quantile, or the restricted mean, mean(l, upto=...), with upto at most {high:.6g}."
        )


def _response(distribution: FittedDistribution, response: int, what: str) -> Array:
    """The response at each atom, for a summary that needs all of its distribution."""
    _require_known(*distribution.limits, what)
    return distribution.fit.problem.values[response]


def mean(
    distribution: FittedDistribution,
    name: str,
    responses: dict[str, int],
    upto: float | None = None,
) -> Estimate:
    """`responses` maps a suffix of the label to each response."""
    low, high = distribution.limits
    restricted = upto is not None and upto <= high
    _require_known(low, np.inf if restricted else high, "The mean")
    if upto is not None:
        name = f"{name}, up to {upto:g}"

    def chosen(values: Array) -> Array:
        table = values if len(responses) == len(values) else values[list(responses.values())]
        return table if upto is None else np.minimum(table, upto)

    labels = [f"mean({name}{suffix})" for suffix in responses]
    return _Function(distribution.fit.problem, chosen).means(distribution, labels)


def means_within(
    distributions: Sequence[FittedDistribution], response: int, low: float, high: float
) -> list[Estimate]:
    """Of the response held within limits, which must lie within each distribution's own."""
    problem = distributions[0].fit.problem
    held = _Function(problem, lambda values: values[[response]].clip(low, high))
    return [held.means(each, [""]) for each in distributions]


def _tabulated(function: Callable[[Array], Any], values: Array) -> Array:
    """The user's function, from responses x points to its columns x points."""
    table = np.asarray(function(values[0].copy() if len(values) == 1 else values.T.copy()))
    if table.ndim not in (1, 2) or len(table) != values.shape[1] or not np.isfinite(table).all():
        raise InputError(
            "f must take an array of n responses and give finite numbers of shape (n,) or (n, k)."
        )
    return np.atleast_2d(table.T)


def expectation(
    distribution: FittedDistribution, name: str, function: Callable[[Array], Any]
) -> Estimate:
    """The mean of the user's function, which must be level beyond any censoring limit."""
    at_atoms = _Function(distribution.fit.problem, partial(_tabulated, function))
    estimate = at_atoms.means(distribution, [])
    # The mass beyond a limit does no harm if the function is level there.
    needed = np.array(distribution.limits)
    for side in np.flatnonzero(np.isfinite(needed)):
        distances = np.ptp(distribution.fit.problem.values) * PROBES
        with np.errstate(all="ignore"):
            there = np.asarray(function(needed[side] + SIGNS[side] * distances), float)
        if np.allclose(there, there[0]):
            needed[side] = SIGNS[side] * np.inf
    _require_known(needed[0], needed[1], "The mean of f")
    suffixes = [f", {j}" for j in range(len(estimate))] if len(estimate) > 1 else [""]
    return replace(estimate, labels=[f"expect({name}{suffix})" for suffix in suffixes])


def beyond(y: Array, low: Any, high: Any) -> Array:
    """Where a CDF with these limits is unknown. The mass strictly below `low` is known."""
    return (y < np.nextafter(low, -np.inf)) | (y > high)


def cdf(
    distribution: FittedDistribution, name: str, response: int, y: Any, categories: list[Any]
) -> Estimate:
    """The mean of the indicator of Y <= y. `y` may name `categories` of an ordered response."""
    given = np.ravel(np.array(y, object)).tolist() if categories else []
    if given and all(each in categories for each in given):
        at = np.array([categories.index(each) + 1.0 for each in given])
        shown = [str(each) for each in given]
    else:
        at = points(y, "y")
        shown = [f"{point:g}" for point in at]
    if distribution.fit.problem.intervals is None:  # a `Marginal` would sort the responses
        features = applied(partial(at_most, at), distribution.fit.problem.values[response])
        value, influence = distribution.expect(features)
    else:
        marginal = marginal_of(distribution, response)
        value, influence = marginal.cdf(at), marginal.cdf_influence(at)
    value = np.where(beyond(at, *distribution.limits), np.nan, value)
    labels = [f"cdf({name}, {each})" for each in shown]
    estimate = probability(value, influence, labels, not np.ndim(y))
    if not distribution.fit.problem.censored:
        return estimate
    return replace(estimate, _limits=partial(_after_last_event, estimate, _heaviest(distribution)))


def _heaviest(distribution: FittedDistribution) -> float:
    """The most mass that one event carries. A late one has that of those censored before it."""
    problem = distribution.fit.problem
    events = problem.rows.ties(np.arange(problem.atoms), problem.atoms)
    return float((distribution.masses / events.clip(1))[events > 0].max(initial=0))


def _after_last_event(cdf: Estimate, mass: float, critical: Array) -> Array:
    """The CDF's limits, which allow for survivors once the event of this `mass` is past.

    The last event shows little: the share of such rows that outlive it is uniform.
    """
    limits = cdf._interval(critical)
    least = np.where(1 - cdf._values < mass / 2, 1 - mass * special.ndtr(critical), 1)
    return np.column_stack([np.minimum(limits[:, 0], least), limits[:, 1]])


def _crossing(marginal: Marginal, q: float, side: int, critical: float) -> float:
    """Where the CDF's own band leaves the level q, below or above the quantile; if it ever does."""
    y = marginal.quantile(side + (q - side) * TAILS)
    # The least value is a lower limit if the CDF just below it is surely short of q.
    at = y if side else np.nextafter(y, -np.inf)
    band = probability_limits(marginal.cdf(at), marginal.cdf_influence(at), np.array(critical))
    clear = band[:, 0] >= q if side else band[:, 1] <= q
    return y[clear.argmax()] if clear.any() else SIGNS[side] * np.inf


def _quantile_limits(
    ties: Ties,
    distribution: FittedDistribution,
    response: int,
    q: Array,
    errors: Array,
    critical: Array,
) -> Array:
    """Woodruff's: the quantiles at the ends of the CDF's interval."""
    levels = q[:, None] + (critical * errors)[:, None] * SIGNS
    marginal = marginal_of(distribution, response, ties)
    limits = marginal.bounds(levels)
    for j, side in np.argwhere((levels <= 0) | (levels >= 1)).tolist():
        limits[j, side] = _crossing(marginal, q[j], side, critical[j])
    low, high = distribution.limits
    capped = np.where(limits > high, [high, np.inf], limits)
    limits = np.where(limits < low, [-np.inf, low], capped)
    return np.where(np.isnan(levels), SIGNS * np.inf, limits)


def quantile(
    distribution: FittedDistribution,
    name: str,
    response: int,
    q: ArrayLike,
    ties: Ties = "step",
    categories: list[Any] | None = None,
) -> Estimate:
    """The inverse of the CDF, with Woodruff's limits. Tests use it with its ties spread."""
    levels = points(q, "q", probabilities=True)
    marginal = marginal_of(distribution, response, ties)
    value = marginal.quantile(levels)
    influence, errors = marginal.quantile_influence(levels)
    low, high = distribution.limits
    # Beyond a censoring limit, the bound is shown in place of the value.
    texts = np.select([value < low, value > high], [f"< {low:.6g}", f"> {high:.6g}"], "").tolist()
    if categories and ties == "step":
        texts = [str(categories[round(v) - 1]) for v in value]
    estimate = Estimate(
        np.where((value < low) | (value > high), np.nan, value),
        influence,
        [f"quantile({name}, {level:g})" for level in levels],
        not np.ndim(q),
        _limits=partial(_quantile_limits, ties, distribution, response, levels, errors),
        _positive=bool(marginal.distinct[0] > 0),
        _texts=texts,
    )
    if ties != "step":
        return estimate
    with_ties_spread = partial(quantile, distribution, name, response, q, "spread")
    return replace(estimate, _for_tests=with_ties_spread)


def quantile_value(
    distribution: FittedDistribution, response: int, q: ArrayLike, ties: Ties
) -> Array:
    """The value alone, which costs far less."""
    value = marginal_of(distribution, response, ties).quantile(points(q, "q"))
    low, high = distribution.limits
    return np.where((value < low) | (value > high), np.nan, value)


def variance(distribution: FittedDistribution, name: str, response: int) -> Estimate:
    y = _response(distribution, response, "The variance")
    centre = distribution.fit.problem.centres[response] @ distribution.masses
    squares = _Function(distribution.fit.problem, lambda values: (values[[response]] - centre) ** 2)
    estimate = squares.means(distribution, [""])
    # Where the rows are all alike, nothing shows how far the variance is from zero.
    if _is_rounding(np.sqrt(estimate._values / len(y)), np.array([centre]), y[None])[0]:
        unknown = estimate._influence.scale(np.nan)
        estimate = replace(estimate, _values=np.zeros(1), _influence=unknown)
    limits = partial(log_limits, estimate._values, estimate._influence)
    return replace(estimate, labels=[f"var({name})"], _limits=limits, _null=0.0, _link=np.log)


def standard_deviation(distribution: FittedDistribution, name: str, response: int) -> Estimate:
    root: Any = np.sqrt(variance(distribution, name, response))  # an Estimate, by __array_ufunc__
    return replace(root, labels=[f"std({name})"])


def _incomes(distribution: FittedDistribution, response: int, what: str) -> tuple[Array, Estimate]:
    """The response, which must not be negative, and its mean."""
    y = _response(distribution, response, what)
    if y.min() < 0:
        raise InputError(f"{what} needs responses of zero or more, but the least is {y.min():g}.")
    problem = distribution.fit.problem
    if problem.intervals is not None and problem.intervals.end_to_end:
        if mean(distribution, "", {"": response})._influence.only_bounded[0]:
            raise InputError(f"{what} depends on the values within the brackets. Use quantiles.")
        y = problem.centres[response]
    return y, _means(distribution, y[None], [""])


def gini(distribution: FittedDistribution, name: str, response: int) -> Estimate:
    """Half the mean absolute difference of two draws, over the mean."""
    y, total = _incomes(distribution, response, "The Gini index")
    marginal = Marginal.of(distribution, response)
    income_below = mid_distribution(marginal.rank, y * distribution.masses)
    distance = y * (2 * marginal.mid_distribution() - 1) + total.value - 2 * income_below
    # Both draws move with the distribution, so the influence is twice that of this mean.
    value, influence = distribution.expect(tabulated(distance))
    index = Estimate(value / 2, influence, [""], True) / total
    return probability(index._values, index._influence, [f"gini({name})"], True)


def lorenz(distribution: FittedDistribution, name: str, response: int, p: ArrayLike) -> Estimate:
    """The share of the total that the poorest p hold. The error of the quantile cancels."""
    levels = points(p, "p", probabilities=True)
    y, total = _incomes(distribution, response, "The Lorenz curve")
    cut = Marginal.of(distribution, response).quantile(levels)
    value, influence = distribution.expect(applied(partial(_shortfall, cut), y))
    share = Estimate(value + cut * levels, influence, [""] * len(levels)) / total
    labels = [f"lorenz({name}, {level:g})" for level in levels]
    return probability(share._values, share._influence, labels, not np.ndim(p))


def _shortfall(cut: Array, y: Array) -> Array:
    excess = y - cut[:, None]
    return np.minimum(excess, 0)


def overlap(first: FittedDistribution, second: FittedDistribution, name: str) -> Estimate:
    """The mass that two distributions share. Moving the point where they cross costs nothing."""
    atoms = np.arange(first.fit.problem.atoms)
    _, rank, unresolved = common_ground(first, second, (first.fit.problem.values[0], atoms))
    masses = np.array([np.bincount(rank, each.smooth_masses) for each in (first, second)])
    first_is_lower = (masses[0] < masses[1])[None, rank]
    parts = join([_means(first, first_is_lower, [""]), _means(second, ~first_is_lower, [""])])
    total = [1, 1] @ parts
    # Where only the two totals are known, the distributions need not meet at all.
    influence = total._influence.with_slack(np.array([[masses.min(0) @ unresolved, 0]]))
    return bounded(probability(total._values, influence, [f"overlap({name})"], True))
