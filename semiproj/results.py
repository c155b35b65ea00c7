"""`DensityRatioResults`: the face of a fit. It checks arguments, delegates, and puts labels on what comes back.

The examples use ``res``, the fit in the class's own example.
"""

from __future__ import annotations

import copy
import pickle
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats
from statsmodels.base.model import LikelihoodModelResults
from statsmodels.base.wrapper import ResultsWrapper
from statsmodels.stats.contrast import ContrastResults, MultiCompResult, WaldTestResults

from . import pictures, storage, term_tests, wald
from .analysis import Analysis
from .bases import Basis
from .density import estimation
from .density.density import Density
from .density.mise import MiseCurve
from .design import short_name
from .exceptions import InputError, check_choice, listing
from .fitting import Options
from .formula import linear_constraint
from .inference import distributions, goodness, hypotheses, resampling
from .inference.coefficients import Coefficients, critical_value
from .inference.estimates import Estimate
from .inference.outcome import HypothesisTest
from .inference.resampling import Bootstrap, Seed
from .inference.roc import Roc
from .likelihood.problem import Array
from .summary import summarise
from .tables import Summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from .model import DensityRatio

# What the summary needs of the data. It is worked out on demand, and kept when the results are saved.
FIGURES = (
    "llr",
    "null_params",
    "homogeneity",
    "lack_of_fit",
    "theta",
    "multipliers",
    "alpha_errors",
    "has_alpha",
    "separation",
)


