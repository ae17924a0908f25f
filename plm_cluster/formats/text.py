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
_PLAIN_CHARACTERS = re.compile(r"[0-9.eE+NA-]*")  # those of numbers that NumPy can parse, and of NA
_MAY_BE_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")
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
_LOOK_AHEAD = 40  # lines from which the delimiter and the header are found
_LOOK_AHEAD_CHARACTERS = 1 << 22  # fewer lines are looked at if they are long
_TAG_LINES = 3  # TASSEL's tags stand within this many lines of the top
_MOST_JOINED_LINES = 20  # a quoted cell may run over this many more lines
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
def opened(path: Path, mode: str) -> Iterator[IO[Any]]:
    """Open a file, plain or compressed, as text ("rt") or bytes ("rb")."""
    opener: Any = gzip.open if path.suffix.lower() in (".gz", ".bgz") else open
    damage: tuple[type[Exception], ...] = EOFError, zlib.error, gzip.BadGzipFile
    if path.suffix.lower() == ".zst":
        zstd = require("pyzstd", path)
        opener = zstd.open
        damage = (EOFError, zstd.ZstdError)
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
    """The lines, a block at a time. No Python runs for each line, since a .bim may have 50 million of them."""
    with opened(path, "rt") as file:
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


def number(cell: str) -> float | None:
    """A cell's value, with a decimal point or comma; NaN for a missing-value mark; None for anything else."""
    cell = cell.strip().replace("\N{MINUS SIGN}", "-")
    if _NUMBER.fullmatch(cell):
        value = float(cell.replace(",", "."))
        return value if abs(value) < 1e100 else None  # its square must be finite
    return math.nan if cell.lower() in MISSING else None


def numbers(cells: list[str]) -> np.ndarray:
    """Each cell's value as `number` gives it, with infinity in place of None. A plain column is parsed in one call."""
    if _PLAIN_CHARACTERS.fullmatch("".join(cells)):
        with suppress(ValueError):
            values = np.array(["nan" if cell in ("", "NA") else cell for cell in cells], np.float64)
            return np.where(np.abs(values) >= 1e100, np.inf, values)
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


