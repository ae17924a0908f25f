"""`resample --by-chromosome` against separate runs, the limits of inclusion, and the p of a bootstrap."""

import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import plm_cluster
from plm_cluster import InputError
from plm_cluster.comm import Comm
from plm_cluster.engine.reader import read_codes
from plm_cluster.methods import inclusion
from plm_cluster.store import Store
from plm_cluster.study.sections import Section, rows_of

from .helpers import assert_same_run, plm, read_store, read_table
from .naive_models import population

FEW = {"replicates": 4, "permutations": 19, "quiet": True}


@pytest.fixture(scope="module")
def nam(tmp_path_factory):
    """The folder of a small study, up to its joint linkage and projection. Tests must not change it."""
    folder = tmp_path_factory.mktemp("nam")
    size = {"markers": 600, "samples": 240, "families": 3, "chromosomes": 3, "qtl": 4, "linkage_markers": 45}
    plm_cluster.simulate(**size, heritability=0.7, out=folder, quiet=True)
    pheno = folder / "pheno.tsv"
    linkage = folder / "linkage.h5"
    plm_cluster.forward(linkage, pheno=pheno, nest="family", residuals=True, out=folder / "linkage", quiet=True)
    crosses = {"linkage": linkage, "lines": pheno, "parents": folder / "families.tsv"}
    plm_cluster.project(folder / "founders.h5", **crosses, out=folder / "snps.h5", quiet=True)
    return folder


def study(nam):
    return {
        "genotypes": nam / "snps.h5",
        "pheno": nam / "pheno.tsv",
        "by_chromosome": True,
        "condition": nam / "linkage",
    }


def test_each_chromosome_equals_its_own_scan_and_resampling(nam, mode):
    together = plm_cluster.resample(**study(nam), **FEW, mode=mode)
    assert together.replicates["chrom"].nunique() > 1
    residuals = read_table(nam / "linkage/residuals.tsv")
    loci = read_table(nam / "linkage/model.tsv").dropna(subset="index").drop_duplicates("index")
    assert together.chromosomes["chrom"].tolist() == ["1", "2", "3"]
    for row in together.chromosomes.itertuples():
        trait = f"trait_chr_{row.chrom}"
        assert row.n_conditioned == (loci["chrom"] != int(row.chrom)).sum()
        ours = together.chromosome_residuals.query("chrom == @row.chrom")["residual"]
        np.testing.assert_allclose(ours, residuals[trait], atol=1e-9)

        given = {"pheno": residuals, "trait": trait, "chrom": row.chrom, "factors": "family", "quiet": True}
        enter = plm_cluster.scan(nam / "snps.h5", **given, permutations=19).thresholds["permutation_p"][0]
        assert row.enter == pytest.approx(enter, rel=1e-8)
        alone = plm_cluster.resample(nam / "snps.h5", **given, enter=enter, replicates=4).replicates
        same = ["replicate", "marker", "beta", "F", "p"]
        of_chromosome = together.replicates.query("chrom == @row.chrom").reset_index()
        pd.testing.assert_frame_equal(of_chromosome[same], alone[same], rtol=1e-7)


def test_named_markers_are_taken_out_of_the_other_chromosomes():
    x, pheno, places = population(1, missing=0)
    pheno = pheno.dropna()
    given = {"pheno": pheno, "trait": "z", "map": places, "kinship": "none", "replicates": 2, "quiet": True}
    residuals = plm_cluster.resample(x, by_chromosome=True, condition="m9", **given).chromosome_residuals
    assert set(residuals["chrom"]) == {"1", "2"}
    for chrom, rows in residuals.groupby("chrom"):
        is_own = chrom == str(places["chrom"].iloc[9])
        columns = np.column_stack([np.ones(len(pheno)), x.loc[pheno.index, "m9"] * (not is_own)])
        expected = pheno["z"] - columns @ np.linalg.lstsq(columns, pheno["z"])[0]
        np.testing.assert_allclose(rows["residual"], expected, atol=1e-10)


