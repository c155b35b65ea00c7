import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from semiproj import DensityRatio, InputError, bases
from semiproj.density.decay import fit_decay
from semiproj.likelihood.empirical import dual

NAMES = ["cosine", "fourier", "legendre", "hermite", "laguerre", "haar"]


@pytest.mark.parametrize("name", NAMES)
def test_coefficients_are_equation_five(res, data, name):
    raw, y = res.density("b", name, 9, nonnegative=False), np.linspace(3, 8, 11)
    assert_allclose(raw.coef, res.masses["b"] @ raw.basis(data.y, 9))
    assert_allclose(raw(y), raw.basis(y, 9) @ raw.coef)
    own = res.density("b", raw.basis, 9, pooling="none")
    assert_allclose(own.coef, raw.basis(data.y[data.group == "b"], 9).mean(0))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"method": "projection"},
        {"method": "kernel"},
        {"basis": "haar", "k": "threshold"},
        {"basis": "legendre", "k": "bosq"},
        {"k": 5},
    ]
    + [{"basis": name, "k": 12} for name in NAMES],
    ids=str,
)
def test_every_estimate_is_a_true_density(res, options):
    density, y = res.density("c", **options), np.linspace(-15, 80, 190_001)
    heights = density(y)
    assert (
        heights.min() == 0
        and not heights[(y < density.support[0]) | (y > density.support[1])].any()
    )
    assert_allclose(np.cumsum(heights)[::500] * (y[1] - y[0]), density.cdf(y[::500]), atol=1e-3)
    assert_allclose(density.cdf(density.ppf([0, 0.01, 0.5, 1])), [0, 0.01, 0.5, 1], atol=1e-9)
    assert stats.kstest(density.rvs(2000, rng=0), density.cdf).pvalue > 0.01
    assert density([[5, np.nan], [np.inf, 6]]).shape == (2, 2) and np.isnan(density(np.nan))
    point, joint = density.conf_int([5, 6, 7]), density.conf_int([5, 6, 7], simultaneous=True)
    assert (
        (joint.lower <= point.lower).all()
        and (point.lower <= point.density).all()
        and (point.upper < joint.upper).all()
    )


def test_mise_variance_is_the_dense_formula(res, data):
    curve = res.mise("b", "cosine", 8)
    pi, q, phi = (res.masses * res.sizes).to_numpy(), np.vander(data.y, 3), curve.basis(data.y, 8)
    spread = (pi[:, :, None] * (np.eye(3) - pi[:, None]))[:, :, 1:]
    hessian = np.einsum("ikj,ia,ib->kajb", spread[:, 1:], q, q).reshape(6, 6)
    d = np.einsum("ik,ia,ij->kaj", spread[:, 1], q, phi).reshape(6, 8) / 50
    variance = (
        pi[:, 1] ** 2 @ phi**2 / 2500
        + (d * np.linalg.solve(hessian, d)).sum(0)
        - (pi[:, 1] @ phi / 50) ** 2 / 50
    )
    assert_allclose(curve.table.variance, variance.cumsum(), atol=1e-10)
    own = phi[data.group == "b"]
    assert_allclose(curve.table.variance_classical, own.var(0, ddof=1).cumsum() / 50, atol=1e-10)
    assert res.density("b", "cosine", pooling="full").k == res.mise("b", "cosine").k


def test_mise_counts_the_tilts_bias_and_the_coefficients_beyond_the_table():
    group = np.repeat([0, 1], 2000)
    y = np.random.default_rng(0).normal(0, 1 + group)
    res, support = DensityRatio(y, group, tilt="linear").fit(), (-9, 9)
    curve, grid = res.mise(0, "cosine", 30, support=support), np.linspace(-9, 9, 2001)
    for k in (4, 20):
        estimate = res.density(0, "cosine", k, support=support, nonnegative=False)
        error = np.trapezoid((estimate(grid) - stats.norm.pdf(grid)) ** 2, grid)
        assert curve.table.mise[k] == pytest.approx(error, rel=0.2)
    assert curve.table.tilt_bias2[20] > 20 * curve.table.variance[20]
    assert curve.table.mise_classical[curve.k_classical] < curve.table.mise[curve.k] / 5
    assert_allclose(
        res.mise(0, "cosine", 4, support=support).table.bias2, curve.table.bias2[:4], rtol=1e-3
    )


def test_binning_large_data_changes_nothing_that_matters(monkeypatch):
    rng = np.random.default_rng(0)
    group = rng.integers(2, size=20_000)
    model = DensityRatio(rng.gamma(3 + group), group, tilt="gamma")

    def figures():
        res = model.fit()
        return [*res.mise(1, "cosine", 30).table.variance[1:], res.test_fit().statistic]

    binned = figures()
    monkeypatch.setattr(dual, "BINS", 10**6)
    assert_allclose(binned, figures(), rtol=5e-3)


def test_decay_is_recovered():
    j, variance = np.arange(1.0, 41), np.full(40, 1e-10)
    polynomial, geometric = fit_decay(j**-2, variance, 10_000), fit_decay(1.5**-j, variance, 10_000)
    assert (polynomial.kind, geometric.kind) == ("polynomial", "geometric")
    assert_allclose([polynomial.rho, polynomial.k_star, geometric.beta], [2, 10, 1.5], rtol=0.02)
    assert fit_decay(np.eye(40)[0], variance, 100).kind == "undetermined"
    close_call = fit_decay(1.5**-j, np.full(40, 1e-3), 1000)
    assert close_call.kind == "undetermined" and close_call.log_odds < 2


class Unscaled:
    support = (0.0, 12.0)

    def __call__(self, y, k):
        return np.cos(np.pi * np.outer(y / 12, range(k)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"basis": "spline"}, "'cosine'"),
        ({"basis": bases.Cosine}, "object such as"),
        ({"basis": Unscaled(), "k": 4}, "not orthonormal"),
        ({"basis": bases.Cosine(5, 6)}, "outside the basis's support"),
        ({"k": 0}, "whole number"),
        ({"k": 2.5}, "whole number"),
        ({"k": 10**7}, "whole number"),
        ({"k": "best"}, "'bosq'"),
        ({"support": (5, 20)}, "outside the support in .* rows, such as"),
        ({"support": (9, 1)}, "low < high"),
        ({"basis": "cosine", "support": (0, np.inf)}, "finite support"),
        ({"method": "kernel", "k": 5}, "leave them out"),
        ({"method": "kernel", "bandwidth": -1}, "positive number"),
        ({"pooling": "some"}, "'adaptive'"),
    ],
)
def test_bad_arguments(res, options, message):
    with pytest.raises(InputError, match=message):
        res.density("a", **options)
