"""Kernels give what their Python functions give, whether they were just compiled or come from the cache."""

import os
import subprocess
import sys
import tracemalloc
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import pytest

from plm_cluster.native import Kernel
from plm_cluster.native.calling import flatten

from .helpers import ROOT


class Colour(IntEnum):
    RED = 3


class Pair(NamedTuple):
    values: np.ndarray
    weight: float


def same(value):
    return value


def weighted(pair, nothing, colour, offsets):
    return pair.weight * pair.values.sum() + colour.value + offsets[1], nothing is None


def ones(length):
    return np.ones(length)


@pytest.fixture(params=["compiled", "cached"])
def kernel_of(request, tmp_path, monkeypatch):
    """Gives a function's kernel. With "cached", another kernel compiles the function and this one only loads it."""
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))

    def kernel_of(function):
        kernel = Kernel(function)
        if request.param == "compiled":
            return kernel
        monkeypatch.setattr(kernel, "_compile", None)

        def call(*arguments):
            Kernel(function)._prepare(flatten(arguments, []), arguments)
            return kernel(*arguments)

        return call

    return kernel_of


def test_every_kind_of_value_comes_back_as_it_went(kernel_of):
    kernel = kernel_of(same)
    matrix = np.arange(12.0).reshape(3, 4)
    records = np.array([(1, 2.5)], [("a", np.int8), ("b", np.float64)])
    numbers = True, -(2**62), 0.1, np.float32(1.5), np.uint64(2**64 - 1), np.int8(-3), np.False_
    for value in None, *numbers, numbers, (True, False), matrix, matrix.T, matrix[::-1, 1::2], matrix[:0], records:
        np.testing.assert_equal(kernel(value), value)
    pair = kernel(Pair(np.arange(3), 2.0))
    assert (pair.values.tolist(), pair.weight) == ([0, 1, 2], 2.0)


def test_tuples_enums_and_none_are_passed(kernel_of):
    arguments = Pair(np.arange(5, dtype=np.uint8), 0.5), None, Colour.RED, (1, 2)
    assert kernel_of(weighted)(*arguments) == weighted(*arguments) == (10, True)


def test_an_array_that_a_kernel_made_lives_as_long_as_its_views(kernel_of):
    kernel = kernel_of(ones)
    kernel(1)
    tracemalloc.start()
    try:
        view = kernel(10**6)[::2]
        assert tracemalloc.get_traced_memory()[0] > 8e6 and view.sum() == 500_000
        del view
        assert tracemalloc.get_traced_memory()[0] < 1e6
    finally:
        tracemalloc.stop()


def test_errors_are_raised(kernel_of):
    kernel = kernel_of(ones)
    with pytest.raises(ValueError, match="negative dimensions"):
        kernel(-1)
    with pytest.raises(MemoryError):
        kernel(2**58)


def start_script(folder, cache, body="return np.ones(3).sum()"):
    """A process that prints what a kernel gives, and whether it imported numba."""
    script = folder / "script.py"
    text = (
        f"import sys, numpy as np\nfrom plm_cluster.native import Kernel\n@Kernel\ndef f(): {body}\n"
        "print(f(), 'numba' in sys.modules)"
    )
    if not script.exists() or script.read_text() != text:
        script.write_text(text)
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache), "PYTHONPATH": str(ROOT)}
    return subprocess.Popen([sys.executable, script], env=environment, stdout=subprocess.PIPE, text=True)


def printed(process):
    return process.communicate()[0].strip()


def test_processes_may_compile_at_once_and_later_ones_need_no_numba(tmp_path):
    cache = tmp_path / "cache"
    for process in [start_script(tmp_path, cache) for _ in range(3)]:
        assert printed(process).startswith("3.0")
    (file,) = cache.iterdir()
    assert printed(start_script(tmp_path, cache)) == "3.0 False"

    file.write_bytes(file.read_bytes()[:-100])
    assert printed(start_script(tmp_path, cache)) == "3.0 True"
    assert printed(start_script(tmp_path, cache)) == "3.0 False"
    assert printed(start_script(tmp_path, cache, "return 4")) == "4 True"


def test_a_cache_that_cannot_be_written_costs_only_time(tmp_path):
    (tmp_path / "file").touch()
    assert printed(start_script(tmp_path, tmp_path / "file" / "cache")) == "3.0 True"


def test_a_cached_kernel_can_use_blas(tmp_path):
    body = "return (np.ones((2, 3)) @ np.ones((3, 2))).sum()"
    assert [printed(start_script(tmp_path, tmp_path, body)) for _ in range(2)] == ["12.0 True", "12.0 False"]
