"""The tables of `resample`: how often each marker and each window was included, and in which replicates."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, NotRequired, TypedDict

import numpy as np
import pandas as pd

from ..engine.reader import spans
from ..errors import count
from ..formats.maps import MarkerMap
from ..genotypes import Samples
from ..log import Log
from ..methods.resample import Draws
from ..models.base import TraitModel
from ..models.design import Design
from ..options import ResampleOptions
from ..scratch import Scratch
from ..store import Store
from .labels import REAL, TEXT, WHOLE, frame_of, marker_columns, sample_columns, trait_column
from .left_out import say_counts
from .model import VARIANCE_COLUMNS, nominal_cells, say_variances

RMIP = "rmip.tsv"
WINDOWS = "windows.tsv"
REPLICATES = "replicates.tsv"
DRAWS = "draws.tsv"
CHROMOSOMES = "chromosomes.tsv"
_DRAWS_AT_ONCE = 1 << 21  # cells of that table
_SHOWN = 10
_CHROMOSOME_COLUMNS = {
    "trait": TEXT,
    "chrom": TEXT,
    "markers_tested": WHOLE,
    "n_conditioned": WHOLE,
    "enter": REAL,
    "mean_markers": REAL,
}
_MOST_CHROMOSOMES_SHOWN = 30
_SHOWN_COLUMNS = {
    RMIP: ["marker", "chrom", "pos", "rmip", "mean_beta"],
    WINDOWS: ["chrom", "start", "end", "rmip", "marker"],
}


class Included(NamedTuple):
    """A marker of one replicate's final model. Its test is that with which it entered."""

    marker: int
    beta: float
    f: float
    neg_log10_p: float
    neg_log10_p_nominal: float = math.nan  # which release 0.1.0 did not store


class ReplicateEntry(TypedDict):
    """What a checkpoint keeps of one replicate."""

    markers: list[Included]
    is_constant: NotRequired[bool]  # if the trait does not vary in the draw


def joined_replicates(of_sections: Sequence[Sequence[ReplicateEntry]]) -> list[ReplicateEntry]:
    """Each replicate with its markers of all the sections, in turn."""
    return [
        parts[0] | ReplicateEntry(markers=[marker for part in parts for marker in part["markers"]])
        for parts in zip(*of_sections, strict=True)
    ]


