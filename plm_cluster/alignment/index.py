"""A reference, and a hash table of the k letters at every `step`th base of it.

A match of at least k + step - 1 bases holds one of those samples whole. The table is in pages, so that its numbers fit
32 bits however long the reference is, and so that a small GPU can take one page at a time.
"""

import itertools
import math
import zipfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..backends.cpu.jit import kernel
from ..errors import InputError
from ..files import reading, synced
from ..log import Log, size_text
from ..version import __version__
from .sequences import BLOCK_BYTES, EDGE, Records, blocks, looks_like_protein, parsed

FORMAT_VERSION = 1
PLACE_BITS = 36
MOST_SAMPLES = 1 << 29  # in a page
NO_KEY = 0xFFFFFFFF
_LONGEST_K, _LONGEST_STEP = 31, 64
Spread = Callable[[Callable[[int, int], object], int, int], None]  # as a back end's


class Page(NamedTuple):
    """A key's high `bits` are its bucket. An entry has a sample's number in its high bits, and the rest of its key."""

    first: int  # the base of its first sample
    n_samples: int
    bits: int
    buckets: np.ndarray  # where each one's entries begin, and their end
    entries: np.ndarray


@dataclass
class Index:
    reference: Records
    k: int = 0
    step: int = 0
    pages: tuple[Page, ...] = ()

    @property
    def n_bases(self) -> int:
        return len(self.reference.codes) - len(self.reference.starts)

    @property
    def n_bytes(self) -> int:
        return len(self.reference.codes) + sum(page.buckets.nbytes + page.entries.nbytes for page in self.pages)

    @property
    def _rare_k(self) -> int:
        """So many letters seldom match by chance."""
        return math.ceil(math.log(len(self.reference.codes), 4)) + 1

    def serves(self, min_length: int) -> bool:
        return min(self._rare_k, min_length) <= self.k <= min_length - self.step + 1

    def build(self, min_length: int, most_samples: Callable[[int], int], room: int, spread: Spread) -> None:
        """Unless its table will do. `most_samples` is that of a page, given the step."""
        codes = self.reference.codes
        if self.serves(min_length) and max(page.n_samples for page in self.pages) <= most_samples(self.step):
            return
        self.k = min(max(self._rare_k, min_length - _LONGEST_STEP + 1), min_length, _LONGEST_K)
        self.step, self.pages = min(min_length - self.k + 1, _LONGEST_STEP), ()
        n_samples = -(-len(codes) // self.step)
        _check_room(len(codes) + 12 * n_samples + 4 * min(n_samples, MOST_SAMPLES), room, "a larger -l, ")
        n_pages = -(-n_samples // most_samples(self.step))
        edges = itertools.pairwise(n_samples * page // n_pages for page in range(n_pages + 1))
        self.pages = tuple(self._page(start * self.step, stop - start, spread) for start, stop in edges)

    def _page(self, first: int, n_samples: int, spread: Spread) -> Page:
        keys, bits = np.empty(n_samples, np.uint32), max((n_samples - 1).bit_length(), 1)
        spread(partial(_sample_keys, self.reference.codes[first:], self.k, self.step, keys), n_samples, 1 << 16)
        buckets = np.zeros((1 << bits) + 1, np.uint32)
        spread(partial(_count, keys, bits, buckets), 1 << bits, 1 << 20)
        entries = np.empty(np.cumsum(buckets, out=buckets)[-1], np.uint32)
        spread(partial(_fill, keys, bits, buckets, entries), 1 << bits, 1 << 20)
        return Page(first, n_samples, bits, buckets, entries)

    def save(self, path: Path) -> None:
        facts: dict[str, Any] = {
            "plm_index_version": FORMAT_VERSION,
            "written_by": __version__,
            "k": self.k,
            "step": self.step,
        }
        pages = {
            f"{name}{number}": own for number, page in enumerate(self.pages) for name, own in page._asdict().items()
        }
        with synced(path) as file:
            np.savez(file, **facts, n_pages=len(self.pages), **self.reference._asdict(), **pages)


def is_index(path: Path) -> bool:
    """Whether it begins as one does."""
    with reading(path), path.open("rb") as file:
        return file.read(64)[30:].startswith(b"plm_index_version")


def open_reference(path: Path, room: int, threads: int, log: Log) -> Index:
    """A saved index, or sequences with no table yet."""
    with reading(path):
        _check_room(path.stat().st_size, room)
    if is_index(path):
        return _load(path)
    parts, n_codes = list[Records](), 0
    with ThreadPoolExecutor(threads) as pool, log.progress(f"Reading {path}", None, "bases") as done:
        rest = blocks(path, BLOCK_BYTES)
        while some := list(itertools.islice(rest, threads)):
            if not parts and looks_like_protein(some[0]):
                log.warn(f"{path} looks like protein, and only A, C, G and T can match.")
            for part in pool.map(lambda block: _with_names_alone(parsed(block, False)), some):
                parts.append(part)
                n_codes += len(part.codes)
                done(len(part.codes))
            if n_codes >> PLACE_BITS:
                raise InputError(f"{path} has more than {1 << PLACE_BITS:,} bases, which is the limit. Split it.")
            _check_room(2 * n_codes, room)
    shifts, name_shifts = (
        np.cumsum([0, *sizes]) for sizes in zip(*((len(own.codes) - 1, len(own.text)) for own in parts), strict=True)
    )
    reference = Records(
        np.concatenate([np.full(1, EDGE, np.uint8), *(own.codes[1:] for own in parts)]),
        np.concatenate([[1], *(own.starts[1:] + shift for own, shift in zip(parts, shifts, strict=False))]),
        np.concatenate([own.text for own in parts]),
        np.concatenate([own.names + shift for own, shift in zip(parts, name_shifts, strict=False)]),
    )
    if not (index := Index(reference)).n_bases:
        raise InputError(f"{path} has names, but no sequence.")
    return index


def _with_names_alone(records: Records) -> Records:
    sizes = records.names[:, 1] - records.names[:, 0]
    ends = sizes.cumsum()
    text = records.text[np.arange(ends[-1]) + np.repeat(records.names[:, 1] - ends, sizes)]
    return records._replace(text=text, names=np.column_stack([ends - sizes, ends]))


def _check_room(n_bytes: int, room: int, other: str = "") -> None:
    if n_bytes > room:
        raise InputError(
            f"The reference needs at least {size_text(n_bytes)} of host memory on each rank, and {size_text(room)} may "
            f"be used. Use fewer ranks on a node, {other}or a larger --host-memory."
        )


def _load(path: Path) -> Index:
    """Each array is checked against the file's own CRC as it is read."""
    try:
        with reading(path), np.load(path) as file:
            if file["plm_index_version"] > FORMAT_VERSION:
                raise InputError(f"{path} was written by a newer plm-cluster. Upgrade, or give the sequences.")
            pages = ([file[f"{name}{number}"] for name in Page._fields] for number in range(file["n_pages"]))
            own = tuple(
                Page(int(first), int(n), int(bits), buckets, entries) for first, n, bits, buckets, entries in pages
            )
            return Index(Records(*(file[name] for name in Records._fields)), int(file["k"]), int(file["step"]), own)
    except InputError:
        raise
    except (zipfile.BadZipFile, KeyError, ValueError, EOFError):
        raise InputError(f"{path} is a damaged index. Copy it again, or make it again with --save-index.") from None


@kernel(inline=True)
def key_of(letters: int) -> int:
    """Of k letters, two bits each and the first the highest. Saved indexes and `seeds.cu` rely on this."""
    return min(np.uint64(letters) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32), np.uint64(NO_KEY - 1))  # type: ignore[return-value]


@kernel(inline=True)
def key_at(codes: np.ndarray, at: int, k: int) -> int:
    letters, n = 0, 0
    while n < k and 0 < codes[np.uint64(at + n)] < EDGE:
        letters, n = letters << 2 | codes[np.uint64(at + n)] - 1, n + 1
    return key_of(letters) if n == k else np.uint64(NO_KEY)  # type: ignore[return-value]


@kernel
def _sample_keys(codes: np.ndarray, k: int, step: int, keys: np.ndarray, start: int, stop: int) -> None:
    for sample in range(start, stop):
        keys[sample] = key_at(codes, sample * step, k)


@kernel
def _count(keys: np.ndarray, bits: int, buckets: np.ndarray, start: int, stop: int) -> None:
    for key in keys:
        if key != NO_KEY and start <= key >> 32 - bits < stop:
            buckets[key >> 32 - bits] += 1


@kernel
def _fill(keys: np.ndarray, bits: int, buckets: np.ndarray, entries: np.ndarray, start: int, stop: int) -> None:
    """`buckets` go from their ends to their beginnings."""
    spare = 32 - bits
    for sample in range(len(keys) - 1, -1, -1):
        key, bucket = keys[sample], keys[sample] >> spare
        if key != NO_KEY and start <= bucket < stop:
            buckets[bucket] -= 1
            entries[buckets[bucket]] = sample << spare | key & (1 << spare) - 1
