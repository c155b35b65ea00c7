"""The model predicts, and the rows that an average stands for correct it.

For a function phi of the response, with m the model's conditional mean of it and w the own rows'
weights:

    plug-in    = the mean of m(level, x) over the target rows
    correction = sum_i w_i {phi(y_i) - m(x_i)}
    influence  = w_i {phi(y_i) - m(x_i) - correction} + {m(level, x_i) - plug-in} / n

This is the augmented estimator of causal inference, and the regression estimator of surveys. If the
own rows are the target rows, m cancels and it is their own mean. `translation` decides how much of
the correction is made, and `Influence` takes the larger of the model's variance and this one.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import ndimage, special

from ...blocks import Array, Index, sum_over_chunks
from ...likelihood.problem.problem import Rows, mid_shares
from ...likelihood.problem.small_sample import Correction
from ..variances.linearisation import Linearisation
from ..variances.residuals import Residuals
from .cells import Cells
from .distribution import Features, FittedDistribution
from .marginal import at_most
from .mixture import Mixture
from .observed import CensoredObserved, Observed
from .own_rows import OwnRows
from .pooling import NodePooling, SmoothPooling
from .translation import calibrated, within_leeway_of

PROBED = np.array([0.1, 0.3, 0.5, 0.7, 0.9])  # the levels at which the covariates' gain is judged
SMOOTHING_STEPS = 200  # of the grid of ranks on which the correction is smoothed
BANDWIDTH = 0.3  # times n^(-1/5): Silverman's rule, for uniform ranks
LEAST_UNSPENT = 0.25  # the floor of 1 - df / n, so that a residual is at most doubled
WILSON = 4  # z^2 in Wilson's upper limit for a count of none, z^2 / (n + z^2)
MODEL_DF = 10  # the worth of the model's variance for one level: good to a factor of about 1.5
NARROWING_CONFIDENCE = 0.95  # that the own rows vary less than the model expects
LEAST_MASS = 1e-200  # keeps a cell that the model rules out open to the rows


@dataclass(frozen=True, eq=False)
class CorrectedDistribution(FittedDistribution):
    """`source` gives the plug-in. `predictor` gives m, and has spent `degrees` on the means."""

    own: OwnRows
    source: SmoothPooling
    predictor: SmoothPooling
    degrees: float

    @cached_property
    def plug_in(self) -> FittedDistribution:
        return self.source.distribution(self.mixture)

    @cached_property
    def limits(self) -> tuple[float, float]:
        return self.plug_in.limits

    # The own rows

    @cached_property
    def _rows(self) -> Rows:
        return self.fit.rows.take(self.own.positions)

    @cached_property
    def observed(self) -> Observed:
        samples = self.mixture.samples
        target = (self._rows.sample[:1], np.ones(1)) if samples is None else (samples, self.shares)
        weights = self.own.weights(self._rows, *target)
        if not self.fit.problem.censored:
            return Observed(self.fit.problem, self._rows, weights)
        assert isinstance(self.predictor, NodePooling)
        model, z = self.predictor.model, self.predictor.parameters.z
        return CensoredObserved(model, z, self._rows, weights)

    @cached_property
    def _as_predicted(self) -> Mixture:
        """The own rows of the design, with their weights."""
        shares = np.bincount(self._rows.sample, self.observed.weights)
        samples = np.flatnonzero(shares)
        return Mixture(self.fit.problem.design[samples], shares[samples])

    @cached_property
    def size(self) -> float:
        """Of a plain sample that would be as precise as the own rows (Kish's)."""
        weights = self.observed.weights
        return 1 / (weights @ (weights if self._rows.freq is None else weights / self._rows.freq))

    def _unexplained(self, masses: Array) -> float:
        """The share of a CDF's binomial variance that is left, given the own rows' covariates."""
        if self.mixture.samples is None:
            return 1.0
        own = self._as_predicted
        points = np.quantile(self._cells.means[0], PROBED, weights=masses, method="inverted_cdf")
        given = self.predictor.means(own.rows, 1.0 * at_most(points, self.fit.problem.values[0]))
        overall = own.shares @ given
        conditional = own.shares @ (given * (1 - given))
        return float((conditional.sum() + 1e-12) / (overall @ (1 - overall) + 1e-12))

    # The masses

    @cached_property
    def _cells(self) -> Cells:
        return self.source.cells(self.observed.masses[0])

    def _on_cells(self, distribution: FittedDistribution) -> Array:
        masses = distribution.unit(self._cells.atoms) * self._cells.totals + LEAST_MASS
        return masses / masses.sum()

    @cached_property
    def _model_masses(self) -> Array:
        return self._on_cells(self.plug_in)

    def _moments(self, response: int, own: Array) -> tuple[Array, Array]:
        """A response and its square on the cells, standardised; and the means that they must have.

        Those are the means under the masses `own`, with each observation moved from the mean of its
        cell to where it lies. Beyond a censoring limit the response counts as the limit.
        """
        cells = self._cells
        y = cells.means[response].clip(*self.limits)
        centre = y @ own
        within = cells.variances[response] * (y == cells.means[response])
        features = np.array([y - centre, (y - centre) ** 2 + within])

        atoms, masses = self.observed.masses
        exact = self.fit.problem.centres[response, atoms].clip(*self.limits) - centre
        misplaced = np.array([exact, exact**2]) - features[:, cells.of(atoms)]
        targets = features @ own + self.own.trust * misplaced @ masses

        # Rows that are all alike are measured against the nearest other value.
        variance = max(targets[1], features[1].min(where=features[1] > 0, initial=1e300))
        scale = np.array([np.sqrt(variance), variance])
        return features / scale[:, None], targets / scale

    @cached_property
    def _masses(self) -> Array:
        """On the cells. With several responses, the margins are corrected in turn."""
        masses = self._model_masses
        atoms, seen = self.observed.masses
        whole = np.bincount(self._cells.of(atoms), seen, len(masses))
        if self.own.covariates is not None:
            whole += self._on_cells(self.predictor.distribution(self.mixture))
            whole -= self._on_cells(self.predictor.distribution(self._as_predicted))
        # With all the correction that the own rows are trusted for, some masses may be negative.
        signed = masses + self.own.trust * (whole - masses)

        unit_variance = self._unexplained(masses) / self.size
        moments = []
        for response, y in enumerate(self._cells.means):
            held, own = within_leeway_of(masses, signed, y, unit_variance)
            masses = held + LEAST_MASS
            moments.append(self._moments(response, own))
        features, targets = map(np.concatenate, zip(*moments, strict=True))
        found = calibrated(masses, features, targets)
        return own if found is None else found  # the whole correction needs no calibration

    @cached_property
    def _unit(self) -> Array:
        return self._masses / self._cells.totals

    def unit(self, atoms: Index = slice(None)) -> Array:
        return self._unit.take(self._cells.of(atoms))

    @property
    def smooth_masses(self) -> Array:
        """The plug-in's masses, times the correction smoothed along the ranks.

        The corrected masses have a spike at each own row, so a ratio of two of them is noise.
        """
        if len(self.fit.problem.values) > 1:
            return self.plug_in.masses
        model = self._model_masses
        ranks = mid_shares(model + self._masses)
        step = (SMOOTHING_STEPS * ranks).astype(int).clip(0, SMOOTHING_STEPS - 1)
        width = BANDWIDTH * SMOOTHING_STEPS * self.size**-0.2
        corrected, modelled = (
            ndimage.gaussian_filter1d(np.bincount(step, each, SMOOTHING_STEPS), width)
            for each in (self._masses, model)
        )
        masses = model * (corrected / (modelled + LEAST_MASS))[step]
        unit = masses / masses.sum() / self._cells.totals
        return unit[self._cells.of(slice(None))] * self.fit.problem.totals

    # Variances

    def correction(self) -> Correction:
        return self.plug_in.correction()

    def _residuals(self, features: Features, plugged: Linearisation) -> Residuals:
        """`plugged` is the linearisation of the features' means under the predictor."""
        values = self.observed.values(features)
        weights = self.observed.weights
        if self.own.covariates is None:
            residuals = values - (values @ weights)[:, None]
            return Residuals(self.fit, self.own.positions, weights, self.own.trust * residuals)

        problem = self.fit.problem
        samples, sample = np.unique(self._rows.sample, return_inverse=True)
        predicted = self.predictor.means(problem.design[samples], features(slice(None)))
        residuals = values - predicted.T[:, sample]
        residuals -= (residuals @ weights)[:, None]
        # Residuals fall short of errors by what the fit spent on them.
        residuals /= np.sqrt(max(1 - self.degrees / problem.nobs, LEAST_UNSPENT))
        return Residuals(
            self.fit, self.own.positions, weights, residuals, plugged.by_sample, plugged.members
        )

    def _unseen(self, values: Array) -> Array:
        """For each feature with two values, the variance that too few events fail to show.

        It makes the variance up to that at Wilson's upper limit for a count of none.
        """
        low, high = values.min(1, keepdims=True), values.max(1, keepdims=True)
        is_binary = ((values == low) | (values == high)).all(1)
        share = (values == high) @ self._masses
        room = min(WILSON / (self.size + WILSON), 0.5)
        shortfall = np.maximum(room * (1 - room) - share * (1 - share), 0)
        return is_binary * (self.own.trust * (high - low)[:, 0]) ** 2 * shortfall / self.size

    def _linearise(self, features: Features, size: int) -> tuple[Array, Linearisation]:
        """The corrected means, with two variances: the model's, and the residuals'."""
        totals = self.fit.problem.totals
        on_cells = features(self._cells.atoms).astype(float)

        def variances(masses: Array) -> Array:
            deviations = on_cells - (on_cells @ masses)[:, None]
            return deviations**2 @ masses + 1e-300

        # The model's error is no floor for rows that vary far less than the model expects. A few
        # rows often do so by chance, so the two variances are pooled by their df, but only up to
        # the upper confidence limit of the rows' own.
        df = max(self.size - 1, 1)
        ratio = variances(self._masses) / variances(self._model_masses)
        pooled = (df * ratio + MODEL_DF) / (df + MODEL_DF)
        upper = df * ratio / special.chdtri(df, NARROWING_CONFIDENCE)
        narrowing = np.sqrt(np.minimum(pooled, upper).clip(max=1))

        def of_chunk(part: slice) -> list[Array]:
            return [features(part) @ (self.unit(part) * totals[part])]

        value = sum_over_chunks(of_chunk, len(totals), size)[0]
        by_model = plugged = self.plug_in._linearise(features, size)[1]
        if self.predictor is not self.source:
            plugged = self.predictor.distribution(self.mixture)._linearise(features, size)[1]
        residuals = replace(self._residuals(features, plugged), unseen=self._unseen(on_cells))
        return value, replace(by_model.scaled(narrowing), residuals=residuals)
