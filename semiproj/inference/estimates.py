"""`Estimate`: quantities that keep their influence, so that any combination of them has the right covariance."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse, special, stats

from ..exceptions import InputError
from ..likelihood.discrepancy import chi_square
from ..likelihood.influence import Influence
from ..likelihood.problem import Array
from .coefficients import critical_value, hotelling, independent_equations
from .outcome import HypothesisTest, adjusted


def probability_limits(value: Array, influence: Influence, critical: float) -> Array:
    """Symmetric on the logit scale. At zero or one, they are Wilson's for a count of none."""
    inside = np.clip(value, 1e-9, 1 - 1e-9)
    half = critical * influence.errors / (inside * (1 - inside))
    limits = special.expit(special.logit(inside)[:, None] + half[:, None] * [-1, 1])
    room = critical**2 / (critical**2 + 1 / influence.grain)
    return np.where((value < inside)[:, None], [0, room], np.where((value > inside)[:, None], [1 - room, 1], limits))


def positive_limits(log_value: Array, log_influence: Influence, critical: float) -> Array:
    """Symmetric on the log scale."""
    with np.errstate(over="ignore"):
        return np.exp(log_value[:, None] + critical * log_influence.errors[:, None] * [-1, 1])


def _joined(parts: Sequence[Callable[..., Array]], *arguments: Any) -> Array:
    return np.concatenate([part(*arguments) for part in parts])


def _picked(part: Callable[..., Array], positions: Array, *arguments: Any) -> Array:
    return part(*arguments)[positions]


def _operated(operation: Callable[..., Array], *parts: Callable[[], Array]) -> Array:
    with np.errstate(all="ignore"):
        return operation(*(part() for part in parts))


