"""Every example in the docstrings, the README and the reference pages runs."""

import doctest
import importlib
import inspect
import pkgutil
import re
from pathlib import Path

import numpy as np
import pytest

import semiproj

ROOT = Path(__file__).parent.parent
FLAGS = doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS
MODULES = [module.name for module in pkgutil.walk_packages(semiproj.__path__, "semiproj.")]


def test_docstrings(penguins):
    names = {name: getattr(semiproj, name) for name in semiproj.__all__} | {
        "np": np,
        "res": penguins,
    }
    outcomes = [
        doctest.testmod(importlib.import_module(name), extraglobs=names, optionflags=FLAGS)
        for name in MODULES
    ]
    assert sum(each.attempted for each in outcomes) > 80 and not sum(
        each.failed for each in outcomes
    )


@pytest.mark.parametrize(
    "page", [ROOT / "README.rst", *sorted(ROOT.glob("vignettes/*.rst"))], ids=lambda page: page.name
)
def test_pages(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert not doctest.testfile(
        str(page), module_relative=False, optionflags=FLAGS, encoding="utf-8"
    ).failed


def public_objects():
    modules = [semiproj, semiproj.bases, semiproj.tilts, semiproj.datasets]
    for module in modules:
        for each in (getattr(module, name) for name in module.__all__):
            if not inspect.ismodule(each):
                yield each
            for name, method in inspect.getmembers(each, callable) if inspect.isclass(each) else ():
                if name[0] != "_" and getattr(method, "__module__", "").startswith("semiproj"):
                    yield method


@pytest.mark.parametrize(
    "each", dict.fromkeys(public_objects()), ids=lambda each: each.__qualname__
)
def test_public_names_document_their_arguments_result_and_use(each):
    text = inspect.getdoc(each) or ""
    assert ">>>" in text
    if not inspect.isclass(each):
        signature = inspect.signature(each)
        described = text.partition("Parameters\n")[2].partition("Returns\n")[0]
        heads = " ".join(line for line in described.splitlines() if line[:1].strip())
        assert set(signature.parameters) - {"self"} <= set(re.findall(r"\w+", heads))
        assert "Returns\n" in text or signature.return_annotation is None


def test_every_public_attribute_is_described():
    for kind in filter(inspect.isclass, public_objects()):
        for name, member in inspect.getmembers_static(kind):
            function = getattr(member, "fget", getattr(member, "func", None))
            if name[0] != "_" and getattr(function, "__module__", "").startswith("semiproj"):
                listed = re.search(rf"^(\w+, )*{name}\b.* :", inspect.getdoc(kind), re.MULTILINE)
                assert member.__doc__ or listed, f"{kind.__name__}.{name}"


def test_the_interface_names_everything_public():
    page = (ROOT / "vignettes" / "interface.rst").read_text(encoding="utf-8")
    modules = [semiproj, semiproj.bases, semiproj.tilts, semiproj.datasets]
    names = {name for module in modules for name in module.__all__}
    assert names <= set(re.findall(r"\w+", page))
