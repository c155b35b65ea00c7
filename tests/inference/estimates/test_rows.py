"""Each row's distribution, and the scores of a fit: against known truths and naive loops."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.duration.hazard_regression import PHReg

from semiproj import InputError, compare_models
from tests.helpers import fit

LEVELS = np.array([[0.05], [0.3], [0.5], [0.9]])


def line(n=1500, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"x": rng.uniform(-2, 2, n), "noise": rng.normal(size=n)})
    data["y"] = rng.normal(data.x)
    life, lost = np.exp(data.y), rng.exponential(6, n)
    return data.assign(time=np.minimum(life, lost), event=life <= lost, site=data.index % 30)


@pytest.mark.parametrize("pooling", ["adaptive", "full"])
def test_rows_have_their_true_distributions(pooling):
    x = np.array([-1, 0, 1.2])
    rows, truth = (
        fit(line(8000), "y ~ x").get_distribution({"x": x}, pooling=pooling),
        stats.norm(x),
    )
    points = np.array([[-1], [0.0], [0.8]])
    assert_allclose(rows.cdf(points), truth.cdf(points), atol=0.03)
    assert_allclose(rows.pdf(points), truth.pdf(points), atol=0.04)
    assert_allclose(rows.ppf(LEVELS), truth.ppf(LEVELS), atol=0.15)
    assert_allclose([rows.mean(), rows.std()], [x, np.ones(3)], atol=0.1)
    assert_allclose(rows.cdf(rows.ppf(LEVELS)), np.tile(LEVELS, 3), atol=1e-6)
    assert_allclose(rows.rvs((4000, 3), random_state=0).mean(0), rows.mean(), atol=0.05)


def test_rows_keep_their_order_their_gaps_and_their_repeats():
    res = fit(line(300), "y ~ x")
    rows = res.get_distribution({"x": [1, np.nan, -1, 1]})
    alone = [res.get_distribution({"x": [x]}).cdf(y)[0] for x, y in [(1, 0), (-1, 2), (1, 3)]]
    assert_allclose(rows.cdf([0, 1, 2, 3]), np.insert(alone, 1, np.nan))
    assert np.isnan([rows.pdf(0)[1], rows.ppf(0.5)[1], rows.cdf(np.nan)[0]]).all()
    with pytest.raises(InputError, match=r"y\[:, None\]"):
        rows.cdf([0, 1, 2])


def test_tails_pass_the_data_but_not_a_natural_bound():
    data = line(200).assign(share=lambda d: stats.norm.cdf(d.y / 1.5))
    ends = {"x": [-2, 2]}
    low, high = fit(data, "y ~ x").get_distribution(ends).interval(0.99)
    assert low[0] < data.y.min() and high[1] > data.y.max()
    low, high = fit(data, "share ~ x").get_distribution(ends).interval(0.999)
    assert 0 <= low[0] < data.share.min() and data.share.max() < high[1] <= 1
    costs = fit(data.assign(cost=data.y.clip(0)), "cost ~ x").get_distribution(ends)
    assert costs.ppf(0.3)[0] == 0 and costs.cdf(-1e-9)[0] == 0


def test_an_ordered_response_takes_its_labels():
    data = line(600)
    data["grade"] = pd.cut(data.y, [-9, -1, 1, 9], labels=["low", "middle", "high"])
    rows = fit(data, "grade ~ x").get_distribution()
    shares = [rows.pdf(label).mean() for label in data.grade.cat.categories]
    assert_allclose(shares, data.grade.value_counts(normalize=True, sort=False), atol=1e-3)
    assert_allclose(rows.sf("middle"), rows.pdf("high"), atol=1e-12)


def test_a_censored_row_ends_with_its_follow_up():
    data = line(8000)
    data = data.assign(event=data.event & (data.time < 3), time=data.time.clip(0, 3))
    rows = fit(data, "Surv(time, event) ~ x").get_distribution({"x": [0, 1.5]})
    assert_allclose(rows.sf(1), stats.norm.cdf([0, 1.5]), atol=0.04)
    assert np.isnan([*rows.cdf(4), rows.ppf(0.5)[1]]).all()


def test_residuals_follow_the_curve_that_the_default_learns():
    data = line(600).assign(y=lambda d: d.y / 3 + 2 * np.abs(d.x))
    res = fit(data, "y ~ x")
    middle = data.x.abs() < 0.5
    assert abs(res.quantile_residuals(rng=0)[middle].mean()) < 0.3
    assert res.quantile_residuals(rng=0, pooling="full")[middle].mean() < -0.8
    assert_allclose(res.resid + res.fittedvalues, data.y)


def test_a_far_covariate_costs_no_row_its_error():
    data = line(200)
    data.loc[0, "x"] = 60
    assert np.isfinite(fit(data, "y ~ x").get_prediction().se_mean).all()


def test_the_scores_of_a_right_model_are_the_normals():
    scores = fit(line(), "y ~ x").evaluate(line(4000, seed=1))
    assert scores["crps"] == pytest.approx(np.pi**-0.5, rel=0.03)
    assert_allclose(scores.filter(like="coverage"), [0.5, 0.9, 0.95], atol=0.025)
    assert scores["rows"] == 4000


def test_weights_in_a_score_equal_repeated_rows():
    res, new = fit(line(300), "y ~ x"), line(60, seed=1).assign(n=lambda d: 1 + d.index % 3)
    repeated = res.evaluate(new.loc[new.index.repeat(new.n)])
    assert_allclose(res.evaluate(new, weights="n").drop("rows"), repeated.drop("rows"))


def test_censored_scores_are_those_of_the_times_before_they_were_censored():
    res, new = fit(line(), "Surv(time, event) ~ x"), line(3000, seed=1)
    scores = res.evaluate(new, upto=4)
    times = np.linspace(0, 4, 201)[1::2, None]
    brier = (res.get_distribution(new).cdf(times) - (np.exp(new.y.to_numpy()) <= times)) ** 2
    assert_allclose(scores[["brier", "crps"]], brier.mean() * np.array([1, 4]), rtol=0.04)
    first = new[new.event & (new.time <= 4)]
    is_later = first.time.to_numpy()[:, None] < new.time.to_numpy()
    agrees = first.x.to_numpy()[:, None] < new.x.to_numpy()
    assert scores["concordance"] == pytest.approx(agrees[is_later].mean(), abs=0.003)


def test_evaluate_names_what_is_missing():
    data = line(200)
    res = fit(data, "y ~ x")
    for new, message in [(data[["x"]], "response.*'y'"), (data[["y"]], "value for 'x'")]:
        with pytest.raises(InputError, match=message):
            res.evaluate(new)
    with pytest.raises(InputError, match="all the rows at once"):
        fit(data, "I(y - y.mean()) ~ x").evaluate(data)


def test_cross_validation_is_the_scores_of_the_rows_left_out():
    data = line(120)
    formulas = ["y ~ noise", "y ~ x"]
    clusters = {"cov_type": "cluster", "cov_kwds": {"groups": "third"}}
    data["third"] = data.index % 3
    table = compare_models(formulas, data, folds=3, rng=0, pooling="full", **clusters)
    by_fold = [
        [
            fit(data[data.third != k], each).evaluate(data[data.third == k], pooling="full")["crps"]
            for k in range(3)
        ]
        for each in formulas
    ]
    gaps = np.subtract(*by_fold)
    assert_allclose(table.crps[formulas], np.mean(by_fold, 1))
    assert_allclose(table.loc["y ~ noise", ["excess", "excess_se"]], [gaps.mean(), stats.sem(gaps)])


def test_sites_stay_whole_and_workers_change_nothing():
    data = line(300).assign(y=lambda d: d.y + 3 * np.random.default_rng(1).normal(size=30)[d.site])
    formulas = ["y ~ x", "y ~ x + (1 | site)"]
    one, two = (compare_models(formulas, data, folds=3, rng=0, n_jobs=jobs) for jobs in (1, 2))
    assert_allclose(one, two)
    assert one.crps.min() > 1.5  # a site that was seen would score 0.6
    with pytest.raises(InputError, match="same left side"):
        compare_models(["y ~ x", "time ~ x"], data)


def test_the_average_hazard_ratio_is_coxs_if_hazards_are_proportional():
    rng, arm = np.random.default_rng(0), np.arange(1000) % 2
    life, lost = rng.weibull(1.5, 1000) / 0.6 ** (arm / 1.5), rng.uniform(0, 3, 1000)
    data = pd.DataFrame({"time": np.minimum(life, lost), "event": life <= lost, "arm": arm})
    row = fit(data, "Surv(time, event) ~ C(arm)").effects("arm").loc[1, "average hazard ratio"]
    cox = PHReg(data.time, data[["arm"]], data.event).fit()
    assert np.log(row.estimate) == pytest.approx(cox.params[0], abs=cox.bse[0])
    assert row.se / row.estimate == pytest.approx(cox.bse[0], rel=0.15)
