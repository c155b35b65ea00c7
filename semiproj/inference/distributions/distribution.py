"""`FittedDistribution`: masses on the observed responses, and `expect`, their means with influence.

Every estimate is built on `expect`. A distribution may be a mixture over rows of the design, which
averages over covariates.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
from scipy import special

from ...blocks import Array, Index, chunks, one_blas_thread, sum_over_chunks
from ...likelihood.empirical.kinds import DualLikelihood
from ...likelihood.optimize.fit import Fit
from ...likelihood.problem.small_sample import Correction
from ...likelihood.table.table import NodeModel
from ..variances.influence import Influence
from ..variances.linearisation import Linearisation, Parameters
from .mixture import Mixture

type Features = Callable[[Index], Array]  # atoms -> functions x atoms
NEGLIGIBLE = 1e-6  # a mass
MAX_TABULATED = 2**21  # numbers that are kept, and not worked out anew for each use


def _columns(table: Array, atoms: Index) -> Array:
    return table[:, atoms]


def _applied(function: Callable[[Array], Array], values: Array, atoms: Index) -> Array:
    return function(values[atoms])


def _of_samples(deviations: Features, mixture: Mixture, total: float, samples: Array) -> Array:
    return deviations(mixture.row_of(samples)) / total


def tabulated(table: Array) -> Features:
    return partial(_columns, np.atleast_2d(table))


def applied(function: Callable[[Array], Array], values: Array) -> Features:
    return partial(_applied, function, values)


@dataclass(frozen=True, eq=False)
class FittedDistribution(ABC):
    """A mixture of the distributions at some rows of the design."""

    fit: Fit
    mixture: Mixture
    inflation: float = field(default=1.0, kw_only=True)  # of the variances of its means

    @abstractmethod
    def unit(self, atoms: Index = slice(None)) -> Array:
        """The mass that a single observation at each atom carries."""

    @abstractmethod
    def _linearise(self, features: Features, size: int) -> tuple[Array, Linearisation]:
        """The means of `size` features, and how they move with the rows."""

    @property
    def masses(self) -> Array:
        return self.unit() * self.fit.problem.totals

    @property
    def smooth_masses(self) -> Array:
        """Masses whose ratio to another distribution's is that of their densities."""
        return self.masses

    @property
    def rows(self) -> Array:
        return self.mixture.rows

    @property
    def shares(self) -> Array:
        return self.mixture.shares

    def _with_covariates(self, linearisation: Linearisation, deviations: Features) -> Linearisation:
        """Add the sampling of the covariates, from each row's conditional means less their mean."""
        members = self.mixture.members
        if self.mixture.samples is None:
            return linearisation
        problem = self.fit.problem
        total = problem.nobs if members is None else problem.rows.weights @ members
        by_sample = partial(_of_samples, deviations, self.mixture, total)
        return replace(linearisation, by_sample=by_sample, members=members)

    def _followed(self) -> tuple[float, float]:
        return self.fit.problem.limits_of(self.rows, self.shares)

    @cached_property
    def limits(self) -> tuple[float, float]:
        """Under censoring, the mass beyond these is known only in total."""
        low, high = self._followed()
        y = self.fit.problem.values[0]
        if np.isfinite(low) and self.masses @ (y < low) <= NEGLIGIBLE:
            low = -np.inf
        if np.isfinite(high) and self.masses @ (y > high) <= NEGLIGIBLE:
            high = np.inf
        return low, high

    @cached_property
    def contrast(self) -> Array:
        """The fitted value of a linear model that this distribution is like."""
        return np.append(1, self.shares @ self.fit.problem.fixed(self.rows))

    @cached_property
    def _correction(self) -> Correction:
        return self.fit.working_model.correction(self.contrast)

    def correction(self) -> Correction:
        return self._correction

    @one_blas_thread()
    def expect(self, features: Features, small_sample: bool = True) -> tuple[Array, Influence]:
        """The means of the features, and their influence. Clusters are always corrected for."""
        size = len(features(slice(0, 1)))
        value, linearisation = self._linearise(features, size)
        correction = self.correction if small_sample else None
        linearisation = replace(linearisation, contrasts=self.contrast, correction=correction)
        influence = Influence.of(self.fit, linearisation)
        return value, influence if self.inflation == 1 else influence.scale(self.inflation**0.5)


