import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, stats

from semiproj import InputError, compare_models, over
from tests.helpers import fit

ALONE = {"pooling": "none"}
DESIGN = {"strata": "stratum", "groups": "unit"}


@pytest.fixture
def survey():
    """Fifteen strata of two units, with twelve rows in each unit."""
    rng = np.random.default_rng(0)
    stratum, unit = np.arange(360) // 24, np.arange(360) // 12 % 2
    group, x = rng.choice(["a", "b"], 360), rng.normal(size=360)
    y = (
        20
        + stratum / 4
        + rng.normal(size=30).repeat(12)
        + (group == "b")
        + x
        + rng.normal(size=360)
    )
    columns = {"y": y, "group": group, "x": x, "stratum": stratum, "unit": unit}
    return pd.DataFrame(columns).assign(w=rng.uniform(1, 3, 360), event=x < 1)


def fitted(data, formula="y ~ C(group)", subset=None, **design):
    how = {"weights": "w", "subset": subset, "cov_type": "survey", "cov_kwds": design or DESIGN}
    return fit(data, formula, **how)


def half_samples(data, rho):
    signs = linalg.hadamard(16)[:, 1:][:, data.stratum] * (2 * data.unit.to_numpy() - 1)
    return (data.w.to_numpy() * (1 + (1 - rho) * signs)).T


def all_errors(res):
    a, b = {"group": "a"}, {"group": "b"}
    estimates = [res.mean(a, upto=24), res.quantile(b, 0.4), res.survival(over("x > 0"), 22)]
    errors = [*res.bse, *(each.se for each in estimates), res.effects("group").se.iloc[0]]
    return [
        *errors,
        res.anova().statistic.iloc[0],
        *res.density(a)._curve.covariance(np.array([22.0]), True),
    ]


def test_a_stratified_mean_by_hand():
    # The means are 2 and 7 with variances 2 and 4, and half and a third of the strata are drawn.
    data = pd.DataFrame({"y": [1, 3, 5, 7, 9], "h": list("aabbb"), "w": [2, 2, 3, 3, 3]})
    variance = (4 / 13) ** 2 * (1 - 1 / 2) * 2 / 2 + (9 / 13) ** 2 * (1 - 1 / 3) * 4 / 3
    for fpc in [4, 4, 9, 9, 9], 1 / data.w:
        mean = fitted(data, "y ~ 1", strata="h", fpc=fpc).mean()
        assert (mean.value, mean.se**2) == pytest.approx((71 / 13, variance))


@pytest.mark.parametrize(
    "formula", ["y ~ C(group)", "y ~ C(group) + x", "Surv(y, event) ~ C(group)"]
)
@pytest.mark.parametrize("rho", [0, 0.3, -0.5], ids=["BRR", "Fay", "negative weights"])
def test_balanced_replicates_give_every_error_that_their_design_does(survey, formula, rho):
    replicated = fitted(
        survey, formula, replicates=half_samples(survey, rho), scale=1 / 16 / (1 - rho) ** 2
    )
    designed = fitted(survey, formula)
    assert_allclose(all_errors(replicated), all_errors(designed), rtol=0.03)
    assert replicated._fit.sampling.df == designed._fit.sampling.df == 15


def test_a_sampling_fraction_scales_every_variance(survey):
    whole, part = fitted(survey), fitted(survey, **DESIGN, fpc=0.75)
    assert_allclose(part.bse, whole.bse / 2)
    assert_allclose(part.gini(**ALONE).se, whole.gini(**ALONE).se / 2)
    assert part.score_test(np.eye(2)).statistic == pytest.approx(
        4 * whole.score_test(np.eye(2)).statistic
    )
    assert np.ptp(part.density("a").conf_int([22]).to_numpy()) < np.ptp(
        whole.density("a").conf_int([22]).to_numpy()
    )


def test_degrees_of_freedom_are_the_units_less_the_strata_that_a_figure_rests_on(survey):
    res = fitted(survey.assign(w=1.0))
    assert res.mean({}, **ALONE).df == pytest.approx(15)
    assert res.mean(over("stratum < 3"), **ALONE).df == pytest.approx(3)
    assert np.isnan(res.mean(over("stratum == 0 and unit == 0"), **ALONE).se)


def test_replicates_show_that_a_subgroup_lies_in_one_unit(survey):
    res = fitted(survey, replicates=half_samples(survey, 0.5).round(2), scale=1 / 4)
    assert np.isnan(res.mean(over("stratum == 0 and unit == 0"), **ALONE).se)


def test_a_score_test_is_referred_to_hotellings_f(survey):
    test = fitted(survey).test_homogeneity()
    assert test.pvalue == pytest.approx(stats.f.sf(test.statistic * 14 / (15 * 2), 2, 14))
    assert test.pvalue == pytest.approx(stats.chi2.sf(test.statistic / test.correction, 2))


