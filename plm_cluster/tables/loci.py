"""The tables of `loci`, and its summary in the log."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from ..errors import count, some
from ..log import Log, span_text
from ..methods.loci.mapping import Locus, MappedLocus
from ..numerals import real_texts, whole_texts
from ..study.study import Study
from ..texts import Texts
from ..tsv import name_texts, p_text, p_texts, table_bytes
from .labels import REAL, TEXT, WHOLE, WHOLE_OR_MISSING, frame_of, marker_columns, marker_texts

if TYPE_CHECKING:
    from ..formats.genes import Annotation

LOCI = "loci.tsv"
CREDIBLE = "credible.tsv"
REGIONS = "regions.tsv"
GENES = "genes.tsv"
FILES = LOCI, CREDIBLE, REGIONS, GENES
_SHOWN_LOCI = 20
_PIECE_LOCI = 8  # whose regions are written at once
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
    """One trait's rows, in `frames` by the names of their files. The regions are too many, and are made apart."""

    def __init__(self, trait: str, found: TraitLoci, study: Study[Any], annotation: "Annotation | None") -> None:
        self._trait = trait
        self._found = found
        self._study = study
        self._annotation = annotation
        self._rows: list[dict[str, Any]] = []
        self._genes: list[pd.DataFrame] = []
        leads = marker_columns(study.store, study.map, np.array([locus.lead for locus in found.loci]))
        for number, parts in enumerate(zip(found.loci, found.mapped, leads.to_dict("records"), strict=True), 1):
            self._add(number, *parts)
        more = {name: kind for name, kind in _IF_KNOWN.items() if name in self._rows[0]}
        self.frames = {CREDIBLE: _credible(trait, found.mapped, study), GENES: _joined(GENES, self._genes)}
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

    def _add(self, number: int, locus: Locus, mapped: MappedLocus, lead: dict[Any, Any]) -> None:
        of_locus = {"trait": self._trait, "locus": number}
        row = lead | of_locus | {"p": 10.0**-locus.score, "neg_log10_p": locus.score, "n_markers": len(locus.hits)}
        row["n_sets"] = None if mapped.pips is None else len(mapped.sets)
        if mapped.interval:
            row |= {"start": mapped.interval.start, "end": mapped.interval.end}
        if self._annotation:
            row["n_genes"] = self._add_genes(self._annotation, row, mapped)
        if locus.replicates:
            row["rmip"] = len(locus.replicates) / self._found.n_replicates
        if locus.partner is not None:
            row["partner"] = number + 1 if number % 2 else number - 1
        self._rows.append(row)

    def _add_genes(self, annotation: "Annotation", row: dict[str, Any], mapped: MappedLocus) -> int | None:
        """Give their number, if the locus has an interval on a chromosome of the annotation.

        Distances are from the lead or, if that has no position, from its best proxy.
        """
        if "start" not in row or not annotation.has(row["chrom"]):
            return None
        genes = annotation.within(row["chrom"], row["start"], row["end"])
        position = row["pos"] if row["pos"] and row["pos"] > 0 else self._position_of_proxy(mapped)
        distances = np.maximum(genes["start"] - position, position - genes["end"]).clip(lower=0)
        self._genes.append(genes.assign(trait=row["trait"], locus=row["locus"], distance=distances))
        return len(genes)

    def _position_of_proxy(self, mapped: MappedLocus) -> int:
        positions = marker_columns(self._study.store, self._study.map, mapped.markers)["pos"].to_numpy(int, na_value=0)
        is_placed = positions > 0
        return int(positions[is_placed][mapped.r2[is_placed].argmax()])

    def _shown(self, row: dict[str, Any]) -> dict[str, object]:
        shown = {name: "NA" if row[name] is None else row[name] for name in ("locus", "marker", "chrom", "pos")}
        shown["p"] = p_text(row["neg_log10_p"], 2)
        shown |= {name: f"{row[name]:g}" for name in ("rmip", "partner") if name in row}
        shown["interval"] = span_text(row["start"], row["end"]) if "start" in row else "NA"
        shown["hits"] = row["n_markers"]
        mapped = self._found.mapped[row["locus"] - 1]
        if mapped.pips is not None:
            shown["markers in sets"] = " + ".join(str(len(found.markers)) for found in mapped.sets) or "none"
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
    for name in (LOCI, CREDIBLE, GENES) if has_genes else (LOCI, CREDIBLE):
        frames = [tables_of_trait.frames[name] for tables_of_trait in of_traits]
        tables[name] = pd.concat(frames, ignore_index=True) if frames else frame_of([], _COLUMNS[name])
    return tables


