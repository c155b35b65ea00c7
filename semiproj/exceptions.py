"""The package's errors and warnings, and the argument checks that every layer shares."""

from collections.abc import Collection, Iterable
from itertools import islice
from numbers import Integral, Real

from statsmodels.tools import sm_exceptions

__all__ = [
    "ConvergenceWarning",
    "ExtrapolationWarning",
    "InputError",
    "SeparationWarning",
    "UnknownSampleError",
]

IRREGULAR = "that samples are alike is not a regular hypothesis for this weight function"
NOT_CONVERGED = (
    "The fit did not converge, so these estimates are not the maximum. Raise maxiter, or give "
    "better starting values."
)


class InputError(ValueError):
    """The data or an argument cannot be used; the message names the cause and the cure.

    Examples
    --------
    >>> DensityRatio([1.0, 2.0], ["a", "a"])
    Traceback (most recent call last):
    semiproj.exceptions.InputError: There is only one sample, 'a'...
    """


class UnknownSampleError(InputError, LookupError):
    """A label that no sample has; the message lists the labels.

    Examples
    --------
    >>> res.mean("Emperor")
    Traceback (most recent call last):
    semiproj.exceptions.UnknownSampleError: There is no sample 'Emperor'...
    """


class UnavailableError(InputError, AttributeError):
    """These results cannot give what was asked for. For `hasattr`, the attribute is not there."""


class SeparationWarning(sm_exceptions.PerfectSeparationWarning):
    """The tilt tells some samples apart without error, so some coefficients do not exist.

    Examples
    --------
    >>> import warnings
    >>> with warnings.catch_warnings(action="ignore", category=SeparationWarning):
    ...     DensityRatio([1, 2, 3, 4], list("aabb"), tilt="linear").fit().separated
    True
    """


class ConvergenceWarning(sm_exceptions.ConvergenceWarning):
    """The fit stopped short of the maximum.

    Examples
    --------
    >>> import warnings
    >>> with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
    ...     res.model.fit(maxiter=1).converged
    False
    """


class ExtrapolationWarning(UserWarning):
    """Some new rows lie too far beyond the data, and their predictions are NaN.

    Examples
    --------
    >>> import warnings
    >>> line = DensityRatio([1, 3, 2, 5, 4, 6], [[x] for x in range(6)], tilt="linear").fit()
    >>> with warnings.catch_warnings(action="ignore", category=ExtrapolationWarning):
    ...     line.predict([5.1, 100]).isna().tolist()
    [False, True]
    """


def listing(items: Iterable[object], most: int = 12) -> str:
    """The first few items, quoted, for a message."""
    shown = [repr(item) for item in islice(items, most + 1)]
    return ", ".join(shown[:most]) + (", ..." if len(shown) > most else "")


def check_choice(name: str, value: object, choices: Collection[str | None]) -> None:
    if not isinstance(value, str | None) or value not in choices:
        raise InputError(f"{name} must be one of {listing(choices)}, not {value!r}.")


def check_count(name: str, value: object, most: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not 1 <= int(value) <= most:
        raise InputError(f"{name} must be a whole number from 1 to {most:,}, not {value!r}.")
    return int(value)


def check_alpha(alpha: object) -> None:
    if not isinstance(alpha, Real) or not 0 < float(alpha) < 1:
        raise InputError(f"alpha must lie between 0 and 1 (0.05 gives 95%), not {alpha!r}.")


def check_function(name: str, value: object, example: str) -> None:
    if not callable(value):
        raise InputError(f"{name} must be a function, such as {example}, not {value!r}.")
