"""Time to estimates with standard errors, beside the fastest multinomial logit. Needs scikit-learn.

python -m tests.benchmarks.speed
"""

import timeit
import tracemalloc
import warnings
from functools import partial

import numpy as np
import pandas as pd
import statsmodels.api as sm
from sklearn.linear_model import LogisticRegression

from semiproj import DensityRatio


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
    peer = fastest_peer(y, group, 50 if n < 1000 else 2 if n < 10**7 else 1)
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


def whole_analysis(y, group):
    res = DensityRatio(y, group).fit()
    return str(res.summary()), res.density(1)(np.linspace(-4, 4, 512)), res.mise(1, "cosine")


def covariate_fit(y, x):
    return DensityRatio(y, x).fit().bse


def main():
    warnings.simplefilter("ignore")
    for n, m in [(400, 4), (10**5, 50), (10**6, 5), (10**7, 5)]:
        compare_fit(n, m)
    y, group = samples(400, 4)
    res, (peer, name) = (
        DensityRatio(y, group).fit(),
        fastest_peer(y, np.random.default_rng(0).permutation(group), 50),
    )
    report(
        "999 permutations of 400 rows",
        best(lambda: res.test_homogeneity("permutation", rng=0), 5),
        999 * peer,
        name,
    )
    for method in ("projection", "log-series"):
        print(
            f"automatic {method}, 400 rows: {best(lambda m=method: res.density(1, method=m)(0.0), 10) * 1e3:.0f} ms"
        )
    for n in (10**5, 10**6):
        work = partial(whole_analysis, *samples(n, 5))
        print(
            f"fit, summary, density and MISE, {n:,} rows: {best(work, 3):.2f} s, {peak_megabytes(work):.0f} MB"
        )
    for n in (2000, 5000, 10_000, 20_000):
        x = np.random.default_rng(0).normal(size=(n, 3))
        work = partial(covariate_fit, x @ [0.5, 0.3, 1], x[:, :2])
        print(
            f"two covariates, {n:,} rows: {best(work, 1):.2f} s, {peak_megabytes(work):.0f} MB",
            flush=True,
        )


if __name__ == "__main__":
    main()
