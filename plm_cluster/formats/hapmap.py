"""HapMap text: 11 columns about the marker, then a call in letters for each sample.

Rows whose calls all have one letter, or all two, are looked up as bytes and never split.
"""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from ..errors import InputError, quoted
from ..genotypes import Batch, Markers, Samples, Source, check_count
from .columns import refuse_summary
from .delimited import TextTable
from .letters import BASES, IUPAC, Call, Decoded, Decoder, Letters, decode_cells
from .map_cells import markers_from
from .roles import position_role
from .text import Line, in_batches, key, number

OUR_CENTER = "plm-cluster"  # in the column `center` of files that we wrote, whose `alleles` are other/counted
_LEAD = 11  # how many columns stand before the samples
# The places of those that are read.
_NAME = 0
_ALLELES = 1
_CHROM = 2
_POS = 3
_CENTER = 6
_IRREGULAR = 255  # in the tables of bytes, this marks what is none of the usual calls
_CALLS_AT_ONCE = 1 << 19  # so many calls are decoded together, which keeps them in the cache


def is_hapmap(table: TextTable) -> bool:
    """Whether a table has HapMap's columns and calls in letters.

    With numbers after those columns, as rrBLUP has them, it is an ordinary table of dosages.
    """
    keys = [key(name) for name in table.header[:_LEAD]]
    if len(keys) < _LEAD or keys[_ALLELES] != "alleles" or "strand" not in keys:
        return False
    cells = {cell for row in table.first_rows for cell in row[_LEAD:]} - {"N"}
    values = [number(cell) for cell in cells]
    has_letters = None in values
    has_dosages = any(value and abs(value) > 0 for value in values)  # 0 is a call among letters too, and NaN is missing
    return has_letters or not has_dosages


def read_hapmap(table: TextTable) -> Source:
    keys = [key(name) for name in table.header]
    calls_begin_early = any(BASES.call(row[_LEAD - 1]) for row in table.first_rows if len(row) >= _LEAD)
    if keys[_LEAD - 1] != "qccode" and (calls_begin_early or "qccode" in keys):
        raise InputError(
            f"{table.path}: column {_LEAD} is {quoted(table.header[_LEAD - 1])}, but HapMap has {_LEAD} columns before "
            "the samples, from rs# to QCcode. Restore them; those after pos may hold NA."
        )
    samples = Samples(table.header[_LEAD:])
    check_count(table.path, len(samples), "samples")
    n_markers = sum(1 for _ in table.lines())
    check_count(table.path, n_markers, "markers")
    reader = _HapMapReader(table)

    def batches(sizes: Iterator[int]) -> Iterator[Callable[[], Batch]]:
        return (partial(reader.batch, lines) for lines in in_batches(table.lines(), sizes))

    return Source(str(table.path), samples, n_markers, reader.letters.coding, batches, has_ploidy=True)