class DensityRatioResults(LikelihoodModelResults, ResultsWrapper):
    """A fitted density ratio model.

    A sample ``l`` is addressed by its label, never by position; by a tuple with several factors; or by a dict of
    column values, which need not occur in the data. Estimates also take a list of these, or None for all samples.

    Attributes
    ----------
    params, bse, tvalues, pvalues : Series
        The coefficients B. Those that separation leaves without an estimate are NaN.
    theta : DataFrame
        The paper's theta: alpha and the slopes, for each sample but the reference.
    multipliers : Series
        The Lagrange multipliers of the paper's Eq. (3). They are the samples' shares if w has a free constant.
    masses : DataFrame
        The mass that each sample's fitted distribution puts on each row.
    samples : list
    reference : label
    sizes : Series
    llf, llnull, llr, aic, bic : float
        Of the unpenalised maximum. ``llr`` is raw; the criteria are NaN under sampling weights.
    llr_pvalue : float
        The p-value of `test_homogeneity`: Bartlett-corrected, or robust if the covariance is.
    nobs, df_model, df_resid : int
    converged, separated : bool

    Examples
    --------
    >>> from semiproj import DensityRatio, datasets
    >>> res = DensityRatio.from_formula("flipper_length_mm ~ C(species)", datasets.load_penguins()).fit()
    >>> res.samples, res.nobs, res.theta.shape
    (['Adelie', 'Chinstrap', 'Gentoo'], 342, (2, 3))
    """

    # Table packages look for a ResultsWrapper. The output is labelled already, so this is its own wrapper.
    __getattribute__, __dir__ = object.__getattribute__, object.__dir__
    model: DensityRatio

    def __init__(
        self,
        model: DensityRatio,
        coefficients: Coefficients,
        options: Options,
        outcome: dict[str, Any],
        figures: dict[str, Any],
    ) -> None:
        self._outline, self._coefficients, self._options, self._figures = model._outline, coefficients, options, figures
        self._names = pd.Index(np.array(self._outline.names, object), object, copy=False)
        self.model, self.scale, self.k_constant = model, 1.0, 0
        self.mle_retvals, self.mle_settings = outcome, {"optimizer": options.method, "maxiter": options.maxiter}
        self.converged, self.separated, self.cov_type = (
            outcome["converged"],
            bool(coefficients.flat.size),
            options.cov_type,
        )
        self.nobs, self.df_model = round(self._outline.sizes.sum()), len(self._names)
        self.df_resid, self.use_t = self.nobs - self.df_model, coefficients.df is not None
        self.df_resid_inference = coefficients.df or self.df_resid

    @classmethod
    def _of(cls, model: DensityRatio, analysis: Analysis) -> Self:
        solution = analysis.fit.solution
        outcome = {"converged": solution.converged, "iterations": solution.iterations}
        results = cls(model, analysis.coefficients(), analysis.options, outcome, {})
        results._analysis = analysis
        return results

    @property
    def _results(self) -> Self:
        return self

    @cached_property
    def _analysis(self) -> Analysis:
        return Analysis(self.model._spec, self._options)

    def _figure(self, name: str) -> Any:
        return self._figures[name] if name in self._figures else getattr(self._analysis, name)

    def __repr__(self) -> str:
        return repr(self.model).replace("<DensityRatio", "<DensityRatioResults", 1)

    # Parameters

    @cached_property
    def params(self) -> pd.Series:
        return pd.Series(self._coefficients.values, self._names, copy=False)

    @cached_property
    def bse(self) -> pd.Series:
        return pd.Series(self._coefficients.errors, self._names, copy=False)

    @property
    def tvalues(self) -> pd.Series:
        return self.params / self.bse

    @property
    def pvalues(self) -> pd.Series:
        law = stats.t(self.df_resid_inference) if self.use_t else stats.norm
        return pd.Series(2 * law.sf(self.tvalues.abs()), self._names)

    @property
    def normalized_cov_params(self) -> pd.DataFrame:
        return self.cov_params()

    @property
    def samples(self) -> list[Any]:
        return list(self._outline.design.labels)

    @property
    def reference(self) -> Any:
        return self._outline.design.labels[self._outline.design.reference]

    @property
    def sizes(self) -> pd.Series:
        return pd.Series(self._outline.sizes.round().astype(int), self._outline.design.index, name="size")

    @property
    def theta(self) -> pd.DataFrame:
        design, columns = self._outline.design, ["alpha"] * self._figure("has_alpha") + self._outline.terms
        return pd.DataFrame(self._figure("theta"), design.index[design.others], columns, copy=True)

    @property
    def multipliers(self) -> pd.Series:
        return pd.Series(self._figure("multipliers"), self.theta.index, name="lambda", copy=True)

    @property
    def masses(self) -> pd.DataFrame:
        return self._analysis.masses()

    @property
    def llr(self) -> float:
        return self._figure("llr")

    @property
    def llnull(self) -> float:
        return float(-self.nobs * np.log(self.nobs))

    @property
    def llf(self) -> float:
        return self.llnull + self.llr / 2

    @property
    def llr_pvalue(self) -> float:
        return self._figure("homogeneity").pvalue

    @property
    def aic(self) -> float:
        return np.nan if "sampling" in self._outline.weighting else 2 * (self.df_model - self.llf)

    @property
    def bic(self) -> float:
        return float(self.aic + self.df_model * (np.log(self.nobs) - 2))

    def cov_params(self, r_matrix: ArrayLike | None = None, column: Any = None) -> Any:
        """The covariance of `params`, of ``r_matrix @ params``, or of some columns, by name or position.

        Examples
        --------
        >>> res.cov_params(column=[0, 1]).shape
        (2, 2)
        """
        if r_matrix is not None and column is not None:
            raise InputError("Give r_matrix or column, not both.")
        if r_matrix is not None:
            return self._coefficients.combinations(self._equations(r_matrix)[0])[1]
        table = pd.DataFrame(self._coefficients.combinations(np.eye(self.df_model))[1], self._names, self._names)
        if column is None:
            return table
        if np.asarray(column).dtype.kind in "iu":
            return table.iloc[column, column]
        if not np.isin(column, self._outline.names).all():
            raise InputError(f"column must be positions, or among {listing(self._names)}.")
        return table.loc[column, column]

    def cov_theta(self) -> pd.DataFrame:
        """The covariance of the rows of `theta`, laid end to end.

        Examples
        --------
        >>> res.cov_theta().index[:2].tolist()
        ['Chinstrap:alpha', 'Chinstrap:y']
        """
        theta = self.theta
        names = [f"{short_name(label)}:{column}" for label in theta.index for column in theta.columns]
        return pd.DataFrame(self._analysis.cov_theta(), names, names)

    def conf_int(self, alpha: float = 0.05, *, method: str = "wald") -> pd.DataFrame:
        """Intervals for `params`: ``"wald"``, or ``"profile"``, which inverts the chi-square likelihood ratio test.

        Examples
        --------
        >>> res.conf_int(method="profile").shape
        (4, 2)
        """
        check_choice("method", method, ("wald", "profile"))
        critical = critical_value(alpha, self._coefficients.df)
        if method == "wald":
            return pd.DataFrame({0: self.params - critical * self.bse, 1: self.params + critical * self.bse})
        fit = self._analysis.optimum
        hypotheses.refuse_if_robust(fit, "A profile interval", "method='wald'")
        rows = self._analysis.spec.to_params
        return pd.DataFrame([hypotheses.profile_interval(fit, row, critical) for row in rows], self._names, [0, 1])

    def summary(self, *, alpha: float = 0.05, title: str = "Density Ratio Model Results") -> Summary:
        """The model, its tests of homogeneity and of fit, the coefficients, and each sample's size and alpha.

        Alpha has no p-value: it is a normalising constant, and degenerate where the slopes vanish.

        Examples
        --------
        >>> "Gentoo" in str(res.summary())
        True
        """
        columns = [self.params, self.bse, self.tvalues, self.pvalues, *self.conf_int(alpha).to_numpy().T]
        settings = {name: getattr(self, name) for name in ("converged", "cov_type", "llf", "llnull", "aic")}
        settings |= {"penalty": self._options.penalty, "clusters": self._coefficients.clusters}
        return summarise(self._outline, self._figure, settings, columns, alpha, title)

    # Hypotheses

    def _equations(self, hypothesis: Any) -> tuple[Array, Array]:
        return linear_constraint(hypothesis, self._outline.names)

    def t_test(self, r_matrix: Any, *, use_t: bool | None = None) -> ContrastResults:
        """Test each row of ``R @ params = q``, given as a matrix R, a pair (R, q) or a string, as in statsmodels.

        Examples
        --------
        >>> res.t_test("C(species)[T.Gentoo]:y = C(species)[T.Chinstrap]:y").effect.shape
        (1,)
        """
        df = self.df_resid_inference if (self.use_t if use_t is None else use_t) else None
        return wald.t_test(self._coefficients, *self._equations(r_matrix), df)

    def wald_test(self, r_matrix: Any, *, use_f: bool | None = None, scalar: bool = True) -> ContrastResults:
        """Test the rows of a hypothesis jointly. The statistic is always a scalar; with clusters it is an F.

        Wald tests are timid when effects are large, and give NaN for coefficients that do not exist: see `lr_test`.

        Examples
        --------
        >>> res.wald_test(np.eye(4)).df_denom
        4
        """
        use_f = self.use_t if use_f is None else use_f
        return wald.wald_test(self._coefficients, *self._equations(r_matrix), use_f, self.df_resid)

    def f_test(self, r_matrix: Any) -> ContrastResults:
        """`wald_test`, referred to the F distribution.

        Examples
        --------
        >>> res.f_test(np.eye(4)).df_denom
        338
        """
        return self.wald_test(r_matrix, use_f=True)

    def wald_test_terms(
        self,
        skip_single: bool = False,
        extra_constraints: Sequence[tuple[str, Any]] | None = None,
        combine_terms: Sequence[str] | None = None,
        scalar: bool = True,
    ) -> WaldTestResults:
        """A Wald test that each term of the design has no effect. `anova` is usually better.

        Examples
        --------
        >>> res.wald_test_terms().table.df_constraint.to_dict()
        {'C(species)': 4}
        """
        extra, combine = extra_constraints or (), combine_terms or ()
        return wald.wald_test_terms(
            self._coefficients, self._outline, self._figure("null_params"), skip_single, extra, combine
        )

    def t_test_pairwise(
        self,
        term_name: str,
        method: str | list[str] = "hs",
        alpha: float = 0.05,
        factor_labels: Sequence[str] | None = None,
    ) -> MultiCompResult:
        """Each pair of a factor's levels, on each term of the tilt. `compare_samples` tests the terms jointly.

        Examples
        --------
        >>> res.t_test_pairwise("C(species)").result_frame.index[:2].tolist()
        ['Chinstrap-Adelie:y', 'Chinstrap-Adelie:I(y ** 2)']
        """
        methods = [method] if isinstance(method, str) else method
        return wald.t_test_pairwise(self._coefficients, self._outline, term_name, methods, alpha, factor_labels)

    def lr_test(self, hypothesis: Any, *, method: str = "bartlett") -> HypothesisTest:
        """The likelihood ratio test of a hypothesis as `wald_test` takes it; ``method="chi2"`` leaves it uncorrected.

        Examples
        --------
        >>> res.lr_test("C(species)[T.Chinstrap]:I(y**2) = 0, C(species)[T.Gentoo]:I(y**2) = 0").df
        2
        """
        return hypotheses.lr_test(
            self._analysis.plain, term_tests.restriction(self._analysis, hypothesis), None, method
        )

    def score_test(self, hypothesis: Any) -> HypothesisTest:
        """The score test of a hypothesis as `wald_test` takes it. It is robust if the covariance is.

        Examples
        --------
        >>> round(res.score_test(np.eye(4)).statistic)
        289
        """
        return hypotheses.score_test(self._analysis.plain, term_tests.restriction(self._analysis, hypothesis))

    def compare_lr_test(self, restricted: DensityRatioResults) -> HypothesisTest:
        """The likelihood ratio test against a fit of the same rows with a smaller design or tilt.

        Examples
        --------
        >>> linear = DensityRatio.from_formula(res.model.formula, datasets.load_penguins(), tilt="linear")
        >>> statistic, pvalue, df = res.compare_lr_test(linear.fit())
        >>> round(statistic, 2), df
        (0.26, 2)
        """
        if not isinstance(restricted, DensityRatioResults):
            raise InputError("compare_lr_test takes the results of another DensityRatio: call fit() on it first.")
        return term_tests.compare_nested(self._analysis, restricted._analysis)

    def anova(self, typ: int = 1) -> pd.DataFrame:
        """A Bartlett-corrected likelihood ratio test of each term, or a robust score test if the covariance is robust.

        With ``typ=1`` terms are added in turn, as in R. With ``typ=2`` each comes after all that do not contain it.

        Examples
        --------
        >>> res.anova().df.to_dict()
        {'C(species)': 4}
        """
        return term_tests.anova(self._analysis, typ)

    def test_homogeneity(
        self, method: str = "bartlett", *, n_resamples: int = 999, rng: Seed = None, n_jobs: int | None = None
    ) -> HypothesisTest:
        """Test that all samples have one distribution.

        Parameters
        ----------
        method : {"bartlett", "chi2", "permutation"}
            The reference for the dual likelihood ratio. With a robust covariance, the first two give way to the
            robust score test.
        n_resamples, rng, n_jobs
            For permutations: how many, a seed or generator, and joblib's workers, which do not affect the result.

        Examples
        --------
        >>> res.test_homogeneity("permutation", n_resamples=199, rng=0).pvalue
        0.005
        """
        check_choice("method", method, ("bartlett", "chi2", "permutation"))
        if method == "permutation":
            return resampling.permutation_test(self._analysis.plain, n_resamples, rng, n_jobs)
        return (
            self._figure("homogeneity") if method == "bartlett" else hypotheses.homogeneity(self._analysis.plain, False)
        )

    def compare_samples(self, adjust: str = "holm") -> pd.DataFrame:
        """Test each pair of samples for homogeneity. `adjust` is a method of statsmodels' ``multipletests``.

        Examples
        --------
        >>> res.compare_samples().index[0]
        ('Adelie', 'Chinstrap')
        """
        return term_tests.compare_samples(self._analysis, adjust)

    def test_fit(
        self,
        method: str = "score",
        *,
        response: str | None = None,
        n_resamples: int = 999,
        rng: Seed = None,
        n_jobs: int | None = None,
    ) -> HypothesisTest:
        """Test that the tilt is right.

        Parameters
        ----------
        method : {"score", "ks", "l2"}
            A score test for three more terms; or a bootstrap test of the distance between fitted and own-sample
            CDFs (Qin & Zhang) or kernel densities (Cheng & Chu).
        response : str, optional
            Whose distance to measure, if there are several.
        n_resamples, rng, n_jobs
            As in `test_homogeneity`.

        Examples
        --------
        >>> res.test_fit().pvalue > 0.05
        True
        """
        check_choice("method", method, ("score", "ks", "l2"))
        if method == "score":
            return self._figure("lack_of_fit")
        column = self._analysis.spec.response(response)
        return goodness.distance_test(self._analysis.plain, method, column, n_resamples, rng, n_jobs)

    def delta_method(self, function: Callable[[pd.Series], Any]) -> Estimate:
        """A smooth function of `params`. The result's ``wald_test`` tests a nonlinear hypothesis.

        Examples
        --------
        >>> res.delta_method(lambda b: np.exp(b.iloc[1])).conf_int().shape
        (2,)
        """
        analysis = self._analysis
        return analysis.delta_method(function, analysis.coefficients())

    def bootstrap(
        self, statistic: Callable[[Self], Any], *, n_resamples: int = 999, rng: Seed = None, n_jobs: int | None = None
    ) -> Bootstrap:
        """Refit on resamples, and apply ``statistic(results)``, which gives numbers or an `Estimate`.

        Rows are drawn within samples, or whole clusters if there are any. With covariates they are drawn freely.

        Examples
        --------
        >>> res.bootstrap(lambda r: r.mean("Gentoo"), n_resamples=99, rng=0).se.round(1).tolist()
        [0.6]
        """
        analyse = partial(_resampled_statistic, statistic, type(self.model), self._analysis)
        return resampling.bootstrap(self._analysis.fit, _as_series(statistic(self)), analyse, n_resamples, rng, n_jobs)

    # Distributions

    def mean(self, l: Any = None, *, response: str | None = None) -> Estimate:
        """The mean of a fitted distribution.

        Examples
        --------
        >>> res.mean().value.round(1).tolist()
        [190.0, 195.8, 217.2]
        """
        return self._analysis.estimate(l, partial(self._analysis.mean, response))

    def cdf(self, l: Any, y: ArrayLike, *, response: str | None = None) -> Estimate:
        """The fitted probability of a value at or below y.

        Examples
        --------
        >>> round(res.cdf("Adelie", 190).value, 2)
        0.55
        """
        return self._analysis.estimate(
            l, partial(distributions.cdf, response=self._analysis.spec.response(response), y=y)
        )

    def quantile(self, l: Any, q: ArrayLike, *, response: str | None = None) -> Estimate:
        """The least observed value at which the fitted CDF reaches q.

        Examples
        --------
        >>> res.quantile("Gentoo", [0.25, 0.5]).value.tolist()
        [212.0, 216.0]
        """
        column = self._analysis.spec.response(response)
        return self._analysis.estimate(l, partial(distributions.quantile, response=column, q=q))

    def expect(self, l: Any, f: Callable[[Array], ArrayLike]) -> Estimate:
        """The mean of f(y), for a vectorised f that gives one column or several.

        Examples
        --------
        >>> round(res.expect("Adelie", lambda y: y > 200).value, 2)
        0.05
        """
        return self._analysis.estimate(l, partial(distributions.expectation, function=f))

    def ratio(self, l: Any, y: ArrayLike, *, to: Any = None) -> Estimate:
        """The density ratio at y, to the reference or to the sample `to`.

        Examples
        --------
        >>> res.ratio("Chinstrap", [185, 205]).value.round(1).tolist()
        [0.4, 5.3]
        """
        return self._analysis.estimate(l, partial(self._analysis.ratio, y, to))

    def roc(self, case: Any, control: Any, *, direction: str = "higher", response: str | None = None) -> Roc:
        """The ROC curve, where cases are the ``"higher"`` or the ``"lower"``.

        With several responses and none named, the marker is their best combination: the log density ratio.

        Examples
        --------
        >>> round(res.roc("Adelie", "Chinstrap", direction="lower").auc.value, 2)
        0.73
        """
        return self._analysis.roc(case, control, direction, response)

    def predict(self, exog: Any = None) -> pd.Series | pd.DataFrame:
        """The conditional mean for each row of new data, or of the data. `mean` gives standard errors.

        Examples
        --------
        >>> res.predict({"species": ["Gentoo", "Adelie"]}).round(1).tolist()
        [217.2, 190.0]
        """
        return self._analysis.spec.predict(self._analysis.fit, exog)

    def density(
        self,
        l: Any,
        basis: str | Basis = "auto",
        k: int | str = "auto",
        *,
        method: str = "projection",
        support: Any = None,
        nonnegative: bool = True,
        pooling: str = "auto",
        bandwidth: str | float | None = None,
        response: str | None = None,
    ) -> Density:
        """Estimate one sample's density from all the data.

        Parameters
        ----------
        l : label, tuple or dict
        basis : str or Basis
            "cosine", "fourier", "legendre", "hermite", "laguerre", "haar", or an object from `semiproj.bases`.
            With both this and `k` left at "auto", bases and truncations are averaged by their estimated risk.
        k : int or {"auto", "unbiased", "bosq", "threshold"}
            A number of terms, the first included, gives exactly the paper's Eq. (4)/(5). The rules are the MISE
            curve's choice, the least unbiased risk, Bosq's last coefficient above a threshold, and keeping only the
            coefficients above their noise, which suits Haar.
        method : {"projection", "log-series", "kernel"}
        support : tuple, set or "discrete", optional
            ``(low, high)`` for a continuous density; a discrete law's points; or "discrete" to infer them.
            By default the kind of law and its bounds are judged from the data.
        nonnegative : bool
            If False, the series is returned as it stands.
        pooling : {"auto", "full", "none", "adaptive"}
            All the data, as in the paper; this sample alone; or as far as the data bear out the tilt.
            "auto" is "full" when k is a number, and otherwise "adaptive".
        bandwidth : {"plug-in", "cv"} or float, optional
            For the kernel method.
        response : str, optional
            Whose marginal density, if there are several.

        Returns
        -------
        Density

        Examples
        --------
        >>> round(float(res.density("Gentoo").cdf(216)), 1)
        0.5
        """
        subject = self._analysis.subject(l, response, support)
        return estimation.density(subject, basis, k, method, nonnegative, pooling, bandwidth)

    def mise(
        self,
        l: Any,
        basis: str | Basis = "auto",
        k_max: int | None = None,
        *,
        support: Any = None,
        response: str | None = None,
    ) -> MiseCurve:
        """The estimated error of the projection estimate for each truncation up to `k_max`; arguments as in `density`.

        Examples
        --------
        >>> res.mise("Gentoo", "cosine", 20).table.shape
        (20, 5)
        """
        return estimation.mise(self._analysis.subject(l, response, support), basis, k_max)

    def plot_densities(
        self,
        samples: Any = None,
        *,
        ax: Axes | None = None,
        band: str | None = None,
        response: str | None = None,
        **options: Any,
    ) -> Axes:
        """Draw the densities of up to 28 `samples`, over their histograms if there are five or fewer.

        `options` go to `density`, and `band` to its plot.

        Examples
        --------
        >>> res.plot_densities().get_xlabel()
        'flipper_length_mm'
        """
        return pictures.densities(
            self._analysis, ax, samples, band, response, partial(self.density, response=response, **options)
        )

    def plot_diagnostics(
        self,
        kind: str | None = None,
        *,
        samples: Any = None,
        ax: Axes | None = None,
        response: str | None = None,
        alpha: float = 0.05,
    ) -> Axes:
        """Draw fitted against own-sample CDFs (``"cdf"``) or quantiles (``"quantile"``), or the log ``"ratio"``.

        With neither `kind` nor `ax`, all three are drawn side by side and the first Axes is returned. `samples` lists
        up to 28 labels. If there are more and none are named, as with a covariate, the rows are put in four groups by
        their fitted means.

        Examples
        --------
        >>> len(res.plot_diagnostics().figure.axes)
        3
        """
        if kind is None and ax is None:
            return pictures.diagnostics(self._analysis, samples, response, alpha)[0]
        return pictures.diagnostic(self._analysis, ax, kind or "cdf", samples, response, alpha)

    # Saving

    def _state(self, with_data: bool) -> dict[str, Any]:
        figures = {name: self._figure(name) for name in FIGURES}
        with_data &= "_spec" in vars(self.model) or self.model._rebuild is not None
        return {
            "format": storage.FORMAT,
            "outline": asdict(self._outline),
            "coefficients": asdict(self._coefficients),
            "options": asdict(self._options if with_data else replace(self._options, cluster=None)),
            "outcome": self.mle_retvals,
            "figures": figures | {name: asdict(figures[name]) for name in ("homogeneity", "lack_of_fit")},
            "data": storage.pack_data(self.model._spec) if with_data else None,
        }

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return restore, (self._state(True),)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = object.__new__(type(self))  # the analysis is never changed, and may hold code that cannot be copied
        twin.__dict__.update(self.__dict__, model=copy.copy(self.model), mle_retvals=dict(self.mle_retvals))
        for name in ("params", "bse"):
            twin.__dict__.pop(name, None)
        return twin

    def __copy__(self) -> Self:
        return self.__deepcopy__({})

    def remove_data(self) -> None:
        """Drop the observations. The summary, `theta` and the Wald tests still work; the samples' labels remain.

        Examples
        --------
        >>> import copy
        >>> light = copy.deepcopy(res)
        >>> light.remove_data()
        >>> str(light.summary()) == str(res.summary())
        True
        """
        self.__dict__ = restore(self._state(False)).__dict__

    def save(self, fname: str | PathLike[str] | IO[bytes], remove_data: bool = False) -> None:
        """Write a pickle of plain data that later releases can load. With `remove_data`, the file leaves out the data.

        Examples
        --------
        >>> import io, semiproj
        >>> file = io.BytesIO()
        >>> res.save(file)
        >>> semiproj.load(io.BytesIO(file.getvalue())).params.equals(res.params)
        True
        """
        content = pickle.dumps(
            restore(self._state(False)) if remove_data else self, protocol=5
        )  # before the file is touched
        Path(fname).write_bytes(content) if isinstance(fname, str | PathLike) else fname.write(content)

    @classmethod
    def load(cls, fname: str | PathLike[str] | IO[bytes]) -> DensityRatioResults:
        """Read what `save` wrote. Like any pickle, a file can run code: load only those that you trust.

        Examples
        --------
        >>> import io, pickle
        >>> DensityRatioResults.load(io.BytesIO(pickle.dumps(res))).nobs
        342
        """
        results = pickle.loads(Path(fname).read_bytes() if isinstance(fname, str | PathLike) else fname.read())
        if not isinstance(results, DensityRatioResults):
            raise InputError(f"The file holds a {type(results).__name__}, not the results of a DensityRatio.")
        return results


