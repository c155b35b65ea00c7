"""`over`: the name of an average over some of the data's rows."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..exceptions import InputError
from .design import short_name
from .namespace import Namespace, capture


@dataclass(frozen=True, eq=False, repr=False)
class Over:
    rows: Any
    values: dict[Any, Any]
    namespace: Namespace  # the caller's names that a query uses
    name: str = ""  # of a mask that the package made

    @classmethod
    def checked(cls, rows: Any, values: Any, depth: int) -> Over:
        """`depth` is how many frames above this one's caller the query was typed."""
        if not isinstance(rows, str) and np.ndim(rows) != 1:
            raise InputError(
                "Name the rows by a query, such as 'age > 40', or by a boolean mask, not by "
                f"{type(rows).__name__}."
            )
        if not isinstance(values, Mapping | None):
            raise InputError("values must be a dict, such as {'arm': 0}.")
        return cls(copy.copy(rows), dict(values or {}), capture(rows, depth + 1))

    @property
    def subject(self) -> str:
        return self.rows if isinstance(self.rows, str) else self.name or "the chosen rows"

    def __repr__(self) -> str:
        if not self.values:
            return self.name or f"over {self.subject}"
        return f"{short_name(self.values)}, standardised over {self.subject}"


def over(rows: Any, values: Mapping[Any, Any] | None = None) -> Over:
    """Name the average of the fitted distributions over some rows, wherever a sample can be named.

    Parameters
    ----------
    rows : str or array_like
        A query, as for ``DataFrame.query``, or a boolean mask of the data.
    values : dict, optional
        Give these columns these values in every row. The others stay as they are.

    Returns
    -------
    Over
        To pass as ``l``. Its standard errors allow for the sampling of the rows' covariates.

    Examples
    --------
    >>> from semiproj import DensityRatio, datasets, over
    >>> formula = "body_mass_g ~ C(sex) + flipper_length_mm"
    >>> fit = DensityRatio.from_formula(formula, datasets.load_penguins()).fit()
    >>> fit.mean(over("species == 'Gentoo'", {"sex": "male"})).labels
    ["mean(sex=male, standardised over species == 'Gentoo')"]
    """
    return Over.checked(rows, values, 1)
