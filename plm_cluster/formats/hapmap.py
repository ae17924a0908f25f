"""HapMap text: 11 columns about the marker, then a call in letters for each sample.

Rows whose calls all have one letter, or all two, are looked up as bytes and never split.
"""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache, partial

import numpy as np

from ..errors import InputError, quoted
from ..genotypes import Batch, Markers, Samples, Source, check_count
from .columns import refuse_summary
from .letters import BASES, IUPAC, Decoded, Decoder, Letters, decode_cells
from .maps import markers_from
from .roles import position_role
from .text import Line, TextTable, in_batches, key, number

OUR_CENTER = "plm-cluster"  # in the column `center` of files that we wrote, whose `alleles` are other/counted
_NAME, _ALLELES, _CHROM, _POS, _CENTER, _LEAD = 0, 1, 2, 3, 6, 11
_IRREGULAR = 255
_CACHED = 1 << 19  # calls that are decoded together


def is_hapmap(table: TextTable) -> bool:
    """HapMap's columns before numbers, as rrBLUP has them, make an ordinary table of dosages."""
    keys = [key(name) for name in table.header[:_LEAD]]
    if len(keys) < _LEAD or keys[_ALLELES] != "alleles" or "strand" not in keys:
        return False
    values = [number(cell) for cell in {cell for row in table.first_rows for cell in row[_LEAD:]} - {"N"}]
    return None in values or not any(value and abs(value) > 0 for value in values)


def read_hapmap(table: TextTable) -> Source:
    keys = [key(name) for name in table.header]
    has_calls = any(BASES.call(cell) for cells in table.first_rows for cell in cells[_LEAD - 1 : _LEAD])
    if keys[_LEAD - 1] != "qccode" and (has_calls or "qccode" in keys):
        raise InputError(
            f"{table.path}: column {_LEAD} is {quoted(table.header[_LEAD - 1])}, but HapMap has {_LEAD} columns before "
            "the samples, from rs# to QCcode. Restore them; those after pos may hold NA."
        )
    samples = Samples(table.header[_LEAD:])
    check_count(table.path, len(samples), "samples")
    n_markers = sum(1 for _ in table.lines())
    check_count(table.path, n_markers, "markers")
    reader = _Reader(table)

    def batches(sizes: Iterator[int]) -> Iterator[Callable[[], Batch]]:
        return (partial(reader.batch, lines) for lines in in_batches(table.lines(), sizes))

    return Source(str(table.path), samples, n_markers, reader.letters.coding, batches, has_ploidy=True)


