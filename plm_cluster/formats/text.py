"""Text files as people save them: their lines, plain or compressed, and the number or name that a cell means."""

import gzip
import itertools
import math
import re
import unicodedata
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, TypeVar

import numpy as np

from ..errors import InputError
from ..files import reading
from ..tsv import as_name
from .readers import require

MISSING = frozenset(("", "na", "n/a", "#n/a", "nan", "<na>", "null", "none", ".", "-", "--", "?", "*"))
SENTINELS = (-9.0, -99.0, -999.0, -9999.0)  # numbers that often stand for a missing value
LARGEST_NUMBER = 1e100  # a number's square must be finite
NUMBER = re.compile(r"[+-]?(?:[0-9]+[.,]?[0-9]*|[.,][0-9]+)(?:[eE][+-]?[0-9]+)?")
_PLAIN_CHARACTERS = re.compile(r"[0-9.eE+NA-]*")  # those of numbers that NumPy can parse, and of NA
_MAY_BE_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_SPACES = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
# Ways to write a number, each with its thousands separators and its decimal sign.
_STYLES = {
    re.compile(rf"[+-]?(?:[1-9]\d{{0,2}}(?:[{separators}]\d{{3}})+|\d+)(?:[{decimal}]\d+)?"): (separators, decimal)
    for separators, decimal in ((_SPACES, "."), (_SPACES, ","), (",", "."), (".", ","))
}
_COMMENT = re.compile(r'"?#(?:[ #]|[\s,;"]*$)')
_BLANK = ' \t,;"\x1a'  # a line with no other characters is empty
_BLOCK_CHARACTERS = 1 << 16  # characters read at once
LONGEST_LINE = 200_000_000  # characters
LONGEST_ROW = 10_000_000  # characters, in a table that is held whole: room for 400,000 traits

Line = tuple[int, str]  # a line's number, counted from 1, and its text
T = TypeVar("T")


def format_suffix(path: Path) -> str:
    """The suffix before any that stands for compression, in lower case."""
    if path.suffix.lower() in (".gz", ".bgz", ".zst"):
        path = path.with_suffix("")
    return path.suffix.lower()


@contextmanager
def opened(path: Path, mode: str, errors: str | None = None) -> Iterator[IO[Any]]:
    """Open a file, plain or compressed, as text ("rt") or bytes ("rb"). `errors` is as in `open`."""
    opener: Any = gzip.open if path.suffix.lower() in (".gz", ".bgz") else open
    damage: tuple[type[Exception], ...] = EOFError, zlib.error, gzip.BadGzipFile
    if path.suffix.lower() == ".zst":
        zstd = require("pyzstd", path)
        opener = zstd.open
        damage = (EOFError, zstd.ZstdError)
    with reading(path):
        try:
            with opener(path, mode, encoding="utf-8-sig" if mode == "rt" else None, errors=errors) as file:
                yield file
        except UnicodeDecodeError:
            raise InputError(
                f"{path} is not UTF-8 text. Save it as UTF-8, and end a gzipped file's name in .gz."
            ) from None
        except damage:
            raise InputError(
                f"{path} is cut short, damaged or not compressed as its name says. Copy it again."
            ) from None


def lines(path: Path, longest: int = LONGEST_LINE, errors: str | None = None) -> Iterator[Line]:
    """The lines that hold anything but delimiters, with their numbers."""
    return itertools.chain.from_iterable(_blocks_of_lines(path, longest, errors))


