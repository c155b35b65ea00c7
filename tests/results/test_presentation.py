import csv
import io
import subprocess
import sys

import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import stats
from statsmodels.base.model import LikelihoodModelResults
from statsmodels.base.wrapper import ResultsWrapper
from statsmodels.iolib.summary import summary_params
from statsmodels.iolib.summary2 import summary_col

from semiproj import DensityRatio
from tests.helpers import fit

ODD = {"a": "=1+1", "b": "<b>x</b>", "c": "é, $5% a_b$ \\x"}


def test_labels_stay_text(data):
    res = fit(data.replace(ODD))
    summary = res.summary()
    assert "<b>" not in summary.as_html() and "&lt;b&gt;x" in summary.as_html()
    assert (
        r"\${}5\% a\_b\${} \textbackslash{}x" in summary.as_latex()
        and "<" not in summary.as_latex()
    )
    cells = [cell for row in csv.reader(io.StringIO(summary.as_csv())) for cell in row]
    assert ODD["c"] in cells and not any(cell.startswith("=") for cell in cells)
    assert res.t_test(f"{res.params.index[-1]} = 0").effect == pytest.approx(res.params.iloc[-1])
    assert "<b>" not in res.mean()._repr_html_()
    res.plot_diagnostics().figure.canvas.draw()


def test_tiny_coefficients_keep_their_digits(data):
    res = fit(data.assign(y=data.y * 1e6))
    assert f"{res.params.iloc[1]:.3e}" in str(res.summary()) and f"{res.params.iloc[1]:.3e}" in str(
        res.t_test(np.eye(4))
    )


def test_statsmodels_tools_accept_the_results(res, data):
    assert isinstance(res, LikelihoodModelResults) and isinstance(res, ResultsWrapper)
    assert f"{res.params.iloc[0]:.4f}" in str(
        summary_col([res, fit(data, tilt="linear")], stars=True)
    )
    assert res.cov_params(column="C(group)[T.b]:y") == pytest.approx(res.bse.iloc[0] ** 2)
    assert all(hasattr(part, name) for part in (res, res.model) for name in dir(part))


def test_plots_draw_on_the_given_axes_with_labels(res):
    curve = res.mise("a")
    kinds = [
        lambda ax, kind=kind: res.plot_diagnostics(kind, ax=ax)
        for kind in ("cdf", "quantile", "ratio", "residuals")
    ]
    for draw in [
        res.density("a").plot,
        res.plot_densities,
        curve.plot,
        curve.plot_bases,
        curve.plot_coefficients,
        res.roc("c", "a").plot,
        res.plot_survival,
        lambda ax: res.plot_effects("group", ax=ax),
        *kinds,
    ]:
        ax = plt.subplots()[1]
        assert draw(ax=ax) is ax and ax.get_xlabel() and ax.get_ylabel() and ax.lines


def test_diagnostics_group_the_rows_of_a_covariate_model(data):
    ax = fit(data, "y ~ x").plot_diagnostics()
    assert len(ax.get_legend().texts) == 4 and ax.lines[0].get_ydata()[-1] == pytest.approx(
        1, abs=0.02
    )


def test_comparison_of_bases_agrees_with_each_curve(res):
    table = res.mise("a", "cosine").compare("hermite")
    assert table.k.to_dict() == {name: res.mise("a", name).k for name in ("cosine", "hermite")}
    assert table.excess.iloc[0] == 0 < table.excess.iloc[1]


def test_reprs_are_readable(res):
    shown = [
        res,
        res.model,
        res.density("a"),
        res.mise("a"),
        res.mean(),
        res.roc("c", "a"),
        res.test_fit(),
        res.wald_test_terms(),
    ]
    shown += [
        res.t_test_pairwise("C(group)"),
        res.wald_test(np.eye(4)),
        res.f_test(np.eye(4)),
        res.t_test(np.eye(4)),
    ]
    for each in shown:
        assert " at 0x" not in repr(each) and "<class" not in repr(each)


def test_import_is_light():
    code = "import semiproj, sys; print([*{'matplotlib', 'statsmodels.api'} & set(sys.modules)])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_summary_leads_with_terms_and_differences(data):
    res = fit(data, "y ~ C(group) + x")
    _, terms, differences, coefficients, _ = res.summary().tables
    assert [row[0] for row in terms.data[1:]] == ["C(group)", "x"]
    assert float(terms.data[2][3]) == pytest.approx(res.anova().pvalue["x"], abs=5e-4)
    effect = res.effects("group").loc["c", "mean difference"]
    assert differences.data[2][:3] == [
        "group: c - a",
        f"{effect.estimate:#.4g}",
        f"{effect.se:#.4g}",
    ]
    assert float(coefficients.data[5][4]) == pytest.approx(res.pvalues.iloc[4], abs=5e-4)
    assert len(str(fit(data).summary()).splitlines()) <= 40


def test_the_summarys_tables_are_what_prints(res):
    summary = res.summary()
    del summary.tables[-2]
    summary.tables[0][0][1].data = "<renamed>"
    assert "<renamed>" in summary.as_text() and "(reference)" not in summary.as_text()
    assert "&lt;renamed&gt;" in summary.as_html() and "<renamed>" in summary.as_csv()


