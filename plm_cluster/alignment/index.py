"""A reference, and a hash table of the k letters at every `step`th base of it.

In this package, those k letters are a *sample* of the reference, and their 32-bit hash is its *key*. A match of at
least k + step - 1 bases holds a whole sample. The table is in pages, so that its numbers fit 32 bits however long the
reference is, and so that a small GPU can take one page at a time.
"""

import itertools
import math
import zipfile
from collections.abc import Callable, Mapping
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
from .sequences import BLOCK_BYTES, EDGE, Records, SequenceBlock, blocks, looks_like_protein, parsed

FORMAT_VERSION = 1
PLACE_BITS = 36  # Any position in the reference fits so many bits.
MOST_SAMPLES = 1 << 29  # in a page
NO_KEY = 0xFFFFFFFF  # stands for k letters that are not all A, C, G or T
_LONGEST_K = 31
_LONGEST_STEP = 64
# A back end's `spread(work, total, grain)`, which calls work(start, stop) on each of its threads.
Spread = Callable[[Callable[[int, int], object], int, int], None]


class IndexPage(NamedTuple):
    """The hash table of some consecutive samples. The names of these fields are part of a saved index's format.

    A key's high `bits` are its bucket, and bucket b has entries[buckets[b] : buckets[b + 1]]. An entry has the sample's
    number within the page in its high `bits`, and the rest of the key in its low bits.
    """

    first: int  # the position of the page's first sample
    n_samples: int
    bits: int
    buckets: np.ndarray  # 2^bits + 1
    entries: np.ndarray  # one for each sample that has a key


