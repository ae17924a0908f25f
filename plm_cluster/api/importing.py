"""Quicker imports, for the `plm` command. They change the whole process, so a Python caller does not get them."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import LazyLoader, find_spec, module_from_spec

_UNUSED_OF_NUMPY = "f2py", "testing", "polynomial"  # SciPy imports every part of NumPy


@contextmanager
def importing_quickly() -> Iterator[None]:
    """The garbage collector searches what is imported neither now nor later, since none of it is garbage."""
    gc.disable()
    try:
        for part in _UNUSED_OF_NUMPY:
            _import_at_first_use("numpy", part)
        yield
    finally:
        gc.freeze()
        gc.enable()


def _import_at_first_use(package: str, part: str) -> None:
    name = f"{package}.{part}"
    spec = find_spec(name)
    if spec and spec.loader and name not in sys.modules:
        spec.loader = LazyLoader(spec.loader)
        module = module_from_spec(spec)
        sys.modules[name] = module
        setattr(sys.modules[package], part, module)
        spec.loader.exec_module(module)
