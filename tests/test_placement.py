"""Every mode, cap and search gives the steps of plain selection with everything in memory."""

import gc
import json
import time
import tracemalloc
import weakref
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import plm_cluster
from plm_cluster.backends.base import DeviceFull
from plm_cluster.engine.plan import SHORTLIST_SHARE, plan_slice
from plm_cluster.engine.reader import Reader, spans
from plm_cluster.engine.slice import HeldRows, Slice
from plm_cluster.genotypes import CALLS, DOSAGES
from plm_cluster.stats.spectrum import Spectrum

from .helpers import plm
from .naive_models import kinship, population
from .test_few_passes import assert_same


@pytest.fixture(scope="module", params=[False, True], ids=["calls", "dosages"])
def case(request, tmp_path_factory):
    """Options for a run, its result by plain selection on the CPU, and the bytes of its genotypes."""
    out = tmp_path_factory.mktemp("placement")
    n_markers = 3000 if request.param else 12_000
    plm_cluster.simulate(markers=n_markers, samples=701, missing=0.02, dosages=request.param, quiet=True, out=out)
    options = {"genotypes": out / "genotypes.h5", "pheno": out / "pheno.tsv", "factors": "family", "steps": 12}
    options |= {"enter": 1, "quiet": True, "remove": ["L007"], "exclude": ["m2000", "m2900"], "min_maf": 0.02}
    plain = plm_cluster.forward(**options, mode="cpu")
    assert plain.run["passes"] == 12
    return options, plain, n_markers * (1408 if request.param else 192)


@pytest.mark.parametrize("search", ["plain", "few-pass"])
@pytest.mark.parametrize("cpu_share", [None, 0, 0.4, 1])
@pytest.mark.sanitized
def test_caps_change_nothing(mode, case, monkeypatch, search, cpu_share):
    options, plain, size = case
    monkeypatch.setenv("PLM_SEARCH", search)
    if cpu_share is not None:
        if mode == "cpu":
            pytest.skip("only a GPU shares its work")
        monkeypatch.setenv("PLM_CPU_SHARE", str(cpu_share))
    caps = {"host_memory": f"{size // 2048}K", "device_memory": f"{size // 2048}K"}
    result = plm_cluster.forward(**options, **caps, mode="cpu" if mode == "cpu" else "auto")
    assert_same(result, plain)
    (rank,) = result.run["ranks"]
    assert rank["markers_on_host"] and rank["markers_in_store"]
    assert (rank["mode"], rank["markers_on_device"] > 0) == (("cpu", False) if mode == "cpu" else ("hybrid", True))
    if search == "plain":
        assert result.run["passes"] == 12
    else:
        assert result.run["passes"] < 7
    if cpu_share is not None:
        assert rank["cpu_share"] == pytest.approx(cpu_share, abs=0.01)


@given(
    m=st.integers(0, 10**8),
    n=st.integers(4, 10**5),
    coding=st.sampled_from([CALLS, DOSAGES]),
    host=st.integers(10, 40),
    device=st.none() | st.integers(10, 38),
)
def test_a_plan_places_every_marker_within_the_caps(m, n, coding, host, device):
    try:
        plan = plan_slice(m, coding, n, "auto", 4, 2**host, device and 2**device)
    except plm_cluster.InputError as error:
        assert "--host-memory" in str(error) and 2**host < 100 * m + 10 * coding.row_bytes(n) + 4096
        return
    assert plan.on_device + plan.on_host + plan.in_store == m and min(plan.on_device, plan.on_host, plan.in_store) >= 0
    assert plan.host_bytes <= 2**host and plan.device_bytes <= (2**device if device else 0)
    assert (plan.mode == "gpu") == (plan.on_device == m and plan.mode != "cpu")


def test_a_long_shortlist_has_only_the_room_that_the_genotypes_leave():
    def plan(device_room):
        return plan_slice(50_000_000, CALLS, 5000, "gpu", 4, 2**35, device_room)

    roomy = plan(2**37)
    assert roomy.shortlist_bytes == 50_000_000 * 1280 // SHORTLIST_SHARE
    tight = plan(roomy.device_bytes - 10**8)
    assert tight.device_bytes == roomy.device_bytes - 10**8
    assert tight.shortlist_bytes == roomy.shortlist_bytes - 10**8


