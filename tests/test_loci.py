"""`loci`: grouping, intervals and fine-mapping, for each kind of run and model."""

import json
import shutil
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import plm_cluster
from plm_cluster import InputError
from plm_cluster.backends.base import Backend
from plm_cluster.methods.loci.fine_mapping import fit_together
from plm_cluster.methods.loci.intervals import _thinning_outward
from plm_cluster.stats.algebra import NUMPY
from plm_cluster.stats.prior_variance import best_factors
from plm_cluster.stats.susie import Sums, Susie
from plm_cluster.tsv import table_text

from . import naive_loci
from .apart import Apart
from .helpers import ROOT, assert_same_tables, read_table
from .naive_models import FIXED, Models, kinship, population

NEAR = {"window": 150, "quiet": True}  # the markers are 100 bp apart


class Study(NamedTuple):
    """The genotypes, traits and map, and options that name them as files."""

    x: pd.DataFrame
    pheno: pd.DataFrame
    places: pd.DataFrame
    options: dict


def small_study(folder):
    x, pheno, places = population(3, n=300, m=60)
    pheno["sick"] = (pheno["y"] > pheno["y"].median()).astype(int)
    pheno["noise"] = np.random.default_rng(3).normal(size=len(x))
    pheno["paired"] = (x["m10"].fillna(1) - 1) * (x["m45"].fillna(1) - 1) * 1.5 + pheno["noise"]
    files = {"genotypes": folder / "x.tsv", "pheno": folder / "pheno.tsv", "map": folder / "map.tsv"}
    x.to_csv(files["genotypes"], sep="\t", index_label="id", na_rep="NA")
    pheno.to_csv(files["pheno"], sep="\t", index_label="id", na_rep="NA")
    places.to_csv(files["map"], sep="\t", index_label="marker")
    return Study(x, pheno, places, files | FIXED)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return small_study(tmp_path_factory.mktemp("loci"))


@pytest.fixture(scope="module")
def scanned(study, tmp_path_factory):
    out = tmp_path_factory.mktemp("scan")
    plm_cluster.scan(**study.options, trait="z,noise", kinship="none", out=out)
    return out


@pytest.mark.parametrize("kind", ["plain", "mixed", "nested"])
def test_tests_and_intervals_equal_the_naive_ones(kind, study, mode, tmp_path):
    x, pheno, places, options = study
    relationship = kinship(x) if kind == "mixed" else None
    of_kind = {"nested": {"nest": "family"}, "mixed": {"kinship": relationship}, "plain": {"kinship": "none"}}[kind]
    steps = plm_cluster.forward(**options, **of_kind, trait="z", out=tmp_path, mode=mode).steps
    found = plm_cluster.loci(tmp_path, kinship=relationship, window=0, quiet=True, mode=mode)
    models = Models(x, pheno, "z", kind == "nested", relationship, steps["marker"] if kind == "mixed" else ())
    assert found.loci["n_markers"].sum() == len(steps) > 2
    assert found.credible.empty == (kind == "nested")
    assert found.run["traits"]["z"]["reach"] == naive_loci.reach(models, places)
    of_one_marker = found.loci.query("n_markers == 1")
    assert len(of_one_marker)
    for locus in of_one_marker.itertuples():
        others = [name for name in steps["marker"] if name != locus.marker]
        region = found.regions.query(f"locus == {locus.locus}")
        expected = np.array([models.test(name, others)[0] for name in region["marker"]])
        np.testing.assert_allclose(region["p"], np.where(expected > 1, np.nan, expected), rtol=1e-4)
        np.testing.assert_allclose(
            region["r2"], naive_loci.adjusted_r2(models)[locus.marker][region["marker"]], atol=1e-8
        )
        ends = [*naive_loci.interval(models, places, locus.marker, others)]
        ends += found.credible.query(f"locus == {locus.locus}")["pos"].tolist()
        assert (locus.start, locus.end) == (min(ends), max(ends))