def region_frame(study: Study[Any], found: Mapping[str, TraitLoci]) -> pd.DataFrame:
    """The rows of `regions.tsv` as a data frame."""
    frames = []
    for piece in _region_pieces(found):
        markers = marker_columns(study.store, study.map, piece.indices)
        tests = {"p": 10.0**-piece.scores, "neg_log10_p": piece.scores}
        frames.append(markers.assign(trait=piece.trait, locus=piece.numbers, **tests, r2=piece.r2, pip=piece.pips))
    return _joined(REGIONS, frames)


def region_bytes(study: Study[Any], found: Mapping[str, TraitLoci], threads: int) -> Iterator[bytes | memoryview]:
    """Their text, some rows at a time."""

    def texts(piece: _Regions) -> list[Texts]:
        return [
            name_texts([piece.trait]).take(np.zeros_like(piece.numbers)),
            whole_texts(piece.numbers),
            *marker_texts(study.store, study.map, piece.indices)[: len(_MARKER)],
            p_texts(piece.scores),
            *map(real_texts, (piece.scores, piece.r2, piece.pips)),
        ]

    return table_bytes(_COLUMNS[REGIONS], texts, _region_pieces(found), threads)


class _Regions(NamedTuple):
    """Of some loci. The arrays have an entry for each row."""

    trait: str
    numbers: np.ndarray  # of the loci
    indices: np.ndarray
    scores: np.ndarray
    r2: np.ndarray
    pips: np.ndarray


def _region_pieces(found: Mapping[str, TraitLoci]) -> Iterator[_Regions]:
    for trait, loci in found.items():
        for start in range(0, len(loci.mapped), _PIECE_LOCI):
            columns = []
            for number, mapped in enumerate(loci.mapped[start : start + _PIECE_LOCI], start + 1):
                pips = np.full(len(mapped.markers), np.nan) if mapped.pips is None else mapped.pips
                columns.append((np.full(len(mapped.markers), number), mapped.markers, mapped.scores, mapped.r2, pips))
            yield _Regions(trait, *map(np.concatenate, zip(*columns, strict=True)))


def _credible(trait: str, loci: Sequence[MappedLocus], study: Study[Any]) -> pd.DataFrame:
    rows = [
        {"trait": trait, "locus": number, "set": set_number, "index": mapped.markers[place], "pip": mapped.pips[place]}
        | {"coverage": found.coverage, "min_abs_r": found.purity, "log_bf": found.log_bayes_factor}
        for number, mapped in enumerate(loci, 1)
        if mapped.pips is not None
        for set_number, found in enumerate(mapped.sets, 1)
        for place in found.markers
    ]
    table = frame_of(rows, _COLUMNS[CREDIBLE])
    table[list(_MARKER)] = marker_columns(study.store, study.map, table["index"].to_numpy())[list(_MARKER)]
    return table


def _joined(name: str, pieces: Sequence[pd.DataFrame]) -> pd.DataFrame:
    kinds = _COLUMNS[name]
    typed = [piece[list(kinds)].astype(kinds) for piece in pieces]
    return pd.concat(typed, ignore_index=True) if typed else frame_of([], kinds)
