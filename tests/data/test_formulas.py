import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

from semiproj import DensityRatio, InputError
from tests.helpers import fit

FACTORS = [
    "C(g)",
    "g",
    "C(g, Sum)",
    "C(g, Treatment('b'))",
    "C(g.fillna('unknown'))",
    "C(k // 2)",
    "C(k * 2 + 1)",
    "pd.cut(u, [0.5, 1.5, 2.5])",
    "I(k > 1)",
]
COVARIATES = [
    "x",
    "center(v)",
    "standardize(v)",
    "bs(v, df=4)",
    "np.log(u)",
    "I(x ** 2)",
    "x.shift()",
    "x.fillna(0)",
    "I(v - outside)",
    "I(v - v.min())",
    "table[k]",
]


def generated_frame(rng):
    n = 120
    frame = pd.DataFrame(
        {
            "y": rng.normal(size=n),
            "g": rng.choice(list("abc"), n),
            "k": rng.integers(4, size=n),
            "u": rng.uniform(0.2, 3, n),
            "v": rng.normal(size=n),
            "x": rng.normal(size=n),
        },
        rng.permutation(n) * 3,
    )
    for name in ("y", "g", "x"):
        frame[name] = frame[name].mask(rng.random(n) < rng.choice([0, 0.1]))
    return frame


@pytest.mark.parametrize("seed", range(80))
def test_design_and_rows_are_those_of_statsmodels(seed):
    rng = np.random.default_rng(seed)
    frame = generated_frame(rng)
    outside = pd.Series(rng.normal(size=len(frame)), np.sort(frame.index))  # noqa: F841
    table = np.array([0.0, 1.0, 4.0, 9.5])  # noqa: F841
    factor, covariate = rng.choice(FACTORS), rng.choice(COVARIATES)
    forms = ["{f}", "{c}", "{f} + {c}", "{c} + {f}", "{f} * {c}"]
    forms = forms[:2] if "k" in covariate and "k" in factor else forms
    formula = "y ~ " + rng.choice(forms).format(f=factor, c=covariate)
    subset = None
    if "outside" in covariate:
        frame = frame.sort_index()  # patsy insists on one index
    elif rng.random() < 0.4:
        subset = rng.choice(frame.index, 150) if rng.random() < 0.5 else frame.v > -1
    theirs = smf.ols(formula, frame, subset=subset)
    ours = DensityRatio.from_formula(formula, frame, subset=subset, tilt="linear")
    assert_allclose(ours.endog, theirs.endog)
    assert_allclose(ours.exog, theirs.exog[:, 1:], atol=1e-12)
    assert ours._tilt.data.index.equals(theirs.data.row_labels)


def test_outside_series_align_by_index(data):
    rows = data.sort_values("y")
    shuffled = rows.z
    expected = fit(data, "y ~ I(x - z)").params
    assert_allclose(DensityRatio.from_formula("y ~ I(x - rows.z)", data).fit().params, expected)
    assert_allclose(DensityRatio.from_formula("y ~ I(x - shuffled)", data).fit().params, expected)
    assert len(shuffled) == len(data)


def test_a_comparison_with_a_gap_is_a_gap_and_transforms_skip_gaps(data):
    data.loc[:9, "x"] = np.nan
    for term in ("I(x > 0)", "center(x)", "bs(x, df=4)"):
        assert_allclose(fit(data, f"y ~ {term}").params, fit(data[10:], f"y ~ {term}").params)


@pytest.mark.parametrize("term", ["np.log(x)", "I(x ** 0.5)"])
def test_an_undefined_value_is_no_gap(data, term):
    with pytest.raises(InputError, match="undefined"):
        fit(data, f"y ~ {term}")


def test_integers_stay_labels_and_do_not_overflow(data):
    assert fit(data, "y ~ C(count * 10)").params.index[0] == "C(count * 10)[T.20]:y"
    large = fit(data.assign(count=data["count"] * 10**10), "y ~ I(count ** 2)")
    assert large.llr == pytest.approx(fit(data, "y ~ I(count ** 2)").llr)


@pytest.mark.parametrize("term", ["I(count - count.min())", "I(count / count.max())"])
def test_a_columns_statistic_is_the_datas_at_new_rows(data, term):
    new = {"count": [2, 3]}
    assert_allclose(
        fit(data, f"y ~ {term}").predict(new), fit(data, "y ~ count").predict(new), 1e-6
    )


@pytest.mark.parametrize("term", ["I(x > x.median())", "x.rank()", "x.shift()", "pd.qcut(x, 3)"])
def test_a_term_that_new_rows_would_change_is_refused(data, term):
    with pytest.raises(InputError, match="all the rows at once"):
        fit(data, f"y ~ {term}").predict({"x": np.linspace(1, 1.5, 9)})


