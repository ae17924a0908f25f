"""Python functions as machine code, which numba compiles once and later runs load without importing numba.

Importing numba and loading even one cached function with it takes longer than a small analysis does.
"""

from .kernel import Intrinsic, Kernel

__all__ = ["Intrinsic", "Kernel"]
