"""The influence of each observation on a corrected mean, whatever the model got wrong."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ...blocks import Array
from ...likelihood.optimize.fit import Fit
from ...likelihood.problem.sampling import Sampling

LEAST_SHOWN = 1e-3  # of a unit's variance. One unit with all the weight has no df in any case


@dataclass(frozen=True, eq=False)
class Residuals:
    """Of the own rows, about the correction. The other rows count only by their covariates."""

    fit: Fit
    positions: Array  # sorted, among the observations
    weights: Array  # which sum to one
    values: Array  # quantities x own rows
    by_sample: Callable[[Array], Array] | None = None  # {m(level, x) - plug-in} / n
    members: Array | None = None  # the observations that `by_sample` holds for; None for all
    unseen: Array | float = 0.0  # each quantity's variance that rows with few events fail to show

    def in_units(self, sampling: Sampling) -> UnitResiduals:
        """The units are the clusters or sites of `sampling`, or else the rows."""
        rows = self.fit.rows.take(self.positions)
        repeats = np.broadcast_to(1.0 if rows.freq is None else rows.freq, len(rows))
        row_shares = self.weights / repeats
        if sampling.cluster is None:
            units, own_shares, variances = self.positions, row_shares, row_shares**2
        else:
            units, own_unit = np.unique(sampling.cluster[self.positions], return_inverse=True)
            own_shares = np.bincount(own_unit, self.weights)[own_unit]
            variances = np.bincount(own_unit, self.weights * row_shares)
            repeats = np.ones(len(variances))

        factors = self.weights / rows.weights
        if not sampling.is_survey:
            # A unit that has the share s of a mean shows 1 - s of its variance, as in CR2.
            factors /= np.sqrt(np.maximum(1 - own_shares, LEAST_SHOWN))
        # Satterthwaite's df, were the rows alike: one fewer than the units, if those are equal.
        df = (variances @ repeats) ** 2 / (variances**2 @ repeats) - 1
        df = min(df, sampling.df_of(variances, units))
        df = max(df, 1.0) if repeats @ (variances > 0) > 1 else np.nan
        return UnitResiduals(self, factors, df, variances @ repeats)


@dataclass(frozen=True, eq=False)
class UnitResiduals:
    """The same, ready to be summed within some independent units."""

    residuals: Residuals
    factors: Array  # from each own row's residual to its influence, for one unit of case weight
    df: float  # NaN if one unit holds all the own rows
    unit_variance: float  # the sum of the squared weights

    def at(self, observations: slice) -> Array:
        """Quantities x observations."""
        residuals = self.residuals
        influence = np.zeros((len(residuals.values), observations.stop - observations.start))
        if residuals.by_sample is not None:
            influence += residuals.by_sample(residuals.fit.rows.sample[observations])
        if residuals.members is not None:
            influence *= residuals.members[observations]
        own = slice(*residuals.positions.searchsorted([observations.start, observations.stop]))
        columns = residuals.positions[own] - observations.start
        influence[:, columns] += residuals.values[:, own] * self.factors[own]
        return influence
