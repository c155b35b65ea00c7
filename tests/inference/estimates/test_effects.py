import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.stats.multitest import multipletests

from semiproj import InputError, over
from tests.helpers import fit

ALONE = {"pooling": "none"}


@pytest.mark.parametrize(
    "formula", ["y ~ C(group) * x", "y ~ C(group) * C(sex)", "y ~ group + I(x * count) + x + count"]
)
@pytest.mark.parametrize("pooling", ["adaptive", "full"])
def test_a_partial_dict_is_the_average_of_the_rows(data, formula, pooling):
    res = fit(data, formula, tilt="linear")
    for values in [{"group": "b"}] + [{"count": 2}] * ("count" in formula):
        expected = res.predict(data.assign(**values), pooling=pooling).mean()
        mean = res.mean(values, pooling=pooling)
        is_corrected = pooling == "adaptive" and "group" in values
        assert mean.value == pytest.approx(expected, abs=0.1 * mean.se if is_corrected else 1e-6)
    assert res.density({"group": "b"}).mean() == pytest.approx(
        res.mean({"group": "b"}).value, abs=0.05
    )


def test_a_misspelt_column_is_not_averaged_over(data):
    with pytest.raises(InputError, match="no 'grop'"):
        fit(data, "y ~ C(group) + x").mean({"grop": "b"})


def test_effects_of_samples_alone_are_the_textbook_figures(res, data):
    a, c = (data.y[data.group == g].to_numpy() for g in "ac")
    table = res.effects("group", quantiles=[0.25], adjust="holm", **ALONE)
    quantiles = [np.quantile(each, [0.5, 0.25], method="inverted_cdf") for each in (c, a)]
    expected = [
        c.mean() - a.mean(),
        *np.subtract(*quantiles),
        c.std() / a.std(),
        (c[:, None] > a).mean(),
    ]
    assert_allclose(table.loc["c"].estimate, expected)
    means = table.xs("mean difference", level="measure")
    assert means.pvalue["c"] == pytest.approx(stats.ttest_ind(c, a, equal_var=False).pvalue)
    assert_allclose(means.pvalue_adjusted, multipletests(means.pvalue, method="holm")[1])
    assert res.effects("group", pairwise=True).index.unique("level").tolist() == [
        "b vs a",
        "c vs a",
        "c vs b",
    ]


def test_a_numeric_variable_is_compared_at_named_values(data):
    res = fit(data, "y ~ C(sex) + z")
    gap = res.mean({"z": 1}) - res.mean({"z": 0})
    assert_allclose(res.effects("z", [0, 1]).loc[1, "mean difference"][:2], [gap.value, gap.se])
    with pytest.raises(InputError, match="Name the values"):
        fit(data.assign(z=data.z.where(data.z > data.z.quantile(0.9), 0)), "y ~ z").effects("z")


def test_a_factor_beside_a_covariate_is_compared_and_drawn(data):
    res = fit(data, "y ~ C(group) + x")
    assert res.compare_samples().statistic["a", "b"] == pytest.approx(
        res.lr_test(np.eye(6)[:2]).statistic
    )
    assert len(res.plot_densities().get_legend().texts) == 3


def test_inequality_and_overlap_by_their_definitions(res, data):
    y, p = data.y.to_numpy(), res.masses["b"].to_numpy()
    full = {"pooling": "full"}
    assert res.gini("b", **full).value == pytest.approx(
        p @ np.abs(y[:, None] - y) @ p / (2 * p @ y)
    )
    assert res.overlap("a", "b", **full).value == pytest.approx(
        res.masses[["a", "b"]].min(axis=1).sum()
    )
    own = np.sort(y[data.group == "b"])
    assert_allclose(res.lorenz("b", [0.2, 0.5], **ALONE).value, own.cumsum()[[9, 24]] / own.sum())
    assert res.var("b").value == pytest.approx(own.var())


