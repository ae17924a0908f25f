"""Room for a kinship's markers that stay in memory, beside the markers that are tested."""

from collections.abc import Callable
from contextlib import closing

import numpy as np

from ..engine.kinship_products import KinshipPlan, ResidentMarkers
from ..errors import count
from ..run.job import Job
from ..store import Store


def reserved_markers(job: Job, store: Store, indices: np.ndarray, more_rows: int) -> Callable[[], ResidentMarkers]:
    """Collective. Set memory aside for this rank's share of some markers, and give a function that reads them.

    The host also gets room for `more_rows` vectors of samples. A merge reads no markers, and so needs none.
    """
    machine = job.machine
    mine = job.comm.share_of(indices)
    plan = KinshipPlan(uses_device=False, on_device=0)
    if not job.is_merge:
        plan = KinshipPlan.set_aside(machine, getattr(job.options, "mode", "auto"), store, len(mine), more_rows)

    def read() -> ResidentMarkers:
        """Collective."""
        backend = machine.backend
        if backend.device and not plan.uses_device:
            backend = job.resources.enter_context(closing(machine.open_cpu()))
        on_device = plan.on_device if backend.device else 0
        n_on_devices = sum(job.comm.allgather(on_device))
        job.log.say(
            f"The kinship has {count(len(indices), 'marker')}: {n_on_devices:,} on the GPU and "
            f"{len(indices) - n_on_devices:,} in host memory."
        )
        return ResidentMarkers(backend, store, mine, on_device, job.comm, job.log)

    return read
