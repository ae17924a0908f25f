"""Where each part of a slice lives, given the memory that its rank may use."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from ..backends.base import STATE_BYTES, STREAM_BUFFERS, pitch
from ..errors import InputError
from ..genotypes import Coding
from ..log import size_text

COLUMNS_PER_PASS = 128
READ_BUFFERS = 3
_GPU_SCRATCH, _CPU_SCRATCH = 1 << 24, 1 << 19  # sums at once on a GPU, and per CPU thread
_TEAM_SCRATCH = 8  # times as many for several models, each of which launches kernels for every piece of a pass
_SCRATCH_BYTES = 16  # per sum: itself, and the moments beside it in the first pass
_INDEX_BYTES = 4
_CPU_BYTES = 9  # per marker, for the bounds on its gain or, beside a GPU, for its mean


class Workspace(NamedTuple):
    """What a scan of pairs, or --nest, takes beside the slice."""

    n_bytes: int = 0  # where it computes
    host_bytes: int = 0
    block: int = 0  # markers on a side of a tile
    n_kept: int = 0  # markers whose blocks are made only once


Work = Callable[[int, bool], Workspace]  # from the room where it computes, and whether that is a GPU


@dataclass(frozen=True)
class Plan:
    """The slice's first markers are on the device, the next in host memory, and the rest stay in the store."""

    mode: str
    why: str = ""
    on_device: int = 0
    on_host: int = 0
    in_store: int = 0
    block: int = 0  # markers moved at once
    scratch_values: int = 0
    device_bytes: int = 0
    host_bytes: int = 0
    work: Workspace = Workspace()
    n_states: int = 1  # models whose running numbers it holds at once

    @property
    def n_markers(self) -> int:
        return self.on_device + self.on_host + self.in_store

    def in_store_only(self) -> "Plan":
        """For a single pass."""
        return replace(self, on_device=0, on_host=0, in_store=self.on_device + self.on_host + self.in_store)


def plan_slice(
    n_markers: int,
    coding: Coding,
    n_samples: int,
    mode: str,
    threads: int,
    host_room: int,
    device_room: int | None,
    work: Work | None = None,
    n_states: int = 1,
) -> Plan:
    """`device_room` is None for the CPU. Buffers take at most a quarter of a room, so that small ones work too."""
    m, row = n_markers, pitch(coding, n_samples)
    host_need = m * (_INDEX_BYTES + _CPU_BYTES + (n_states * STATE_BYTES if device_room is None else 0))
    space = work(host_room if device_room is None else device_room, device_room is not None) if work else Workspace()
    host_need += space.host_bytes + (space.n_bytes if device_room is None else 0)
    device_need = m * n_states * STATE_BYTES + space.n_bytes
    least_room = max(host_room - host_need, 0) if device_room is None else max(device_room - device_need, 0)
    most_scratch = threads * _CPU_SCRATCH if device_room is None else _GPU_SCRATCH * min(n_states, _TEAM_SCRATCH)
    scratch = max(COLUMNS_PER_PASS, min(most_scratch, m * COLUMNS_PER_PASS, least_room // 8 // _SCRATCH_BYTES))
    # A block costs about a millisecond to handle, and a buffer takes time to pin, so they grow with the slice.
    buffer_bytes = min(
        max(1 << 26, m * row // 32), 1 << 28, min(least_room, host_room - host_need) // 8 // READ_BUFFERS
    )
    block = max(1, min(m, buffer_bytes // row))
    host_need += READ_BUFFERS * block * row

    on_device = device_bytes = 0
    if device_room is None:
        host_need += scratch * _SCRATCH_BYTES
        why = ""
    else:
        fixed = device_need + scratch * _SCRATCH_BYTES
        whole, least = fixed + m * row, fixed + STREAM_BUFFERS * block * row
        why = f"the slice needs {size_text(whole)} on the GPU, and {size_text(device_room)} may be used"
        if whole <= device_room:
            mode, on_device, device_bytes = "hybrid" if mode == "hybrid" else "gpu", m, whole
        elif mode == "gpu":
            raise InputError(
                f"--mode gpu does not fit: {why}. Use --mode auto, more GPUs, or a larger --device-memory."
            )
        elif least <= device_room:
            mode, on_device = "hybrid", (device_room - least) // row
            device_bytes = least + on_device * row
        elif mode == "hybrid":
            raise InputError(
                f"--mode hybrid needs {size_text(least)} on the GPU before any genotypes, and "
                f"{size_text(device_room)} may be used. Use --mode auto, more GPUs, or a larger --device-memory."
            )
        else:
            on_cpu = plan_slice(m, coding, n_samples, "cpu", threads, host_room, None, work, n_states)
            why = f"the least it needs is {size_text(least)} on the GPU, and {size_text(device_room)} may be used"
            return replace(on_cpu, why=why)

    if host_need > host_room:
        also, fewer = (" with its best pairs", "a smaller --top, ") if space.block else ("", "")
        raise InputError(
            f"A slice of {m:,} markers{also} needs at least {size_text(host_need * 4 / 3)} of host memory, and "
            f"{size_text(host_room)} may be used. Use more nodes, {fewer}or a larger --host-memory."
        )
    on_host = min(m - on_device, (host_room - host_need) // row)
    mode = "cpu" if device_room is None else mode
    in_store = m - on_device - on_host
    host_need += on_host * row
    return Plan(mode, why, on_device, on_host, in_store, block, scratch, device_bytes, host_need, space, n_states)


def room_for_states(plan: Plan, host_room: int, device_room: int | None) -> int:
    """How many models could share a pass. They never displace markers from a slice that fits, and otherwise take a
    quarter of the room, since each of them saves passes that are slow.
    """
    m, is_on_cpu = plan.on_device + plan.on_host + plan.in_store, plan.mode == "cpu" or device_room is None
    room, used = (host_room, plan.host_bytes) if is_on_cpu else (device_room or 0, plan.device_bytes)
    fits = m == (plan.on_host if is_on_cpu else plan.on_device)
    spare = (room - used) * 3 // 4 if fits else (room - m * (STATE_BYTES + _INDEX_BYTES + _CPU_BYTES)) // 4
    return 1 + max(spare - (0 if fits else plan.work.host_bytes), 0) // max(m * STATE_BYTES, 1)
