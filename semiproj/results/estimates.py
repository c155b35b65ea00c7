"""The results' estimates of distributions."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import MOST_LOG
from ..blocks import Array, progress
from ..data.design import short_name
from ..exceptions import InputError, check_choice, check_function
from ..inference.distributions.adaptive import Poolings
from ..inference.distributions.distribution import FittedDistribution
from ..inference.distributions.mixture import Mixture
from ..inference.distributions.pooling import full_pooling
from ..inference.estimates import functionals, markers
from ..inference.estimates.estimate import Estimate, join, log_limits
from ..inference.estimates.roc import Pair, Roc
from ..inference.parameters import theta
from .naming import NamingMethods

MAX_LISTED = 1000  # samples in one table of estimates
Functional = Callable[[FittedDistribution, str], Estimate]
LEAST_ROWS_EACH = 5  # for each coefficient. A separated marker from fewer only fits its own rows
MARKER_DIGITS = 10  # values of a fitted marker that agree to so many are tied


def _value_of(functional: Functional, distribution: FittedDistribution) -> Array:
    return functional(distribution, "")._values


def _own_values(
    poolings: Poolings, mixture: Mixture, size: int, values: Callable[[FittedDistribution], Array]
) -> Array:
    """The same figures from a sample's own rows, where it has them."""
    try:
        if poolings.shows_own(mixture):
            return values(poolings.distribution("none", mixture))
    except InputError:  # its own follow-up is too short
        pass
    return np.full(size, np.nan)


def _smooth_pair(poolings: Poolings, pooling: str, pair: tuple[Mixture, Mixture]) -> Pair:
    fitted = partial(poolings.distribution, pooling)
    if pooling == "none":  # rows alone have no smooth ratio
        fitted = partial(poolings.smooth(pooling).distribution)
    return fitted(pair[0]), fitted(pair[1])


def _own_pair(poolings: Poolings, pair: tuple[Mixture, Mixture]) -> Pair | None:
    if not all(map(poolings.shows_own, pair)):
        return None
    return poolings.distribution("none", pair[0]), poolings.distribution("none", pair[1])