def test_fine_mapping_takes_the_runs_covariates_and_kinship(study, mode, tmp_path):
    x, pheno, _, options = study
    plm_cluster.scan(**options, trait="z", kinship=kinship(x), chrom="2", plain=True, out=tmp_path, mode=mode)
    region = plm_cluster.loci(tmp_path, kinship=kinship(x), whole_chromosome=True, quiet=True, mode=mode).regions
    models = Models(x, pheno, "z", relationship=kinship(x))
    markers = models.x[region["marker"]]
    columns = models.whiten @ np.column_stack([markers / markers.std(), models.y])
    fixed = models.whiten @ models.fixed
    columns -= fixed @ np.linalg.lstsq(fixed, columns, rcond=None)[0]
    expected = naive_loci.susie(columns[:, :-1], columns[:, -1], models.n - fixed.shape[1] + 1, n_rounds=12)
    assert len(region) == 30 and expected.max() > 0.9
    np.testing.assert_allclose(region["pip"], expected, atol=5e-3)


@pytest.mark.parametrize("select", [plm_cluster.forward, partial(plm_cluster.resample, replicates=4)])
def test_a_linked_marker_that_enters_beside_the_lead_is_a_locus_of_its_own(select, tmp_path):
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.binomial(2, 0.5, (300, 30)), [f"s{i}" for i in range(300)]).add_prefix("m")
    x["m20"] = x["m20"].where(rng.random(300) < 0.65, x["m3"])
    places = pd.DataFrame({"marker": x.columns, "chrom": 1, "pos": np.arange(1, 31) * 10**6})
    trait = (2 * x["m3"] + 0.8 * x["m20"] + rng.normal(size=300)).rename("y")
    select(x, pheno=trait, map=places, kinship="none", out=tmp_path, quiet=True)
    assert plm_cluster.loci(tmp_path, pheno=trait, map=places, quiet=True).loci["marker"].tolist() == ["m3", "m20"]


def test_a_weak_neighbour_with_a_long_interval_does_not_hide_the_leads_place_or_other_loci(tmp_path):
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.binomial(2, 0.5, (400, 60)), [f"s{i}" for i in range(400)]).add_prefix("m")
    x["m55"] = x["m11"].where(rng.random(400) < 0.6, x["m55"])  # a distant proxy of the weak marker
    x["m1"] = x["m0"].where(rng.random(400) < 0.9, x["m1"])  # and enough near ones to keep the reach short
    for number in range(14, 54, 2):
        x[f"m{number}"] = x[f"m{number + 1}"].where(rng.random(400) < 0.7, x[f"m{number}"])
    places = pd.DataFrame({"marker": x.columns, "chrom": 1, "pos": np.arange(1, 61) * 10**6})
    trait = (2 * x["m10"] + 0.3 * x["m11"] + 1.5 * x["m40"] + rng.normal(size=400)).rename("y")
    given = {"pheno": trait, "map": places, "quiet": True}
    model = plm_cluster.forward(x, kinship="none", support=True, out=tmp_path, **given).model.set_index("term")
    loci = plm_cluster.loci(tmp_path, **given).loci

    start, end = model.loc["m10", ["support_start", "support_end"]]
    assert model.at["m11", "support_end"] > model.at["m40", "pos"]
    assert loci[["marker", "n_markers"]].to_numpy().tolist() == [["m10", 2], ["m40", 1]]
    assert loci["end"][0] == end + (end - start)


def test_a_marker_that_stands_in_for_three_loci_is_not_a_fourth(tmp_path):
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.binomial(2, 0.5, (1000, 30)), [f"s{i}" for i in range(1000)]).add_prefix("m")
    source = rng.random(1000)
    x["m15"] = np.select([source < 0.32, source < 0.56, source < 0.8], [x["m5"], x["m25"], x["m28"]], x["m15"])
    places = pd.DataFrame({"marker": x.columns, "chrom": 1, "pos": np.arange(1, 31) * 10**7})
    trait = (0.7 * (x["m5"] + x["m25"] + x["m28"]) + rng.normal(size=1000)).rename("y")
    given = {"pheno": trait, "map": places, "quiet": True}
    plm_cluster.scan(x, kinship="none", out=tmp_path, **given)
    loci = plm_cluster.loci(tmp_path, **given).loci
    assert dict(zip(loci["marker"], loci["n_markers"], strict=True)) == {"m5": 2, "m25": 1, "m28": 1}


