"""`plm predict`, against rrBLUP and against whole matrices."""

from unittest import mock

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import plm_cluster
from plm_cluster import InputError
from plm_cluster.backends.base import pitch
from plm_cluster.comm import Comm
from plm_cluster.genotypes import CALLS
from plm_cluster.methods.predict.factored import FactoredSolver
from plm_cluster.methods.predict.gblup import FixedTerms
from plm_cluster.methods.predict.markers import WholeKinship
from plm_cluster.methods.predict.validation import cross_validate, random_folds
from plm_cluster.reporting.predict import _show_effects
from plm_cluster.stats.algebra import NUMPY

from . import naive_gblup
from .apart import Apart
from .helpers import plm, read_table

N_SAMPLES = 100
N_WITH_TRAIT = 80


def population(seed=0, n_markers=150, epistasis=0.0, n_samples=N_SAMPLES):
    """Four families, with a large locus at m0. The last fifth of the samples lack the traits."""
    rng = np.random.default_rng(seed)
    family = np.arange(n_samples) % 4
    dosages = rng.binomial(2, rng.uniform(0.1, 0.9, (4, n_markers))[family]).astype(float)
    markers = naive_gblup.centred(dosages)
    age = rng.normal(size=n_samples)
    y = 50 + markers @ rng.normal(size=n_markers) * 2 / n_markers**0.5 + 2 * markers[:, 0] + age + (family == 1)
    y += 1.5 * rng.normal(size=n_samples)
    y += epistasis * np.vecdot(markers @ rng.normal(size=(n_markers, n_markers)), markers) / n_markers
    y[n_samples * 4 // 5 :] = np.nan
    dosages[rng.random(dosages.shape) < 0.02] = np.nan
    dosages[:, -1] = 1
    ids = [f"s{number}" for number in range(n_samples)]
    pheno = pd.DataFrame({"y": y, "z": y[::-1], "age": age, "family": [f"F{number}" for number in family]}, ids)
    return pd.DataFrame(dosages, ids).add_prefix("m"), pheno


def predict(genotypes, pheno=None, **options):
    trait = {} if pheno is None else {"pheno": pheno, "trait": "y"}
    return plm_cluster.predict(genotypes, **trait | {"mode": "cpu", "quiet": True} | options)


def fixed_effects(genotypes, pheno):
    families = pd.get_dummies(pheno["family"], dtype=float)
    return np.column_stack([families, pheno["age"], naive_gblup.centred(genotypes[["m0"]].to_numpy())])


ALL_TERMS = {"factors": "family", "covariates": "age", "condition": "m0"}


def test_maize_matches_rrblup(data, mode):
    theirs = read_table(data / "models/gblup_EarHT.predictions.tsv")
    theirs = theirs.set_index(theirs.columns[0])
    their_folds = read_table(data / "models/gblup_EarHT.folds.tsv").set_index("fold")
    pheno = pd.read_csv(data / "maize/mdp_traits.txt", sep="\t", index_col=0, na_values=-999)
    pheno = pheno.loc[theirs.index, ["EarHT"]].assign(fold=theirs["fold"])
    genotypes = data / "maize/mdp_numeric.txt.gz"
    options = {"trait": "EarHT", "keep": list(theirs.index), "mode": mode, "plain": True}
    found = predict(genotypes, pheno, fold_by="fold", **options)
    ours = found.predictions.set_index("id").loc[theirs.index]
    assert_allclose(ours[["predicted", "held_out"]], theirs[["fitted_all", "predicted"]], rtol=1e-4)
    assert_allclose(found.folds["r"], their_folds["r"][1:], rtol=1e-4)
    record = found.run["traits"]["EarHT"]
    variances = [[record["vg"], record["ve"]], *found.folds[["vg", "ve"]].to_numpy()]
    assert_allclose(variances, their_folds[["gaston_vg", "gaston_ve"]], rtol=1e-5)
    assert record["baseline"] == pytest.approx(their_folds["mean"][0], rel=1e-4)
    assert record["cross_validation"]["r"] == pytest.approx(0.53104, abs=1e-4)

    first = theirs.query("fold == 1")
    ours = predict(genotypes, pheno.drop(first.index), **options).predictions.set_index("id").loc[first.index]
    assert_allclose(ours["predicted"], first["predicted"], rtol=1e-4)
    assert_allclose(ours["se"] ** 2, first["pev"], rtol=1e-4)


def test_a_sample_with_no_fold_is_never_held_out_and_always_trains():
    genotypes, pheno = population()
    labelled = predict(genotypes, pheno, fold_by="family").predictions
    has_fold = (pheno["family"] != "F1").to_numpy() & pheno["y"].notna().to_numpy()
    found = predict(genotypes, pheno.replace({"family": {"F1": None}}), fold_by="family")
    ours = found.predictions
    assert_allclose(ours["predicted"], labelled["predicted"], rtol=1e-6)
    assert_allclose(ours["held_out"], labelled["held_out"].where(has_fold), rtol=1e-6)
    assert ours["fold"].notna().tolist() == has_fold.tolist() and found.folds["fold"].tolist() == ["F0", "F2", "F3"]
    assert found.run["traits"]["y"]["cross_validation"]["r"] == pytest.approx(ours["held_out"].corr(ours["observed"]))


@pytest.mark.parametrize("n_markers", [40, 150])
def test_predictions_errors_and_folds_match_whole_matrices(mode, n_markers, monkeypatch):
    monkeypatch.setattr("plm_cluster.methods.predict.factored._BLOCK_VALUES", 0)
    monkeypatch.setattr("plm_cluster.methods.predict.factored._LEAST_BLOCK", 7)
    genotypes, pheno = population(n_markers=n_markers)
    if n_markers == 40:
        genotypes = genotypes.fillna(1)  # whole calls have a path of their own
    kinship = naive_gblup.kinship(genotypes.to_numpy())
    x = fixed_effects(genotypes, pheno)
    expected = naive_gblup.gblup([kinship], x, pheno["y"].to_numpy(), n_loci=1)
    se = np.sqrt(expected.se**2 + expected.variances[0] * naive_gblup.unseen(genotypes.to_numpy()))
    for folds in None, 3:
        found = predict(genotypes, pheno, folds=folds, mode=mode, **ALL_TERMS)
        assert_allclose(found.predictions[["predicted", "gebv", "se"]].T, [*expected[:2], se], atol=1e-5)
    assert len(found.folds) == 3
    for fold in found.folds.itertuples():
        is_held_out = (found.predictions["fold"] == fold.fold).fillna(False).to_numpy(bool)
        y = np.where(is_held_out, np.nan, pheno["y"])
        additive = naive_gblup.gblup([kinship], x, y)
        assert_allclose(found.predictions["held_out"][is_held_out], additive.predicted[is_held_out], atol=1e-5)
        assert_allclose([fold.vg, fold.ve], additive.variances, rtol=1e-5)
        observed = pheno["y"][is_held_out]
        assert fold.slope == pytest.approx(np.polyfit(additive.predicted[is_held_out], observed, 1)[0], abs=1e-5)
        both = naive_gblup.gblup([kinship, kinship**2], x, y).predicted[is_held_out]
        assert fold.r_epistatic == pytest.approx(np.corrcoef(both, observed)[0, 1], abs=2e-3)


@pytest.mark.parametrize("n", [3, 8, 9, 11, 30])
def test_a_band_has_the_matrixs_eigenvalues_and_forms(backend, n, monkeypatch):
    monkeypatch.setattr("plm_cluster.backends.cpu.band.WIDTH", 4)
    rng = np.random.default_rng(n)
    matrix = np.cov(rng.normal(size=(n, 2 * n)))
    rows = rng.normal(size=(2, n))
    band, turned = backend.banded(backend.to_backend(matrix), rows)
    lower = sum(np.diag(entries[: n - k], -k) for k, entries in enumerate(band))
    whole = lower + np.tril(lower, -1).T
    assert_allclose(np.linalg.eigvalsh(whole), np.linalg.eigvalsh(matrix))
    assert_allclose(turned @ whole @ turned.T, rows @ matrix @ rows.T)


def test_the_product_of_calls_is_exact_for_any_samples(backend):
    rng = np.random.default_rng(0)
    codes = rng.integers(3, size=(1100, 333), dtype=np.uint8)
    codes[:, ::7] = CALLS.missing
    samples = np.flatnonzero(codes[0] != CALLS.missing).astype(np.int32)
    rows = np.zeros((len(codes), pitch(CALLS, 333)), np.uint8)
    rows[:, :84] = CALLS.pack(codes)
    total = backend.to_backend(np.ones((len(samples), len(samples))))
    backend.add_product_of_calls(total, backend.to_backend(rows), CALLS, backend.to_backend(samples))
    calls = codes[:, samples] - 1.0
    assert (np.tril(backend.to_host(total)) == np.tril(1 + calls.T @ calls)).all()


def test_a_backend_with_its_own_memory_gives_the_same():
    genotypes, pheno = population()
    kinship = WholeKinship(naive_gblup.kinship(genotypes.to_numpy()))
    has_trait = pheno["y"].notna().to_numpy()
    y = pheno["y"].to_numpy()[has_trait]
    terms = FixedTerms([], [pheno["age"].to_numpy()], np.empty((0, N_SAMPLES)))
    found = []
    for algebra in NUMPY, Apart():
        solver = FactoredSolver(kinship, has_trait, algebra, Comm(), for_folds=True)
        solution, values = solver.predict(terms.columns(has_trait, np.arange(0)), y)
        folds = cross_validate("y", solver, terms, y, random_folds(len(y), 2, 0), solution, None, True, print)
        found.append(np.concatenate([*values, *folds.additive, *folds.epistatic]))
    assert_allclose(*found, atol=1e-6)


def test_a_held_out_trait_has_no_part_in_its_prediction():
    genotypes, pheno = population()
    changed = pheno.assign(y=pheno["y"].mask(pheno["family"] == "F2", 100 * pheno["age"] ** 2).where(pheno["y"] > 0))
    options = {"fold_by": "family", "plain": True} | ALL_TERMS
    before = predict(genotypes, pheno, **options).predictions
    after = predict(genotypes, changed, **options).predictions
    moved = (after["held_out"] - before["held_out"]).abs()[:N_WITH_TRAIT]
    is_changed = (pheno["family"] == "F2").to_numpy()[:N_WITH_TRAIT]
    assert before["fold"].equals(after["fold"])
    assert (moved[is_changed] < 1e-5).all()
    assert (moved[~is_changed] > 1e-5).all()  # the other folds train on it


def test_loci_that_were_selected_on_noise_do_not_flatter_the_accuracy(tmp_path):
    genotypes, pheno = population(n_markers=1000)
    pheno["y"] = np.random.default_rng(1).normal(size=N_SAMPLES)
    steps = plm_cluster.forward(
        genotypes, pheno=pheno, trait="y", enter=1, steps=3, plain=True, out=tmp_path, mode="cpu", quiet=True
    ).steps
    named, selected = (
        predict(genotypes, pheno, condition=loci, folds=5, plain=True).run["traits"]["y"]["cross_validation"]["r"]
        for loci in (list(steps["marker"]), tmp_path)
    )
    assert named > 0.4
    assert selected < 0.2


def test_the_epistatic_kinship_adds_only_where_there_is_epistasis(tmp_path):
    for epistasis, verdict in (0.0, "kinship adds no"), (8.0, "kinship adds to the accuracy"):
        predict(*population(0, 20, epistasis, 250), folds=3, out=tmp_path, overwrite=True)
        assert verdict in (tmp_path / "run.log").read_text()


def test_a_slight_epistatic_share_is_not_cross_validated_in_a_large_study(tmp_path, monkeypatch):
    monkeypatch.setattr("plm_cluster.methods.predict.validation.ALWAYS_EPISTATIC", 0)
    study = population(0, 20, 8.0, 250)
    assert predict(*study, folds=2).folds["r_epistatic"].notna().tolist() == [True, True]
    monkeypatch.setattr("plm_cluster.methods.predict.validation.LEAST_EPISTATIC_SHARE", 0.99)
    assert predict(*study, folds=2, out=tmp_path).folds["r_epistatic"].isna().tolist() == [True, True]
    assert "is too small to cross-validate" in (tmp_path / "run.log").read_text()


def test_the_figure_of_effects_has_the_chromosomes_in_order():
    markers = pd.DataFrame({"chrom": ["2", "10", "X", "1", "2"], "pos": 1, "fixed": 0, "effect": [2, 10, 23, 1, 2]})
    page = mock.Mock()
    _show_effects(page, "y", iter([markers.assign(index=range(1, 6))]))
    (axes,) = page.figure.call_args.args[0].axes
    assert [label.get_text() for label in axes.get_xticklabels()] == ["1", "2", "10", "X"]
    assert [effect for _, effect in sorted(axes.collections[0].get_offsets().tolist())] == [1, 2, 2, 10, 23]


def test_with_no_matrix(mode, monkeypatch):
    genotypes, pheno = population()
    options = {"folds": 2, "mode": mode, "plain": True} | ALL_TERMS
    factored = predict(genotypes, pheno, **options)
    monkeypatch.setenv("PLM_NO_MATRIX", "1")
    found = predict(genotypes, pheno, **options)
    assert found.run["choices"]["no_matrix"] == ["y"]
    columns = ["predicted", "gebv", "held_out"]
    assert_allclose(found.predictions[columns], factored.predictions[columns], atol=0.1)  # REML's probes differ
    assert_allclose(found.effects["effect"], factored.effects["effect"], atol=0.01)
    errors = found.predictions["reliability"] - factored.predictions["reliability"]
    assert errors.std() < 0.05
    assert abs(errors.mean()) < 0.02


def test_a_given_kinship_gives_the_same_and_no_effects(tmp_path):
    genotypes, pheno = population()
    kinship = pd.DataFrame(naive_gblup.kinship(genotypes.to_numpy()).round(6), pheno.index, pheno.index)
    found = predict(genotypes, pheno, kinship=kinship, out=tmp_path)
    pd.testing.assert_frame_equal(found.predictions, predict(genotypes, pheno, plain=True).predictions, atol=1e-4)
    with pytest.raises(InputError, match=r"has no effects\.tsv"):
        predict(genotypes, effects=tmp_path)


@pytest.mark.parametrize("as_dosages", [False, True])
def test_a_sample_with_few_calls_is_the_least_sure(mode, as_dosages, tmp_path):
    genotypes, pheno = population()
    if as_dosages:
        genotypes = genotypes.replace(1, 0.75)
    genotypes.iloc[-1] = np.nan
    genotypes.iloc[-2, 15:] = np.nan
    found = predict(genotypes, pheno, mode=mode, out=tmp_path)
    *others, with_few, with_none = found.predictions.itertuples()
    assert with_none.se**2 == pytest.approx(found.run["traits"]["y"]["vg"] * genotypes.var(ddof=0)[:-1].mean(), 1e-4)
    assert with_few.reliability < min(other.reliability for other in others)
    warning = predict(genotypes, effects=tmp_path, mode=mode).run["warnings"][-1]
    assert 'missing in 2 samples, whose predictions are therefore near the mean: "s98", "s99"' in warning


def test_samples_with_no_row_are_predicted_at_the_mean_of_the_covariates():
    genotypes, pheno = population()
    found = predict(genotypes, pheno.dropna(subset="y"), **ALL_TERMS)
    others = found.predictions[N_WITH_TRAIT:]
    assert others["id"].tolist() == list(genotypes.index[N_WITH_TRAIT:])
    assert_allclose(others["predicted"], found.run["traits"]["y"]["baseline"] + others["gebv"], equal_nan=False)


def test_a_trait_with_nothing_genetic_has_no_reliability():
    genotypes, pheno = population()
    least_related = np.linalg.eigh(naive_gblup.kinship(genotypes.to_numpy()))[1][:, 2]
    found = predict(genotypes, pheno.assign(y=least_related), folds=2)
    assert not found.predictions[["gebv", "reliability"]].to_numpy().any()
    assert "explains none" in found.run["warnings"][0]


def write_vcf(path, genotypes, alleles):
    """`alleles` has each marker's REF and ALT."""
    calls = {0: "0/0", 1: "0/1", 2: "1/1"}
    lines = ["##fileformat=VCFv4.2", '##FORMAT=<ID=GT,Number=1,Type=String,Description="">']
    lines.append("\t".join(["#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT", *genotypes.index]))
    for place, name in enumerate(genotypes, 1):
        cells = [calls.get(dosage, "./.") for dosage in genotypes[name]]
        lines.append("\t".join(["1", str(place), name, *alleles[name], ".", ".", ".", "GT", *cells]))
    path.write_text("\n".join(lines) + "\n")
    return path


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The genotypes, their alleles, the folder of a run, and its result. Marker m5 is A/T."""
    folder = tmp_path_factory.mktemp("trained")
    genotypes, pheno = population()
    alleles = dict.fromkeys(genotypes, "AC") | {"m5": "AT"}
    vcf = write_vcf(folder / "old.vcf", genotypes, alleles)
    return genotypes, alleles, folder / "run", predict(vcf, pheno, condition="m0", folds=3, out=folder / "run")


def test_effects_follow_the_alleles_names_into_new_genotypes(trained, tmp_path, mode):
    genotypes, alleles, folder, result = trained
    new = genotypes.iloc[-3:, ::-1].copy()  # in so few, many markers do not vary
    swapped = list(genotypes)[::2]
    new[swapped] = 2 - new[swapped]
    vcf = write_vcf(tmp_path / "new.vcf", new, alleles | dict.fromkeys(swapped, "CA"))
    found = predict(vcf, effects=folder, mode=mode)
    columns = ["predicted", "gebv"]
    assert_allclose(found.predictions[columns], result.predictions[columns][-3:], atol=1e-8)
    assert not found.run["warnings"]


def test_another_strand_other_alleles_and_missing_markers(trained, tmp_path):
    genotypes, alleles, folder, result = trained
    others = dict.fromkeys(alleles, "TG") | {"m5": "TA", "m6": "AG"}
    found = predict(write_vcf(tmp_path / "new.vcf", genotypes.drop(columns="m7"), others), effects=folder)
    effects = result.effects.set_index("marker").drop(["m5", "m6", "m7"])
    expected = (genotypes[effects.index] - effects["mean"]).fillna(0) @ effects["effect"]
    assert_allclose(found.predictions["gebv"], expected, atol=1e-8)
    with pytest.raises(InputError, match=r"only \d+% of the effects.*139 markers not in these genotypes"):
        predict(write_vcf(tmp_path / "few.vcf", genotypes.iloc[:, 1:11], alleles), effects=folder)
    with pytest.raises(InputError, match="alleles of these genotypes have no names"):
        predict(genotypes, effects=folder)


def test_tables_of_numbers_must_count_the_same_alleles(tmp_path):
    genotypes, pheno = population()
    genotypes.iloc[:, 100:] = np.random.default_rng(0).binomial(2, 0.08, (N_SAMPLES, 50))
    result = predict(genotypes, pheno, out=tmp_path)
    assert_allclose(predict(genotypes, effects=tmp_path).predictions["predicted"], result.predictions["predicted"])
    with pytest.raises(InputError, match="seem to count different alleles"):
        predict(2 - genotypes, effects=tmp_path)
    with pytest.raises(InputError, match="from 0 to 2, and these genotypes run from -1 to 1"):
        predict(genotypes - 1, effects=tmp_path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kinship": "none"}, "always has a kinship"),
        ({"folds": 2, "fold_by": "family"}, "either --folds"),
        ({"folds": 81}, "80 samples, which is too few"),
        ({"fold_by": "one"}, "one level"),
        ({"fold_by": "nearly_one"}, 'Without fold "0", y has 1 sample'),
        ({"effects": "earlier"}, "leave --pheno out"),
        ({"extract": ["m149"]}, "No marker is left"),
        ({"trait": "y,z", "host_memory": "150KB"}, "results of 2 traits needs at least"),
    ],
)
def test_refusals(options, message):
    genotypes, pheno = population()
    with pytest.raises(InputError, match=message):
        predict(genotypes, pheno.assign(one="a", nearly_one=pheno.index == "s0"), **options)


@pytest.mark.usefixtures("rough_figures")
def test_the_report(trained):
    page = plm_cluster.report(trained[2], quiet=True).read_text()
    assert "trained on 80 samples, and predicts 20 more. In 3 folds" in page
    assert "Red lines mark the loci" in page


@pytest.mark.slow
@pytest.mark.parametrize("no_matrix", ["0", "1"])
def test_ranks_and_parts_give_the_same(tmp_path, no_matrix):
    genotypes, pheno = population()
    store = plm_cluster.convert(genotypes, out=tmp_path / "g.h5", quiet=True)
    pheno.to_csv(tmp_path / "pheno.csv")

    def run(name, *words, ranks=1):
        words = "predict", store, "--mode", "cpu", *words, "-o", tmp_path / name
        done = plm(*words, ranks=ranks, env={"PLM_NO_MATRIX": no_matrix})
        assert done.returncode == 0, done.stderr

    training = "--pheno", tmp_path / "pheno.csv", "--trait", "y,z", "--folds", 2, "--condition", "m0"
    run("whole", *training)
    run("parts", *training, "--part", "1/2", ranks=2)
    run("parts", *training, "--part", "2/2")
    plm_cluster.merge(tmp_path / "parts", quiet=True)
    run("applied", "--effects", tmp_path / "whole", ranks=2)
    for name in "predictions.tsv", "effects.tsv", "folds.tsv":
        pd.testing.assert_frame_equal(*(read_table(tmp_path / one / name) for one in ("whole", "parts")), atol=1e-6)
    assert_allclose(*(read_table(tmp_path / one / "predictions.tsv")["predicted"] for one in ("whole", "applied")))
