"""Forward regression and pairwise epistasis over millions of genetic markers, on GPUs and across MPI ranks.

The names in `__all__` are the public interface. Everything else may change.
"""

import importlib
from typing import TYPE_CHECKING, Any

from .errors import InputError, PlmError
from .version import __version__

if TYPE_CHECKING:
    from .api.functions import (
        align,
        convert,
        cor,
        dist,
        epistasis,
        fit,
        forward,
        kinship,
        loci,
        means,
        merge,
        predict,
        project,
        qc,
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
        LociResult,
        MeansResult,
        PredictResult,
        QcResult,
        ResampleResult,
        ScanResult,
    )

__all__ = [
    "AlignResult",
    "CorResult",
    "DistResult",
    "EpistasisResult",
    "FitResult",
    "ForwardResult",
    "InputError",
    "KinshipResult",
    "LociResult",
    "MeansResult",
    "PlmError",
    "PredictResult",
    "QcResult",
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
    "loci",
    "means",
    "merge",
    "predict",
    "project",
    "qc",
    "report",
    "resample",
    "scan",
    "simulate",
]


def __getattr__(name: str) -> Any:
    """The functions and their results are imported at their first use, since the `plm` command needs none of them."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = ".api.outcomes" if name.endswith("Result") else ".api.functions"
    return getattr(importlib.import_module(module, __name__), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
