"""`--kinship auto`: the structure S, the choice of each trait's model, and the matrix that is made in memory."""

import json
import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import plm_cluster
from plm_cluster import InputError
from plm_cluster.options import RUNS
from plm_cluster.options.config import read_config
from plm_cluster.run import saved
from plm_cluster.study.marker_kinship import MarkerKinship

from .helpers import assert_same_run, python, read_store, read_table, stop_at
from .naive_models import imputed, kinship

N_MARKERS = 512
CPU = {"mode": "cpu", "quiet": True}


def two_peoples(fst=0.1, n=160, seed=0):
    """Independent markers on four chromosomes, with some calls missing, and traits on different samples."""
    rng = np.random.default_rng(seed)
    people = np.arange(n) % 2
    ancestral = rng.uniform(0.3, 0.7, N_MARKERS)
    freqs = rng.beta(ancestral * (1 / fst - 1), (1 - ancestral) * (1 / fst - 1), (2, N_MARKERS))
    calls = rng.binomial(2, freqs[people]).astype(float)
    ids = [f"s{number}" for number in range(n)]
    x = pd.DataFrame(calls, ids, [f"m{number}" for number in range(N_MARKERS)]).mask(rng.random(calls.shape) < 0.02)
    genetic = calls @ rng.normal(0, 0.1, N_MARKERS)
    pheno = pd.DataFrame({name: genetic + rng.normal(size=n) for name in ("y", "one_people", "half", "z")}, ids)
    pheno.loc[people == 1, "one_people"] = np.nan
    pheno.loc[np.arange(n) % 4 < 2, "half"] = np.nan
    pheno["people"] = np.array(["a", "b"])[people]
    pheno["plot"] = rng.choice(list("pqr"), n)
    pheno["age"] = rng.normal(size=n)
    pheno["status"] = (pheno["y"] > pheno["y"].median()).astype(int)
    places = pd.DataFrame({"chrom": np.arange(N_MARKERS) // 128 + 1, "pos": 1 + np.arange(N_MARKERS)}, x.columns)
    return x, pheno, places


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("peoples")
    x, pheno, places = two_peoples()
    pheno.to_csv(folder / "pheno.tsv", sep="\t", index_label="id", na_rep="NA")
    store = plm_cluster.convert(x, map=places, out=folder / "g.h5", quiet=True)
    return {"genotypes": store, "pheno": folder / "pheno.tsv", "trait": "y", "quiet": True}


def judgement(result):
    (only,) = result.run["choices"]["kinship"]
    return only


def one_chromosome(places):
    return places.assign(chrom=1, pos=200_000 * places["pos"])


def models(result):
    return {trait: record["model"] for trait, record in result.run["traits"].items()}


@pytest.mark.parametrize(
    ("has_map", "dosages", "factors"), [(True, False, []), (True, True, ["plot", "people"]), (False, False, ["people"])]
)
def test_the_structure_equals_its_formula(has_map, dosages, factors, monkeypatch):
    monkeypatch.setattr("plm_cluster.study.structure._MARKERS", N_MARKERS)
    monkeypatch.setattr("plm_cluster.methods.structure._SAMPLES_AT_ONCE", 50)
    x, pheno, places = two_peoples()
    x.iloc[2:, ::7] = 0.0
    x = x * 0.9 + 0.1 if dosages else x
    given = {"map": places if has_map else None, "covariates": "age", "factors": factors}
    found = judgement(plm_cluster.fit(x, pheno=pheno, trait="y", **given, quiet=True))

    centred = (imputed(x) - x.mean()).to_numpy()
    is_common = centred.std(axis=0) > 0.3
    centred = centred[:, is_common]
    of_factors = np.column_stack([np.ones(len(x)), *(pd.get_dummies(pheno[name]).iloc[:, 1:] for name in factors)])
    fixed = np.column_stack([of_factors, pheno["age"]])
    rest, rest_of_factors = (
        centred - columns @ np.linalg.lstsq(columns, centred)[0] for columns in (fixed, of_factors)
    )
    along = np.arange(N_MARKERS) / N_MARKERS
    chrom = places["chrom"].to_numpy() if has_map else np.where(along < 0.4, 1, np.where(along >= 0.6, 2, np.nan))
    r2 = np.corrcoef(rest.T)[chrom[is_common, None] < chrom[is_common]] ** 2
    assert found["structure"] == pytest.approx(
        np.median(r2) / stats.beta(0.5, (len(x) - fixed.shape[1] - 1) / 2).median(), abs=0.006
    )
    left = (rest_of_factors**2).sum() / (len(x) - of_factors.shape[1]) / ((centred**2).sum() / (len(x) - 1))
    assert found["factor_share"] == pytest.approx(1 - left, abs=6e-4)


def test_unrelated_samples_keep_least_squares():
    x, pheno, places = two_peoples(fst=1e-4)
    result, plain = (
        plm_cluster.scan(x, map=places, pheno=pheno, trait="y", plain=is_plain, **CPU) for is_plain in (False, True)
    )
    assert judgement(result)["structure"] == pytest.approx(1, abs=0.06)
    assert models(result) == {"y": "linear"}
    pd.testing.assert_frame_equal(result.scan[list(plain.scan)], plain.scan)


def test_the_options_that_leave_nothing_to_choose(study):
    results = [plm_cluster.scan(**study, mode="cpu", **options) for options in ({"plain": True}, {"kinship": "none"})]
    assert all(models(result) == {"y": "linear"} and "choices" not in result.run for result in results)
    pd.testing.assert_frame_equal(results[0].scan, results[1].scan[list(results[0].scan)])
    with pytest.raises(InputError, match="cannot go with --kinship none"):
        plm_cluster.scan(**study, kinship="none", loco=True)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda x, places: {"genotypes": x.iloc[:, :499], "map": places[:499]}, "few_markers"),
        (lambda x, places: {"genotypes": x.iloc[:, :499]}, "few_markers"),
        (lambda x, places: {"genotypes": x, "map": one_chromosome(places), "factors": "people"}, "one_chromosome"),
        (lambda x, places: {"genotypes": x, "map": places.assign(chrom=1)}, "one_chromosome"),
        (lambda x, places: {"genotypes": x, "map": places, "nest": "plot"}, "nest"),
    ],
)
def test_what_cannot_be_judged_keeps_least_squares_and_says_so(change, reason, capsys):
    x, pheno, places = two_peoples()
    result = plm_cluster.forward(**change(x, places), pheno=pheno, trait="y", steps=1, mode="cpu")
    assert judgement(result) == {"traits": ["y"], "is_related": False, "reason": reason}
    assert capsys.readouterr().out.count("No kinship: ") == 1