def test_partial_auc_and_specificity_by_their_definitions(data):
    roc = fit(data.assign(y=data.y.round(0))).roc("c", "a")
    grid = np.linspace(0.7, 1, 30_001)
    curve = roc.curve[::-1].drop_duplicates("specificity", keep="last")[::-1]
    area = np.trapezoid(np.interp(grid, curve.specificity, curve.sensitivity), grid)
    assert roc.partial_auc(0.7).value == pytest.approx(area, rel=1e-3)
    assert roc.specificity(0.8).value == pytest.approx(
        roc.curve.query("sensitivity >= 0.8").specificity.max()
    )
    assert "other way" in repr(fit(data).roc("a", "c")) and "other way" not in repr(roc)


def test_natural_nulls_and_scales(res):
    ratio = res.mean("b") / res.mean("a")
    assert np.prod(ratio.conf_int()) == pytest.approx(ratio.value**2)
    assert_allclose(np.exp(np.log(ratio)).conf_int(), ratio.conf_int())
    for estimate, null in (ratio, 1), (res.roc("b", "a").auc, 0.5), (res.ratio("b", 6.5), 1):
        test = estimate.wald_test()
        assert test.method.endswith(f"= {null}")
        assert np.abs(estimate.conf_int(test.pvalue) - null).min() < 1e-6
    signed = (res.mean("b") - res.mean("a")) / (res.mean("c") - res.mean("a"))
    assert signed.conf_int().mean() == pytest.approx(signed.value)


def test_simultaneous_limits_of_independent_estimates_are_sidaks(res):
    means = res.mean(**ALONE)
    assert_allclose(
        means.conf_int(simultaneous=True), means.conf_int(1 - 0.95 ** (1 / 3)), rtol=3e-3
    )


def test_quantile_residuals_lie_in_each_rows_step(res, data):
    levels = stats.norm.cdf(res.quantile_residuals(rng=0, pooling="full"))
    own = data.group == "b"
    y = data.y.to_numpy()
    below, at = (
        res.masses["b"].to_numpy() @ compare(y[:, None], y[own])
        for compare in (np.less, np.less_equal)
    )
    assert ((below - 1e-9 <= levels[own]) & (levels[own] <= at + 1e-9)).all()


def test_effects_show_both_sides_own_figures(data):
    table = fit(data).effects("group", **ALONE).loc["b"]
    own = data.groupby("group").y
    assert_allclose(table.loc["mean difference", ["reference", "value"]], own.mean()[:2])
    assert_allclose(table.loc["sd ratio", ["reference", "value"]], own.std(ddof=0)[:2])
    assert table.loc["superiority", ["reference", "value"]].isna().all()


def test_the_summary_compares_a_covariates_quartiles(data):
    data["y"] += 2 * data.x
    lower, upper = np.quantile(data.x, [0.25, 0.75], method="inverted_cdf")
    lines = str(fit(data, "y ~ C(group) + x").summary()).splitlines()
    line = next(line for line in lines if line.startswith(f"x: {upper:.4g} vs {lower:.4g}"))
    assert float(line.split()[4]) == pytest.approx(2 * (upper - lower), rel=0.1)


def test_a_thinned_average_is_that_of_all_the_rows(monkeypatch):
    rng = np.random.default_rng(0)
    a, b, c = rng.normal(size=(3, 15_000))
    res = fit({"y": rng.normal(a + b + a * c / 2), "a": a, "b": b, "c": c}, "y ~ a * c + b")

    def figures():
        upper, lower = res.mean({"a": 1.0}), res.mean({"a": -1.0})
        found = [upper, upper - lower, res.cdf(over("b > -1", {"a": 1.0}), 0.5)]
        return np.transpose([(each.value, each.se) for each in found])

    values, errors = figures()
    monkeypatch.setattr("semiproj.inference.distributions.thinning.WORK", 0)
    thinned, thinned_errors = figures()
    assert (thinned != values).all()
    assert (np.abs(thinned - values) < 0.5 * errors).all()  # the strata do not know of a * c
    assert_allclose(thinned_errors, errors, rtol=0.03)
