"""`Estimate`: quantities that keep their influence, so combinations have the right covariance."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse, special

from ...blocks import Array
from ...exceptions import InputError
from ..parameters.coefficients import (
    NORMAL_DF,
    critical_value,
    hotelling,
    independent_equations,
    two_sided_pvalue,
)
from ..parameters.hypothesis_test import (
    HypothesisTest,
    adjusted,
    chi_square_test,
    no_test,
    quadratic_form,
    too_few_units,
)
from ..variances.influence import Influence, simultaneous_widening

Limits = Callable[[Array], Array]  # from each quantity's critical value to quantities x 2
SIGNS = np.array([-1, 1])
ARITHMETIC: dict[np.ufunc, str] = {np.add: "+", np.subtract: "-", np.multiply: "*", np.divide: "/"}
MAX_PAIRED = 200  # estimates, which make about 20,000 pairs
MAX_IN_BAND = 400  # a simultaneous band's width comes from this many estimates, evenly spaced
EDGE = 1e-9  # a probability this near zero or one is taken to be there
LEAST_EIGENVALUE = 1e-10  # of a correlation matrix, in a direction that has a degree of freedom


def unseen_mass(influence: Influence, critical: Array) -> Array:
    """Wilson's upper limit for a count of none."""
    df = np.minimum(influence.df, NORMAL_DF)
    z = special.ndtri(special.stdtr(df, -critical))  # no variance is estimated, so t does not apply
    return 1 - 1 / (1 + z**2 * influence.largest_mass)


def probability_limits(value: Array, influence: Influence, critical: Array) -> Array:
    """Symmetric on the logit scale. At zero or one, they are Wilson's for a count of none.

    Near those ends the logit's limits run off to the other end, so they are held within Wilson's.
    """
    inside = np.clip(value, EDGE, 1 - EDGE)
    ends = np.clip(value[:, None] + influence.slack * SIGNS, EDGE, 1 - EDGE)
    margins = (critical * influence.errors)[:, None]
    limits = special.expit(special.logit(ends) + margins / (ends * (1 - ends)) * SIGNS)
    room = np.maximum(unseen_mass(influence, critical), influence.slack.max(1))
    widest = ends + (2 * margins + room[:, None]) * SIGNS
    limits = limits.clip(widest[:, :1], widest[:, 1:])
    if influence.is_corrected:  # rows that show no event cannot rule one out
        limits = limits.clip(np.outer(room, [0, 1]), 1 - np.outer(room, [1, 0]))
    limits = np.where((value < inside)[:, None], room[:, None] * [0, 1], limits)
    return np.where((value > inside)[:, None], 1 - room[:, None] * [1, 0], limits)


def log_limits(value: Array, influence: Influence, critical: Array) -> Array:
    """Symmetric on the log scale."""
    with np.errstate(all="ignore"):
        ends = np.maximum(value[:, None] + influence.slack * SIGNS, 0)
        return ends * np.exp((critical * influence.errors / value)[:, None] * SIGNS)


