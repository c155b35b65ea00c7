"""The two families of the paper's likelihoods: log-linear ones, and duals."""

from abc import abstractmethod
from functools import cached_property

import numpy as np

from ...blocks import Array, Index, chunks
from ..optimize.likelihood import Likelihood, LinearForm
from ..problem.problem import Problem, Rows
from .bartlett import homogeneity_factor


class LogLinear(Likelihood):
    """The likelihood of an exponential tilt, whose slopes are a matrix of columns by terms."""

    concave = True
    log_linear = True

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.n_slopes = problem.columns * (len(problem.terms) - 1)
        self.reach = problem.reach
        self.is_multinomial = problem.saturated and not problem.censored

    @property
    def null_slopes(self) -> Array:
        return np.zeros(self.n_slopes)

    def slope_matrix(self, z: Array) -> Array:
        """B: columns x terms, after any axis of replicates."""
        shape = (self.problem.columns, len(self.problem.terms) - 1)
        return z[..., self.n_nuisance :].reshape(*z.shape[:-1], *shape)

    def log_tilt(self, z: Array, design_rows: Array, atoms: Index) -> Array:
        loadings = self.problem.fixed(design_rows) @ self.slope_matrix(z)
        return loadings @ self.problem.terms[1:, atoms]

    def linear_form(self, z: Array) -> LinearForm:
        problem = self.problem
        h = problem.terms[1:]
        # The anchor's tilt is held, so that its outlier stays out of the arithmetic.
        moves = np.arange(problem.samples)[:, None] != problem.anchor
        own = np.where(moves, np.arange(len(h)), -1)
        return LinearForm(problem.design @ self.slope_matrix(z), h, h, own)

    def leverages(self, z: Array) -> Array | float:
        """The mass that each row's fitted distribution puts on that very row.

        It is about 1 / n in the bulk. Far in a tail, a few rows have the baseline to themselves.
        """
        problem = self.problem
        if problem.saturated or problem.censored or problem.sites:
            return 0.0
        rows = problem.rows
        loadings = (problem.design @ self.slope_matrix(z))[rows.sample]
        logs = np.vecdot(loadings, problem.terms[1:, rows.atom].T)
        logs -= self.log_normalisers(z)[rows.sample] + self.log_denominator(z)[rows.atom]
        return np.exp(logs) * (1 if rows.weight is None else rows.weight)

    @cached_property
    def _homogeneity_factor(self) -> float:
        return homogeneity_factor(self.problem)

    def homogeneity_factor(self) -> float:
        return self._homogeneity_factor


class DualLikelihood(Likelihood):
    """A likelihood with the masses profiled out, as in the paper.

    Every fitted mass is total(t) * w(t) / denominator(t), where w is one sample's tilt and the
    denominator mixes the tilts of all samples.
    """

    @abstractmethod
    def tilt_gradient(self, z: Array, design_rows: Array, atoms: Index, weights: Array) -> Array:
        """The derivative of sum(weights * log_tilt) in the slopes: slopes x quantities.

        `weights` is design rows x quantities x atoms.
        """

    @abstractmethod
    def denominator_jacobian(self, z: Array, atoms: Index) -> Array:
        """The derivative of `log_denominator[atoms]`: parameters x atoms."""

    @abstractmethod
    def scores(self, z: Array, sample: Array, atom: Array) -> Array:
        """Each observation's term of the gradient: parameters x observations."""

    def score_along(self, z: Array, directions: Array, rows: Rows) -> Array:
        parts = chunks(len(rows), len(z) // 4)
        scores = [directions.T @ self.scores(z, rows.sample[p], rows.atom[p]) for p in parts]
        return np.hstack(scores)

    def log_normalisers(self, z: Array) -> Array:
        constants = np.insert(z[: self.n_nuisance], self.problem.anchor, 0)
        return np.log(self.problem.sizes) - constants
