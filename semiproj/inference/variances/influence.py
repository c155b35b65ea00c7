"""Variances of anything that is a smooth function of fitted means and slopes.

A mean T of phi under a fitted distribution moves with a row's case weight in two ways: directly, by
the row's mass times (phi - T), and through the parameters, by D'H^-1 s for the row's score s and
D = dT/dz. The two are uncorrelated under the model, so Var T = sum(direct^2) + D'H^-1 D. A sandwich
sums the squares of the same influences instead.

An average over the rows' covariates has a third term: each row's conditional mean less T. Under a
penalty H includes the prior's precision, so D'H^-1 D allows for the bias that the prior expects.
An average over random sites has a fourth: they are a sample of sites, which adds their prior
variance times the square of their part of D.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TypeAlias

import numpy as np
from scipy import sparse, special

from ...blocks import Array, Index, one_blas_thread, sum_over_chunks
from ...likelihood.optimize.fit import Fit
from ...likelihood.problem.problem import Rows
from ...likelihood.problem.sampling import Sampling, product, tally, weighted_totals
from ...likelihood.problem.small_sample import LEAST_SHOWN, Correction
from ...likelihood.remainder.sites import SiteGroup
from .residuals import Residuals, UnitResiduals

RowValues: TypeAlias = Callable[[Rows], Array]  # quantities x rows


@dataclass(frozen=True, eq=False)
class Parameters:
    """The maximum of a likelihood, with what carries a row's score to an estimate."""

    z: Array
    inverse_times: Callable[[Array], Array]  # by the curvature, the penalty's included
    score_along: Callable[[Array, Rows], Array]
    denominator_jacobian: Callable[[Index], Array] | None = None  # where masses are profiled out
    prior_precision: Array | None = None
    sites: Sequence[SiteGroup] = ()


@dataclass(frozen=True, eq=False)
class Linearisation:
    """Of `size` quantities. Functions give quantities x atoms, samples or rows."""

    size: int
    parameters: Parameters | None = None
    gradient: Array | None = None  # D, less any part through the denominator
    by_atom: Callable[[Index], Array] | None = None
    mostly_resolved: bool = False  # whether `by_atom` is only what the nodes of a table miss
    by_sample: Callable[[Array], Array] | None = None
    members: Array | None = None  # the observations that `by_sample` holds for; None for all
    drawn: Sequence[int] = ()  # the random terms that are averaged over
    by_row: RowValues | None = None  # a whole influence, which has no model-based variance
    noise: Array | None = None  # the root of a covariance that is independent of all else
    # For small samples: the functions of a linear model's coefficients that the quantities are
    # like, as one row for all or a row for each; and the correction of their distributions.
    contrasts: Array | None = None
    correction: Callable[[], Correction] | None = None
    largest_mass: Array | float = 0.0  # that one observation carries
    slack: Array | None = None  # size x 2: how far below and above censoring lets the truth lie
    residuals: Residuals | None = None  # of corrected means: a second route to their variance

    def scaled(self, factors: Array) -> Linearisation:
        """Of a mean under the model, with each quantity multiplied by its factor."""

        def times(function: Callable[..., Array] | None) -> Callable[..., Array] | None:
            return function and partial(_times, factors[:, None], function)

        gradient = None if self.gradient is None else self.gradient * factors
        by_atom, by_sample = times(self.by_atom), times(self.by_sample)
        return replace(self, gradient=gradient, by_atom=by_atom, by_sample=by_sample)


def _times(factors: Array, function: Callable[[Index], Array], index: Index) -> Array:
    return factors * function(index)


