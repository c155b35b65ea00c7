"""The results' copying, saving and loading. `semiproj.storage` defines what a pickle holds."""

import copy
import pickle
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import IO, Any, Self

from ..exceptions import InputError
from ..likelihood.problem.sampling import Sampling
from ..tilts import without_rows
from .summary import SummaryMethods

# The cached properties that the summary, theta and the Wald tests need. They outlive the data.
FIGURES = (
    "mle_retvals",
    "llr",
    "llnull",
    "_coefficients",
    "_tested",
    "_separation",
    "_null_params",
    "_homogeneity",
    "_lack_of_fit",
    "_theta",
    "_multipliers",
    "_alpha_errors",
    "_term_tests",
    "_differences",
    "_learnt",
    "_site_figures",
    "_default_limits",
)


class SavingMethods(SummaryMethods):
    def _figures(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in FIGURES}

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))  # a fit never changes, so the copy shares it
        twin.__dict__.update(self.__dict__)
        twin.model = copy.copy(self.model)
        twin.__dict__["mle_retvals"] = dict(self.mle_retvals)
        for name in ("params", "bse"):
            twin.__dict__.pop(name, None)
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self.__copy__()

    def remove_data(self) -> None:
        """Drop the observations.

        The summary, `theta` and the Wald tests still work. The samples' labels remain, and for a
        covariate those are its values.

        Examples
        --------
        >>> import copy
        >>> light = copy.deepcopy(res)
        >>> light.remove_data()
        >>> str(light.summary()) == str(res.summary())
        True
        """
        tilt = without_rows(self._tilt)
        options = replace(self._options, sampling=Sampling())
        light = type(self)(self.model._with_tilt(tilt), tilt, options, **self._figures())
        light.use_t = self.use_t
        self.__dict__ = light.__dict__

    def save(self, fname: str | PathLike[str] | IO[bytes], remove_data: bool = False) -> None:
        """Write a pickle of plain data, which later releases can load.

        Parameters
        ----------
        fname : path or binary file
        remove_data : bool
            Leave the observations out of the file. These results keep them.

        Examples
        --------
        >>> import io, semiproj
        >>> file = io.BytesIO()
        >>> res.save(file)
        >>> semiproj.load(io.BytesIO(file.getvalue())).params.equals(res.params)
        True
        """
        results = self
        if remove_data:
            results = copy.copy(self)
            results.remove_data()
        content = pickle.dumps(results, protocol=5)  # before the file is touched
        if isinstance(fname, str | PathLike):
            Path(fname).write_bytes(content)
        else:
            fname.write(content)

    @classmethod
    def load(cls, fname: str | PathLike[str] | IO[bytes]) -> Self:
        """Read what `save` wrote. Like any pickle, a file can run code: load only those you trust.

        Parameters
        ----------
        fname : path or binary file

        Returns
        -------
        DensityRatioResults

        Examples
        --------
        >>> import io, pickle
        >>> DensityRatioResults.load(io.BytesIO(pickle.dumps(res))).nobs
        342
        """
        content = Path(fname).read_bytes() if isinstance(fname, str | PathLike) else fname.read()
        results = pickle.loads(content)
        if not isinstance(results, cls):
            raise InputError(
                f"The file holds a {type(results).__name__}, not the results of a DensityRatio."
            )
        return results
