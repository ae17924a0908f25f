"""Hosts with eight GPUs, exclusive mode, MIG and mixed generations, through the stand-in for CUDA in stand_in/."""

import fcntl
import json
import os
from pathlib import Path

import pytest

from plm_cluster.backends.cuda.cache import cache_folder, compiling
from plm_cluster.engine.seating import Placing, report_placings, was_given_gpu
from plm_cluster.log import Log

from .helpers import assert_refused, plm, python

STAND_IN = Path(__file__).parent / "stand_in"


class Host:
    """Eight idle H100s, until a test changes them."""

    def __init__(self, folder):
        self.folder = folder
        idle = {"name": "H100", "capability": 90, "free": 80 << 30, "is_exclusive": False}
        self.gpus = [idle | {"uuid": f"GPU-{number}", "bus": f"0000:0{number}:00.0"} for number in range(8)]
        self.facts = {"cuda": 12_090, "allows_several": False}
        self.env = {"STAND_IN_HOST": str(folder), "CUPY_CACHE_DIR": str(folder / "cache")}
        self.env["PYTHONPATH"] = os.pathsep.join([str(STAND_IN), os.environ.get("PYTHONPATH", "")])

    def change(self, numbers, **facts):
        for number in numbers:
            self.gpus[number] |= facts

    def run(self, *words, ranks=1, program=plm, **env):
        (self.folder / "host.json").write_text(json.dumps(self.facts | {"gpus": self.gpus}))
        return program(*words, ranks=ranks, env=self.env | env)

    def doctor(self, ranks=1, **env):
        """What it prints, and the GPUs that got a context, once for each process."""
        done = self.run("doctor", ranks=ranks, **env)
        assert done.returncode == 0, done.stderr
        return done.stdout + done.stderr, self.touched()

    def touched(self):
        return sorted(path.name.partition(".")[0] for path in self.folder.glob("*.context"))


