"""Putting cached machine code in memory, with llvmlite and the two C libraries of numba that such code calls."""

import ctypes
import sys
from collections.abc import Callable
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from typing import Any

from .cache import MachineCode, numba_folder

_linked: list[Any] = []  # code stays in memory only as long as its library is referred to


def address_of(code: MachineCode) -> int | None:
    """Where the function now is. There is no address if it needs something that only all of numba has."""
    from llvmlite import binding

    builder = binding.JITLibraryBuilder().add_object_img(code.object_file).add_current_process()
    for name in code.helpers:
        builder.import_symbol(name, _helpers()[name])
    try:
        library = builder.export_symbol(code.symbol).link(_linker(), f"kernel {len(_linked)}")
    except RuntimeError:
        library = None
    _linked.append(library)
    return library[code.symbol] if library else None


def helpers_in(object_file: bytes) -> list[str]:
    """The names of numba's C functions that some code may call."""
    return [name for name in _helpers() if name.encode() in object_file]


@cache
def release() -> Callable[[int], None]:
    """The function that frees what a kernel has allocated."""
    return ctypes.CFUNCTYPE(None, ctypes.c_void_p)(_helpers()["NRT_MemInfo_release"])


@cache
def _linker() -> Any:
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding.create_lljit_compiler(suppress_errors=True)


@cache
def _helpers() -> dict[str, int]:
    """The addresses of numba's C functions, under the names that it gives them in compiled code."""
    memory = _c_module("numba.core.runtime._nrt_python")
    memory.memsys_use_cpython_allocator()  # as importing numba does, so that this changes nothing later
    helpers = {name if name.startswith("_") else f"NRT_{name}": at for name, at in memory.c_helpers.items()}
    return helpers | {f"numba_{name}": at for name, at in _c_module("numba._helperlib").c_helpers.items()}


def _c_module(name: str) -> Any:
    """Load one of numba's modules without the packages that it is in."""
    if name in sys.modules:
        return sys.modules[name]
    folder = numba_folder().joinpath(*name.split(".")[1:-1])
    spec = PathFinder.find_spec(name, [str(folder)])
    assert spec and spec.loader
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    sys.modules.pop(name, None)  # or a later import of numba would not give the module to its package
    return module
