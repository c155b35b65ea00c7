"""Tables of tests, by term of the design and by pair of samples, and tests of one model within another."""

from __future__ import annotations

from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from .analysis import Analysis
from .exceptions import InputError
from .formula import linear_constraint
from .inference import hypotheses
from .inference.coefficients import independent_equations
from .inference.outcome import HypothesisTest, adjusted
from .likelihood.solver import Restriction
from .specification import WeightSpecification

MAX_PAIRS = 20_000


def restriction(analysis: Analysis, hypothesis: Any) -> Restriction:
    matrix, right = independent_equations(*linear_constraint(hypothesis, analysis.spec.outline.names))
    return Restriction.linear(matrix @ analysis.spec.to_params, right)


def _table(tests: list[HypothesisTest], index: pd.Index) -> pd.DataFrame:
    columns = ("statistic", "df", "correction", "pvalue")
    return pd.DataFrame({name: [getattr(test, name) for test in tests] for name in columns}, index)


def anova(analysis: Analysis, typ: int) -> pd.DataFrame:
    if typ not in (1, 2):
        raise InputError(f"typ must be 1 (terms added in turn) or 2 (each after the others), not {typ!r}.")
    term_of, factors = np.array(analysis.spec.outline.term_of), dict(analysis.design.terms)
    terms, pairs = list(dict.fromkeys(term_of.tolist())), []
    for position, term in enumerate(terms):
        above = [other for other in terms if set(factors.get(term, [term])) < set(factors.get(other, []))]
        pairs.append((term_of == term, np.isin(term_of, terms[position + 1 :] if typ == 1 else above)))
    return _table(hypotheses.term_tests(analysis.plain, analysis.spec.to_params, pairs), pd.Index(terms, name="term"))


def _same_weight(analysis: Analysis, first: int, second: int) -> HypothesisTest:
    """Two samples with one w are alike if their thetas are; a sample is like the reference where w is constant."""
    spec, fit = analysis.spec, analysis.plain
    assert isinstance(spec, WeightSpecification)
    rows = spec.slope_gradient(first) - spec.slope_gradient(second)
    rows = rows[rows.any(1)]
    if analysis.design.reference in (first, second):
        null = fit.likelihood.homogeneous
        if null is None:
            return HypothesisTest.undefined(hypotheses.IRREGULAR)
        return hypotheses.best_test(fit, Restriction.linear(rows, rows @ null))
    if spec.weights.parts[first].w is not spec.weights.parts[second].w or not len(rows):
        return HypothesisTest.undefined("the two samples have no parameters in common")
    return hypotheses.best_test(fit, Restriction.linear(rows, np.zeros(len(rows))))


def compare_samples(analysis: Analysis, adjust: str) -> pd.DataFrame:
    labels, problem = analysis.design.labels, analysis.plain.problem
    if len(labels) * (len(labels) - 1) > 2 * MAX_PAIRS or (not problem.saturated and problem.sizes.mean() < 3):
        raise InputError(
            f"There are {len(labels):,} samples, too many or too small to pair. Use anova() or t_test_pairwise()."
        )
    pairs = list(combinations(range(len(labels)), 2))
    if isinstance(analysis.spec, WeightSpecification):
        tests = [_same_weight(analysis, *pair) for pair in pairs]
    else:
        tests = [hypotheses.pair_test(analysis.plain, *pair) for pair in pairs]
    sides = ([labels[pair[side]] for pair in pairs] for side in (0, 1))
    index = pd.MultiIndex.from_arrays(
        [pd.Index(side, tupleize_cols=False) for side in sides], names=["first", "second"]
    )
    table = _table(tests, index)
    return table.assign(pvalue_adjusted=adjusted(table.pvalue.to_numpy(), adjust))


def compare_nested(large: Analysis, small: Analysis) -> HypothesisTest:
    first, second = large.spec.observations, small.spec.observations
    if not all(np.array_equal(getattr(first, name), getattr(second, name)) for name in ("y", "freq", "weight")):
        raise InputError("The models were fitted to different rows, responses or weights. Refit them on the same data.")
    for fit in (large.plain, small.plain):
        hypotheses.refuse_if_robust(fit, "A likelihood ratio test", "score_test or anova")
    df = len(large.plain.slopes) - len(small.plain.slopes)
    if df <= 0:
        raise InputError("Call compare_lr_test on the model with more parameters, and pass it the smaller one.")
    if not any(isinstance(analysis.spec, WeightSpecification) for analysis in (large, small)):
        return hypotheses.lr_test(large.plain, hypotheses.as_restriction(large.plain, small.plain))
    if large.llr < small.llr - 1e-6:
        raise InputError("The models are not nested: the smaller one has the higher likelihood. Compare their aic.")
    return HypothesisTest.chi_square(large.llr - small.llr, df, "Likelihood ratio test, if the models are nested")
