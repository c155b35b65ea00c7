"""The default density: one penalised model for the table of samples by bins.

    log g_l(y) = log z'(y) + alpha_l + quadratic(z) + f(z) + beta_l'h(y) + r_l(z)

z is a scale on which the samples look normal, so the tails are parametric. The common shape f and
each sample's remainder r_l are cosine series with roughness penalties, and h is the tilt. Each of
f, beta and r has one prior variance, found by Fellner-Schall steps on the marginal likelihood.
Scales and edges are candidates on the same bins, averaged by their marginal likelihoods.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy import special

from ..blocks import Array, one_blas_thread
from ..likelihood.table import OneWay
from .bins import Bins
from .scales import Scale, candidate_scales

K = dict(
    J=60,
    R=24,
    wide=4.0,
    order=4.0,
    rorder=4.0,
    edge=3.0,
    power=0.5,
    vague=0.1,
    zr=1.0,
    screen=25.0,
    phi=1.0,
    iters=30,
    tol=0.02,
    fcost=0.0,
    rankw=0.6,
    rankcost=3.0,
    scalecost=1.0,
    own=0,
    ranks=1,
    rprior=0.0,
    bprior=0.0,
    hcommon=0,
)


@dataclass(frozen=True)
class Shape:
    """One candidate's terms: a scale, and the bins that its edges leave."""

    scale: Scale
    start: int
    stop: int
    tilt: Callable[[Array], Array]  # h at any responses
    common_waves: int
    own_waves: int
    ranks: tuple[Array, Array] | None = None  # a polyline from z to the pooled distribution

    def terms(self, y: Array) -> tuple[Array, Array, Array]:
        """At some responses: log z', the terms that samples share, and each sample's own."""
        z, log_slope = self.scale(y)
        u = special.ndtr(z / K["wide"])
        if self.ranks is not None:
            u = (1 - K["rankw"]) * u + K["rankw"] * np.interp(z, *self.ranks)
        orders = np.arange(3, max(self.common_waves, self.own_waves) + 1)[:, None]
        waves = np.cos(np.pi * orders * u)
        quadratic = np.array([z, z * z / 2])
        common = np.vstack(
            [quadratic, (waves * (3 / orders) ** (K["order"] / 2))[: self.common_waves - 2]]
        )
        own = [self.tilt(y)]
        if K["hcommon"]:
            common = np.vstack([common, K["hcommon"] * own[0]])
        if self.own_waves:
            own += [
                K["zr"] * quadratic / 4,
                (waves * (3 / orders) ** (K["rorder"] / 2))[: self.own_waves - 2],
            ]
        return log_slope, common, np.vstack(own)


class Curvature:
    """Minus the penalised Hessian. Each sample's block is eliminated first."""

    def __init__(self, common: Array, cross: Array, blocks: Array) -> None:
        self.inverses = np.linalg.inv(blocks)
        self.regression = self.inverses @ cross  # samples x own x common
        flat = self.regression.reshape(-1, len(common))
        schur = common - cross.reshape(-1, len(common)).T @ flat
        self.covariance = np.linalg.inv(schur)
        self._flat = flat
        self._parts = blocks, schur

    def solve(self, right: Array) -> Array:
        size = len(self.covariance)
        common = self.covariance @ (right[:size] - self._flat.T @ right[size:])
        own = self.inverses @ right[size:].reshape(*self.inverses.shape[:2], right.shape[1])
        return np.vstack([common, own.reshape(-1, right.shape[1]) - self._flat @ common])

    def variances(self) -> Array:
        own = self.inverses.diagonal(0, 1, 2).ravel() + np.vecdot(
            self._flat @ self.covariance, self._flat
        )
        return np.concatenate([self.covariance.diagonal(), own])

    def log_determinant(self) -> float:
        return sum(np.linalg.slogdet(part)[1].sum() for part in self._parts)


@dataclass(frozen=True)
class Candidate:
    shape: Shape
    used: Array  # which bins
    coef: Array
    precision: Array  # of each coefficient
    variances: Array  # of f, beta and r
    curvature: Curvature
    probabilities: Array  # samples x bins in use
    log_evidence: float

    def log_density(self, sample: int, y: Array) -> Array:
        """Up to a constant."""
        log_slope, common, own = self.shape.terms(y)
        slopes = self.coef[len(common) :].reshape(len(self.probabilities), len(own))[sample]
        return log_slope + self.coef[: len(common)] @ common + slopes @ own


