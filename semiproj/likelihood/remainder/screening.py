"""Which further parts the data call for, judged from the residuals of a fit that lacks them.

Fitting every curve and interaction would cost the square of their number, and most would be shrunk
to nothing. A score costs one pass for all of them.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse, special

from ...arrays import triple
from ...blocks import Array, chunks, sum_over_chunks
from ..problem.sampling import tally
from ..table.table import NodeModel
from .covariates import Effect, Factor, columns_of
from .layout import Part

SCALES = np.array([1, 10, 100, 1000])  # an effect may be far larger than is typical
FALSE_DISCOVERIES = 0.25  # their rate is far lower, since Chernoff's bound is loose
MAX_TIE_CELLS = 10**6  # levels x tied values that are tested


def _log_bayes_factors(score: Array, information: Array, variance: Array | float) -> Array:
    """Of coefficients with the prior variance v, against their absence.

    One with score s and information i gives (s^2 v / (1 + i v) - log(1 + i v)) / 2.
    """
    ratio = information * variance
    return (score**2 * variance / (1 + ratio) - np.log1p(ratio)) / 2


def log_bayes_factors(
    model: NodeModel, z: Array, candidates: Sequence[Part], design_effect: float
) -> Array:
    """Candidates x `SCALES`: at each multiple of a candidate's typical variance.

    Coefficients are taken as independent. Their information is the sum of the rows' squared scores.
    """
    problem = model.problem
    effects = list(dict.fromkeys(part.effect for part in candidates))
    functions = model.terms.functions

    def of_chunk(part: slice) -> list[Array]:
        rows = problem.rows.take(part)
        residuals = functions @ model.residuals(z, rows)
        scores = residuals * rows.weights
        squares = scores * residuals
        columns = columns_of(effects, problem.design[rows.sample])
        return [np.array([x @ scores.T, x**2 @ squares.T]) for x in columns]

    height = max(64, *(effect.width for effect in effects))
    totals = sum_over_chunks(of_chunk, len(problem.rows), height, least=1024)
    by_effect = dict(zip(effects, totals, strict=True))
    factors = []
    for part in candidates:
        sums = by_effect[part.effect][..., part.functions] / design_effect
        score, information = sums.reshape(2, -1, 1)
        factors.append(_log_bayes_factors(score, information, part.typical * SCALES).sum(0))
    return np.array(factors)


def by_level(model: NodeModel, z: Array, factor: Factor, part: Part) -> Array:
    """For each level, the largest log Bayes factor of coefficients of its own on some functions."""
    problem = model.problem

    def of_chunk(some: slice) -> list[Array]:
        rows = problem.rows.take(some)
        residuals = model.terms.functions[part.functions] @ model.residuals(z, rows)
        weights = tally(factor.of_samples[rows.sample], rows.weights, factor.count)
        return [residuals @ weights, residuals**2 @ weights]

    score, information = sum_over_chunks(of_chunk, len(problem.rows), len(model.nodes))
    factors = _log_bayes_factors(score[..., None], information[..., None], part.typical * SCALES)
    return factors.sum(0).max(1)


def pair_evidence(model: NodeModel, z: Array, effects: Sequence[Effect], functions: Array) -> Array:
    """Effects x effects: how far the scores of each pair's product exceed chance, in deviations.

    The scores of all products with one function of the response are one matrix, X diag(r) X'.
    """
    problem = model.problem

    def of_chunk(part: slice) -> list[Array]:
        rows = problem.rows.take(part)
        residuals = model.terms.functions[functions] @ model.residuals(z, rows)
        x = np.vstack(list(columns_of(effects, problem.design[rows.sample])))
        scores = triple(residuals * rows.weights, x, x)
        return [scores, triple(residuals**2 * rows.weights, x**2, x**2)]

    scores, information = sum_over_chunks(of_chunk, len(problem.rows), len(model.nodes))
    chi_squares = (scores**2 / (information + 1e-300)).sum(0)
    widths = np.array([effect.width for effect in effects])
    starts = widths.cumsum() - widths
    by_pair = np.add.reduceat(np.add.reduceat(chi_squares, starts), starts, axis=1)
    df = np.outer(widths, widths) * len(functions)
    return (by_pair - df) / np.sqrt(2 * df)


def tied_values(model: NodeModel, levels: int) -> Array:
    """The ranks of the most often repeated responses, as many as a factor can be tested at."""
    distinct, rank = model.problem.distinct[0]
    counts = model.problem.rows.ties(rank, len(distinct))
    tied = np.flatnonzero(counts > 1)
    commonest = tied[(-counts[tied]).argsort(kind="stable")]
    return np.sort(commonest[: MAX_TIE_CELLS // levels])


def _counts_at(model: NodeModel, z: Array, factor: Factor, tied: Array) -> tuple[Array, Array]:
    """Levels x tied values: observed, with censored rows shared out, and expected."""
    problem = model.problem
    rows = problem.rows
    distinct, rank = problem.distinct[0]
    level = factor.of_samples[rows.sample]
    shape = factor.count, len(distinct)
    exact = sparse.csc_array((rows.weights * rows.exact, (level, rank[rows.atom])), shape)

    expected = np.zeros((factor.count, len(model.nodes)))
    for part in chunks(problem.samples, len(model.nodes)):
        counts = model.probabilities(z, part) * problem.sizes[part]
        np.add.at(expected, factor.of_samples[part], counts.T)
    shared_out = np.zeros(expected.shape)
    censored = rows.take(~rows.exact)
    for part in chunks(len(censored), len(model.nodes)):
        some = censored.take(part)
        counts = model.nodes.observed(some, model.probabilities(z, some.sample)) * some.weights
        np.add.at(shared_out, factor.of_samples[some.sample], counts.T)

    # A value has the share of its bin that it has in the pooled data.
    node = np.empty(len(distinct), int)
    node[rank] = model.nodes.node_of
    share = np.bincount(rank, problem.totals)[tied] / model.nodes.weights[node[tied]]
    observed = exact[:, tied].toarray() + shared_out[:, node[tied]] * share
    return observed, expected[:, node[tied]] * share


def own_ties(
    model: NodeModel, z: Array, factor: Factor, tied: Array, design_effect: float
) -> Array:
    """Levels x tied values: the log likelihood ratio of each cell that the fit misses; else zero.

    Given a value's total, a level's count of it is binomial, and exp(-ratio) bounds its tail
    (Chernoff). Cells are picked from those bounds by Benjamini and Hochberg's rule.
    """
    observed, expected = _counts_at(model, z, factor, tied)
    total = observed.sum(0)
    expected = (expected * total / expected.sum(0)).clip(1e-12 * total, (1 - 1e-12) * total)
    ratios = special.rel_entr(observed, expected)
    ratios += special.rel_entr(np.maximum(total - observed, 0), total - expected)
    ratios /= design_effect
    ordered = np.sort(ratios, axis=None)[::-1]
    needed = np.log(ratios.size / FALSE_DISCOVERIES / np.arange(1, ratios.size + 1))
    least = ordered[ordered > needed].min(initial=np.inf)
    return np.where(ratios >= least * (1 - 1e-9), ratios, 0)
