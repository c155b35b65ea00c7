"""Under censoring a figure is right, or is a bound, or is declined."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from statsmodels.duration.survfunc import SurvfuncRight

from semiproj import DensityRatio, InputError, Surv
from tests.helpers import fit, quietly
from tests.likelihood.empirical.test_censoring import RIGHT, brute_force

BRACKETS = "Surv(low, high, type='interval2') ~ C(group)"


def followed_to(ends, scales=(1, 1), n=400, seed=0):
    group = np.arange(n) % 2
    life = np.random.default_rng(seed).exponential(np.take(scales, group))
    end = np.take(ends, group)
    return pd.DataFrame({"y": np.minimum(life, end), "event": life <= end, "group": group})


def test_each_arm_ends_with_its_own_follow_up():
    res = fit(followed_to([3, 0.7]), RIGHT)
    for pooling in ("adaptive", "full", "none"):
        assert np.isnan(res.survival(1, 0.8, pooling=pooling).value)
        assert np.isfinite(res.survival(None, 0.7, pooling=pooling).se).all()
        assert np.isfinite(res.survival(0, 3, pooling=pooling).se)
    assert "> 0.7" in repr(res.quantile(1, 0.8))
    assert res.predict({"group": [0, 1]}, quantiles=[0.8])[0.8].isna().tolist() == [False, True]
    assert res.effects("group").index[0] == (1, "mean up to 0.7 difference")
    assert "difference in mean up to 0.7" in str(res.summary())
    density = res.density(1)
    assert density.support[1] == 0.7 and np.isnan(density.hazard(1.0))
    assert density.atoms.sum() == pytest.approx(res.survival(1, 0.7).value)


def test_the_tilt_is_fitted_where_both_arms_are_followed():
    data = followed_to([3, 0.7], scales=(1, 2))
    cut = data.assign(y=data.y.clip(upper=0.7), event=data.event & (data.y <= 0.7))
    whole, short = fit(data, RIGHT), fit(cut, RIGHT)
    assert_allclose([whole.params, whole.bse], [short.params, short.bse], rtol=1e-4)


def test_follow_up_goes_by_level_beside_a_covariate():
    data = followed_to([3, 0.7]).assign(x=np.random.default_rng(1).normal(size=400))
    res = fit(data, "Surv(y, event) ~ C(group) + x", tilt="linear")
    rows = [{"group": 0}, {"group": 1}, {"group": 1, "x": 0.1}]
    assert np.isnan(res.cdf(rows, 1.0).value).tolist() == [False, True, True]


def test_mass_beyond_the_limit_bounds_a_comparison():
    data = followed_to([0.3, 0.3], scales=(1, 3))
    res = fit(data, RIGHT)
    auc = res.roc(1, 0, pooling="none").auc
    control, case = (own.y.where(own.event, np.inf).to_numpy() for _, own in data.groupby("group"))
    surely, possibly = (case[:, None] > control).mean(), (case[:, None] >= control).mean()
    assert np.isnan(auc.value) and f"{surely:.3g} to {possibly:.3g}" in repr(auc)
    assert auc.conf_int()[0] < surely < 0.75 < possibly < auc.conf_int()[1]
    roc = res.roc(1, 0)
    unknown = [roc.sensitivity(0.9), roc.partial_auc(0.8), res.overlap(0, 1), roc.youden[3]]
    assert np.isnan([each.value for each in unknown]).all()
    assert np.isfinite(roc.sensitivity(0.1).se)


@pytest.fixture
def incomes():
    group = np.arange(2000) % 2
    y = np.random.default_rng(0).lognormal(3.3 + 0.2 * group, 0.6)
    edges = np.array([0, 15, 25, 50, 80, 1000])
    bracket = edges.searchsorted(y)
    return pd.DataFrame({"y": y, "low": edges[bracket - 1], "high": edges[bracket], "group": group})


def test_brackets_give_interpolated_figures_within_bounds(incomes):
    res = fit(incomes, BRACKETS)
    own = incomes[incomes.group == 0]
    median, mean = res.quantile(0, 0.5), res.mean(0)
    assert_allclose([median.value, mean.value], [own.y.median(), own.y.mean()], rtol=0.04)
    assert median.conf_int().tolist() == [25, 50] and np.isnan([median.se, mean.se]).all()
    assert mean.conf_int()[0] < own.low.mean() and own.high.mean() < mean.conf_int()[1]
    at_an_end, inside = res.cdf(0, 25, pooling="none"), res.cdf(0, 30, pooling="none")
    assert_allclose([at_an_end.value, at_an_end.se], (own.y <= 25).agg(["mean", "sem"]), rtol=1e-4)
    assert inside.conf_int()[0] < at_an_end.value and (own.y <= 50).mean() < inside.conf_int()[1]
    row = pd.DataFrame({"group": [0]})
    assert_allclose(res.predict(row, quantiles=[0.5]).iloc[0], res.quantile(row, 0.5).value)
    y = [20, 30, 60]
    assert_allclose(res.density(0)(y), stats.lognorm(0.6, scale=np.exp(3.3)).pdf(y), rtol=0.2)
    with pytest.raises(InputError, match="within the brackets"):
        res.gini(0)


def test_the_bounds_of_a_difference_add(incomes):
    res = fit(incomes, BRACKETS)
    ends = incomes.groupby("group")[["low", "high"]].mean()
    low, high = (res.mean(1) - res.mean(0)).conf_int()
    assert_allclose([low, high], [ends.low[1] - ends.high[0], ends.high[1] - ends.low[0]], atol=4)
    assert np.isnan(res.effects("group").pvalue.iloc[0])


def test_an_open_lower_end_includes_its_upper_end():
    """R's survfit gives 7/24: the exact rows put a third of the mass up to 2 at 1."""
    high = [2, 2, 2, 2, 1, 2, 2, 3, 1, 2, 3, 4, 3]
    data = {"low": [np.nan] * 4 + high[4:], "high": high, "group": [0] * 8 + [1] * 5}
    model = DensityRatio.from_formula(BRACKETS, data, tilt="linear")
    assert quietly(model).cdf(0, 1, pooling="none").value == pytest.approx(7 / 24, rel=1e-4)