@pytest.mark.parametrize(("fst", "model"), [(0.001, "linear"), (0.1, "mixed")])
def test_one_chromosome_is_judged_by_its_distant_markers(fst, model):
    x, pheno, places = two_peoples(fst)
    result = plm_cluster.scan(x, map=one_chromosome(places), pheno=pheno, trait="y", **CPU)
    assert judgement(result)["reason"] == "structure" and result.run["traits"]["y"]["model"] == model


def test_one_chromosome_of_much_structure_stops_and_asks():
    x, pheno, places = two_peoples(fst=0.3, n=400)
    given = {"map": one_chromosome(places), "pheno": pheno, "trait": "y", **CPU}
    with pytest.raises(InputError, match=r"one chromosome cannot allow for that.*add --kinship none"):
        plm_cluster.scan(x, **given)
    assert "inflation factor" in plm_cluster.scan(x, **given, kinship="none").run["warnings"][-1]


@pytest.mark.parametrize(("fst", "model"), [(0.001, "linear"), (0.2, "mixed")])
def test_a_sparse_panel_is_judged_if_it_has_several_chromosomes(fst, model):
    x, pheno, places = two_peoples(fst)
    places = places[:100].assign(chrom=np.arange(100) // 10 + 1)
    result = plm_cluster.scan(x.iloc[:, :100], map=places, pheno=pheno, trait="y", **CPU)
    assert judgement(result)["cut"] == 1.5 and result.run["traits"]["y"]["model"] == model


def test_a_family_design_has_the_higher_cut():
    """Two peoples are fitted. Within them, two smaller groups that are not fitted leave an S between the cuts."""
    parts = [two_peoples(fst=0.04, n=200, seed=seed) for seed in (1, 2)]
    x, pheno = (pd.concat([part[place] for part in parts], ignore_index=True) for place in (0, 1))
    pheno["family"] = np.repeat(["f", "g"], 200)
    pheno["is_g"] = np.repeat([0, 1], 200)
    given = {"map": parts[0][2], "pheno": pheno, "trait": "y", "quiet": True}
    family, slope = (
        judgement(plm_cluster.fit(x, **given, **terms)) for terms in ({"factors": "family"}, {"covariates": "is_g"})
    )
    assert 1.1 < family["structure"] == slope["structure"] < 1.4
    assert (family["cut"], family["is_related"]) == (1.4, False)
    assert (slope["cut"], slope["is_related"]) == (1.1, True)


def test_each_trait_has_its_own_model_and_each_set_of_samples_one_matrix(study, monkeypatch, tmp_path):
    made = []
    among = MarkerKinship.among
    monkeypatch.setattr(
        MarkerKinship, "among", lambda self, *arguments: made.append(arguments[0].sum()) or among(self, *arguments)
    )
    given = study | {"trait": "y,one_people,half,z", "mode": "cpu"}
    together = plm_cluster.scan(**given, out=tmp_path)
    assert list(models(together).items()) == [
        ("y", "mixed"),
        ("one_people", "linear"),
        ("half", "mixed"),
        ("z", "mixed"),
    ]
    assert made == [160, 80]
    alone = [plm_cluster.scan(**given | {"trait": trait}).scan for trait in models(together)]
    pd.testing.assert_frame_equal(together.scan, pd.concat(alone, ignore_index=True), rtol=1e-6)

    log = (tmp_path / "run.log").read_text()
    assert log.count('Mixed model for "y", "z", "half": the structure S is ') == 1
    assert log.count('No kinship for "one_people": the structure S is ') == 1


@pytest.mark.parametrize(
    ("command", "options", "table"),
    [
        ("scan", {}, "scan"),
        ("forward", {"steps": 2, "enter": 1}, "steps"),
        ("resample", {"steps": 2, "enter": 1, "replicates": 2}, "replicates"),
        ("epistasis", {"top": 5}, "pairs"),
    ],
)
def test_the_matrix_in_memory_is_that_of_an_even_sample_whatever_is_tested(
    command, options, table, study, mode, monkeypatch
):
    monkeypatch.setattr("plm_cluster.models.relatedness.KINSHIP_MARKERS", 128)
    x, _ = read_store(study["genotypes"])
    matrix = kinship(x.iloc[np.arange(len(x)) % 4 >= 2, ::4])
    given = study | options | {"trait": "half", "extract": list(x)[130:170], "min_maf": 0.3, "mode": mode}
    ours, theirs = (getattr(plm_cluster, command)(**given, kinship=source) for source in ("auto", matrix))
    assert models(ours) == models(theirs) == {"half": "mixed"}
    assert ours.run["traits"]["half"]["vg"] == pytest.approx(theirs.run["traits"]["half"]["vg"], rel=1e-6)
    pd.testing.assert_frame_equal(getattr(ours, table), getattr(theirs, table), rtol=1e-6)


@pytest.mark.parametrize("no_matrix", ["", "1"])
def test_few_markers_of_unlike_frequencies_are_standardised(no_matrix, mode, monkeypatch):
    x, pheno, places = two_peoples()
    x.iloc[10:, ::2] = 0.0
    freq = x.mean() / 2
    matrix = kinship(x / np.sqrt(2 * freq * (1 - freq)))
    given = {"map": places, "pheno": pheno, "trait": "y", "mode": mode, "quiet": True}
    theirs = plm_cluster.scan(x, **given, kinship=matrix)
    monkeypatch.setenv("PLM_NO_MATRIX", no_matrix)
    ours = plm_cluster.scan(x, **given)
    assert ours.run["choices"]["standardised"]
    tolerance = 0.1 if no_matrix else 1e-6
    assert ours.run["traits"]["y"]["vg"] == pytest.approx(theirs.run["traits"]["y"]["vg"], rel=tolerance)
    assert ours.scan["F"].max() == pytest.approx(theirs.scan["F"].max(), rel=tolerance)


@pytest.mark.parametrize("is_given", [False, True])
def test_a_matrix_that_cannot_be_decomposed_is_refused_even_by_a_dry_run(study, is_given):
    matrix = kinship(read_store(study["genotypes"])[0]) if is_given else "auto"
    with pytest.raises(InputError, match=r"kinship of 160 samples needs 1.02 MB of host memory .* --kinship none"):
        plm_cluster.scan(**study, kinship=matrix, mode="cpu", host_memory="900K", dry_run=True)


def test_fit_says_how_long_its_kinship_should_take(study, monkeypatch, capsys):
    monkeypatch.setattr("plm_cluster.study.expected_time.LEAST_SECONDS", 0)
    plm_cluster.fit(study["genotypes"], pheno=study["pheno"], trait="y")
    assert "The mixed model should take about" in capsys.readouterr().out


def test_independent_markers_have_a_structure_of_1_in_few_samples():
    rng = np.random.default_rng(0)
    runs = [plm_cluster.scan(rng.uniform(0, 2, (12, 600)), pheno=rng.normal(size=12), **CPU) for _ in range(4)]
    assert np.mean([run.run["choices"]["kinship"][0]["structure"] for run in runs]) == pytest.approx(1, abs=0.06)


def test_loco_needs_no_folder(study, mode, tmp_path):
    plm_cluster.kinship(study["genotypes"], loco=True, components=0, out=tmp_path, **CPU)
    given = study | {"trait": "y,z", "chrom": "2,4", "loco": True, "mode": mode}
    ours, theirs = (plm_cluster.scan(**given, kinship=source) for source in ("auto", tmp_path))
    assert list(ours.run["traits"]["z"]["loco"]) == ["2", "4"]
    pd.testing.assert_frame_equal(ours.scan, theirs.scan, rtol=1e-6)
    with pytest.raises(InputError, match="--loco needs markers on 2 or more chromosomes"):
        plm_cluster.scan(two_peoples()[0], pheno=study["pheno"], trait="y", loco=True, **CPU)


@pytest.mark.parametrize("test", ["mdr", "odds-ratio"])
def test_a_test_with_no_mixed_model_stops_on_related_samples(test, study, tmp_path):
    given = study | {"trait": "status", "test": test, "extract": ["m1", "m200", "m400"], "mode": "cpu", "out": tmp_path}
    for dry_run in (True, False):
        with pytest.raises(
            InputError, match=r"status are related: the structure S is .*--test logistic.*--kinship none"
        ):
            plm_cluster.epistasis(**given, dry_run=dry_run)
    assert len(plm_cluster.epistasis(**given, kinship="none").pairs) == 3


@pytest.mark.parametrize("test", ["auto", "boost", "correlation", "hsic"])
def test_the_other_tests_of_a_status_take_the_mixed_model(test, study):
    given = study | {"trait": "status", "test": test, "extract": ["m1", "m200", "m400"], "mode": "cpu"}
    assert models(plm_cluster.epistasis(**given)) == {"status": "logistic-mixed"}
    assert models(plm_cluster.epistasis(**given, factors="people")) == {"status": "logistic"}


def test_the_jobs_of_a_run_share_one_choice(study, tmp_path, monkeypatch):
    given = study | {"trait": "y,one_people,z", "steps": 2, "enter": 1, "mode": "cpu"}
    plm_cluster.forward(**given, out=tmp_path / "whole")
    plm_cluster.forward(**given, part="1/2", out=tmp_path / "parts")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        stop_at(patch, 1)
        plm_cluster.forward(**given, out=tmp_path / "stopped")

    monkeypatch.delattr("plm_cluster.study.choice.judge")
    monkeypatch.delattr("plm_cluster.study.relatives.spread_of_variances")
    plm_cluster.forward(**given, out=tmp_path / "stopped")
    plm_cluster.forward(**given, part="2/2", out=tmp_path / "parts")
    path = tmp_path / "parts/parts/2-of-2.part"
    whole_part = path.read_bytes()
    part = saved.Saved(path)
    entries = [(key, part.raw(key)) for key in part.places]
    part.header["choices"]["kinship"][0]["is_related"] = False
    path.unlink()
    saved.write(path, part.header, entries)
    with pytest.raises(InputError, match="part 2 made another choice of kinship than part 1"):
        plm_cluster.merge(tmp_path / "parts")
    path.write_bytes(whole_part)
    plm_cluster.merge(tmp_path / "parts", quiet=True)

    choices = json.loads((tmp_path / "whole/run.json").read_text())["choices"]
    for name in ("stopped", "parts"):
        assert_same_run(tmp_path / name, tmp_path / "whole")
        assert json.loads((tmp_path / name / "run.json").read_text())["choices"] == choices


def test_fit_gives_generalised_least_squares_at_the_variances_of_all_its_terms(study):
    x, _ = read_store(study["genotypes"])
    pheno = read_table(study["pheno"]).set_index("id")
    given = study | {"covariates": "age", "factors": "plot", "marker_terms": "m3", "products": "m3:age"}
    result = plm_cluster.fit(**given)
    record = result.run["traits"]["y"]
    assert record["model"] == "mixed"

    marker = imputed(x)["m3"]
    fixed = np.column_stack(
        [np.ones(len(x)), pheno["plot"] == "q", pheno["plot"] == "r", pheno["age"], marker, marker * pheno["age"]]
    )
    k = kinship(x).to_numpy()

    def solved(ratio):
        inverse = np.linalg.inv(np.eye(len(k)) + ratio * k)
        information = fixed.T @ inverse @ fixed
        beta = np.linalg.solve(information, fixed.T @ inverse @ pheno["y"])
        residual = pheno["y"].to_numpy() - fixed @ beta
        rss = residual @ inverse @ residual
        df = len(k) - len(beta)
        deviance = np.linalg.slogdet(information)[1] - np.linalg.slogdet(inverse)[1] + df * np.log(rss)
        return deviance, beta, np.sqrt(np.linalg.inv(information).diagonal() * rss / df)

    ratio = record["vg"] / record["ve"]
    deviance, beta, se = solved(ratio)
    assert deviance < min(solved(0.99 * ratio)[0], solved(1.01 * ratio)[0])
    np.testing.assert_allclose(result.model[["beta", "se"]], np.column_stack([beta, se]), rtol=1e-7)
    np.testing.assert_allclose(result.fitted["fitted"], fixed @ beta, rtol=1e-7)


def test_a_config_takes_the_words_as_words(study, tmp_path):
    keys = "".join(f'{key} = "{study[key]}"\n' for key in ("genotypes", "pheno", "trait"))
    (tmp_path / "fit.toml").write_text(f'command = "fit"\n{keys}kinship = "none"\nout = "out"\n')
    _, given = read_config(tmp_path / "fit.toml", RUNS)
    assert models(plm_cluster.fit(**given, quiet=True)) == {"y": "linear"}


def test_a_family_design_waits_for_no_solver_of_scipys(sim):
    call = f"plm_cluster.forward('{sim}/genotypes.h5', pheno='{sim}/pheno.tsv', factors='family', mode='cpu', steps=2)"
    # From SciPy 1.18, scipy.special itself imports scipy.linalg.
    solvers = "{'scipy.linalg', 'scipy.optimize', 'scipy.sparse'}.difference(sys.modules)"
    script = f"import sys, scipy.special; solvers = {solvers}; import plm_cluster; {call}"
    done = python("-c", f"{script}; print(sorted(solvers.intersection(sys.modules)))")
    assert "No kinship: the structure S is" in done.stdout
    assert done.stdout.endswith("[]\n")


@pytest.mark.slow
def test_the_real_nam_with_its_families_selects_what_plain_does(data, tmp_path):
    store = plm_cluster.convert(data / "nam/nam25_genotypes.tsv.gz", out=tmp_path / "g.h5", quiet=True)
    given = {"pheno": data / "nam/nam25_pheno.tsv", "trait": "days_to_tassel", "factors": "family", "steps": 10}
    default, plain = (plm_cluster.forward(store, **given, plain=is_plain, **CPU) for is_plain in (False, True))
    assert 1.1 < judgement(default)["structure"] < 1.4
    assert len(default.steps) == 10
    pd.testing.assert_frame_equal(default.steps[list(plain.steps)], plain.steps)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mice/mouse_hs1940.bed", "maize/mdp_genotype.hmp.txt.gz"])
def test_polygenes_on_half_of_the_chromosomes_give_few_hits_on_the_others(name, data, tmp_path):
    n_traits = 100
    store = plm_cluster.convert(data / name, out=tmp_path / "g.h5", quiet=True)
    x, places = read_store(store)
    chromosomes = list(places["chrom"].unique())
    active = chromosomes[: len(chromosomes) // 2]
    rng = np.random.default_rng(0)
    causal = imputed(x.loc[:, places["chrom"].isin(active).to_numpy()]).to_numpy()
    genetic = causal @ (rng.normal(size=(causal.shape[1], n_traits)) * (rng.random((causal.shape[1], n_traits)) < 0.05))
    pheno = pd.DataFrame(genetic / genetic.std(axis=0) + rng.normal(size=genetic.shape), x.index).add_prefix("t")
    given = {"pheno": pheno, "trait": "all", **CPU}

    def share_with_false_hits(hits):
        return hits.loc[~hits["chrom"].isin(active), "trait"].nunique() / n_traits

    def scanned(**options):
        result = plm_cluster.scan(store, **given, max_p=1e-4, **options)
        least = -math.log10(result.thresholds["bonferroni_p"][0])
        return share_with_false_hits(result.scan[result.scan["neg_log10_p"] >= least])

    shares = scanned(plain=True), scanned(), share_with_false_hits(plm_cluster.forward(store, **given).steps)
    print("Shares of plain scans, default scans and default selections:", shares)
    assert shares[0] > 0.3
    assert max(shares[1:]) <= 0.1