@dataclass(frozen=True, eq=False)
class Influence:
    """The quantities `mix @ (those of the parts, end to end)`."""

    fit: Fit
    parts: tuple[Linearisation, ...]
    mix: sparse.csr_array = field(repr=False)

    @classmethod
    def of(cls, fit: Fit, part: Linearisation) -> Influence:
        return cls(fit, (part,), _identity(part.size))

    @classmethod
    def constant(cls, fit: Fit, size: int) -> Influence:
        return cls(fit, (), sparse.csr_array((size, 0)))

    @classmethod
    def stack(cls, influences: Sequence[Influence]) -> Influence:
        starts: dict[Linearisation, int] = {}
        width = 0
        columns = []
        for influence in influences:
            for part in influence.parts:
                if part not in starts:
                    starts[part] = width
                    width += part.size
            own = [starts[part] + np.arange(part.size) for part in influence.parts]
            columns.append(np.concatenate([np.zeros(0, int), *own])[influence.mix.indices])
        entries = np.concatenate([each.mix.data for each in influences])
        row_lengths = np.concatenate([np.diff(each.mix.indptr) for each in influences])
        pointers = np.append(0, row_lengths.cumsum())
        shape = (len(row_lengths), width)
        mix = sparse.csr_array((entries, np.concatenate(columns), pointers), shape)
        return cls(influences[0].fit, tuple(starts), mix)

    @property
    def size(self) -> int:
        return self.mix.shape[0]

    def map(self, matrix: Array | sparse.sparray) -> Influence:
        """Linear combinations of the quantities. Parts that they do not use are dropped."""
        mix = sparse.csr_array(matrix) @ self.mix
        if len(self.parts) < 2:
            return Influence(self.fit, self.parts, mix)
        used = np.bincount(self._part_of[mix.indices], minlength=len(self.parts)) > 0
        parts = tuple(part for part, is_used in zip(self.parts, used, strict=True) if is_used)
        return Influence(self.fit, parts, mix if used.all() else mix[:, used[self._part_of]])

    def __getitem__(self, positions: Array) -> Influence:
        return self.map(_identity(self.size)[positions])

    def scale(self, factors: Array | float) -> Influence:
        mix = self.mix.copy()
        mix.data *= np.repeat(np.broadcast_to(factors, self.size), np.diff(mix.indptr))
        return Influence(self.fit, self.parts, mix)

    def __add__(self, other: Influence) -> Influence:
        both = self.stack([self, other])
        return Influence(self.fit, both.parts, both.mix[: self.size] + both.mix[self.size :])

    def __sub__(self, other: Influence) -> Influence:
        return self + other.scale(-1)

    def with_slack(self, slack: Array) -> Influence:
        if not slack.any():
            return self
        return self + Influence.of(self.fit, Linearisation(self.size, slack=slack))

    @cached_property
    def slack(self) -> Array:
        """Quantities x 2. A negative multiple changes the sides."""
        if not self._has("slack"):
            return np.zeros((self.size, 2))
        sides = np.vstack(
            [np.zeros((p.size, 2)) if p.slack is None else p.slack for p in self.parts]
        )
        half_width = abs(self.mix) @ sides.mean(1)
        shift = self.mix @ (sides[:, 1] - sides[:, 0]) / 2
        return np.column_stack([half_width - shift, half_width + shift]).clip(0)

    @property
    def only_bounded(self) -> Array:
        """Whether censoring leaves a quantity in more doubt than sampling does."""
        return self.slack.max(1) > self.errors + 1e-12

    def margins(self, critical: Array) -> Array:
        """Quantities x 2: from each estimate to its lower and upper limits."""
        return ((critical * self.errors)[:, None] + self.slack) * [-1, 1]

    @cached_property
    def _part_of(self) -> Array:
        return np.repeat(np.arange(len(self.parts)), [part.size for part in self.parts])

    @property
    def largest_mass(self) -> Array:
        """For each quantity, that of one observation in the distributions involved."""
        masses = np.concatenate([[], *(np.full(p.size, p.largest_mass) for p in self.parts)])
        largest = np.zeros(self.size)
        quantity = np.repeat(np.arange(self.size), np.diff(self.mix.indptr))
        np.maximum.at(largest, quantity, masses[self.mix.indices])
        return np.fmax(largest, 1 / (self.df + 1))  # pooling adds atoms, but no rows

    # Small samples

    @cached_property
    def _of_contrasts(self) -> list[Correction]:
        """With clusters or a survey, each quantity has the correction of its contrast."""
        width = 1 + self.fit.problem.columns
        rows = np.zeros((self.mix.shape[1], width))
        for number, part in enumerate(self.parts):
            rows[self._part_of == number] = 0 if part.contrasts is None else part.contrasts
        mix = self.mix.copy()
        mix.data = np.nan_to_num(mix.data, nan=1, posinf=1, neginf=-1) + 1e-100
        contrasts = mix @ rows
        # Two figures of one distribution can cancel in the contrast, though not in their errors.
        uncancelled = abs(mix) @ rows
        size = np.abs(uncancelled).max(1, keepdims=True)
        cancelled = np.abs(contrasts).max(1, keepdims=True) < 1e-9 * size
        contrasts = np.where(cancelled, uncancelled, contrasts)
        contrasts /= np.abs(contrasts).max(1, keepdims=True) + 1e-300
        distinct, which = np.unique(contrasts.round(9), axis=0, return_inverse=True)
        corrections = [self.fit.working_model.correction(contrast) for contrast in distinct]
        return [corrections[j] for j in which]

    @cached_property
    def _corrections(self) -> tuple[Array, Array, Array]:
        """With independent rows: each distribution's factor and df, and which has each quantity."""
        numbers: dict[object, Array] = {None: np.zeros(1, int)}
        factors, dfs = [1.0], [np.inf]
        which = [np.zeros(0, int)]
        for part in self.parts:
            correction = part.correction if self.fit.sampling.is_independent else None
            if correction is not None and correction not in numbers:
                factor, df, _ = correction()
                numbers[correction] = len(dfs) + np.arange(np.size(df))
                factors.extend(np.ravel(factor))
                dfs.extend(np.ravel(df))
            which.append(np.broadcast_to(numbers[correction], part.size))
        return np.array(factors), np.array(dfs), np.concatenate(which)

    @cached_property
    def _unmixed(self) -> Influence:
        return Influence(self.fit, self.parts, _identity(self.mix.shape[1]))

    def _rough_variances(self) -> Array:
        """Of the parts' own quantities, sparing a pass over the atoms where that adds little."""
        parts = tuple(replace(p, by_atom=None) if p.mostly_resolved else p for p in self.parts)
        return replace(self._unmixed, parts=parts)._by_model(diagonal=True)

    @cached_property
    def df(self) -> Array:
        """Those of the model's variance, and of the residuals' for the share that they add."""
        if not self.is_corrected:
            return self._model_df
        variances, dfs = self._by_residuals
        share = np.nan_to_num(1 - self._model_variances / np.maximum(variances, 1e-300)).clip(0)
        return 1 / ((1 - share) / self._model_df + share / dfs)

    @cached_property
    def _model_df(self) -> Array:
        """Satterthwaite's. Without clusters they are Welch's, over the distributions involved."""
        if not self.parts:
            return np.full(self.size, np.inf)
        if not self.fit.sampling.is_independent:
            return np.array([correction.df for correction in self._of_contrasts])
        _, dfs, which = self._corrections
        by_group = _identity(len(dfs))[which]
        shares = self._squares @ by_group
        if (np.diff(shares.indptr) > 1).any():  # else each has one distribution, and so its df
            variances = np.nan_to_num(self._rough_variances()) + 1e-150
            shares = self._squares @ sparse.diags_array(variances) @ by_group
        shares = sparse.diags_array(1 / (shares.sum(1) + 1e-300)) @ shares
        of_rows = shares.power(2) @ (1 / dfs)
        return 1 / (of_rows + self._of_site_variances() + 1e-12)

    def _of_site_variances(self) -> Array:
        """Satterthwaite's terms for the sites' variances, which are estimated from few sites."""
        total = np.zeros(self.size)
        for parameters, _, response in self._responses if self.fit.problem.sites else ():
            for group in parameters.sites:
                variance = np.square(response[group.positions]).sum(0) / group.variance
                variance += np.square(self._of_drawn(parameters, group)).sum(1)
                total += (variance / (self._model_variances + 1e-300)) ** 2 / group.df
        return total

    # Variances

    @cached_property
    def _corrected_mix(self) -> sparse.csr_array:
        mix = self.mix.copy()
        factors, _, which = self._corrections
        mix.data *= np.sqrt(factors)[which[mix.indices]]
        return mix

    def _mixed(self, get: Callable[[Linearisation], Array | None], width: int) -> Array:
        """Stack a block from each part, and mix them."""
        blocks = [(part, get(part)) for part in self.parts]
        filled = [
            np.zeros((part.size, width)) if block is None else block for part, block in blocks
        ]
        return self._corrected_mix @ (filled[0] if len(filled) == 1 else np.vstack(filled))

    def _by_atom(self, atoms: Index, parameters: Parameters | None = None) -> Array:
        def get(part: Linearisation) -> Array | None:
            wanted = parameters is None or part.parameters is parameters
            return part.by_atom(atoms) if part.by_atom and wanted else None

        return self._mixed(get, len(self.fit.problem.totals[atoms]))

    def _by_sample(self, samples: Array, observations: Index | None = None) -> Array:
        """Where only some of a sample's rows are members, `observations` says which these are."""

        def get(part: Linearisation) -> Array | None:
            if part.by_sample is None or part.members is None:
                return part.by_sample and part.by_sample(samples)
            return part.by_sample(samples) * part.members[observations]

        return self._mixed(get, len(samples))

    def _by_covariates(self, observations: Index) -> Array:
        return self._by_sample(self.fit.rows.sample[observations], observations)

    def _has(self, name: str) -> bool:
        return any(getattr(part, name) is not None for part in self.parts)

    def _gradient(self, parameters: Parameters) -> Array:
        """D: parameters x quantities."""

        def get(part: Linearisation) -> Array | None:
            if part.parameters is not parameters or part.gradient is None:
                return None
            return part.gradient.T

        gradient = self._mixed(get, len(parameters.z)).T
        jacobian = parameters.denominator_jacobian
        if jacobian is None or not self._has("by_atom"):
            return gradient
        totals = self.fit.problem.totals

        def of_chunk(part: slice) -> list[Array]:
            return [jacobian(part) @ (self._by_atom(part, parameters) * totals[part]).T]

        height = (self.size + len(parameters.z)) // 16
        return gradient - sum_over_chunks(of_chunk, len(totals), height)[0]

    @cached_property
    def _responses(self) -> list[tuple[Parameters, Array, Array]]:
        """Each fit that is involved, with its D and its H^-1 D."""
        found = []
        for parameters in dict.fromkeys(part.parameters for part in self.parts):
            if parameters is not None:
                gradient = self._gradient(parameters)
                found.append((parameters, gradient, parameters.inverse_times(gradient)))
        return found

    def at_rows(self, rows: Rows) -> Array:
        """The influence of these responses, given their covariates."""
        total = self._mixed(lambda part: part.by_row(rows) if part.by_row else None, len(rows))
        if self._has("by_atom"):
            total += self._by_atom(rows.atom) * rows.exact
        for parameters, _, response in self._responses:
            total += parameters.score_along(response, rows)
        return total

    def at_observations(self, observations: Index) -> Array:
        """The derivative of each quantity in the case weight of each of these rows of the data."""
        return self.at_rows(self.fit.rows.take(observations)) + self._by_covariates(observations)

    def _model_terms(self, diagonal: bool) -> Iterator[Array]:
        problem = self.fit.problem
        for _, gradient, response in self._responses:
            yield product(gradient.T, response.T, diagonal)
        height = self.mix.shape[1]
        if self._has("by_atom"):
            yield _weighted_square(self._by_atom, problem.totals, height, diagonal)
        if self._has("members"):
            yield _weighted_square(self._by_covariates, problem.rows.weights, height, diagonal)
        elif self._has("by_sample"):
            samples = np.arange(problem.samples)
            yield _weighted_square(
                lambda some: self._by_sample(samples[some]), problem.sizes, height, diagonal
            )

    def _robust_terms(self, diagonal: bool) -> Iterator[Array]:
        by_covariates = self._by_covariates if self._has("by_sample") else None
        by_cluster = None
        if self.fit.sampling.cluster is not None and not self.fit.sampling.is_survey:
            by_cluster = np.array([correction.by_cluster for correction in self._of_contrasts])
        yield sandwich(self.fit, self.at_rows, self.size, diagonal, by_covariates, by_cluster)
        yield from self._prior_terms(diagonal)

    def _prior_terms(self, diagonal: bool) -> Iterator[Array]:
        """The squared bias that the prior expects, which a sandwich cannot see."""
        for parameters, _, response in self._responses:
            if parameters.prior_precision is not None:
                yield product(response.T * parameters.prior_precision, response.T, diagonal)

    def _of_drawn(self, parameters: Parameters, group: SiteGroup) -> Array:
        """Quantities x the group's coefficients: a root of what the sampling of sites adds."""

        def get(part: Linearisation) -> Array | None:
            is_drawn = part.parameters is parameters and group.term in part.drawn
            return (
                part.gradient[group.positions].T if is_drawn and part.gradient is not None else None
            )

        return np.sqrt(group.variance) * self._mixed(get, len(group.positions))

    def _site_terms(self, diagonal: bool) -> Iterator[Array]:
        for parameters, _, _ in self._responses:
            for group in parameters.sites:
                root = self._of_drawn(parameters, group)
                yield product(root, root, diagonal)

    def _noise_terms(self, diagonal: bool) -> Iterator[Array]:
        for part in self.parts:
            if part.noise is not None:
                root = self._mixed({part: part.noise}.get, part.noise.shape[1])
                yield product(root, root, diagonal)

    @one_blas_thread()
    def _by_model(self, diagonal: bool) -> Array:
        """The covariance that the fitted model implies, or its sandwich."""
        if not self.parts:
            return np.zeros(self.size if diagonal else (self.size, self.size))
        if (
            self.size > self.mix.shape[1] and self.fit.sampling.is_independent
        ):  # many contrasts of a few
            half = self.mix @ self._unmixed._by_model(diagonal=False)
            total = self.mix.multiply(half).sum(1) if diagonal else self.mix @ half.T
        else:
            by_rows = self.fit.robust or self._has("by_row") or len(self._responses) > 1
            terms = self._robust_terms(diagonal) if by_rows else self._model_terms(diagonal)
            zero = np.zeros(self.size if diagonal else (self.size, self.size))
            total = sum([*terms, *self._site_terms(diagonal), *self._noise_terms(diagonal)], zero)
        return np.maximum(total, 0) if diagonal else (total + total.T) / 2

    @cached_property
    def _model_variances(self) -> Array:
        return self._by_model(diagonal=True)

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
    def _average_of(self) -> Array:
        """For each of the parts' quantities, the first part with the same own rows; else -1."""
        first: dict[int, int] = {}
        numbers = [
            first.setdefault(id(part.residuals.positions), number) if part.residuals else -1
            for number, part in enumerate(self.parts)
        ]
        return np.array(numbers)[self._part_of]

    @cached_property
    def _squares(self) -> sparse.csr_array:
        squares = self.mix.power(2)
        squares.data = np.nan_to_num(squares.data, nan=1) + 1e-100  # a df may outlive its error
        return squares

    @cached_property
    def _by_average(self) -> Array:
        """Quantities x parts: the squared coefficients, totalled in each average's first part."""
        return self._squares @ (1.0 * (self._average_of[:, None] == np.arange(len(self.parts))))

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
            # The model allows for the sites already, and a sum over few of them is noisy. So an
            # excess counts in full only from twice its own standard error.
            excess = (variances - self._model_variances).clip(0)
            noise = np.sqrt(2 / dfs) * self._model_variances + 1e-300
            variances = self._model_variances + excess * np.fmin(excess / noise / 2, 1)
        largest = variances.argmax(0), np.arange(self.size)
        return variances[largest], dfs[largest]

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


