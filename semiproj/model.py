"""`DensityRatio`: the model, as statsmodels knows models."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from statsmodels.base.data import ModelData
from statsmodels.base.model import LikelihoodModel

from . import formula as formulas
from . import observations, storage
from .analysis import Analysis
from .exceptions import ConvergenceWarning, InputError, SeparationWarning
from .fitting import Options, profile
from .likelihood.fit import Fit
from .likelihood.newton import MAX_ITERATIONS, Point
from .likelihood.problem import Array
from .likelihood.solver import Restriction, solve
from .results import DensityRatioResults
from .specification import Outline, Specification, specify
from .summary import NOT_CONVERGED
from .terms import is_formula
from .tilts import Tilt


class DensityRatio(LikelihoodModel):
    """The density ratio model g(y | x) = exp{alpha(x) + x'B h(y)} g_ref(y), with g_ref unspecified.

    Parameters
    ----------
    endog : array_like
        The response; two-dimensional for several.
    exog : array_like
        Sample labels if one-dimensional, or else a design, each distinct row of which is a sample.
    tilt : str, callable or tilts.Weight, default "normal"
        h(y) by name, as a formula in ``y`` or as a function; or a general weight function. See `semiproj.tilts`.
    missing : {"drop", "raise"}
    freq_weights : array_like, optional
        How many times each row was observed.
    weights : array_like, optional
        Sampling weights. Their scale does not matter, and they bring a sandwich covariance with them.

    Examples
    --------
    >>> from semiproj import DensityRatio
    >>> res = DensityRatio([1, 2, 4, 3, 5, 6], list("aaabbb"), tilt="linear").fit()
    >>> res.params.round(2).to_dict()
    {'group[T.b]:y': 1.21}
    """

    def __init__(
        self,
        endog: ArrayLike,
        exog: ArrayLike,
        *,
        tilt: Tilt = "normal",
        missing: str = "drop",
        freq_weights: ArrayLike | None = None,
        weights: ArrayLike | None = None,
    ) -> None:
        namespace = formulas.capture(str(tilt), 1) if is_formula(tilt) else {}
        self._spec = specify(observations.from_arrays(endog, exog, missing, freq_weights, weights), tilt, namespace)
        self._describe(self._spec.outline)

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Any,
        *,
        tilt: Tilt = "normal",
        subset: ArrayLike | None = None,
        missing: str = "drop",
        freq_weights: str | ArrayLike | None = None,
        weights: str | ArrayLike | None = None,
        eval_env: int = 0,
    ) -> Self:
        """Build the model from a formula.

        Parameters
        ----------
        formula : str
            Responses on the left, and a design on the right: ``"y ~ C(group)"``, ``"y ~ C(a) * C(b)"``,
            ``"y ~ C(sex) + age"`` or ``"y1 + y2 ~ C(group)"``.
        data : DataFrame or dict
            From pandas or polars.
        tilt : str, callable or tilts.Weight, default "normal"
        subset : array_like, optional
            A boolean mask, or labels from the index.
        missing : {"drop", "raise"}
            What to do with a row that lacks any column that the model uses.
        freq_weights, weights : str or array_like, optional
            A column name will do.
        eval_env : int
            How many frames above the caller to look for the functions that the formulas name.

        Returns
        -------
        DensityRatio

        Examples
        --------
        >>> from semiproj import DensityRatio, datasets
        >>> model = DensityRatio.from_formula("body_mass_g ~ C(sex)", datasets.load_penguins(), tilt="gamma")
        >>> model.fit().params.index.tolist()
        ['C(sex)[T.male]:y', 'C(sex)[T.male]:np.log(y)']
        """
        namespace = formulas.capture(str(formula), eval_env + 1)
        given = observations.from_formula(formula, data, namespace, subset, missing, freq_weights, weights)
        return cls._of(specify(given, tilt, formulas.capture(str(tilt), eval_env + 1) if is_formula(tilt) else {}))

    @classmethod
    def _of(cls, spec: Specification) -> Self:
        model = cls._deferred(spec.outline, None)
        model._spec = spec
        return model

    @classmethod
    def _deferred(cls, outline: Outline, rebuild: Callable[[], Specification] | None) -> Self:
        model = cls.__new__(cls)
        model._rebuild = rebuild
        model._describe(outline)
        return model

    _rebuild: Callable[[], Specification] | None = None

    def _describe(self, outline: Outline) -> None:
        """What statsmodels' tools read. Its own constructor would copy the data and build the full design."""
        self._outline, self.formula, self.k_constant = outline, outline.formula, 0
        self.data = ModelData(np.zeros(1))
        self.data.endog = self.data.orig_endog = None
        self.data.ynames = outline.responses[0] if len(outline.responses) == 1 else outline.responses
        self.data.xnames, self.data.param_names = outline.design.columns, outline.names
        self._init_keys, self._data_attr = list[str](), list[str]()

    @cached_property
    def _spec(self) -> Specification:
        if self._rebuild is None:
            raise InputError("This needs the data, which remove_data() has removed. Fit the model again.")
        return self._rebuild()

    @property
    def endog(self) -> Array:
        """A copy of the response, in the rows that are used."""
        y = self._spec.observations.y
        return y[0].copy() if len(y) == 1 else y.T.copy()

    @property
    def exog(self) -> Array:
        """The design, without a constant."""
        return self._spec.design.matrix[self._spec.observations.sample]

    def _slopes(self, params: ArrayLike) -> Array:
        values = np.asarray(params, float)
        if values.shape != (len(self._outline.names),) or not np.isfinite(values).all():
            raise InputError(f"params must be {len(self._outline.names)} finite numbers, in the order of res.params.")
        return np.linalg.solve(self._spec.to_params, values)

    def _profile(self, params: ArrayLike) -> Point:
        return profile(self._spec.likelihood, self._slopes(params))

    def loglike(self, params: ArrayLike) -> float:
        """The profile empirical log-likelihood, with alpha and the masses maximised out.

        It includes the paper's -n log n, and is -inf where no masses meet the constraints.

        Examples
        --------
        >>> round(res.model.loglike(res.params) - res.llf, 6) == 0
        True
        """
        n = self._spec.likelihood.problem.nobs
        return float(self._profile(params).value - n * np.log(n))

    def score(self, params: ArrayLike) -> Array:
        """The gradient of `loglike`.

        Examples
        --------
        >>> bool(np.abs(res.model.score(res.params) * res.bse).max() < 1e-4)
        True
        """
        point = self._profile(params)
        gradient = point.gradient @ point.curvature.lift(np.linalg.inv(self._spec.to_params))
        return gradient if point.value > -np.inf else gradient * np.nan

    def information(self, params: ArrayLike) -> Array:
        """Minus the Hessian of `loglike`.

        Examples
        --------
        >>> res.model.information(res.params).shape
        (4, 4)
        """
        point, inverse = self._profile(params), np.linalg.inv(self._spec.to_params)
        return inverse.T @ point.curvature.information @ inverse * (1 if point.value > -np.inf else np.nan)

    def hessian(self, params: ArrayLike) -> Array:
        """The Hessian of `loglike`.

        Examples
        --------
        >>> np.allclose(np.linalg.inv(-res.model.hessian(res.params)), res.cov_params(), rtol=1e-4)
        True
        """
        return -self.information(params)

    def predict(self, params: ArrayLike, exog: Any = None) -> pd.Series | pd.DataFrame:
        """Conditional means at these parameters; see `DensityRatioResults.predict`.

        Examples
        --------
        >>> res.model.predict(np.zeros(4), {"species": "Gentoo"}).round(1).tolist()
        [200.9]
        """
        spec = self._spec
        solution = solve(spec.likelihood, Restriction.fixed(self._slopes(params)))
        return spec.predict(Fit(spec.likelihood, spec.rows, solution), exog)

    def fit(
        self,
        start_params: ArrayLike | None = None,
        method: str = "newton",
        maxiter: int = MAX_ITERATIONS,
        *,
        cov_type: str | None = None,
        cov_kwds: Mapping[str, Any] | None = None,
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
        cov_type : {"nonrobust", "HC0", "cluster"}, optional
            By default "nonrobust", or "HC0" with sampling weights.
        cov_kwds : dict, optional
            ``{"groups": column}`` for clusters, by name or by value.
        penalty : {None, "firth"}
            Firth's penalty gives finite estimates under separation.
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
        options = Options.checked(self._spec, method, maxiter, cov_type, cov_kwds, penalty)
        analysis = Analysis(self._spec, options, None if start_params is None else self._slopes(start_params))
        results = DensityRatioResults._of(self, analysis)
        if analysis.separation:
            warnings.warn(analysis.separation, SeparationWarning, stacklevel=2)
        if not results.converged:
            warnings.warn(NOT_CONVERGED, ConvergenceWarning, stacklevel=2)
        if disp:
            print(f"Log-likelihood {results.llf:.6f}; {results.mle_retvals}")
        return results

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        rebuild = partial(storage.unpack_data, storage.pack_data(self._spec), self._outline)
        return self._deferred, (self._outline, rebuild)

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__)
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self.__copy__()  # nothing in a model is ever changed

    def __repr__(self) -> str:
        outline = self._outline
        what = outline.formula or f"{', '.join(outline.responses)} by {', '.join(map(str, outline.design.variables))}"
        return f"<DensityRatio: {what}; tilt {outline.tilt}; {outline.sizes.sum():.0f} observations>"
