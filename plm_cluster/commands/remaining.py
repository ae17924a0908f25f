"""What is left to do of a run, as far as can be told without starting it."""

from ..options import SplitOptions
from ..run.folder import ResultFolder
from ..run.identity import Identity
from ..run.parts_folder import PartsFolder
from ..run.split import Part
from ..study.checksums import known_checksums


def parts_to_do(command: str, options: SplitOptions, n_parts: int | None) -> list[int]:
    """The numbers of those parts; a run that is not split is part 1. What its jobs would refuse is refused here."""
    assert options.out
    ResultFolder(options.out, command, ()).check(options.overwrite)
    parts_folder = PartsFolder(options.out)
    everything = range(1, (n_parts or 1) + 1)
    if not parts_folder.files():
        return list(everything)
    identity = Identity(command, options, known_checksums(options))
    parts_folder.in_the_way(identity, Part(1, n_parts) if n_parts else None)
    foreign = {file.path for file in parts_folder.foreign(identity, n_parts, parts_folder.files())}
    finished = parts_folder.finished(n_parts) if n_parts else {}
    return [number for number in everything if number not in finished or finished[number].path in foreign]
