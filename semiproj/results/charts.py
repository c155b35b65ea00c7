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
from .curves import with_limits
from .estimates import EstimateMethods, Functional

FEW_CURVES = 3  # whose bands can still be told apart where they overlap
MAX_LEVELS = 7  # of the factor in a partial plot, each with a colour
# Each point of a curve over a covariate costs an average over the design, so a large one has fewer.
GRID_POINTS, GRID_WORK = (25, 50), 4 * 10**6
LEAST_CURVE_ROWS = 5  # of a level among larger ones. With fewer, its band would flood the frame
# A curve leaves out so many rows at each end, within these shares. Fewer could bend it into a hook.
END_ROWS, END_SHARES = 10, (0.01, 0.05)
MAX_SCATTER = 10_000  # dots, beyond which they are a blot and slow to draw
# Among more rows than this a mean's band is a thin line, and their scatter would flatten it.
MANY_ROWS = 2000
DOTS, ROWS_PER_DOT = (4, 25), 50  # of one level, whose rows then give way to their means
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


class ChartMethods(EstimateMethods):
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

    def _mean_table(
        self, request: Request, means: Estimate, grid: Array, deviations: Array
    ) -> pd.DataFrame:
        """A mean's limits are symmetric: on the log scale if the axis is, and within any bounds."""
        column = request.column
        table = with_limits(means, grid, request.alpha)
        # Where x all but decides y, the mean moves in steps. The delta method takes a step's slope
        # to go on for ever, though among the rows a mean is known at least as well as by one row.
        kept = np.where(means.se > deviations, deviations / (means.se + 1e-300), 1)
        table = table.sub(means.value, axis=0).mul(kept, axis=0).add(means.value, axis=0)
        if plots.scale_with_zeros(self._data.y[column]) != "linear" and table.estimate.min() > 0:
            factor = np.exp(table.upper / table.estimate - 1)
            table = table.assign(lower=table.estimate / factor, upper=table.estimate * factor)
        support = self._supports[column]
        return table.clip(support.low, support.high)

    def _binned_rows(
        self, request: Request, x: Array, members: Array, curve: pd.Series
    ) -> tuple[Array, Array]:
        """The means of x and y in equal runs of those of a group's rows that its curve spans.

        Other variables are averaged out: a row counts as the `curve` at its x, plus its residual.
        """
        problem = self._fit.problem
        members = members & (x >= curve.index[0]) & (x <= curve.index[-1])
        rows = problem.rows.take(members)
        x = x[members]
        y = problem.values[[request.column]]
        adjusted = y[0, rows.atom]
        if request.others:
            samples, sample = np.unique(rows.sample, return_inverse=True)
            fitted = self._poolings[request.pooling].means(problem.design[samples], y)[sample, 0]
            adjusted = adjusted - fitted + np.interp(x, curve.index, curve)

        rank = np.unique(x, return_inverse=True)[1]
        shares = mid_distribution(rank, rows.weights / rows.weights.sum())
        dots = np.clip(rows.count // ROWS_PER_DOT, *DOTS)
        run = np.unique((shares * dots).astype(int), return_inverse=True)[1]
        sizes = np.bincount(run, rows.weights)
        return np.bincount(run, rows.weights * x) / sizes, np.bincount(
            run, rows.weights * adjusted
        ) / sizes

    def _chart_group(
        self, request: Request, x: Array, members: Array, is_level: bool
    ) -> tuple[plots.ChartGroup, str]:
        """One group's curves and dots, and a remark on any curve that is missing."""
        column, names, pooling = request.column, request.names, request.pooling
        points = int(np.clip(GRID_WORK / self._data.design.matrix.size, *GRID_POINTS))
        grid = _grid(x[members], points, request.has_settings)
        estimate, deviations = self._partial_curves(request, grid, members)

        if request.binned:
            curve = pd.Series(estimate.value, grid)
            dot_x, dot_y = self._binned_rows(request, x, members, curve)
            dots = dot_x, dot_y, np.zeros(len(dot_x), bool)
        else:
            y, is_censored = self._as_drawn(column)
            shown = np.flatnonzero(members)[:: _thinning(x)]
            dots = x[shown], y[shown], is_censored[shown]

        if names != ["mean"]:
            table = with_limits(estimate, np.repeat(grid, len(names)), request.alpha)
        else:
            if is_level and pooling == "adaptive":
                estimate = self._corrected_curve(estimate, members, column)
            table = self._mean_table(request, estimate, grid, deviations)
        if request.band is None:
            table[["lower", "upper"]] = np.nan

        remark = "(at one value only)" * (len(grid) == 1)
        if table.estimate.isna().mean() > 0.5:
            remark = "(mostly beyond the follow-up)"
        if self._fit.rows.take(members).count < request.least_rows:
            table, remark = table * np.nan, "(too few rows for a curve)"
        table[in_gaps(table.index.to_numpy(), x, members, self._fit.rows.weights)] = np.nan
        curves = {name: table.iloc[j :: len(names)] for j, name in enumerate(names)}
        return plots.ChartGroup(curves, *dots, request.binned), remark

    def _chart_captions(self, request: Request, x: Array, by: Any) -> plots.ChartCaptions:
        names = request.names
        title = "Fitted mean" if names == ["mean"] else f"Fitted {names[0]} quantile"
        title = title if len(names) == 1 else "Fitted quantiles"
        title += f", with {1 - request.alpha:.0%} intervals" * bool(request.band)
        others = request.others
        if others:
            title += f"\nAveraged over {others}" + " in each group's own rows" * (by is not None)
        if request.binned:
            notes = [
                "Each dot is the mean of some neighbouring rows"
                + ", adjusted for the other variables" * bool(others)
                + "."
            ]
        else:
            notes = [f"One row in {_thinning(x)} is drawn."] * (_thinning(x) > 1)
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
        if binned is None:
            binned = quantiles is None and len(x) > MANY_ROWS
        least_rows = LEAST_CURVE_ROWS * (self.nobs / len(subgroups) >= LEAST_CURVE_ROWS)
        has_settings = len(np.unique(x)) <= min(len(x) / 3, plots.FEW_POINTS)
        others = self._others([variable, *([] if by is None else self._subgroups(by)[0])])
        term_of = np.array(self._tilt.labels.term_of)
        if self.params[term_of == variable].isna().any() and not has_settings:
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
        )

        groups = {}
        for label, members in subgroups.items():
            group, remark = self._chart_group(request, x, members, len(subgroups) > 1)
            groups[f"{label} {remark}".strip()] = group
        logs = (f"{name}({variable})" for name in ("log", "log2", "log10"))
        is_logged = any(log in term for log in logs for term in data.design.terms)
        return plots.chart(ax, groups, self._chart_captions(request, x, by), x, is_logged)

    def _as_drawn(self, response: int) -> tuple[Array, Array]:
        """Each response, or its limit or its interval's middle; and whether it is censored."""
        bounds = self._data.bounds
        if bounds is None:
            return self._data.y[response], np.zeros(len(self._data.sample), bool)
        return bounds.mean(0, where=np.isfinite(bounds)), bounds[0] < bounds[1]


