"""Small operations on arrays that several layers share."""

from functools import cache

import numpy as np

from .blocks import Array

LEAST_LOG = -300  # of a probability. Subnormal numbers are slow
MOST_LOG = 700  # beyond this exp overflows


def softmax(eta: Array, axis: int, out: Array) -> tuple[Array, Array, Array]:
    """exp(eta) / sum exp(eta) into `out`. Also the maxima, and the sums of exp(eta - maximum).

    `eta` is left shifted to a maximum of zero, unless it is `out` itself.
    """
    top = eta.max(axis, keepdims=True)
    eta -= top
    np.exp(eta.clip(LEAST_LOG, 0, out=out), out=out)
    total = out.sum(axis, keepdims=True)
    out *= np.reciprocal(total)
    return out, top, total


def normalise(eta: Array, axis: int) -> tuple[Array, Array]:
    """Turn log-weights into probabilities in place. Also return the logs of their totals."""
    probabilities, top, total = softmax(eta, axis, eta)
    return probabilities, (top + np.log(total)).squeeze(axis)


def pairs(first: Array, second: Array) -> Array:
    """The product of each row of `first` with each row of `second`, in that order."""
    return (first[:, None] * second).reshape(len(first) * len(second), first.shape[1])


@cache
def distinct_pairs(first: int, second: int, symmetric: bool) -> tuple[Array, Array, Array]:
    """The rows and columns of a matrix's distinct entries, and which of those each entry is."""
    cells = np.indices((first, second)).reshape(2, -1)
    cells = np.sort(cells, axis=0) if symmetric else cells
    (left, right), pair = np.unique(cells, axis=1, return_inverse=True)
    return left, right, pair.reshape(first, second)


def triple(first: Array, second: Array, third: Array) -> Array:
    """The sums of first[a] * second[b] * third[c], as a x b x c. The two shortest are paired."""
    factors = first, second, third
    order = sorted(range(3), key=lambda j: len(factors[j]))
    short, middle, long = (factors[j] for j in order)
    sums = (pairs(short, middle) @ long.T).reshape(len(short), len(middle), len(long))
    return sums.transpose([order.index(j) for j in range(3)])
