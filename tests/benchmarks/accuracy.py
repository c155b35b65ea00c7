"""MISE of the automatic densities over that of the best of three kernel estimates; and coverage.

python -m tests.benchmarks.accuracy [textbook] [tuning] [held-out]
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import stats

from semiproj import DensityRatio
from tests.benchmarks.populations import HELD_OUT, TUNING
from tests.benchmarks.shapes import SHAPES

KERNELS = ["Scott", "plug-in", "pooled kernel"]
METHODS = ["log-series", "projection"]


def estimates(res, y, group, l):
    return {
        "Scott": stats.gaussian_kde(y[group == l]),
        "plug-in": res.density(l, method="kernel", pooling="none"),
        "pooled kernel": stats.gaussian_kde(y, "silverman", res.masses[l].to_numpy()),
        **{method: res.density(l, method=method) for method in METHODS},
    }


def covered(density, grid, truth):
    """The share of 19 points, from the 5% to the 95% quantile, at which the band holds."""
    at = (truth.cumsum() / truth.sum()).searchsorted(np.linspace(0.05, 0.95, 19))
    band = density.conf_int(grid[at])
    return np.mean((band.lower <= truth[at]) & (truth[at] <= band.upper))


def study(shape, replicates):
    _, grid, truth = shape.truth()
    coarse = grid.reshape(-1, 4).mean(1)
    heights = truth.reshape(len(truth), -1, 4).mean(2)
    rows = []
    for replicate in range(replicates):
        y, group = shape.draw(replicate)
        with warnings.catch_warnings(action="ignore"):
            res = DensityRatio(y, group, tilt=shape.tilt).fit()
        for l in res.samples:
            found = estimates(res, y, group, l)
            errors = {name: np.mean((f(coarse) - heights[l]) ** 2) for name, f in found.items()}
            rows.append(errors | {"band": covered(found["log-series"], grid, truth[l])})
    means = pd.DataFrame(rows).mean()
    return (means[METHODS] / means[KERNELS].min()).to_dict() | {"band": means.band}


def report(title, shapes, replicates):
    rows = Parallel(-1)(delayed(study)(shape, replicates) for shape in shapes)
    table = pd.DataFrame(rows, [shape.name for shape in shapes])
    table.loc["mean"] = [*stats.gmean(table[METHODS]), table.band.mean()]
    table.loc["worst"] = [*table[METHODS].max(), table.band.min()]
    print(f"{title}\n{table.round(3).to_string()}\n", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=["textbook", "tuning", "held-out"])
    parser.add_argument("--replicates", type=int, default=20)
    options = parser.parse_args()
    if "textbook" in options.sets:
        report("The tilt is right", [s for s in SHAPES if s.right], options.replicates)
        report("The tilt is wrong", [s for s in SHAPES if not s.right], options.replicates)
    for name, populations in ("tuning", TUNING), ("held-out", HELD_OUT):
        if name in options.sets:
            shapes = [each.shape(size) for each in populations for size in (60, 400)]
            report(f"Real shapes, {name}", shapes, options.replicates)


if __name__ == "__main__":
    main()
