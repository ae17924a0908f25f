"""`qc` against naive counts and PLINK 2, what it flags, and the warning for a suspect hit."""

import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

import plm_cluster
from plm_cluster import InputError
from plm_cluster.backends.base import Backend
from plm_cluster.backends.cpu.backend import CpuBackend
from plm_cluster.methods import closest
from plm_cluster.methods.outliers import spare_duplicates
from plm_cluster.switches import Switches

from . import naive_qc
from .helpers import assert_same_run, plm, read_store, read_table


def frame(values):
    n, m = values.shape
    return pd.DataFrame(values, [f"s{i}" for i in range(n)], [f"m{j}" for j in range(m)], float)


def outbred(n=150, m=400, seed=0, missing=0.02):
    rng = np.random.default_rng(seed)
    values = rng.binomial(2, rng.uniform(0.1, 0.9, m), (n, m))
    return frame(np.where(rng.random((n, m)) < missing, np.nan, values))


def inbred(n=150, m=400):
    rng = np.random.default_rng(1)
    return frame(np.where(rng.random((n, m)) < 0.01, 1, 2 * rng.binomial(1, rng.uniform(0.1, 0.9, m), (n, m))))


def flagged(table, name):
    return table.dropna(subset="flags").set_index(name)["flags"].to_dict()


def with_sex_chromosome(tmp_path, females, sexes):
    """PLINK files of 150 outbred samples. The first 75 have one X, and the others the calls `females`."""
    calls = outbred(missing=0)
    calls.iloc[:75, 340:] = 2 * np.random.default_rng(2).binomial(1, 0.5, (75, 60))
    calls.iloc[75:, 340:] = females
    places = pd.DataFrame({"marker": calls.columns, "chrom": np.repeat(["1", "2", "X"], [170, 170, 60]), "pos": 1})
    path = plm_cluster.convert(calls, map=places, out=tmp_path / "g.bed", quiet=True)
    path.with_suffix(".fam").write_text("".join(f"0 s{i} 0 0 {sex} -9\n" for i, sex in enumerate(sexes)))
    return calls, path


@pytest.mark.parametrize("limits", [{}, {"host_memory": "300K", "device_memory": "1M", "min_maf": 0.2}])
def test_against_naive_counts(mode, limits):
    calls = outbred(n=70, m=333, missing=0.1)
    calls["m5"] = 2.0
    removed = list(calls.index[::7])
    found = plm_cluster.qc(calls, remove=removed, mode="hybrid" if mode == "gpu" else mode, quiet=True, **limits)
    calls = calls.drop(removed)
    maf = naive_qc.minor_copies(calls) / calls.count() / 2
    calls = calls.loc[:, maf >= limits.get("min_maf", 0)]
    maf = maf[calls.columns]

    markers = found.markers
    assert markers["marker"].tolist() == list(calls)
    np.testing.assert_array_equal(markers[["n0", "n1", "n2"]], naive_qc.classes(calls))
    np.testing.assert_allclose(markers[["maf", "missing", "het"]].T, [maf, calls.isna().mean(), naive_qc.het(calls)])
    np.testing.assert_allclose(markers["hwe_p"], 10 ** -naive_qc.hwe_scores(calls), rtol=1e-9)

    samples = found.samples
    varying = calls.loc[:, maf > 0]
    expected = calls.notna().astype(float) @ (2 * maf * (1 - maf))
    np.testing.assert_allclose(samples["missing"], calls.isna().mean(axis=1))
    np.testing.assert_allclose(samples["het"], naive_qc.het(varying, axis=1))
    np.testing.assert_allclose(samples["inbreeding"], 1 - (calls == 1).sum(axis=1) / expected, atol=1e-12)
    ibs = naive_qc.ibs(calls)
    np.testing.assert_allclose(samples["ibs"], np.nanmax(ibs, axis=1))
    assert samples["closest"].tolist() == list(calls.index[np.nanargmax(ibs.round(12), axis=1)])


def test_a_gpus_flags_of_calls_are_the_cpus():
    """A GPU takes the base class's few operations on arrays, which NumPy has too."""
    rows = np.arange(256, dtype=np.uint8).reshape(4, 64)
    cpu = CpuBackend(1, Switches.from_environment())
    np.testing.assert_array_equal(Backend.flags_of_calls(cpu, rows), cpu.flags_of_calls(rows))
    cpu.close()