def test_delayed_entry_agrees_with_survfit():
    """The figures are from R's survival 3.8."""
    i = np.arange(120)
    times = Surv(i % 7, i % 7 + 1 + i * i % 23, i % 4 > 0)
    survival = DensityRatio(times, i % 2).fit().survival(None, [5, 10, 15], pooling="none")
    assert_allclose(
        survival.value, [0.841767, 0.696516, 0.438454, 0.681021, 0.439089, 0.233266], rtol=1e-5
    )
    assert_allclose(survival.se, [0.07608, 0.07843, 0.07933, 0.08116, 0.07031, 0.05381], rtol=0.1)


def test_an_arm_without_events_is_the_clearest_result():
    data = {"y": [*range(1, 21)] * 2, "event": [1, 0] * 10 + [0] * 20, "group": [0] * 20 + [1] * 20}
    res = quietly(DensityRatio.from_formula(RIGHT, data))
    assert res.llr_pvalue < 0.02
    assert res.survival(1, 10).value == pytest.approx(1, abs=1e-4)
    assert 0.7 < res.survival(1, 10).conf_int()[0] < 0.9


def test_a_missing_status_is_missing_and_a_difference_keeps_its_ties():
    data = followed_to([2, 2]).round({"y": 1}).assign(start=np.arange(400) / 10)
    data["status"] = (data.event + 1.0).where(data.index % 7 > 0)
    typed = fit(data.assign(stop=data.start + data.y), "Surv(stop - start, status == 2) ~ C(group)")
    assert_allclose(typed.params, fit(data, "Surv(y, status) ~ C(group)").params)
    found = data.assign(y=data.y.where(data.y > 0.3))  # here a gap is a value below the limit
    assert fit(found, "Surv(y.fillna(0.3), y > 0.3, type='left') ~ C(group)").nobs == 400


def test_a_value_rounded_to_the_limit_makes_no_spike():
    y = np.random.default_rng(0).normal(110, 20, 2000).round()
    res = DensityRatio(Surv(y.clip(100), y >= 100, type="left"), np.arange(2000) % 2).fit()
    assert_allclose(res.density(0)([100.1, 103]), stats.norm(110, 20).pdf([100.1, 103]), rtol=0.2)


def entered_late(n, seed=0):
    rng = np.random.default_rng(seed)
    group = np.arange(n) % 2
    life = rng.exponential(1 + 0.6 * group)
    entry = rng.uniform(-0.7, 1.2, n).clip(0)
    data = pd.DataFrame({"entry": entry, "y": life.clip(max=2), "event": life <= 2, "group": group})
    return data[life > entry]


LATE = "Surv(entry, y, event) ~ C(group)"


def test_delayed_entry_against_brute_force():
    data = entered_late(70)
    atoms = np.append(np.sort(data.y[data.event]), 2 + 1e-9)
    y = data.y.to_numpy()[:, None]
    allowed = np.where(data.event.to_numpy()[:, None], atoms == y, atoms > y)
    seen = atoms > data.entry.to_numpy()[:, None]
    terms = np.array([atoms, atoms > 2])
    params, loglike, covariance = brute_force(allowed, terms, data[["group"]].to_numpy(), seen)
    res = fit(data, LATE, tilt="linear")
    assert_allclose([res.params, res.bse], [params, covariance().diagonal() ** 0.5], atol=1e-3)
    assert res.llf == pytest.approx(loglike, abs=1e-6)


