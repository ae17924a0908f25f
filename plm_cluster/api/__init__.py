"""The public functions. Importing them is quick: the numerical libraries are loaded by the first call."""

import importlib
import inspect
import textwrap
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from ..comm import connect
from ..options import ConvertOptions, EpistasisOptions, ForwardOptions, MergeOptions, SimulateOptions
from ..options.base import REQUIRED, Options

if TYPE_CHECKING:
    import pandas as pd

F = TypeVar("F", bound=Callable[..., Any])


def _empty() -> "pd.DataFrame":
    return importlib.import_module("pandas").DataFrame()


@dataclass(frozen=True)
class ForwardResult:
    """What `forward` found: the contents of `steps.tsv`, `model.tsv` and `run.json`."""

    steps: "pd.DataFrame"
    model: "pd.DataFrame"
    run: dict[str, Any]


@dataclass(frozen=True)
class EpistasisResult:
    """What `epistasis` found: the contents of the tables with these names, and of `run.json`."""

    pairs: "pd.DataFrame"
    loci: "pd.DataFrame"
    pair_steps: "pd.DataFrame"
    permutations: "pd.DataFrame"
    run: dict[str, Any]
    folds: "pd.DataFrame" = field(default_factory=_empty)
    separated: "pd.DataFrame" = field(default_factory=_empty)


def call(module: str, options_type: type[Options], given: Mapping[str, Any], comm: Any = None) -> Any:
    """Run the command that `module` holds, as one collective job."""
    started = time.perf_counter()
    ranks = connect(comm)
    with ranks.job():
        options = options_type.of(given)
        return importlib.import_module(module, __package__).run(options, ranks, started)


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


@_takes(MergeOptions)
def merge(folder: Any, *, comm: Any = None, **options: Any) -> ForwardResult | EpistasisResult:
    """Join the parts in a folder, and give what the run would have given without `part`.

    An input that the parts had as a data frame or an array must be given again.
    """
    return call(".run_merge", MergeOptions, {"folder": folder, **options}, comm)


@_takes(ConvertOptions)
def convert(genotypes: Any, *, comm: Any = None, **options: Any) -> Path:
    """Convert a genotype file, a list of them, an array or a data frame to a store, and return the store's path."""
    return call(".run_convert", ConvertOptions, {"genotypes": genotypes, **options}, comm)


@_takes(SimulateOptions)
def simulate(*, comm: Any = None, **options: Any) -> Path:
    """Write `genotypes.h5`, `pheno.tsv` and `truth.tsv` for a simulated population, and return their folder."""
    return call(".run_simulate", SimulateOptions, options, comm)
