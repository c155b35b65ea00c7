"""Orthonormal bases for projection.

Pass ``basis=`` a name, one of these objects, or any `Basis` of your own.
"""

from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from .exceptions import InputError

__all__ = ["Basis", "Cosine", "Fourier", "Haar", "Hermite", "Laguerre", "Legendre"]


@runtime_checkable
class Basis(Protocol):
    """Functions e_1, e_2, ... that are orthonormal on `support` under Lebesgue measure.

    ``basis(y, k)`` gives the first k of them at the points y, with shape (len(y), k). A basis with
    an infinite support also has ``span(k)``: a finite interval outside which those k functions are
    negligible.

    Examples
    --------
    >>> class Sine:
    ...     support = (160.0, 240.0)
    ...     def __call__(self, y, k):
    ...         angles = np.pi * np.outer((y - 160) / 80, np.arange(1, k + 1))
    ...         return np.sqrt(2 / 80) * np.sin(angles)
    >>> res.density("Gentoo", Sine(), 10).k
    10
    """

    @property
    def support(self) -> tuple[float, float]:
        """The interval on which the functions are orthonormal."""

    def __call__(self, y: np.ndarray, k: int) -> np.ndarray: ...


@dataclass(frozen=True)
class _OnInterval:
    low: float
    high: float

    def __post_init__(self) -> None:
        if not -np.inf < self.low < self.high < np.inf:
            raise InputError(
                f"The {type(self).__name__} basis needs a finite support with low < high, "
                f"not {self.support}. For an unbounded one use 'hermite' or 'laguerre'."
            )

    @property
    def support(self) -> tuple[float, float]:
        """The interval on which the functions are orthonormal."""
        return self.low, self.high

    def _on_unit(self, u: np.ndarray, k: int) -> np.ndarray:
        raise NotImplementedError

    def __call__(self, y: ArrayLike, k: int) -> np.ndarray:
        width = self.high - self.low
        u = (np.asarray(y, float).ravel() - self.low) / width
        return (self._on_unit(u.clip(0, 1), k) * (((u >= 0) & (u <= 1)) / np.sqrt(width))).T


def _recurrence(
    first: np.ndarray, x: np.ndarray, centres: np.ndarray, steps: np.ndarray
) -> np.ndarray:
    """Rows e_j with x e_j = steps[j + 1] e_(j+1) + centres[j] e_j + steps[j] e_(j-1).

    They are normalised at each step, so none overflows.
    """
    rows = np.zeros((len(centres) + 1, len(x)))
    rows[1] = first
    for j in range(len(centres) - 1):
        rows[j + 2] = ((x - centres[j]) * rows[j + 1] - steps[j] * rows[j]) / steps[j + 1]
    return rows[1:]


class Cosine(_OnInterval):
    """1, then sqrt(2) cos(j pi u), where u runs from 0 at `low` to 1 at `high`.

    Parameters
    ----------
    low, high : float
        The ends of the support.

    Examples
    --------
    >>> bases.Cosine(0, 1)([0.0], 3).round(3)
    array([[1.   , 1.414, 1.414]])
    """

    def _on_unit(self, u: np.ndarray, k: int) -> np.ndarray:
        rows = np.sqrt(2) * np.cos(np.pi * np.arange(k)[:, None] * u)
        rows[0] = 1
        return rows


