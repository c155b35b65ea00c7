"""A test for each part of each variance, which tests/benchmarks/mutations.py shows to need it."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

from semiproj import DensityRatio, over
from tests.helpers import fit
from tests.likelihood.remainder.test_sites import trial


def clustered(column):
    return {"cov_type": "cluster", "cov_kwds": {"groups": column}}


def error_of_integral(density, function, low, high):
    """The standard error of the integral of function * density, from the band's covariance."""
    edges = np.linspace(low, high, 201)
    y = (edges[1:] + edges[:-1]) / 2
    weights = function(y) * np.diff(edges)
    return np.sqrt(weights @ density._curve.covariance(y, False) @ weights)


@pytest.fixture
def line():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=600), "group": np.arange(600) % 2})
    return data.assign(y=rng.normal(data.x))


# Estimates


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC0"])
@pytest.mark.parametrize("pooling", ["adaptive", "full"])
def test_an_average_counts_the_sampling_of_its_covariates(line, cov_type, pooling):
    mean = fit(line, "y ~ x", cov_type=cov_type).mean({}, pooling=pooling)
    assert mean.se == pytest.approx(line.y.sem(), 0.03)


def test_a_narrow_range_has_the_noise_within_its_bin():
    y = np.random.default_rng(0).normal(size=20_000)
    res = DensityRatio(y, np.arange(20_000) % 2).fit()
    low, high = np.sort(y)[[9000, 9010]]
    row = pd.DataFrame({"group": [0]})
    assert (res.cdf(row, high) - res.cdf(row, low)).se == pytest.approx(10**0.5 / 20_000, rel=0.15)


def test_a_difference_of_means_is_welchs(data):
    small = data[data.index % 6 == 0]
    res = fit(small)
    gap = res.mean("c") - res.mean("a")
    expected = stats.ttest_ind(*(small.y[small.group == g] for g in "ca"), equal_var=False)
    assert_allclose([gap.value / gap.se, gap.df], [expected.statistic, expected.df], rtol=1e-4)


@pytest.mark.parametrize("formula", ["y ~ (1 | site)", "y ~ x + (1 | site)"])
def test_a_sandwich_allows_for_the_bias_that_the_prior_expects(formula):
    data = trial(sites=60, size=4, spread=0.5, effect=0)
    sites = [over(f"site == {site}") for site in range(20)]
    by_model, by_rows = (
        fit(data, formula, cov_type=c).mean(sites).se for c in ("nonrobust", "HC0")
    )
    assert by_rows.mean() == pytest.approx(by_model.mean(), rel=0.12)


def test_a_robust_score_test_counts_the_sites_variance():
    data = trial(by_site=True, effect=0.4)
    by_model, by_rows = (
        fit(data, "y ~ arm + (1 | site)", tilt="linear", cov_type=c).anova().statistic.iloc[0]
        for c in ("nonrobust", "HC0")
    )
    assert by_rows == pytest.approx(by_model, rel=0.15)


def test_copies_within_clusters_teach_the_remainder_no_more():
    rng, group = np.random.default_rng(0), np.arange(400) % 4
    data = pd.DataFrame({"y": rng.normal(size=400), "group": group, "unit": range(400)})
    once, often = (fit(data.loc[data.index.repeat(k)], **clustered("unit")) for k in (1, 8))
    assert often._learnt["C(group)"][1] < 1.3 * once._learnt["C(group)"][1]
    assert often._poolings.design_effect == pytest.approx(8, rel=0.2)


def test_a_joint_test_of_cluster_means_is_hotellings(data):
    data["ward"] = data.index // 15
    moments = fit(data, "y ~ 1", **clustered("ward")).expect(lambda y: np.c_[y, np.abs(y - 5)])
    means = pd.concat([data.y, (data.y - 5).abs()], axis=1).groupby(data.ward).mean().to_numpy()
    gap = means.mean(0) - [5.2, 0.8]
    t_squared = 10 * gap @ np.linalg.solve(np.cov(means.T), gap)
    expected = stats.f.sf(t_squared * 8 / (9 * 2), 2, 8)
    assert moments.wald_test(q=[5.2, 0.8]).pvalue == pytest.approx(expected, rel=1e-4)


