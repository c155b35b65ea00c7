"""The one type that every test returns, and the adjustment of a family of them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special
from statsmodels.stats.multitest import multipletests, multitest_methods_names

from ..exceptions import check_choice
from ..likelihood.problem import Array


@dataclass(frozen=True, repr=False)
class HypothesisTest:
    """The outcome of a test. It unpacks as ``statistic, pvalue, df``, like statsmodels' ``compare_lr_test``.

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
        The Bartlett factor that divides the statistic before it is referred to chi-square.
    n_resamples, n_separated, n_failed : int
        Separated resamples count with their limiting statistic. Failed ones count against rejection.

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

    @classmethod
    def chi_square(cls, statistic: float, df: int, method: str, correction: float = 1.0) -> HypothesisTest:
        statistic = max(float(statistic), 0.0)
        pvalue = special.chdtrc(df, statistic / correction) if df else np.nan
        return cls(statistic, df, float(pvalue), method, correction)

    @classmethod
    def undefined(cls, reason: str, statistic: float = np.nan, df: float = np.nan) -> HypothesisTest:
        return cls(statistic, df, np.nan, f"No test: {reason}")

    def __iter__(self) -> Iterator[float]:
        return iter((self.statistic, self.pvalue, self.df))

    def __repr__(self) -> str:
        parts = [f"statistic = {self.statistic:.4g}", f"p = {self.pvalue:.3g}"]
        if np.isfinite(self.df):
            parts.insert(1, f"df = {self.df:g}")
        if self.correction != 1:
            parts.append(f"Bartlett factor = {self.correction:.3f}")
        if self.n_resamples:
            parts.append(f"{self.n_resamples} resamples ({self.n_separated} separated, {self.n_failed} failed)")
        return f"{self.method}\n{', '.join(parts)}"


def adjusted(pvalues: Array, method: str) -> Array:
    """Tests that could not be made still count towards the size of the family."""
    check_choice(
        "The adjustment", method, [*multitest_methods_names, "bonferroni", "holm", "sidak", "holm-sidak", "hommel"]
    )
    with np.errstate(divide="ignore"):
        return np.where(np.isnan(pvalues), np.nan, multipletests(np.nan_to_num(pvalues, nan=1.0), method=method)[1])