def _identity(size: int) -> sparse.csr_array:
    return sparse.csr_array((np.ones(size), np.arange(size), np.arange(size + 1)), (size, size))


def _weighted_square(
    values: Callable[[Index], Array], counts: Array, height: int, diagonal: bool
) -> Array:
    def of_chunk(part: slice) -> list[Array]:
        block = values(part)
        return [product(block * counts[part], block, diagonal)]

    return sum_over_chunks(of_chunk, len(counts), max(height // 6, 2))[0]


def sandwich(
    fit: Fit,
    at_rows: RowValues,
    size: int,
    diagonal: bool = False,
    by_covariates: Callable[[Index], Array] | None = None,
    by_cluster: Array | None = None,
    at_null: bool = False,
) -> Array:
    """The sum of squares and products of the rows' influences, as the fit's sampling takes it.

    Where each sample is a stratum of fixed size, they are centred within samples. That is left out
    `at_null`, where their totals are what is being tested. `by_cluster` is quantities x clusters:
    factors on the squares.
    """
    rows = fit.rows
    means = None
    if fit.problem.saturated and not at_null:
        by_sample = tally(rows.sample, rows.weights, fit.problem.samples)
        means = weighted_totals(lambda part: at_rows(rows.take(part)), size, by_sample)
        means /= fit.problem.sizes
    # A row that the baseline has bent to shows too little of its score, and is scaled up as in HC3.
    leverages = fit.likelihood.leverages(fit.z) if at_null or (fit.guarded and fit.robust) else 0.0
    shown = np.broadcast_to(np.maximum(1 - leverages, LEAST_SHOWN), len(rows))

    def influence(part: slice) -> Array:
        values = at_rows(rows.take(part)) / shown[part]
        if means is not None:
            values = values - means[:, rows.sample[part]]
        return values if by_covariates is None else values + by_covariates(part)

    summed = fit.sandwich if by_cluster is None else fit.sandwich._replace(factors=by_cluster)
    return summed(influence, size, diagonal)


def simultaneous_widening(covariance: Array, alpha: float) -> float:
    """The quantile of the largest standardised error, over that of one error (by simulation)."""
    variances = np.nan_to_num(covariance.diagonal())
    varying = variances > 1e-12 * variances.max(initial=0)
    if not varying.any():
        return 1.0
    scale = np.sqrt(variances[varying])
    root = covariance_root(covariance[varying][:, varying] / scale / scale[:, None])
    draws = np.random.default_rng(0).standard_normal((10_000, root.shape[1])) @ root.T
    return max(np.quantile(np.abs(draws).max(1), 1 - alpha) / -special.ndtri(alpha / 2), 1.0)


def covariance_root(covariance: Array) -> Array:
    values, vectors = np.linalg.eigh(covariance)
    kept = values > 1e-9 * values[-1]
    return vectors[:, kept] * np.sqrt(values[kept])