@pytest.mark.skipif(not shutil.which("plink2"), reason="plink2 is not installed")
def test_against_plink(data, tmp_path):
    stem = data / "casecontrol/exercise"
    subprocess.run(["plink2", "--bfile", stem, "--missing", "--het", "--hardy", "--out", tmp_path / "p"], check=True)
    found = plm_cluster.qc(stem.with_suffix(".bed"), quiet=True)
    het = read_table(tmp_path / "p.het")
    hardy = read_table(tmp_path / "p.hardy")
    for ours, theirs in (
        (found.samples["missing"], read_table(tmp_path / "p.smiss")["F_MISS"]),
        (found.samples["het"], 1 - het["O(HOM)"] / het["OBS_CT"]),
        (found.samples["inbreeding"], het["F"]),
        (found.markers["missing"], read_table(tmp_path / "p.vmiss")["F_MISS"]),
        (found.markers[["n0", "n1", "n2"]], hardy[["HOM_A1_CT", "HET_A1_CT", "TWO_AX_CT"]]),
        (found.markers["hwe_p"], hardy["P"]),
    ):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5)


def test_the_maize_panel(data):
    found = plm_cluster.qc(data / "maize/mdp_genotype.hmp.txt.gz", quiet=True)
    assert found.run["population"] == "inbred"
    assert found.run["filters"] == {"max_sample_missing": 0.1, "max_het": 0.1}
    said = " ".join(found.run["findings"])
    assert "CML247 (35.8%)" in said
    assert "3 pairs of near duplicates" in said


@pytest.mark.parametrize("population", ["outbred", "inbred", "uneven"])
def test_clean_genotypes_have_no_flag(population):
    backcross = frame(np.random.default_rng(0).binomial(1, 0.5, (150, 400)))
    backcross.iloc[0, 0] = 2
    found = plm_cluster.qc({"outbred": outbred(), "inbred": inbred(), "uneven": backcross}[population], quiet=True)
    assert found.run["population"] == population
    assert not flagged(found.samples, "id") | flagged(found.markers, "marker") | found.run["filters"]


def test_markers_that_differ_between_subpopulations_are_no_faults():
    rng = np.random.default_rng(0)
    frequencies = rng.beta(3, 3, (2, 400))
    frequencies[:, 0] = 0.01, 0.99
    calls = frame(rng.binomial(2, frequencies[np.arange(600) % 2]))
    calls["m1"] = rng.choice([0, 1, 2], 600, p=[0.1, 0.8, 0.1])
    found = plm_cluster.qc(calls, quiet=True)
    assert found.run["population"] == "subdivided" and flagged(found.markers, "marker") == {"m1": "het"}
    pheno = pd.DataFrame({"y": calls["m0"] + calls["m1"] + rng.normal(size=600)})
    warnings = plm_cluster.forward(calls, pheno=pheno, kinship="none", quiet=True).run["warnings"]
    (of_genotyping,) = [warning for warning in warnings if "badly genotyped" in warning]
    assert "m1 may" in of_genotyping and "m0" not in of_genotyping


def test_duplicates_are_found_without_comparing_all_pairs(monkeypatch):
    calls = outbred(n=600, m=1024)
    calls.iloc[580:] = calls.iloc[:20].to_numpy()
    calls = calls.mask(np.random.default_rng(1).random(calls.shape) < 0.01)
    of_all_pairs = plm_cluster.qc(calls, quiet=True).samples
    monkeypatch.setattr(closest, "MOST_ALL_PAIRS", 100)
    monkeypatch.setattr(closest, "_NEIGHBOURS", 2)
    found = plm_cluster.qc(calls, quiet=True).samples
    is_twin = of_all_pairs["ibs"] == 1
    assert is_twin.sum() == 40 and found["flags"].equals(of_all_pairs["flags"])
    pd.testing.assert_frame_equal(found[is_twin], of_all_pairs[is_twin])
    assert (found["ibs"] <= of_all_pairs["ibs"]).all() and (found["ibs"] < of_all_pairs["ibs"]).any()


