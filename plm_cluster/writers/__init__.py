"""Write genotypes in other programs' formats. `docs/inputs.md` describes what each holds."""

from pathlib import Path

from ..errors import InputError
from ..formats.text import format_suffix
from .base import Writer
from .hapmap import HapMapWriter
from .plink import BedWriter
from .table import TableWriter
from .vcf import VcfWriter

__all__ = ["BedWriter", "HapMapWriter", "TableWriter", "VcfWriter", "Writer", "writer_for"]

_BY_ENDING: dict[str, type[Writer]] = {
    ".bed": BedWriter,
    ".vcf": VcfWriter,
    ".vcf.gz": VcfWriter,
    ".hmp.txt": HapMapWriter,
    ".hmp.txt.gz": HapMapWriter,
    ".tsv": TableWriter,
    ".tsv.gz": TableWriter,
}
_OTHER_FORMATS = (".pgen", ".bgen", ".bcf", ".csv", ".ped", ".bim", ".fam", ".hmp", ".vcf", ".bed")


def writer_for(path: Path) -> type[Writer] | None:
    """The writer that a file's name asks for. Any other name is that of a store, unless it would mislead."""
    for ending, writer in _BY_ENDING.items():
        if path.name.lower().endswith(ending):
            return writer
    if format_suffix(path) in _OTHER_FORMATS:
        raise InputError(
            f"plm does not write {''.join(path.suffixes[-2:])} files. End --out in .h5 for a store or, "
            "with `plm convert`, in .bed, .vcf.gz, .hmp.txt or .tsv."
        )
    return None
