"""The columns of the rows that the penalised model tilts by: lines, curves, factors and products.

An *effect* maps rows of the standardised design to a few columns. They are centred and have a total
variance of about one, so that one prior suits every covariate, whatever its units or its coding.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import interpolate, linalg, special

from ...arrays import pairs
from ...blocks import Array
from ..problem.problem import Problem, mid_shares, nearest_key, separating_direction
from .shapes import regression, whitening

KNOTS = 200  # at which a line or a curve is tabulated
SCORE_STEP = 1.0  # at most, between the normal scores that a covariate's scale passes through
SINES = 12  # the columns of a curve
MOST_LINEAR = 0.75  # the share of x in a line, beside its normal scores, when the two agree
SHARE_DIGITS = 10  # of a row's share in a level, so that rounding leaves it none in any other


class DesignTerm(NamedTuple):
    """A term of the user's formula. Its columns are `rows @ loadings + origin`."""

    name: str
    is_main: bool  # and not an interaction
    is_factor: bool
    values: Array  # samples x its columns
    loadings: Array
    origin: Array

    def at(self, rows: Array) -> Array:
        return rows @ self.loadings + self.origin


class Effect(ABC):
    kind: str  # "factor", "line", "curve", "interaction", "level curves" or "sites"
    names: tuple[str, ...]  # of the formula's terms that it belongs to
    width: int

    @abstractmethod
    def columns(self, rows: Array) -> Array:
        """Width x rows."""


def level_keys(coding: Array) -> tuple[Array, Array, Array]:
    """A random direction that tells a factor's levels apart; where each lies; each row's level."""
    direction = separating_direction(coding.shape[1])
    keys, level = np.unique((coding * direction).sum(1), return_inverse=True)
    return direction, keys, level


class Factor(Effect):
    """Orthonormal contrasts, so that all levels are alike to the prior, the reference included."""

    kind = "factor"

    def __init__(self, term: DesignTerm, sizes: Array) -> None:
        direction, self._keys, self.of_samples = level_keys(term.values)
        self._loadings = term.loadings @ direction
        self._origin = term.origin @ direction
        self.names = (term.name,)
        self.count = len(self._keys)
        self.width = self.count - 1
        self._shares = np.bincount(self.of_samples, sizes) / sizes.sum()

    def levels(self, rows: Array) -> tuple[Array, Array]:
        """Each row's levels, and its share in each. A number between two values is in both."""
        known = self._keys
        keys = rows @ self._loadings + self._origin
        if self.count > 2:
            return nearest_key(known, keys)[None], np.ones((1, len(rows)))
        second = ((keys - known[0]) / (known[1] - known[0])).round(SHARE_DIGITS)
        if ((second == 0) | (second == 1)).all():
            return second.astype(int)[None], np.ones((1, len(rows)))
        return np.indices((2, len(rows)))[0], np.array([1 - second, second])

    def columns(self, rows: Array) -> Array:
        contrasts = linalg.helmert(self.count) * np.sqrt(self.count / self.width)
        contrasts -= (contrasts @ self._shares)[:, None]
        level, share = self.levels(rows)
        return (contrasts[:, level] * share).sum(1)


class Samples(Factor):
    """The samples of a saturated design, whose standardised rows are their indicators."""

    def __init__(self, problem: Problem, name: str) -> None:
        self.names = (name,)
        self.count = problem.samples
        self.width = self.count - 1
        self.of_samples = np.arange(self.count)
        self._anchor = problem.anchor

    def levels(self, rows: Array) -> tuple[Array, Array]:
        shares = np.insert(rows, self._anchor, 1 - rows.sum(1), axis=1).round(SHARE_DIGITS).T
        most = np.count_nonzero(shares, axis=0).max()
        level = np.argsort(-np.abs(shares), axis=0)[:most]
        return level, np.take_along_axis(shares, level, axis=0)


class Tabulated(Effect):
    """Functions of one number, interpolated between knots and level beyond them."""

    def __init__(self, kind: str, term: DesignTerm, knots: Array, table: Array) -> None:
        self.kind = kind
        self.names = (term.name,)
        self.width = len(table)
        self._term = term
        self._knots = knots
        self._table = table
        self._slopes = np.diff(table) / np.diff(knots)

    def columns(self, rows: Array) -> Array:
        knots = self._knots
        x = self._term.at(rows)[:, 0].clip(knots[0], knots[-1])
        before = knots[1:-1].searchsorted(x)
        return self._table.take(before, 1) + self._slopes.take(before, 1) * (x - knots[before])


