import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special
from statsmodels.duration.survfunc import SurvfuncRight
from statsmodels.tools.numdiff import approx_hess

from semiproj import DensityRatio, InputError, Surv
from semiproj.likelihood.empirical import censoring
from tests.helpers import fit

RIGHT = "Surv(y, event) ~ C(group)"


def lifetimes(n, end=np.inf, seed=0):
    rng = np.random.default_rng(seed)
    group = np.arange(n) % 2
    life = rng.exponential(1 + 0.6 * group)
    lost = np.minimum(rng.exponential(3, n), end)
    columns = {"y": np.minimum(life, lost), "event": life <= lost, "group": group}
    return pd.DataFrame(columns | {"x": rng.normal(size=n), "life": life})


def brute_force(allowed, terms, design, seen=True):
    """Maximise over every atom's mass and every coefficient, by a general optimiser."""
    size = allowed.shape[1] - 1

    def deviance(z):
        slopes = z[size:].reshape(design.shape[1], len(terms))
        masses = special.softmax(np.r_[0, z[:size]] + design @ slopes @ terms, axis=1)
        return -np.log((masses * allowed).sum(1) / (masses * seen).sum(1)).sum()

    start = np.zeros(size + design.shape[1] * len(terms))
    best = optimize.minimize(deviance, start, jac="3-point", tol=1e-9)
    return (
        best.x[size:],
        -best.fun,
        lambda: np.linalg.inv(approx_hess(best.x, deviance))[size:, size:],
    )


@pytest.mark.parametrize("columns", [["group"], ["group", "x"]], ids=["one way", "covariate"])
def test_right_censoring_against_brute_force(columns):
    data = lifetimes(50, end=1.5)
    atoms = np.append(np.sort(data.y[data.event]), 1.5 + 1e-9)
    y = data.y.to_numpy()[:, None]
    allowed = np.where(data.event.to_numpy()[:, None], atoms == y, atoms > y)
    params, loglike, covariance = brute_force(
        allowed, np.array([atoms, atoms > 1.5]), data[columns].to_numpy()
    )
    res = fit(data, f"Surv(y, event) ~ {' + '.join(columns)}", tilt="linear")
    assert_allclose(res.params, params, atol=1e-4)
    assert_allclose(res.bse, np.sqrt(covariance().diagonal()), rtol=1e-3)
    assert res.llf == pytest.approx(loglike, abs=1e-6)


def test_interval_censoring_against_brute_force():
    data = lifetimes(60)
    low = np.floor(data.life.clip(upper=2.9)) + 0.0
    high = low + 1 + (data.index % 3 == 0) * (low < 2)
    atoms = np.array([0.5, 1.5, 2.5])
    allowed = (low.to_numpy()[:, None] < atoms) & (atoms <= high.to_numpy()[:, None])
    params, _, covariance = brute_force(allowed, atoms[None], data[["group"]].to_numpy())
    res = DensityRatio(Surv(low, high, type="interval2"), data.group, tilt="linear").fit()
    assert_allclose([*res.params, *res.bse], [*params, covariance()[0, 0] ** 0.5], rtol=1e-3)


def test_turnbulls_estimate_by_hand():
    """Of (0, 1], (0, 2], (1, 2] and (1, 2], the likelihood p (1 - p)^2 is greatest at one third."""
    low, high = [0, 0, 1, 1, 0, 0, 1], [1, 2, 2, 2, 1, 1, 2]
    res = DensityRatio(Surv(low, high, type="interval2"), list("aaaabbb")).fit()
    assert res.cdf("a", 1, pooling="none").value == pytest.approx(1 / 3)


