"""Seconds for every public method, on small and large data of awkward shapes.

python -m tests.benchmarks.sweep [ROWS ...]

Each call is timed on fresh results, so it pays for whatever it needs, but not for the fit. A gap is
a call that the model refuses.
"""

import io
import sys
import time
import warnings

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from semiproj import DensityRatio, InputError

COVARIATES = [f"x{j}" for j in range(20)]
CLUSTERS = {"cov_type": "cluster", "cov_kwds": {"groups": "site"}}
SURVEY = {"cov_type": "survey", "cov_kwds": {"strata": "region", "groups": "site"}}
# The formula, the tilt and the options of the fit.
MODELS = {
    "skewed": ("cost ~ C(arm)", "gamma", {}),
    "strong": ("far ~ C(arm)", "normal", {}),
    "spline": ("y ~ C(arm)", "bs(y, df=6)", {}),
    "clusters": ("y ~ C(arm)", "normal", CLUSTERS),
    "factors": ("y ~ C(arm) + C(region)", "normal", {}),
    "1 covariate": ("steep ~ C(arm) + x0", "normal", {}),
    "20 covariates": (f"y ~ C(arm) + {' + '.join(COVARIATES)}", "normal", {}),
    "survey": ("y ~ C(arm) + x0", "normal", SURVEY),
    "sites": ("y ~ C(arm) + (1 | site)", "normal", {}),
    "censored": ("Surv(time, event) ~ C(arm)", "gamma", {}),
}
A, B = {"arm": 0}, {"arm": 1}
CALLS = {
    "summary": lambda r: str(r.summary()),
    "theta": lambda r: r.theta,
    "cov_theta": lambda r: r.cov_theta(),
    "masses": lambda r: r.masses,
    "profile": lambda r: r.conf_int(method="profile"),
    "wald_test_terms": lambda r: r.wald_test_terms(),
    "t_test_pairwise": lambda r: r.t_test_pairwise("C(arm)"),
    "lr_test": lambda r: r.lr_test(np.eye(r.df_model)[0]),
    "score_test": lambda r: r.score_test(np.eye(r.df_model)[0]),
    "anova": lambda r: r.anova(),
    "compare_samples": lambda r: r.compare_samples(variable="arm"),
    "test_fit": lambda r: r.test_fit(),
    "19 permutations": lambda r: r.test_homogeneity("permutation", n_resamples=19, rng=0),
    "19 ks resamples": lambda r: r.test_fit("ks", n_resamples=19, rng=0),
    "19 bootstraps": lambda r: r.bootstrap(lambda s: s.params, n_resamples=19, rng=0),
    "delta_method": lambda r: r.delta_method(lambda b: b.iloc[0] ** 2).se,
    "mean": lambda r: str(r.mean([A, B], upto=1)),
    "cdf": lambda r: str(r.cdf([A, B], [0.5, 1, 2])),
    "quantile": lambda r: r.quantile([A, B], 0.5).pairwise(),
    "std": lambda r: str(r.std(B)),
    "gini, lorenz": lambda r: (str(r.gini(B)), str(r.lorenz(B, 0.5))),
    "overlap": lambda r: str(r.overlap(A, B)),
    "ratio": lambda r: str(r.ratio(r.samples[1], 1)),
    "roc": lambda r: r.roc(B, A).summary_frame(),
    "effects": lambda r: r.effects("arm"),
    "effects by": lambda r: r.effects("arm", by="region"),
    "evaluate": lambda r: r.evaluate(draw(2000)),
    "predict": lambda r: r.predict(),
    "get_prediction": lambda r: r.get_prediction(draw(2000)).summary_frame(),
    "plot_partial": lambda r: r.plot_partial("x0", quantiles=[0.1, 0.5, 0.9]),
    "residuals": lambda r: r.quantile_residuals(rng=0),
    "density band": lambda r: r.density(B).conf_int(),
    "projection band": lambda r: r.density(B, "cosine", 20).conf_int(),
    "kernel band": lambda r: r.density(B, method="kernel").conf_int(),
    "mise": lambda r: str(r.mise(B, "cosine")),
    "plot_densities": lambda r: r.plot_densities(),
    "plot_diagnostics": lambda r: r.plot_diagnostics(),
    "plot_effects": lambda r: r.plot_effects("arm"),
    "plot_survival": lambda r: r.plot_survival(),
    "save": lambda r: r.save(io.BytesIO()),
}


def draw(n):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(n, 20)), columns=COVARIATES)
    data["arm"] = arm = rng.integers(3, size=n)
    data["region"] = rng.integers(8, size=n)
    data["site"] = rng.integers(n // 20, size=n)
    data["y"] = rng.gumbel(0.3 * arm + 0.15 * data[COVARIATES].sum(axis=1))
    data["cost"] = rng.lognormal(0.3 * arm, 1.5)
    data["far"] = rng.normal(2.5 * arm)
    data["steep"] = rng.normal(0.3 * arm + 2 * data.x0)
    life = rng.weibull(1.3, n) * (1 + 0.3 * arm)
    lost = rng.uniform(0, 4, n)
    return data.assign(time=np.minimum(life, lost), event=life <= lost)


def timed(work, *arguments):
    start = time.perf_counter()
    try:
        work(*arguments)
    except InputError:
        return np.nan
    finally:
        plt.close("all")
    return time.perf_counter() - start


def sweep(data, formula, tilt, options):
    def fit():
        return DensityRatio.from_formula(formula, data, tilt=tilt).fit(**options)

    return {"fit": timed(fit)} | {name: timed(call, fit()) for name, call in CALLS.items()}


def main(sizes):
    warnings.simplefilter("ignore")
    for n in sizes:
        data = draw(n)
        table = pd.DataFrame({name: sweep(data, *model) for name, model in MODELS.items()})
        print(f"{n:,} rows\n{table.round(2).to_string(na_rep='')}\n", flush=True)


if __name__ == "__main__":
    main([int(size) for size in sys.argv[1:]] or [500, 50_000])
