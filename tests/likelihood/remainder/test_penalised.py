"""The penalised model, against naive implementations and under changes that must not matter."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

from semiproj import DensityRatio
from semiproj.likelihood.remainder import assembly, screening
from semiproj.likelihood.table.moments import Cells, moments
from semiproj.likelihood.table.penalty import Prior, select
from semiproj.likelihood.table.surrogate import Surrogate, misjudged
from semiproj.likelihood.table.table import Table
from semiproj.likelihood.table.terms import Columns, Term, Terms
from tests.helpers import fit


def curved(n=600, seed=0):
    """The response bends in x, and its spread differs by group."""
    rng = np.random.default_rng(seed)
    x, group = rng.uniform(-2, 2, n), rng.integers(3, size=n)
    y = np.exp(0.5 * x**2 + (0.3 + 0.1 * group) * rng.normal(size=n))
    return pd.DataFrame({"y": y, "x": x, "z": rng.normal(size=n), "group": group})


def test_one_way_is_a_ridge_multinomial_logit(res, data):
    """The same penalised likelihood in its dual form, maximised by a general optimiser."""
    y, group = data.y.to_numpy(), pd.factorize(data.group)[0]
    j = np.arange(1, 9)
    waves = np.cos(np.pi * np.outer((stats.rankdata(y) - 0.5) / 150, j)) / j
    terms = np.c_[np.vander(y - 5.5, 3), (waves - waves.mean(0)) / np.sqrt(waves.var(0).sum())]
    variance = res._poolings.adaptive.remainder.solution.variances[0]

    def log_pi(theta):
        return special.log_softmax(terms @ np.c_[np.zeros(11), theta.reshape(11, 2)], axis=1)

    def deviance(theta):
        gamma = np.c_[np.zeros(8), theta.reshape(11, 2)[3:]]
        penalty = ((gamma - gamma.mean(1, keepdims=True)) ** 2).sum() / variance / 2
        return penalty - log_pi(theta)[np.arange(150), group].sum()

    best = optimize.minimize(deviance, np.zeros(22), jac="3-point", tol=1e-9)
    masses = np.exp(log_pi(best.x))[:, 1] / 50
    predicted = res.cdf(pd.DataFrame({"group": ["b"]}), [4, 5, 6])
    assert_allclose(predicted.value, masses @ (y[:, None] <= [4, 5, 6]), rtol=1e-4)


def test_the_moments_are_the_derivatives_of_the_log_normalisers():
    rng = np.random.default_rng(0)
    shared = [Term(np.arange(2), np.arange(3)), Term(np.array([2]), np.array([1, 3]))]
    terms = Terms(rng.normal(size=(4, 6)), shared, 6, np.array([[0, 1], [2, 3], [0, 3]]))
    x = Columns.of(rng.normal(size=(3, 12)), np.repeat([0, 1, 2], 4))
    cells = Cells(x, rng.uniform(1, 2, 12))
    z = 0.3 * rng.normal(size=len(terms))
    value = special.logsumexp(terms.log_weights(z, x), axis=0) @ cells.weights
    found = moments(terms, z, cells)
    assert found.value == pytest.approx(value)
    slope = optimize.approx_fprime(z, lambda z: float(moments(terms, z, cells).value))
    assert_allclose(found.gradient, slope, atol=1e-5)
    hessian = optimize.approx_fprime(z, lambda z: moments(terms, z, cells).gradient)
    assert_allclose(found.shared, hessian[:14, :14], atol=1e-5)
    assert_allclose(found.cross.reshape(6, 14), hessian[14:, :14], atol=1e-5)
    assert_allclose(found.own[2], hessian[18:, 18:], atol=1e-5)


def test_the_selector_finds_a_known_variance():
    """Each of 300 levels has log-odds drawn from N(0, 0.5)."""
    rng = np.random.default_rng(0)
    logits = rng.normal(0, np.sqrt(0.5), 300)
    ones = rng.binomial(200, special.expit(logits))
    terms = Terms(np.array([[0.0, 1]]), [], 2, np.zeros((300, 1), int))
    table = Table.of_counts(terms, np.c_[200 - ones, ones].astype(float))
    prior = Prior(np.r_[-1, -1, np.zeros(300, int)], np.array([0.01]), 1e-8)
    found = select(table, prior, np.zeros(302), prior.typical)
    assert found.variances[0] == pytest.approx(logits.var(), rel=0.1)


def test_levels_as_blocks_equal_levels_as_columns(monkeypatch):
    data = curved().assign(site=np.arange(600) % 6)
    data["y"] *= 1 + data.site / 10
    columns = fit(data, "y ~ C(site) + z").mean({"site": 2})
    monkeypatch.setattr(assembly, "MAX_COLUMNS", 2)
    blocks = fit(data, "y ~ C(site) + z").mean({"site": 2})
    assert abs(blocks.value - columns.value) < 0.5 * columns.se
    assert blocks.se == pytest.approx(columns.se, rel=0.2)


def test_a_curve_is_learnt_and_reported():
    res = fit(curved(), "y ~ x + z + C(group)")
    new = {"x": [-1.5, 0, 1.5], "z": [0] * 3, "group": [0] * 3}
    assert_allclose(res.predict(new, quantiles=0.5)[0.5], np.exp([1.125, 0, 1.125]), rtol=0.12)
    lines = str(res.summary()).partition("df that the remainder adds")[2].splitlines()
    curves = {line.split()[0]: line.split()[1] for line in lines[2:5]}
    assert float(curves["x"]) > 3 > float(curves["z"]) and curves["C(group)"] == "-"


def test_an_interaction_is_learnt():
    data = curved(2000)
    data["y"] = data.x * data.z + np.random.default_rng(1).normal(size=2000)
    means = fit(data, "y ~ x + z").predict({"x": [1, 1], "z": [1, -1]})
    assert_allclose(means, [1, -1], atol=0.25)


@pytest.mark.parametrize(
    "change",
    [
        lambda data: data.iloc[::-1],
        lambda data: data.assign(x=data.x * -40 + 3),
        lambda data: data.assign(y=data.y * 1000),
        lambda data: data.assign(group=pd.Categorical(data.group, [2, 0, 1])),
    ],
    ids=["row order", "a covariate's units", "the response's units", "the reference"],
)
def test_what_must_not_matter(change):
    plain, changed = curved(), change(curved())
    found = []
    for data in plain, changed:
        cdf = fit(data, "y ~ x + C(group)").cdf({"group": 1}, data.y.median())
        found.append([cdf.value, cdf.se])
    assert_allclose(*found, rtol=2e-3)


@pytest.mark.parametrize("ties", ["step", "spread"])
def test_predicted_quantiles_are_those_of_each_row(ties):
    data = curved().round({"y": 1})
    res = fit(data, "y ~ x + C(group)")
    new = data[["x", "group"]].iloc[:20]
    one_by_one = res.quantile(new, [0.05, 0.5, 0.9], ties=ties).value
    assert_allclose(res.predict(new, quantiles=[0.05, 0.5, 0.9], ties=ties).stack(), one_by_one)


def test_a_spline_answers_just_beyond_its_knots():
    data = curved()
    means = fit(data, "y ~ bs(x, df=4)").predict({"x": [data.x.max(), data.x.max() + 0.02]})
    assert means[1] == pytest.approx(means[0], rel=0.05)


def test_samples_on_their_own_grids_keep_to_them():
    rng = np.random.default_rng(0)
    group = np.arange(3000) % 3
    y = rng.integers(1, 15, 3000) * (1 + group / 29)
    quantiles = DensityRatio(y, group).fit().quantile(None, [0.25, 0.75]).value.reshape(3, 2)
    assert all(np.isin(quantiles[k], y[group == k]).all() for k in range(3))


def test_a_surrogate_is_the_table_near_its_centre_and_exact_for_the_rows_that_it_takes(data):
    solution = fit(data, "y ~ C(group) + x")._poolings.adaptive.remainder.solution
    table, at = solution.table, solution.curvature.evaluation
    move = np.random.default_rng(0).normal(size=len(at.z))
    everything = Surrogate.of(table, at, np.arange(150))
    far = at.z + np.where(np.arange(len(move)) < table.terms.baseline, 0, move)
    assert everything.value(far) == pytest.approx(table.value(far))
    some, near = Surrogate.of(table, at, np.arange(0, 150, 3)), at.z + (far - at.z) / 1000
    assert_allclose(some.evaluate(near)[1].gradient, table.evaluate(near)[1].gradient, atol=1e-3)
    errors = misjudged(table, at.z, far - at.z)
    assert some.value(far) - table.value(far) == pytest.approx(errors.sum() - errors[::3].sum())


def test_a_levels_own_slope_enters_without_evidence():
    rng = np.random.default_rng(1)
    x, group = rng.normal(size=400), np.arange(400) % 2
    res = fit({"y": x + rng.normal(size=400), "x": x, "group": group}, "y ~ C(group) + x")
    parts = res._poolings.adaptive.remainder.layout.parts
    assert ("interaction", "location") in [(part.effect.kind, part.name) for part in parts]


def test_copies_within_clusters_are_no_more_evidence_for_a_part():
    def evidence(copies):
        rows = curved(200).assign(row=range(200)).loc[np.repeat(range(200), copies)]
        poolings = fit(rows, "y ~ C(group) + x")._poolings
        formula = poolings._formula
        curve = next(
            part for part in poolings._parts._candidates(formula) if part.effect.kind == "curve"
        )
        return screening.log_bayes_factors(formula.model, formula.solution.z, [curve], copies)[0, 0]

    assert evidence(5) == pytest.approx(evidence(1), rel=0.25)


def test_no_variance_falls_below_its_floor():
    counts = np.full((6, 10), 500.0)  # the levels are exactly alike
    terms = Terms(np.linspace(-1, 1, 10)[None], [], 10, np.zeros((6, 1), int))
    prior = Prior(np.repeat([-1, 0], [10, 6]), np.array([0.01]), 1e-8, floor=0.02)
    found = select(Table.of_counts(terms, counts), prior, np.zeros(16), np.ones(1))
    assert found.variances == pytest.approx(0.02)


def test_many_rows_get_only_the_curves_that_they_hint_at(monkeypatch):
    monkeypatch.setattr(assembly, "UNPROVEN_WORK", 0)
    monkeypatch.setattr(assembly, "LEAST_UNPROVEN", 0)
    noise = dict(zip("abcd", np.random.default_rng(1).normal(size=(4, 600)), strict=True))
    res = fit(curved().assign(**noise), "y ~ x + a + b + c + d")
    parts = res._poolings.adaptive.remainder.layout.parts
    curves = [p.effect.names[0] for p in parts if (p.effect.kind, p.name) == ("curve", "location")]
    assert "x" in curves and "b" not in curves


def test_a_bend_in_one_level_alone_is_kept():
    rng = np.random.default_rng(0)
    x, group = rng.uniform(size=3000), rng.integers(2, size=3000)
    y = x + 1.5 * group * np.exp(-(((x - 0.4) / 0.15) ** 2)) + rng.normal(size=3000)
    res = fit(pd.DataFrame({"y": y, "x": x, "group": group}), "y ~ C(group) + x")
    new = pd.DataFrame({"x": [0.4, 0.4, 0.9, 0.9], "group": [0, 1, 0, 1]})
    assert_allclose(res.predict(new), [0.4, 1.9, 0.9, 0.9], atol=0.2)
