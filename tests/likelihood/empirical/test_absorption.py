"""A wide factor as blocks, against the same model with dense columns."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from semiproj import DensityRatio
from semiproj.tilts import exponential
from tests.helpers import quietly

MODELS = {
    "a covariate": ("y ~ C(site) + x", {}),
    "a far origin": ("y ~ C(site, Sum) + year + I((year - 1990) ** 2)", {}),
    "an interaction": ("y ~ C(site) * C(arm) + x", {"tilt": "linear"}),
    "weights": ("y ~ C(arm) + C(site) + x", {"weights": "w"}),
    "censored": ("Surv(time, event) ~ C(site) + x", {"tilt": "linear"}),
    "censored and saturated": ("Surv(time, event) ~ C(site)", {"tilt": "linear"}),
    "a separated site": ("apart ~ C(site) + x", {"tilt": "linear"}),
}


@pytest.fixture(scope="module")
def sites():
    rng = np.random.default_rng(0)
    n = 900
    data = pd.DataFrame({"site": rng.integers(32, size=n), "arm": rng.integers(2, size=n)})
    data["x"] = rng.normal(data.site / 20)
    data["year"] = rng.uniform(2000, 2020, n)
    data["w"] = rng.uniform(1, 3, n)
    data["y"] = rng.normal(0.4 * data.x + rng.normal(0, 0.4, 32)[data.site])
    data["apart"] = data.y + 20 * (data.site == 5)
    life, lost = np.exp(data.y / 3).round(1), rng.uniform(0.5, 8, n)
    return data.assign(time=np.minimum(life, lost), event=life <= lost)


@pytest.mark.parametrize(("formula", "options"), MODELS.values(), ids=MODELS)
def test_blocks_change_no_figure(sites, formula, options, monkeypatch):
    blocked = quietly(DensityRatio.from_formula(formula, sites, **options))
    monkeypatch.setattr(exponential, "LEAST_LEVELS", 1000)
    dense = quietly(DensityRatio.from_formula(formula, sites, **options))
    assert blocked._fit.likelihood._absorbed and not dense._fit.likelihood._absorbed
    assert blocked.converged and blocked.separated == dense.separated
    for figure in "params", "bse", "tvalues", "llr":
        assert_allclose(getattr(blocked, figure), getattr(dense, figure), rtol=1e-5, atol=1e-7)
    assert_allclose(blocked.anova().pvalue, dense.anova().pvalue, rtol=1e-4)
