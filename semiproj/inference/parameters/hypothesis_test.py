"""The one type that every test returns, and the adjustment of a family of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special
from statsmodels.stats.multitest import multipletests, multitest_alias

from ...blocks import Array
from ...exceptions import check_choice


@dataclass(frozen=True, repr=False)
class HypothesisTest:
    """The result of a test. It unpacks as ``statistic, pvalue, df``, as in statsmodels.

    Attributes
    ----------
    statistic : float
        Before any correction.
    df : float
        Degrees of freedom; NaN for a bootstrap test.
    pvalue : float
        NaN where the test is not defined; `method` then says why.
    method : str
    correction : float
        It divides the statistic before that is referred to chi-square: Bartlett's factor, unless
        `method` says that the statistic is scaled down.
    n_resamples, n_separated, n_failed : int
        Separated resamples count with their limiting statistic. Failed ones count against
        rejection.

    Examples
    --------
    >>> test = res.test_homogeneity()
    >>> round(test.statistic, 1), test.df
    (430.7, 4)
    """

    statistic: float
    df: float
    pvalue: float
    method: str
    correction: float = 1.0
    n_resamples: int = 0
    n_separated: int = 0
    n_failed: int = 0

    def __iter__(self) -> Iterator[float]:
        return iter((self.statistic, self.pvalue, self.df))

    def __repr__(self) -> str:
        parts = [f"statistic = {self.statistic:.4g}", f"p = {self.pvalue:.3g}"]
        if np.isfinite(self.df):
            parts.insert(1, f"df = {self.df:g}")
        if self.correction != 1:
            parts.append(f"correction = {self.correction:.3f}")
        if self.n_resamples:
            counts = f"{self.n_separated} separated, {self.n_failed} failed"
            parts.append(f"{self.n_resamples} resamples ({counts})")
        return f"{self.method}\n{', '.join(parts)}"


def chi_square_test(statistic: float, df: int, method: str, factor: float = 1.0) -> HypothesisTest:
    statistic = max(float(statistic), 0.0)
    pvalue = special.chdtrc(df, statistic / factor) if df else np.nan
    return HypothesisTest(statistic, df, float(pvalue), method, factor)


def no_test(reason: str, statistic: float = np.nan, df: float = np.nan) -> HypothesisTest:
    return HypothesisTest(statistic, df, np.nan, f"No test: {reason}")


def quadratic_form(vector: Array, covariance: Array, floor: float) -> tuple[float, int]:
    """With its degrees of freedom, over the directions whose variance is above `floor`."""
    values, vectors = np.linalg.eigh(covariance)
    kept = values > floor
    return float(((vector @ vectors[:, kept]) ** 2 / values[kept]).sum()), int(kept.sum())


def table_of(tests: Sequence[HypothesisTest], index: pd.Index) -> pd.DataFrame:
    columns = ("statistic", "df", "correction", "pvalue")
    return pd.DataFrame({name: [getattr(test, name) for test in tests] for name in columns}, index)


def adjusted(pvalues: Array, method: str) -> Array:
    """Tests that could not be made still count towards the size of the family."""
    method = method.lower() if isinstance(method, str) else method
    check_choice("The adjustment", method, multitest_alias)
    known = np.nan_to_num(pvalues, nan=1.0)
    if method == "holm":  # statsmodels' own runs the garbage collector, which takes 0.1 s
        order = known.argsort()
        stepped = np.maximum.accumulate(known[order] * np.arange(len(known), 0, -1))
        corrected = np.minimum(stepped, 1)[order.argsort()]
    else:
        with np.errstate(divide="ignore"):
            corrected = multipletests(known, method=method)[1]
    return np.where(np.isnan(pvalues), np.nan, corrected)


def too_few_units(df: float, size: int) -> HypothesisTest:
    return no_test(f"the clusters' {df} degrees of freedom are too few for {size} constraints")
