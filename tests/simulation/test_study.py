from types import SimpleNamespace

import numpy as np
import pytest
from scipy import special, stats

from semiproj.density import density
from semiproj.inference.parameters import hypothesis_test
from tests.simulation.study import EXPERIMENTS, in_range, simulate

RUNS = 200


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_p_values_and_intervals_are_calibrated(name):
    table = simulate(name, RUNS, n_jobs=1)
    assert in_range(name, table), table


def twice_too_often(df, statistic):
    """Inflate the statistic so that the test rejects 10% of true nulls at the 5% level."""
    return special.chdtrc(df, statistic * stats.chi2.isf(0.05, df) / stats.chi2.isf(0.1, df))


FAULTS = {"NaN": lambda df, x: np.nan, "never rejects": lambda df, x: 1.0, "twice": twice_too_often}


@pytest.mark.parametrize("fault", FAULTS.values(), ids=FAULTS)
@pytest.mark.parametrize("name", ["homogeneity_level", "pairwise_level"])
def test_the_study_catches_a_broken_test(name, fault, monkeypatch):
    monkeypatch.setattr(hypothesis_test, "special", SimpleNamespace(chdtrc=fault))
    assert not in_range(name, simulate(name, RUNS if fault is twice_too_often else 40, n_jobs=1))


@pytest.mark.parametrize("factor", [np.nan, 10, 1.645 / 1.96], ids=FAULTS)
def test_the_study_catches_a_broken_band(factor, monkeypatch):
    monkeypatch.setattr(
        density, "critical_value", lambda alpha, df: factor * stats.norm.isf(alpha / 2)
    )
    runs = RUNS if factor < 1 else 16
    assert not in_range("band_coverage", simulate("band_coverage", runs, n_jobs=1))