def test_planted_faults_are_flagged_and_the_given_filters_remove_them(tmp_path, capsys):
    calls = outbred()
    calls["m1"] = 1.0
    calls["m2"] = np.arange(150) % 2 * 2.0
    calls.iloc[::2, 3] = np.nan
    calls.iloc[0, 100:260] = np.nan
    calls.iloc[1, 100:350] = 1
    calls.iloc[2] = calls.iloc[2].replace(1, 2)
    calls.iloc[4] = calls.iloc[5]
    calls.iloc[4, 10:20] = np.nan
    calls = calls.rename(index={"s1": "=a b"})
    found = plm_cluster.qc(calls, out=tmp_path / "qc")
    assert flagged(found.samples, "id") == {"s0": "missing", "=a b": "high_het", "s2": "low_het", "s4": "duplicate"}
    assert flagged(found.markers, "marker") == {"m1": "hwe", "m2": "hwe", "m3": "missing"}
    remove = tmp_path / "qc/remove.tsv"
    assert f"--max-sample-missing 0.1 --max-missing 0.1 --hwe 1e-06 --remove {remove}" in capsys.readouterr().out
    written = read_table(tmp_path / "qc/markers.tsv")
    pd.testing.assert_frame_equal(written.filter(regex="^(n|maf|mi|h)"), found.markers.filter(regex="^(n|maf|mi|h)"))

    again = plm_cluster.qc(calls, remove=remove, **found.run["filters"], quiet=True)
    assert (len(again.samples), len(again.markers), len(again.run["findings"])) == (146, 397, 1)


def test_a_small_part_of_the_genome_removes_nobody():
    calls = outbred(m=60)
    calls.iloc[4] = calls.iloc[5]
    found = plm_cluster.qc(calls, quiet=True)
    assert flagged(found.samples, "id") == {"s5": "duplicate"}
    assert found.remove.empty


def test_one_of_each_group_of_duplicates_stays():
    pairs = np.array([[0, 3], [3, 5], [1, 2], [5, 6]])
    assert spare_duplicates(pairs, np.array([0.2, 0, 0, 0.3, 0.9, 0.1, 0.4])).nonzero()[0].tolist() == [0, 2, 3, 6]


def test_many_markers_are_sampled_from_the_common_ones(monkeypatch):
    monkeypatch.setattr(closest, "_MOST_MARKERS", 100)
    calls = outbred()
    calls.iloc[:, ::2] = 0
    calls.iloc[4] = calls.iloc[5]
    calls.iloc[6] = np.nan
    found = plm_cluster.qc(calls, quiet=True)
    assert found.run["markers_compared"] == 100
    assert found.run["typical_ibs"] < 0.7
    assert found.samples["closest"][4:7].tolist() == ["s5", "s4", pd.NA]


def test_swapped_sexes(tmp_path):
    sexes = np.repeat([1, 2], 75)
    sexes[[3, 80, 90]] = 2, 1, 0
    calls, path = with_sex_chromosome(tmp_path, np.random.default_rng(3).binomial(2, 0.5, (75, 60)), sexes)
    found = plm_cluster.qc(path, quiet=True)
    assert flagged(found.samples, "id") == {"s3": "sex", "s80": "sex"}
    assert found.samples["x_sex"].tolist() == ["male"] * 75 + ["female"] * 75
    assert not flagged(found.markers, "marker")
    np.testing.assert_allclose(found.markers["het"][340:], naive_qc.het(calls[sexes == 2].iloc[:, 340:]))
    np.testing.assert_allclose(found.samples["het"], naive_qc.het(calls.iloc[:, :340], axis=1))


def test_females_of_a_cross_may_be_homozygous_on_x(tmp_path):
    crossovers = np.random.default_rng(4).random((75, 60)) < 0.015
    crossovers[::2, 0] = True
    _, path = with_sex_chromosome(tmp_path, crossovers.cumsum(axis=1) % 2, np.repeat([1, 2], 75))
    found = plm_cluster.qc(path, quiet=True)
    assert (found.samples["x_het"][75:] == 0).sum() > 5
    assert not flagged(found.samples, "id")


def test_a_study_of_males_keeps_its_x(tmp_path):
    _, path = with_sex_chromosome(tmp_path, 2 * np.random.default_rng(3).binomial(1, 0.5, (75, 60)), [1] * 150)
    found = plm_cluster.qc(path, hwe=1e-6, quiet=True)
    assert found.markers["hwe_p"].isna().tolist() == [False] * 340 + [True] * 60
    assert set(found.samples["x_sex"]) == {"male"}


def test_markers_on_plinks_chromosome_0_are_not_on_one_chromosome(tmp_path):
    calls = outbred()
    calls.iloc[4] = calls.iloc[5]
    path = plm_cluster.convert(calls, out=tmp_path / "g.bed", quiet=True)
    path.with_suffix(".fam").write_text("".join(f"F{i // 3} {i % 3} 0 0 0 -9\n" for i in range(150)))
    assert plm_cluster.qc(path, out=tmp_path / "qc", quiet=True).remove.to_numpy().tolist() == [["F1", "2"]]
    assert len(plm_cluster.qc(path, remove=tmp_path / "qc/remove.tsv", quiet=True).samples) == 149


