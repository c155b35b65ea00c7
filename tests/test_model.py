import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from statsmodels.tools.numdiff import approx_fprime

from semiproj import ConvergenceWarning, DensityRatio, InputError, compare_tilts, tilts
from tests.helpers import fit


def test_two_by_two_table_by_hand():
    """a has 0, 0, 0, 1 and b has 0, 1, 1: the slope is a log odds ratio, with Woolf's variance."""
    res = DensityRatio([0, 0, 0, 1, 0, 1, 1], list("aaaabbb")).fit()
    assert_allclose(res.theta.loc["b"], [np.log((1 / 3) / (3 / 4)), np.log(6)])
    assert_allclose(res.bse, np.sqrt(1 / 3 + 1 + 1 + 1 / 2), rtol=1e-6)
    assert_allclose(res.masses["a"], [3 / 16] * 3 + [1 / 12, 3 / 16, 1 / 12, 1 / 12])
    assert_allclose(
        res.llf, 3 * np.log(3 / 16) + np.log(1 / 12) + np.log(1 / 12) + 2 * np.log(2 / 9)
    )
    assert_allclose(res.cov_theta().iloc[0, 0], (1 / 4) / 3 + (2 / 3) / 1, rtol=1e-6)
    assert "two values" in str(res.summary())


@pytest.mark.parametrize(
    ("n", "m"), [(200, 3), (600, 12), (120_000, 5)], ids=["small", "many samples", "binned start"]
)
def test_slopes_equal_multinomial_logit(n, m):
    rng = np.random.default_rng(1)
    group = rng.integers(m, size=n)
    y = rng.normal(group / m, 1 + group / (2 * m))
    oracle = sm.MNLogit(group, np.vander(y, 3, increasing=True)).fit(disp=0)
    res = DensityRatio(y, group).fit()
    assert_allclose(res.params, oracle.params[1:].T.ravel(), rtol=1e-7, atol=1e-10)
    assert_allclose(res.bse, oracle.bse[1:].T.ravel(), rtol=1e-6)


def test_masses_meet_the_papers_constraints(res, data):
    p = res.masses["a"].to_numpy()
    w = np.exp(np.vander(data.y, 3, increasing=True) @ res.theta.to_numpy().T)
    assert_allclose([p.sum(), *(p @ w)], 1)
    assert_allclose(res.masses[["b", "c"]], p[:, None] * w)
    assert_allclose(p, 1 / (150 * (1 + (w - 1) @ res.multipliers.to_numpy())))  # Eq. (3)


@pytest.mark.parametrize("seed", range(5))
def test_invariance_to_order_reference_and_units(res, data, seed):
    rng = np.random.default_rng(seed)
    scale, shift = 10.0 ** rng.integers(-6, 7) * rng.choice([-1, 1]), rng.choice([0, 2000, 1e6])
    changed = data.assign(y=(data.y + shift) * scale).sample(frac=1, random_state=seed)
    coding = rng.choice(["Sum", "Helmert", "Poly", "Treatment('c')"])
    other = fit(changed, f"y ~ C(group, {coding})")
    assert_allclose(
        [other.llr, other.llr_pvalue, other.test_fit().pvalue],
        [res.llr, res.llr_pvalue, res.test_fit().pvalue],
        rtol=1e-5,
    )
    assert_allclose(other.wald_test_terms().statistic, res.wald_test_terms().statistic, rtol=1e-5)
    assert_allclose(other.masses.sort_index(), res.masses, rtol=1e-5)
    y = np.linspace(3, 8, 9)
    below = other.cdf("b", (y + shift) * scale).value
    assert_allclose(below if scale > 0 else 1 - below, res.cdf("b", y).value, atol=1e-4)
    assert_allclose(
        other.density("b", "hermite", 6)((y + shift) * scale) * abs(scale),
        res.density("b", "hermite", 6)(y),
        rtol=1e-4,
    )


TILTS = ["normal", tilts.Weight(lambda y, t: 1 + np.exp(t[0] * (y - 5)), [0.1])]


