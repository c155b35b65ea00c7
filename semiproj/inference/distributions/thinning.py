"""A few thousand rows that stand for very many, in an average that sets a covariate's value.

Such an average is the model's alone, and needs a pass over the rows for every value: fifty for a
chart. So the rows are put in order of their predicted response and cut into strata of equal weight.
The middle row of each stands for it, and the shares are calibrated to all the rows' means of the
other columns. What is lost is a small part of a standard error.
"""

from dataclasses import dataclass

import numpy as np

from ...blocks import Array
from ...likelihood.problem.problem import Problem, mid_shares
from .mixture import Mixture
from .own_rows import balancing_weights

LEAST_STRATA, AMPLE_STRATA = 2000, 20_000  # the range of the number that `WORK` affords
MOST_MERGED = 25  # rows of the design in one stratum, so that the loss falls as the error does
SITE_STRATA = 4  # the least number of strata, over that of the largest random term's sites
WORK = 10**6  # strata x terms^2, as a summary's averages cost; or x columns, as one of them holds


def affordable_strata(terms: int, columns: int) -> int:
    """For a formula of this size. A design with no more rows than that is not thinned."""
    return int(np.clip(WORK // max(terms**2, columns, 1), LEAST_STRATA, AMPLE_STRATA))


def normal_score_slopes(problem: Problem, matrix: Array) -> Array:
    """Of the least squares fit of the response's normal scores on samples x columns."""
    x = matrix - np.average(matrix, axis=0, weights=problem.sizes)
    scale = np.abs(x).max(0)
    x /= scale
    sums = np.bincount(problem.rows.sample, problem.normal_scores() * problem.rows.weights)
    return np.linalg.lstsq(x.T * problem.sizes @ x, sums @ x)[0] / scale


@dataclass(frozen=True)
class Thinning:
    """Of the `samples` that some observations lie in, the `chosen` stand for all."""

    chosen: Array
    shares: Array  # of the chosen
    samples: Array  # sorted
    place: Array  # for each of the samples, which of the chosen stands for it
    members: Array | None

    @classmethod
    def of(
        cls, problem: Problem, members: Array, columns: Array, slopes: Array, strata: int
    ) -> Thinning:
        """`columns` is samples x those that stay as they are, and `slopes` are theirs."""
        sizes = np.bincount(problem.rows.sample, problem.rows.weights * members)
        samples = np.flatnonzero(sizes)
        sizes = sizes[samples]
        x = columns[samples].T

        # Each random site keeps its share, so the rows go by site first.
        sites = problem.sites_of(problem.design[samples]).T
        order = np.lexsort([slopes @ x, *sorted(sites, key=np.max)])
        strata = max(strata, len(samples) // MOST_MERGED, SITE_STRATA * (sites.max(initial=0) + 1))
        stratum = np.arange(len(samples))
        if len(samples) > strata:
            stratum = (mid_shares(sizes[order]) * strata).astype(int)
        _, first, stratum, lengths = np.unique(
            stratum, return_index=True, return_inverse=True, return_counts=True
        )
        middle = order[first + lengths // 2]
        place = np.empty(len(samples), int)
        place[order] = stratum

        x = x - (x @ sizes / sizes.sum())[:, None]
        x /= np.sqrt(x**2 @ sizes / sizes.sum())[:, None] + 1e-300
        counts = np.bincount(place, sizes) * (len(middle) / sizes.sum())
        shares = balancing_weights(x[:, middle], counts, np.zeros(len(x)))
        return cls(samples[middle], shares, samples, place, None if members.all() else members)

    def mixture(self, rows: Array) -> Mixture:
        """`rows` are those of the chosen samples, with the values set."""
        used = self.shares.clip(1e-300)  # their logs are taken
        return Mixture(rows, used, self.samples, self.members, place=self.place)
