"""The conditional means of many rows with their errors: `functionals.mean`, for all at once."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from ..blocks import Array, Index, chunks, progress
from ..likelihood.nodes import Nodes
from ..likelihood.terms import normalise
from . import functionals
from .estimates import Estimate, join
from .influence import Influence, Linearisation
from .pooling import NodePooling, Pooling


def _within_bins(nodes: Nodes, deviations: Array, units: Array, atoms: Index) -> Array:
    return nodes.interpolate(units, atoms) * deviations[atoms]


def _on_bins(source: NodePooling, rows: Array, y: Array) -> Estimate:
    """As `NodeDistribution` linearises one row. A mean's gradient is Cov(y, statistics).

    Nothing is averaged here, so neither covariates nor sites are sampled.
    """
    fit, model = source.fit, source.model
    nodes = model.nodes
    x = model.code(rows)
    probabilities = normalise(model.terms.log_weights(source.parameters.z, x), 0)[0]
    centres = nodes.project(y[None])[0]
    value = centres @ probabilities
    units = probabilities.T / nodes.weights
    contrasts = np.column_stack([np.ones(len(rows)), fit.problem.fixed(rows)])
    linearisation = Linearisation(
        len(rows),
        source.parameters,
        model.terms.by_row(x, probabilities * (centres[:, None] - value)),
        by_atom=partial(_within_bins, nodes, y - nodes.interpolate(centres), units),
        contrasts=contrasts,
        correction=partial(fit.working_model.correction, contrasts),
        largest_mass=units.max(1),
    )
    influence = Influence.of(fit, linearisation)
    return functionals.mean_estimate(value, influence, y[None], [""] * len(rows))


def means(source: Pooling, rows: Array, response: int) -> Iterator[tuple[Array, Estimate]]:
    """In batches: the positions of the rows whose mean censoring leaves known, and those means."""
    problem = source.fit.problem
    # A row's small-sample correction holds a few numbers for each sample.
    for part in progress(chunks(len(rows), max(problem.samples // 8, 1000), least=1), "batch"):
        positions = np.arange(part.start, part.stop)
        some = rows[positions]
        is_plain = problem.known is None and (problem.sites_of(some) >= 0).all()
        if is_plain and isinstance(source, NodePooling) and source.model.nodes.are_bins:
            yield positions, _on_bins(source, some, problem.values[response])
            continue
        each = {j: source.at(rows[j]) for j in positions}
        known = [j for j in each if np.isinf(each[j].limits).all()]
        if known:
            found = [functionals.mean(each[j], "", {"": response}) for j in known]
            yield np.array(known), join(found)
