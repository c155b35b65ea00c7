"""Levels, power and coverage by seeded simulation.

``python -m tests.simulation.study`` prints the full table, and fails if a figure is out of range.
Each experiment draws one data set and returns named outcomes. An outcome says, for each level in
ALPHAS, whether the test rejected or the interval missed the truth. So the whole distribution of the
p-values is seen, and not one tail.
"""

import argparse
import warnings
import zlib
from typing import NamedTuple

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import integrate, stats

from semiproj import DensityRatio, Surv
from semiproj.tilts import Weight

ALPHAS = np.append(0.05, np.exp(-np.arange(0.5, 4)))
EXPERIMENTS = {}


class Experiment(NamedTuple):
    run: object
    least: float  # `surprise`, which is about one for an exact test
    most: float
    cost: int  # it gets this many times fewer runs


def experiment(least=0.85, most=1.05, cost=1):
    def register(function):
        EXPERIMENTS[function.__name__] = Experiment(function, least, most, cost)
        return function

    return register


def surprise(rates):
    """The rates summed over the grid of levels, over the levels' own sum: Fisher's mean -log p."""
    return rates[..., 1:].sum(-1) / ALPHAS[1:].sum()


def rejects(pvalue):
    return np.where(np.isnan(pvalue), np.nan, pvalue <= ALPHAS)


def misses(limits, truth, any_of=False):
    """`limits` has a `conf_int` or is a function of alpha. Several truths are averaged over."""
    shares = []
    for alpha in ALPHAS:
        found = np.reshape(getattr(limits, "conf_int", limits)(alpha), (-1, 2))
        missed = np.where(
            np.isnan(found).any(1), np.nan, (truth < found[:, 0]) | (truth > found[:, 1])
        )
        shares.append(missed.max() if any_of else missed.mean())
    return np.array(shares)


def groups(*sizes):
    return np.repeat(range(len(sizes)), sizes)


def normals(rng, tilt="normal"):
    group = groups(200, 150, 100)
    y = rng.normal(0.5 * group, np.array([1, 1.25, 0.8])[group])
    return DensityRatio(y, group, tilt=tilt).fit()


def schools(rng, count, treated):
    school = np.repeat(range(count), 15)
    y = rng.normal(size=count)[school] + 2 * rng.normal(size=len(school))
    return DensityRatio(y, school < treated).fit(cov_type="cluster", cov_kwds={"groups": school})


# Tests


@experiment()
def homogeneity_level(rng):
    draws = {"normal": rng.normal, "exponential": rng.exponential, "lognormal": rng.lognormal}
    fits = {
        name: DensityRatio(draw(size=30), groups(10, 10, 10)).fit() for name, draw in draws.items()
    }
    return {f"3 x 10, {name}": rejects(res.llr_pvalue) for name, res in fits.items()}


@experiment(1.25, 1.6)
def uncorrected_level(rng):
    res = DensityRatio(rng.normal(size=30), groups(10, 10, 10)).fit()
    return {"3 x 10, normal, chi-square": rejects(res.test_homogeneity("chi2").pvalue)}


@experiment()
def permutation_level(rng):
    res = DensityRatio(rng.exponential(size=30), groups(15, 15)).fit()
    test = res.test_homogeneity("permutation", n_resamples=99, rng=rng)
    return {"2 x 15, exponential": rejects(test.pvalue)}


@experiment(0.75)
def pairwise_level(rng):
    group = groups(10, 10, 10, 10)
    null = DensityRatio(rng.normal(size=40), group).fit()
    one_apart = DensityRatio(rng.normal(1.5 * (group == 3)), group).fit()
    return {
        "4 x 10, one pair, another sample apart": rejects(
            one_apart.compare_samples().pvalue.iloc[0]
        ),
        "4 x 10, any pair after Holm": rejects(
            null.compare_samples("holm-sidak").pvalue_adjusted.min()
        ),
        "4 x 10, any pair of means": rejects(
            null.mean().pairwise("holm-sidak").pvalue_adjusted.min()
        ),
    }


@experiment()
def term_level(rng):
    table = pd.DataFrame(
        {"a": groups(20, 20, 20), "b": np.tile([0, 1], 30), "x": rng.normal(size=60)}
    )
    table["y"] = rng.normal(0.7 * table.a)
    crossed = DensityRatio.from_formula("y ~ C(a) * C(b)", table).fit().anova().pvalue
    trend = DensityRatio.from_formula("y ~ C(a) + x", table).fit().anova().pvalue
    return {
        "3 x 2 cells of 10, main effect": rejects(crossed.iloc[1]),
        "the same, interaction": rejects(crossed.iloc[2]),
        "60 rows, covariate": rejects(trend.iloc[1]),
    }


