"""From the user's names for distributions to mixtures of rows, and to their printed labels."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from ..blocks import Array, Index
from ..data.design import short_name
from ..data.over import Over
from ..density.support import Support, infer_support
from ..exceptions import InputError, check_choice, listing
from ..inference.distributions import positivity
from ..inference.distributions.distribution import FittedDistribution
from ..inference.distributions.empirical import enters_in_time
from ..inference.distributions.marginal import Ties
from ..inference.distributions.measured import Measured
from ..inference.distributions.mixture import Mixture
from ..inference.distributions.own_rows import OwnRows
from ..inference.distributions.positivity import Covariates
from ..inference.distributions.thinning import (
    LEAST_STRATA,
    Thinning,
    affordable_strata,
    normal_score_slopes,
)
from ..inference.parameters import theta
from .base import FitResults

MAX_SUBGROUPS = 200  # more suggest that `by` is a measurement
SHOWN_SITES = 12  # in a plot, if there are too many for all
MAX_NAMED = 4  # variables in a title
MAX_BY = 8  # columns. A longer list holds the values of one
MAX_SETTINGS = 5  # of a covariate, that a plot shows one by one. More give way to its deciles
SAME = 1e-9  # the relative difference within which two codings of a row agree


class NamingMethods(FitResults):
    _latest_thinning: tuple[Any, Thinning] | None = None  # a chart asks for it many times

    def _standardised(
        self, l: Any, pooling: str = "adaptive", samples: Index = slice(None)
    ) -> Array:
        """The design's row that `l` names, or those of the samples if it leaves columns out."""
        if isinstance(l, Over):
            raise InputError("This needs a value for every variable of the design, and no average.")
        design = self._data.design
        sample = None if isinstance(l, Mapping | pd.Series) else design.position(l)
        if sample is not None:
            return self._fit.problem.design[[sample]]
        rows = self._data.design_rows(l, samples)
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

    def _averaged(self, rows: Array, members: Array | None, values: Mapping[Any, Any]) -> Mixture:
        """Over the `members`, or all observations. `rows` are the design's with `values` set."""
        problem = self._fit.problem
        mixture = Mixture.at(rows[0]) if len(rows) == 1 else Mixture.over(problem, rows, members)
        members = np.ones(len(problem.rows), bool) if members is None else members
        if not self._data.design.sets_levels(values):
            return mixture
        if values:
            own = OwnRows.among(members, self._covered(values)[0], self._covariates(values))
            return replace(mixture, own=own)
        is_one_site = any(np.ptp(site[members]) == 0 for site in problem.site_of_rows)
        return mixture if is_one_site else replace(mixture, own=OwnRows(np.flatnonzero(members)))

    @property
    def _strata(self) -> int:
        design = self._data.design
        return affordable_strata(len(design.terms), len(design.columns))

    def _is_thinned(self, values: Mapping[Any, Any]) -> bool:
        """Whether these set a covariate, and leave very many rows to average over."""
        design = self._data.design
        if len(design) <= self._strata or not self._leaves_columns(values):
            return False
        return not set(values).isdisjoint(design.covariates)

    @cached_property
    def _score_slopes(self) -> Array:
        return normal_score_slopes(self._fit.problem, self._data.design.matrix)

    def _thinning(self, values: Mapping[Any, Any], members: Array) -> Thinning:
        key = frozenset(values), members.tobytes()
        if self._latest_thinning is None or self._latest_thinning[0] != key:
            matrix = self._data.design.matrix
            stays = self._staying(values, slice(None, None, len(matrix) // LEAST_STRATA))
            problem, slopes = self._fit.problem, self._score_slopes[stays]
            thinning = Thinning.of(problem, members, matrix[:, stays], slopes, self._strata)
            self._latest_thinning = key, thinning
        return self._latest_thinning[1]

    def _with_values(self, values: Mapping[Any, Any], members: Array, pooling: str) -> Mixture:
        """The average over the `members`, were they all to have these values."""
        if not self._is_thinned(values):
            return self._averaged(self._standardised(values, pooling), members, values)
        thinning = self._thinning(values, members)
        return thinning.mixture(self._standardised(values, pooling, thinning.chosen))

    # Overlap

    def _staying(self, values: Mapping[Any, Any], samples: Index = slice(None)) -> Array:
        """Whether each column of the design stays as it is, when these values are set."""
        matrix = self._data.design.matrix[samples]
        rows = self._data.design_rows(values, samples)[:, : matrix.shape[1]]
        return np.isclose(rows, matrix, rtol=SAME, atol=0).all(0)

    def _samples_at(self, rows: Array) -> Array:
        """Whether each sample's row of the user's design is this one, or its own among these."""
        return np.isclose(rows, self._data.design.rows, rtol=SAME, atol=0).all(1)

    def _samples_with(self, values: Mapping[Any, Any]) -> Array:
        """Whether each sample has these values."""
        design = self._data.design
        masks = [design.has_level(*item) for item in values.items()]
        if not masks or any(mask is None for mask in masks):
            return self._samples_at(self._data.design_rows(values))
        return np.all(np.array(masks), axis=0)

    @cached_property
    def _covariates_by_names(self) -> dict[frozenset[Any], Covariates]:
        return {}

    def _covariates(self, values: Mapping[Any, Any]) -> Covariates:
        """The design's columns that stay as they are when these values are set."""
        key = frozenset(values)
        if key not in self._covariates_by_names:
            data = self._data
            columns = np.flatnonzero(self._staying(values))
            self._covariates_by_names[key] = Covariates(data.design.matrix, columns, data.sizes)
        return self._covariates_by_names[key]

    @cached_property
    def _covered_by_values(self) -> dict[tuple[Any, ...], tuple[Array, Array]]:
        return {}

    def _covered(self, values: Mapping[Any, Any]) -> tuple[Array, Array]:
        """For each observation: whether it has these values, and whether any like it has."""
        key = tuple(values.items())
        if key not in self._covered_by_values:
            data = self._data
            own = self._samples_with(values)
            covered = np.ones(len(own), bool)
            # Random sites are alike but for chance, so none lacks anything.
            is_site = set(values) <= set(data.design.site_columns)
            can_show = data.sizes @ own >= positivity.LEAST_ROWS
            if can_show and not (data.design.saturated or is_site):
                covered = ~self._covariates(values).lacking(own)
            self._covered_by_values[key] = own[data.sample], covered[data.sample]
        return self._covered_by_values[key]

    def _overlap(self, levels: Sequence[Mapping[Any, Any]]) -> Array | None:
        """The observations whose covariates all these levels have; None if few of one are left."""
        if self._data.design.saturated:  # every cell has its own rows
            return np.ones(len(self._data.sample), bool)
        owns, covered = zip(*map(self._covered, levels), strict=True)
        shared = np.logical_and.reduce(covered)
        if shared.all():
            return shared
        shares = [self._share_of(shared, own) for own in owns if own.any()]
        is_enough = min(shares) >= positivity.LEAST_SHARE
        return shared if is_enough and shared.any() else None

    @cached_property
    def _joint_overlaps(self) -> dict[Any, Array | None]:
        return {}

    def _default_members(self, values: Mapping[Any, Any]) -> tuple[Array, bool]:
        """Where all of a factor's levels overlap, so that they compare; else where this lies.

        Also whether the factor's other levels are averaged over other rows.
        """
        levels = self._data.design.levels
        variable = next(iter(values), None)
        if len(values) != 1 or variable not in levels:
            return self._covered(values)[1], False
        if variable not in self._joint_overlaps:
            each = [{variable: level} for level in levels[variable]]
            self._joint_overlaps[variable] = self._overlap(each)
        shared = self._joint_overlaps[variable]
        return (self._covered(values)[1], True) if shared is None else (shared, False)

    def _share_of(self, members: Array, among: Array | None = None) -> float:
        weights = self._fit.rows.weights * (1 if among is None else among)
        return float(weights @ members / weights.sum())

    # Names

    def _leaves_columns(self, l: Any) -> bool:
        """Whether `l` is a dict that leaves some of the design's columns to be averaged over."""
        is_dict = isinstance(l, Mapping | pd.Series)
        return is_dict and not all(name in l for name in self._data.columns)

    def _mixture(self, l: Any, pooling: str = "adaptive") -> Mixture:
        """What any name stands for: some rows, one row of the design, or a standardised level."""
        if isinstance(l, Over) and l.values:
            return self._with_values(l.values, self._data.members(l), pooling)
        if isinstance(l, Over):
            return self._averaged(self._fit.problem.design, self._data.members(l), {})
        if not self._leaves_columns(l):
            rows = self._standardised(l, pooling)
            own = self._poolings.own_rows(rows[0])
            return replace(Mixture.at(rows[0]), own=own, note="a new site" * self._is_new(rows))
        values = dict(l)
        members, is_apart = self._default_members(values)
        note = "standardised"
        if not members.all():
            note += f" over the {self._share_of(members):.0%} of rows with overlap"
        apart = next(iter(values.items())) if is_apart else None
        return replace(self._with_values(values, members, pooling), note=note, apart=apart)

    def _distribution(self, l: Any, pooling: str) -> FittedDistribution:
        return self._poolings.distribution(pooling, self._mixture(l, pooling))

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

    def _variable_of(self, captions: Sequence[str]) -> str:
        """For a legend: what these are levels of, unless they say so themselves."""
        design = self._data.design
        are_bare = len(design) > 1 and not any("=" in each for each in captions)
        return ", ".join(map(str, design.variables)) * are_bare

    def _others(self, named: Collection[Any]) -> str:
        """For a title: the design's other columns, which an average runs over."""
        others = [str(name) for name in self._data.columns if name not in named]
        return ", ".join(others) if len(others) <= MAX_NAMED else f"{len(others)} other variables"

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

    def _subgroups(self, by: Any) -> tuple[list[Any], dict[tuple[Any, ...], Array]]:
        """The names of any columns, and the observations at each combination of their levels.

        A gap is no level. `by` is a column's name or its values, or a list of those.
        """
        data = self._data
        is_list = isinstance(by, list | tuple) and 0 < len(by) <= MAX_BY
        columns = list(by) if is_list else [by]
        names = [
            each if np.ndim(each) == 0 else getattr(each, "name", None) or "by" for each in columns
        ]
        table = pd.DataFrame({j: data.column(each).array for j, each in enumerate(columns)})
        grouped = table.groupby(list(table), observed=True)
        if not 0 < grouped.ngroups <= MAX_SUBGROUPS:
            raise InputError(
                f"{listing(names)} has {grouped.ngroups:,} values, and by takes from 1 to "
                f"{MAX_SUBGROUPS}. Group them, as in by=pd.cut(data.age, 3)."
            )
        codes = grouped.ngroup().to_numpy()
        keys = grouped.size().index.to_frame().itertuples(index=False, name=None)
        return names, {key: codes == code for code, key in enumerate(keys)}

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
    def _supports(self) -> list[Support]:
        problem = self._fit.problem
        responses = range(len(problem.values))
        return [infer_support(problem, j, None, self._tilt.point_masses) for j in responses]

    def _ties(self, ties: str | None, response: int) -> Ties:
        """How predictions and charts take them. A step has all of a rounded tie at or below it."""
        check_choice("ties", ties, (None, "step", "spread"))
        problem = self._fit.problem
        if problem.censored:  # half of the cell at a censoring limit lies beyond it
            return ties or "step"
        support = self._supports[response]
        if ties == "step" or not support.is_measured:
            return ties or "step"
        return Measured(problem, response, (support.low, support.high))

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

    def _sites(self, term: int) -> dict[str, Array]:
        """Each site's label, and whether each observation is in it."""
        data = self._data
        site = self._fit.problem.site_of_rows[term]
        naming = pd.concat(map(data.column, list(data.design.sites.values())[term]), axis=1)
        firsts = naming.iloc[np.unique(site, return_index=True)[1]].astype(str)
        return {":".join(parts): site == code for code, parts in enumerate(firsts.to_numpy())}

    def _shown_sites(self, most: int) -> list[Any]:
        """Those of the first term; or if they are too many, some from the lowest to the highest."""
        name = self._data.design.site_names[0]
        sites = [Over(rows, {}, {}, f"{name}={label}") for label, rows in self._sites(0).items()]
        if len(sites) <= most:
            return sites
        site, scores = self._fit.problem.site_of_rows[0], self._fit.problem.normal_scores()
        order = (np.bincount(site, scores) / np.bincount(site)).argsort(kind="stable")
        return [sites[j] for j in order[np.linspace(0, len(order) - 1, SHOWN_SITES).astype(int)]]

    def _natural_samples(self, most: int) -> list[Any]:
        """What to show if none are named: the samples, or beside covariates a factor's levels."""
        design = self._data.design
        if design.sites and not design.columns:
            return self._shown_sites(most)
        has_covariate = len(design.levels) < len(design.variables)
        if self._fit.problem.grouped and len(design) <= (MAX_SETTINGS if has_covariate else most):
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