@pytest.mark.parametrize("n_valid", [1, 2])
@pytest.mark.parametrize("n_markers", [2, 7, 40])
def test_reading_ahead_leaves_the_last_blocks_as_they_were(backend, n_valid, n_markers):
    """They may still be on their way to a GPU."""
    rows = CALLS.pack(np.random.default_rng(0).integers(3, size=(n_markers, 256)))
    indices = np.arange(n_markers)
    reader = Reader(backend, HeldRows(CALLS, 256, indices, rows), indices, block=3)
    given = []
    for block in reader.blocks(spans(0, n_markers, 3), n_valid):
        given.append(block)
        time.sleep(0.002)  # for the reads ahead to end
        for (start, stop), found in given[-n_valid:]:
            np.testing.assert_array_equal(found, rows[start:stop])
    assert [span for span, _ in given] == list(spans(0, n_markers, 3))


@pytest.mark.parametrize("search", ["plain", "few-pass"])
def test_a_run_frees_its_memory_without_the_garbage_collector(mode, case, monkeypatch, search):
    """Otherwise the next call in the same program would find the GPU full."""
    options, _, _ = case
    made = []
    make = Slice.__init__

    def watched(markers, backend, *arguments):
        made.extend([weakref.ref(markers), weakref.ref(backend)])
        make(markers, backend, *arguments)

    monkeypatch.setattr(Slice, "__init__", watched)
    monkeypatch.setenv("PLM_SEARCH", search)
    gc.disable()
    try:
        plm_cluster.forward(**options, mode=mode)
        assert made and not any(reference() is not None for reference in made)
    finally:
        gc.enable()


@pytest.fixture
def pools(mode, monkeypatch):
    """The GPU's pools of memory that are made from now on."""
    if mode == "cpu":
        pytest.skip("this needs a GPU")
    from cupy import cuda

    made = []
    new_pool = cuda.MemoryPool
    monkeypatch.setattr(cuda, "MemoryPool", lambda: made.append(new_pool()) or made[-1])
    return made


@pytest.mark.parametrize(
    ("command", "options"),
    [
        (plm_cluster.forward, {"trait": "y"}),
        (plm_cluster.forward, {"trait": "status", "kinship": "matrix"}),
        (plm_cluster.scan, {"trait": "y,status", "permutations": 20}),
        (plm_cluster.resample, {"trait": "y", "replicates": 2}),
        (plm_cluster.epistasis, {"trait": "y,status"}),
        (plm_cluster.predict, {"trait": "y"}),
        (plm_cluster.kinship, {}),
        (plm_cluster.qc, {}),
    ],
)
def test_a_call_gives_all_of_its_gpu_memory_back(mode, command, options, pools):
    x, pheno, _ = population(0)
    given = {"pheno": pheno.assign(status=1.0 * (pheno["y"] > pheno["y"].median()))} if options else {}
    given |= options | ({"kinship": kinship(x)} if "kinship" in options else {})
    command(x, **given, mode=mode, quiet=True)  # compiling leaves garbage of its own
    pools.clear()
    result = command(x, **given, mode=mode, quiet=True)
    assert result.run["ranks"][0]["device_bytes"]
    assert pools and not any(pool.total_bytes() for pool in pools)


def test_the_next_call_gets_the_gpu_memory_of_one_that_failed(mode, pools, monkeypatch):
    """The traceback holds the markers until after the GPU is closed."""

    def fail(*_):
        raise plm_cluster.InputError("The disk is gone.")

    x, pheno, _ = population(0)
    given = {"pheno": pheno, "trait": "y", "mode": mode, "quiet": True}
    with monkeypatch.context() as patch, suppress(plm_cluster.InputError):
        patch.setattr(Slice, "load", fail)
        plm_cluster.forward(x, **given)
    gc.collect()
    (pool,) = pools
    assert pool.total_bytes()
    plm_cluster.forward(x, **given)
    assert not pool.total_bytes()


def n_large_objects():
    return sum(type(kept) in (Slice, Spectrum) for kept in gc.get_objects())


@pytest.mark.parametrize(
    ("command", "options"),
    [
        (plm_cluster.forward, {"trait": "y", "nest": "family"}),
        (plm_cluster.forward, {"trait": "status", "kinship": "matrix"}),
        (plm_cluster.resample, {"trait": "y", "replicates": 2, "enter": 0.01}),
    ],
)
def test_a_finished_model_is_freed_without_the_garbage_collector(mode, command, options):
    """Otherwise each trait, or each call, would add its own to the memory that is planned for one."""
    x, pheno, _ = population(0)
    given = {"pheno": pheno.assign(status=1.0 * (pheno["y"] > pheno["y"].median())), "mode": mode, "quiet": True}
    given |= options | ({"kinship": kinship(x)} if "kinship" in options else {})
    command(x, steps=1, **given)  # compiling leaves garbage of its own
    gc.disable()
    try:
        n_before = n_large_objects()
        command(x, steps=1, **given)
        assert n_large_objects() == n_before
    finally:
        gc.enable()


