"""Quicker imports, for the `plm` command. They change the whole process, so a Python caller does not get them."""

import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import LazyLoader, find_spec, module_from_spec

# OpenBLAS reads these once, as it is loaded.
_BLAS_SETTINGS = {
    # It would start a thread on every core. Work that wants more than one thread asks for them.
    "OPENBLAS_NUM_THREADS": "1",
    # An idle thread sleeps after 2^4 cycles. Threads that spin make eigenvectors ten times slower on a busy host.
    "OPENBLAS_THREAD_TIMEOUT": "4",
}
_UNUSED_OF_NUMPY = "f2py", "testing", "polynomial"  # SciPy imports every part of NumPy


@contextmanager
def importing_quickly() -> Iterator[None]:
    """The garbage collector searches what is imported neither now nor later, since none of it is garbage."""
    gc.disable()
    try:
        with _with_blas_settings():
            for part in _UNUSED_OF_NUMPY:
                _import_at_first_use("numpy", part)
            yield
    finally:
        gc.freeze()
        gc.enable()


@contextmanager
def _with_blas_settings() -> Iterator[None]:
    """A user's own settings stand. Ours are removed again, since `plm submit` hands the environment to its jobs."""
    added = {name: value for name, value in _BLAS_SETTINGS.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            del os.environ[name]


def _import_at_first_use(package: str, part: str) -> None:
    """Put a module in place whose code runs only when one of its attributes is asked for."""
    name = f"{package}.{part}"
    spec = find_spec(name)
    if spec and spec.loader and name not in sys.modules:
        spec.loader = LazyLoader(spec.loader)
        module = module_from_spec(spec)
        sys.modules[name] = module
        setattr(sys.modules[package], part, module)
        spec.loader.exec_module(module)
