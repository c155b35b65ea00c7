"""The results' chart of means or quantiles over a covariate."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes

from .. import plots
from ..blocks import Array, progress
from ..data.design import level_name
from ..exceptions import InputError, check_choice, listing
from ..inference.distributions.mixture import Mixture
from ..inference.distributions.positivity import Covariates, in_gaps
from ..inference.estimates import functionals
from ..inference.estimates.estimate import Estimate, join
from ..likelihood.problem.problem import mid_distribution
from . import chart_grid
from .curves import with_limits
from .estimates import EstimateMethods, Functional

FEW_CURVES = 3  # whose bands can still be told apart where they overlap
MAX_LEVELS = 7  # of the factor in a partial plot, each with a colour
# Each point of a curve over a covariate costs an average over the design, so a large one has fewer.
GRID_POINTS, GRID_WORK = (25, 50), 4 * 10**6
LEAST_CURVE_ROWS = 5  # of a level among larger ones. With fewer, its band would flood the frame
MAX_SCATTER = 10_000  # dots, beyond which they are a blot and slow to draw
# Among more rows than this a mean's band is a thin line, and their scatter would flatten it.
MANY_ROWS = 2000
DOTS, ROWS_PER_DOT = (4, 25), 50  # of one level, whose rows then give way to their means
LEAST_DOT_ROWS = 10  # since the mean of fewer would stretch the frame as a single row does
FOLLOWED_PAST = 1.25  # times a quantile's level, so that its interval has an upper end


class Request(NamedTuple):
    """What each group of a chart is to show."""

    variable: Any
    column: int  # of the response
    functional: Functional
    names: list[str]  # of its figures: "mean", or the quantiles' levels
    band: str | None
    alpha: float
    pooling: str
    binned: bool
    least_rows: int  # for a curve
    others: str  # the variables that are averaged over
    has_settings: bool  # whether the covariate takes a few values, each in several rows
    separates: bool  # whether it does the response, which is then undetermined between the rows


def _as_known_as_one_row(means: Estimate, deviations: Array) -> Estimate:
    """With errors of at most the response's `deviations`.

    Where x all but decides y, the mean moves in steps. The delta method takes a step's slope to go
    on for ever, though among the rows a mean is known at least as well as by one row.
    """
    kept = np.where(means.se > deviations, deviations / (means.se + 1e-300), 1)
    values = means._values[:, None]

    def limits(critical: Array) -> Array:
        return values + kept[:, None] * (means._interval(critical) - values)

    return Estimate(means._values, means._influence.scale(kept), means.labels, _limits=limits)


class ChartMethods(EstimateMethods):
    @property
    def _freq(self) -> Array:
        """The observations that each row stands for."""
        rows = self._fit.rows
        return np.ones(len(rows)) if rows.freq is None else rows.freq

    @property
    def _drawn_step(self) -> int:
        """One observation in so many is drawn."""
        return int(self._fit.rows.count) // MAX_SCATTER + 1

    def _separate_factor(self, name: Any, x: Array, curves: int) -> Any:
        """The only other variable, if it makes few curves; else a factor that lacks parts of x."""
        factors = self._data.design.levels
        if len(factors) == 1:
            ((variable, levels),) = factors.items()
            is_alone = variable in self._data.columns and not self._others([name, variable])
            if is_alone and len(levels) * curves <= FEW_CURVES:
                return variable
        covariate = Covariates(x[:, None], [0], np.ones(len(x)))
        for variable, levels in factors.items():
            if len(levels) <= MAX_LEVELS:
                owns = (self._covered({variable: level})[0] for level in levels)
                if any(covariate.lacking(own).any() for own in owns):
                    return variable
        return None

    def _partial_groups(self, by: Any, x: Array) -> dict[str, Array]:
        """The observations behind each set of curves."""
        if by is None:
            return {"": np.ones(len(x), bool)}
        names, groups = self._subgroups(by)
        if len(groups) > MAX_LEVELS:
            raise InputError(
                f"by may have up to {MAX_LEVELS} levels, and {listing(names)} has {len(groups)}."
            )
        # Columns may share a name, as two masks of one variable do.
        parts = (map("{}={}".format, names, map(level_name, key), strict=True) for key in groups)
        return dict(zip(map(", ".join, parts), groups.values(), strict=True))

    def _reached_level(self, subgroups: Iterable[Array]) -> float:
        """The median; or a lower quantile of times, if some subgroup is not followed so far."""
        if not self._data.are_times:
            return 0.5
        y = self._fit.problem.values[0]
        reached = 1.0
        for members in subgroups:
            mixture = Mixture.over(self._fit.problem, self._fit.problem.design, members)
            distribution = self._poolings.adaptive.distribution(mixture)
            reached = min(reached, distribution.masses @ (y <= distribution.limits[1]))
        return next((level for level in (0.5, 0.25) if FOLLOWED_PAST * level < reached), 0.1)

    def _partial_curves(
        self, request: Request, grid: Array, members: Array
    ) -> tuple[Estimate, Array]:
        """At each point in turn, all the functional's figures; and the response's deviations."""
        y = self._fit.problem.values[request.column]
        pooling = request.pooling
        estimates = []
        deviations = []
        for value in progress(grid.tolist(), "point"):
            mixture = self._with_values({request.variable: value}, members, pooling)
            if (mixture.rows == mixture.rows[0]).all():  # no other variable is left to vary
                mixture = Mixture.at(mixture.rows[0])
            distribution = self._poolings[pooling].distribution(mixture)
            estimates.append(request.functional(distribution, ""))
            masses = distribution.masses
            deviations.append(np.sqrt(masses @ (y - masses @ y) ** 2))
        return join(estimates), np.array(deviations)

    def _corrected_curve(self, curve: Estimate, members: Array, column: int) -> Estimate:
        """A group's means, moved so that over its own rows they average to those rows' mean."""
        mixture = self._averaged(self._fit.problem.design, members, {})
        corrected = self._poolings.distribution("adaptive", mixture)
        plug_in = self._poolings.adaptive.distribution(mixture)
        own, fitted = (functionals.mean(each, "", {"": column}) for each in (corrected, plug_in))
        # A shift could take the low end of a positive response's curve below zero.
        is_positive = own._positive and own.value > 0
        moved = curve * (own / fitted) if is_positive else curve + (own - fitted)
        return Estimate(moved._values, moved._influence, curve.labels)

    def _binned_rows(
        self, request: Request, x: Array, members: Array, curve: pd.Series, breaks: Array
    ) -> tuple[Array, Array]:
        """The means of x and y in equal runs of those of a group's rows that its curve spans.

        No run crosses any of the `breaks`. Other variables are averaged out: a run counts as the
        `curve` there, plus its mean residual. A very skewed response takes a ratio instead.
        """
        problem = self._fit.problem
        members = members & (x >= curve.index[0]) & (x <= curve.index[-1])
        rows = problem.rows.take(members)
        x = x[members]
        rank = np.unique(x, return_inverse=True)[1]
        shares = mid_distribution(rank, rows.weights / rows.weights.sum())
        dots = np.clip(rows.count // ROWS_PER_DOT, *DOTS)
        dots = np.clip(rows.count // LEAST_DOT_ROWS, 1, dots)
        run = np.unique((shares * dots).astype(int) + breaks.searchsorted(x), return_inverse=True)[
            1
        ]

        def means(values: Array) -> Array:
            return np.bincount(run, rows.weights * values) / np.bincount(run, rows.weights)

        y = problem.values[[request.column]]
        observed = means(y[0, rows.atom])
        if not request.others:
            return means(x), observed
        samples, sample = np.unique(rows.sample, return_inverse=True)
        fitted = means(self._poolings[request.pooling].means(problem.design[samples], y)[sample, 0])
        averaged = means(np.interp(x, curve.index, curve))
        if self._is_skewed(request.column):
            return means(x), averaged * observed / (fitted + 1e-300)
        return means(x), averaged + observed - fitted

    def _is_skewed(self, column: int) -> bool:
        return plots.scale_with_zeros(self._data.y[column]) != "linear"

    def _drawn_rows(self, column: int, x: Array, members: Array) -> tuple[Array, Array, Array]:
        """Each x; each response, or its limit or its interval's middle; and which are censored."""
        ends = self._freq[members].cumsum()
        observations = np.arange(0, ends[-1], self._drawn_step)
        shown = np.flatnonzero(members)[ends.searchsorted(observations, "right")]
        if self._data.bounds is None:
            return x[shown], self._data.y[column][shown], np.zeros(len(shown), bool)
        bounds = self._data.bounds[:, shown]
        return x[shown], bounds.mean(0, where=np.isfinite(bounds)), bounds[0] < bounds[1]

    def _chart_group(
        self, request: Request, x: Array, members: Array, is_level: bool
    ) -> tuple[plots.ChartGroup, str]:
        """One group's curves and dots, and a remark on any curve that is missing."""
        column, names, pooling = request.column, request.names, request.pooling
        freq = self._freq[members]
        if request.has_settings:
            grid, is_void = chart_grid.at_settings(x[members], freq)
        else:
            size = int(np.clip(GRID_WORK / self._data.design.matrix.size, *GRID_POINTS))
            grid, is_void = chart_grid.across(x[members], freq, size, request.separates)
        is_gap = is_void | in_gaps(grid, x, members, self._fit.rows.weights)
        fitted_at = grid[~is_gap]
        estimate, deviations = self._partial_curves(request, fitted_at, members)

        if request.binned:
            curve = pd.Series(estimate.value, fitted_at)
            dot_x, dot_y = self._binned_rows(request, x, members, curve, grid[is_gap])
            dots = dot_x, dot_y, np.zeros(len(dot_x), bool)
        else:
            dots = self._drawn_rows(column, x, members)

        if names == ["mean"]:
            estimate = _as_known_as_one_row(estimate, deviations)
            if is_level and pooling == "adaptive":
                estimate = self._corrected_curve(estimate, members, column)
        table = with_limits(estimate, np.repeat(fitted_at, len(names)), request.alpha)
        if request.band is None:
            table[["lower", "upper"]] = np.nan

        remark = "(at one value only)" * (len(grid) == 1)
        if table.estimate.isna().mean() > 0.5:
            remark = "(mostly beyond the follow-up)"
        if freq.sum() < request.least_rows:
            table, remark = table * np.nan, "(too few rows for a curve)"
        curves = {name: table.iloc[j :: len(names)].reindex(grid) for j, name in enumerate(names)}
        are_means = request.binned and freq.sum() >= DOTS[0] * ROWS_PER_DOT
        return plots.ChartGroup(curves, *dots, are_means), remark

    def _vertical_values(self, request: Request, groups: Iterable[plots.ChartGroup]) -> Array:
        """The values that decide the vertical scale. Local means are too noisy for that."""
        if not request.binned:
            return np.concatenate([group.y for group in groups])
        if not self._is_skewed(request.column):
            return np.empty(0)
        return np.concatenate([group.curves["mean"].estimate.dropna() for group in groups])

    def _on_scale(self, column: int, group: plots.ChartGroup, heights: Array) -> plots.ChartGroup:
        """With a mean's limits symmetric in logs if the axis is so, and within any bounds."""
        table = group.curves["mean"]
        if plots.scale_with_zeros(heights) != "linear" and table.estimate.min() > 0:
            factor = np.exp(table.upper / table.estimate - 1)
            table = table.assign(lower=table.estimate / factor, upper=table.estimate * factor)
        support = self._supports[column]
        return group._replace(curves={"mean": table.clip(support.low, support.high)})

    def _chart_captions(self, request: Request, by: Any) -> plots.ChartCaptions:
        names = request.names
        title = "Fitted mean" if names == ["mean"] else f"Fitted {names[0]} quantile"
        title = title if len(names) == 1 else "Fitted quantiles"
        title += f", with {1 - request.alpha:.0%} intervals" * bool(request.band)
        others = request.others
        if others:
            title += f"\nAveraged over {others}" + " in each group's own rows" * (by is not None)
        if request.binned:
            adjusted = ", adjusted for the other variables" * bool(others)
            notes = [f"Each dot is the mean of some neighbouring rows{adjusted}."]
            notes += ["Rows beyond a curve's ends are left out."] * (not request.has_settings)
        else:
            notes = [f"One row in {self._drawn_step} is drawn."] * (self._drawn_step > 1)
        response = self._data.responses[request.column]
        return plots.ChartCaptions(str(request.variable), response, title, notes)

    def plot_partial(
        self,
        variable: Any,
        *,
        by: Any = None,
        quantiles: Sequence[float] | None = None,
        ties: str | None = None,
        band: str | None = "pointwise",
        binned: bool | None = None,
        ax: Axes | None = None,
        alpha: float = 0.05,
        response: str | None = None,
        pooling: str = "adaptive",
    ) -> Axes:
        """Draw the mean or some quantiles over a covariate, with pointwise bands and the data.

        Parameters
        ----------
        variable : str
            A numeric column of the design.
        by : str, array_like or False, optional
            A column with up to seven levels. Each gets curves across its own range, averaged over
            its own rows, which also correct the level of its mean. By default, the only other
            variable if it makes up to three curves, or any factor whose levels lack parts of the
            range. False averages over all the rows.
        quantiles : sequence of float, optional
            By default the mean is drawn, or under censoring the median. Times that are not
            followed well past their median get the 25% or the 10% quantile.
        ties : {"step", "spread"}, optional
            As in `predict`.
        band : {"pointwise", None}
            Bands give way to their outlines if one would fill over 45% of the frame. There are
            none if the variable separates the response.
        binned : bool, optional
            Draw the means of up to 25 runs of each level's rows, in place of the rows. It is the
            default for the mean of over 2,000 rows.
        ax : Axes, optional
            Without it, the levels get a panel each if their curves would hide one another,
            and a variable that is very skewed, or logged in the formula, gets a log axis.
        alpha : float
            0.05 gives 95% bands.
        response : str, optional
            Needed if there are several.
        pooling : {"adaptive", "full", "none"}
            As in `mean`.

        Returns
        -------
        Axes
            The first, if there are panels.

        Examples
        --------
        >>> formula = "body_mass_g ~ C(sex) + flipper_length_mm"
        >>> fit = DensityRatio.from_formula(formula, datasets.load_penguins()).fit()
        >>> fit.plot_partial("flipper_length_mm", by="sex", quantiles=[0.1, 0.9]).get_ylabel()
        'body_mass_g'
        """
        check_choice("band", band, ("pointwise", None))
        data = self._data
        column = data.response(response)
        numeric = [name for name in data.columns if name not in data.design.levels]
        if variable not in numeric or data.column(variable).dtype.kind not in "if":
            raise InputError(
                f"{variable!r} is no numeric column of the design; those are "
                f"{listing(numeric) or 'none'}. For a factor, use plot_effects or plot_densities."
            )
        x = data.column(variable).to_numpy(float)
        if by is None:
            by = self._separate_factor(
                variable, x, 1 if quantiles is None else len(np.ravel(quantiles))
            )
        elif by is False:
            by = None
        subgroups = self._partial_groups(by, x)
        if quantiles is None and data.censored:
            quantiles = [self._reached_level(subgroups.values())]
        names = ["mean"]
        functional: Functional = partial(functionals.mean, responses={"": column})
        if quantiles is not None:
            q = np.unique(functionals.points(quantiles, "quantiles", True))
            names = [f"{100 * level:g}%" for level in q]
            spread = self._ties(ties, column)
            functional = partial(functionals.quantile, response=column, q=q, ties=spread)
        if binned and quantiles is not None:
            raise InputError(
                "binned=True draws means, and so needs a mean's curve: no quantiles or censoring."
            )
        count = self._fit.rows.count
        if binned is None:
            binned = quantiles is None and count > MANY_ROWS
        least_rows = LEAST_CURVE_ROWS * (self.nobs / len(subgroups) >= LEAST_CURVE_ROWS)
        has_settings = len(np.unique(x)) <= min(count / 3, plots.FEW_POINTS)
        others = self._others([variable, *([] if by is None else self._subgroups(by)[0])])
        term_of = np.array(self._tilt.labels.term_of)
        separates = bool(self.params[term_of == variable].isna().any())
        if separates and not has_settings:
            band = None  # separation leaves the distributions between the rows without an error
        request = Request(
            variable,
            column,
            functional,
            names,
            band,
            alpha,
            pooling,
            binned,
            least_rows,
            others,
            has_settings,
            separates,
        )

        groups = {}
        for label, members in subgroups.items():
            group, remark = self._chart_group(request, x, members, len(subgroups) > 1)
            groups[f"{label} {remark}".strip()] = group
        heights = self._vertical_values(request, groups.values())
        if quantiles is None:
            groups = {key: self._on_scale(column, group, heights) for key, group in groups.items()}
        logs = (f"{name}({variable})" for name in ("log", "log2", "log10"))
        is_logged = any(log in term for log in logs for term in data.design.terms)
        return plots.chart(ax, groups, self._chart_captions(request, by), x, heights, is_logged)
