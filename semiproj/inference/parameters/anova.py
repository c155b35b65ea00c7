"""Tests by term of the design, by pair of samples, and of one model within another."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from ...blocks import Array, in_parallel, one_blas_thread, progress
from ...exceptions import InputError
from ...likelihood.empirical.dual import ExponentialDual
from ...likelihood.optimize.fit import Fit, maximise
from ...likelihood.optimize.solver import Restriction
from ...likelihood.problem.coordinates import standardise
from ...likelihood.problem.problem import Problem, independent_terms
from ...tilts.base import Tilt
from . import hypotheses
from .hypothesis_test import HypothesisTest, adjusted, chi_square_test, no_test, table_of

MANY_SAMPLES = 10_000  # from which a refit is long enough to repay a thread,
MANY_TERMS = 4  # if there are so many refits
MAX_PAIRS = 20_000  # each takes a refit
NESTING_TOLERANCE = 1e-6  # by which a smaller model's terms or likelihood may exceed a larger's


@one_blas_thread()
def anova(fit: Fit, tilt: Tilt, typ: int) -> pd.DataFrame:
    """Each term after those before it (type 1), or after all that do not contain it (type 2)."""
    if typ not in (1, 2):
        raise InputError(
            f"typ must be 1 (terms added in turn) or 2 (each after the others), not {typ!r}."
        )
    null = fit.likelihood.null_slopes
    if null is None:
        raise InputError(hypotheses.NO_NULL)
    term_of = np.array(tilt.labels.term_of)
    factors = tilt.data.design.terms
    terms = [term for term in dict.fromkeys([*factors, *term_of.tolist()]) if term in term_of]

    def without(absent: Sequence[str]) -> Restriction:
        rows = tilt.to_params[np.isin(term_of, absent)]
        rows = rows / np.linalg.norm(rows, axis=1, keepdims=True)
        return Restriction.linear(rows, rows @ null)

    def test_of(term: str) -> HypothesisTest:
        if len(terms) == 1:
            return hypotheses.homogeneity(fit)
        absent = terms[terms.index(term) + 1 :]
        if typ == 2:
            own = set(factors.get(term, [term]))
            absent = [other for other in terms if own < set(factors.get(other, []))]
        within = without(absent) if absent else None
        return hypotheses.best_test(fit, without([term, *absent]), within)

    # Threads pay only where each refit is large, and the terms are too many to wait for.
    is_large = fit.problem.samples >= MANY_SAMPLES and len(terms) >= MANY_TERMS
    runs = in_parallel(lambda some: list(map(test_of, some)), terms, 1 if is_large else len(terms))
    tests = [test for run in runs for test in run]
    table = table_of(tests, pd.Index(terms, name="term"))
    return table.rename_axis(columns=f"type {typ}")


def _two_sample_test(fit: Fit, row_numbers: Array, second: int) -> HypothesisTest:
    """From two samples' rows alone: under the null, the others add nothing to first order."""
    rows = fit.rows.take(row_numbers)
    atoms, atom = np.unique(rows.atom, return_inverse=True)
    rows = replace(rows, sample=(rows.sample == second).astype(int), atom=atom)
    terms = independent_terms(fit.problem.terms[:, atoms], np.ones(len(atoms)))[1:]
    if not len(terms):
        return HypothesisTest(0.0, 0, 1.0, "The two samples hold one value")
    owner = np.empty(len(atoms), int)
    owner[rows.atom] = rows.sample
    design = np.array([[0.0], [1.0]])
    coordinates, terms, anchor = standardise(terms, design, owner)
    values = fit.problem.values[:, atoms]
    problem = Problem.tabulate(values, terms, coordinates.design(design), anchor, rows)
    sampling = fit.sampling.take(row_numbers)
    pair = replace(maximise(ExponentialDual(problem)), robust=fit.robust, sampling=sampling)
    return hypotheses.homogeneity(pair)


