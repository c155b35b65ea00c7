"""`ModelData`: the validated rows of a model, with their labels and their frozen design."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ..blocks import Array, Index
from ..exceptions import InputError, UnavailableError, UnknownSampleError, listing
from .coder import ArrayCoder, Coder, FormulaCoder
from .columns import plain
from .design import Design
from .frame import Frame, kept_rows
from .over import Over, is_mask
from .surv import Atoms, turnbull_atoms

NO_ROWS = np.zeros(0, int)


@dataclass(frozen=True)
class ModelData:
    # What remains after remove_data()
    formula: str | None
    responses: list[str]
    design: Design
    sizes: Array
    dropped: int
    weighting: list[str]  # "frequency", "sampling" or both
    categories: dict[str, list[Any]] = field(default_factory=dict)  # ordered; coded 1, 2, ...
    censored: dict[str, int] = field(default_factory=dict)  # counts by kind
    # The rows
    y: Array = field(default_factory=lambda: NO_ROWS)  # responses x rows
    sample: Array = field(default_factory=lambda: NO_ROWS)
    freq: Array | None = None
    weight: Array | None = None
    bounds: Array | None = None  # under censoring; y is then the last atom that a row allows
    entry: Array | None = None  # a row is seen only if its response exceeds this
    index: pd.Index | None = None
    coder: Coder | None = None
    coder_samples: Array | None = None  # in a resample: its samples' numbers in the coder
    source_rows: Array | None = None  # in a resample: its rows' numbers in the data
    frame: Frame | None = field(default=None, repr=False)  # where other columns are looked up

    @property
    def has_rows(self) -> bool:
        return bool(len(self.sample))

    @property
    def are_times(self) -> bool:
        """Whether the response is censored, and only on the right."""
        return bool(self.censored) and {*self.censored} <= {"right", "entered late"}

    def require_rows(self) -> None:
        if not self.has_rows:
            raise UnavailableError(
                "This needs the data, which remove_data() has removed. Fit the model again."
            )

    def without_rows(self) -> ModelData:
        described = (self.formula, self.responses, self.design, self.sizes, self.dropped)
        return ModelData(*described, self.weighting, self.categories, self.censored)

    @cached_property
    def censoring(self) -> Atoms | None:
        return None if self.bounds is None else turnbull_atoms(self.bounds)

    def take(self, rows: Array) -> ModelData:
        """A resample of these rows, each counted once."""
        present, sample = np.unique(self.sample[rows], return_inverse=True)
        y = self.y[:, rows]
        bounds = None if self.bounds is None else self.bounds[:, rows]
        if bounds is not None:
            atoms = turnbull_atoms(bounds)
            y = atoms.values[atoms.last][None]
        return replace(
            self,
            design=self.design.take(present),
            sizes=np.bincount(sample).astype(float),
            y=y,
            sample=sample,
            freq=None,
            weight=None if self.weight is None else self.weight[rows],
            bounds=bounds,
            entry=None if self.entry is None else self.entry[rows],
            index=None,
            coder_samples=present if self.coder_samples is None else self.coder_samples[present],
            source_rows=rows if self.source_rows is None else self.source_rows[rows],
            frame=self._source,
        )

    def response(self, name: str | None) -> int:
        if name is None and len(self.responses) == 1:
            return 0
        if name not in self.responses:
            raise InputError(
                f"Say which response: pass response= one of {listing(self.responses)}."
            )
        return self.responses.index(name)

    @property
    def table(self) -> Frame:
        """The user's; or in results that were saved, one with the rows in use and no columns."""
        return self.frame or Frame({"": self.sample}, self.index)

    # Naming distributions

    @property
    def _coder(self) -> Coder:
        self.require_rows()
        assert self.coder is not None
        return self.coder

    @property
    def _source(self) -> Frame:
        """The user's table; or in results that were saved, the columns of the design."""
        if self.frame is not None:
            return self.frame
        if isinstance(coder := self._coder, FormulaCoder):
            frame = Frame(coder.columns or {"": coder.kept}, coder.index)
            frame.kept = coder.kept
            return frame
        variables = self.design.variables.items()
        return Frame({name: np.take(each, self.sample) for name, each in variables}, self.index)

    def _in_use(self, column: pd.Series) -> pd.Series:
        column = kept_rows(column, self._source.kept)
        return column if self.source_rows is None else column.iloc[self.source_rows]

    @property
    def columns(self) -> list[Any]:
        """The names of those that the design is made from."""
        return self._coder.names

    def column(self, name: Any) -> pd.Series:
        """Any of the user's columns, by name or by value, in the rows that are used."""
        frame = self._source
        return plain(self._in_use(frame.aligned(name, "by") if np.ndim(name) else frame[name]))

    def members(self, over: Over) -> Array:
        """Whether each row in use is among those named."""
        if over.name:  # the package made it, of the rows in use
            return over.rows
        frame = self._source
        if isinstance(over.rows, str):
            mask = over.evaluated(frame)
        else:
            mask = frame.aligned(over.rows, "The mask")
        if not is_mask(mask):
            raise InputError(f"{over.subject!r} must be true or false in each row, as 'x == 1' is.")
        members = self._in_use(mask).astype("boolean").to_numpy(bool, na_value=False)
        if not members.any():
            raise InputError(f"No row that the model uses is among {over.subject!r}.")
        return members

    def code(self, rows: Any) -> Array:
        """The design's rows for new data, given by name or by position; NaN where incomplete."""
        names = self._coder.names
        if isinstance(rows, pd.Series) and rows.name in names and not rows.index.isin(names).any():
            rows = rows.to_frame()  # a column, and not a row
        if not hasattr(rows, "keys") and not hasattr(rows, "columns"):
            values = np.array(rows, object)
            if isinstance(self.coder, ArrayCoder):
                values = self.coder.without_constants(values)
            if values.size % len(names) or values.shape[1:2] not in ((), (len(names),)):
                raise InputError(f"New rows need a value for each of {listing(names)}.")
            rows = dict(zip(names, values.reshape(-1, len(names)).T, strict=True))
        frame = Frame(rows)
        if not (names and frame.length):
            return np.zeros((frame.length, self.design.rows.shape[1]))
        available = [*frame.names, *self.design.site_columns]
        if absent := [name for name in names if name not in available]:
            raise InputError(f"The new rows need a value for {listing(absent)}.")
        new_site = pd.Series([object()] * frame.length)
        columns = {name: plain(frame[name]) if name in frame.names else new_site for name in names}
        return self._coder.code(columns)

    def design_rows(self, l: Any, samples: Index = slice(None)) -> Array:
        """The rows of the design that a label, a tuple or a dict stands for.

        That is one row, or one for each of the `samples` if a dict leaves columns out.
        """
        design = self.design
        if not isinstance(l, Mapping | pd.Series):
            return self._labelled_row(l)
        names = self._coder.names
        given = {name: l[name] for name in names if name in l}
        if any(np.ndim(value) or pd.isna(value) for value in given.values()):
            raise InputError(f"Give one value for each of {listing(given)}; predict() takes many.")
        if not names:
            return design.matrix
        if len(given) == len(names):
            sample = design.position(tuple(given.values()) if len(names) > 1 else given[names[0]])
            return self._complete(self.code(given)) if sample is None else design.rows[[sample]]
        if unknown := [name for name in l.keys() if name not in names]:  # noqa: SIM118
            raise InputError(f"The design has no {listing(unknown)}; it has {listing(names)}.")
        in_coder = samples if self.coder_samples is None else self.coder_samples[samples]
        return self._coder.code_with(given, in_coder)

    def _labelled_row(self, l: Any) -> Array:
        """1 x columns: the row of a sample's label, or of a new value for every variable."""
        design = self.design
        sample = 0 if l is None and len(design) == 1 else design.position(l)
        if sample is not None:
            return design.rows[[sample]]
        if hasattr(l, "columns"):
            raise InputError("This takes one row at a time, such as frame.iloc[0].")
        if l is None or isinstance(l, list) or not self._coder.names:
            raise UnknownSampleError(f"{design.no_such(l)} Name one sample at a time.")
        parts = l if isinstance(l, tuple) else (l,)
        if len(parts) != len(design.variables) or any(np.ndim(part) for part in parts):
            first = self._coder.names[0]
            message = design.no_such(l)
            if len(design.variables) > 1:
                message += f" A dict such as {{{first!r}: ...}} averages over the other variables."
            raise UnknownSampleError(message)
        try:
            return self._complete(self.code([parts]))
        except InputError as error:
            one_factor = len(design.variables) == 1 and design.contrasts
            message = design.no_such(l)
            if not one_factor:
                message += f" {error}"
            raise UnknownSampleError(message) from None

    @staticmethod
    def _complete(rows: Array) -> Array:
        if np.isnan(rows).any():
            raise InputError("The formula has no value at that row.")
        return rows

    def variables_in(self, rows: Any) -> pd.DataFrame:
        """The columns of a frame that the design uses."""
        frame = Frame(rows)
        names = [name for name in self._coder.names if name in frame.names]
        if not self._coder.names:
            raise InputError("There is only one sample, which no frame can name. Leave it out.")
        if not names:
            raise InputError(f"The frame has none of the columns {listing(self._coder.names)}.")
        return pd.DataFrame({name: plain(frame[name]) for name in names})

    def listed(self, l: Any) -> list[Any] | None:
        """The labels, if `l` is a list or a frame of them, or None for all; None for one sample."""
        if l is None:
            return self.design.labels if len(self.design) > 1 else None
        if hasattr(l, "columns"):
            return self.variables_in(l).to_dict("records")
        kinds = list | range | np.ndarray | pd.Index | pd.api.extensions.ExtensionArray
        return list(l) if isinstance(l, kinds) else None
