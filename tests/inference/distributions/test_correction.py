"""Averages answer to their own rows: against figures worked by hand, and known truths."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from statsmodels.duration.survfunc import SurvfuncRight

from semiproj import DensityRatio, InputError, over
from semiproj.exceptions import SeparationWarning
from semiproj.likelihood.table import penalty
from tests.helpers import fit

FORMULA = "y ~ C(arm) + x"


def hidden_effect(n=800, seed=0):
    """The treatment adds 2 for one sex and nothing for the other, and the formula lacks sex."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"x": rng.normal(size=n), "sex": rng.choice(["f", "m"], n)})
    data["arm"] = 1 * (rng.random(n) < special.expit(0.7 * data.x))
    return data.assign(y=rng.normal(data.x + 2 * data.arm * (data.sex == "m")))


def test_a_standardised_mean_is_the_augmented_estimator():
    data = hidden_effect()
    res = fit(data, FORMULA)
    target = data[data.sex == "m"]
    own = target[target.arm == 1]
    ranks = data.x.rank()
    ranks = (ranks - ranks.mean()) / ranks.std(ddof=0)
    centred = ranks[own.index] - ranks[own.index].mean()
    imbalance = ranks[target.index].mean() - ranks[own.index].mean()
    weights = 1 / len(own) + imbalance * centred / (centred @ centred + 5)
    predicted, residuals = res.predict(target.assign(arm=1)), own.y - res.predict(own)

    estimate = res.mean(over("sex == 'm'", {"arm": 1}))
    assert estimate.value == pytest.approx(predicted.mean() + weights @ residuals, abs=0.005)
    influence = (predicted - predicted.mean()) / len(target)
    influence[own.index] += weights * (residuals - weights @ residuals)
    assert estimate.se == pytest.approx(np.linalg.norm(influence), rel=0.02)


@pytest.mark.parametrize("formula", [FORMULA, "y ~ C(arm)", "y ~ 1"])
def test_a_subgroup_as_it_is_has_its_own_mean_variance_and_error(formula):
    data = hidden_effect()
    res, own = fit(data, formula), data.y[data.sex == "f"]
    women = over("sex == 'f'")
    mean = res.mean(women)
    assert_allclose([mean.value, res.var(women).value], [own.mean(), own.var(ddof=0)], rtol=1e-7)
    assert mean.se == pytest.approx(own.sem(), rel=1e-6)
    points = own.quantile([0.05, 0.3, 0.6, 0.95]).to_numpy()
    shares = (own.to_numpy()[:, None] <= points).mean(0)
    errors = np.sqrt(shares * (1 - shares) / len(own))
    assert (np.abs(res.cdf(women, points).value - shares) < 0.6 * errors).all()
    assert_allclose(res.cdf(women, points, pooling="none").value, shares)
    assert res.density(women).mean() == pytest.approx(own.mean(), abs=0.1)


def test_the_corrected_figures_are_those_of_one_distribution():
    data = hidden_effect()
    res, l = fit(data, FORMULA), over("sex == 'm'", {"arm": 1})
    y = np.sort(data.y)
    cdf = res.cdf(l, y).value
    masses = np.diff(cdf, prepend=0)
    assert masses.min() > -1e-12 and cdf[-1] == pytest.approx(1)
    assert res.mean(l).value == pytest.approx(masses @ y)
    assert_allclose(res.quantile(l, [0.2, 0.7]).value, y[cdf.searchsorted([0.2, 0.7])])


def test_effects_in_subgroups_that_the_formula_lacks():
    data = hidden_effect(2000).assign(old=lambda d: d.index % 2 == 0)
    table = fit(data, FORMULA).effects("arm", by=["sex", "old"]).xs("mean difference", level=-1)
    assert table.index.names == ["sex", "old", "level"]
    assert (np.abs(table.estimate - [0, 0, 2, 2]) < 3 * table.se).all()
    assert_allclose(table.se, 2 / np.sqrt(500), rtol=0.25)