class TextTable:
    """A table with one header line, which may lie below a title or TASSEL's tags. The body is read only on demand.

    The delimiter and the header are found from the "head" of the file, which is its first few dozen lines.
    """

    delimiters = "\t;, "

    def __init__(self, path: Path, longest: int = LONGEST_LINE) -> None:
        self.path = path
        self._longest = longest
        self.tags, head = _split_off_tags(self._first_lines())
        if not head:
            raise InputError(f"{path} is empty.")
        has_types = "phenotype" in self.tags  # TASSEL's <Phenotype> has a row of column types above the header
        rows, header_place = self._choose_delimiter(head, has_types)

        self.titles = [] if has_types else [line_number for line_number, _ in head[:header_place]]
        self.header_line = head[header_place][0]
        self.header = [as_name(cell.strip()) for cell in _trimmed(rows[header_place])]
        if not self.header:
            raise InputError(f"{path}, line {self.header_line}: the header names no columns.")
        self.types = self._column_types(rows[0]) if has_types else None
        if tag := _TASSEL_TAG.fullmatch(self.header[0]):
            self.tags.append(tag[1].lower())

        below_header = zip(head[header_place + 1 :], rows[header_place + 1 :], strict=True)
        self.first_rows = [cells for line, cells in below_header if not self._is_comment(line)]
        self.short_header = not self.types and self._lacks_first_heading(rows[header_place])
        if self.short_header:
            self.header.insert(0, "")

    def _choose_delimiter(self, head: list[Line], has_types: bool) -> tuple[list[list[str]], int]:
        """Set `delimiter` to the first that divides the header and most rows, or else to the last that is tried.

        Return the cells of each line of the head, and the header's place among those lines.
        """
        for delimiter in self.delimiters:
            self.delimiter = delimiter
            rows = [self._trial_split(line) for line in head]
            header_place = min(1, len(head) - 1) if has_types else _header_place(rows, delimiter)
            table_rows = rows[header_place:]
            n_divided = sum(len(cells) > 1 for cells in table_rows)
            if 2 * n_divided > len(table_rows) and not _header_differs(rows, header_place, delimiter):
                break
        if self.delimiter == "\t" and " " in self.delimiters and _divided_by_spaces_too(head, rows, header_place):
            self.delimiter = " "
            rows = [self._trial_split(line) for line in head]
        return rows, header_place

    def _column_types(self, cells: list[str]) -> list[str]:
        types = [cell.strip().lower() for cell in _trimmed(cells)]
        if len(types) != len(self.header):
            raise InputError(f"{self.path}: <Phenotype> needs a row of types and a row of names, of the same length.")
        return types

    def _lacks_first_heading(self, header_cells: list[str]) -> bool:
        """Whether the header is one cell short, as R's write.table leaves it over a column of row names.

        A spreadsheet gives every column a cell in the header, even if the cell is empty.
        """
        widest = max((len(_trimmed(cells)) for cells in self.first_rows), default=0)
        return widest == len(self.header) + 1 and all(len(cells) > len(header_cells) for cells in self.first_rows)

    def lines(self) -> Iterator[Line]:
        """The lines below the header, without any comments."""
        below = itertools.dropwhile(lambda line: line[0] <= self.header_line, self._records())
        return itertools.filterfalse(self._is_comment, below)

    def cells(self, line: Line) -> list[str]:
        """A line's cells, one per column. They may have spaces around them."""
        cells = self.split(line)
        width = len(self.header)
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
        """A line's cells, however many it has. The delimiter " " stands for any run of spaces and tabs."""
        line_number, text = line
        if self.delimiter == " ":
            text = text.strip().replace("\t", " ")
        if '"' not in text:
            return text.split(None if self.delimiter == " " else self.delimiter)
        try:
            return next(csv.reader([text], delimiter=self.delimiter, skipinitialspace=True))
        except csv.Error:
            raise self._open_quote(line_number) from None

    def _open_quote(self, line_number: int) -> InputError:
        return InputError(f"{self.path}, line {line_number}: a quote is not closed. Close it, or remove it.")

    def _is_comment(self, line: Line) -> bool:
        """Below the header, a line that begins with # is a comment unless it is as wide as a row."""
        _, text = line
        if "#" not in text[:2] or not text.lstrip('"').startswith("#"):
            return False
        cells = self._trial_split(line)
        is_as_wide = len(cells) >= len(self.header) and 1 < len(_trimmed(cells)) <= len(self.header)
        return is_comment(text) or not is_as_wide

    def _trial_split(self, line: Line) -> list[str]:
        """Split a line without failing. With the wrong delimiter a wide row is one cell, too long for `csv`."""
        try:
            return self.split(line)
        except InputError:
            return [line[1]]

    def _records(self) -> Iterator[Line]:
        """The lines, joined where a quoted cell runs over several."""
        remaining = lines(self.path, self._longest)
        for line_number, text in remaining:
            n_joined = 0
            while '"' in text and _ends_inside_quotes(text):
                following = next(remaining, None)
                n_joined += 1
                if following is None or n_joined > _MOST_JOINED_LINES:
                    raise self._open_quote(line_number)
                text += " " + following[1]
            yield line_number, text

    def _first_lines(self) -> list[Line]:
        """The head of the file. Of the lines with # at the top, only the last that may be the header is kept."""
        head: list[Line] = []
        for line_number, text in self._records():
            is_at_top = all(earlier.startswith("#") for _, earlier in head)
            if is_comment(text) and not (is_at_top and _COMMENTED_HEADER.match(text)):
                continue
            if is_at_top and text.startswith("#"):
                has_header = bool(head) and key(head[0][1]).startswith(_HEADER_STARTS)
                if not has_header:
                    head.clear()
            n_characters_before = sum(len(earlier) for _, earlier in head)
            head.append((line_number, text))
            if len(head) == _LOOK_AHEAD or n_characters_before > _LOOK_AHEAD_CHARACTERS:
                break
        if head:
            line_number, text = head[0]
            if _COMMENTED_HEADER.match(text):
                head[0] = (line_number, text.removeprefix("# "))
        return head


def _ends_inside_quotes(text: str) -> bool:
    return text.count('"') % 2 == 1 and _OPENING_QUOTE.search(text) is not None and not is_comment(text)


