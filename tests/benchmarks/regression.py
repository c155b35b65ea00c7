"""Predicted quantiles on real regressions, against six R peers.

    python -m tests.benchmarks.regression [tuning] [held-out] [peers]

The peers' losses on the held-out sets are frozen in peer_pinball.json. "peers" measures them again,
which needs R with quantreg, rms, mgcv and ranger. "tuning" prints semiproj's loss alone.
"""

import json
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import stats

from semiproj import DensityRatio
from tests.benchmarks.regression_sets import HELD_OUT, TUNING

FROZEN = Path(__file__).with_name("peer_pinball.json")
LEVELS = np.arange(1, 20) / 20


def peer_losses(regression, size):
    """A peer that fails on any split is left out."""
    runs = []
    for run in range(regression.runs[size]):
        with tempfile.TemporaryDirectory() as folder:
            files = [f"{folder}/train.csv", f"{folder}/test.csv"]
            for rows, file in zip(regression.split(size, run), files, strict=True):
                rows.to_csv(file, index=False)
            command = ["Rscript", FROZEN.with_name("peers.R"), *files]
            output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        lines = (line.split() for line in output.splitlines() if line.startswith("loss "))
        runs.append({name: float(loss.replace("NA", "nan")) for _, name, loss in lines})
    losses = pd.DataFrame(runs).mean(skipna=False)
    return {name: float(f"{loss:.6g}") for name, loss in losses[np.isfinite(losses)].items()}


def freeze_peers():
    cases = [(regression, size) for regression in HELD_OUT for size in regression.runs]
    frozen = {f"{each.name}.{size}": peer_losses(each, size) for each, size in cases}
    lines = (f"{json.dumps(name)}: {json.dumps(losses)}" for name, losses in frozen.items())
    FROZEN.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def scored(regression, size, run):
    """The pinball loss, and the coverage of the 90% interval. NaN becomes the pooled quantile."""
    warnings.simplefilter("ignore")
    train, test = regression.split(size, run)
    res = DensityRatio.from_formula(regression.formula, train).fit()
    quantiles = res.predict(test, quantiles=LEVELS).to_numpy()
    quantiles = np.where(np.isnan(quantiles), np.quantile(train.y, LEVELS), quantiles)
    errors = test.y.to_numpy()[:, None] - quantiles
    loss = np.maximum(LEVELS * errors, (LEVELS - 1) * errors).mean()
    return loss, np.mean((errors[:, 0] >= 0) & (errors[:, -1] <= 0))


def mean_scores(regression, size):
    jobs = (delayed(scored)(regression, size, run) for run in range(regression.runs[size]))
    return np.mean(Parallel(-1)(jobs), axis=0)


def report(regressions):
    peers = json.loads(FROZEN.read_text())
    rows = {}
    for regression in regressions:
        for size in regression.runs:
            loss, covered = mean_scores(regression, size)
            losses = pd.Series({"semiproj": loss} | peers[f"{regression.name}.{size}"])
            rows[regression.name, size] = {"covers": covered, **losses / losses.iloc[1:].min()}
    table = pd.DataFrame(rows).T
    print(table.round(3).to_string())
    ratios = table.drop(columns="covers")
    means = ratios.apply(lambda column: stats.gmean(column.dropna()))
    overall = {"geometric mean": means, "worst": ratios.max(), "best in": ratios.idxmin(axis=1)}
    overall["best in"] = overall["best in"].value_counts()
    print(pd.DataFrame(overall).round(3).to_string())
    print(f"90% intervals cover {table.covers.mean():.1%}\n")


if __name__ == "__main__":
    chosen = sys.argv[1:] or ["held-out"]
    if "peers" in chosen:
        freeze_peers()
    if "tuning" in chosen:
        losses = [mean_scores(each, size)[0] for each in TUNING for size in each.runs]
        print(f"Geometric mean of the losses: {stats.gmean(losses):.5g}")
    if "held-out" in chosen:
        report(HELD_OUT)