def test_a_gpu_that_is_too_small_says_what_is_needed():
    arguments = (1_000_000, CALLS, 5000)
    with pytest.raises(plm_cluster.InputError, match=r"needs 1\.\d+ GB on the GPU, and 1.07 GB may be used"):
        plan_slice(*arguments, "gpu", 4, 2**35, 2**30)
    assert plan_slice(*arguments, "auto", 4, 2**35, 2**30).mode == "hybrid"
    assert plan_slice(*arguments, "auto", 4, 2**35, 2**20).mode == "cpu"


def test_a_device_that_fills_up_gets_a_smaller_plan(mode, case, monkeypatch):
    if mode == "cpu":
        pytest.skip("this needs a GPU")
    from plm_cluster.backends.cuda.device import Device

    options, plain, size = case
    empty = Device.empty

    def scarce(self, shape, dtype):
        """CuPy's own failure, by a limit. Asking the driver for too much could starve tests that run beside this."""
        if not (dtype is np.uint8 and np.prod(shape) > size * 0.9):
            return empty(self, shape, dtype)
        self._pool.set_limit(size=1)
        try:
            return empty(self, (1 << 42,), dtype)
        finally:
            self._pool.set_limit(size=0)

    monkeypatch.setattr(Device, "empty", scarce)
    monkeypatch.setenv("PLM_SEARCH", "plain")
    result = plm_cluster.forward(**options)
    assert_same(result, plain)
    assert result.run["ranks"][0]["mode"] == "hybrid" and "new plan" in result.run["warnings"][0]
    with pytest.raises(DeviceFull):
        scarce(Device(0), (size,), np.uint8)


@pytest.mark.parametrize("n_markers", [40_000, 400_000])
@pytest.mark.slow
def test_memory_stays_within_the_caps(mode, tmp_path, n_markers):
    """NumPy's memory is traced, which leaves out the libraries themselves."""
    plm_cluster.simulate(markers=n_markers, samples=1000, qtl=3, quiet=True, out=tmp_path)
    options = {
        "pheno": tmp_path / "pheno.tsv",
        "factors": "family",
        "steps": 8,
        "enter": 1,
        "quiet": True,
        "threads": 2,
    }
    options |= {"mode": "cpu" if mode == "cpu" else "hybrid"}
    cap = n_markers * 100
    tracemalloc.start()
    try:
        plm_cluster.forward(np.eye(4), pheno=np.arange(4), mode="cpu", quiet=True)  # loads the compiler
        tracemalloc.clear_traces()
        result = plm_cluster.forward(tmp_path / "genotypes.h5", host_memory=cap, device_memory=cap, **options)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    (rank,) = result.run["ranks"]
    assert rank["markers_in_store"] > n_markers / 3
    assert peak < cap + 12e6 and (rank["device_bytes"] or 0) < cap + 12e6


@pytest.mark.slow
def test_a_dry_run_shows_the_plan_and_writes_nothing(sim, tmp_path):
    arguments = [
        "--pheno",
        sim / "pheno.tsv",
        "--plain",
        "--mode",
        "cpu",
        "--host-memory",
        "120K",
        "-o",
        tmp_path / "run",
    ]
    dry = plm("forward", sim / "genotypes.h5", *arguments, "--dry-run")
    assert dry.returncode == 0 and list(tmp_path.iterdir()) == []
    (line,) = (line for line in dry.stdout.splitlines() if line.startswith("Rank 0"))
    assert "read from the store on each pass; up to about 900 MB of host memory" in line
    assert line in plm("forward", sim / "genotypes.h5", *arguments).stdout
    in_store = json.loads((tmp_path / "run/run.json").read_text())["ranks"][0]["markers_in_store"]
    assert f"{in_store:,} markers read" in line
    assert "finished run" in plm("forward", sim / "genotypes.h5", *arguments, "--dry-run").stderr
    planned = plm_cluster.forward(np.eye(9), pheno=np.arange(9), dry_run=True, quiet=True, out=tmp_path / "none")
    assert planned.steps.empty and planned.run["ranks"][0]["markers"] == 9 and not (tmp_path / "none").exists()
