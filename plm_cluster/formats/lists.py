"""Lists of sample IDs and of marker names: a file with one on each line, or the names themselves."""

import re
from collections.abc import Hashable, Sequence
from pathlib import Path

import numpy as np

from ..errors import InputError, count, some
from ..genotypes import Samples
from ..log import Log
from ..tsv import as_name
from .columns import SAMPLE_ID, map_role
from .ids import join_rewritten
from .text import is_comment, key, lines, plain

Listed = Path | tuple[str, ...]


def describe(listed: Listed, option: str) -> str:
    return str(listed) if isinstance(listed, Path) else option


def listed_markers(listed: Listed) -> set[str]:
    """The first name on each line or, in a file of one line, all of them."""
    if not isinstance(listed, Path):
        return set(listed)
    rows = [list(map(as_name, _words(line, ","))) for _, line in lines(listed) if not is_comment(line)]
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
        given = [line for _, line in lines(listed) if not is_comment(line)]
        whole = [plain(line.strip(' \t,;"')) for line in given]
        rows = [list(map(plain, _words(line, ",;") or [line])) for line in given]
        if rows and key(rows[0][0]) in SAMPLE_ID | {"fid", "trait"} and rows[0][0] not in ids:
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
        rows = [[name] for name in whole]
        readings = [(whole, ids)]
    names, known = max(readings, key=lambda reading: len(set(reading[0]).intersection(reading[1])))
    source = describe(listed, option)
    places = {name: place for place, name in enumerate(known)}
    owners = np.array([places.get(name, -1) for name in names], int)
    join_rewritten(owners, Samples([name if isinstance(name, str) else "" for name in names]), samples, source, log)
    as_pairs = Samples([row[min(1, len(row) - 1)] for row in rows], [row[0] for row in rows])
    join_rewritten(owners, as_pairs, samples, source, log)
    wanted = {known[place] for place in owners[owners >= 0]}
    unknown = [line for line, owner in zip(whole, owners, strict=True) if owner < 0]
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
    bare = r"[^\t]+" if "\t" in line.strip() else rf"[^\s{delimiters}]+"
    words = (word.strip(' "').replace('""', '"') for word in re.findall(rf'(?:"[^"]*")+|{bare}', line))
    return list(filter(None, words))
