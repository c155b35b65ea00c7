"""Subgroups, overlap, new rows and curves, each against an independent route."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from semiproj import ExtrapolationWarning, InputError, over
from tests.helpers import fit

FORMULA = "y ~ C(group) + x"


def test_over_averages_the_formulas_predictions_of_those_rows(data):
    pooling = "full"
    res = fit(data, FORMULA)
    wanted = "f"  # noqa: F841  (the query uses it)
    expected = res.predict(data[data.sex == "f"].assign(group="c"), pooling=pooling).mean()
    for rows in ("sex == @wanted", data.sex == "f", (data.sex == "f").to_numpy()):
        assert res.mean(over(rows, {"group": "c"}), pooling=pooling).value == pytest.approx(
            expected
        )
    everyone = res.mean(over("x < 99", {"group": "c"}), pooling=pooling)
    by_dict = res.mean({"group": "c"}, pooling=pooling)
    assert_allclose([everyone.value, everyone.se], [by_dict.value, by_dict.se])
    assert "standardised" in by_dict.labels[0]


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC0"])
def test_the_error_of_a_subgroup_counts_its_own_covariates(cov_type):
    """Where x all but determines y, the error is that of the subgroup's mean of x."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.integers(12, size=900), "in_it": rng.random(900) < 0.1})
    data["y"] = data.x + rng.normal(0, 0.7, 900)
    estimate = fit(data, "y ~ x", cov_type=cov_type).mean(over("in_it"), pooling="full")
    assert estimate.se == pytest.approx(data.x[data.in_it].sem(), rel=0.04)


def test_over_follows_dropped_rows_resamples_and_saving(data):
    data.loc[::5, "y"] = np.nan
    res = fit(data.set_axis(data.index[::-1]), FORMULA)
    rows = over("x > 0", {"group": "b"})
    estimate = res.mean(rows)
    assert estimate.value == pytest.approx(fit(data.dropna(), FORMULA).mean(rows).value)
    saved = pickle.loads(pickle.dumps(res))
    assert saved.mean(rows).value == pytest.approx(estimate.value)
    with pytest.raises(InputError, match="boolean mask"):
        saved.mean(over("sex == 'f'"))
    boot = res.bootstrap(lambda r: r.mean(rows, pooling="full"), n_resamples=40, rng=0)
    assert boot.se.iloc[0] == pytest.approx(estimate.se, rel=0.35)


@pytest.mark.parametrize(
    ("rows", "message"),
    [("x > 99", "No row"), ("x", "true or false"), ("q > 1", "Cannot evaluate")],
)
def test_bad_rows_name_the_cause(res, rows, message):
    with pytest.raises(InputError, match=message):
        res.mean(over(rows))


def test_effects_by_subgroup_on_either_scale(data):
    res = fit(data, FORMULA)
    table = res.effects("group", by="sex", scale="ratio", at=[5])
    b, a = (over("sex == 'm'", {"group": level}) for level in "ba")
    expected = {
        "mean ratio": res.mean(b) / res.mean(a),
        "P(y <= 5) ratio": res.cdf(b, 5) / res.cdf(a, 5),
    }
    for measure, ratio in expected.items():
        row = table.loc["m", "b", measure]
        assert_allclose(row[["estimate", "lower", "upper"]], [ratio.value, *ratio.conf_int()])
    assert_allclose(res.effects("group", by=data.sex == "m", scale="ratio", at=[5]), table)
    assert table.index.names == ["sex", "level", "measure"] and "overlap" not in table
    with pytest.raises(InputError, match="zero or more"):
        fit(data, "z ~ C(group)").effects("group", scale="ratio")


def birds(ranges):
    rng = np.random.default_rng(0)
    kind = np.repeat(range(len(ranges)), 200)
    wing = rng.uniform(*np.take(ranges, kind, axis=0).T)
    return pd.DataFrame({"y": rng.normal(wing + kind), "kind": kind, "wing": wing})


