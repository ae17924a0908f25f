"""The public functions. Importing them is quick: the numerical libraries are loaded by the first call."""

import inspect
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from ..options import (
    AlignOptions,
    ConvertOptions,
    CorOptions,
    DistOptions,
    EpistasisOptions,
    FitOptions,
    ForwardOptions,
    KinshipOptions,
    LociOptions,
    MeansOptions,
    MergeOptions,
    PredictOptions,
    ProjectOptions,
    QcOptions,
    ReportOptions,
    ResampleOptions,
    ScanOptions,
    SimulateOptions,
)
from ..options.base import REQUIRED, Options
from .calling import call
from .outcomes import (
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

F = TypeVar("F", bound=Callable[..., Any])


def _takes(options_type: type[Options]) -> Callable[[F], F]:
    """Show a function's options in its signature and its help."""

    def document(function: F) -> F:
        signature = inspect.signature(function)
        *parameters, _ = signature.parameters.values()
        lines = []
        for name, option in options_type.declared().items():
            lines.append(textwrap.fill(f"{name}: {option.help}", 100, initial_indent="  ", subsequent_indent="    "))
            if name not in signature.parameters:
                default = inspect.Parameter.empty if option.default is REQUIRED else option.default
                parameters.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default))
        lines.append("  comm: An mpi4py communicator; by default all the ranks that a launcher started.")
        function.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        function.__doc__ = "\n".join([inspect.getdoc(function) or "", "", "Options:", *lines])
        return function

    return document


@_takes(ForwardOptions)
def forward(genotypes: Any, *, comm: Any = None, **options: Any) -> ForwardResult:
    """Select markers by forward regression, and fit the final model.

    Wherever the command takes a table, this also takes a data frame whose index holds the sample IDs, or an array.
    Files are written only if `out` is given. Under MPI every rank makes the same call and gets the same result.
    """
    return call("forward", {"genotypes": genotypes, **options}, comm)


@_takes(EpistasisOptions)
def epistasis(genotypes: Any, *, comm: Any = None, **options: Any) -> EpistasisResult:
    """Test every pair of markers for an interaction, and give the best.

    It takes its inputs as `forward` does, and a set of markers may be a list of their names.
    """
    return call("epistasis", {"genotypes": genotypes, **options}, comm)


@_takes(ScanOptions)
def scan(genotypes: Any, *, comm: Any = None, **options: Any) -> ScanResult:
    """Test each marker alone, for one trait or many. It takes its inputs as `forward` does."""
    return call("scan", {"genotypes": genotypes, **options}, comm)


@_takes(ResampleOptions)
def resample(genotypes: Any, *, comm: Any = None, **options: Any) -> ResampleResult:
    """Select markers in many subsamples, and give how often each marker and window is included."""
    return call("resample", {"genotypes": genotypes, **options}, comm)


@_takes(KinshipOptions)
def kinship(genotypes: Any, *, comm: Any = None, **options: Any) -> KinshipResult:
    """Compute the relationship matrix, for the option `kinship`, and principal components, for `covariate_file`."""
    return call("kinship", {"genotypes": genotypes, **options}, comm)


@_takes(FitOptions)
def fit(genotypes: Any = None, *, comm: Any = None, **options: Any) -> FitResult:
    """Fit a linear model of named covariates, factors, markers and products."""
    return call("fit", {"genotypes": genotypes, **options}, comm)


@_takes(CorOptions)
def cor(genotypes: Any = None, *, comm: Any = None, **options: Any) -> CorResult:
    """Correlate the traits of `pheno` or, without it, markers. Each pair uses the samples that have both."""
    return call("cor", {"genotypes": genotypes, **options}, comm)


@_takes(DistOptions)
def dist(genotypes: Any, *, comm: Any = None, **options: Any) -> DistResult:
    """Compute the distances between samples. Each pair uses the markers that are called in both."""
    return call("dist", {"genotypes": genotypes, **options}, comm)


@_takes(MeansOptions)
def means(*, comm: Any = None, **options: Any) -> MeansResult:
    """Give each line of a trial its BLUE and BLUP. `pheno` has a row for each plot."""
    return call("means", options, comm)


@_takes(PredictOptions)
def predict(genotypes: Any, *, comm: Any = None, **options: Any) -> PredictResult:
    """Predict every genotyped sample by GBLUP or, with `effects`, from the marker effects of an earlier run."""
    return call("predict", {"genotypes": genotypes, **options}, comm)


@_takes(QcOptions)
def qc(genotypes: Any, *, comm: Any = None, **options: Any) -> QcResult:
    """Count each sample's and each marker's genotypes, and flag those that stand out in this kind of population."""
    return call("qc", {"genotypes": genotypes, **options}, comm)


@_takes(ProjectOptions)
def project(genotypes: Any, *, comm: Any = None, **options: Any) -> Path:
    """Project the founders' genotypes onto the lines of their families, and return the path of the store."""
    return call("project", {"genotypes": genotypes, **options}, comm)


@_takes(AlignOptions)
def align(reference: Any, queries: Any = None, *, comm: Any = None, **options: Any) -> AlignResult:
    """Find the maximal exact matches of queries in a reference or, with `markers`, place markers by their flanks."""
    return call("align", {"reference": reference, "queries": queries, **options}, comm)


@_takes(LociOptions)
def loci(run: Any, *, comm: Any = None, **options: Any) -> LociResult:
    """Group the hits of the run in a folder into loci, and give their intervals, credible sets and genes.

    An input that the run had as a data frame or an array must be given again, but for its genotypes.
    """
    return call("loci", {"run": run, **options}, comm)


@_takes(MergeOptions)
def merge(
    folder: Any, *, comm: Any = None, **options: Any
) -> (
    ForwardResult
    | EpistasisResult
    | ScanResult
    | ResampleResult
    | KinshipResult
    | DistResult
    | AlignResult
    | PredictResult
):
    """Join the parts in a folder, and give what the run would have given without `part`.

    An input that the parts had as a data frame or an array must be given again.
    """
    return call("merge", {"folder": folder, **options}, comm)


@_takes(ReportOptions)
def report(folder: Any, *, comm: Any = None, **options: Any) -> Path:
    """Write the report of the run in a folder, or of the runs in its folders, and return the path of the page."""
    return call("report", {"folder": folder, **options}, comm)


@_takes(ConvertOptions)
def convert(genotypes: Any, *, comm: Any = None, **options: Any) -> Path:
    """Convert a genotype file, a list of them, an array or a data frame to the format of `out`, and return that."""
    return call("convert", {"genotypes": genotypes, **options}, comm)


@_takes(SimulateOptions)
def simulate(*, comm: Any = None, **options: Any) -> Path:
    """Write `genotypes.h5`, `pheno.tsv` and `truth.tsv` for a simulated population, and return their folder."""
    return call("simulate", options, comm)