def test_predict_keeps_incomplete_rows_and_the_model_takes_a_design(data):
    data.loc[[4, 9], "sex"] = None
    res = fit(data, "y ~ C(sex) + I(x + 1)")
    assert res.predict(data).isna().equals(data.sex.isna())
    assert_allclose(res.model.predict(res.params, res.model.exog), res.predict(pooling="full"))


def test_sequential_tests_follow_the_order_typed(data):
    small, large = fit(data, "y ~ z"), fit(data, "y ~ z + C(group)")
    assert_allclose(large.anova(typ=1).statistic, [small.llr, large.llr - small.llr], rtol=1e-6)
    assert large.anova().columns.name == "type 2"


@pytest.mark.parametrize("term", ["bs(x, df=4)", "center(x)", "standardize(x)"])
def test_counts_equal_repeated_rows_under_stateful_transforms(data, term):
    rows = data.loc[data.index.repeat(data["count"])]
    counted = fit(data, f"y ~ {term}", tilt="linear", freq_weights="count")
    repeated = fit(rows, f"y ~ {term}", tilt="linear")
    assert_allclose(counted.params, repeated.params, rtol=1e-6)
    assert_allclose(counted.model.exog, repeated.model.exog[~rows.index.duplicated()], atol=1e-12)


def spoiled(data, column, value):
    return data.assign(**{column: data[column].astype(object).mask(data.index == 7, value)})


REFUSED = {
    "a dot for missing": (
        lambda d: spoiled(d.astype({"count": str}), "count", "."),
        "count",
        r"'\.'",
    ),
    "decimal commas": (lambda d: d.assign(x=d["count"].astype(str) + ",5"), "x", "'x'.*,5'"),
    "below a limit": (lambda d: spoiled(d, "x", "<0.5"), "np.exp(x)", "'x'.*'<0.5'"),
    "concatenation": (lambda d: d.astype({"count": str}), "I(count + count)", "'count'.*as text"),
    "one cell as text": (lambda d: spoiled(d, "count", "2"), "C(count)", "2, '2'"),
    "white space": (lambda d: spoiled(d, "group", "a "), "C(group)", "'a', 'a '"),
    "a bare date": (
        lambda d: d.assign(day=pd.to_datetime(d["count"], unit="D")),
        "day",
        r"C\(day\)",
    ),
    "a position": (lambda d: d.assign(arm=d["count"] + 1), "C(arm, Treatment(1))", "level 1"),
}


@pytest.mark.parametrize(("change", "term", "message"), REFUSED.values(), ids=REFUSED)
def test_columns_as_people_save_them_name_the_cause(data, change, term, message):
    with pytest.raises(InputError, match=message):
        fit(change(data), f"y ~ {term}")


def test_cluster_ids_that_differ_in_white_space_are_refused(data):
    data = spoiled(data.assign(school="s" + data.school.astype(str)), "school", " s3")
    with pytest.raises(InputError, match="white space"):
        fit(data, cov_type="cluster", cov_kwds={"groups": "school"})


def test_labels_that_differ_in_case_stay_apart(data):
    with pytest.warns(UserWarning, match="only in case"):
        assert fit(data.replace({"a": "AA", "b": "Aa", "c": "aa"})).samples == ["AA", "Aa", "aa"]


def test_differences_of_rounded_values_tie(data):
    data = data.assign(post=(data.x + data.z / 5).round(1), pre=data.x.round(1))
    clean = fit(data.assign(y=(data.post - data.pre).round(1))).cdf("a", 0.1).value
    assert fit(data, "I(post - pre) ~ C(group)").cdf("a", 0.1).value == clean
    assert fit(data.assign(y=data.post - data.pre)).cdf("a", 0.1).value == clean


def test_ordered_categories_are_scored_and_shown_by_their_labels(data):
    words = pd.cut(data.y, [-9, 4.5, 5.5, 6.5, 99], labels=["poor", "fair", "good", "best"])
    res, scored = fit(data.assign(y=words)), fit(data.assign(y=words.cat.codes + 1))
    assert_allclose(res.params, scored.params)
    assert res.cdf("a", "fair").value == scored.cdf("a", 2).value
    assert "good" in repr(res.quantile("c", 0.5))
    assert res.plot_densities().get_xticklabels()[0].get_text() == "poor"


def test_the_reference_beside_a_covariate_is_the_level_asked_for(data):
    res = fit(data, "y ~ C(group, Treatment('b')) + x")
    assert res.reference[0] == "b"
    assert res.ratio(res.reference, 5.0).value == pytest.approx(1)
