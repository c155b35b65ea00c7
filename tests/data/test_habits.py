"""What users of pandas and R type out of habit gives the right answer, or names the cure."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from semiproj import InputError, over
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
