"""How some quantities move with the rows: directly, through parameters, and by covariates."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from ...blocks import Array, Index
from ...likelihood.problem.problem import Rows
from ...likelihood.problem.small_sample import Correction
from ...likelihood.remainder.sites import SiteGroup
from .residuals import Residuals

type RowValues = Callable[[Rows], Array]  # quantities x rows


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
