"""Lists of sample IDs and of marker names: a file with one on each line, or the names themselves."""

import itertools
import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from pathlib import Path

import numpy as np

from ..errors import InputError, count, some
from ..genotypes import Samples
from ..log import Log
from ..names import BATCH, Names
from ..tsv import as_name
from .columns import SAMPLE_ID, map_role
from .ids import join_rewritten
from .text import in_batches, is_comment, key, lines, plain

Listed = Path | tuple[str, ...]
CheckSize = Callable[[int], None]  # is told the bytes that an input takes so far, and may refuse it
_NEEDS_PARSING = re.compile(r"""[\s,"'#]""")


def any_size(_n_bytes: int) -> None:
    """The `CheckSize` of a command that has no cap on its memory."""


def describe(listed: Listed, option: str) -> str:
    """What messages call a list: its file, or the option that gave its names."""
    return str(listed) if isinstance(listed, Path) else option


def listed_markers(listed: Listed, check_size: CheckSize = any_size) -> Names:
    names = Names()
    given = _names_in(listed) if isinstance(listed, Path) else iter(listed)
    for batch in in_batches(given, itertools.repeat(BATCH)):
        names.add(batch)
        check_size(names.n_bytes)
    return names


def _names_in(path: Path) -> Iterator[str]:
    """The first name on each line or, in a file of one line, all of them."""
    texts = (line for _, line in lines(path))
    first_rows = list(itertools.islice((_words(line, ",") for line in texts if not is_comment(line)), 2))
    if len(first_rows) == 1:
        yield from map(as_name, first_rows[0])
        return
    has_header = bool(first_rows and first_rows[0]) and map_role(as_name(first_rows[0][0])) == "name"
    yield from (as_name(row[0]) for row in first_rows[has_header:] if row)
    for batch in in_batches(texts, itertools.repeat(BATCH)):
        if _NEEDS_PARSING.search("".join(batch)):
            rows = (_words(line, ",") for line in batch if not is_comment(line))
            yield from (as_name(row[0]) for row in rows if row)
        else:
            yield from batch


def listed_samples(listed: Listed, option: str, samples: Samples, log: Log) -> np.ndarray:
    """For each genotyped sample, whether the list names it.

    A line is an ID, an ID with more columns after it, or PLINK's FID and IID. A file of one line may hold all the IDs.
    """
    ids = list(map(plain, samples.ids))
    listed_keys: Sequence[Hashable]
    sample_keys: Sequence[Hashable]
    if isinstance(listed, Path):
        fids_and_iids = list(zip(samples.family_ids or (), ids, strict=False))
        entries, rows = _read_sample_list(listed, ids, fids_and_iids)
        listed_keys, sample_keys = _best_reading(entries, rows, ids, fids_and_iids)
    else:
        entries = list(map(plain, listed))
        rows = [[name] for name in entries]
        listed_keys = entries
        sample_keys = ids

    source = describe(listed, option)
    places = {sample_key: place for place, sample_key in enumerate(sample_keys)}
    sample_of_row = np.array([places.get(listed_key, -1) for listed_key in listed_keys], int)
    as_ids = Samples([listed_key if isinstance(listed_key, str) else "" for listed_key in listed_keys])
    join_rewritten(sample_of_row, as_ids, samples, source, log)
    as_fids_and_iids = Samples(_column(rows, 1), family_ids=_column(rows, 0))
    join_rewritten(sample_of_row, as_fids_and_iids, samples, source, log)

    unknown = [entry for entry, sample in zip(entries, sample_of_row, strict=True) if sample < 0]
    if option == "--keep" and len(unknown) == len(entries):
        raise InputError(
            f"No ID in {source} matches a genotyped sample. It has {some(entries)}; "
            f"the genotypes have {some(samples.labels)}."
        )
    if unknown:
        log.warn(f"{count(len(unknown), 'ID')} in {source} matched no genotyped sample: {some(unknown)}.")
    wanted = {sample_keys[place] for place in sample_of_row[sample_of_row >= 0]}
    return np.array([sample_key in wanted for sample_key in sample_keys])


def _read_sample_list(
    path: Path, ids: list[str], fids_and_iids: list[tuple[str, str]]
) -> tuple[list[str], list[list[str]]]:
    """Each entry of a file of samples as one text, and as its words. A header is left out."""
    texts = [line for _, line in lines(path) if not is_comment(line)]
    entries = [plain(line.strip(' \t,;"')) for line in texts]
    rows = [list(map(plain, _words(line, ",;") or [line])) for line in texts]
    has_header = bool(rows) and key(rows[0][0]) in SAMPLE_ID | {"fid", "trait"} and rows[0][0] not in ids
    if has_header:
        del entries[0]
        del rows[0]
    if len(rows) == 1:
        words = rows[0]
        holds_several_ids = tuple(words[:2]) not in fids_and_iids and len(set(words).intersection(ids)) > 1
        if holds_several_ids:
            return words, [[word] for word in words]
    return entries, rows


def _best_reading(
    entries: list[str], rows: list[list[str]], ids: list[str], fids_and_iids: list[tuple[str, str]]
) -> tuple[Sequence[Hashable], Sequence[Hashable]]:
    """The keys of the list and of the genotyped samples, in the first of the ways that match the most samples.

    The ways are by the whole line, by FID and IID, by the first column, and by the second.
    """
    readings: list[tuple[Sequence[Hashable], Sequence[Hashable]]] = [(entries, ids)]
    if fids_and_iids:
        readings.append(([tuple(row[:2]) for row in rows], fids_and_iids))
    readings.append((_column(rows, 0), ids))
    readings.append((_column(rows, 1), ids))
    return max(readings, key=lambda reading: len(set(reading[0]).intersection(reading[1])))


def _column(rows: list[list[str]], place: int) -> list[str]:
    """The word at one place in each row, or the last word of a row that is shorter."""
    return [row[min(place, len(row) - 1)] for row in rows]


def _words(line: str, delimiters: str) -> list[str]:
    """Cells between tabs if there are any, and otherwise between spaces or the given delimiters."""
    unquoted_word = r"[^\t]+" if "\t" in line.strip() else rf"[^\s{delimiters}]+"
    words = (word.strip(' "').replace('""', '"') for word in re.findall(rf'(?:"[^"]*")+|{unquoted_word}', line))
    return list(filter(None, words))
