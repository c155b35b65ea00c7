import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from semiproj import DensityRatio, InputError
from tests.helpers import fit


def test_the_two_ends_are_the_paper_and_each_sample_alone(res, data):
    own = data.y[data.group == "b"]
    assert res.cdf("b", 5, pooling="full").value == pytest.approx(res.masses["b"] @ (data.y <= 5))
    alone = res.cdf("b", 5, pooling="none")
    assert_allclose([alone.value, alone.se], [(own <= 5).mean(), (own <= 5).sem()])
    auc = stats.mannwhitneyu(own, data.y[data.group == "a"]).statistic / 3000
    assert res.roc("b", "a", pooling="none").auc.value == pytest.approx(auc)
    assert "Pooling: none" in repr(alone) and "Pooling: adaptive" in repr(res.roc("b", "a"))
    with pytest.raises(InputError, match="'adaptive'"):
        res.mean(pooling="some")


MODELS = {
    "one way": {},
    "factorial": {"formula": "y ~ C(group) + C(sex)"},
    "covariate": {"formula": "y ~ C(group) + x"},
    "weights": {"weights": "w"},
    "clusters": {"cov_type": "cluster", "cov_kwds": {"groups": "school"}},
    "two responses": {"formula": "y + x ~ C(group)"},
}


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_a_wrong_tilt_does_not_reach_the_estimates(model):
    rng, n = np.random.default_rng(0), 3000
    group = np.arange(n) % 2
    y = np.where(group, rng.exponential(size=n) - 1, rng.normal(size=n))  # alike in both moments
    others = {"sex": rng.integers(2, size=n), "x": rng.normal(size=n), "w": rng.uniform(1, 2, n)}
    res = fit({"y": y, "group": group, "school": np.arange(n) // 10} | others, **model)
    truth = stats.expon.cdf([0.2, 1])
    default, full = (
        res.cdf({"group": 1}, [-0.8, 0], response="y", pooling=p) for p in ("adaptive", "full")
    )
    assert (np.abs(default.value - truth) < 3 * default.se).all()
    assert abs(full.value - truth)[1] > 4 * full.se[1]
    row = {"group": 1, "sex": 0, "x": 0}
    at = [-1.8, 0] if "+ x ~" in res.model.formula else -1.8
    assert res.ratio(row, at, to=row | {"group": 0}).value < 0.3


@pytest.mark.parametrize(
    ("n", "m"), [(150, 3), (20_000, 3), (3000, 60)], ids=["exact", "binned", "blocks"]
)
def test_means_of_the_tilts_terms_are_each_samples_own(n, m):
    group = np.arange(n) % m
    y = np.random.default_rng(0).gamma(3 + group / m)
    means = DensityRatio(y, group).fit().mean()
    own = pd.Series(y).groupby(group)
    assert_allclose(means.value, own.mean(), rtol=1e-7)
    assert_allclose(means.se, own.sem(), rtol=0.01)


def test_two_means_give_welchs_test(res, data):
    welch = stats.ttest_ind(*(data.y[data.group == g] for g in "ca"), equal_var=False)
    gap = res.mean("c") - res.mean("a")
    assert_allclose([gap.df, gap.wald_test().pvalue], [welch.df, welch.pvalue], rtol=1e-4)
    assert_allclose(gap.conf_int(), welch.confidence_interval(), rtol=1e-6)


def test_one_row_gets_no_interval():
    res = DensityRatio([*np.linspace(-2, 2, 30), 0.8], [0] * 30 + [1], tilt="linear").fit()
    assert np.isnan([*res.mean(1).conf_int(), *res.roc(1, 0).auc.conf_int()]).all()
    assert np.isfinite(res.mean().se).tolist() == [True, False]


def test_a_coefficient_inside_one_cluster_has_no_test(data):
    data["site"] = data.index // 15
    res = fit(
        data, "y ~ C(site) + C(sex)", tilt="linear", cov_type="cluster", cov_kwds={"groups": "site"}
    )
    assert res.pvalues.notna().tolist() == [False] * 9 + [True]
    assert np.isnan(res.t_test("C(site)[T.1]:y = C(site)[T.2]:y").pvalue)
    assert 6 < res.df_resid_inference <= 9


def test_cluster_corrections_are_bell_and_mccaffreys(data):
    """From the n x n matrices of CR2's definition, for a difference of two means."""
    data["treated"] = data.school < 4
    res = fit(data, "y ~ treated", tilt="linear", cov_type="cluster", cov_kwds={"groups": "school"})
    design = np.column_stack([np.ones(150), data.treated])
    weights = np.linalg.pinv(design)[1]
    residual = np.eye(150) - design @ np.linalg.pinv(design)
    sums = []
    for rows in data.groupby("school").indices.values():
        values, vectors = np.linalg.eigh(residual[np.ix_(rows, rows)])
        sums.append(weights[rows] @ (vectors / np.sqrt(values)) @ vectors.T @ residual[rows])
    eigenvalues = np.linalg.eigvalsh(np.inner(sums, sums))
    df = eigenvalues.sum() ** 2 / (eigenvalues**2).sum()
    gap = res.mean(True, pooling="none") - res.mean(False, pooling="none")
    assert_allclose([gap.se, gap.df], [np.linalg.norm(sums @ data.y.to_numpy()), df])
    assert res.pvalues.iloc[0] == pytest.approx(2 * stats.t.sf(abs(res.tvalues.iloc[0]), df))
    assert res.cov_theta().iloc[-1, -1] == pytest.approx(res.bse.iloc[0] ** 2)


def test_tied_quantiles_are_tested_as_for_grouped_data():
    from statistics import median_grouped

    y, group = np.random.default_rng(0).poisson(2.7, 200), np.arange(200) % 2
    res = DensityRatio(y, group).fit()
    grouped = [median_grouped(y[group == k].tolist()) for k in (0, 1)]
    assert_allclose(res.quantile(None, 0.5, ties="spread", pooling="none").value, grouped)
    assert_allclose(res.quantile(None, 0.5, pooling="none").pairwise().estimate, np.diff(grouped))


def test_youden_intervals_on_ratings_match_the_bootstraps():
    group = np.arange(300) % 2
    y = np.random.default_rng(3).normal(3 + group).round().clip(1, 6)
    y += (y < 6) * (np.arange(300) % 4 < 2)  # so that two cut-offs are about equally good
    res = DensityRatio(y, group).fit()
    resampled = res.bootstrap(lambda r: r.roc(1, 0).youden, n_resamples=150, rng=0).conf_int()
    widths = np.ptp(res.roc(1, 0).youden.conf_int(), axis=1)
    assert_allclose(widths, np.ptp(resampled, axis=1), rtol=0.3)