def test_a_locus_that_gains_an_effect_keeps_its_interval(data, tmp_path):
    """Two loci on the mice's chromosome 14 share their sets, and those explain both leads."""
    mice = {"genotypes": data / "mice/mouse_hs1940.bed", "pheno": data / "mice/pheno.tsv", "trait": "pheno6"}
    model = plm_cluster.forward(**mice, support=True, out=tmp_path, quiet=True).model.set_index("term")
    loci = plm_cluster.loci(tmp_path, quiet=True).loci.set_index("marker").query("chrom == '14'")
    supports = model.loc[loci.index]
    assert len(loci) == 2
    assert (loci["end"] - loci["start"] < 2 * (supports["support_end"] - supports["support_start"])).all()


def test_hits_that_the_scan_did_not_write_are_warned_of(study, scanned, tmp_path):
    plm_cluster.scan(**study.options, trait="z", kinship="none", max_p=1e-8, out=tmp_path)
    assert "only the markers with p up to 1e-08" in plm_cluster.loci(tmp_path, **NEAR).run["warnings"][0]
    assert not plm_cluster.loci(tmp_path, max_p=1e-8, **NEAR).run["warnings"]
    assert not plm_cluster.loci(scanned, **NEAR).run["warnings"]


def test_an_effect_in_two_regions_has_one_credible_set(tmp_path):
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.binomial(2, 0.5, (400, 30)), [f"s{i}" for i in range(400)]).add_prefix("m")
    x["m12"] = x["m12"].where(rng.random(400) < 0.7, x["m14"])
    places = pd.DataFrame({"marker": x.columns, "chrom": 1, "pos": np.arange(1, 31) * 100})
    trait = (2.5 * x["m5"] + 0.8 * x["m12"] + 1.5 * x["m14"] + rng.normal(size=400)).rename("y")
    plm_cluster.scan(x, pheno=trait, map=places, kinship="none", out=tmp_path, quiet=True)
    found = plm_cluster.loci(tmp_path, pheno=trait, map=places, window=250, quiet=True)
    assert found.loci["marker"].tolist() == ["m5", "m14"]
    assert found.credible[["locus", "marker"]].to_numpy().tolist() == [[1, "m5"], [2, "m14"], [2, "m12"]]
    assert found.loci["end"][0] < 1300 and "m12" in found.regions.query("locus == 1")["marker"].tolist()


def fitted(sums, times):
    fit = Susie(sums)
    steps = fit.steps()
    with suppress(StopIteration):
        effects = next(steps)
        while True:
            effects = steps.send(times(effects))
    return fit


@pytest.mark.parametrize(("deviates", "n_sets"), [((9, 4), 1), ((9, 5), 2), ((4, 0), 1)])
def test_only_a_later_set_needs_strong_evidence(deviates, n_sets):
    sums = 10.0 * np.append(deviates, np.zeros(28))
    fit = fitted(Sums(np.full(30, 100.0), sums, trait_squares=1.0, n=np.inf), lambda effects: 100 * effects)
    assert len(fit.credible_sets(lambda markers: np.eye(len(markers)), takes_all=False)) == n_sets
    assert len(fit.credible_sets(lambda markers: np.eye(len(markers)), takes_all=True)) == np.count_nonzero(deviates)


def test_spare_effects_give_no_marker_a_chance():
    sums = np.append(9.0, np.full(29, 1.2)) * 10  # one marker has z = 9, and the others a little more than chance
    fit = fitted(Sums(np.full(30, 100.0), sums, trait_squares=1.0, n=np.inf), lambda effects: 100 * effects)
    assert fit.inclusion_probabilities(counts_all=True)[1:].min() > 0.2
    np.testing.assert_allclose(fit.inclusion_probabilities(counts_all=False), np.arange(30) == 0, atol=1e-6)


