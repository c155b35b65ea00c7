"""The results' comparisons of levels, and functions of whole fits."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from statsmodels.tools.numdiff import approx_fprime

from .. import plots
from ..blocks import Array
from ..exceptions import InputError, check_alpha
from ..inference import bootstrap, effects
from ..inference.bootstrap import Bootstrap
from ..inference.coefficients import Coefficients
from ..inference.estimates import Estimate
from ..inference.pooling import full_pooling
from ..inference.resampling import Seed
from .base import FitResults
from .estimates import EstimateMethods
from .options import FitOptions

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _resampled(
    kind: type[FitResults],
    model: Any,
    options: FitOptions,
    statistic: Callable[[Any], Any],
    rows: Array,
    units: Array,
) -> tuple[Any, bool]:
    model = model._with_tilt(model._tilt.resampled(rows))
    options = replace(options, method="newton", cluster=None if options.cluster is None else units)
    results = kind(model, model._tilt, options)
    if not results.converged:
        raise InputError("The refit did not converge.")
    return statistic(results), results.separated


class ComparisonMethods(EstimateMethods):
    def _compared(self, variable: Any, values: Sequence[Any] | None) -> list[Any]:
        if values is None:
            levels = self._levels(variable)
        else:
            levels = list(dict.fromkeys(np.ravel(values).tolist()))
        if len(levels) < 2:
            raise InputError("values must name two or more, with the reference first.")
        return levels

    def effects(
        self,
        variable: Any,
        values: Sequence[Any] | None = None,
        *,
        quantiles: Sequence[float] = (),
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
            The values to compare, with the reference first. By default, a factor's levels.
        quantiles : sequence of float
            Levels of quantiles to compare, besides the median.
        pairwise : bool
            Compare all pairs, and not just each level with the reference.
        adjust : str, optional
            A method of statsmodels' ``multipletests``, applied to each measure's comparisons.
        alpha : float
            0.05 gives 95% intervals.
        response : str, optional
            Needed if there are several.
        upto : float, optional
            Compare restricted means, as in `mean`.
        pooling : {"adaptive", "full", "none"}
            As in `mean`.

        Returns
        -------
        DataFrame
            Indexed by level and measure, with columns ``estimate``, ``se``, ``lower``, ``upper``,
            ``pvalue`` and, on request, ``pvalue_adjusted``. The measures are the differences of
            means and of quantiles (with ``ties="spread"``), the ratio of standard deviations, and
            the superiority P(Y > Y_ref), with ties halved. Those that censoring leaves unknown are
            left out or NaN.

        Examples
        --------
        >>> res.effects("species").loc["Gentoo"].estimate.round().to_dict()
        {'mean difference': 27.0, 'median difference': 26.0, 'sd ratio': 1.0, 'superiority': 1.0}
        """
        levels = self._compared(variable, values)
        source = self._poolings[pooling]
        distributions = {}
        for level in levels:
            distributions[level] = source.distribution(self._rows({variable: level}))
        pairs = {level: (level, levels[0]) for level in levels[1:]}
        if pairwise:
            pairs = {f"{b} vs {a}": (b, a) for a, b in combinations(levels, 2)}
        column = self._data.response(response)
        quantiles = np.ravel(quantiles).tolist()
        table = effects.effects(distributions, pairs, column, quantiles, upto, adjust, alpha)
        against = variable if pairwise else f"against {variable}={levels[0]}"
        table.attrs["pooling"] = str(source)
        return table.rename_axis(columns=f"{against}; pooling {pooling}")

    def plot_effects(
        self,
        variable: Any,
        values: Sequence[Any] | None = None,
        *,
        ax: Axes | None = None,
        alpha: float = 0.05,
        response: str | None = None,
        pooling: str = "adaptive",
    ) -> Axes:
        """Draw each level's quantiles less the reference's, with a simultaneous band.

        Parameters
        ----------
        variable, values, alpha, response, pooling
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
        q = np.linspace(0.05, 0.95, 37)
        options: dict[str, Any] = {"response": response, "ties": "spread", "pooling": pooling}
        reference = self.quantile({variable: levels[0]}, q, **options)
        curves = {}
        for level in levels[1:]:
            difference = self.quantile({variable: level}, q, **options) - reference
            lower, upper = difference.conf_int(alpha, simultaneous=True).T
            columns = {"estimate": difference.value, "lower": lower, "upper": upper}
            curves[f"{variable}: {level} - {levels[0]}"] = pd.DataFrame(columns, q)
        name = self._data.responses[self._data.response(response)]
        title = f"Difference of quantiles, with {1 - alpha:.0%} simultaneous bands"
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
        if not self.df_model:
            raise InputError("A known weight function has no parameters to transform.")
        fit = self._estimate
        coefficients = Coefficients.of(fit, self._tilt)
        errors = np.sqrt(np.abs(fit.solution.covariance.diagonal())) + 1e-300

        def at(move: Array) -> Array:  # in standard errors, so one step suits every coefficient
            params = replace(coefficients, slopes=fit.slopes + errors * move).values
            return np.ravel(function(pd.Series(params, self._names))).astype(float)

        origin = np.zeros(self.df_model)
        jacobian = approx_fprime(origin, at, 2e-4, centered=True).reshape(-1, len(origin)) / errors
        value = function(self.params.copy())
        labels = [f"f{j}" for j in range(np.size(value))]
        if isinstance(value, pd.Series):
            labels = [str(label) for label in value.index]
        full = self._poolings.full if fit is self._fit else full_pooling(fit)
        influence = full.of_coefficients(self._tilt, np.nan_to_num(jacobian))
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
        analyse = partial(_resampled, type(self), self.model, self._options, statistic)
        return bootstrap.bootstrap(self._fit, statistic(self), analyse, n_resamples, rng, n_jobs)
