"""Every example in the docstrings, the README and the reference pages runs."""

import doctest
import importlib
import inspect
import pkgutil
from pathlib import Path

import numpy as np
import pytest

import semiproj

ROOT = Path(__file__).parent.parent
FLAGS = doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS
MODULES = [module.name for module in pkgutil.walk_packages(semiproj.__path__, "semiproj.")]


def test_docstrings(penguins):
    names = {name: getattr(semiproj, name) for name in semiproj.__all__} | {"np": np, "res": penguins}
    outcomes = [doctest.testmod(importlib.import_module(name), extraglobs=names, optionflags=FLAGS) for name in MODULES]
    assert sum(each.attempted for each in outcomes) > 80 and not sum(each.failed for each in outcomes)


@pytest.mark.parametrize(
    "page", [ROOT / "README.rst", *sorted(ROOT.glob("vignettes/*.rst"))], ids=lambda page: page.name
)
def test_pages(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert not doctest.testfile(str(page), module_relative=False, optionflags=FLAGS, encoding="utf-8").failed


def test_public_names_have_examples():
    modules = [semiproj, semiproj.bases, semiproj.tilts, semiproj.datasets]
    public = [getattr(module, name) for module in modules for name in module.__all__]
    public += [m for name, m in vars(semiproj.DensityRatioResults).items() if inspect.isfunction(m) and name[0] != "_"]
    assert [each for each in public if not inspect.ismodule(each) and ">>>" not in (each.__doc__ or "")] == []
