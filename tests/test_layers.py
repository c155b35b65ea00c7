"""Imports go one way."""

import ast
from pathlib import Path

import semiproj

ROOT = Path(semiproj.__file__).parent
# A module may import those before it, and the other modules of its own subpackage.
ORDER = """
    exceptions plots tables datasets bases tilts likelihood columns inference density design formula terms
    weight_functions observations specification fitting analysis term_tests wald summary pictures storage
    results model comparison __init__
""".split()  # noqa: SIM905


def imports(path):
    """The modules that a file loads when it is imported."""
    for node in ast.parse(path.read_text(encoding="utf-8")).body:
        if isinstance(node, ast.ImportFrom) and node.level == len(path.relative_to(ROOT).parts):
            yield from [node.module] if node.module else (alias.name for alias in node.names)
        elif isinstance(node, ast.Import | ast.ImportFrom) and not getattr(node, "level", 0):
            yield from [node.module] if isinstance(node, ast.ImportFrom) else (alias.name for alias in node.names)


def test_imports_go_one_way():
    for path in ROOT.rglob("*.py"):
        own = path.relative_to(ROOT).parts[0].removesuffix(".py")
        used = {name.split(".")[0] for name in imports(path)}
        assert not used & set(ORDER[ORDER.index(own) + 1 :]), path
        assert "patsy" not in used or own == "formula", path
        assert "pandas" not in used or own != "likelihood", path
