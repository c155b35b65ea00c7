"""Likelihood ratio and score tests of linear hypotheses. Each is a refit under a restriction."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy import linalg, special

from ...blocks import Array
from ...exceptions import IRREGULAR, InputError, check_choice
from ...likelihood.optimize.curvature import Curvature
from ...likelihood.optimize.fit import Fit
from ...likelihood.optimize.solver import Restriction, Solution
from ...likelihood.problem.problem import Rows
from ...likelihood.problem.sampling import Sandwich
from ..distributions.pooling import full_pooling
from ..variances.linearisation import RowValues
from ..variances.sandwich import sandwich
from .coefficients import hotelling
from .hypothesis_test import HypothesisTest, chi_square_test, no_test, quadratic_form, too_few_units

LEAST_SCORE_VARIANCE = 1e-13  # a scaled direction with less has no degree of freedom
NO_TERMS = "the formula has no terms with coefficients"
UNSETTLED = "the restricted fit did not converge"
NO_NULL = f"No such test: {IRREGULAR}. Use wald_test or lr_test on the values of theta that matter."
FLAT = 1e3  # per row, added to a direction's information, so that a flat one is not scaled up


def refuse_if_robust(fit: Fit, what: str, instead: str) -> None:
    if fit.robust:
        raise InputError(
            f"{what} is not valid with sampling weights, clusters, a survey or any sandwich. "
            f"Use {instead}."
        )


def _modelled_sandwich(fit: Fit, scores: RowValues, size: int) -> Array:
    """The expected sum of squares of the weighted scores, were the weights unrelated to y."""
    problem = fit.problem
    rows = fit.rows
    squares = np.bincount(rows.sample, rows.squared_weights)
    pooling = full_pooling(fit)
    atoms = np.arange(problem.atoms)

    def of_sample(sample: int) -> Array:
        """Each atom is a row of this sample, which counts as often as the model expects."""
        each = Rows(np.full(len(atoms), sample), atoms)
        expected = squares[sample] * pooling.at(problem.design[sample]).masses
        return Sandwich(expected)(lambda part: scores(each.take(part)), size, False)

    return np.sum([of_sample(sample) for sample in range(problem.samples)], axis=0)


def score_test_at(fit: Fit, tested: Array, name: str = "Score test") -> HypothesisTest:
    """`fit` is a restricted maximum, and the columns of `tested` are the directions it forbids."""
    if fit.sampling.df < tested.shape[1]:
        return too_few_units(fit.sampling.df, tested.shape[1])
    point = fit.solution.point
    likelihood = fit.likelihood
    problem = fit.problem

    # The efficient directions are what the fitted parameters leave of the tested ones.
    along = np.pad(tested, ((likelihood.n_nuisance, 0), (0, 0)))
    curved = point.curvature.times(along)
    # The plain solve's ridge keeps rounding from growing along a direction of recession.
    directions = along - Curvature.solve(point.curvature, curved, fit.solution.free)
    information = np.vecdot(along.T, curved.T)
    directions /= np.sqrt(np.abs(information) + FLAT * problem.nobs)
    scores = partial(likelihood.score_along, point.z, directions)

    if fit.robust or not likelihood.concave:  # a general w can have negative curvature here
        by_rows = sandwich(fit, scores, tested.shape[1], at_null=True)
        covariances = [by_rows + likelihood.prior_variance(directions)]
    else:
        covariances = [directions.T @ point.curvature.times(directions)]
    if fit.robust and fit.sampling.is_independent and problem.saturated and not problem.censored:
        # A small sample's own rows often understate the variance of a skewed score.
        covariances.append(_modelled_sandwich(fit, scores, tested.shape[1]))
    score = point.gradient @ directions
    statistic, df = min(quadratic_form(score, each, LEAST_SCORE_VARIANCE) for each in covariances)
    test = chi_square_test(statistic, df, f"Robust {name.lower()}" if fit.robust else name)
    return allowing_for_survey(fit, test)


def _referred_to_f(test: HypothesisTest, ratio: float, df: float, is_said: bool) -> HypothesisTest:
    """With the p-value of F, and the correction under which chi-square gives the same."""
    pvalue = float(special.fdtrc(test.df, df, ratio))
    correction = test.statistic / max(special.chdtri(test.df, pvalue), 1e-300)
    method = f"{test.method}, referred to F with {df:.0f} df" if is_said else test.method
    return replace(test, pvalue=pvalue, correction=max(correction, 1.0), method=method)


def allowing_for_survey(fit: Fit, test: HypothesisTest) -> HypothesisTest:
    """A survey's variance is centred, so a quadratic form in it is Hotelling's, not chi-square."""
    if not (fit.sampling.is_survey and test.pvalue > 0 and 0 < test.df <= fit.sampling.df):
        return test
    df = fit.sampling.df
    ratio, df = hotelling(test.statistic, int(test.df), df, int(df) + 1)
    return _referred_to_f(test, ratio, df, is_said=True)


def _span(fit: Fit, restriction: Restriction | None) -> Array:
    return np.eye(len(fit.slopes)) if restriction is None else restriction.free


def _score_test(
    fit: Fit, null: Restriction, within: Restriction | None, solution: Solution
) -> HypothesisTest:
    """Of `null` within a larger model, by default the whole. `solution` is the null's maximum."""
    if not fit.likelihood.regular_at(solution.point.z):
        return no_test(IRREGULAR)
    if not solution.converged:
        return no_test(UNSETTLED)
    larger = _span(fit, within)
    beyond = larger - null.free @ np.linalg.lstsq(null.free, larger)[0]
    order = linalg.qr(beyond, mode="r", pivoting=True)[1]
    tested = larger[:, order[: larger.shape[1] - null.free.shape[1]]]
    return score_test_at(replace(fit, solution=solution), tested)