def chromosome_table(rows: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
    return frame_of(rows, _CHROMOSOME_COLUMNS | (VARIANCE_COLUMNS if "vg" in rows[0] else {}))


def residual_table(design: Design, residuals: Mapping[str | None, np.ndarray], samples: Samples) -> pd.DataFrame:
    """A row for each chromosome and sample."""
    ids = sample_columns(samples, design.analysed)
    pieces = [ids.assign(trait=design.trait, chrom=name or None, residual=values) for name, values in residuals.items()]
    return pd.concat(pieces, ignore_index=True).astype({"trait": TEXT, "chrom": TEXT})[
        ["trait", "chrom", *ids, "residual"]
    ]


def resample_tables(
    model: TraitModel, replicates: Sequence[ReplicateEntry], store: Store, marker_map: MarkerMap | None, window: int
) -> dict[str, pd.DataFrame]:
    """A marker's or a window's `rmip` is the share of the replicates that include it."""
    rows = [
        (number, step, *Included(*included))
        for number, replicate in enumerate(replicates, 1)
        for step, included in enumerate(replicate["markers"], 1)
    ]
    numbers, steps, indices, beta, f, scores, nominal = np.array(rows, np.float64).reshape(-1, 7).T
    markers = marker_columns(store, marker_map, indices)
    first_columns = {
        "trait": trait_column(model.design.trait, len(rows)),
        "replicate": numbers.astype(int),
        "step": steps.astype(int),
    }
    included = pd.concat([pd.DataFrame(first_columns), markers], axis=1)
    included = included.assign(beta=beta, F=f, p=10.0**-scores, neg_log10_p=scores)
    if model.is_calibrated:
        included = included.assign(**nominal_cells(nominal))

    by_marker = included.groupby("index")["beta"].agg(rmip="size", mean_beta="mean")
    rmip = included[["trait", *markers]].drop_duplicates("index").join(by_marker, "index")
    windows = _windows(included.assign(times=included["index"].map(by_marker["rmip"])), window)
    return {
        RMIP: _as_shares(rmip, len(replicates)),
        WINDOWS: _as_shares(windows, len(replicates)),
        REPLICATES: included,
    }


def window_starts(markers: pd.DataFrame, width: int) -> pd.Series:
    """The first base pair of each marker's window, or NA if it has no place."""
    is_placed = markers["chrom"].notna() & (markers["pos"].fillna(0) > 0)
    return ((markers["pos"] - 1) // width * width + 1).where(is_placed)


def _windows(included: pd.DataFrame, width: int) -> pd.DataFrame:
    """Each window is named for the marker in it that was included the most `times`."""
    placed = included.assign(start=window_starts(included, width)).dropna(subset="start")
    commonest_first = placed.sort_values(["times", "index"], ascending=[False, True])
    windows = commonest_first.groupby(["trait", "chrom", "start"], as_index=False).agg(
        rmip=("replicate", "nunique"),
        n_markers=("index", "nunique"),
        marker=("marker", "first"),
        index=("index", "first"),
    )
    windows.insert(3, "end", windows["start"] + (width - 1))
    return windows


def _as_shares(table: pd.DataFrame, n_replicates: int) -> pd.DataFrame:
    """With `rmip` as a share in place of a count, and the largest first."""
    return table.assign(rmip=table["rmip"] / n_replicates).sort_values(["rmip", "index"], ascending=[False, True])


def draws_tables(design: Design, draws: Draws, n_replicates: int, samples: Samples) -> Iterator[pd.DataFrame]:
    """How many times each replicate has each of a trait's samples, for a few samples at a time."""
    scratch = Scratch()
    columns = {}
    for number in range(1, n_replicates + 1):
        counts = draws.counts(number)
        columns[f"replicate{number}"] = scratch.keep(counts.astype(np.min_scalar_type(counts.max())))
    ids = sample_columns(samples, design.analysed)
    ids.insert(0, "trait", trait_column(design.trait, len(ids)))
    for start, stop in spans(0, len(ids), _DRAWS_AT_ONCE // n_replicates):
        counts = np.array([scratch.read(column.part(start, stop)) for column in columns.values()], np.int32)
        yield pd.concat([ids[start:stop], pd.DataFrame(counts.T, range(start, stop), list(columns))], axis=1)


def report(
    trait: str, record: Mapping[str, Any], tables: Mapping[str, pd.DataFrame], options: ResampleOptions, log: Log
) -> None:
    kind = "bootstrap sample" if options.bootstrap else "subsample"
    within = f", drawn within {record['within']}" if record["within"] else ""
    log.say(
        f"\n{trait}: {count(options.replicates, kind)} of {record['n_drawn']:,} from "
        f"{count(record['n'], 'sample')}{within}."
    )
    say_counts(record, log)
    say_variances(record, log)
    if options.bootstrap and not options.plain:
        log.say("Each p allows for the repeated samples. --plain takes those for new ones.")
    if CHROMOSOMES in tables:
        _show(tables[CHROMOSOMES].drop(columns="trait")[:_MOST_CHROMOSOMES_SHOWN], log)
        log.say()
    elif options.permutations:
        permutations = count(options.permutations, "permutation")
        log.say(f"Threshold at {options.alpha:g} from {permutations}: p = {record['enter']:.3g}.")
    log.say(f"A model has {record['mean_markers']:.1f} markers on average, and {len(tables[RMIP]):,} are in any.")
    if record["n_constant"]:
        log.warn(
            f"{trait} does not vary in {count(record['n_constant'], 'replicate')}, whose models are empty. "
            "Raise --fraction, or draw --within it."
        )
    for name, columns in _SHOWN_COLUMNS.items():
        _show(tables[name][columns][:_SHOWN], log)
    log.say()
    _say_limits(record, tables, options, log)


def _say_limits(
    record: Mapping[str, Any], tables: Mapping[str, pd.DataFrame], options: ResampleOptions, log: Log
) -> None:
    if record["rmip_limit"] is None:
        log.say(
            "With so easy an entry or so few replicates, chance alone can put a marker in every model. "
            "So no rmip is evidence of a locus."
        )
    for noun, name, key in ("marker", RMIP, "rmip_limit"), ("window", WINDOWS, "window_rmip_limit"):
        if limit := record[key]:
            n_reaching = int((tables[name]["rmip"] >= limit).sum())
            log.say(
                f"Genome-wide limit at {options.alpha:g} for a {noun}'s rmip: {limit:.3g}, "
                f"reached by {count(n_reaching, noun)}."
            )


def _show(table: pd.DataFrame, log: Log) -> None:
    if len(table):
        log.say()
        log.table(list(table), [list(map(_shown, row)) for row in table.to_numpy(object)])


def _shown(cell: object) -> object:
    if pd.isna(cell):
        return "NA"
    return f"{cell:.3g}" if isinstance(cell, float) else cell
