"""The bootstrap of any statistic: what is drawn, and the distribution that results."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ...blocks import CACHE, Array
from ...exceptions import InputError, check_alpha
from ...likelihood.optimize.fit import Fit
from ..parameters.resampling import Seed, ordered_rows, refit_cost, replicate
from .estimate import Estimate

# From the rows of a resample and their units, to its statistic and whether it is separated.
Analysis = Callable[[Array, Array], tuple[Any, bool]]
LEAST_UNITS = 10  # smaller strata would understate the variance, unless the design fixes them
MAX_BATCH = 25  # resamples on one random stream


@dataclass(frozen=True)
class Units:
    """What a bootstrap draws: rows or whole clusters, within strata."""

    rows: Array  # row numbers, unit by unit
    bounds: Array  # where each unit starts in `rows`, and where the last ends
    stratum: Array  # of each unit, sorted

    @classmethod
    def of(cls, fit: Fit) -> Units:
        problem = fit.problem
        rows = ordered_rows(fit)
        sample = fit.rows.sample[rows]
        unit = np.arange(len(rows)) if fit.sampling.cluster is None else fit.sampling.cluster[rows]
        home = np.zeros(unit.max() + 1, int)
        home[unit] = sample
        nested = (home[unit] == sample).all()
        large = np.bincount(home, minlength=problem.samples).min() >= LEAST_UNITS
        stratum = sample if nested and (problem.saturated or large) else np.zeros_like(sample)
        order = np.lexsort((unit, stratum))
        starts = np.flatnonzero(np.diff(unit[order], prepend=-1))
        return cls(rows[order], np.append(starts, len(rows)), stratum[order][starts])

    def draw(self, rng: np.random.Generator) -> tuple[Array, Array]:
        """Row numbers, and the new unit that each belongs to."""
        first = self.stratum.searchsorted(self.stratum)
        chosen = rng.integers(first, self.stratum.searchsorted(self.stratum, "right"))
        lengths = np.diff(self.bounds)[chosen]
        unit = np.repeat(np.arange(len(chosen)), lengths)
        shift = self.bounds[chosen] - (lengths.cumsum() - lengths)
        return self.rows[np.arange(len(unit)) + shift[unit]], unit


@dataclass(frozen=True, repr=False)
class Bootstrap:
    """The bootstrap distribution of a statistic.

    Attributes
    ----------
    value : Series
        The statistic on the data.
    se : Series
        The replicates' standard deviation; NaN if any is missing, since the rest understate it.
    replicates : DataFrame
        One row for each resample; NaN where the refit failed or the statistic does not exist.
    n_separated, n_failed : int

    Examples
    --------
    >>> boot = res.bootstrap(lambda r: r.quantile("Adelie", 0.5), n_resamples=19, rng=0)
    >>> boot.value.tolist(), boot.replicates.shape
    ([190.0], (19, 1))
    """

    value: pd.Series
    replicates: pd.DataFrame
    n_separated: int
    n_failed: int

    @property
    def se(self) -> pd.Series:
        return self.replicates.std(skipna=False)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Percentile intervals. Missing replicates count as beyond both ends.

        Parameters
        ----------
        alpha : float
            0.05 gives 95% intervals.

        Returns
        -------
        DataFrame
            Columns ``lower`` and ``upper``.

        Examples
        --------
        >>> res.bootstrap(lambda r: r.llr, n_resamples=19, rng=0).conf_int().shape
        (1, 2)
        """
        check_alpha(alpha)
        low = np.quantile(self.replicates.fillna(-np.inf), alpha / 2, axis=0, method="lower")
        high = np.quantile(self.replicates.fillna(np.inf), 1 - alpha / 2, axis=0, method="higher")
        return pd.DataFrame({"lower": low, "upper": high}, self.value.index)

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """The estimate, its standard error and interval, and the count of missing replicates.

        Parameters
        ----------
        alpha : float
            0.05 gives 95% intervals.

        Returns
        -------
        DataFrame

        Examples
        --------
        >>> res.bootstrap(lambda r: r.llr, n_resamples=19, rng=0).summary_frame().columns.tolist()
        ['estimate', 'se', 'lower', 'upper', 'missing']
        """
        table = self.conf_int(alpha).assign(missing=self.replicates.isna().sum().to_numpy())
        return pd.concat([pd.DataFrame({"estimate": self.value, "se": self.se}), table], axis=1)

    def __repr__(self) -> str:
        counts = f"{self.n_separated} separated, {self.n_failed} failed"
        return f"Bootstrap, {len(self.replicates)} resamples ({counts})\n{self.summary_frame()}"


def as_series(value: Any) -> pd.Series:
    """Whatever a statistic returns, as labelled floats."""
    if isinstance(value, Estimate):
        return pd.Series(np.ravel(value.value), value.labels)
    if isinstance(value, list | tuple) and any(isinstance(item, Estimate) for item in value):
        return pd.concat(map(as_series, value))
    return pd.Series(value if isinstance(value, pd.Series | dict) else np.ravel(value)).map(float)


def _resampled(
    analyse: Analysis, units: Units, index: pd.Index, rng: np.random.Generator, count: int
) -> Array:
    """For each resample: the statistic, whether it was separated, and whether it failed."""
    table = np.full((count, len(index) + 2), np.nan)
    for row in table:
        try:
            statistic, separated = analyse(*units.draw(rng))
        except InputError, np.linalg.LinAlgError:
            row[-2:] = False, True
            continue
        values = as_series(statistic)
        row[:-2] = values if len(values) == len(index) else values.reindex(index)
        row[-2:] = separated, False
    return table


def bootstrap(
    fit: Fit, statistic: Any, analyse: Analysis, n_resamples: int, rng: Seed, n_jobs: int | None
) -> Bootstrap:
    if fit.problem.sites:
        raise InputError(
            "A bootstrap of rows is not valid with random sites. Use the estimates' own errors; or "
            "drop the random terms, and fit with the sites as clusters."
        )
    if fit.sampling.is_survey:
        raise InputError(
            "A bootstrap of rows or clusters cannot honour a survey's design. Use the estimates' "
            "own errors, which also carry through arithmetic and delta_method."
        )
    value = as_series(statistic)
    task = partial(_resampled, analyse, Units.of(fit), value.index)
    batch = int(np.clip(4 * CACHE // fit.problem.nobs, 1, MAX_BATCH))
    table = replicate(task, n_resamples, batch, rng, n_jobs, 5e5 + refit_cost(fit))
    separated, failed = table[:, -2:].sum(0)
    replicates = pd.DataFrame(table[:, :-2], columns=value.index)
    return Bootstrap(value, replicates, int(separated), int(failed))