@pytest.mark.parametrize("tilt", TILTS)
def test_derivatives_are_those_of_loglike(data, tilt):
    res = fit(data, tilt=tilt)
    model, at = res.model, (res.params * 0.9).to_numpy()
    assert_allclose(
        model.score(at), approx_fprime(at, model.loglike, 1e-5, centered=True), rtol=1e-4
    )
    assert_allclose(
        model.hessian(at), approx_fprime(at, model.score, 1e-5, centered=True), rtol=1e-4
    )
    assert_allclose(model.loglike(res.params), res.llf)


@pytest.mark.parametrize("method", ["bfgs", "nm"])
def test_other_optimisers_agree(res, method):
    assert_allclose(res.model.fit(method=method).params, res.params, rtol=1e-6)


def test_unfinished_fit_says_so(res):
    with pytest.warns(ConvergenceWarning):
        short = res.model.fit(maxiter=1)
    assert short.bse.isna().all() and np.isnan(short.wald_test(np.eye(4)).pvalue)
    assert (
        not short.converged
        and np.isnan(short.llr_pvalue)
        and "did not converge" in str(short.summary())
    )


def test_named_formula_and_callable_tilts_agree(data):
    def shifted_log(y):
        return np.log(y)

    named = fit(data, tilt="gamma")
    for tilt in ("y + shifted_log(y)", lambda y: np.c_[y, np.log(y)], lambda y: [y, np.log(y)]):
        assert_allclose(fit(data, tilt=tilt).theta, named.theta, rtol=1e-7)
    assert_allclose(
        fit(data, tilt="lognormal").theta,
        fit(data, tilt="np.log(y) + I(np.log(y)**2)").theta,
        rtol=1e-7,
    )
    assert_allclose(
        fit(data.rename(columns={"y": "v"}), "v ~ C(group)", tilt="v + np.log(y)").params,
        named.params,
    )


def test_array_design_equals_formula(res, data):
    design = sm.add_constant(pd.get_dummies(data.group, drop_first=True, dtype=float))
    assert_allclose(DensityRatio(data.y, design).fit().params, res.params)


def test_firth_on_a_table_adds_half_to_each_cell():
    res = DensityRatio([0, 0, 0, 0, 0, 1, 1], list("aaaabbb")).fit(penalty="firth")
    assert_allclose(res.params, np.log(4.5 * 2.5 / (0.5 * 1.5)), rtol=1e-5)
    assert_allclose(res.masses.sum(), 1)
    low, high = res.conf_int(method="profile").iloc[0]
    assert low < res.params.iloc[0] < high < np.inf


@pytest.mark.parametrize(
    "options",
    [
        {"method": "simplex"},
        {"cov_type": "HC3"},
        {"cov_type": "cluster"},
        {"cov_kwds": {"groups": "school"}},
        {"penalty": "l2"},
    ],
)
def test_bad_options_are_refused(res, options):
    with pytest.raises(InputError):
        res.model.fit(**options)


def test_a_subclass_gets_its_constructor_called(data):
    class Labelled(DensityRatio):
        def __init__(self, endog, exog, study="", **options):
            super().__init__(endog, exog, **options)
            self.study = study

    res = Labelled.from_formula("y ~ C(group)", data, study="pilot").fit()
    assert_allclose(res.params, fit(data).params)
    assert res.bootstrap(lambda r: r.model.study == "pilot", n_resamples=2).replicates.all(
        axis=None
    )
    res.remove_data()
    assert isinstance(res.model, Labelled) and not hasattr(res, "masses")


def test_two_part_coefficient_of_zero_has_no_units(data):
    data["y"] *= data.index % np.where(data.group == "a", 2, 5) > 0
    dollars, thousands = (fit(data.assign(y=data.y / unit), tilt="two-part") for unit in (1, 1000))
    assert_allclose(dollars.params[::3], thousands.params[::3], rtol=1e-6)
    typical = np.exp(np.log(data.y[data.y > 0]).mean())
    zero, other = dollars.ratio("b", [0, typical], pooling="full").value
    assert dollars.params.iloc[0] == pytest.approx(np.log(zero / other))
    assert "two-part" in compare_tilts("y ~ C(group)", data).index
