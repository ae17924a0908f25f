"""BGZF: gzip in blocks, which bcftools and tabix can index. The SAM specification defines it, in section 4.1."""

import os
import struct
import zlib
from pathlib import Path

from ..files import reading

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


def lacks_end(path: Path) -> bool:
    """Whether a file is BGZF and has no end mark. One that is cut between two blocks lacks nothing else."""
    with reading(path), path.open("rb") as file:
        start = file.read(len(_HEADER))
        is_bgzf = start[:4] == _HEADER[:4] and start[10:] == _HEADER[10:]  # a time and a system stand between these
        size = file.seek(0, os.SEEK_END)
        file.seek(max(size - len(END), 0))
        return is_bgzf and file.read() != END
