"""Hashes of what numba compiles into a kernel: its code, and the helpers and constants that the code names.

They are taken from the objects in memory. A source file can change after its import, as during an upgrade, so a hash
of the files could label old code as new.
"""

import hashlib
import sys
from collections.abc import Iterator
from enum import EnumType
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numba import types
from numba.extending import is_jitted

# The cache's key has the versions of these, so their functions are known by name.
_VERSIONED_PACKAGES = {"llvmlite", "numba", "numpy", *sys.stdlib_module_names}


def fingerprint(value: object) -> str:
    """Return a hash of the value and all that it refers to, which is the same in every process."""
    return hashlib.sha256(repr(_describe(value, (), [])).encode()).hexdigest()


def _describe(value: Any, names: tuple[str, ...], seen: list[object]) -> object:
    """Return nested lists of text and numbers.

    `names` are those that the code at hand uses, and so the only attributes that it can read from a module. `seen`
    holds the functions that have been described.
    """
    parts: list[object]
    if is_jitted(value):
        parts = [value.py_func, value.targetoptions]
    elif hasattr(value, "cache_info"):  # from functools.cache
        parts = [value.__wrapped__]
    elif isinstance(value, FunctionType):
        if _is_versioned(value.__module__):
            return [value.__module__, value.__qualname__]
        if value in seen:
            return seen.index(value)
        seen.append(value)
        names = tuple(_names_in(value.__code__))
        closure = [cell.cell_contents for cell in value.__closure__ or ()]
        used_globals = {name: value.__globals__[name] for name in names if name in value.__globals__}
        parts = [value.__code__, value.__defaults__, value.__kwdefaults__, vars(value), closure, used_globals]
    elif isinstance(value, CodeType):
        parts = [value.co_code, value.co_exceptiontable, value.co_consts, value.co_names, value.co_varnames]
        parts += [value.co_freevars, value.co_argcount, value.co_kwonlyargcount, value.co_flags]
    elif isinstance(value, ModuleType):
        if _is_versioned(value.__name__):
            return value.__name__
        parts = [{name: vars(value)[name] for name in names if name in vars(value)}]
        names = tuple(name for name in names if not isinstance(vars(value).get(name), ModuleType))  # ends cycles
    elif isinstance(value, types.Type):
        parts = [value.key]  # its name would leave out a named tuple's fields
    elif isinstance(value, EnumType):
        parts = [dict(value.__members__)]
    elif isinstance(value, type):
        parts = [repr(value), getattr(value, "_fields", ()), getattr(value, "_field_defaults", {})]
    elif isinstance(value, np.ndarray):
        parts = [value.dtype, value.shape, value.strides, hashlib.sha256(value.tobytes()).hexdigest()]
    elif isinstance(value, dict):
        parts = [part for name in sorted(value) for part in (name, value[name])]
    elif isinstance(value, set | frozenset):
        parts = sorted(value, key=repr)
    elif isinstance(value, tuple | list):
        parts = [*getattr(value, "_fields", ()), *value]
    else:
        return repr(value)
    return [type(value).__name__, *(_describe(part, names, seen) for part in parts)]


def _is_versioned(module: str) -> bool:
    return module.partition(".")[0] in _VERSIONED_PACKAGES


def _names_in(code: CodeType) -> Iterator[str]:
    """Yield the global and attribute names of the code, and of its inner functions and comprehensions."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
