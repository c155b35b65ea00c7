"""A factor with many levels in the paper's fit, at the cost of its other columns alone.

The standardised design is dense, so a row's part of the Hessian costs the square of its width. But
each row is its level's mean row plus a few deviations from that:

    x(i)'B = mean(level of i)'B + deviations(i)' (basis' B)

So the same likelihood is a table in which each level is a block. Its parameters are a linear
function of B, which carries the gradient and the Hessian back.
"""

from functools import partial

import numpy as np
from scipy import linalg, sparse

from ...blocks import Array
from ..problem.nodes import Nodes
from ..problem.problem import Problem, Rows
from ..table.moments import Moments
from ..table.table import Evaluation, NodeModel
from ..table.terms import Columns, Term, Terms

LEAST_LEVELS = 30  # with fewer, the dense columns are as fast


def _of_samples(deviations: Array, level: Array, design: Array) -> Columns:
    """The coding of the problem's own design, which is all that this table is asked for."""
    return Columns.of(deviations, level)


class Absorbed:
    """It takes and gives the parameters of the dense table: the baseline, and then B by rows."""

    def __init__(self, problem: Problem, nodes: Nodes, h: Array, level: Array) -> None:
        design = problem.design
        indicators = sparse.csc_array((np.ones(len(level)), level, np.arange(len(level) + 1)))
        means = indicators @ design / np.bincount(level)[:, None]
        within = design - means[level]
        # `within` has exactly this rank, so as many random sums of its rows span them all.
        rank = problem.columns - (len(means) - 1)
        sketch = np.random.default_rng(0).normal(size=(rank, len(level))) @ within
        basis = np.linalg.qr(sketch.T)[0].T
        self._map = np.vstack([basis, means])
        self._baseline = len(nodes)

        functions = np.arange(len(h))
        own = np.tile(functions, (len(means), 1))
        terms = Terms(h, [Term(np.arange(rank), functions)], len(nodes), own)
        code = partial(_of_samples, basis @ within.T, level)
        self._model = NodeModel(problem, nodes, terms, code)

    def _mapped(self, matrix: Array, z: Array) -> Array:
        """With the slopes along the first axis of z multiplied by `matrix`, term by term."""
        baseline, slopes = np.split(z, [self._baseline])
        slopes = matrix @ slopes.reshape(matrix.shape[1], -1)
        return np.concatenate([baseline, slopes.reshape(-1, *z.shape[1:])])

    def _dense(self, blocked: Moments) -> Moments:
        """The gradient M'g and the curvature M'HM in B, where M is the map to the blocks."""
        cross = blocked.cross.reshape(-1, len(blocked.shared))
        matrix = np.block([[blocked.shared, cross.T], [cross, linalg.block_diag(*blocked.own)]])
        back = partial(self._mapped, self._map.T)
        none = np.zeros((0, 0, 0))
        return Moments(blocked.value, back(blocked.gradient), back(back(matrix).T), none, none)

    def evaluate(self, z: Array) -> Evaluation:
        table = self._model.table
        _, observed, complete = table.evaluate(self._mapped(self._map, z))
        dense = self._dense(observed)
        return Evaluation(z, dense, dense if table.censored is None else self._dense(complete))

    def score_along(self, z: Array, directions: Array, rows: Rows) -> Array:
        forth = partial(self._mapped, self._map)
        return self._model.score_along(forth(z), forth(directions), rows)
