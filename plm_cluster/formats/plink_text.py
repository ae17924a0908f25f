"""The text files beside a .bed, .pgen or .bgen: a line for each sample, or for each marker."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from operator import itemgetter
from pathlib import Path

from ..errors import InputError, count
from ..genotypes import MAX_SAMPLES, Markers, Samples, check_count, sexes_from
from .frames import Cells
from .maps import markers_from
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
    return Samples(table.column(keys.index("iid")), table.column(0) if keys[0] == "fid" else None, sexes)


def sample_cells(path: Path, only_ids: bool = False) -> Cells:
    """A .fam, .psam or Oxford .sample file as a table. Columns that it does not name get PLINK 2's names."""
    rest = itertools.dropwhile(_is_comment, lines(path, LONGEST_ROW))
    body = list(itertools.islice(rest, MAX_SAMPLES + 3))
    first = body[0][1].split() if body else []
    is_oxford = format_suffix(path) == ".sample"
    if is_oxford or list(map(key, first[:2])) == ["fid", "iid"] or first[:1] in (["#IID"], ["IID"]):
        header = _fields(body[0][1], body[0][1].strip().count("\t") + 1) if body else []
        has_types = is_oxford and len(body) > 1 and set(body[1][1].split()) <= set("0DCPB")
        body = body[1 + has_types :]
        if is_oxford:
            header[:2] = ["FID", "IID"] if list(map(key, header[1:2])) in (["id2"], ["iid"]) else ["IID", *header[1:2]]
    else:
        width = len(_fields(body[0][1], max(body[0][1].strip().count("\t") + 1, 6))) if body else 0
        header = [*_FAM_COLUMNS, *(f"PHENO{number}" for number in range(1, width - 4))][: max(width, 2)]
    check_count(path, len(body), "samples")
    rows = [_fields(text, len(header)) for _, text in body]
    if len(set(map(len, rows))) == 1:  # every row may have more fields than the header names
        rows = [fields[: len(header)] for fields in rows]
    for line, fields in zip(body, rows, strict=True):
        if len(fields) < min(2, len(header)) or (len(fields) != len(header) and not only_ids):
            raise _wrong_width(f"{path}, line {line[0]}", len(fields), len(header))
    return Cells(str(path), header, rows, [number for number, _ in body], is_plinks=True)


class MarkerLines:
    """A .bim or .pvar. Its lines are split many at a time, and their numbers are looked up only for a message."""

    def __init__(self, path: Path) -> None:
        self.path = path
        heads = itertools.dropwhile(lambda own: _is_comment(own[1]), enumerate(lines(path)))
        self._skipped, (number, text) = next(heads, (0, (0, "")))
        check_count(path, number, "markers")
        self._roles = [role for role in _BIM_COLUMNS if role != "cm" or len(text.split()) != 5]
        if text.startswith("#CHROM"):
            self._roles = ["name" if name == "id" else name for name in map(key, text.split())]
            self._skipped += 1
            if not set(_BIM_COLUMNS) <= {*self._roles, "cm"}:
                raise InputError(f"{path}, line {number}: the header needs the columns #CHROM, POS, ID, REF and ALT.")
        self._places = {role: self._roles.index(role) for role in _BIM_COLUMNS if role in self._roles}

    def count(self) -> int:
        n_lines = sum(map(bool, self._lines()))
        check_count(self.path, n_lines, "markers")
        return n_lines

    def batches(self, sizes: Iterator[int]) -> Iterator[tuple[int, Callable[[], Markers]]]:
        """The number of lines in each, and a function that parses them. The alleles are the cells of ALT and REF."""
        start = 0
        for texts in in_batches(map(itemgetter(1), self._lines()), sizes):
            yield len(texts), partial(self._parsed, start, texts)
            start += len(texts)

    def _lines(self, start: int = 0) -> Iterator[Line]:
        return itertools.islice(lines(self.path), self._skipped + start, None)

    def _parsed(self, start: int, texts: list[str]) -> Markers:
        def where(row: int) -> str:
            return f"{self.path}, line {next(self._lines(start + row))[0]}"

        width, cells = len(self._roles), " \0 ".join(texts).split()
        if len(cells) != len(texts) * (width + 1) - 1 or cells[width :: width + 1].count("\0") != len(texts) - 1:
            cells = []
            for row, text in enumerate(texts):
                fields = _fields(text, width)
                if not self._fits(fields):
                    raise _wrong_width(where(row), len(fields), width)
                cells += [*fields, *[""] * width][: width + 1]
        columns = {role: cells[place :: width + 1] for role, place in self._places.items()}
        markers = markers_from(columns, where)
        markers.effect_allele, markers.other_allele = columns["alt"], columns["ref"]
        return markers

    def _fits(self, fields: list[str]) -> bool:
        """Fields that are not read may be absent or extra. But a space in a name would move a number to an allele."""
        if len(fields) <= max(self._places.values()):
            return False
        is_shifted = any(fields[self._places[role]].lstrip("0").isdecimal() for role in ("alt", "ref"))
        return len(fields) == len(self._roles) or not is_shifted


def _is_comment(line: Line) -> bool:
    """PLINK 2 passes over every line with # at the top of a file, but for the header."""
    return line[1].startswith("#") and line[1].split()[0] not in ("#FID", "#IID", "#CHROM")


def _fields(text: str, width: int) -> list[str]:
    """A name may have a space in it if tabs divide the fields."""
    text = text.strip()
    return [field.strip() for field in text.split("\t")[:width]] if text.count("\t") + 1 >= width > 1 else text.split()


def _wrong_width(where: str, found: int, wanted: int) -> InputError:
    return InputError(
        f"{where}: the row has {count(found, 'field')}, and needs {wanted:,}. "
        "Write NA in an empty one, and divide them by tabs if a name holds a space."
    )
