"""The results' tests."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.stats.contrast import ContrastResults, MultiCompResult, WaldTestResults

from ..blocks import Array
from ..exceptions import InputError, check_choice, listing
from ..inference.parameters import anova, goodness, hypotheses, resampling, wald
from ..inference.parameters.coefficients import independent_equations
from ..inference.parameters.hypothesis_test import HypothesisTest
from ..inference.parameters.resampling import Seed
from ..likelihood.optimize.solver import Restriction
from .base import FitResults
from .naming import NamingMethods


class TestMethods(NamingMethods):
    __test__ = False  # for pytest

    @cached_property
    def _null_params(self) -> Array | None:
        null = self._fit.likelihood.null_slopes
        return None if null is None else self._tilt.to_params @ null

    @cached_property
    def _lack_of_fit(self) -> HypothesisTest:
        return goodness.score_test_of_fit(self._fit)

    def _restriction(self, hypothesis: Any) -> Restriction:
        matrix, right = independent_equations(*self._equations(hypothesis))
        return Restriction.linear(matrix @ self._tilt.to_params, right)

    def _df_if(self, wanted: bool | None) -> float | None:
        return self.df_resid_inference if (self.use_t if wanted is None else wanted) else None

    def t_test(self, r_matrix: Any, *, use_t: bool | None = None) -> ContrastResults:
        """Test each row of ``R @ params = q`` on its own.

        Parameters
        ----------
        r_matrix : array_like, tuple or str
            A matrix R, a pair (R, q), or equations in the names of `params`.
        use_t : bool, optional
            Refer to Student's t and not the normal. By default, if there are clusters.

        Returns
        -------
        ContrastResults

        Examples
        --------
        >>> res.t_test("C(species)[T.Gentoo]:y = C(species)[T.Chinstrap]:y").effect.shape
        (1,)
        """
        return wald.t_test(self._tested, *self._equations(r_matrix), self._df_if(use_t))

    def wald_test(
        self, r_matrix: Any, *, use_f: bool | None = None, scalar: bool = True
    ) -> ContrastResults:
        """Test the rows of ``R @ params = q`` jointly.

        Parameters
        ----------
        r_matrix : array_like, tuple or str
            As in `t_test`.
        use_f : bool, optional
            Refer to F and not chi-square. By default, if there are clusters.
        scalar : bool
            If False, the statistic is a 1 x 1 array.

        Returns
        -------
        ContrastResults

        Notes
        -----
        Wald tests are timid when effects are large, and give NaN for coefficients that do not
        exist. `lr_test` has neither fault.

        Examples
        --------
        >>> res.wald_test(np.eye(4)).df_denom
        4
        """
        equations = self._equations(r_matrix)
        return wald.wald_test(self._tested, *equations, self._df_if(use_f), scalar)

    def f_test(self, r_matrix: Any) -> ContrastResults:
        """`wald_test`, referred to the F distribution.

        Parameters
        ----------
        r_matrix : array_like, tuple or str
            As in `t_test`.

        Returns
        -------
        ContrastResults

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

        Parameters
        ----------
        skip_single : bool
            Leave out terms with a single coefficient.
        extra_constraints : list of (str, hypothesis), optional
            More tests, with their names.
        combine_terms : list of str, optional
            For each string, test together all terms whose names contain it.
        scalar : bool
            As in `wald_test`.

        Returns
        -------
        WaldTestResults

        Examples
        --------
        >>> res.wald_test_terms().table.df_constraint.to_dict()
        {'C(species)': 4}
        """
        if self._null_params is None:
            raise InputError(hypotheses.NO_NULL)
        return wald.wald_test_terms(
            self._tested,
            self._tilt.labels,
            self._null_params,
            self._df_if(None),
            skip_single,
            extra_constraints or (),
            combine_terms or (),
            scalar,
        )

    def t_test_pairwise(
        self,
        term_name: str,
        method: str | list[str] = "hs",
        alpha: float = 0.05,
        factor_labels: Sequence[str] | None = None,
    ) -> MultiCompResult:
        """Each pair of a factor's levels, on each term of the tilt.

        Parameters
        ----------
        term_name : str
            The factor's term, as the formula has it.
        method : str or list of str
            Methods of statsmodels' ``multipletests``.
        alpha : float
        factor_labels : sequence of str, optional
            Names for the levels.

        Returns
        -------
        MultiCompResult

        See Also
        --------
        compare_samples : Tests the tilt's terms jointly.

        Examples
        --------
        >>> res.t_test_pairwise("C(species)").result_frame.index[:2].tolist()
        ['Chinstrap-Adelie:y', 'Chinstrap-Adelie:I(y ** 2)']
        """
        methods = [method] if isinstance(method, str) else method
        model = self._tested, self._tilt.labels, self._data.design, self._df_if(None)
        return wald.t_test_pairwise(*model, term_name, methods, alpha, factor_labels)

    def lr_test(self, hypothesis: Any, *, method: str = "bartlett") -> HypothesisTest:
        """The likelihood ratio test of a linear hypothesis.

        Parameters
        ----------
        hypothesis : array_like, tuple or str
            As in `t_test`.
        method : {"bartlett", "chi2"}
            Whether to correct the statistic before it is referred to chi-square.

        Returns
        -------
        HypothesisTest

        Examples
        --------
        >>> res.lr_test("C(species)[T.Chinstrap]:I(y**2) = 0, C(species)[T.Gentoo]:I(y**2) = 0").df
        2
        """
        return hypotheses.lr_test(self._fit, self._restriction(hypothesis), method)

    def score_test(self, hypothesis: Any) -> HypothesisTest:
        """The score test of a linear hypothesis. It is robust if the covariance is.

        Parameters
        ----------
        hypothesis : array_like, tuple or str
            As in `t_test`.

        Returns
        -------
        HypothesisTest

        Examples
        --------
        >>> round(res.score_test(np.eye(4)).statistic)
        289
        """
        return hypotheses.score_test(self._fit, self._restriction(hypothesis))

    def compare_lr_test(self, restricted: FitResults) -> HypothesisTest:
        """The likelihood ratio test against a smaller model.

        Parameters
        ----------
        restricted : DensityRatioResults
            A fit of the same rows, with a smaller design or tilt.

        Returns
        -------
        HypothesisTest

        Examples
        --------
        >>> penguins = datasets.load_penguins()
        >>> linear = DensityRatio.from_formula(res.model.formula, penguins, tilt="linear").fit()
        >>> statistic, pvalue, df = res.compare_lr_test(linear)
        >>> round(statistic, 2), df
        (0.26, 2)
        """
        if not isinstance(restricted, FitResults):
            raise InputError(
                "compare_lr_test takes the results of another DensityRatio: call fit() on it first."
            )
        fits = self._fit, restricted._fit
        for name in ("y", "freq", "weight", "bounds"):
            if not np.array_equal(getattr(self._data, name), getattr(restricted._data, name)):
                raise InputError(
                    "The models were fitted to different rows, responses or weights. Refit them on "
                    "the same data."
                )
        return anova.compare_nested(*fits)

    def anova(self, typ: int = 2) -> pd.DataFrame:
        """Test each term of the formula.

        Parameters
        ----------
        typ : {2, 1}
            With 2, each term comes after all that do not contain it. With 1, terms are added in
            the order typed, and interactions after main effects, as in R.

        Returns
        -------
        DataFrame
            Likelihood ratio tests, or robust score tests if the covariance is robust. The name of
            its columns gives the type. ``correction`` divides the statistic. It is Bartlett's
            factor; or, by default in a design that is not saturated, whatever more brings the
            statistic down to the robust score test's.

        Examples
        --------
        >>> res.anova().df.to_dict()
        {'C(species)': 4}
        """
        return anova.anova(self._fit, self._tilt, typ)

    def test_homogeneity(
        self,
        method: str = "bartlett",
        *,
        n_resamples: int = 999,
        rng: Seed = None,
        n_jobs: int | None = None,
    ) -> HypothesisTest:
        """Test that all samples have one distribution.

        Parameters
        ----------
        method : {"bartlett", "chi2", "permutation"}
            The reference for the dual likelihood ratio. With a robust covariance, the first two
            give way to the robust score test.
        n_resamples : int
            The number of permutations.
        rng : int or Generator, optional
        n_jobs : int, optional
            joblib's workers, which do not affect the result.

        Returns
        -------
        HypothesisTest

        References
        ----------
        Keziou, A. and Leoni-Aubin, S. (2005). C. R. Acad. Sci. Paris, Ser. I 340, 905-910.

        Examples
        --------
        >>> res.test_homogeneity("permutation", n_resamples=199, rng=0).pvalue
        0.005
        """
        check_choice("method", method, ("bartlett", "chi2", "permutation"))
        if method == "permutation":
            return resampling.permutation_test(self._fit, n_resamples, rng, n_jobs)
        if method == "chi2":
            return hypotheses.homogeneity(self._fit, corrected=False)
        return self._homogeneity

    def compare_samples(self, adjust: str = "holm", *, variable: Any = None) -> pd.DataFrame:
        """Test each pair of samples, or of a factor's levels, for homogeneity.

        Parameters
        ----------
        adjust : str
            A method of statsmodels' ``multipletests``.
        variable : str, optional
            Compare this factor's levels, at all values of the other variables. That is the default
            for a single factor beside a continuous covariate.

        Returns
        -------
        DataFrame
            One test for each pair, with ``pvalue_adjusted``.

        Examples
        --------
        >>> res.compare_samples().index[0]
        ('Adelie', 'Chinstrap')
        """
        factors = list(self._data.design.levels)
        if variable is None and self._fit.problem.grouped and not self._data.design.sites:
            return anova.compare_samples(self._fit, self._tilt, adjust)
        if variable is None and len(factors) != 1:
            raise InputError(
                "With a covariate or random sites the samples cannot be paired. Pass variable= one "
                f"of the factors ({listing(factors) or 'there are none'}), or use anova()."
            )
        variable = factors[0] if variable is None else variable
        rows = {level: self._standardised({variable: level}) for level in self._levels(variable)}
        return anova.compare_rows(self._fit, self._tilt, rows, adjust)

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
            A score test for three more terms; or a bootstrap test of the distance between fitted
            and own-sample CDFs, or kernel densities.
        response : str, optional
            Whose distance to measure, if there are several.
        n_resamples, rng, n_jobs
            As in `test_homogeneity`.

        Returns
        -------
        HypothesisTest

        References
        ----------
        Cheng, K. F. and Chu, C. K. (2004). Bernoulli 10, 583-604.

        Examples
        --------
        >>> res.test_fit().pvalue > 0.05
        True
        """
        check_choice("method", method, ("score", "ks", "l2"))
        if method == "score":
            return self._lack_of_fit
        column = self._data.response(response)
        return goodness.distance_test(self._fit, method, column, n_resamples, rng, n_jobs)
