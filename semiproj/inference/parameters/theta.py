"""The paper's theta for each sample, and what separation leaves of it."""

from collections.abc import Callable

import numpy as np

from ...blocks import Array
from ...data.design import MAX_PARAMS
from ...exceptions import InputError, listing
from ...likelihood.optimize.fit import Fit
from ...likelihood.optimize.separation import determined
from ...tilts.base import Tilt
from ..distributions.pooling import SmoothPooling, full_pooling
from ..variances.influence import Influence

MAX_NAMED = 1000  # samples that a message about separation sorts into sets
DRIFT_TOLERANCE = 1e-6  # rows whose drifts under separation differ by less keep a finite ratio
NEAR, FAR = 0.2, 1.0  # as `Design.overshoot` measures it
RARE = 0.05  # an extreme response that more than this share of the rows hold is a true bound


def _contrasts(fit: Fit, tilt: Tilt) -> Array:
    """Each sample's row of the design, less the reference's."""
    return fit.problem.design - fit.problem.design[tilt.data.design.reference]


def theta(fit: Fit, tilt: Tilt) -> Array:
    """A row for each sample but the reference: alpha, if w has one, and the slopes."""
    design = tilt.data.design
    table = tilt.sample_slopes(fit.slopes)
    exists = np.ones(table.shape, bool)
    if fit.solution.recession.size:
        gradients = map(tilt.slope_gradient, range(len(design)))
        exists = np.array([determined(each, fit.solution.recession) for each in gradients])
    table = np.where(exists, table, np.nan)
    if tilt.labels.has_alpha:
        normalisers = fit.likelihood.log_normalisers(fit.z)
        alpha = tilt.constant_gradient(_contrasts(fit, tilt)) @ fit.slopes
        alpha -= normalisers - normalisers[design.reference]
        table = np.column_stack([np.where(exists.all(1), alpha, np.nan), table])
    return table[design.others]


def _of_alphas(pooling: SmoothPooling, tilt: Tilt) -> Influence:
    """Of each other sample's alpha: its constant, less its log normaliser over the reference's."""
    design = tilt.data.design
    fit = pooling.fit
    normalisers = Influence.stack([pooling.log_normaliser(row)[1] for row in fit.problem.design])
    identity = np.eye(len(design))
    constants = tilt.constant_gradient(_contrasts(fit, tilt)[design.others])
    by_normalisers = normalisers.map(identity[design.reference] - identity[design.others])
    return pooling.of_coefficients(tilt, constants) + by_normalisers


def alpha_errors(fit: Fit, tilt: Tilt) -> Array:
    return _of_alphas(full_pooling(fit.binned()), tilt).errors


def cov_theta(fit: Fit, tilt: Tilt, values: Array) -> Array:
    """Of the rows of `values`, which is theta, laid end to end."""
    if values.size > 2 * MAX_PARAMS:
        raise InputError(
            f"theta has {values.size:,} entries, too many for a covariance. Use cov_params()."
        )
    if not values.size:
        return np.zeros((0, 0))
    pooling = full_pooling(fit)
    gradients = [tilt.slope_gradient(k) for k in tilt.data.design.others]
    influence = pooling.of_coefficients(tilt, np.vstack(gradients))
    if tilt.labels.has_alpha:
        count = len(values)
        slopes = count + np.arange(influence.size).reshape(count, influence.size // count)
        order = np.column_stack([np.arange(count), slopes]).ravel()
        influence = Influence.stack([_of_alphas(pooling, tilt), influence])[order]
    exists = np.where(np.isnan(values.ravel()), np.nan, 1)
    return influence.covariance() * np.outer(exists, exists)


def drift_together(fit: Fit, tilt: Tilt, rows: Array, others: Array) -> Array:
    """Rows x others: whether separation leaves the two with a finite ratio."""
    recession = fit.solution.recession
    if not recession.size:
        return np.ones((len(rows), len(others)), bool)
    other_drifts = tilt.drift(others, recession)
    gaps = [np.abs(other_drifts - drift).max(1) for drift in tilt.drift(rows, recession)]
    return np.array(gaps) <= DRIFT_TOLERANCE


def separation_message(fit: Fit, tilt: Tilt) -> str:
    """What to tell the user; empty if every coefficient that matters exists."""
    recession = fit.solution.recession
    if not recession.size:
        return ""
    problem = fit.problem
    exists = determined(tilt.to_params, recession)
    # Beyond the end of follow-up a sample may well have no mass, and that is no fault.
    ends = sum(problem.open_ends)
    if ends and exists.reshape(problem.columns, -1)[:, :-ends].all():
        return ""
    missing = np.array(tilt.labels.params)[~exists].tolist()
    who = "some rows from all the others"
    if problem.grouped and problem.samples <= MAX_NAMED:
        leader = drift_together(fit, tilt, problem.design, problem.design).argmax(1)
        labels = tilt.data.design.labels
        sets = [[labels[k] for k in np.flatnonzero(leader == first)] for first in np.unique(leader)]
        named = " | ".join(listing(members, 8) for members in sets)
        who = f"these sets of samples from one another: {named[:600]}"
    cure = tilt.cure_for_separation
    if tilt.labels.log_linear and len(missing) == len(fit.slopes) > recession.shape[1]:
        cure += " Another reference sample may show the contrasts that do exist."
    return (
        f"Separation: the tilt separates {who}. No finite estimate exists for "
        f"{listing(missing, 2)}. Any other coefficients, likelihood ratio tests, masses and "
        f"densities are still right. {cure}"
    )


def too_far(source: Callable[[], SmoothPooling], tilt: Tilt, design_rows: Array) -> Array:
    """Which rows of the user's design lie too far beyond the data to be answered.

    The model puts mass only on the responses observed. So past `NEAR`, a row is answered only while
    its mass does not pile up on the most extreme of them. A common extreme is a true bound, as zero
    is for a cost, and may well take most of the mass.
    """
    overshoot = tilt.data.design.overshoot(design_rows)
    far = overshoot > FAR
    doubtful = (overshoot > NEAR) & ~far
    if doubtful.any():
        problem = source().fit.problem
        values = problem.values
        at_extremes = np.vstack([values == end(values, 1)[:, None] for end in (np.min, np.max)])
        is_rare = at_extremes @ problem.totals <= 1 + RARE * problem.nobs
        masses = source().means(tilt.standardised(design_rows[doubtful]), 1.0 * at_extremes)
        far[doubtful] = (masses[:, is_rare] > 0.5).any(1)
    return far


def undetermined(fit: Fit, tilt: Tilt, rows: Array) -> Array:
    """At which rows of the standardised design separation leaves no distribution."""
    if not separation_message(fit, tilt):
        return np.zeros(len(rows), bool)
    return drift_together(fit, tilt, rows, fit.problem.design).sum(1) == 0
