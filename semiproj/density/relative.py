"""A density as the pooled one, smoothed, times its fitted ratio to it.

    g(y | x) = f(y) c(y | x),    c = P(y's bin | x) / P(y's bin)

One smoothing of f and one fit of the model then serve every row, and g moves smoothly with x. The
likelihood factors into the pooled responses and the rows given those (Qin 1998, Biometrika 85,
619-630), so the errors of f and of c are independent.
"""

from dataclasses import replace
from functools import cached_property, partial

import numpy as np
from scipy import interpolate

from ..blocks import Array
from ..inference.distributions.distribution import applied
from ..inference.distributions.marginal import among
from ..likelihood.problem.problem import mid_shares
from .curves import Curve, cells
from .masses import Masses


class RelativeCurve:
    """`node_of` gives each atom's bin. With `by_rank`, c is smooth in the pooled rank, not in y."""

    def __init__(
        self, masses: Masses, pooled: Masses, smooth: Curve, node_of: Array, by_rank: bool
    ) -> None:
        self.masses = masses
        self.pooled = pooled
        self.smooth = smooth
        values = masses.values
        inside = np.isin(values, list(smooth.spikes), invert=True) & (pooled.masses > 0)
        self._bin_of = np.full(len(values), -1)
        self.bins, bin_of = np.unique(node_of[inside], return_inverse=True)  # that the curve is in
        self._bin_of[inside] = bin_of
        self.bin_shares = np.bincount(node_of, pooled.distribution.masses)[self.bins]
        self._own = np.bincount(bin_of, masses.masses[inside]) + 1e-300
        self.curve_shares = np.bincount(bin_of, pooled.masses[inside])

        at, widths = cells(smooth.nodes, masses.support.discrete)
        smooth_masses = smooth.function(at) * widths
        self._knots = np.bincount(bin_of, (values * pooled.masses)[inside]) / self.curve_shares
        if by_rank and not masses.support.discrete:  # under f, since the data's ranks are rough
            self._knots = np.interp(mid_shares(self.curve_shares), mid_shares(smooth_masses), at)
        self.has_knot = np.append(True, np.diff(self._knots) > 0)
        self.knots = self._knots[self.has_knot]
        logs = np.log(self._own / self.curve_shares)[self.has_knot]
        self._log_ratio = interpolate.PchipInterpolator(self.knots, logs)
        self._factor = self._own.sum() / (smooth_masses @ self._ratio(at))

    def _ratio(self, y: Array) -> Array:
        return np.exp(self._log_ratio(y.clip(*self._knots[[0, -1]])))

    def __call__(self, y: Array) -> Array:
        return self._factor * self._ratio(y) * self.smooth.function(y)

    @cached_property
    def _log_covariance(self) -> Array:
        """Of log c in the bins."""
        indicators = applied(partial(among, len(self._own)), self._bin_of)

        own, pooled = (
            m.distribution.expect(indicators, False)[1] for m in (self.masses, self.pooled)
        )
        return (
            own.scale(1 / self._own.clip(1e-100)) - pooled.scale(1 / self.curve_shares)
        ).covariance()

    def covariance(self, y: Array, diagonal: bool) -> Array:
        """Of log f and log c, each less its mean under g, since g is normalised."""
        shares = self._own / self._own.sum()
        identity = np.eye(len(shares))[self.has_knot]
        spline = interpolate.make_interp_spline(self.knots, identity, 1)
        by_bin = spline(y.clip(*self._knots[[0, -1]])) - shares
        relative = by_bin @ self._log_covariance @ by_bin.T

        at = np.append(y, self._knots)
        by_point = np.hstack([np.eye(len(y)), np.tile(-shares, (len(y), 1))])
        by_point /= self.smooth.function(at).clip(1e-100)
        relative += by_point @ self.smooth.covariance(at, False) @ by_point.T
        if self.smooth.spikes:  # then the curve's own mass is in doubt too
            relative += shares @ self._log_covariance @ shares
        total = np.outer(self(y), self(y)) * relative
        return total.diagonal() if diagonal else total


def relative_curve(
    masses: Masses, pooled: Masses, smooth: Curve, node_of: Array, by_rank: bool
) -> Curve:
    """`smooth` is the curve of the `pooled` masses."""
    masses = replace(masses, support=replace(masses.support, spikes=tuple(smooth.spikes)))
    pooled = replace(pooled, support=masses.support)
    if not masses.has_spread or len(np.unique(node_of[pooled.masses > 0])) < 2:
        return replace(masses.as_points(), discrete=smooth.discrete)
    function = RelativeCurve(masses, pooled, smooth, node_of, by_rank)
    return replace(
        smooth,
        function=function,
        covariance=function.covariance,
        spikes=masses.spikes,
        description=f"the fitted ratio, times the pooled {smooth.description}",
        pooling=masses.pooling,
        size=masses.size / masses.masses.sum(),
    )
