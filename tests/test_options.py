"""The options, through the command line, config files and Python."""

import inspect
import shutil

import numpy as np
import pandas as pd
import pytest

import plm_cluster

from .helpers import ROOT, assert_refused, plm, python, read_store, read_table


def test_the_public_interface():
    analyses = [
        "align",
        "cor",
        "dist",
        "epistasis",
        "fit",
        "forward",
        "kinship",
        "loci",
        "means",
        "predict",
        "qc",
        "resample",
        "scan",
    ]
    others = ["InputError", "PlmError", "__version__", "convert", "merge", "project", "report", "simulate"]
    assert set(plm_cluster.__all__) == {*analyses, *(f"{name.title()}Result" for name in analyses), *others}
    assert inspect.signature(plm_cluster.forward).parameters["steps"].default == 50


def test_help_loads_no_numerical_library():
    done = python("-X", "importtime", "-m", "plm_cluster", "forward", "--help")
    assert "--min-maf" in done.stdout
    imported = set(done.stderr.split())
    assert "click" in imported
    assert not {"numpy", "pandas", "h5py", "numba", "cupy", "mpi4py"} & imported


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"step": 3}, 'Did you mean "steps"'),
        ({"steps": 2.5}, "--steps must be a whole number"),
        ({"steps": "1e999999"}, "--steps must be a whole number"),
        ({"enter": 0}, "--enter must be a number above 0"),
        ({"min_maf": float("nan")}, "--min-maf must be"),
        ({"mode": "fast"}, "one of auto, gpu"),
        ({"pheno": None}, "--pheno is missing"),
        ({"pheno": "absent.tsv"}, "absent.tsv cannot be read"),
        ({"exclude": "/dev/null"}, "is a pipe or a device"),
        ({"pheno": pd.Series([0, 1e-170, 2e-170], ["L001", "L002", "L003"])}, "differ too little"),
        ({"host_memory": 8}, "a size with its unit"),
        ({"host_memory": "2K", "mode": "cpu", "factors": "family"}, "needs at least"),
        ({"comm": 3}, "comm must be"),
        ({"chrom": "chr1"}, 'no marker is on "chr1". The chromosomes are "1", "2"'),
        ({"extract": ["x"]}, 'It has "x"; the genotypes have "m1"'),
        ({"extract": ["m1"], "exclude": ["m1"]}, "leave none"),
        ({"remove": pd.DataFrame({"id": ["L001"]})}, "--remove must be .* list of names, not this DataFrame"),
        ({"keep": ["L001", "L002"]}, "2 samples to analyse"),
        ({"covariates": "family"}, "Categories go in --factors"),
        ({"trait": "trait", "covariates": "trait"}, "both a trait and"),
    ],
)
def test_bad_options(sim, given, message):
    with pytest.raises(plm_cluster.InputError, match=message):
        plm_cluster.forward(sim / "genotypes.h5", **{"pheno": sim / "pheno.tsv", "quiet": True} | given)


@pytest.mark.slow
def test_a_gpu_that_is_not_there(sim, tmp_path):
    arguments = ["forward", sim / "genotypes.h5", "--pheno", sim / "pheno.tsv", "-o", tmp_path / "run"]
    assert_refused(plm(*arguments, "--mode", "gpu", env={"CUDA_VISIBLE_DEVICES": ""}), "--mode gpu needs a GPU")
    assert "cpu mode" in plm(*arguments, env={"CUDA_VISIBLE_DEVICES": ""}).stdout