def test_levels_are_compared_only_where_they_overlap():
    data = birds([(0, 4), (2, 6), (9, 12)])
    res = fit(data, "y ~ C(kind) + wing", tilt="linear")
    table = res.effects("kind")
    assert table.overlap[1].iloc[0] == pytest.approx(data.wing.between(2, 4).mean(), abs=0.03)
    assert table.lower[1].iloc[0] < 1 < table.upper[1].iloc[0] and table.estimate[2].isna().all()
    assert re.search(r"kind: 1 - 0 \(3\d% of rows\)", str(res.summary()))
    smallest = res.mean({"kind": 0})
    assert smallest.value < 3 and "% of rows with overlap" in smallest.labels[0]
    assert res.mean(over("wing > 0", {"kind": 0})).value > 4  # as the user asked
    assert res.plot_densities().get_legend_handles_labels()[1][0] == "kind=0"
    assert len(res.plot_partial("wing").get_legend_handles_labels()[1]) == 3
    with pytest.raises(InputError, match="hardly any covariates in common"):
        res.effects("kind", [0, 2])


def test_ordinary_imbalance_changes_nothing():
    for seed in range(10):
        rng = np.random.default_rng(seed)
        data = pd.DataFrame(rng.normal(size=(200, 6)), columns=list("yabcde"))
        data["arm"] = data.a + 1.5 * rng.normal(size=200) > 0.5
        assert "overlap" not in fit(data, "y ~ C(arm) + a + b + c + d + e").effects("arm")


def test_a_frame_names_each_of_its_rows(data):
    res = fit(data, FORMULA)
    new = data.iloc[[3, 80]]
    table = res.quantile(new, [0.2, 0.8], ties="spread").summary_frame()
    assert table.columns[:3].tolist() == ["group", "x", "q"] and table.q.tolist() == [0.2, 0.8] * 2
    assert_allclose(table.estimate, res.predict(new, quantiles=[0.2, 0.8]).to_numpy().ravel())
    gap = res.survival(new.assign(group="c"), 5) - res.survival(new.assign(group="a"), 5)
    assert gap.summary_frame().columns[:3].tolist() == ["x", "y", "estimate"]


def test_prediction_intervals_are_close_to_those_of_least_squares():
    import statsmodels.formula.api as smf

    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=1500)})
    data["y"] = rng.normal(data.x)
    new = pd.DataFrame({"x": [-1, np.nan, 0.5]}, list("pqr"))
    found = fit(data, "y ~ x").get_prediction(new).summary_frame(0.2)
    expected = smf.ols("y ~ x", data).fit().get_prediction(new.dropna()).summary_frame(0.2)
    assert found.columns.equals(expected.columns) and found.loc["q"].isna().all()
    assert_allclose(found.dropna(), expected, atol=0.15)


def test_a_cell_of_a_covariate_has_no_empirical_figure(data):
    res = fit(data.assign(dose=data.index % 5), "y ~ dose")
    assert "empirical" not in res.mean(2).summary_frame()


def test_a_partial_plot_draws_the_estimates(data):
    res = fit(data, "y ~ C(sex) + x")
    ax = res.plot_partial("x", by="sex", quantiles=[0.25, 0.75])
    x, y = next(line for line in ax.lines if line.get_linestyle() == "--").get_data()
    expected = res.quantile(pd.DataFrame({"sex": "f", "x": x}), 0.75, ties="spread")
    assert_allclose(y, expected.value)
    assert len(ax.collections[0].get_offsets()) == (data.sex == "f").sum()
    with pytest.raises(InputError, match="no numeric column"):
        res.plot_partial("sex")


def test_one_sample(data):
    res = fit(data, "y ~ 1")
    assert_allclose([res.mean().value, res.mean().se], [data.y.mean(), data.y.sem()])
    assert res.quantile(0.3).value == np.quantile(data.y, 0.3, method="inverted_cdf")
    density = res.density(basis="cosine", k=5)
    assert_allclose(density.coef, density.basis(data.y.to_numpy(), 5).mean(0))
    assert res.mise().k > 0 and "One sample" in str(res.summary())


def test_crowded_plots_stay_readable(data):
    res = fit(data)
    ax = res.roc("c", "a").plot(res.roc("b", "a").plot())
    curves = [line for line in ax.lines if line.get_gid() == "curve"]
    assert len({line.get_color() for line in curves}) == len({c.get_label() for c in curves}) == 2
    ax = fit(data.assign(group=data.index % 12), tilt="linear").plot_effects("group")
    ax.figure.draw_without_rendering()
    assert ax.get_legend().get_window_extent().x0 >= ax.get_window_extent().x1


