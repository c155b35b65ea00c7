import numpy as np
import pytest

from tests.simulation.study import EXPERIMENTS, rates


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_rates_are_in_range_up_to_monte_carlo_error(name):
    found, runs = rates(name, 240)
    low, high = EXPERIMENTS[name][1]
    assert found.between(
        low - 3 * np.sqrt(low * (1 - low) / runs), high + 3 * np.sqrt(high * (1 - high) / runs)
    ).all(), found
