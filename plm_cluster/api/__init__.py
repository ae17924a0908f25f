"""The public functions. Importing them is quick: the numerical libraries are loaded by the first call."""

import importlib
import inspect
import textwrap
import time
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeVar

from ..comm import connect
from ..options import (
    AlignOptions,
    ConvertOptions,
    CorOptions,
    DistOptions,
    EpistasisOptions,
    FitOptions,
    ForwardOptions,
    KinshipOptions,
    MergeOptions,
    ProjectOptions,
    ReportOptions,
    ResampleOptions,
    ScanOptions,
    SimulateOptions,
)
from ..options.base import REQUIRED, Options
from .outcomes import (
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

F = TypeVar("F", bound=Callable[..., Any])
_IS_FOR_SHELL = ContextVar("is_for_shell", default=False)


def call(
    module: str, options_type: type[Options], given: Mapping[str, Any], comm: Any = None, is_shell: bool = False
) -> Any:
    """Run the command that `module` holds, as one collective job."""
    started = time.perf_counter()
    ranks = connect(comm)
    _IS_FOR_SHELL.set(is_shell)
    with ranks.job():
        options = options_type.of(given)
        return importlib.import_module(module, __package__).run(options, ranks, started)


def is_for_shell() -> bool:
    """Whether nobody will see what the command returns, so that a large table need only be written."""
    return _IS_FOR_SHELL.get()


def _takes(options_type: type[Options]) -> Callable[[F], F]:
    """Show a function's options in its signature and its help."""

    def document(function: F) -> F:
        signature = inspect.signature(function)
        *own, _ = signature.parameters.values()
        lines = []
        for name, option in options_type.declared().items():
            lines.append(textwrap.fill(f"{name}: {option.help}", 100, initial_indent="  ", subsequent_indent="    "))
            if name not in signature.parameters:
                default = inspect.Parameter.empty if option.default is REQUIRED else option.default
                own.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default))
        lines.append("  comm: An mpi4py communicator; by default all the ranks that a launcher started.")
        function.__signature__ = signature.replace(parameters=own)  # type: ignore[attr-defined]
        function.__doc__ = "\n".join([inspect.getdoc(function) or "", "", "Options:", *lines])
        return function

    return document


@_takes(ForwardOptions)
def forward(genotypes: Any, *, comm: Any = None, **options: Any) -> ForwardResult:
    """Select markers by forward regression, and fit the final model.

    Wherever the command takes a table, this also takes a data frame whose index holds the sample IDs, or an array.
    Files are written only if `out` is given. Under MPI every rank makes the same call and gets the same result.
    """
    return call(".run_forward", ForwardOptions, {"genotypes": genotypes, **options}, comm)


@_takes(EpistasisOptions)
def epistasis(genotypes: Any, *, comm: Any = None, **options: Any) -> EpistasisResult:
    """Test every pair of markers for an interaction, and give the best.

    It takes its inputs as `forward` does, and a set of markers may be a list of their names.
    """
    return call(".run_epistasis", EpistasisOptions, {"genotypes": genotypes, **options}, comm)


@_takes(ScanOptions)
def scan(genotypes: Any, *, comm: Any = None, **options: Any) -> ScanResult:
    """Test each marker alone, for one trait or many. It takes its inputs as `forward` does."""
    return call(".run_scan", ScanOptions, {"genotypes": genotypes, **options}, comm)


@_takes(ResampleOptions)
def resample(genotypes: Any, *, comm: Any = None, **options: Any) -> ResampleResult:
    """Select markers in many subsamples, and give how often each marker and window is included."""
    return call(".run_resample", ResampleOptions, {"genotypes": genotypes, **options}, comm)


@_takes(KinshipOptions)
def kinship(genotypes: Any, *, comm: Any = None, **options: Any) -> KinshipResult:
    """Compute the relationship matrix, for the option `kinship`, and principal components, for `covariate_file`."""
    return call(".run_kinship", KinshipOptions, {"genotypes": genotypes, **options}, comm)


@_takes(FitOptions)
def fit(genotypes: Any = None, *, comm: Any = None, **options: Any) -> FitResult:
    """Fit a linear model of named covariates, factors, markers and products."""
    return call(".run_fit", FitOptions, {"genotypes": genotypes, **options}, comm)


@_takes(CorOptions)
def cor(genotypes: Any = None, *, comm: Any = None, **options: Any) -> CorResult:
    """Correlate the traits of `pheno` or, without it, markers. Each pair uses the samples that have both."""
    return call(".run_cor", CorOptions, {"genotypes": genotypes, **options}, comm)


@_takes(DistOptions)
def dist(genotypes: Any, *, comm: Any = None, **options: Any) -> DistResult:
    """Compute the distances between samples. Each pair uses the markers that are called in both."""
    return call(".run_dist", DistOptions, {"genotypes": genotypes, **options}, comm)


@_takes(ProjectOptions)
def project(genotypes: Any, *, comm: Any = None, **options: Any) -> Path:
    """Project the founders' genotypes onto the lines of their families, and return the path of the store."""
    return call(".run_project", ProjectOptions, {"genotypes": genotypes, **options}, comm)


@_takes(AlignOptions)
def align(reference: Any, queries: Any = None, *, comm: Any = None, **options: Any) -> AlignResult:
    """Find the maximal exact matches of queries in a reference or, with `markers`, place markers by their flanks."""
    return call(".run_align", AlignOptions, {"reference": reference, "queries": queries, **options}, comm)


@_takes(MergeOptions)
def merge(
    folder: Any, *, comm: Any = None, **options: Any
) -> ForwardResult | EpistasisResult | ScanResult | ResampleResult | KinshipResult | AlignResult:
    """Join the parts in a folder, and give what the run would have given without `part`.

    An input that the parts had as a data frame or an array must be given again.
    """
    return call(".run_merge", MergeOptions, {"folder": folder, **options}, comm)


@_takes(ReportOptions)
def report(folder: Any, *, comm: Any = None, **options: Any) -> Path:
    """Write the report of the run in a folder, or of the runs in its folders, and return the path of the page."""
    return call(".run_report", ReportOptions, {"folder": folder, **options}, comm)


@_takes(ConvertOptions)
def convert(genotypes: Any, *, comm: Any = None, **options: Any) -> Path:
    """Convert a genotype file, a list of them, an array or a data frame to the format of `out`, and return that."""
    return call(".run_convert", ConvertOptions, {"genotypes": genotypes, **options}, comm)


@_takes(SimulateOptions)
def simulate(*, comm: Any = None, **options: Any) -> Path:
    """Write `genotypes.h5`, `pheno.tsv` and `truth.tsv` for a simulated population, and return their folder."""
    return call(".run_simulate", SimulateOptions, options, comm)
