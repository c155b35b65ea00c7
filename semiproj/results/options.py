"""The options of `fit`, checked, and the maximum that they lead to."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..blocks import Array
from ..exceptions import InputError, check_choice, check_count
from ..likelihood.fit import OPTIMISERS, Fit, maximise, search
from ..tilts.base import Tilt


@dataclass(frozen=True)
class FitOptions:
    method: str
    maxiter: int
    cov_type: str
    cluster: Array | None
    penalty: str | None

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
        check_choice("method", method, ("newton", *OPTIMISERS))
        check_choice("cov_type", cov_type, (None, "nonrobust", "HC0", "cluster"))
        check_choice("penalty", penalty, (None, "firth"))
        weighted = tilt.data.weight is not None
        if weighted and cov_type == "nonrobust":
            raise InputError(
                "Sampling weights need a sandwich covariance. "
                "Leave cov_type out, or use freq_weights."
            )
        clustered = cov_type == "cluster"
        keywords = set(cov_kwds) if isinstance(cov_kwds, Mapping) else {cov_kwds is None} - {True}
        if keywords != ({"groups"} if clustered else set()):
            raise InputError(
                "cov_type='cluster' and cov_kwds={'groups': column} go together, "
                "and take nothing else."
            )
        if penalty and not tilt.likelihood.takes_firth_penalty:
            raise InputError(
                "penalty='firth' needs an exponential tilt, uncensored responses and a design "
                "without continuous covariates."
            )
        cluster = tilt.data.clusters(cov_kwds["groups"]) if clustered else None
        cov_type = cov_type or ("HC0" if weighted else "nonrobust")
        return cls(method, check_count("maxiter", maxiter, 10**6), cov_type, cluster, penalty)

    def maximum(self, tilt: Tilt, slopes: Array | None = None) -> Fit:
        """The unpenalised one. Newton steps finish any method, and the score alone judges it."""
        likelihood = tilt.likelihood
        if self.cluster is not None and likelihood.problem.saturated:
            _check_clusters(tilt, self.cluster)
        if self.method != "newton" and likelihood.n_slopes:
            slopes = search(likelihood, self.method, slopes)
        fit = maximise(likelihood, slopes=slopes, maxiter=self.maxiter)
        if self.cov_type == "nonrobust":
            return fit
        return replace(fit, robust=True, cluster=self.cluster)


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