@experiment(0.6, 1.1)
def robust_level(rng):
    many = schools(rng, 60, 30)
    few = schools(rng, 12, 6)
    uneven = schools(rng, 23, 3)
    weighted = DensityRatio(
        rng.normal(size=300), groups(150, 150), weights=rng.lognormal(0, 0.7, 300)
    )
    lopsided = DensityRatio(rng.normal(size=420), groups(20, 400), weights=rng.uniform(0.5, 2, 420))
    return {
        "60 clusters, homogeneity": rejects(many.llr_pvalue),
        "60 clusters, Wald": rejects(many.wald_test(np.eye(2)).pvalue),
        "60 clusters, lack of fit": rejects(many.test_fit().pvalue),
        "12 clusters, homogeneity": rejects(few.llr_pvalue),
        "12 clusters, Wald": rejects(few.wald_test(np.eye(2)).pvalue),
        "3 clusters against 20, a coefficient": rejects(uneven.pvalues.iloc[0]),
        "sampling weights, homogeneity": rejects(weighted.fit().llr_pvalue),
        "the same, 20 rows against 400": rejects(lopsided.fit().llr_pvalue),
    }


@experiment(0.8)
def tied_quantile_level(rng):
    draws = {
        "Poisson, 2 x 100": rng.poisson(2.7, 200),
        "rounded, 2 x 1000": rng.normal(190, 7, 2000).round(),
    }
    outcomes = {}
    for name, y in draws.items():
        res = DensityRatio(y, np.arange(len(y)) % 2).fit()
        for q in (0.25, 0.5):
            test = res.quantile(None, q).wald_test([1, -1])
            outcomes[f"{name}, equal {q:.0%} quantiles"] = rejects(test.pvalue)
    return outcomes


def fit_tests(res, rng):
    methods = ("score", "ks", "l2")
    return {
        method: rejects(res.test_fit(method, n_resamples=99, rng=rng).pvalue) for method in methods
    }


@experiment(cost=4)
def lack_of_fit_level(rng):
    return fit_tests(normals(rng), rng)


@experiment(cost=2)
def small_sample_lack_of_fit_level(rng):
    group = groups(30, 30, 30)
    return fit_tests(DensityRatio(rng.normal(0.5 * group), group).fit(), rng)


@experiment(3, np.inf, cost=8)
def lack_of_fit_power(rng):
    return fit_tests(normals(rng, "linear"), rng)


# Intervals


@experiment(0.75, cost=2)
def estimate_coverage(rng):
    res = normals(rng)
    case, control = stats.norm(1, 0.8), stats.norm()
    roc = res.roc(2, 0)
    youden = res.roc(2, 0, pooling="full").youden
    cutoff = (1 - 0.8 * np.sqrt(1 - 0.72 * np.log(0.8))) / 0.36
    partial = integrate.quad(lambda s: case.sf(control.ppf(s)), 0.8, 1, epsabs=1e-4)[0]
    y = np.linspace(-0.5, 2, 12)
    band = res.cdf(2, y)
    gap = band - res.cdf(0, y)
    return {
        "cdf": misses(res.cdf(2, 0), case.cdf(0)),
        "10% quantile": misses(res.quantile(2, 0.1), case.ppf(0.1)),
        "difference of medians": misses(res.quantile(2, 0.5) - res.quantile(0, 0.5), 1),
        "density ratio": misses(res.ratio(2, 1.5), case.pdf(1.5) / control.pdf(1.5)),
        "variance": misses(res.var(2), 0.64),
        "overlap": misses(res.overlap(2, 0), 1 - control.cdf(cutoff) + case.cdf(cutoff)),
        "band for a cdf": misses(lambda a: band.conf_int(a, simultaneous=True), case.cdf(y), True),
        "band for a difference of cdfs": misses(
            lambda a: gap.conf_int(a, simultaneous=True), case.cdf(y) - control.cdf(y), True
        ),
        "AUC": misses(roc.auc, control.cdf(1 / np.hypot(1, 0.8))),
        "partial AUC": misses(roc.partial_auc(0.8), partial),
        "sensitivity at 90% specificity": misses(roc.sensitivity(0.9), case.sf(control.ppf(0.9))),
        "specificity at 90% sensitivity": misses(roc.specificity(0.9), control.cdf(case.ppf(0.1))),
        "Youden cut-off, fully pooled": misses(youden[0], cutoff),
        "sensitivity there": misses(youden[1], case.sf(cutoff)),
        "Youden index": misses(roc.youden[3], control.cdf(cutoff) - case.cdf(cutoff)),
    }


