"""The results' comparisons of levels, and functions of whole fits."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.tools.numdiff import approx_fprime
lazy from matplotlib.axes import Axes

from .. import plots
from ..blocks import Array, progress
from ..data.over import Over
from ..exceptions import InputError, check_alpha, check_choice, check_function
from ..inference.distributions.distribution import FittedDistribution
from ..inference.distributions.pooling import full_pooling
from ..inference.estimates import bootstrap, effects, functionals
from ..inference.estimates.bootstrap import Bootstrap
from ..inference.estimates.estimate import Estimate
from ..inference.parameters.coefficients import Coefficients
from ..inference.parameters.resampling import Seed
from ..likelihood.problem.sampling import Sampling
from .base import FitResults
from .estimates import EstimateMethods
from .options import FitOptions

PLOTTED_LEVELS = np.linspace(0.05, 0.95, 37)  # of the quantiles. Further out, bands flood the frame
DELTA_STEP = 2e-4  # in standard errors: of the central differences in the delta method


def _resampled(
    kind: type[FitResults],
    model: Any,
    options: FitOptions,
    statistic: Callable[[Any], Any],
    rows: Array,
    units: Array,
) -> tuple[Any, bool]:
    """The statistic of a refit to these rows, and whether that fit is separated."""
    model = model._with_tilt(model._tilt.resampled(rows))
    sampling = Sampling(None if options.sampling.is_independent else units)
    options = replace(options, method="newton", sampling=sampling)
    results = kind(model, model._tilt, options)
    if not results.converged:
        raise InputError("The refit did not converge.")
    return statistic(results), results.separated


def _stacked(tables: dict[tuple[Any, ...], pd.DataFrame], names: list[Any]) -> pd.DataFrame:
    """One above another, with their keys as new first levels of the index."""
    keys = [
        (*outer, *(key if table.index.nlevels > 1 else [key]))
        for outer, table in tables.items()
        for key in table.index
    ]
    inner = next(iter(tables.values())).index.names
    return pd.concat(list(tables.values())).set_axis(
        pd.MultiIndex.from_tuples(keys, names=[*names, *inner])
    )


def _no_overlap(variable: Any) -> InputError:
    return InputError(
        f"The levels of {variable!r} have hardly any covariates in common, so the data cannot "
        "compare them at like covariates. Drop the covariate that tells them apart; or to "
        f"extrapolate, name the rows yourself, as in res.mean(over(rows, {{{variable!r}: ...}}))."
    )


class ComparisonMethods(EstimateMethods):
    def _is_covariate(self, variable: Any) -> bool:
        """Whether it is a column of numbers that the formula uses as such, and not as labels."""
        data = self._data
        labelling = [*data.design.levels, *data.design.site_columns]
        is_other = variable in data.columns and variable not in labelling
        return is_other and data.column(variable).dtype.kind in "iuf"

    def _quartiles(self, variable: Any) -> list[Any]:
        """The lower and the upper, as values that occur; or else an indicator's two values."""
        values = self._data.column(variable).to_numpy()
        if len(distinct := np.unique(values)) == 2:
            return distinct.tolist()
        weights = self._fit.rows.weights
        lower, upper = np.quantile(values, [0.25, 0.75], weights=weights, method="inverted_cdf")
        if lower == upper:
            raise InputError(
                f"Both quartiles of {variable!r} are {lower:g}. Name the values to compare."
            )
        return [lower.item(), upper.item()]

    def _compared(self, variable: Any, values: Sequence[Any] | None) -> list[Any]:
        if np.ndim(variable):
            raise InputError(
                f"Name one variable at a time, not {variable!r}. See by= for subgroups."
            )
        if values is None and self._is_covariate(variable):
            levels = self._quartiles(variable)
        elif values is None:
            levels = self._levels(variable)
        else:
            levels = list(dict.fromkeys(np.array(values, object).ravel().tolist()))
        if len(levels) < 2:
            raise InputError("values must name two or more, with the reference first.")
        return levels

    def _paired(
        self, variable: Any, pairs: dict[Any, tuple[Any, Any]], among: Array | None, pooling: str
    ) -> tuple[dict[Any, list[FittedDistribution]], dict[Any, float]]:
        """Each pair of levels, averaged over the covariates that both have; and those rows' share.

        A pair that has none in common gets no distributions.
        """
        made: dict[Any, FittedDistribution] = {}
        distributions = {}
        shares = dict.fromkeys(pairs, 0.0)
        for name, levels in pairs.items():
            shared = self._overlap([{variable: level} for level in levels])
            if shared is None or not (members := shared if among is None else shared & among).any():
                continue
            shares[name] = 1.0 if shared.all() else self._share_of(members, among)
            keys = [(level, members.all() or members.tobytes()) for level in levels]
            for level, key in zip(levels, keys, strict=True):
                if key in made:
                    continue
                values = {variable: level}
                if among is None and not self._leaves_columns(values):  # it is a sample
                    mixture = self._mixture(values, pooling)
                else:
                    mixture = self._with_values(values, members, pooling)
                made[key] = self._poolings.distribution(pooling, mixture)
            distributions[name] = [made[key] for key in keys]
        return distributions, shares

    def _among(self, over: Any) -> tuple[Over | None, Array | None]:
        """The rows that a public method's `over` names, and whether each observation is one."""
        if over is None:
            return None, None
        chosen = over if isinstance(over, Over) else Over.checked(over, None, 2)
        if chosen.values:
            raise InputError("over takes rows alone. Leave its values out.")
        return chosen, self._data.members(chosen)

    def _effects_among(
        self,
        variable: Any,
        pairs: dict[Any, tuple[Any, Any]],
        among: Array | None,
        pooling: str,
        tabulate: Callable[[dict[Any, list[FittedDistribution]]], dict[Any, pd.DataFrame]],
    ) -> pd.DataFrame | None:
        """The table of all pairs within some rows; None if no pair overlaps there."""
        distributions, shares = self._paired(variable, pairs, among, pooling)
        if not distributions:
            return None
        tables = tabulate(distributions)
        blank = next(iter(tables.values())) * np.nan
        blocks = {(name,): tables.get(name, blank).assign(overlap=shares[name]) for name in pairs}
        return _stacked(blocks, ["level"])

    def _observed_pairs(
        self, variable: Any, pairs: dict[Any, tuple[Any, Any]], members: Array
    ) -> dict[Any, tuple[Any, Any]]:
        """Those whose levels both occur in a subgroup. Any other effect would be borrowed."""
        if not self._data.design.sets_levels([variable]):
            return pairs
        occurs = cache(lambda level: (self._covered({variable: level})[0] & members).any())
        return {name: levels for name, levels in pairs.items() if all(map(occurs, levels))}

    def effects(
        self,
        variable: Any,
        values: Sequence[Any] | None = None,
        *,
        by: Any = None,
        over: Any = None,
        scale: str = "difference",
        quantiles: Sequence[float] = (),
        at: Sequence[float] = (),
        pairwise: bool = False,
        adjust: str | None = None,
        alpha: float = 0.05,
        response: str | None = None,
        upto: float | None = None,
        pooling: str = "adaptive",
    ) -> pd.DataFrame:
        """How the distribution differs between the levels of one variable, averaged over the rest.

        Parameters
        ----------
        variable : str
            A column of the design.
        values : sequence, optional
            The values to compare, with the reference first. By default, a factor's levels, or a
            covariate's lower and upper quartiles.
        by : str, array_like or list, optional
            Any column, or several. Each subgroup gets the effects in its own rows, whether or not
            the formula has the column. One that lacks a level gets none for that level.
        over : str or array_like, optional
            A query or a mask of the rows to average over, such as the treated. By default, all.
        scale : {"difference", "ratio"}
            Ratios need a response that is never negative, but for the risks `at`.
        quantiles : sequence of float
            Levels of quantiles to compare, besides the median.
        at : sequence of float
            Values or times at which to compare the CDFs: the risks of an event by then.
        pairwise : bool
            Compare all pairs, and not just each level with the reference.
        adjust : str, optional
            A method of statsmodels' ``multipletests``, applied to each measure's comparisons.
        alpha : float
            0.05 gives 95% intervals.
        response : str, optional
            Needed if there are several.
        upto : float, optional
            Compare restricted means, as in `mean`. Under censoring, the default is the end of the
            shortest follow-up, which the measure's name gives.
        pooling : {"adaptive", "full", "none"}
            As in `mean`.

        Returns
        -------
        DataFrame
            Indexed by level and measure, with columns ``estimate``, ``se``, ``lower``, ``upper``,
            ``pvalue``, on request ``pvalue_adjusted``, and the two figures that are compared: the
            level's ``value`` and the ``reference``'s. The measures are the differences of means and
            of quantiles (with ``ties="spread"``), the ratio of standard deviations, and the
            superiority P(Y > Y_ref), with ties halved. Those that censoring leaves unknown are left
            out, or have limits alone. Right-censored times also get the average hazard ratio up to
            the horizon, which needs no proportional hazards.

            Two levels are averaged only over covariates that both have. If that leaves rows out, a
            column ``overlap`` gives the share that remains; a pair with none is NaN.

        Examples
        --------
        >>> res.effects("species").loc["Gentoo"].estimate.round().to_dict()
        {'mean difference': 27.0, 'median difference': 26.0, 'sd ratio': 1.0, 'superiority': 1.0}
        """
        check_choice("scale", scale, ("difference", "ratio"))
        column = self._data.response(response)
        if (
            scale == "ratio"
            and not np.size(at)
            and (least := self._fit.problem.values[column].min()) < 0
        ):
            raise InputError(
                f"A ratio needs responses of zero or more, but the least is {least:g}."
            )
        points = np.array(at, object).ravel().tolist()
        levels = np.ravel(quantiles).tolist()
        measures = effects.Measures(
            column, levels, points, self._categories(column), upto, scale, self._data.are_times
        )
        tabulate = partial(effects.effects, measures=measures, adjust=adjust, alpha=alpha)

        levels = self._compared(variable, values)
        pairs = {level: (level, levels[0]) for level in levels[1:]}
        if pairwise:
            pairs = {f"{b} vs {a}": (b, a) for a, b in combinations(levels, 2)}
        chosen, among = self._among(over)
        if by is None:
            table = self._effects_among(variable, pairs, among, pooling, tabulate)
        else:
            names, subgroups = self._subgroups(by)
            found = {}
            for key, members in progress(subgroups.items(), "subgroup"):
                members = members if among is None else members & among
                # Each level of the variable itself asks for the effect on those who have it.
                own = pairs if variable in names else self._observed_pairs(variable, pairs, members)
                found[key] = self._effects_among(variable, own, members, pooling, tabulate)
            tables = {key: each for key, each in found.items() if each is not None}
            table = _stacked(tables, names) if tables else None
        if table is None:
            raise _no_overlap(variable)
        if np.allclose(table.overlap, 1):
            table = table.drop(columns="overlap")
        facts = [variable if pairwise else f"against {variable}={levels[0]}"]
        if len(self._data.columns) > 1:
            facts.append("standardised" + ("" if chosen is None else f" over {chosen.subject}"))
        table.attrs["pooling"] = str(self._poolings[pooling])
        if pooling != "adaptive":
            facts.append(f"pooling {pooling}")
        return table.rename_axis(columns="; ".join(map(str, facts)))

    def plot_effects(
        self,
        variable: Any,
        values: Sequence[Any] | None = None,
        *,
        over: Any = None,
        ax: Axes | None = None,
        alpha: float = 0.05,
        response: str | None = None,
        pooling: str = "adaptive",
    ) -> Axes:
        """Draw each level's quantiles less the reference's, with a simultaneous band.

        Parameters
        ----------
        variable, values, over, alpha, response, pooling
            As in `effects`.
        ax : Axes, optional

        Returns
        -------
        Axes

        Examples
        --------
        >>> res.plot_effects("species").get_xlabel()
        'level of the quantile'
        """
        check_alpha(alpha)
        levels = self._compared(variable, values)
        q = PLOTTED_LEVELS
        pairs = {level: (level, levels[0]) for level in levels[1:]}
        distributions, shares = self._paired(variable, pairs, self._among(over)[1], pooling)
        if not distributions:
            raise _no_overlap(variable)
        column = self._data.response(response)
        quantiles = cache(
            partial(functionals.quantile, name="", response=column, q=q, ties="spread")
        )
        curves = {}
        for level, (own, base) in distributions.items():
            difference = quantiles(own) - quantiles(base)
            lower, upper = difference.conf_int(alpha, simultaneous=True).T
            columns = {"estimate": difference.value, "lower": lower, "upper": upper}
            label = f"{variable}: {level} - {levels[0]}"
            if not np.isclose(shares[level], 1):
                label += f" ({shares[level]:.0%} of rows overlap)"
            curves[label] = pd.DataFrame(columns, q)
        name = self._data.responses[column]
        kind = "Standardised difference" if len(self._data.columns) > 1 else "Difference"
        title = f"{kind} of quantiles"
        if len(curves) <= plots.MAX_INSIDE:
            title += f", with {1 - alpha:.0%} simultaneous bands"
        return plots.curves_with_bands(
            ax, curves, "level of the quantile", f"difference in {name}", title
        )

    def delta_method(self, function: Callable[[pd.Series], Any]) -> Estimate:
        """A smooth function of `params`. The result's ``wald_test`` tests a nonlinear hypothesis.

        Parameters
        ----------
        function : callable
            Takes a Series like `params`, and gives one number or several.

        Returns
        -------
        Estimate

        Examples
        --------
        >>> res.delta_method(lambda b: np.exp(b.iloc[1])).conf_int().shape
        (2,)
        """
        check_function("function", function, "lambda b: np.exp(b.iloc[0])")
        if not self.df_model:
            raise InputError("This model has no parameters to transform.")
        fit = self._estimate
        coefficients = Coefficients.of(fit, self._tilt)
        errors = np.sqrt(np.abs(fit.solution.covariance.diagonal())) + 1e-300

        def at(move: Array) -> Array:  # in standard errors, so one step suits every coefficient
            params = replace(coefficients, slopes=fit.slopes + errors * move).values
            return np.ravel(function(pd.Series(params, self._names))).astype(float)

        origin = np.zeros(self.df_model)
        by_move = approx_fprime(origin, at, DELTA_STEP, centered=True)
        jacobian = by_move.reshape(-1, len(origin)) / errors
        value = function(self.params.copy())
        labels = [f"f{j}" for j in range(np.size(value))]
        if isinstance(value, pd.Series):
            labels = [str(label) for label in value.index]
        full = self._poolings.full if fit is self._fit else full_pooling(fit)
        jacobian = np.nan_to_num(jacobian)
        influence = full.of_coefficients(self._tilt, jacobian)
        influence = influence.scale(self._tested.widening(jacobian))
        return Estimate(at(origin), influence, labels, not np.ndim(value))

    def bootstrap(
        self,
        statistic: Callable[[Any], Any],
        *,
        n_resamples: int = 999,
        rng: Seed = None,
        n_jobs: int | None = None,
    ) -> Bootstrap:
        """Refit on resamples, and apply a statistic to each.

        Parameters
        ----------
        statistic : callable
            Takes results, and gives numbers or an `Estimate`.
        n_resamples : int
        rng : int or Generator, optional
        n_jobs : int, optional
            joblib's workers, which do not affect the result.

        Returns
        -------
        Bootstrap

        Notes
        -----
        Rows are drawn within samples, or whole clusters if there are any. With covariates they are
        drawn freely. Each resample repeats the choice of how far to pool.

        Examples
        --------
        >>> boot = res.bootstrap(lambda r: r.mean("Gentoo"), n_resamples=49, rng=0)
        >>> bool(0.4 < boot.se.iloc[0] < 0.8)
        True
        """
        check_function("statistic", statistic, "lambda res: res.quantile(None, 0.5)")
        analyse = partial(_resampled, type(self), self.model, self._options, statistic)
        return bootstrap.bootstrap(self._fit, statistic(self), analyse, n_resamples, rng, n_jobs)
