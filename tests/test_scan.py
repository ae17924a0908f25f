"""`scan`, against R, PLINK and a fit for each marker."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import plm_cluster

from . import naive
from .helpers import ROOT, plm, read_store, read_table
from .naive_models import FIXED, Models, population
from .test_tsv import naive_text


def test_equals_r_and_plink(data, mode):
    mice = data / "mice"
    result = plm_cluster.scan(
        mice / "mouse_hs1940.bed", pheno=mice / "pheno.tsv", trait="pheno1", plain=True, mode=mode, quiet=True
    )
    expected, plink = (read_table(mice / f"expected/scan_pheno1_{name}.tsv") for name in ("R", "plink2"))
    found = result.scan.set_index("index").loc[expected["index"]]
    assert (
        found[["marker", "effect_allele", "n"]].to_numpy().tolist() == expected.iloc[:, [0, 2, 3]].to_numpy().tolist()
    )
    np.testing.assert_allclose(found[["beta", "se", "F", "p"]], expected[["beta", "se", "F", "p"]], rtol=1e-8)
    assert result.scan["F"].nlargest(200).iloc[-1] == pytest.approx(expected["F"].min(), rel=1e-8)
    found = result.scan.set_index("marker").loc[plink["ID"]]
    np.testing.assert_allclose(found[["beta", "se", "p"]], plink[["BETA", "SE", "P"]], rtol=1e-5)
    assert "leave out --plain," in result.run["warnings"][-1] and result.thresholds["inflation"][0] > 10


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.sanitized
def test_equals_a_fit_for_each_marker(seed, mode):
    x, y, covariates, factors = naive.random_case(seed, 60, 25, dosages=seed % 2)
    covariates.append(np.nan_to_num(x[:, 0]) + 1e-3 * np.arange(60) / 60)  # which leaves its sums few digits
    result = plm_cluster.scan(x, mode=mode, **naive.as_options(y, covariates, factors))
    rows = {}
    for j in range(25):
        steps, coefficients, _ = naive.forward(x[:, [j]], y, covariates, factors, 1)
        rows |= {j + 1: [*coefficients[-1], steps[0]["F"]]} if steps else {}
    assert result.scan["index"].tolist() == list(rows)
    np.testing.assert_allclose(result.scan[["beta", "se", "F"]], list(rows.values()), rtol=1e-6)
    assert result.run["traits"]["y"]["markers_tested"] == len(rows)


def test_a_marker_that_fits_the_trait_nearly_perfectly(mode):
    x, pheno, _ = population(0, missing=0)
    pheno["y"] = x["m7"] + 1e-6 * pheno["y"]
    found = plm_cluster.scan(x, pheno=pheno, trait="y", max_p=1e-200, mode=mode, **FIXED).scan
    assert found["F"].tolist() == [pytest.approx(Models(x, pheno, "y").test("m7", [])[1], rel=1e-7)]


@pytest.mark.sanitized
def test_many_traits_share_a_pass_and_equal_their_own_runs(mode):
    x, pheno, _ = population(1)
    noise = np.random.default_rng(0).normal(size=(90, 140)) * 10.0 ** (np.arange(140) % 20 - 10)
    pheno = pheno.join(pd.DataFrame(noise, pheno.index).add_prefix("t"))
    together = plm_cluster.scan(x, pheno=pheno, trait="all", max_p=0.4, mode=mode, **FIXED)
    assert together.run["passes"] <= (1 if mode == "cpu" else 3) and len(together.thresholds) == 142
    for trait in ("y", "z", "t0", "t139"):
        alone = plm_cluster.scan(x, pheno=pheno, trait=trait, mode=mode, **FIXED)
        for ours, of_alone in (together.scan, alone.scan.query("p <= 0.4")), (together.thresholds, alone.thresholds):
            ours = ours[ours["trait"] == trait].reset_index(drop=True)
            pd.testing.assert_frame_equal(ours, of_alone.reset_index(drop=True), rtol=1e-9, atol=0)


@pytest.mark.parametrize("trait", [pytest.param("trait", marks=pytest.mark.sanitized), "noisy", "noise"])
def test_thresholds_do_not_depend_on_the_rows_that_are_reported(trait, traits, mode, monkeypatch):
    given = traits | {"trait": trait, "chrom": (), "mode": mode, "permutations": 39}
    whole = plm_cluster.scan(**given)
    p = whole.scan["p"].to_numpy()
    (facts,) = whole.thresholds.to_dict("records")
    passing = p[stats.false_discovery_control(p) <= 0.05]
    assert (facts["n_fdr"], facts["n_bonferroni"]) == (len(passing), np.sum(p <= 0.05 / len(p)))
    assert facts["fdr_p"] == pytest.approx(max(passing, default=np.nan), nan_ok=True)
    assert facts["inflation"] == pytest.approx(stats.chi2.isf(np.median(p), 1) / stats.chi2.median(1), rel=1e-5)
    assert facts["permutation_p"] == pytest.approx(whole.permutations["p"].nsmallest(2).iloc[-1])
    pd.testing.assert_frame_equal(plm_cluster.scan(**given, max_p=1e-9).thresholds, whole.thresholds)
    monkeypatch.setattr("plm_cluster.methods.outline.SAMPLED", 500)
    monkeypatch.setattr("plm_cluster.methods.scan._MANY_TRAITS", 1)
    sampled = plm_cluster.scan(**given, max_p=1e-9).thresholds
    pd.testing.assert_frame_equal(sampled.drop(columns="inflation"), whole.thresholds.drop(columns="inflation"))
    every_third = whole.scan["p"][whole.scan["index"] % 3 == 1]
    assert sampled["inflation"][0] == pytest.approx(stats.chi2.isf(every_third.median(), 1) / 0.454936, rel=1e-4)
    forward = plm_cluster.forward(**given, steps=1)
    pd.testing.assert_frame_equal(forward.permutations, whole.permutations, rtol=1e-9)


def test_constant_columns_are_no_traits_and_no_markers_give_no_thresholds():
    x, pheno, _ = population(0, missing=0.2)
    result = plm_cluster.scan(x, pheno=pheno.assign(year=2021), trait="all", max_missing=0, mode="cpu", **FIXED)
    assert result.thresholds["trait"].tolist() == ["y", "z"] and result.thresholds["bonferroni_p"].isna().all()
    assert result.scan.empty and "No marker could be tested" in result.run["warnings"][-1]


def test_the_command_writes_what_the_function_gives(sim, tmp_path, monkeypatch):
    x, places = read_store(sim / "genotypes.h5")
    x.columns = ["=1+1", 'a\t"b"', *x.columns[2:]]
    store = plm_cluster.convert(x, map=places[["chrom", "pos"]].set_axis(x.columns), out=tmp_path / "g.h5", quiet=True)
    assert plm("scan", store, "--pheno", sim / "pheno.tsv", "--mode", "cpu", "-o", tmp_path / "run").returncode == 0
    monkeypatch.setattr("plm_cluster.tables.scan_rows._PIECE_ROWS", 400)
    table = plm_cluster.scan(store, pheno=sim / "pheno.tsv", mode="cpu", quiet=True).scan
    written = read_table(tmp_path / "run/scan.tsv")
    assert written["marker"][:2].tolist() == ["'=1+1", 'a\t"b"']
    assert " ".join(written) == (
        "trait marker index chrom pos effect_allele other_allele freq n beta se F p neg_log10_p "
        "p_nominal neg_log10_p_nominal"
    )
    np.testing.assert_allclose(written.iloc[:, 7:], table.iloc[:, 7:], rtol=1e-11)
    np.testing.assert_allclose(table["freq"], x.mean().iloc[table["index"] - 1] / 2)


@pytest.mark.parametrize("has_map", [False, True])
@pytest.mark.parametrize("max_p", [1, 0.01])
def test_the_file_has_the_text_of_the_table(tmp_path, monkeypatch, has_map, max_p):
    monkeypatch.setattr("plm_cluster.tables.scan_rows._PIECE_ROWS", 1000)
    monkeypatch.setattr("plm_cluster.store.layout.PAGE_MARKERS", 16)
    random = np.random.default_rng(0)
    names = [f"{start}{number}x" for number in range(300) for start in ["m", "é", "=", "-", "# ", "#", 'a"', "a\tb"]]
    x = pd.DataFrame(random.integers(3, size=(30, len(names))), columns=names)
    places = pd.DataFrame({"chrom": np.arange(len(names)) // 500, "pos": np.arange(len(names)) + 1}, names)[5:]
    store = plm_cluster.convert(x, map=None if has_map else places, out=tmp_path / "g.h5", quiet=True)
    pheno = pd.DataFrame(random.normal(size=(30, 2)), columns=["y", "@z"])
    given = {"trait": "all", "max_p": max_p, "map": places if has_map else None, "mode": "cpu", "threads": 3}
    table = plm_cluster.scan(store, pheno=pheno, **given, quiet=True, out=tmp_path / "run").scan
    assert len(table) > 20 and table["marker"].tolist() == [names[index - 1] for index in table["index"]]
    assert (tmp_path / "run/scan.tsv").read_text() == naive_text(table)


def test_the_log_names_each_locus_once(capsys):
    examples = {"genotypes": ROOT / "examples/lines.hmp.txt.gz", "pheno": ROOT / "examples/traits.csv"}
    best = plm_cluster.scan(**examples, factors="family").scan.nsmallest(3, "p")["marker"].tolist()
    named = re.findall(r"(?m)^m\d+", capsys.readouterr().out)
    assert best == ["m43", "m1190", "m44"]
    assert named == ["m43", "m1190", "m1636", "m1628", "m1353", "m1515"]