@dataclass(frozen=True, eq=False)
class DualDistribution(FittedDistribution):
    """The paper's: Eq. (3) times the tilt."""

    likelihood: DualLikelihood
    parameters: Parameters
    log_denominator: Array

    def _log_units(self, atoms: Index) -> Array:
        return self.likelihood.log_tilt(self.fit.z, self.rows, atoms) - self.log_denominator[atoms]

    @cached_property
    def log_normalisers(self) -> Array:
        totals = self.fit.problem.totals
        logs = np.full(len(self.rows), -np.inf)
        for part in chunks(len(totals), len(self.rows)):
            block = self._log_units(part)
            top = block.max(1)
            shifted = block - top[:, None]
            sums = np.exp(shifted) @ totals[part]
            logs = np.logaddexp(logs, top + np.log(sums))
        return logs

    def _units(self, atoms: Index) -> Array:
        """Rows x atoms."""
        logs = self._log_units(atoms) - self.log_normalisers[:, None]
        return np.exp(logs)

    def unit(self, atoms: Index = slice(None)) -> Array:
        if len(self.rows) == 1:
            return self.shares @ self._units(atoms)
        chosen = np.arange(self.fit.problem.atoms)[atoms]
        parts = chunks(len(chosen), len(self.rows))
        return np.concatenate([self.shares @ self._units(chosen[part]) for part in parts])

    def row_means(self, features: Features, size: int) -> Array:
        """Rows x features."""
        totals = self.fit.problem.totals
        log_normalisers = self.log_normalisers[:, None]

        def of_chunk(part: slice) -> list[Array]:
            units = np.exp(self._log_units(part) - log_normalisers)
            return [units * totals[part] @ features(part).T]

        return sum_over_chunks(of_chunk, len(totals), len(self.rows) + size // 4)[0]

    def _direct(self, features: Features, centres: Array, atoms: Index) -> Array:
        """Features x atoms: the sum over rows of share * unit mass * (feature - row's centre)."""
        units = self.shares[:, None] * self._units(atoms)
        if len(units) == 1:
            return (features(atoms) - centres.T) * units
        return features(atoms) * units.sum(0) - centres.T @ units

    def linearised_sum(self, features: Features, centres: Array) -> Linearisation:
        """Of the sum of mass * (features - centres), with each row's centres held fixed."""
        totals = self.fit.problem.totals
        z = self.fit.z

        def of_chunk(part: slice) -> list[Array]:
            masses = self.shares[:, None] * self._units(part) * totals[part]
            weights = masses[:, None] * (features(part) - centres[:, :, None])
            return [self.likelihood.tilt_gradient(z, self.rows, part, weights)]

        slopes = sum_over_chunks(of_chunk, len(totals), centres.size)[0]
        gradient = np.vstack([np.zeros((self.likelihood.n_nuisance, centres.shape[1])), slopes])
        return Linearisation(
            centres.shape[1],
            self.parameters,
            gradient,
            by_atom=partial(self._direct, features, centres),
            largest_mass=self.unit().max(),
        )

    def _linearise(self, features: Features, size: int) -> tuple[Array, Linearisation]:
        means = self.row_means(features, size)
        value = self.shares @ means
        linearisation = self.linearised_sum(features, means)
        return value, self._with_covariates(linearisation, tabulated((means - value).T))


@dataclass(frozen=True, eq=False)
class NodeDistribution(FittedDistribution):
    """From a table on nodes. The parameters carry the part of a function that the nodes resolve."""

    model: NodeModel
    parameters: Parameters

    @cached_property
    def _at_known_sites(self) -> tuple[Array, Array]:
        """The rows and their shares, with any new site shared out among known ones."""
        versions = self.fit.problem.stand_ins(self.rows)
        if len(versions) == 1:
            return self.rows, self.shares
        return np.vstack(versions), np.tile(self.shares, len(versions)) / len(versions)

    @cached_property
    def _log_unit(self) -> Array:
        """At the nodes."""
        nodes = self.model.nodes
        if nodes.are_bins and self._keeps_rows:
            return np.log(self.shares @ self._row_probabilities / nodes.weights)
        logs = self.model.log_mixture(self.parameters.z, *self._at_known_sites)
        logs -= np.log(nodes.weights)
        if nodes.are_bins:
            return logs
        return logs - special.logsumexp(nodes.interpolate(logs), b=nodes.totals)

    @cached_property
    def _unit(self) -> Array:
        return np.exp(self._log_unit)

    def unit(self, atoms: Index = slice(None)) -> Array:
        nodes = self.model.nodes
        if nodes.are_bins:
            return nodes.interpolate(self._unit, atoms)
        return np.exp(nodes.interpolate(self._log_unit, atoms))

    def _unresolved(self, features: Features, projected: Array, atoms: Index) -> Array:
        """Features x atoms: the unit mass times what `projected`, features x nodes, misses."""
        return (features(atoms) - self.model.nodes.interpolate(projected, atoms)) * self.unit(atoms)

    # A mixture of many rows is summed once, for every node, and then serves any features.

    @cached_property
    def _jacobian(self) -> Array:
        """Parameters x nodes: the derivative of the nodes' probabilities."""
        indicators = np.eye(len(self.model.nodes))
        return self.model.gradient(self.parameters.z, *self._at_known_sites, indicators)

    @cached_property
    def _row_probabilities(self) -> Array:
        return self.model.means(self.parameters.z, self.rows, np.eye(len(self.model.nodes)))

    @property
    def _keeps_rows(self) -> bool:
        """Whether an average over the data's rows has room for each one's probabilities."""
        # With many columns, coding the rows anew costs most, and the table is small beside them.
        room = max(MAX_TABULATED, self.model.columns.dense.size)
        return self.mixture.samples is not None and len(self.rows) * len(self.model.nodes) <= room

    def _row_deviations(self, projected: Array, value: Array, samples: Index) -> Array:
        """Features x some of the mixture's rows: their conditional means less the overall ones."""
        if self._keeps_rows:
            means = self._row_probabilities[samples] @ projected.T
        else:
            means = self.model.means(self.parameters.z, self.rows[samples], projected)
        return (means - value).T

    def _linearise(self, features: Features, size: int) -> tuple[Array, Linearisation]:
        """Through the parameters as far as the nodes resolve the features, and else by atom."""
        nodes = self.model.nodes

        def of_chunk(part: slice) -> list[Array]:
            values = features(part)
            projected = nodes.project(values, part)
            if nodes.are_bins:
                return [projected @ (self._unit * nodes.weights), projected]
            return [values @ (self.unit(part) * nodes.totals[part]), projected]

        value, projected = sum_over_chunks(of_chunk, self.fit.problem.atoms, size // 2)
        if len(self.rows) > len(nodes):
            gradient = self._jacobian @ projected.T
        else:
            gradient = self.model.gradient(self.parameters.z, *self._at_known_sites, projected)
        sites = self.fit.problem.sites_of(self._at_known_sites[0])
        exact = len(nodes) == len(nodes.totals)
        linearisation = Linearisation(
            size,
            self.parameters,
            gradient,
            by_atom=None if exact else partial(self._unresolved, features, projected),
            mostly_resolved=True,
            largest_mass=self._unit.max(),
            drawn=np.flatnonzero(np.ptp(sites, axis=0)).tolist(),
        )
        deviations: Features = partial(self._row_deviations, projected, value)
        if self.mixture.samples is not None and len(self.rows) * len(value) <= MAX_TABULATED:
            deviations = tabulated(deviations(slice(None)))
        return value, self._with_covariates(linearisation, deviations)
