"""What a run keeps for its figures, against the tests of all its markers."""

import numpy as np
import pandas as pd
import pytest

import plm_cluster
from plm_cluster.run.plot_data import read_plots
from plm_cluster.store import layout

from .helpers import read_store, read_table


def kept(folder, trait="trait"):
    return read_plots(folder / "plots.json.gz")[1][trait]


def few(monkeypatch, windows, sampled):
    for module in ("outline", "scan"):
        monkeypatch.setattr(f"plm_cluster.methods.{module}.WINDOWS", windows)
    monkeypatch.setattr("plm_cluster.methods.outline.SAMPLED", sampled)


@pytest.mark.parametrize("width", [1, 7])
@pytest.mark.parametrize("command", ["forward", "scan"])
@pytest.mark.sanitized
def test_an_outline_has_each_windows_best_marker(command, width, sim, mode, tmp_path, monkeypatch):
    genotypes, markers = read_store(sim / "genotypes.h5")
    pheno = read_table(sim / "pheno.tsv")
    pheno["trait"] += genotypes.iloc[:, 200].fillna(1).to_numpy()
    given = {"pheno": pheno, "factors": "family", "chrom": "2,3,9", "mode": mode, "quiet": True}
    whole = plm_cluster.scan(sim / "genotypes.h5", **given).scan.set_index("index")
    chosen = np.flatnonzero(markers["chrom"].isin(["2", "3", "9"])) + 1
    few(monkeypatch, -(-len(chosen) // width), 90)
    more = {"max_p": 1e-3} if command == "scan" else {}
    getattr(plm_cluster, command)(sim / "genotypes.h5", **given, **more, out=tmp_path)
    points = kept(tmp_path)["manhattan"]
    qq = kept(tmp_path)["qq"]
    best = whole["neg_log10_p"].groupby(np.searchsorted(chosen, whole.index) // width).max()
    best = best[best > -np.log10(0.05)] if command == "scan" and width > 2 else best
    np.testing.assert_allclose(points["neg_log10_p"], best, atol=1e-3)
    np.testing.assert_allclose(whole.loc[points["index"], "neg_log10_p"], best, atol=1e-3)
    assert (
        points[["chrom", "pos"]].to_numpy().tolist() == whole.loc[points["index"], ["chrom", "pos"]].to_numpy().tolist()
    )
    ordered = np.sort(whole["neg_log10_p"][whole.index.isin(chosen[::5]) | (command == "scan")])[::-1]
    rows = qq if command == "forward" else qq[ordered[qq["rank"] - 1] > 3]
    assert qq["rank"].max() == len(ordered) and len(rows) > 2
    np.testing.assert_allclose(rows["neg_log10_p"], ordered[rows["rank"] - 1], atol=1e-3)


@pytest.mark.parametrize("model", ["nested", "mixed"])
def test_the_highest_point_is_the_first_step(model, traits, mode, tmp_path):
    kinship = plm_cluster.kinship(traits["genotypes"], components=0, mode="cpu", quiet=True).kinship
    more = {"nest": "family"} if model == "nested" else {"kinship": kinship}
    steps = plm_cluster.forward(**traits, **more, enter=1, steps=2, mode=mode, out=tmp_path).steps
    points = kept(tmp_path)["manhattan"].set_index("index")["neg_log10_p"]
    assert points.max() == points[steps["index"][0]] == pytest.approx(steps["neg_log10_p"][0], abs=1e-3)


def test_a_genotypes_mean_is_given_the_other_terms(sim, tmp_path):
    steps = plm_cluster.forward(
        sim / "genotypes.h5", pheno=sim / "pheno.tsv", factors="family", quiet=True, out=tmp_path
    ).steps
    pheno = read_table(sim / "pheno.tsv")
    x = read_store(sim / "genotypes.h5")[0].iloc[:, steps["index"][0] - 1].to_numpy()
    families = pd.get_dummies(pheno["family"]).to_numpy(float)
    shifts = (
        families
        @ np.linalg.lstsq(np.column_stack([families, np.nan_to_num(x, nan=np.nanmean(x))]), pheno["trait"])[0][:-1]
    )
    adjusted = pheno["trait"] - shifts + shifts.mean()
    means = kept(tmp_path)["means"].query(f"index == {steps['index'][0]}")
    for rows, keys in (means["family"] == "", [x]), (means["family"] != "", [pheno["family"], x]):
        np.testing.assert_allclose(
            means[rows][["n", "mean", "sd"]], adjusted.groupby(keys).agg(["size", "mean", "std"])
        )


@pytest.mark.parametrize("command", ["scan", "forward", "resample"])
def test_a_genotypes_mean_is_given_the_markers_of_condition(command, tmp_path):
    """Alone, b would seem to raise the trait."""
    rng = np.random.default_rng(0)
    a = rng.binomial(2, 0.5, 300)
    b = np.where(rng.random(300) < 0.7, a, rng.binomial(2, 0.5, 300))
    y = 4 * a - b + rng.normal(0, 0.3, 300)
    given = {"pheno": pd.DataFrame({"trait": y}), "condition": ["a"], "quiet": True, "out": tmp_path}
    given |= {"replicates": 2} if command == "resample" else {}
    getattr(plm_cluster, command)(pd.DataFrame({"a": a, "b": b}), **given)
    effect = np.linalg.lstsq(np.column_stack([np.ones(300), a, b]), y)[0][1]
    expected = pd.Series(y - effect * (a - a.mean())).groupby(b).mean()
    np.testing.assert_allclose(kept(tmp_path)["means"].query("index == 2")["mean"], expected)


def test_few_pages_of_a_large_map_are_read_and_its_peaks_are_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "PAGE_MARKERS", 16)
    for name in ("_SPREAD_PAGES", "_PEAK_PAGES", "_GENOME_PAGES"):
        monkeypatch.setattr(f"plm_cluster.tables.plots.{name}", 8)
    sim = plm_cluster.simulate(
        markers=2000, samples=100, design="panel", chromosomes=2, quiet=True, out=tmp_path / "sim"
    )
    scan = plm_cluster.scan(sim / "genotypes.h5", pheno=sim / "pheno.tsv", quiet=True, out=tmp_path / "scan").scan
    points = kept(tmp_path / "scan")["manhattan"]
    genome = read_plots(tmp_path / "scan/plots.json.gz")[0]
    assert 8 <= ((points["index"] - 1) // 16).nunique() <= 16
    assert set(scan.nlargest(8, "neg_log10_p")["index"]) <= set(points["index"])
    assert set(genome["chrom"]) == {"1", "2"} and genome["index"].agg(["min", "max"]).tolist() == [1, 2000]
