"""What the reader and the writer of a store agree on. It is one file, which HDF5 1.10 or later reads.

Its attributes:

    format, format_version, written_by    FORMAT; 1, or 2 for projected genotypes; the release
    n_samples, n_markers
    bits, scale, low, high                A dosage is low + scale * code, and lies from low to high. A code with all
                                          its bits set is missing.
    block_markers, page_markers           The markers for each checksum, and on each page of the map
    checksum                              A hash of all the contents, by which run.json knows the store
    origin                                A hash of the input of a conversion inside a result folder

Its datasets:

    genotypes           A contiguous row for each marker. With 2 bits, a uint8 holds four calls, the first in its lowest
                        bits. With 16, each sample has a uint16, of at most 65,279 unless it is missing.
    checksums           Those of `block_checksums`. A run checks each block when it first reads it.
    samples/id          Text, and so is samples/family_id, if the file had those
    samples/sex         If the file gave any: a uint8 that is 1 for male, 2 for female and 0 for unknown
    markers/...         The TEXT_COLUMNS, empty where unknown; pos in base pairs, or -1; cm, or NaN
    pages/...           For each of the TEXT_COLUMNS: the byte at which each page begins, and the end

Text is UTF-8 in a uint8 dataset, with a line feed after each entry. All but `genotypes` is compressed, and has HDF5's
own checksum.

Projected genotypes have 0 `bits`. A row begins with 5 bytes, a little-endian number in units of 2⁻²⁴: the marker's
place among the linkage markers of all the chromosomes, from 0. The founders' calls follow, with 2 bits each.
`projection.py` says how dosages follow from those and from three more datasets, each flattened by rows:

    projection/shares      Samples x linkage markers: the share of the second parent's genome
    projection/families    Each sample's family, from 0
    projection/parents     Families x 2: the parents' places among the founders
"""

from collections.abc import Sequence

import numpy as np
import xxhash

FORMAT = "plm-cluster store"
FORMAT_VERSION = 2  # only projected genotypes need it; others are written in version 1, which older releases read
PROJECTION = {"shares": "<f8", "families": "<i4", "parents": "<i4"}
PAGE_MARKERS = 4096  # the map is read a page at a time, so that all the names never exist at once
TEXT_COLUMNS = ("name", "chrom", "effect_allele", "other_allele")
NUMBER_COLUMNS = {"pos": "<i8", "cm": "<f8"}


def block_markers(row_bytes: int, n_markers: int) -> int:
    """Markers per checksum: a power of two that gives about a thousand blocks, of at most 4 MB.

    Small blocks waste little at a slice's ends, and large ones let many threads check them without waiting for Python.
    """
    least_bytes = min(1 << 19, 256 * row_bytes)
    wanted_bytes = max(row_bytes * n_markers // 512, least_bytes)
    wanted_markers = min(wanted_bytes, 1 << 22) // row_bytes
    return 1 << max(wanted_markers.bit_length() - 1, 0)  # rounded down to a power of two


def block_checksums(rows: np.ndarray, first_block: int, block_markers: int) -> np.ndarray:
    """The XXH3 hash of each block of rows, seeded by its number so that a block in the wrong place fails too."""
    hashes = []
    for block, start in enumerate(range(0, len(rows), block_markers), first_block):
        digest = xxhash.xxh3_64(seed=block)
        # Unlike xxhash's one-shot functions, `update` frees Python's lock.
        digest.update(rows[start : start + block_markers].data)
        hashes.append(digest.intdigest())
    return np.array(hashes, np.uint64)


def join_lines(texts: Sequence[str]) -> bytes:
    """Texts as UTF-8, each ended by a line feed. A line feed inside a text becomes a space."""
    joined = "\n".join(texts) + "\n"
    if joined.count("\n") != len(texts):
        joined = "".join(text.replace("\n", " ") + "\n" for text in texts)
    return joined.encode()


def split_lines(data: np.ndarray) -> list[str]:
    """The texts in an array of bytes that `join_lines` made."""
    return data.tobytes().decode().split("\n")[:-1]


def some_lines(data: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Of an array of bytes that `join_lines` made, those of the lines with some rising numbers."""
    edges = np.append(0, np.flatnonzero(data == ord("\n")) + 1)
    if rows[-1] - rows[0] + 1 == len(rows):
        return data[edges[rows[0]] : edges[rows[-1] + 1]]
    lengths = edges[rows + 1] - edges[rows]
    shifts = edges[rows + 1] - lengths.cumsum()  # from where each line is put, back to where it was
    return data[np.arange(lengths.sum()) + shifts.repeat(lengths)]