@dataclass(frozen=True, repr=False, eq=False)
class Estimate:
    """One or several estimates from a fit, with their joint covariance.

    Estimates of one fit add, subtract, multiply and divide, with each other and with numbers. ``estimate[i]`` picks
    some by position, and ``R @ estimate`` forms contrasts.

    Attributes
    ----------
    value, se : float or ndarray
        Floats for one sample at one point, as in NumPy; otherwise flat arrays, sample by sample.
    labels : list of str

    Examples
    --------
    >>> gap = res.mean("Gentoo") - res.mean("Adelie")
    >>> round(gap.value, 1), gap.conf_int().round(1).tolist()
    (27.2, [25.7, 28.8])
    """

    _values: Array
    _influence: Influence
    labels: list[str]
    _scalar: bool = False
    _own: Callable[[], Array] | None = None  # the same figures from each sample's own rows
    _limits: Callable[[float], Array] | None = None  # where symmetric limits would cover badly

    __array_ufunc__ = None  # so that array @ estimate reaches __rmatmul__

    @classmethod
    def _join(cls, parts: Sequence[Estimate]) -> Estimate:
        return cls(
            np.concatenate([part._values for part in parts]),
            Influence.stack([part._influence for part in parts]),
            [label for part in parts for label in part.labels],
            _own=partial(_joined, [part._empirical for part in parts]),
            _limits=partial(_joined, [part._interval for part in parts]) if parts[0]._limits else None,
        )

    def _shaped(self, values: Array) -> Any:
        return values.copy() if not self._scalar else values[0].copy() if values.ndim > 1 else float(values[0])

    @property
    def value(self) -> Any:
        return self._shaped(self._values)

    @property
    def se(self) -> Any:
        return self._shaped(self._errors)

    @cached_property
    def _errors(self) -> Array:
        return np.where(np.isnan(self._values), np.nan, self._influence.errors)

    def cov(self) -> pd.DataFrame:
        """The joint covariance."""
        mask = np.where(np.isnan(self._values), np.nan, 1)
        return pd.DataFrame(self._influence.covariance() * mask * mask[:, None], self.labels, self.labels)

    def _empirical(self) -> Array:
        return np.full(len(self), np.nan) if self._own is None else self._own()

    def _interval(self, critical: float) -> Array:
        if self._limits is not None:
            return self._limits(critical)
        return self._values[:, None] + critical * self._errors[:, None] * [-1, 1]

    def conf_int(self, alpha: float = 0.05) -> Array:
        """Lower and upper limits, along the last axis.

        They are formed on the logit scale for probabilities and the log scale for density ratios. For quantiles
        they invert the CDF's interval, and are infinite where that reaches beyond the data.
        """
        return self._shaped(self._interval(critical_value(alpha, self._influence.fit.df)))

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Estimates, standard errors and intervals, beside the empirical figure from each sample's own rows."""
        lower, upper = self.conf_int(alpha).reshape(-1, 2).T
        table = pd.DataFrame(
            {"estimate": self._values, "se": self._errors, "lower": lower, "upper": upper}, self.labels
        )
        own = self._empirical()
        return table if np.isnan(own).all() else table.assign(empirical=own)

    def wald_test(self, R: ArrayLike | None = None, q: ArrayLike = 0.0) -> HypothesisTest:
        """Test ``R @ value = q``; by default, that every value is zero."""
        matrix = np.eye(len(self)) if R is None else self._contrasts(R)
        if np.size(q) not in (1, len(matrix)):
            raise InputError(f"q must be one number, or one for each of the {len(matrix)} rows of R.")
        matrix, right = independent_equations(matrix, np.broadcast_to(np.asarray(q, float), len(matrix)))
        contrast, fit = matrix @ self, self._influence.fit
        if not (contrast._errors > 0).all():
            return HypothesisTest.undefined("an estimate does not exist or, as with heavy ties, has no variance")
        scale = contrast._errors
        correlation = contrast._influence.covariance() / scale / scale[:, None]
        statistic, df = chi_square((contrast._values - right) / scale, correlation, 1e-10)
        test = HypothesisTest.chi_square(statistic, df, "Wald test")
        if fit.clusters is None or fit.df is None:
            return test
        if len(matrix) >= fit.clusters:
            return HypothesisTest.undefined(f"{fit.clusters} clusters are too few for {len(matrix)} constraints")
        ratio, denominator = hotelling(statistic, df, fit.df, fit.clusters)
        return replace(test, pvalue=float(stats.f.sf(ratio, df, denominator)))

    def pairwise(self, adjust: str = "holm", alpha: float = 0.05) -> pd.DataFrame:
        """Every difference of two estimates, with its interval and its p-value before and after adjustment."""
        if not 2 <= len(self) <= 200:
            raise InputError(f"pairwise needs 2 to 200 estimates, as from res.quantile(None, 0.5), not {len(self)}.")
        first, second = np.triu_indices(len(self), 1)
        gaps, df = self[second] - self[first], self._influence.fit.df
        z = np.abs(gaps._values) / np.where(gaps._errors > 0, gaps._errors, np.nan)
        pvalues = 2 * (stats.norm if df is None else stats.t(df)).sf(z)
        return gaps.summary_frame(alpha).assign(pvalue=pvalues, pvalue_adjusted=adjusted(pvalues, adjust))

    def _contrasts(self, matrix: ArrayLike) -> Array:
        matrix = np.atleast_2d(np.asarray(matrix, float))
        if matrix.ndim != 2 or matrix.shape[1] != len(self):
            raise InputError(f"R needs a column for each of the {len(self)} estimates, not shape {matrix.shape}.")
        return matrix

    def __rmatmul__(self, matrix: ArrayLike) -> Estimate:
        rows = sparse.csr_array(self._contrasts(matrix))  # its zeros leave out the estimates that do not exist
        labels = [f"c{j}" for j in range(rows.shape[0])]
        own = partial(_operated, rows.dot, self._empirical)
        return Estimate(rows @ self._values, self._influence.map(rows), labels, np.ndim(matrix) == 1, own)

    def __len__(self) -> int:
        return len(self._values)

    def __getitem__(self, key: Any) -> Estimate:
        chosen = np.arange(len(self))[key]
        positions = np.atleast_1d(chosen)
        return Estimate(
            self._values[positions],
            self._influence.map(sparse.eye_array(len(self), format="csr")[positions]),
            [self.labels[j] for j in positions],
            chosen.ndim == 0,
            partial(_picked, self._empirical, positions),
            self._limits and partial(_picked, self._limits, positions),
        )

    def _operand(self, other: Any) -> Estimate:
        if isinstance(other, Real):
            values = np.array([float(other)])
            return Estimate(values, Influence(self._influence.fit, 1), [f"{other:g}"], True, values.copy)
        if not isinstance(other, Estimate):
            raise TypeError(f"An Estimate combines with a number or another Estimate, not {type(other).__name__}.")
        if other._influence.fit is not self._influence.fit:
            raise InputError("These estimates come from different fits, so their covariance is not known.")
        return other

    def _combine(self, symbol: str, other: Estimate) -> Estimate:
        size = max(len(self), len(other))
        if {len(self), len(other)} - {1, size}:
            raise InputError(f"Cannot pair {len(self)} estimates with {len(other)}.")
        left, right = (part if len(part) == size else part[[0] * size] for part in (self, other))
        a, b = left._values, right._values
        operation = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide}[symbol]
        by_a, by_b = (1 / b, -a / b**2) if symbol == "/" else (b, a) if symbol == "*" else (1, operation(0, 1))

        def bracketed(label: str) -> str:
            return f"({label})" if symbol != "+" and any(f" {sign} " in label for sign in "+-*/") else label

        return Estimate(
            operation(a, b),
            left._influence.scale(by_a) + right._influence.scale(by_b),
            [f"{bracketed(x)} {symbol} {bracketed(y)}" for x, y in zip(left.labels, right.labels, strict=True)],
            self._scalar and other._scalar,
            partial(_operated, operation, left._empirical, right._empirical),
        )

    def __add__(self, other: Estimate | float) -> Estimate:
        return self._combine("+", self._operand(other))

    def __sub__(self, other: Estimate | float) -> Estimate:
        return self._combine("-", self._operand(other))

    def __mul__(self, other: Estimate | float) -> Estimate:
        return self._combine("*", self._operand(other))

    def __truediv__(self, other: Estimate | float) -> Estimate:
        return self._combine("/", self._operand(other))

    def __rsub__(self, other: float) -> Estimate:
        return self._operand(other)._combine("-", self)

    def __rtruediv__(self, other: float) -> Estimate:
        return self._operand(other)._combine("/", self)

    def __neg__(self) -> Estimate:
        return 0 - self

    __radd__, __rmul__ = __add__, __mul__

    def __float__(self) -> float:
        return float(self._values.item())

    def __repr__(self) -> str:
        return self.summary_frame().to_string(max_rows=60)

    def _repr_html_(self) -> str:
        return self.summary_frame().to_html(max_rows=60, border=0, classes="tex2jax_ignore mathjax_ignore")
