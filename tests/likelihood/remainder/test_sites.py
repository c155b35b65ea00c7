"""Random sites, against statsmodels' MixedLM, numerical derivatives and seeded simulations."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from statsmodels.tools.numdiff import approx_fprime

from semiproj import InputError, over
from tests.helpers import fit

FORMULA = "y ~ C(arm) + (1 | site)"


def trial(seed=0, sites=24, size=15, spread=0.7, by_site=False, effect=0.5):
    rng = np.random.default_rng(seed)
    site = np.repeat(range(sites), size)
    arm = site % 2 if by_site else rng.integers(2, size=len(site))
    y = effect * arm + rng.normal(0, spread, sites)[site] + rng.normal(size=len(site))
    return pd.DataFrame({"y": y, "arm": arm, "site": site, "x": rng.normal(size=len(site))})


@pytest.mark.parametrize("by_site", [False, True], ids=["within sites", "whole sites"])
def test_it_agrees_with_a_linear_mixed_model(by_site):
    data = trial(by_site=by_site, effect=1.0)
    mixed = smf.mixedlm("y ~ arm", data, groups="site").fit()
    res = fit(data, FORMULA, tilt="linear")
    effect = res.effects("arm").iloc[0]
    assert abs(effect.estimate - mixed.params["arm"]) < 0.6 * mixed.bse["arm"]
    assert effect.se == pytest.approx(mixed.bse["arm"], rel=0.15)
    # For normal responses, a conditional slope is the difference over the variance within sites.
    assert res.params.iloc[0] == pytest.approx(mixed.params["arm"] / mixed.scale, rel=0.1)
    _, count, between, within, pvalue = res._site_figures[0]
    expected = [24, mixed.cov_re.iat[0, 0] ** 0.5, mixed.scale**0.5]
    assert_allclose([count, between, within], expected, rtol=0.12)
    assert pvalue < 1e-6


def test_an_average_over_sites_counts_their_sampling():
    data = trial(effect=0)
    res = fit(data, "y ~ (1 | site)")
    means = data.groupby("site").y.mean()
    for l in ({}, {"site": "a new one"}):
        assert res.mean(l).se == pytest.approx(means.sem(), rel=0.1)
        assert 15 < res.mean(l).df < 45
    shrunk = np.polyfit(means, res.mean().value, 1)[0]
    assert shrunk == pytest.approx(1 - 1 / 15 / means.var(), abs=0.06)
    new = res.predict({"site": [-5]}, quantiles=[0.1, 0.9]).to_numpy()[0]
    assert_allclose(new, data.y.quantile([0.1, 0.9]), atol=0.05)
    assert_allclose(
        new, res.quantile(pd.DataFrame({"site": [-5]}), [0.1, 0.9], ties="spread").value
    )


def test_tests_hold_their_level_when_few_whole_sites_are_randomised():
    pvalues = []
    for seed in range(100):
        res = fit(trial(seed, sites=8, size=20, by_site=True, effect=0), FORMULA, tilt="linear")
        pvalues.append([res.llr_pvalue, res.pvalues.iloc[0], res.wald_test_terms().pvalues[0]])
    assert np.mean(np.less(pvalues, 0.05), 0).max() <= 0.09
    assert res.df_resid_inference < 12 and "referred to F" in res.test_homogeneity().method


def test_sites_that_do_not_differ_are_seldom_said_to():
    figures = [fit(trial(s, spread=0), "y ~ (1 | site)")._site_figures[0] for s in range(60)]
    between, pvalues = np.array([(each[2], each[4]) for each in figures]).T
    assert np.mean(pvalues < 0.05) <= 0.1 and 0.35 < pvalues.mean() < 0.65
    assert np.mean(between == 0) > 0.3


@pytest.mark.parametrize("terms", ["(1 | site)", "(1 | site) + (1 | batch)", "(1 | site / batch)"])
def test_the_derivatives_are_those_of_the_value(terms):
    data = trial(sites=5, size=16).assign(batch=np.arange(80) % 3)
    likelihood = fit(data, f"y ~ x + {terms}")._fit.likelihood
    rng = np.random.default_rng(0)
    z = likelihood.warm_starts()[0]
    directions = rng.normal(size=(len(z), 3))
    directions[: len(likelihood.nodes)] = 0
    z = z + 0.02 * directions[:, 0]

    def along(name):
        def moved(step):
            return getattr(likelihood.evaluate(z + directions @ step), name)

        return approx_fprime(np.zeros(3), moved, centered=True)

    point = likelihood.evaluate(z)
    assert_allclose(point.gradient @ directions, along("value"), rtol=1e-4)
    assert_allclose(point.curvature.times(directions), -along("gradient"), rtol=1e-3, atol=1e-3)


def test_crossed_and_nested_terms_find_their_own_variances():
    data = trial(sites=30, size=24, effect=0)
    data["rater"] = data.index % 12
    raters = np.random.default_rng(1).normal(0, 1.2, 12)
    data["y"] += raters[data.rater]
    crossed = fit(data, "y ~ (1 | site) + (1 | rater)")._site_figures
    assert_allclose([each[2] for each in crossed], [0.7, raters.std(ddof=1)], rtol=0.25)
    data["half"] = data.index // 12 % 2
    nested = fit(data, "y ~ (1 | site / half) + (1 | rater)")._site_figures
    assert [each[:2] for each in nested[:2]] == [("(1 | site)", 30), ("(1 | site:half)", 60)]
    assert nested[0][4] < 1e-6 and nested[1][4] > 0.05


def test_labels_and_row_order_do_not_matter():
    data = trial(sites=8)
    other = data.assign(site=data.site.map(dict(enumerate("hgfedcba"))))[::-1]
    first, second = fit(data, FORMULA), fit(other, "y ~ (1|site) + C(arm)")
    assert_allclose([first.params, first.bse], [second.params, second.bse], rtol=1e-4)
    assert first.mean({"site": 0}).value == pytest.approx(second.mean({"site": "h"}).value, 1e-4)


def test_a_site_has_densities_a_rank_and_a_file():
    data = trial(sites=12, size=30)
    res = fit(data, FORMULA)
    for l in ({"site": 3}, (1, 3), (1, 99)):
        assert res.density(l).mean() == pytest.approx(res.mean(l).value, abs=0.1)
        assert res.density(l, "hermite", res.mise(l, "hermite").k).pdf(res.mean(l).value) > 0.2
    ax = res.plot_sites()
    ranked = [int(label.get_text()) for label in ax.get_yticklabels()]
    own = data.groupby("site").y.median()
    assert_allclose(ax.lines[0].get_xdata(), own[ranked])
    assert (np.diff(ax.lines[1].get_xdata()) >= 0).all()
    saved = pickle.loads(pickle.dumps(res))
    assert str(saved.summary()) == str(res.summary())
    assert saved.mean((1, 99)).se == pytest.approx(res.mean((1, 99)).se)


@pytest.mark.parametrize(
    "terms",
    ["(x | site)", "(1 + x | site)", "(x + 1 | site)", "(1 || site)", "x * (1 | site)", "1 | site"],
)
def test_other_bars_are_refused_by_name(terms):
    with pytest.raises(InputError, match="random slope"):
        fit(trial(), f"y ~ arm + {terms}")


def test_a_bar_inside_a_call_is_still_an_or():
    assert fit(trial(), "y ~ I((x > 0) | (arm == 1))").df_model == 2
    with pytest.raises(InputError, match="some with several rows"):
        fit(trial(), "y ~ (1 | x)")


def test_a_site_is_standardised_over_all_rows_and_may_be_left_out():
    data = trial(size=30).assign(height=lambda d: d.site % 12)
    res = fit(data, "y ~ height + (1 | site)", tilt="linear")
    assert res.mean({"site": 0}).labels == ["mean(site=0, standardised)"]
    assert_allclose(res.predict({"height": [3]}), res.predict({"height": [3], "site": [-1]}))


def test_a_new_site_for_some_rows_is_not_their_own_site():
    data = trial()
    res = fit(data, "y ~ x + (1 | site)")
    expected = res.predict(data[data.site == 9].assign(site=99)).mean()
    assert res.mean(over("site == 9", {"site": 99})).value == pytest.approx(expected)
    assert_allclose(res.effects("site", ["new", 9]), res.effects("site", [99, 9]))
    for call, message in (
        (lambda: res.mean({"site": "9"}), "no level '9'"),
        (lambda: res.model.fit(cov_type="cluster", cov_kwds={"groups": "site"}), "Drop one"),
        (lambda: fit(data, "y ~ C(site) + (1 | site)"), "both a factor"),
    ):
        with pytest.raises(InputError, match=message):
            call()


def test_the_error_of_an_effect_counts_its_varying_between_sites():
    data = trial(size=20).assign(arm=lambda d: d.index % 2)
    data["y"] += data.arm * np.random.default_rng(1).normal(0, 1, 24)[data.site]
    gaps = data.groupby(["site", "arm"]).y.mean().unstack().diff(axis=1)[1]
    row = fit(data, FORMULA).effects("arm").iloc[0]
    assert_allclose([row.estimate, row.se], [gaps.mean(), gaps.sem()], rtol=0.03)


def test_a_large_effect_of_whole_sites_is_not_shrunk():
    data = trial(sites=12, size=25, spread=2, by_site=True, effect=3)
    means = data.groupby(["arm", "site"]).y.mean()
    row = fit(data, FORMULA).effects("arm").iloc[0]
    assert row.estimate == pytest.approx(means[1].mean() - means[0].mean(), abs=0.02)
    assert row.se == pytest.approx(np.hypot(means[1].sem(), means[0].sem()), rel=0.2)


@pytest.mark.parametrize(
    ("fitted", "asked"), [("{}.0", 3), ("00{}", 3), ("S{}", "s3"), ("{}", "3.0"), ("{}", " 3")]
)
def test_a_known_site_in_another_spelling_is_not_taken_for_a_new_one(fitted, asked):
    res = fit(trial(sites=8).assign(site=lambda d: d.site.map(fitted.format)), "y ~ (1 | site)")
    with pytest.raises(InputError, match=f"but has '{fitted.format(3)}'"):
        res.predict({"site": [asked]})


@pytest.mark.parametrize("count", [50, 51, 90])
def test_a_site_of_a_second_term_has_its_own_shape(count):
    rng = np.random.default_rng(0)
    rater = np.r_[np.arange(20 * count) % count, np.zeros(200, int)]
    y = rng.normal(size=len(rater))
    y[rater == 0] = rng.choice([-1, 1], 220) + 0.25 * rng.normal(size=220)
    data = {"y": y, "rater": rater, "site": rng.integers(100, size=len(y))}
    res = fit(data, "y ~ (1 | site) + (1 | rater)")
    assert np.diff(res.cdf({"rater": 0}, [-0.3, 0.3]).value) < 0.1  # the others have 0.24


def test_a_second_terms_shapes_go_to_the_sites_that_hint_at_one():
    rng, rater = np.random.default_rng(0), np.arange(4000) % 100
    y = rng.normal(size=4000)
    y[rater < 5] = rng.choice([-0.85, 0.85], 200) + 0.53 * rng.normal(size=200)
    data = {"y": y, "rater": rater, "site": rng.integers(150, size=4000)}
    res = fit(data, "y ~ (1 | site) + (1 | rater)")
    central = [np.diff(res.cdf({"rater": each}, [-0.3, 0.3]).value) for each in range(5)]
    assert np.mean(central) < 0.21  # it is 0.13 in truth, and 0.24 for the others


@pytest.mark.parametrize(("sites", "panels"), [(9, 9), (70, 12)])
def test_sites_densities_are_drawn_by_default(sites, panels):
    ax = fit(trial(sites=sites, size=8), "y ~ (1 | site)").plot_densities()
    assert len(ax.figure.axes) == panels and ax.get_title().startswith("site=")


def test_the_variance_components_outlive_the_data_and_are_the_summarys():
    res = fit(trial(), FORMULA)
    table = res.variance_components
    line = next(line for line in str(res.summary()).splitlines() if line.startswith("(1 | site)"))
    assert_allclose([float(word) for word in line.split()[4:6]], table.sd, rtol=1e-3)
    res.remove_data()
    assert pickle.loads(pickle.dumps(res)).variance_components.equals(table)


def test_a_prediction_at_a_new_site_has_the_mean_and_error_of_sites_in_general():
    res = fit(trial(), FORMULA)
    new = pd.DataFrame({"arm": [1], "site": [99]})
    predicted, estimated = res.get_prediction(new), res.mean(new)
    assert_allclose([predicted.predicted_mean, predicted.se_mean], [estimated.value, estimated.se])
