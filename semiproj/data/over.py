"""`over`: the name of an average over some of the data's rows."""

import copy
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ..exceptions import InputError, listing
from .columns import with_unknowns
from .design import short_name
from .frame import Frame
from .namespace import Namespace, capture, loaded

FILLED = 10  # values that are tried in a gap, besides those that the query names
ABOUT_GAPS = re.compile("isna|isnull|notna|notnull|fillna")  # such a query treats them itself


def is_mask(values: Any) -> bool:
    return np.ndim(values) == 1 and pd.api.types.infer_dtype(values) == "boolean"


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

    def evaluated(self, frame: Frame) -> pd.Series:
        """The query in each row. A row with a gap is in it only if it would be with any value."""
        names = [name for name in frame.names if str(name) in self.rows]
        table = pd.DataFrame({name: with_unknowns(frame[name]) for name in names}, frame.index)
        evaluate = partial(
            pd.DataFrame.eval, expr=self.rows, engine="python", local_dict=loaded(self.namespace)
        )
        try:
            mask = evaluate(table)
            if ABOUT_GAPS.search(self.rows) or not is_mask(mask):
                return mask
            # pandas' NA sees to gaps in a comparison, but not under `not in` or in ordered labels.
            for name in table.columns[table.isna().any()]:
                is_known = table[name].notna()
                for position, value in enumerate(table[name].dropna().unique()):
                    if position < FILLED or str(value).removesuffix(".0") in self.rows:
                        filled = table.fillna({name: value})
                        mask &= evaluate(filled) | is_known
        except (NameError, SyntaxError, TypeError, ValueError) as error:
            raise InputError(
                f"Cannot evaluate {self.rows!r}: {error}. The columns are "
                f"{listing(frame.names)}. For any other, pass a boolean mask."
            ) from None
        return mask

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