def test_neighbours_arguments_work_as_their_docs_say(res):
    assert "C(group)[T.c]:y" in str(summary_params(res))
    assert res.wald_test(np.eye(4), scalar=False).statistic.shape == (1, 1)
    assert res.wald_test_terms(scalar=False).table.statistic.iloc[0].shape == (1, 1)
    pairs = res.t_test_pairwise("C(group)", "simes-hochberg", factor_labels=np.array(list("xyz")))
    assert pairs.result_frame.index[0] == "y-x:y"
    np.testing.assert_array_equal(np.asarray(res.mean()), res.mean().value)
    assert res.density("a").plot(label=None).get_legend() is None
    student = res.model.fit(use_t=True)
    np.testing.assert_allclose(student.pvalues, 2 * stats.t.sf(res.tvalues.abs(), res.df_resid))
    assert "P>|t|" in str(student.summary().tables[3])


def test_many_samples_get_panels_and_skewed_ones_a_log_axis():
    group = np.arange(1400) % 7
    res = DensityRatio(np.random.default_rng(0).lognormal(group / 7, 1.5), group).fit()
    ax = res.plot_densities()
    assert len(ax.figure.axes) == 7 and ax.get_xscale() == "log"
    x, height = ax.lines[0].get_data()
    assert np.trapezoid(height, np.log10(x)) == pytest.approx(1, abs=0.02)
    assert res.plot_densities([0], log=False).get_xscale() == "linear"


def test_density_plots_choose_what_can_be_read(data):
    data["age"] = np.arange(150) % 8
    levels = fit(data, "y ~ C(sex) + age").plot_densities()
    assert levels.get_legend_handles_labels()[1] == ["sex=f", "sex=m"]
    assert levels.get_title() == "Standardised for age"
    assert levels.get_ylim()[0] == 0
    small = fit(data.groupby("group").head(12)).plot_densities()
    assert sum(len(line.get_xdata()) for line in small.lines if line.get_gid() == "rug") == 36
    assert (
        len(
            fit(data, "y ~ C(group) * C(sex)")
            .plot_densities([("a", "f"), ("a", "m"), ("b", "f"), ("b", "m")], band="pointwise")
            .figure.axes
        )
        == 4
    )


def test_a_falling_mise_has_no_best_k(res):
    falling, turned = (
        res.mise("a", "cosine", k).plot().get_legend_handles_labels()[1][0] for k in (3, 40)
    )
    assert "best k" not in falling and "best k" in turned


def bands(ax):
    return [each for each in ax.collections if "PolyCollection" in type(each).__name__]


def test_a_chart_gives_crowded_levels_panels_and_says_what_is_averaged(data):
    res = fit(data, "y ~ C(group) + x + z")
    panels = res.plot_partial("x", by="group", quantiles=[0.25, 0.5, 0.75]).figure
    assert [ax.get_title() for ax in panels.axes] == ["group=a", "group=b", "group=c"]
    assert "Averaged over z in each group's own rows" in panels.get_suptitle()
    assert [text.get_text() for text in panels.legends[0].texts] == ["25%, 75%", "50%"]
    assert len(res.plot_partial("x", by="group").figure.axes) == 1


def test_a_chart_draws_outlines_where_bands_would_flood_it(data):
    assert len(bands(fit(data, "y ~ x").plot_partial("x"))) == 1
    few = fit(data.head(12), "y ~ x").plot_partial("x", quantiles=[0.5], alpha=1e-4)
    assert not bands(few)
    assert "limits of the interval" in [text.get_text() for text in few.get_legend().texts]


def test_a_chart_has_a_log_axis_for_a_very_skewed_variable(data):
    ax = fit(data.assign(dose=np.exp(2 * data.x)), "y ~ dose").plot_partial("dose")
    assert (ax.get_xscale(), ax.get_yscale()) == ("log", "linear")


def test_a_chart_shows_censored_rows_and_those_beyond_its_frame(data):
    data.loc[0, "y"] = 100
    ax = fit(data, "Surv(y, z < 1) ~ x").plot_partial("x")
    drawn = {line.get_marker(): len(line.get_xdata()) for line in ax.lines}
    assert (drawn["+"], drawn["D"]) == ((data.z[1:] >= 1).sum(), 1)


def test_the_summary_reconciles_a_terms_test_with_its_difference(data):
    data["y"] += data.x**2 + 3 * data.z * (data.sex == "m")
    data["y"] -= data.groupby("sex").y.transform("mean")
    text = " ".join(str(fit(data, "y ~ C(sex) + x").summary()).split())
    assert "The test of sex is of the whole distribution" in text and "alpha" not in text


def test_the_summary_says_where_a_small_level_is_extrapolated(data):
    data["rare"] = (data.x.rank() % 12 == 1) & (data.x.rank() < 100)
    text = " ".join(str(fit(data, "y ~ C(rare) + x").summary()).split())
    assert "beyond the range of x in level True (35% of rows)" in text
    assert "extrapolates" not in str(fit(data, "y ~ C(sex) + x").summary())
