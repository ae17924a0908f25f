"""Every option, declared once with its kind, default and help. The command line, config files and Python share it."""

from pathlib import Path
from typing import Any

from . import kinds
from .align import AlignOptions
from .analyses import (
    CorOptions,
    DistOptions,
    EpistasisOptions,
    FitOptions,
    ForwardOptions,
    KinshipOptions,
    ResampleOptions,
    ScanOptions,
    StepOptions,
)
from .base import REQUIRED, Options, option, options_class
from .breeding import MeansOptions, PredictOptions
from .data import ConvertOptions, ProjectOptions, QcOptions, SimulateOptions
from .loci import LociOptions, MovedInputs
from .shared import (
    AnalysisOptions,
    CommonOptions,
    GenotypeOptions,
    MarkerOptions,
    PartOptions,
    SampleOptions,
    ScanningOptions,
    SplitOptions,
)

__all__ = [
    "COMMANDS",
    "RUNS",
    "AlignOptions",
    "AnalysisOptions",
    "CommonOptions",
    "CompileOptions",
    "ConvertOptions",
    "CorOptions",
    "DistOptions",
    "DoctorOptions",
    "EpistasisOptions",
    "FitOptions",
    "ForwardOptions",
    "GenotypeOptions",
    "InfoOptions",
    "KinshipOptions",
    "LociOptions",
    "MarkerOptions",
    "MeansOptions",
    "MergeOptions",
    "PartOptions",
    "PredictOptions",
    "ProjectOptions",
    "QcOptions",
    "ReportOptions",
    "ResampleOptions",
    "SampleOptions",
    "ScanOptions",
    "ScanningOptions",
    "SimulateOptions",
    "SplitOptions",
    "StepOptions",
]

# The commands that a config file can name.
RUNS: dict[str, type[Options]] = {
    "convert": ConvertOptions,
    "simulate": SimulateOptions,
    "project": ProjectOptions,
    "qc": QcOptions,
    "means": MeansOptions,
    "predict": PredictOptions,
    "loci": LociOptions,
    "forward": ForwardOptions,
    "epistasis": EpistasisOptions,
    "scan": ScanOptions,
    "resample": ResampleOptions,
    "kinship": KinshipOptions,
    "fit": FitOptions,
    "cor": CorOptions,
    "dist": DistOptions,
    "align": AlignOptions,
}


@options_class
class MergeOptions(MovedInputs, CommonOptions):
    """Join the parts of a run into the files of one that was not split."""

    folder: Path = option(kinds.PATH, REQUIRED, "The --out folder of the parts.", positional=True)
    set1: Any = option(kinds.LIST, None, "Likewise.")
    set2: Any = option(kinds.LIST, None, "Likewise.")
    condition: Path | None = option(kinds.PATH, None, "Likewise.")
    effects: Path | None = option(kinds.PATH, None, "Likewise.")
    reference: Path | None = option(kinds.PATH, None, "Likewise.")
    queries: Any = option(kinds.DATA, None, "Likewise.")


@options_class
class ReportOptions(Options):
    """Write report.html, with its figures as PNG and PDF, in a result folder."""

    folder: Path = option(kinds.PATH, REQUIRED, "The --out folder of a run, or a folder of those.", positional=True)
    trait: tuple[str, ...] = option(kinds.NAMES, (), "Traits to show in full, or 'all'; by default each run's first 3.")
    overwrite: bool = option(
        kinds.FLAG, False, "Rename any files of yours that have the report's names.", scientific=False
    )
    quiet: bool = option(kinds.FLAG, False, "Show only warnings and errors.", scientific=False)


@options_class
class InfoOptions(Options):
    """Describe a store, or show how far the run in a folder has come."""

    path: Path = option(kinds.PATH, REQUIRED, "A store, or a result folder.", positional=True)
    verify: bool = option(kinds.FLAG, False, "Read all of a store and check every checksum.")


@options_class
class DoctorOptions(Options):
    """Show the MPI library, and the GPU, cores and memory that each rank would use."""

    check: bool = option(kinds.FLAG, False, "Also try a store and small analyses on all the ranks.")
    out: Path | None = option(kinds.PATH, None, "The shared folder for the check's scratch files; by default this one.")


@options_class
class CompileOptions(Options):
    """Compile the usual kernels for this machine now, so that no run has to."""


COMMANDS: dict[str, type[Options]] = RUNS | {
    "merge": MergeOptions,
    "report": ReportOptions,
    "info": InfoOptions,
    "doctor": DoctorOptions,
    "compile": CompileOptions,
}
