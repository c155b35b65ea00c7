import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

from semiproj import ExtrapolationWarning, InputError
from tests.helpers import fit


def poisson_oracle(design, y):
    """The model is log-linear for the table of design rows by response values."""
    cells = pd.crosstab([design[c] for c in design], y).stack().rename("n").reset_index()
    margins = np.c_[
        pd.get_dummies(cells.groupby(list(design)).ngroup()),
        pd.get_dummies(cells.y, drop_first=True),
    ]
    slopes = cells[list(design)].to_numpy(float) * cells[["y"]].to_numpy()
    oracle = sm.GLM(cells.n, np.c_[slopes, margins].astype(float), sm.families.Poisson()).fit(
        tol=1e-12
    )
    return oracle.params[: design.shape[1]], oracle.bse[: design.shape[1]]


@pytest.mark.parametrize("last", ["count", "x"], ids=["trend", "covariate"])
def test_equals_a_log_linear_model(data, last):
    data["y"] = data.y.round()
    res = fit(data, f"y ~ C(sex) + {last}", tilt="linear")
    assert_allclose(
        [res.params, res.bse],
        poisson_oracle(pd.DataFrame({"m": data.sex == "m", "v": data[last]}), data.y),
        rtol=1e-6,
    )


def test_new_rows_get_the_models_distribution(data):
    res = fit(data, "y ~ C(sex) + center(x)", tilt="linear")
    new = pd.DataFrame({"sex": ["m", "f"], "x": [0.4, -2.0]}, [7, 9])
    sex, x = res.reference
    slope = res.params.iloc[0] * ((new.sex == "m") * 1 - (sex == "m")) + res.params.iloc[1] * (
        new.x - x
    )
    expected = [
        np.average(data.y, weights=res.masses[res.reference] * np.exp(b * data.y)) for b in slope
    ]
    assert_allclose(res.predict(new, pooling="full"), expected, rtol=1e-6)
    assert res.predict(new).index.tolist() == [7, 9]
    named = res.mean([{"sex": "m", "x": 0.4}, ("f", -2)], pooling="full")
    assert_allclose(named.value, expected, rtol=1e-6)
    assert_allclose(
        res.density({"sex": "m", "x": 0.4}).rvs(20_000, rng=0).mean(), expected[0], atol=0.06
    )
    assert_allclose((data.y - res.predict(pooling="full")) @ data.x, 0, atol=1e-6)  # the score


def test_far_extrapolation_is_refused(data):
    res = fit(data.assign(y=data.y + data.x), "y ~ x", tilt="linear")
    assert res.mean(1.0).value == pytest.approx(6.4, abs=0.4)
    with pytest.raises(InputError, match="too far beyond"):
        res.mean(20.0)
    with pytest.warns(ExtrapolationWarning, match="1 of 3 rows"):
        predicted = res.predict({"x": [1, 20, data.x.max() + 0.1]})
    assert predicted.isna().tolist() == [False, True, False]


def test_interaction_equals_one_way_layout_of_cells(data):
    cells, crossed = (
        fit(data.assign(group=data.group + data.sex)),
        fit(data, "y ~ C(group) * C(sex)"),
    )
    assert_allclose([crossed.llr, crossed.llr_pvalue], [cells.llr, cells.llr_pvalue])
    assert_allclose(
        crossed.density(("b", "m"), "cosine", 6).coef, cells.density("bm", "cosine", 6).coef
    )


def test_empty_cell(data):
    data = data[(data.group != "c") | (data.sex != "m")]
    additive, crossed = fit(data, "y ~ C(group) + C(sex)"), fit(data, "y ~ C(group) * C(sex)")
    assert 0 < additive.mean(("c", "m")).se < 1
    assert crossed.df_model == 8 and "Empty cells" in str(crossed.summary())
    with pytest.raises(InputError, match="no data"):
        crossed.density(("c", "m"))


def test_several_responses(data):
    data["group"] = data.group != "a"
    oracle = sm.Logit(data.group, sm.add_constant(data[["y", "z"]])).fit(disp=0)
    res = fit(data, "y + z ~ C(group)", tilt="linear")
    assert_allclose([res.params, res.bse], [oracle.params[1:], oracle.bse[1:]], rtol=1e-6)
    density = res.density(True, "cosine", 5, response="z")
    assert_allclose(density.coef, res.masses[True] @ density.basis(data.z, 5))
    assert res.roc(True, False).auc.value > res.roc(True, False, response="y").auc.value
    with pytest.raises(InputError, match="which response"):
        res.density(True)


@pytest.mark.parametrize("how", [{}, {"cov_type": "HC0"}, {"tilt": "bs(y, df=4)"}])
def test_frequency_weights_equal_repeated_rows(data, how):
    def figures(res):
        smooth = [
            res.density("b", method=method)(5.5)
            for method in ("projection", "log-series", "kernel")
        ]
        resampled = [
            res.test_homogeneity("permutation", n_resamples=30, rng=0).pvalue,
            res.test_fit("ks", n_resamples=30, rng=0).pvalue,
        ]
        boot = res.bootstrap(lambda r: r.llr, n_resamples=4, rng=0).se
        quantile = res.quantile("c", 0.3)
        tests = [
            res.llf,
            res.bic,
            res.llr_pvalue,
            res.test_fit().pvalue,
            *res.compare_samples().pvalue,
            *res.anova().pvalue,
        ]
        return [
            *res.params,
            *res.bse,
            *tests,
            quantile.value,
            quantile.se,
            *res.mise("b").table.mise[:5],
            *smooth,
            *resampled,
            *boot,
        ]

    repeated = data.loc[data.index.repeat(data["count"])]
    assert_allclose(
        figures(fit(data, freq_weights="count", **how)), figures(fit(repeated, **how)), rtol=1e-5
    )


def test_sampling_weights_match_a_weighted_logit_and_ignore_their_scale(data):
    data["group"] = data.group != "a"
    design = sm.add_constant(data.y).to_numpy()
    oracle = sm.GLM(data.group, design, sm.families.Binomial(), var_weights=data.w).fit(
        cov_type="HC0", tol=1e-12
    )
    res = fit(data, weights="w", tilt="linear")
    assert_allclose(res.params, oracle.params.iloc[1:])
    assert_allclose(res.bse, oracle.bse.iloc[1:], rtol=0.01)  # ours holds the sample sizes fixed
    assert_allclose(fit(data, weights=data.w * 1000, tilt="linear").bse, res.bse)
    assert res.cov_type == "HC0" and np.isnan(res.aic)