@dataclass
class Index:
    """A reference with its table. Until the table is built, k is 0."""

    reference: Records
    k: int = 0
    step: int = 0
    pages: tuple[IndexPage, ...] = ()

    @property
    def n_bases(self) -> int:
        return len(self.reference.codes) - len(self.reference.starts)

    @property
    def n_bytes(self) -> int:
        return len(self.reference.codes) + sum(page.buckets.nbytes + page.entries.nbytes for page in self.pages)

    @property
    def _rare_k(self) -> int:
        """The least k for which k letters seldom occur in the reference by chance."""
        return math.ceil(math.log(len(self.reference.codes), 4)) + 1

    def serves(self, min_length: int) -> bool:
        """Whether the table finds every match of this length, with a k that is not needlessly short."""
        return min(self._rare_k, min_length) <= self.k <= min_length - self.step + 1

    def build(self, min_length: int, page_limit: Callable[[int], int], room: int, spread: Spread) -> None:
        """Make the table, unless the present one will do. `page_limit(step)` is the most samples for a page."""
        if self.serves(min_length) and max(page.n_samples for page in self.pages) <= page_limit(self.step):
            return
        wanted_k = max(self._rare_k, min_length - _LONGEST_STEP + 1)
        self.k = min(wanted_k, min_length, _LONGEST_K)
        self.step = min(min_length - self.k + 1, _LONGEST_STEP)
        self.pages = ()  # An old table is freed before the new one is made.

        n_codes = len(self.reference.codes)
        n_samples = math.ceil(n_codes / self.step)
        table_bytes = 12 * n_samples
        key_bytes = 4 * min(n_samples, MOST_SAMPLES)  # of the page that is being made
        _check_room(n_codes + table_bytes + key_bytes, room, other_remedy="a larger -l, ")
        n_pages = math.ceil(n_samples / page_limit(self.step))
        edges = [n_samples * page // n_pages for page in range(n_pages + 1)]
        self.pages = tuple(
            self._build_page(start * self.step, stop - start, spread) for start, stop in itertools.pairwise(edges)
        )

    def _build_page(self, first: int, n_samples: int, spread: Spread) -> IndexPage:
        """Sort the samples into their buckets, by counting."""
        keys = np.empty(n_samples, np.uint32)
        spread(partial(_sample_keys, self.reference.codes[first:], self.k, self.step, keys), n_samples, 1 << 16)
        bits = max((n_samples - 1).bit_length(), 1)
        n_buckets = 1 << bits
        buckets = np.zeros(n_buckets + 1, np.uint32)
        spread(partial(_count_buckets, keys, bits, buckets), n_buckets, 1 << 20)
        np.cumsum(buckets, out=buckets)
        entries = np.empty(buckets[-1], np.uint32)
        spread(partial(_fill_buckets, keys, bits, buckets, entries), n_buckets, 1 << 20)
        return IndexPage(first, n_samples, bits, buckets, entries)

    def save(self, path: Path) -> None:
        arrays: dict[str, Any] = {
            "plm_index_version": FORMAT_VERSION,  # `is_index` relies on this being first.
            "written_by": __version__,
            "k": self.k,
            "step": self.step,
            "n_pages": len(self.pages),
            **self.reference._asdict(),
        }
        for number, page in enumerate(self.pages):
            for field, value in page._asdict().items():
                arrays[f"{field}{number}"] = value
        with synced(path) as file:
            np.savez(file, **arrays)


def is_index(path: Path) -> bool:
    """Whether a file begins as a saved index does. That is a zip file, whose first member's name is at byte 30."""
    with reading(path), path.open("rb") as file:
        return file.read(64)[30:].startswith(b"plm_index_version")


def open_reference(path: Path, room: int, threads: int, log: Log) -> Index:
    """Read a saved index, or sequences that have no table yet. `room` is the bytes of host memory that may be used."""
    with reading(path):
        _check_room(path.stat().st_size, room)
    if is_index(path):
        return _load(path)
    index = Index(_concatenated(_read_sequences(path, room, threads, log)))
    if not index.n_bases:
        raise InputError(f"{path} has names, but no sequence.")
    return index


def _read_sequences(path: Path, room: int, threads: int, log: Log) -> list[Records]:
    """Parse a file's blocks, with one for each thread at a time."""
    parts: list[Records] = []
    n_codes = 0
    with ThreadPoolExecutor(threads) as pool, log.progress(f"Reading {path}", None, "bases") as done:
        unread = blocks(path, BLOCK_BYTES)
        while next_blocks := list(itertools.islice(unread, threads)):
            if not parts and looks_like_protein(next_blocks[0]):
                log.warn(f"{path} looks like protein, and only A, C, G and T can match.")
            for part in pool.map(_parse_reference, next_blocks):
                parts.append(part)
                n_codes += len(part.codes)
                done(len(part.codes))
            if n_codes >= 1 << PLACE_BITS:
                raise InputError(f"{path} has more than {1 << PLACE_BITS:,} bases, which is the limit. Split it.")
            _check_room(2 * n_codes, room)  # Joining the parts will copy them.
    return parts


def _parse_reference(block: SequenceBlock) -> Records:
    """Parse a block, and keep only the names of its text, so that the block can be freed."""
    records = parsed(block, is_query=False)
    old_starts, old_ends = records.names.T
    lengths = old_ends - old_starts
    new_ends = lengths.cumsum()
    old_places = np.arange(new_ends[-1]) + np.repeat(old_ends - new_ends, lengths)
    return records._replace(text=records.text[old_places], names=np.column_stack([new_ends - lengths, new_ends]))


def _concatenated(parts: list[Records]) -> Records:
    """Join the parts of a reference. Each part's opening edge is the closing edge of the part before it."""
    codes = [np.full(1, EDGE, np.uint8)]
    starts = [np.ones(1, np.int64)]
    names = []
    code_shift = 0
    text_shift = 0
    for part in parts:
        codes.append(part.codes[1:])
        starts.append(part.starts[1:] + code_shift)
        names.append(part.names + text_shift)
        code_shift += len(part.codes) - 1
        text_shift += len(part.text)
    text = np.concatenate([part.text for part in parts])
    return Records(np.concatenate(codes), np.concatenate(starts), text, np.concatenate(names))


def _check_room(n_bytes: int, room: int, other_remedy: str = "") -> None:
    if n_bytes > room:
        raise InputError(
            f"The reference needs at least {size_text(n_bytes)} of host memory on each rank, and {size_text(room)} may "
            f"be used. Use fewer ranks on a node, {other_remedy}or a larger --host-memory."
        )


def _load(path: Path) -> Index:
    """Read a saved index. Each array is checked against the zip file's CRC as it is read."""
    try:
        with reading(path), np.load(path) as file:
            if file["plm_index_version"] > FORMAT_VERSION:
                raise InputError(f"{path} was written by a newer plm-cluster. Upgrade, or give the sequences.")
            pages = tuple(_load_page(file, number) for number in range(file["n_pages"]))
            reference = Records(*(file[field] for field in Records._fields))
            return Index(reference, int(file["k"]), int(file["step"]), pages)
    except InputError:
        raise
    except (zipfile.BadZipFile, KeyError, ValueError, EOFError):
        raise InputError(f"{path} is a damaged index. Copy it again, or make it again with --save-index.") from None


def _load_page(file: Mapping[str, np.ndarray], number: int) -> IndexPage:
    first, n_samples, bits, buckets, entries = (file[f"{field}{number}"] for field in IndexPage._fields)
    return IndexPage(int(first), int(n_samples), int(bits), buckets, entries)


@kernel(inline=True)
def key_of(letters: int) -> int:
    """The key of k letters, which have two bits each, with the first letter highest.

    Saved indexes and `seeds.cu` rely on this hash.
    """
    product = np.uint64(letters) * np.uint64(0x9E3779B97F4A7C15)
    return min(product >> np.uint64(32), np.uint64(NO_KEY - 1))  # type: ignore[return-value]


@kernel(inline=True)
def key_at(codes: np.ndarray, at: int, k: int) -> int:
    """The key of the k letters from a position on, or NO_KEY."""
    letters = 0
    n = 0
    while n < k and 0 < codes[np.uint64(at + n)] < EDGE:
        letters = (letters << 2) | (codes[np.uint64(at + n)] - 1)
        n += 1
    return key_of(letters) if n == k else np.uint64(NO_KEY)  # type: ignore[return-value]


@kernel
def _sample_keys(codes: np.ndarray, k: int, step: int, keys: np.ndarray, start: int, stop: int) -> None:
    for sample in range(start, stop):
        keys[sample] = key_at(codes, sample * step, k)


@kernel
def _count_buckets(keys: np.ndarray, bits: int, buckets: np.ndarray, start: int, stop: int) -> None:
    """Count the keys of the buckets from `start` to `stop`. Each thread has other buckets, so none needs a lock."""
    low_bits = 32 - bits
    for key in keys:
        if key != NO_KEY and start <= key >> low_bits < stop:
            buckets[key >> low_bits] += 1


@kernel
def _fill_buckets(keys: np.ndarray, bits: int, buckets: np.ndarray, entries: np.ndarray, start: int, stop: int) -> None:
    """Fill the buckets from `start` to `stop` backwards. `buckets` holds their ends before, and their starts after."""
    low_bits = 32 - bits
    low_mask = (1 << low_bits) - 1
    for sample in range(len(keys) - 1, -1, -1):
        key = keys[sample]
        bucket = key >> low_bits
        if key != NO_KEY and start <= bucket < stop:
            buckets[bucket] -= 1
            entries[buckets[bucket]] = (sample << low_bits) | (key & low_mask)