def _pair_table(labels: list[Any], tests: list[HypothesisTest], adjust: str) -> pd.DataFrame:
    sides = zip(*combinations(labels, 2), strict=True)
    levels = [pd.Index(list(side), tupleize_cols=False) for side in sides]
    table = table_of(tests, pd.MultiIndex.from_arrays(levels, names=["first", "second"]))
    return table.assign(pvalue_adjusted=adjusted(table.pvalue.to_numpy(), adjust))


def _check_pairs(count: int) -> None:
    if count < 2:
        raise InputError("There is only one sample, and so no pair to compare.")
    if count * (count - 1) > 2 * MAX_PAIRS:
        raise InputError(
            f"There are {count:,} samples, too many to pair. Use anova() or t_test_pairwise()."
        )


@one_blas_thread()
def compare_rows(fit: Fit, tilt: Tilt, rows: dict[Any, Array], adjust: str) -> pd.DataFrame:
    """Test, within the whole model, that each pair of sets of design rows is alike."""
    _check_pairs(len(rows))
    tests = []
    for first, second in progress(list(combinations(rows.values(), 2)), "pair"):
        null = tilt.alike(first, second)
        tests.append(no_test(null) if isinstance(null, str) else hypotheses.best_test(fit, null))
    return _pair_table(list(rows), tests, adjust)


@one_blas_thread()
def compare_samples(fit: Fit, tilt: Tilt, adjust: str) -> pd.DataFrame:
    problem = fit.problem
    _check_pairs(problem.samples)
    labels = tilt.data.design.labels
    if not fit.likelihood.log_linear or problem.censored:
        rows_by_label = dict(zip(labels, problem.design[:, None], strict=True))
        return compare_rows(fit, tilt, rows_by_label, adjust)
    own = fit.rows.by_sample()
    pairs = list(combinations(range(problem.samples), 2))
    tests = [
        _two_sample_test(fit, np.concatenate([own[first], own[second]]), second)
        for first, second in progress(pairs, "pair", operations=2e5 * len(pairs))
    ]
    return _pair_table(labels, tests, adjust)


def _in_terms_of(large: Array, small: Array) -> Array:
    """The weights of the rows of `large`, but its constant, that make up each row of `small`."""
    level = 1 / np.linalg.norm(large, axis=0)
    weights = np.linalg.lstsq((large * level).T, (small * level).T)[0]
    if not np.allclose(weights.T @ large * level, small * level, atol=NESTING_TOLERANCE):
        raise InputError(
            "The models are not nested: call this on the larger one, or compare their aic."
        )
    return weights[1:]


def compare_nested(large: Fit, small: Fit) -> HypothesisTest:
    """Of two fits to the same rows. Only for exponential tilts can the nesting be verified."""
    for fit in (large, small):
        if fit.problem.sites:
            raise InputError(
                "Fits with random sites have variances of their own, so their likelihoods do not "
                "compare. Use anova() or lr_test(); the summary tests the sites."
            )
        hypotheses.refuse_if_robust(fit, "A likelihood ratio test", "score_test or anova")
    df = len(large.slopes) - len(small.slopes)
    if df <= 0:
        raise InputError(
            "Call compare_lr_test on the model with more parameters, and pass it the smaller one."
        )
    if large.likelihood.log_linear and small.likelihood.log_linear:
        # The smaller model is a restriction of the larger one's columns and of its terms.
        design = np.column_stack([np.ones(large.problem.samples), large.problem.design])
        small_design = small.problem.design[small.rows.sample]
        columns = _in_terms_of(design[large.rows.sample].T, small_design.T)
        large_terms = large.problem.terms[:, large.rows.atom]
        terms = _in_terms_of(large_terms, small.problem.terms[1:, small.rows.atom])
        null = Restriction(np.zeros(len(large.slopes)), np.kron(columns, terms))
        return hypotheses.lr_test(large, null)
    if large.llr < small.llr - NESTING_TOLERANCE:
        raise InputError(
            "The models are not nested: the smaller one has the higher likelihood. "
            "Compare their aic."
        )
    statistic = large.llr - small.llr
    return chi_square_test(statistic, df, "Likelihood ratio test, if the models are nested")
