"""The options of `fit`, checked, and the maximum that they lead to."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..blocks import Array
from ..data.survey import design_facts, read_sampling
from ..exceptions import InputError, check_choice, check_count
from ..likelihood.empirical.dual import ExponentialDual
from ..likelihood.optimize.fit import OPTIMISERS, Fit, maximise, search
from ..likelihood.problem.sampling import Sampling
from ..tilts.base import Tilt

MAX_FIRTH = 400  # samples, unless the design is saturated


@dataclass(frozen=True)
class FitOptions:
    method: str
    maxiter: int
    cov_type: str
    sampling: Sampling
    penalty: str | None
    guarded: bool = False  # as in `Fit`
    design: str = ""  # a survey's, in words, which outlive the data

    @classmethod
    def checked(
        cls,
        tilt: Tilt,
        method: str,
        maxiter: int,
        cov_type: str | None,
        cov_kwds: Any,
        penalty: str | None,
    ) -> FitOptions:
        """Refuse what the model cannot honour, and settle the default covariance."""
        check_choice("method", method, ("newton", *OPTIMISERS))
        check_choice("cov_type", cov_type, (None, "nonrobust", "HC0", "cluster", "survey"))
        check_choice("penalty", penalty, (None, "firth"))
        weighted = tilt.data.weight is not None
        if weighted and cov_type == "nonrobust":
            raise InputError(
                "Sampling weights need a sandwich covariance. "
                "Leave cov_type out, or use freq_weights."
            )
        sampling = read_sampling(tilt.data, cov_type, cov_kwds)
        problem = tilt.likelihood.problem
        if problem.sites and sampling.is_survey:
            raise InputError(
                "Random sites cannot honour a survey's design. Drop the random term, and name a "
                "site's rows with over(); or keep it, with weights= alone."
            )
        if problem.sites and not sampling.is_independent:
            raise InputError(
                "Clusters and random sites are two ways to allow for the same thing. Drop one, or "
                "add the clusters as a random term of their own: (1 | cluster)."
            )
        if penalty and (problem.censored or problem.sites or not tilt.likelihood.log_linear):
            raise InputError(
                "penalty='firth' needs an exponential tilt and uncensored responses, and no "
                "random sites."
            )
        if penalty and not problem.saturated and problem.samples > MAX_FIRTH:
            raise InputError(
                f"penalty='firth' takes up to {MAX_FIRTH} distinct rows of the design, not "
                f"{problem.samples:,}. Round the covariates, or merge levels."
            )
        guarded = cov_type is None and not (weighted or penalty or problem.saturated)
        cov_type = cov_type or ("HC0" if weighted else "nonrobust")
        maxiter = check_count("maxiter", maxiter, 10**6)
        return cls(method, maxiter, cov_type, sampling, penalty, guarded, design_facts(sampling))

    def maximum(self, tilt: Tilt, slopes: Array | None = None) -> Fit:
        """The unpenalised one. Newton steps finish any method, and the score alone judges it."""
        likelihood = tilt.likelihood
        if self.penalty and not isinstance(likelihood, ExponentialDual):  # it is the dual's
            likelihood = ExponentialDual(likelihood.problem)
        if self.sampling.cluster is not None and likelihood.problem.saturated:
            _check_clusters(tilt, self.sampling.cluster)
        if self.method != "newton" and likelihood.n_slopes:
            slopes = search(likelihood, self.method, slopes)
        fit = maximise(likelihood, slopes=slopes, maxiter=self.maxiter)
        if self.cov_type == "nonrobust":
            return replace(fit, guarded=self.guarded)
        return replace(fit, robust=True, sampling=self.sampling)


def _check_clusters(tilt: Tilt, cluster: Array) -> None:
    sample = tilt.data.sample
    some_cluster = np.empty(len(tilt.data.design), int)
    some_cluster[sample] = cluster
    elsewhere = np.bincount(sample, cluster != some_cluster[sample])
    if not elsewhere.all():
        label = tilt.data.design.label(int(elsewhere.argmin()))
        raise InputError(
            f"The sample {label!r} lies in a single cluster, so its variance cannot be estimated. "
            "Use finer clusters, or merge or drop that sample."
        )
