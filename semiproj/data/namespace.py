"""The caller's names that a formula uses, in a form that can go to a worker or a file."""

import importlib
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from types import ModuleType
from typing import Any

import patsy
import patsy.builtins

from ..exceptions import InputError

type Namespace = dict[str, Any]
PATSY_NAMES = {name: getattr(patsy.builtins, name) for name in patsy.builtins.__all__}


@dataclass(frozen=True)
class ImportName:
    """A module, or a function in one, that is looked up when it is first needed."""

    module: str
    name: str = ""

    def load(self) -> Any:
        try:
            module = sys.modules.get(self.module) or importlib.import_module(self.module)
            return reduce(getattr, filter(None, self.name.split(".")), module)
        except ImportError, AttributeError:
            raise InputError(
                f"This needs the function {self.name!r} of the module {self.module!r}, which saved "
                "results hold only by name. Define or import it as it was, and call again."
            ) from None


def loaded(value: Any) -> Any:
    """The value with every `ImportName` in it looked up."""
    if isinstance(value, Mapping):
        return {key: loaded(item) for key, item in value.items()}
    return value.load() if isinstance(value, ImportName) else value


def _portable(value: Any) -> Any:
    if isinstance(value, ModuleType):
        return ImportName(value.__name__)
    for name, builtin in PATSY_NAMES.items():
        if value is builtin:  # patsy's transforms do not pickle
            return ImportName("patsy.builtins", name)
    return value


def capture(text: Any, depth: int) -> Namespace:
    """What the names in `text` mean `depth` frames above this function's caller."""
    if not isinstance(text, str):
        return {}
    namespace = patsy.EvalEnvironment.capture(depth + 1).namespace
    names = re.findall(r"[^\W\d]\w*", text)
    return {name: _portable(namespace[name]) for name in names if name in namespace}