def test_overlap_counts_frequencies_as_rows():
    data = birds([(0, 4), (3.8, 8)])
    data["count"] = np.where(data.wing.between(3.8, 4), 20, 1)
    formula = "y ~ C(kind) + wing"
    weighted = fit(data, formula, tilt="linear", freq_weights="count").effects("kind")
    repeated = fit(data.loc[data.index.repeat(data["count"])], formula, tilt="linear")
    assert_allclose(weighted, repeated.effects("kind"), rtol=1e-3)


def rounded(y):
    rng = np.random.default_rng(3)
    x = rng.uniform(0, 1, 4000)
    data = pd.DataFrame({"x": x, "y": y(rng, x)})
    return data, fit(data, "y ~ x")


def test_predicted_quantiles_are_those_of_the_measurement_before_it_was_rounded():
    data, res = rounded(lambda rng, x: np.round(rng.normal(5 + 0.4 * x, 0.3), 1))
    levels = np.array([0.25, 0.5, 0.75])
    predicted = res.predict(data, quantiles=levels).to_numpy()
    truth = 5 + 0.4 * data.x.to_numpy()[:, None] + 0.3 * stats.norm.ppf(levels)
    assert np.abs(predicted - truth).mean() < 0.0125  # whole steps would be off by 0.025
    assert_allclose((data.y.to_numpy()[:, None] <= predicted).mean(0), levels, atol=0.02)


@pytest.mark.parametrize(
    "y",
    [
        lambda rng, x: rng.poisson(2 + 3 * x),
        lambda rng, x: np.where(rng.random(len(x)) < 0.3, 40, rng.normal(35 + x, 15).round()),
    ],
    ids=["counts", "a spike"],
)
def test_counts_and_spikes_are_predicted_as_observed_values(y):
    data, res = rounded(y)
    assert np.isin(res.predict(data, quantiles=[0.25, 0.5, 0.6]), data.y).all()


PREDICTED = {
    "plain": ("y ~ C(group) * x", {}),
    "binary": ("I(y > y.median()) ~ C(group) + x", {"tilt": "linear"}),
    "weights": ("y ~ C(group) + x", {"weights": "w"}),
    "clusters": ("y ~ x", {"cov_type": "cluster", "cov_kwds": {"groups": "site"}}),
    "sites": ("y ~ x + (1 | site)", {}),
    "samples": ("y ~ C(group)", {}),
}


@pytest.mark.parametrize(("formula", "options"), PREDICTED.values(), ids=PREDICTED)
def test_rows_predicted_together_have_the_figures_of_each_alone(data, formula, options):
    data = data.assign(site=data.index % 15, w=1 + data.index % 4)
    res, new = fit(data, formula, **options), data[::25]
    alone = res.mean(new)
    expected = np.column_stack([alone.value, alone.se, alone.conf_int(0.1)])
    assert_allclose(res.get_prediction(new).summary_frame(0.1).iloc[:, :4], expected, rtol=1e-8)


def test_the_chart_draws_the_predicted_quantiles():
    for y in lambda rng, x: rng.poisson(2 + 3 * x), lambda rng, x: rng.normal(x).round(1):
        res = rounded(y)[1]
        lines = res.plot_partial("x", quantiles=[0.3], band=None).lines
        x, drawn = next(line for line in lines if line.get_linestyle() == "-").get_data()
        assert_allclose(drawn, res.predict({"x": x}, quantiles=0.3)[0.3], atol=1e-9)


def test_a_predicted_quantile_at_the_end_of_follow_up_is_known():
    days = np.tile(np.arange(1, 41), 20)
    data = pd.DataFrame({"time": np.minimum(days, 20), "event": days <= 20, "group": 0})
    res = fit(data, "Surv(time, event) ~ 1")
    assert res.predict(quantiles=0.499).iat[0, 0] == 20


def test_a_tie_at_the_extreme_does_not_hide_a_row_beyond_the_data():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 200)
    y = rng.normal(x, 0.7)
    y[y.argsort()[:3]] = y.min()
    data = pd.DataFrame({"x": x, "y": y, "cost": np.maximum(y - 3, 0)})
    with pytest.warns(ExtrapolationWarning):
        assert fit(data, "y ~ x").predict({"x": [-4]}).isna().all()
    assert fit(data, "cost ~ x").predict({"x": [-4]}).iloc[0] < 0.01  # zero is a true bound
