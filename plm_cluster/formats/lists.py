"""Lists of sample IDs and of marker names: a file with one on each line, or the names themselves."""

import re
from collections.abc import Hashable, Sequence
from pathlib import Path

import numpy as np

from ..errors import InputError, count, some
from ..genotypes import Samples
from ..log import Log
from .columns import SAMPLE_ID, map_role
from .text import key, lines, plain

Listed = Path | tuple[str, ...]


def describe(listed: Listed, option: str) -> str:
    return str(listed) if isinstance(listed, Path) else option


def listed_markers(listed: Listed) -> set[str]:
    """The first name on each line or, in a file of one line, all of them."""
    if not isinstance(listed, Path):
        return set(listed)
    rows = [_words(line, ",") for _, line in lines(listed)]
    if len(rows) == 1:
        return set(rows[0])
    return {row[0] for place, row in enumerate(rows) if row and (place or map_role(row[0]) != "name")}


def listed_samples(listed: Listed, option: str, samples: Samples, log: Log) -> np.ndarray:
    """A flag per sample. A line is an ID, an ID with more columns after it, or PLINK's FID and IID.

    A file of one line may hold all the IDs.
    """
    readings: list[tuple[Sequence[Hashable], Sequence[Hashable]]]
    ids = list(map(plain, samples.ids))
    if isinstance(listed, Path):
        given = [line.strip(' \t,;"') for _, line in lines(listed)]
        whole, rows = list(map(plain, given)), [list(map(plain, _words(line, ",;") or [line])) for line in given]
        if rows and key(rows[0][0]) in SAMPLE_ID | {"fid"} and rows[0][0] not in ids:
            whole, rows = whole[1:], rows[1:]
        pairs = list(zip(samples.family_ids or (), ids, strict=False))
        if len(rows) == 1 and tuple(rows[0][:2]) not in pairs and len(set(rows[0]).intersection(ids)) > 1:
            whole, rows = rows[0], [[word] for word in rows[0]]
        readings = [(whole, ids)]
        if pairs:
            readings.append(([tuple(row[:2]) for row in rows], pairs))
        readings += [([row[min(place, len(row) - 1)] for row in rows], ids) for place in (0, 1)]
    else:
        whole = list(map(plain, listed))
        readings = [(whole, ids)]
    names, known = max(readings, key=lambda reading: len(set(reading[0]).intersection(reading[1])))
    wanted, genotyped = set(names), set(known)
    unknown = [line for line, name in zip(whole, names, strict=True) if name not in genotyped]
    source = describe(listed, option)
    if option == "--keep" and len(unknown) == len(names):
        raise InputError(
            f"No ID in {source} matches a genotyped sample. It has {some(whole)}; "
            f"the genotypes have {some(samples.labels)}."
        )
    if unknown:
        log.warn(f"{count(len(unknown), 'ID')} in {source} matched no genotyped sample: {some(unknown)}.")
    return np.array([name in wanted for name in known])


def _words(line: str, delimiters: str) -> list[str]:
    """Cells between tabs if there are any, and otherwise between spaces or the given delimiters."""
    pattern = r"[^\t]+" if "\t" in line.strip() else rf'"[^"]*"|[^\s{delimiters}]+'
    return [word.strip(' "') for word in re.findall(pattern, line)]
