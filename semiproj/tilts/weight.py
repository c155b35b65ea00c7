"""The paper's general weight function w(y, theta), one for each sample but the reference."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg

from ..blocks import Array
from ..data.columns import some_rows
from ..data.design import check_size
from ..data.model_data import ModelData
from ..data.namespace import ImportName, loaded
from ..exceptions import IRREGULAR, InputError, listing
from ..likelihood.empirical.multipliers import LogWeights, WeightDual
from ..likelihood.optimize.solver import Restriction
from ..likelihood.problem.problem import Problem
from .base import Tilt, TiltLabels, as_points, function_name, observations
from .sample_weight import SampleWeight

type Function = Callable[..., Any]


@dataclass(frozen=True)
class Weight:
    """The paper's general weight function: g_l(y) = w(y, theta_l) g_ref(y).

    Parameters
    ----------
    w : callable or dict
        ``w(y, theta)``, positive and vectorised over the array ``y``. A known weight is ``w(y)``,
        with no `start`. A dict maps the label of each sample but the reference to its own function.
    start : array_like or dict, optional
        Starting values, which also fix the length of theta; by label if the samples differ.
    normalize : bool, default True
        If True, a free constant exp(alpha) multiplies w. If False, w stands as given, and the
        masses of the paper's Eq. (3) are found through its Lagrange multipliers.
    gradient, hessian : callable or dict, optional
        Derivatives of w in theta, of shapes (n, d) and (n, d, d). Central differences stand in for
        those left out.

    Examples
    --------
    >>> from semiproj import DensityRatio, tilts
    >>> rng = np.random.default_rng(0)
    >>> y = np.r_[rng.gamma(2, size=300), rng.gamma(3, size=200)]
    >>> group = ["plain"] * 300 + ["sized"] * 200
    >>> power = tilts.Weight(lambda y, theta: y ** theta[0], start=[0.0])
    >>> DensityRatio(y, group, tilt=power).fit().params.round(1).tolist()
    [1.0]
    >>> length_bias = tilts.Weight(lambda y: y)
    >>> round(DensityRatio(y, group, tilt=length_bias).fit().mean("plain").value, 1)
    1.9
    """

    w: Function | Mapping[Any, Function]
    start: ArrayLike | Mapping[Any, ArrayLike] = ()
    normalize: bool = True
    gradient: Function | Mapping[Any, Function] | None = field(default=None, kw_only=True)
    hessian: Function | Mapping[Any, Function] | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        functions = self.w.values() if isinstance(self.w, Mapping) else [self.w]
        if not all(callable(each) or isinstance(each, ImportName) for each in functions):
            raise InputError("w must be a function w(y, theta), or a dict of them by sample label.")


class WeightTilt(Tilt):
    """The anchor is the reference, and the design's rows are indicators of the other samples."""

    cure_for_separation = (
        "Or else w does not identify theta here. Use a w with fewer parameters, or merge samples."
    )

    def __init__(self, weight: Weight, data: ModelData) -> None:
        self.weight = weight
        self.data = data
        self.normalize = weight.normalize
        self._latest: tuple[bytes, LogWeights] | None = None

    @cached_property
    def _problem(self) -> Problem:
        data = self.data
        data.require_rows()
        design = data.design
        if len(design.columns) != len(design.others):
            raise InputError(
                "A tilts.Weight gives each sample its own theta, so the design must too: "
                "write y ~ C(group) or y ~ C(a) * C(b), or use an exponential tilt."
            )
        if data.censoring is not None:
            raise InputError("A censored response needs an exponential tilt, not a tilts.Weight.")
        rows, atoms = observations(data)
        y = data.y[:, atoms]
        indicators = np.eye(len(design))[:, design.others]
        return Problem.tabulate(y, np.ones((1, y.shape[1])), indicators, design.reference, rows)

    @cached_property
    def _functions(self) -> dict[int, SampleWeight]:
        """By sample."""
        y = as_points(self._problem.values)
        design = self.data.design
        labels = [design.labels[k] for k in design.others]
        names = ("w", "start", "gradient", "hessian")
        options = {name: loaded(getattr(self.weight, name)) for name in names}
        for name, option in options.items():
            if not isinstance(option, Mapping):
                options[name] = dict.fromkeys(labels, option)
            elif set(option) - set(labels) or (name == "w" and len(option) < len(labels)):
                raise InputError(
                    f"A dict in tilts.Weight needs the keys {listing(labels)}, not "
                    f"{listing(option)}. The reference, {design.label(design.reference)!r}, has "
                    "w = 1; C(group, Treatment(label)) picks another."
                )
        functions = {}
        for sample, label in zip(design.others, labels, strict=True):
            own = {name: option.get(label) for name, option in options.items()}
            functions[sample] = SampleWeight(label, y, **own, normalize=self.normalize)
        return functions

    # The family of weights that the likelihood sees

    @cached_property
    def owner(self) -> Array:
        return np.array([k for k, each in self._functions.items() for _ in each.start], int)

    @cached_property
    def initial(self) -> Array:
        return np.concatenate([each.initial for each in self._functions.values()])

    @cached_property
    def constant_at(self) -> Array | None:
        found = [each.constant_at() for each in self._functions.values()]
        constant = [slopes for slopes in found if slopes is not None]
        return np.concatenate(constant) if len(constant) == len(found) else None

    def log_weights(self, slopes: Array) -> LogWeights:
        latest = self._latest
        if latest is None or latest[0] != slopes.tobytes():
            pairs = [(each, slopes[self.owner == k]) for k, each in self._functions.items()]
            value = np.array([each.log(own) for each, own in pairs])
            weights = LogWeights(
                np.insert(value, self.data.design.reference, 0, axis=0),
                np.concatenate([each.first(own) for each, own in pairs]),
                [each.second(own) for each, own in pairs],
            )
            self._latest = latest = slopes.tobytes(), weights
        return latest[1]

    # The Tilt protocol

    @cached_property
    def likelihood(self) -> WeightDual:
        check_size(len(self.owner), "The model")
        likelihood = WeightDual(self._problem, self, self.normalize)
        if not likelihood.evaluate(likelihood.start()).value > -np.inf:
            raise InputError(
                "The constraint set is empty: no distribution on the data makes every w average "
                "to one, as when w lies above one, or below it, at every observation. Change "
                "start, or pass normalize=True."
            )
        return likelihood

    @cached_property
    def to_params(self) -> Array:
        return linalg.block_diag(*(each.axes for each in self._functions.values()))

    @cached_property
    def labels(self) -> TiltLabels:
        design = self.data.design
        lengths = [len(each.start) for each in self._functions.values()]
        terms = [f"theta{j}" for j in range(max(lengths))]
        stem = ":".join(map(str, design.variables))
        columns = design.columns
        if not np.array_equal(design.matrix, self._problem.design):  # they name no one sample
            columns = [f"{stem}[{design.labels[k]}]" for k in design.others]
        owners = [(j, term) for j, length in enumerate(lengths) for term in terms[:length]]
        name = "by sample" if isinstance(self.weight.w, Mapping) else function_name(self.weight.w)
        return TiltLabels(
            name=f"Weight({name}{'' if self.normalize else ', as given'})",
            terms=terms,
            params=[f"{columns[j]}:{term}" for j, term in owners],
            column_of=[j for j, _ in owners],
            term_of=[design.term_of[0] if len(design.variables) == 1 else stem] * len(owners),
            notes=[],
            log_linear=False,
            has_alpha=self.normalize,
        )

    @property
    def design_map(self) -> Array:
        return np.eye(len(self.data.design.others))

    def arguments(self) -> dict[str, Any]:
        return {"tilt": self.weight, "namespace": {}}

    def resampled(self, rows: Array) -> WeightTilt:
        twin = WeightTilt(self.weight, self.data.take(rows))
        if len(twin.data.design) == len(self.data.design):
            twin.labels = self.labels
        return twin

    def standardised(self, design_rows: Array) -> Array:
        same = (design_rows[:, None] == self.data.design.matrix).all(2)
        if not same.any(1).all():
            raise InputError(
                "With a tilts.Weight only the samples in the data have a distribution."
            )
        return self._problem.design[same.argmax(1)]

    def _sample(self, row: Array) -> int:
        return int(self._problem.sample_at(row[None])[0])

    def log_weight(self, slopes: Array, row: Array, y: Array) -> tuple[Array, Array]:
        gradient = np.zeros((y.shape[1], len(slopes)))
        if not row.any():
            return np.zeros(y.shape[1]), gradient
        sample = self._sample(row)
        own = self.owner == sample
        function = self._functions[sample]
        value = function.log(slopes[own], as_points(y))
        if not np.isfinite(value).all():
            where = some_rows(~np.isfinite(value), as_points(y))
            raise InputError(f"The weight function is not positive and finite for {where}.")
        gradient[:, own] = function.numeric_first(slopes[own], as_points(y)).T
        return value, gradient

    def linear_terms(self, slopes: Array, row: Array, y: Array) -> Array:
        return self.log_weight(slopes, row, y)[1].T

    def constant_gradient(self, design_rows: Array) -> Array:
        return np.zeros((len(design_rows), len(self.owner)))

    def sample_slopes(self, slopes: Array) -> Array:
        table = np.full((len(self.data.design), len(self.labels.terms)), np.nan)
        for sample, function in self._functions.items():
            table[sample, : len(function.start)] = function.axes @ slopes[self.owner == sample]
        return table

    def slope_gradient(self, sample: int) -> Array:
        own = self.to_params[self.owner == sample]
        return np.pad(own, ((0, len(self.labels.terms) - len(own)), (0, 0)))

    def drift(self, design_rows: Array, recession: Array) -> Array:
        owns = self._problem.sample_at(design_rows)[:, None] == self.owner
        return (owns[:, :, None] * recession).reshape(len(design_rows), -1)

    def alike(self, first: Array, second: Array) -> Restriction | str:
        """Samples with one w are alike if their thetas are; like the reference if w is constant."""
        if len(first) > 1:
            return "a weight function has no parameters for a factor's level as a whole"
        samples = self._sample(first[0]), self._sample(second[0])
        equations = self.slope_gradient(samples[0]) - self.slope_gradient(samples[1])
        equations = equations[equations.any(1)]
        if self.data.design.reference in samples:
            null = self.likelihood.null_slopes
            return IRREGULAR if null is None else Restriction.linear(equations, equations @ null)
        if self._functions[samples[0]].w is not self._functions[samples[1]].w or not len(equations):
            return "the two samples have no parameters in common"
        return Restriction.linear(equations, np.zeros(len(equations)))
