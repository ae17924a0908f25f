"""BGZF: gzip in blocks, which bcftools and tabix can index. The SAM specification defines it, in section 4.1."""

import gzip
import struct
import zlib
from pathlib import Path

_BLOCK_BYTES = 0xFF00  # with so much text, a block is under 64 kB even if the text does not compress
_HEADER = bytes.fromhex("1f8b08040000000000ff060042430200")
_FRAME_BYTES = len(_HEADER) + 2 + 8  # the header, the block's size, and the text's checksum and size
_LEVEL = 1  # on genotypes, higher levels take several times as long
END = _HEADER + bytes.fromhex("1b0003000000000000000000")


def compress(text: bytes) -> bytes:
    blocks = []
    for start in range(0, len(text), _BLOCK_BYTES):
        piece = text[start : start + _BLOCK_BYTES]
        deflated = zlib.compress(piece, _LEVEL, wbits=-zlib.MAX_WBITS)
        size = struct.pack("<H", _FRAME_BYTES + len(deflated) - 1)
        blocks += [_HEADER, size, deflated, struct.pack("<II", zlib.crc32(piece), len(piece))]
    return b"".join(blocks)


def first_lines(path: Path, n_lines: int) -> list[bytes]:
    """The first lines of a file that we may have written, zipped or not. They are empty if it cannot be read."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            return [file.readline(1 << 28) for _ in range(n_lines)]
    except (OSError, EOFError, zlib.error):
        return [b""] * n_lines
