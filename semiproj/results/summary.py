"""The results' summary: what the data show, and then theta."""

import contextlib
from functools import cached_property
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from statsmodels.iolib.table import SimpleTable

from ..blocks import Array, one_blas_thread
from ..data.design import level_name
from ..exceptions import NOT_CONVERGED, InputError, UnavailableError, listing
from ..inference.distributions.adaptive import LEARNT, PenalisedPooling, RemainderError
from ..inference.estimates.effects import Measures
from ..inference.estimates.estimate import join
from ..inference.parameters import theta
from ..inference.parameters.coefficients import critical_value, two_sided_pvalue
from ..inference.parameters.hypothesis_test import HypothesisTest
from ..inference.parameters.sites import site_deviations, site_pvalue
from ..tables import Summary, coefficient_header, coefficient_row, number, p_value, text_table
from .comparisons import ComparisonMethods
from .hypotheses import TestMethods

MAX_LISTED = 200  # samples, in the table of sizes and alphas
NOTED_GAP = 0.25  # the share of rows at which the model extrapolates, from which a note says so
WITHHELD_GAP = 0.9  # and from which the difference is not printed
CONFLICT = 5  # the ratio of two p-values on either side of 5%, from which a note explains them
MAX_DIFFERENCES = 30  # of one factor
MAX_LISTED_CELLS = 24  # the same where samples share parameters
LEVEL = 0.05  # at which the notes call a test significant
ROUNDING = 1e-9  # a difference below this share of its error is none, as is an error beside a mean
PARTIAL_OVERLAP = (
    "A difference that shows a share of rows is averaged over those alone: for the others, one of "
    "its two sides has almost no comparable rows."
)


class Difference(NamedTuple):
    """Of one level from the reference."""

    name: str
    estimate: float
    error: float
    df: float


def _shortened(text: str, most: int = 40) -> str:
    """Cut after a comma, if it has one, so that no name is left broken."""
    start = text[: most - 3]
    return (
        text
        if len(text) <= most
        else start[: start.rfind(", ") + 2 if ", " in start else None] + "..."
    )


def _shown_value(value: float) -> str:
    digits = max(4, len(f"{value:.0f}"))
    return np.format_float_positional(value, digits, fractional=False, trim="-")


def _contrast(variable: Any, value: Any, base: Any, is_factor: bool, share: float) -> str:
    """The name of a difference over this share of the rows. Numbers must not read as arithmetic."""
    if is_factor:
        name = f"{variable}: {level_name(value)} - {level_name(base)}"
    else:
        name = f"{variable}: {_shown_value(value)} vs {_shown_value(base)}"
    return name if np.isclose(share, 1) else f"{name} ({share:.0%} of rows)"


def _test_facts(name: str, test: HypothesisTest) -> list[tuple[str, str]]:
    df = "" if np.isnan(test.df) else f" ({test.df:g} df)"
    statistic = number(test.statistic / test.correction)
    return [(f"{name}{df}:", statistic), (f"{name} p-value:", p_value(test.pvalue))]