def fit_candidate(
    shape: Shape, bins: Bins, counts: Array, variances: Array, guess: Array
) -> Candidate:
    """`guess` is a rough table of probabilities, from which the first step is taken."""
    used = np.flatnonzero(bins.widths > 0)
    used = used[(used >= shape.start) & (used < shape.stop)]
    log_slope, common, own = shape.terms(bins.centres[used])
    offset = log_slope + np.log(bins.widths[used])
    model = OneWay(counts[:, used], own, offset)
    samples = len(counts)
    size = len(common)
    n_tilt = len(own) - shape.own_waves
    own_group = np.where(np.arange(len(own)) < n_tilt, 1, 2)
    group = np.concatenate([[3, 3], np.zeros(size - 2, int), np.tile(own_group, samples)])
    members = np.bincount(group, minlength=4)[:3]

    def log_probabilities(coef: Array) -> Array:
        return model.log_probabilities(coef[:size] @ common, coef[size:].reshape(samples, len(own)))

    def linearised(logs: Array, precision: Array) -> tuple[Array, Curvature]:
        fitted, score, own_score, cross, blocks = model.derivatives(logs)
        means = fitted @ common.T / np.sqrt(model.sizes)[:, None]
        information = common * fitted.sum(0) @ common.T - means.T @ means
        information[np.diag_indices(size)] += precision[:size]
        np.einsum("kaa->ka", blocks)[...] += precision[size:].reshape(samples, len(own))
        cross = (cross.T @ common.T).reshape(samples, len(own), size)
        return np.concatenate([common @ score, own_score]), Curvature(information, cross, blocks)

    coef = np.zeros(len(group))
    coef[1] = -1.0
    logs = log_probabilities(coef)
    variances = variances.copy()
    previous = -np.inf
    for iteration in range(int(K["iters"])):
        precision = np.append(1 / variances, K["vague"])[group]
        score, curvature = linearised(logs, precision)
        score -= precision * coef
        step = curvature.solve(score[:, None])[:, 0]
        value = np.vdot(model.counts, logs) - precision @ coef**2 / 2
        decrement = step @ score
        for _ in range(30):
            trial = log_probabilities(coef + step)
            gain = np.vdot(model.counts, trial) - precision @ (coef + step) ** 2 / 2 - value
            if gain > -1e-6:
                coef = coef + step
                logs = trial
                break
            step /= 2
        evidence = value + gain + (np.log(precision).sum() - curvature.log_determinant()) / 2
        if abs(evidence - previous) < K["tol"] and decrement < 1:
            break
        previous = evidence
        # Fellner and Schall: each variance is its sum of squares over its effective number.
        squares = np.bincount(group, coef**2, 4)[:3]
        effective = members - np.bincount(group, precision * curvature.variances(), 4)[:3]
        shift = np.array([K["fcost"], K["bprior"], K["rprior"]])
        target = (squares + 1e-12 - variances * np.minimum(shift, 0)) / np.maximum(
            effective + np.maximum(shift, 0), 1e-9
        )
        variances = np.clip(variances * np.clip((target / variances) ** 1.5, 0.05, 20), 1e-6, 1e6)
    return Candidate(
        shape, used, coef, precision, variances, curvature, np.exp(logs), float(evidence)
    )


@dataclass(frozen=True)
class LogSeries:
    bins: Bins
    counts: Array
    members: list[tuple[float, Candidate]]

    def tilt_weight(self, sample: int) -> float:
        """How much of the remainder's prior variance the data leave in place."""
        total = 0.0
        for weight, candidate in self.members:
            waves = candidate.shape.own_waves
            if not waves:
                return 1.0
            _, _, own = candidate.shape.terms(self.bins.centres[candidate.used])
            spread = np.cov(
                own[-waves:], aweights=candidate.probabilities[sample], ddof=0
            ).diagonal()
            kept = (
                candidate.curvature.inverses[sample].diagonal()[-waves:] * candidate.precision[-1]
            )
            total += weight * np.average(kept, weights=spread)
        return float(total)


@one_blas_thread()
def fit_log_series(
    bins: Bins,
    counts: Array,
    tilt: Callable[[Array], Array],
    bounds: tuple[float, float],
    remainder: bool,
    discrete: bool,
) -> LogSeries:
    n = counts.sum()
    scales = candidate_scales(bins.centres, counts, *bounds)
    best = max(scale.loglike for scale in scales)
    own_waves = int(K["R"] * max(n / len(counts) / 2000, 1) ** 0.25) if remainder else 0
    own_waves = min(own_waves, 48)
    waves = min(int(K["J"] * max(n / 4000, 1) ** 0.3), 160)
    start, stop = bins.data_ends
    variances = np.array([0.3, 0.1, 0.01])
    found = []
    pooled = counts.sum(0)
    for scale in sorted(scales, key=lambda s: -s.loglike):
        if scale.parameters and best - scale.loglike > K["screen"]:
            continue
        shape = Shape(scale, 0, len(bins), tilt, waves, own_waves)
        soft = fit_candidate(shape, bins, counts, variances, None)
        cost = K["scalecost"] * len(scale.parameters)
        found.append((soft, cost))
        if K["ranks"]:
            z = scale(bins.centres)[0]
            below = (pooled.cumsum() - pooled / 2) / n
            from scipy import ndimage

            ranks = z, ndimage.gaussian_filter1d(below, 2.0, mode="nearest")
            if len(found) == 1:
                found.append(
                    (
                        fit_candidate(
                            Shape(scale, 0, len(bins), tilt, waves, own_waves, ranks),
                            bins,
                            counts,
                            variances,
                            None,
                        ),
                        cost + K["rankcost"],
                    )
                )
        expected = np.zeros(len(bins))
        expected[soft.used] = counts.sum(1) @ soft.probabilities
        lows = [0, start] if expected[:start].sum() > 1.5 else [0]
        highs = [len(bins), stop] if expected[stop:].sum() > 1.5 else [len(bins)]
        for low, high in list(product(lows, highs))[1:]:
            shape = Shape(scale, low, high, tilt, waves, own_waves)
            edges = (low > 0) + (high < len(bins))
            found.append(
                (fit_candidate(shape, bins, counts, soft.variances, None), cost + K["edge"] * edges)
            )
    scores = np.array([candidate.log_evidence - cost for candidate, cost in found])
    weights = special.softmax(K["power"] * np.nan_to_num(scores, nan=-np.inf))
    kept = weights > 0.02
    members = [
        (w / weights[kept].sum(), c) for w, (c, _), keep in zip(weights, found, kept) if keep
    ]
    return LogSeries(bins, counts, sorted(members, key=lambda m: -m[0]))