def test_a_pair_of_samples_is_a_domain(survey):
    survey["group"] = np.where(survey.x > 0.5, "c", survey.group)
    pair = fitted(survey, subset=survey.group != "c").test_homogeneity()
    assert fitted(survey).compare_samples().pvalue["a", "b"] == pytest.approx(pair.pvalue, rel=1e-4)


def test_the_order_of_the_rows_and_the_scale_of_the_weights_change_nothing(survey):
    other = survey.sample(frac=1, random_state=0).assign(w=lambda d: 1000 * d.w)
    assert_allclose(
        all_errors(fitted(other, strata=survey.stratum, groups="unit")),
        all_errors(fitted(survey)),
        rtol=1e-5,
    )


def test_the_design_is_saved_and_shown(survey):
    replicates = {"replicates": half_samples(survey, 0), "scale": 1 / 16}
    for design, shown in (DESIGN, "15 strata, 30 units"), (replicates, "16 replicates, 15 df"):
        res = fitted(survey, **design)
        twin = pickle.loads(pickle.dumps(res))
        assert twin.quantile("a", 0.5).se == res.quantile("a", 0.5).se
        twin.remove_data()
        assert shown in str(twin.summary()) and str(twin.summary()) == str(res.summary())


def test_a_design_given_for_a_subset_alone_is_refused(survey):
    some = survey.x > 0
    for groups in survey.unit[some], survey.unit[some].to_numpy():
        with pytest.raises(InputError, match="column name"):
            fitted(survey, subset=some, strata="stratum", groups=groups)


def test_named_replicates_follow_a_subset_that_reorders_the_rows(survey):
    named = {f"r{j}": column for j, column in enumerate(half_samples(survey, 0).T)}
    columns = {name: survey[name].to_numpy() for name in survey} | named
    design = {"replicates": list(named), "scale": 1 / 16}
    turned = fitted(columns, subset=np.arange(360)[::-1], **design)
    assert_allclose(turned.bse, fitted(columns, **design).bse)


def test_units_stay_whole_in_cross_validation(survey):
    with pytest.raises(InputError, match="the 30 rows, clusters"):
        compare_models(["y ~ x"], survey, folds=31, weights="w", cov_type="survey", cov_kwds=DESIGN)


def test_a_unit_taken_with_certainty_may_be_alone(survey):
    survey["unit"] = survey.unit * (survey.stratum != 7)
    with pytest.raises(InputError, match="stratum 7 has a single unit"):
        fitted(survey)
    assert fitted(survey, **DESIGN, fpc=np.where(survey.stratum == 7, 1, 0.01)).mean("a").se > 0


@pytest.mark.parametrize(
    ("design", "message"),
    [
        (lambda d: {"strata": d.stratum.where(d.x < 2)}, "stratum is missing"),
        (lambda d: {"strata": "stratum", "fpc": 10}, "fpc is 10, but 24 units"),
        (lambda d: {"strata": "stratum", "fpc": d.w + 30}, "varies within the stratum 0"),
        (lambda d: {"strata": "stratum", "fpc": 1}, "every unit was drawn"),
        (lambda d: {"stratum": "stratum"}, "any of 'strata'"),
        (lambda d: {"replicates": half_samples(d, 0)}, "4 / R for successive"),
        (lambda d: {"replicates": "w", "scale": 1}, "two or more columns"),
        (lambda d: {"replicates": half_samples(d.assign(w=1), 0.5), "scale": 1}, "not as factors"),
        (
            lambda d: {"replicates": half_samples(d, np.nan), "scale": 1},
            "Replicate 1 has no weight",
        ),
        (lambda d: {"replicates": ["w", "w"], "scale": 1}, "show no variance"),
    ],
)
def test_a_faulty_design_is_named(survey, design, message):
    with pytest.raises(InputError, match=message):
        fitted(survey, **design(survey))


def test_what_cannot_honour_a_design_is_refused(survey):
    res = fitted(survey, strata="stratum")
    for call in (
        lambda: res.test_homogeneity("permutation"),
        lambda: res.test_fit("ks"),
        lambda: res.lr_test(np.eye(2)),
        lambda: res.bootstrap(lambda each: each.llr),
        lambda: fitted(survey, "y ~ (1 | stratum)"),
    ):
        with pytest.raises(InputError, match="survey"):
            call()
    with pytest.raises(InputError, match="different rates"):
        fit(
            survey,
            cov_type="survey",
            cov_kwds={"strata": "stratum", "fpc": 50 + 10 * survey.stratum},
        )
