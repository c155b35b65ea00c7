"""The results' plots of estimates: survival curves and ranked sites."""

from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes

from .. import plots
from ..blocks import Array, progress
from ..exceptions import InputError, check_alpha, check_choice
from ..inference.distributions.empirical import own_sample
from ..inference.distributions.marginal import marginal_of
from ..inference.estimates import functionals
from ..inference.estimates.estimate import Estimate
from ..likelihood.problem.problem import mid_shares
from .estimates import EstimateMethods

MAX_CURVES = 28  # seven colours by four kinds of line
BAND_POINTS = 200  # at which a survival band is read, in rank and again in time
BANDED = 0.005, 0.995  # of survival. Before the first event or after the last, a band is a slab


def with_limits(
    estimate: Estimate, at: Array, alpha: float, simultaneous: bool = False
) -> pd.DataFrame:
    """A curve and its band, as the plots take them."""
    lower, upper = estimate.conf_int(alpha, simultaneous=simultaneous).T
    return pd.DataFrame({"estimate": estimate.value, "lower": lower, "upper": upper}, at)


class CurveMethods(EstimateMethods):
    # Survival

    def _survival_curve(self, l: Any, column: int, pooling: str) -> pd.Series:
        """At every step, up to its own limits."""
        distribution = self._distribution(l, pooling)
        marginal = marginal_of(distribution, column)
        known = self._fit.problem.intervals
        y = marginal.distinct if known is None else known.points[:, ::2]
        y = np.unique(y.clip(*distribution.limits))
        if known is None and self._data.censored.get("right") and "left" not in self._data.censored:
            start = 0.0 if self._data.entry is None else self._data.entry.min()
            y = np.union1d(min(start, y[0]), y)
        return pd.Series(1 - marginal.cdf(y), y)

    def _own_survival(self, l: Any, column: int, y: Array) -> pd.Series:
        problem = self._fit.problem
        own = own_sample(problem, problem.rows.take(self._observations(l)))
        known = problem.intervals
        values = problem.values[column] if known is None else known.extents[1]
        masses = np.bincount(y.searchsorted(values[own.atoms]), own.masses, len(y) + 1)
        return pd.Series(1 - masses.cumsum()[:-1], y)

    def _at_risk(self, l: Any, times: Array) -> Array:
        data = self._data
        assert data.bounds is not None
        at_risk = (data.bounds[0] >= times[:, None]) & self._observations(l)
        if data.entry is not None:
            start = data.entry.min()  # those who enter then are counted then
            at_risk &= (
                data.entry < np.where(times == start, np.nextafter(start, np.inf), times)[:, None]
            )
        return at_risk.sum(1) if data.freq is None else at_risk @ data.freq

    def plot_survival(
        self,
        samples: Any = None,
        *,
        ax: Axes | None = None,
        at_risk: bool = True,
        band: str | None = "pointwise",
        alpha: float = 0.05,
        response: str | None = None,
        pooling: str = "adaptive",
    ) -> Axes:
        """Draw fitted survival curves, over each sample's own: Kaplan and Meier's, or Turnbull's.

        Parameters
        ----------
        samples : list, optional
            Up to 28. By default all samples, or beside covariates the levels of a factor.
        ax : Axes, optional
        at_risk : bool
            Print the numbers at risk under the axis, if the response is right-censored.
        band : {"pointwise", "simultaneous", None}
        alpha : float
            0.05 gives 95% bands.
        response : str, optional
            Needed if there are several.
        pooling : {"adaptive", "full", "none"}
            As in `mean`.

        Returns
        -------
        Axes

        Examples
        --------
        >>> res.plot_survival().get_ylim()[0]
        np.float64(0.0)
        """
        check_choice("band", band, ("pointwise", "simultaneous", None))
        check_alpha(alpha)
        column = self._data.response(response)
        labels = self._chosen(samples, MAX_CURVES)
        curves = {}
        for l in labels:
            curve = self._survival_curve(l, column, pooling)
            y = curve.index.to_numpy()
            # The band is read at points evenly spread in rank and in time.
            even = y[:-1].searchsorted(np.linspace(y[0], y[-1], BAND_POINTS))
            at = y[np.union1d(even, np.linspace(0, len(y) - 1, BAND_POINTS).astype(int))]
            limits = None
            if band is not None:
                survival = self.survival(l, at, response=response, pooling=pooling)
                limits = with_limits(survival, at, alpha, band == "simultaneous")
                # Survival only falls, so a later lower limit holds earlier, and likewise above.
                limits["lower"] = limits.lower[::-1].cummax()
                limits["upper"] = limits.upper.cummin()
                limits = limits.where(limits.estimate.between(*BANDED), axis=0)
            has_own = pooling != "none" and self._is_as_observed(l)
            own = self._own_survival(l, column, y) if has_own else None
            curves[self._caption(l)] = curve, limits, own
        are_times = self._data.are_times
        y_name = "survival probability" if are_times else "probability of a larger value"
        ax = plots.survival(ax, curves, self._data.responses[column], y_name)
        title = f"Fitted curves, with {1 - alpha:.0%} {band} bands" if band else ""
        plots.name_curves([ax], self._variable_of(list(curves)), title)
        if at_risk and are_times:
            times = plots.visible_ticks(ax)
            plots.numbers_at_risk(ax, times, [self._at_risk(l, times) for l in labels])
        return ax

    # Sites

    def plot_sites(
        self,
        q: float = 0.5,
        *,
        term: str | None = None,
        ax: Axes | None = None,
        alpha: float = 0.05,
        response: str | None = None,
    ) -> Axes:
        """Rank the random sites by a quantile, with intervals and each site's own figure.

        Parameters
        ----------
        q : float
            The level of the quantile, which is taken with ``ties="spread"``.
        term : str, optional
            The grouping, such as ``"site"`` or ``"school:class"``. By default the first.
        ax : Axes, optional
        alpha : float
            0.05 gives 95% intervals.
        response : str, optional
            Needed if there are several.

        Returns
        -------
        Axes

        Notes
        -----
        Each site is averaged over its own rows, as its own figure is: that is
        ``quantile(over("site == 3"), q)``. For figures standardised over all the covariates, those
        of whole sites too, use ``quantile({"site": 3}, q)``.

        Examples
        --------
        >>> fit = DensityRatio.from_formula("body_mass_g ~ (1 | island)", datasets.load_penguins())
        >>> [label.get_text() for label in fit.fit().plot_sites().get_yticklabels()][-1]
        'Biscoe'
        """
        check_alpha(alpha)
        level = functionals.point(q, "q", probabilities=True)
        data = self._data
        column = data.response(response)
        names = data.design.site_names
        if not names:
            raise InputError("plot_sites needs a random term, as in 'y ~ (1 | site)'.")
        check_choice("term", term, [None, *names])
        position = names.index(term or names[0])
        problem = self._fit.problem
        figures = {}
        for label, members in progress(self._sites(position).items(), "site"):
            distribution = self._poolings.adaptive.distribution(
                self._averaged(problem.design, members, {})
            )
            estimate = functionals.quantile(distribution, "", column, level, "spread")
            own = own_sample(problem, problem.rows.take(members))
            y = problem.values[column, own.atoms]
            order = y.argsort()
            alone = np.interp(level, mid_shares(own.masses[order]), y[order])
            alone = alone if alone == np.clip(alone, *problem.limits) else np.nan
            figures[label] = estimate.value, *estimate.conf_int(alpha), alone
        table = pd.DataFrame(figures, ["estimate", "lower", "upper", "own"], dtype=float).T
        name = f"{100 * level:g}% quantile of {data.responses[column]}"
        return plots.sites(ax, table.sort_values("estimate"), name, names[position], 1 - alpha)
