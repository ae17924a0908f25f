"""Every call that would make a context goes through `gpus.touch`."""

from types import SimpleNamespace

import gpus


class Stream:
    def __init__(self, non_blocking=False):
        gpus.touch()


class MemoryPool:
    def total_bytes(self):
        return 0

    free_bytes = total_bytes

    def free_all_blocks(self):
        gpus.touch()


def _properties(number):
    gpu = gpus.visible()[number]
    major, minor = divmod(gpu["capability"], 10)
    sizes = {"multiProcessorCount": 8, "sharedMemPerMultiprocessor": 1 << 17, "sharedMemPerBlockOptin": 1 << 16}
    return {"name": gpu["name"].encode(), "uuid": gpu["uuid"].encode(), "major": major, "minor": minor, **sizes}


get_current_stream = Stream
Module = nvrtc = None
driver = SimpleNamespace(CUDADriverError=gpus.CudaError, ctxGetCurrent=lambda: int(hasattr(gpus.thread, "device")))
runtime = SimpleNamespace(
    CUDARuntimeError=gpus.CudaError,
    runtimeGetVersion=lambda: gpus.host()["cuda"],
    getDeviceCount=lambda: len(gpus.visible()),
    getDeviceProperties=_properties,
    deviceGetPCIBusId=lambda number: gpus.visible()[number]["bus"],
    getDevice=gpus.current,
    setDevice=gpus.touch,
    deviceSynchronize=gpus.touch,
    memGetInfo=lambda: (gpus.touch()["free"], 80 << 30),
)
