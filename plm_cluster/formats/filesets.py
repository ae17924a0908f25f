"""Genotypes that come as several files with one name."""

import os
from pathlib import Path

from ..errors import InputError

_BIM, _FAM = (".bim",), (".fam",)
_SETS = {".bed": (_BIM, _FAM), ".pgen": ((".pvar", *_BIM), (".psam", *_FAM))}
_PACKED = ("", ".gz", ".zst")


def genotype_files(path: Path) -> list[Path]:
    """All the files that `path` stands for, with the genotypes' own first. One that is needed may not exist.

    PLINK's three are given by any one of them, or by the name that they share.
    """
    name = os.fspath(path).removesuffix(".gz").removesuffix(".zst")
    stem, suffix = os.path.splitext(name)  # noqa: PTH122 (the folder is part of the stem)
    suffix = suffix.lower()
    if suffix == ".bgen":
        return [path, *filter(os.path.exists, [_found(stem, (".sample",))])]
    if suffix in _SETS:
        return [path, *(_found(stem, side) for side in _SETS[suffix])]
    is_side = suffix in (".bim", ".fam", ".pvar", ".psam")
    if is_side or not os.path.isfile(path):  # noqa: PTH113 (never raises)
        main = _found(stem if is_side else name, (".pgen",) if suffix in (".pvar", ".psam") else tuple(_SETS))
        if not is_side and all(Path(name + own).exists() for own in _SETS):
            raise InputError(f"There are both {name}.bed and {name}.pgen. Name the one to read.")
        if is_side or os.path.exists(main):  # noqa: PTH110
            return genotype_files(main)
    return [path]


def _found(stem: str, suffixes: tuple[str, ...]) -> Path:
    paths = [Path(stem + own + packed) for own in (*suffixes, *map(str.upper, suffixes)) for packed in _PACKED]
    return next(filter(os.path.exists, paths), paths[0])
