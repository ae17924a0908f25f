"""The kernel sources and the ways in which they are compiled. This needs no CuPy, so that CI can check them all."""

from importlib import resources
from typing import NamedTuple

OLDEST_CAPABILITY = 61  # for dp4a


class Build(NamedTuple):
    file: str
    macros: tuple[str, ...] = ()

    @property
    def source(self) -> str:
        return resources.files(__package__).joinpath(self.file).read_text()

    @property
    def options(self) -> tuple[str, ...]:
        return ("--std=c++17", *(f"-D{macro}" for macro in self.macros))


GAINS = Build("gains.cu")
SHORTLIST = Build("shortlist.cu")
ROWS = Build("rows.cu")
SUMS = {
    (bits, portable): Build("sums.cu", (f"BITS={bits}", f"PORTABLE={portable:d}"))
    for bits in (2, 16)
    for portable in (False, True)
}
ALL = (GAINS, SHORTLIST, ROWS, *SUMS.values())
