"""Genes, from a GFF3 or GTF file. gffutils reads each line that matters."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from ..errors import InputError, some
from .readers import require
from .text import lines

_N_FIELDS = 9
_PREFIX = re.compile(r"^(chr(om(osome)?)?)?[ _-]?0*(?=.)")
_TRANSCRIPTS = "mRNA", "transcript"


class Gene(NamedTuple):
    sequence: str
    gene: str
    name: str | None
    start: int
    end: int
    strand: str | None
    description: str | None


def chromosome_key(name: str) -> str:
    """What chr1, Chr01 and 1 have in common."""
    key = _PREFIX.sub("", name.casefold())
    return "m" if key == "mt" else key


class Annotation:
    """A file's genes. Where it has no lines of genes, each gene spans its transcripts or exons."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._parse = require("gffutils.feature", path).feature_from_line
        self._chromosomes: dict[str, str] = {}  # by the accessions of their sequences, as NCBI gives them
        genes = list(self._gene_lines()) or self._spanning_parts()
        if not genes:
            raise InputError(f"{path} has no genes: no line of the type gene or mRNA, and none with a gene_id.")
        table = pd.DataFrame(genes).sort_values(["start", "end"], kind="stable")
        self.n_genes = len(table)
        self._sequences = list(dict.fromkeys(gene.sequence for gene in genes))
        keys = {sequence: chromosome_key(self._chromosomes.get(sequence, sequence)) for sequence in self._sequences}
        self._by_chromosome = dict(iter(table.groupby(table["sequence"].map(keys))))
        self._none = table[:0]

    def has(self, chromosome: str) -> bool:
        return chromosome_key(chromosome) in self._by_chromosome

    def check_names(self, chromosomes: Sequence[str]) -> None:
        if not chromosomes:
            raise InputError("--genes needs chromosomes and positions, which the genotypes lack. Give --map.")
        if not any(map(self.has, chromosomes)):
            raise InputError(
                f"No chromosome of {self._path} is one of the markers'. It has {some(self._sequences)}, and they are "
                f"on {some(chromosomes)}. Use an annotation with the same names, or rename the markers' with --map."
            )

    def within(self, chromosome: str, start: int, end: int) -> pd.DataFrame:
        """The genes that overlap an interval, by position. The columns are the fields of `Gene`."""
        genes = self._by_chromosome.get(chromosome_key(chromosome), self._none)
        return genes[(genes["end"] >= start) & (genes["start"] <= end)]

    def _gene_lines(self) -> Iterator[Gene]:
        for feature in self._features(lambda kind: kind.endswith("gene") or kind == "region"):
            if feature.featuretype != "region":
                identifier = _first(feature, "gene_id", "ID", "Name", "gene_name") or f"{feature.seqid}:{feature.start}"
                yield _gene(feature, identifier, _first(feature, "gene_name", "Name", "gene"))
            elif _first(feature, "genome") == "chromosome":
                self._chromosomes[feature.seqid] = _first(feature, "chromosome") or feature.seqid

    def _spanning_parts(self) -> list[Gene]:
        genes: dict[tuple[str, str], Gene] = {}
        for feature in self._features(lambda kind: kind in (*_TRANSCRIPTS, "exon", "CDS")):
            keys = ("gene_id", "geneID", "Parent", "ID") if feature.featuretype in _TRANSCRIPTS else ("gene_id",)
            if identifier := _first(feature, *keys):
                key = feature.seqid, identifier
                gene = genes.get(key) or _gene(feature, identifier, _first(feature, "gene_name"))
                genes[key] = gene._replace(start=min(gene.start, feature.start), end=max(gene.end, feature.end))
        return list(genes.values())

    def _features(self, is_wanted: Callable[[str], bool]) -> Iterable[Any]:
        for number, text in lines(self._path):
            if text.startswith(("##FASTA", ">")):
                return
            if text.startswith(("#", "track ", "browser ")):
                continue
            fields = text.split("\t", _N_FIELDS)
            if len(fields) < _N_FIELDS or not (fields[3].isdecimal() and fields[4].isdecimal()):
                raise InputError(
                    f"{self._path}, line {number:,}, is not GFF3 or GTF, which have {_N_FIELDS} columns between tabs, "
                    "with the start and the end as the fourth and the fifth."
                )
            if is_wanted(fields[2]):
                yield self._parse("\t".join(fields[:_N_FIELDS]).rstrip())


def _first(feature: Any, *keys: str) -> str | None:
    """The value of the first of these attributes that a feature has."""
    return next((",".join(feature.attributes[key]) for key in keys if feature.attributes.get(key)), None)


def _gene(feature: Any, identifier: str, name: str | None) -> Gene:
    strand = feature.strand if feature.strand in ("+", "-") else None
    description = _first(feature, "description", "Note", "product")
    return Gene(feature.seqid, identifier.removeprefix("gene:"), name, feature.start, feature.end, strand, description)
