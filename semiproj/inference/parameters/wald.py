"""Wald tests in the shapes that statsmodels gives them."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.stats.contrast import ContrastResults, MultiCompResult, WaldTestResults

from ...blocks import Array
from ...data.design import Design
from ...data.formula import linear_constraint
from ...exceptions import InputError, listing
from ...tables import Summary, coefficient_header, coefficient_row, text_table
from ...tilts.base import TiltLabels
from .coefficients import Coefficients, hotelling
from .hypothesis_test import adjusted

MAX_CONTRASTS = 5000  # their covariance is held whole


class Contrasts(ContrastResults):
    """Prints significant digits, since a tilt's coefficients are often tiny."""

    def summary(
        self, xname: Sequence[str] | None = None, alpha: float = 0.05, title: str | None = None
    ) -> Summary:
        pvalues = np.atleast_1d(self.pvalue)
        limits = self.conf_int(alpha)
        figures = np.column_stack([self.effect, self.sd, self.statistic, pvalues, limits])
        names = self.c_names if xname is None else xname
        rows = [coefficient_row(name, row) for name, row in zip(names, figures, strict=True)]
        header = coefficient_header(self.distribution == "t", alpha)
        return Summary(title or "Test for Constraints", [text_table(rows, header)], [])

    def __repr__(self) -> str:
        return str(self)


class JointTest(ContrastResults):
    def __repr__(self) -> str:
        df = f"{self.df_denom:g}"
        if self.distribution == "F":
            df = f"{self.df_num:g} and {df}"
        statistic = np.ravel(self.statistic)[0]
        return f"Wald test\n{self.distribution} = {statistic:.4g}, df = {df}, p = {self.pvalue:.3g}"


class PairwiseTests(MultiCompResult):
    def __repr__(self) -> str:
        return self.result_frame.to_string(max_rows=60)


class TermTests(WaldTestResults):
    def __repr__(self) -> str:
        return str(self)


def t_test(coefficients: Coefficients, matrix: Array, right: Array, df: float | None) -> Contrasts:
    """Against the normal if `df` is None. Clusters give each row degrees of freedom of its own."""
    effect, covariance = coefficients.combinations(matrix)
    sd = np.sqrt(np.where(covariance.diagonal() > 0, covariance.diagonal(), np.nan))
    if df is None:
        return Contrasts(effect=effect, statistic=(effect - right) / sd, sd=sd, distribution="norm")
    denominator = df if coefficients.df is None else np.squeeze(coefficients.df_of(matrix))[()]
    return Contrasts(effect=effect, t=(effect - right) / sd, sd=sd, df_denom=denominator)


def wald_test(
    coefficients: Coefficients, matrix: Array, right: Array, df: float | None, scalar: bool = True
) -> JointTest:
    """Against chi-square if `df` is None, and else against F."""
    statistic, size = coefficients.wald(matrix, right)
    ratio = statistic / size
    clusters = coefficients.clusters
    if df is not None and clusters is not None and size < clusters:
        ratio, df = hotelling(statistic, size, coefficients.df_of(matrix).min(), clusters)
    elif df is not None and coefficients.df is not None:
        df = coefficients.df_of(matrix).min()
    shape = () if scalar else (1, 1)
    if df is None:
        chi_square = np.reshape(statistic, shape)[()]
        return JointTest(statistic=chi_square, df_denom=size, distribution="chi2")
    return JointTest(F=np.reshape(ratio, shape)[()], df_num=size, df_denom=df)


def wald_test_terms(
    coefficients: Coefficients,
    labels: TiltLabels,
    null: Array,
    df: float | None,
    skip_single: bool,
    extra: Sequence[tuple[str, Any]],
    combine: Sequence[str],
    scalar: bool,
) -> TermTests:
    """For each term, that its coefficients equal those in `null`; otherwise as in statsmodels."""
    axes = np.eye(len(labels.params))
    term_of = np.array(labels.term_of)
    blocks = {term: axes[term_of == term] for term in dict.fromkeys(labels.term_of)}
    tested = {term: block for term, block in blocks.items() if len(block) > 1 or not skip_single}
    for part in combine:
        if not any(part in term for term in blocks):
            raise InputError(f"No term contains {part!r}. The terms are {listing(blocks)}.")
        tested[part] = np.vstack([block for term, block in blocks.items() if part in term])
    hypotheses = [(name, (block, block @ null)) for name, block in tested.items()]
    rows = {}
    for name, hypothesis in [*hypotheses, *extra]:
        test = wald_test(coefficients, *linear_constraint(hypothesis, labels.params), df, scalar)
        degrees = [test.df_denom] if df is None else [test.df_num, test.df_denom]
        rows[name] = [test.statistic, float(np.ravel(test.pvalue)[0]), *degrees]
    columns = ["statistic", "pvalue", "df_constraint"]
    if df is not None:
        columns.append("df_denom")
    table = pd.DataFrame.from_dict(rows, "index", columns=columns)
    return TermTests(None, "chi2" if df is None else "F", None, table=table)


def t_test_pairwise(
    coefficients: Coefficients,
    labels: TiltLabels,
    design: Design,
    df: float | None,
    term: str,
    methods: Sequence[str],
    alpha: float,
    level_names: Sequence[str] | None,
) -> PairwiseTests:
    """For each pair of a factor's levels and each term of h, the difference of coefficients."""
    if not labels.log_linear:
        raise InputError(
            "With a tilts.Weight the samples need not share parameters. Use compare_samples()."
        )
    if term not in design.contrasts:
        raise InputError(
            f"{term!r} is not a factor's main effect. Those are: {listing(design.contrasts)}."
        )
    levels, coding = design.contrasts[term]
    shown = levels if level_names is None else list(level_names)
    if len(shown) != len(levels):
        raise InputError(f"factor_labels needs a label for each of {listing(levels)}.")
    pairs = list(combinations(range(len(levels)), 2))
    width = len(labels.terms)
    if len(pairs) * width > MAX_CONTRASTS:
        raise InputError(
            f"{len(levels):,} levels make too many pairs. Test the ones of interest with t_test."
        )
    matrix = np.zeros((len(pairs) * width, len(labels.params)))
    differences = [coding[j] - coding[i] for i, j in pairs]
    matrix[:, np.array(labels.term_of) == term] = np.kron(differences, np.eye(width))
    names = [f"{shown[j]}-{shown[i]}:{name}" for i, j in pairs for name in labels.terms]
    test = t_test(coefficients, matrix, np.zeros(len(matrix)), df)
    table = test.summary_frame(xname=names, alpha=alpha)
    for method in methods:
        table[f"pvalue-{method}"] = adjusted(np.atleast_1d(test.pvalue), method)
        table[f"reject-{method}"] = table[f"pvalue-{method}"] <= alpha
    return PairwiseTests(table, matrix, term, names, coding)