def test_a_chromosomes_residuals_are_those_of_least_squares_without_its_loci(nam):
    dosages = read_store(nam / "linkage.h5")[0].to_numpy().T
    pheno = read_table(nam / "pheno.tsv")
    families = pd.get_dummies(pheno["family"]).to_numpy(float)
    loci = read_table(nam / "linkage/model.tsv").dropna(subset="index").drop_duplicates("index")
    residuals = read_table(nam / "linkage/residuals.tsv")
    for chrom in 1, 2, 3:
        others = loci.query("chrom != @chrom")["index"].astype(int) - 1
        columns = np.hstack([families, *(families * dosages[index][:, None] for index in others)])
        expected = pheno["trait"] - columns @ np.linalg.lstsq(columns, pheno["trait"])[0]
        np.testing.assert_allclose(residuals[f"trait_chr_{chrom}"], expected, atol=1e-8)


@pytest.mark.parametrize("indices", [range(200, 400), [0, 310, 599]])
def test_a_section_has_the_same_dosages_from_only_the_points_beside_it(indices, nam):
    indices = np.array(indices)
    with Store(nam / "snps.h5") as store:
        alone = SimpleNamespace(store=store, job=SimpleNamespace(comm=Comm()))
        near = rows_of(Section("2", len(indices), indices), alone)
        assert near.coding.shares.shape[1] <= 16
        np.testing.assert_array_equal(read_codes(near, indices), read_codes(store, indices))


def test_parts_equal_the_whole(nam, tmp_path):
    plm_cluster.resample(**study(nam), **FEW, out=tmp_path / "whole")
    for part in 2, 4, 1, 3:
        plm_cluster.resample(**study(nam), **FEW, part=f"{part}/4", out=tmp_path / "parts")
    plm_cluster.merge(tmp_path / "parts", quiet=True)
    assert_same_run(tmp_path / "whole", tmp_path / "parts")


def test_loci_are_mapped_on_their_chromosomes_residuals(nam, tmp_path):
    plm_cluster.resample(**study(nam), replicates=4, steps=1, out=tmp_path / "rmip", quiet=True)
    found = plm_cluster.loci(tmp_path / "rmip", quiet=True)
    locus = found.loci.drop_duplicates("chrom", keep=False).iloc[0]
    given = {"trait": f"trait_chr_{locus['chrom']}", "chrom": locus["chrom"], "factors": "family", "quiet": True}
    scan = plm_cluster.scan(nam / "snps.h5", pheno=nam / "linkage/residuals.tsv", plain=True, **given).scan
    both = found.regions[found.regions["locus"] == locus["locus"]].merge(scan, on="marker")
    assert len(both) > 10
    np.testing.assert_allclose(both["neg_log10_p_x"], both["neg_log10_p_y"], rtol=1e-6)


def test_a_study_may_be_moved_but_not_lose_its_linkage_markers(nam, tmp_path):
    plm_cluster.forward(
        shutil.copy(nam / "linkage.h5", tmp_path), pheno=nam / "pheno.tsv", out=tmp_path / "linkage", quiet=True
    )
    (tmp_path / "new").mkdir()
    given = study(nam) | {"condition": shutil.move(tmp_path / "linkage", tmp_path / "new"), "dry_run": True}
    shutil.move(tmp_path / "linkage.h5", tmp_path / "new")
    plm_cluster.resample(**given, quiet=True)
    (tmp_path / "new/linkage.h5").unlink()
    with pytest.raises(InputError, match="which is missing or has changed"):
        plm_cluster.resample(**given, quiet=True)


def test_refusals(nam):
    genotypes, markers = read_store(nam / "linkage.h5")
    pheno = read_table(nam / "pheno.tsv")
    places = markers[["name", "chrom", "pos"]]
    for given, message in (
        ({"genotypes": genotypes}, "needs chromosomes"),
        ({"genotypes": genotypes, "map": places.assign(chrom="LG" + places["chrom"])}, "Name the chromosomes alike"),
        ({"transform": "rank"}, "Give both runs the same"),
        ({"pheno": pheno.assign(trait=pheno["trait"] > 0)}, "no residuals"),
        ({"pheno": pheno.assign(other=pheno["trait"]), "trait": "other"}, 'has no model for "other"'),
        ({"enter": 0.01}, "cannot go with --enter"),
    ):
        with pytest.raises(InputError, match=message):
            plm_cluster.resample(**study(nam) | given, **FEW)