def test_dosages_keep_their_frequency_and_are_counted_as_calls(mode):
    calls = outbred(n=40, m=50)
    dosages = (calls + 0.2).clip(upper=2)
    found, of_calls = (plm_cluster.qc(source, mode=mode, quiet=True) for source in (dosages, calls))
    pd.testing.assert_frame_equal(found.samples, of_calls.samples)
    pd.testing.assert_frame_equal(found.markers.drop(columns="maf"), of_calls.markers.drop(columns="maf"))
    np.testing.assert_allclose(found.markers["maf"], naive_qc.minor_copies(dosages) / dosages.count() / 2)


def test_polyploids_have_no_hardy_weinberg_p():
    dosages = frame(np.random.default_rng(0).binomial(4, 0.4, (40, 50)))
    found = plm_cluster.qc(dosages, quiet=True)
    np.testing.assert_allclose(found.markers["het"], dosages.isin([1, 2, 3]).mean())
    assert found.markers["hwe_p"].isna().all()


def test_a_projected_store_is_refused(request):
    with pytest.raises(InputError, match="before `plm project`"):
        plm_cluster.qc(request.path.parent / "stored/projected-2.h5", quiet=True)


@pytest.mark.parametrize(
    ("command", "options"),
    [("scan", {}), ("forward", {}), ("resample", {"replicates": 3}), ("epistasis", {"condition": "none", "top": 5})],
)
def test_a_suspect_hit_gets_a_warning(command, options):
    calls = inbred(m=40)
    clean = calls.copy()
    calls.iloc[:30, 7] = 1
    run = getattr(plm_cluster, command)
    for genotypes, n_warnings in (clean, 0), (calls, 1):
        trait = genotypes["m7"] * (1 + genotypes["m9"]) + np.random.default_rng(0).normal(0, 0.5, len(calls))
        warnings = run(genotypes, pheno=trait.rename("y"), plain=True, quiet=True, **options).run["warnings"]
        suspects = [warning for warning in warnings if "badly genotyped" in warning]
        assert len(suspects) == n_warnings
    assert f"m7 may be badly genotyped: {(calls['m7'] == 1).sum()} of its 150 calls are heterozygous" in suspects[0]
    assert "m9" not in suspects[0]


def test_why_a_hit_is_suspect_among_outbred_samples():
    calls = outbred(missing=0)
    calls["m1"] = np.arange(150) % 2 * 2.0
    calls.iloc[::3, 2] = np.nan
    trait = calls["m1"] + 2 * calls["m2"].fillna(1) + np.random.default_rng(0).normal(0, 0.3, 150)
    (warning,) = plm_cluster.forward(calls, pheno=trait.rename("y"), kinship="none", quiet=True).run["warnings"]
    assert "m1 may be badly genotyped: 0 of its 150 calls are heterozygous, with a Hardy-Weinberg p" in warning
    assert "m2 may be badly genotyped: 50 of its 150 calls are missing" in warning


def test_a_hit_on_x_is_not_suspect_for_its_males(tmp_path):
    calls, path = with_sex_chromosome(
        tmp_path, np.random.default_rng(3).binomial(2, 0.5, (75, 60)), np.repeat([1, 2], 75)
    )
    trait = calls["m350"] + np.random.default_rng(0).normal(0, 0.3, 150)
    found = plm_cluster.forward(path, pheno=trait.rename("y"), kinship="none", quiet=True)
    assert naive_qc.hwe_scores(calls[["m350"]]) > 6
    assert (found.steps["marker"][0], found.run["warnings"]) == ("m350", [])


@pytest.mark.slow
def test_ranks_change_nothing_and_the_report_has_its_figures(sim, tmp_path):
    for ranks in 1, 3:
        filters = "--max-sample-missing", 0.025, "--max-het", 0.015, "--min-mac", 20
        done = plm("qc", sim / "genotypes.h5", *filters, "-o", tmp_path / f"on{ranks}", ranks=ranks)
        assert done.returncode == 0, done.stderr
    assert_same_run(tmp_path / "on1", tmp_path / "on3")
    assert 0 < len(read_table(tmp_path / "on3/samples.tsv")) < len(read_store(sim / "genotypes.h5")[0])
    assert "The samples are inbred" in plm_cluster.report(tmp_path / "on3", quiet=True).read_text()
    assert {"01-on3_samples.png", "02-on3_markers.png"} < {path.name for path in tmp_path.glob("on3/figures/*")}