class AsTyped(Effect):
    """What a spline or an interaction of the formula adds to the terms before it."""

    kind = "line"

    def __init__(self, term: DesignTerm, earlier: Sequence[DesignTerm], sizes: Array) -> None:
        weights = sizes / sizes.sum()
        terms = [*earlier, term]
        values = np.vstack([each.values.T for each in terms])
        centre = values @ weights
        values -= centre[:, None]
        scale = np.sqrt(values**2 @ weights)
        values /= scale[:, None]
        own = np.eye(len(values))[-term.values.shape[1] :]
        known = len(values) - len(own)
        own[:, :known] = -regression(values[known:], values[:known], weights)
        mix = whitening(own @ values, weights) @ own / scale
        self.names = (term.name,)
        self.width = len(mix)
        mix /= np.sqrt(max(self.width, 1))
        self._loadings = mix @ np.hstack([each.loadings for each in terms]).T
        self._origin = mix @ (np.concatenate([each.origin for each in terms]) - centre)

    def columns(self, rows: Array) -> Array:
        return self._loadings @ rows.T + self._origin[:, None]


class Interaction(Effect):
    kind = "interaction"

    def __init__(self, first: Effect, second: Effect) -> None:
        self.names = first.names + second.names
        self.width = first.width * second.width
        self.parents = first, second

    def columns(self, rows: Array) -> Array:
        return pairs(*(parent.columns(rows) for parent in self.parents))


class LevelCurves(Interaction):
    """A factor by a covariate's curve."""

    kind = "level curves"


def columns_of(effects: Iterable[Effect], rows: Array) -> Iterator[Array]:
    """Of each effect. A parent of many interactions is worked out once."""

    @cache
    def of_main(effect: Effect) -> Array:
        return effect.columns(rows)

    for effect in effects:
        if isinstance(effect, Interaction):
            yield pairs(*map(of_main, effect.parents))
        else:
            yield of_main(effect)


def _standardised(values: Array, weights: Array) -> Array:
    centred = values - values @ weights
    return centred / np.sqrt(centred**2 @ weights)


def _knots(x: Array, sizes: Array) -> tuple[Array, Array, Array]:
    """Values of x, evenly spread in normal score; their mid-ranks; and the mass near each."""
    distinct, position = np.unique(x, return_inverse=True)
    ranks = mid_shares(np.bincount(position, sizes))
    if len(distinct) > KNOTS:
        scores = special.ndtri(ranks)
        chosen = np.unique(scores.searchsorted(np.linspace(scores[0], scores[-1], KNOTS)))
        distinct, ranks = distinct[chosen], ranks[chosen]
    nearest = nearest_key(distinct, x)
    return distinct, ranks, np.bincount(nearest, sizes) / sizes.sum()


def _smooth_scores(knots: Array, ranks: Array) -> Array:
    """Normal scores, as a smooth function of x. Raw ones would put a step at every heap."""
    scores = special.ndtri(ranks)
    anchors = np.linspace(scores[0], scores[-1], 2 + int(np.ptp(scores) / SCORE_STEP))
    return interpolate.PchipInterpolator(np.interp(anchors, scores, knots), anchors)(knots)


def line_and_curve(term: DesignTerm, sizes: Array) -> tuple[Effect, Effect]:
    """Of a numeric column with three or more values."""
    knots, ranks, weights = _knots(term.values[:, 0], sizes)
    x = _standardised(knots, weights)
    scores = _standardised(_smooth_scores(knots, ranks), weights)
    # The scale lies between x and its normal scores, nearer those the less x is like them. A skewed
    # covariate then acts like its logarithm, and an outlier has no leverage.
    agreement = x * scores @ weights
    share = MOST_LINEAR * agreement**2
    line = _standardised(share * x + (1 - share) * scores, weights)

    # Sines over j^2 are the modes of a cubic spline's prior.
    orders = np.arange(1, SINES + 1)[:, None]
    angles = np.pi * orders * (line - line[0]) / np.ptp(line)
    sines = np.sin(angles) / orders**2
    straight = np.array([np.ones(len(line)), line])
    sines -= regression(sines, straight, weights) @ straight
    # With few values the sines span less. Dropping what they lack leaves their prior as it is.
    axes = np.linalg.svd(sines, full_matrices=False)[0][:, : len(knots) - 2]
    curve = axes.T @ sines / np.sqrt((sines**2).sum(0) @ weights)

    # The line goes on beyond the data, at the slope of its share of x.
    reach, rise = np.ptp(knots), share * np.ptp(x)
    far_knots = np.r_[knots[0] - reach, knots, knots[-1] + reach]
    far_line = np.r_[line[0] - rise, line, line[-1] + rise][None]
    return Tabulated("line", term, far_knots, far_line), Tabulated("curve", term, knots, curve)


def effects_of(terms: Sequence[DesignTerm], sizes: Array) -> tuple[list[Effect], list[Effect]]:
    """An effect for each term of the formula, and a curve for each plain covariate."""
    effects: list[Effect] = []
    curves = []
    for position, term in enumerate(terms):
        is_column = term.is_main and term.values.shape[1] == 1
        if term.is_factor or (is_column and len(np.unique(term.values)) == 2):
            effects.append(Factor(term, sizes))
        elif is_column:
            line, curve = line_and_curve(term, sizes)
            effects.append(line)
            curves.append(curve)
        else:
            earlier = [] if term.is_main else terms[:position]
            effects.append(AsTyped(term, earlier, sizes))
    return effects, curves
