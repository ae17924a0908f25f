"""Where each part of a slice lives, given the memory that its rank may use. That memory is called its room."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from ..backends.base import STATE_BYTES, STREAM_BUFFERS, pitch
from ..errors import InputError
from ..genotypes import Coding
from ..log import size_text

COLUMNS_PER_PASS = 128
READ_BUFFERS = 4
SHORTLIST_SHARE = 64  # a shortlist has up to one in so many of a slice's markers
_SMALL_SHORTLIST_BYTES = 1 << 27  # so much of one is among the bytes that a rank keeps beside its plan
_GPU_SCRATCH = 1 << 24  # sums at once on a GPU
_CPU_SCRATCH = 1 << 19  # sums at once for each thread of the CPU
_TEAM_SCRATCH = 8  # times as many sums for several models, each of which launches kernels for every piece of a pass
_SCRATCH_BYTES = 16  # for each sum: the sum itself, and the moments beside it in the first pass
_INDEX_BYTES = 4  # for each marker's place in the file
_MODEL_BYTES = 256 * 8  # for each sample and model on a GPU: its basis, and the weights that wait for a pass
_SMALL_MODEL_BYTES = 1 << 26  # so much of the first model's is among the bytes that a rank keeps beside its plan
_CPU_BYTES = 9  # for each marker: the bounds on its gain or, beside a GPU, its mean


class Workspace(NamedTuple):
    """What a scan of pairs, or the models of a command, take beside the slice."""

    n_bytes: int = 0  # where it computes: on the GPU if there is one, and otherwise on the host
    host_bytes: int = 0
    block: int = 0  # markers on a side of a tile
    n_kept: int = 0  # markers whose blocks are made only once
    n_remembered: int = 0  # markers that are described only once; at least the kept ones
    n_columns: int = COLUMNS_PER_PASS  # of weights, that are made at once; fewer if they would not fit
    held: str = ""  # for a message: what takes much of the host's bytes
    remedy: str = ""  # likewise, the option that makes that less
    later_bytes: int = 0  # that the host may come to need too; they are kept free, unless the room is too small


# Chooses a workspace, given the room where it computes and whether that is on a GPU.
Work = Callable[[int, bool], Workspace]


@dataclass(frozen=True)
class Plan:
    """The slice's first markers are on the device, the next in host memory, and the rest stay in the store."""

    mode: str
    why: str = ""
    on_device: int = 0
    on_host: int = 0
    in_store: int = 0
    block: int = 0  # markers that are moved at once
    scratch_values: int = 0  # sums that are taken at once
    device_bytes: int = 0
    host_bytes: int = 0
    work: Workspace = Workspace()
    n_states: int = 1  # models whose running numbers are held at once
    shortlist_bytes: int = _SMALL_SHORTLIST_BYTES  # the most for its rows

    @property
    def n_markers(self) -> int:
        return self.on_device + self.on_host + self.in_store

    def in_store_only(self) -> "Plan":
        """The same plan for a single pass, which gains nothing by keeping markers in memory."""
        return replace(self, on_device=0, on_host=0, in_store=self.n_markers)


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
    """Fill the device with markers and then the host, after all that must be there. The CPU has no `device_room`.

    Buffers take at most a quarter of a room, so that small rooms work too.
    """
    row_bytes = pitch(coding, n_samples)
    if device_room is None:
        plan = _plan_for_cpu(n_markers, row_bytes, threads, host_room, work, n_states)
        return _fill_host(plan, row_bytes, host_room)

    plan = _plan_for_gpu(n_markers, n_samples, row_bytes, host_room, device_room, work, n_states)
    whole_bytes = plan.device_bytes + n_markers * row_bytes
    least_bytes = plan.device_bytes + STREAM_BUFFERS * plan.block * row_bytes  # with every marker streamed
    allowed = f"{size_text(device_room)} may be used"
    why = f"the slice needs {size_text(whole_bytes)} on the GPU, and {allowed}"
    remedy = "Use --mode auto, more GPUs, or a larger --device-memory."
    if whole_bytes <= device_room:
        mode = "hybrid" if mode == "hybrid" else "gpu"
        on_device = n_markers
        wanted_bytes = n_markers * row_bytes // SHORTLIST_SHARE - plan.shortlist_bytes
        more_bytes = max(min(wanted_bytes, device_room - whole_bytes), 0)
        plan = replace(plan, shortlist_bytes=plan.shortlist_bytes + more_bytes)
        device_bytes = whole_bytes + more_bytes
    elif mode == "gpu":
        raise InputError(f"--mode gpu does not fit: {why}. {remedy}")
    elif least_bytes <= device_room:
        mode = "hybrid"
        on_device = (device_room - least_bytes) // row_bytes
        device_bytes = least_bytes + on_device * row_bytes
    elif mode == "hybrid":
        raise InputError(
            f"--mode hybrid needs {size_text(least_bytes)} on the GPU before any genotypes, and {allowed}. {remedy}"
        )
    else:
        plan = plan_slice(n_markers, coding, n_samples, "cpu", threads, host_room, None, work, n_states)
        return replace(plan, why=f"the least it needs is {size_text(least_bytes)} on the GPU, and {allowed}")
    plan = replace(
        plan, mode=mode, why=why, on_device=on_device, in_store=n_markers - on_device, device_bytes=device_bytes
    )
    return _fill_host(plan, row_bytes, host_room)


