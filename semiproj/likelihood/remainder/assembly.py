"""Which parts the penalised model gets, and the priors that they start from.

In a saturated design each sample keeps its own tilt, which is free, and gets a penalised shape.
Beside covariates every term of the formula acts on the response's location, spread and shape.
Curves, interactions and a level's own ties then enter where the residuals call for them.

The constants were chosen on the tuning sets of tests/benchmarks.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import combinations, permutations

import numpy as np

from ...blocks import Array
from ..optimize.fit import Fit
from ..problem.nodes import Nodes
from . import screening
from .covariates import DesignTerm, Effect, Factor, Interaction, LevelCurves, Samples, effects_of
from .layout import Part
from .mixed import Variances
from .remainder import Remainder, SampleRemainder
from .shapes import ROUNDING, ZERO, Shapes, regression
from .sites import (
    Sites,
    SiteVariances,
    random_terms,
    score_variances,
    site_part,
    site_parts,
    typical_variances,
    without_dense_shapes,
)

# The variances that are typical of real data, for each kind of effect and set of functions.
TYPICAL = {
    "factor": {"location": 0.3, "spread": 0.003, "shape": 0.001, "tilt": 0.001},
    "line": {"location": 0.3, "spread": 0.003, "shape": 0.001, "tilt": 0.001},
    "curve": {"location": 0.01, "spread": 0.001, "shape": 0.0003},
    "interaction": {"location": 0.001, "spread": 0.0002, "shape": 0.00005},
    "level curves": {"location": 0.003, "spread": 0.0003},
}
TYPICAL_TIE = 1.0  # a level's own tie changes its odds severalfold
TYPICAL_ODD_SHAPE = 1.0  # of a site that is unlike the rest
# Misfit too small to detect still biases an estimate. A floor under the variance of the levels'
# shapes keeps it in the intervals. It is this many over the rows of a level.
SAMPLE_FLOOR = 4.0
FACTOR_FLOOR = 6.0
COST = 0.01  # in log-odds, of each coefficient that screening adds

LEAST_BINS, MOST_BINS = 64, 256  # of the response. The baseline costs their square
SAMPLE_CELLS = 1e6  # samples x bins, in a saturated design
# Eight cosines serve up to 400 rows a sample, and more rows can show finer misfit.
COSINES, ROWS_SERVED, MOST_COSINES = 8, 400, 48
SAMPLE_SHAPES = 3000  # samples x cosines

EXPECTED_ODDS = 5.0  # in log-odds, for a part that enters unless the data speak against it
MAX_COLUMNS = 12  # of a factor, beyond which its levels are blocks
MAX_ADDED = 400  # coefficients that screening adds, besides those of strong signals
MAX_TYPED = 2 * MAX_ADDED  # coefficients of the formula's shapes, beyond which they are screened
# Each coefficient costs a sum over the distinct rows. Those that enter without evidence are held to
# this many rows x coefficients, but may always number LEAST_UNPROVEN.
UNPROVEN_WORK = 4e6
PROVEN_ODDS = 2.0  # in log-odds. Of many parts that are not there, a third have odds above zero
LEAST_UNPROVEN = 60
MAX_SHAPED = 50  # sites as columns that get a shape, besides those with a strong one
MAX_PAIRS = 200  # interactions that are judged on every function, after a first look at all
MAX_PRODUCT = 2000  # columns of one interaction, which is the limit on a formula's too
# A strong signal is beyond doubt, and gains enough in each row to matter to a prediction.
STRONG_ODDS = 10.0
STRONG_GAIN = 0.002
MAX_BLOCK_CELLS = 2 * 10**7  # levels x their tied values x bins
MAX_TIED = 500  # values with a bin of their own
TIE_WORK = 5e5  # such values x distinct rows, so that very many rows get only the strongest few
LEAST_TIED = 8  # however many the rows
LEAST_BLOCK_TIES = 4  # tied values that a level's block has room for, however many the levels


class OneWay:
    """The parts for a saturated design."""

    def __init__(self, fit: Fit, name: str) -> None:
        self.fit = fit
        self.name = name

    def as_typed(self) -> Remainder:
        """Each sample's free tilt, and a shape whose prior is centred on the paper's fit."""
        fit = self.fit
        problem = fit.problem
        samples = Samples(problem, self.name)
        count = np.clip(SAMPLE_CELLS / problem.samples, LEAST_BINS, MOST_BINS)
        nodes = Nodes.bins(problem, int(count))
        wanted = COSINES * np.sqrt(problem.nobs / problem.samples / ROWS_SERVED)
        cosines = int(np.clip(min(wanted, SAMPLE_SHAPES / problem.samples), COSINES, MOST_COSINES))
        weights = nodes.weights / nodes.weights.sum()
        ranks, h = nodes.ranks_and_terms(fit.problem)
        shapes = Shapes.of(ranks, h, weights, cosines, ["shape"])
        form = fit.likelihood.linear_form(fit.z)
        tilts = np.where(form.own < 0, ZERO, shapes.first_further + form.own)
        parts = [Part(samples, "tilt", tilts, np.inf)]

        # The prior is on what a sample's free terms leave of the shape.
        own = form.own[problem.others[0]]
        free = np.vstack([np.ones(len(nodes)), nodes.project(form.terms)[own[own >= 0]]])
        left = shapes(ranks, h) - regression(shapes(ranks, h), free, weights) @ free
        share = (left**2).sum(0) @ weights
        if share > ROUNDING:
            floor = SAMPLE_FLOOR * problem.samples / problem.nobs / share
            functions = np.tile(shapes.positions("shape"), (problem.samples, 1))
            parts.append(Part(samples, "shape", functions, 2 * floor, floor))
        return SampleRemainder.of(fit, nodes, shapes, parts)

    def screened(self, remainder: Remainder) -> Remainder:
        """There are no curves or interactions to find."""
        return remainder


def _expected_odds(part: Part) -> float:
    """In favour of a part that enters unless the data speak against it.

    A curve's location hides the scores of its other parts. And without a factor's interactions, a
    row's interval would take its level's slope to be known as well as everybody's. That reason
    fades for a wide factor, whose coefficients would each be shrunk to next to nothing.
    """
    effect = part.effect
    if isinstance(effect, Interaction) and (effect.kind, part.name) == ("interaction", "location"):
        has_factor = any(isinstance(parent, Factor) for parent in effect.parents)
        return EXPECTED_ODDS * has_factor * max(1 - effect.width / MAX_ADDED * 2, 0)
    return EXPECTED_ODDS * (effect.kind == "curve")


class Regression:
    """The parts for any design that is not saturated."""

    def __init__(self, fit: Fit, terms: Sequence[DesignTerm]) -> None:
        self.fit = fit
        self.main = {term.name for term in terms if term.is_main}
        self.effects, self.curves = effects_of(terms, fit.problem.sizes)
        self._unproven_room = max(UNPROVEN_WORK / fit.problem.samples, LEAST_UNPROVEN)

    def _columns(self) -> Array:
        """The constant and the formula's effects x samples."""
        problem = self.fit.problem
        columns = [effect.columns(problem.design) for effect in self.effects]
        return np.vstack([np.ones(problem.samples), *columns])

    @cached_property
    def _mixed_model(self) -> Variances:
        return score_variances(self.fit.problem, self._columns()[1:])

    @cached_property
    def _site_variances(self) -> SiteVariances:
        return typical_variances(self._mixed_model) if self.fit.problem.sites else []

    @cached_property
    def sharpness(self) -> float:
        """1 / (1 - R^2), for the response's normal scores on the formula's effects and sites.

        A row's distribution is that much narrower than the pooled one, in variance. The same shift
        of it then takes a larger coefficient, and it needs narrower bins.
        """
        problem = self.fit.problem
        rows = problem.rows
        scores = problem.normal_scores()
        total = scores**2 @ rows.weights
        if problem.sites:
            return max(total / problem.nobs / self._mixed_model.residual, 1)
        x = self._columns()
        means = np.bincount(rows.sample, scores * rows.weights) / problem.sizes
        fitted = regression(means[None], x, problem.sizes)[0] @ x
        residual = (scores - fitted[rows.sample]) ** 2 @ rows.weights
        adjusted = residual * problem.nobs / max(problem.nobs - len(x), 1)
        return float(np.clip(total / (adjusted + 1e-300), 1, problem.nobs))

    def _part(self, effect: Effect, name: str, shapes: Shapes) -> Part:
        """The effect by one set of functions, with its typical variance at this sharpness."""
        typical = TYPICAL[effect.kind][name] * self.sharpness**2
        if (effect.kind, name) == ("curve", "location"):
            typical *= self.sharpness  # R^2 is that of lines, and a curve can only raise it
        floor = 0.0
        if effect.kind == "factor" and name == "shape":
            floor = FACTOR_FLOOR * effect.width / self.fit.problem.nobs
        return Part(effect, name, shapes.positions(name), typical, floor)

    def as_typed(self) -> Remainder:
        """Each term of the formula, by location, spread and shape."""
        fit = self.fit
        count = LEAST_BINS * self.sharpness**0.25 * len(fit.problem.values) ** 2
        nodes = Nodes.bins(fit.problem, int(min(count, MOST_BINS)))
        weights = nodes.weights / nodes.weights.sum()
        ranks, h = nodes.ranks_and_terms(fit.problem)
        shapes = Shapes.of(ranks, h, weights, COSINES, list(TYPICAL["line"]))
        factors = [effect for effect in self.effects if isinstance(effect, Factor)]
        sites = random_terms(fit.problem)
        widest = max([*sites, *factors], key=lambda factor: factor.width, default=None)
        typical = without_dense_shapes(sites, widest, self._site_variances)
        parts = site_parts(sites, shapes, widest, typical)
        room = {"factor": MAX_TYPED, "line": min(MAX_TYPED, self._unproven_room)}
        for name in [name for name in shapes.sets if name != "tilt"]:
            for effect in self.effects:
                part = self._part(effect, name, shapes)
                if effect is widest and widest.width > MAX_COLUMNS:
                    functions = np.tile(part.functions, (widest.count, 1))
                    parts.append(replace(part, functions=functions))
                elif name != "shape" or part.shared_size * len(self.effects) <= room[effect.kind]:
                    parts.append(part)  # many shapes are left to the screening
        return Remainder.of(fit, nodes, shapes, parts)

    def _interactions(self, remainder: Remainder) -> list[Effect]:
        """Of the pairs of main effects, those whose location or spread the residuals show most."""
        main = [effect for effect in self.effects if self.main & {*effect.names}]
        pairs = [
            (j, k)
            for j, k in combinations(range(len(main)), 2)
            if main[j].width * main[k].width <= MAX_PRODUCT
        ]
        if len(pairs) > MAX_PAIRS:
            shapes = remainder.shapes
            names = [name for name in ("location", "spread") if name in shapes.sets]
            functions = np.concatenate([shapes.positions(name) for name in names])
            z = remainder.solution.z
            evidence = screening.pair_evidence(remainder.model, z, main, functions)
            pairs = sorted(sorted(pairs, key=evidence.__getitem__)[-MAX_PAIRS:])
        products = [Interaction(main[j], main[k]) for j, k in pairs]
        return [*products, *self._level_curves(products)]

    def _level_curves(self, products: Sequence[Interaction]) -> Iterator[Effect]:
        """Where a factor's levels may differ in slope, they may also differ in their bends."""
        curve_of = {curve.names: curve for curve in self.curves}
        for product in products:
            for factor, line in permutations(product.parents):
                curve = curve_of.get(line.names)
                if isinstance(factor, Factor) and curve and factor.width <= MAX_COLUMNS:
                    yield LevelCurves(factor, curve)

    def _candidates(self, remainder: Remainder) -> Iterator[Part]:
        """Beyond a location, a part that would fill the budget alone is not tried."""
        parts = remainder.layout.parts
        present = {(part.effect, part.name) for part in parts}
        dense = dict.fromkeys(part.effect for part in parts if not part.is_block)
        for effect in [*dense, *self.curves, *self._interactions(remainder)]:
            for name in remainder.shapes.sets:
                if name in TYPICAL.get(effect.kind, ()) and (effect, name) not in present:
                    part = self._part(effect, name, remainder.shapes)
                    if name in ("location", "spread") or part.shared_size <= MAX_ADDED:
                        yield part

    def _site_shapes(self, remainder: Remainder) -> Iterator[Part]:
        """Sites with a strong shape get one under a prior of their own, which the rest cannot pull.

        In a term whose sites are columns, those that come next get the usual one.
        """
        model, shapes, z = remainder.model, remainder.shapes, remainder.solution.z
        effects = dict.fromkeys(part.effect for part in remainder.layout.parts)
        for sites in effects if "shape" in shapes.sets else ():
            if not isinstance(sites, Sites):
                continue
            typical = self._site_variances[sites.term]["shape"]
            usual = site_part(sites, "shape", shapes, typical, is_block=False)
            free = Part(sites, "shape", shapes.positions("shape"), TYPICAL_ODD_SHAPE)
            factors = screening.by_level(model, z, sites, usual)
            chosen = {free: np.flatnonzero(factors > STRONG_ODDS)}
            if sites is not remainder.layout.block_factor:
                chosen[usual] = np.sort(np.argsort(-factors, kind="stable")[:MAX_SHAPED])
            for part, some in chosen.items():
                if some.size:
                    yield replace(part, effect=Sites(model.problem, sites.term, some))

    def screened(self, remainder: Remainder) -> Remainder:
        """With the further parts that the data favour."""
        candidates = list(self._candidates(remainder))
        chosen = list(self._site_shapes(remainder))
        if candidates:
            chosen += self._favoured(remainder, candidates)
        return remainder.extended(chosen, remainder.nodes, remainder.tied) if chosen else remainder

    def _favoured(self, remainder: Remainder, candidates: list[Part]) -> list[Part]:
        """Strong signals in location or spread all enter.

        What they leave of the budget goes to the curves' locations, and then to the rest, the most
        favoured first.
        """
        model, z = remainder.model, remainder.solution.z
        factors = screening.log_bayes_factors(model, z, candidates, remainder.design_effect)
        sizes = np.array([part.shared_size for part in candidates])
        odds = factors[:, 0] - COST * sizes
        is_unproven = odds <= PROVEN_ODDS
        odds += [_expected_odds(part) for part in candidates]
        # A curve's location is cheap and often matters, so it needs no evidence.
        is_required = np.array([part.effect.kind == "curve" for part in candidates])
        is_required &= [part.name == "location" for part in candidates]
        is_strong = factors.max(1) > STRONG_ODDS + STRONG_GAIN * self.fit.problem.nobs
        is_strong &= [part.name in ("location", "spread") for part in candidates]

        chosen = []
        room = MAX_ADDED
        unproven_room = self._unproven_room
        for j in np.lexsort([-odds, ~is_required, ~is_strong]):
            fits = sizes[j] <= (min(room, unproven_room) if is_unproven[j] else room)
            if is_strong[j] or ((is_required[j] or odds[j] > 0) and fits):
                chosen.append(candidates[j])
                room -= sizes[j]
                unproven_room -= sizes[j] * is_unproven[j]
        return chosen


