"""A stand-in for NVML, which sees the whole host and needs no context."""

from types import SimpleNamespace

import gpus


class NVMLError(Exception):
    pass


def nvmlInit():
    pass


nvmlShutdown = nvmlInit


def nvmlDeviceGetHandleByPciBusId(bus):
    return next(gpu for gpu in gpus.host()["gpus"] if gpu["bus"] == bus)


def nvmlDeviceGetMemoryInfo(gpu):
    if gpu["uuid"].startswith("MIG-"):
        raise NVMLError("Insufficient Permissions")
    return SimpleNamespace(free=gpu["free"])
