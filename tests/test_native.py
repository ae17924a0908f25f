"""Kernels give what their Python functions give, whether they were just compiled or come from the cache."""

import os
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from enum import IntEnum
from types import ModuleType
from typing import NamedTuple

import numpy as np
import pytest
from llvmlite import binding

from plm_cluster.native import Kernel, cache
from plm_cluster.native.calling import flatten
from plm_cluster.native.fingerprint import fingerprint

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


LARGE = np.arange(300_000.0)


def from_large(place):
    return LARGE[place]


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


def test_records_with_padding_keep_their_fields(kernel_of):
    records = np.array([(1, 2.5)], np.dtype([("a", np.int8), ("b", np.float64)], align=True))
    assert kernel_of(same)(records).tolist() == [(1, 2.5)]


def test_an_int_that_int64_cannot_hold_is_refused(kernel_of):
    kernel = kernel_of(same)
    for value in 2**63, -(2**63) - 1, (0, 2**70):
        with pytest.raises(OverflowError, match="int64, which cannot hold"):
            kernel(value)
    assert kernel((2**63 - 1, -(2**63))) == (2**63 - 1, -(2**63))


def test_code_that_holds_an_address_is_not_kept(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    with pytest.raises(TypeError, match="global array"):
        Kernel(from_large)(5)
    assert not list(tmp_path.iterdir())


def test_threads_may_make_the_first_call_at_once(kernel_of):
    with ThreadPoolExecutor(8) as pool:
        assert [len(array) for array in pool.map(kernel_of(ones), range(8))] == list(range(8))


def test_each_processor_has_its_file_whatever_the_threads(monkeypatch):
    monkeypatch.setattr(cache, "_platform", cache._platform.__wrapped__)
    name = cache.file_name("f", "")
    monkeypatch.setenv("NUMBA_NUM_THREADS", "7")
    assert cache.file_name("f", "") == name
    monkeypatch.setattr(binding, "get_host_cpu_features", lambda: {"avx2": False})
    assert cache.file_name("f", "") != name


OTHER_MODULE = """
from enum import IntEnum
from typing import NamedTuple
import numpy as np
from plm_cluster.native import Kernel
LIMIT = 1
TABLE = np.array([2])
STEP = 3
UNUSED = 4
class Kind(IntEnum): FIRST = 5
class Pair(NamedTuple): a: int; b: int
def called(x=6): return x + STEP + 7
called = Kernel(called, fastmath={"contract"})
"""


def fingerprint_with(source):
    """Of a kernel that uses a module with that source, and takes its Pair."""
    other = ModuleType("other")
    exec(source, vars(other))
    names = {"__name__": "own", "other": other, "LIMIT": other.LIMIT}
    exec("def f(pair): return [LIMIT + other.TABLE[0] + other.called() + other.Kind.FIRST for _ in pair]", names)
    return fingerprint(Kernel(names["f"]), flatten((other.Pair(1, 2),), []))


def test_a_kernel_is_known_by_all_that_it_takes_from_other_modules():
    changes = [*((digit, "9") for digit in "123567"), ("a: int; b", "b: int; a"), ("contract", "reassoc")]
    original = fingerprint_with(OTHER_MODULE)
    for old, new in changes:
        assert fingerprint_with(OTHER_MODULE.replace(old, new)) != original, old
    assert fingerprint_with("# A comment" + OTHER_MODULE.replace("UNUSED = 4", "")) == original
    with pytest.raises(TypeError, match="could not see"):
        fingerprint_with(OTHER_MODULE.replace("STEP = 3", "STEP = object()"))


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
    with pytest.raises(MemoryError, match="Allocation failed"):
        kernel(2**58)


def start_script(folder, cache_folder, body="return np.ones(3).sum()", before_call="", after_call=""):
    """A process that prints what a kernel gives, and whether it imported numba."""
    script = folder / "script.py"
    text = (
        f"import sys, numpy as np\nfrom plm_cluster.native import Kernel\n@Kernel\ndef f(): {body}\n"
        f"{before_call}\nprint(f(), 'numba' in sys.modules)\n{after_call}"
    )
    if not script.exists() or script.read_text() != text:
        script.write_text(text)
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache_folder), "PYTHONPATH": str(ROOT)}
    return subprocess.Popen([sys.executable, script], env=environment, stdout=subprocess.PIPE, text=True)


def printed(process):
    return process.communicate()[0].strip()


@pytest.mark.slow
def test_processes_may_compile_at_once_and_later_ones_need_no_numba(tmp_path):
    kept = tmp_path / "cache"
    for process in [start_script(tmp_path, kept) for _ in range(3)]:
        assert printed(process).startswith("3.0")
    (file,) = kept.iterdir()
    assert printed(start_script(tmp_path, kept)) == "3.0 False"

    file.write_bytes(file.read_bytes()[:-100])
    assert printed(start_script(tmp_path, kept)) == "3.0 True"
    assert printed(start_script(tmp_path, kept)) == "3.0 False"
    assert printed(start_script(tmp_path, kept, "return 4")) == "4 True"


@pytest.mark.slow
def test_a_source_that_changes_during_a_run_does_not_get_the_old_code(tmp_path):
    change = "from pathlib import Path; p = Path(__file__); p.write_text(p.read_text().replace('n 4', 'n 5'))"
    assert printed(start_script(tmp_path, tmp_path, "return 4", change)) == "4 True"
    assert printed(start_script(tmp_path, tmp_path, "return 5", change.replace("n 4", "n 5"))) == "5 True"


@pytest.mark.slow
def test_a_caller_can_use_all_of_numba_after_a_cached_kernel(tmp_path):
    use = "import numba; print(numba.njit(lambda: np.ones(2))(), f(), bool(numba._helperlib.c_helpers))"
    outputs = [printed(start_script(tmp_path, tmp_path, after_call=use)) for _ in range(2)]
    assert outputs == ["3.0 True\n[1. 1.] 3.0 True", "3.0 False\n[1. 1.] 3.0 True"]


@pytest.mark.slow
def test_a_cache_that_cannot_be_written_costs_only_time(tmp_path):
    (tmp_path / "file").touch()
    assert printed(start_script(tmp_path, tmp_path / "file" / "cache")) == "3.0 True"


@pytest.mark.slow
def test_a_cached_kernel_can_use_blas(tmp_path):
    body = "return (np.ones((2, 3)) @ np.ones((3, 2))).sum()"
    assert [printed(start_script(tmp_path, tmp_path, body)) for _ in range(2)] == ["12.0 True", "12.0 False"]