def _split_off_tags(head: list[Line]) -> tuple[list[str], list[Line]]:
    """TASSEL's tags, such as <Numeric>, that have lines of their own at the top; and the other lines."""
    tags = []
    other_lines = []
    for line in head[:_TAG_LINES]:
        if tag := _TASSEL_TAG.fullmatch(line[1]):
            tags.append(tag[1].lower())
        else:
            other_lines.append(line)
    return tags, other_lines + head[_TAG_LINES:]


def _trimmed(cells: list[str]) -> list[str]:
    """The cells without the empty ones at the end."""
    end = len(cells)
    while end and not cells[end - 1].strip():
        end -= 1
    return cells[:end]


def _divided_by_spaces_too(head: list[Line], by_tabs: list[list[str]], header_place: int) -> bool:
    """Whether spaces divide cells as well as tabs, as when columns are pasted together.

    Every line must then have the same number of words. Since names may hold spaces, the tabs alone must also fail to
    give a table, or give a table whose first heading is really two headings, such as "FID IID".
    """
    word_counts = {len(text.split()) for _, text in head[header_place:]}
    if len(word_counts) > 1:
        return False
    words = [key(word) for word in by_tabs[header_place][0].split()]
    is_two_headings = words[:2] == ["fid", "iid"] or (len(words) > 1 and words[0] in ("id", "iid", "taxa"))
    is_one_name = len(words) > 1 and words[1] in ("number", "no", "name", "code", "id")  # such as "ID number"
    widths_by_tabs = {len(_trimmed(cells)) for cells in by_tabs[header_place:]}
    return (is_two_headings and not is_one_name) or len(widths_by_tabs) > 1


def _header_differs(rows: list[list[str]], header_place: int, delimiter: str) -> bool:
    """Whether the delimiter divides the rows but not their header, as decimal commas and semicolons in notes do."""
    header = rows[header_place]
    if delimiter == ",":
        return len(header) == 1
    other_delimiter = "," if delimiter == ";" else None  # a header typed with spaces may stand over rows with tabs
    if len(header) == 1:
        return len(header[0].split(other_delimiter)) >= len(rows[-1])

    # The true header may have been taken for a title, and the first row of values for the header.
    if header_place == 0 or len(rows[header_place - 1]) != 1:
        return False
    title_words = rows[header_place - 1][0].split(other_delimiter)
    has_values = any(number(cell) is not None for cell in _trimmed(header)[1:50])
    return has_values and len(title_words) >= len(header) and key(title_words[0]) in _HEADER_STARTS


def _header_place(rows: list[list[str]], delimiter: str) -> int:
    """The first row that is not a title. A title is far narrower than the table, or has a row of names below it."""
    n_filled = [sum(bool(cell.strip()) for cell in cells) for cells in rows]
    width = sorted(n_filled)[len(n_filled) * 3 // 4]  # the upper quartile, which a few odd rows do not move
    has_values = [any(cell.strip() and number(cell) is not None for cell in cells[1:50]) for cells in rows]
    has_numbers = [any(_NUMBER.fullmatch(cell.strip()) for cell in cells[1:50]) for cells in rows]

    def is_narrow(place: int) -> bool:
        # R/qtl's rotated file leaves the two columns of its map unnamed.
        has_unnamed_map = n_filled[place] == width - 2 > 1 and rows[place][1:3] == ["", ""]
        return n_filled[place] < width - 1 and not has_unnamed_map

    def has_header_below(place: int) -> bool:
        """Whether the next full row holds names, with numbers further down."""
        below = next((other for other in range(place + 1, len(rows)) if n_filled[other] >= width - 1), None)
        if below is None:
            return False
        if delimiter != " " and n_filled[place] == n_filled[below]:
            return False
        # Units and R/qtl's chromosomes stand under the header, with nothing under the heading of the IDs.
        if n_filled[place] > n_filled[below] and (not rows[below][0].strip() or n_filled[place] == width):
            return False
        are_mostly_distinct = len(set(rows[below])) > n_filled[below] / 2
        return are_mostly_distinct and not has_values[below] and any(has_numbers[below + 1 :])

    for place in range(len(rows) - 1):
        if not is_narrow(place) and not has_header_below(place):
            return place
    return 0
