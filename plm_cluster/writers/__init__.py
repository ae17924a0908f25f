"""Write genotypes in other programs' formats. `docs/convert.md` describes what each holds."""

from pathlib import Path

from ..errors import InputError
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
_ONLY_READ = (".pgen", ".bgen", ".bcf", ".csv")


def writer_for(path: Path) -> type[Writer] | None:
    """The writer that a file's name asks for. Any other name is that of a store."""
    name = path.name.lower()
    if name.endswith(_ONLY_READ):
        raise InputError(
            f"plm does not write {path.suffix} files. End --out in .bed, .vcf.gz, .hmp.txt or .tsv, "
            "or in .h5 for a store."
        )
    return next((writer for ending, writer in _BY_ENDING.items() if name.endswith(ending)), None)
