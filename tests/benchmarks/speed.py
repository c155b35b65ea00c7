"""Time to estimates with standard errors, beside the fastest multinomial logit and beside orm.

python -m tests.benchmarks.speed

If Rscript is on the path, it must have the rms package.
"""

import shutil
import subprocess
import tempfile
import timeit
import tracemalloc
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.api as sm
from sklearn.linear_model import LogisticRegression

from semiproj import DensityRatio, Surv

ORM = """
data <- read.csv("data.csv")
invisible(loadNamespace("rms"))
cat(min(replicate(3, system.time(vcov(rms::orm(y ~ a + b, data)))[["elapsed"]])))
"""


def best(work, repeat):
    return min(timeit.repeat(work, number=1, repeat=repeat))


def peak_megabytes(work):
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def samples(n, m):
    rng = np.random.default_rng(0)
    group = np.sort(rng.integers(m, size=n))
    return rng.normal(group / (m - 1), 1 + 0.4 * group / (m - 1)), group


def fastest_peer(y, group, repeat):
    terms = np.column_stack([y, y * y])
    peers = {
        f"scikit-learn {solver}": partial(
            LogisticRegression(C=np.inf, solver=solver, tol=1e-8, max_iter=2000).fit, terms, group
        )
        for solver in ("newton-cholesky", "lbfgs")
    }
    if len(y) * group.max() <= 4e6:  # beyond that it is the slowest by far
        peers["MNLogit"] = lambda: sm.MNLogit(group, sm.add_constant(terms)).fit(disp=0).bse
    return min((best(peer, repeat), name) for name, peer in peers.items())


def report(work, own, peer, name):
    print(
        f"{work:34}{own * 1e3:10.1f} ms{peer * 1e3:12.1f} ms{peer / own:7.1f}x  {name}", flush=True
    )


def compare_fit(n, m):
    y, group = samples(n, m)
    peer = fastest_peer(y, group, 50 if n < 1000 else 2)
    report(
        f"{n:,} rows, {m} samples",
        best(lambda: DensityRatio(y, group).fit().bse, 50 if n < 1000 else 5),
        *peer,
    )
    if n == 10**6:
        frame = pd.DataFrame({"y": y, "group": pd.Categorical(group)})
        report(
            "the same from a formula",
            best(lambda: DensityRatio.from_formula("y ~ C(group)", frame).fit().bse, 5),
            *peer,
        )


def regression_data(n):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(n, 2)), columns=["a", "b"])
    return data.assign(y=rng.normal(0.5 * data.a - 0.3 * data.b))


def orm_seconds(data):
    with tempfile.TemporaryDirectory() as folder:
        data.to_csv(Path(folder) / "data.csv", index=False)
        output = subprocess.check_output(["Rscript", "-e", ORM], cwd=folder, text=True)
    return float(output)


def compare_regression(n):
    data = regression_data(n)

    def work():
        return DensityRatio.from_formula("y ~ a + b", data).fit().bse

    peer = orm_seconds(data) if shutil.which("Rscript") else np.nan
    name = f"rms::orm; {peak_megabytes(work):.0f} MB"
    report(f"{n:,} rows, two covariates", best(work, 5), peer, name)


def time_censored(n):
    rng = np.random.default_rng(0)
    group = np.arange(n) % 3
    life = rng.weibull(1.3, n) * (1 + 0.3 * group)
    lost = rng.uniform(0, 4, n)

    def work():
        return DensityRatio(Surv(np.minimum(life, lost), life <= lost), group).fit().bse

    print(f"{n:,} right-censored rows: {best(work, 3):.2f} s, {peak_megabytes(work):.0f} MB")


def main():
    warnings.simplefilter("ignore")
    for n, m in [(400, 4), (10**5, 50), (10**6, 5)]:
        compare_fit(n, m)
    y, group = samples(400, 4)
    res = DensityRatio(y, group).fit()
    peer, name = fastest_peer(y, np.random.default_rng(0).permutation(group), 50)
    own = best(lambda: res.test_homogeneity("permutation", rng=0), 5)
    report("999 permutations of 400 rows", own, 999 * peer, name)
    for n in (20_000, 200_000, 10**6):
        compare_regression(n)
    for n in (20_000, 200_000):
        time_censored(n)


if __name__ == "__main__":
    main()
