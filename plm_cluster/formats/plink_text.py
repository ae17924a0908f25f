"""The text files beside a .bed, .pgen or .bgen: a line for each sample, or for each marker."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from operator import itemgetter
from pathlib import Path

from ..errors import InputError, count
from ..genotypes import MAX_SAMPLES, Markers, Samples, check_count, sexes_from
from .frames import Cells
from .map_cells import Where, markers_from
from .text import LONGEST_ROW, Line, format_suffix, in_batches, key, lines

SAMPLE_FILES = (".fam", ".psam", ".sample")
_BIM_COLUMNS = ("chrom", "name", "cm", "pos", "alt", "ref")
_FAM_COLUMNS = ("FID", "IID", "PAT", "MAT", "SEX")


def read_samples(path: Path) -> Samples:
    table = sample_cells(path, only_ids=True)
    keys = list(map(key, table.header))
    sexes = None
    if "sex" in keys:
        place = keys.index("sex")
        sexes = sexes_from(row[place] if place < len(row) else "" for row in table.rows)
    family_ids = table.column(0) if keys[0] == "fid" else None
    return Samples(table.column(keys.index("iid")), family_ids, sexes)


def sample_cells(path: Path, only_ids: bool = False) -> Cells:
    """A .fam, .psam or Oxford .sample file as a table. Columns that it does not name get PLINK 2's names.

    With `only_ids`, rows may differ in width as long as each has its IDs.
    """
    below_comments = itertools.dropwhile(_is_comment, lines(path, LONGEST_ROW))
    all_lines = list(itertools.islice(below_comments, MAX_SAMPLES + 3))  # enough to show that there are too many
    header, body = _header_and_body(all_lines, is_oxford=format_suffix(path) == ".sample")
    check_count(path, len(body), "samples")
    rows = [_fields(text, len(header)) for _, text in body]
    if len(set(map(len, rows))) == 1:  # every row may have more fields than the header names
        rows = [fields[: len(header)] for fields in rows]
    for line, fields in zip(body, rows, strict=True):
        lacks_ids = len(fields) < min(2, len(header))
        if lacks_ids or (len(fields) != len(header) and not only_ids):
            raise _wrong_width(f"{path}, line {line[0]}", len(fields), len(header))
    return Cells(str(path), header, rows, [number for number, _ in body], is_plinks=True)


def _header_and_body(all_lines: list[Line], is_oxford: bool) -> tuple[list[str], list[Line]]:
    """The names of the columns of a file of samples, and the lines that hold the samples."""
    if not all_lines:
        return [], []
    _, first_text = all_lines[0]
    n_by_tabs = first_text.strip().count("\t") + 1
    if is_oxford:
        header = _fields(first_text, n_by_tabs)
        if len(header) > 1 and key(header[1]) in ("id2", "iid"):
            header[:2] = ["FID", "IID"]
        else:
            header[:1] = ["IID"]
        has_types = len(all_lines) > 1 and set(all_lines[1][1].split()) <= set("0DCPB")
        return header, all_lines[2:] if has_types else all_lines[1:]
    words = first_text.split()
    if list(map(key, words[:2])) == ["fid", "iid"] or words[:1] in (["#IID"], ["IID"]):
        return _fields(first_text, n_by_tabs), all_lines[1:]
    width = len(_fields(first_text, max(n_by_tabs, 6)))
    n_traits = width - len(_FAM_COLUMNS)
    header = [*_FAM_COLUMNS, *(f"PHENO{number}" for number in range(1, n_traits + 1))]
    return header[: max(width, 2)], all_lines


class MarkerLines:
    """A .bim or .pvar. Its lines are split many at a time, and a line's number is looked up only for a message."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._n_skipped, (number, text) = _first_line_below_comments(path)
        check_count(path, number, "markers")  # the line's number is 0 if there is no such line
        self._roles = list(_BIM_COLUMNS)
        if len(text.split()) == 5:
            self._roles.remove("cm")
        if text.startswith("#CHROM"):
            self._roles = ["name" if name == "id" else name for name in map(key, text.split())]
            self._n_skipped += 1
            if not set(_BIM_COLUMNS) <= {*self._roles, "cm"}:
                raise InputError(f"{path}, line {number}: the header needs the columns #CHROM, POS, ID, REF and ALT.")
        self._places = {role: self._roles.index(role) for role in _BIM_COLUMNS if role in self._roles}

    def count(self) -> int:
        n_lines = sum(map(bool, self._lines()))
        check_count(self.path, n_lines, "markers")
        return n_lines

    def batches(self, sizes: Iterator[int]) -> Iterator[tuple[int, Callable[[], Markers]]]:
        """For each batch, its number of lines and a function that parses them.

        The markers' effect allele is the whole cell of ALT, which may list several, and the other allele is REF.
        """
        start = 0
        for texts in in_batches(map(itemgetter(1), self._lines()), sizes):
            yield len(texts), partial(self._parsed, start, texts)
            start += len(texts)

    def _lines(self, start: int = 0) -> Iterator[Line]:
        return itertools.islice(lines(self.path), self._n_skipped + start, None)

    def _parsed(self, start: int, texts: list[str]) -> Markers:
        def where(row: int) -> str:
            line_number, _ = next(self._lines(start + row))
            return f"{self.path}, line {line_number}"

        # All the lines are split in one call, with a NUL as an extra cell between each two. If every line has the
        # right width, those cells fall at a fixed stride.
        width = len(self._roles)
        stride = width + 1
        cells = " \0 ".join(texts).split()
        are_regular = len(cells) == len(texts) * stride - 1 and cells[width::stride].count("\0") == len(texts) - 1
        if not are_regular:
            cells = self._split_one_by_one(texts, where)
        columns = {role: cells[place::stride] for role, place in self._places.items()}
        markers = markers_from(columns, where)
        markers.effect_allele = columns["alt"]
        markers.other_allele = columns["ref"]
        return markers

    def _split_one_by_one(self, texts: list[str], where: Where) -> list[str]:
        """The cells of all the lines, with each line cut or padded to one cell more than its proper width."""
        width = len(self._roles)
        padding = [""] * width
        cells = []
        for row, text in enumerate(texts):
            fields = _fields(text, width)
            if not self._fits(fields):
                raise _wrong_width(where(row), len(fields), width)
            cells += (fields + padding)[: width + 1]
        return cells

    def _fits(self, fields: list[str]) -> bool:
        """Whether a line can be read. Fields that are not used may be absent or extra.

        But if a number then stands in the place of an allele, a space in a name has shifted the fields.
        """
        if len(fields) <= max(self._places.values()):
            return False
        is_shifted = any(fields[self._places[role]].lstrip("0").isdecimal() for role in ("alt", "ref"))
        return len(fields) == len(self._roles) or not is_shifted


def _first_line_below_comments(path: Path) -> tuple[int, Line]:
    """How many comments stand at the top of a file, and the line after them. That is line 0 if there is none."""
    for n_comments, line in enumerate(lines(path)):
        if not _is_comment(line):
            return n_comments, line
    return 0, (0, "")


def _is_comment(line: Line) -> bool:
    """PLINK 2 passes over every line with # at the top of a file, but for the header."""
    return line[1].startswith("#") and line[1].split()[0] not in ("#FID", "#IID", "#CHROM")


def _fields(text: str, width: int) -> list[str]:
    """A line's fields. If its tabs give at least `width` of them, only tabs divide it, and a name may hold a space."""
    text = text.strip()
    if text.count("\t") + 1 >= width > 1:
        return [field.strip() for field in text.split("\t")[:width]]
    return text.split()


def _wrong_width(where: str, found: int, wanted: int) -> InputError:
    return InputError(
        f"{where}: the row has {count(found, 'field')}, and needs {wanted:,}. "
        "Write NA in an empty one, and divide them by tabs if a name holds a space."
    )