def test_the_limit_of_permutations_is_passed_by_no_more_than_their_share():
    counts = np.zeros((2, 39), int)
    counts[0, :3] = 9, 4, 4
    counts[1, 1] = 6
    assert inclusion.limit_by_permutations(counts, 10, alpha=0.05) == 7
    assert inclusion.limit_by_permutations(counts, 10, alpha=0.1) == 1
    assert inclusion.limit_by_permutations(counts, 9, alpha=0.025) is None


def test_null_inclusions_are_those_of_resampling_the_permuted_trait(nam, monkeypatch):
    seen = []
    winners_of = inclusion.NullInclusions._winners

    def watched(self, rivals, residual, *scores):
        seen.append((residual, winners_of(self, rivals, residual, *scores)))
        return seen[-1][1]

    monkeypatch.setattr(inclusion.NullInclusions, "_winners", watched)
    pheno = read_table(nam / "pheno.tsv")
    given = {"factors": "family", "replicates": 40, "steps": 1, "chrom": 1, "plain": True, "quiet": True}
    enter = plm_cluster.resample(nam / "snps.h5", pheno=pheno, permutations=39, **given).run["traits"]["trait"]["enter"]
    residual, winners = seen[0]
    real = plm_cluster.resample(nam / "snps.h5", pheno=pheno.assign(trait=residual), enter=enter, **given)
    assert len(real.replicates) > 5
    assert abs(len(real.replicates) - len(winners)) <= 2
    assert abs(40 * real.rmip["rmip"][0] - np.bincount(winners).max()) <= 2


def test_null_inclusions_count_markers_windows_and_models():
    def windows_of(indices):
        return np.where(indices < 50, indices // 10, -1)

    inclusions = inclusion.NullInclusions(None, None, None, None, 9, windows_of, None)
    winners = {2: np.array([11, 70, 12, 70, 11, 70, 70, 20]), 0: np.array([12]), 3: np.array([], int)}
    assert inclusions._most(winners, 4).tolist() == [[1, 0, 4, 0], [1, 0, 3, 0], [1, 0, 8, 0]]


def test_an_easy_entry_has_no_limit():
    x, pheno, _ = population(0)
    given = {"pheno": pheno, "trait": "z", "replicates": 10, "steps": 1, "quiet": True}
    limits = [plm_cluster.resample(x, enter=p, **given).run["traits"]["z"]["rmip_limit"] for p in (1e-9, 1e-3, 0.5)]
    assert limits[0] == 0.1 < limits[1]
    assert limits[2] is None


@pytest.mark.parametrize("plain", [False, True])
def test_a_bootstraps_p_is_uniform_with_no_locus(plain):
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.binomial(2, 0.4, (100, 1)), [f"s{i}" for i in range(100)], ["m"])
    pheno = pd.DataFrame(rng.normal(size=(100, 40)), x.index).add_prefix("t")
    given = {"trait": "all", "bootstrap": True, "replicates": 2, "enter": 1, "plain": plain, "quiet": True}
    p = plm_cluster.resample(x, pheno=pheno, **given).replicates["p"]
    assert stats.chi2.isf(p, 1).mean() == pytest.approx(2 if plain else 1, rel=0.33)


def test_a_bootstrap_admits_the_markers_whose_fair_p_passes():
    x, pheno, _ = population(0)
    given = {"pheno": pheno, "trait": "z", "bootstrap": True, "replicates": 8, "steps": 1, "quiet": True}
    best = plm_cluster.resample(x, enter=1, **given).replicates
    enter = best["p"].median()
    passing = plm_cluster.resample(x, enter=enter, **given).replicates
    assert (len(best), len(passing)) == (8, 4)
    assert (best["p"] > 2 * best["p_nominal"]).all()
    assert passing["replicate"].tolist() == best["replicate"][best["p"] < enter].tolist()


@pytest.mark.slow
def test_ranks_change_nothing_and_the_report_has_the_limits(nam, tmp_path):
    plm_cluster.resample(**study(nam), **FEW | {"replicates": 20}, out=tmp_path / "one")
    words = "--by-chromosome", "--condition", nam / "linkage", "--permutations", 19, "--replicates", 20
    done = plm("resample", nam / "snps.h5", "--pheno", nam / "pheno.tsv", *words, "-o", tmp_path / "two", ranks=2)
    assert done.returncode == 0, done.stderr
    assert_same_run(tmp_path / "one", tmp_path / "two")
    assert "The genome-wide limit for a window" in plm_cluster.report(tmp_path / "two", quiet=True).read_text()
