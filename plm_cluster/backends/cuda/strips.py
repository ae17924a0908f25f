"""How the thread blocks of a screen share a window of a tile, and the memory that strips.cu needs for that."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ..tiles import PADDING, SLOT_STEP, Recipe, Window
from .builds import Instruction
from .device import Device

_BLOCKS = 2  # thread blocks that a multiprocessor runs at once, if they count
_READ_PAST = 1 << 14  # bytes after the last step, which strips.cu may address and does not use
_SPARE_BYTES = 512  # after the ring
_RING_STEPS = {Instruction.POPC: 0, Instruction.MMA: 4, Instruction.WGMMA: 8}  # DEPTH in strips.cu
_MOST_STRIPS = 32  # for one thread block; OUTCOME_BITS in piece.cu allows up to 127
_FILL = 0.4  # the time for a thread block to fetch its owned markers' bits, in strips


class StripLaunch(NamedTuple):
    grid: tuple[int, int]
    height: int  # the rows of one thread block


class Strips:
    """A thread block has some owned markers, and takes them through strips of PADDING visitors.

    It keeps their bits in shared memory, for as many steps of samples as fit. That is its `room`.
    """

    def __init__(self, gpu: Device, recipe: Recipe, is_narrow: bool) -> None:
        self._gpu = gpu
        self._width = 32 if recipe.bit_planes == 3 else 64  # WIDTH in counts.cu
        if is_narrow:
            self._width //= 2
        self.n_steps = len(recipe.bit_slots.samples) // SLOT_STEP
        self._step_bytes = recipe.bit_planes * SLOT_STEP // 8  # of one marker
        self.room = 0
        self.shared_bytes = 0
        if recipe.bit_planes:
            panel_step_bytes = self._width * self._step_bytes
            ring_bytes = _RING_STEPS[gpu.instruction] * PADDING * self._step_bytes + _SPARE_BYTES
            self.room = min(self.n_steps, (gpu.shared_memory(_BLOCKS) - ring_bytes) // panel_step_bytes)
            self.shared_bytes = self.room * panel_step_bytes + ring_bytes

    def new_bits(self, n_markers: int) -> Any:
        """Memory for the bit planes of a padded side."""
        bits = self._gpu.empty((n_markers * self.n_steps * self._step_bytes + _READ_PAST,), np.uint8)
        self._gpu.clear(bits[-_READ_PAST:])
        return bits

    def launch(self, window: Window) -> StripLaunch:
        n_across = _n_stretches(window.left, window.right, self._width)
        n_down = _n_stretches(window.top, window.bottom, PADDING)
        n_strips = 1
        if self._step_bytes and self.room == self.n_steps:  # otherwise no bits are kept from one strip to the next
            n_strips = _strips_per_block(n_across, n_down, _BLOCKS * self._gpu.multiprocessors)
        return StripLaunch((n_across, -(-n_down // n_strips)), n_strips * PADDING)


@lru_cache(256)
def _strips_per_block(n_across: int, n_down: int, n_at_once: int) -> int:
    """Tall thread blocks fetch their owned markers' bits less often, and short ones end more evenly."""
    n_strips = np.arange(1, _MOST_STRIPS + 1)
    n_waves = np.ceil(n_across * np.ceil(n_down / n_strips) / n_at_once)
    return int(n_strips[np.argmin(n_waves * (n_strips + _FILL))])


def _n_stretches(start: int, stop: int, size: int) -> int:
    """How many stretches `start..stop` reaches into, if one begins at each multiple of `size`."""
    return -(-stop // size) - start // size
