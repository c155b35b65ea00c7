"""Tests that were too sure and intervals that gave up, each on the kind of data that shows it."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from statsmodels.stats.proportion import proportion_confint

from semiproj import DensityRatio, InputError
from semiproj.inference.distributions.marginal import marginal_of
from tests.helpers import fit, quietly


def skewed_and_proportional(seed):
    rng = np.random.default_rng(seed)
    x = rng.lognormal(0, 1.3, 300)
    y = x * rng.lognormal(0, 0.3, 300)
    return {"y": y, "x": x, "coin": rng.integers(2, size=300)}


def test_a_coin_holds_its_level_beside_a_wrong_model():
    pvalues = []
    for seed in range(60):
        data = skewed_and_proportional(seed)
        default, trusting = (fit(data, "y ~ C(coin) + x", cov_type=c) for c in (None, "nonrobust"))
        assert_allclose(default.bse, trusting.bse)
        pvalues.append([r.anova().pvalue.iloc[0] for r in (default, trusting)])
        pvalues[-1] += [r.pvalues.iloc[0] for r in (default, trusting)]
    rejected = np.mean(np.less(pvalues, 0.05), 0)
    assert rejected[::2].max() <= 0.1 and rejected[1] > 0.15


def test_the_guard_costs_little_where_the_model_is_right():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=1000), "coin": np.arange(1000) % 2})
    data["y"] = rng.normal(data.x + 0.2 * data.coin)
    res = fit(data, "y ~ C(coin) + x")
    assert res.anova().correction.iloc[0] < 1.15
    assert_allclose(res.tvalues, res.params / res.bse, rtol=0.15)
    limits = res.conf_int()
    assert ((limits[0] * limits[1] > 0) == (res.pvalues < 0.05)).all()


def test_the_sd_ratio_holds_its_level_on_skewed_data():
    group = np.arange(100) < 30
    fits = (
        fit({"y": np.random.default_rng(s).lognormal(size=100), "group": group}) for s in range(120)
    )
    pvalues = [res.effects("group").pvalue[True, "sd ratio"] for res in fits]
    assert np.mean(np.less(pvalues, 0.05)) <= 0.09


def test_a_combined_marker_is_scored_as_if_each_row_were_left_out():
    rng, group = np.random.default_rng(0), np.arange(80) % 2
    y = rng.normal(size=(80, 3)) + 0.3 * group[:, None]
    scores = np.empty(80)
    for i in range(80):
        rest = DensityRatio(np.delete(y, i, 0), np.delete(group, i), tilt="linear").fit()
        scores[i] = (y[i] - y.mean(0)) @ rest.params
    exact = (scores[1::2, None] > scores[::2]).mean()
    res = DensityRatio(y, group, tilt="linear").fit()
    assert res.roc(1, 0).auc.value == pytest.approx(exact, abs=0.01)
    apparent = y @ res.params.to_numpy()
    assert (apparent[1::2, None] > apparent[::2]).mean() > exact + 0.03


def test_a_pile_at_a_bound_is_no_rounding():
    rng, group = np.random.default_rng(0), np.arange(800) % 2
    y = rng.poisson(9, 800) * (rng.random(800) < 0.2 + 0.15 * group)
    row = fit({"y": y, "group": group}).effects("group").loc[1, "median difference"]
    assert (row.estimate, row.pvalue) == (0, 1)


def test_no_successes_get_wilsons_limit():
    res = quietly(DensityRatio([0] * 70 + [1] * 10, [0] * 40 + [1] * 40))
    assert_allclose(res.mean(0).conf_int(), proportion_confint(0, 40, method="wilson"), atol=0.006)
    assert np.isnan(res.effects("group").pvalue[1, "sd ratio"])


def test_quantiles_of_counts_have_limits():
    y = np.random.default_rng(0).poisson(0.6, 400)
    limits = DensityRatio(y, np.arange(400) % 2).fit().quantile(0, [0.05, 0.95]).conf_int()
    assert limits[0].tolist() == [0, 0] and 2 <= limits[1, 1] <= y.max()


def test_a_tail_limit_is_where_the_cdfs_band_crosses(data):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 3, 150)
    res = fit({"y": rng.normal(-x), "x": x}, "y ~ x")
    upper = res.quantile(2.5, 0.985).conf_int()[1]
    assert np.isfinite(upper) and res.cdf(2.5, upper).conf_int()[0] >= 0.985
    assert np.isinf(fit(data).quantile("c", 0.99).conf_int()[1])


@pytest.mark.parametrize(
    "odd", [{"sex": "other"}, {"x": 999.0}], ids=["a lone level", "an outlier"]
)
def test_one_odd_row_spoils_nothing_else(data, odd):
    formula = "y ~ C(group) + C(sex) + x"
    clean = fit(data, formula, tilt="linear").effects("group").se
    data.loc[70, list(odd)] = list(odd.values())
    res = quietly(DensityRatio.from_formula(formula, data, tilt="linear"))
    assert_allclose(res.effects("group").se, clean, rtol=0.25)


def test_firths_penalty_on_many_cells():
    rng = np.random.default_rng(0)
    data = {"y": rng.normal(size=900), "a": np.arange(900) % 9, "b": np.arange(900) // 100}
    plain, firth = (fit(data, "y ~ C(a) + C(b)", tilt="linear", penalty=p) for p in (None, "firth"))
    assert_allclose(firth.params, plain.params, atol=0.01)
    with pytest.raises(InputError, match="distinct rows"):
        fit(data | {"x": rng.normal(size=900)}, "y ~ x", penalty="firth")


def test_a_tied_quantiles_level_has_the_binomial_error_of_that_level():
    res = DensityRatio.from_formula(
        "y ~ 1", {"y": np.repeat([1.0, 2, 3, 4], [10, 20, 330, 40])}
    ).fit()
    marginal = marginal_of(res._distribution(None, "none"), 0)
    assert marginal.level_influence(np.array([0.4]))[1] == pytest.approx(np.sqrt(0.4 * 0.6 / 399))


def test_homogeneity_sees_a_strong_effect_in_few_rows():
    rng = np.random.default_rng(0)
    x, arm = rng.exponential(size=20), np.arange(20) % 2
    res = fit({"y": 2 * x + arm + rng.normal(size=20), "x": x, "arm": arm}, "y ~ C(arm) + x")
    assert res.llr_pvalue < 0.01