def test_the_coefficients_have_the_cluster_corrections(line):
    """Six equal clusters in each arm have the factor 6 / 5, and Hotelling's on a joint test."""
    line["ward"] = line.index % 12
    res = fit(line, tilt="linear", **clustered("ward"))
    options = {"groups": line.ward, "use_correction": False}
    plain = smf.logit("group ~ y", line).fit(disp=0, cov_type="cluster", cov_kwds=options)
    variances = [res.bse.iloc[0] ** 2, res.cov_theta().iat[1, 1]]
    assert_allclose(variances, plain.bse["y"] ** 2 * 6 / 5, rtol=0.02)
    res = fit(line, **clustered("ward"))
    chi_square, ratio = (res.wald_test(np.eye(2), use_f=f).statistic for f in (False, True))
    assert ratio == pytest.approx(chi_square / 2 * 10 / 11)


def test_a_combination_of_noise_has_twice_the_variance():
    rng, group = np.random.default_rng(0), np.arange(200) % 2
    aucs = [
        DensityRatio(rng.normal(size=(200, 5)), group, tilt="linear").fit().roc(1, 0).auc
        for _ in range(8)
    ]
    of_one_marker = np.sqrt(201 / 12 / 100**2)
    assert np.median([auc.se for auc in aucs]) > 1.25 * of_one_marker


@pytest.mark.parametrize("pooling", ["adaptive", "full"])
def test_youdens_cut_off_has_the_error_of_its_choice(res, pooling):
    youden = res.roc("c", "a", pooling=pooling).youden
    assert youden.se[0] == pytest.approx(np.ptp(youden.conf_int()[0]) / 3.92, rel=0.35)


# Bands of densities: an integral's error must be that of the same figure as an estimate.


def test_a_conditional_band_has_the_error_of_the_ratio(line):
    res = fit(line.assign(group=line.index % 30 == 0), "y ~ C(group) + x")
    found = error_of_integral(res.density((True, 0.0)), lambda y: y, -5, 5)
    assert found == pytest.approx(res.mean((True, 0.0)).se, rel=0.15)


def test_a_conditional_band_has_the_error_of_the_pooled_curve(line):
    unrelated = line.assign(x=np.random.default_rng(0).normal(size=len(line)))
    found = error_of_integral(fit(unrelated, "y ~ x").density({"x": 0.0}), lambda y: y, -5, 5)
    assert found == pytest.approx(line.y.sem(), rel=0.15)


def test_a_censored_band_widens_where_rows_are_lost():
    rng = np.random.default_rng(0)
    life, lost = rng.gamma(4, size=1000), rng.exponential(3, 1000)
    res = fit({"y": np.minimum(life, lost), "event": life <= lost}, "Surv(y, event) ~ 1")
    density = res.density()
    found = [error_of_integral(density, np.ones_like, 0, end) for end in (2, 4)]
    assert_allclose(found, res.cdf([2, 4]).se, rtol=0.15)


def test_a_clustered_band_has_the_error_of_the_clusters():
    data = trial(sites=6, size=100, effect=0)
    res = fit(data, "y ~ C(arm)", **clustered("site"))
    found = error_of_integral(res.density(0), lambda y: y - data.y.mean(), -5, 5)
    assert found == pytest.approx(res.mean(0).se, rel=0.06)


def test_a_robust_band_allows_for_smoothing():
    y = np.random.default_rng(0).laplace(size=400)
    model = DensityRatio(y, np.arange(400) % 4)
    fits = model.fit(), model.fit(**clustered(np.arange(400)))
    by_model, by_rows = (res.density(0).conf_int(np.linspace(-2, 2, 9)).se for res in fits)
    assert by_rows.mean() == pytest.approx(by_model.mean(), rel=0.08)


@pytest.mark.parametrize("formula", ["y ~ C(group)", "y ~ C(group) + x"])
def test_the_curve_beside_a_spike_has_the_error_of_its_mass(line, formula):
    line["y"] = (line.y + 6) * (line.index % 5 > 1)
    res = fit(line, formula)
    l = 0 if formula == "y ~ C(group)" else (0, 1.5)
    found = error_of_integral(res.density(l), np.ones_like, 0.1, 13)
    assert found == pytest.approx(res.cdf(l, 0).se, rel=0.25)


def test_a_band_allows_for_the_bias_that_the_candidates_share():
    """Small skewed samples leave the scale in doubt, and the candidates err the same way."""
    truth = stats.lognorm(0.6)
    y = truth.ppf([0.03, 0.1, 0.3])
    bands = [
        fit({"y": truth.rvs(25, random_state=seed)}, "y ~ 1").density().conf_int(y)
        for seed in range(30)
    ]
    scores = [(band.density - truth.pdf(y)) / band.se for band in bands]
    assert np.sqrt(np.mean(np.square(scores))) < 1.1
