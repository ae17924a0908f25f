"""The memory of arrays that outlive their GPU's closing. This needs no CuPy, so that any run can call it.

CuPy never frees the blocks of a pool that is dropped. So a closed device waits here until its pool is empty.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .device import Device

_closed: set["Device"] = set()


def keep_until_empty(device: "Device") -> None:
    _closed.add(device)


def free_leftovers() -> None:
    """Give CUDA back the memory of all such arrays that are gone by now."""
    for device in _closed.copy():
        if not device.free_after_closing():
            _closed.discard(device)
