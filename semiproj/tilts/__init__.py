"""Tilts: how each sample's density differs from the reference's.

Pass ``tilt=`` a name, a formula in ``y``, a function of ``y`` or a `Weight`.

===============  ======================================================================
name             h(y), where the tilt is exp(alpha + b'h)
===============  ======================================================================
``"normal"``     y, y**2 (y alone for a two-valued response)
``"linear"``     y
``"gamma"``      y, log y
``"lognormal"``  log y, log(y)**2
``"beta"``       log y, log(1 - y)
``"two-part"``   1{y = 0}; and where y > 0, y and log y about the geometric mean
===============  ======================================================================
"""

from collections.abc import Callable
from typing import Any

from ..data.model_data import ModelData
from ..data.namespace import Namespace
from .base import Tilt
from .exponential import ExponentialTilt
from .weight import Weight, WeightTilt

__all__ = ["Weight"]

type TiltLike = str | Callable[..., Any] | Weight


def bind(tilt: TiltLike, data: ModelData, namespace: Namespace, **frozen: Any) -> Tilt:
    """What the user gave as ``tilt=``, on the data."""
    if isinstance(tilt, Weight):
        return WeightTilt(tilt, data)
    return ExponentialTilt(tilt, data, namespace, **frozen)


def without_rows(tilt: Tilt) -> Tilt:
    """A stand-in that has the tilt's labels, but neither the data nor the user's code."""
    bare = ExponentialTilt(tilt.labels.name, tilt.data.without_rows(), {})
    bare.labels = tilt.labels
    return bare