@dataclass(frozen=True, repr=False, eq=False)
class Estimate:
    """One or several estimates from a fit, with their joint covariance.

    Estimates of one fit add, subtract, multiply and divide, with each other and with numbers, and
    take ``np.log``, ``np.exp`` and ``np.sqrt``. ``estimate[i]`` picks some by position, and
    ``R @ estimate`` forms contrasts.

    Attributes
    ----------
    value, se, df : float or ndarray
        Floats for one sample at one point; otherwise flat arrays, sample by sample. ``df`` is that
        of the t reference. ``se`` is NaN where a single row or cluster is all that informs it,
        and where censoring leaves more doubt than sampling does. The limits then allow for both.
    labels : list of str
    pooling : str
        How far the estimate leans on the tilt.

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
    pooling: str = ""
    _limits: Limits | None = None  # where symmetric limits would cover badly
    _null: Array | float = 0.0  # the value that stands for no effect
    _positive: bool = False  # by its nature, and not by chance
    _link: Callable[[Any], Any] | None = None  # the scale of its intervals, and so of its tests
    _own: Callable[[], Array] | None = None  # the same figures from each sample's own rows
    _for_tests: Callable[[], Estimate] | None = None  # a smoother stand-in, for tied quantiles
    _texts: Sequence[str] = ()  # what to show in place of a number, where not empty
    _about: pd.DataFrame | None = None  # for the rows of a frame: their variables, and q or y
    _apart: Sequence[Any] = ()  # each one's `Mixture.apart`

    def _shaped(self, values: Array) -> Any:
        if not self._scalar:
            return values.copy()
        return values[0].copy() if values.ndim > 1 else float(values[0])

    @property
    def value(self) -> Any:
        return self._shaped(self._values)

    @property
    def se(self) -> Any:
        return self._shaped(self._errors)

    @property
    def df(self) -> Any:
        return self._shaped(np.where(self._influence.df > NORMAL_DF, np.inf, self._influence.df))

    @cached_property
    def _errors(self) -> Array:
        unknown = np.isnan(self._values) | self._influence.only_bounded
        return np.where(unknown, np.nan, self._influence.errors)

    @property
    def _nulls(self) -> Array:
        return np.broadcast_to(self._null, len(self))

    def _empirical(self) -> Array:
        return np.full(len(self), np.nan) if self._own is None else self._own()

    def _testable(self) -> Estimate:
        return self if self._for_tests is None else self._for_tests()

    def _interval(self, critical: Array) -> Array:
        if self._limits is not None:
            return self._limits(critical)
        return self._values[:, None] + self._influence.margins(critical)

    def _gaps(self, null: Array) -> Array:
        """From a null value to the nearest that censoring allows."""
        low, high = (self._values[:, None] + self._influence.slack * SIGNS).T
        return np.clip(null, low, high) - null

    def _pvalues(self) -> Array:
        """Of each value against its natural null."""
        tested, null = self._linked(self._nulls)
        gaps = tested._gaps(null)
        # Equal ties are no evidence against the null. Unequal ones have no error to judge them by.
        errors = np.where(tested._errors == 0, np.where(gaps == 0, 1, np.nan), tested._errors)
        return two_sided_pvalue(gaps / errors, tested._influence.df)

    def _linked(self, null: Array) -> tuple[Estimate, Array]:
        """These estimates and a null value on the scale of their intervals, if it has both."""
        with np.errstate(all="ignore"):
            if self._link is None or not np.isfinite(self._link(null)).all():
                return self, null
            return self._link(self), self._link(null)

    def cov(self) -> pd.DataFrame:
        """The joint covariance.

        Returns
        -------
        DataFrame
            Labelled by `labels` on both sides.

        Notes
        -----
        A default estimate has the larger of two variances, and so has a combination of estimates.
        Combine the estimates themselves, since this matrix gives that variance only roughly.

        Examples
        --------
        >>> res.mean().cov().shape
        (3, 3)
        """
        exist = np.where(np.isnan(self._errors), np.nan, 1)
        covariance = self._influence.covariance() * np.outer(exist, exist)
        return pd.DataFrame(covariance, self.labels, self.labels)

    def conf_int(self, alpha: float = 0.05, *, simultaneous: bool = False) -> Array:
        """Confidence limits, from Student's t with Satterthwaite's degrees of freedom.

        Parameters
        ----------
        alpha : float
            0.05 gives 95% intervals.
        simultaneous : bool
            Widen the intervals so that they all hold at once, as a band for a CDF must.

        Returns
        -------
        ndarray
            Lower and upper limits along the last axis.

        Notes
        -----
        Limits are formed on the logit scale for probabilities, and on the log scale for positive
        ratios. For quantiles they invert the CDF's, and are infinite beyond the data.

        Examples
        --------
        >>> res.cdf("Adelie", [185, 195]).conf_int(simultaneous=True).shape
        (2, 2)
        """
        critical = critical_value(alpha, self._influence.df)
        if simultaneous:
            some = self[:: len(self) // MAX_IN_BAND + 1]
            widening = simultaneous_widening(some.cov().to_numpy(), alpha)
            each_alpha = two_sided_pvalue(widening * critical_value(alpha))
            critical = critical_value(float(each_alpha), self._influence.df)
        return self._shaped(self._interval(critical))

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """A table of the estimates.

        Parameters
        ----------
        alpha : float
            0.05 gives 95% intervals.

        Returns
        -------
        DataFrame
            Columns ``estimate``, ``se``, ``lower`` and ``upper``; ``empirical``, the figure from
            each sample's own rows; and ``shown``, for a category's label or a censored bound.
            Where a frame named the distributions, its variables come first, with ``q`` or ``y``.

        Examples
        --------
        >>> res.quantile("Gentoo", 0.5).summary_frame().columns.tolist()
        ['estimate', 'se', 'lower', 'upper', 'empirical']
        """
        lower, upper = self.conf_int(alpha).reshape(-1, 2).T
        columns = {"estimate": self._values, "se": self._errors, "lower": lower, "upper": upper}
        own = self._empirical()
        if not np.isnan(own).all():
            columns["empirical"] = own
        if any(self._texts):
            columns["shown"] = np.array(self._texts, object)
        table = pd.DataFrame(columns, self.labels)
        if self._about is None:
            return table
        about = self._about.rename(columns={name: f"{name}_" for name in columns})
        return pd.concat([about.set_axis(table.index), table], axis=1)

    def wald_test(self, R: ArrayLike | None = None, q: ArrayLike | None = None) -> HypothesisTest:
        """Test ``R @ value = q``.

        Parameters
        ----------
        R : array_like, optional
            One row for each equation. By default, each value is tested.
        q : array_like, optional
            By default zero; or without `R`, each value's natural null: 1 for a ratio and 0.5 for
            an AUC.

        Returns
        -------
        HypothesisTest
            The statistic is a chi-square, and its p-value comes from an F reference.

        Notes
        -----
        Without `R`, values are tested on the scale of their intervals. Quantiles are tested as with
        ``ties="spread"``, since those of tied data move only in whole steps.

        Examples
        --------
        >>> print(res.roc("Chinstrap", "Adelie").auc.wald_test().method)
        Wald test that AUC = 0.5
        """
        tested = self._testable()
        matrix = np.eye(len(self)) if R is None else self._contrasts(R)
        if q is None:
            q = self._nulls if R is None else 0.0
        if np.size(q) not in (1, len(matrix)):
            raise InputError(
                f"q must be one number, or one for each of the {len(matrix)} rows of R."
            )
        right = np.broadcast_to(np.asarray(q, float).ravel(), len(matrix))
        if R is not None:
            subject = "R @ value"
        elif len(self) == 1:
            subject = self.labels[0]
        else:
            subject = "each value"
        distinct_nulls = dict.fromkeys(f"{value:g}" for value in right)
        method = f"Wald test that {subject} = {', '.join(distinct_nulls)}"
        if not np.array_equal(tested._values, self._values, equal_nan=True):
            method += ", with tied values spread over their rounding cells"
        if R is None:
            tested, right = tested._linked(right)
        matrix, right = independent_equations(matrix, right)
        return _joint_test(tested.__rmatmul__(matrix), right, method)

    def pairwise(self, adjust: str = "holm", alpha: float = 0.05) -> pd.DataFrame:
        """Every difference of two estimates.

        Parameters
        ----------
        adjust : str
            A method of statsmodels' ``multipletests``.
        alpha : float
            For the intervals, which are not adjusted.

        Returns
        -------
        DataFrame
            As `summary_frame`, with ``pvalue`` and ``pvalue_adjusted``. Quantiles are compared as
            with ``ties="spread"``.

        Examples
        --------
        >>> res.mean().pairwise().estimate.round(1).tolist()
        [5.9, 27.2, 21.4]
        """
        if not 2 <= len(self) <= MAX_PAIRED:
            raise InputError(
                f"pairwise needs 2 to {MAX_PAIRED} estimates, as from res.quantile(None, 0.5), "
                f"not {len(self)}."
            )
        tested = self._testable()
        first, second = np.triu_indices(len(self), 1)
        gaps = tested[second] - tested[first]
        pvalues = gaps._pvalues()
        table = gaps.summary_frame(alpha)
        return table.assign(pvalue=pvalues, pvalue_adjusted=adjusted(pvalues, adjust))

    # Combining estimates

    def _contrasts(self, matrix: ArrayLike) -> Array:
        matrix = np.atleast_2d(np.asarray(matrix, float))
        if matrix.ndim != 2 or matrix.shape[1] != len(self):
            raise InputError(
                f"R needs a column for each of the {len(self)} estimates, not shape {matrix.shape}."
            )
        return matrix

    def __len__(self) -> int:
        return len(self._values)

    def __getitem__(self, key: Any) -> Estimate:
        chosen = np.arange(len(self))[key]
        positions = np.atleast_1d(chosen)
        picked = replace(
            self,
            _values=self._values[positions],
            _influence=self._influence[positions],
            labels=[self.labels[j] for j in positions],
            _scalar=chosen.ndim == 0,
            _limits=self._limits and partial(_picked_limits, self._limits, len(self), positions),
            _null=self._nulls[positions],
            _texts=[self._texts[j] for j in positions] if self._texts else (),
            _apart=[self._apart[j] for j in positions] if self._apart else (),
            _about=None if self._about is None else self._about.iloc[positions],
        )
        return _derived(picked, operator.itemgetter(key), [self])

    def __rmatmul__(self, matrix: ArrayLike) -> Estimate:
        rows = sparse.csr_array(self._contrasts(matrix))  # its zeros leave out what does not exist
        if any(self._apart):
            for used in np.split(rows.indices, rows.indptr[1:-1]):
                _refuse_if_apart([self._apart[j] for j in used])
        labels = [f"c{j}" for j in range(rows.shape[0])]
        influence = self._influence.map(rows)
        result = Estimate(rows @ self._values, influence, labels, _scalar=np.ndim(matrix) == 1)
        return _derived(result, partial(_contrasted, matrix), [self])

    def _operand(self, other: Any) -> Estimate:
        if isinstance(other, Estimate):
            if other._influence.fit is not self._influence.fit:
                raise InputError("These estimates come from different fits, so have no covariance.")
            return other
        values = np.asarray(other)
        if values.dtype.kind not in "biuf" or values.ndim > 1:
            raise TypeError(f"An Estimate combines with numbers or an Estimate, not {other!r}.")
        flat = values.astype(float).ravel()
        constant = Influence.constant(self._influence.fit, len(flat))
        labels = [f"{value:g}" for value in flat]
        positive = bool((flat > 0).all())
        return Estimate(flat, constant, labels, not values.ndim, _positive=positive, _own=flat.copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method == "__call__" and not options:
            if ufunc in ARITHMETIC:
                return _arithmetic(ufunc, *map(self._operand, inputs))
            if ufunc in (np.log, np.exp, np.sqrt, special.logit):
                return _transformed(ufunc, self)
            if ufunc is np.negative:
                return -self
            if ufunc is np.matmul and inputs[1] is self:
                return self.__rmatmul__(inputs[0])
        values = [each.value if isinstance(each, Estimate) else each for each in inputs]
        return getattr(ufunc, method)(*values, **options)

    def __add__(self, other: Any) -> Estimate:
        return _arithmetic(np.add, self, self._operand(other))

    def __sub__(self, other: Any) -> Estimate:
        return _arithmetic(np.subtract, self, self._operand(other))

    def __mul__(self, other: Any) -> Estimate:
        return _arithmetic(np.multiply, self, self._operand(other))

    def __truediv__(self, other: Any) -> Estimate:
        return _arithmetic(np.divide, self, self._operand(other))

    def __rsub__(self, other: Any) -> Estimate:
        return _arithmetic(np.subtract, self._operand(other), self)

    def __rtruediv__(self, other: Any) -> Estimate:
        return _arithmetic(np.divide, self._operand(other), self)

    def __neg__(self) -> Estimate:
        return 0 - self

    __radd__ = __add__
    __rmul__ = __mul__

    def __float__(self) -> float:
        return float(self._values.item())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.value, dtype)

    def _table(self) -> pd.DataFrame:
        table = replace(self, _about=None).summary_frame()
        if "shown" in table:
            shown = table.pop("shown")
            table["estimate"] = shown.where(shown != "", table.estimate.map("{:.6g}".format))
        return table

    def __repr__(self) -> str:
        text = self._table().to_string(max_rows=60)
        if self.pooling:
            text += f"\nPooling: {self.pooling}"
        return text

    def _repr_html_(self) -> str:
        table = self._table()
        html = table.to_html(max_rows=60, border=0, classes="tex2jax_ignore mathjax_ignore")
        if self.pooling:
            html += f"<p>Pooling: {self.pooling}</p>"
        return html


def _joint_test(contrasts: Estimate, right: Array, method: str) -> HypothesisTest:
    """Wald's test that the contrasts equal `right`, against F with their harmonic mean df."""
    scale = contrasts._errors
    if not (scale > 0).all():
        return no_test("an estimate does not exist, or has no variance")
    correlation = contrasts._influence.covariance() / scale / scale[:, None]
    statistic, size = quadratic_form(contrasts._gaps(right) / scale, correlation, LEAST_EIGENVALUE)
    test = chi_square_test(statistic, size, method)
    df = float(1 / np.mean(1 / contrasts._influence.df))
    ratio = statistic / size
    most = contrasts._influence.fit.sampling.df
    if len(scale) > most:
        return too_few_units(most, len(scale))
    if np.isfinite(most):
        ratio, df = hotelling(statistic, size, df, int(most) + 1)
    if df > NORMAL_DF:
        return test
    return replace(test, pvalue=float(special.fdtrc(size, df, ratio)))


