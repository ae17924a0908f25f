"""What the reader and the writer of a store agree on."""

from collections.abc import Sequence

import numpy as np
import xxhash

FORMAT = "plm-cluster store"
FORMAT_VERSION = 2  # of projected genotypes; others are still written in version 1, which older releases read
PROJECTION = {"shares": "<f8", "families": "<i4", "parents": "<i4"}
PAGE_MARKERS = 4096  # the map is read a page at a time, so that all the names never exist at once
TEXT_COLUMNS = ("name", "chrom", "effect_allele", "other_allele")
NUMBER_COLUMNS = {"pos": "<i8", "cm": "<f8"}


def block_markers(row_bytes: int, n_markers: int) -> int:
    """Markers per checksum: a power of two that gives about a thousand blocks, of at most 4 MB.

    Small blocks waste little at a slice's ends, and large ones let many threads check them without waiting for Python.
    """
    wanted = min(max(row_bytes * n_markers >> 9, min(1 << 19, 256 * row_bytes)), 1 << 22)
    return 1 << max((wanted // row_bytes).bit_length() - 1, 0)


def block_checksums(rows: np.ndarray, first_block: int, block_markers: int) -> np.ndarray:
    """The XXH3 hash of each block of rows, seeded by its number so that a block in the wrong place fails too."""
    hashes = []
    for block, start in enumerate(range(0, len(rows), block_markers), first_block):
        digest = xxhash.xxh3_64(seed=block)
        digest.update(
            rows[start : start + block_markers].data
        )  # unlike the one-shot functions, this frees Python's lock
        hashes.append(digest.intdigest())
    return np.array(hashes, np.uint64)


def join_lines(texts: Sequence[str]) -> bytes:
    """Texts as UTF-8, each ended by a line feed. One inside a text becomes a space."""
    joined = "\n".join(texts) + "\n"
    if joined.count("\n") != len(texts):
        joined = "".join(text.replace("\n", " ") + "\n" for text in texts)
    return joined.encode()


def split_lines(data: np.ndarray) -> list[str]:
    return data.tobytes().decode().split("\n")[:-1]
