"""Genes, from a GFF3 or GTF file. gffutils reads each line that matters."""

import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from ..errors import InputError, some
from ..genotypes import Places, chromosome_key
from .readers import require
from .text import lines

_N_FIELDS = 9
_ID_PREFIX = re.compile(r"^gene[:-]", re.IGNORECASE)
_GFF3_ATTRIBUTES = re.compile(r"[^\s=;]+=")
_GTF_GENE_ID = re.compile(r'(?:^|; *)(gene_id "[^"]+")')
_ACCESSION = re.compile(r"[A-Z]{2}_?\d{6,}\.\d+")
_TRANSCRIPTS = "mRNA", "transcript"


class Gene(NamedTuple):
    sequence: str
    gene: str
    name: str | None
    start: int
    end: int
    strand: str | None
    description: str | None


class _Feature(NamedTuple):
    """A line of the file."""

    sequence: str
    kind: str
    start: int
    end: int
    strand: str
    attributes: dict[str, str]

    def first(self, *keys: str) -> str | None:
        """The value of the first of these attributes that it has."""
        return next(filter(None, map(self.attributes.get, keys)), None)

    def label(self) -> str:
        """For a line with no ID: the bare word that a gene finder writes as its attributes, or else its place."""
        words = (key for key, value in self.attributes.items() if key.strip(".") and not value)
        return next(words, f"{self.sequence}:{self.start}")

    def as_gene(self, identifier: str, name: str | None) -> Gene:
        strand = self.strand if self.strand in ("+", "-") else None
        description = self.first("description", "Note", "product")
        return Gene(self.sequence, _ID_PREFIX.sub("", identifier), name, self.start, self.end, strand, description)


class Annotation:
    """A file's genes. Where it has no lines of genes, each gene spans its transcripts or exons."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._gffutils = require("gffutils", path)
        self._chromosomes: dict[str, str] = {}  # by the accessions of their sequences, as NCBI gives them
        self._lengths: dict[str, int] = {}  # by the chromosomes' keys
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
            remedy = "Use an annotation with the same names, or rename the markers' with --map."
            if _ACCESSION.fullmatch(self._sequences[0]):
                remedy = "NCBI's whole GFF3 file says which chromosome each accession is, and its GTF does not."
            raise InputError(
                f"No chromosome of {self._path} is one of the markers'. It has {some(self._sequences)}, and they are "
                f"on {some(chromosomes)}. {remedy}"
            )

    def other_assembly(self, places: Places) -> str | None:
        """A warning, if some markers lie beyond the end that the file gives their chromosome."""
        last = pd.Series(places.pos).groupby(places.chrom).max()
        for number, name in enumerate(places.chromosomes):
            length = self._lengths.get(chromosome_key(name))
            if length and last[number] > length:
                return (
                    f"{self._path} seems to be of another assembly than the markers, and would then give the wrong "
                    f"genes: its chromosome {name} ends at {length:,}, and a marker lies at {last[number]:,}."
                )
        return None

    def within(self, chromosome: str, start: int, end: int) -> pd.DataFrame:
        """The genes that overlap an interval, by position. The columns are the fields of `Gene`."""
        genes = self._by_chromosome.get(chromosome_key(chromosome), self._none)
        return genes[(genes["end"] >= start) & (genes["start"] <= end)]

    def _gene_lines(self) -> Iterator[Gene]:
        """The lines of whole chromosomes are noted on the way."""
        for feature in self._features(_is_gene_or_chromosome, self._attributes):
            if feature.kind.endswith("gene"):
                if not (feature.first("ID") or "").startswith("transcript:"):  # as Ensembl's of a pseudogene is
                    identifier = feature.first("gene_id", "ID", "Name", "gene_name", "locus_tag") or feature.label()
                    yield feature.as_gene(identifier, feature.first("gene_name", "symbol", "Name", "gene"))
            elif feature.kind == "chromosome" or feature.first("genome") == "chromosome":
                name = feature.first("chromosome") or feature.sequence
                self._chromosomes[feature.sequence] = name
                self._lengths[chromosome_key(name)] = feature.end

    def _spanning_parts(self) -> list[Gene]:
        """A gene has dozens of such lines, and gffutils is slow. So a run of them shares the first's attributes."""
        of_last_gene: dict[str, dict[str, str]] = {}

        def attributes_of_gene(text: str) -> dict[str, str]:
            if not (gene_id := _GTF_GENE_ID.search(text)):
                return self._attributes(text)
            if gene_id[1] not in of_last_gene:
                of_last_gene.clear()
                of_last_gene[gene_id[1]] = self._attributes(text)
            return of_last_gene[gene_id[1]]

        genes: dict[tuple[str, str], Gene] = {}
        for feature in self._features(_is_part_of_gene, attributes_of_gene):
            keys = ("gene_id", "geneID", "Parent", "ID") if feature.kind in _TRANSCRIPTS else ("gene_id",)
            if identifier := feature.first(*keys):
                key = feature.sequence, identifier
                gene = genes.get(key) or feature.as_gene(identifier, feature.first("gene_name", "gene"))
                if feature.start < gene.start or feature.end > gene.end:
                    gene = gene._replace(start=min(gene.start, feature.start), end=max(gene.end, feature.end))
                genes[key] = gene
        return list(genes.values())

    def _features(
        self, is_wanted: Callable[[str, str], bool], read_attributes: Callable[[str], dict[str, str]]
    ) -> Iterator[_Feature]:
        """`is_wanted` gets a line's type and text. A letter that is not UTF-8, as in some descriptions, is replaced."""
        for number, text in lines(self._path, errors="replace"):
            if text.startswith(("##FASTA", ">")):
                return
            if text.startswith(("#", "track ", "browser ")):
                continue
            fields = text.split("\t", _N_FIELDS)
            if len(fields) < _N_FIELDS - 1:  # the attributes may be left off
                raise self._bad_line(number)
            if is_wanted(fields[2].strip(), text):
                sequence, _, kind, start, end, _, strand, _, attributes = map(str.strip, [*fields, ""][:_N_FIELDS])
                if not (start.isdecimal() and end.isdecimal()):
                    raise self._bad_line(number)
                yield _Feature(sequence, kind, int(start), int(end), strand, read_attributes(attributes))

    def _attributes(self, text: str) -> dict[str, str]:
        """gffutils is told that a line is GFF3, since it would take a "; " within a note for the only separator."""
        dialect = self._gffutils.constants.dialect if _GFF3_ATTRIBUTES.match(text) else None
        feature = self._gffutils.feature.feature_from_line(".\t" * (_N_FIELDS - 1) + text, dialect=dialect)
        return {key.strip(): ",".join(values).strip() for key, values in feature.attributes.items()}

    def _bad_line(self, number: int) -> InputError:
        return InputError(
            f"{self._path}, line {number:,}, is not GFF3 or GTF, which have {_N_FIELDS} columns between tabs, "
            "with the start and the end as the fourth and the fifth."
        )


def _is_gene_or_chromosome(kind: str, _: str) -> bool:
    return kind.endswith("gene") or kind in ("region", "chromosome")


def _is_part_of_gene(kind: str, text: str) -> bool:
    return kind in _TRANSCRIPTS or (kind in ("exon", "CDS") and "gene_id" in text)
