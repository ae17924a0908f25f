"""Start CUDA's driver in a thread, while the main thread imports the libraries.

The thread calls the driver through ctypes, so it imports nothing and does not hold Python's lock. It makes no device
current and makes no MPI call. CuPy later finds the device's primary context ready, or waits for it.
"""

import os
import threading
from ctypes import CDLL, c_int, c_void_p, pointer
from importlib.util import find_spec

VISIBLE_DEVICES = "CUDA_VISIBLE_DEVICES"
_DRIVER = "libcuda.so.1"
_SUCCESS = 0


def start_gpu(is_only_rank: bool) -> None:
    """Any failure is left for CuPy to meet and to report."""
    has_slice_to_choose = not is_only_rank and len(mig_slices()) > 1
    if find_spec("cupy") is not None and not has_slice_to_choose:
        threading.Thread(target=_start_driver, name="CUDA's start").start()


def mig_slices() -> list[str]:
    """The slices of GPUs that this process is given. It can choose among them only until CUDA's driver starts."""
    listed = os.environ.get(VISIBLE_DEVICES, "").split(",")
    return listed if all(name.startswith("MIG-") for name in listed) else []


def _start_driver() -> None:
    """A context takes memory on its GPU, so it is made only where there is no other GPU to choose."""
    try:
        driver = CDLL(_DRIVER)
    except OSError:
        return
    n_devices = c_int()
    if driver.cuInit(0) != _SUCCESS or driver.cuDeviceGetCount(pointer(n_devices)) != _SUCCESS:
        return
    device = c_int()
    if n_devices.value == 1 and driver.cuDeviceGet(pointer(device), 0) == _SUCCESS:
        driver.cuDevicePrimaryCtxRetain(pointer(c_void_p()), device)