def _allowing_for_sites(fit: Fit, null: Restriction, test: HypothesisTest) -> HypothesisTest:
    """Refer a test to F, since the sites' variances are estimated. Its df are Satterthwaite's."""
    if not fit.problem.sites or not test.pvalue > 0:
        return test
    contrasts = linalg.null_space(null.free.T).T if null.free.size else np.eye(len(fit.slopes))
    df = full_pooling(fit).of_slopes(contrasts).df.min()
    ratio = test.statistic / test.correction / test.df
    return _referred_to_f(test, ratio, df, bool(df < fit.problem.nobs))


def score_test(fit: Fit, null: Restriction, within: Restriction | None = None) -> HypothesisTest:
    return _allowing_for_sites(fit, null, _score_test(fit, null, within, fit.restricted(null)))


def _lr_test(
    fit: Fit, null: Restriction, within: Restriction | None, small: Solution, corrected: bool
) -> HypothesisTest:
    """As `_score_test`, with the null's maximum in `small`. The correction is Bartlett's."""
    large = fit.solution if within is None else fit.restricted(within)
    if not fit.likelihood.regular_at(small.point.z):
        return no_test(IRREGULAR)
    if not (small.converged and large.converged):
        return no_test(UNSETTLED)
    larger = _span(fit, within)
    factor = fit.likelihood.bartlett_factor(small.point.z, larger, null.free) if corrected else 1.0
    statistic = 2 * (large.point.value - small.point.value)
    df = larger.shape[1] - null.free.shape[1]
    return chi_square_test(statistic, df, "Likelihood ratio test", factor)


def lr_test(fit: Fit, null: Restriction, method: str = "bartlett") -> HypothesisTest:
    check_choice("method", method, ("bartlett", "chi2"))
    refuse_if_robust(fit, "A likelihood ratio test", "score_test or wald_test")
    test = _lr_test(fit, null, None, fit.restricted(null), method == "bartlett")
    return test if method == "chi2" else _allowing_for_sites(fit, null, test)


def _guarded(test: HypothesisTest, robust: HypothesisTest) -> HypothesisTest:
    """Scale a likelihood ratio down to the robust score statistic, if that is the smaller.

    The ratio is chi-square only if the rest of the model is right. If it is, the two agree near the
    null, so the guard costs little power.
    """
    factor = test.statistic / max(robust.statistic, 1e-300)
    if not factor > test.correction:
        return test
    return chi_square_test(
        test.statistic,
        int(test.df),
        f"{test.method}, scaled down to the {robust.method.lower()}",
        factor,
    )


def best_test(fit: Fit, null: Restriction, within: Restriction | None = None) -> HypothesisTest:
    """The corrected likelihood ratio where it is valid, and the robust score test elsewhere."""
    small = fit.restricted(null)
    if fit.robust:
        test = _score_test(fit, null, within, small)
    else:
        test = _lr_test(fit, null, within, small, corrected=True)
    if fit.guarded:
        test = _guarded(test, _score_test(replace(fit, robust=True), null, within, small))
    return _allowing_for_sites(fit, null, test)


def homogeneity(fit: Fit, corrected: bool = True) -> HypothesisTest:
    """That all samples are alike: the likelihood ratio, or the score test if the fit is robust."""
    df = len(fit.slopes)
    null = fit.likelihood.null_slopes
    if null is None:
        return no_test(IRREGULAR, fit.llr, df)
    if not df:
        return no_test(NO_TERMS)
    if fit.robust:
        return score_test(fit, Restriction.fixed(null))
    if not fit.solution.converged:
        return no_test("the fit did not converge", fit.llr, df)
    factor = fit.likelihood.homogeneity_factor() if corrected else 1.0
    test = chi_square_test(fit.llr, df, "Likelihood ratio test of homogeneity", factor)
    if not corrected:
        return test
    alike = Restriction.fixed(null)
    if fit.guarded:
        # If all rows are alike, nothing is left of the model to be wrong, but for any sites. A
        # sandwich would only make the test blind in few rows.
        guard = replace(fit, robust=bool(fit.problem.sites))
        test = _guarded(test, _score_test(guard, alike, None, fit.restricted(alike)))
    return _allowing_for_sites(fit, alike, test)
