"""Wald tests in the shapes that statsmodels gives them."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.stats.contrast import ContrastResults, MultiCompResult, WaldTestResults

from .exceptions import InputError, listing
from .formula import linear_constraint
from .inference.coefficients import Coefficients, hotelling
from .inference.hypotheses import NO_NULL
from .inference.outcome import adjusted
from .likelihood.problem import Array
from .specification import Outline
from .tables import Block, Summary, number, p_value


def coefficient_rows(names: Sequence[str], columns: Sequence[Array]) -> list[list[str]]:
    """From the estimates, errors, statistics, p-values and two limits."""
    formats = (number, number, lambda z: "-" if np.isnan(z) else f"{z:.3f}", p_value, number, number)
    return [
        [name, *(form(v) for form, v in zip(formats, row, strict=True))]
        for name, *row in zip(names, *columns, strict=True)
    ]


def coefficient_header(use_t: bool, alpha: float) -> list[str]:
    letter = "t" if use_t else "z"
    return ["", "coef", "std err", letter, f"P>|{letter}|", f"[{alpha / 2:g}", f"{1 - alpha / 2:g}]"]


class Contrasts(ContrastResults):
    """Prints significant digits, since a tilt's coefficients are often tiny."""

    def summary(self, xname: Sequence[str] | None = None, alpha: float = 0.05, title: str | None = None) -> Summary:
        columns = [self.effect, self.sd, self.statistic, np.atleast_1d(self.pvalue), *self.conf_int(alpha).T]
        block = Block(
            coefficient_rows(xname or self.c_names, columns), coefficient_header(self.distribution == "t", alpha)
        )
        return Summary(title or "Test for Constraints", [block], [])

    def __repr__(self) -> str:
        return str(self)


class Joint(ContrastResults):
    def __repr__(self) -> str:
        df = f"{self.df_num:g} and {self.df_denom:g}" if self.distribution == "F" else f"{self.df_denom:g}"
        return f"Wald test\n{self.distribution} = {self.statistic:.4g}, df = {df}, p = {self.pvalue:.3g}"


class Pairs(MultiCompResult):
    def __repr__(self) -> str:
        return self.result_frame.to_string(max_rows=60)


class Terms(WaldTestResults):
    def __repr__(self) -> str:
        return str(self)


def t_test(coefficients: Coefficients, matrix: Array, right: Array, df: float | None) -> Contrasts:
    effect, covariance = coefficients.combinations(matrix)
    sd = np.sqrt(np.where(covariance.diagonal() > 0, covariance.diagonal(), np.nan))
    if df is None:
        return Contrasts(effect=effect, statistic=(effect - right) / sd, sd=sd, distribution="norm")
    return Contrasts(effect=effect, t=(effect - right) / sd, sd=sd, df_denom=df)


def wald_test(coefficients: Coefficients, matrix: Array, right: Array, use_f: bool, df_resid: float) -> ContrastResults:
    statistic, size = coefficients.wald(matrix, right)
    if not use_f:
        return Joint(statistic=statistic, df_denom=size, distribution="chi2")
    ratio, df = statistic / size, df_resid
    if coefficients.df and coefficients.clusters and size < coefficients.clusters:
        ratio, df = hotelling(statistic, size, coefficients.df, coefficients.clusters)
    return Joint(F=ratio, df_num=size, df_denom=df)


def wald_test_terms(
    coefficients: Coefficients,
    outline: Outline,
    null: Array | None,
    skip_single: bool,
    extra: Sequence[tuple[str, Any]],
    combine: Sequence[str],
) -> Terms:
    if null is None:
        raise InputError(NO_NULL)
    axes, term_of = np.eye(len(outline.names)), np.array(outline.term_of)
    blocks = {term: axes[term_of == term] for term in outline.term_of}
    tested = {term: block for term, block in blocks.items() if len(block) > 1 or not skip_single}
    for part in combine:
        if not any(part in term for term in blocks):
            raise InputError(f"No term contains {part!r}. The terms are {listing(blocks)}.")
        tested[part] = np.vstack([block for term, block in blocks.items() if part in term])
    use_f, rows = coefficients.df is not None, {}
    for name, hypothesis in [*((name, (block, block @ null)) for name, block in tested.items()), *extra]:
        test = wald_test(coefficients, *linear_constraint(hypothesis, outline.names), use_f, np.inf)
        rows[name] = [test.statistic, float(test.pvalue), *([test.df_num] if use_f else []), test.df_denom]
    columns = ["statistic", "pvalue", "df_constraint", *["df_denom"] * use_f]
    return Terms(None, "F" if use_f else "chi2", None, table=pd.DataFrame.from_dict(rows, "index", columns=columns))


def t_test_pairwise(
    coefficients: Coefficients,
    outline: Outline,
    term: str,
    methods: Sequence[str],
    alpha: float,
    labels: Sequence[str] | None,
) -> Pairs:
    design, count = outline.design, len(outline.terms)
    if outline.tilt.startswith("Weight("):
        raise InputError("With a tilts.Weight the samples need not share parameters. Use compare_samples().")
    if term not in design.contrasts:
        raise InputError(f"{term!r} is not a factor's main effect. Those are: {listing(design.contrasts)}.")
    levels, coding = design.contrasts[term]
    if labels is not None and len(labels) != len(levels):
        raise InputError(f"factor_labels needs a label for each of {listing(levels)}.")
    shown, pairs = labels or levels, list(combinations(range(len(levels)), 2))
    if len(pairs) * count > 5000:
        raise InputError(f"{len(levels):,} levels make too many pairs. Test the ones of interest with t_test.")
    matrix = np.zeros((len(pairs) * count, len(outline.names)))
    matrix[:, np.array(outline.term_of) == term] = np.kron([coding[j] - coding[i] for i, j in pairs], np.eye(count))
    names = [f"{shown[j]}-{shown[i]}:{name}" for i, j in pairs for name in outline.terms]
    test = t_test(coefficients, matrix, np.zeros(len(matrix)), coefficients.df)
    table = test.summary_frame(xname=names, alpha=alpha)
    for method in methods:
        table[f"pvalue-{method}"] = adjusted(np.atleast_1d(test.pvalue), method)
        table[f"reject-{method}"] = table[f"pvalue-{method}"] <= alpha
    return Pairs(table, matrix, term, names, coding)
