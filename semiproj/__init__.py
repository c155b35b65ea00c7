"""Density ratio models by empirical likelihood, with projection density estimates."""

from importlib.metadata import version

from . import bases, datasets, tilts
from .comparison import compare_tilts
from .density.density import Density
from .density.mise import MiseCurve
from .exceptions import ConvergenceWarning, InputError, SeparationWarning, UnknownSampleError
from .inference.estimates import Estimate
from .inference.outcome import HypothesisTest
from .inference.resampling import Bootstrap
from .inference.roc import Roc
from .model import DensityRatio
from .results import DensityRatioResults

load = DensityRatioResults.load
__version__ = version("semiproj")
__all__ = [
    "Bootstrap",
    "ConvergenceWarning",
    "Density",
    "DensityRatio",
    "DensityRatioResults",
    "Estimate",
    "HypothesisTest",
    "InputError",
    "MiseCurve",
    "Roc",
    "SeparationWarning",
    "UnknownSampleError",
    "bases",
    "compare_tilts",
    "datasets",
    "load",
    "tilts",
]
