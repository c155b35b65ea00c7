"""Coverage and error of adjusted effects whose shape the prior does not expect.

    python -m tests.benchmarks.effects

A held-out regression stands as the population. A coin that leans on the first covariate treats its
rows, and the treatment changes the response in a known way. A subgroup is named by a column that
the formula lacks, and only its rows respond.
"""

import warnings

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import special, stats

from semiproj import DensityRatio, over
from tests.benchmarks.regression_sets import HELD_OUT

ROWS, RUNS = 600, 20
LEVELS = [0.1, 0.5, 0.9]


def effects(y):
    """The response under each kind of treatment."""
    fifth, low, high, top = y.quantile([0.2, 0.4, 0.6, 0.85])
    return {
        "a shift of two deviations": y + 2 * y.std(),
        "the middle fifth is emptied": y.mask(y.between(low, high), fifth),
        "the top is doubled": y.mask(y > top, 2 * y - top),
    }


def least_squares(rows, features):
    """The coefficient of the arm."""
    x = pd.get_dummies(rows.drop(columns="y"), columns=list(rows.filter(regex="^f")))
    x = x.astype(float).assign(one=1)
    return np.linalg.lstsq(x, features(rows.y))[0][x.columns.get_loc("arm")]


def covers(estimate, truth):
    lower, upper = estimate.conf_int().reshape(-1, 2).T
    return (lower <= truth) & (truth <= upper)


def trials(regression, kind):
    warnings.simplefilter("ignore")
    data = regression.data
    treated, points = effects(data.y)[kind], data.y.quantile(LEVELS).to_numpy()

    def features(y):
        return np.column_stack([y, y.to_numpy()[:, None] <= points])

    truth = (features(treated) - features(data.y)).mean(0)
    chance = special.expit(2 * data.x0.rank(pct=True).to_numpy() - 1)
    rng = np.random.default_rng(0)
    hits, errors = [], []
    for _ in range(RUNS):
        index = rng.integers(len(data), size=ROWS)
        arm, responds = rng.random((2, ROWS)) < [chance[index], np.full(ROWS, 0.3)]
        rows = data.iloc[index].assign(arm=1 * arm, responds=responds).reset_index(drop=True)
        found = []
        for changed, among in (arm, "arm >= 0"), (arm & responds, "responds"):
            rows["y"] = np.where(changed, treated[index], data.y[index])
            res = DensityRatio.from_formula(f"{regression.formula} + C(arm)", rows).fit()
            first, second = (over(among, {"arm": level}) for level in (1, 0))
            mean = res.mean(first) - res.mean(second)
            cdf = res.cdf(first, points) - res.cdf(second, points)
            found += [*covers(mean, truth[0]), *covers(cdf, truth[1:])]
            if among != "responds":
                peer = least_squares(rows.drop(columns="responds"), features)
                errors.append([np.r_[mean.value, cdf.value] - truth, peer - truth])
        hits.append(found)
    own, peer = np.mean(np.square(errors), 0) + 1e-12
    return [*np.mean(hits, 0), *(own / peer)]


if __name__ == "__main__":
    kinds = list(effects(pd.Series([0.0, 1.0])))
    jobs = [(regression, kind) for kind in kinds for regression in HELD_OUT]
    found = np.array(Parallel(-1)(delayed(trials)(*job) for job in jobs))
    found = found.reshape(len(kinds), len(HELD_OUT), 3, -1)
    for position, name in enumerate(["Coverage", "Coverage in the subgroup", "Error"]):
        average = stats.gmean if name == "Error" else np.mean
        table = pd.DataFrame(average(found[:, :, position], 1), kinds, ["mean", *LEVELS])
        print(name, table.round(3).to_string(), sep="\n", end="\n\n")