@pytest.mark.parametrize("seed", range(12))
def test_the_prior_variance_is_the_best_of_a_fine_grid(seed):
    rng = np.random.default_rng(seed)
    s2 = np.exp(rng.normal(size=200))
    z2 = rng.chisquare(1, 200) * rng.uniform(0.7, 1.3)
    z2[0] += 10 * (seed % 4)

    def loss(log_variance):
        spread = np.sqrt(1 + np.exp(log_variance) / s2)
        log_factors = z2 / 2 * (1 - spread**-2) - np.log(spread)
        return -special.logsumexp(log_factors, b=1 / 200)

    start = min(np.arange(-10, 8, 0.1), key=loss)
    best = optimize.minimize_scalar(loss, bounds=(start - 0.1, start + 0.1), options={"xatol": 1e-9})
    for earlier in 0, np.exp(best.x + 0.2), np.exp(best.x - 0.2):
        found = best_factors(z2, s2, earlier)
        assert (found is None) == (best.fun > 0)
        if found:
            assert found.prior_variance == pytest.approx(np.exp(best.x), rel=1e-4)
            assert found.log_mean() == pytest.approx(-best.fun, abs=1e-10)


def test_the_written_regions_are_the_returned_ones(scanned, tmp_path, monkeypatch):
    monkeypatch.setattr("plm_cluster.tables.loci._PIECE_LOCI", 2)
    found = plm_cluster.loci(scanned, out=tmp_path, **NEAR)
    assert len(found.loci) > 2
    assert (tmp_path / "regions.tsv").read_text() == table_text(found.regions)


def test_the_mice_equal_susie_in_r(data, tmp_path):
    mice = {"genotypes": data / "mice/mouse_hs1940.bed", "pheno": data / "mice/pheno.tsv", "trait": "pheno1"}
    plm_cluster.scan(**mice, chrom="17,5", plain=True, quiet=True, out=tmp_path)
    found = plm_cluster.loci(tmp_path, whole_chromosome=True, quiet=True)
    pips, sets = (
        read_table(data / f"models/susie_pheno1.{name}.tsv").query("run == 'tight'") for name in ("pip", "sets")
    )
    assert found.regions.groupby("chrom").size().to_dict() == {"17": 458, "5": 627}
    ours = found.regions.set_index("index")["pip"]
    np.testing.assert_allclose(ours[pips["index"]], pips["pip"], atol=1e-3)
    assert ours.drop(pips["index"]).max() < 0.011
    our_sets = {frozenset(rows["marker"]): rows.iloc[0] for _, rows in found.credible.groupby(["locus", "set"])}
    assert len(our_sets) == len(sets)
    for row in sets.itertuples():
        described = our_sets[frozenset(row.markers.split(","))][["coverage", "min_abs_r", "log_bf"]]
        np.testing.assert_allclose(described.astype(float), [row.coverage, row.min_abs_r, row.log_bf], rtol=1e-3)


def fine_mapped(x, y):
    x = (x - x.mean(axis=0)) / x.std(axis=0, ddof=1)
    y = y - y.mean()
    fit = fitted(Sums((x * x).sum(axis=0), y @ x, y @ y, len(y)), lambda b: x @ b @ x)
    sets = fit.credible_sets(lambda some: np.corrcoef(x[:, some].T), takes_all=True)
    return [found.markers.tolist() for found in sets]


def test_noise_has_no_credible_set_and_twins_share_one():
    rng = np.random.default_rng(0)
    x = rng.binomial(2, 0.3, (400, 200)).astype(float)
    assert not any(fine_mapped(x, rng.normal(size=400)) for _ in range(20))
    x[:, 100:140] = x[:, [7]]  # 95% would leave two of these out
    assert fine_mapped(x, x[:, 7] + rng.normal(size=400)) == [[7, *range(100, 140)]]


@pytest.mark.parametrize("relatives", ["none", "auto"])
def test_a_status_has_the_score_tests_of_its_scan(relatives, study, tmp_path):
    x, *_, options = study
    of_relatives = {"kinship": kinship(x) if relatives == "auto" else "none"}
    tests = plm_cluster.scan(**options, **of_relatives, trait="sick", model="logistic", plain=True, out=tmp_path).scan
    found = plm_cluster.loci(tmp_path, **of_relatives, max_p=0.01, **NEAR)
    assert found.run["traits"]["sick"]["model"] == ("logistic-mixed" if relatives == "auto" else "logistic")
    np.testing.assert_allclose(found.regions["p"], tests.set_index("marker")["p"][found.regions["marker"]], rtol=1e-5)
    assert found.regions["pip"].max() > 0.3


