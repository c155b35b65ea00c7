"""Older formats of saved results, converted to the contents that `storage.restore` builds from."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from .blocks import Array, one_blas_thread
from .data.coder import ArrayCoder, Coder, FormulaCoder
from .data.design import Design
from .data.model_data import ModelData
from .data.namespace import ImportName
from .inference.parameters.coefficients import Coefficients
from .inference.parameters.hypothesis_test import HypothesisTest
from .likelihood.problem.problem import Problem
from .likelihood.problem.sampling import Sampling
from .likelihood.remainder.sites import SiteLikelihood, SiteVariances, site_groups
from .likelihood.table.penalty import PenalisedFit
from .results.options import FitOptions
from .tilts import Weight, bind
from .tilts.base import TiltLabels


def options_before_format_5(cluster: Array | None, **others: Any) -> FitOptions:
    """Clusters were then the only way of sampling."""
    return FitOptions(sampling=Sampling(cluster), **others)


def _code(packed: tuple[Any, ...]) -> Any:
    kind, *parts = packed
    if kind == "dict":
        return {key: _code(item) for key, item in parts[0]}
    return parts[0] if kind == "value" else ImportName(*parts)


def _column(packed: dict[str, Any]) -> pd.Series:
    if "codes" in packed:
        return pd.Series(pd.Categorical.from_codes(packed["codes"], packed["levels"]))
    return pd.Series(packed["values"]).infer_objects()


def _design(old: dict[str, Any]) -> Design:
    names = old["variables"]
    parts = zip(*old["labels"], strict=True) if len(names) > 1 else [old["labels"]]
    variables: dict[Any, Any] = {}
    for name, values in zip(names, parts, strict=True):
        variables[name] = np.array(values) if isinstance(values[0], float) else list(values)
    levels = {}
    for name in names:
        for term, (own, coding) in old["contrasts"].items():
            if term in (name, f"C({name})") or term.startswith(f"C({name},"):
                first = int(coding.any(1).argmin())
                levels[name] = [own[first], *own[:first], *own[first + 1 :]]
    return Design(
        old["matrix"],
        old["columns"],
        term_of=[term for term, _ in old["terms"]],
        terms=dict(old["terms"]),
        variables=variables,
        reference=int(old["matrix"].any(1).argmin()),
        contrasts=old["contrasts"],
        levels=levels,
        aliased=old["aliased"],
    )


def _data(outline: dict[str, Any], old: dict[str, Any] | None) -> ModelData:
    design = _design(outline["design"])
    described = ModelData(
        formula=outline["formula"],
        responses=outline["responses"],
        design=design,
        sizes=outline["sizes"],
        dropped=outline["dropped"],
        weighting=outline["weighting"],
    )
    if old is None:
        return described
    rows = pd.RangeIndex(len(old["sample"]))
    index = rows
    if "index" in old:
        levels = [pd.Index(_column(c), name=name, tupleize_cols=False) for name, c in old["index"]]
        index = levels[0] if len(levels) == 1 else pd.MultiIndex.from_arrays(levels)
    coder: Coder = ArrayCoder(design)
    if "recipe" in old:
        columns = {name: _column(column) for name, column in old["recipe"]["columns"]}
        namespace = _code(old["recipe"]["namespace"])
        kept = np.ones(len(rows), bool)
        coder = FormulaCoder(outline["formula"], columns, namespace, rows, None, kept)
    arrays = {name: old[name] for name in ("y", "sample", "freq", "weight")}
    return replace(described, **arrays, index=index, coder=coder)


def _tilt(outline: dict[str, Any], old: dict[str, Any] | None) -> dict[str, Any]:
    if old is None:
        return {"tilt": outline["tilt"], "namespace": {}}
    if "weight_function" in old:
        return {"tilt": Weight(**_code(old["weight_function"])), "namespace": {}}
    # The two-part tilt measured its terms from the origin.
    centres = [0.0] * len(outline["responses"]) if outline["tilt"] == "two-part" else None
    tilt = {"tilt": _code(old["tilt"]), "namespace": _code(old["namespace"])}
    return tilt | {"values": old["terms"], "centres": centres}


def _labels(outline: dict[str, Any], has_alpha: bool) -> TiltLabels:
    params = outline["names"]
    starts_column = [name.endswith(f":{outline['terms'][0]}") for name in params]
    column_of = (np.cumsum(starts_column, dtype=int) - 1).tolist()
    log_linear = not outline["tilt"].startswith("Weight(")
    names = outline["tilt"], outline["terms"], params, column_of, outline["term_of"]
    return TiltLabels(*names, outline["notes"], log_linear, has_alpha)


def from_format_1(state: dict[str, Any]) -> dict[str, Any]:
    outline = state["outline"]
    old = state["figures"]
    saved = state["coefficients"]
    df = None if saved["df"] is None else np.full(len(saved["slopes"]), float(saved["df"]))
    coefficients = Coefficients(
        slopes=saved["slopes"],
        covariance=saved["covariance"],
        recession=saved["flat"],
        to_params=saved["to_params"],
        clusters=saved["clusters"],
        df=df,
    )
    nobs = round(outline["sizes"].sum())
    figures = {
        "mle_retvals": state["outcome"],
        "llr": old["llr"],
        "llnull": float(-nobs * np.log(nobs)),
        "_coefficients": coefficients,
        "_homogeneity": HypothesisTest(**old["homogeneity"]),
        "_lack_of_fit": HypothesisTest(**old["lack_of_fit"]),
        "_default_limits": None,
    }
    for name in ("separation", "null_params", "theta", "multipliers", "alpha_errors"):
        figures[f"_{name}"] = old[name]
    # The summary's tests of terms and its differences are new. They need the data and their w.
    if state["data"] is None or "weight_function" in state["data"]:
        figures |= {"_term_tests": [], "_differences": ("", [], []), "_learnt": {}}
    return {
        "data": _data(outline, state["data"]),
        "tilt": _tilt(outline, state["data"]),
        "labels": _labels(outline, old["has_alpha"]),
        "options": options_before_format_5(**state["options"]),
        "figures": figures,
        "use_t": df is not None,
    }


def from_format_2(contents: dict[str, Any]) -> dict[str, Any]:
    """Its summary stays as it was saved, and its end terms begin at the pooled limits."""
    tilt = contents["tilt"] | {"horizons": [-np.inf, np.inf]}
    return contents | {"tilt": tilt, "figures": contents["figures"] | {"_learnt": {}}}


def _selected_as_in_format_3(fit: PenalisedFit) -> PenalisedFit:
    """That release's selector. It ends at a loose tolerance, so only its path gives its result."""
    affordable = int(np.clip(len(fit.table.cells.weights) / fit.table.terms.n_shared, 1, 8))
    gain = np.inf
    trusted = True
    for _ in range(100):
        ceiling = 10 * fit.variances
        for _ in range(affordable if trusted else 0):
            fit, gain = fit.reweighted(ceiling)
            if gain < 0.05:
                break
        if gain < 0.05 and (fit.variances < ceiling).all() and fit.decrement < 0.05:
            break
        before, fit = fit, fit.stepped()
        trusted = fit.point.value - before.point.value > before.decrement / 4 - 0.05
    return fit


