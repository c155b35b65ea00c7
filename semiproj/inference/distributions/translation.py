"""From the model's masses and the own rows' to one distribution, on plain arrays.

The model's CDF is moved only as far as brings it within a fraction of a standard error of the own
rows' (limited translation: Efron and Morris 1971, JASA 66, 807-815). Where the model is right most
of its gain remains, and where it is wrong the bias is bounded. The result is then tilted to the own
rows' mean and variance, which take their whole correction.

All arrays run along *cells*, which are atoms or runs of them.
"""

import numpy as np
from scipy import optimize, special

from ...blocks import Array
from ...likelihood.optimize.curvature import DenseCurvature
from ...likelihood.optimize.newton import Point, newton

LEEWAY = 0.3  # in standard errors: a bias this large costs a 95% interval one point
MOST_RAISED = 10.0  # the factor on a cell's mass. With none, a far outlier would take up any gap
ROUNDING = 1e-13  # a step of a CDF that its sums cannot show. On an outlier it would move the mean
OUT_OF_REACH = 1e8  # a feature so large that its cell could hold only rounding
TOLERANCE, MAX_STEPS = 1e-20, 100  # the calibration's last decrement, and the most steps to it


def proper_cdf(signed_masses: Array, values: Array) -> Array:
    """The CDF nearest to that of masses that may be negative, at their sorted `values`.

    Weighting by the gaps between the values keeps the mean.
    """
    cdf = signed_masses.cumsum()[:-1]
    if signed_masses.min() < 0:
        cdf = optimize.isotonic_regression(cdf, weights=np.diff(values)).x
    return np.append(cdf.clip(0, 1), 1)


def within_leeway(model_cdf: Array, own_cdf: Array, unit_variance: float) -> Array:
    """The model's CDF, held near the own rows'. Their variance is `unit_variance` F (1 - F).

    Of the two binomial variances the larger counts, since rows that lack a tail show none there.
    """
    binomial = np.maximum(model_cdf * (1 - model_cdf), own_cdf * (1 - own_cdf)).clip(0)
    leeway = LEEWAY * np.sqrt(unit_variance * binomial)
    held = model_cdf.clip(own_cdf - leeway, own_cdf + leeway)
    # The leeway changes along the axis, so the result can dip. The two envelopes share that out.
    from_below = np.maximum.accumulate(held)
    from_above = np.minimum.accumulate(held[::-1])[::-1]
    return ((from_below + from_above) / 2).clip(0, 1)


def calibrated(masses: Array, features: Array, targets: Array) -> Array | None:
    """The masses nearest these under which features x cells have the means `targets`.

    Each mass is multiplied by U expit(b'x - log(U - 1)), for the b that maximises a concave dual
    (bounded calibration, as of a survey's weights). The features should be of order one. The result
    is None if no such masses are found.
    """
    is_near = np.abs(features).max(0) < OUT_OF_REACH
    masses = masses * is_near
    x = np.vstack([np.ones(len(masses)), features * is_near])
    totals = np.append(1, targets)
    shift = np.log(MOST_RAISED - 1)

    def evaluate(b: Array) -> Point:
        eta = b @ x - shift
        share = special.expit(eta)
        raised = MOST_RAISED * masses * share
        value = b @ totals + MOST_RAISED * masses @ special.log_expit(-eta)
        curvature = DenseCurvature(x * (raised * (1 - share)) @ x.T, 0)
        return Point(b, value, totals - x @ raised, curvature)

    start = evaluate(np.zeros(len(x)))
    found = newton(evaluate, start, tolerance=TOLERANCE, noise=ROUNDING, maxiter=MAX_STEPS)
    raised = masses * special.expit(found.point.z @ x - shift)
    return raised / raised.sum() if found.converged else None


def within_leeway_of(model: Array, signed: Array, y: Array, unit_variance: float) -> Array:
    """2 x cells: the `model`'s masses held near the `signed` ones, and those made proper.

    Both are found on the margin of y. Each cell keeps its share of its value's mass.
    """
    values, rank = np.unique(y, return_inverse=True)
    margin = np.bincount(rank, model)
    own_cdf = proper_cdf(np.bincount(rank, signed), values)
    cdf = within_leeway(margin.cumsum(), own_cdf, unit_variance)
    steps = np.diff([cdf, own_cdf], prepend=0)
    steps[steps < ROUNDING] = 0
    return steps[:, rank] * (model / margin[rank])
