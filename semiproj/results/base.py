"""The state of a fit, and its parameters."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from statsmodels.base.model import LikelihoodModelResults
from statsmodels.base.wrapper import ResultsWrapper

from ..blocks import Array
from ..data.design import short_name
from ..data.formula import linear_constraint
from ..data.model_data import ModelData
from ..exceptions import InputError, check_choice, listing
from ..inference.distributions.adaptive import Poolings
from ..inference.parameters import hypotheses, theta
from ..inference.parameters.coefficients import Coefficients, critical_value, two_sided_pvalue
from ..inference.parameters.hypothesis_test import HypothesisTest
from ..inference.parameters.profile import profile_intervals
from ..likelihood.empirical.firth import at_firth_slopes, firth_maximum
from ..likelihood.optimize.fit import Fit
from ..tilts.base import Tilt
from .options import FitOptions

MAX_MASSES = 2 * 10**8  # numbers, or 1.6 GB


class FitResults(LikelihoodModelResults, ResultsWrapper):
    """Whatever needs the data is a cached property, so saved results open without a refit."""

    # Table packages look for a ResultsWrapper. The output is labelled already, so this is its own.
    __getattribute__ = object.__getattribute__
    __dir__ = object.__dir__

    def __init__(self, model: Any, tilt: Tilt, options: FitOptions, **known: Any) -> None:
        # `known` gives cached properties their values: the fit itself, or what a file holds.
        self.__dict__.update(known)
        self.model = model
        self._tilt = tilt
        self._options = options
        self._names = pd.Index(np.array(tilt.labels.params, object), object, copy=False)
        self.scale = 1.0
        self.k_constant = 0
        self.cov_type = options.cov_type
        self.mle_settings = {"optimizer": options.method, "maxiter": options.maxiter}
        self.converged = self.mle_retvals["converged"]
        self.separated = bool(self._separation)
        self.nobs = round(tilt.data.sizes.sum())
        self.df_model = len(self._names)
        self.df_resid = self.nobs - self.df_model
        df = self._coefficients.df
        self.use_t = df is not None
        self.df_resid_inference = self.df_resid
        if df is not None and np.isfinite(df).any():
            self.df_resid_inference = round(np.nanmin(df))

    def __repr__(self) -> str:
        return f"<DensityRatioResults{repr(self.model).partition(type(self.model).__name__)[2]}"

    @property
    def _results(self) -> FitResults:
        return self

    @property
    def _data(self) -> ModelData:
        return self._tilt.data

    @cached_property
    def _fit(self) -> Fit:
        """The unpenalised maximum, from which tests and distributions come."""
        self._data.require_rows()
        return self._options.maximum(self._tilt)

    @cached_property
    def _optimum(self) -> Fit:
        """The maximum of what was asked for, with its penalty if any."""
        return firth_maximum(self._fit) if self._options.penalty else self._fit

    @cached_property
    def _estimate(self) -> Fit:
        """The plain likelihood at `params`."""
        return at_firth_slopes(self._fit, self._optimum) if self._options.penalty else self._fit

    @cached_property
    def _poolings(self) -> Poolings:
        return Poolings(self._fit, self._tilt)

    @cached_property
    def _coefficients(self) -> Coefficients:
        return Coefficients.of(self._estimate, self._tilt)

    @cached_property
    def _tested(self) -> Coefficients:
        """The coefficients as tests and intervals see them."""
        if not self._options.guarded:
            return self._coefficients
        robust = Coefficients.of(replace(self._estimate, robust=True), self._tilt)
        return replace(self._coefficients, sandwich=robust.covariance)

    @cached_property
    def mle_retvals(self) -> dict[str, Any]:
        """Whether the fit converged, and after how many Newton steps."""
        solution = self._estimate.solution
        return {"converged": solution.converged, "iterations": solution.iterations}

    @cached_property
    def _separation(self) -> str:
        return theta.separation_message(self._estimate, self._tilt)

    # Parameters

    @cached_property
    def params(self) -> pd.Series:
        """The coefficients B. One that separation leaves without an estimate is NaN."""
        return pd.Series(self._coefficients.values, self._names, copy=False)

    @cached_property
    def bse(self) -> pd.Series:
        """The standard errors of `params`, by the covariance type."""
        return pd.Series(self._coefficients.errors, self._names, copy=False)

    @property
    def tvalues(self) -> pd.Series:
        """`params` over the errors that tests use, which a sandwich may make larger than `bse`."""
        return self.params / self._tested.errors

    @property
    def _df(self) -> Any:
        """Of each coefficient's reference distribution."""
        if not self.use_t:
            return np.inf
        return self.df_resid if self._coefficients.df is None else self._coefficients.df

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided, for `tvalues`."""
        return pd.Series(two_sided_pvalue(self.tvalues.to_numpy(), self._df), self._names)

    @property
    def normalized_cov_params(self) -> pd.DataFrame:
        """The same as `cov_params`, since there is no scale."""
        return self.cov_params()

    @property
    def samples(self) -> list[Any]:
        """The labels of the samples, which are the distinct rows of the design."""
        return list(self._data.design.labels)

    @property
    def reference(self) -> Any:
        """The label of the sample whose tilt is one."""
        return self._data.design.label(self._data.design.reference)

    @property
    def sizes(self) -> pd.Series:
        """The observations in each sample."""
        return pd.Series(self._data.sizes.round().astype(int), self._data.design.index, name="size")

    @cached_property
    def _theta(self) -> Array:
        return theta.theta(self._estimate, self._tilt)

    @property
    def theta(self) -> pd.DataFrame:
        """The paper's theta: alpha and the slopes, for each sample but the reference."""
        design = self._data.design
        labels = self._tilt.labels
        columns = ["alpha", *labels.terms] if labels.has_alpha else labels.terms
        return pd.DataFrame(self._theta, design.index[design.others], columns, copy=True)

    @cached_property
    def _multipliers(self) -> Array:
        return self._fit.likelihood.multipliers(self._fit.z)[self._data.design.others]

    @property
    def multipliers(self) -> pd.Series:
        """Lambda in the paper's Eq. (3): the samples' shares, if w has a free constant."""
        design = self._data.design
        return pd.Series(self._multipliers, design.index[design.others], name="lambda", copy=True)

    @property
    def masses(self) -> pd.DataFrame:
        """Rows x samples: the paper's estimate of each sample's distribution."""
        problem = self._fit.problem
        rows = problem.rows
        if len(rows) * problem.samples > MAX_MASSES:
            raise InputError(
                f"masses would have {len(rows):,} x {problem.samples:,} entries. "
                "Use expect() or cdf()."
            )
        # The rows at an atom share its mass. A censored row has only that of the region it is in.
        shares = rows.weights
        if rows.first is not None:
            shares = shares * rows.exact
            at_atom = np.bincount(rows.atom, shares, problem.atoms)
            shares = shares * (problem.totals / np.maximum(at_atom, 1e-300))[rows.atom]
        table = np.empty((problem.samples, len(rows)))
        for own, row in zip(table, problem.design, strict=True):
            own[:] = rows.at_atoms(self._poolings.full.at(row).unit()) * shares
        return pd.DataFrame(table.T, self._data.index, self._data.design.index, copy=False)

    @cached_property
    def llr(self) -> float:
        """Twice `llf` less `llnull`, uncorrected. With random sites, at their chosen variances."""
        return self._fit.llr

    @cached_property
    def llnull(self) -> float:
        """The log-likelihood if all samples are alike. It is NaN with random sites."""
        return np.nan if self._data.design.sites else self._fit.likelihood.null_loglike

    @property
    def llf(self) -> float:
        """The unpenalised maximum of the log-likelihood. It is NaN with random sites."""
        return self.llnull + self.llr / 2

    @cached_property
    def _homogeneity(self) -> HypothesisTest:
        return hypotheses.homogeneity(self._fit)

    @property
    def llr_pvalue(self) -> float:
        """The p-value of `test_homogeneity`: Bartlett-corrected, or robust if the covariance is."""
        return self._homogeneity.pvalue

    @property
    def aic(self) -> float:
        """Akaike's criterion. It ignores clusters, and is NaN with sampling weights or sites."""
        return np.nan if "sampling" in self._data.weighting else 2 * (self.df_model - self.llf)

    @property
    def bic(self) -> float:
        """Schwarz's criterion, under the same conditions as `aic`."""
        return float(self.aic + self.df_model * (np.log(self.nobs) - 2))

    def _equations(self, hypothesis: Any) -> tuple[Array, Array]:
        return linear_constraint(hypothesis, self._tilt.labels.params)

    def cov_params(self, r_matrix: ArrayLike | None = None, column: Any = None) -> Any:
        """The covariance of `params`.

        Parameters
        ----------
        r_matrix : array_like, optional
            Give the covariance of ``r_matrix @ params`` instead.
        column : str, int or list, optional
            Give that of these coefficients only, by name or by position.

        Returns
        -------
        DataFrame, ndarray or float

        Examples
        --------
        >>> res.cov_params(column=[0, 1]).shape
        (2, 2)
        """
        if r_matrix is not None and column is not None:
            raise InputError("Give r_matrix or column, not both.")
        if r_matrix is not None:
            return self._coefficients.combinations(self._equations(r_matrix)[0])[1]
        covariance = self._coefficients.combinations(np.eye(self.df_model))[1]
        table = pd.DataFrame(covariance, self._names, self._names)
        if column is None:
            return table
        if np.asarray(column).dtype.kind in "iu":
            return table.iloc[column, column]
        if not np.isin(column, self._tilt.labels.params).all():
            raise InputError(f"column must be positions, or among {listing(self._names)}.")
        return table.loc[column, column]

    def cov_theta(self) -> pd.DataFrame:
        """The covariance of the rows of `theta`, laid end to end.

        Returns
        -------
        DataFrame

        Examples
        --------
        >>> res.cov_theta().index[:2].tolist()
        ['Chinstrap:alpha', 'Chinstrap:y']
        """
        covariance = theta.cov_theta(self._estimate, self._tilt, self._theta)
        table = self.theta
        names = [f"{short_name(label)}:{column}" for label in table.index for column in table]
        return pd.DataFrame(covariance, names, names)

    def _profile_limits(self, alpha: float) -> Array:
        hypotheses.refuse_if_robust(self._optimum, "A profile interval", "method='wald'")
        return profile_intervals(self._optimum, self._tilt.to_params, critical_value(alpha))

    @cached_property
    def _default_limits(self) -> Array | None:
        """At 95%, where Wald intervals would mislead; None where they serve."""
        if self._tilt.labels.log_linear or self.cov_type != "nonrobust" or not self.converged:
            return None
        return self._profile_limits(0.05)

    def conf_int(self, alpha: float = 0.05, *, method: str | None = None) -> pd.DataFrame:
        """Confidence intervals for `params`.

        Parameters
        ----------
        alpha : float
            0.05 gives 95% intervals.
        method : {"wald", "profile"}, optional
            "profile" inverts the chi-square likelihood ratio test. It is the default for a
            `tilts.Weight`, whose Wald intervals cover too little, unless the covariance is robust.

        Returns
        -------
        DataFrame
            Lower and upper limits, in columns 0 and 1.

        References
        ----------
        Venzon, D. J. and Moolgavkar, S. H. (1988). Applied Statistics 37, 87-94.

        Examples
        --------
        >>> res.conf_int(method="profile").shape
        (4, 2)
        """
        check_choice("method", method, (None, "wald", "profile"))
        half = critical_value(alpha, self._df) * self._tested.errors
        if method is None and self._default_limits is not None:
            if alpha == 0.05:
                return pd.DataFrame(self._default_limits, self._names, [0, 1], copy=True)
            method = "profile" if self._data.has_rows else "wald"
        if method == "profile":
            return pd.DataFrame(self._profile_limits(alpha), self._names, [0, 1])
        return pd.DataFrame({0: self.params - half, 1: self.params + half})