@one_blas_thread()
def _site_variances_of_format_3(problem: Problem) -> SiteVariances:
    """Those behind the file's coefficients. It chose them twice, the second time from the first."""
    counts = problem.site_of_rows.max(1) + 1
    typical = [{"location": 0.01, "spread": 0.001, "shape": 0.001} for _ in counts]
    for term, count in enumerate(counts):
        if term != counts.argmax() and count > 50:
            del typical[term]["shape"]
    likelihood = SiteLikelihood(problem, typical)
    table = likelihood.model.table
    prior = likelihood.layout.prior(len(likelihood.nodes), 1.0)
    start = PenalisedFit.at(table, prior, 10 * prior.typical, table.evaluate(likelihood.start()))
    first = _selected_as_in_format_3(start)

    groups = site_groups(likelihood.layout, first)
    locations = [group.variance for group in groups if group.name == "location"]
    scaled = [0.01 if g.name == "location" else 0.001 + 0.1 * locations[g.term] for g in groups]
    prior = replace(prior, typical=np.array(scaled))
    second = PenalisedFit.at(table, prior, first.variances, first.curvature.evaluation)
    variances: SiteVariances = [{} for _ in counts]
    for group in site_groups(likelihood.layout, _selected_as_in_format_3(second)):
        variances[group.term][group.name] = float(group.variance)
    return variances


def from_format_3(contents: dict[str, Any]) -> dict[str, Any]:
    """It did not hold the variances of random sites, so they are found again as they were then."""
    data = contents["data"]
    if not (data.design.sites and data.has_rows):
        return contents
    problem = bind(data=data, **contents["tilt"]).likelihood.problem
    tilt = contents["tilt"] | {"site_variances": _site_variances_of_format_3(problem)}
    return contents | {"tilt": tilt}