class _Reader:
    """The file is read only once, so its first rows settle the ploidy and the unit of the positions."""

    def __init__(self, table: TextTable) -> None:
        self._table = table
        letters = Letters.of(Counter(cell for row in table.first_rows for cell in row[_LEAD:]))
        # The first markers of a file of bases may hold only two letters. It takes another letter to show parents.
        seen = {allele for row in table.first_rows for cell in set(row[_LEAD:]) for allele in letters.call(cell) or ()}
        has_parents = any(BASES.call(parent) is None for parent in seen.intersection(letters.parents or ()))
        self.letters = letters if has_parents else Letters(letters.ploidy)
        self._position_role = position_role("pos", [row[_POS] for row in table.first_rows if len(row) > _POS])

    def batch(self, lines: list[Line]) -> Batch:
        size = max(1, _CACHED // len(self._table.header))
        parts = [self._few(lines[start : start + size]) for start in range(0, len(lines), size)]
        return np.concatenate([rows for rows, _ in parts]), Markers.joined([markers for _, markers in parts])

    def _few(self, lines: list[Line]) -> Batch:
        leads, decoded = self._as_bytes(lines) or self._as_cells(lines)
        for line, cells in zip(lines, leads, strict=True):
            if cells[_CENTER] != OUR_CENTER:
                refuse_summary(self._table, line, cells[_NAME])
        places = {"name": _NAME, "chrom": _CHROM, self._position_role: _POS}
        columns = {role: [cells[place] for cells in leads] for role, place in places.items()}
        markers = markers_from(columns, lambda row: f"{self._table.path}, line {lines[row][0]}")
        markers.effect_allele = decoded.effect_alleles
        markers.other_allele = decoded.other_alleles
        return decoded.rows, markers

    def _as_bytes(self, lines: list[Line]) -> tuple[list[list[str]], Decoded] | None:
        """Each line's leading cells, and the calls, if the lines are regular."""
        table = self._table
        rows = [text.split(table.delimiter, _LEAD) for _, text in lines if '"' not in text]
        if self.letters != BASES or len(rows) < len(lines) or min(map(len, rows)) <= _LEAD:
            return None
        calls = _regular_calls([cells[-1] for cells in rows], len(table.header) - _LEAD, table.delimiter)
        if calls is None:
            return None
        return rows, _byte_tables()[0].decode(calls, [cells[_ALLELES] for cells in rows], _are_ours(rows))

    def _as_cells(self, lines: list[Line]) -> tuple[list[list[str]], Decoded]:
        table = self._table
        rows = [table.cells(line) for line in lines]
        cells = list(itertools.chain.from_iterable(row[_LEAD:] for row in rows))
        places = {cell: place for place, cell in enumerate(dict.fromkeys(cells))}
        for cell in (cell for cell in places if self.letters.call(cell) is None):
            row, sample = divmod(cells.index(cell), len(table.header) - _LEAD)
            raise InputError(
                f"{table.path}, line {lines[row][0]}: the call of {table.header[_LEAD + sample]} at {rows[row][0]} is "
                f"{quoted(cell)}. A HapMap call is such as A, R or AG, with N for missing, and has no more letters "
                "than those of the first rows."
            )
        calls = np.fromiter(map(places.__getitem__, cells), np.intp, len(cells)).reshape(len(rows), -1)
        declared = [row[_ALLELES] for row in rows]
        return rows, decode_cells(self.letters, list(places), calls, declared, _are_ours(rows))


def _are_ours(rows: list[list[str]]) -> bool:
    return all(cells[_CENTER] == OUR_CENTER for cells in rows)


@cache
def _byte_tables() -> tuple[Decoder, np.ndarray, np.ndarray]:
    """A decoder of the usual calls, and the place among those of each call of one byte, and of two."""
    letters = "+-ACDGIT0N" + "".join(IUPAC)
    cells = [*letters, *map("".join, itertools.product(letters, repeat=2))]
    found = {cell: call for cell in cells if (call := BASES.call(cell)) is not None}
    calls = list(dict.fromkeys(found.values()))
    tables = np.full(1 << 8, _IRREGULAR, np.uint8), np.full(1 << 16, _IRREGULAR, np.uint8)
    for cell, call in found.items():
        tables[len(cell) - 1][int.from_bytes(cell.encode(), "little")] = calls.index(call)
    return Decoder(BASES, calls), *tables


def _regular_calls(texts: list[str], n_samples: int, delimiter: str) -> np.ndarray | None:
    """Markers x samples, as places among the usual calls, if all the calls have the same width."""
    texts = [own.rstrip(delimiter) for own in texts]
    data = delimiter.join(texts).encode()
    width, spare = divmod(len(data) + 1, n_samples * len(texts))
    if spare or width not in (2, 3) or len(set(map(len, texts))) > 1:
        return None
    if (np.frombuffer(data, np.uint8)[width - 1 :: width] != ord(delimiter)).any():
        return None
    letters = np.ndarray(n_samples * len(texts), "u1" if width == 2 else "<u2", data, 0, (width,))
    _, of_one_byte, of_two_bytes = _byte_tables()
    calls = (of_one_byte if width == 2 else of_two_bytes).take(letters)
    return None if calls.max() == _IRREGULAR else calls.reshape(-1, n_samples)
