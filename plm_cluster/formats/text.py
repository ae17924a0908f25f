"""Delimited text as people save it: which delimiter, where the header is, and what a cell means."""

import csv
import gzip
import itertools
import math
import re
import unicodedata
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, TypeVar

import numpy as np

from ..errors import InputError, count
from ..files import reading
from ..tsv import as_name
from .readers import require

MISSING = frozenset(("", "na", "n/a", "#n/a", "nan", "<na>", "null", "none", ".", "-", "--", "?", "*"))
SENTINELS = (-9.0, -99.0, -999.0, -9999.0)  # numbers that often stand for a missing value
_NUMBER = re.compile(r"[+-]?(?:[0-9]+[.,]?[0-9]*|[.,][0-9]+)(?:[eE][+-]?[0-9]+)?")
_PLAIN = re.compile(r"[0-9.eE+NA-]*")
_GROUPED = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_SPACES = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
# Ways to write a number, each with its thousands separators and its decimal sign.
_STYLES = {
    re.compile(rf"[+-]?(?:[1-9]\d{{0,2}}(?:[{separators}]\d{{3}})+|\d+)(?:[{decimal}]\d+)?"): (separators, decimal)
    for separators, decimal in ((_SPACES, "."), (_SPACES, ","), (",", "."), (".", ","))
}
_OPENING_QUOTE = re.compile(r'(?:^|[\t,; ])"')
_TASSEL_TAG = re.compile(r'"?<(\w+)>"?[\s,;"]*')
_COMMENT = re.compile(r'"?#(?:[ #]|[\s,;"]*$)')
_COMMENTED_HEADER = re.compile(
    r"(?i)# (?:[fi]?id|taxa|sample|line|genotype|accession|animal|name|marker|chrom)(?:[\t;]|,\S| \w+ ?\w*$)"
    r"|# of .*[\t,;]"
)
_HEADER_STARTS = ("id", "fid", "iid", "taxa", "trait", "sample", "marker")
_LOOK_AHEAD = 40
_BLANK = ' \t,;"\x1a'
_BLOCK = 1 << 16  # characters read at once
LONGEST_LINE = 200_000_000  # characters
LONGEST_ROW = 10_000_000  # of a table that is held whole: room for 400,000 traits

Line = tuple[int, str]
T = TypeVar("T")


def format_suffix(path: Path) -> str:
    """The suffix before any that stands for compression, in lower case."""
    return (path.with_suffix("") if path.suffix.lower() in (".gz", ".bgz", ".zst") else path).suffix.lower()


@contextmanager
def opened(path: Path, mode: str) -> Iterator[IO[Any]]:
    """Open a file, plain or compressed, as text ("rt") or bytes ("rb")."""
    opener: Any = gzip.open if path.suffix.lower() in (".gz", ".bgz") else open
    damage: tuple[type[Exception], ...] = EOFError, zlib.error, gzip.BadGzipFile
    if path.suffix.lower() == ".zst":
        zstd = require("pyzstd", path)
        opener, damage = zstd.open, (EOFError, zstd.ZstdError)
    with reading(path):
        try:
            with opener(path, mode, encoding="utf-8-sig" if mode == "rt" else None) as file:
                yield file
        except UnicodeDecodeError:
            raise InputError(
                f"{path} is not UTF-8 text. Save it as UTF-8, and end a gzipped file's name in .gz."
            ) from None
        except damage:
            raise InputError(
                f"{path} is cut short, damaged or not compressed as its name says. Copy it again."
            ) from None


def lines(path: Path, longest: int = LONGEST_LINE) -> Iterator[Line]:
    """The lines that hold anything but delimiters, with their numbers."""
    return itertools.chain.from_iterable(_blocks_of_lines(path, longest))


