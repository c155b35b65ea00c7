"""The ROC curve of two fitted distributions."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .. import plots
from ..likelihood.fit import Law, mid_distribution
from ..likelihood.influence import Influence, expect, log_ratio, tabulated
from ..likelihood.problem import Array
from .distributions import Marginal, points
from .estimates import Estimate, probability_limits

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _probability(
    value: Array, influence: Influence, labels: list[str], scalar: bool, own: Callable[[], Array]
) -> Estimate:
    value = np.clip(value, 0, 1)
    return Estimate(value, influence, labels, scalar, own, partial(probability_limits, value, influence))


def _log_ratio_at(case: Law, control: Law, atoms: Array) -> tuple[Array, Influence]:
    likelihood, z, laws = case.fit.likelihood, case.fit.z, (case, control)
    logs = [likelihood.log_tilt(z, law.target)[atoms] for law in laws]
    gradients = [likelihood.tilt_gradient(z, law.target, atoms, np.eye(len(atoms))).T for law in laws]
    return log_ratio(case, control, logs[0] - logs[1], gradients[0] - gradients[1])


class _Pair:
    """The marker among cases and controls. A subject tests positive when the marker is above the cut-off."""

    def __init__(self, case: Law, control: Law, marker: Array) -> None:
        self.case, self.control = Marginal(case, marker), Marginal(control, marker)

    def placements(self) -> Array:
        """The share of controls below each atom."""
        return mid_distribution(self.control.values, self.control.law.masses)

    def auc(self) -> Array:
        return np.atleast_1d(self.placements() @ self.case.law.masses)

    def sensitivity(self, specificity: Array) -> Array:
        return 1 - self.case.cdf(self.control.quantile(specificity))

    def best_cutoff(self) -> Array:
        distinct, heights = self.control.steps
        return distinct[[(heights - self.case.steps[1])[1:].argmax()]]

    def youden(self, sign: int) -> Array:
        cutoff = self.best_cutoff()
        sensitivity, specificity = 1 - self.case.cdf(cutoff), self.control.cdf(cutoff)
        return np.concatenate([sign * cutoff, sensitivity, specificity, sensitivity + specificity - 1])

    def curve(self) -> tuple[Array, Array]:
        return 1 - self.control.steps[1], 1 - self.case.steps[1]


class Roc:
    """The ROC curve of a marker, from the fitted distributions of cases and controls.

    Attributes
    ----------
    auc : Estimate
        The chance that a case's marker is beyond a control's, with ties counted half.
    curve : DataFrame
        Sensitivity and specificity at each cut-off. A subject is positive strictly beyond the cut-off.
    youden : Estimate
        The cut-off that maximises sensitivity + specificity - 1, those two there, and that index.

    Examples
    --------
    >>> roc = res.roc("Chinstrap", "Adelie")
    >>> round(roc.auc.value, 2), round(roc.sensitivity(0.9).value, 2)
    (0.73, 0.33)
    """

    def __init__(self, case: Law, control: Law, marker: Array, sign: int, title: str) -> None:
        self._fitted, self._sign, self._title = _Pair(case, control, sign * marker), sign, title

    @cached_property
    def _observed(self) -> _Pair | None:
        case, control = self._fitted.case.law, self._fitted.control.law
        if not (case.has_own and control.has_own):
            return None
        return _Pair(case.observed(), control.observed(), self._fitted.case.values)

    def _own(self, size: int, method: str, *arguments: object) -> Array:
        return np.full(size, np.nan) if self._observed is None else getattr(self._observed, method)(*arguments)

    @cached_property
    def auc(self) -> Estimate:
        case, control = self._fitted.case, self._fitted.control
        value, of_cases = expect(case.law, tabulated(self._fitted.placements()))
        of_controls = expect(control.law, tabulated(mid_distribution(case.values, case.law.masses)))[1]
        return _probability(value, of_cases - of_controls, ["AUC"], True, partial(self._own, 1, "auc"))

    @cached_property
    def curve(self) -> pd.DataFrame:
        false, true = self._fitted.curve()
        cutoffs = self._sign * np.append(-np.inf, self._fitted.control.steps[0])
        return pd.DataFrame({"sensitivity": true, "specificity": 1 - false}, pd.Index(cutoffs, name="cutoff"))

    def sensitivity(self, specificity: ArrayLike) -> Estimate:
        """The sensitivity at the first cut-off that reaches each specificity."""
        levels, case, control = points(specificity, "specificity", True), self._fitted.case, self._fitted.control
        cutoff = control.quantile(levels)
        # The curve's slope is the density ratio, which carries the error of the cut-off into the sensitivity.
        slope = np.array(
            [case.law.masses[at].sum() / control.law.masses[at].sum() for at in case.values == cutoff[:, None]]
        )
        influence = control.cdf_influence(cutoff).scale(slope) - case.cdf_influence(cutoff)
        labels, own = (
            [f"sensitivity({level:g})" for level in levels],
            partial(self._own, len(levels), "sensitivity", levels),
        )
        return _probability(self._fitted.sensitivity(levels), influence, labels, np.ndim(specificity) == 0, own)

    @cached_property
    def youden(self) -> Estimate:
        case, control, cutoff = self._fitted.case, self._fitted.control, self._fitted.best_cutoff()
        value = self._fitted.youden(self._sign)
        # The best cut-off is where the log density ratio crosses zero, so it moves against the error of that ratio.
        distinct = control.steps[0]
        start = min(int(distinct.searchsorted(cutoff[0])), len(distinct) - 2)
        atoms = np.array([np.argmax(case.values == point) for point in distinct[start : start + 2]])
        logs, of_logs = _log_ratio_at(case.law, control.law, atoms)
        rise = logs[1] - logs[0] if logs[1] > logs[0] and value[3] < 1 - 1e-6 else np.nan
        shift = of_logs.map(np.full((1, 2), -0.5 * (distinct[start + 1] - distinct[start]) / rise))
        # There the two densities are equal; a window of the pooled ranks estimates them.
        reach = 0.5 * float(control.law.fit.problem.nobs) ** -0.2 * min(value[1:3].min(), 1 - value[1:3].min()) ** 0.5
        window = control.quantile(np.clip(value[2] + reach * np.array([-1, 1]), 0, 1))
        height = np.diff(control.cdf(window) + case.cdf(window)) / 2 / max(np.ptp(window), 1e-300)
        missed, cleared, moved = case.cdf_influence(cutoff), control.cdf_influence(cutoff), shift.scale(height)
        parts = [shift.scale(self._sign), (missed + moved).scale(-1), cleared + moved, cleared - missed]
        influence = Influence.stack(parts)
        labels = [f"Youden {part}" for part in ("cut-off", "sensitivity", "specificity", "index")]
        own = partial(self._own, 4, "youden", self._sign)
        return Estimate(value, influence, labels, False, own, partial(_youden_limits, value, parts))

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """The AUC, the sensitivity at 90% specificity and the Youden point, beside the empirical figures."""
        return pd.concat([part.summary_frame(alpha) for part in (self.auc, self.sensitivity(0.9), self.youden)])

    def plot(self, ax: Axes | None = None, *, alpha: float = 0.05) -> Axes:
        """Draw the curve with its pointwise band, over the empirical curve."""
        control = self._fitted.control
        levels = np.unique(control.cdf(control.quantile(np.linspace(0.005, 0.995, 100)))).clip(1e-9, 1 - 1e-9)
        band = 1 - levels, *self.sensitivity(levels).conf_int(alpha).T
        observed = None if self._observed is None else self._observed.curve()
        return plots.roc(ax, self._fitted.curve(), band, observed, f"{self._title}: AUC {self.auc.value:.3f}")

    def __repr__(self) -> str:
        return f"ROC of {self._title}\n{self.summary_frame().to_string()}"


def _youden_limits(value: Array, parts: list[Influence], critical: float) -> Array:
    cutoff = value[0] + critical * parts[0].errors * [-1, 1]
    rest = (probability_limits(value[[j]], parts[j], critical) for j in (1, 2, 3))
    return np.vstack([cutoff, *rest])
