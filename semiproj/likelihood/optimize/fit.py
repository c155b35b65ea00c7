"""`Fit`: a likelihood at its maximum, with the way its variances are to be found."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy import optimize

from ...arrays import normalise
from ...blocks import Array, chunks, one_blas_thread
from ..problem.nodes import Nodes
from ..problem.problem import Problem, Rows
from ..problem.sampling import Sampling, Sandwich
from ..problem.small_sample import WorkingModel
from .likelihood import Likelihood
from .newton import MAX_ITERATIONS
from .solver import Restriction, Solution, solve

OPTIMISERS = {
    "bfgs": "BFGS",
    "lbfgs": "L-BFGS-B",
    "cg": "CG",
    "nm": "Nelder-Mead",
    "powell": "Powell",
}


@dataclass(frozen=True, eq=False)
class Fit:
    """With `robust`, covariances come from the rows' influences and not from the model.

    With `guarded` they are the model's, but no test may say more than its robust form does.
    """

    likelihood: Likelihood
    solution: Solution
    robust: bool = False
    sampling: Sampling = field(default_factory=Sampling)
    guarded: bool = False
    _binned: dict[tuple[float, ...], Fit] = field(default_factory=dict, init=False, repr=False)

    @property
    def problem(self) -> Problem:
        return self.likelihood.problem

    @cached_property
    def rows(self) -> Rows:
        rows = self.problem.rows
        return replace(rows, position=np.arange(len(rows))) if self.robust else rows

    @property
    def z(self) -> Array:
        return self.solution.point.z

    @property
    def slopes(self) -> Array:
        return self.z[self.likelihood.n_nuisance :]

    @property
    def llr(self) -> float:
        return 2 * float(self.solution.point.value)

    @cached_property
    def sandwich(self) -> Sandwich:
        return self.sampling.sandwich(self.rows)

    @cached_property
    def working_model(self) -> WorkingModel:
        return WorkingModel(self.problem, self.sampling)

    @property
    def exchangeable(self) -> bool:
        """Whether the observations are exchangeable within samples."""
        return self.sampling.is_independent and self.rows.weight is None

    @one_blas_thread()
    def restricted(self, restriction: Restriction) -> Solution:
        """The maximum under a restriction, starting where the quadratic approximation puts it."""
        curvature = self.solution.point.curvature
        free = restriction.free
        move = restriction.offset - self.slopes
        weighted = free.T @ curvature.information
        move -= free @ np.linalg.lstsq(weighted @ free, weighted @ move)[0]
        start = self.z + curvature.lift(move)
        # A concave function with a maximum has one in every subspace.
        is_finite = self.solution.converged and not self.solution.recession.size
        has_maximum = self.likelihood.concave and is_finite
        return solve(self.likelihood, restriction, starts=[start], has_maximum=has_maximum)

    def on_bins(self, nodes: Nodes) -> tuple[Array, Array, Array]:
        """The bins' log-masses, and the log-weights there as samples' loadings and functions."""
        problem = self.problem
        form = self.likelihood.linear_form(self.z)
        functions = nodes.project(form.functions)
        # Eq. (3) gives the masses from the tilts and their normalising constants.
        constants = np.log(problem.sizes) - self.likelihood.log_normalisers(self.z)
        denominator = np.full(len(nodes), -np.inf)
        for part in chunks(problem.samples, len(nodes)):
            logs = form.loadings[part] @ functions + constants[part, None]
            denominator = np.logaddexp(denominator, normalise(logs, 0)[1])
        return np.log(nodes.weights) - denominator, form.loadings, functions

    def binned(self, apart: tuple[float, ...] = ()) -> Fit:
        """The same fit on narrow bins, if that saves work. Smooth functions cannot tell the two."""
        if apart not in self._binned:
            likelihood = self.likelihood.binned(apart)
            if likelihood is None:
                return self
            solution = replace(self.solution, point=likelihood.evaluate(self.z))
            self._binned[apart] = replace(self, likelihood=likelihood, solution=solution)
        return self._binned[apart]


@one_blas_thread()
def maximise(
    likelihood: Likelihood,
    restriction: Restriction | None = None,
    *,
    slopes: Array | None = None,
    maxiter: int = MAX_ITERATIONS,
) -> Fit:
    """Solve from `slopes`, if given. An approximate likelihood is refined until it stands still."""
    while True:
        if slopes is not None:
            starts = [solve(likelihood, Restriction.fixed(slopes)).point.z]
        else:
            starts = likelihood.warm_starts() if restriction is None else []
        finer = likelihood.refined(starts[0]) if starts else None  # a start shows most of it
        if finer is None:
            solution = solve(likelihood, restriction, starts=starts, maxiter=maxiter)
            finer = likelihood.refined(solution.point.z)
            if finer is None:
                return Fit(likelihood, solution)
        likelihood = finer


@one_blas_thread()
def search(likelihood: Likelihood, method: str, slopes: Array | None) -> Array:
    """The slopes at which one of SciPy's optimisers stops on the profile likelihood."""
    n = likelihood.problem.nobs
    uses_gradient = method not in ("nm", "powell")

    def loss(slopes: Array) -> float | tuple[float, Array]:
        point = solve(likelihood, Restriction.fixed(slopes)).point
        value = min(-point.value / n, 1e100)
        gradient = -point.gradient[likelihood.n_nuisance :] / n
        return (value, gradient) if uses_gradient else value

    if slopes is None:
        slopes = likelihood.start()[likelihood.n_nuisance :]
    return optimize.minimize(loss, slopes, jac=uses_gradient, method=OPTIMISERS[method]).x
