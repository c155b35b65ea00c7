"""Several tilts on the same data, side by side."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from .exceptions import InputError, SeparationWarning
from .model import DensityRatio
from .terms import function_name
from .tilts import Tilt

DEFAULT_TILTS = ("linear", "normal", "gamma", "lognormal")


def compare_tilts(
    formula: str,
    data: Any,
    tilts: Sequence[Tilt] | Mapping[str, Tilt] = DEFAULT_TILTS,
    *,
    cov_type: str | None = None,
    cov_kwds: Mapping[str, Any] | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Fit each tilt, and tabulate AIC, BIC and the score test of fit.

    Parameters
    ----------
    formula, data
        As in `DensityRatio.from_formula`, which also takes the other `options`.
    tilts : sequence or dict
        The keys of a dict name the rows.
    cov_type, cov_kwds
        As in `DensityRatio.fit`.

    Returns
    -------
    DataFrame
        Lowest AIC first. A tilt that the data rule out, such as a log of zero, has its error in ``note``.

    Examples
    --------
    >>> from semiproj import compare_tilts, datasets
    >>> compare_tilts("body_mass_g ~ C(sex)", datasets.load_penguins(), ["linear", "bs(y, df=5)"]).index.tolist()
    ['bs(y, df=5)', 'linear']
    """
    if isinstance(tilts, str) or not tilts:
        raise InputError("tilts must be a list of tilts, such as ['linear', 'normal'].")
    named = (
        tilts.items()
        if isinstance(tilts, Mapping)
        else [(t if isinstance(t, str) else function_name(t), t) for t in tilts]
    )
    rows: list[dict[str, Any]] = []
    errors = []
    for name, tilt in named:
        try:
            model = DensityRatio.from_formula(formula, data, tilt=tilt, eval_env=1, **options)
        except InputError as error:
            errors.append(error)
            rows.append({"tilt": name, "note": str(error)})
            continue
        with warnings.catch_warnings(action="ignore", category=SeparationWarning):
            res = model.fit(cov_type=cov_type, cov_kwds=cov_kwds)
        test, note = res.test_fit(), "separated" if res.separated else "" if res.converged else "not converged"
        figures = {"df_model": res.df_model, "llf": res.llf, "aic": res.aic, "bic": res.bic}
        rows.append({"tilt": name, **figures, "fit_statistic": test.statistic, "fit_pvalue": test.pvalue, "note": note})
    if len(errors) == len(rows):
        raise errors[0]
    columns = ["tilt", "df_model", "llf", "aic", "bic", "fit_statistic", "fit_pvalue", "note"]
    table = pd.DataFrame(rows, columns=columns).set_index("tilt").sort_values("aic", kind="stable")
    return table if table.note.any() else table.drop(columns="note")
