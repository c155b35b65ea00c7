"""What the solver and the tests ask of a likelihood, with the defaults that most can use."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from scipy import special

from ...blocks import Array, Index
from ..problem.problem import Problem, Rows
from .curvature import Curvature
from .newton import Point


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
    is_multinomial = False  # the paper's own case: exponential, saturated and uncensored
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
