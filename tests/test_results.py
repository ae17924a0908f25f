"""Result folders: what is in them, and that nothing is ever lost or left half written."""

import json
import resource
import shlex
import signal
import subprocess
import sys
import time
from itertools import product

import h5py
import numpy as np
import pandas as pd
import pytest

import plm_cluster
from plm_cluster.tsv import p_text

from .helpers import assert_refused, plm, read_store, read_table


@pytest.fixture
def options(sim, tmp_path):
    files = {"genotypes": sim / "genotypes.h5", "pheno": sim / "pheno.tsv", "out": tmp_path / "run"}
    return files | {"factors": "family", "quiet": True}


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_the_folder_holds_what_python_returns(options):
    result = plm_cluster.forward(**options)
    assert len(result.steps)
    out = options["out"]
    assert names(out) == ["left_out.tsv", "model.tsv", "plots.json.gz", "run.json", "run.log", "steps.tsv"]
    assert json.loads((out / "run.json").read_text()) == result.run
    for name, table in (("steps.tsv", result.steps), ("model.tsv", result.model)):
        written = read_table(out / name)
        assert list(written) == list(table)
        np.testing.assert_allclose(written[["F", "p", "neg_log10_p"]], table[["F", "p", "neg_log10_p"]], rtol=1e-11)
    seconds = dict(result.run["seconds"])
    assert seconds.pop("total") == pytest.approx(sum(seconds.values()), abs=1e-5)
    assert list(seconds) == ["start", "read", "compute", "communicate", "write"]
    assert result.run["options"]["enter"] == 0.05 / 1500
    assert result.run["options"]["trait"] == ["trait"]
    assert [entry["option"] for entry in result.run["inputs"]] == ["genotypes", "pheno"]
    assert (result.steps["p"] <= 0.05 / 1500).all() and "above --enter" in result.run["traits"]["trait"]["stop"]


@pytest.mark.slow
def test_the_log_is_what_the_terminal_showed_and_repeats_the_run(sim, tmp_path):
    out = tmp_path / "a $b 'c'"
    done = plm(
        "forward",
        sim / "genotypes.h5",
        "--pheno",
        sim / "pheno.tsv",
        "--enter",
        0.1,
        "--chrom",
        1,
        "--chrom",
        "2,3",
        "-o",
        out,
    )
    assert done.stdout == (out / "run.log").read_text() and not done.stderr
    assert "450 markers" in done.stdout
    first = (out / "steps.tsv").read_text()
    assert plm(*shlex.split(done.stdout.splitlines()[0].partition(": plm ")[2]), "--overwrite").returncode == 0
    assert (out / "steps.tsv").read_text() == first


def test_overwrite_touches_only_our_files(options, sim):
    out = options["out"]
    plm_cluster.forward(**options | {"genotypes": read_store(sim / "genotypes.h5")[0]})
    (out / "notes.txt").write_text("mine")
    before = {name: (out / name).read_bytes() for name in names(out)}
    with pytest.raises(plm_cluster.InputError, match="--overwrite"):
        plm_cluster.forward(**options)
    with pytest.raises(plm_cluster.InputError, match="no column"):
        plm_cluster.forward(**options, overwrite=True, trait="absent")
    with pytest.raises(plm_cluster.InputError, match="no column"):
        plm_cluster.forward(
            **options | {"genotypes": read_store(sim / "genotypes.h5")[0] * 0}, overwrite=True, trait="x"
        )
    assert {name: (out / name).read_bytes() for name in names(out)} == before
    for _ in range(2):  # its own input is safe
        plm_cluster.forward(**options | {"genotypes": out / "converted.h5"}, overwrite=True)
    assert names(out) == list(before)
    plm_cluster.forward(**options, overwrite=True)
    assert names(out) == ["left_out.tsv", "model.tsv", "notes.txt", "plots.json.gz", "run.json", "run.log", "steps.tsv"]


def test_other_files_are_never_replaced(options, sim, tmp_path):
    with pytest.raises(plm_cluster.InputError, match="a run of `plm simulate`"):
        plm_cluster.forward(**options | {"out": sim}, overwrite=True)
    (tmp_path / "model.tsv").write_text("mine")
    with pytest.raises(plm_cluster.InputError, match="did not write"):
        plm_cluster.forward(**options | {"out": tmp_path}, overwrite=True)
    with pytest.raises(plm_cluster.InputError, match="never replaced"):
        plm_cluster.convert(np.eye(3), out=tmp_path / "model.tsv", overwrite=True)
    assert names(tmp_path) == ["model.tsv"] and (tmp_path / "model.tsv").read_text() == "mine"


def test_another_programs_hdf5_file_is_never_replaced(tmp_path):
    with h5py.File(tmp_path / "mine.h5", "w") as file:
        file["x"] = 1
    with pytest.raises(plm_cluster.InputError, match="never replaced"):
        plm_cluster.convert(np.eye(3), out=tmp_path / "mine.h5", overwrite=True)
    for table in (np.eye(3), np.eye(4)):
        store = plm_cluster.convert(table, out=tmp_path / "ours.h5", overwrite=True, quiet=True)
    assert read_store(store)[0].shape == (4, 4)


def test_what_a_killed_run_left_is_cleared_away(options):
    options["out"].mkdir()
    for name in (".unfinished", "converted.h5.0a1b2c3d.partial", "my.partial"):
        (options["out"] / name).write_text("forward")
    plm_cluster.forward(**options)
    assert names(options["out"]) == [
        "left_out.tsv",
        "model.tsv",
        "my.partial",
        "plots.json.gz",
        "run.json",
        "run.log",
        "steps.tsv",
    ]


