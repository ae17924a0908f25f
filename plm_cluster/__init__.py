"""Forward regression and pairwise epistasis over millions of genetic markers, on GPUs and across MPI ranks.

The names in `__all__` are the public interface. Everything else may change.
"""

from .api import (
    align,
    convert,
    cor,
    dist,
    epistasis,
    fit,
    forward,
    kinship,
    merge,
    project,
    report,
    resample,
    scan,
    simulate,
)
from .api.outcomes import (
    AlignResult,
    CorResult,
    DistResult,
    EpistasisResult,
    FitResult,
    ForwardResult,
    KinshipResult,
    ResampleResult,
    ScanResult,
)
from .errors import InputError, PlmError
from .version import __version__

__all__ = [
    "AlignResult",
    "CorResult",
    "DistResult",
    "EpistasisResult",
    "FitResult",
    "ForwardResult",
    "InputError",
    "KinshipResult",
    "PlmError",
    "ResampleResult",
    "ScanResult",
    "__version__",
    "align",
    "convert",
    "cor",
    "dist",
    "epistasis",
    "fit",
    "forward",
    "kinship",
    "merge",
    "project",
    "report",
    "resample",
    "scan",
    "simulate",
]
