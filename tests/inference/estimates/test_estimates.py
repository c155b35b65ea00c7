import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from semiproj import DensityRatio, InputError
from tests.helpers import fit


def test_values_are_weighted_means_of_the_rows(res, data):
    masses, q = res.masses["b"].to_numpy(), [0.1, 0.5, 0.93]
    assert_allclose(
        res.cdf("b", [4, 6], pooling="full").value, [masses @ (data.y <= t) for t in (4, 6)]
    )
    assert_allclose(res.expect("b", np.sin, pooling="full").value, masses @ np.sin(data.y))
    assert_allclose(
        res.quantile("b", q, pooling="full").value,
        np.quantile(data.y, q, weights=masses, method="inverted_cdf"),
    )
    assert_allclose(
        res.ratio("b", data.y[:5], to="c", pooling="full").value,
        (res.masses["b"] / res.masses["c"])[:5],
    )
    assert_allclose(
        res.quantile(None, 0.5).summary_frame().empirical,
        data.groupby("group").y.quantile(0.5, "lower"),
    )


def test_saturated_discrete_model_gives_binomial_answers():
    y, group = [0, 0, 1, 1, 1, 2, 2, 2, 0, 1, 2, 2], [0] * 8 + [1] * 4
    res = DensityRatio(y, group).fit()
    cdf = res.cdf(0, [-1, 0, 1, 2])
    assert_allclose(cdf.value, [0, 2 / 8, 5 / 8, 1])
    assert_allclose(cdf.se, np.sqrt(cdf.value * (1 - cdf.value) / 7), atol=1e-7)
    assert ((cdf.conf_int() >= 0) & (cdf.conf_int() <= 1)).all()
    assert_allclose(
        cdf.conf_int()[0], stats.binomtest(0, 8).proportion_ci(method="wilson"), rtol=0.25
    )
    assert res.quantile(0, [0.25, 0.26, 0.625]).value.tolist() == [0, 1, 1]
    assert res.roc(1, 0).auc.value == pytest.approx(stats.mannwhitneyu(y[8:], y[:8]).statistic / 32)


def test_arithmetic_carries_the_covariance(res):
    both = res.cdf(["a", "c"], 5.5, pooling="full")  # one variance, where the default has two
    (a, c), cov = both.value, both.cov().to_numpy()
    for estimate, gradient in [
        (both[1] - both[0], [-1, 1]),
        (res.cdf("c", 5.5, pooling="full") / both[0], [-c / a**2, 1 / a]),
        ([2, 3] @ both, [2, 3]),
        (1 - 2 * both[0], [-2, 0]),
    ]:
        assert_allclose(estimate.se**2, gradient @ cov @ gradient)
    assert_allclose(both.wald_test([1, -1]).statistic, ((a - c) / (both[0] - both[1]).se) ** 2)
    assert_allclose(both.pairwise().pvalue, both.wald_test([1, -1]).pvalue)
    assert_allclose(res.delta_method(lambda b: b.iloc[0] * 3).se, 3 * res.bse.iloc[0])


def test_roc_against_all_pairs(res, data):
    y, case, control = data.y.to_numpy(), res.masses["c"].to_numpy(), res.masses["a"].to_numpy()
    roc = res.roc("c", "a", pooling="full")
    assert_allclose(roc.auc.value, case @ ((y[:, None] > y) + (y[:, None] == y) / 2) @ control)
    assert_allclose(roc.auc.value, np.trapezoid(roc.curve.sensitivity, roc.curve.specificity))
    assert_allclose(
        roc.sensitivity(0.8).value, case @ (y > res.quantile("a", 0.8, pooling="full").value)
    )
    assert_allclose(roc.youden.value[3], max(case @ (y > t) + control @ (y <= t) - 1 for t in y))
    lower = res.roc("c", "a", direction="lower", pooling="full").auc
    assert_allclose([lower.value, lower.se], [1 - roc.auc.value, roc.auc.se])


def test_bad_arguments(res, data):
    calls = [
        lambda: res.quantile("a", 50),
        lambda: res.cdf("a", np.nan),
        lambda: res.expect("a", np.mean),
    ]
    for call in [
        *calls,
        lambda: res.mean("a") - fit(data).mean("a"),
        lambda: res.mean().conf_int(95),
    ]:
        with pytest.raises(InputError):
            call()


def test_a_picked_estimate_keeps_its_limits(penguins):
    for estimate in penguins.roc("Chinstrap", "Adelie").youden, penguins.quantile(None, 0.3):
        picked = [estimate[j].conf_int() for j in range(len(estimate))]
        assert_allclose(picked, estimate.conf_int())


def test_a_change_of_units_moves_the_limits(penguins):
    for estimate in penguins.cdf("Adelie", [174, 190]), penguins.quantile("Gentoo", [0.5, 0.95]):
        limits = estimate.conf_int()
        assert_allclose((100 * estimate).conf_int(), 100 * limits)
        assert_allclose((3 - estimate / 2).conf_int(), 3 - limits[:, ::-1] / 2)


def test_one_number_is_not_taken_from_several(penguins):
    with pytest.raises(InputError, match="upto must be one number"):
        penguins.mean("Adelie", upto=[190, 200])
    with pytest.raises(InputError, match="specificity must be one number"):
        penguins.roc("Chinstrap", "Adelie").partial_auc([0.8, 0.9])
