"""What release 0.2 stores opens in every later one. Its files in stored/0.2 are never written again.

They came from the `RESULTS` and from part 1 of 2 of the `PARTS`. Those of 0.1.0 are tested with their commands.
"""

import shutil

import pandas as pd
import pytest

import plm_cluster

from .helpers import ROOT, assert_same_tables, read_table

STORED = ROOT / "tests/stored/0.2"
RESULTS = {
    "kinship": {"components": 2},
    "predict": {"trait": "height"},
    "scan": {"trait": "height,ill", "kinship": "kinship"},
}
PARTS = {
    "scan": {"trait": "height,ill", "kinship": "kinship", "permutations": 19},
    "forward": {"trait": "ill,height", "kinship": "kinship", "steps": 2, "enter": 1},
    "resample": {"trait": "height", "replicates": 4, "steps": 2, "enter": 0.1},
    "epistasis": {"trait": "height", "top": 3},
    "predict": {"trait": "height,ill"},
}


def inputs(options, folder=STORED):
    files = {"genotypes": folder / "genotypes.h5"}
    if "trait" in options:
        files["pheno"] = folder / "pheno.tsv"
    if "kinship" in options:
        files["kinship"] = folder / "results/kinship"
    return files


def run(command, options, folder=STORED, **more):
    return getattr(plm_cluster, command)(**options | inputs(options, folder), mode="cpu", quiet=True, **more)


@pytest.mark.parametrize("command", PARTS)
def test_a_part_is_merged_with_a_new_one(command, tmp_path):
    options = PARTS[command]
    out = shutil.copytree(STORED / "parts" / command, tmp_path / "merged")
    run(command, options, part="2/2", out=out)
    plm_cluster.merge(out, **inputs(options), quiet=True)
    run(command, options, out=tmp_path / "whole")
    assert_same_tables(out, tmp_path / "whole")


def test_a_binary_kinship_is_read(monkeypatch):
    matrix = run("kinship", RESULTS["kinship"]).kinship
    expected = plm_cluster.scan(**inputs({"trait"}), trait="height", kinship=matrix, mode="cpu", quiet=True)
    monkeypatch.delattr("plm_cluster.formats.kinship._from_file")
    found = run("scan", {"trait": "height", "kinship": "kinship"})
    pd.testing.assert_frame_equal(found.scan, expected.scan, rtol=1e-6)


def test_effects_give_their_runs_predictions():
    trained = read_table(STORED / "results/predict/predictions.tsv")
    applied = run("predict", {"effects": STORED / "results/predict"}).predictions
    assert applied["gebv"].tolist() == pytest.approx(trained["gebv"].tolist(), abs=1e-8)


def test_the_hits_of_a_scan_are_grouped():
    rows = read_table(STORED / "results/scan/scan.tsv").query("trait == 'height'")
    found = plm_cluster.loci(STORED / "results/scan", **inputs(RESULTS["scan"]), trait="height", mode="cpu", quiet=True)
    assert found.loci["marker"][0] == rows["marker"][rows["p"].idxmin()]


def test_results_are_reported_and_known_as_ours(figures, tmp_path):
    folder = shutil.copytree(STORED / "results", tmp_path / "results")
    assert plm_cluster.report(folder, quiet=True).read_text().count("The program was plm-cluster 0.2") == len(RESULTS)
    assert {"manhattan", "qq", "genotypes", "components"} <= set(figures)
    run("scan", RESULTS["scan"], out=folder / "scan", overwrite=True)
    assert {path.name for path in (folder / "scan").iterdir()} == {
        path.name for path in (STORED / "results/scan").iterdir()
    }