def _blocks_of_lines(path: Path, longest: int) -> Iterator[Iterator[Line]]:
    """No Python runs for each line, since a .bim may have 50 million."""
    with opened(path, "rt") as file:
        first = 1
        while block := file.read(_BLOCK):
            texts, rest = block.split("\n"), "" if "\0" in block else file.readline(longest + 1)
            if "\0" in block or "\0" in rest:
                number = first + block.partition("\0")[0].count("\n")
                raise InputError(f"{path}, line {number}: this is not UTF-8 text. Save the file as UTF-8.")
            if len(texts[-1]) + len(rest) - rest.endswith("\n") > longest:
                raise InputError(
                    f"{path}, line {first + len(texts) - 1}: the line has more than {longest:,} characters, which is "
                    "the limit. Check that this is the right file, and that it has line ends."
                )
            texts[-1] += rest.removesuffix("\n")
            yield itertools.compress(enumerate(texts, first), map(str.strip, texts, itertools.repeat(_BLANK)))
            first += len(texts)


def in_batches(rest: Iterator[T], sizes: Iterator[int]) -> Iterator[list[T]]:
    while batch := list(itertools.islice(rest, next(sizes))):
        yield batch


def number(cell: str) -> float | None:
    """A cell's value, with a decimal point or comma; NaN for a missing-value mark; None for anything else."""
    cell = cell.strip().replace("\N{MINUS SIGN}", "-")
    if _NUMBER.fullmatch(cell):
        value = float(cell.replace(",", "."))
        return value if abs(value) < 1e100 else None  # its square must be finite
    return math.nan if cell.lower() in MISSING else None


def numbers(cells: list[str]) -> np.ndarray:
    """The same for many, with infinity in place of None. A plain column is parsed in one call."""
    if _PLAIN.fullmatch("".join(cells)):
        with suppress(ValueError):
            values = np.array(["nan" if cell in ("", "NA") else cell for cell in cells], np.float64)
            return np.where(np.abs(values) >= 1e100, np.inf, values)
    return np.array([np.inf if value is None else value for value in map(number, cells)], np.float64)


def may_be_thousands(cell: str) -> bool:
    """Whether a cell such as 1,234 or 1.234 reads as a whole number in some countries."""
    return _GROUPED.fullmatch(cell) is not None


def ungrouped(cells: list[str]) -> list[str]:
    """A column's numbers without thousands separators, if a cell such as 1,248.4 shows which sign those are.

    Every number of the column must then fit that one style.
    """
    written = [cell for cell in cells if number(cell) is not None or any(own.fullmatch(cell) for own in _STYLES)]
    for style, (separators, decimal) in _STYLES.items():
        fitting = [cell for cell in written if style.fullmatch(cell)]
        is_shown = any(number(cell) is None for cell in fitting)
        if is_shown and all(style.fullmatch(cell) or cell.lower() in MISSING for cell in written):
            table = str.maketrans(decimal, ".", separators)
            return [cell.translate(table) if style.fullmatch(cell) else cell for cell in cells]
    return cells


def key(name: str) -> str:
    """A column's name without case and punctuation."""
    return re.sub(r"[\W_]", "", name.lower())


def plain(name: str) -> str:
    """A name without the differences that do not show: kinds of space, accents stored apart from their letters, and the
    apostrophe that keeps a spreadsheet from running it.
    """
    return as_name(" ".join(unicodedata.normalize("NFC", name).split()))


def is_comment(text: str) -> bool:
    """Whether a line is sure to be a comment. PLINK's header #FID and a sample #12 begin with the same sign."""
    return _COMMENT.match(text) is not None