def _contrasted(matrix: Any, values: Any) -> Any:
    if isinstance(values, Estimate):
        return values.__rmatmul__(matrix)
    return sparse.csr_array(np.atleast_2d(matrix)) @ values


def _picked_limits(limits: Limits, size: int, positions: Array, critical: Array) -> Array:
    everywhere = np.ones(size)
    everywhere[positions] = critical
    return limits(everywhere)[positions]


def _joined_limits(parts: Sequence[Estimate], critical: Array) -> Array:
    pieces = np.split(critical, np.cumsum([len(part) for part in parts])[:-1])
    return np.concatenate([part._interval(own) for part, own in zip(parts, pieces, strict=True)])


def _moved_limits(operation: np.ufunc, left: Estimate, right: Estimate, critical: Array) -> Array:
    """One side is a constant, which shifts or scales the other's limits."""
    with np.errstate(all="ignore"):
        limits = operation(left._interval(critical), right._interval(critical))
    return np.sort(limits, axis=1)


def _monotone_limits(function: np.ufunc, estimate: Estimate, critical: Array) -> Array:
    limits = estimate._interval(critical)
    with np.errstate(all="ignore"):
        return function(limits if function is np.exp else np.maximum(limits, 0))


def _empirical(operation: Callable[..., Any], sources: Sequence[Estimate]) -> Array:
    with np.errstate(all="ignore"):
        return np.atleast_1d(operation(*(source._empirical() for source in sources)))