@pytest.mark.parametrize("n", [200, 3000], ids=["exact", "binned"])
def test_delayed_entry_alone_is_the_product_limit(n):
    data = entered_late(n)
    own = data[data.group == 1]
    expected = SurvfuncRight(own.y, own.event, entry=own.entry)
    some = slice(5, None, n // 50)
    alone = fit(data, LATE).survival(1, expected.surv_times[some], pooling="none")
    assert_allclose(alone.value, expected.surv_prob[some], atol=1e-3)
    assert_allclose(alone.se, expected.surv_prob_se[some], rtol=0.05)


def test_delayed_entry_gives_hazards_residuals_and_numbers_at_risk():
    data = entered_late(3000)
    res = fit(data, LATE, tilt="linear")
    assert_allclose(res.density(1).hazard([0.3, 1.0, 1.7]), 1 / 1.6, rtol=0.15)
    assert stats.kstest(special.ndtr(res.quantile_residuals(rng=0)), "uniform").pvalue > 0.01
    ax = res.plot_survival(band=None)
    printed = [text.get_text() for text in ax.texts if text.xy[0] == 1.0]
    assert printed == [str(n) for n in data.query("entry <= 1 <= y").groupby("group").size()]
    times, heights = ax.lines[0].get_data()
    assert len(times) > data.event.sum()
    assert_allclose(heights[1::97], res.survival(0, times[1::97]).value)


def test_a_sample_whose_risk_set_empties_is_refused():
    early = pd.DataFrame({"entry": -2.0, "y": [-1.5, -1], "event": True, "group": 1})
    lasting = pd.DataFrame({"entry": [-2.0], "y": 1.0, "event": True, "group": 0})
    with pytest.raises(InputError, match="of the sample 1 is left at risk after -1"):
        fit(pd.concat([entered_late(200), early, lasting], ignore_index=True), LATE)


def test_a_sample_that_enters_late_has_no_distribution_of_its_own():
    data = entered_late(600)
    data = data.assign(entry=data.entry.clip(0.5 * data.group)).query("y > entry")
    res = fit(data, LATE, tilt="linear")
    assert res.cdf(None, 1).summary_frame().empirical.isna().tolist() == [False, True]
    with pytest.raises(InputError, match="too late"):
        res.cdf(1, 1, pooling="none")


@pytest.mark.parametrize("reference", [0, 1])
def test_a_cell_has_its_own_limit_whatever_the_coding(reference):
    data = followed_to([3, 3]).assign(h=np.arange(400) // 2 % 2, x=np.cos(np.arange(400)))
    cut = (data.group == 1) & (data.h == 1) & (data.y > 1)
    data = data.assign(y=data.y.mask(cut, 1), event=data.event & ~cut)
    terms = " * ".join(f"C({name}, Treatment({reference}))" for name in ("group", "h"))
    res = quietly(DensityRatio.from_formula(f"Surv(y, event) ~ {terms} + x", data, tilt="linear"))
    assert np.isnan(res.cdf([(1, 1, 0), (1, 0, 0)], 2).value).tolist() == [True, False]


def test_rows_that_have_a_mean_are_predicted():
    res = quietly(DensityRatio.from_formula(RIGHT, followed_to([np.inf, 1.5])))
    assert_allclose(
        res.predict({"group": [0, 1]}), [*res.mean(pd.DataFrame({"group": [0]})).value, np.nan]
    )


@pytest.fixture
def detected():
    """The first group is detected from 1 up, and the second from 2."""
    group = np.arange(600) % 2
    y = np.random.default_rng(0).lognormal(0.7, 1, 600)
    return pd.DataFrame({"y": y.clip(1 + group), "seen": y > 1 + group, "group": group})


def test_means_are_compared_from_the_higher_detection_limit(detected):
    res = fit(detected, "Surv(y, seen, type='left') ~ C(group)")
    table = res.effects("group", pooling="none").loc[1]
    held = detected.y.clip(2).groupby(detected.group).mean()
    assert table.index[0] == "mean from 2 difference"
    assert table.estimate.iloc[0] == pytest.approx(held[1] - held[0], abs=1e-4)


def test_a_predicted_quantile_below_its_rows_detection_limit_is_unknown(detected):
    res = fit(detected, "Surv(y, seen, type='left') ~ C(group)")
    assert res.predict({"group": [0, 1]}, quantiles=0.35)[0.35].isna().tolist() == [False, True]
