"""Density ratio models by empirical likelihood, with projection density estimates."""

from importlib.metadata import version

from . import bases, datasets, storage, tilts
from .comparison import compare_models, compare_tilts
from .data.over import over
from .data.surv import Surv
from .density.density import Density
from .density.mise import MiseCurve
from .exceptions import (
    ConvergenceWarning,
    ExtrapolationWarning,
    InputError,
    SeparationWarning,
    UnknownSampleError,
)
from .inference.estimates.bootstrap import Bootstrap
from .inference.estimates.estimate import Estimate
from .inference.estimates.roc import Roc
from .inference.parameters.hypothesis_test import HypothesisTest
from .model import DensityRatio
from .results import DensityRatioResults
from .results.distributions import RowDistributions
from .results.predictions import Prediction

storage.register()
load = DensityRatioResults.load
__version__ = version("semiproj")
__all__ = [
    "Bootstrap",
    "ConvergenceWarning",
    "Density",
    "DensityRatio",
    "DensityRatioResults",
    "Estimate",
    "ExtrapolationWarning",
    "HypothesisTest",
    "InputError",
    "MiseCurve",
    "Prediction",
    "Roc",
    "RowDistributions",
    "SeparationWarning",
    "Surv",
    "UnknownSampleError",
    "bases",
    "compare_models",
    "compare_tilts",
    "datasets",
    "load",
    "over",
    "tilts",
]