def _testable(operation: Callable[..., Any], sources: Sequence[Estimate]) -> Estimate:
    return operation(*(source._testable() for source in sources))


def _derived(result: Estimate, operation: Callable[..., Any], sources: list[Estimate]) -> Estimate:
    """Carry the own-sample figures and the stand-ins for tests through an operation."""
    has_stand_in = any(source._for_tests for source in sources)
    return replace(
        result,
        pooling="; ".join(dict.fromkeys(source.pooling for source in sources if source.pooling)),
        _own=partial(_empirical, operation, sources),
        _for_tests=partial(_testable, operation, sources) if has_stand_in else None,
    )


def _concatenated(*parts: Any) -> Any:
    return join(parts) if isinstance(parts[0], Estimate) else np.concatenate(parts)


def join(parts: Sequence[Estimate]) -> Estimate:
    """Estimates of one fit, end to end."""
    joined = Estimate(
        np.concatenate([part._values for part in parts]),
        Influence.stack([part._influence for part in parts]),
        [label for part in parts for label in part.labels],
        _limits=partial(_joined_limits, parts) if any(part._limits for part in parts) else None,
        _null=np.concatenate([part._nulls for part in parts]),
        _positive=all(part._positive for part in parts),
        _link=parts[0]._link if all(part._link is parts[0]._link for part in parts) else None,
        _texts=[text for part in parts for text in part._texts or [""] * len(part)],
        _apart=[each for part in parts for each in part._apart or [None] * len(part)],
    )
    if joined._link is special.logit and not any(joined._texts):  # all at once is much faster
        limits = partial(probability_limits, joined._values, joined._influence)
        joined = replace(joined, _limits=limits)
    return _derived(joined, _concatenated, list(parts))


