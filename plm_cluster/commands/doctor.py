"""`doctor`: show what a run started in the same way would use."""

import platform
import shutil
import time
from pathlib import Path

from ..comm import Comm, library_name
from ..engine.machine import Machine
from ..errors import InputError, PlmError
from ..launcher import Launch
from ..log import Log, size_text
from ..options import DoctorOptions
from ..version import __version__


def run(options: DoctorOptions, comm: Comm, started: float) -> None:
    if options.out and not options.check:
        raise InputError("--out is the folder for --check. Add --check, or leave --out out.")
    log = Log(comm.is_root)
    launch = Launch.detect()
    try:
        library = library_name()
    except InputError as error:
        library = f"none, so only one rank can run. {error}"
    log.say(f"plm-cluster {__version__} on Python {platform.python_version()}")
    log.say(f"MPI library: {library}")
    log.say(f"Launcher: {launch.launcher if launch else 'none'}; mpiexec is {shutil.which('mpiexec') or 'not on PATH'}")
    log.say(f"Ranks: {comm.size}\n")
    with Machine(comm, "auto") as machine:
        machine.report(log)
        row = _row(comm.rank, machine)
    log.table(("rank", "host", "threads", "host memory", "GPU memory", "GPU"), comm.allgather(row))
    if options.check:
        if log.warnings:
            raise PlmError("Some ranks lack the GPU that they should have. Mend that, or ask for no GPUs.")
        from .site_check import check_site

        check_site(options.out or Path(), comm, machine.threads, log)
        log.say(f"\nAll is well. The check took {time.perf_counter() - started:.1f} s.")


def _row(rank: int, machine: Machine) -> tuple[object, ...]:
    share = machine.share
    gpu = f"none: {machine.why_cpu}"
    if machine.device_room is not None:
        shared = f", shared by {share.device_sharers} ranks" if share.device_sharers > 1 else ""
        gpu = f"{share.device}: {machine.backend.device}{shared}"
    device_memory = size_text(machine.device_room) if machine.device_room else "-"
    return rank, share.host, share.threads, size_text(machine.host_room), device_memory, gpu
