"""`Density`: an estimated distribution, made of a curve, point masses, or both."""

from collections.abc import Collection
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
lazy from matplotlib.axes import Axes

from .. import plots
from ..blocks import Array, chunks
from ..exceptions import InputError, check_choice
from ..inference.distributions.marginal import NO_MASS
from ..inference.estimates.functionals import beyond
from ..inference.parameters.coefficients import critical_value
from ..inference.parameters.resampling import Seed
from ..inference.variances.influence import simultaneous_widening
from .curves import Curve, cells, nearest_density
from .support import PERCENTILES, Support

SLIVER = 0.02  # of a plot's axis: a rise beside a bound that is narrower is not drawn
# A curve is drawn over these shares of its mass, less tails too low to see; but never less than
# over the inner two.
DRAWN_SHARES = 0.002, 0.05, 0.95, 0.998
VISIBLE = 1 / 200  # of the peak
PADDING, DRAWN_POINTS = 0.08, 401  # beyond that range, as a share of it; and evenly across it
ALL_DRAWN = 30  # points of a discrete distribution. More lose their empty tails too
BAND_POINTS = 200  # from which a simultaneous band's width is found
CONSTANT = 1e-3  # of the largest error: a point with less has no say in that width
NONE_LEFT = 1e-12  # a chance of reaching a time, below which the hazard is only rounding
LISTED_SPIKES = 5


