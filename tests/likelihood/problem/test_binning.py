"""Large one-way fits are made on bins. The plain sums are the yardstick."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from semiproj import DensityRatio
from semiproj.likelihood.empirical import dual

SAMPLES = {
    "normal": lambda rng, group: rng.normal(group / 8, 1 + group / 20),
    "skewed": lambda rng, group: rng.lognormal(group / 20),
    "far apart": lambda rng, group: rng.normal(group),
    "outlier": lambda rng, group: np.append(rng.normal(group[1:] / 8), 1e6),
    "step": lambda rng, group: rng.normal(size=len(group)) * (1 + (group > 4)),
    "spike": lambda rng, group: rng.gamma(2, 1 + group / 8) * (rng.random(len(group)) > 0.1),
}


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("kind", SAMPLES)
def test_bins_change_no_figure(monkeypatch, kind, weighted):
    rng = np.random.default_rng(0)
    group = rng.integers(9, size=60_000)
    y = SAMPLES[kind](rng, group)
    options = {
        "tilt": {"spike": "two-part", "step": "y + I(y > 1) + I(y > 2)"}.get(kind, "normal"),
        "freq_weights": rng.integers(1, 4, len(y)) if weighted else None,
    }
    fast = DensityRatio(y, group, **options).fit()
    assert fast._fit.likelihood._aggregate is not None
    monkeypatch.setattr(dual.ExponentialDual, "_aggregate", None)
    plain = DensityRatio(y, group, **options).fit()
    assert_allclose((fast.params - plain.params) / plain.bse, 0, atol=1e-5)
    assert_allclose(fast.bse, plain.bse, rtol=1e-5)
    assert_allclose(fast.llr, plain.llr, atol=1e-5)
