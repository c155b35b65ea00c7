"""`DensityRatioResults`: the face of a fit. It checks arguments, delegates, and labels the answers.

Its methods are kept in one file for each kind. Their examples use ``res``, the fit in the class's
own example.
"""

from .curves import CurveMethods
from .diagnostics import DiagnosticMethods
from .predictions import PredictionMethods
from .saving import SavingMethods

__all__ = ["DensityRatioResults"]


class DensityRatioResults(CurveMethods, DiagnosticMethods, PredictionMethods, SavingMethods):
    """A fitted density ratio model.

    A distribution ``l`` is named by its sample's label, never by position; by a tuple with several
    factors; or by a dict of column values, which need not occur in the data. A dict that leaves
    columns out averages over them, and `semiproj.over` averages over some rows. Estimates also
    take a list of these, a frame of new rows, or None for all samples.

    Attributes
    ----------
    params, bse, tvalues, pvalues : Series
        The coefficients B. Those that separation leaves without an estimate are NaN. By default in
        a design that is not saturated, tests and intervals use the larger of ``bse`` and a
        sandwich error.
    theta : DataFrame
        The paper's theta: alpha and the slopes, for each sample but the reference.
    multipliers : Series
        The Lagrange multipliers of the paper's Eq. (3): the samples' shares, if w has a free
        constant.
    masses : DataFrame
        The mass that the paper's estimate of each sample's distribution puts on each row.
    samples : list
    reference : label
    sizes : Series
    llf, llnull, llr, aic, bic : float
        Of the unpenalised maximum. ``llr`` is raw; the criteria are NaN under sampling weights.
        With random sites ``llr`` holds their variances fixed, and the others are NaN.
    llr_pvalue : float
        The p-value of `test_homogeneity`: Bartlett-corrected, or robust if the covariance is.
    nobs, df_model, df_resid : int
    converged, separated : bool

    Examples
    --------
    >>> from semiproj import DensityRatio, datasets
    >>> penguins = datasets.load_penguins()
    >>> res = DensityRatio.from_formula("flipper_length_mm ~ C(species)", penguins).fit()
    >>> res.samples, res.nobs, res.theta.shape
    (['Adelie', 'Chinstrap', 'Gentoo'], 342, (2, 3))
    """