class Density:
    """An estimated density or probability mass function, used like a frozen SciPy distribution.

    Calling it is the same as `pdf`.

    Attributes
    ----------
    basis, k, coef
        Of a projection: ``k`` counts its terms, the first included. Otherwise None.
    bandwidth : float or None
        Of a kernel estimate.
    components : DataFrame
        What was averaged, with the weights.
    pooling : str
        "full", "none", or "adaptive" with the degrees of freedom that the remainder adds.
    support : tuple
        The curve is zero outside it.
    discrete : bool
        If True, `pdf` gives probabilities.
    atoms : Series
        Point masses: all of a discrete distribution, or the spikes beside the curve, whose own mass
        is the rest. The mass beyond a censoring limit is an atom at that limit.

    Examples
    --------
    >>> density = res.density("Gentoo", "cosine", 12)
    >>> density.k, density([200, 215]).round(3).tolist(), round(float(density.ppf(0.5)))
    (12, [0.0, 0.064], 216)
    """

    def __init__(
        self,
        curve: Curve,
        support: Support,
        nonnegative: bool,
        df: float,
        label: str,
        name: str,
        categories: list[Any],
        limits: tuple[float, float],
    ) -> None:
        self._curve = curve
        self._support = support
        self._nonnegative = nonnegative
        self._df = df
        self._label = label
        self._name = name
        self._categories = categories
        self._limits = limits
        outside = np.nextafter(limits, [-np.inf, np.inf]).tolist()
        self._regions = {
            at: sign for at, sign in zip(outside, "<>", strict=True) if at in curve.spikes
        }
        self._nodes = curve.nodes if support.points is None else support.points
        self.pooling = curve.pooling
        self.discrete = support.discrete
        self.bandwidth = curve.bandwidth
        self.basis = curve.basis
        self.coef = curve.coef
        self.k = None if curve.coef is None else len(curve.coef)
        low, high = self._nodes[[0, -1]]
        if curve.basis is not None and not curve.positive:
            low, high = curve.basis.support
        self.support = float(max(low, support.low)), float(min(high, support.high))
        if not self.discrete:
            self.support = max(self.support[0], limits[0]), min(self.support[1], limits[1])

    @cached_property
    def _cells(self) -> tuple[Array, float, float]:
        """The curve's mass between nodes or on points, and the cut and factor that normalise it."""
        at, widths = cells(self._nodes, self.discrete)
        heights = self._curve.function(at)
        mass = max(1 - sum(self._curve.spikes.values()), 0)
        if mass < NO_MASS:
            return 0 * widths, 0.0, 0.0
        if self._curve.positive:
            cut = 0.0
            factor = mass / (np.maximum(heights, 0) @ widths)
        else:
            cut, factor = nearest_density(heights, widths, mass)
        if not factor:
            raise InputError(
                "The series is nowhere positive: the basis misses the data. Check its location "
                "and scale."
            )
        return factor * np.maximum(heights - cut, 0) * widths, cut, factor

    def pdf(self, y: ArrayLike) -> Any:
        """The density: of the continuous part if there are spikes, and the probability if discrete.

        Parameters
        ----------
        y : array_like

        Returns
        -------
        float or ndarray

        Examples
        --------
        >>> round(float(res.density("Gentoo").pdf(215)), 2)
        0.06
        """
        at = np.asarray(y, float)
        inside = (at >= self.support[0]) & (at <= self.support[1]) & np.isfinite(at)
        if self.discrete:
            inside &= np.isin(at, self._nodes)
        heights = np.where(np.isnan(at), np.nan, 0.0)
        raw = self._curve.function(at[inside])
        if self._nonnegative:
            _, cut, factor = self._cells
            raw = factor * np.maximum(raw - cut, 0)
        heights[inside] = raw
        if self.discrete:
            for point, mass in self._curve.spikes.items():
                heights[at == point] += mass
        return heights[()]

    __call__ = pdf

    def logpdf(self, y: ArrayLike) -> Any:
        """The log of `pdf`.

        Parameters
        ----------
        y : array_like

        Returns
        -------
        float or ndarray

        Examples
        --------
        >>> round(float(res.density("Gentoo").logpdf(215)))
        -3
        """
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.log(self.pdf(y))

    @cached_property
    def atoms(self) -> pd.Series:
        if self.discrete:
            atoms = pd.Series(self.pdf(self._nodes), self._nodes)
        else:
            atoms = pd.Series(self._curve.spikes, dtype=float).sort_index()
        return atoms.rename("probability").rename_axis(self._name)

    @property
    def components(self) -> pd.DataFrame:
        alone = [{"estimate": self._curve.description, "weight": 1.0}]
        return pd.DataFrame(self._curve.components or alone)

    @cached_property
    def _polyline(self) -> tuple[Array, Array]:
        """The CDF, in which a point mass is an upright segment."""
        if not self._nonnegative:
            raise InputError(
                "With nonnegative=False the series is no distribution. Leave that option out."
            )
        points = self.atoms.index.to_numpy(float)
        y = np.union1d(self._nodes, points)
        smooth = np.zeros(len(y))
        if not self.discrete:
            smooth = np.interp(y, self._nodes, np.append(0, self._cells[0].cumsum()))
        steps = np.append(0, self.atoms.to_numpy().cumsum())
        before = smooth + steps[points.searchsorted(y, "left")]
        after = smooth + steps[points.searchsorted(y, "right")]
        heights = np.column_stack([before, after]).ravel()
        return np.repeat(y, 2), heights / heights[-1]

    def cdf(self, y: ArrayLike) -> Any:
        """The probability of a value at or below y, point masses included.

        Parameters
        ----------
        y : array_like

        Returns
        -------
        float or ndarray
            NaN beyond a censoring limit.

        Examples
        --------
        >>> round(float(res.density("Gentoo").cdf(217)), 1)
        0.5
        """
        at = np.asarray(y, float)
        probabilities = np.interp(at, *self._polyline, left=0, right=1)
        return np.where(beyond(at, *self._limits) & np.isfinite(at), np.nan, probabilities)[()]

    def sf(self, y: ArrayLike) -> Any:
        """The probability of a value above y.

        Parameters
        ----------
        y : array_like

        Returns
        -------
        float or ndarray

        Examples
        --------
        >>> round(float(res.density("Gentoo").sf(217)), 1)
        0.5
        """
        return 1 - self.cdf(y)

    def hazard(self, t: ArrayLike) -> Any:
        """The rate of events among those who reach t; if discrete, the chance of one at t.

        Parameters
        ----------
        t : array_like

        Returns
        -------
        float or ndarray
            NaN beyond a censoring limit, and where none are left.

        Examples
        --------
        >>> round(float(res.density("Gentoo").hazard(217)), 1)
        0.1
        """
        heights = self.pdf(t)
        reaching = self.sf(t) + self.discrete * heights
        return (heights / np.where(reaching > NONE_LEFT, reaching, np.nan))[()]

    def _ppf(self, levels: Array) -> Array:
        y, heights = self._polyline
        after = heights.searchsorted(np.maximum(levels, 1e-300)).clip(1, len(y) - 1)
        share = (levels - heights[after - 1]) / (heights[after] - heights[after - 1])
        return y[after - 1] + share * (y[after] - y[after - 1])

    def ppf(self, q: ArrayLike) -> Any:
        """The left-continuous inverse of `cdf`.

        Parameters
        ----------
        q : array_like
            From 0 to 1.

        Returns
        -------
        float or ndarray
            NaN beyond a censoring limit.

        Examples
        --------
        >>> round(float(res.density("Gentoo").ppf(0.5)), -1)
        220.0
        """
        levels = np.asarray(q, float)
        if not ((levels >= 0) & (levels <= 1)).all():
            raise InputError("q must lie between 0 and 1: the median is 0.5, not 50.")
        y = np.asarray(self._ppf(levels))
        return np.where(y == y.clip(*self._limits), y, np.nan)[()]

    def interval(self, confidence: float) -> tuple[Any, Any]:
        """The central range that holds this share of the distribution.

        Parameters
        ----------
        confidence : float
            From 0 to 1.

        Returns
        -------
        low, high : float

        Examples
        --------
        >>> low, high = res.density("Gentoo").interval(0.5)
        >>> bool(low < 216 < high)
        True
        """
        share = np.asarray(confidence)
        if not ((share >= 0) & (share <= 1)).all():
            raise InputError("confidence must lie between 0 and 1: 0.95, not 95.")
        low = self.ppf((1 - share) / 2)
        high = self.ppf((1 + share) / 2)
        return low, high

    def rvs(self, size: int | tuple[int, ...] | None = None, *, rng: Seed = None) -> Any:
        """Random draws.

        Parameters
        ----------
        size : int or tuple, optional
        rng : int or Generator, optional

        Returns
        -------
        float or ndarray

        Examples
        --------
        >>> res.density("Gentoo").rvs(3, rng=0).shape
        (3,)
        """
        return self.ppf(np.random.default_rng(rng).random(size))

    def _moments(self) -> tuple[float, float]:
        if self._regions:
            raise InputError(
                "The moments depend on the mass beyond a censoring limit. Use ppf, or the "
                "restricted mean, res.mean(l, upto=...)."
            )
        y, heights = self._polyline
        masses = np.diff(heights)
        middles = (y[1:] + y[:-1]) / 2
        mean = masses @ middles
        return float(mean), float(masses @ ((middles - mean) ** 2 + np.diff(y) ** 2 / 12))

    def mean(self) -> float:
        """The mean of this estimate. The results' own `mean` has a standard error.

        Returns
        -------
        float

        Examples
        --------
        >>> round(res.density("Gentoo").mean())
        217
        """
        return self._moments()[0]

    def var(self) -> float:
        """The variance of this estimate.

        Returns
        -------
        float

        Examples
        --------
        >>> round(res.density("Gentoo").var(), -1)
        40.0
        """
        return self._moments()[1]

    def std(self) -> float:
        """The standard deviation of this estimate.

        Returns
        -------
        float

        Examples
        --------
        >>> 6 < res.density("Gentoo").std() < 7
        True
        """
        return self.var() ** 0.5

    def _grid(self, log: bool = False) -> Array:
        """Points across the bulk of the curve: nearly all its mass, less tails too low to see."""
        if log and (self._support.values[0] < 0 or self.discrete):
            raise InputError("A log axis needs a continuous response that is never negative.")
        nodes = self._nodes
        masses = self.pdf(nodes) if self.discrete else self._cells[0]
        if not masses.any() or (self.discrete and len(nodes) <= ALL_DRAWN):
            return nodes
        cumulative = masses.cumsum() / masses.sum()
        first, inner_first, inner_last, last = cumulative.searchsorted(DRAWN_SHARES)
        x = np.log(np.maximum(nodes, nodes[first + 1] / 2)) if log else nodes
        heights = masses if self.discrete else masses / np.maximum(np.diff(x), 1e-300)
        visible = np.flatnonzero(heights >= heights[inner_first : inner_last + 1].max() * VISIBLE)
        first = np.clip(visible[0], first, inner_first)
        last = np.clip(visible[-1], inner_last, last)
        if self.discrete:
            return nodes[first : last + 1]
        pad = PADDING * (x[last + 1] - x[first])
        even = np.linspace(max(x[first] - pad, x[0]), min(x[last + 1] + pad, x[-1]), DRAWN_POINTS)
        by_mass = x[cumulative.searchsorted(PERCENTILES)].clip(*even[[0, -1]])
        grid = np.union1d(even, by_mass)
        return (np.exp(grid) if log else grid).clip(*self.support)

    def conf_int(
        self, y: ArrayLike | None = None, alpha: float = 0.05, *, simultaneous: bool = False
    ) -> pd.DataFrame:
        """A confidence band, which includes the uncertainty in theta.

        Parameters
        ----------
        y : array_like, optional
            By default, a grid over the bulk of the distribution.
        alpha : float
            0.05 gives a 95% band.
        simultaneous : bool
            Widen the band so that it holds at all of y at once.

        Returns
        -------
        DataFrame
            Columns ``density``, ``se``, ``lower`` and ``upper``, indexed by y.

        Notes
        -----
        The default density's band allows for the bias of smoothing, so that it holds its level on
        average over the curve. That of a named basis or a kernel is for the smoothed density.

        Examples
        --------
        >>> res.density("Gentoo", "cosine", 12).conf_int([215]).round(3).values.tolist()
        [[0.064, 0.006, 0.052, 0.076]]
        """
        at = self._grid() if y is None else np.asarray(y, float).ravel()
        if not at.size or not np.isfinite(at).all():
            raise InputError("y must be one or more finite numbers.")
        critical = critical_value(alpha, self._df)
        heights = self.pdf(at)
        variances = [self._curve.covariance(at[part], True) for part in chunks(len(at), 512)]
        inside = (at >= self.support[0]) & (at <= self.support[1])
        variance = np.maximum(np.concatenate(variances), 0)
        if self.discrete:  # a spike's share is binomial
            variance += (
                np.isin(at, list(self._curve.spikes)) * heights * (1 - heights) / self._curve.size
            )
        errors = np.sqrt(variance) * inside
        if simultaneous and errors.max() > 0:
            varying = np.unique(at[errors > CONSTANT * errors.max()])
            covariance = self._curve.covariance(varying[:: len(varying) // BAND_POINTS + 1], False)
            critical *= simultaneous_widening(covariance, alpha)
        half = critical * errors
        lower = heights - half
        upper = heights + half
        if self._nonnegative:  # the variance grows with the density: be symmetric in its root
            shift = half**2 / np.maximum(4 * heights, 2 * half + 1e-300)
            lower = np.where(2 * heights > half, lower + shift, 0)
            upper = np.minimum(upper + shift, 1 if self.discrete else np.inf)
        columns = {"density": heights, "se": errors, "lower": lower, "upper": upper}
        return pd.DataFrame(columns, pd.Index(at, name=self._name))

    def _wants_log_axis(self) -> bool:
        """Whether the response is positive, and so skewed that a linear axis hides its bulk."""
        if self.discrete or self._support.values[0] < 0:
            return False
        low, middle, high = self._support.quantile(plots.BULK)
        if 0 in self._support.spikes:  # a log axis loses the zeros, so the tail must be far longer
            high = (middle + high) / 2
        return plots.needs_log_axis(low, middle, high)

    def _usual_height(self, log: bool) -> float:
        """The height that a third of the curve's mass exceeds. A narrow peak does not move it."""
        masses = self._cells[0]
        if self.discrete or not masses.any():
            return 0.0
        x = np.log10(self._nodes.clip(1e-300)) if log else self._nodes
        heights = masses / np.diff(x).clip(1e-300)
        return float(np.quantile(heights, 2 / 3, weights=masses, method="inverted_cdf"))

    def _drawn_grid(self, log: bool) -> Array:
        """Without any rise in the last sliver of mass beside a bound: the scale's pole makes it."""
        y = self._grid(log)
        masses = self._cells[0]
        if self.discrete or not masses.any():
            return y
        heights = self.pdf(y)
        reached = np.flatnonzero(heights)  # a drop to zero would be drawn as a wall
        drawn = slice(reached[0], reached[-1] + 1)
        y, heights = y[drawn], heights[drawn]
        if log:
            return y
        inside = (y > self._support.low) & (y < self._support.high)
        y, heights = y[inside], heights[inside]
        share = np.interp(y, self._nodes[1:], masses.cumsum() / masses.sum(), left=0)
        to_bound = np.abs(y - np.array([[self._support.low], [self._support.high]])) / np.ptp(y)
        in_sliver = (to_bound < SLIVER) & (np.array([share, 1 - share]) < 2 * SLIVER)
        in_sliver[:, [0, -1]] |= np.eye(2, dtype=bool)
        first, last = np.where(in_sliver, heights, np.inf).argmin(1)
        return y[first : last + 1]

    def _spike_names(self) -> dict[str, float]:
        return {
            f"{self._regions.get(at, 'at')} {at:.{max(5, len(f'{at:.0f}'))}g}": m
            for at, m in self._curve.spikes.items()
        }

    def plot(
        self,
        ax: Axes | None = None,
        *,
        band: str | None = "pointwise",
        alpha: float = 0.05,
        log: bool | None = None,
        **style: Any,
    ) -> Axes:
        """Draw the estimate. A spike is an arrow, whose share of the axis's height is its mass.

        Parameters
        ----------
        ax : Axes, optional
        band : {"pointwise", "simultaneous", None}
        alpha : float
            0.05 gives a 95% band.
        log : bool, optional
            Use a log axis, and draw the density of log10(y). By default, new Axes get one if the
            response is very skewed, and given Axes keep their own.
        **style
            For matplotlib's ``plot``.

        Returns
        -------
        Axes

        Examples
        --------
        >>> res.density("Gentoo").plot(band=None, color="black").get_ylabel()
        'density'
        """
        check_choice("band", band, ("pointwise", "simultaneous", None))
        if log is None:
            log = self._wants_log_axis() if ax is None else ax.get_xscale() == "log"
        return self._draw(ax, band, alpha, log, self._large_spikes(), style)

    def _large_spikes(self) -> list[float]:
        """Those that call for an arrow."""
        return [at for at, mass in self._curve.spikes.items() if mass >= plots.SHOWN_SPIKE]

    def _draw(
        self,
        ax: Axes | None,
        band: str | None,
        alpha: float,
        log: bool,
        arrows: Collection[float],
        style: dict[str, Any],
    ) -> Axes:
        """As `plot`, with an arrow for each of its spikes that is among `arrows`."""
        y = self._drawn_grid(log)
        sparse = y if self.discrete else np.union1d(y[::4], y[-1])
        limits = None
        if band is not None:
            limits = self.conf_int(sparse, alpha, simultaneous=band == "simultaneous")
        style = {"label": self._label} | style
        heights = self.pdf(y)
        if self.discrete:
            return plots.probabilities(ax, y, heights, limits, self._name, self._categories, style)
        curve = pd.Series(heights, y)
        named = zip(self._curve.spikes, self._spike_names().items(), strict=True)
        spikes = {
            at: (where, mass) for at, (where, mass) in named if at in arrows and round(mass, 2)
        }
        return plots.density(
            ax, curve, limits, spikes, log, self._name, style, self._usual_height(log)
        )

    def __repr__(self) -> str:
        kind = "Probability mass function" if self.discrete else "Density"
        lines = [
            f"{kind} of {self._name} for {self._label}",
            f"  estimate: {self._curve.description}",
            f"  pooling:  {self.pooling}",
            f"  support:  {self.support[0]:.6g} to {self.support[1]:.6g}",
        ]
        spikes = sorted(self._spike_names().items(), key=lambda spike: -spike[1])
        lines += [f"  point mass: {mass:.3g} {where}" for where, mass in spikes[:LISTED_SPIKES]]
        if rest := spikes[LISTED_SPIKES:]:
            lines.append(f"  and {len(rest)} more: see atoms")
        return "\n".join(lines)
