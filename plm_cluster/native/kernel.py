"""The decorators, and the one place where numba compiles."""

import threading
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property, update_wrapper
from typing import Any

import numpy as np

from . import cache, linking
from .calling import Entry, flatten
from .fingerprint import Wrapper, fingerprint

_PREPARING = threading.Lock()


class Kernel(Wrapper):
    """A function that runs as machine code, without Python's lock. It is compiled for each set of arguments' types.

    All arguments are given, by position. They and the result may be numbers, NumPy arrays, None, and tuples of those.
    Kernels may call each other. One is compiled again when its code changes, or any function or constant that it uses.
    `options` are those of `numba.njit`.
    """

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        update_wrapper(self, function)
        self._function = function
        self._options = options
        self._entries: dict[Hashable, Entry] = {}

    def __call__(self, *arguments: Any) -> Any:
        values: list[Any] = []
        types = flatten(arguments, values)
        entry = self._entries.get(types) or self._prepare(types, arguments)
        return entry.call(values, arguments)

    @property
    def _numba_type_(self) -> Any:
        """numba asks for this when it compiles a call from another kernel."""
        return self._dispatcher._numba_type_

    @cached_property
    def _dispatcher(self) -> Any:
        import numba

        no_wrappers = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}  # `Entry` does their work
        return numba.njit(self._function, error_model="numpy", **no_wrappers, **self._options)

    def _prepare(self, types: Hashable, arguments: Sequence[Any]) -> Entry:
        """Load the code for these arguments, or else compile it. Other threads wait meanwhile."""
        function = self._function
        with _PREPARING:
            if types not in self._entries:
                name = cache.file_name(f"{function.__module__}.{function.__qualname__}", fingerprint(self, types))
                code = cache.read(name)
                address = code and linking.address_of(code)
                if not code or not address:
                    code, address = self._compile(arguments)
                    cache.write(name, code)
                self._entries[types] = Entry(address, types, code.result)
        return self._entries[types]

    def _compile(self, arguments: Sequence[Any]) -> tuple[cache.MachineCode, int]:
        """The code for these arguments, and the address at which numba has put it."""
        import numba

        signature = tuple(numba.typeof(argument) for argument in arguments)
        self._dispatcher.compile(signature)
        compiled = self._dispatcher.overloads[signature]
        if compiled.library.has_dynamic_globals:  # The code holds an address that means nothing in a later run.
            raise TypeError(f"{self._function.__name__} uses a global array that is large or strided. Pass it instead.")
        symbol = compiled.fndesc.llvm_func_name
        _, _, (object_file, _) = compiled.library.serialize_using_object_code()
        result = _example_of(compiled.signature.return_type)
        code = cache.MachineCode(object_file, symbol, linking.helpers_in(object_file), result)
        return code, compiled.library.get_pointer_to_function(symbol)


class Intrinsic(Wrapper):
    """As `numba.extending.intrinsic`, but numba is imported only when a kernel that uses the function is compiled."""

    def __init__(self, function: Callable[..., Any]) -> None:
        update_wrapper(self, function)
        self._function = function
        self._options = {}

    def __call__(self, *arguments: Any) -> Any:
        raise TypeError(f"Only a kernel can call {self._function.__name__}.")

    @cached_property
    def _numba_type_(self) -> Any:
        from numba.core.registry import cpu_target
        from numba.extending import intrinsic

        defined = intrinsic(self._function)
        cpu_target.typing_context.refresh()
        return cpu_target.typing_context.resolve_value_type(defined)


def _example_of(numba_type: Any) -> Any:
    """A value of one of numba's types, from which a later run can tell that type without numba."""
    from numba import types
    from numba.np.numpy_support import as_dtype

    if numba_type == types.none:
        return None
    if isinstance(numba_type, types.Array):
        return np.empty((0,) * numba_type.ndim, as_dtype(numba_type.dtype))
    if isinstance(numba_type, types.BaseNamedTuple):
        return numba_type.instance_class(*map(_example_of, numba_type))
    if isinstance(numba_type, types.BaseTuple):
        return tuple(map(_example_of, numba_type))
    return as_dtype(types.unliteral(numba_type)).type(0)
