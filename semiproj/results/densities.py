"""The results' density estimates."""

from functools import cached_property
from typing import Any

import numpy as np
lazy from matplotlib.axes import Axes

from ..bases import Basis
from ..blocks import progress
from ..density import figure
from ..density.density import Density
from ..density.estimation import Densities
from ..density.mise import MiseCurve
from ..density.support import infer_support
from ..inference.distributions.empirical import own_sample
from .naming import NamingMethods

MAX_PANELS = 64  # eight by eight, beyond which no panel can be read
FEW_ROWS = 20  # a curve from fewer is mostly borrowed, and the plot says so


class DensityMethods(NamingMethods):
    @cached_property
    def _densities_by_support(self) -> dict[tuple[Any, ...], Densities]:
        return {}

    def _densities(self, response: str | None, support: Any) -> Densities:
        """All samples share one fit, so it is kept."""
        column = self._data.response(response)
        given = tuple(support) if np.iterable(support) else support
        key = column, type(support), repr(given)
        if key not in self._densities_by_support:
            found = infer_support(self._fit.problem, column, support, self._tilt.point_masses)
            labels = self._data.responses[column], self._categories(column)
            self._densities_by_support[key] = Densities(self._poolings, column, found, *labels)
        return self._densities_by_support[key]

    def density(
        self,
        l: Any = None,
        basis: str | Basis = "auto",
        k: int | str = "auto",
        *,
        method: str | None = None,
        support: Any = None,
        nonnegative: bool = True,
        pooling: str = "auto",
        bandwidth: str | float | None = None,
        response: str | None = None,
    ) -> Density:
        """Estimate one distribution's density from all the data.

        Parameters
        ----------
        l : label, tuple, dict or `over`
            With one sample it may be left out.
        basis : str or Basis
            "cosine", "fourier", "legendre", "hermite", "laguerre", "haar", or an object from
            `semiproj.bases`. Naming this or `k` asks for the paper's projection.
        k : int or {"auto", "unbiased", "bosq", "threshold"}
            A number of terms, the first included, gives exactly the paper's Eq. (4)/(5). The rules
            are the least estimated MISE, the least unbiased risk, Bosq's last coefficient above a
            threshold, and keeping only the coefficients above their noise, which suits Haar.
            With ``pooling="full"``, "auto" is the `k` of `mise`.
        method : {"log-series", "projection", "kernel"}, optional
            By default the log-series, a penalised model of the log-density. "projection" with no
            `basis` or `k` projects on a basis shaped by that estimate.
        support : tuple, set or "discrete", optional
            ``(low, high)`` for a continuous density; a set of possible values; or "discrete" to
            infer them. By default the kind of response and its bounds are judged from the data.
        nonnegative : bool
            If False, a projection is returned as it stands.
        pooling : {"auto", "adaptive", "full", "none"}
            As in `mean`. "auto" is "full" when k is a number, and otherwise "adaptive".
        bandwidth : {"plug-in", "cv"} or float, optional
            For the kernel method.
        response : str, optional
            Whose marginal density, if there are several.

        Returns
        -------
        Density

        References
        ----------
        Aubin, J.-B. and Leoni-Aubin, S. (2007). C. R. Acad. Sci. Paris, Ser. I 344, 331-335.

        Examples
        --------
        >>> round(float(res.density("Gentoo").cdf(217)), 1)
        0.5
        """
        mixture = self._mixture(l)
        label = self._caption(l, mixture)
        densities = self._densities(response, support)
        return densities.density(mixture, label, basis, k, method, nonnegative, pooling, bandwidth)

    def mise(
        self,
        l: Any = None,
        basis: str | Basis = "auto",
        k_max: int | None = None,
        *,
        support: Any = None,
        response: str | None = None,
    ) -> MiseCurve:
        """The estimated error of the paper's projection, for each truncation.

        Parameters
        ----------
        l : label, tuple, dict or `over`
            With one sample it may be left out.
        basis : str or Basis
            As in `density`. "auto" takes the best of cosine, Legendre and Hermite.
        k_max : int, optional
            The last truncation. By default the table runs past the best one, up to 512.
        support, response
            As in `density`.

        Returns
        -------
        MiseCurve

        References
        ----------
        Aubin, J.-B. and Leoni-Aubin, S. (2007), Theorem 4.1 and Corollary 4.2.

        Examples
        --------
        >>> res.mise("Gentoo", "cosine", 20).table.shape
        (20, 6)
        """
        mixture = self._mixture(l)
        label = self._caption(l, mixture)
        return self._densities(response, support).mise(mixture, label, basis, k_max)

    def _observed(self, l: Any, column: int) -> figure.Observed | None:
        problem = self._fit.problem
        if not self._is_as_observed(l) or problem.intervals is not None:
            return None
        own = own_sample(problem, problem.rows.take(self._observations(l)))
        y = problem.values[column, own.atoms]
        followed = y == y.clip(*problem.limits)
        return y[followed], own.masses[followed], own.size

    def _small_sizes(self, labels: list[Any]) -> list[int] | None:
        """The samples' sizes, if one is so small that its curve is much borrowed."""
        samples = [self._data.design.position(l) for l in labels]
        if None in samples or self._data.design.has_covariate:
            return None
        sizes = [round(float(self._data.sizes[sample])) for sample in samples]
        return sizes if min(sizes) < FEW_ROWS else None

    def plot_densities(
        self,
        samples: Any = None,
        *,
        ax: Axes | None = None,
        band: str | None = None,
        log: bool | None = None,
        response: str | None = None,
        **options: Any,
    ) -> Axes:
        """Draw densities over their histograms or rugs, or probabilities over bars.

        Parameters
        ----------
        samples : list, optional
            Up to 64. By default all samples, or beside covariates the levels of a factor.
        ax : Axes, optional
            Without it, samples get a panel each if they are more than five, more than three with
            bands or two with histograms, or very unlike in height.
        band : {None, "pointwise", "simultaneous"}
        log : bool, optional
            Use a log axis. By default, if the response is positive and very skewed.
        response : str, optional
            Needed if there are several.
        **options
            For `density`, such as ``pooling``.

        Returns
        -------
        Axes
            The first, if there are panels.

        Examples
        --------
        >>> res.plot_densities().get_xlabel()
        'flipper_length_mm'
        """
        labels = self._chosen(samples, MAX_PANELS)
        densities = [
            self.density(l, response=response, **options) for l in progress(labels, "sample")
        ]
        observed = [self._observed(l, self._data.response(response)) for l in labels]
        # What all the labels say of an average is said once, in the title.
        notes = {self._mixture(l).note for l in labels}
        note = notes.pop() if len(notes) == 1 else ""
        for density in densities:
            density._label = density._label.removesuffix(f", {note}")
        if note.startswith("standardised"):
            note = note.replace("standardised", f"standardised for {self._others(labels[0])}")
        title = note[:1].upper() + note[1:]
        footnotes = []
        if sizes := self._small_sizes(labels):
            for density, size in zip(densities, sizes, strict=True):
                density._label += f" ({size} row{'s' * (size > 1)})"
            if len(self._data.design) > 1 and options.get("pooling") != "none":
                footnotes.append("A small sample's estimate is shrunk towards the others.")
        variable = self._variable_of([each._label for each in densities])
        captions = figure.Captions(title, variable, footnotes)
        return figure.plot_densities(ax, densities, observed, band, log, captions)
