"""All that a kernel's machine code is made from, as a checksum.

numba compiles a function's bytecode, with the values that its global names have at that time. So the checksum is of
those, and of the same for each function that it calls, in whichever module they were defined. No file is read.
"""

import sys
from enum import Enum
from functools import cache
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import xxhash

_LIBRARIES = sys.stdlib_module_names | {"numpy", "numba", "llvmlite"}  # Their versions are in each file's name.
_CONSTANTS = int, float, complex, str, bytes, np.generic, np.dtype, type(None), type(Ellipsis)


class Wrapper:
    """Stands for a function that numba compiles with some options."""

    _function: Any
    _options: dict[str, Any]


def fingerprint(*values: Any) -> str:
    """The checksum of some kernels, classes or constants. It is the same in every process."""
    return xxhash.xxh3_64_hexdigest(repr(_description(values)).encode())


def _description(value: Any, names: frozenset[str] = frozenset()) -> Any:
    """A value as nested lists of constants. Of a module, only the members with those `names` count."""
    if isinstance(value, _CONSTANTS):
        return value
    if isinstance(value, tuple):
        return [getattr(value, "_fields", ()), *(_description(member) for member in value)]
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    if isinstance(value, np.ndarray):
        return [value.dtype, value.shape, xxhash.xxh3_64_hexdigest(value.tobytes())]
    if isinstance(value, CodeType):
        arguments = value.co_argcount, value.co_varnames
        return [arguments, value.co_code, value.co_exceptiontable, value.co_names, _description(value.co_consts)]
    if isinstance(value, Wrapper):
        return [_of_function(value._function), _description(tuple(value._options.items()))]
    if isinstance(value, ModuleType):
        return value.__name__ if _is_of_library(value.__name__) else _members(vars(value), names)
    if isinstance(value, np.ufunc):
        return value.__name__
    if callable(value) and _is_of_library(value.__module__):
        return [value.__module__, value.__name__]
    if isinstance(value, FunctionType):
        return _of_function(value)
    if isinstance(value, type) and issubclass(value, Enum):
        return list(value)
    if isinstance(value, type) and issubclass(value, tuple):
        return [value.__qualname__, getattr(value, "_fields", ()), getattr(value, "_field_defaults", {})]
    raise TypeError(f"A kernel uses {value!r}, whose changes the cache of kernels could not see.")


@cache
def _of_function(function: FunctionType) -> str:
    enclosed = tuple(cell.cell_contents for cell in function.__closure__ or ())
    used = _members(function.__globals__, _names_in(function.__code__) - {function.__name__})
    return fingerprint(function.__code__, function.__defaults__, enclosed, repr(used))


def _members(namespace: dict[str, Any], names: frozenset[str]) -> list[Any]:
    return [[name, _description(namespace[name], names - {name})] for name in sorted(names & namespace.keys())]


def _names_in(code: CodeType) -> frozenset[str]:
    """The globals and attributes that some code names, with those of the functions defined in it."""
    inner = [_names_in(constant) for constant in code.co_consts if isinstance(constant, CodeType)]
    return frozenset(code.co_names).union(*inner)


def _is_of_library(module: str) -> bool:
    return module.partition(".")[0] in _LIBRARIES
