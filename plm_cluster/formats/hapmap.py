"""HapMap text: 11 columns about the marker, then a call of one or two letters per sample.

The `alleles` column is often wrong, so a marker's alleles are the two commonest in its calls. The later of them in the
alphabet is counted, and a call with a third allele is missing.
"""

import itertools
from collections.abc import Callable, Iterator
from functools import cache, partial

import numpy as np

from ..errors import InputError, quoted
from ..genotypes import CALLS, Batch, Markers, Samples, Source, check_count
from .columns import refuse_summary
from .maps import markers_from
from .text import Line, TextTable, in_batches, key

_LEAD = 11
_ALLELES = "+-ACDGIT"
_ONE_LETTER = {"R": "AG", "Y": "CT", "S": "CG", "W": "AT", "K": "GT", "M": "AC", "0": "+-"}
_PAIRS = list(itertools.combinations_with_replacement(range(len(_ALLELES)), 2))  # the classes of call
_MISSING, _INVALID = len(_PAIRS), len(_PAIRS) + 1
_COPIES = np.array([[pair.count(allele) for allele in range(len(_ALLELES))] for pair in _PAIRS] + [[0] * 8] * 2)
_PLUS, _MINUS = 0, 1
_LETTERS = np.array(list(_ALLELES))
_CACHED = 1 << 17  # calls that are decoded together


def is_hapmap(table: TextTable) -> bool:
    return [key(name) for name in table.header[1:2]] == ["alleles"] and (
        "strand" in map(key, table.header[:_LEAD]) and len(table.header) >= _LEAD
    )


def read_hapmap(table: TextTable) -> Source:
    keys = [key(name) for name in table.header]
    has_calls = any(_class_of(cell) < _MISSING for cells in table.first_rows for cell in cells[_LEAD - 1 : _LEAD])
    if keys[_LEAD - 1] != "qccode" and (has_calls or "qccode" in keys):
        raise InputError(
            f"{table.path}: column {_LEAD} is {quoted(table.header[_LEAD - 1])}, but HapMap has {_LEAD} columns before "
            "the samples, from rs# to QCcode. Restore them; those after pos may hold NA."
        )
    samples = Samples(table.header[_LEAD:])
    check_count(table.path, len(samples), "samples")
    n_markers = sum(1 for _ in table.lines())
    check_count(table.path, n_markers, "markers")

    def batches(sizes: Iterator[int]) -> Iterator[Callable[[], Batch]]:
        return (partial(_decode, table, lines) for lines in in_batches(table.lines(), sizes))

    return Source(str(table.path), samples, n_markers, CALLS, batches, has_ploidy=True)


def _class_of(cell: str) -> int:
    cell = cell.strip().upper()
    if len(cell) == 3 and cell[1] in "/|:":
        cell = cell[::2]
    letters = _ONE_LETTER.get(cell, cell * 2) if len(cell) == 1 else cell
    if len(letters) == 2 and set(letters) <= set(_ALLELES):
        first, second = sorted(map(_ALLELES.index, letters))
        return _PAIRS.index((first, second))
    return (
        _MISSING if (len(cell) <= 2 and set(cell) <= set(_ALLELES + "NXZ0.?")) or cell in ("N/A", "NAN") else _INVALID
    )


@cache
def _classes_of_bytes() -> tuple[np.ndarray, np.ndarray]:
    """The class of each call of one byte, and of two. Whatever needs a closer look is invalid here."""
    one, two = np.full(256, _INVALID, np.uint8), np.full((256, 256), _INVALID, np.uint8)
    letters = (_ALLELES + "".join(_ONE_LETTER) + "N").encode()
    for first in letters:
        one[first] = _class_of(chr(first))
        for second in letters:
            two[second, first] = _class_of(chr(first) + chr(second))
    return one, two.ravel()


