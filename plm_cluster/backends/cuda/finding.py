"""Which GPUs this process can use. No context is made on any, since that would take its memory or shut others out."""

from contextlib import suppress

from cupy.cuda import driver, runtime

from ..base import Gpu
from .builds import OLDEST_CAPABILITY

_OLDEST_FOR_CUDA_13 = 75


def visible_gpus() -> list[Gpu]:
    """The best first: the one that this thread already uses, and then those with the most free memory."""
    gpus = [_described(number) for number in range(runtime.getDeviceCount())]
    if len(gpus) < 2:
        return gpus
    in_use = device_in_use()
    free_gigabytes = _free_gigabytes(len(gpus))
    return sorted(gpus, key=lambda gpu: (gpu.number != in_use, -free_gigabytes[gpu.number]))


def device_in_use() -> int | None:
    """CUDA's runtime calls device 0 current in a thread that has never chosen one, but there is then no context."""
    n_devices = runtime.getDeviceCount()  # this starts the driver
    return runtime.getDevice() if n_devices and driver.ctxGetCurrent() else None


def _described(number: int) -> Gpu:
    properties = runtime.getDeviceProperties(number)
    name = properties["name"].decode()
    identity = f"{runtime.deviceGetPCIBusId(number)}/{properties['uuid'].hex()}"  # MIG's slices share their bus
    capability = 10 * properties["major"] + properties["minor"]
    why_unusable = ""
    if capability < OLDEST_CAPABILITY:
        why_unusable = f"is too old, with a compute capability under {OLDEST_CAPABILITY / 10}"
    elif capability < _OLDEST_FOR_CUDA_13 and runtime.runtimeGetVersion() >= 13_000:
        why_unusable = "is too old for CUDA 13 (install the extra cuda12)"
    return Gpu(number, name, identity, why_unusable)


def _free_gigabytes(n_devices: int) -> list[int]:
    """Whole gigabytes, so that idle GPUs keep their order. NVML needs no context, and may refuse, as for MIG."""
    free = [0] * n_devices
    try:
        import pynvml
    except ImportError:  # CuPy may have been installed without our extra
        return free
    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        for number in range(n_devices):
            with suppress(pynvml.NVMLError):
                handle = pynvml.nvmlDeviceGetHandleByPciBusId(runtime.deviceGetPCIBusId(number))
                free[number] = round(pynvml.nvmlDeviceGetMemoryInfo(handle).free / 2**30)
        pynvml.nvmlShutdown()
    return free
