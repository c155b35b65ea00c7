"""Levels, power and coverage by seeded simulation. ``python -m tests.simulation.study`` prints the full table.

Each experiment draws one data set and returns named outcomes, True or False, whose rates should lie in the range given.
"""

import argparse
import warnings
import zlib

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import stats

from semiproj import DensityRatio
from semiproj.tilts import Weight

LEVEL, COVERAGE, POWER = (0.02, 0.065), (0.925, 0.98), (0.6, 1.0)
EXPERIMENTS = {}


def experiment(expected, cost=1):
    """A costly experiment gets that many times fewer runs."""

    def register(function):
        EXPERIMENTS[function.__name__] = function, expected, cost
        return function

    return register


def groups(*sizes):
    return np.repeat(range(len(sizes)), sizes)


def covers(limits, truth):
    limits = np.asarray(limits.conf_int() if not isinstance(limits, pd.DataFrame) else limits).reshape(-1, 2)
    return np.mean((limits[:, 0] <= truth) & (truth <= limits[:, 1]))


def normals(rng, tilt="normal"):
    group = groups(200, 150, 100)
    return DensityRatio(rng.normal(0.5 * group, np.array([1, 1.25, 0.8])[group]), group, tilt=tilt).fit()


def schools(rng, count, treated):
    school = np.repeat(range(count), 15)
    y = rng.normal(size=count)[school] + 2 * rng.normal(size=len(school))
    return DensityRatio(y, school < treated).fit(cov_type="cluster", cov_kwds={"groups": school})


@experiment(LEVEL)
def homogeneity_level(rng):
    group = groups(10, 10, 10)
    draws = {"normal": rng.normal, "exponential": rng.exponential, "lognormal": rng.lognormal}
    return {
        f"3 x 10, {name}": DensityRatio(draw(size=30), group).fit().llr_pvalue < 0.05 for name, draw in draws.items()
    }


@experiment((0.06, 0.2))
def uncorrected_level(rng):
    return {
        "3 x 10, normal, chi-square": DensityRatio(rng.normal(size=30), groups(10, 10, 10))
        .fit()
        .test_homogeneity("chi2")
        .pvalue
        < 0.05
    }


@experiment(LEVEL)
def permutation_level(rng):
    res = DensityRatio(rng.exponential(size=30), groups(15, 15)).fit()
    return {"2 x 15, exponential": res.test_homogeneity("permutation", n_resamples=99, rng=rng).pvalue <= 0.05}


@experiment(LEVEL)
def pairwise_level(rng):
    group = groups(10, 10, 10, 10)
    null, third = (DensityRatio(rng.normal(shift * (group == 3)), group).fit().compare_samples() for shift in (0, 1.5))
    return {
        "4 x 10, one pair, another sample apart": third.pvalue.iloc[0] < 0.05,
        "4 x 10, any pair after Holm": null.pvalue_adjusted.min() < 0.05,
    }


@experiment(LEVEL)
def term_level(rng):
    table = pd.DataFrame({"a": groups(20, 20, 20), "b": np.tile([0, 1], 30), "x": rng.normal(size=60)})
    table["y"] = rng.normal(0.7 * table.a)
    crossed = DensityRatio.from_formula("y ~ C(a) * C(b)", table).fit().anova().pvalue
    trend = DensityRatio.from_formula("y ~ C(a) + x", table).fit().anova().pvalue
    return {
        "3 x 2 cells of 10, main effect": crossed.iloc[1] < 0.05,
        "the same, interaction": crossed.iloc[2] < 0.05,
        "60 rows, covariate": trend.iloc[1] < 0.05,
    }


@experiment((0.0, 0.075))
def robust_level(rng):
    many, few, group = schools(rng, 60, 30), schools(rng, 12, 6), groups(150, 150)
    uneven = schools(rng, 23, 3)
    lopsided = DensityRatio(rng.normal(size=420), groups(20, 400), weights=rng.uniform(0.5, 2, 420)).fit()
    weights = rng.lognormal(0, 0.7, 300)
    weighted = DensityRatio(rng.normal(size=300), group, weights=weights).fit()
    return {
        "60 clusters, homogeneity": many.llr_pvalue < 0.05,
        "60 clusters, Wald": many.wald_test(np.eye(2)).pvalue < 0.05,
        "60 clusters, lack of fit": many.test_fit().pvalue < 0.05,
        "12 clusters, homogeneity": few.llr_pvalue < 0.05,
        "12 clusters, Wald": few.wald_test(np.eye(2)).pvalue < 0.05,
        "3 clusters against 20, Wald": uneven.wald_test(np.eye(2)).pvalue < 0.05,
        "sampling weights, homogeneity": weighted.llr_pvalue < 0.05,
        "the same, 20 rows against 400": lopsided.llr_pvalue < 0.05,
    }


