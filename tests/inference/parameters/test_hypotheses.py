import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize, stats
from statsmodels.stats.multitest import multipletests

from semiproj import InputError, compare_tilts
from tests.helpers import fit

SQUARES = "C(group)[T.b]:I(y**2) = 0, C(group)[T.c]:I(y**2) = 0"


def test_wald_tests_are_the_quadratic_forms(res):
    b, cov = res.params.to_numpy(), res.cov_params().to_numpy()
    assert_allclose(res.wald_test_terms().statistic, b @ np.linalg.solve(cov, b))
    assert_allclose(
        res.f_test(SQUARES).fvalue, b[1::2] @ np.linalg.solve(cov[1::2, 1::2], b[1::2]) / 2
    )
    assert_allclose(
        res.wald_test(([[1, 0, 0, 0], [2, 0, 0, 0]], [1, 2])).statistic, (b[0] - 1) ** 2 / cov[0, 0]
    )
    row = res.t_test_pairwise("C(group)").result_frame.loc["c-b:y"]
    assert_allclose(
        row[["coef", "std err"]].astype(float),
        [b[2] - b[0], np.sqrt(cov[0, 0] + cov[2, 2] - 2 * cov[0, 2])],
    )
    assert_allclose(res.t_test(np.eye(4)).pvalue, res.pvalues)
    with pytest.raises(InputError, match="contradict"):
        res.wald_test(([[1, 0, 0, 0], [1, 0, 0, 0]], [1, 2]))


def test_likelihood_ratios_are_differences_of_fits(res, data):
    linear = fit(data, tilt="linear")
    test = res.lr_test(SQUARES, method="chi2")
    assert_allclose(tuple(test), [res.llr - linear.llr, stats.chi2.sf(res.llr - linear.llr, 2), 2])
    assert_allclose(tuple(res.compare_lr_test(linear)), tuple(res.lr_test(SQUARES)))
    with pytest.raises(InputError, match="not nested"):
        res.compare_lr_test(fit(data, tilt="np.log(y)"))
    with pytest.raises(InputError, match="different rows"):
        res.compare_lr_test(fit(data[1:], tilt="linear"))


def test_anova(data):
    llr = {
        rhs: fit(data, f"y ~ {rhs}").llr for rhs in ("group", "sex", "group + sex", "group * sex")
    }
    full, interaction = fit(data, "y ~ group * sex"), llr["group * sex"] - llr["group + sex"]
    assert_allclose(
        full.anova(typ=1).statistic, [llr["group"], llr["group + sex"] - llr["group"], interaction]
    )
    assert_allclose(full.anova(2).statistic.iloc[0], llr["group + sex"] - llr["sex"])


def test_bartlett_factor_closed_form_equals_general_cumulants(res, data):
    u = np.linalg.qr(np.vander(data.y, 3))[0]
    a, m = (150 / res.sizes).sum(), 3

    def epsilon(u):
        z = (u**2).sum(1)
        cubes = ((u @ u.T) ** 3).sum()
        return (
            3 * (a - m**2) * ((z @ u) ** 2).sum()
            + 2 * (a - 3 * m + 2) * cubes
            - 3 * (a - m**2 - 2 * m + 2) * z @ z
        ) / 12

    factor = 1 + (epsilon(u) - epsilon(np.full((150, 1), 150**-0.5))) / 4
    assert_allclose([res.test_homogeneity().correction, res.lr_test(np.eye(4)).correction], factor)
    assert_allclose(res.llr_pvalue, stats.chi2.sf(res.llr / factor, 4))


def test_score_tests_equal_a_logits(data):
    data["group"] = data.group != "a"
    small = sm.GLM(data.group, sm.add_constant(data.y), sm.families.Binomial()).fit(tol=1e-12)
    assert_allclose(
        fit(data).score_test([0, 1]).statistic, small.score_test(exog_extra=data[["y"]] ** 2)[0]
    )
    cosines = np.cos(np.pi * np.outer((data.y.rank() - 0.5) / 150, [1, 2, 3]))
    assert_allclose(
        fit(data, tilt="linear").test_fit().statistic,
        small.score_test(exog_extra=cosines)[0],
        rtol=1e-6,
    )


def test_profile_limits_are_where_the_likelihood_has_dropped(data):
    res = fit(data, tilt="linear")
    for limit in res.conf_int(method="profile").iloc[0]:
        best = optimize.minimize_scalar(lambda b, limit=limit: -res.model.loglike([limit, b]))
        assert_allclose(2 * (res.llf + best.fun), stats.chi2.ppf(0.95, 1), rtol=1e-6)


def test_pairs_are_two_sample_tests(res, data):
    table = res.compare_samples()
    assert_allclose(
        table.pvalue, [fit(data[data.group != left_out]).llr_pvalue for left_out in "cba"]
    )
    assert_allclose(table.pvalue_adjusted, multipletests(table.pvalue, method="holm")[1])


def test_under_clusters_tests_are_robust_or_refused(data):
    res = fit(data, cov_type="cluster", cov_kwds={"groups": "school"})
    assert "Robust" in res.test_homogeneity("chi2").method and "Robust" in res.test_fit().method
    assert res.anova().pvalue.iloc[0] == pytest.approx(res.llr_pvalue)
    calls = [
        lambda: res.lr_test(SQUARES),
        lambda: res.test_homogeneity("permutation"),
        lambda: res.test_fit("ks"),
    ]
    for call in [
        *calls,
        lambda: res.conf_int(method="profile"),
        lambda: res.compare_lr_test(fit(data, tilt="linear")),
    ]:
        with pytest.raises(InputError, match="not valid"):
            call()
    assert np.isnan(fit(data, cov_type="cluster", cov_kwds={"groups": "count"}).llr_pvalue)


def test_compare_tilts(data):
    data["y"] -= 5
    table = compare_tilts("y ~ C(group)", data, ["normal", "gamma", "linear"])
    assert (
        table.aic["normal"] == pytest.approx(fit(data).aic)
        and table.aic.dropna().is_monotonic_increasing
    )
    assert "log" in table.note["gamma"]


def test_leverages_are_the_masses_that_rows_put_on_themselves(data):
    res = fit(data.assign(y=np.exp(data.y + data.x)), "y ~ x")
    own = res.masses.to_numpy()[np.arange(150), data.x.rank().astype(int) - 1]
    assert own.max() > 0.2
    assert_allclose(res._fit.likelihood.leverages(res._fit.z), own, rtol=1e-5)


def test_a_robust_score_test_scales_up_the_rows_with_leverage(data, monkeypatch):
    res = fit(data.assign(y=np.exp(data.y + data.x)), "y ~ C(sex) + x", cov_type="HC0")
    corrected = res.score_test(np.eye(4)[:2]).statistic
    monkeypatch.setattr(type(res._fit.likelihood), "leverages", lambda *_: 0.0)
    assert corrected < 0.99 * res.score_test(np.eye(4)[:2]).statistic


def test_a_refit_among_many_rows_loses_nothing_by_stopping_early():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(30_000, 3)), columns=["y", "a", "b"])
    data["y"] += 0.5 * data.a + 0.015 * data.b
    large, small = (fit(data, f) for f in ("y ~ a + b", "y ~ b"))
    statistic = large.anova().statistic["a"]
    assert statistic == pytest.approx(large.llr - small.llr, abs=1e-4)
