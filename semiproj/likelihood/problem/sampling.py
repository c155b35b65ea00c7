"""How the rows were drawn, which decides how their influences are summed into a variance.

Let t_i be the influence of row i times its weight. Every sandwich in the package is

    V = sum_i a_i t_i t_i' + sum_k c_k T_k T_k',    with totals T_k = sum_i m_ik t_i

    independent rows   a = 1, and there are no totals
    clusters           a = 0, and each cluster has a total with c = 1
    strata             each unit's term is multiplied by c = (1 - f) n / (n - 1), for the n units
                       drawn from its stratum and the sampling fraction f. Each stratum also has a
                       total with the factor -c / n, which centres its units
    replicate weights  each replicate has a total, with m = its weight over the row's own, less one

A unit with no row in use has the total zero. So a subgroup is a domain of the whole design.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ...blocks import Array, Index, chunks, sum_over_chunks
from .problem import Rows


def product(left: Array, right: Array, diagonal: bool) -> Array:
    """left @ right.T, or its diagonal."""
    return np.vecdot(left, right) if diagonal else left @ right.T


def tally(group: Array, weights: Array, groups: int) -> sparse.csr_array:
    """Rows x groups, with each row's weight in the column of its group."""
    return sparse.csr_array((weights, group, np.arange(len(group) + 1)), (len(group), groups))


def weighted_totals(influence: Callable[[slice], Array], size: int, weights: Any) -> Array:
    """Quantities x totals. `weights` is rows x totals, and `influence` gives quantities x rows."""
    totals = np.zeros((weights.shape[1], size))
    for part in chunks(weights.shape[0], size // 8):
        block = weights[part]
        # There may be nearly as many clusters as rows, of which a chunk reaches few.
        used = np.unique(block.indices) if sparse.issparse(block) else slice(None)
        totals[used] += block[:, used].T @ influence(part).T
    return totals.T


class Sandwich(NamedTuple):
    """The sum V for some rows, with their weights taken into a and m."""

    alone: Array | None  # a
    totals: Any = None  # m: rows x totals, sparse or dense
    factors: Array | float = 1.0  # c: one for each total, or quantities x totals

    def __call__(self, influence: Callable[[slice], Array], size: int, diagonal: bool) -> Array:
        """V, or its diagonal. `influence` gives `size` quantities x a run of the rows."""
        total = np.zeros(size if diagonal else (size, size))
        if (alone := self.alone) is not None:

            def of_chunk(part: slice) -> list[Array]:
                values = influence(part)
                return [product(values * alone[part], values, diagonal)]

            total += sum_over_chunks(of_chunk, len(alone), size // 8)[0]
        if self.totals is not None:
            roots = weighted_totals(influence, size, self.totals) * np.sqrt(np.abs(self.factors))
            total += product(roots * np.sign(self.factors), roots, diagonal)
        return total

    def merged(self, cells: sparse.csr_array) -> Sandwich:
        """For influences that are alike within cells. `cells` is a `tally` of the rows."""
        alone = None if self.alone is None else self.alone @ cells.power(2)
        totals = None if self.totals is None else cells.T.tocsr() @ self.totals
        return Sandwich(alone, totals, self.factors)


@dataclass(frozen=True, eq=False)
class Strata:
    stratum: Array  # of each observation
    drawn: Array  # the units of each stratum, those without a row in use among them
    fraction: Array  # of each stratum's population that was drawn

    @property
    def factors(self) -> Array:
        """c for each stratum. One that was taken whole has none, and may be a single unit."""
        return (1 - self.fraction) * self.drawn / np.maximum(self.drawn - 1, 1)

    def df(self, variances: Array, squares: Array) -> Array:
        """Satterthwaite's, from each stratum's sums of its units' variances and of their squares.

        With equal units they are the units less the strata.
        """
        n = self.drawn
        trace_of_square = (squares * (1 - 2 / n) + (variances / n) ** 2) @ self.factors**2
        trace = variances @ (1 - self.fraction)
        return (trace**2 + 1e-150) / (trace_of_square + 1e-300)


@dataclass(frozen=True, eq=False)
class Replicates:
    deviations: Array  # observations x replicates: m
    scale: Array  # c for each replicate
    rank: int  # of the deviations, over the whole design


@dataclass(frozen=True, eq=False)
class Sampling:
    """With no arguments, the rows are independent. A survey has strata or replicates.

    Beside replicates, `cluster` holds the units that they show, for the degrees of freedom alone.
    """

    cluster: Array | None = None  # of each observation
    strata: Strata | None = None
    replicates: Replicates | None = None

    @property
    def is_survey(self) -> bool:
        """If so, the design's own factors take the place of any other small-sample correction."""
        return self.strata is not None or self.replicates is not None

    @property
    def is_independent(self) -> bool:
        return self.cluster is None and not self.is_survey

    @cached_property
    def df(self) -> float:
        """The most that any variance has: the units less the strata."""
        if self.replicates is not None:
            return self.replicates.rank
        if self.strata is not None:
            return int((self.strata.drawn - 1)[np.unique(self.strata.stratum)].sum())
        if self.cluster is not None:
            return int(np.count_nonzero(np.bincount(self.cluster))) - 1
        return np.inf

    @cached_property
    def unit_stratum(self) -> Array:
        """The stratum of each cluster; or without clusters, of each observation."""
        assert self.strata is not None
        if self.cluster is None:
            return self.strata.stratum
        stratum = np.zeros(self.cluster.max() + 1, int)
        stratum[self.cluster] = self.strata.stratum
        return stratum

    def df_of(self, variances: Array, units: Index = slice(None)) -> float:
        """The most that a sum over these units has, if they have these variances."""
        if self.strata is None:
            return self.df
        stratum, count = self.unit_stratum[units], len(self.strata.drawn)
        shares = variances / variances.sum()
        sums = [np.bincount(stratum, each, count) for each in (shares, shares**2)]
        return min(float(self.strata.df(*sums)), self.df)

    def take(self, index: Index) -> Sampling:
        """Of some observations, as a domain."""
        strata, replicates = self.strata, self.replicates
        return Sampling(
            None if self.cluster is None else self.cluster[index],
            strata and replace(strata, stratum=strata.stratum[index]),
            replicates and replace(replicates, deviations=replicates.deviations[index]),
        )

    def sandwich(self, rows: Rows) -> Sandwich:
        """For the observations, whose influences are those of one unit of case weight."""
        if self.replicates is not None:
            totals = self.replicates.deviations * rows.weights[:, None]
            return Sandwich(None, totals, self.replicates.scale)
        by_cluster = None
        if self.cluster is not None:
            by_cluster = tally(self.cluster, rows.weights, self.cluster.max() + 1)
        if (strata := self.strata) is None:
            return Sandwich(rows.squared_weights if by_cluster is None else None, by_cluster)

        of_units = strata.factors[self.unit_stratum]
        by_stratum = tally(strata.stratum, rows.weights, len(strata.drawn))
        centring = -strata.factors / strata.drawn
        if by_cluster is None:
            return Sandwich(rows.squared_weights * of_units, by_stratum, centring)
        totals = sparse.hstack([by_cluster, by_stratum], format="csr")
        return Sandwich(None, totals, np.append(of_units, centring))