@experiment((0.0, 0.065))
def tied_quantile_level(rng):
    draws = {"Poisson, 2 x 100": rng.poisson(2.7, 200), "rounded normal, 2 x 1000": rng.normal(190, 7, 2000).round()}
    fits = {name: DensityRatio(y, groups(len(y) // 2, len(y) // 2)).fit() for name, y in draws.items()}
    return {
        f"{name}, equal {q:.0%} quantiles": res.quantile(None, q).wald_test([1, -1]).pvalue < 0.05
        for name, res in fits.items()
        for q in (0.25, 0.5)
    }


def fit_tests(res, rng):
    return {method: res.test_fit(method, n_resamples=99, rng=rng).pvalue <= 0.05 for method in ("score", "ks", "l2")}


@experiment(LEVEL, 2)
def lack_of_fit_level(rng):
    return fit_tests(normals(rng), rng)


@experiment((0.02, 0.1), 2)
def small_sample_lack_of_fit_level(rng):
    """These tests have no small-sample correction, and run high here."""
    group = groups(30, 30, 30)
    return fit_tests(DensityRatio(rng.normal(0.5 * group), group).fit(), rng)


@experiment(POWER, 4)
def lack_of_fit_power(rng):
    return fit_tests(normals(rng, "linear"), rng)


@experiment(COVERAGE)
def estimate_coverage(rng):
    res, case = normals(rng), stats.norm(1, 0.8)
    roc, cutoff = res.roc(2, 0), (1 - 0.8 * np.sqrt(1 - 0.72 * np.log(0.8))) / 0.36
    return {
        "cdf": covers(res.cdf(2, 0), case.cdf(0)),
        "10% quantile": covers(res.quantile(2, 0.1), case.ppf(0.1)),
        "difference of medians": covers(res.quantile(2, 0.5) - res.quantile(0, 0.5), 1),
        "density ratio": covers(res.ratio(2, 1.5), case.pdf(1.5) / stats.norm.pdf(1.5)),
        "AUC": covers(roc.auc, stats.norm.cdf(1 / np.hypot(1, 0.8))),
        "sensitivity at 90% specificity": covers(roc.sensitivity(0.9), case.sf(stats.norm.ppf(0.9))),
        "Youden cut-off": covers(roc.youden[0], cutoff),
        "sensitivity there": covers(roc.youden[1], case.sf(cutoff)),
        "Youden index": covers(roc.youden[3], stats.norm.cdf(cutoff) - case.cdf(cutoff)),
    }


def weighted_fit(rng, normalize):
    """N(0, 1) against a mixture whose ratio to it is w; that w is not exponential in theta."""
    group = groups(300, 300)
    y = rng.normal(1.5 * group * (rng.random(600) < 0.6))
    weight = Weight(lambda y, t: 0.4 + 0.6 * np.exp(t[0] * y - t[0] ** 2 / 2), [1.0], normalize)
    return DensityRatio(y, group, tilt=weight).fit()


@experiment(COVERAGE, 2)
def weight_function_coverage(rng):
    outcomes, support = {}, (-7.0, 9.0)
    y = np.linspace(*support, 2001)
    truth = np.trapezoid(np.sqrt(2 / 16) * np.cos(6 * np.pi * (y + 7) / 16) * stats.norm.pdf(y), y)
    for name, normalize in (("free constant", True), ("multipliers", False)):
        res = weighted_fit(rng, normalize)
        coef, se = res.mise(0, "cosine", 7, support=support).coefficients.loc[7]
        outcomes |= {
            f"{name}, theta by Wald": covers(res, 1.5),
            f"{name}, theta by profile": covers(res.conf_int(method="profile"), 1.5),
            f"{name}, cdf": covers(res.cdf(0, 0), 0.5),
            f"{name}, 7th cosine": abs(coef - truth) < 1.96 * se,
        }
    return outcomes


@experiment(COVERAGE, 2)
def covariate_coverage(rng):
    x = rng.normal(size=(200, 1))
    res = DensityRatio(rng.normal(0.7 * x[:, 0]), x, tilt="linear").fit()
    return {
        "slope": covers(res, 0.7),
        "mean at a new row": covers(res.mean(1.2), 0.84),
        "median there": covers(res.quantile(1.2, 0.5), 0.84),
    }


def bands(res, law, y, **options):
    density = res.density(1, **options)
    point, joint = (density.conf_int(y, simultaneous=both)[["lower", "upper"]] for both in (False, True))
    return covers(point, law.pdf(y)), covers(joint, law.pdf(y)) == 1


BAND_METHODS = {
    "cosine, k = 16": {"basis": "cosine", "k": 16},
    "automatic": {},
    "log-series": {"method": "log-series"},
    "kernel": {"method": "kernel"},
}


@experiment((0.7, 0.99), 4)
def band_coverage(rng):
    group, outcomes = groups(200, 150, 100), {}
    for shape, law, y in [
        ("normal", stats.norm(0.5), rng.normal(0.5 * group)),
        ("gamma", stats.gamma(4, scale=1.1), rng.gamma(4, 1 + 0.1 * group)),
    ]:
        res = DensityRatio(y, group).fit()
        for name, options in BAND_METHODS.items():
            point, joint = bands(res, law, law.ppf(np.linspace(0.05, 0.95, 19)), **options)
            outcomes |= {f"{shape}, {name}, pointwise": point, f"{shape}, {name}, simultaneous": joint}
    return outcomes


def one_run(name, seed):
    with warnings.catch_warnings(action="ignore"):
        return EXPERIMENTS[name][0](np.random.default_rng([zlib.crc32(name.encode()), seed]))


def rates(name, runs):
    runs //= EXPERIMENTS[name][2]
    return pd.DataFrame(Parallel(-1)(delayed(one_run)(name, seed) for seed in range(runs)), dtype=float).mean(), runs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(EXPERIMENTS))
    parser.add_argument("--runs", type=int, default=2000)
    options = parser.parse_args()
    for name in options.names:
        found, runs = rates(name, options.runs)
        print(f"{name} ({runs} runs, expected {EXPERIMENTS[name][1]})\n{found.round(3).to_string()}\n", flush=True)


if __name__ == "__main__":
    main()
