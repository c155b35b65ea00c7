"""The functions of the response that the penalised model tilts by.

Three sets depend on a response only through its pooled mid-rank u, so no outlier can steer them
and no monotone change of scale can alter them. With z the normal score of u:

    location    z
    spread      z^2, and with several responses the products of their z
    shape       cos(j pi u) / j, so that finer departures are expected to be smaller

Each set is orthogonal to those before it under the pooled distribution, and has total variance one.
A last set, the *tilt*, is what those leave of the standardised h. It is not scaled up again, since
where little is left, that is only the noise of the ranks.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from ...blocks import Array

ZERO = 0  # the position of the function that pads a level's own
ROUNDING = 1e-10  # a variance that small is what is left of a function that others span
COLLINEAR = 1e-9  # a relative singular value that a regression takes for zero


def _raw(ranks: Array, h: Array, cosines: int) -> dict[str, Array]:
    """Each set before it is made orthogonal. `ranks` is responses x points."""
    z = special.ndtri(ranks)
    first, second = np.triu_indices(len(z))
    orders = np.arange(1, cosines + 1)[:, None]
    return {
        "constant": np.ones((1, z.shape[1])),
        "location": z,
        "spread": z[first] * z[second],
        "shape": np.vstack([np.cos(np.pi * orders * u) / orders for u in ranks]),
        "tilt": h,
    }


def whitening(rows: Array, weights: Array) -> Array:
    """The matrix that makes these rows orthonormal under weights that sum to one.

    It has fewer rows where they are dependent.
    """
    _, lengths, directions = np.linalg.svd((rows * np.sqrt(weights)).T, full_matrices=False)
    kept = lengths**2 > ROUNDING * max(lengths.max(initial=0) ** 2, 1)
    return directions[kept] / lengths[kept, None]


def regression(rows: Array, on: Array, weights: Array) -> Array:
    """Rows x regressors: the weighted least squares fit of each of `rows` on the rows of `on`."""
    root = np.sqrt(weights)
    x, y = on * root, rows * root
    scale = np.linalg.norm(x, axis=1) + 1e-300
    return np.linalg.lstsq(x.T / scale, y.T, rcond=COLLINEAR)[0].T / scale


@dataclass(frozen=True)
class Shapes:
    cosines: int
    mix: Array  # from the raw functions, end to end, to the orthogonal ones
    sets: dict[str, Array]  # the positions of each set's functions; none is empty

    @classmethod
    def of(cls, ranks: Array, h: Array, weights: Array, cosines: int, order: list[str]) -> Shapes:
        """Make the sets named in `order` orthogonal, at points whose weights sum to one."""
        raw = _raw(ranks, h, cosines)
        values = np.vstack(list(raw.values()))
        owner = np.repeat(list(raw), [len(each) for each in raw.values()])
        selectors = np.eye(len(values))
        mix = selectors[owner == "constant"]
        sets = {}
        for name in order:
            own = selectors[owner == name]
            if name == "tilt":
                own -= np.outer(own @ values @ weights, mix[0])
                own = whitening(own @ values, weights) @ own
            own = own - regression(own @ values, mix @ values, weights) @ mix
            if name in ("location", "spread"):
                own = whitening(own @ values, weights) @ own
            variance = np.square(own @ values).sum(0) @ weights
            if variance > ROUNDING:
                sets[name] = len(mix) - 1 + np.arange(len(own))
                mix = np.vstack([mix, own if name == "tilt" else own / np.sqrt(variance)])
        return cls(cosines, mix[1:], sets)

    def functions(self, ranks: Array, h: Array, *further: Array) -> Array:
        """A table's functions x points: one that is zero, the shapes, and then any further ones."""
        return np.vstack([np.zeros(ranks.shape[1]), self(ranks, h), *further])

    def positions(self, name: str) -> Array:
        """Of one set among those functions."""
        return ZERO + 1 + self.sets[name]

    @property
    def first_further(self) -> int:
        return ZERO + 1 + len(self.mix)

    def __call__(self, ranks: Array, h: Array) -> Array:
        """Functions x points."""
        return self.mix @ np.vstack(list(_raw(ranks, h, self.cosines).values()))