def _regular_classes(calls: list[str], n: int, delimiter: str) -> np.ndarray | None:
    """The classes in some rows whose calls all have the same width, found without splitting them."""
    calls = [own.rstrip(delimiter) for own in calls]
    data = delimiter.join(calls).encode()
    width, spare = divmod(len(data) + 1, n * len(calls))
    if spare or width not in (2, 3) or len(set(map(len, calls))) > 1:
        return None
    if (np.frombuffer(data, np.uint8)[width - 1 :: width] != ord(delimiter)).any():
        return None
    letters = np.ndarray(n * len(calls), "u1" if width == 2 else "<u2", data, 0, (width,))
    classes = _classes_of_bytes()[width - 2].take(letters)
    return None if classes.max() == _INVALID else classes.reshape(-1, n)


def _classes(table: TextTable, line: Line, cells: list[str]) -> np.ndarray:
    found = {cell: _class_of(cell) for cell in set(cells[_LEAD:])}
    classes = np.array([found[cell] for cell in cells[_LEAD:]], np.uint8)
    if classes.max() == _INVALID:
        place = _LEAD + int(classes.argmax())
        raise InputError(
            f"{table.path}, line {line[0]}: the call of {table.header[place]} at {cells[0]} is {quoted(cells[place])}. "
            "A HapMap call is one or two letters, such as A, R or AG, with N for missing."
        )
    return classes


def _decode(table: TextTable, lines: list[Line]) -> Batch:
    size = max(1, _CACHED // len(table.header))
    rows, markers = zip(*(_decode_few(table, lines[at : at + size]) for at in range(0, len(lines), size)), strict=True)
    return np.concatenate(rows), Markers.joined(markers)


def _split(table: TextTable, lines: list[Line]) -> tuple[list[list[str]], np.ndarray]:
    """Each line's leading cells, and its classes."""
    rows = [text.split(table.delimiter, _LEAD) for _, text in lines if '"' not in text]
    if len(rows) == len(lines) and min(map(len, rows)) > _LEAD:
        found = _regular_classes([cells[-1] for cells in rows], len(table.header) - _LEAD, table.delimiter)
        if found is not None:
            return rows, found
    if len(lines) == 1:
        return [cells := table.cells(lines[0])], _classes(table, lines[0], cells)[None]
    each = [_split(table, [line]) for line in lines]
    return [cells for (cells,), _ in each], np.concatenate([classes for _, classes in each])


def _decode_few(table: TextTable, lines: list[Line]) -> Batch:
    leads, classes = _split(table, lines)
    name, declared, chrom, pos = ([cells[place] for cells in leads] for place in range(4))
    for line, own in zip(lines, name, strict=True):
        refuse_summary(table, line, own)
    # Each call's place in a table of the markers by the classes.
    places = classes + len(_COPIES) * np.arange(len(lines))[:, None]
    counts = np.bincount(places.ravel(), minlength=len(lines) * len(_COPIES)).reshape(len(lines), -1)

    copies = counts @ _COPIES
    # A dash is a deletion at a marker that is declared or seen to be an indel. Elsewhere it is a missing call.
    no_indel = np.array(["-" not in text or not text.strip("-/ ") for text in declared])
    copies[no_indel & (copies[:, _PLUS] == 0), _MINUS] = 0
    commonest = np.argsort(-copies, axis=1, kind="stable")[:, :2]
    seen = np.take_along_axis(copies, commonest, axis=1) > 0
    effect = np.where(seen[:, 1], commonest.max(axis=1), commonest[:, 0])
    other = commonest.sum(axis=1) - effect
    of_effect, of_other = _COPIES.T[effect] * seen[:, :1], _COPIES.T[other] * seen[:, 1:]
    code_of_class = np.where(of_effect + of_other == 2, of_effect, CALLS.missing).astype(np.uint8)

    markers = markers_from(
        {"name": name, "chrom": chrom, "pos": pos}, lambda row: f"{table.path}, line {lines[row][0]}"
    )
    markers.effect_allele = np.where(seen[:, 0], _LETTERS[effect], "").tolist()
    markers.other_allele = np.where(seen[:, 1], _LETTERS[other], "").tolist()
    return CALLS.pack(code_of_class.take(places)), markers
