"""Finds a user's object from its name on the command line."""

import sys
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

from ensprompt_chains.errors import InputError


def import_object(reference: str) -> Any:
    """The object that `file.py:name` or `module:name` stands for. This runs the module."""
    source, _, name = reference.rpartition(":")
    is_file = source.endswith(".py")
    if not name or not (is_file or all(part.isidentifier() for part in source.split("."))):
        raise InputError(f"{reference!r} names no object. Write file.py:name or module:name.")
    _search_first(Path.cwd())
    try:
        module = _import_file(Path(source)) if is_file else import_module(source)
    except ModuleNotFoundError as error:
        raise InputError(
            f"{source} cannot be imported: {error}. Check the name, or install the package."
        ) from None
    except SystemExit:  # Its status would become the command's, and zero reads as a pass.
        raise InputError(
            f'{source} exits when it is imported. Put that code under if __name__ == "__main__".'
        ) from None
    try:
        return attrgetter(name)(module)
    except AttributeError:
        raise InputError(f"{source} has no {name!r}. Define it at the top level.") from None


def _import_file(path: Path) -> ModuleType:
    # The file may share its name with a module that is in use.
    name = path.stem if path.stem not in sys.modules else f"_user_{path.stem}"
    spec = spec_from_file_location(name, path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise InputError(f"There is no file {path}. Give its path from the current folder.")
    _search_first(path.resolve().parent)
    module = sys.modules[name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _search_first(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
