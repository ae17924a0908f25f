"""`project`, against a matrix that is written out one genotype at a time."""

import numpy as np
import pandas as pd
import pytest

import plm_cluster
from plm_cluster import InputError
from plm_cluster.engine.reader import read_codes
from plm_cluster.store import Store

from .helpers import ROOT, plm, read_store, read_table


def crosses(n=72, m=60, n_founders=6):
    """Points at 100, 200 ... 900 of two chromosomes, and markers on a grid on which four decimals are exact."""
    rng = np.random.default_rng(0)
    parents = [f"P{number}" for number in range(n_founders)]
    families = pd.DataFrame({"parent0": ["P0", "P0", parents[-1]], "parent1": ["P1", "P2", parents[-2]]}, list("ABC"))
    ids = [f"L{i}" for i in range(n)]
    names = [f"m{j}" for j in range(m)]
    lines = pd.DataFrame({"family": rng.choice(list("ABC"), n)}, ids)
    linkage = pd.DataFrame((np.cumsum(rng.random((2, n, 18)) < 0.2, axis=2) % 2).sum(axis=0) / 2, ids).add_prefix("k")
    linkage.iloc[0, 3] = np.nan  # between two points
    linkage.iloc[1, :2] = np.nan  # at the start of a chromosome
    linkage.iloc[2, 9:] = np.nan  # a whole chromosome
    points = pd.DataFrame({"chrom": np.arange(18) // 9 + 1, "pos": np.arange(18) % 9 * 100 + 100}, linkage.columns)
    founders = pd.DataFrame(rng.choice([0, 1, 2, np.nan], (n_founders, m), p=[0.45, 0.05, 0.45, 0.05]), parents, names)
    places = pd.DataFrame({"chrom": np.arange(m) * 2 // m + 1, "pos": rng.integers(1, 100, m) * 10}, names)
    return {
        "genotypes": founders,
        "map": places,
        "linkage": linkage,
        "linkage_map": points,
        "lines": lines,
        "parents": families,
    }


def expanded(given, unit="pos"):
    founders = given["genotypes"]
    places = given["map"]
    points = given["linkage_map"]
    x = pd.DataFrame(np.nan, given["lines"].index, founders.columns)
    for line, family in given["lines"]["family"].items():
        p, q = founders.loc[given["parents"].loc[family]].to_numpy()
        shares = np.full(len(places), np.nan)
        for chrom, on_chromosome in points.groupby("chrom"):
            known = given["linkage"].loc[line, on_chromosome.index].dropna()
            here = (places["chrom"] == chrom).to_numpy()
            shares[here] = np.interp(places[unit][here], on_chromosome[unit][known.index], known) if len(known) else 0.5
        x.loc[line] = p + (q - p) * shares
    return x


def dosages_of(path):
    with Store(path) as store:
        return store.coding.decode(read_codes(store, np.arange(store.n_markers))).T


@pytest.fixture(scope="module", params=[6, 50])
def study(request, tmp_path_factory):
    """With 50 founders a row is longer than the first 16 bytes, which the GPU holds in registers."""
    given = crosses(n_founders=request.param)
    if request.param == 50:
        given["parents"] = pd.DataFrame(
            {"parent0": given["genotypes"].index[:25], "parent1": given["genotypes"].index[25:]},
            [f"F{i}" for i in range(25)],
        )
        given["lines"]["family"] = [f"F{i % 25}" for i in range(72)]
    store = plm_cluster.project(**given, out=tmp_path_factory.mktemp("projected") / "g.h5", quiet=True)
    x = expanded(given)
    pheno = given["lines"].assign(y=x.fillna(1).iloc[:, [3, 40]].sum(axis=1) + np.random.default_rng(1).normal(size=72))
    pheno.loc["L5", "y"] = np.nan
    return store, x, {"pheno": pheno, "trait": "y", "factors": "family", "quiet": True}, given["map"]


ANALYSES = {
    "forward": ("forward", {"steps": 6, "enter": 1, "exit": 0.5, "residuals": True}, ("steps", "model", "residuals")),
    "nested": ("forward", {"steps": 1, "enter": 1, "nest": "family"}, ("steps", "model")),
    "scan": ("scan", {"permutations": 19, "min_maf": 0.2, "max_missing": 0.5}, ("scan", "thresholds")),
    "resample": ("resample", {"replicates": 5, "steps": 2, "enter": 1, "bootstrap": True}, ("rmip", "replicates")),
    "epistasis": ("epistasis", {"top": 10}, ("pairs",)),
    "kinship": ("kinship", {"components": 2}, ("kinship", "components")),
    "dist": ("dist", {}, ("dist",)),
}


@pytest.mark.parametrize("case", ANALYSES)
@pytest.mark.sanitized
@pytest.mark.slow
def test_a_projected_store_gives_the_results_of_its_matrix(case, study, mode):
    command, options, tables = ANALYSES[case]
    store, x, trait, places = study
    options = options | {"mode": mode} | ({"quiet": True} if command in ("kinship", "dist") else trait)
    ours, theirs = (getattr(plm_cluster, command)(source, map=places, **options) for source in (store, x))
    for table in tables:
        assert len(getattr(ours, table))
        pd.testing.assert_frame_equal(getattr(ours, table), getattr(theirs, table), rtol=2e-5, atol=1e-6)


@pytest.mark.sanitized
def test_guessed_steps_on_a_projected_store_are_the_plain_ones(study, mode, monkeypatch):
    store, _, trait, _ = study
    results = []
    for search in "few-pass", "plain":
        monkeypatch.setenv("PLM_SEARCH", search)
        results.append(plm_cluster.forward(store, steps=8, enter=1, mode=mode, **trait))
    pd.testing.assert_frame_equal(results[0].steps, results[1].steps, rtol=1e-9)
    assert results[0].run["passes"] < results[1].run["passes"]


def test_interpolation_is_genetic_where_the_maps_allow(tmp_path, capsys):
    given = crosses()
    given["linkage_map"]["cm"] = (given["linkage_map"]["pos"] / 100) ** 2
    by_bp = dosages_of(plm_cluster.project(**given, out=tmp_path / "bp.h5"))
    np.testing.assert_allclose(by_bp[3:], expanded(given)[3:], atol=2e-7)
    given["map"]["cm"] = (given["map"]["pos"] / 100) ** 2
    given["map"].loc["m0", "chrom"] = 3
    given["linkage"] = 2 * given["linkage"].iloc[:, ::-1]
    by_cm = dosages_of(plm_cluster.project(**given, out=tmp_path / "cm.h5"))
    np.testing.assert_allclose(by_cm, expanded(given | {"linkage": given["linkage"] / 2}, "cm"), atol=2e-7)
    assert np.nanmax(np.abs(by_cm - by_bp)) > 0.01
    shown = capsys.readouterr()
    assert "59 markers interpolated by genetic distance" in shown.out and "1 marker without a position" in shown.err


def test_a_store_of_format_2_opens():
    """This file was written by the first release that had the format. It is never written again."""
    np.testing.assert_allclose(dosages_of(ROOT / "tests/stored/projected-2.h5"), expanded(crosses(12, 8)), atol=2e-7)


def test_simulated_inputs_project_to_nearly_the_true_genotypes(tmp_path):
    sizes = {"markers": 2500, "samples": 60, "families": 3, "qtl": 2, "quiet": True}
    truth = read_store(plm_cluster.simulate(**sizes, out=tmp_path / "true") / "genotypes.h5")[0]
    sim = plm_cluster.simulate(**sizes, linkage_markers=1500, out=tmp_path / "inputs")
    tables = "--lines", sim / "pheno.tsv", "--parents", sim / "families.tsv"
    done = plm(
        "project", sim / "founders.h5", "--linkage", sim / "linkage.h5", *tables, "-o", tmp_path / "g.h5", ranks=2
    )
    assert done.returncode == 0 and "2,500 markers interpolated by genetic distance" in done.stdout, done.stderr
    assert 0 < np.abs(dosages_of(tmp_path / "g.h5") - truth).to_numpy().mean() < 0.01
    assert read_table(sim / "pheno.tsv").equals(read_table(tmp_path / "true/pheno.tsv"))


def test_the_maize_families(data, tmp_path):
    nam = data / "nam"
    given = {
        "linkage": nam / "nam3_genotypes.tsv.gz",
        "linkage_map": nam / "nam3_map.tsv",
        "lines": nam / "nam3_pheno.tsv",
    }
    store = plm_cluster.project(
        nam / "nam3_founders.hmp.txt.gz", **given, parents=nam / "nam3_families.tsv", out=tmp_path / "g.h5", quiet=True
    )
    trait = {
        "pheno": nam / "nam3_pheno.tsv",
        "trait": "GDD_DTA",
        "factors": "family",
        "steps": 1,
        "mode": "cpu",
        "quiet": True,
    }
    snp = plm_cluster.forward(store, **trait).steps.iloc[0]
    linked = plm_cluster.forward(given["linkage"], map=given["linkage_map"], nest="family", **trait).steps.iloc[0]
    assert snp["chrom"] == linked["chrom"] and snp["r2"] == pytest.approx(linked["r2"], abs=0.03)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("parents", lambda table: table[1:], 'no row for the family "A"'),
        (
            "parents",
            lambda table: table.replace("P1", "p1"),
            'the parent "p1" is not among the founders. Did you mean "P1"',
        ),
        ("parents", lambda table: table.set_axis(["a", "b"], axis=1), "needs the columns family, parent0 and parent1"),
        ("lines", lambda table: table.set_axis(["cross"], axis=1), "needs a column `family`"),
        ("genotypes", lambda table: table * 0.9, "founders need calls"),
        ("linkage", lambda table: (table - np.arange(18) % 2).abs(), "run against their neighbours"),
        ("linkage_map", lambda _: None, "--linkage-map"),
        ("linkage_map", lambda table: table.assign(cm=-table["pos"] % 250 + 1), "in one order by cM and in another"),
        ("map", lambda table: table.assign(chrom="chr1"), 'No marker .* which are "1", "2"'),
    ],
)
def test_refusals(name, change, message, tmp_path):
    given = crosses()
    with pytest.raises(InputError, match=message):
        plm_cluster.project(**given | {name: change(given[name])}, out=tmp_path / "g.h5", quiet=True)
    assert not list(tmp_path.iterdir())
