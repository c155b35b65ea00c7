"""Tilts: how each sample's density differs from the reference's.

Pass ``tilt=`` a name, a formula in ``y``, a function of ``y`` or a `Weight`.

===============  ==========================================
name             h(y), where the tilt is exp(alpha + b'h)
===============  ==========================================
``"normal"``     y, y**2 (y alone for a two-valued response)
``"linear"``     y
``"gamma"``      y, log y
``"lognormal"``  log y, log(y)**2
``"beta"``       log y, log(1 - y)
``"two-part"``   1{y = 0}, and y and log y where y > 0
===============  ==========================================
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from numpy.typing import ArrayLike

from .exceptions import InputError

__all__ = ["Weight"]

Function: TypeAlias = Callable[..., Any]


@dataclass(frozen=True)
class Weight:
    """The paper's general weight function: g_l(y) = w(y, theta_l) g_ref(y).

    Parameters
    ----------
    w : callable or dict
        ``w(y, theta)``, positive and vectorised over the array ``y``. A known weight is ``w(y)``, with no `start`.
        A dict maps the label of each sample but the reference to a function of its own.
    start : array_like or dict, optional
        Starting values, which also fix the length of theta; by label if the samples differ.
    normalize : bool, default True
        If True, a free constant exp(alpha) multiplies w. If False, w stands as given, and the masses of the
        paper's Eq. (3) are found through its Lagrange multipliers.
    gradient, hessian : callable or dict, optional
        Derivatives of w in theta, of shapes (n, d) and (n, d, d). Central differences stand in for those left out.

    Examples
    --------
    >>> from semiproj import DensityRatio, tilts
    >>> rng = np.random.default_rng(0)
    >>> y = np.r_[rng.gamma(2, size=300), rng.gamma(3, size=200)]
    >>> group = ["plain"] * 300 + ["sized"] * 200
    >>> power = tilts.Weight(lambda y, theta: y ** theta[0], start=[0.0])
    >>> DensityRatio(y, group, tilt=power).fit().params.round(1).tolist()
    [1.0]
    >>> length_bias = tilts.Weight(lambda y: y)
    >>> round(DensityRatio(y, group, tilt=length_bias).fit().mean("plain").value, 1)
    1.9
    """

    w: Function | Mapping[Any, Function]
    start: ArrayLike | Mapping[Any, ArrayLike] = ()
    normalize: bool = True
    gradient: Function | Mapping[Any, Function] | None = field(default=None, kw_only=True)
    hessian: Function | Mapping[Any, Function] | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if not all(map(callable, self.w.values() if isinstance(self.w, Mapping) else [self.w])):
            raise InputError("w must be a function w(y, theta), or a dict of them by sample label.")


Tilt: TypeAlias = str | Function | Weight
