"""The kernel sources and the ways in which they are compiled. This needs no CuPy, so that CI can check them all."""

from importlib import resources
from typing import NamedTuple

from ..tiles import Screen

OLDEST_CAPABILITY = 61  # for dp4a


class Build(NamedTuple):
    files: tuple[str, ...]  # compiled as one
    macros: tuple[str, ...] = ()

    @property
    def source(self) -> str:
        return "".join(resources.files(__package__).joinpath(file).read_text() for file in self.files)

    @property
    def options(self) -> tuple[str, ...]:
        return ("--std=c++17", *(f"-D{macro}" for macro in self.macros))


def screen_build(
    screen: Screen, bit_planes: int, is_calls: bool, is_adjusted: bool, is_coarse: bool, portable: bool
) -> Build:
    frame = f"PLANES={bit_planes}", f"COARSE={is_coarse:d}", f"PORTABLE={portable and bit_planes > 0:d}"
    if screen == Screen.LINEAR:
        return Build(("screen.cu", "screen_linear.cu"), (*frame, f"COUNTED={is_calls:d}", f"ADJUSTED={is_adjusted:d}"))
    return Build(("screen.cu", "screen_classes.cu"), (*frame, f"INTERACTION={screen == Screen.INTERACTION:d}"))


GAINS = Build(("gains.cu",))
SHORTLIST = Build(("shortlist.cu",))
ROWS = Build(("rows.cu",))
SUMS = {
    (bits, portable): Build(("sums.cu",), (f"BITS={bits}", f"PORTABLE={portable:d}"))
    for bits in (2, 16)
    for portable in (False, True)
}
SIDES = {bits: Build(("sides.cu",), (f"BITS={bits}",)) for bits in (2, 16)}
REFIT = Build(("refit.cu",))
COARSE = Build(("coarse.cu",))
SCREENS = tuple(
    dict.fromkeys(
        screen_build(screen, bit_planes, is_calls, is_adjusted, is_coarse, False)
        for screen, is_calls in (*((screen, True) for screen in Screen), (Screen.LINEAR, False))
        for bit_planes in ((2, 3) if is_calls else (0, 2, 3))
        for is_adjusted in (False, True)
        for is_coarse in (False, True)
    )
)
ALL = (GAINS, SHORTLIST, ROWS, *SUMS.values(), *SIDES.values(), REFIT, COARSE, *SCREENS)