class TextTable:
    """A table with one header line, which may lie below a title or TASSEL's tags. The body is read only on demand."""

    delimiters = "\t;, "

    def __init__(self, path: Path, longest: int = LONGEST_LINE) -> None:
        self.path, self._longest = path, longest
        head = self._first_lines()
        self.tags = [match[1].lower() for _, line in head[:3] if (match := _TASSEL_TAG.fullmatch(line))]
        head = [(n, line) for place, (n, line) in enumerate(head) if place >= 3 or not _TASSEL_TAG.fullmatch(line)]
        if not head:
            raise InputError(f"{path} is empty.")
        self.types: list[str] | None = None  # the row of column types under TASSEL's <Phenotype>
        for delimiter in self.delimiters:
            self.delimiter = delimiter
            split = [self._trial_split(line) for line in head]
            place = _header_place(split, self.delimiter) if "phenotype" not in self.tags else min(1, len(head) - 1)
            divided = sum(len(cells) > 1 for cells in split[place:])
            if 2 * divided > len(split) - place and not _header_differs(split, place, self.delimiter):
                break
        if self.delimiter == "\t" and " " in self.delimiters and _divided_by_spaces_too(head, split, place):
            self.delimiter = " "
            split = [self._trial_split(line) for line in head]
        self.titles = [n for n, _ in head[:place] if "phenotype" not in self.tags]
        self.header_line = head[place][0]
        self.header = [as_name(cell.strip()) for cell in _trimmed(split[place])]
        if not self.header:
            raise InputError(f"{path}, line {self.header_line}: the header names no columns.")
        if "phenotype" in self.tags:
            self.types = [cell.strip().lower() for cell in _trimmed(split[0])]
            if len(self.types) != len(self.header):
                raise InputError(f"{path}: <Phenotype> needs a row of types and a row of names, of the same length.")
        if match := _TASSEL_TAG.fullmatch(self.header[0]):
            self.tags.append(match[1].lower())
        below = zip(head[place + 1 :], split[place + 1 :], strict=True)
        self.first_rows = body = [cells for line, cells in below if not self._is_comment(line)]
        # R's write.table gives the column of row names no cell in the header. A spreadsheet gives every column one.
        self.short_header = (
            all(len(cells) > len(split[place]) for cells in body)
            and max((len(_trimmed(cells)) for cells in body), default=0) == len(self.header) + 1
            and not self.types
        )
        if self.short_header:
            self.header.insert(0, "")

    def lines(self) -> Iterator[Line]:
        """The lines below the header, without any comments."""
        below = itertools.dropwhile(lambda line: line[0] <= self.header_line, self._records())
        return itertools.filterfalse(self._is_comment, below)

    def cells(self, line: Line) -> list[str]:
        """A line's cells, one per column. They may have spaces around them."""
        cells, width = self.split(line), len(self.header)
        if len(cells) < width or any(cell.strip() for cell in cells[width:]):
            found = len(cells) if len(cells) < width else len(_trimmed(cells))
            raise InputError(
                f"{self.path}, line {line[0]}: the row has {count(found, 'cell')}, but the header "
                f"(line {self.header_line}) has {width:,}. Name every column, write NA in an empty cell, put quotes "
                "around one that holds the delimiter, and check that the file is whole and has no notes below it."
            )
        del cells[width:]
        return cells

    def split(self, line: Line) -> list[str]:
        text = line[1].strip().replace("\t", " ") if self.delimiter == " " else line[1]
        if '"' not in text:
            return text.split(None if self.delimiter == " " else self.delimiter)
        try:
            return next(csv.reader([text], delimiter=self.delimiter, skipinitialspace=True))
        except csv.Error:
            raise InputError(f"{self.path}, line {line[0]}: a quote is not closed. Close it, or remove it.") from None

    def _is_comment(self, line: Line) -> bool:
        """Below the header, a line that begins with # is a row only if it is as wide as one."""
        if "#" not in line[1][:2] or not line[1].lstrip('"').startswith("#"):
            return False
        cells = self._trial_split(line)
        is_as_wide = len(cells) >= len(self.header) and 1 < len(_trimmed(cells)) <= len(self.header)
        return is_comment(line[1]) or not is_as_wide

    def _trial_split(self, line: Line) -> list[str]:
        """With the wrong delimiter, a wide row is one cell, and too long for the csv module."""
        try:
            return self.split(line)
        except InputError:
            return [line[1]]

    def _records(self) -> Iterator[Line]:
        """The lines, joined where a quoted cell runs over several."""
        rest = lines(self.path, self._longest)
        for first, text in rest:
            joined = 0
            while '"' in text and text.count('"') % 2 and _OPENING_QUOTE.search(text) and not is_comment(text):
                following, joined = next(rest, None), joined + 1
                if following is None or joined > 20:
                    raise InputError(f"{self.path}, line {first}: a quote is not closed. Close it, or remove it.")
                text += " " + following[1]
            yield first, text

    def _first_lines(self) -> list[Line]:
        """Of the lines with # at the top, only the last that may be the header is kept."""
        head: list[Line] = []
        for line in self._records():
            is_at_top = all(text.startswith("#") for _, text in head)
            if is_comment(line[1]) and not (is_at_top and _COMMENTED_HEADER.match(line[1])):
                continue
            if is_at_top and line[1].startswith("#") and not (head and key(head[0][1]).startswith(_HEADER_STARTS)):
                head.clear()
            head.append(line)
            if len(head) == _LOOK_AHEAD or (len(head) > 1 and sum(len(text) for _, text in head[:-1]) > 1 << 22):
                break
        if head and _COMMENTED_HEADER.match(head[0][1]):
            head[0] = head[0][0], head[0][1].removeprefix("# ")
        return head


