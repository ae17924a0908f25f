"""Genotypes that come as several files with one name."""

import os
from pathlib import Path

from ..errors import InputError

# For each of PLINK's genotype files: the suffixes that its file of markers may have, and those of its file of samples.
_COMPANIONS = {
    ".bed": ((".bim",), (".fam",)),
    ".pgen": ((".pvar", ".bim"), (".psam", ".fam")),
}
_COMPRESSIONS = ("", ".gz", ".zst")


def genotype_files(path: Path) -> list[Path]:
    """All the files that `path` stands for, beginning with that of the genotypes. A needed one may not exist.

    PLINK's three files may be given by any one of them, or by the name that they share.
    """
    name = os.fspath(path).removesuffix(".gz").removesuffix(".zst")
    stem, suffix = os.path.splitext(name)  # noqa: PTH122 (the folder is part of the stem)
    suffix = suffix.lower()
    if suffix == ".bgen":
        sample_file = _first_existing(stem, (".sample",))
        return [path, sample_file] if os.path.exists(sample_file) else [path]  # noqa: PTH110
    if suffix in _COMPANIONS:
        return [path, *(_first_existing(stem, suffixes) for suffixes in _COMPANIONS[suffix])]
    if suffix in (".pvar", ".psam"):
        return genotype_files(_first_existing(stem, (".pgen",)))
    if suffix in (".bim", ".fam"):
        return genotype_files(_first_existing(stem, (".bed", ".pgen")))
    if os.path.isfile(path):  # noqa: PTH113 (never raises)
        return [path]
    if Path(f"{name}.bed").exists() and Path(f"{name}.pgen").exists():
        raise InputError(f"There are both {name}.bed and {name}.pgen. Name the one to read.")
    genotypes = _first_existing(name, (".bed", ".pgen"))
    return genotype_files(genotypes) if os.path.exists(genotypes) else [path]  # noqa: PTH110


def _first_existing(stem: str, suffixes: tuple[str, ...]) -> Path:
    """The first file with one of the suffixes, in either case and compressed or not. Failing that, the usual name."""
    spellings = [*suffixes, *map(str.upper, suffixes)]
    paths = [Path(stem + suffix + compression) for suffix in spellings for compression in _COMPRESSIONS]
    return next(filter(os.path.exists, paths), paths[0])
