"""Known densities to draw samples from."""

import zlib
from dataclasses import dataclass

import numpy as np
from scipy import stats

TERMS = {
    "linear": lambda y: [y],
    "normal": lambda y: [y, y * y],
    "gamma": lambda y: [y, np.log(y)],
    "beta": lambda y: [np.log(y), np.log1p(-y)],
    "np.log(y)": lambda y: [np.log(y)],
    "np.tanh(y)": lambda y: [np.tanh(y)],
}


@dataclass
class Shape:
    name: str
    span: tuple
    curves: list
    sizes: list
    tilt: str
    right: bool = True

    def truth(self):
        edges = np.linspace(*self.span, 8001)
        grid = (edges[1:] + edges[:-1]) / 2
        heights = np.array([curve(grid) for curve in self.curves])
        return edges, grid, heights / (heights @ np.diff(edges))[:, None]

    def draw(self, replicate):
        rng, (edges, _, heights) = (
            np.random.default_rng([zlib.crc32(self.name.encode()), replicate]),
            self.truth(),
        )
        cdfs = [np.append(0, row.cumsum()) / row.sum() for row in heights]
        y = [np.interp(rng.random(n), cdf, edges) for n, cdf in zip(self.sizes, cdfs, strict=True)]
        return np.concatenate(y), np.repeat(range(len(y)), self.sizes)


def normals(*parts):
    return lambda y: sum(weight * stats.norm.pdf(y, mean, sd) for weight, mean, sd in parts)


def tilted(name, span, base, sizes, tilt, *slopes):
    curves = [
        base,
        *(
            lambda y, b=b: base(y) * np.exp(np.atleast_1d(b) @ np.array(TERMS[tilt](y)))
            for b in slopes
        ),
    ]
    return Shape(name, span, curves, sizes, tilt)


def wrong(name, span, curves, sizes, tilt):
    return Shape(name, span, [getattr(curve, "pdf", curve) for curve in curves], sizes, tilt, False)


KURTOTIC = normals((2 / 3, 0, 1), (1 / 3, 0, 0.2))
TRIMODAL = normals((0.45, -1.2, 0.6), (0.45, 1.2, 0.6), (0.1, 0, 0.25))
COMB = normals(*((2.0**-j, 4.5 - 6 * 0.6**j, 0.6 * 0.55**j) for j in range(4)))
SHAPES = [
    tilted("normal, small", (-8, 8), stats.norm.pdf, [25] * 3, "linear", 0.5, -0.5),
    tilted(
        "normal, unequal spread",
        (-10, 10),
        stats.norm.pdf,
        [150] * 3,
        "normal",
        [0.5, 0.2],
        [-1, -0.3],
    ),
    tilted("normal, large", (-8, 8), stats.norm.pdf, [1500] * 2, "linear", 0.7),
    tilted("logistic", (-25, 25), stats.logistic.pdf, [120] * 4, "linear", 0.2, -0.2, 0.1),
    tilted("Laplace", (-20, 20), stats.laplace.pdf, [150] * 3, "np.tanh(y)", 0.6, -0.6),
    tilted("t(3)", (-80, 80), stats.t(3).pdf, [100] * 4, "np.tanh(y)", 0.5, -0.5, 0.9),
    tilted("Gumbel", (-5, 25), stats.gumbel_r.pdf, [80] * 4, "linear", 0.2, -0.3, -0.6),
    tilted("skew normal", (-7, 4), stats.skewnorm(-4).pdf, [50] * 5, "linear", 0.5, -0.5, 1, -0.2),
    tilted(
        "mild shoulder",
        (-7, 7),
        normals((0.7, 0.5, 0.7), (0.3, -0.7, 1)),
        [70] * 3,
        "linear",
        0.4,
        -0.4,
    ),
    tilted("gamma(1.7)", (0, 40), stats.gamma(1.7).pdf, [150] * 3, "gamma", [0.2, 0.3], [-0.3, 1]),
    tilted(
        "gamma(6)", (0, 50), stats.gamma(6).pdf, [60] * 4, "gamma", [0.1, 0], [-0.2, 2], [0, -1.5]
    ),
    tilted("Weibull", (0, 5), stats.weibull_min(2.2).pdf, [100] * 3, "np.log(y)", 0.7, -0.4),
    tilted("lognormal", (0, 120), stats.lognorm(0.9).pdf, [120] * 3, "np.log(y)", 0.5, -0.2),
    tilted("Lomax", (0, 100), stats.lomax(3).pdf, [150] * 3, "np.tanh(y)", 1, -1),
    tilted("half normal", (0, 7), stats.norm.pdf, [80] * 3, "linear", 0.6, -0.6),
    tilted("truncated normal", (2, 5), stats.norm(3, 1).pdf, [150] * 3, "linear", 0.5, -0.5),
    tilted("beta(3, 3)", (0, 1), stats.beta(3, 3).pdf, [80] * 4, "beta", [1, 0], [-1, 1], [2, -1]),
    tilted("beta(1, 3)", (0, 1), stats.beta(1, 3).pdf, [120] * 3, "linear", 1.5, -1),
    tilted("triangular", (-1, 2), stats.triang(0.3, -1, 3).pdf, [200] * 3, "linear", 0.6, -0.6),
    tilted("kurtotic", (-6, 6), KURTOTIC, [200] * 3, "linear", 0.4, -0.4),
    tilted(
        "two modes",
        (-6, 6),
        normals((0.5, -1, 2 / 3), (0.5, 1, 2 / 3)),
        [100] * 3,
        "linear",
        0.4,
        -0.3,
    ),
    tilted(
        "far modes", (-8, 9), normals((0.6, -3, 0.7), (0.4, 3, 1)), [80] * 3, "linear", 0.15, -0.1
    ),
    tilted("three modes", (-6, 6), TRIMODAL, [400] * 3, "linear", 0.3, -0.3),
    tilted("comb", (-5, 6), COMB, [400] * 3, "linear", 0.2, 0.4),
    tilted(
        "one large arm",
        (-7, 8),
        normals((0.75, 0, 1), (0.25, 1.5, 0.4)),
        [1000, 40, 20],
        "linear",
        0.4,
        -0.3,
    ),
    wrong(
        "wrong: spread",
        (-12, 12),
        [stats.norm(0, 1), stats.norm(0, 2.2), stats.norm(1, 0.7)],
        [120] * 3,
        "linear",
    ),
    wrong(
        "wrong: slightly", (-8, 8), [stats.norm(0, 1), stats.norm(0.4, 1.25)], [150] * 2, "linear"
    ),
    wrong(
        "wrong: skew",
        (-8, 12),
        [stats.norm, stats.gumbel_r(-0.5, 0.8), stats.laplace(0, 0.7)],
        [300] * 3,
        "normal",
    ),
    wrong(
        "wrong: modes",
        (-7, 7),
        [stats.norm(0, 1.4), normals((0.5, -1.2, 0.6), (0.5, 1.2, 0.6))],
        [100] * 2,
        "normal",
    ),
    wrong(
        "wrong: edges",
        (0, 20),
        [stats.expon, stats.uniform(0, 3), stats.gamma(3, scale=0.5)],
        [200] * 3,
        "linear",
    ),
]
