"""`MiseCurve`: the estimated error of the projection estimate against its truncation."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from .. import plots
from ..likelihood.problem import Array
from ..tables import Block, Summary, number
from .decay import Decay, fit_decay
from .series import Series
from .warps import basis_name

if TYPE_CHECKING:
    from matplotlib.axes import Axes

NOTE = (
    "Decay is how the coefficients fall, and the log-odds favour that law over the other. The paper's Corollary 4.2 "
    "turns it into an order of growth k* for the truncation, and a rate for the MISE."
)


class MiseCurve:
    """Variance, squared bias and MISE for each truncation k.

    Attributes
    ----------
    table : DataFrame
        Indexed by k, with columns ``variance``, ``bias2`` and ``mise`` for the pooled estimator, and
        ``variance_classical`` and ``mise_classical`` for the one-sample one. All assume that the tilt is right.
        The squared bias counts the coefficients up to the last k only.
    k : int
        The chosen truncation. It charges each coefficient a little more than its variance, so it may fall short of
        a shallow minimum of the noisy table.
    coefficients : DataFrame
        Each coefficient and its standard error.
    decay : Decay
    basis : Basis

    Examples
    --------
    >>> curve = res.mise("Gentoo", "cosine")
    >>> bool(curve.table.mise[curve.k] < curve.table.mise_classical[curve.k])
    True
    """

    def __init__(
        self, series: Series, classical: Array, label: str, name: str, redo: Callable[[Any], MiseCurve]
    ) -> None:
        self._series, self._redo, self._title = series, redo, f"{name} for {label}"
        self.basis, self.k = series.basis, len(series.kept("auto"))
        index = pd.RangeIndex(1, len(classical) + 1, name="k")
        charged = series.charged(series.variance)
        self._captured = pd.Series((series.coef**2 - charged).cumsum(), index)
        beyond = self._captured.iloc[-1] - self._captured.to_numpy()
        # A negative estimate at the chosen k is noise in the tail, which must not flatter the shorter series.
        bias = np.maximum(beyond - min(beyond[self.k - 1], 0) * (index <= self.k), 0)
        variance, own = charged.cumsum(), series.charged(classical).cumsum()
        columns = {"variance": variance, "bias2": bias, "mise": variance + bias}
        self.table = pd.DataFrame(columns | {"variance_classical": own, "mise_classical": own + bias}, index)
        self.coefficients = pd.DataFrame({"coef": series.coef, "se": np.sqrt(series.variance)}, index.rename("j"))

    @cached_property
    def decay(self) -> Decay:
        return fit_decay(self._series.coef, self._series.variance, self._series.evidence.law.fit.problem.nobs)

    def summary(self) -> Summary:
        """The choice, the decay of the coefficients, and the table around the chosen k."""
        best, decay = self.table.loc[self.k], self.decay
        law = {"polynomial": f", rho = {decay.rho:.2f}", "geometric": f", beta = {decay.beta:.2f}"}.get(decay.kind, "")
        facts = [
            ["Basis:", basis_name(self.basis), "Decay:", decay.kind + law],
            ["Chosen k:", str(self.k), "Log-odds of that law:", number(decay.log_odds, 2)],
            ["MISE:", number(best.mise), "Corollary 4.2's k*:", number(decay.k_star, 3)],
            ["Classical MISE:", number(best.mise_classical), "Corollary 4.2's rate:", decay.rate],
        ]
        near = self.table.loc[max(self.k - 3, 1) : self.k + 3]
        rows = [[str(k), *map(number, row)] for k, row in near.iterrows()]
        return Summary(f"MISE of {self._title}", [Block(facts), Block(rows, ["k", *near.columns])], [NOTE])

    def _with(self, bases: tuple[Any, ...]) -> list[MiseCurve]:
        return [
            self,
            *map(self._redo, bases or [b for b in ("cosine", "legendre", "hermite") if b != basis_name(self.basis)]),
        ]

    def compare(self, *bases: Any) -> pd.DataFrame:
        """This basis beside others, best first: cosine, Legendre and Hermite unless some are named.

        ``excess`` is each one's MISE less the best one's. That difference can be estimated without the unseen tail of
        the coefficients, so a basis that needs more terms than its table has is charged for them.
        """
        curves = self._with(bases)
        errors = np.array([mise[curve.k] for curve, mise in zip(curves, _comparable(curves), strict=True)])
        columns = {"k": [c.k for c in curves], "excess": errors - errors.min(), "decay": [c.decay.kind for c in curves]}
        return pd.DataFrame(columns, pd.Index([basis_name(c.basis) for c in curves], name="basis")).sort_values(
            "excess"
        )

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the table against k, with the chosen k marked."""
        return plots.mise(ax, self.table, self.k, f"{self._title}, {basis_name(self.basis)} basis")

    def plot_bases(self, *bases: Any, ax: Axes | None = None) -> Axes:
        """Draw the bases of `compare` against k, leaving out the bias that the best of them has too."""
        curves = self._with(bases)
        lines = [(basis_name(c.basis), mise, c.k) for c, mise in zip(curves, _comparable(curves), strict=True)]
        return plots.mise_by_basis(ax, lines, self._title)

    def plot_coefficients(self, ax: Axes | None = None) -> Axes:
        """Draw the size of each coefficient against its noise level."""
        return plots.coefficients(ax, self.coefficients, self.k, f"{self._title}, {basis_name(self.basis)} basis")

    def __repr__(self) -> str:
        return str(self.summary())


def _comparable(curves: list[MiseCurve]) -> list[pd.Series]:
    whole = max(curve._captured[curve.k] for curve in curves)
    return [curve.table.variance + (whole - curve._captured).clip(lower=0) for curve in curves]
