"""What censoring adds to an exponential tilt. `ends_of` decides once whether there is any.

A region beyond all the data has no value of h, so it gets a term of its own. That region starts at
the *horizon*, where the shortest follow-up ends, so that no level has a coefficient for responses
that it never reaches.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from ..blocks import Array
from ..data.design import Design
from ..data.model_data import ModelData
from ..data.surv import Atoms
from ..exceptions import InputError
from ..likelihood.problem.known import Known, own_limits, shortest
from ..likelihood.problem.problem import CERTAIN, Problem, RowFinder

LEAST_ATOMS = 10  # between the horizons, for h to be fitted to
END_TERMS = ("I(y < limit)", "I(y > limit)")


def _factor_columns(design: Design) -> list[Array]:
    """The columns that tell apart each factor's levels, and the cells of their interactions."""
    if design.saturated:
        return [np.arange(len(design.columns))]
    of_factors = {}
    for term, factors in design.terms.items():
        columns = np.flatnonzero(np.array(design.term_of) == term)
        is_binary = len(columns) == 1 and len(np.unique(design.matrix[:, columns])) == 2
        if len(factors) == 1 and (term in design.contrasts or is_binary):
            of_factors[term] = columns
    crossed = (factors for factors in design.terms.values() if set(factors) <= set(of_factors))
    return [np.concatenate([of_factors[name] for name in factors]) for factors in crossed]


class FollowUp:
    """A row of the design is followed as far as the least followed of its factors' levels.

    In a saturated design the levels are the samples. A covariate sets no limit.
    """

    def __init__(self, data: ModelData, bounds: Array) -> None:
        self._factors = []
        for columns in _factor_columns(data.design):
            coding, level = np.unique(data.design.matrix[:, columns], axis=0, return_inverse=True)
            limits = own_limits(bounds, level[data.sample])
            self._factors.append((columns, RowFinder(coding), limits))

    def at(self, rows: Array) -> Array:
        """2 x rows of the user's design."""
        low, high = np.full((2, len(rows)), [[-np.inf], [np.inf]])
        for columns, finder, limits in self._factors:
            level = finder.nearest(rows[:, columns])[0]
            low = np.maximum(low, limits[0, level])
            high = np.minimum(high, limits[1, level])
        return np.array([low, high])


class Ends:
    """Of a response that is not censored. They add nothing."""

    horizons: list[float] | None = None
    names: tuple[str, ...] = ()  # of the terms that they add
    notes: tuple[str, ...] = ()

    def __init__(self, data: ModelData) -> None:
        self.data = data

    def held(self, y: Array) -> Array:
        """The responses at which h is taken."""
        return y

    def with_terms(self, terms: Array, y: Array) -> Array:
        """Terms x rows: h at the responses y, and below it the added terms."""
        return terms

    def knot_values(self) -> tuple[Array, Array | None]:
        """The responses on which a formula's knots are placed, and their frequencies."""
        return self.data.y, self.data.freq

    def completed(self, problem: Problem, user_rows: Callable[[Array], Array]) -> Problem:
        """With what is known of the response. `user_rows` undoes the design's standardising."""
        return problem


class CensoredEnds(Ends):
    """The `horizons` are found unless they are given. h is level beyond them."""

    def __init__(self, data: ModelData, atoms: Atoms, horizons: list[float] | None) -> None:
        super().__init__(data)
        assert data.bounds is not None
        self._atoms = atoms
        self._bounds = data.bounds
        self._follow_up = FollowUp(data, data.bounds)
        values = atoms.values
        if horizons is None:
            low, high = shortest(self._follow_up.at(data.design.matrix), data.sizes)
            has_room = np.count_nonzero((values >= low) & (values <= high)) >= LEAST_ATOMS
            horizons = [low, high] if has_room else [-np.inf, np.inf]
        self.horizons = horizons
        outside = np.nextafter(horizons, [-np.inf, np.inf]).clip(*values[[0, -1]])
        self._limits = np.where(atoms.open_ends, outside, [-np.inf, np.inf])
        self.names = tuple(compress(END_TERMS, atoms.open_ends))
        self.notes = tuple(
            f"{name} frees the mass beyond {limit:.6g}, where a level's observation ends. "
            "It has no estimate if a sample has no mass there."
            for name, limit in zip(self.names, compress(self._limits, atoms.open_ends), strict=True)
        )
        if data.entry is not None:
            self.notes += (f"Distributions are conditional on exceeding {data.entry.min():.6g}.",)

    def held(self, y: Array) -> Array:
        return y.clip(*self._limits)

    def with_terms(self, terms: Array, y: Array) -> Array:
        beyond = np.array([y[0] <= self._limits[0], y[0] >= self._limits[1]])
        return np.vstack([terms, beyond[list(self._atoms.open_ends)]])

    def knot_values(self) -> tuple[Array, None]:
        """Censored rows say nothing of where the knots belong."""
        return np.unique(self.held(self._atoms.values))[None], None

    def _limits_at(self, user_rows: Callable[[Array], Array], rows: Array) -> Array:
        return self._follow_up.at(user_rows(rows))

    def completed(self, problem: Problem, user_rows: Callable[[Array], Array]) -> Problem:
        data = self.data
        if data.entry is not None:
            _check_risk_sets(problem, data.design.labels if problem.saturated else [])
        limits_at = partial(self._limits_at, user_rows)
        known = Known(self._atoms.extents, problem.totals, limits_at, self._bounds, data.sample)
        return replace(problem, known=known, open_ends=self._atoms.open_ends)


def ends_of(data: ModelData, horizons: list[float] | None) -> Ends:
    return Ends(data) if data.censoring is None else CensoredEnds(data, data.censoring, horizons)


def _check_risk_sets(problem: Problem, labels: list[Any]) -> None:
    """If all the rows at risk end at once, nothing links those that enter later to the start.

    `labels` are the samples', if each has a tilt of its own.
    """
    groups = {"": problem.rows}
    for label, own in zip(labels, problem.rows.by_sample() if labels else (), strict=True):
        groups[f" of the sample {label!r}"] = problem.rows.take(own)
    for name, rows in groups.items():
        assert rows.entry is not None
        emptied = np.flatnonzero(rows.hazards(problem.atoms)[: rows.entry.max()] > CERTAIN)
        if emptied.size:
            time = problem.values[0, emptied[-1]]
            raise InputError(
                f"No row{name} is left at risk after {time:.6g}, though others enter later. Start "
                "at a time t beyond that: keep the rows with exit > t, and write "
                "Surv(np.maximum(entry, t), exit, event)."
            )
