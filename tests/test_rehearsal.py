"""A command prepares only its own kernels."""

import shutil
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest

import plm_cluster
from plm_cluster.comm import connect
from plm_cluster.engine.machine import Machine
from plm_cluster.engine.rehearsal import rehearse_selection, rehearse_survey, rehearse_tests
from plm_cluster.engine.slice import HeldRows
from plm_cluster.genotypes import CALLS, DOSAGES
from plm_cluster.projection import Projected

from .helpers import ROOT, plm

PROJECTED = Projected(shares=np.zeros((2, 2)), families=np.zeros(2, int), parents=np.array([[0, 1]], np.int32))

STEPS = ("moments", "start", "sums", "advance", "contenders", "reasons", "check", "window_best", "sampled", "hits")


@pytest.mark.parametrize("coding", [CALLS, DOSAGES, PROJECTED], ids=["calls", "dosages", "projected"])
@pytest.mark.parametrize(
    ("rehearsal", "needed", "foreign"),
    [
        (rehearse_selection, {"advance", "contenders", "check", "window_best"}, {"hits", "sampled"}),
        (rehearse_tests, {"advance", "reasons", "hits", "sampled"}, {"check", "window_best"}),
        (rehearse_survey, {"reasons"}, {"advance", "contenders", "check", "window_best", "hits", "sampled"}),
    ],
    ids=["selection", "tests", "survey"],
)
def test_a_rehearsal_uses_the_kernels_of_its_command(backend, monkeypatch, coding, rehearsal, needed, foreign):
    used = set()

    def watch(name, method):
        def watched(*arguments, **options):
            used.add(name)
            return method(*arguments, **options)

        monkeypatch.setattr(backend, name, watched)

    for name in STEPS:
        watch(name, getattr(backend, name))
    rehearsal(backend, coding)
    assert used >= {"moments", "start", "sums", *needed}
    assert not used & foreign


def test_a_machine_rehearses_what_it_is_given(mode, log):
    rehearsed = []
    source = HeldRows(CALLS, 4, np.arange(2), np.zeros((2, 64), np.uint8))
    with Machine(connect(), mode) as machine:
        plan = machine.plan(2, source, log)
        machine.allocate(source, source.indices, plan, log, rehearse=lambda *given: rehearsed.append(given))
        assert rehearsed == [(machine.backend, CALLS)]


def test_forward_regression_on_calls_imports_neither_numba_nor_other_kernels():
    script = (
        "import sys, numpy, plm_cluster;"
        "plm_cluster.forward(numpy.eye(9), pheno=numpy.arange(9), mode='cpu', quiet=True);"
        "print(*sys.modules)"
    )
    plm_cluster.forward(np.eye(9), pheno=np.arange(9), mode="cpu", quiet=True)  # which fills the cache
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    of_cpu = {name.rpartition(".")[2] for name in modules if name.startswith("plm_cluster.backends.cpu.")}
    assert of_cpu == {"backend", "cumulants", "gains", "jit", "sums"}
    assert "numba" not in modules


@pytest.mark.parametrize(
    ("command", "unused"),
    [
        ("convert", ["scipy", "plm_cluster.engine", "plm_cluster.models"]),
        ("simulate", ["plm_cluster.engine", "plm_cluster.models"]),
        ("fit", ["plm_cluster.engine.sweep", "plm_cluster.models.linear"]),
        ("info", ["scipy", "plm_cluster.engine", "plm_cluster.formats"]),
        ("scan", ["numba", "matplotlib", "plm_cluster.methods.stepwise", "plm_cluster.methods.pairs"]),
        ("forward", ["numba", "matplotlib", "plm_cluster.methods.scan", "plm_cluster.methods.pairs"]),
    ],
)
def test_a_command_imports_only_what_it_uses(command, unused):
    assert all(map(find_spec, unused))  # a module that has been renamed would never be seen
    script = f"import sys, plm_cluster.commands.{command}; print(*sys.modules)"
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert not set(printed.split()) & set(unused)


@pytest.mark.slow
def test_a_cached_kernel_is_compiled_again_when_one_that_it_calls_has_changed(tmp_path):
    package = shutil.copytree(ROOT / "plm_cluster", tmp_path / "plm_cluster", ignore=lambda *_: ["__pycache__"])
    folder = package / "backends/cpu"
    start = "from .jit import kernel\n"
    (folder / "outer.py").write_text(start + "from .inner import inner\n@kernel\ndef outer(): return inner()\n")
    script = "from plm_cluster.backends.cpu.outer import outer; print(outer())"
    for value in "1", "22":
        (folder / "inner.py").write_text(start + f"@kernel\ndef inner(): return {value}\n")
        done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
        assert done.stdout.strip() == value


@pytest.mark.slow
def test_after_plm_compile_the_usual_runs_compile_nothing(mode, sim, tmp_path):
    cache = tmp_path / "cache"
    caches = {"NUMBA_CACHE_DIR": str(cache / "cpu"), "CUPY_CACHE_DIR": str(cache / "gpu")}
    assert plm("compile", env=caches).returncode == 0
    compiled = set(cache.rglob("*"))
    assert any((cache / mode).iterdir())
    given = sim / "genotypes.h5", "--pheno", sim / "pheno.tsv", "--trait", "trait", "--factors", "family"
    for command in "forward", "scan", "epistasis":
        assert plm(command, *given, "--mode", mode, "-o", tmp_path / command, env=caches).returncode == 0
        assert set(cache.rglob("*")) == compiled, command
