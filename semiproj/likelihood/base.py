"""What the solver and the tests ask of a likelihood, with the defaults that most can use."""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from ..blocks import Array, Index, chunks
from .bartlett import homogeneity_factor
from .curvature import Curvature
from .newton import Point
from .problem import Problem, Rows


class LinearForm(NamedTuple):
    """The fitted log-weights as loadings @ functions, and the terms along which they can move."""

    loadings: Array  # samples x functions
    functions: Array  # functions x atoms
    terms: Array  # terms x atoms
    own: Array  # samples x width: the positions of each sample's terms, padded with -1


class Likelihood(ABC):
    """A log empirical likelihood, less its value `null_loglike` under homogeneity."""

    problem: Problem
    n_nuisance: int
    n_slopes: int
    concave = False
    log_linear = False  # whether the log-weights are linear in the slopes
    reach: float = 1.0  # the largest change in a log-weight for a unit change in a slope

    @property
    def null_loglike(self) -> float:
        return float(-self.problem.nobs * np.log(self.problem.nobs))

    @property
    @abstractmethod
    def null_slopes(self) -> Array | None:
        """The slopes at which all samples are alike; None if that point is not regular."""

    @abstractmethod
    def on(self, problem: Problem) -> Likelihood:
        """The same model for other observations of the same atoms."""

    @abstractmethod
    def start(self) -> Array:
        """A point at which the likelihood is finite."""

    @abstractmethod
    def evaluate(self, z: Array) -> Point: ...

    @abstractmethod
    def score_along(self, z: Array, directions: Array, rows: Rows) -> Array:
        """Each row's term of the gradient, along the columns of `directions`: columns x rows."""

    @abstractmethod
    def log_tilt(self, z: Array, design_rows: Array, atoms: Index) -> Array:
        """log w without its normalising constant: design rows x atoms."""

    @abstractmethod
    def log_normalisers(self, z: Array) -> Array:
        """Minus each sample's alpha, up to a constant that all share."""

    @abstractmethod
    def linear_form(self, z: Array) -> LinearForm: ...

    def log_denominator(self, z: Array) -> Array:
        """The log of the denominator of the paper's Eq. (3), at each atom."""
        constants = np.log(self.problem.sizes) - self.log_normalisers(z)
        tilts = self.log_tilt(z, self.problem.design, slice(None))
        return special.logsumexp(tilts + constants[:, None], axis=0)

    # Speed

    def warm_starts(self) -> list[Array]:
        """Points near the maximum that are cheap to find."""
        return []

    def refined(self, z: Array) -> Likelihood | None:
        """A closer approximation, if this likelihood is one and is too coarse at z."""
        return None

    def binned(self, apart: tuple[float, ...]) -> Likelihood | None:
        """The same parameters on narrow bins of the response, if that saves work."""
        return None

    def solve_replicates(
        self, sample: Array, atom: Array, start: Array
    ) -> tuple[Array, Array, Array]:
        """The parameters and maxima of replicates (x rows) solved together, and which are done."""
        count = len(sample)
        return np.zeros((count, len(start))), np.zeros(count), np.zeros(count, bool)

    # Tests

    def regular_at(self, z: Array) -> bool:
        """Whether test statistics are asymptotically chi-square when z is the truth."""
        return True

    def homogeneity_factor(self) -> float:
        """The Bartlett factor of the test that all samples are alike."""
        return 1.0

    def bartlett_factor(self, z: Array, larger: Array, smaller: Array) -> float:
        """The same for one span of slopes within another, at the restricted maximum z."""
        return self.homogeneity_factor()

    def prior_variance(self, directions: Array) -> Array | float:
        """What random terms add to the covariance of the rows' scores along these directions."""
        return 0.0

    def multipliers(self, z: Array) -> Array:
        """Each sample's lambda in the paper's Eq. (3): its share, if w has a free constant."""
        return self.problem.sizes / self.problem.nobs

    def leverages(self, z: Array) -> Array | float:
        """How far each row's own response draws the fitted masses to itself; zero if unknown."""
        return 0.0

    # Separation

    def information_root(self, z: Array, floor: float, levelled: bool) -> Array | None:
        """A triangular root of the information, without the probabilities below `floor`.

        It resolves twice the digits that the information does. None where it costs too much.
        """
        return None

    def levelled_information(self, point: Point) -> Array:
        """The information on the slopes, with every atom rescaled to the same leverage."""
        return point.curvature.information

    def limiting_curvature(self, point: Point, floor: float) -> Curvature:
        """The curvature without the probabilities below `floor`."""
        return point.curvature


class LogLinear(Likelihood):
    """The likelihood of an exponential tilt, whose slopes are a matrix of columns by terms."""

    concave = True
    log_linear = True

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.n_slopes = problem.columns * (len(problem.terms) - 1)
        self.reach = problem.reach

    @property
    def null_slopes(self) -> Array:
        return np.zeros(self.n_slopes)

    def slope_matrix(self, z: Array) -> Array:
        shape = (self.problem.columns, len(self.problem.terms) - 1)
        return z[..., self.n_nuisance :].reshape(*z.shape[:-1], *shape)

    def log_tilt(self, z: Array, design_rows: Array, atoms: Index) -> Array:
        return (
            self.problem.fixed(design_rows) @ self.slope_matrix(z) @ self.problem.terms[1:, atoms]
        )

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