@pytest.fixture
def host(tmp_path, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return Host(tmp_path)


def test_a_rank_takes_the_usable_gpu_with_most_free_memory_and_touches_no_other(host):
    host.change([0], name="K80", capability=37)
    host.change([1, 2, 4, 6, 7], free=30 << 30)
    host.change([3], is_exclusive=True)
    with (host.folder / "GPU-3.hold").open("a") as other_job:
        fcntl.flock(other_job, fcntl.LOCK_EX)
        printed, touched = host.doctor()
    assert touched == ["GPU-5"]
    assert "GPU 0 (K80) is too old" in printed
    assert "GPU 3 (H100) is closed, or another process has it in exclusive mode" in printed
    assert "Warning" not in printed


@pytest.mark.parametrize(("cuda", "touched"), [(12_090, ["GPU-0"]), (13_000, ["GPU-1"])])
def test_cuda_13_passes_over_a_volta(host, cuda, touched):
    host.change([0], name="V100", capability=70)
    host.facts["cuda"] = cuda
    assert host.doctor()[1] == touched


@pytest.mark.slow
def test_ranks_spread_over_exclusive_gpus(host):
    host.change(range(8), is_exclusive=True)
    host.change([1], free=0)
    host.change([2], capability=52)
    with (host.folder / "GPU-0.hold").open("a") as other_job:
        fcntl.flock(other_job, fcntl.LOCK_EX)
        printed, touched = host.doctor(ranks=4)
    assert touched == ["GPU-3", "GPU-4", "GPU-5", "GPU-6"]
    assert "shared by" not in printed and "Warning" not in printed


@pytest.mark.slow
def test_a_rank_that_is_left_without_a_gpu_is_named(host):
    host.change(range(8), is_exclusive=True)
    printed, touched = host.doctor(ranks=3, CUDA_VISIBLE_DEVICES="6,7")
    assert touched == ["GPU-6", "GPU-7"]
    assert printed.count("Warning: The CPU does the work of rank ") == 1
    assert "other ranks have a GPU" in printed and "exclusive mode" in printed


@pytest.mark.slow
def test_each_rank_has_its_own_mig_slice(host):
    for number in range(4):
        host.change([number], uuid=f"MIG-{number}", bus="0000:00:00.0")
    printed, touched = host.doctor(ranks=3, CUDA_VISIBLE_DEVICES="MIG-1,MIG-2,MIG-3")
    assert touched == ["MIG-1", "MIG-2", "MIG-3"]
    assert "shared by" not in printed


@pytest.mark.slow
def test_a_job_that_was_given_another_nodes_gpu_says_so(host, sim):
    words = ["forward", sim / "genotypes.h5", "--pheno", sim / "pheno.tsv", "--steps", 1, "-o", host.folder / "run"]
    assert_refused(host.run(*words, "--mode", "gpu", CUDA_VISIBLE_DEVICES="GPU-9"), "needs a GPU", "cudaErrorNoDevice")
    assert host.run(*words, CUDA_VISIBLE_DEVICES="GPU-9").returncode == 0
    warnings = json.loads((host.folder / "run/run.json").read_text())["warnings"]
    assert sum("though the job was given a GPU: CUDA says: cudaErrorNoDevice" in text for text in warnings) == 1


@pytest.mark.slow
def test_a_program_keeps_the_gpu_that_it_uses(host):
    """Its own context makes that GPU look the fullest."""
    host.change([4], free=1 << 30)
    script = "import cupy, plm_cluster.cli; cupy.cuda.runtime.setDevice(4); plm_cluster.cli.main()"
    assert host.run("-c", script, "doctor", program=python).returncode == 0
    assert host.touched() == ["GPU-4"]


@pytest.mark.slow
def test_a_caller_gets_its_own_device_back(host):
    host.facts["allows_several"] = True
    script = (
        "from cupy.cuda import runtime; from plm_cluster.backends.cuda.device import Device\n"
        "runtime.setDevice(4); Device(2).close(); print(runtime.getDevice())"
    )
    assert host.run("-c", script, program=python).stdout == "4\n"


@pytest.mark.parametrize("in_memory", "01")
def test_a_cache_that_cannot_be_made_costs_no_gpu(host, in_memory):
    (host.folder / "file").touch()
    assert host.doctor(CUPY_CACHE_DIR=str(host.folder / "file/cache"), CUPY_CACHE_IN_MEMORY=in_memory)[1] == ["GPU-0"]


def test_a_gpu_that_hides_its_memory_does_not_hide_the_others(host):
    host.change([0], free=1 << 30)
    host.change([1], uuid="MIG-1")
    assert host.doctor()[1] == ["GPU-2"]


def test_the_check_fails_where_a_given_gpu_is_not_there(host):
    done = host.run("doctor", "--check", "-o", host.folder, CUDA_VISIBLE_DEVICES="GPU-9")
    assert_refused(done, "cudaErrorNoDevice", "lack the GPU that they should have", status=1)


def test_a_cache_that_cannot_be_written_is_bypassed(monkeypatch):
    monkeypatch.setenv("CUPY_CACHE_IN_MEMORY", "0")
    used_cache = []

    def compile_it():
        used_cache.append(cache_folder() is not None)
        if cache_folder():
            raise OSError("No space left on device")
        return "code"

    assert compiling(compile_it) == "code"
    assert used_cache == [True, False]


def test_a_broken_cupy_gives_its_cause(host):
    (host.folder / "cupy.py").write_text(
        "raise ImportError('\\n=====\\nadvice') from OSError('libcuda.so.1 is missing')"
    )
    printed, _ = host.doctor(PYTHONPATH=f"{host.folder}{os.pathsep}{host.env['PYTHONPATH']}")
    assert "none: CuPy cannot be imported: libcuda.so.1 is missing" in printed


@pytest.mark.parametrize(
    ("environ", "expected"),
    [
        ({}, False),
        ({"CUDA_VISIBLE_DEVICES": "0"}, True),
        ({"SLURM_GPUS_ON_NODE": "2"}, True),
        ({"CUDA_VISIBLE_DEVICES": "NoDevFiles"}, False),
        ({"SLURM_JOB_GPUS": "1", "CUDA_VISIBLE_DEVICES": ""}, False),
    ],
)
def test_the_signs_that_a_job_has_gpus(monkeypatch, environ, expected):
    monkeypatch.setattr(os, "environ", environ)
    assert was_given_gpu() == expected


def test_only_an_unexpected_cpu_gets_a_warning():
    def warnings(*placings):
        log = Log(speaks=False)
        report_placings([Placing(rank, *placing, passed_over="") for rank, placing in enumerate(placings)], log)
        return log.warnings

    on_gpu = "a", True, False, ""
    laptop = "b", False, False, "no GPU is visible"
    by_choice = "b", False, True, ""
    assert warnings(laptop, laptop) == warnings(on_gpu, by_choice) == []
    assert warnings(on_gpu, laptop, laptop) == [
        "The CPU does the work of ranks 1-2 on b, though other ranks have a GPU and will wait: no GPU is visible."
    ]
