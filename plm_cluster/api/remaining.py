"""What is left to do of a run, as far as can be told without starting it."""

from ..options import SplitOptions
from ..work.folder import ResultFolder
from ..work.identity import Identity
from ..work.shelf import Shelf
from ..work.split import Part
from .checksums import known_checksums


def parts_to_do(command: str, options: SplitOptions, n_parts: int | None) -> list[int]:
    """Their numbers; a run that is not split is part 1. What its jobs would refuse is refused here."""
    assert options.out
    ResultFolder(options.out, command, ()).check(options.overwrite)
    shelf, everything = Shelf(options.out), range(1, (n_parts or 1) + 1)
    if not shelf.files():
        return list(everything)
    identity = Identity(command, options, known_checksums(options))
    shelf.in_the_way(identity, Part(1, n_parts) if n_parts else None)
    foreign = {file.path for file in shelf.foreign(identity, n_parts, shelf.files())}
    finished = shelf.finished(n_parts) if n_parts else {}
    return [number for number in everything if number not in finished or finished[number].path in foreign]
