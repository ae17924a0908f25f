"""Quicker imports, for the `plm` command. They change the whole process, so a Python caller does not get them."""

import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import LazyLoader, find_spec, module_from_spec

_BLAS_THREADS = "OPENBLAS_NUM_THREADS"
_UNUSED_OF_NUMPY = "f2py", "testing", "polynomial"  # SciPy imports every part of NumPy


@contextmanager
def importing_quickly() -> Iterator[None]:
    """The garbage collector searches what is imported neither now nor later, since none of it is garbage."""
    gc.disable()
    try:
        with _one_blas_thread():
            for part in _UNUSED_OF_NUMPY:
                _import_at_first_use("numpy", part)
            yield
    finally:
        gc.freeze()
        gc.enable()


@contextmanager
def _one_blas_thread() -> Iterator[None]:
    """OpenBLAS would start a spinning thread on every core as it is loaded. Work that wants more threads asks for them.

    The variable is removed again, since `plm submit` hands the environment to its jobs.
    """
    if _BLAS_THREADS in os.environ:
        yield
        return
    os.environ[_BLAS_THREADS] = "1"
    try:
        yield
    finally:
        del os.environ[_BLAS_THREADS]


def _import_at_first_use(package: str, part: str) -> None:
    name = f"{package}.{part}"
    spec = find_spec(name)
    if spec and spec.loader and name not in sys.modules:
        spec.loader = LazyLoader(spec.loader)
        module = module_from_spec(spec)
        sys.modules[name] = module
        setattr(sys.modules[package], part, module)
        spec.loader.exec_module(module)