def test_a_subgroup_without_a_level_borrows_no_effect():
    data = hidden_effect().assign(ward=lambda d: np.where(d.arm * (d.x > 1), "closed", "open"))
    table = fit(data, FORMULA).effects("arm", by="ward")
    assert set(table.index.get_level_values("ward")) == {"open"}


def test_weights_and_clusters_enter_a_subgroups_error():
    data = hidden_effect().assign(w=lambda d: 1 + d.index % 3, school=lambda d: d.index // 20)
    data["y"] += np.random.default_rng(1).normal(size=40)[data.school]
    res = fit(data, FORMULA, weights="w", cov_type="cluster", cov_kwds={"groups": "school"})
    own = data[data.sex == "f"]
    shares = own.w / own.w.sum()
    sums = (shares * (own.y - shares @ own.y)).groupby(own.school).sum()
    error = np.sqrt((sums**2 / (1 - shares.groupby(own.school).sum())).sum())
    mean = res.mean(over("sex == 'f'"))
    assert_allclose([mean.value, mean.se], [shares @ own.y, error], rtol=1e-6)
    assert 20 < mean.df < 40


def test_frequencies_equal_repeated_rows():
    data = hidden_effect(200).assign(n=lambda d: 1 + d.index % 3)
    fits = fit(data, FORMULA, freq_weights="n"), fit(data.loc[data.index.repeat(data.n)], FORMULA)
    tables = [res.effects("arm", by="sex").xs("mean difference", level=-1) for res in fits]
    assert_allclose(*tables, rtol=1e-3)


def test_a_censored_subgroup_keeps_to_kaplan_and_meier():
    data = hidden_effect()
    life, lost = np.exp(data.y / 2), np.random.default_rng(1).exponential(4, len(data))
    data = data.assign(time=np.minimum(life, lost), event=life <= lost)
    res = fit(data, "Surv(time, event) ~ C(arm)")
    own = data.query("sex == 'm' and arm == 1")
    curve = SurvfuncRight(own.time, own.event)
    chosen = [20, 50, 80]
    found = res.survival(over("sex == 'm'", {"arm": 1}), curve.surv_times[chosen])
    errors = curve.surv_prob_se[chosen]
    assert (np.abs(found.value - curve.surv_prob[chosen]) < 0.6 * errors).all()
    assert_allclose(found.se, errors, rtol=0.15)


def test_censoring_that_depends_on_a_covariate_biases_no_average():
    rng = np.random.default_rng(0)
    x = rng.normal(size=4000)
    life, lost = np.exp(x + 0.5 * rng.normal(size=4000)), np.exp(x + rng.normal(size=4000))
    res = fit({"t": np.minimum(life, lost), "event": life <= lost, "x": x}, "Surv(t, event) ~ x")
    assert res.survival({}, 1).value == pytest.approx(0.5, abs=0.02)
    assert res.survival({}, 1, pooling="none").value > 0.57  # Kaplan and Meier's


def test_an_arm_without_events_is_not_known_to_have_none():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=400), "arm": np.arange(400) % 2, "y": 0})
    data.loc[[1, 3, 5, 7], "y"] = 1
    with pytest.warns(SeparationWarning, match="No finite estimate"):
        res = fit(data, FORMULA)
    assert 0.01 < res.mean({"arm": 0}).conf_int()[1] < 0.04  # Wilson's is 0.019
    assert res.effects("arm").pvalue.iloc[0] > 0.05  # Fisher's is 0.12


@pytest.mark.parametrize("count", [13, 14, 40])
def test_slopes_by_level_are_learnt_however_many_the_levels(count):
    rng, g = np.random.default_rng(0), np.arange(100 * count) % count
    x = rng.normal(size=len(g))
    res = fit({"g": g, "x": x, "y": rng.normal(np.where(g % 2, x, -x))}, "y ~ C(g) + x")
    assert_allclose(res.predict({"g": [1, 2], "x": [1.0, 1.0]}), [1, -1], atol=0.35)