@experiment(most=1.15)
def small_sample_and_inequality_coverage(rng):
    small = DensityRatio(rng.normal(size=60), groups(*[10] * 6)).fit()
    group = groups(300, 300)
    incomes = DensityRatio(rng.gamma(1 + group), group, tilt="gamma").fit()
    return {
        "6 x 10, means": misses(small.mean(), 0),
        "Gini index": misses(incomes.gini(), np.array([0.5, 0.375])),
        "Lorenz curve": misses(incomes.lorenz(0, 0.5), 0.5 + 0.5 * np.log(0.5)),
        "standard deviation": misses(incomes.std(1), 2**0.5),
        "ratio of means": misses(incomes.mean(1) / incomes.mean(0), 2),
    }


@experiment(0.7, 1.1, cost=4)
def adjusted_coverage(rng):
    """Over all x, y is N(0, 2) under control and N(0.5, 3.25) under a confounded treatment."""
    x = rng.normal(size=300)
    arm = 1 * (rng.random(300) < stats.norm.cdf(0.4 * x))
    data = {"x": x, "arm": arm, "y": x + arm * (0.5 + 0.5 * x) + rng.normal(size=300)}
    res = DensityRatio.from_formula("y ~ C(arm) * x", data, tilt="linear").fit()
    treated, control = {"arm": 1}, {"arm": 0}
    q = np.linspace(0.1, 0.9, 9)
    gaps = res.quantile(treated, q) - res.quantile(control, q)
    truth = 0.5 + stats.norm.ppf(q) * (3.25**0.5 - 2**0.5)
    return {
        "mean": misses(res.mean(treated), 0.5),
        "mean difference": misses(res.mean(treated) - res.mean(control), 0.5),
        "median difference": misses(gaps[4], 0.5),
        "sd ratio": misses(res.std(treated) / res.std(control), (3.25 / 2) ** 0.5),
        "superiority": misses(res.roc(treated, control).auc, stats.norm.cdf(0.5 / 5.25**0.5)),
        "band for quantile differences": misses(
            lambda a: gaps.conf_int(a, simultaneous=True), truth, True
        ),
    }


@experiment(most=1.15, cost=4)
def weight_function_coverage(rng):
    """N(0, 1) against a mixture whose ratio to it is w; that w is not exponential in theta."""
    group = groups(300, 300)
    outcomes = {}
    for name, normalize in (("free constant", True), ("multipliers", False)):
        y = rng.normal(1.5 * group * (rng.random(600) < 0.6))
        weight = Weight(lambda y, t: 0.4 + 0.6 * np.exp(t[0] * y - t[0] ** 2 / 2), [1.0], normalize)
        res = DensityRatio(y, group, tilt=weight).fit()
        outcomes |= {f"{name}, theta": misses(res, 1.5), f"{name}, cdf": misses(res.cdf(0, 0), 0.5)}
    return outcomes


@experiment(0.75, cost=4)
def covariate_coverage(rng):
    x = rng.normal(size=(200, 1))
    res = DensityRatio(rng.normal(0.7 * x[:, 0]), x, tilt="linear").fit()
    return {
        "slope": misses(res, 0.7),
        "mean at a new row": misses(res.mean(1.2), 0.84),
        "median there": misses(res.quantile(1.2, 0.5), 0.84),
    }


@experiment(0.8, cost=4)
def censored_level_and_coverage(rng):
    group = np.arange(200) % 2

    def followed(rate):
        life = rng.exponential(1 / rate, 200)
        lost = np.minimum(rng.exponential(3, 200), 2.5)
        return DensityRatio(Surv(np.minimum(life, lost), life <= lost), group, tilt="linear").fit()

    times = followed(1 - 0.4 * group)
    y = rng.normal(0.7 * group)
    limit = np.repeat([-0.5, 0], 100)
    assay = DensityRatio(Surv(np.maximum(y, limit), y > limit, "left"), group, tilt="linear").fit()
    y = rng.normal(size=200)
    visit = rng.random(200)
    last = np.floor(y - visit) + visit
    visits = DensityRatio(Surv(last, last + 1, "interval2"), group, tilt="linear").fit()
    return {
        "right, homogeneity": rejects(followed(1.0).llr_pvalue),
        "right, slope": misses(lambda a: times.conf_int(a).iloc[0], 0.4),
        "right, cdf": misses(times.cdf(1, 1), 1 - np.exp(-0.6)),
        "right, median": misses(times.quantile(0, 0.5), np.log(2)),
        "right, restricted mean": misses(times.mean(0, upto=2), 1 - np.exp(-2)),
        "left, slope": misses(lambda a: assay.conf_int(a).iloc[0], 0.7),
        "left, median": misses(assay.quantile(1, 0.5), 0.7),
        "interval, homogeneity": rejects(visits.llr_pvalue),
    }


