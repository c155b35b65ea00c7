"""From a specification and the options of `fit` to a solved model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import optimize

from .exceptions import InputError, check_choice, check_count
from .likelihood.base import Likelihood
from .likelihood.exponential import Exponential
from .likelihood.firth import Penalised
from .likelihood.fit import Fit
from .likelihood.newton import MAX_ITERATIONS, Point
from .likelihood.problem import Array
from .likelihood.solver import Restriction, solve, warm_starts
from .specification import Specification

OPTIMISERS = {"bfgs": "BFGS", "lbfgs": "L-BFGS-B", "cg": "CG", "nm": "Nelder-Mead", "powell": "Powell"}


@dataclass(frozen=True)
class Options:
    method: str
    maxiter: int
    cov_type: str
    cluster: Array | None
    penalty: str | None

    @classmethod
    def checked(
        cls, spec: Specification, method: str, maxiter: int, cov_type: str | None, cov_kwds: Any, penalty: str | None
    ) -> Options:
        check_choice("method", method, ("newton", *OPTIMISERS))
        check_choice("cov_type", cov_type, (None, "nonrobust", "HC0", "cluster"))
        check_choice("penalty", penalty, (None, "firth"))
        weighted, given = spec.rows.weight is not None, set(cov_kwds or ())
        if weighted and cov_type == "nonrobust":
            raise InputError("Sampling weights need a sandwich covariance. Leave cov_type out, or use freq_weights.")
        if given != ({"groups"} if cov_type == "cluster" else set()) or (given and not isinstance(cov_kwds, Mapping)):
            raise InputError("cov_type='cluster' and cov_kwds={'groups': column} go together, and take nothing else.")
        if penalty and type(spec.likelihood) is not Exponential:
            raise InputError("penalty='firth' needs an exponential tilt and a design without continuous covariates.")
        cluster = spec.observations.clusters(cov_kwds["groups"]) if given else None
        cov_type = cov_type or ("HC0" if weighted else "nonrobust")
        return cls(method, check_count("maxiter", maxiter, 10**6), cov_type, cluster, penalty)


def profile(likelihood: Likelihood, slopes: Array) -> Point:
    """The likelihood at these slopes, with the inner parameters at their optimum."""
    return solve(likelihood, Restriction.fixed(slopes)).point


def _searched(likelihood: Likelihood, method: str, start: Array) -> Array:
    """Run one of SciPy's optimisers on the profile likelihood."""
    size, n = likelihood.n_inner, likelihood.problem.nobs
    uses_gradient = method not in ("nm", "powell")

    def loss(slopes: Array) -> Any:
        point = profile(likelihood, slopes)
        value = min(-point.value / n, 1e100)
        return (value, -point.gradient[size:] / n) if uses_gradient else value

    return profile(likelihood, optimize.minimize(loss, start, jac=uses_gradient, method=OPTIMISERS[method]).x).z


def maximum(spec: Specification, options: Options, start: Array | None) -> Fit:
    """Whatever the method, Newton steps finish the work, and the score alone decides whether it has converged."""
    likelihood, rows = spec.likelihood, spec.rows
    if options.method != "newton" and likelihood.n_slopes:
        starts = [
            _searched(likelihood, options.method, likelihood.start()[likelihood.n_inner :] if start is None else start)
        ]
    else:
        starts = warm_starts(likelihood, rows) if start is None else [profile(likelihood, start).z]
    if options.cluster is not None:
        rows = replace(rows, cluster=options.cluster)
    solution = solve(likelihood, starts=starts, maxiter=options.maxiter)
    fit = Fit(likelihood, rows, solution, options.cov_type != "nonrobust")
    if fit.df == 0:
        raise InputError(
            f"The sample {spec.design.labels[fit.clusters_by_sample.argmin()]!r} lies in a single cluster, so its "
            "variance cannot be estimated. Use finer clusters, or merge or drop that sample."
        )
    return fit


def penalised(plain: Fit) -> tuple[Fit, Fit]:
    """Firth's estimate with masses that meet the constraints, and the penalised maximum that it comes from."""
    likelihood = Penalised(plain.problem)
    optimum = solve(likelihood, maxiter=5 * MAX_ITERATIONS)
    slopes = optimum.point.z[likelihood.n_inner :]
    held = solve(plain.likelihood, Restriction.fixed(slopes), starts=[optimum.point.z]).released()
    held = replace(held, converged=optimum.converged, iterations=optimum.iterations, flat=np.zeros((len(slopes), 0)))
    return replace(plain, solution=held), replace(plain, likelihood=likelihood, solution=optimum)
