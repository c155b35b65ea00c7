"""Likelihood ratio and score tests of linear hypotheses, and profile intervals. Each is a restricted refit."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import linalg, optimize

from ..exceptions import InputError, check_choice
from ..likelihood.discrepancy import chi_square
from ..likelihood.exponential import Exponential
from ..likelihood.fit import Fit
from ..likelihood.influence import modelled_sandwich, sandwich
from ..likelihood.problem import Array
from ..likelihood.solver import Restriction, Solution
from .bartlett import homogeneity_factor, nested_factor
from .coefficients import determined
from .outcome import HypothesisTest

UNSETTLED = "the restricted fit did not converge"
IRREGULAR = "that samples are alike is not a regular hypothesis for this weight function"
NO_NULL = f"No such test: {IRREGULAR}. Use wald_test or lr_test on the values of theta that matter."


def refuse_if_robust(fit: Fit, what: str, instead: str) -> None:
    if fit.robust:
        raise InputError(
            f"{what} is not valid with sampling weights, clusters or a sandwich covariance. Use {instead}."
        )


def score_test_at(fit: Fit, tested: Array, name: str = "Score test") -> HypothesisTest:
    """`fit` is a restricted maximum, and the columns of `tested` are the directions that the restriction forbids."""
    point, likelihood = fit.solution.point, fit.likelihood
    information = point.curvature.information
    efficient = tested - fit.solution.covariance @ information @ tested
    efficient /= np.sqrt(np.abs(np.vecdot(tested.T, tested.T @ information)) + 1e3 * fit.problem.nobs)
    directions = point.curvature.lift(efficient)
    if fit.clusters is not None and fit.clusters <= tested.shape[1]:
        return HypothesisTest.undefined(f"{fit.clusters} clusters are too few for {tested.shape[1]} constraints")

    def at_rows(sample: Array, atom: Array) -> Array:
        return directions.T @ likelihood.scores(point.z, sample, atom)

    if fit.robust or not isinstance(likelihood, Exponential):  # a general w can have negative curvature here
        covariances = [sandwich(fit, at_rows, len(tested.T), at_null=True)]
    else:
        covariances = [efficient.T @ information @ efficient]
    if fit.robust and fit.clusters is None and fit.problem.saturated:
        # A small sample's own rows often understate the variance of a skewed score, so the model must agree too.
        covariances.append(modelled_sandwich(fit, at_rows))
    statistic, df = min(chi_square(point.gradient @ directions, covariance, 1e-13) for covariance in covariances)
    return HypothesisTest.chi_square(statistic, df, f"Robust {name.lower()}" if fit.robust else name)


def _span(fit: Fit, restriction: Restriction | None) -> Array:
    return np.eye(len(fit.slopes)) if restriction is None else restriction.free


def score_test(fit: Fit, null: Restriction, within: Restriction | None = None) -> HypothesisTest:
    solution, larger = fit.restricted(null), _span(fit, within)
    if not fit.likelihood.regular_at(solution.point.z):
        return HypothesisTest.undefined(IRREGULAR)
    if not solution.converged:
        return HypothesisTest.undefined(UNSETTLED)
    beyond = larger - null.free @ np.linalg.lstsq(null.free, larger)[0]
    order = linalg.qr(beyond, mode="r", pivoting=True)[1]
    return score_test_at(replace(fit, solution=solution), larger[:, order[: larger.shape[1] - null.free.shape[1]]])


def lr_test(fit: Fit, null: Restriction, within: Restriction | None = None, method: str = "bartlett") -> HypothesisTest:
    check_choice("method", method, ("bartlett", "chi2"))
    refuse_if_robust(fit, "A likelihood ratio test", "score_test or wald_test")
    small, large = fit.restricted(null), fit.solution if within is None else fit.restricted(within)
    if not fit.likelihood.regular_at(small.point.z):
        return HypothesisTest.undefined(IRREGULAR)
    if not (small.converged and large.converged):
        return HypothesisTest.undefined(UNSETTLED)
    factor = 1.0
    if method == "bartlett" and isinstance(fit.likelihood, Exponential):
        factor = nested_factor(fit.likelihood, small.point.z, _span(fit, within), null.free)
    df = _span(fit, within).shape[1] - null.free.shape[1]
    return HypothesisTest.chi_square(2 * (large.point.value - small.point.value), df, "Likelihood ratio test", factor)


def best_test(fit: Fit, null: Restriction, within: Restriction | None = None) -> HypothesisTest:
    """The corrected likelihood ratio where it is valid, and the robust score test elsewhere."""
    return score_test(fit, null, within) if fit.robust else lr_test(fit, null, within)


def homogeneity(fit: Fit, corrected: bool = True) -> HypothesisTest:
    statistic, df, null = 2 * float(fit.solution.point.value), len(fit.slopes), fit.likelihood.homogeneous
    if null is None:
        return HypothesisTest.undefined(IRREGULAR, statistic, df)
    if fit.robust:
        return score_test(fit, Restriction.fixed(null))
    if not fit.solution.converged:
        return HypothesisTest.undefined("the fit did not converge", statistic, df)
    factor = homogeneity_factor(fit.problem) if corrected and isinstance(fit.likelihood, Exponential) else 1.0
    return HypothesisTest.chi_square(statistic, df, "Likelihood ratio test of homogeneity", factor)


def null_slopes(fit: Fit) -> Array:
    null = fit.likelihood.homogeneous
    if null is None:
        raise InputError(NO_NULL)
    return null


def term_tests(fit: Fit, to_params: Array, pairs: Sequence[tuple[Array, Array]]) -> list[HypothesisTest]:
    """For each pair of masks (tested, absent): the test that the first coefficients vanish, without the second."""
    null = null_slopes(fit)

    def without(mask: Array) -> Restriction:
        rows = to_params[mask] / np.linalg.norm(to_params[mask], axis=1, keepdims=True)
        return Restriction.linear(rows, rows @ null)

    return [
        best_test(fit, without(tested | absent), without(absent) if absent.any() else None) for tested, absent in pairs
    ]


def pair_test(fit: Fit, first: int, second: int) -> HypothesisTest:
    """Whether two samples are alike, from their rows alone: under the null, the others add nothing to first order."""
    pair = fit.pair(first, second)
    return HypothesisTest(0.0, 0, 1.0, "The two samples hold one value") if pair is None else homogeneity(pair)


def as_restriction(fit: Fit, smaller: Fit) -> Restriction:
    """Express an exponential model of the same rows as a restriction of `fit`."""

    def spanned(large: Array, small: Array) -> Array:
        level = 1 / np.linalg.norm(large, axis=0)
        weights = np.linalg.lstsq((large * level).T, (small * level).T)[0]
        if not np.allclose(weights.T @ large * level, small * level, atol=1e-6):
            raise InputError("The models are not nested: call this on the larger one, or compare their aic.")
        return weights[1:]

    def columns(model: Fit) -> tuple[Array, Array]:
        design = np.column_stack([np.ones(len(model.problem.design)), model.problem.design])
        return design[model.rows.sample].T, model.problem.terms[:, model.rows.atom]

    design, terms = (spanned(large, small[1:]) for large, small in zip(columns(fit), columns(smaller), strict=True))
    return Restriction(np.zeros(len(fit.slopes)), np.kron(design, terms))


def profile_interval(fit: Fit, row: Array, critical: float) -> tuple[float, float]:
    """The values of `row @ slopes` whose likelihood ratio statistic is below `critical` squared."""
    if not determined(row, fit.solution.flat):
        return np.nan, np.nan
    estimate, error = row @ fit.slopes, np.sqrt(row @ fit.solution.covariance @ row)

    def excess(distance: float) -> float:
        refit: Solution = fit.restricted(Restriction.linear(row[None], np.array([estimate + distance * error])))
        return np.sqrt(np.clip(2 * (fit.solution.point.value - refit.point.value), 0, 1e6)) - critical

    def limit(sign: int) -> float:
        inside, outside = 0.0, sign * critical
        for _ in range(50):
            if excess(outside) > 0:
                return estimate + error * optimize.brentq(excess, inside, outside, xtol=1e-9)
            inside, outside = outside, 2 * outside
        return sign * np.inf

    return limit(-1), limit(1)
