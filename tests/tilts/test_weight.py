import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

from semiproj import DensityRatio, InputError
from semiproj.tilts import Weight
from tests.helpers import fit


def shift(y, theta):
    return np.exp(theta[0] * (y - 5) - theta[0] ** 2 / 2)


def test_multipliers_against_brute_force(data):
    data = data[data.group != "b"]

    def solved(theta):
        u = shift(data.y.to_numpy(), [theta]) - 1
        lam = optimize.brentq(
            lambda v: (u / (1 + v * u)).sum(), 1e-9 - 1 / u.max(), -1e-9 - 1 / u.min()
        )
        return np.log1p(u)[data.group == "c"].sum() - np.log1p(lam * u).sum() - 100 * np.log(
            100
        ), lam

    best = optimize.minimize_scalar(
        lambda t: -solved(t)[0], bounds=(0.3, 1.6), options={"xatol": 1e-9}
    )
    res = fit(data, tilt=Weight(shift, [0.5], normalize=False))
    assert_allclose(
        [*res.params, res.llf, *res.multipliers], [best.x, -best.fun, solved(best.x)[1]], atol=1e-6
    )
    assert np.isnan(res.llr_pvalue) and "not a regular" in " ".join(str(res.summary()).split())


def test_one_start_for_all_samples_is_no_trap(data):
    shared, apart = (
        fit(data, tilt=Weight(shift, start, normalize=False))
        for start in ([0.5], {"b": [0.4], "c": [1]})
    )
    assert_allclose(shared.params, apart.params, rtol=1e-6)
    assert (
        np.isnan(shared.lr_test([1, -1]).pvalue) and shared.lr_test(([1, 0], [0.1])).pvalue < 0.05
    )


def test_exponential_weight_equals_the_built_in_tilt(data):
    built_in = fit(data, tilt="linear")
    free = fit(data, tilt=Weight(lambda y, t: np.exp(t[0] * y), [0.0]))
    literal = fit(
        data, tilt=Weight(lambda y, t: np.exp(t[0] + t[1] * y), [-2.5, 0.5], normalize=False)
    )
    for res in (free, literal):
        assert_allclose(res.theta, built_in.theta, rtol=1e-5)
        assert_allclose(res.cov_theta(), built_in.cov_theta(), rtol=1e-3)
        variances = (each.mise("b", "cosine", 8).table.variance for each in (res, built_in))
        assert_allclose(*variances, rtol=1e-3, atol=1e-9)
        for pooling, tolerance in ("full", 1e-3), ("adaptive", 0.15):
            limits = (
                each.ratio("c", [4, 6], pooling=pooling).conf_int() for each in (res, built_in)
            )
            assert_allclose(*limits, rtol=tolerance)
        assert_allclose(res.test_fit().statistic, built_in.test_fit().statistic, rtol=1e-3)
        assert_allclose(
            res.predict({"group": ["c", "a"]}), built_in.predict({"group": ["c", "a"]}), rtol=1e-6
        )
    assert_allclose(free.llr_pvalue, built_in.test_homogeneity("chi2").pvalue, rtol=1e-5)
    assert_allclose(
        free.compare_samples().statistic.iloc[0], built_in.lr_test([1, 0]).statistic, rtol=1e-5
    )


def test_length_bias_is_vardis_estimator():
    rng = np.random.default_rng(0)
    y, group = np.r_[rng.gamma(2, size=30), rng.gamma(3, size=50)], np.repeat([0, 1], [30, 50])
    mean = optimize.brentq(lambda mu: (1 / (30 + 50 * y / mu)).sum() - 1, 0.1, 10)
    res = DensityRatio(y, group, tilt=Weight(lambda y: y)).fit()
    assert_allclose(res.masses[0], 1 / (30 + 50 * y / mean))
    assert res.df_model == 0 and np.isnan(res.llr_pvalue) and "alpha" in str(res.summary())
    assert res.cdf(0, 1.0).value == pytest.approx(res.masses[0] @ (y <= 1))  # it stays as given
    assert res.density(0)(1.0) == pytest.approx(np.exp(-1), abs=0.1)


def test_one_weight_per_sample_with_derivatives(data):
    w = {"b": lambda y: y, "c": lambda y, t: y ** t[0]}
    numeric = fit(data, tilt=Weight(w, {"c": [1.0]}))
    derivatives = {
        "gradient": lambda y, t: y ** t[0] * np.log(y),
        "hessian": lambda y, t: y ** t[0] * np.log(y) ** 2,
    }
    exact = fit(data, tilt=Weight(w, {"c": [1.0]}, **derivatives))
    assert_allclose([exact.params, exact.bse], [numeric.params, numeric.bse], rtol=1e-5)
    assert exact.params.index.tolist() == ["C(group)[T.c]:theta0"]


def test_no_chi_square_where_homogeneity_is_irregular(data):
    """At theta_0 = 0 the second parameter has no effect."""
    res = fit(
        data[data.group != "b"],
        tilt=Weight(lambda y, t: np.exp(t[0] * np.tanh(y - t[1])), [1.0, 5.5]),
    )
    assert res.converged and np.isnan(res.llr_pvalue)


@pytest.mark.parametrize(
    ("weight", "message"),
    [
        (Weight(lambda y, t: t[0] * (y - 5), [1.0]), "not positive"),
        (Weight(lambda y, t: np.exp(t[0] + t[1] * y), [0, 0]), "does not identify"),
        (Weight(lambda y, t: np.exp((t[0] + t[1]) * y), [0, 0]), "does not identify"),
        (Weight(lambda y, t: np.exp(t[0] * y), [1.0], normalize=False), "constraint set is empty"),
        (Weight(shift, [0.1], gradient=lambda y, t: y), "does not match"),
        (Weight(shift), "the 0 parameters in start"),
        (Weight({"a": shift, "b": shift}, [0.1]), "needs the keys"),
    ],
)
def test_bad_weights_are_named(data, weight, message):
    with pytest.raises(InputError, match=message):
        fit(data, tilt=weight)


def test_distant_origin_does_not_spoil_the_errors(data):
    res = fit(
        data.assign(y=data.y + 2000),
        tilt=Weight(lambda y, t: np.exp(t[0] + t[1] * y), [0, 0], normalize=False),
    )
    assert_allclose(res.bse[1::2], fit(data, tilt="linear").bse, rtol=1e-3)


def test_term_tests_are_of_no_effect_wherever_theta_puts_it(data):
    plain, moved = (
        fit(data, tilt=Weight(lambda y, t, c=c: y ** (t[0] - c), [2.0])) for c in (0, 1)
    )
    assert_allclose(moved.wald_test_terms().statistic, plain.wald_test_terms().statistic, rtol=1e-5)


def test_intervals_are_from_the_profile_by_default(data):
    res = fit(data, tilt=Weight(lambda y, t: 1 + np.exp(t[0] * (y - 5)), [0.1]))
    assert_allclose(res.conf_int(), res.conf_int(method="profile"))
    assert not np.allclose(res.conf_int(), res.conf_int(method="wald"), rtol=0.01)
