"""The figures that stand side by side in the output belong together."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from semiproj import DensityRatio
from tests.helpers import fit, quietly


@pytest.fixture(scope="module")
def fanning():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"arm": np.arange(300) % 2, "x": rng.normal(size=300)})
    return data.assign(y=data.x + 0.5 * data.arm + np.abs(data.x) * rng.normal(size=300))


def test_a_printed_statistic_gives_its_pvalue(fanning):
    res = fit(fanning, "y ~ C(arm) + x")
    assert res.anova().correction.max() > 1.2
    for row in res.summary().tables[1].data[-2:]:
        statistic, df, pvalue = map(float, row[1:])
        assert stats.chi2.logsf(statistic, df) == pytest.approx(np.log(pvalue), rel=0.03)


def test_the_delta_method_has_the_errors_of_the_tests(fanning):
    res = fit(fanning, "y ~ C(arm) + x")
    errors = res.params / res.tvalues
    assert (errors > 1.1 * res.bse).any()
    assert_allclose(res.delta_method(lambda b: b).se, errors, rtol=1e-4)


def test_a_separated_sample_spoils_no_joint_test():
    rng, group = np.random.default_rng(0), np.arange(120) % 4
    data = pd.DataFrame({"y": rng.normal(0.3 * group + 30 * (group == 1)), "g": group})
    tests = (
        quietly(DensityRatio.from_formula("y ~ C(g)", rows)).wald_test(
            "C(g)[T.3]:y = 0, C(g)[T.3]:I(y ** 2) = 0", scalar=True
        )
        for rows in (data, data[data.g != 1])
    )
    assert_allclose(*(test.statistic for test in tests), rtol=1e-4)


def test_a_covariates_effect_is_that_of_its_quartiles(fanning):
    data = fanning.assign(n=1 + 3 * (fanning.x > 0))
    res = DensityRatio.from_formula("y ~ arm + x", data, freq_weights="n").fit()
    quartiles = np.quantile(data.x.repeat(data.n), [0.25, 0.75], method="inverted_cdf")
    pd.testing.assert_frame_equal(res.effects("x"), res.effects("x", quartiles))
    assert res.effects("arm").index[0] == (1, "mean difference")