@pytest.mark.parametrize("n", [120, 3000], ids=["exact", "binned"])
def test_each_sample_alone_is_kaplan_meier(n):
    data = lifetimes(n, end=2.5)
    own = data[data.group == 1]
    expected = SurvfuncRight(own.y, own.event)
    some = slice(None, None, n // 60)
    alone = fit(data, RIGHT).cdf(1, expected.surv_times[some], pooling="none")
    assert_allclose(1 - alone.value, expected.surv_prob[some], atol=1e-6)
    assert_allclose(alone.se, expected.surv_prob_se[some] * np.sqrt(n / (n - 2)), rtol=5e-3)


def test_left_censoring_mirrors_right():
    data = lifetimes(150, end=2)
    right = fit(data, RIGHT, tilt="linear")
    left = fit(data.assign(y=-data.y), "Surv(y, event, type='left') ~ C(group)", tilt="linear")
    assert_allclose([left.params * [-1, 1], left.bse], [right.params, right.bse], rtol=1e-6)
    assert left.cdf(1, -1.0).value == pytest.approx(1 - right.cdf(1, 1.0).value, abs=1e-4)
    assert "< -2" in repr(left.quantile(1, 0.02))


def test_event_codes_and_no_censoring_at_all():
    data = lifetimes(80)
    expected = fit(data, RIGHT).params
    for event in (data.event * 1, data.event + 1, data.event.astype("boolean")):
        assert_allclose(fit(data.assign(event=event), RIGHT).params, expected)
    assert_allclose(fit(data.assign(event=1), RIGHT).params, fit(data).params)


def test_binned_atoms_give_the_exact_estimates_nearly(monkeypatch):
    data = lifetimes(1500, end=3)
    binned = fit(data, RIGHT)
    monkeypatch.setattr(censoring, "MAX_NODES", 2000)
    exact = fit(data, RIGHT)
    assert_allclose((binned.params - exact.params) / exact.bse, 0, atol=0.02)
    assert_allclose(binned.bse, exact.bse, rtol=1e-3)


def test_nothing_is_invented_beyond_follow_up():
    res = fit(lifetimes(300, end=1.5), RIGHT)
    far = res.quantile(1, 0.9)
    assert np.isnan(far.value) and "> 1.5" in repr(far) and far.conf_int().tolist() == [1.5, np.inf]
    assert np.isnan(res.cdf(1, 2.0).value)
    for call in (
        res.mean,
        res.predict,
        res.var,
        res.density(1).mean,
        lambda: res.expect(1, np.sqrt),
    ):
        with pytest.raises(InputError, match="upto"):
            call()
    restricted = res.mean(1, upto=1.5)
    assert abs(restricted.value - 1.6 * (1 - np.exp(-1.5 / 1.6))) < 3 * restricted.se
    assert restricted.value == pytest.approx(res.mean(1, upto=1.5, pooling="none").value, abs=0.01)
    assert res.density(1).atoms.sum() == pytest.approx(1 - res.cdf(1, 1.5).value)
    assert "Censored:" in str(res.summary()) and "mean up to 1.5" in str(res.summary())
    assert "mean difference" not in res.effects("group").index.levels[1]


def test_everything_else_comes_with_it():
    data = lifetimes(200, end=2).assign(count=np.arange(200) % 3 + 1, ward=np.arange(200) // 5)
    res = fit(data, RIGHT, tilt="linear")
    repeated = fit(data.loc[data.index.repeat(data["count"])], RIGHT, tilt="linear")
    assert_allclose(fit(data, RIGHT, tilt="linear", freq_weights="count").bse, repeated.bse, 1e-6)
    clustered = fit(data, RIGHT, tilt="linear", cov_type="cluster", cov_kwds={"groups": "ward"})
    assert_allclose(clustered.bse, res.bse, rtol=0.3)
    assert_allclose(res.bootstrap(lambda r: r.params, n_resamples=60, rng=0).se, res.bse, rtol=0.3)
    permuted = res.test_homogeneity("permutation", n_resamples=199, rng=0)
    assert permuted.pvalue == pytest.approx(res.llr_pvalue, abs=0.05) and not permuted.n_failed
    assert res.compare_samples().statistic.iloc[0] == pytest.approx(res.llr)
    assert res.density(0, "cosine", res.mise(0, "cosine").k).cdf(1) == pytest.approx(0.63, abs=0.1)
    assert len(res.plot_survival().lines) == 5 and res.plot_diagnostics().lines


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("Surv(y, group * 3) ~ C(group)", "0/1 or 1/2"),
        ("Surv(y, y < 0) ~ C(group)", "no events"),
        ("Surv(y + 1, y, event) ~ C(group)", "comes after the exit"),
        ("Surv(y - 1e-3, y, event) ~ C(group)", "No row is left at risk"),
        ("Surv(y + 1, y, type='interval2') ~ C(group)", "reversed"),
        ("Surv(y, event, type='middle') ~ C(group)", "'interval2'"),
        ("Surv(y, event) + x ~ C(group)", "only one"),
    ],
)
def test_bad_input_names_the_cause(formula, message):
    with pytest.raises(InputError, match=message):
        fit(lifetimes(40), formula)


def test_non_detects_stored_as_gaps_are_refused():
    data = lifetimes(40).assign(found=lambda d: d.life.where(d.life > 0.3))
    with pytest.raises(InputError, match="censored rows of Surv lack a value"):
        fit(data, "Surv(found, life > 0.3, type='left') ~ C(group)")


