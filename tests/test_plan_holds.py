"""Each command's peak memory is within its plan, and the plan within its cap, on inputs of ten times the usual size."""

import json
import re
from functools import cache

import numpy as np
import pandas as pd
import pytest

import plm_cluster

from .helpers import plm, read_table

pytestmark = pytest.mark.slow

CAP = 200 << 20
BESIDE_CAP = 900e6  # as docs/cluster.md has it
LARGER_CAPS = {"qc": 400 << 20, "predict": 400 << 20, "loci": 2 << 30}
UNITS = {"MB": 1e6, "GB": 1e9}
# Markers, samples and traits. Usual are 5,000 samples, 100,000 markers, 200 traits and 200 levels.
SHAPES = {
    "samples": (1000, 50_000, 1),
    "markers": (1_000_000, 100, 1),
    "traits": (500, 5000, 2000),
    "levels": (100, 20_000, 1),
}
CASES = [
    ("samples", "scan --trait trait --permutations 256"),
    ("samples", "scan --trait status --permutations 20"),
    ("samples", "forward --trait trait --enter 1"),
    ("samples", "resample --trait trait --steps 8 --enter 1"),
    ("samples", "epistasis --trait trait --chrom 1 --top 20"),
    ("markers", "scan --trait trait --kinship none --map MAP"),
    ("markers", "forward --trait trait --extract NAMES --steps 2"),
    ("markers", "kinship"),
    ("markers", "dist"),
    ("markers", "qc"),
    ("samples", "loci --trait trait"),
    ("markers", "predict --trait trait"),
    ("samples", "cor --chrom 1"),
    ("samples", "fit --trait status --factors site"),
    ("traits", "scan --trait all"),
    ("levels", "forward --trait trait --factors site,plot --steps 1"),
]


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """Gives the folder of a shape's inputs."""

    @cache
    def of_shape(shape):
        n_markers, n_samples, n_traits = SHAPES[shape]
        folder = tmp_path_factory.mktemp(shape)
        plm_cluster.simulate(design="panel", markers=n_markers, samples=n_samples, qtl=5, quiet=True, out=folder)
        write_traits(folder, n_traits)
        if shape == "markers":
            names = [f"m{number}" for number in range(1, n_markers + 1)]
            (folder / "NAMES").write_text("\n".join(names))
            rows = (f"{name},{1 + place // 100_000},{place}\n" for place, name in enumerate(names))
            (folder / "MAP").write_text("marker,chrom,pos\n" + "".join(rows))
        return folder

    return of_shape


def write_traits(folder, n_traits):
    rng = np.random.default_rng(0)
    table = read_table(folder / "pheno.tsv")[["id", "trait"]]
    if n_traits == 1:
        table["status"] = (table["trait"] > table["trait"].median()).astype(int)
        table["site"] = rng.integers(5, size=len(table))
        table["plot"] = rng.integers(2000, size=len(table))
    else:
        table = table.join(pd.DataFrame(rng.integers(10**6, size=(len(table), n_traits - 1))).add_prefix("trait"))
    table.to_csv(folder / "traits.csv", index=False)


def planned_bytes(log):
    estimates = re.findall(r"up to about ([\d.]+) (MB|GB) of host memory", log)
    return max((float(number) * UNITS[unit] for number, unit in estimates))


@pytest.mark.parametrize(("shape", "words"), CASES)
def test_the_peak_is_within_the_plan(inputs, tmp_path, shape, words):
    folder = inputs(shape)
    command, *options = words.split()
    options = [folder / word if word.isupper() else word for word in options]
    if "--trait" in options:
        options += ["--pheno", folder / "traits.csv"]
    given = [folder / "genotypes.h5", *options]
    if command == "loci":
        assert plm("scan", *given, "-o", folder / "scan").returncode == 0
        given = [folder / "scan"]
    on_cpu = [] if command == "fit" else ["--mode=cpu"]
    cap = LARGER_CAPS.get(command, CAP)
    done = plm(command, *given, *on_cpu, "--threads=1", "--host-memory", cap, "-o", tmp_path)
    assert done.returncode == 0, done.stderr
    (rank,) = json.loads((tmp_path / "run.json").read_text())["ranks"]
    assert rank["host_bytes"] <= planned_bytes(done.stdout) <= 1.01 * (cap + BESIDE_CAP)


@pytest.mark.parametrize("dry_run", [False, True])
def test_the_plan_of_pairs_has_the_kinships_matrices(dry_run, tmp_path, capsys):
    plm_cluster.simulate(design="related", markers=600, samples=800, qtl=1, quiet=True, out=tmp_path)
    given = {"pheno": tmp_path / "pheno.tsv", "trait": "trait", "chrom": "1", "top": 5, "condition": "none"}

    def planned(kinship):
        plm_cluster.epistasis(tmp_path / "genotypes.h5", **given, kinship=kinship, mode="cpu", dry_run=dry_run)
        return planned_bytes(capsys.readouterr().out)

    assert planned("auto") - planned("none") == pytest.approx(64 * 800**2, rel=0.1)
