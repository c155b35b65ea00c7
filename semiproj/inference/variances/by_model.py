"""The variance of a combination under the fitted model, or by its sandwich, and its df.

A mean T of phi under a fitted distribution moves with a row's case weight in two ways: directly, by
the row's mass times (phi - T), and through the parameters, by D'H^-1 s for the row's score s and
D = dT/dz. The two are uncorrelated under the model, so Var T = sum(direct^2) + D'H^-1 D. A sandwich
sums the squares of the same influences instead.

An average over the rows' covariates has a third term: each row's conditional mean less T. Under a
penalty H includes the prior's precision, so D'H^-1 D allows for the bias that the prior expects.
An average over random sites has a fourth: they are a sample of sites, which adds their prior
variance times the square of their part of D.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from ...blocks import Array, Index, one_blas_thread, sum_over_chunks
from ...likelihood.problem.problem import Rows
from ...likelihood.problem.sampling import product
from ...likelihood.problem.small_sample import Correction
from ...likelihood.remainder.sites import SiteGroup
from .combination import Combination, identity
from .linearisation import Linearisation, Parameters
from .sandwich import sandwich

CONTRAST_DIGITS = 9  # contrasts that agree to so many are the same, and one that small is zero


@dataclass(frozen=True, eq=False)
class ByModel(Combination):
    """A combination with the variance that the model gives it."""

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
        cancelled = np.abs(contrasts).max(1, keepdims=True) < 10.0**-CONTRAST_DIGITS * size
        contrasts = np.where(cancelled, uncancelled, contrasts)
        contrasts /= np.abs(contrasts).max(1, keepdims=True) + 1e-300
        distinct, which = np.unique(contrasts.round(CONTRAST_DIGITS), axis=0, return_inverse=True)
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
    def _unmixed(self) -> Self:
        return type(self)(self.fit, self.parts, identity(self.mix.shape[1]))

    @cached_property
    def _model_df(self) -> Array:
        """Satterthwaite's. Without clusters they are Welch's, over the distributions involved."""
        if not self.parts:
            return np.full(self.size, np.inf)
        if not self.fit.sampling.is_independent:
            return np.array([correction.df for correction in self._of_contrasts])
        _, dfs, which = self._corrections
        by_group = identity(len(dfs))[which]
        shares = self._squares @ by_group
        if (np.diff(shares.indptr) > 1).any():  # else each has one distribution, and so its df
            # Rough variances serve, which spares a pass over the atoms where that adds little.
            parts = tuple(replace(p, by_atom=None) if p.mostly_resolved else p for p in self.parts)
            rough = replace(self._unmixed, parts=parts)._by_model(diagonal=True)
            variances = np.nan_to_num(rough) + 1e-150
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
        """Quantities x width: the mix of the blocks that `get` takes from each part. None is 0."""
        blocks = []
        for part in self.parts:
            block = get(part)
            blocks.append(np.zeros((part.size, width)) if block is None else block)
        return self._corrected_mix @ (blocks[0] if len(blocks) == 1 else np.vstack(blocks))

    def _by_atom(self, atoms: Index, parameters: Parameters | None = None) -> Array:
        """Quantities x atoms: the direct influence, of all parts or those with these parameters."""

        def get(part: Linearisation) -> Array | None:
            wanted = parameters is None or part.parameters is parameters
            return part.by_atom(atoms) if part.by_atom and wanted else None

        return self._mixed(get, len(self.fit.problem.totals[atoms]))

    def _by_sample(self, samples: Array, observations: Index | None = None) -> Array:
        """Quantities x samples. If only some rows are members, `observations` names each row."""

        def get(part: Linearisation) -> Array | None:
            if part.by_sample is None or part.members is None:
                return part.by_sample and part.by_sample(samples)
            return part.by_sample(samples) * part.members[observations]

        return self._mixed(get, len(samples))

    def _by_covariates(self, observations: Index) -> Array:
        return self._by_sample(self.fit.rows.sample[observations], observations)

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
        """Quantities x rows: the influence of these responses, given their covariates."""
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
        """D'H^-1 D, the sum of the squared direct influences, and that of the covariates'."""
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

    def _prior_terms(self, diagonal: bool) -> Iterator[Array]:
        """The squared bias that the prior expects, which a sandwich cannot see."""
        for parameters, _, response in self._responses:
            if parameters.prior_precision is not None:
                yield product(response.T * parameters.prior_precision, response.T, diagonal)

    def _of_drawn(self, parameters: Parameters, group: SiteGroup) -> Array:
        """Quantities x the group's coefficients: a root of what the sampling of sites adds."""

        def get(part: Linearisation) -> Array | None:
            if part.parameters is not parameters or part.gradient is None:
                return None
            return part.gradient[group.positions].T if group.term in part.drawn else None

        return np.sqrt(group.variance) * self._mixed(get, len(group.positions))

    def _site_terms(self, diagonal: bool) -> Iterator[Array]:
        for parameters, _, _ in self._responses:
            for group in parameters.sites:
                root = self._of_drawn(parameters, group)
                yield product(root, root, diagonal)

    def _noise_terms(self, diagonal: bool) -> Iterator[Array]:
        """What a simulation added to a part, which is independent of all else."""
        for number, part in enumerate(self.parts):
            if part.noise is not None:
                root = self._corrected_mix[:, self._part_of == number] @ part.noise
                yield product(root, root, diagonal)

    @one_blas_thread()
    def _by_model(self, diagonal: bool) -> Array:
        """The covariance that the fitted model implies, or its sandwich."""
        fit = self.fit
        zero = np.zeros(self.size if diagonal else (self.size, self.size))
        if not self.parts:
            return zero
        if self.size > self.mix.shape[1] and fit.sampling.is_independent:  # many contrasts of a few
            half = self.mix @ self._unmixed._by_model(diagonal=False)
            total = self.mix.multiply(half).sum(1) if diagonal else self.mix @ half.T
        else:
            if fit.robust or self._has("by_row") or len(self._responses) > 1:
                by_covariates = self._by_covariates if self._has("by_sample") else None
                by_cluster = None
                if fit.sampling.cluster is not None and not fit.sampling.is_survey:
                    by_cluster = np.array([each.by_cluster for each in self._of_contrasts])
                summed = sandwich(fit, self.at_rows, self.size, diagonal, by_covariates, by_cluster)
                terms = [summed, *self._prior_terms(diagonal)]
            else:
                terms = list(self._model_terms(diagonal))
            total = sum([*terms, *self._site_terms(diagonal), *self._noise_terms(diagonal)], zero)
        return np.maximum(total, 0) if diagonal else (total + total.T) / 2

    @cached_property
    def _model_variances(self) -> Array:
        return self._by_model(diagonal=True)


def _weighted_square(
    values: Callable[[Index], Array], counts: Array, height: int, diagonal: bool
) -> Array:
    """V diag(counts) V' or its diagonal, where `values` gives some columns of V."""

    def of_chunk(part: slice) -> list[Array]:
        block = values(part)
        return [product(block * counts[part], block, diagonal)]

    return sum_over_chunks(of_chunk, len(counts), max(height // 6, 2))[0]
