"""Awkward samples from a seed, and an exact verdict on whether they are separated."""

import numpy as np
from scipy import optimize


def awkward(seed):
    """Varies the sizes, overlap, tails, ties, outliers, scale and origin."""
    rng = np.random.default_rng(seed)
    m = rng.integers(2, 6)
    group = np.repeat(
        range(m), rng.integers(1, rng.choice([6, 15, 60]), m) + rng.choice([0, 2, 10])
    )
    noise = [rng.standard_normal, rng.standard_cauchy, rng.standard_exponential][rng.integers(3)](
        len(group)
    )
    y = (
        rng.choice([0, 0.5, 2, 6]) * rng.normal(size=m)[group]
        + np.exp(0.4 * rng.normal(size=m))[group] * noise
    )
    if rng.random() < 0.3:
        y = y.round(rng.integers(2))
    for _ in range(rng.choice([0, 0, 1, 2])):
        y[rng.integers(len(y))] = rng.choice([999, -999, 1e6, -1e6])
    y = (y + rng.choice([0, 0, 2000, 2.0**30])) * 2.0 ** rng.choice([0, 0, -20, 20])
    return y, group, ["linear", "normal"][rng.integers(2)]


def separated(y, group, degree):
    """Whether a linear programme finds a direction along which no row's own sample ever loses."""
    m, distance = group.max() + 1, np.abs(y - np.median(y))
    z = (y - np.median(y)) / np.median(distance[distance > 0])
    q = np.vander(z, degree + 1)
    q /= np.linalg.norm(q, axis=1, keepdims=True)
    axes = np.eye(m)
    rows = np.array(
        [
            np.kron(axes[g] - axes[k], row)
            for g, row in zip(group, q, strict=True)
            for k in range(m)
            if k != g
        ]
    )
    tight = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}
    found = optimize.linprog(
        -rows.sum(0), -rows, np.zeros(len(rows)), bounds=(-1, 1), options=tight
    )
    return found.status == 0 and -found.fun > 1e-7
