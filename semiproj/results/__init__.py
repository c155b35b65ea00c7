"""`DensityRatioResults`: the face of a fit. It checks arguments, delegates, and labels the answers.

Its methods are kept in one file for each kind. Their examples use ``res``, the fit in the class's
own example.
"""

from .charts import ChartMethods
from .curves import CurveMethods
from .diagnostics import DiagnosticMethods
from .predictions import PredictionMethods
from .saving import SavingMethods

__all__ = ["DensityRatioResults"]


class DensityRatioResults(
    ChartMethods, CurveMethods, DiagnosticMethods, PredictionMethods, SavingMethods
):
    """A fitted density ratio model.

    A distribution ``l`` is named by its sample's label, never by position; by a tuple with several
    factors; or by a dict of column values, which need not occur in the data. A dict that leaves
    columns out averages over them, and `semiproj.over` averages over some rows. Estimates also
    take a list of these, a frame of new rows, or None for all samples.

    Attributes
    ----------
    nobs, df_model, df_resid : int
        The observations, the coefficients, and their difference.
    converged, separated : bool
        How the fit ended.

    Examples
    --------
    >>> from semiproj import DensityRatio, datasets
    >>> penguins = datasets.load_penguins()
    >>> res = DensityRatio.from_formula("flipper_length_mm ~ C(species)", penguins).fit()
    >>> res.samples, res.nobs, res.theta.shape
    (['Adelie', 'Chinstrap', 'Gentoo'], 342, (2, 3))
    """
