"""Calling a compiled function through ctypes, by numba's convention.

That is `int32 status = function(result *, exception **, values...)`. Tuples are passed as their members, and an array
as the fields of `_array_struct`.
"""

import ctypes
import pickle
from collections.abc import Iterator
from enum import IntEnum
from functools import cache
from typing import Any

import numpy as np

from .linking import release

_RETURNED = 0, -2  # the status after a function has given a value, and after it has given None
_NUMPY_TYPES = {bool: np.bool_, int: np.int64, float: np.float64}
_INT64_LIMIT = 1 << 63


def flatten(arguments: tuple[Any, ...], values: list[Any]) -> tuple[Any, ...]:
    """Add the numbers by which some arguments are passed to `values`, and give all that decides their types for numba.

    That is the tuple's class, and then each member's type. An array's is its class, dtype, dimensions and layout, and
    whether it can be written.
    """
    types: list[Any] = [type(arguments)]
    for argument in arguments:
        if isinstance(argument, np.ndarray):
            values += None, None, argument.size, argument.itemsize, argument.ctypes.data
            values += argument.shape
            values += argument.strides
            flags = argument.flags
            is_fortran = flags.fnc  # and not C as well
            types.append((np.ndarray, argument.dtype, argument.ndim, flags.c_contiguous, is_fortran, flags.writeable))
        elif isinstance(argument, tuple):
            types.append(flatten(argument, values))
        else:
            kind = type(argument)
            if kind is int and not -_INT64_LIMIT <= argument < _INT64_LIMIT:  # ctypes would drop the higher bits
                raise OverflowError(f"A kernel takes an int as an int64, which cannot hold {argument}.")
            values.append(argument)
            types.append(_NUMPY_TYPES.get(kind, kind))
    return tuple(types)


class Entry:
    """A compiled function at an address. `types` are as `flatten` gives them, and `result` is an example of one."""

    def __init__(self, address: int, types: Any, result: Any) -> None:
        self._result = result
        self._result_type = _stored_type(result)
        pointers = ctypes.POINTER(self._result_type), ctypes.POINTER(ctypes.POINTER(_Exception))
        self._function = ctypes.CFUNCTYPE(ctypes.c_int32, *pointers, *_passed_types(types))(address)

    def call(self, values: list[Any], arguments: Any) -> Any:
        stored = self._result_type()
        exception = ctypes.POINTER(_Exception)()
        if self._function(stored, exception, *values) not in _RETURNED:
            raise exception.contents.unpickled()
        return _value_of(stored, self._result, arguments)


class _Exception(ctypes.Structure):
    """The first fields of what a kernel leaves when it raises an exception."""

    _fields_ = ("pickle", ctypes.c_void_p), ("length", ctypes.c_int32)

    def unpickled(self) -> BaseException:
        """The exception has only those of its arguments that are constants."""
        kind, arguments, _place = pickle.loads(ctypes.string_at(self.pickle, self.length))
        return kind(*arguments)


class _ResultMemory:
    """The memory of an array that a function gave, which is freed once NumPy is done with it."""

    def __init__(self, stored: Any, arguments: Any) -> None:
        self._allocation = stored.allocation
        self._release = release()
        self._arguments = None if stored.allocation else arguments  # it may be a view of one of them
        self.__array_interface__ = {
            "version": 3,
            "data": (stored.data, False),
            "typestr": f"V{stored.itemsize}",  # plain bytes, since this interface cannot describe every dtype
            "shape": tuple(stored.shape),
            "strides": tuple(stored.strides),
        }

    def __del__(self) -> None:
        if self._allocation:
            self._release(self._allocation)


@cache
def _array_struct(ndim: int) -> Any:
    return _struct(
        allocation=ctypes.c_void_p,
        python_object=ctypes.c_void_p,
        size=ctypes.c_ssize_t,
        itemsize=ctypes.c_ssize_t,
        data=ctypes.c_void_p,
        shape=ctypes.c_ssize_t * ndim,
        strides=ctypes.c_ssize_t * ndim,
    )


def _struct(**fields: Any) -> Any:
    return type("Struct", (ctypes.Structure,), {"_fields_": list(fields.items())})


def _passed_types(kind: Any) -> Iterator[Any]:
    """The C type of each value that `flatten` gives."""
    if isinstance(kind, tuple) and kind[0] is np.ndarray:
        ndim = kind[2]
        yield from (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_ssize_t, ctypes.c_ssize_t, ctypes.c_void_p)
        yield from [ctypes.c_ssize_t] * (2 * ndim)
    elif isinstance(kind, tuple):
        for member in kind[1:]:
            yield from _passed_types(member)
    elif kind is type(None):
        yield ctypes.c_void_p
    elif issubclass(kind, np.generic):
        yield np.ctypeslib.as_ctypes_type(kind)
    elif issubclass(kind, IntEnum):
        yield ctypes.c_int64
    else:
        raise TypeError(f"A kernel cannot take a {kind.__name__}.")


def _stored_type(example: Any) -> Any:
    """The C type in which a function leaves such a result."""
    if example is None:
        return ctypes.c_void_p
    if isinstance(example, np.ndarray):
        return _array_struct(example.ndim)
    if isinstance(example, tuple):
        return _struct(**{f"member{place}": _stored_type(member) for place, member in enumerate(example)})
    return np.ctypeslib.as_ctypes_type(example.dtype)


def _value_of(stored: Any, example: Any, arguments: Any) -> Any:
    """The result that a function has left in `stored`, as a Python object like `example`."""
    if example is None:
        return None
    if isinstance(example, np.ndarray):
        return np.asarray(_ResultMemory(stored, arguments)).view(example.dtype)
    if isinstance(example, tuple):
        members = [
            _value_of(getattr(stored, f"member{place}"), member, arguments) for place, member in enumerate(example)
        ]
        return tuple.__new__(type(example), members)
    return getattr(stored, "value", stored)  # ctypes has already converted a number that is a field
