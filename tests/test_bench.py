"""The benchmark runs, and its check of the selections can fail. No test here looks at a time."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest

from plm_cluster import PlmError
from plm_cluster.bench.forward import compare
from plm_cluster.bench.power import _curves
from plm_cluster.methods.pairs.choices import TESTS
from plm_cluster.stats.least_squares import LinearFit
from plm_cluster.store import Store

from .helpers import plm, read_table

pytestmark = pytest.mark.slow


def test_bench_forward(mode):
    done = plm("bench", "forward", "--markers", 2000, "--samples", 520, "--steps", 5, "--repeats", 1, "--mode", mode)
    assert done.returncode == 0, done.stderr
    assert "Both select the same 5 markers" in done.stdout


def test_bench_of_the_defaults_of_epistasis(mode):
    small = ["--markers", 600, "--samples", 301, "--repeats", 1, "--mode", mode]
    done = plm("bench", "epistasis", *small, "--cases", "default,default-lognormal")
    assert done.returncode == 0, done.stderr
    *_, of_normal_trait, of_lognormal_trait = done.stdout.splitlines()
    for row in of_normal_trait, of_lognormal_trait:
        *_, plain, _, by_default, _, ratio = row.split()
        assert float(ratio) == pytest.approx(float(by_default) / float(plain), rel=0.02, abs=0.01)


def test_bench_epistasis(mode):
    small = ["--markers", 600, "--samples", 300, "--repeats", 1, "--mode", mode]
    done = plm("bench", "epistasis", *small, "--cases", "calls,boost" + ",families" * (mode == "gpu"))
    assert done.returncode == 0, done.stderr
    *_, ours, theirs, ratio = done.stdout.splitlines()[-1].split()
    if mode == "gpu" or shutil.which("plink1.9"):
        assert float(ratio) == pytest.approx(float(ours) / float(theirs), rel=0.02, abs=0.01)
    else:
        assert "plink1.9 is not on the PATH" in done.stderr


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["scan", "--columns", 20], "best p agree with the baseline's"),
        (["terms"], "--interact sex"),
        (["status", "--cases", 0.1, "--steps", 3], "forward, 3 steps"),
        (["resample", "--replicates", 4, "--steps", 3], "selects the same 3 markers"),
        (["loci", "--loci", 3], "3 of the 3 planted markers"),
        (["calibration"], "lognormal, MAF from 0.002"),
        (["project", "--linkage-markers", 40, "--steps", 3], "`plm project` takes"),
        (["nam", "--linkage-markers", 40, "--replicates", 3], "markers both ways"),
        (["qc"], "plm qc"),
    ],
)
def test_the_benchmarks_of_a_study(words, said, mode):
    done = plm("bench", *words, "--markers", 1000, "--samples", 520, "--repeats", 1, "--mode", mode)
    assert done.returncode == 0 and said in done.stdout, done.stderr


def test_bench_mixed(mode):
    small = ["--markers", 800, "--samples", 400, "--repeats", 1, "--mode", mode]
    done = plm("bench", "mixed", *small, "--cases", "gemma,kinship,forward")
    assert done.returncode == 0, done.stderr
    assert [line.split()[:3] for line in done.stdout.splitlines()[-2:]] == [
        ["forward", "800", "400"],
        ["kinship", "800", "400"],
    ]
    if shutil.which("gemma"):
        assert re.search("GEMMA finds [1-9].* within 1% of plm's", done.stdout)
    else:
        assert "gemma is not on the PATH" in done.stderr
    assert "The cases are scan, forward" in plm("bench", "mixed", "--cases", "pairs").stderr


def test_bench_predict(mode):
    small = ["--markers", 300, "--samples", 150, "--repeats", 1, "--mode", mode]
    done = plm("bench", "predict", *small, "--cases", "rrblup")
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines()[-1].split()[:3] == ["rrblup", "300", "150"]
    assert "standard errors are within" in done.stdout or "There is no baseline" in done.stderr


def test_bench_start():
    done = plm("bench", "start", "--repeats", 1)
    assert done.returncode == 0 and "times as long" in done.stdout, done.stderr


def test_bench_align(mode):
    done = plm("bench", "align", "--bases", 100_000, "--baseline-share", 0.5, "--repeats", 1, "--mode", mode)
    assert done.returncode == 0 and ("for the same lines" in done.stdout) == bool(shutil.which("mummer")), done.stderr


def test_bench_convert():
    done = plm("bench", "convert", "--markers", 640, "--samples", 50, "--repeats", 1)
    assert done.returncode == 0, done.stderr
    assert "All the stores hold the simulated calls" in done.stdout
    assert ("bcftools view" in done.stdout) == bool(shutil.which("bcftools"))


def test_bench_parts():
    done = plm("bench", "parts", "--markers", 600, "--samples", 100, "--parts", 1, "--intervals", "", "--mode", "cpu")
    assert done.returncode == 0, done.stderr
    assert "1 part, merged" in done.stdout and "All find the same 1,000 pairs" in done.stdout


def test_another_selection_fails_the_benchmark(sim):
    model = LinearFit(read_table(sim / "pheno.tsv")["trait"].to_numpy(), np.zeros(203, int))
    with Store(sim / "genotypes.h5") as store, pytest.raises(PlmError, match="no near-tie"):
        compare(store, model, [10], [900])


def test_bench_scaling(tmp_path, mode):
    small = ["--markers", 4000, "--samples", 520, "--steps", 3, "--sample-counts", 260, "--kinship-markers", 600]
    done = plm("bench", "scaling", *small, "--ranks", "1,2", "--modes", mode, "-o", tmp_path)
    assert done.returncode == 0, done.stderr
    for name in ("scaling.tsv", "iterative.tsv"):
        table = read_table(tmp_path / name)
        total = table["compute"] + table["communicate"]
        np.testing.assert_allclose(table["efficiency"], total[0] / total / [1, 2])
    assert (tmp_path / "scaling.png").read_bytes().startswith(b"\x89PNG")
    assert (tmp_path / "projection.tsv").exists() == (mode == "gpu")


def test_bench_power(tmp_path, mode):
    done = plm("bench", "power", "--markers", 24, "--samples", 1500, "--data-sets", 2, "--mode", mode, "-o", tmp_path)
    assert done.returncode == 0 and "Warning" not in done.stderr, done.stderr
    power = read_table(tmp_path / "power.tsv")
    structure = read_table(tmp_path / "structure.tsv")
    assert set(power["test"]) == set(TESTS) - {"auto"}
    assert set(power.query("case == 'strong'")["best"]) == {1}
    linear = structure.query("test == 'linear'").set_index("covariates")["inflation"]
    assert linear["none"] > 2 * linear["PC1,PC2"]
    assert all((tmp_path / name).read_bytes().startswith(b"\x89PNG") for name in ("roc.png", "structure.png"))


def test_a_roc_curve_counts_the_pairs_at_each_threshold():
    found = {"score": [9, 5, -np.inf], "others": [np.array(scores) for scores in ([6, 3], [7, 4], [8, 2])], "cut": 6}
    curve, (power,) = _curves(pd.DataFrame(found).assign(case="", trait="", test=""), 10)
    assert curve["threshold"].tolist() == [8, 5, 4]
    np.testing.assert_allclose(curve["false_positive_rate"], np.array([1, 3, 4]) / 30)
    np.testing.assert_allclose(curve["true_positive_rate"], np.array([1, 2, 2]) / 3)
    assert power["best"] == power["bonferroni"] == 1 / 3


def test_bench_large():
    done = plm("bench", "large", "--markers", 20_000, "--samples", 1040, "--steps", 3, "--memory", "2M")
    assert done.returncode == 0, done.stderr
    assert "and nothing else, takes" in done.stdout and "All 2 runs select the same 3 markers" in done.stdout