def test_the_summary_compares_levels_that_are_mostly_below_the_limit():
    data = lifetimes(200).assign(found=lambda d: d.life.clip(lower=2))
    res = fit(data, "Surv(found, life > 2, type='left') ~ C(group)", tilt="linear")
    header, row = res.summary().tables[2].data
    assert header[0] == "difference in mean from 2"
    assert float(row[1]) == pytest.approx(data.groupby("group").found.mean().diff()[1], abs=0.01)
    with pytest.raises(InputError, match=r"below 2.*np.maximum\(y, 2\)"):
        res.mean(0, upto=10)


def test_a_survival_probability_has_the_limits_of_its_cdf():
    cdf = fit(lifetimes(60), RIGHT).cdf(0, 2.5)
    assert_allclose((1 - cdf).conf_int(), 1 - cdf.conf_int()[::-1])


@pytest.mark.parametrize("seed", range(12))
def test_any_pattern_at_the_ends_gives_kaplan_meier(seed):
    """In few rows, the first and last of a sample are often censored, or often not."""
    data = lifetimes(24, seed=seed)
    data.loc[data.y.idxmin(), "event"] = seed % 2 == 0
    data.loc[data.groupby("group").y.idxmax(), "event"] = [seed % 3 == 0, seed % 4 == 0]
    res = fit(data, RIGHT, tilt="linear")
    for group, own in data.groupby("group"):
        expected = SurvfuncRight(own.y, own.event)
        found = res.cdf(group, expected.surv_times, pooling="none")
        assert_allclose(1 - found.value, expected.surv_prob, atol=1e-6)
        assert np.isfinite(res.cdf(group, 0.5).conf_int()).all()
    assert "Homogeneity" in str(res.summary())


def visits(seed, n=200):
    """Each row is known to within a unit interval of its own, so most atoms get no mass."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"group": np.arange(n) % 2, "x": rng.normal(size=n)})
    data["y"] = rng.normal(2 * data.group + data.x)
    phase = rng.random(n)
    return data.assign(low=np.floor(data.y - phase) + phase)


@pytest.mark.parametrize("seed", range(4))
def test_interval_censoring_reaches_its_maximum_and_a_smooth_density(seed):
    data = visits(seed)
    res = fit(data, "Surv(low, low + 1, type='interval2') ~ C(group) + x", tilt="linear")
    # At the maximum no atom could gain from more mass (Karush, Kuhn and Tucker).
    problem = res._fit.problem
    rows = problem.rows
    atoms = np.arange(problem.atoms)
    allowed = (atoms >= rows.first[:, None]) & (atoms <= rows.atom[:, None])
    tilts = np.exp(res._fit.likelihood.log_tilt(res._fit.z, problem.design, atoms))[rows.sample]
    masses = np.exp(res._fit.z[: problem.atoms])
    gain = 1 / ((tilts * allowed) @ masses) @ (tilts * allowed)
    assert (gain / (1 / (tilts @ masses) @ tilts)).max() < 1 + 1e-4

    density = res.density({"group": 1})
    y = np.linspace(0, 4, 9)
    assert np.abs(density.cdf(y) - special.ndtr((y - 2) / 2**0.5)).max() < 0.12


def test_the_density_has_no_pole_at_a_detection_limit():
    for seed in range(8):
        rng = np.random.default_rng(seed)
        data = visits(seed, 60).assign(limit=rng.choice([-0.5, 0], 60), f=rng.integers(1, 4, 60))
        formula = "Surv(np.maximum(y, limit), y > limit, type='left') ~ C(group) + x"
        res = fit(data, formula, tilt="linear", freq_weights="f")
        for group in ({"group": 0}, {"group": 1}):
            assert abs(res.density(group).cdf(0.5) - res.cdf(group, 0.5).value) < 0.12


def test_a_spline_converges_though_few_rows_inform_the_open_end():
    rng = np.random.default_rng(0)
    group, x, site = rng.choice(list("abc"), 700), rng.normal(size=700), rng.integers(30, size=700)
    rng.uniform(size=700)  # this very draw has a flat direction
    y = np.exp(rng.normal(0.3 * (group == "b") + 0.3 * x + np.sin(site) / 4, 0.5))
    data = {"y": y, "event": rng.random(700) < 0.7, "group": group, "x": x}
    assert fit(data, "Surv(y, event) ~ C(group) + bs(x, df=4)").converged
