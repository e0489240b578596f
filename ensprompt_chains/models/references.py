"""Finds the Runnables that a function or an object refers to, without running any of its code."""

import gc
import sys
from collections import deque
from collections.abc import Iterator
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

from langchain_core.runnables import Runnable

# The search is breadth-first, so what these limits leave out is data, or far from the root.
_MAX_OBJECTS = 20_000
_MAX_MEMBERS = 1_000
# Their globals hold no model of a user's.
_FRAMEWORKS = {*sys.stdlib_module_names, "ensprompt_chains", "langchain_core", "pydantic"}


def runnables_used_by(root: object) -> Iterator[Runnable[Any, Any]]:
    """`RunnableLambda.deps` needs the source, and misses helpers, defaults and dicts of models."""
    queue, seen = deque([root]), {id(root): root}
    while queue:
        for one in _references(queue.popleft()):
            if id(one) in seen or not gc.is_tracked(one):  # Text and numbers refer to nothing.
                continue
            seen[id(one)] = one
            if issubclass(type(one), Runnable):  # `isinstance` would wake a lazy proxy.
                yield one
            elif len(seen) < _MAX_OBJECTS:
                queue.append(one)


def _references(value: Any) -> list[Any]:
    kind = type(value)
    if kind is FunctionType:
        return _used_by_function(value)
    if issubclass(kind, type):
        return [] if _is_framework(value) else [*vars(value).values(), *value.__bases__]
    if issubclass(kind, ModuleType | FrameType):
        return []
    members = gc.get_referents(value)
    return members if len(members) <= _MAX_MEMBERS else []


def _used_by_function(function: FunctionType) -> list[Any]:
    """Its closure and defaults, and what it names: globals, and attributes of modules."""
    names = [] if _is_framework(function) else list(_names_in(function.__code__))
    found = [
        *gc.get_referents(*function.__closure__ or ()),
        *(function.__defaults__, function.__kwdefaults__, vars(function)),
        *map(function.__globals__.get, names),
    ]
    modules = [vars(one) for one in found if type(one) is ModuleType]
    return found + [module.get(name) for module in modules for name in names]


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names_in(inner)


def _is_framework(definition: Any) -> bool:
    return str(getattr(definition, "__module__", "")).partition(".")[0] in _FRAMEWORKS
