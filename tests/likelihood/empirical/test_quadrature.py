"""The Gauss rule against the exact dual likelihood, which has a constant for every row."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from semiproj import DensityRatio
from semiproj.likelihood.empirical import quadrature
from semiproj.likelihood.table.table import Table
from semiproj.tilts import exponential

N = 400
RESPONSES = {
    "normal": (lambda rng, x: rng.normal(x), "normal"),
    "strong effect": (lambda rng, x: rng.normal(4 * x), "linear"),
    "skewed": (lambda rng, x: rng.lognormal(x / 2, 1.2), "gamma"),
    "heavy tails": (lambda rng, x: x + rng.standard_cauchy(N), "normal"),
    "an outlier": (lambda rng, x: np.append(rng.normal(x[1:]), 1e4), "linear"),
    "a kink": (lambda rng, x: rng.normal(x), "y + np.maximum(y, 0.3)"),
    "a spline": (lambda rng, x: rng.normal(x), "bs(y, df=5)"),
    "zeros": (lambda rng, x: rng.gamma(2, np.exp(x / 3)) * (rng.random(N) < 0.7), "two-part"),
    "a distant origin": (lambda rng, x: 1e9 + rng.normal(x), "normal"),
}


@pytest.mark.parametrize(("draw", "tilt"), RESPONSES.values(), ids=RESPONSES)
def test_estimates_and_errors_are_the_exact_ones(draw, tilt, monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(N, 2))
    y = draw(rng, x[:, 0])
    point = np.quantile(y, 0.6)

    def figures(**how):
        res = DensityRatio(y, x, tilt=tilt).fit(**how)
        return res, [res.cdf(l, point, pooling="full") for l in [(0.5, 0.0), {"x1": 0.5}]]

    res, estimates = figures()
    robust = figures(cov_type="HC0")[0]
    assert res._fit.likelihood.panels
    monkeypatch.setattr(exponential, "DUAL_SAMPLES", N)
    exact, expected = figures()
    assert_allclose((res.params - exact.params) / exact.bse, 0, atol=1e-5)
    assert_allclose([*res.bse, res.llr], [*exact.bse, exact.llr], rtol=1e-5)
    assert_allclose(robust.bse, figures(cov_type="HC0")[0].bse, rtol=1e-4)
    assert_allclose([e.value for e in estimates], [e.value for e in expected], atol=1e-6)
    assert_allclose([e.se for e in estimates], [e.se for e in expected], rtol=2e-3)


def test_a_warm_start_reaches_the_same_maximum(monkeypatch):
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.exponential(size=10_000), np.arange(10_000) < 3])
    model = DensityRatio(rng.normal(x[:, 0]), x, tilt="linear")
    warm = model.fit()
    monkeypatch.setattr(quadrature, "PILOT_ROWS", 10**4)
    assert_allclose((warm.params - model.fit().params) / warm.bse, 0, atol=1e-5)


def test_a_precise_calibration_is_fitted():
    """For y = x + noise, the coefficient of x y is one over the noise's variance."""
    x, noise = np.random.default_rng(0).normal(size=(2, 5000))
    res = DensityRatio(x + noise / 30, x[:, None]).fit()
    assert res.converged and res.mle_retvals["iterations"] < 25
    assert res.params.iloc[0] == pytest.approx(900, rel=0.06)


def test_a_skewed_response_with_a_strong_covariate_takes_few_steps(monkeypatch):
    x, noise = np.random.default_rng(3000).normal(size=(2, 3000))
    evaluate, points = Table.evaluate, []
    monkeypatch.setattr(Table, "evaluate", lambda table, z: points.append(z) or evaluate(table, z))
    assert DensityRatio(np.exp(x + noise / 8), x[:, None]).fit().converged
    assert len(points) < 70  # Newton's steps alone take 92
