"""`DensityRatio`: the model, as statsmodels knows models."""

import copy
import warnings
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from statsmodels.base.data import ModelData as StatsmodelsData
from statsmodels.base.model import LikelihoodModel

from .blocks import Array
from .data import reading
from .data.frame import Frame
from .data.namespace import capture
from .data.surv import Surv
from .exceptions import NOT_CONVERGED, ConvergenceWarning, InputError, SeparationWarning
from .inference.distributions.adaptive import Poolings
from .likelihood.optimize.fit import Fit, maximise
from .likelihood.optimize.newton import MAX_ITERATIONS
from .likelihood.optimize.solver import Restriction
from .results import DensityRatioResults
from .results.options import FitOptions
from .results.predictions import NewRows
from .tilts import TiltLike, bind
from .tilts.base import Tilt
from .tilts.terms import is_formula, least_terms


class DensityRatio(LikelihoodModel):
    """The density ratio model g(y | x) = exp{alpha(x) + x'B h(y)} g_ref(y), with g_ref unspecified.

    Parameters
    ----------
    endog : array_like or Surv
        The response; two-dimensional for several.
    exog : array_like
        Sample labels if one-dimensional, or else a design, each distinct row of which is a sample.
    tilt : str, callable or tilts.Weight, default "normal"
        h(y) by name, as a formula in ``y`` or as a function; or a general weight function. See
        `semiproj.tilts`.
    missing : {"drop", "raise"}
    freq_weights : array_like, optional
        How many times each row was observed.
    weights : array_like, optional
        Sampling weights. Their scale does not matter, and they bring a sandwich covariance.

    References
    ----------
    Aubin, J.-B. and Leoni-Aubin, S. (2007). C. R. Acad. Sci. Paris, Ser. I 344, 331-335.

    Examples
    --------
    >>> from semiproj import DensityRatio
    >>> res = DensityRatio([1, 2, 4, 3, 5, 6], list("aaabbb"), tilt="linear").fit()
    >>> res.params.round(2).to_dict()
    {'group[T.b]:y': 1.21}
    """

    def __init__(
        self,
        endog: ArrayLike | Surv,
        exog: ArrayLike,
        *,
        tilt: TiltLike | Tilt = "normal",
        missing: str = "drop",
        freq_weights: ArrayLike | None = None,
        weights: ArrayLike | None = None,
    ) -> None:
        # statsmodels' own constructor would copy the data and build the full design.
        if not isinstance(tilt, Tilt):  # from_formula passes one that has its data already
            data = reading.from_arrays(endog, exog, missing, freq_weights, weights)
            tilt = bind(tilt, data, capture(tilt, 1) if is_formula(tilt) else {})
        _ = tilt.likelihood  # so that a model that cannot be fitted is refused at once
        self._adopt(tilt)

    def _adopt(self, tilt: Tilt) -> None:
        self._tilt = tilt
        responses = tilt.data.responses
        self.formula = tilt.data.formula
        self.k_constant = 0
        self.data = StatsmodelsData(np.zeros(1))
        self.data.endog = self.data.orig_endog = None
        self.data.ynames = responses[0] if len(responses) == 1 else responses
        self.data.xnames = self.data.param_names = tilt.labels.params

    def _with_tilt(self, tilt: Tilt) -> Self:
        twin = copy.copy(self)
        twin._adopt(tilt)
        return twin

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Any,
        *,
        tilt: TiltLike = "normal",
        subset: ArrayLike | None = None,
        missing: str = "drop",
        freq_weights: str | ArrayLike | None = None,
        weights: str | ArrayLike | None = None,
        eval_env: int = 0,
        **kwargs: Any,
    ) -> Self:
        """Build the model from a formula.

        Parameters
        ----------
        formula : str
            Responses on the left, and a design on the right: ``"y ~ C(group)"``,
            ``"y ~ C(a) * C(b)"``, ``"y ~ C(arm) + age"``, ``"y1 + y2 ~ C(group)"``,
            ``"Surv(time, event) ~ C(arm)"``, ``"y ~ x + (1 | site)"`` or ``"y ~ 1"``.
        data : DataFrame or dict
            From pandas or polars.
        tilt : str, callable or tilts.Weight, default "normal"
            See `semiproj.tilts`.
        subset : array_like, optional
            A boolean mask, or labels from the index, which may repeat.
        missing : {"drop", "raise"}
            What to do with a row in which any term of the formula is missing.
        freq_weights, weights : str or array_like, optional
            As in `DensityRatio`; a column name will do.
        eval_env : int
            How many frames above the caller to look for the names that the formulas use.
        **kwargs
            For the constructor of a subclass.

        Returns
        -------
        DensityRatio

        Examples
        --------
        >>> from semiproj import DensityRatio, datasets
        >>> penguins = datasets.load_penguins()
        >>> model = DensityRatio.from_formula("body_mass_g ~ C(sex)", penguins, tilt="gamma")
        >>> model.fit().params.index.tolist()
        ['C(sex)[T.male]:y', 'C(sex)[T.male]:np.log(y)']
        """
        namespace = capture(formula, eval_env + 1)
        frame = Frame(data, subset=subset)
        rows = reading.from_formula(
            formula, frame, namespace, missing, freq_weights, weights, least_terms(tilt)
        )
        bound = bind(tilt, rows, capture(tilt, eval_env + 1) if is_formula(tilt) else {})
        return cls(rows.y[0] if len(rows.y) == 1 else rows.y.T, rows.sample, tilt=bound, **kwargs)

    @property
    def endog(self) -> Array:
        """A copy of the response in the rows that are used; under censoring, its two bounds."""
        data = self._tilt.data
        data.require_rows()
        y = data.y if data.bounds is None else data.bounds
        return y[0].copy() if len(y) == 1 else y.T.copy()

    @property
    def exog(self) -> Array:
        """The design in the rows that are used, without a constant."""
        data = self._tilt.data
        data.require_rows()
        return data.design.matrix[data.sample]

    def _slopes(self, params: ArrayLike) -> Array:
        values = np.asarray(params, float)
        count = len(self._tilt.labels.params)
        if values.shape != (count,) or not np.isfinite(values).all():
            raise InputError(f"params must be {count} finite numbers, in the order of res.params.")
        return np.linalg.solve(self._tilt.to_params, values)

    def _at(self, params: ArrayLike) -> Fit:
        return maximise(self._tilt.likelihood, Restriction.fixed(self._slopes(params)))

    def loglike(self, params: ArrayLike) -> float:
        """The profile empirical log-likelihood, with alpha and the masses maximised out.

        Parameters
        ----------
        params : array_like
            In the order of the results' ``params``.

        Returns
        -------
        float
            It includes the paper's -n log n, and is -inf where no masses meet the constraints.

        Examples
        --------
        >>> round(res.model.loglike(res.params) - res.llf, 6) == 0
        True
        """
        fit = self._at(params)
        return fit.likelihood.null_loglike + fit.llr / 2

    def score(self, params: ArrayLike) -> Array:
        """The gradient of `loglike`.

        Parameters
        ----------
        params : array_like

        Returns
        -------
        ndarray

        Examples
        --------
        >>> bool(np.abs(res.model.score(res.params) * res.bse).max() < 1e-4)
        True
        """
        point = self._at(params).solution.point
        gradient = point.gradient @ point.curvature.lift(np.linalg.inv(self._tilt.to_params))
        return np.where(point.value > -np.inf, gradient, np.nan)

    def information(self, params: ArrayLike) -> Array:
        """Minus the Hessian of `loglike`.

        Parameters
        ----------
        params : array_like

        Returns
        -------
        ndarray

        Examples
        --------
        >>> res.model.information(res.params).shape
        (4, 4)
        """
        point = self._at(params).solution.point
        to_slopes = np.linalg.inv(self._tilt.to_params)
        information = to_slopes.T @ point.curvature.information @ to_slopes
        return np.where(point.value > -np.inf, information, np.nan)

    def hessian(self, params: ArrayLike) -> Array:
        """The Hessian of `loglike`.

        Parameters
        ----------
        params : array_like

        Returns
        -------
        ndarray

        Examples
        --------
        >>> np.allclose(np.linalg.inv(-res.model.hessian(res.params)), res.cov_params(), rtol=1e-4)
        True
        """
        return -self.information(params)

    def predict(self, params: ArrayLike, exog: Any = None) -> pd.Series | pd.DataFrame:
        """Conditional means under the tilt alone, at these parameters.

        Parameters
        ----------
        params : array_like
        exog : ndarray, DataFrame or dict, optional
            Rows of a design like `exog`, or new data; by default the model's own rows.

        Returns
        -------
        Series or DataFrame

        Examples
        --------
        >>> res.model.predict(np.zeros(4), {"species": "Gentoo"}).round(1).tolist()
        [200.9]
        """
        data = self._tilt.data
        rows = None
        is_design = isinstance(exog, np.ndarray) and exog.dtype.kind in "biuf"
        if is_design and exog.shape[1:] == (len(data.design.columns),):
            rows = exog.astype(float)
        elif exog is not None:
            rows = data.code(exog)
        return NewRows(Poolings(self._at(params), self._tilt), "full", exog, rows).means()

    def fit(
        self,
        start_params: ArrayLike | None = None,
        method: str = "newton",
        maxiter: int = MAX_ITERATIONS,
        *,
        cov_type: str | None = None,
        cov_kwds: Mapping[str, Any] | None = None,
        use_t: bool | None = None,
        penalty: str | None = None,
        disp: bool = False,
    ) -> DensityRatioResults:
        """Maximise the empirical likelihood.

        Parameters
        ----------
        start_params : array_like, optional
        method : {"newton", "bfgs", "lbfgs", "cg", "nm", "powell"}
            The others are finished by Newton steps, so all reach the same answer.
        maxiter : int
            The most Newton steps.
        cov_type : {"nonrobust", "HC0", "cluster", "survey"}, optional
            By default the covariance is "nonrobust", or "HC0" with sampling weights. Unless the
            design is saturated, the default also guards each test by a sandwich, so that it holds
            if the rest of the model is wrong. Name "nonrobust" to trust the model.
        cov_kwds : dict, optional
            ``{"groups": column}`` for clusters, by name or by value. A survey takes any of
            ``strata``, ``groups`` and ``fpc``, which is the number of units in the stratum's
            population or the sampling fraction. Or it takes ``replicates``, the columns of
            replicate weights, and the ``scale`` of their sum of squares.
        use_t : bool, optional
            Refer the coefficients to Student's t. By default, with clusters, sites or a survey.
        penalty : {None, "firth"}
            Firth's penalty gives finite coefficients under separation.
        disp : bool
            Print the outcome of the optimisation.

        Returns
        -------
        DensityRatioResults

        Warns
        -----
        SeparationWarning, ConvergenceWarning

        Examples
        --------
        >>> res.model.fit(cov_type="cluster", cov_kwds={"groups": "year"}).df_resid_inference
        2
        """
        tilt = self._tilt
        tilt.data.require_rows()
        options = FitOptions.checked(tilt, method, maxiter, cov_type, cov_kwds, penalty)
        fit = options.maximum(tilt, None if start_params is None else self._slopes(start_params))
        results = DensityRatioResults(self, tilt, options, _fit=fit)
        if use_t is not None:
            results.use_t = use_t
        if results.separated:
            warnings.warn(results._separation, SeparationWarning, stacklevel=2)
        if not results.converged:
            warnings.warn(NOT_CONVERGED, ConvergenceWarning, stacklevel=2)
        if disp:
            print(f"Log-likelihood {results.llf:.6f}; {results.mle_retvals}")
        return results

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return copy.copy(self)  # nothing in a model is ever changed

    def __repr__(self) -> str:
        data = self._tilt.data
        by_arrays = f"{', '.join(data.responses)} by {', '.join(map(str, data.design.variables))}"
        facts = f"tilt {self._tilt.labels.name}; {data.sizes.sum():.0f} observations"
        return f"<{type(self).__name__}: {data.formula or by_arrays}; {facts}>"
