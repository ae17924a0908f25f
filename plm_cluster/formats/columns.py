"""The names that people give to the columns of IDs and of a map. `roles` weighs them against the columns' values."""

import re

from ..errors import InputError, quoted
from .delimited import TextTable
from .text import Line, key

# Every name here is written as `text.key` gives it: in lower case, and without punctuation.
SAMPLE_ID = frozenset(("id", "iid", "taxa", "taxon", "sample", "sampleid", "samples", "individual", "indid"))
# These name the samples only when they head the first column; elsewhere they may be a factor.
LIKELY_ID = SAMPLE_ID | {
    "line", "lineid", "lines", "genotype", "genotypeid", "geno", "accession", "animal", "animalid", "name",
    "samplename", "gid", "clone", "entry", "variety", "cultivar", "germplasm", "germplasmname", "strain", "hybrid",
    "progeny", "ril", "ind", "mouse", "subject",
}  # fmt: skip
# These describe a field trial, though their numbers may look like IDs.
FIELD_DESIGN = frozenset(
    ("plot", "plotno", "plotid", "rep", "replicate", "block", "row", "col", "column", "range", "year", "site", "env")
)
SEX = ("sex", "gender")
ABOUT_SAMPLE = FIELD_DESIGN | {*SEX, "fid", "pat", "mat", "phenotype", "family", "fam", "pop", "population", "group"}
ABOUT_MARKER = frozenset((
    "maf", "freq", "callrate", "nmissing", "missing", "pic", "qual", "filter", "info", "rsq",
    "assembly", "center", "protlsid", "assaylsid", "panellsid", "qccode",
))  # fmt: skip
_NAMES_BY_ROLE = {
    "name": ("marker", "markers", "markername", "markerid", "snp", "snps", "snpid", "snpname", "rs", "rsid", "variant",
             "variantid", "locus", "locusname", "locusid", "probe", "probeid", "probesetid"),
    "chrom": ("chrom", "chr", "chromosome", "chrno", "chrid", "chrnum", "chromid", "lg", "linkagegroup", "scaffold",
              "contig"),
    "pos": ("pos", "position", "bp", "posbp", "positionbp", "physpos", "physicalposition", "mapinfo"),
    "kb": ("kb", "kbp", "poskb", "positionkb"),
    "mb": ("mb", "mbp", "posmb", "positionmb", "posmbp", "positionmbp"),
    "cm": ("cm", "poscm", "positioncm", "genpos", "distcm", "distancecm"),
    "effect_allele": ("effectallele", "counted"),
    "other_allele": ("otherallele",),
    "allele": ("alleles", "allele", "ref", "alt", "a1", "a2", "allele1", "allele2", "strand"),
}  # fmt: skip
OUR_TABLE = ["marker", "chrom", "pos", "cm", "effect_allele", "other_allele"]  # how a table from `convert` begins
_ROLES = {name: role for role, names in _NAMES_BY_ROLE.items() for name in names}
POSITIONS = ("pos", "kb", "mb", "cm")
ALLELES = ("effect_allele", "other_allele", "allele")
# What R, readr and pandas call a column of row names that had no name, and what people call a column that counts.
_COUNTER = re.compile(r"|x\d*|\d|v1|unnamed\d+|index|level\d|row|rownames?|no|nr|n|number|obs|sno|order")


def map_role(name: str) -> str | None:
    """Which part of a map a column's name stands for: name, chrom, or one of `POSITIONS` or `ALLELES`."""
    return _ROLES.get(key(name))


def is_counter_name(name: str) -> bool:
    return bool(_COUNTER.fullmatch(key(name)))


def is_summary(name: str) -> bool:
    """Whether a row's name is that of a spreadsheet's totals or frequencies, which could pass for genotypes."""
    return name.strip().lower() in ("total", "totals", "grand total", "sum", "mean", "average", "maf", "call rate")


def refuse_summary(table: TextTable, line: Line, name: str) -> None:
    if is_summary(name):
        raise InputError(f"{table.path}, line {line[0]}: {quoted(name)} seems to sum up the other rows. Delete it.")
