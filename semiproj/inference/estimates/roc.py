"""The ROC curve of two fitted distributions."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from operator import attrgetter, methodcaller
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special
lazy from matplotlib.axes import Axes

from ... import plots
from ...blocks import Array
from ..distributions.distribution import FittedDistribution, tabulated
from ..distributions.marginal import Marginal, common_ground
from ..variances.influence import Influence, covariance_root
from ..variances.linearisation import Linearisation
from .estimate import EDGE, SIGNS, Estimate, probability_limits
from .functionals import bounded, point, points, probability

Pair = tuple[FittedDistribution, FittedDistribution]
CUTOFFS = 80  # among which Youden's is simulated
RIVAL_ERRORS = 4  # chance could have made best a cut-off whose index is within this many errors
DRAWS = 4000  # of that simulation


def superiority(case: Marginal, control: Marginal, unresolved: Array) -> Estimate:
    """P(case > control), with ties halved. Both marginals have the same distinct values.

    Two rows at an `unresolved` one are no tie: either could be the larger.
    """
    value, of_cases = case.distribution.expect(tabulated(control.mid_distribution()))
    of_controls = control.distribution.expect(tabulated(case.mid_distribution()))[1]
    undecided = np.diff(case.heights) * np.diff(control.heights) @ unresolved
    influence = (of_cases - of_controls).with_slack(np.full((1, 2), undecided / 2))
    return bounded(replace(probability(value, influence, ["AUC"], True), _null=0.5))


class Roc:
    """The ROC curve of a marker, from the fitted distributions of cases and controls.

    Attributes
    ----------
    auc : Estimate
        The chance that a case's marker is beyond a control's, with ties counted half.
    curve : DataFrame
        Sensitivity and specificity at each cut-off. A subject is positive strictly beyond it.
    youden : Estimate
        The cut-off that maximises sensitivity + specificity - 1, those two there, and that index.
        Their intervals allow for the choice of the cut-off.

    Examples
    --------
    >>> roc = res.roc("Chinstrap", "Adelie")
    >>> round(roc.auc.value, 2)
    0.73
    """

    def __init__(
        self,
        fitted: Pair,
        marker: tuple[Array, Array],
        sign: int,
        title: str,
        pooling: str,
        smooth: Callable[[], Pair],
        own: Callable[[], Pair | None] | None = None,
    ) -> None:
        # `marker` holds the sorted values and each atom's rank; a sign of -1 turns the axis round.
        self._arguments = marker, sign, title, pooling, smooth
        self._sign = sign
        self._title = title
        self._pooling = pooling
        self._smooth = smooth
        self._own = own
        distinct, rank, self._unresolved = common_ground(*fitted, marker)
        problem = fitted[0].fit.problem
        if problem.intervals is not None:  # a cut-off is an interval's end, and not its middle
            atom = problem.values[0].searchsorted(distinct).clip(0, problem.atoms - 1)
            ends = problem.intervals.extents[int(sign > 0), atom]
            distinct = np.where(problem.values[0, atom] == distinct, ends, distinct)
        if sign < 0:
            self._unresolved = self._unresolved[::-1]
            distinct = -distinct[::-1]
            rank = len(distinct) - 1 - rank
        self._case = Marginal(fitted[0], distinct, rank)
        self._control = Marginal(fitted[1], distinct, rank)

    @cached_property
    def _empirical(self) -> Roc | None:
        own = self._own and self._own()
        return Roc(own, *self._arguments) if own else None

    def _own_values(self, get: Callable[[Roc], Estimate], size: int) -> Array:
        return np.full(size, np.nan) if self._empirical is None else get(self._empirical)._values

    def _finished(self, estimate: Estimate, get: Callable[[Roc], Estimate]) -> Estimate:
        """With its pooling, and the figure that `get` reads from the empirical curve."""
        own = partial(self._own_values, get, len(estimate))
        return replace(estimate, pooling=self._pooling, _own=own)

    @cached_property
    def auc(self) -> Estimate:
        estimate = superiority(self._case, self._control, self._unresolved)
        return self._finished(estimate, attrgetter("auc"))

    @cached_property
    def curve(self) -> pd.DataFrame:
        cutoffs = pd.Index(self._sign * np.append(-np.inf, self._control.distinct), name="cutoff")
        columns = {"sensitivity": 1 - self._case.heights, "specificity": self._control.heights}
        return pd.DataFrame(columns, cutoffs)

    def sensitivity(self, specificity: ArrayLike) -> Estimate:
        """The sensitivity at the first cut-off that reaches each specificity.

        Parameters
        ----------
        specificity : array_like
            Strictly between 0 and 1.

        Returns
        -------
        Estimate

        Examples
        --------
        >>> round(res.roc("Chinstrap", "Adelie").sensitivity(0.9).value, 1)
        0.3
        """
        levels = points(specificity, "specificity", probabilities=True)
        cutoff = self._control.quantile(levels)
        # The curve's slope is the density ratio. It carries a cut-off's error into the sensitivity.
        position = self._case.distinct.searchsorted(cutoff)
        masses = [np.bincount(self._case.rank, each.smooth_masses) for each in self._smooth()]
        slope = masses[0][position] / np.maximum(masses[1][position], 1e-150)
        of_cutoff = self._control.cdf_influence(cutoff).scale(slope)
        influence = of_cutoff - self._case.cdf_influence(cutoff)
        in_doubt = (np.diff(self._case.heights) * self._unresolved)[self._control._position(levels)]
        influence = influence.with_slack(np.outer(in_doubt, [0, 1]))
        labels = [f"sensitivity({level:g})" for level in levels]
        value = 1 - self._case.cdf(cutoff)
        estimate = probability(value, influence, labels, not np.ndim(specificity))
        estimate = bounded(replace(estimate, _null=1 - levels))
        return self._finished(estimate, methodcaller("sensitivity", specificity))

    def specificity(self, sensitivity: ArrayLike) -> Estimate:
        """The specificity at the last cut-off that reaches each sensitivity.

        Parameters
        ----------
        sensitivity : array_like
            Strictly between 0 and 1.

        Returns
        -------
        Estimate

        Examples
        --------
        >>> round(res.roc("Chinstrap", "Adelie").specificity(0.9).value, 1)
        0.3
        """
        levels = points(sensitivity, "sensitivity", probabilities=True)
        marker, sign, title, pooling, smooth = self._arguments
        swapped = self._control.distribution, self._case.distribution
        mirror = Roc(swapped, marker, -sign, title, pooling, partial(_swapped, smooth))
        labels = [f"specificity({level:g})" for level in levels]
        estimate = replace(mirror.sensitivity(sensitivity), labels=labels)
        return self._finished(estimate, methodcaller("specificity", sensitivity))

    def partial_auc(self, specificity: float) -> Estimate:
        """The area under the curve where the specificity is at least this.

        Parameters
        ----------
        specificity : float
            The area is at most ``1 - specificity``; a useless marker has half the square of that.

        Returns
        -------
        Estimate

        Examples
        --------
        >>> round(res.roc("Chinstrap", "Adelie").partial_auc(0.8).value, 2)
        0.07
        """
        least = point(specificity, "specificity", probabilities=True)
        case = self._case
        control = self._control
        # For a case at each value: the share of such controls that it beats, with ties spread out.
        below = np.maximum(control.heights[:-1] - least, 0)
        up_to = np.maximum(control.heights[1:] - least, 0)
        tied_share = (up_to - below) / np.maximum(np.diff(control.heights), 1e-300)
        beaten = np.where(below > 0, (below + up_to) / 2, up_to * tied_share / 2)
        value, of_cases = case.distribution.expect(tabulated(beaten[case.rank]))
        at_cutoff = np.interp(least, control.heights, case.heights)
        excess = np.maximum(case.mid_distribution() - at_cutoff, 0)
        influence = of_cases - control.distribution.expect(tabulated(excess))[1]
        in_doubt = np.diff(case.heights) * self._unresolved
        slack = [beaten - below, up_to - beaten] @ in_doubt
        influence = influence.with_slack(slack[None].clip(0))
        width = 1 - least
        share = probability(value / width, influence.scale(1 / width), [""], True)
        estimate = Estimate(value, influence, [f"partial AUC({least:g})"], True, _positive=True)
        estimate = replace(estimate, _limits=partial(_scaled, share, width), _null=width**2 / 2)
        return self._finished(bounded(estimate), methodcaller("partial_auc", specificity))

    def _simulated_youden(self, index: Array, error: float) -> Array:
        """Draws x (cut-off, sensitivity, specificity): the best point of the curve plus noise."""
        rivals = np.flatnonzero(~(index < index.max() - RIVAL_ERRORS * error - 1e-9))
        chosen = rivals[np.linspace(0, len(rivals) - 1, CUTOFFS).round().astype(int)]
        cutoffs = self._case.distinct[np.union1d(chosen, index.argmax())]
        marginals = self._case, self._control
        influence = Influence.stack([each.cdf_influence(cutoffs) for each in marginals])
        root = covariance_root(np.nan_to_num(influence.covariance()))
        noise = np.random.default_rng(0).standard_normal((DRAWS, root.shape[1])) @ root.T
        cdfs = np.concatenate([each.cdf(cutoffs) for each in marginals])
        missed, cleared = np.hsplit(cdfs + noise, 2)
        best = (cleared - missed).argmax(1)
        draw = np.arange(len(best))
        sensitivity = 1 - missed[draw, best]
        specificity = cleared[draw, best]
        return np.column_stack([self._sign * cutoffs[best], sensitivity, specificity])

    @cached_property
    def youden(self) -> Estimate:
        case = self._case
        control = self._control
        index = (control.heights - case.heights)[1:]
        cutoff = case.distinct[[index.argmax()]]
        missed = case.cdf_influence(cutoff)
        cleared = control.cdf_influence(cutoff)
        value = np.r_[self._sign * cutoff, 1 - case.cdf(cutoff), control.cdf(cutoff), index.max()]
        of_index = cleared - missed

        labels = [f"Youden {part}" for part in ("cut-off", "sensitivity", "specificity", "index")]
        hidden = (control.heights[1:] - case.heights[:-1]) * self._unresolved
        hidden[1:-1] = 0  # an interval holds no cut-off that could be applied to such data
        if hidden.max() > index.max() + of_index.errors[0]:  # the best may lie beyond a limit
            return Estimate(np.full(4, np.nan), of_index[np.zeros(4, int)], labels)
        # Moving the cut-off trades sensitivity for specificity, and leaves the index as it is.
        draws = self._simulated_youden(index, of_index.errors[0])
        trade = (draws[:, 1] - draws[:, 2]) / 2
        by_choice = np.array([draws[:, 0], trade, -trade, 0 * trade])
        choice = Linearisation(4, noise=covariance_root(np.cov(by_choice) + 1e-300 * np.eye(4)))
        at_fixed_cutoff = of_index.map(np.array([[0], [0.5], [0.5], [1]]))
        influence = at_fixed_cutoff + Influence.of(missed.fit, choice)
        limits = partial(_youden_limits, draws, value[3:], of_index)
        estimate = Estimate(value, influence, labels, _limits=limits)
        return self._finished(estimate, attrgetter("youden"))

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """The AUC, the sensitivity at 90% specificity and the Youden point.

        Parameters
        ----------
        alpha : float
            0.05 gives 95% intervals.

        Returns
        -------
        DataFrame
            As `Estimate.summary_frame`.

        Examples
        --------
        >>> res.roc("Chinstrap", "Adelie").summary_frame().index[:2].tolist()
        ['AUC', 'sensitivity(0.9)']
        """
        parts = self.auc, self.sensitivity(0.9), self.youden
        return pd.concat([part.summary_frame(alpha) for part in parts]).fillna({"shown": ""})

    def plot(self, ax: Axes | None = None, *, alpha: float = 0.05) -> Axes:
        """Draw the curve with its pointwise band, over the empirical curve.

        Parameters
        ----------
        ax : Axes, optional
        alpha : float
            0.05 gives a 95% band.

        Returns
        -------
        Axes

        Examples
        --------
        >>> res.roc("Chinstrap", "Adelie").plot().get_ylabel()
        'sensitivity'
        """
        control = self._control
        levels = np.unique(control.cdf(control.quantile(np.linspace(0.005, 0.995, 100))))
        levels = levels.clip(EDGE, 1 - EDGE)
        limits = self.sensitivity(levels).conf_int(alpha)
        band = pd.DataFrame(limits, 1 - levels, ["lower", "upper"])
        observed = None if self._empirical is None else self._empirical.curve
        area = "".join(self.auc._texts) or f"{self.auc.value:.3f}"
        return plots.roc(ax, self.curve, band, observed, f"{self._title}: AUC {area}")

    def __repr__(self) -> str:
        lines = [
            f"ROC of {self._title}",
            self.summary_frame().to_string(),
            f"Pooling: {self._pooling}",
        ]
        if self.auc.value < 0.5:
            other = "lower" if self._sign > 0 else "higher"
            lines.append(f"The marker runs the other way: pass direction={other!r}.")
        return "\n".join(lines)


def _swapped(pair: Callable[[], Pair]) -> Any:
    return pair()[::-1]


def _scaled(estimate: Estimate, factor: float, critical: Array) -> Array:
    return factor * estimate._interval(critical)


def _youden_limits(draws: Array, index: Array, of_index: Influence, critical: Array) -> Array:
    limits = np.full((4, 2), np.nan)
    for j in np.flatnonzero(~np.isnan(critical[:3])):
        limits[j] = np.quantile(draws[:, j], special.ndtr(critical[j] * SIGNS), method="nearest")
    limits[1:] = limits[1:].clip(0, 1)
    limits[3] = probability_limits(index, of_index, critical[3:])
    return limits