def _bracketed(label: str) -> str:
    return f"({label})" if any(f" {sign} " in label for sign in "+-*/") else label


def _in_common(first: pd.DataFrame | None, second: pd.DataFrame | None) -> pd.DataFrame | None:
    """The columns that still describe a combination of two estimates."""
    if first is None or second is None:
        return second if first is None else first
    shared = first.columns.intersection(second.columns, sort=False)
    return first[[name for name in shared if first[name].tolist() == second[name].tolist()]]


def _refuse_if_apart(averages: Sequence[Any]) -> None:
    """Two levels that are averaged over different rows differ by their covariates too."""
    levels = dict.fromkeys(filter(None, averages))
    variables = {variable for variable, _ in levels}
    if len(levels) > len(variables):
        variable = next(iter(levels))[0]
        raise InputError(
            f"The levels of {variable!r} have no covariates that all of them share, so each is "
            f"averaged over other rows and they do not compare. Use effects({variable!r}), which "
            "averages each pair over the same rows, or name the rows yourself with over()."
        )


def _arithmetic(operation: np.ufunc, first: Estimate, second: Estimate) -> Estimate:
    """The delta method for + - * /, with the null, link and limits that suit the result."""
    size = max(len(first), len(second))
    if {len(first), len(second)} - {1, size}:
        raise InputError(f"Cannot pair {len(first)} estimates with {len(second)}.")
    left = first if len(first) == size else first[[0] * size]
    right = second if len(second) == size else second[[0] * size]
    for pair in zip(left._apart, right._apart, strict=False):
        _refuse_if_apart(pair)
    a = left._values
    b = right._values
    symbol = ARITHMETIC[operation]
    with np.errstate(all="ignore"):
        values = operation(a, b)
        slopes: dict[str, Any] = {"+": (1, 1), "-": (1, -1), "*": (b, a), "/": (1 / b, -a / b**2)}
    by_a, by_b = slopes[symbol]
    influence = left._influence.scale(by_a) + right._influence.scale(by_b)
    shown = str if symbol == "+" else _bracketed
    pairs = zip(left.labels, right.labels, strict=True)
    labels = [f"{shown(x)} {symbol} {shown(y)}" for x, y in pairs]
    positive = left._positive and right._positive and symbol != "-"
    scalar = first._scalar and second._scalar
    about = _in_common(left._about, right._about)
    result = Estimate(values, influence, labels, scalar, _positive=positive, _about=about)

    left_varies = bool(left._influence.parts)
    right_varies = bool(right._influence.parts)
    is_affine = not right_varies or (not left_varies and symbol != "/")
    if symbol == "/" and left_varies and right_varies:
        result = replace(result, _null=1.0, _link=np.log if positive else None)
    elif symbol in "*/":  # a change of units moves the null with the value
        with np.errstate(all="ignore"):  # under no effect, a constant stays as it is
            null = operation(left._nulls if left_varies else a, right._nulls if right_varies else b)
        null = np.nan_to_num(null, posinf=0, neginf=0)
        on_log_scale = positive and np.log in (left._link, right._link)
        result = replace(result, _null=null, _link=np.log if on_log_scale else None)
    elif symbol == "-" and right._link is special.logit and not left_varies and (a == 1).all():
        null = np.where(right._nulls > 0, 1 - right._nulls, 0)  # 1 - p is still a probability
        result = replace(result, _null=null, _link=special.logit, _positive=True)

    if result._link is np.log:
        result = replace(result, _limits=partial(log_limits, values, influence))
    elif (left._limits or right._limits) and is_affine:
        result = replace(result, _limits=partial(_moved_limits, operation, left, right))
    return _derived(result, operation, [left, right])


def _transformed(function: np.ufunc, estimate: Estimate) -> Estimate:
    """The delta method for log, exp, sqrt and logit. Limits are mapped, unless now symmetric."""
    with np.errstate(all="ignore"):
        values = function(estimate._values)
        slopes: dict[np.ufunc, Array] = {
            np.log: 1 / estimate._values,
            np.exp: values,
            np.sqrt: 0.5 / values,
            special.logit: 1 / (estimate._values * (1 - estimate._values)),
        }
        slope = slopes[function]
        null = np.nan_to_num(function(estimate._nulls), neginf=0)
    is_link = function in (np.log, special.logit)
    symmetric = is_link and (estimate._limits is None or estimate._link is function)
    on_log_scale = function is np.exp or (function is np.sqrt and estimate._link is np.log)
    result = Estimate(
        values,
        estimate._influence.scale(np.where(np.isfinite(slope), slope, np.nan)),
        [f"{function.__name__}({label})" for label in estimate.labels],
        estimate._scalar,
        _limits=None if symmetric else partial(_monotone_limits, function, estimate),
        _null=null,
        _positive=not is_link,
        _link=np.log if on_log_scale else None,
        _about=estimate._about,
    )
    return _derived(result, function, [estimate])
