"""The made-up GPUs of a host, which all its processes share through the folder that STAND_IN_HOST names.

A process that makes a context on a second device is ended, and each context is left as a file for the test to see.
"""

import fcntl
import json
import os
import sys
import threading
from functools import cache
from pathlib import Path

FOLDER = Path(os.environ["STAND_IN_HOST"])
thread = threading.local()
_contexts = {}


class CudaError(RuntimeError):
    def __init__(self, status, name):
        super().__init__(name)
        self.status = status


@cache
def host():
    return json.loads((FOLDER / "host.json").read_text())


@cache
def visible():
    """The list is read once, ends at a name that the host lacks, and shows one MIG slice, as before driver R570."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed is None:
        return host()["gpus"]
    by_name = {name: gpu for number, gpu in enumerate(host()["gpus"]) for name in (str(number), gpu["uuid"])}
    found = []
    for name in listed.split(","):
        if name not in by_name:
            break
        found.append(by_name[name])
    if not found:
        raise CudaError(100, "cudaErrorNoDevice: no CUDA-capable device is detected")
    return found[:1] if found[0]["uuid"].startswith("MIG-") else found


def current():
    return getattr(thread, "device", 0)


def touch(number=None):
    """Make a device current, with a context."""
    number = current() if number is None else number
    gpu = visible()[number]
    if number not in _contexts:
        _contexts[number] = _new_context(gpu)
    thread.device = number
    return gpu


def _new_context(gpu):
    if _contexts and not host()["allows_several"]:
        print(f"A second device was touched: {gpu['uuid']}", file=sys.stderr, flush=True)
        os._exit(99)
    if not gpu["free"]:
        raise CudaError(2, "cudaErrorMemoryAllocation: out of memory")
    hold = (FOLDER / f"{gpu['uuid']}.hold").open("a")
    try:
        fcntl.flock(hold, (fcntl.LOCK_EX if gpu["is_exclusive"] else fcntl.LOCK_SH) | fcntl.LOCK_NB)
    except BlockingIOError:
        raise CudaError(46, "cudaErrorDevicesUnavailable: CUDA-capable device(s) is/are busy or unavailable") from None
    (FOLDER / f"{gpu['uuid']}.{os.getpid()}.context").touch()
    return hold