def _blocks_of_lines(path: Path, longest: int, errors: str | None) -> Iterator[Iterator[Line]]:
    """The lines, a block at a time. No Python runs for each line, since a .bim may have 50 million of them."""
    with opened(path, "rt", errors) as file:
        first_number = 1
        while block := file.read(_BLOCK_CHARACTERS):
            texts = block.split("\n")
            end_of_last_line = "" if "\0" in block else file.readline(longest + 1)
            if "\0" in block or "\0" in end_of_last_line:
                line_number = first_number + block.partition("\0")[0].count("\n")
                raise InputError(f"{path}, line {line_number}: this is not UTF-8 text. Save the file as UTF-8.")
            end_of_last_line = end_of_last_line.removesuffix("\n")
            if len(texts[-1]) + len(end_of_last_line) > longest:
                raise InputError(
                    f"{path}, line {first_number + len(texts) - 1}: the line has more than {longest:,} characters, "
                    "which is the limit. Check that this is the right file, and that it has line ends."
                )
            texts[-1] += end_of_last_line
            del end_of_last_line  # it may be long, and would be held while the lines are used
            contents = map(str.strip, texts, itertools.repeat(_BLANK))
            yield itertools.compress(enumerate(texts, first_number), contents)
            first_number += len(texts)


def in_batches(items: Iterator[T], sizes: Iterator[int]) -> Iterator[list[T]]:
    """Lists of consecutive items, each as long as the next of the endless `sizes` says."""
    while batch := list(itertools.islice(items, next(sizes))):
        yield batch


def in_groups(items: Iterable[T], size_of: Callable[[T], int], full_size: int) -> Iterator[list[T]]:
    """Lists of consecutive items. Each ends with the item that brings the sum of its sizes to `full_size`."""
    group = []
    size = 0
    for item in items:
        group.append(item)
        size += size_of(item)
        if size >= full_size:
            yield group
            group = []
            size = 0
    if group:
        yield group


def number(cell: str) -> float | None:
    """A cell's value, with a decimal point or comma; NaN for a missing-value mark; None for anything else."""
    cell = cell.strip().replace("\N{MINUS SIGN}", "-")
    if NUMBER.fullmatch(cell):
        value = float(cell.replace(",", "."))
        return value if abs(value) < LARGEST_NUMBER else None
    return math.nan if cell.lower() in MISSING else None


def numbers(cells: list[str]) -> np.ndarray:
    """Each cell's value as `number` gives it, with infinity in place of None. A plain column is parsed in one call."""
    if _PLAIN_CHARACTERS.fullmatch("".join(cells)):
        with suppress(ValueError):
            values = np.array(["nan" if cell in ("", "NA") else cell for cell in cells], np.float64)
            return np.where(np.abs(values) >= LARGEST_NUMBER, np.inf, values)
    return np.array([np.inf if value is None else value for value in map(number, cells)], np.float64)


def may_be_thousands(cell: str) -> bool:
    """Whether a cell such as 1,234 or 1.234 reads as a whole number in some countries."""
    return _MAY_BE_THOUSANDS.fullmatch(cell) is not None


def ungrouped(cells: list[str]) -> list[str]:
    """A column's numbers without thousands separators, if a cell such as 1,248.4 shows which sign the separator is.

    Every number of the column must then fit that one style. If not, the cells are returned as they are.
    """
    numeric = [cell for cell in cells if number(cell) is not None or any(style.fullmatch(cell) for style in _STYLES)]
    for style, (separators, decimal) in _STYLES.items():
        shows_style = any(number(cell) is None for cell in numeric if style.fullmatch(cell))
        if shows_style and all(style.fullmatch(cell) or cell.lower() in MISSING for cell in numeric):
            translation = str.maketrans(decimal, ".", separators)
            return [cell.translate(translation) if style.fullmatch(cell) else cell for cell in cells]
    return cells


def key(name: str) -> str:
    """A column's name without case and punctuation."""
    return re.sub(r"[\W_]", "", name.lower())


def plain(name: str) -> str:
    """A name without the differences that do not show.

    Those are kinds of space, accents that are stored apart from their letters, and the leading apostrophe that keeps a
    spreadsheet from running a name as a formula.
    """
    return as_name(" ".join(unicodedata.normalize("NFC", name).split()))


def is_comment(text: str) -> bool:
    """Whether a line is sure to be a comment. PLINK's header #FID and a sample #12 begin with the same sign."""
    return _COMMENT.match(text) is not None