def test_markers_on_either_side_of_one_cause_are_one_locus(tmp_path):
    examples = {"genotypes": ROOT / "examples/lines.hmp.txt.gz", "pheno": ROOT / "examples/traits.csv"}
    n_hits = plm_cluster.scan(**examples, factors="family", quiet=True, out=tmp_path).thresholds["n_bonferroni"][0]
    loci = plm_cluster.loci(tmp_path, quiet=True).loci
    assert loci.query("chrom == '5'")["marker"].tolist() == ["m1636"] and loci["n_markers"].sum() == n_hits


def test_every_hit_is_in_one_locus_whose_lead_is_near_or_explains_it(study, scanned, monkeypatch):
    monkeypatch.setattr("plm_cluster.commands.loci.with_rivals", lambda *_: [])
    x, pheno, places, _ = study
    found = plm_cluster.loci(scanned, **NEAR)
    left = read_table(scanned / "scan.tsv").query("trait == 'z' and p <= 0.05 / 60").set_index("marker")["neg_log10_p"]
    r2 = naive_loci.adjusted_r2(Models(x, pheno, "z"))
    assert 1 < len(found.loci) < len(left) and found.run["traits"]["noise"]["n_loci"] == 0
    for locus in found.loci.itertuples():
        assert locus.marker == left.idxmax()
        near = places.loc[left.index]
        is_linked = r2[locus.marker][left.index] * left.max() >= 0.2 * left
        is_taken = (near["chrom"] == int(locus.chrom)) & (((near["pos"] - locus.pos).abs() <= 150) | is_linked)
        assert locus.n_markers == is_taken.sum()
        left = left[~is_taken]
    assert left.empty
    cut = plm_cluster.loci(scanned, top=1, **NEAR)
    assert cut.loci.equals(found.loci[:1]) and "weaker hits" in cut.run["warnings"][0]
    assert len(plm_cluster.loci(scanned, trait="noise", max_p=0.2, **NEAR).loci)
    assert list(plm_cluster.loci(scanned, trait="noise", **NEAR).loci) == list(found.loci)


def test_markers_in_ld_share_their_inclusion(study, tmp_path):
    options = study.options | {"trait": "z", "kinship": "none"}
    resampled = plm_cluster.resample(**options, replicates=8, fraction=0.4, out=tmp_path)
    found = plm_cluster.loci(tmp_path, whole_chromosome=True, quiet=True).loci
    on_chromosome = resampled.replicates.groupby("chrom")["replicate"].nunique() / 8
    assert found.set_index("chrom")["rmip"].to_dict() == on_chromosome.to_dict()
    assert set(found["marker"]) == set(resampled.rmip.drop_duplicates("chrom")["marker"])


@pytest.mark.parametrize("test", ["linear", "genotype-interaction"])
def test_each_side_of_a_pair_is_mapped_by_its_interaction(test, study, tmp_path):
    x, pheno, _, options = study
    plm_cluster.epistasis(**options, trait="paired", test=test, kinship="none", condition="none", top=30, out=tmp_path)
    found = plm_cluster.loci(tmp_path, top=2, quiet=True)
    assert found.loci[["marker", "partner"]].to_numpy().tolist() == [["m10", 2], ["m45", 1]]
    assert (found.loci["end"] - found.loci["start"]).max() < 1000
    assert found.credible["marker"].tolist() == (["m10", "m45"] if test == "linear" else [])
    if test == "linear":
        models = Models(x, pheno, "paired")
        centred = models.x - models.x.mean()
        _, before, _ = models.fit(["m10", "m45"])
        _, after, rank = models.fit(["m10", "m45"], centred["m11"] * centred["m45"])
        p = stats.f.sf((before - after) / after * (models.n - rank), 1, models.n - rank)
        neighbour = found.regions.query("locus == 1 and marker == 'm11'")
        assert neighbour["p"].item() == pytest.approx(p, rel=1e-8, abs=0)


