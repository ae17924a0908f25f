"""Start CUDA's driver in a thread, while the main thread imports the libraries.

The thread calls the driver through ctypes, so it imports nothing and does not hold Python's lock. It makes no device
current and makes no MPI call. CuPy later finds the device's primary context ready, or waits for it.
"""

import threading
from ctypes import CDLL, c_int, c_void_p, pointer
from importlib.util import find_spec

_DRIVER = "libcuda.so.1"
_SUCCESS = 0


def start_gpu(is_only_rank: bool) -> None:
    """Any failure is left for CuPy to meet and to report."""
    if find_spec("cupy") is not None:
        threading.Thread(target=_start_driver, args=(is_only_rank,), name="CUDA's start").start()


def _start_driver(is_only_rank: bool) -> None:
    """A context takes memory on its GPU, so it is made only where `hardware.assign` is sure to choose the first."""
    try:
        driver = CDLL(_DRIVER)
    except OSError:
        return
    n_devices = c_int()
    if driver.cuInit(0) != _SUCCESS or driver.cuDeviceGetCount(pointer(n_devices)) != _SUCCESS:
        return
    takes_first_device = is_only_rank or n_devices.value == 1
    device = c_int()
    if takes_first_device and driver.cuDeviceGet(pointer(device), 0) == _SUCCESS:
        driver.cuDevicePrimaryCtxRetain(pointer(c_void_p()), device)