def _tie_evidence(remainder: Remainder) -> tuple[Array, dict[Factor, Array]]:
    """The ranks of the tied values; and for each factor that has ties of its own, levels x values.

    Random sites get none: among many small ones, the values that are picked are mostly flukes.
    """
    problem = remainder.fit.problem
    effects = dict.fromkeys(part.effect for part in remainder.layout.parts)
    factors = [e for e in effects if isinstance(e, Factor) and not isinstance(e, Sites)]
    if len(problem.values) > 1 or not factors or problem.rows.entry is not None:
        return np.zeros(0, int), {}
    model, z = remainder.model, remainder.solution.z
    tied = screening.tied_values(model, max(factor.count for factor in factors))
    if not tied.size:
        return tied, {}
    tests = {f: screening.own_ties(model, z, f, tied, remainder.design_effect) for f in factors}
    return tied, {factor: ratios for factor, ratios in tests.items() if ratios.any()}


def with_ties(remainder: Remainder) -> Remainder:
    """Give a level a coefficient for each tied value whose count there the fit cannot explain."""
    tied, evidence = _tie_evidence(remainder)
    if not evidence:
        return remainder
    by_value = np.max([ratios.max(0) for ratios in evidence.values()], axis=0)
    affordable = int(np.clip(TIE_WORK / remainder.fit.problem.samples, LEAST_TIED, MAX_TIED))
    chosen = np.argsort(-by_value, kind="stable")[: min(np.count_nonzero(by_value), affordable)]

    # Each chosen value gets a bin of its own.
    distinct, rank = remainder.fit.problem.distinct[0]
    apart = np.sort(tied[chosen])
    nodes = remainder.nodes.split(apart.searchsorted(rank) + apart.searchsorted(rank, "right"))

    first = len(remainder.model.terms.functions)  # the position of the first value's indicator
    block = remainder.layout.block_factor or max(evidence, key=lambda factor: factor.width)
    parts = []
    for factor, ratios in evidence.items():
        if factor is block:  # each level gets its own strongest values
            strengths = ratios[:, chosen]
            most = max(MAX_BLOCK_CELLS // (factor.count * len(nodes)), LEAST_BLOCK_TIES)
        else:  # all the contrasts get the factor's strongest
            strengths = ratios[:, chosen].max(0)
            most = max(MAX_ADDED // factor.width, 1)
        width = min(np.count_nonzero(strengths, axis=-1).max(), most)
        strongest = np.argsort(-strengths, kind="stable")[..., :width]
        is_found = np.take_along_axis(strengths, strongest, -1) > 0
        parts.append(Part(factor, "ties", np.where(is_found, first + strongest, ZERO), TYPICAL_TIE))
    return remainder.extended(parts, nodes, distinct[tied[chosen]].tolist())