def test_an_unfinished_run_keeps_its_conversion_while_the_file_is_the_same(options, sim, tmp_path):
    table = read_store(sim / "genotypes.h5")[0]
    path = tmp_path / "g.csv"
    table.to_csv(path)
    with pytest.raises(plm_cluster.InputError, match='no column "typo"'):
        plm_cluster.forward(**options | {"genotypes": path}, trait="typo")
    assert len(plm_cluster.forward(**options | {"genotypes": path}).steps)
    assert "used again" in (options["out"] / "run.log").read_text()
    table.iloc[:, :100].to_csv(path)
    assert plm_cluster.forward(**options | {"genotypes": path}, overwrite=True).run["n_markers"] == 100


@pytest.mark.parametrize(
    ("command", "limit"),
    [*product(["simulate", "convert"], [0, 900, 30_000, 90_000]), *product(["forward"], [0, 900, 1500])],
)
@pytest.mark.slow
def test_a_full_disk(sim, tmp_path, command, limit):
    """A limit on file size fails writes as a full disk does, and needs no root."""
    read_store(sim / "genotypes.h5")[0].T.rename_axis("marker").to_csv(tmp_path / "g.csv")
    arguments = {
        "simulate": ["--markers", 1500, "--samples", 300, "-o", tmp_path / "out"],
        "convert": [tmp_path / "g.csv", "-o", tmp_path / "out.h5"],
        "forward": [
            sim / "genotypes.h5",
            "--pheno",
            sim / "pheno.tsv",
            "--enter",
            1,
            "--mode",
            "cpu",
            "-o",
            tmp_path / "out",
        ],
    }[command]
    plm_cluster.forward(np.eye(4), pheno=np.arange(4), mode="cpu", quiet=True)  # so that the kernels are cached
    done = plm(command, *arguments, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)))
    assert_refused(done, "no room on the disk", status=1)
    assert ".partial" not in done.stderr
    assert names(tmp_path) == ["g.csv"]


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGUSR1])
@pytest.mark.slow
def test_a_signal_leaves_no_partial_file(stop, tmp_path):
    command = [
        sys.executable,
        "-m",
        "plm_cluster",
        "simulate",
        "--markers",
        "3e6",
        "--qtl",
        "1",
        "-o",
        tmp_path / "out",
    ]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not any(tmp_path.glob("out/*.partial")):
            time.sleep(0.02)
        process.send_signal(stop)
    assert process.returncode == 75
    assert names(tmp_path) == []


SIGNAL_WITHIN_HDF5 = """
import itertools, signal, sys
from plm_cluster.cli import main
from plm_cluster.store.writer import _DeferringFile

calls = itertools.count(1)
write = _DeferringFile.write

def write_and_signal(file, data):
    if next(calls) == int(sys.argv[1]):
        signal.raise_signal(signal.SIGUSR1)
    return write(file, data)

_DeferringFile.write = write_and_signal
main(["simulate", "--markers", "100", "--qtl", "1", "-o", sys.argv[2]])
"""


@pytest.mark.parametrize("nth_write", [1, 2, 20])
@pytest.mark.slow
def test_a_signal_while_hdf5_writes_stops_the_run_cleanly(nth_write, tmp_path):
    command = [sys.executable, "-c", SIGNAL_WITHIN_HDF5, str(nth_write), tmp_path / "out"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (75, "Stopped by a signal.\n")
    assert names(tmp_path) == []


@pytest.mark.parametrize(
    ("neg_log10_p", "text"),
    [
        (0, "1"),
        (2, "0.01"),
        (412 - np.log10(3.1), "3.1e-412"),
        (400, "1e-400"),
        (400 + 1e-12, "1e-400"),
        (np.nan, "NA"),
    ],
)
def test_p_never_prints_as_zero(neg_log10_p, text):
    assert p_text(neg_log10_p, 10) == text


def test_names_stay_text(tmp_path, capsys):
    rng = np.random.default_rng(0)
    given = ["=1+1", 'a\t"b"', "\x1b[31m{x}", "-log", "007"]
    genotypes = pd.DataFrame(rng.integers(3, size=(2000, 5)), columns=given)
    trait = genotypes @ [90, 9, 3, 1, 0.5] + rng.normal(size=2000)
    assert plm_cluster.forward(genotypes, pheno=trait, out=tmp_path).steps["marker"].tolist() == given
    written = pd.read_csv(tmp_path / "steps.tsv", sep="\t", dtype=str)
    assert written["marker"].tolist() == ["'=1+1", given[1], given[2], "'-log", "007"]
    assert int(written["p"][0].partition("e")[2]) < -1000
    assert "\x1b" not in capsys.readouterr().out


def test_a_winner_that_few_carry_gets_a_warning_if_its_p_is_nominal():
    rng = np.random.default_rng(0)
    genotypes = np.column_stack([2.0 * (np.arange(200) > 2), rng.integers(3, size=200)])
    trait = genotypes @ [20, 1] + rng.normal(size=200)
    markers = pd.DataFrame(genotypes, columns=["rare", "common"])
    assert not plm_cluster.forward(markers, pheno=trait, quiet=True).run["warnings"]
    result = plm_cluster.forward(markers, pheno=trait, plain=True, quiet=True)
    assert result.steps["marker"].tolist() == ["rare", "common"]
    (warning,) = result.run["warnings"]
    assert "rare (3)" in warning and "common" not in warning
