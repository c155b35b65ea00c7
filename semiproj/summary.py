"""The layout of the regression-style summary."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from .design import short_name
from .exceptions import listing
from .inference.outcome import HypothesisTest
from .likelihood.problem import Array
from .specification import Outline
from .tables import Block, Summary, number, p_value
from .wald import coefficient_header, coefficient_rows

NOT_CONVERGED = (
    "The fit did not converge, so these estimates are not the maximum. Raise maxiter, or give better starting values."
)


def _short(text: str, most: int = 30) -> str:
    return text if len(text) <= most else text[: most - 3] + "..."


def _test(name: str, test: HypothesisTest) -> list[tuple[str, str]]:
    df = "" if np.isnan(test.df) else f" ({test.df:g} df)"
    return [(f"{name}{df}:", number(test.statistic)), (f"{name} p-value:", p_value(test.pvalue))]


def _notes(outline: Outline, figure: Callable[[str], Any], settings: dict[str, Any]) -> list[str]:
    homogeneity, fit, notes = figure("homogeneity"), figure("lack_of_fit"), list(outline.notes)
    if not settings["converged"]:
        notes.append(NOT_CONVERGED)
    if figure("separation"):
        notes.append(figure("separation"))
    if outline.design.aliased:
        notes.append(f"Empty cells leave these columns out of the design: {listing(outline.design.aliased)}.")
    if settings["penalty"]:
        notes.append("The coefficients carry Firth's penalty; the likelihood and its tests are unpenalised.")
    factor = f", p-value with Bartlett factor {homogeneity.correction:.3f}" if homogeneity.correction != 1 else ""
    notes.append(f"Homogeneity: {homogeneity.method.removesuffix(' of homogeneity')}{factor}.")
    if np.isnan(fit.pvalue):
        notes.append(f"Lack of fit: {fit.method}.")
    elif fit.pvalue < 0.05:
        notes.append("The lack-of-fit test doubts this model. See plot_diagnostics() and compare_tilts().")
    return notes


def summarise(
    outline: Outline,
    figure: Callable[[str], Any],
    settings: dict[str, Any],
    columns: Sequence[Array],
    alpha: float,
    title: str,
) -> Summary:
    design, clusters = outline.design, settings["clusters"]
    left = [
        ("Dep. Variable:", _short(", ".join(outline.responses))),
        ("Model:", "DensityRatio"),
        ("Method:", "Empirical likelihood"),
        ("Tilt:", _short(outline.tilt)),
        ("Reference:", _short(design.caption(design.labels[design.reference]))),
        ("Covariance Type:", settings["cov_type"] + (f" ({clusters} clusters)" if clusters else "")),
        ("Weights:", ", ".join(outline.weighting) or "none"),
        ("Converged:", "separated" if figure("separation") else str(settings["converged"])),
        ("Rows dropped (missing):", str(outline.dropped)),
    ]
    right = [
        ("No. Observations:", f"{outline.sizes.sum():.0f}"),
        ("No. Samples:", str(len(design.labels))),
        ("Log-Likelihood:", f"{settings['llf']:.2f}"),
        ("LL-Null:", f"{settings['llnull']:.2f}"),
        ("AIC:", "-" if np.isnan(settings["aic"]) else f"{settings['aic']:.2f}"),
        *_test("Homogeneity", figure("homogeneity")),
        *_test("Lack of fit", figure("lack_of_fit")),
    ]
    blocks = [
        Block([[*a, *b] for a, b in zip_longest(left, right, fillvalue=("", ""))]),
        Block(coefficient_rows(outline.names, columns), coefficient_header(bool(clusters), alpha)),
    ]
    errors, rows = (
        figure("alpha_errors"),
        [[short_name(design.labels[k]), f"{outline.sizes[k]:.0f}"] for k in design.others],
    )
    first = [f"{short_name(design.labels[design.reference])} (reference)", f"{outline.sizes[design.reference]:.0f}"]
    if errors is not None:
        rows = [[*row, number(a), number(se)] for row, a, se in zip(rows, figure("theta")[:, 0], errors, strict=True)]
        blocks.append(Block([[*first, "0", ""], *rows], ["sample", "size", "alpha", "std err"]))
    elif not figure("has_alpha"):
        rows = [[*row, number(lam)] for row, lam in zip(rows, figure("multipliers"), strict=True)]
        blocks.append(Block([[*first, ""], *rows], ["sample", "size", "lambda"]))
    return Summary(title, blocks, _notes(outline, figure, settings))
