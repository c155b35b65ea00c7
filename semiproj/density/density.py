"""`Density`: an estimated distribution, made of a curve, point masses, or both."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .. import plots
from ..exceptions import InputError, check_choice
from ..inference.coefficients import critical_value
from ..inference.resampling import Seed
from ..likelihood.problem import Array, chunks
from .curves import Curve, nearest_density

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Density:
    """An estimated density, or probability mass function. Call it on any array.

    Attributes
    ----------
    basis, k, coef
        The series: ``k`` counts its terms, the first included. For the automatic average these describe its leading
        member, and `components` lists them all. None for the log-series and the kernel.
    bandwidth : float or None
    components : DataFrame
        What was averaged, with the weights.
    pooling : float
        The weight on the estimate from all the data: 1 is the paper's estimator and 0 the classical one.
    support : tuple
        The curve is zero outside it.
    discrete : bool
        If True, calling gives probabilities.
    atoms : Series
        Point masses: all of a discrete law, or spikes beside the curve, whose own mass is the rest.

    Examples
    --------
    >>> density = res.density("Gentoo", "cosine", 12)
    >>> density.k, density([200, 215]).round(3).tolist(), round(float(density.ppf(0.5)))
    (12, [0.0, 0.064], 216)
    """

    def __init__(
        self, parts: list[tuple[float, Curve]], pooling: float, nonnegative: bool, label: str, name: str
    ) -> None:
        self._parts, self._nonnegative, self._label, self._name = parts, nonnegative, label, name
        self._leader = leader = max(parts, key=lambda part: part[0])[1]
        domain = leader.evidence.domain
        self.pooling, self.discrete, self.bandwidth = pooling, domain.points is not None, leader.bandwidth
        self.basis, self.coef = leader.basis, leader.coef
        if leader.coef is not None and all(curve.basis is leader.basis for _, curve in parts):
            series = [share * np.asarray(curve.coef) for share, curve in parts]
            self.coef = np.sum([np.pad(coef, (0, max(map(len, series)) - len(coef))) for coef in series], axis=0)
        self.k = None if self.coef is None else len(self.coef)

        self._nodes = np.unique(np.concatenate([curve.nodes for _, curve in parts]))
        self.support = float(self._nodes[0]), float(self._nodes[-1])
        if domain.given or (leader.basis is not None and not leader.components):
            low, high = (domain.low, domain.high) if leader.basis is None or leader.components else leader.basis.support
            self.support = max(low, domain.low), min(high, domain.high)
        laws = [(share, curve.evidence.values, curve.evidence.law.masses) for share, curve in parts]
        spikes = {at: sum(share * masses[values == at].sum() for share, values, masses in laws) for at in domain.spikes}
        self._spikes = pd.Series(spikes, dtype=float)

    def _raw(self, y: Array) -> Array:
        return np.asarray(sum(share * curve.function(y) for share, curve in self._parts))

    @cached_property
    def _cells(self) -> tuple[Array, float, float]:
        """The true density's mass in each cell between nodes (or on each point), and the cut and factor behind it."""
        nodes = self._nodes
        widths = np.ones(len(nodes)) if self.discrete else np.diff(nodes)
        heights = self._raw(nodes if self.discrete else nodes[:-1] + widths / 2)
        mass = max(1 - self._spikes.sum(), 0)
        if self._leader.basis is None:  # positive already, and it must stay so
            cut, factor = 0.0, mass / (heights @ widths)
        else:
            cut, factor = nearest_density(heights, widths, mass)
        if mass > 1e-9 and not factor:
            raise InputError("The series is nowhere positive: the basis misses the data. Check its location and scale.")
        return factor * np.maximum(heights - cut, 0) * widths, cut, factor

    def __call__(self, y: ArrayLike) -> Any:
        """The density at each y: of the continuous part if there are spikes, and the probability if discrete."""
        at = np.asarray(y, float)
        inside = np.isin(at, self._nodes) if self.discrete else (at >= self.support[0]) & (at <= self.support[1])
        inside &= np.isfinite(at)
        heights, raw = np.where(np.isnan(at), np.nan, 0.0), self._raw(at[inside])
        heights[inside] = self._cells[2] * np.maximum(raw - self._cells[1], 0) if self._nonnegative else raw
        return heights[()]

    @cached_property
    def atoms(self) -> pd.Series:
        atoms = pd.Series(self(self._nodes), self._nodes) if self.discrete else self._spikes
        return atoms.rename("probability").rename_axis(self._name)

    @property
    def components(self) -> pd.DataFrame:
        rows = [
            row | {"weight": share * row["weight"], "pooled": curve is self._parts[0][1] and self.pooling > 0}
            for share, curve in self._parts
            for row in curve.components or [{"estimate": curve.choice, "weight": 1.0}]
        ]
        return pd.DataFrame(rows)

    @cached_property
    def _staircase(self) -> tuple[Array, Array]:
        """The CDF as a polyline; a point mass is an upright segment."""
        if not self._nonnegative:
            raise InputError("With nonnegative=False the series is no distribution. Leave that option out.")
        points, jumps = self.atoms.index.to_numpy(float), self.atoms.to_numpy()
        y = np.union1d(self._nodes, points)
        smooth = np.zeros(len(y)) if self.discrete else np.interp(y, self._nodes, np.append(0, self._cells[0].cumsum()))
        steps = np.append(0, jumps.cumsum())
        heights = np.column_stack([smooth + steps[points.searchsorted(y, side)] for side in ("left", "right")]).ravel()
        return np.repeat(y, 2), heights / heights[-1]

    def cdf(self, y: ArrayLike) -> Any:
        """The probability of a value at or below y, point masses included."""
        return np.interp(np.asarray(y, float), *self._staircase, left=0, right=1)

    def ppf(self, q: ArrayLike) -> Any:
        """The left-continuous inverse of `cdf`."""
        levels, (y, heights) = np.asarray(q, float), self._staircase
        if not ((levels >= 0) & (levels <= 1)).all():
            raise InputError("q must lie between 0 and 1: the median is 0.5, not 50.")
        after = heights.searchsorted(np.maximum(levels, 1e-300)).clip(1, len(y) - 1)
        share = (levels - heights[after - 1]) / (heights[after] - heights[after - 1])
        return y[after - 1] + share * (y[after] - y[after - 1])

    def rvs(self, size: int | tuple[int, ...] | None = None, *, rng: Seed = None) -> Any:
        """Random draws."""
        return self.ppf(np.random.default_rng(rng).random(size))

    def _covariance(self, y: Array, diagonal: bool) -> Array:
        # The pooled estimate is uncorrelated with its difference from the own-sample one.
        own = (1 - self.pooling) ** 2
        weights = [1.0] if len(self._parts) == 1 else [1 - own, own]
        parts = zip(weights, self._parts, strict=True)
        return np.asarray(sum(weight * curve.influence(y).covariance(diagonal) for weight, (_, curve) in parts))

    def _window(self) -> Array:
        """Points across the bulk of the curve: nearly all of its mass, less any tail too low to see."""
        nodes, masses = self._nodes, self._cells[0]
        if self.discrete and len(nodes) <= 30:
            return nodes
        cumulative, heights = masses.cumsum(), masses if self.discrete else masses / np.diff(nodes)
        first, inner_first, inner_last, last = cumulative.searchsorted(
            cumulative[-1] * np.array([0.002, 0.05, 0.95, 0.998])
        )
        visible = np.flatnonzero(heights >= heights[first : last + 1].max() / 300)
        first, last = np.clip(visible[0], first, inner_first), np.clip(visible[-1], inner_last, last)
        if self.discrete:
            return nodes[first : last + 1]
        low, high = nodes[first], nodes[last + 1]
        pad = 0.08 * (high - low)
        even = np.linspace(max(low - pad, self.support[0]), min(high + pad, self.support[1]), 401)
        return np.union1d(
            even, nodes[cumulative.searchsorted(cumulative[-1] * np.linspace(0.01, 0.99, 99))].clip(low, high)
        )

    def _bin_edges(self, size: float) -> Array:
        """For a histogram of a sample of this size; rounded values fall evenly into the bins."""
        y, domain = self._window(), self._leader.evidence.domain
        if self.discrete:
            half = np.diff(self._nodes).min() / 2
            return np.unique(np.round(np.concatenate([y - 0.8 * half, y + 0.8 * half]), 12))
        values = np.unique(self._leader.evidence.values)
        step = np.diff(values).min() if len(values) > 1 else 0.0
        width = np.ptp(y) / np.clip(2.5 * size ** (1 / 3), 8, 60)
        start = y[0]
        if step > width / 50:
            width = max(round(width / step), 1) * step
            start = domain.first - step / 2 - width * np.ceil((domain.first - step / 2 - y[0]) / width)
        return np.unique(np.arange(start, y[-1] + width, width).clip(domain.low, domain.high))

    def conf_int(self, y: ArrayLike | None = None, alpha: float = 0.05, *, simultaneous: bool = False) -> pd.DataFrame:
        """A band that includes the uncertainty in theta.

        It is a band for the smoothed density that this estimate aims at: it leaves out the smoothing bias, and the
        noise of choosing the basis and the truncation.

        Parameters
        ----------
        y : array_like, optional
            By default, a grid over the bulk of the distribution.
        alpha : float
        simultaneous : bool
            Widen the band so that it holds at all of y at once.

        Returns
        -------
        DataFrame
            Columns ``density``, ``se``, ``lower`` and ``upper``, indexed by y.

        Examples
        --------
        >>> res.density("Gentoo", "cosine", 12).conf_int([215]).round(3).values.tolist()
        [[0.064, 0.006, 0.052, 0.076]]
        """
        at = self._window() if y is None else np.asarray(y, float).ravel()
        if not at.size or not np.isfinite(at).all():
            raise InputError("y must be one or more finite numbers.")
        critical = critical_value(alpha, self._leader.evidence.law.fit.df)
        variances = np.concatenate([self._covariance(at[part], True) for part in chunks(len(at), 512)])
        heights, errors = self(at), np.sqrt(variances) * ((at >= self.support[0]) & (at <= self.support[1]))
        if simultaneous and errors.max() > 0:
            critical *= self._widening(np.unique(at[errors > 1e-3 * errors.max()]), alpha)
        lower, upper = heights - critical * errors, heights + critical * errors
        if self._nonnegative:  # the variance grows with the density, so limits are symmetric in its square root
            shift = (critical * errors) ** 2 / np.maximum(4 * heights, 2 * critical * errors + 1e-300)
            lower, upper = np.where(2 * heights > critical * errors, lower + shift, 0), upper + shift
        table = {
            "density": heights,
            "se": errors,
            "lower": lower,
            "upper": np.minimum(upper, 1) if self.discrete else upper,
        }
        return pd.DataFrame(table, pd.Index(at, name=self._name))

    def _widening(self, y: Array, alpha: float) -> float:
        """The quantile of the largest standardised error over y, relative to that of one error."""
        covariance = self._covariance(y[:: len(y) // 200 + 1], False)
        scale = np.sqrt(np.maximum(covariance.diagonal(), 1e-300))
        values, vectors = np.linalg.eigh(covariance / scale / scale[:, None])
        root = vectors[:, values > 1e-6] * np.sqrt(values[values > 1e-6])
        draws = np.random.default_rng(0).standard_normal((10_000, root.shape[1])) @ root.T
        return max(np.quantile(np.abs(draws).max(1), 1 - alpha) / critical_value(alpha, None), 1.0)

    def plot(
        self, ax: Axes | None = None, *, band: str | None = "pointwise", alpha: float = 0.05, **style: Any
    ) -> Axes:
        """Draw the estimate, with a ``"pointwise"`` or ``"simultaneous"`` band or None. `style` goes to matplotlib."""
        check_choice("band", band, ("pointwise", "simultaneous", None))
        y = self._window()
        sparse = y if self.discrete else np.union1d(y[::4], y[-1])
        limits = None if band is None else self.conf_int(sparse, alpha, simultaneous=band == "simultaneous")
        return plots.density(
            ax, y, self(y), limits, self._spikes, self.discrete, self._name, {"label": self._label} | style
        )

    def __repr__(self) -> str:
        kind = "Probability mass function" if self.discrete else "Density"
        lines = [f"{kind} of {self._name} for {self._label}", f"  estimate: {self._leader.choice}"]
        lines.append(f"  pooling:  {self.pooling:.0%} from all the data, {1 - self.pooling:.0%} from this sample alone")
        lines.append(f"  support:  {self.support[0]:.6g} to {self.support[1]:.6g}")
        lines += [f"  point mass: {mass:.3g} at {at:g}" for at, mass in self._spikes.items()]
        evidence = self._leader.evidence
        if (
            aside := 1 - evidence.masses.sum() - evidence.law.masses[np.isin(evidence.values, self._spikes.index)].sum()
        ) > 1e-6:
            lines.append(f"  set aside: far outliers with mass {aside:.2g}")
        return "\n".join(lines)