def _as_series(value: Any) -> pd.Series:
    if isinstance(value, Estimate):
        return pd.Series(np.ravel(value.value), value.labels)
    if isinstance(value, list | tuple) and any(isinstance(item, Estimate) for item in value):
        return pd.concat(map(_as_series, value))
    return pd.Series(value if isinstance(value, pd.Series | dict) else np.ravel(value)).map(float)


def _resampled_statistic(
    statistic: Callable[[Any], Any], model: type[DensityRatio], analysis: Analysis, rows: Array, units: Array
) -> tuple[Array, bool]:
    refit = analysis.resampled(rows, units)
    results = DensityRatioResults._of(model._of(refit.spec), refit)
    if not results.converged:
        raise InputError("The refit did not converge.")
    return _as_series(statistic(results)).to_numpy(), results.separated


def restore(state: dict[str, Any]) -> DensityRatioResults:
    """Every saved file calls this function by name, so it must stay where it is."""
    from .model import DensityRatio

    state = storage.migrated(state)
    outline, figures = storage.unpack_outline(state["outline"]), dict(state["figures"])
    figures |= {name: HypothesisTest(**figures[name]) for name in ("homogeneity", "lack_of_fit")}
    model = DensityRatio._deferred(outline, state["data"] and partial(storage.unpack_data, state["data"], outline))
    coefficients, options = Coefficients(**state["coefficients"]), Options(**state["options"])
    return DensityRatioResults(model, coefficients, options, state["outcome"], figures)
