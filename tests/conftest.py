import matplotlib
import numpy as np
import pandas as pd
import pytest

from semiproj import DensityRatio, datasets

matplotlib.use("Agg")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    import matplotlib.pyplot as plt

    plt.close("all")


@pytest.fixture(scope="session")
def penguins():
    return DensityRatio.from_formula(
        "flipper_length_mm ~ C(species)", datasets.load_penguins()
    ).fit()


@pytest.fixture
def data():
    """Three normal samples, with a second factor and response, a covariate, weights, clusters."""
    rng = np.random.default_rng(0)
    code = np.repeat([0, 1, 2], [60, 50, 40])
    return pd.DataFrame(
        {
            "y": rng.normal(5 + 0.5 * code, 1 + 0.1 * code),
            "group": np.array(list("abc"))[code],
            "sex": rng.choice(["f", "m"], 150),
            "x": rng.normal(size=150),
            "z": rng.normal(0.3 * code),
            "count": rng.integers(1, 4, 150),
            "w": rng.uniform(0.5, 2, 150),
            "school": rng.integers(25, size=150),
        }
    )


@pytest.fixture
def res(data):
    return DensityRatio.from_formula("y ~ C(group)", data).fit()
