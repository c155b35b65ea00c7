from itertools import combinations

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose

from semiproj import DensityRatio
from semiproj.inference.parameters.resampling import refit
from semiproj.tilts import Weight
from tests.helpers import fit, quietly


def test_permutations_approach_the_exact_test_and_count_separation():
    y, group = np.array([1, 2, 4, 7, 3, 8, 9, 11.0]), np.repeat([0, 1], 4)
    res = DensityRatio(y, group, tilt="linear").fit()
    every = [
        quietly(DensityRatio(y, np.isin(range(8), chosen), tilt="linear")).llr
        for chosen in combinations(range(8), 4)
    ]
    test = res.test_homogeneity("permutation", n_resamples=3000, rng=0)
    assert test.pvalue == pytest.approx(np.mean(np.array(every) >= res.llr - 1e-9), abs=0.02)
    assert test.n_separated / 3000 == pytest.approx(2 / 70, abs=0.01) and test.n_failed == 0


def test_stacked_refits_equal_single_ones(res, data):
    likelihood, rows = res._fit.likelihood, res._fit.rows
    sample = np.random.default_rng(0).permuted(np.tile(rows.sample, (20, 1)), axis=1)
    stacked = refit(likelihood, rows, sample, likelihood.start())
    assert_allclose(
        [2 * found.value for found in stacked],
        [DensityRatio(data.y, s).fit().llr for s in sample],
        atol=1e-6,
    )


def test_result_does_not_depend_on_the_workers(data):
    from distributed import Client

    res = fit(data, tilt="y + np.log(y)")

    def run(n_jobs):
        boot = res.bootstrap(
            lambda r: r.ratio({"group": "b"}, 5.0), n_resamples=60, rng=1, n_jobs=n_jobs
        )
        return [*boot.se, res.test_fit("l2", n_resamples=300, rng=1, n_jobs=n_jobs).pvalue]

    alone = run(1)
    assert_allclose(run(2), alone)
    for backend in ("threading", "multiprocessing"):
        with joblib.parallel_config(backend):
            assert res.test_fit("l2", n_resamples=300, rng=1, n_jobs=2).pvalue == alone[-1]
    with (
        Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None),
        joblib.parallel_config("dask"),
    ):
        assert_allclose(run(2), alone)


@pytest.mark.parametrize(
    "how", [{}, {"weights": "w"}, {"cov_type": "cluster", "cov_kwds": {"groups": "school"}}]
)
def test_bootstrap_errors_match_the_analytic_ones(data, how):
    res = fit(data, **how)
    assert_allclose(
        res.bootstrap(lambda r: r.mean(), n_resamples=400, rng=0).se, res.mean().se, rtol=0.15
    )


def test_replicates_without_an_estimate_widen_the_interval():
    boot = (
        DensityRatio([1, 2, 3, 5, 4, 6, 7, 8], [0] * 4 + [1] * 4, tilt="linear")
        .fit()
        .bootstrap(lambda r: r.params, n_resamples=50, rng=0)
    )
    assert boot.n_separated == boot.summary_frame().missing.iloc[0] > 10
    assert boot.conf_int().upper.iloc[0] == np.inf


@pytest.mark.parametrize(
    "model", [{"formula": "y ~ C(group) + x"}, {"tilt": Weight(lambda y, t: y ** t[0], [0.0])}]
)
def test_general_models_resample(data, model):
    res = fit(data, **model)
    assert res.test_homogeneity("permutation", n_resamples=19, rng=0).pvalue == 0.05
    assert_allclose(res.bootstrap(lambda r: r.params, n_resamples=40, rng=0).se, res.bse, rtol=0.6)