def test_filters_equal_a_smaller_input(sim, mode):
    genotypes, markers = read_store(sim / "genotypes.h5")
    pheno = read_table(sim / "pheno.tsv").set_index("id")
    keep = genotypes.index[:180]
    remove = genotypes.index[::9]
    extract = genotypes.columns[::2]
    exclude = genotypes.columns[:200]
    common = {"factors": "family", "enter": 1, "steps": 6, "quiet": True, "mode": mode, "pheno": pheno}
    filtered = plm_cluster.forward(
        sim / "genotypes.h5", keep=keep, remove=remove, extract=extract, exclude=exclude, chrom=[2, 5, 10], **common
    )
    on_chrom = markers["chrom"].isin(["2", "5", "10"]).to_numpy()
    columns = on_chrom & genotypes.columns.isin(extract) & ~genotypes.columns.isin(exclude)
    smaller = plm_cluster.forward(genotypes.loc[keep.difference(remove), columns], **common)
    assert len(smaller.steps) == 6
    same = ["marker", "freq", "n", "F", "rss"]
    pd.testing.assert_frame_equal(filtered.steps[same], smaller.steps[same], rtol=1e-10)
    assert genotypes.columns[filtered.steps["index"] - 1].tolist() == filtered.steps["marker"].tolist()
    record = filtered.run["traits"]["trait"]
    assert record["n"] + sum(record["samples_left_out"].values()) == 203
    assert record["markers_tested"] + sum(record["markers_left_out"].values()) == 1500


def test_each_trait_has_its_own_samples(sim, mode):
    pheno = read_table(sim / "pheno.tsv")
    pheno["second"] = np.where(np.arange(203) % 3, pheno["trait"] ** 2, np.nan)
    options = {"pheno": pheno, "factors": "family", "enter": 1, "steps": 3, "quiet": True, "mode": mode}
    both = plm_cluster.forward(sim / "genotypes.h5", trait="all", **options)
    each = [plm_cluster.forward(sim / "genotypes.h5", trait=name, **options) for name in ("trait", "second")]
    pd.testing.assert_frame_equal(both.steps, pd.concat([one.steps for one in each], ignore_index=True))
    assert both.steps["n"].tolist() == [203] * 3 + [135] * 3


@pytest.mark.slow
def test_the_configs_and_the_example_work(tmp_path):
    configs = shutil.copytree(ROOT / "configs", tmp_path / "configs")
    assert plm("run", configs / "simulate.toml").returncode == 0
    assert plm("run", configs / "forward.toml", ranks=2).returncode == 0
    assert plm("run", configs / "epistasis.toml").returncode == 0
    assert (tmp_path / "demo/nam-pairs/pairs.tsv").read_text().count("\n") == 101
    shown = python(
        ROOT / "examples/found_against_planted.py", tmp_path / "demo/nam", tmp_path / "demo/nam-forward"
    ).stdout
    assert int(shown.partition(" of 10 planted")[0].split()[-1]) >= 7


def test_the_quick_imports_leave_numpy_blas_and_the_environment_whole():
    script = (
        "import os; os.environ.pop('OPENBLAS_NUM_THREADS', None)\n"
        "from plm_cluster.api.importing import importing_quickly\n"
        "with importing_quickly(): import numpy, scipy.special\n"
        "from threadpoolctl import threadpool_info, threadpool_limits\n"
        "from numpy.polynomial.chebyshev import chebval\n"
        "numpy.testing.assert_equal(chebval(2, [0, 1]), 2)\n"
        "with threadpool_limits(2, 'blas'): print({library['num_threads'] for library in threadpool_info()})\n"
        "print('OPENBLAS_NUM_THREADS' in os.environ)"
    )
    assert python("-c", script).stdout.split() == ["{2}", "False"]


def test_blas_is_loaded_with_threads_that_sleep_unless_the_user_says_otherwise():
    script = (
        "import os, sys\n"
        "def show(event, arguments):\n"
        "    if event == 'import' and arguments[0] == 'numpy': print(os.environ.get('OPENBLAS_THREAD_TIMEOUT'))\n"
        "sys.addaudithook(show)\n"
        "from plm_cluster.cli import plm\n"
        "try: plm.main(sys.argv[1:])\n"
        "finally: print(os.environ.get('OPENBLAS_THREAD_TIMEOUT'))"
    )
    for words in ["info", "absent"], ["merge", "absent"], ["run", "absent.json"]:
        assert python("-c", script, *words).stdout.split() == ["4", "None"]
    assert python("-c", script, "info", "absent", env={"OPENBLAS_THREAD_TIMEOUT": "20"}).stdout.split() == ["20", "20"]
