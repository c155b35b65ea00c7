"""`MiseCurve`: the estimated error of the projection estimate against its truncation.

    MISE(k) = sum v_j  +  [sum (own_j - a_j)^2 - (own v_j - v_j)]+  +  |g|^2 - sum b_j^2

The sums run to k, and "own" is from the sample's rows alone. The three terms are the variance,
the tilt's squared bias and the truncation's. b_j is a coefficient of the default density g, so the
last term counts all the coefficients beyond k, and not just a table's.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize
lazy from matplotlib.axes import Axes

from .. import plots
from ..bases import Basis
from ..blocks import Array, chunks
from ..tables import Summary, number, text_table
from .curves import Curve, cells
from .decay import Decay, fit_decay
from .fitted_bases import AUTO_BASES, basis_name
from .masses import Masses
from .projection import Series

NOTE = (
    "Each estimator is at its own best k. Decay is how the coefficients fall. The paper's "
    "Corollary 4.2 turns it into an order of growth k* for the truncation, and a rate for the MISE."
)
NODES_PER_TERM = 8  # in the sum for a pilot's coefficients, so that the shortest wave is followed


def truncation_bias(pilot: Curve, basis: Basis, k: int, discrete: bool) -> Array:
    """For each truncation up to k, the squared distance of the pilot from its projection."""
    nodes = pilot.nodes
    if not discrete:
        nodes = np.union1d(nodes, np.linspace(nodes[0], nodes[-1], NODES_PER_TERM * k + 1))
    at, widths = cells(nodes, discrete)
    heights = pilot.function(at)
    masses = heights * widths
    coef = sum(masses[part] @ basis(at[part], k) for part in chunks(len(at), k // 8))
    return np.maximum(heights**2 @ widths - np.cumsum(coef**2), 0)


def own_coefficients(own: Masses, basis: Basis, k: int) -> tuple[Array, Array]:
    """The classical estimator's coefficients, and their variances."""
    fit = own.distribution.fit
    if fit.robust or fit.problem.censored or len(own.distribution.mixture) > 1:
        series = Series.of(own, basis, k)
        return series.coef, series.variance
    reached = np.flatnonzero(own.masses)
    moments = np.zeros((2, k))
    for part in chunks(len(reached), k // 4):
        table = basis(own.values[reached[part]], k)
        moments += own.masses[reached[part]] @ np.array([table, table**2])
    size = fit.problem.sizes[fit.problem.sample_at(own.distribution.rows)[0]]
    return moments[0], np.maximum(moments[1] - moments[0] ** 2, 0) / (size - 1)


def error_table(series: Series, own: Masses | None, pilot: Curve) -> pd.DataFrame:
    """A row for each k, with the terms of the header's equation."""
    k = len(series.coef)
    variance = series.charged(series.variance).cumsum()
    bias = truncation_bias(pilot, series.basis, k, series.masses.support.discrete)
    tilt_bias = np.zeros(k)
    own_variance = np.full(k, np.nan)
    if own is not None:
        coef, variances = own_coefficients(own, series.basis, k)
        excess = (coef - series.coef) ** 2 - (variances - series.variance)
        # A sum of squares cannot fall or be negative, though its unbiased estimate can.
        tilt_bias = optimize.isotonic_regression(np.nan_to_num(excess).cumsum()).x.clip(0)
        own_variance = series.charged(variances).cumsum()
    columns = {
        "variance": variance,
        "bias2": bias,
        "tilt_bias2": tilt_bias,
        "mise": variance + bias + tilt_bias,
        "variance_classical": own_variance,
        "mise_classical": own_variance + bias,
    }
    return pd.DataFrame(columns, pd.RangeIndex(1, k + 1, name="k"))


class MiseCurve:
    """Variance, squared bias and MISE of the paper's estimator, for each truncation k.

    Attributes
    ----------
    table : DataFrame
        Indexed by k. For the pooled estimator: ``variance``; ``bias2``, from truncation;
        ``tilt_bias2``, from a wrong tilt; and their sum ``mise``. For the sample alone:
        ``variance_classical`` and ``mise_classical``. Without rows of its own to compare with, a
        sample has no classical figures and its tilt is taken as right.
    k : int
        The truncation with the least ``mise``.
    k_classical : int or None
        The same for the sample alone.
    coefficients : DataFrame
        Each coefficient and its standard error.
    decay : Decay
    basis : Basis

    Examples
    --------
    >>> curve = res.mise("Gentoo", "cosine")
    >>> bool(curve.table.mise[curve.k] == curve.table.mise.min())
    True
    """

    def __init__(
        self, series: Series, table: pd.DataFrame, title: str, of_basis: Callable[[Any], MiseCurve]
    ) -> None:
        self._series = series
        self._of_basis = of_basis
        self._title = title
        self.table = table
        self.basis = series.basis
        self.k = int(table.mise.idxmin())
        classical = table.mise_classical
        self.k_classical = int(classical.idxmin()) if classical.notna().any() else None
        columns = {"coef": series.coef, "se": np.sqrt(series.variance)}
        self.coefficients = pd.DataFrame(columns, table.index.rename("j"))

    @cached_property
    def decay(self) -> Decay:
        nobs = self._series.masses.distribution.fit.problem.nobs
        return fit_decay(self._series.coef, self._series.variance, nobs)

    def summary(self) -> Summary:
        """Each estimator's best truncation, the decay of the coefficients, and the table near k.

        Returns
        -------
        Summary

        Examples
        --------
        >>> "Chosen k:" in str(res.mise("Gentoo", "cosine").summary())
        True
        """
        decay = self.decay
        laws = {"polynomial": f", rho = {decay.rho:.2f}", "geometric": f", beta = {decay.beta:.2f}"}
        facts = [
            ["Basis:", basis_name(self.basis), "Decay:", decay.kind + laws.get(decay.kind, "")],
            ["Chosen k:", str(self.k), "Log-odds between laws:", number(decay.log_odds, 2)],
            [
                "MISE:",
                number(self.table.mise.min()),
                "Corollary 4.2's k*:",
                number(decay.k_star, 3),
            ],
            ["Classical k:", str(self.k_classical or "-"), "Corollary 4.2's rate:", decay.rate],
            ["Classical MISE:", number(self.table.mise_classical.min()), "", ""],
        ]
        near = self.table.loc[max(self.k - 3, 1) : self.k + 3]
        rows = [[str(k), *map(number, row)] for k, row in near.iterrows()]
        notes = [NOTE]
        if self.k == len(self.table) and not self._series.masses.support.discrete:
            notes.append(
                "The error still falls at the last k. Another basis or density(l) may do better."
            )
        tables = [text_table(facts), text_table(rows, ["k", *near.columns])]
        return Summary(f"MISE of {self._title}", tables, notes)

    def _with(self, bases: tuple[Any, ...]) -> list[MiseCurve]:
        own = basis_name(self.basis).removeprefix("discrete ")
        usual = [name for name in AUTO_BASES if name != own]
        return [self, *map(self._of_basis, bases or usual)]

    def compare(self, *bases: Any) -> pd.DataFrame:
        """This basis beside others, each at its own best k.

        Parameters
        ----------
        *bases : str or Basis
            By default cosine, Legendre and Hermite.

        Returns
        -------
        DataFrame
            Best first, with columns ``k``, ``mise``, ``excess`` over the best, and ``decay``.

        Examples
        --------
        >>> sorted(res.mise("Gentoo", "cosine").compare().index)
        ['cosine', 'hermite', 'legendre']
        """
        curves = self._with(bases)
        errors = np.array([curve.table.mise.min() for curve in curves])
        columns = {
            "k": [curve.k for curve in curves],
            "mise": errors,
            "excess": errors - errors.min(),
            "decay": [curve.decay.kind for curve in curves],
        }
        index = pd.Index([basis_name(curve.basis) for curve in curves], name="basis")
        return pd.DataFrame(columns, index).sort_values("excess")

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the table against k, with each estimator's best k marked.

        Parameters
        ----------
        ax : Axes, optional

        Returns
        -------
        Axes

        Examples
        --------
        >>> res.mise("Gentoo", "cosine").plot().get_xlabel()
        'truncation k'
        """
        return plots.mise(ax, self.table, f"{self._title}, {basis_name(self.basis)} basis")

    def plot_bases(self, *bases: Any, ax: Axes | None = None) -> Axes:
        """Draw the MISE of several bases against k.

        Parameters
        ----------
        *bases : str or Basis
            As in `compare`.
        ax : Axes, optional

        Returns
        -------
        Axes

        Examples
        --------
        >>> len(res.mise("Gentoo", "cosine").plot_bases("hermite").lines)
        2
        """
        curves = {basis_name(curve.basis): curve.table.mise for curve in self._with(bases)}
        return plots.mise_by_basis(ax, curves, self._title)

    def plot_coefficients(self, ax: Axes | None = None) -> Axes:
        """Draw the size of each coefficient against its noise level.

        Parameters
        ----------
        ax : Axes, optional

        Returns
        -------
        Axes

        Examples
        --------
        >>> res.mise("Gentoo", "cosine").plot_coefficients().get_xlabel()
        'index j'
        """
        title = f"{self._title}, {basis_name(self.basis)} basis"
        return plots.coefficients(ax, self.coefficients, self.k, title)

    def __repr__(self) -> str:
        return str(self.summary())