def band_misses(density, law, simultaneous=False):
    """From the 5% to the 95% quantile: on average, or anywhere by the simultaneous band."""
    y = law.ppf(np.linspace(0.05, 0.95, 19))

    def limits(alpha):
        return density.conf_int(y, alpha, simultaneous=simultaneous)[["lower", "upper"]]

    return misses(limits, law.pdf(y), any_of=simultaneous)


@experiment(0.75, 1.15, cost=2)
def band_coverage(rng):
    group = groups(200, 150, 100)
    normal = DensityRatio(rng.normal(0.5 * group), group).fit()
    density, law = normal.density(1, "cosine", 16), stats.norm(0.5)
    return {
        "16 cosines, normal": band_misses(density, law),
        "the same, simultaneous": band_misses(density, law, simultaneous=True),
    }


@experiment(0.75, 1.15, cost=4)
def default_band_coverage(rng):
    group = groups(200, 150, 100)
    outcomes = {}
    laws = {
        "t(3)": stats.t(3),
        "triangular": stats.triang(0.3, -1, 5),
        "beta": stats.beta(1, 3, 2, 5),
    }
    for name, law in laws.items():  # shifted, so that the tilt is wrong
        y = law.rvs(len(group), random_state=rng) + 0.3 * (group - 1) * (name != "beta")
        outcomes[f"default, {name}"] = band_misses(DensityRatio(y, group).fit().density(1), law)
    return outcomes


@experiment(0.5, cost=4)
def allowance_for_misfit_that_is_absent(rng):
    """Where a parametric model is exactly right, intervals that allow for bias cover too often."""
    group = groups(200, 150, 100)
    res = normals(rng)
    skewed = DensityRatio(rng.gamma(4, 1 + 0.1 * group), group).fit()
    cutoff = (1 - 0.8 * np.sqrt(1 - 0.72 * np.log(0.8))) / 0.36
    return {
        "default band, normal": band_misses(res.density(1), stats.norm(0.5, 1.25)),
        "default band, gamma": band_misses(skewed.density(1), stats.gamma(4, scale=1.1)),
        "Youden cut-off": misses(res.roc(2, 0).youden[0], cutoff),
    }


def one_run(name, seed):
    with warnings.catch_warnings(action="ignore"):
        return EXPERIMENTS[name].run(np.random.default_rng([zlib.crc32(name.encode()), seed]))


def simulate(name, runs, n_jobs=-1):
    """For each outcome: its rate at 5%, its mean surprise, and that mean's standard error."""
    seeds = range(runs // EXPERIMENTS[name].cost)
    outcomes = Parallel(n_jobs)(delayed(one_run)(name, seed) for seed in seeds)
    rates = np.array([list(each.values()) for each in outcomes], float)
    columns = {
        "at 5%": rates[..., 0].mean(0),
        "surprise": surprise(rates).mean(0),
        "se": surprise(rates).std(0) / np.sqrt(len(seeds)),
    }
    return pd.DataFrame(columns, list(outcomes[0]))


def in_range(name, table):
    """Up to three standard errors. NaN is in no range."""
    least, most = EXPERIMENTS[name][1:3]
    return table.surprise.between(least - 3 * table.se, most + 3 * table.se).all()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(EXPERIMENTS))
    parser.add_argument("--runs", type=int, default=800)
    options = parser.parse_args()
    failed = []
    for name in options.names:
        table = simulate(name, options.runs)
        runs = options.runs // EXPERIMENTS[name].cost
        print(f"{name} ({runs} runs)\n{table.round(3).to_string()}\n", flush=True)
        if not in_range(name, table):
            failed.append(name)
    if failed:
        raise SystemExit(f"Out of range: {', '.join(failed)}")


if __name__ == "__main__":
    main()
