import numpy as np
import pytest
from numpy.testing import assert_allclose

from semiproj import DensityRatio, InputError, SeparationWarning
from tests.generated import awkward, separated
from tests.helpers import fit, quietly

TIED_OUTLIERS_AND_LONE_ROWS = [622, 872, 2275, 4379, 4456, 4566, 5298]


@pytest.mark.parametrize(
    "seeds", [range(300), range(300, 600), TIED_OUTLIERS_AND_LONE_ROWS], ids=str
)
def test_generated_data_end_in_a_zero_score_or_confirmed_separation(seeds):
    for seed in seeds:
        y, group, tilt = awkward(seed)
        try:
            res = quietly(DensityRatio(y, group, tilt=tilt))
        except InputError:
            continue
        degree = res.df_model // group.max()
        assert res.converged and res.separated == separated(y, group, degree), seed
        masses = res.masses.to_numpy()
        for h in np.vander(
            y - np.median(y), degree + 1
        ).T:  # the score is the gap between own and fitted moments
            gap = h @ masses - np.bincount(group, h) / np.bincount(group)
            assert (np.abs(gap) <= 1e-5 * (np.abs(h) @ masses + 1e-6 * np.abs(h).mean())).all(), (
                seed
            )


@pytest.mark.parametrize(("distance", "size"), [(20, 20), (10_000, 20), (1000, 400), (0, 1)])
def test_what_exists_is_the_fit_without_the_separated_sample(distance, size):
    rng, group = np.random.default_rng(0), np.repeat([0, 1, 2], [150, 150, size])
    y = rng.normal(np.array([0, 0.5, distance])[group])
    rest = DensityRatio(y[group < 2], group[group < 2]).fit()
    with pytest.warns(SeparationWarning, match=r"0, 1 \| 2.*firth"):
        res = DensityRatio(y, group).fit()
    assert_allclose([res.params[:2], res.bse[:2]], [rest.params, rest.bse], rtol=1e-5)
    assert_allclose(res.llf, rest.llf - size * np.log(size), atol=1e-6)
    assert_allclose(
        [res.cdf(1, 0.2, pooling="full").se, res.mean(2, pooling="full").value],
        [rest.cdf(1, 0.2, pooling="full").se, y[group == 2].mean()],
        rtol=1e-4,
    )
    assert (
        res.params[2:].isna().all()
        and res.theta.loc[2].isna().all()
        and np.isnan(res.ratio(2, 0.0).value)
    )
    assert np.isnan(res.wald_test(np.eye(4)).pvalue)
    assert_allclose(
        res.wald_test(np.eye(4)[:2]).statistic, rest.wald_test(np.eye(2)).statistic, rtol=1e-5
    )
    assert res.lr_test(np.eye(4)).statistic == pytest.approx(res.llr)
    assert np.isfinite(res.model.fit(penalty="firth").bse).all()


@pytest.mark.parametrize(("distance", "size"), [(0, 1), (1000, 10)])
def test_one_separated_sample_among_many(distance, size):
    group = np.append(np.repeat(range(70), 25), [70] * size)
    y = np.random.default_rng(1).normal(np.where(group < 70, group / 70, distance))
    res, rest = quietly(DensityRatio(y, group)), DensityRatio(y[:-size], group[:-size]).fit()
    assert res.converged and res.params.isna().sum() == 2
    assert_allclose(
        [*res.bse[:-2], res.llf], [*rest.bse, rest.llf - size * np.log(size)], rtol=1e-4
    )


def test_separation_with_a_covariate(data):
    data["y"] += 30 * (data.sex == "m")
    with pytest.warns(SeparationWarning):
        res = fit(data, "y ~ C(sex) + x", tilt="linear")
    assert res.converged and res.params.isna().tolist() == [True, False]


@pytest.mark.parametrize("sample", range(3))
def test_how_far_an_outlier_lies_stops_mattering(data, sample):
    row = data.index[data.group == "abc"[sample]][0]
    near, far = (
        fit(data.assign(y=data.y.where(data.index != row, value))) for value in (1e6, 1e10)
    )
    assert_allclose(near.llr, far.llr, atol=1e-3)


@pytest.mark.parametrize("start", [0, 60])
def test_default_estimates_keep_each_samples_mean_on_generated_data(start):
    for seed in range(start, start + 60):
        y, group, tilt = awkward(seed)
        try:
            res = quietly(DensityRatio(y, group, tilt=tilt))
        except InputError:
            continue
        centred = y - np.median(y)
        fitted = res.expect(None, lambda t, y=y: t - np.median(y)).value
        scale = np.bincount(group, np.abs(centred)) / np.bincount(group) + np.median(
            np.abs(centred)
        )
        own = np.bincount(group, centred) / np.bincount(group)
        assert (np.abs(fitted - own) <= 1e-3 * scale + 1e-9 * np.ptp(y)).all(), seed


def test_tests_beside_a_separated_sample_ignore_row_order_and_units(data):
    data["y"] += 30 * (data.group == "c")
    hypothesis = "C(group)[T.b]:y = 0"
    expected = fit(data[data.group != "c"]).score_test(hypothesis).statistic
    factors = []
    for seed, unit in enumerate([1, 10, 100]):
        changed = data.assign(y=data.y * unit).sample(frac=1, random_state=seed)
        res = quietly(DensityRatio.from_formula("y ~ C(group)", changed))
        assert res.score_test(hypothesis).statistic == pytest.approx(expected, rel=1e-3)
        both = quietly(DensityRatio.from_formula("y ~ C(group) + C(sex)", changed))
        factors.append(both.anova().correction["C(sex)"])
    assert_allclose(factors, factors[0], rtol=1e-4)


def test_distributions_do_not_inherit_firths_penalty(data):
    data["y"] += 10 * (data.group == "c")
    res = fit(data, penalty="firth")
    assert res.quantile("a", 0.99).value <= data.y[data.group != "c"].max()
    assert res.masses["a"][data.group == "c"].sum() < 1e-8
