"""Fixtures: the back ends, the public data, and a launcher."""

import gc
import os
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, settings

import plm_cluster
from plm_cluster.backends import find_gpus, open_backend
from plm_cluster.comm import connect
from plm_cluster.formats import spool, vcf
from plm_cluster.formats.phenotypes import SampleTable, read_samples_table
from plm_cluster.log import Log
from plm_cluster.store import layout, writer
from plm_cluster.switches import Switches

pytest.register_assert_rewrite("tests.naive", "tests.naive_cases", "tests.helpers")
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

DATA = Path(os.environ.get("PLM_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="run only the GPU's tests, and fail if there is no GPU")


def pytest_configure(config):
    gc.set_threshold(100_000)  # searching thousands of tests for garbage would take a thirtieth of the time
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
    if config.getoption("--gpu") and not (gpus := find_gpus()).usable:
        raise pytest.UsageError(f"--gpu needs a GPU: {gpus.why_none}")


def pytest_collection_modifyitems(config, items):
    """The tests in ranks/ run under mpiexec, where test_mpi.py starts them."""

    def wanted(item):
        mode = getattr(item, "callspec", None) and item.callspec.params.get("mode")
        if item.get_closest_marker("mpi") and not config.getoption("--with-mpi"):
            return False
        return mode not in (None, "cpu") or not config.getoption("--gpu")

    config.hook.pytest_deselected(items=[item for item in items if not wanted(item)])
    items[:] = filter(wanted, items)


@pytest.fixture(scope="session", autouse=True)
def trusting_the_disk(pytestconfig):
    """Only a power cut or a lost write could show the difference. Commands in other processes still check."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda _: None)
        if not pytestconfig.getoption("--with-mpi"):  # there, a test loses a write
            patch.setattr(writer, "_read_back", lambda *_: None)
        yield


@pytest.fixture
def figures(monkeypatch):
    """A report's figures by their names, with nothing drawn, since that takes most of its time."""
    made = {}

    def keep(_page, figure, name, _caption):
        made[name.split()[-1]] = figure

    monkeypatch.setattr("plm_cluster.reporting.page.ReportPage.figure", keep)
    return made


@pytest.fixture
def rough_figures(monkeypatch):
    """A report's figures are drawn only once, and small."""
    monkeypatch.setattr("plm_cluster.reporting.page._FIGURE_METADATA", {"png": None})
    monkeypatch.setattr("plm_cluster.reporting.page._FILE_DPI", 30)
    monkeypatch.setattr("plm_cluster.reporting.page._EMBEDDED_DPI", 10)


@pytest.fixture(params=["cpu", "gpu", "gpu-portable"])
def mode(request, monkeypatch):
    """The value for --mode. One test body so serves the CPU, the GPU, and the kernels for older GPUs."""
    if request.param != "cpu" and not find_gpus().usable:
        pytest.skip("there is no GPU")
    monkeypatch.setenv("PLM_PORTABLE_KERNELS", str(int(request.param == "gpu-portable")))
    return request.param.removesuffix("-portable")


@pytest.fixture
def backend(mode):
    opened = open_backend(None if mode == "cpu" else 0, threads=3, switches=Switches.from_environment())
    yield opened
    opened.close()


@pytest.fixture
def convert(tmp_path):
    """Convert paths, a file's text or an array, and give the dosages and the map."""
    from .helpers import read_store

    def run(source, **options):
        if isinstance(text := source, str):
            (source := tmp_path / "g.txt").write_bytes(text.encode())
        return read_store(plm_cluster.convert(source, out=tmp_path / "g.h5", overwrite=True, **options))

    return run


@pytest.fixture
def log():
    return Log(speaks=False)


@pytest.fixture(params=["strings", "packed"])
def either_reader(request, monkeypatch):
    """With "packed", a small table of traits is read as a large one is."""
    if request.param == "packed":
        monkeypatch.setattr("plm_cluster.formats.frames._FEW_CELLS", 0)


@pytest.fixture
def read(tmp_path, log, either_reader):
    """Read a table of traits from a path, a file's text or a Python object."""
    from .helpers import SAMPLES

    def run(source, samples=SAMPLES, id_column=None, missing=None, sheets=(), **more):
        if isinstance(text := source, str):
            (source := tmp_path / "pheno.txt").write_bytes(text.encode())
        cells = read_samples_table(source, "pheno", id_column, sheets, log)
        return SampleTable(cells, "pheno", samples, id_column, missing, log, **more)

    return run


@pytest.fixture(params=["one batch", "several batches"])
def batches(request, monkeypatch):
    """The sizes are such that batches, pieces and files end in different places."""
    if request.param == "several batches":
        monkeypatch.setattr(writer, "BATCH_GENOTYPES", 24)
        monkeypatch.setattr(layout, "block_markers", lambda *_: 4)
        monkeypatch.setattr(spool, "_PIECE_MARKERS", 3 if "ploidy" not in request.node.name else 1)
        monkeypatch.setattr(vcf, "_CHARACTERS", 0)


@pytest.fixture(scope="session")
def data():
    if not (DATA / "cases.json").exists():
        pytest.skip("the public data sets are not here: set PLM_TEST_DATA to their folder")
    return DATA


@pytest.fixture(scope="session")
def sim(tmp_path_factory):
    """A small simulated population, which tests must not change."""
    out = connect().on_root(lambda: tmp_path_factory.mktemp("sim"))
    return plm_cluster.simulate(markers=1500, samples=203, families=4, qtl=5, missing=0.02, quiet=True, out=out)


@pytest.fixture(scope="session")
def traits(sim):
    """Options for a fifth of `sim`'s markers, and a table with more traits, each on samples of its own.

    Without the factor `family` those samples are related, and only --plain keeps least squares.
    """
    pheno = pd.read_csv(sim / "pheno.tsv", sep="\t", index_col=0)
    rng = np.random.default_rng(0)
    pheno["noisy"] = (pheno["trait"] + rng.normal(size=len(pheno))).mask(rng.random(len(pheno)) < 0.1)
    pheno["noise"] = rng.normal(size=len(pheno))
    pheno["status"] = (pheno["trait"] > pheno["trait"].median()).astype(int)
    path = sim.with_name(f"{sim.name}-traits.tsv")
    connect().on_root(lambda: pheno.to_csv(path, sep="\t", na_rep="NA"))
    inputs = {"genotypes": sim / "genotypes.h5", "pheno": path}
    return inputs | {"trait": "trait", "chrom": "1,6", "plain": True, "quiet": True}
