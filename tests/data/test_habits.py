"""What users of pandas and R type out of habit gives the right answer, or names the cure."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from semiproj import DensityRatio, InputError, over
from tests.helpers import fit


@pytest.fixture(scope="module")
def trial():
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"arm": rng.integers(2, size=200), "x": rng.normal(size=200)})
    return data.assign(y=rng.normal(data.x + data.arm), k=rng.choice([1, 2, np.nan], 200))


def test_series_in_a_dict_are_aligned(trial):
    shuffled = fit({"y": trial.y, "arm": trial.arm[::-1]}, "y ~ C(arm)")
    assert_allclose(shuffled.params, fit(trial, "y ~ C(arm)").params)
    with pytest.raises(InputError, match="indexes of 'y' and 'arm'"):
        fit({"y": trial.y, "arm": trial.arm.set_axis(trial.index + 1)}, "y ~ C(arm)")


@pytest.mark.parametrize("dtype", [float, "Int64", object, "category"])
def test_a_missing_value_is_not_unequal(trial, dtype):
    res = fit(trial.astype({"k": dtype}), "y ~ x")
    for query, mask in [("k != 1", trial.k == 2), ("k != 1 or k.isna()", trial.k != 1)]:
        assert res.mean(over(query)).value == res.mean(over(mask)).value


def test_workers_see_the_columns_that_the_formula_lacks(trial):
    res = fit(trial, "y ~ x")
    one, two = (
        res.bootstrap(lambda r: r.mean(over("arm == 1")), n_resamples=4, rng=0, n_jobs=jobs).se
        for jobs in (1, 2)
    )
    assert_allclose(one, two, equal_nan=False)


def test_a_column_is_new_rows(trial):
    res = fit(trial, "y ~ x")
    pd.testing.assert_series_equal(res.predict(trial.x[5:9]), res.predict(trial[5:9]))


@pytest.mark.parametrize(
    ("terms", "cure"),
    [("log(x + 9)", "np.log"), ("factor(arm)", r"C\(x\)"), ("(x + arm)^2", r"\(a \+ b\)\*\*2")],
)
def test_a_spelling_from_r_is_told_its_cure(trial, terms, cure):
    with pytest.raises(InputError, match=cure):
        fit(trial, f"y ~ {terms}")


def test_a_design_with_a_constant_predicts_on_itself(data):
    design = np.column_stack([np.ones(150), data.x])
    res = DensityRatio(data.y.to_numpy(), design).fit()
    assert_allclose(res.predict(design), res.predict())
    assert_allclose(res.predict([1, 0.5]), res.predict([[0.5]]))


@pytest.mark.parametrize("query", ["k not in ['a']", "k != 'a'", "~k.isin(['a'])", "not k == 'a'"])
@pytest.mark.parametrize("dtype", [object, pd.CategoricalDtype(list("abc"), ordered=True)])
def test_a_gap_is_outside_any_negation(data, query, dtype):
    res = fit(data.assign(k=data.group.where(data.z < 1).astype(dtype)), "y ~ x")
    known = (data.group != "a") & (data.z < 1)
    assert res.mean(over(query)).value == pytest.approx(data.y[known].mean())
    either = data.y[known | (data.x > 0)].mean()
    assert res.mean(over(f"({query}) or x > 0")).value == pytest.approx(either)


def test_a_factor_too_wide_for_the_tilt_is_refused_before_it_is_coded(monkeypatch):
    monkeypatch.delattr("semiproj.data.coder.FormulaCoder.design")
    with pytest.raises(InputError, match="2,998 or more"):
        fit({"y": np.arange(3000.0), "s": np.arange(3000) % 1500}, "y ~ C(s)")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda res, _: res.effects(["group"]), "one variable"),
        (lambda res, _: res.expect("a", 3), "must be a function"),
        (lambda res, _: res.bootstrap(3), "must be a function"),
        (lambda res, _: res.delta_method(3), "must be a function"),
        (lambda _, data: fit(data, "y ~ x + offset(z)"), "no offsets"),
        (lambda _, data: fit(data, "y ~ (x | school)"), "random slope"),
        (lambda _, data: fit(data, "Surv(y, count - 1) ~ x"), "Competing risks"),
    ],
)
def test_what_is_not_offered_is_refused_by_name(res, data, call, message):
    with pytest.raises(InputError, match=message):
        call(res, data)
