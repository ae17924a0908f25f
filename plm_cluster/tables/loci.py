"""The tables of `loci`, and its summary in the log."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from ..errors import count, some
from ..log import Log, span_text
from ..methods.loci.mapping import Locus, MappedLocus
from ..study.study import Study
from ..tsv import p_text
from .labels import REAL, TEXT, WHOLE, WHOLE_OR_MISSING, frame_of, marker_columns

if TYPE_CHECKING:
    from ..formats.genes import Annotation

LOCI = "loci.tsv"
CREDIBLE = "credible.tsv"
REGIONS = "regions.tsv"
GENES = "genes.tsv"
FILES = LOCI, CREDIBLE, REGIONS, GENES
_SHOWN_LOCI = 20
_OF_LOCUS = {"trait": TEXT, "locus": WHOLE}
_MARKER = {"marker": TEXT, "index": WHOLE, "chrom": TEXT, "pos": WHOLE_OR_MISSING}
_TEST = {"p": REAL, "neg_log10_p": REAL}
_INTERVAL = {"start": WHOLE_OR_MISSING, "end": WHOLE_OR_MISSING}
_GENE = {"gene": TEXT, "name": TEXT, "start": WHOLE, "end": WHOLE, "strand": TEXT}
_COLUMNS = {
    LOCI: _OF_LOCUS | _MARKER | _TEST | _INTERVAL | {"n_markers": WHOLE, "n_sets": WHOLE_OR_MISSING},
    CREDIBLE: _OF_LOCUS | {"set": WHOLE} | _MARKER | {"pip": REAL, "coverage": REAL, "min_abs_r": REAL, "log_bf": REAL},
    REGIONS: _OF_LOCUS | _MARKER | _TEST | {"r2": REAL, "pip": REAL},
    GENES: _OF_LOCUS | _GENE | {"distance": WHOLE_OR_MISSING, "description": TEXT},
}
_IF_KNOWN = {"n_genes": WHOLE_OR_MISSING, "rmip": REAL, "partner": WHOLE}  # more columns of the loci


class TraitLoci(NamedTuple):
    loci: list[Locus]
    mapped: list[MappedLocus]
    n_unmapped: int  # hits beyond the last locus
    n_replicates: int  # of a resampling


class LociTables:
    """One trait's rows, in `frames` by the names of their files."""

    def __init__(self, trait: str, found: TraitLoci, study: Study[Any], annotation: "Annotation | None") -> None:
        self._trait = trait
        self._found = found
        self._annotation = annotation
        self._rows: list[dict[str, Any]] = []
        self._pieces: dict[str, list[pd.DataFrame]] = {CREDIBLE: [], REGIONS: [], GENES: []}
        for number, (locus, mapped) in enumerate(zip(found.loci, found.mapped, strict=True), 1):
            self._add(number, locus, mapped, marker_columns(study.store, study.map, mapped.markers))
        more = {name: kind for name, kind in _IF_KNOWN.items() if name in self._rows[0]}
        self.frames = {name: _joined(name, pieces) for name, pieces in self._pieces.items()}
        self.frames[LOCI] = frame_of(self._rows, _COLUMNS[LOCI] | more)

    def record(self) -> dict[str, Any]:
        return {
            "n_loci": len(self._rows),
            "n_hits": sum(row["n_markers"] for row in self._rows),
            "n_sets": sum(len(mapped.sets) for mapped in self._found.mapped),
            "reach": self._found.mapped[0].reach,
        }

    def report(self, log: Log) -> None:
        record = self.record()
        loci = "1 locus" if record["n_loci"] == 1 else f"{record['n_loci']:,} loci"
        log.say(f"\n{self._trait}: {count(record['n_hits'], 'hit')} in {loci}.\n")
        rows = [self._shown(row) for row in self._rows[:_SHOWN_LOCI]]
        log.table(list(rows[0]), [list(row.values()) for row in rows])
        if len(self._rows) > _SHOWN_LOCI:
            log.say(f"... and {len(self._rows) - _SHOWN_LOCI} more.")
        log.say()
        if self._found.mapped[0].pips is None:
            log.say("The run's test has several coefficients for a marker, so no locus is fine-mapped.")
        if cut := [row["locus"] for row, one in zip(self._rows, self._found.mapped, strict=True) if one.n_passed_over]:
            most = max(len(mapped.markers) for mapped in self._found.mapped)
            log.say(f"Only the {most:,} strongest markers are taken around locus {some(cut)}.")
        if self._found.n_unmapped:
            log.warn(f"{self._trait}: {count(self._found.n_unmapped, 'weaker hit')} of other loci are left. See --top.")
        if self._annotation:
            chromosomes = dict.fromkeys(row["chrom"] for row in self._rows if row.get("start"))
            if unknown := [name for name in chromosomes if not self._annotation.has(name)]:
                log.warn(f"{self._trait}: --genes has no chromosome {some(unknown)}, so the loci there have no genes.")

    def _add(self, number: int, locus: Locus, mapped: MappedLocus, markers: pd.DataFrame) -> None:
        of_locus = {"trait": self._trait, "locus": number}
        pips = np.nan if mapped.pips is None else mapped.pips
        region = markers.assign(**of_locus, p=10.0**-mapped.scores, neg_log10_p=mapped.scores, r2=mapped.r2, pip=pips)
        self._pieces[REGIONS].append(region)
        for set_number, found in enumerate(mapped.sets, 1):
            of_set = {"coverage": found.coverage, "min_abs_r": found.purity, "log_bf": found.log_bayes_factor}
            self._pieces[CREDIBLE].append(region.iloc[found.markers].assign(set=set_number, **of_set))

        (lead,) = markers[mapped.markers == locus.lead].to_dict("records")
        row = lead | of_locus | {"p": 10.0**-locus.score, "neg_log10_p": locus.score, "n_markers": len(locus.hits)}
        row["n_sets"] = None if mapped.pips is None else len(mapped.sets)
        if mapped.interval:
            row |= {"start": mapped.interval.start, "end": mapped.interval.end}
        if self._annotation:
            row["n_genes"] = self._add_genes(self._annotation, row, region)
        if locus.replicates:
            row["rmip"] = len(locus.replicates) / self._found.n_replicates
        if locus.partner is not None:
            row["partner"] = number + 1 if number % 2 else number - 1
        self._rows.append(row)

    def _add_genes(self, annotation: "Annotation", row: dict[str, Any], region: pd.DataFrame) -> int | None:
        """Give their number, if the locus has an interval on a chromosome of the annotation.

        Distances are from the lead or, if that has no position, from its best proxy.
        """
        if "start" not in row or not annotation.has(row["chrom"]):
            return None
        genes = annotation.within(row["chrom"], row["start"], row["end"])
        placed = region[region["pos"] > 0]
        position = row["pos"] if row["pos"] and row["pos"] > 0 else placed["pos"][placed["r2"].idxmax()]
        distances = np.maximum(genes["start"] - position, position - genes["end"]).clip(lower=0)
        self._pieces[GENES].append(genes.assign(trait=row["trait"], locus=row["locus"], distance=distances))
        return len(genes)

    def _shown(self, row: dict[str, Any]) -> dict[str, object]:
        shown = {name: "NA" if row[name] is None else row[name] for name in ("locus", "marker", "chrom", "pos")}
        shown["p"] = p_text(row["neg_log10_p"], 2)
        shown |= {name: f"{row[name]:g}" for name in ("rmip", "partner") if name in row}
        shown["interval"] = span_text(row["start"], row["end"]) if "start" in row else "NA"
        shown["hits"] = row["n_markers"]
        mapped = self._found.mapped[row["locus"] - 1]
        if mapped.pips is not None:
            shown["credible sets"] = " + ".join(str(len(found.markers)) for found in mapped.sets) or "none"
        if self._annotation:
            shown["genes"] = "NA" if row["n_genes"] is None else row["n_genes"]
            genes = self.frames[GENES].query(f"locus == {row['locus']}")
            nearest = genes.nsmallest(1, "distance")
            shown["nearest"] = "".join(nearest["name"].fillna(nearest["gene"]))
        return shown


def say_traits_without_loci(traits: Sequence[str], log: Log) -> None:
    if traits:
        log.say(f"\nThe run has no hit for {some(traits)}. --max-p takes weaker markers of a scan, or weaker pairs.")


def joined_tables(of_traits: Sequence[LociTables], has_genes: bool) -> dict[str, pd.DataFrame]:
    tables = {}
    for name in FILES if has_genes else (LOCI, CREDIBLE, REGIONS):
        frames = [tables_of_trait.frames[name] for tables_of_trait in of_traits]
        tables[name] = pd.concat(frames, ignore_index=True) if frames else frame_of([], _COLUMNS[name])
    return tables


def _joined(name: str, pieces: Sequence[pd.DataFrame]) -> pd.DataFrame:
    kinds = _COLUMNS[name]
    typed = [piece[list(kinds)].astype(kinds) for piece in pieces]
    return pd.concat(typed, ignore_index=True) if typed else frame_of([], kinds)