class SummaryMethods(TestMethods, ComparisonMethods):
    @cached_property
    def _term_tests(self) -> list[tuple[Any, ...]]:
        """Each term with its corrected statistic, df and p-value."""
        if self._null_params is None or not self.converged:
            return []
        table = self.anova()
        table["statistic"] /= table["correction"]
        return list(table[["statistic", "df", "pvalue"]].itertuples(name=None))

    def _ranges(self, factor: Any, covariate: Any) -> pd.DataFrame:
        """By level: its least and greatest value of the covariate, and its number of rows."""
        design = self._data.design
        x = np.asarray(design.variables.get(covariate, ()))
        if factor not in design.variables or x.shape != (len(design),) or x.dtype.kind not in "if":
            return pd.DataFrame(columns=["low", "high", "rows"], dtype=float)
        table = pd.DataFrame({"x": x, "rows": self._data.sizes})
        by_level = table.groupby(design.level_codes[factor])
        ranges = by_level.agg(low=("x", "min"), high=("x", "max"), rows=("rows", "sum"))
        return ranges.set_axis([design.levels[factor][code] for code in ranges.index])

    def _beyond_levels(self, factor: Any) -> dict[Any, tuple[float, Any]]:
        """For each level: the largest share of rows beyond its range of a covariate, and which."""
        design, sizes = self._data.design, self._data.sizes
        worst: dict[Any, tuple[float, Any]] = {}
        for name in design.covariates if factor in design.levels else ():
            x = np.asarray(design.variables[name])
            for level, low, high, _ in self._ranges(factor, name).itertuples():
                share = sizes @ ((x < low) | (x > high)) / sizes.sum()
                if share > worst.get(level, (0,))[0]:
                    worst[level] = share, name
        return worst

    def _quartile_notes(self, covariate: Any, lower: float, upper: float, kept: float) -> list[str]:
        """On factors whose levels do not reach both quartiles, in much of the share `kept`."""
        notes = []
        for factor, levels in self._data.design.levels.items():
            ranges = self._ranges(factor, covariate)
            share = ranges.rows @ ((ranges.low > lower) | (ranges.high < upper)) / self.nobs
            if share - (1 - kept) > NOTED_GAP and len(levels) <= MAX_DIFFERENCES:
                which = f"{share:.0%} of rows are in a level of {factor} that does not reach"
                which = f"no level of {factor} reaches" if np.isclose(share, 1) else which
                notes.append(f"{covariate}: the model extrapolates, since {which} both quartiles.")
        return notes

    def _overlap_notes(
        self,
        variable: Any,
        base: Any,
        shares: dict[Any, float],
        beyond: dict[Any, tuple[float, Any]],
    ) -> list[str]:
        """`shares` gives the rows over which each level is compared with the `base`."""
        notes = []
        if apart := [level_name(level) for level, share in shares.items() if not share]:
            notes.append(
                f"{variable}: {level_name(base)} is not compared with {', '.join(apart)}, since "
                "their covariates hardly overlap."
            )
        if not all(share == 0 or np.isclose(share, 1) for share in shares.values()):
            notes.append(PARTIAL_OVERLAP)

        shares = {base: max(shares.values())} | shares
        gaps: dict[Any, list[str]] = {}  # by covariate
        for level, (share, name) in beyond.items():
            if share - (1 - shares[level]) > NOTED_GAP:
                gaps.setdefault(name, []).append(f"{level_name(level)} ({share:.0%} of rows)")
        start = f"{variable}: the model extrapolates beyond the range of"
        return notes + [f"{start} {name} in level {', '.join(own)}." for name, own in gaps.items()]

    def _bend_notes(self) -> list[str]:
        """On covariates whose test finds nothing, since their effect rises and falls."""
        pooling = self._poolings.adaptive
        bent = pooling.bends() if isinstance(pooling, PenalisedPooling) else []
        return [
            f"The test of {term} is of its straight line alone, and the remainder finds a bend. "
            f"See plot_partial({term!r})."
            for term, _, _, pvalue in self._term_tests
            if pvalue > LEVEL and term in bent and term in self._data.columns
        ]

    @one_blas_thread()
    def _differences_of(self, variable: Any) -> tuple[str, list[tuple[Any, ...]], list[str]]:
        """As `_differences`, for one factor, or for a covariate's quartiles."""
        data = self._data
        base, *levels = self._compared(variable, None)
        if len(levels) > MAX_DIFFERENCES:
            raise InputError(f"it has {len(levels) + 1:,} levels. See effects({variable!r}).")
        pairs, shares = self._paired(variable, {v: (v, base) for v in levels}, None, "adaptive")
        # `_paired` finds no gap in a level of very few rows, however narrow their range is.
        beyond = self._beyond_levels(variable)
        for level in list(pairs):
            gap = max(beyond.get(each, (0,))[0] for each in (level, base))
            if gap - (1 - shares[level]) > WITHHELD_GAP:
                del pairs[level]
                shares[level] = 0.0
        notes = self._overlap_notes(variable, base, shares, beyond)
        if variable not in data.design.levels and pairs:
            notes += self._quartile_notes(variable, base, levels[0], shares[levels[0]])
        distributions = list(dict.fromkeys(each for pair in pairs.values() for each in pair))
        measure = ""
        rows: list[tuple[Any, ...]] = []
        for column, response in enumerate(data.responses) if pairs else ():
            measure, means = Measures(column).means(distributions)
            mean_of = dict(zip(distributions, means, strict=True))
            gaps = join([mean_of[own] - mean_of[other] for own, other in pairs.values()])
            if gaps._influence.only_bounded.any():
                raise InputError(f"the intervals only bound them. See effects({variable!r}).")
            stem = f"{response}, " if len(data.responses) > 1 else ""
            is_factor = variable in data.design.levels
            names = [stem + _contrast(variable, v, base, is_factor, shares[v]) for v in pairs]
            largest = max(abs(mean.value) for mean in means)
            errors = np.where((gaps.value == 0) & (gaps.se < ROUNDING * largest), 0, gaps.se)
            rows += zip(names, gaps.value.tolist(), errors.tolist(), gaps.df.tolist(), strict=True)
        return measure, rows, notes

    @cached_property
    def _differences(self) -> tuple[str, list[tuple[Any, ...]], list[str]]:
        """What is compared, each `Difference`, and notes on them."""
        found = []
        design = self._data.design
        covariates = list(filter(self._is_covariate, self._data.columns))
        constant = [name for name, levels in design.levels.items() if len(levels) == 1]
        factors = [name for name in design.levels if name not in constant]
        notes = [f"{name} has only one level in the rows that are used." for name in constant]
        for variable in [*factors, *covariates] if self.converged else ():
            try:
                found.append(self._differences_of(variable))
            except InputError as error:
                notes.append(f"No differences for {variable}: {error}")
        notes += dict.fromkeys(note for _, _, own in found for note in own)
        measures = list(dict.fromkeys(measure for measure, own, _ in found if own))
        rows = []
        for measure, own, _ in found:  # the factors' follow-ups may differ
            suffix = f" ({measure.removeprefix('mean').strip() or 'whole'})" * (len(measures) > 1)
            rows += [(name + suffix, *figures) for name, *figures in own]
        if any(np.isnan(error) for _, _, error, _ in rows):
            notes.append(
                "A difference has no error if one side rests on a single row or cluster. If that "
                "is the reference, choose another, as in C(group, Treatment('b'))."
            )
        if rows and set(covariates) & set(design.covariates):
            notes.append("A covariate's difference is between its upper and its lower quartile.")
        notes += self._bend_notes() if rows else []
        if rows and len(design.variables) - len(constant) > 1:
            notes.append("The differences are standardised: averaged over the other variables.")
        if set(measures) - {"mean"}:
            notes.append(
                "A mean up to or from a value is restricted: all beyond counts as that value."
            )
        return measures[0] if len(measures) == 1 else "mean", rows, notes

    @cached_property
    def _learnt(self) -> dict[str, list[float]]:
        """For each term, the remainder's effective degrees of freedom of each kind."""
        with contextlib.suppress(RemainderError):  # the notes on the differences say so
            if self.converged and isinstance(self._poolings.adaptive, PenalisedPooling):
                return self._poolings.adaptive.learnt
        return {}

    @cached_property
    def _site_figures(self) -> list[tuple[Any, ...]]:
        """For each random term and response: a name, the sites, two deviations, and a p-value."""
        responses = self._data.responses
        names = self._data.design.sites
        if not (names and self.converged):
            return []
        problem = self._fit.problem
        deviations = [site_deviations(problem, column) for column in range(len(responses))]
        rows = []
        for term, name in enumerate(names):
            count = int(problem.site_of_rows[term].max()) + 1
            pvalue = site_pvalue(self._fit, term)
            for response, sd in zip(responses, deviations, strict=True):
                suffix = f", {response}" * (len(responses) > 1)
                rows.append((name + suffix, count, float(sd[term]), float(sd[-1]), pvalue))
        return rows

    @property
    def variance_components(self) -> pd.DataFrame:
        """The standard deviation of each random term's sites, and the residual one.

        They are the REML estimates of a linear mixed model with the same formula, as in lme4.

        Returns
        -------
        DataFrame
            The column ``sd``, in the response's units, for each term and ``"Residual"``. With
            several responses, those are a first level of the index. Without a random term, it is
            empty.

        Examples
        --------
        >>> penguins = datasets.load_penguins()
        >>> fit = DensityRatio.from_formula("body_mass_g ~ (1 | island)", penguins).fit()
        >>> fit.variance_components.sd.round(-1).to_dict()
        {'island': 580.0, 'Residual': 630.0}
        """
        data = self._data
        if not data.design.sites:
            return pd.DataFrame({"sd": []}, pd.Index([], name="term"))
        if not self._site_figures:
            raise UnavailableError(NOT_CONVERGED)
        names = pd.Index([*data.design.site_names, "Residual"], name="term")
        tables = {}
        for column, response in enumerate(data.responses):
            own = self._site_figures[column :: len(data.responses)]
            between, within = np.transpose([figures[2:4] for figures in own])
            # Files in format 3 hold the deviation within each term's sites, which is the residual
            # one only if there is no other term.
            residual = np.nan if np.ptp(within) else within[0]
            tables[response] = pd.DataFrame({"sd": [*between, residual]}, names)
        return pd.concat(tables, names=["response"]) if len(tables) > 1 else tables[response]

    def _site_table(self) -> SimpleTable | None:
        rows = []
        for name, count, between, within, pvalue in self._site_figures:
            rows.append([name, str(count), number(between), number(within), p_value(pvalue)])
        header = ["random term", "sites", "sd of their means", "sd within", "p-value"]
        return text_table(rows, header) if rows else None

    @property
    def _lists_samples(self) -> bool:
        design = self._data.design
        return 1 < len(design) <= (MAX_LISTED if design.saturated else MAX_LISTED_CELLS)

    @cached_property
    def _alpha_errors(self) -> Array | None:
        if not (self._tilt.labels.has_alpha and self._lists_samples):
            return None
        errors = theta.alpha_errors(self._estimate, self._tilt)
        return np.where(np.isnan(self._theta[:, 0]), np.nan, errors)

    def _reference_name(self) -> str:
        """Beside covariates, only the factors' levels: no printed figure rests on the rest."""
        design = self._data.design
        if not design.has_covariate:
            return design.caption(self.reference)
        named = (f"{name}={level_name(levels[0])}" for name, levels in design.levels.items())
        return ", ".join(named) or "-"

    def _facts(self) -> SimpleTable:
        """The header: the model on the left, and its fit on the right."""
        data = self._data
        clusters = self._coefficients.clusters
        covariance = "model, with a sandwich" if self._options.guarded else self.cov_type
        if clusters and not self._options.design:
            covariance += f" ({clusters} clusters)"
        left = [
            ("Dep. Variable:", _shortened(", ".join(data.responses))),
            ("Model:", "DensityRatio"),
            ("Method:", "Empirical likelihood"),
            ("Tilt:", _shortened(self._tilt.labels.name)),
            ("Reference:", _shortened(self._reference_name())),
            ("Covariance Type:", covariance),
            ("Weights:", ", ".join(data.weighting) or "none"),
            ("Converged:", "separated" if self.separated else str(self.converged)),
            ("Rows dropped (missing):", str(data.dropped)),
        ]
        if self._options.design:
            left.append(("Design:", self._options.design))
        if data.censored:
            counts = [f"{count} {kind}" for kind, count in data.censored.items()]
            left.append(("Censored:", ", ".join(counts)))
        fits = {"Log-Likelihood:": self.llf, "LL-Null:": self.llnull, "AIC:": self.aic}
        right = [
            ("No. Observations:", str(self.nobs)),
            (
                "No. Design Rows:" if data.design.has_covariate else "No. Samples:",
                str(len(data.design)),
            ),
            *((name, "-" if np.isnan(value) else f"{value:.2f}") for name, value in fits.items()),
            *_test_facts("Homogeneity", self._homogeneity),
            *_test_facts("Lack of fit", self._lack_of_fit),
        ]
        return text_table([[*a, *b] for a, b in zip_longest(left, right, fillvalue=("", ""))])

    def _term_table(self) -> SimpleTable | None:
        if not self._term_tests:
            return None
        rows = []
        for term, statistic, df, pvalue in self._term_tests:
            rows.append([term, number(statistic), f"{df:g}", p_value(pvalue)])
        return text_table(rows, ["term (type 2 test)", "statistic", "df", "p-value"])

    def _learnt_table(self) -> SimpleTable | None:
        """Only the kinds that some term has."""
        table = pd.DataFrame(self._learnt, LEARNT).T
        table = table.loc[:, table.any()]
        rows = []
        for term, degrees in table.iterrows():
            rows.append([str(term), *(f"{each:.1f}" if each else "-" for each in degrees)])
        return text_table(rows, ["df that the remainder adds", *table]) if table.size else None

    def _difference_table(self, alpha: float) -> SimpleTable | None:
        measure, differences, _ = self._differences
        rows = []
        for name, estimate, error, df in map(Difference._make, differences):
            estimate = 0.0 if abs(estimate) < ROUNDING * error else estimate
            error = error or np.nan  # rows that do not vary show nothing of it
            ratio = estimate / error
            half = critical_value(alpha, df) * error
            pvalue = two_sided_pvalue(ratio, df)
            figures = (estimate, error, ratio, pvalue, estimate - half, estimate + half)
            rows.append(coefficient_row(name, figures))
        header = [f"difference in {measure}", *coefficient_header(True, alpha, "estimate")[1:]]
        return text_table(rows, header) if rows else None

    def _coefficient_table(self, alpha: float) -> SimpleTable | None:
        if self.params.isna().all():  # the note on separation says why
            return None
        limits = self.conf_int(alpha).to_numpy()
        errors = self._tested.errors
        figures = np.column_stack([self.params, errors, self.tvalues, self.pvalues, limits])
        rows = [coefficient_row(name, row) for name, row in zip(self._names, figures, strict=True)]
        header = coefficient_header(self.use_t, alpha)
        if self._options.guarded:
            header[2] = "robust se"
        return text_table(rows, header) if rows else None

    def _sample_table(self) -> SimpleTable | None:
        """Each sample's size, with its alpha; or with its lambda, if w has no free constant."""
        design = self._data.design
        if design.has_covariate:  # its samples are mostly single rows
            return None
        if self._alpha_errors is not None:
            header = ["alpha", "std err"]
            figures = np.column_stack([self._theta[:, 0], self._alpha_errors])
            of_reference = ["0", ""]
        elif not (self._tilt.labels.has_alpha or design.sites):
            header = ["lambda"]
            figures = self._multipliers[:, None]
            of_reference = [""]
        else:
            return None
        sizes = self._data.sizes
        reference = f"{level_name(self.reference)} (reference)"
        rows = [[reference, f"{sizes[design.reference]:.0f}", *of_reference]]
        for sample, own in zip(design.others, figures, strict=True):
            name = level_name(design.labels[sample])
            rows.append([name, f"{sizes[sample]:.0f}", *map(number, own)])
        return text_table(rows, ["sample", "size", *header])

    def _notes(self) -> list[str]:
        """All that a reader needs in order to take the tables rightly."""
        data = self._data
        notes = list(self._tilt.labels.notes)
        for name, categories in data.categories.items():
            notes.append(f"{name} is scored 1 to {len(categories)}: {listing(categories)}.")
        if not self.converged:
            notes.append(NOT_CONVERGED)
        if self._separation:
            notes.append(self._separation)
        if data.dropped and data.entry is not None:
            notes.append(
                "A row that leaves as it enters has no time at risk, and counts as missing."
            )
        if data.design.aliased:
            notes.append(
                f"Empty cells or a basis's constant leave out {listing(data.design.aliased)}."
            )
        if self._options.penalty:
            notes.append("The coefficients carry Firth's penalty; tests and distributions do not.")
        if self._coefficients.df is not None and np.isnan(self._coefficients.df).any():
            notes.append("A coefficient with no error has too few clusters to estimate it from.")
        if self._site_figures:
            held = ", with censored values at their limit" * bool(data.censored)
            notes.append(
                f"Coefficients are conditional on the sites. The deviations are a linear mixed "
                f"model's{held}; the sites' test is of location, spread and shape."
            )
        if self._options.guarded and self.df_model:
            notes.append(
                "Each test and robust se takes the larger of the model's variance and a sandwich."
            )
        if self._default_limits is not None:
            notes.append("The coefficients' intervals are from the profile likelihood.")
        notes += self._test_notes() if self.df_model or not self._tilt.labels.log_linear else []
        _, _, on_differences = self._differences
        notes += on_differences + self._reconciling_notes()
        if self._learnt:
            notes.append(
                "The remainder is a penalised fit of what the formula misses. Means use it."
            )
        if len(data.design) == 1:
            notes.append("One sample has no tilt. See mean(), quantile(q), density() and mise().")
        return notes

    def _reconciling_notes(self) -> list[str]:
        """Where a term's test seems to disagree with its coefficients or its differences."""
        differences = [Difference(*each) for each in self._differences[1] if each[2] > 0]
        notes = []
        term_of = np.array(self._tilt.labels.term_of)
        significant = [term for term, _, _, pvalue in self._term_tests if pvalue < LEVEL]
        if any(self.pvalues[term_of == term].min() > LEVEL for term in significant):
            notes.append("A term's coefficients are correlated: judge them together, by its test.")
        for term, _, _, pvalue in self._term_tests:
            name = term.removeprefix("C(").removesuffix(")")
            own = [each for each in differences if each.name.startswith(f"{name}: ")]
            if not own:
                continue
            each = [two_sided_pvalue(gap.estimate / gap.error, gap.df) for gap in own]
            of_mean = min(each)
            if pvalue < LEVEL < of_mean and of_mean > CONFLICT * pvalue:
                see = "effects" if name in self._data.design.levels else "plot_partial"
                notes.append(
                    f"The test of {name} is of the whole distribution, and finds an effect that "
                    f"the means above leave in doubt. See {see}({name!r})."
                )
            elif of_mean < LEVEL < pvalue and pvalue > CONFLICT * of_mean:
                notes.append(
                    f"The test of {name} spreads its power over the whole distribution, and so "
                    "can miss a difference in means."
                )
        return notes

    def _test_notes(self) -> list[str]:
        test = self._homogeneity
        method = test.method.replace(" of homogeneity", "")
        if test.correction != 1 and method == "Likelihood ratio test":
            method += f", divided by the Bartlett factor {test.correction:.3f}"
        notes = [f"Homogeneity: {method}."]
        if np.isnan(self._lack_of_fit.pvalue):
            notes.append(f"Lack of fit: {self._lack_of_fit.method}.")
        elif self._lack_of_fit.pvalue < LEVEL:
            notes.append(
                "The lack-of-fit test doubts the tilt. Estimates of distributions allow for that; "
                "the coefficients do not. See plot_diagnostics() and compare_tilts()."
            )
        return notes

    def summary(
        self, *, alpha: float = 0.05, title: str = "Density Ratio Model Results"
    ) -> Summary:
        """The model, tests of terms, differences, the coefficients, and what the remainder learnt.

        Parameters
        ----------
        alpha : float
            0.05 gives 95% intervals.
        title : str

        Returns
        -------
        Summary
            It prints as text, and has ``as_html``, ``as_latex`` and ``as_csv``.

        Notes
        -----
        The coefficients of one column of the design are often nearly collinear, so that each alone
        looks like nothing. The term's test takes them together, as `compare_samples` does for each
        pair. The constants alpha have no p-value: they normalise, and are degenerate where the
        slopes vanish.

        Examples
        --------
        >>> "Gentoo - Adelie" in str(res.summary())
        True
        """
        tables = [
            self._facts(),
            self._term_table(),
            self._site_table(),
            self._difference_table(alpha),
            self._coefficient_table(alpha),
            self._sample_table(),
            self._learnt_table(),
        ]
        return Summary(title, [table for table in tables if table is not None], self._notes())