def _thinning(x: Array) -> int:
    """One row in so many is drawn."""
    return len(x) // MAX_SCATTER + 1


def _grid(x: Array, points: int, has_settings: bool) -> Array:
    """Across the bulk of the values on the axis's scale, closer where they are, and at heaps."""
    distinct, counts = np.unique(x, return_counts=True)
    # The ends are rows' values. Between two far rows, the curve would end over no data.
    low = np.clip(END_ROWS / len(x), *END_SHARES)
    high = 1 - low
    ends = np.quantile(x, low, method="higher"), np.quantile(x, high, method="lower")
    ends = ends if ends[0] < ends[1] else (distinct[0], distinct[-1])
    if has_settings or len(distinct) == 1:
        return distinct[distinct == distinct.clip(*ends)]
    by_rank = np.quantile(x, np.linspace(low, high, points)).clip(*ends)
    forward: Any = np.positive
    back: Any = np.positive
    if plots.scale_with_zeros(x) != "linear":
        shift = np.quantile(x[x > 0], plots.SMALL_VALUES) * (x.min() == 0)
        forward, back = (lambda at: np.log(at + shift)), (lambda at: np.exp(at) - shift)
    even = np.linspace(forward(by_rank[0]), forward(by_rank[-1]), points)
    inner = back((forward(by_rank) + even) / 2)[1:-1]
    heaps = distinct[(counts > max(len(x) / points, 1)) & (distinct == distinct.clip(*ends))]
    return np.unique(np.r_[by_rank[[0, -1]], inner.clip(*ends), heaps])