class _HapMapReader:
    """Decodes lines. The calls are read only once, so the first rows settle the ploidy and the unit of position."""

    def __init__(self, table: TextTable) -> None:
        self._table = table
        cell_counts = Counter(cell for row in table.first_rows for cell in row[_LEAD:])
        letters = Letters.of(cell_counts)
        # The first markers of a file of bases may hold only two letters. So the letters are taken for parents only if
        # one of them is no base.
        seen = {allele for cell in cell_counts for allele in letters.call(cell) or ()}
        has_parents = any(BASES.call(parent) is None for parent in seen.intersection(letters.parents or ()))
        self.letters = letters if has_parents else Letters(letters.ploidy)
        self._position_role = position_role("pos", [row[_POS] for row in table.first_rows if len(row) > _POS])

    def batch(self, lines: list[Line]) -> Batch:
        size = max(1, _CALLS_AT_ONCE // len(self._table.header))
        parts = [self._decode(lines[start : start + size]) for start in range(0, len(lines), size)]
        return np.concatenate([rows for rows, _ in parts]), Markers.joined([markers for _, markers in parts])

    def _decode(self, lines: list[Line]) -> Batch:
        leads, decoded = self._decode_as_bytes(lines) or self._decode_as_cells(lines)
        for line, cells in zip(lines, leads, strict=True):
            if cells[_CENTER] != OUR_CENTER:
                refuse_summary(self._table, line, cells[_NAME])
            elif cells[_NAME].startswith("'##"):  # the apostrophe kept the line from being a comment
                cells[_NAME] = cells[_NAME][1:]
        places = {"name": _NAME, "chrom": _CHROM, self._position_role: _POS}
        columns = {role: [cells[place] for cells in leads] for role, place in places.items()}
        markers = markers_from(columns, lambda row: f"{self._table.path}, line {lines[row][0]}")
        markers.effect_allele = decoded.effect_alleles
        markers.other_allele = decoded.other_alleles
        return decoded.rows, markers

    def _decode_as_bytes(self, lines: list[Line]) -> tuple[list[list[str]], Decoded] | None:
        """Each line's leading cells, and the decoded calls. None unless all the calls are usual ones of one width."""
        table = self._table
        rows = [text.split(table.delimiter, _LEAD) for _, text in lines if '"' not in text]
        if self.letters != BASES or len(rows) < len(lines) or min(map(len, rows)) <= _LEAD:
            return None
        calls = _regular_calls([cells[-1] for cells in rows], len(table.header) - _LEAD, table.delimiter)
        if calls is None:
            return None
        declared = [cells[_ALLELES] for cells in rows]
        return rows, _usual_calls().decoder.decode(calls, declared, _are_ours(rows))

    def _decode_as_cells(self, lines: list[Line]) -> tuple[list[list[str]], Decoded]:
        """Each line's cells, and the decoded calls. This is slower than by bytes, and takes any lines."""
        table = self._table
        rows = [table.cells(line) for line in lines]
        cells = list(itertools.chain.from_iterable(row[_LEAD:] for row in rows))
        places = {cell: place for place, cell in enumerate(dict.fromkeys(cells))}
        wrong_cells = [cell for cell in places if self.letters.call(cell) is None]
        if wrong_cells:
            cell = wrong_cells[0]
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


class _UsualCalls(NamedTuple):
    """The calls of one or two letters. The tables give a call's place among the decoder's calls, or `_IRREGULAR`."""

    decoder: Decoder
    by_one_byte: np.ndarray
    by_two_bytes: np.ndarray


@cache
def _usual_calls() -> _UsualCalls:
    letters = "+-ACDGIT0N" + "".join(IUPAC)
    cells = [*letters, *map("".join, itertools.product(letters, repeat=2))]
    by_one_byte = np.full(1 << 8, _IRREGULAR, np.uint8)
    by_two_bytes = np.full(1 << 16, _IRREGULAR, np.uint8)
    places: dict[Call, int] = {}
    for cell in cells:
        call = BASES.call(cell)
        if call is not None:
            table = by_one_byte if len(cell) == 1 else by_two_bytes
            table[int.from_bytes(cell.encode(), "little")] = places.setdefault(call, len(places))
    return _UsualCalls(Decoder(BASES, list(places)), by_one_byte, by_two_bytes)


def _regular_calls(texts: list[str], n_samples: int, delimiter: str) -> np.ndarray | None:
    """The calls in some lines, as markers x samples of places among the usual calls.

    The result is None unless all the calls are usual ones, and all have one letter or all have two.
    """
    texts = [text.rstrip(delimiter) for text in texts]
    data = delimiter.join(texts).encode()
    n_calls = n_samples * len(texts)
    stride, spare = divmod(len(data) + 1, n_calls)  # the bytes of a call with its delimiter
    if spare or stride not in (2, 3) or len(set(map(len, texts))) > 1:
        return None
    if (np.frombuffer(data, np.uint8)[stride - 1 :: stride] != ord(delimiter)).any():
        return None
    letters = np.ndarray(n_calls, "u1" if stride == 2 else "<u2", buffer=data, strides=(stride,))
    table = _usual_calls().by_one_byte if stride == 2 else _usual_calls().by_two_bytes
    calls = table.take(letters)
    return None if calls.max() == _IRREGULAR else calls.reshape(-1, n_samples)