def test_a_strong_interaction_is_found_among_many_covariates():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(700, 36))).add_prefix("x")
    res = fit(data.assign(y=rng.normal(2 * data.x30 * data.x7)), "y ~ " + " + ".join(data))
    assert np.corrcoef(res.predict(), data.x30 * data.x7)[0, 1] > 0.9


@pytest.mark.parametrize("count", [12, 13, 30])
def test_all_levels_are_averaged_over_the_same_rows(count):
    rng, g = np.random.default_rng(0), np.arange(150 * count) % count
    x = rng.uniform(0, np.where(g, 10, 4))
    means = fit({"g": g, "x": x, "y": rng.normal(x / 2)}, "y ~ C(g) + x").mean([{"g": 0}, {"g": 1}])
    assert abs((means[1] - means[0]).value) < 0.4


def test_levels_without_common_rows_do_not_subtract():
    rng, g = np.random.default_rng(0), np.arange(300) % 2
    x = rng.uniform(size=300) + 2 * g
    means = fit({"g": g, "x": x, "y": rng.normal(x)}, "y ~ C(g) + x").mean([{"g": 0}, {"g": 1}])
    for contrast in (lambda: means[1] - means[0], means.pairwise, lambda: [1, -1] @ means):
        with pytest.raises(InputError, match="averaged over other rows"):
            contrast()


def test_the_rows_left_out_grow_by_degrees_with_a_levels_size():
    shares = []
    for size in range(6, 20):
        x = np.r_[np.linspace(0, 1, size), np.linspace(0, 4, 300)]
        data = {"x": x, "g": np.arange(len(x)) < size, "y": np.random.default_rng(0).normal(x)}
        table = fit(data, "y ~ C(g) + x").effects("g")
        shares.append(table.overlap.iloc[0] if "overlap" in table else 1)
    assert shares[0] == 1 and shares[-1] < 0.35 and np.abs(np.diff(shares)).max() < 0.25


@pytest.mark.parametrize("count", [20, 21, 60])
def test_a_wide_top_bracket_is_interpolated_however_many_the_brackets(count):
    y = np.random.default_rng(0).lognormal(size=3000)
    edges = np.r_[np.linspace(0, 6, count), 200]
    top = edges.searchsorted(y)
    res = fit({"low": edges[top - 1], "high": edges[top]}, "Surv(low, high, 'interval2') ~ 1")
    assert res.mean().value == pytest.approx(y.mean(), rel=0.04)


def test_samples_on_scales_far_apart_keep_their_own_figures():
    rng, group = np.random.default_rng(0), np.arange(3000) % 3
    y = np.choose(group, [rng.beta(9, 2, 3000), rng.gamma(9, 0.1, 3000), rng.lognormal(6, 4, 3000)])
    res = DensityRatio(y, group).fit()
    own = pd.Series(y).groupby(group)
    assert_allclose(res.mean().value, own.mean(), rtol=1e-6)
    assert_allclose(res.predict([0, 1]), own.mean()[:2], rtol=0.01)
    half = stats.t.ppf(0.975, 999) * own.sem()
    assert_allclose(np.ptp(res.mean().conf_int(), axis=1), 2 * half, rtol=0.05)


def test_a_fit_that_does_not_converge_gives_no_figure(data, monkeypatch):
    monkeypatch.setattr(penalty, "MAX_ROUNDS", 0)
    monkeypatch.setattr(penalty.PenalisedFit, "climbed", lambda self, *_: self)
    res = fit(data.assign(y=data.y + data.x), "y ~ C(group) + x")
    for call in (res.predict, lambda: res.mean({"group": "a"})):
        with pytest.raises(InputError, match="did not converge"):
            call()
    assert "did not converge" in " ".join(str(res.summary()).split())
    assert np.isfinite(res.mean({"group": "a"}, pooling="full").se)


def test_the_own_rows_leave_no_spikes_in_a_ratio_of_densities():
    rng, group = np.random.default_rng(0), np.arange(600) % 2
    res = fit(pd.DataFrame({"y": rng.normal(group), "group": group}), "y ~ C(group)")
    assert res.overlap(0, 1).value == pytest.approx(2 * stats.norm.cdf(-0.5), abs=0.06)
