"""Tables in delimited text, as people save them: which delimiter divides the cells, and where the header is."""

import csv
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from ..errors import InputError, count
from ..tsv import as_name
from .text import LONGEST_LINE, NUMBER, Line, is_comment, key, lines, number

_OPENING_QUOTE = re.compile(r'(?:^|[\t,; ])"')
_TASSEL_TAG = re.compile(r'"?<(\w+)>"?[\s,;"]*')
_COMMENTED_HEADER = re.compile(
    r"(?i)# (?:[fi]?id|taxa|sample|line|genotype|accession|animal|name|marker|chrom)(?:[\t;]|,\S| \w+ ?\w*$)"
    r"|# of .*[\t,;]"
)
_HEADER_STARTS = ("id", "fid", "iid", "taxa", "trait", "sample", "marker")
_LOOK_AHEAD = 40  # lines from which the delimiter and the header are found
_LOOK_AHEAD_CHARACTERS = 1 << 22  # fewer lines are looked at if they are long
_TAG_LINES = 3  # TASSEL's tags stand within this many lines of the top
_MOST_JOINED_LINES = 20  # a quoted cell may run over this many more lines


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

    def joined_cells(self, line: Line) -> str:
        """A line's `cells`, with line feeds between them. What follows its last quote is not split for that."""
        line_number, text = line
        delimiter = self.delimiter
        if delimiter == " ":
            text = text.strip().replace("\t", " ")
        end_of_head = text.find(delimiter, text.rfind('"') + 1)
        tail = text[end_of_head:]
        if end_of_head >= 0 and not (delimiter == " " and "  " in tail):
            head = self.split((line_number, text[:end_of_head]))
            if len(head) + tail.count(delimiter) == len(self.header):
                return "\n".join(head) + tail.replace(delimiter, "\n")
        return "\n".join(self.cells(line))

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
    has_numbers = [any(NUMBER.fullmatch(cell.strip()) for cell in cells[1:50]) for cells in rows]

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
