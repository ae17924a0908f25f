"""HapMap text: 11 columns about the marker, then a call of one or two letters per sample.

The `alleles` column is often wrong, so a marker's alleles are the two commonest in its calls. The later of them in the
alphabet is counted, and a call with a third allele is missing.
"""

import itertools
from collections.abc import Callable, Iterator
from functools import cache, partial

import numpy as np

from ..errors import InputError, quoted
from ..genotypes import CALLS, Batch, Samples, Source, check_size
from .columns import refuse_summary
from .maps import markers_from
from .text import Line, TextTable, key

_LEAD = 11
_ALLELES = "+-ACDGIT"
_ONE_LETTER = {"R": "AG", "Y": "CT", "S": "CG", "W": "AT", "K": "GT", "M": "AC", "0": "+-"}
_PAIRS = list(itertools.combinations_with_replacement(range(len(_ALLELES)), 2))  # the classes of call
_MISSING, _INVALID = len(_PAIRS), len(_PAIRS) + 1
_COPIES = np.array([[pair.count(allele) for allele in range(len(_ALLELES))] for pair in _PAIRS] + [[0] * 8] * 2)
_PLUS, _MINUS = 0, 1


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
    n_markers = sum(1 for _ in table.lines())
    check_size(table.path, len(samples), n_markers)

    def batches(size: int) -> Iterator[Callable[[], Batch]]:
        rest = table.lines()
        while lines := list(itertools.islice(rest, size)):
            yield partial(_decode, table, lines)

    return Source(str(table.path), samples, n_markers, CALLS, batches)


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


def _regular_classes(calls: str, n: int, delimiter: str) -> np.ndarray | None:
    """The classes of calls that all have the same width, found without splitting them."""
    data = calls.rstrip(delimiter).encode()
    width, spare = divmod(len(data) + 1, n)
    if spare or width not in (2, 3) or data[width - 1 :: width] != delimiter.encode() * (n - 1):
        return None
    classes = _classes_of_bytes()[width - 2].take(np.ndarray(n, "u1" if width == 2 else "<u2", data, 0, (width,)))
    return None if classes.max() == _INVALID else classes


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
    n = len(table.header) - _LEAD
    classes, counts = np.empty((len(lines), n), np.uint8), np.empty((len(lines), len(_COPIES)), np.int64)
    leads = []
    for row, line in enumerate(lines):
        cells = line[1].split(table.delimiter, _LEAD)
        found = _regular_classes(cells[-1], n, table.delimiter) if len(cells) > _LEAD and '"' not in line[1] else None
        if found is None:
            cells = table.cells(line)
            found = _classes(table, line, cells)
        classes[row], counts[row] = found, np.bincount(found, minlength=len(_COPIES))
        leads.append(cells[:4])
        refuse_summary(table, line, cells[0])
    name, declared, chrom, pos = zip(*leads, strict=True)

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
    for row, codes in enumerate(code_of_class):
        classes[row] = codes.take(classes[row])

    markers = markers_from(
        {"name": name, "chrom": chrom, "pos": pos}, lambda row: f"{table.path}, line {lines[row][0]}"
    )
    markers.effect_allele = [_ALLELES[allele] * bool(there) for allele, there in zip(effect, seen[:, 0], strict=True)]
    markers.other_allele = [_ALLELES[allele] * bool(there) for allele, there in zip(other, seen[:, 1], strict=True)]
    return CALLS.pack(classes), markers