def test_the_sides_of_a_linked_pair_are_not_mapped_by_dominance(study, tmp_path):
    x, pheno, _, options = study
    pheno = pheno.assign(overdominant=3.0 * (x["m10"] == 1) + pheno["noise"])
    of_trait = {"pheno": pheno, "trait": "overdominant", "kinship": "none", "condition": "m10", "chrom": "1"}
    pairs = plm_cluster.epistasis(**options | of_trait, top=30, out=tmp_path).pairs
    regions = plm_cluster.loci(tmp_path, pheno=pheno, max_p=1, quiet=True).regions
    assert "m10" in set(regions["marker"]) and regions["p"].min() > pairs["p_nominal"].min() / 10


def test_the_record_has_the_choices_of_the_run(study, tmp_path):
    scanned = plm_cluster.scan(**study.options, trait="z", out=tmp_path)
    assert "kinship" in scanned.run["choices"]
    assert plm_cluster.loci(tmp_path, quiet=True).run["choices"] == scanned.run["choices"]


def test_a_locus_without_its_own_chromosome_in_the_kinship(study, tmp_path):
    tests = plm_cluster.scan(**study.options, trait="z", loco=True, plain=True, out=tmp_path).scan.set_index("marker")
    regions = plm_cluster.loci(tmp_path, whole_chromosome=True, max_p=0.2, quiet=True).regions
    assert set(regions["chrom"]) == {"1", "2"}
    np.testing.assert_allclose(regions["p"], tests["p"][regions["marker"]], rtol=1e-6)


def test_a_crowded_region_keeps_its_strongest_markers_and_no_filtered_one(study, tmp_path, monkeypatch):
    options = study.options | {"trait": "z", "chrom": "2", "plain": True, "min_maf": 0.4}
    tests = plm_cluster.scan(**options, out=tmp_path).scan
    assert plm_cluster.loci(tmp_path, whole_chromosome=True, quiet=True).regions["marker"].equals(tests["marker"])
    monkeypatch.setattr("plm_cluster.methods.loci.mapping._MOST_MARKERS", 3)
    regions = plm_cluster.loci(tmp_path, whole_chromosome=True, quiet=True).regions
    assert len(tests) < 30 and set(regions["marker"]) == set(tests.nsmallest(3, "p")["marker"])


@pytest.mark.usefixtures("rough_figures")
def test_markers_with_no_position(study, scanned, tmp_path):
    places = study.places.astype({"pos": "Int64"})
    placed = plm_cluster.loci(scanned, **NEAR).loci.iloc[0]
    places.loc[placed["marker"], "pos"] = None
    by_proxy = plm_cluster.loci(scanned, map=places, **NEAR).loci.iloc[0]
    assert pd.isna(by_proxy["pos"]) and by_proxy["start"] < placed["pos"] < by_proxy["end"]

    plm_cluster.scan(**study.options | {"map": None}, trait="z", out=tmp_path / "scan")
    found = plm_cluster.loci(tmp_path / "scan", quiet=True, out=tmp_path / "loci")
    assert found.loci["start"].isna().all() and placed["marker"] in found.credible["marker"].tolist()
    assert "Each marker is tested alone" in plm_cluster.report(tmp_path / "loci", quiet=True).read_text()


def test_a_long_chromosome_is_thinned_but_reaches_both_ends():
    places = _thinning_outward(1_000_000, 5_000_000)
    assert len(places) < 5000 and places[[0, -1]].tolist() == [0, 4_999_999]
    assert np.isin(np.arange(999_488, 1_000_513), places).all()
    assert (np.diff(places) <= 1 + np.abs(places[1:] - 1_000_000) / 50).all()


class BackendApart(Apart):
    device = "apart"

    def centred(self, genotypes, positions, coding, samples):
        return tuple(
            map(self.to_backend, Backend.centred(NUMPY, genotypes.values, positions.values, coding, samples.values))
        )


