"""What the public functions return.

Each table holds the contents of the file with its name, and `run` of `run.json`.
"""

import importlib
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd


def _empty() -> "pd.DataFrame":
    return importlib.import_module("pandas").DataFrame()


@dataclass(frozen=True)
class ForwardResult:
    """What `forward` found."""

    steps: "pd.DataFrame"
    model: "pd.DataFrame"
    run: dict[str, Any]
    permutations: "pd.DataFrame" = field(default_factory=_empty)
    residuals: "pd.DataFrame" = field(default_factory=_empty)


@dataclass(frozen=True)
class EpistasisResult:
    """What `epistasis` found."""

    pairs: "pd.DataFrame"
    loci: "pd.DataFrame"
    pair_steps: "pd.DataFrame"
    permutations: "pd.DataFrame"
    run: dict[str, Any]
    folds: "pd.DataFrame" = field(default_factory=_empty)
    separated: "pd.DataFrame" = field(default_factory=_empty)


@dataclass(frozen=True)
class ScanResult:
    """What `scan` found."""

    scan: "pd.DataFrame"
    thresholds: "pd.DataFrame"
    permutations: "pd.DataFrame"
    run: dict[str, Any]
    slopes: "pd.DataFrame" = field(default_factory=_empty)


@dataclass(frozen=True)
class ResampleResult:
    """What `resample` found."""

    rmip: "pd.DataFrame"
    windows: "pd.DataFrame"
    replicates: "pd.DataFrame"
    draws: "pd.DataFrame"
    run: dict[str, Any]
    chromosomes: "pd.DataFrame" = field(default_factory=_empty)
    chromosome_residuals: "pd.DataFrame" = field(default_factory=_empty)


@dataclass(frozen=True)
class KinshipResult:
    """What `kinship` found. `kinship` and `components` have the samples as their index.

    Where IDs repeat, `components` has the columns FID and IID instead.
    """

    kinship: "pd.DataFrame"
    components: "pd.DataFrame"
    eigenvalues: "pd.DataFrame"
    run: dict[str, Any]


@dataclass(frozen=True)
class AlignResult:
    """What `align` found. With `out`, the matches are only written, since they may be more than memory holds."""

    matches: "pd.DataFrame"
    map: "pd.DataFrame"
    unplaced: "pd.DataFrame"
    run: dict[str, Any]


@dataclass(frozen=True)
class FitResult:
    """What `fit` found."""

    model: "pd.DataFrame"
    anova: "pd.DataFrame"
    fitted: "pd.DataFrame"
    run: dict[str, Any]


@dataclass(frozen=True)
class CorResult:
    """What `cor` found."""

    cor: "pd.DataFrame"
    run: dict[str, Any]


@dataclass(frozen=True)
class DistResult:
    """What `dist` found. The samples are the index and the columns."""

    dist: "pd.DataFrame"
    run: dict[str, Any]


@dataclass(frozen=True)
class MeansResult:
    """What `means` found."""

    means: "pd.DataFrame"
    lines: "pd.DataFrame"
    variances: "pd.DataFrame"
    plots: "pd.DataFrame"
    outliers: "pd.DataFrame"
    environments: "pd.DataFrame"
    run: dict[str, Any]


@dataclass(frozen=True)
class LociResult:
    """What `loci` found."""

    loci: "pd.DataFrame"
    credible: "pd.DataFrame"
    regions: "pd.DataFrame"
    genes: "pd.DataFrame"
    run: dict[str, Any]


@dataclass(frozen=True)
class PredictResult:
    """What `predict` found."""

    predictions: "pd.DataFrame"
    effects: "pd.DataFrame"
    folds: "pd.DataFrame"
    run: dict[str, Any]


@dataclass(frozen=True)
class QcResult:
    """What `qc` found. `run["filters"]` holds the options that leave out what stands out, but for those in `remove`."""

    samples: "pd.DataFrame"
    markers: "pd.DataFrame"
    remove: "pd.DataFrame"
    run: dict[str, Any]


_RESULT_TYPES: dict[str, type] = {
    "forward": ForwardResult,
    "epistasis": EpistasisResult,
    "scan": ScanResult,
    "resample": ResampleResult,
    "kinship": KinshipResult,
    "align": AlignResult,
    "fit": FitResult,
    "means": MeansResult,
    "predict": PredictResult,
    "loci": LociResult,
    "cor": CorResult,
    "dist": DistResult,
    "qc": QcResult,
}


def result_of(command: str, tables: Mapping[str, "pd.DataFrame"], record: dict[str, Any]) -> Any:
    """A command's result, if it has a class for one. A field gets the table of its name, or an empty one."""
    if command not in _RESULT_TYPES:
        return None
    by_field = {file.partition(".")[0]: table for file, table in tables.items()}
    names = [declared.name for declared in fields(_RESULT_TYPES[command]) if declared.name != "run"]
    return _RESULT_TYPES[command](
        run=record, **{name: by_field[name] if name in by_field else _empty() for name in names}
    )
