"""From the user's names for distributions to mixtures of rows, and to their printed labels."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from ..blocks import Array
from ..data.design import short_name
from ..data.over import Over
from ..density.support import infer_support
from ..exceptions import InputError, check_choice, listing
from ..inference import positivity, theta
from ..inference.empirical import enters_in_time
from ..inference.mixture import Mixture
from .base import FitResults

MAX_SUBGROUPS = 30
MAX_JOINT_LEVELS = 12  # of a factor whose levels are all averaged over the same rows


class NamingMethods(FitResults):
    def _standardised(self, l: Any, pooling: str = "adaptive") -> Array:
        """The row of the design that `l` names, or one for each sample if it leaves columns out."""
        if isinstance(l, Over):
            raise InputError("This needs a value for every variable of the design, and no average.")
        design = self._data.design
        sample = None if isinstance(l, Mapping | pd.Series) else design.position(l)
        if sample is not None:
            return self._fit.problem.design[[sample]]
        rows = self._data.design_rows(l)
        if theta.too_far(partial(self._poolings.smooth, pooling), self._tilt, rows).mean() > 0.5:
            raise InputError(
                f"The row {short_name(l)} lies too far beyond the data, which say nothing of it. "
                "Stay within or near the range of the covariates."
            )
        rows = self._tilt.standardised(rows)
        if len(rows) == 1 and theta.undetermined(self._fit, self._tilt, rows)[0]:
            raise InputError(
                "Separation leaves the distribution at that row undetermined. See the summary."
            )
        return rows

    def _is_new(self, rows: Array) -> bool:
        return bool((self._fit.problem.sites_of(rows) < 0).any())

    def _averaged(self, rows: Array, members: Array | None) -> Mixture:
        if len(rows) == 1:
            return Mixture.at(rows[0])
        return Mixture.over(self._fit.problem, rows, members)

    # Overlap

    def _samples_at(self, rows: Array) -> Array:
        """Whether each sample's row of the user's design is this one, or its own among these."""
        return np.isclose(rows, self._data.design.rows, rtol=1e-9, atol=0).all(1)

    @cached_property
    def _covered_by_values(self) -> dict[tuple[Any, ...], tuple[Array, Array]]:
        return {}

    def _covered(self, values: Mapping[Any, Any]) -> tuple[Array, Array]:
        """For each observation: whether it has these values, and whether any like it has."""
        key = tuple(values.items())
        if key not in self._covered_by_values:
            data = self._data
            rows = data.design_rows(values)
            own = self._samples_at(rows)
            covered = np.ones(len(own), bool)
            # Random sites are alike but for chance, so none lacks anything.
            is_site = set(values) <= set(data.design.site_columns)
            if len(rows) > 1 and not (data.design.saturated or is_site):
                covered = ~positivity.lacking(rows[:, : len(data.design.columns)], own, data.sizes)
            self._covered_by_values[key] = own[data.sample], covered[data.sample]
        return self._covered_by_values[key]

    def _overlap(self, levels: list[Mapping[Any, Any]]) -> Array | None:
        """The observations whose covariates all these levels have; None if few of one are left."""
        owns, covered = zip(*map(self._covered, levels), strict=True)
        shared = np.logical_and.reduce(covered)
        if shared.all():
            return shared
        shares = [self._share_of(shared, own) for own in owns if own.any()]
        is_enough = min(shares) >= positivity.LEAST_SHARE
        return shared if is_enough and shared.any() else None

    def _default_members(self, values: Mapping[Any, Any]) -> Array:
        """Where all of a factor's levels overlap, so that they compare; else where this lies."""
        levels = self._data.design.levels
        variable = next(iter(values), None)
        if len(values) == 1 and len(levels.get(variable, ())) in range(2, MAX_JOINT_LEVELS + 1):
            shared = self._overlap([{variable: level} for level in levels[variable]])
            if shared is not None:
                return shared
        return self._covered(values)[1]

    def _share_of(self, members: Array, among: Array | None = None) -> float:
        weights = self._fit.rows.weights * (1 if among is None else among)
        return float(weights @ members / weights.sum())

    # Names

    def _mixture(self, l: Any, pooling: str = "adaptive") -> Mixture:
        if isinstance(l, Over):
            rows = self._standardised(l.values, pooling) if l.values else self._fit.problem.design
            return self._averaged(rows, self._data.members(l))
        rows = self._standardised(l, pooling)
        if len(rows) == 1:
            return replace(Mixture.at(rows[0]), note="a new site" * self._is_new(rows))
        members = self._default_members(dict(l))
        note = "standardised"
        if not members.all():
            note += f" over the {self._share_of(members):.0%} of rows with overlap"
        return replace(self._averaged(rows, members), note=note)

    def _label(self, l: Any, mixture: Mixture) -> str:
        """For an estimate."""
        name = short_name(self.reference if l is None else l)
        return ", ".join(filter(None, [name, mixture.note]))

    def _caption(self, l: Any, mixture: Mixture | None = None) -> str:
        """For a plot or a title, where a bare number needs the name of its variable."""
        name = self.reference if l is None else l
        name = str(l) if isinstance(l, Over) else self._data.design.caption(name)
        note = (self._mixture(l) if mixture is None else mixture).note
        return ", ".join(filter(None, [name, note]))

    def _observations(self, l: Any) -> Array:
        """Whether each observation has the values that `l` names, or is among its rows."""
        if isinstance(l, Over):
            return self._data.members(l) & (self._covered(l.values)[0] if l.values else True)
        return self._samples_at(self._data.design_rows(l))[self._data.sample]

    def _is_as_observed(self, l: Any) -> bool:
        """Whether `l` names a distribution that its own observations can be drawn beside."""
        if isinstance(l, Over):
            has_own = not l.values
        else:
            mixture = self._mixture(l)
            has_own = len(mixture) == 1 and self._poolings.shows_own(mixture)
        problem = self._fit.problem
        return has_own and enters_in_time(problem, problem.rows.take(self._observations(l)))

    def _subgroups(self, by: Any) -> tuple[Any, dict[Any, Array]]:
        """The name of any column, and the observations at each of its levels. A gap is no level."""
        name = by if np.ndim(by) == 0 else getattr(by, "name", None) or "by"
        codes, levels = pd.factorize(self._data.column(by), sort=True)
        if len(levels) > MAX_SUBGROUPS:
            raise InputError(
                f"{name!r} has {len(levels):,} values, and by takes up to {MAX_SUBGROUPS}. Group "
                "them, as in by=pd.cut(data.age, 3)."
            )
        return name, {level: codes == code for code, level in enumerate(levels.tolist())}

    def _or_alone(self, l: Any, argument: Any, name: str) -> tuple[Any, Any]:
        """With one sample, the first argument may be the second."""
        if argument is not None:
            return l, argument
        if l is None or len(self._data.design) > 1:
            raise InputError(f"Give both the sample, or None for all, and {name}.")
        return None, l

    def _categories(self, response: int) -> list[Any]:
        return self._data.categories.get(self._data.responses[response], [])

    @cached_property
    def _default_ties(self) -> list[str]:
        """By response. A step has all of a tie at or below it: too much, if it is rounded."""
        problem = self._fit.problem
        responses = range(len(problem.values))
        if problem.known is not None:  # half of the cell at a censoring limit lies beyond it
            return ["step" for _ in responses]
        supports = (infer_support(problem, j, None, self._tilt.point_masses) for j in responses)
        return ["spread" if support.is_measured else "step" for support in supports]

    def _ties(self, ties: str | None, response: int) -> str:
        """How predictions and charts take them."""
        check_choice("ties", ties, (None, "step", "spread"))
        return ties or self._default_ties[response]

    def _levels(self, variable: Any) -> list[Any]:
        """Of a factor, the reference first."""
        levels = self._data.design.levels
        if variable not in levels:
            raise InputError(
                f"{variable!r} is no factor of the design; those are {listing(levels) or 'none'}. "
                "For a numeric variable, name the values to compare."
            )
        return levels[variable]

    def _compared_levels(self, variable: Any) -> list[Any]:
        """Standardised; or as they are, if they have no covariates in common."""
        levels: list[Any] = [{variable: level} for level in self._levels(variable)]
        if self._overlap(levels) is not None:
            return levels
        return [Over(self._covered(each)[0], {}, {}, short_name(each)) for each in levels]

    def _natural_samples(self, most: int) -> list[Any]:
        """What to show if none are named: the samples, or beside covariates a factor's levels."""
        design = self._data.design
        has_covariate = len(design.levels) < len(design.variables)
        if self._fit.problem.grouped and len(design) <= (5 if has_covariate else most):
            return design.labels
        for variable, levels in design.levels.items():
            if len(levels) <= most and len(design.variables) > 1:
                return self._compared_levels(variable)
        variable, values = next(iter(design.variables.items()))
        if design.saturated and len(design) <= most:
            return design.labels
        if design.levels or not isinstance(values, np.ndarray):
            raise InputError(
                f"A plot shows up to {most} samples, not {len(design):,}. "
                "Choose some with samples=[...]."
            )
        sizes = self._data.sizes
        deciles = np.quantile(values, [0.1, 0.5, 0.9], weights=sizes, method="inverted_cdf")
        if deciles.dtype.kind == "f" and np.ptp(deciles):
            deciles = deciles.round(2 - int(np.floor(np.log10(np.ptp(deciles)))))  # for the legend
        return [{variable: value} for value in dict.fromkeys(deciles.tolist())]

    def _chosen(self, samples: Any, most: int) -> list[Any]:
        labels = self._natural_samples(most) if samples is None else self._data.listed(samples)
        labels = [samples] if labels is None else labels
        if not 0 < len(labels) <= most:
            raise InputError(f"A plot shows from 1 to {most} samples, not {len(labels):,}.")
        return labels
