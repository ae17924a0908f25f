"""The names that people give to the columns of IDs and of a map."""

from collections.abc import Sequence

from ..errors import InputError, quoted
from .text import Line, TextTable, key

SAMPLE_ID = frozenset(("id", "iid", "taxa", "taxon", "sample", "sampleid", "samples", "trait", "individual", "indid"))
# These name the samples only when they head the first column; elsewhere they may be a factor.
_FIRST_ID = SAMPLE_ID | {"line", "lineid", "lines", "genotype", "accession", "animal", "animalid", "name", "gid"}
ABOUT_SAMPLE = frozenset(("fid", "pat", "mat", "sex", "phenotype", "family", "fam", "pop", "population", "group"))
_MAP = {
    "name": ("marker", "markers", "markername", "markerid", "snp", "snps", "snpid", "snpname", "rs", "rsid", "variant",
             "variantid", "locus"),
    "chrom": ("chrom", "chr", "chromosome"),
    "pos": ("pos", "position", "bp", "posbp", "positionbp", "physpos"),
    "cm": ("cm", "poscm", "positioncm"),
    "allele": ("alleles", "allele", "ref", "alt", "a1", "a2", "allele1", "allele2", "counted", "strand"),
}  # fmt: skip
_ROLES = {name: role for role, names in _MAP.items() for name in names}


def map_role(name: str) -> str | None:
    """Which part of a map a column holds: name, chrom, pos, cm or allele."""
    return _ROLES.get(key(name))


def is_summary(name: str) -> bool:
    """A spreadsheet's row of totals would pass for a sample or a marker."""
    return name.strip().lower() in ("total", "totals", "grand total", "sum", "mean", "average")


def refuse_summary(table: TextTable, line: Line, name: str) -> None:
    if is_summary(name):
        raise InputError(f"{table.path}, line {line[0]}: {quoted(name)} seems to sum up the other rows. Delete it.")


def id_columns(header: Sequence[str]) -> tuple[int, int | None]:
    """The places of the sample ID and of PLINK's family ID, if there is one."""
    keys = [key(name) for name in header[:1000]]
    if "iid" in keys:
        return keys.index("iid"), keys.index("fid") if "fid" in keys else None
    if keys[0] in _FIRST_ID:
        return 0, None
    # A first column with no name may hold R's row numbers.
    if not keys[0] and keys[1:2] and keys[1] in _FIRST_ID - {"trait"}:
        return 1, None
    return next((place for place, name in enumerate(keys) if name in SAMPLE_ID - {"trait"}), 0), None
