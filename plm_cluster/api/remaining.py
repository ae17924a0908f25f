"""What is left to do of a run, as far as can be told without starting it."""

from contextlib import suppress
from pathlib import Path

from ..errors import InputError
from ..options import AnalysisOptions
from ..results import ResultFolder
from ..store import Store, is_store
from ..work.identity import Identity
from ..work.shelf import Shelf
from ..work.split import Part
from .inputs import input_checksums


def parts_to_do(command: str, options: AnalysisOptions, n_parts: int | None) -> list[int]:
    """Their numbers; a run that is not split is part 1. What its jobs would refuse is refused here."""
    assert options.out
    ResultFolder(options.out, command, ()).check(options.overwrite)
    shelf, everything = Shelf(options.out), range(1, (n_parts or 1) + 1)
    if not shelf.files():
        return list(everything)
    checksums: dict[str, str | None] = {"genotypes": None, **input_checksums(options)}
    if isinstance(options.genotypes, Path) and options.genotypes.exists() and is_store(options.genotypes):
        with suppress(InputError), Store(options.genotypes) as store:
            checksums["genotypes"] = store.checksum
    identity = Identity(command, options, checksums)
    shelf.in_the_way(identity, Part(1, n_parts) if n_parts else None, options.overwrite)
    foreign = {file.path for file in shelf.foreign(identity, n_parts, shelf.files())}
    finished = shelf.finished(n_parts) if n_parts else {}
    return [number for number in everything if number not in finished or finished[number].path in foreign]