class Fourier(_OnInterval):
    """1, then the cosine and the sine of each whole number of periods on [`low`, `high`].

    Parameters
    ----------
    low, high : float
        The ends of the support.

    Examples
    --------
    >>> bases.Fourier(0, 1)([0.25], 3).round(3)
    array([[1.   , 0.   , 1.414]])
    """

    def _on_unit(self, u: np.ndarray, k: int) -> np.ndarray:
        j = np.arange(k)[:, None]
        rows = np.sqrt(2) * np.cos(2 * np.pi * ((j + 1) // 2) * u - np.pi / 2 * (j % 2 == 0))
        rows[0] = 1
        return rows


class Legendre(_OnInterval):
    """Legendre polynomials on [`low`, `high`].

    Parameters
    ----------
    low, high : float
        The ends of the support.

    Examples
    --------
    >>> bases.Legendre(0, 1)([1.0], 3) ** 2
    array([[1., 3., 5.]])
    """

    def _on_unit(self, u: np.ndarray, k: int) -> np.ndarray:
        polynomials = np.polynomial.legendre.legvander(2 * u - 1, k - 1)
        return (polynomials * np.sqrt(2 * np.arange(k) + 1)).T


class Haar(_OnInterval):
    """1, then Haar wavelets from coarse to fine and from left to right.

    With k = 2**j the estimate is a histogram.

    Parameters
    ----------
    low, high : float
        The ends of the support.

    Examples
    --------
    >>> bases.Haar(0, 1)([0.1], 4).round(3)
    array([[1.   , 1.   , 1.414, 0.   ]])
    """

    def _on_unit(self, u: np.ndarray, k: int) -> np.ndarray:
        j = np.arange(1, k)[:, None]
        count = 2 ** np.floor(np.log2(j))
        half = np.floor(2 * count * np.minimum(u, 1 - 1e-15)) - 2 * (j - count)
        return np.vstack([np.ones(len(u)), np.sqrt(count) * (1.0 * (half == 0) - (half == 1))])


@dataclass(frozen=True)
class Hermite:
    """Hermite functions on the real line.

    Parameters
    ----------
    loc, scale : float
        The first function has the shape of the normal density with these.

    Examples
    --------
    >>> bases.Hermite(0, 1)([0.0], 3).round(3)
    array([[ 0.751,  0.   , -0.531]])
    """

    loc: float = 0.0
    scale: float = 1.0

    def __post_init__(self) -> None:
        if not (0 < self.scale < np.inf and np.isfinite(self.loc)):
            raise InputError(
                f"The Hermite basis needs a finite loc and a positive scale, not {self}."
            )

    @property
    def support(self) -> tuple[float, float]:
        """The interval on which the functions are orthonormal."""
        return -np.inf, np.inf

    def span(self, k: int) -> tuple[float, float]:
        """An interval outside which the first functions are negligible.

        Parameters
        ----------
        k : int
            How many functions.

        Returns
        -------
        low, high : float

        Examples
        --------
        >>> bases.Hermite().span(2)
        (-7.0, 7.0)
        """
        reach = self.scale * ((2 * k) ** 0.5 + 5)
        return self.loc - reach, self.loc + reach

    def __call__(self, y: ArrayLike, k: int) -> np.ndarray:
        x = ((np.asarray(y, float).ravel() - self.loc) / self.scale).clip(-1e3, 1e3)
        # The weight goes on in two halves, since the whole underflows where high degrees do not.
        half_weight = np.exp(-x * x / 4)
        first = half_weight / (np.pi * self.scale**2) ** 0.25
        return (_recurrence(first, x, np.zeros(k), np.sqrt(np.arange(k) / 2)) * half_weight).T


@dataclass(frozen=True)
class Laguerre:
    """Laguerre functions above `low`.

    Parameters
    ----------
    low : float
        The lower end of the support.
    scale, shape : float
        The first function has the shape of the gamma density with these.

    Examples
    --------
    >>> bases.Laguerre(0, 2)([0.0], 3)
    array([[1., 1., 1.]])
    """

    low: float = 0.0
    scale: float = 1.0
    shape: float = 1.0

    def __post_init__(self) -> None:
        if not (0 < self.scale < np.inf and 0.5 < self.shape < np.inf and np.isfinite(self.low)):
            raise InputError(f"Laguerre needs a finite low, scale > 0 and shape > 0.5, not {self}.")

    @property
    def support(self) -> tuple[float, float]:
        """The interval on which the functions are orthonormal."""
        return self.low, np.inf

    def span(self, k: int) -> tuple[float, float]:
        """An interval outside which the first functions are negligible.

        Parameters
        ----------
        k : int
            How many functions.

        Returns
        -------
        low, high : float

        Examples
        --------
        >>> bases.Laguerre().span(3)
        (0.0, 32.0)
        """
        turning = 2 * (k + self.shape)
        return self.low, self.low + self.scale * (turning + 12 * turning ** (1 / 3))

    def __call__(self, y: ArrayLike, k: int) -> np.ndarray:
        x = 2 * (np.asarray(y, float).ravel() - self.low) / self.scale
        inside = x.clip(1e-300, 1e6)
        order = 2 * (self.shape - 1)
        log_gamma_density = special.xlogy(order, inside) - inside - special.gammaln(order + 1)
        half_weight = np.exp(log_gamma_density / 4) * (x >= 0)
        j = np.arange(k)
        first = half_weight * np.sqrt(2 / self.scale)
        rows = _recurrence(first, inside, 2 * j + order + 1, -np.sqrt(j * np.abs(j + order)))
        return (rows * half_weight).T