def room_for_states(plan: Plan, n_samples: int, host_room: int, device_room: int | None) -> int:
    """How many models could share a pass, given the plan for one.

    Their running numbers never displace markers from a slice that fits. If the slice does not fit they take a quarter
    of the room, since each further model saves passes that are slow.
    """
    n_markers = plan.n_markers
    bytes_each = n_markers * STATE_BYTES
    if plan.mode == "cpu" or device_room is None:
        room = host_room
        unused = host_room - plan.host_bytes
        fits = plan.on_host == n_markers
    else:
        room = device_room
        unused = device_room - plan.device_bytes
        fits = plan.on_device == n_markers
        bytes_each += n_samples * _MODEL_BYTES
    if fits:
        spare = unused * 3 // 4
    else:
        spare = (room - n_markers * (STATE_BYTES + _INDEX_BYTES + _CPU_BYTES)) // 4 - plan.work.host_bytes
    return 1 + max(spare, 0) // max(bytes_each, 1)


def _plan_for_cpu(
    n_markers: int, row_bytes: int, threads: int, host_room: int, work: Work | None, n_states: int
) -> Plan:
    """All that the CPU needs beside the genotypes, which are still in the store."""
    workspace = work(host_room, False) if work else Workspace()
    host_bytes = n_markers * (_INDEX_BYTES + _CPU_BYTES + n_states * STATE_BYTES)
    host_bytes += workspace.host_bytes + workspace.n_bytes
    spare = host_room - host_bytes
    scratch_values = _scratch_values(n_markers, threads * _CPU_SCRATCH, spare)
    block = _block_markers(n_markers, row_bytes, spare)
    return Plan(
        "cpu",
        in_store=n_markers,
        block=block,
        scratch_values=scratch_values,
        host_bytes=host_bytes + READ_BUFFERS * block * row_bytes + scratch_values * _SCRATCH_BYTES,
        work=workspace,
        n_states=n_states,
    )


def _plan_for_gpu(
    n_markers: int, n_samples: int, row_bytes: int, host_room: int, device_room: int, work: Work | None, n_states: int
) -> Plan:
    """All that a GPU and its host need beside the genotypes, which are still in the store."""
    workspace = work(device_room, True) if work else Workspace()
    host_bytes = n_markers * (_INDEX_BYTES + _CPU_BYTES) + workspace.host_bytes
    model_bytes = n_samples * _MODEL_BYTES
    device_bytes = n_states * (n_markers * STATE_BYTES + model_bytes) - min(model_bytes, _SMALL_MODEL_BYTES)
    device_bytes += workspace.n_bytes
    device_spare = device_room - device_bytes
    scratch_values = _scratch_values(n_markers, _GPU_SCRATCH * min(n_states, _TEAM_SCRATCH), device_spare)
    block = _block_markers(n_markers, row_bytes, min(device_spare, host_room - host_bytes))
    return Plan(
        "gpu",
        in_store=n_markers,
        block=block,
        scratch_values=scratch_values,
        device_bytes=device_bytes + scratch_values * _SCRATCH_BYTES,
        host_bytes=host_bytes + READ_BUFFERS * block * row_bytes,
        work=workspace,
        n_states=n_states,
    )


def _scratch_values(n_markers: int, wanted: int, spare_bytes: int) -> int:
    """How many sums are taken at once: within an eighth of the spare bytes, but at least all those of one marker."""
    affordable = spare_bytes // 8 // _SCRATCH_BYTES
    return max(COLUMNS_PER_PASS, min(wanted, n_markers * COLUMNS_PER_PASS, affordable))


def _block_markers(n_markers: int, row_bytes: int, spare_bytes: int) -> int:
    """How many markers are moved at once. The buffers for reading stay within an eighth of the spare bytes.

    A block costs about a millisecond to handle, and a buffer takes time to pin, so blocks grow with the slice.
    """
    wanted_bytes = min(max(1 << 26, n_markers * row_bytes // 32), 1 << 28)
    buffer_bytes = min(wanted_bytes, spare_bytes // 8 // READ_BUFFERS)
    return max(1, min(n_markers, buffer_bytes // row_bytes))


def _fill_host(plan: Plan, row_bytes: int, host_room: int) -> Plan:
    """Move as many markers from the store into host memory as fit."""
    if plan.host_bytes > host_room:
        work = plan.work
        held = f" with {work.held}" if work.held else ""
        remedy = f"{work.remedy}, " if work.remedy else ""
        raise InputError(
            f"A slice of {plan.n_markers:,} markers{held} needs at least {size_text(plan.host_bytes * 4 / 3)} "
            f"of host memory, and {size_text(host_room)} may be used. "
            f"Use more nodes, {remedy}or a larger --host-memory."
        )
    unused = host_room - plan.host_bytes
    if plan.work.later_bytes <= unused:
        unused -= plan.work.later_bytes
    on_host = min(plan.in_store, unused // row_bytes)
    host_bytes = plan.host_bytes + plan.work.later_bytes + on_host * row_bytes
    return replace(plan, on_host=on_host, in_store=plan.in_store - on_host, host_bytes=host_bytes)
