"""Coverage under censoring, in samples from real populations that this script censors itself.

python -m tests.benchmarks.censored
"""

import contextlib
import warnings

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from semiproj import DensityRatio, InputError, Surv
from tests.benchmarks.populations import HELD_OUT

SIZE = 200  # rows drawn for each of two samples
RUNS = 40
LEVELS = np.array([0.35, 0.5, 0.65])


def unequal_follow_up(y, group, cuts, rng):
    end = np.where(group, cuts(0.75), cuts(0.97))
    return Surv(np.minimum(y, end), y <= end), group


def brackets(y, group, cuts, rng):
    edges = np.unique(cuts([0, 0.15, 0.4, 0.6, 0.85, 1]) + np.array([-1e-6, 0, 0, 0, 0, 0]))
    bracket = edges.searchsorted(y)
    return Surv(edges[bracket - 1], edges[bracket], type="interval2"), group


def detection_limit(y, group, cuts, rng):
    limit = np.where(group, cuts(0.25), cuts(0.1))
    return Surv(np.maximum(y, limit), y >= limit, type="left"), group


def delayed_entry(y, group, cuts, rng):
    """Half enter at once, and the rest at any time up to the 70% point. All end at the 90% one."""
    start = cuts(0) - 1
    entry = np.where(rng.random(len(y)) < 0.5, start, cuts(rng.uniform(0, 0.7, len(y))))
    seen = y > entry
    end = cuts(0.9)
    return Surv(entry[seen], np.minimum(y, end)[seen], (y <= end)[seen]), group[seen]


def figures(res, groups, cuts):
    """Each estimate with its true value."""
    first, second = groups
    for l, values in enumerate(groups):
        at = cuts(LEVELS)
        yield "CDF", res.cdf(l, at), (values[:, None] <= at).mean(0)
        yield "median", res.quantile(l, 0.5), np.quantile(values, 0.5, method="inverted_cdf")
    low, high = cuts([0.3, 0.7])
    means = res.expect(None, lambda y: y.clip(low, high))
    gap = second.clip(low, high).mean() - first.clip(low, high).mean()
    yield "difference of clipped means", means[1] - means[0], gap
    below = sum(np.sort(first).searchsorted(second, side) for side in ("left", "right")) / 2
    yield "superiority", res.roc(1, 0).auc, below.mean() / len(first)


def outcomes(population, censor):
    warnings.simplefilter("ignore")
    groups = population.groups[:2]
    pooled = np.concatenate(groups)

    def cuts(levels):
        return np.quantile(pooled, levels, method="inverted_cdf")

    rows = []
    for run in range(RUNS):
        rng = np.random.default_rng(run)
        y = np.concatenate([rng.choice(values, SIZE) for values in groups])
        with contextlib.suppress(InputError):
            res = DensityRatio(*censor(y, np.repeat([0, 1], SIZE), cuts, rng)).fit()
            for name, estimate, truth in figures(res, groups, cuts):
                lower, upper = estimate.conf_int().T
                covered = np.mean((lower <= truth) & (truth <= upper))
                bounded = np.mean(np.isnan(estimate.se))
                rows.append((censor.__name__, name, population.name, covered, bounded))
    return rows


if __name__ == "__main__":
    kinds = unequal_follow_up, brackets, detection_limit, delayed_entry
    found = Parallel(-1)(delayed(outcomes)(each, kind) for kind in kinds for each in HELD_OUT)
    columns = ["censoring", "figure", "population", "covered", "bounded"]
    table = pd.DataFrame([row for rows in found for row in rows], columns=columns)
    by_population = table.groupby(columns[:3], sort=False).mean()
    summary = by_population.groupby(columns[:2], sort=False).agg(["mean", "min"])
    summary["runs", ""] = table.groupby(columns[:2], sort=False).size()
    print(summary.round(3).to_string())
