"""The kernel sources and the ways in which they are compiled. This needs no CuPy, so that CI can check them all."""

from enum import IntEnum
from importlib import resources
from typing import NamedTuple

from ..tiles import Screen

OLDEST_CAPABILITY = 61  # for dp4a
COMMON_FILE = "common.cu"
_SIDE_LAYOUT = "side_layout.cu"  # which every kernel for pairs needs
_COUNTING = _SIDE_LAYOUT, "pairs.cu", "counts.cu", "strips.cu"  # and every screen


class Instruction(IntEnum):
    """What counts the bits that two markers share, and multiplies short weights."""

    POPC = 0
    MMA = 1
    WGMMA = 2  # Hopper's own

    @staticmethod
    def best(capability: int) -> "Instruction":
        if capability == 90:
            return Instruction.WGMMA
        return Instruction.MMA if capability >= 80 else Instruction.POPC


class Build(NamedTuple):
    files: tuple[str, ...]  # these are compiled as one source, after the common file
    macros: tuple[str, ...] = ()
    package: str | None = __package__  # the package that has the files

    @property
    def needs_hopper(self) -> bool:
        return f"INSTRUCTION={Instruction.WGMMA:d}" in self.macros

    @property
    def source(self) -> str:
        paths = [resources.files(__package__) / COMMON_FILE]
        paths += [resources.files(self.package or "") / file for file in self.files]
        return "".join(path.read_text() for path in paths)

    @property
    def options(self) -> tuple[str, ...]:
        return ("--std=c++17", *(f"-D{macro}" for macro in self.macros))


class LinearForm(NamedTuple):
    """The macros of screen_linear.cu, and the one that says whether it has groups.cu's help."""

    counted: bool = False  # the genotypes are calls
    adjusted: bool = False  # the model has more than a mean
    grouped: bool = False  # each group's sum comes from counts
    factored: bool = False  # each side's bytes hold a factor of the trait


def is_narrow(screen: Screen, bit_planes: int, is_grouped: bool) -> bool:
    """Whether a thread of screen.cu takes half as many pairs, since with all of them its registers would spill."""
    return is_grouped or (screen != Screen.LINEAR and bit_planes == 3)


def screen_build(screen: Screen, bit_planes: int, form: LinearForm, is_coarse: bool, instruction: Instruction) -> Build:
    files = *_COUNTING, "groups.cu", "piece.cu", "screen.cu"
    if not bit_planes:
        instruction = Instruction.POPC  # nothing is counted, so one build serves every GPU
    narrow = is_narrow(screen, bit_planes, form.grouped)
    frame = f"PLANES={bit_planes}", f"NARROW={narrow:d}", f"INSTRUCTION={instruction:d}", f"COARSE={is_coarse:d}"
    if screen == Screen.LINEAR:
        linear = (f"{name.upper()}={value:d}" for name, value in form._asdict().items())
        return Build((*files, "screen_linear.cu"), (*frame, *linear))
    return Build((*files, "screen_classes.cu"), (*frame, "GROUPED=0", "FACTORED=0", "ADJUSTED=0", screen.name))


def table_build(
    screen: Screen,
    bit_planes: int,
    has_folds: bool,
    is_wide: bool,
    is_filtered: bool,
    instruction: Instruction,
    has_grades: bool = False,
) -> Build:
    frame = f"PLANES={bit_planes}", f"NARROW={has_folds:d}", f"WIDE={is_wide:d}", f"INSTRUCTION={instruction:d}"
    test = f"FILTERED={is_filtered:d}", f"GRADED={has_grades:d}", screen.name
    files = *_COUNTING, "table_hit.cu", "table_cells.cu", "tables.cu", "table_tests.cu"
    return Build((*files, f"table_{screen.name.lower()}.cu"), (*frame, *test))


GAINS = Build(("gains.cu",))
ALGEBRA = Build(("algebra.cu", "cumulants.cu", "columns.cu", "guesses.cu"))
SHORTLIST = Build(("shortlist.cu",))
BINS = Build(("bins.cu",))
ROWS = Build(("rows.cu",))
TRANSPOSED = Build(("transposed.cu",))
RECURRENCES = Build(("recurrences.cu",))
# The keys say whether the sums are of squares; and for SUMS, first the bits of a code and whether it is portable.
PROJECTED = {squared: Build(("projected.cu",), (f"SQUARED={squared:d}",)) for squared in (False, True)}
UNPACK = Build(("unpack.cu",))
SUMS = {
    (bits, portable, squared): Build(
        ("moments.cu", "planes.cu", "sums.cu"), (f"BITS={bits}", f"PORTABLE={portable:d}", f"SQUARED={squared:d}")
    )
    for bits in (2, 16)
    for portable in (False, True)
    for squared in (False, True)
}
SHORT_SUMS = {
    (bits, instruction): Build(("planes.cu", "short_sums.cu"), (f"BITS={bits}", f"INSTRUCTION={instruction:d}"))
    for bits in (2, 16)
    for instruction in (Instruction.MMA, Instruction.WGMMA)
}
SIDES = {bits: Build((_SIDE_LAYOUT, "sides.cu"), (f"BITS={bits}",)) for bits in (2, 16)}
REFIT = Build((_SIDE_LAYOUT, "refit.cu"))
BOOST_FITS = Build((_SIDE_LAYOUT, "table_hit.cu", "boost_fits.cu"))
COARSE = Build((_SIDE_LAYOUT, "coarse.cu"))
BITS = Build((_SIDE_LAYOUT, "bits.cu"))
GRADES = Build((_SIDE_LAYOUT, "grades.cu"))