def _trimmed(cells: list[str]) -> list[str]:
    end = len(cells)
    while end and not cells[end - 1].strip():
        end -= 1
    return cells[:end]


def _divided_by_spaces_too(head: list[Line], by_tabs: list[list[str]], place: int) -> bool:
    """Whether spaces divide cells as well as tabs, as when columns are pasted together.

    Every line must then have as many words. Since names may hold spaces, the tabs alone must also fail to give a table,
    or give one whose first heading is two, such as "FID IID".
    """
    if len({len(text.split()) for _, text in head[place:]}) > 1:
        return False
    first = list(map(key, by_tabs[place][0].split()))
    is_two_headings = first[:2] == ["fid", "iid"] or (len(first) > 1 and first[0] in ("id", "iid", "taxa"))
    is_one_name = first[1:2] in (["number"], ["no"], ["name"], ["code"], ["id"])
    return (is_two_headings and not is_one_name) or len({len(_trimmed(cells)) for cells in by_tabs[place:]}) > 1


def _header_differs(rows: list[list[str]], place: int, delimiter: str) -> bool:
    """Whether the delimiter divides the rows but not their header, as decimal commas and semicolons in notes do."""
    if delimiter == ",":
        return len(rows[place]) == 1
    other = "," if delimiter == ";" else None  # a header typed with spaces may stand over rows with tabs
    if len(rows[place]) == 1:
        return len(rows[place][0].split(other)) >= len(rows[-1])
    above = rows[place - 1]
    has_values = any(number(cell) is not None for cell in _trimmed(rows[place])[1:50])
    return (
        place > 0
        and has_values
        and len(above) == 1
        and len(above[0].split(other)) >= len(rows[place])
        and key(above[0].split(other)[0]) in _HEADER_STARTS
    )


def _header_place(rows: list[list[str]], delimiter: str) -> int:
    """The first row that is not a title. A title is far narrower than the table, or has a row of names below it."""
    filled = [sum(bool(cell.strip()) for cell in cells) for cells in rows]
    width = sorted(filled)[len(filled) * 3 // 4]
    has_values = [any(cell.strip() and number(cell) is not None for cell in cells[1:50]) for cells in rows]
    has_numbers = [any(_NUMBER.fullmatch(cell.strip()) for cell in cells[1:50]) for cells in rows]
    for place in range(len(rows) - 1):
        below = next((other for other in range(place + 1, len(rows)) if filled[other] >= width - 1), place)
        # Units and R/qtl's chromosomes stand under the names, with nothing under that of the IDs.
        is_under_names = filled[place] > filled[below] and (not rows[below][0].strip() or filled[place] == width)
        are_names = not has_values[below] and len(set(rows[below])) > filled[below] / 2 and not is_under_names
        names_below = below > place and are_names and any(has_numbers[below + 1 :])
        differs = delimiter == " " or filled[place] != filled[below]
        has_unnamed_map = filled[place] == width - 2 > 1 and rows[place][1:3] == ["", ""]  # R/qtl's rotated file
        is_narrow = filled[place] < width - 1 and not has_unnamed_map
        if not (is_narrow or (names_below and differs)):
            return place
    return 0
