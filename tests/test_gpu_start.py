"""The early start of CUDA's driver, with a stand-in for it."""

import threading

import numpy as np
import pytest

import plm_cluster
from plm_cluster import gpu_start


class Driver:
    """It notes the devices whose contexts are made, and the threads that start it."""

    def __init__(self):
        self.n_devices = 1
        self.status = 0
        self.threads = []
        self.contexts = []

    def cuInit(self, _flags):
        self.threads.append(threading.current_thread())
        return self.status

    def cuDeviceGetCount(self, count):
        count.contents.value = self.n_devices
        return 0

    def cuDeviceGet(self, device, number):
        device.contents.value = 100 + number
        return 0 if number < self.n_devices else 101

    def cuDevicePrimaryCtxRetain(self, _context, device):
        self.contexts.append(device.value - 100)
        return 0


@pytest.fixture
def driver(monkeypatch):
    driver = Driver()
    monkeypatch.setattr(gpu_start, "find_spec", lambda _name: object())
    monkeypatch.setattr(gpu_start, "CDLL", lambda _name: driver)
    return driver


def wait():
    for thread in threading.enumerate():
        if thread.name == "CUDA's start":
            thread.join()


@pytest.mark.parametrize(
    ("is_only_rank", "n_devices", "status", "contexts"),
    [(True, 4, 0, []), (True, 1, 0, [0]), (False, 1, 0, [0]), (False, 2, 0, []), (True, 0, 0, []), (True, 1, 100, [])],
)
def test_a_context_is_made_only_on_the_device_that_the_rank_will_take(
    driver, is_only_rank, n_devices, status, contexts
):
    driver.n_devices = n_devices
    driver.status = status
    gpu_start.start_gpu(is_only_rank)
    wait()
    assert driver.contexts == contexts
    assert len(driver.threads) == 1 and driver.threads[0] is not threading.current_thread()


@pytest.mark.parametrize(("given", "n_starts"), [("auto", 1), ("cpu", 0)])
def test_a_run_starts_the_driver_unless_it_is_to_use_the_cpu(driver, given, n_starts):
    plm_cluster.forward(np.eye(9), pheno=np.arange(9), mode=given, quiet=True)
    wait()
    assert len(driver.threads) == n_starts
