"""Forward regression and pairwise epistasis over millions of genetic markers, on GPUs and across MPI ranks.

The names in `__all__` are the public interface. Everything else may change.
"""

from .api import EpistasisResult, ForwardResult, convert, epistasis, forward, merge, simulate
from .errors import InputError, PlmError
from .version import __version__

__all__ = [
    "EpistasisResult",
    "ForwardResult",
    "InputError",
    "PlmError",
    "__version__",
    "convert",
    "epistasis",
    "forward",
    "merge",
    "simulate",
]
