"""`Influence`: quantities with the variances and degrees of freedom that are reported.

A mean that its own rows corrected has two variances: the model's, and the sum of squares of those
rows' residuals, which holds whatever the model got wrong. The larger counts.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from ...blocks import Array, one_blas_thread
from ...likelihood.problem.sampling import Sampling
from .by_model import ByModel
from .linearisation import Linearisation
from .residuals import UnitResiduals

CLEAR_EXCESS = 2  # its own standard errors, from which the residuals' excess counts in full
DRAWS = 10_000  # of the largest standardised error
CONSTANT = 1e-12  # a variance, relative to the largest, at which a quantity is left out of those
NULL_DIRECTION = 1e-9  # an eigenvalue, relative to the largest, that a covariance's root drops


@dataclass(frozen=True, eq=False)
class Influence(ByModel):
    """Of some quantities: it gives their `errors`, `covariance` and `df`."""

    # The residuals' variance

    @property
    def is_corrected(self) -> bool:
        return self._has("residuals")

    @cached_property
    def _groupings(self) -> list[tuple[Sampling, dict[Linearisation, UnitResiduals]]]:
        """Each way to cut the observations into independent units, with the residuals in those.

        Each random term is one way, unless some own rows all lie in one of its sites.
        """

        def in_units(sampling: Sampling) -> dict[Linearisation, UnitResiduals]:
            return {p: p.residuals.in_units(sampling) for p in self.parts if p.residuals}

        by_site = [(each, in_units(each)) for each in map(Sampling, self.fit.problem.site_of_rows)]
        usable = [each for each in by_site if all(own.df > 0 for own in each[1].values())]
        return usable or [(self.fit.sampling, in_units(self.fit.sampling))]

    @one_blas_thread()
    def _in_units(
        self, sampling: Sampling, residuals: dict[Linearisation, UnitResiduals], diagonal: bool
    ) -> Array:
        """The sandwich of the corrected parts' residuals, and of the other parts' influences."""
        others = tuple(Linearisation(p.size) if p.residuals else p for p in self.parts)
        rest = replace(self, parts=others)
        is_corrected = np.array([part.residuals is not None for part in self.parts])[self._part_of]
        mix = self.mix[:, is_corrected]
        has_rest = bool(rest._responses) or rest._has("by_row")

        def influence(observations: slice) -> Array:
            total = mix @ np.vstack([own.at(observations) for own in residuals.values()])
            return total + rest.at_observations(observations) if has_rest else total

        fit = self.fit
        summed = fit.sandwich if sampling is fit.sampling else sampling.sandwich(fit.rows)
        total = summed(influence, self.size, diagonal)
        return sum([*rest._prior_terms(diagonal), *rest._noise_terms(diagonal)], total)

    @cached_property
    def _by_average(self) -> Array:
        """Quantities x parts: the squared coefficients, totalled in each average's first part."""
        first: dict[int, int] = {}  # parts with the same own rows are one average
        numbers = [
            first.setdefault(id(part.residuals.positions), number) if part.residuals else -1
            for number, part in enumerate(self.parts)
        ]
        average_of = np.array(numbers)[self._part_of]
        return self._squares @ (1.0 * (average_of[:, None] == np.arange(len(self.parts))))

    def _df_in_units(
        self, sampling: Sampling, residuals: dict[Linearisation, UnitResiduals]
    ) -> Array:
        """Welch's, were every row as variable as every other. Averages may share their units."""
        each = [residuals.get(part) for part in self.parts]
        variances, dfs = np.transpose([(r.unit_variance, r.df) if r else (0, 1) for r in each])
        shares = self._by_average * variances
        shares /= shares.sum(1, keepdims=True) + 1e-300
        welch = 1 / (np.where(shares > 0, shares**2 / dfs, 0).sum(1) + 1e-12)
        return np.minimum(welch, sampling.df)

    def _unseen_variances(self) -> Array:
        """For a comparison of averages. One probability alone has limits that allow for this."""
        unseen = [np.full(p.size, p.residuals.unseen if p.residuals else 0.0) for p in self.parts]
        is_comparison = np.count_nonzero(self._by_average, axis=1) > 1
        return is_comparison * (self._squares @ np.concatenate(unseen))

    @cached_property
    def _by_residuals(self) -> tuple[Array, Array]:
        """Each quantity's largest variance over the groupings, and the df of that."""
        variances = np.array([self._in_units(*each, diagonal=True) for each in self._groupings])
        dfs = np.array([self._df_in_units(*each) for each in self._groupings])
        if self.fit.problem.sites:
            # The model allows for the sites already, and a sum over few of them is noisy.
            excess = (variances - self._model_variances).clip(0)
            noise = np.sqrt(2 / dfs) * self._model_variances + 1e-300
            variances = self._model_variances + excess * np.fmin(excess / noise / CLEAR_EXCESS, 1)
        largest = variances.argmax(0), np.arange(self.size)
        return variances[largest], dfs[largest]

    # What is reported

    @cached_property
    def df(self) -> Array:
        """Those of the model's variance, and of the residuals' for the share that they add."""
        if not self.is_corrected:
            return self._model_df
        variances, dfs = self._by_residuals
        share = np.nan_to_num(1 - self._model_variances / np.maximum(variances, 1e-300)).clip(0)
        return 1 / ((1 - share) / self._model_df + share / dfs)

    def unmasked_covariance(self, diagonal: bool = False) -> Array:
        """A corrected mean has the larger of two variances, and the correlations of their sum."""
        if not self.is_corrected:
            return self._model_variances if diagonal else self._by_model(diagonal=False)
        variances = np.maximum(self._model_variances, self._by_residuals[0])
        variances += self._unseen_variances()
        if diagonal:
            return variances
        total = self._by_model(diagonal=False)
        total = total + sum(self._in_units(*each, diagonal=False) for each in self._groupings)
        scale = np.sqrt(variances / np.maximum(total.diagonal(), 1e-300))
        return total * np.outer(scale, scale)

    def covariance(self, diagonal: bool = False) -> Array:
        """The covariance matrix, or its diagonal. NaN where too few rows or clusters inform it."""
        if self.fit.sampling.is_independent:
            _, dfs, which = self._corrections
            uninformed = abs(self.mix) @ np.isnan(dfs)[which] > 0
        else:
            uninformed = np.isnan(self._model_df)
        if self.is_corrected:
            uninformed |= np.isnan(self._by_residuals[1])
        mask = np.where(uninformed, np.nan, 1)
        return self.unmasked_covariance(diagonal) * (mask if diagonal else np.outer(mask, mask))

    @cached_property
    def errors(self) -> Array:
        return np.sqrt(self.covariance(diagonal=True))

    @property
    def only_bounded(self) -> Array:
        """Whether censoring leaves a quantity in more doubt than sampling does."""
        return self.slack.max(1) > self.errors + 1e-12

    def margins(self, critical: Array) -> Array:
        """Quantities x 2: from each estimate to its lower and upper limits."""
        return ((critical * self.errors)[:, None] + self.slack) * [-1, 1]

    @property
    def largest_mass(self) -> Array:
        """For each quantity, that of one observation in the distributions involved."""
        masses = np.concatenate([[], *(np.full(p.size, p.largest_mass) for p in self.parts)])
        largest = np.zeros(self.size)
        quantity = np.repeat(np.arange(self.size), np.diff(self.mix.indptr))
        np.maximum.at(largest, quantity, masses[self.mix.indices])
        return np.fmax(largest, 1 / (self.df + 1))  # pooling adds atoms, but no rows


def simultaneous_widening(covariance: Array, alpha: float) -> float:
    """The quantile of the largest standardised error, over that of one error (by simulation)."""
    variances = np.nan_to_num(covariance.diagonal())
    varying = variances > CONSTANT * variances.max(initial=0)
    if not varying.any():
        return 1.0
    scale = np.sqrt(variances[varying])
    root = covariance_root(covariance[varying][:, varying] / scale / scale[:, None])
    draws = np.random.default_rng(0).standard_normal((DRAWS, root.shape[1])) @ root.T
    return max(np.quantile(np.abs(draws).max(1), 1 - alpha) / -special.ndtri(alpha / 2), 1.0)


def covariance_root(covariance: Array) -> Array:
    """Quantities x rank: an R such that R R' is the covariance."""
    values, vectors = np.linalg.eigh(covariance)
    kept = values > NULL_DIRECTION * values[-1]
    return vectors[:, kept] * np.sqrt(values[kept])
