"""Imports go one way, wherever in a file they stand."""

import ast
import graphlib
from importlib.util import resolve_name
from pathlib import Path

import semiproj

ROOT = Path(semiproj.__file__).parent
# A module may import the layers before its own, and the other modules of that layer.
ORDER = """
    exceptions blocks arrays plots tables datasets bases
    likelihood.problem likelihood.optimize likelihood.table likelihood.empirical
    likelihood.remainder data tilts
    inference.variances inference.distributions inference.parameters inference.estimates
    density results model comparison migrations storage
""".split()  # noqa: SIM905


def module_name(path):
    return ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__")


MODULES = {module_name(path): path for path in ROOT.rglob("*.py")}


def imports(name):
    path = MODULES[name]
    package = name if path.stem == "__init__" else name.rpartition(".")[0]
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                yield f"{source}.{alias.name}" if f"{source}.{alias.name}" in MODULES else source


def test_there_is_no_cycle():
    graph = {name: set(imports(name)) & set(MODULES) for name in MODULES}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(MODULES)


def layer_of(name):
    return next(layer for layer in ORDER if f"{name}.".startswith(f"semiproj.{layer}."))


def test_each_layer_uses_only_those_below_it():
    for name in set(MODULES) - {"semiproj", "semiproj.likelihood", "semiproj.inference"}:
        own = layer_of(name)
        used = set(imports(name))
        layers = {layer_of(each) for each in used if each.startswith("semiproj.")}
        assert "semiproj" not in used and layers <= set(ORDER[: ORDER.index(own) + 1]), name
        libraries = {each.split(".")[0] for each in used}
        assert "patsy" not in libraries or own == "data", name
        assert "pandas" not in libraries or not own.startswith("likelihood"), name