class EstimateMethods(NamingMethods):
    def _for_each(self, l: Any, estimate: Callable[[Any], Estimate], **points: Any) -> Estimate:
        """`points` names where each distribution is read, for the table of a frame's estimates."""
        labels = self._data.listed(l)
        if labels is None:
            return estimate(l)
        if not 0 < len(labels) <= MAX_LISTED:
            raise InputError(
                f"Name from 1 to {MAX_LISTED:,} samples, not {len(labels):,}. A dict averages over "
                "the columns that it leaves out, and predict() takes many rows."
            )
        joined = join([estimate(label) for label in progress(labels, "sample")])
        if not hasattr(l, "columns"):
            return joined
        about = self._data.variables_in(l)
        about = about.iloc[np.repeat(np.arange(len(about)), len(joined) // len(about))]
        for name, values in points.items():
            about[name + "_" * (name in about)] = np.tile(np.ravel(values), len(labels))
        return replace(joined, _about=about)

    def _functional(
        self,
        l: Any,
        pooling: str,
        functional: Functional,
        values: Callable[[FittedDistribution], Array] | None = None,
        **points: Any,
    ) -> Estimate:
        """`values` gives the functional's value alone, if that is cheaper."""
        source = self._poolings[pooling]
        values = values or partial(_value_of, functional)

        def estimate(label: Any) -> Estimate:
            mixture = self._mixture(label, pooling)
            if hasattr(l, "columns") and len(mixture) == 1 and pooling == "adaptive":
                mixture = replace(mixture, own=None)  # a frame's rows are predictions
            found = functional(
                self._poolings.distribution(pooling, mixture), self._label(label, mixture)
            )
            own = partial(_own_values, self._poolings, mixture, len(found), values)
            return replace(
                found, pooling=str(source), _own=own, _apart=[mixture.apart] * len(found)
            )

        return self._for_each(l, estimate, **points)

    def mean(
        self,
        l: Any = None,
        *,
        response: str | None = None,
        upto: float | None = None,
        pooling: str = "adaptive",
    ) -> Estimate:
        """The mean of a fitted distribution.

        Parameters
        ----------
        l : label, tuple, dict, `over`, list or DataFrame, optional
            By default, all samples. A frame gives an estimate for each of its rows.
        response : str, optional
            One of several responses; by default all.
        upto : float, optional
            Give the restricted mean, that of min(y, upto), as censored times need.
        pooling : {"adaptive", "full", "none"}
            "full" trusts the tilt, as the paper does, and "none" uses each sample alone.
            "adaptive" takes the penalised model's figure, and corrects it by the residuals of the
            rows that it stands for. A frame's rows are predictions, and stay the model's.

        Returns
        -------
        Estimate

        Examples
        --------
        >>> res.mean().value.round(1).tolist()
        [190.0, 195.8, 217.2]
        """
        names = self._data.responses
        chosen = range(len(names)) if response is None else [self._data.response(response)]
        # The keys are appended to the labels, which name the response only if there are several.
        responses = {"": 0}
        if len(names) > 1:
            responses = {f", {names[j]}": j for j in chosen}
        upto = None if upto is None else functionals.point(upto, "upto")
        mean = partial(functionals.mean, responses=responses, upto=upto)
        return self._functional(l, pooling, mean)

    def cdf(
        self,
        l: Any = None,
        y: ArrayLike | None = None,
        *,
        response: str | None = None,
        pooling: str = "adaptive",
    ) -> Estimate:
        """The fitted probability of a value at or below y.

        Parameters
        ----------
        l
            As in `mean`. With one sample it may be left out.
        y : array_like
            Numbers, or the labels of an ordered categorical response.
        response : str, optional
            Needed if there are several.
        pooling : {"adaptive", "full", "none"}
            As in `mean`.

        Returns
        -------
        Estimate
            NaN beyond a censoring limit. Inside a censoring interval it is interpolated, and its
            limits allow for any distribution there.

        Examples
        --------
        >>> round(res.cdf("Adelie", 190).value, 1)
        0.6
        """
        column = self._data.response(response)
        l, y = self._or_alone(l, y, "y")
        cdf = partial(functionals.cdf, response=column, y=y, categories=self._categories(column))
        return self._functional(l, pooling, cdf, y=y)

    def survival(
        self,
        l: Any = None,
        t: ArrayLike | None = None,
        *,
        response: str | None = None,
        pooling: str = "adaptive",
    ) -> Estimate:
        """The fitted probability of a value above t: one minus `cdf`.

        Parameters
        ----------
        l, response, pooling
            As in `cdf`.
        t : array_like

        Returns
        -------
        Estimate

        Examples
        --------
        >>> round(res.survival("Adelie", 190).value, 1)
        0.4
        """
        cdf = self.cdf(l, t, response=response, pooling=pooling)
        return replace(
            1 - cdf, labels=[label.replace("cdf", "survival", 1) for label in cdf.labels]
        )

    def quantile(
        self,
        l: Any = None,
        q: ArrayLike | None = None,
        *,
        response: str | None = None,
        ties: str = "step",
        pooling: str = "adaptive",
    ) -> Estimate:
        """The least observed value at which the fitted CDF reaches q.

        Parameters
        ----------
        l
            As in `mean`. With one sample it may be left out.
        q : array_like
            Strictly between 0 and 1.
        response : str, optional
            Needed if there are several.
        ties : {"step", "spread"}
            "spread" shares each tied value's mass evenly over its rounding cell, as for grouped
            data. Tests of quantiles always do.
        pooling : {"adaptive", "full", "none"}
            As in `mean`.

        Returns
        -------
        Estimate
            Beyond a censoring limit its value is NaN, and it prints as a bound such as "> 730".

        References
        ----------
        Woodruff, R. S. (1952). Journal of the American Statistical Association 47, 635-646.

        Examples
        --------
        >>> res.quantile("Gentoo", [0.25, 0.5]).value.tolist()
        [212.0, 216.0]
        """
        l, q = self._or_alone(l, q, "q")
        check_choice("ties", ties, ("step", "spread"))
        column = self._data.response(response)
        options: dict[str, Any] = {"response": column, "q": q, "ties": ties}
        if hasattr(l, "columns"):  # a frame's rows are predictions
            options["ties"] = self._ties(ties, column)
        quantile = partial(functionals.quantile, categories=self._categories(column), **options)
        value_alone = partial(functionals.quantile_value, **options)
        return self._functional(l, pooling, quantile, value_alone, q=q)

    def expect(
        self,
        l: Any = None,
        f: Callable[[Array], ArrayLike] | None = None,
        *,
        pooling: str = "adaptive",
    ) -> Estimate:
        """The mean of any function of the response.

        Parameters
        ----------
        l
            As in `mean`. With one sample it may be left out.
        f : callable
            Takes the array of n responses, and gives shape (n,) or (n, k).
        pooling : {"adaptive", "full", "none"}
            As in `mean`.

        Returns
        -------
        Estimate

        Examples
        --------
        >>> round(res.expect("Adelie", lambda y: y > 200).value, 2)
        0.05
        """
        l, function = self._or_alone(l, f, "f")
        check_function("f", function, "np.log")
        return self._functional(l, pooling, partial(functionals.expectation, function=function))

    def var(
        self, l: Any = None, *, response: str | None = None, pooling: str = "adaptive"
    ) -> Estimate:
        """The variance of a fitted distribution, with divisor n.

        Parameters
        ----------
        l, response, pooling
            As in `cdf`.

        Returns
        -------
        Estimate

        Examples
        --------
        >>> round(res.var("Gentoo").value, 1)
        41.7
        """
        column = self._data.response(response)
        return self._functional(l, pooling, partial(functionals.variance, response=column))

    def std(
        self, l: Any = None, *, response: str | None = None, pooling: str = "adaptive"
    ) -> Estimate:
        """The standard deviation of a fitted distribution: the root of `var`.

        Parameters
        ----------
        l, response, pooling
            As in `cdf`.

        Returns
        -------
        Estimate

        Examples
        --------
        >>> res.std().value.round(1).tolist()
        [6.5, 7.1, 6.5]
        """
        column = self._data.response(response)
        deviation = partial(functionals.standard_deviation, response=column)
        return self._functional(l, pooling, deviation)

    def gini(
        self, l: Any = None, *, response: str | None = None, pooling: str = "adaptive"
    ) -> Estimate:
        """The Gini index of a response that is never negative.

        Parameters
        ----------
        l, response, pooling
            As in `cdf`.

        Returns
        -------
        Estimate

        Examples
        --------
        >>> round(res.gini("Gentoo").value, 3)
        0.017
        """
        column = self._data.response(response)
        return self._functional(l, pooling, partial(functionals.gini, response=column))

    def lorenz(
        self,
        l: Any = None,
        p: ArrayLike | None = None,
        *,
        response: str | None = None,
        pooling: str = "adaptive",
    ) -> Estimate:
        """The share of the total that the lowest fraction p holds.

        Parameters
        ----------
        l, response, pooling
            As in `cdf`.
        p : array_like
            Strictly between 0 and 1.

        Returns
        -------
        Estimate

        Examples
        --------
        >>> round(res.lorenz("Gentoo", 0.5).value, 2)
        0.49
        """
        column = self._data.response(response)
        l, levels = self._or_alone(l, p, "p")
        lorenz = partial(functionals.lorenz, response=column, p=levels)
        return self._functional(l, pooling, lorenz, p=levels)

    def overlap(self, first: Any, second: Any, *, pooling: str = "adaptive") -> Estimate:
        """The area under the lower of two densities: 1 if they are alike, 0 if they never meet.

        Parameters
        ----------
        first, second : label, tuple or dict
        pooling : {"adaptive", "full", "none"}
            As in `ratio`.

        Returns
        -------
        Estimate

        Notes
        -----
        Noise makes any two samples differ, so an overlap close to 1 is underestimated.

        Examples
        --------
        >>> round(res.overlap("Adelie", "Chinstrap").value, 1)
        0.7
        """
        pair = self._mixture(first), self._mixture(second)
        name = f"{self._label(first, pair[0])}, {self._label(second, pair[1])}"
        estimate = functionals.overlap(*_smooth_pair(self._poolings, pooling, pair), name)
        return replace(estimate, pooling=str(self._poolings.smooth(pooling)))

    def _log_ratio(self, rows: Array, other: Array, y: Array, pooling: str) -> Estimate:
        """At responses x points."""
        if len(rows) > 1 or len(other) > 1 or self._is_new(np.vstack([rows, other])):
            raise InputError(
                "A density ratio needs a value for every variable of the design, and a known site."
            )
        # The ratio is w itself, so where Firth's penalty is what makes w finite, it is used.
        penalised = self._options.penalty and (
            pooling == "full" or self._fit.solution.recession.size
        )
        source = full_pooling(self._estimate) if penalised else self._poolings.smooth(pooling)
        logs, influence = source.log_ratio(self._tilt, rows[0], other[0], y)
        if not theta.drift_together(source.fit, self._tilt, rows, other).all():
            logs = logs * np.nan
        return Estimate(logs, influence, [""] * len(logs), pooling=str(source))

    def ratio(self, l: Any, y: ArrayLike, *, to: Any = None, pooling: str = "adaptive") -> Estimate:
        """The density ratio at y.

        Parameters
        ----------
        l
            As in `mean`. With one sample it may be left out.
        y : array_like
            With several responses, one value of each along the last axis.
        to : label, tuple or dict, optional
            The denominator; by default the reference.
        pooling : {"adaptive", "full", "none"}
            "full" is the paper's w(y, theta). "none" gives the remainder very weak priors, since
            a sample alone has no smooth ratio.

        Returns
        -------
        Estimate

        Examples
        --------
        >>> res.ratio("Chinstrap", [185, 205], pooling="full").value.round(1).tolist()
        [0.4, 5.3]
        """
        count = len(self._data.responses)
        if count > 1 and np.shape(y)[-1:] != (count,):
            raise InputError(
                f"y needs a value for each of the {count} responses, along its last axis."
            )
        at = functionals.points(y, "y").reshape(-1, count)
        reference = self._fit.problem.design[[self._data.design.reference]]
        other = reference if to is None else self._standardised(to)

        def estimate(label: Any) -> Estimate:
            logs = self._log_ratio(self._standardised(label), other, at.T, pooling)
            value = np.exp(np.minimum(logs._values, MOST_LOG))
            influence = logs._influence.scale(np.nan_to_num(value))
            shown = [", ".join(f"{each:g}" for each in point) for point in at]
            return Estimate(
                value,
                influence,
                [f"ratio({short_name(label)}, {point})" for point in shown],
                np.ndim(y) == (count > 1),
                logs.pooling,
                _limits=partial(log_limits, value, influence),
                _null=1.0,
                _positive=True,
                _link=np.log,
            )

        return self._for_each(l, estimate)

    def _combined_marker(self, case: Mixture, control: Mixture) -> Array:
        fit = self._fit
        overfitted = fit.solution.recession.size and self.nobs < LEAST_ROWS_EACH * self.df_model
        has_own = all(len(each) == 1 and self._poolings.has_own(each) for each in (case, control))
        if overfitted or not (has_own and fit.likelihood.log_linear):
            raise InputError(
                "A combination of markers is checked on left-out rows, which takes an exponential "
                "tilt and two samples with rows enough of their own. Pass response= for one marker."
            )
        return markers.left_out_marker(fit, case.rows[0], control.rows[0])

    def roc(
        self,
        case: Any,
        control: Any,
        *,
        direction: str = "higher",
        response: str | None = None,
        pooling: str = "adaptive",
    ) -> Roc:
        """The ROC curve of the response as a marker.

        Parameters
        ----------
        case, control : label, tuple or dict
        direction : {"higher", "lower"}
            Which way the cases lie.
        response : str, optional
            With several responses and none named, the marker is the combination that the tilt
            finds best: the log density ratio. Each row is then scored by a fit that leaves it out,
            and the curve is that of the two samples' own rows.
        pooling : {"adaptive", "full", "none"}
            As in `mean`.

        Returns
        -------
        Roc

        Examples
        --------
        >>> round(res.roc("Adelie", "Chinstrap", direction="lower").auc.value, 2)
        0.73
        """
        check_choice("direction", direction, ("higher", "lower"))
        poolings = self._poolings
        pair = self._mixture(case), self._mixture(control)
        check_choice("pooling", pooling, ("adaptive", "full", "none"))
        inflation = 1.0
        if response is None and len(self._data.responses) > 1:
            name = "the log density ratio"
            marker = np.unique(
                self._combined_marker(*pair).round(MARKER_DIGITS), return_inverse=True
            )
            pooling = "none"  # the others' masses were fitted to the very rows that are scored
            inflation = markers.instability(self._fit)
        else:
            column = self._data.response(response)
            name = self._data.responses[column]
            marker = self._fit.problem.distinct[column]
        source = poolings[pooling]
        first, second = (poolings.distribution(pooling, each) for each in pair)
        if inflation > 1:
            first, second = (replace(each, inflation=inflation) for each in (first, second))
        return Roc(
            (first, second),
            marker,
            1 if direction == "higher" else -1,
            f"{name}, {self._caption(case, pair[0])} against {self._caption(control, pair[1])}",
            str(source),
            partial(_smooth_pair, poolings, pooling, pair),
            partial(_own_pair, poolings, pair),
        )
