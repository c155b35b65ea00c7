"""The results' plots of the fit against the data."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special
lazy from matplotlib.axes import Axes

from .. import plots
from ..blocks import Array
from ..exceptions import InputError, check_choice
from ..inference.distributions.empirical import own_sample
from ..inference.distributions.mixture import Mixture
from ..inference.estimates.rows import RowTable, quantile_residuals
from ..inference.parameters.resampling import Seed
from ..likelihood.problem.problem import mid_shares
from .estimates import EstimateMethods

MAX_CURVES = 28  # seven colours by four kinds of line
MAX_POINTS = 400  # in a plot of quantiles. More would only overprint
PAIRED_LEVELS = np.linspace(0.02, 0.98, 49)  # of the quantiles that are set against each other
GRID_LEVELS = np.linspace(0.002, 0.998, 500)  # of the pooled data, at which CDFs are drawn
FEW_VALUES, EVERY, EVEN_POINTS = 50, 20, 30  # a smooth ratio needs only so many of more values


def _cdf(values: Array, masses: Array, y: Array) -> pd.Series:
    masses_up_to = np.bincount(y.searchsorted(values), masses, len(y) + 1)
    return pd.Series(masses_up_to.cumsum()[:-1], y)


def _quantiles(values: Array, masses: Array, limits: tuple[float, float]) -> Array:
    """NaN beyond the limits of censoring."""
    y = np.quantile(values, PAIRED_LEVELS, weights=masses, method="inverted_cdf")
    return np.where(y == y.clip(*limits), y, np.nan)


class DiagnosticMethods(EstimateMethods):
    def _grid(self, column: int) -> Array:
        """Observed values across the pooled data."""
        problem = self._fit.problem
        values = problem.values[column]
        y = np.quantile(values, GRID_LEVELS, weights=problem.totals, method="inverted_cdf")
        return np.unique(y.clip(*problem.limits))

    def _groups(self, samples: Any, column: int) -> dict[str, Array]:
        """The samples behind each curve: one apiece, or quarters of the data by fitted mean."""
        problem = self._fit.problem
        if samples is not None or problem.samples <= MAX_CURVES:
            design = self._data.design
            labels = design.labels if samples is None else self._chosen(samples, MAX_CURVES)
            return {design.caption(label): self._standardised(label) for label in labels}
        means = self._poolings.full.means(problem.design, problem.values[[column]])
        order = means[:, 0].argsort()
        quarter = (4 * mid_shares(problem.sizes[order])).astype(int)
        rows = problem.design[order]
        return {f"quarter {j + 1} by fitted mean": rows[quarter == j] for j in np.unique(quarter)}

    def _fitted_and_own(self, rows: Array, column: int, pooling: str) -> list[tuple[Array, Array]]:
        """Values and masses, under the model and of these samples' own observations."""
        problem = self._fit.problem
        samples = problem.sample_at(rows)
        if (samples < 0).any():
            raise InputError(
                "A row with no data has nothing to compare with. "
                "Leave samples out, or use kind='ratio'."
            )
        samples = np.unique(samples)
        shares = problem.sizes[samples] / problem.sizes[samples].sum()
        fitted = (
            self._poolings[pooling].distribution(Mixture(problem.design[samples], shares)).masses
        )
        own = own_sample(problem, problem.rows.take(np.isin(problem.rows.sample, samples)))
        return [(problem.values[column], fitted), (problem.values[column, own.atoms], own.masses)]

    def _plot_ratios(
        self, ax: Axes | None, groups: dict[str, Array], alpha: float, pooling: str
    ) -> Axes:
        if len(self._data.responses) > 1:
            raise InputError(
                "With several responses the ratio is no curve. Use kind='cdf' or 'quantile'."
            )
        design = self._data.design
        problem = self._fit.problem
        y = self._grid(0)
        if len(y) >= FEW_VALUES:
            y = np.union1d(y[::EVERY], np.linspace(y[0], y[-1], EVEN_POINTS))
        reference = problem.design[[design.reference]]
        curves = {}
        for title, rows in groups.items():
            middle = rows[[len(rows) // 2]]
            logs = self._log_ratio(middle, reference, y[None], pooling)
            lower, upper = logs.conf_int(alpha).T
            columns = {"estimate": logs.value, "lower": lower, "upper": upper}
            curves[title] = pd.DataFrame(columns, y)
        base = "the reference" if len(design.variables) > 1 else design.caption(self.reference)
        title = f"Fitted tilts, against {base}"
        return plots.curves_with_bands(
            ax, curves, self._data.responses[0], "log density ratio", title
        )

    def _plot_residuals(self, ax: Axes | None, response: str | None, pooling: str) -> Axes:
        residuals = self.quantile_residuals(rng=0, response=response, pooling=pooling).to_numpy()
        count = min(len(residuals), MAX_POINTS)
        levels = (np.arange(count) + 0.5) / count
        weights = self._fit.rows.weights
        observed = np.quantile(residuals, levels, weights=weights, method="inverted_cdf")
        pairs = {"": (special.ndtri(levels), observed)}
        return plots.quantile_pairs(
            ax, pairs, "normal quantile", "quantile residual", "Normal Q-Q plot"
        )

    def plot_diagnostics(
        self,
        kind: str | None = None,
        *,
        samples: Any = None,
        ax: Axes | None = None,
        response: str | None = None,
        alpha: float = 0.05,
        pooling: str = "full",
    ) -> Axes:
        """Draw the tilt's fit against the data.

        Parameters
        ----------
        kind : {"cdf", "quantile", "ratio", "residuals"}, optional
            Fitted against own-sample CDFs or quantiles, the log density ratios, or a normal Q-Q
            plot of `quantile_residuals`. With neither this nor `ax`, the first three side by side.
        samples : list, optional
            Up to 28. If there are more and none are named, as with a covariate, the rows are put in
            four groups by their fitted means.
        ax : Axes, optional
        response : str, optional
            Needed if there are several.
        alpha : float
            0.05 gives 95% bands for the ratios.
        pooling : {"full", "adaptive", "none"}
            By default the tilt alone is drawn, since that is what is being checked.

        Returns
        -------
        Axes
            The first, if there are several.

        Examples
        --------
        >>> len(res.plot_diagnostics().figure.axes)
        3
        """
        check_choice("kind", kind, (None, "cdf", "quantile", "ratio", "residuals"))
        column = self._data.response(response)
        if kind == "residuals":
            return self._plot_residuals(ax, response, pooling)
        kinds = [kind or "cdf"]
        axes: list[Any] = [ax]
        groups = self._groups(samples, column)
        if kind is None and ax is None:
            kinds = ["cdf", "quantile"]
            if len(self._data.responses) == 1 and self.df_model:
                kinds.append("ratio")
            axes = plots.panels(len(kinds))
        name = self._data.responses[column]
        y = self._grid(column)
        compared = {}
        if kind != "ratio":
            for title, rows in groups.items():
                compared[title] = self._fitted_and_own(rows, column, pooling)
        drawn = []
        for each, panel in zip(kinds, axes, strict=True):
            if each == "cdf":
                cdfs = {}
                for title, (fitted, own) in compared.items():
                    cdfs[title] = (_cdf(*fitted, y), _cdf(*own, y))
                drawn.append(plots.cdfs(panel, cdfs, name))
            elif each == "quantile":
                limits = self._fit.problem.limits
                pairs = {}
                for title, (fitted, own) in compared.items():
                    pairs[title] = (_quantiles(*fitted, limits), _quantiles(*own, limits))
                titles = f"fitted quantile of {name}", "own-sample quantile", "Quantiles"
                drawn.append(plots.quantile_pairs(panel, pairs, *titles))
            else:
                drawn.append(self._plot_ratios(panel, groups, alpha, pooling))
        return drawn[0]

    def quantile_residuals(
        self, *, rng: Seed = None, response: str | None = None, pooling: str = "adaptive"
    ) -> pd.Series:
        """Each row's z-score in its own fitted distribution: standard normal if the fit is right.

        Parameters
        ----------
        rng : int or Generator, optional
            Each row's level is drawn from its own step of the fitted CDF, so that ties and censored
            rows are spread out.
        response : str, optional
            Needed if there are several.
        pooling : {"adaptive", "full", "none"}
            As in `mean`. "full" checks the formula and its tilt alone.

        Returns
        -------
        Series
            One for each row in use.

        References
        ----------
        Dunn, P. K. and Smyth, G. K. (1996). Journal of Computational and Graphical Statistics 5,
        236-244.

        Examples
        --------
        >>> round(float(res.quantile_residuals(rng=0).std()), 1)
        1.0
        """
        rows = self._fit.problem.design, self._data.sample
        table = RowTable(self._poolings[pooling], *rows, self._data.response(response), "step")
        residuals = quantile_residuals(table, rng)
        return pd.Series(residuals, self._data.index, name="residual")