@pytest.mark.parametrize("of_model", [{"trait": "z,sick"}, {"trait": "z", "nest": "family"}])
def test_no_array_of_a_back_end_is_taken_for_the_hosts(of_model, study, tmp_path, monkeypatch):
    plm_cluster.forward(**study.options, **of_model, out=tmp_path / "run")
    monkeypatch.setattr("plm_cluster.methods.loci.mapping._MOST_MARKERS", 15)
    plm_cluster.loci(tmp_path / "run", **NEAR, out=tmp_path / "host")
    apart = BackendApart()
    monkeypatch.setattr("plm_cluster.run.job.Job.backend_with_room", lambda *_: apart)
    monkeypatch.setattr("plm_cluster.engine.machine.Machine.spare_device_bytes", 1 << 30)  # for batches of loci
    plm_cluster.loci(tmp_path / "run", **NEAR, out=tmp_path / "apart")
    assert "products" in apart.used
    assert_same_tables(tmp_path / "host", tmp_path / "apart")


def test_a_batch_shrinks_to_fit_the_gpu_and_changes_no_digit(scanned, monkeypatch):
    sizes = []

    def fit_and_count(batch, algebra):
        sizes.append(len(batch))
        fit_together(batch, algebra)

    monkeypatch.setattr("plm_cluster.methods.loci.mapping.fit_together", fit_and_count)
    monkeypatch.setattr("plm_cluster.run.job.Job.backend_with_room", lambda *_: BackendApart())
    region_bytes = 8 * 30 * 300  # a chromosome's columns
    regions = {}
    for n_copies in 5, 7, 100:
        monkeypatch.setattr("plm_cluster.engine.machine.Machine.spare_device_bytes", n_copies * region_bytes)
        sizes.clear()
        found = plm_cluster.loci(scanned, **NEAR)
        regions[max(sizes)] = found.regions
    assert list(regions) == [1, 2, len(found.loci)]
    assert all(table.equals(regions[1]) for table in regions.values())


def test_inputs_that_have_moved_or_changed(tmp_path):
    _, pheno, _, options = small_study(tmp_path)
    plm_cluster.scan(**options, trait="z", out=tmp_path / "scan")
    expected = plm_cluster.loci(tmp_path / "scan", **NEAR).loci
    options["genotypes"].unlink()  # the run's conversion serves
    moved = shutil.move(options["pheno"], tmp_path / "moved.tsv")
    with pytest.raises(InputError, match=r"pheno\.tsv, which is no longer there\. Say where it is with --pheno"):
        plm_cluster.loci(tmp_path / "scan", **NEAR)
    assert plm_cluster.loci(tmp_path / "scan", pheno=moved, **NEAR).loci.equals(expected)
    with pytest.raises(InputError, match="z has 295 samples, and had 296"):
        plm_cluster.loci(tmp_path / "scan", pheno=pheno[:-1], **NEAR)
    pheno.assign(z=pheno["y"]).to_csv(options["pheno"], sep="\t", index_label="id")
    with pytest.raises(InputError, match=r"pheno\.tsv is not as the run in .* had it"):
        plm_cluster.loci(tmp_path / "scan", **NEAR)


def test_what_is_refused(study, scanned, tmp_path):
    x, pheno, *_ = study
    plm_cluster.scan(x, pheno=pheno, trait="z", quiet=True, out=tmp_path / "frames")
    plm_cluster.dist(x, quiet=True, out=tmp_path / "dist")
    damaged = shutil.copytree(scanned, tmp_path / "damaged")
    (damaged / "scan.tsv").write_text("trait\n")
    for folder, options, message in (
        (tmp_path, {}, "holds no finished run"),
        (tmp_path / "dist", {}, "holds a run of `plm dist`"),
        (tmp_path / "frames", {}, "pheno was a DataFrame in Python"),
        (damaged, {}, r"scan\.tsv is damaged"),
        (scanned, {"trait": "noize"}, 'no "noize". Did you mean "noise"'),
        (scanned, {"out": scanned, "overwrite": True}, "plm scan"),
    ):
        with pytest.raises(InputError, match=message):
            plm_cluster.loci(folder, **options, quiet=True)
    assert json.loads((scanned / "run.json").read_text())["command"] == "scan"
