"""Several tilts on the same data, side by side."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from .exceptions import InputError, SeparationWarning
from .model import DensityRatio
from .results import DensityRatioResults
from .tilts import TiltLike
from .tilts.base import function_name

DEFAULT_TILTS = ("linear", "normal", "gamma", "lognormal")
COLUMNS = ["tilt", "df_model", "llf", "aic", "bic", "fit_statistic", "fit_pvalue", "note"]


def compare_tilts(
    formula: str,
    data: Any,
    tilts: Sequence[TiltLike] | Mapping[str, TiltLike] | None = None,
    *,
    cov_type: str | None = None,
    cov_kwds: Mapping[str, Any] | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Fit each tilt, and tabulate AIC, BIC and the score test of fit.

    Parameters
    ----------
    formula, data
        As in `DensityRatio.from_formula`.
    tilts : sequence or dict, optional
        The keys of a dict name the rows. By default "linear", "normal", "gamma" and "lognormal",
        and "two-part" if the response has zeros and no negative values.
    cov_type, cov_kwds
        As in `DensityRatio.fit`.
    **options
        For `DensityRatio.from_formula`.

    Returns
    -------
    DataFrame
        Lowest AIC first. A tilt that the data rule out, such as a log of zero, has its error in
        ``note``.

    Examples
    --------
    >>> from semiproj import compare_tilts, datasets
    >>> penguins = datasets.load_penguins()
    >>> compare_tilts("body_mass_g ~ C(sex)", penguins, ["linear", "bs(y, df=5)"]).index.tolist()
    ['bs(y, df=5)', 'linear']
    """
    if tilts is None:
        y = DensityRatio.from_formula(formula, data, tilt="linear", eval_env=1, **options).endog
        tilts = [*DEFAULT_TILTS, "two-part"] if y.min() == 0 and y.ndim == 1 else DEFAULT_TILTS
    if isinstance(tilts, str) or not tilts:
        raise InputError("tilts must be a list of tilts, such as ['linear', 'normal'].")
    if isinstance(tilts, Mapping):
        named = list(tilts.items())
    else:
        named = [(tilt if isinstance(tilt, str) else function_name(tilt), tilt) for tilt in tilts]
    rows = []
    errors = []
    for name, tilt in named:
        try:
            model = DensityRatio.from_formula(formula, data, tilt=tilt, eval_env=1, **options)
        except InputError as error:
            errors.append(error)
            rows.append({"tilt": name, "note": str(error)})
            continue
        with warnings.catch_warnings(action="ignore", category=SeparationWarning):
            rows.append({"tilt": name} | _figures(model.fit(cov_type=cov_type, cov_kwds=cov_kwds)))
    if len(errors) == len(rows):
        raise errors[0]
    table = pd.DataFrame(rows, columns=COLUMNS).set_index("tilt").sort_values("aic", kind="stable")
    return table if table.note.any() else table.drop(columns="note")


def _figures(res: DensityRatioResults) -> dict[str, Any]:
    test = res.test_fit()
    note = "" if res.converged else "not converged"
    figures = res.df_model, res.llf, res.aic, res.bic, test.statistic, test.pvalue
    return dict(zip(COLUMNS[1:], [*figures, "separated" if res.separated else note], strict=True))
