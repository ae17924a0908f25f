"""The relationship matrix, its components, and the mixed model in `scan` and `epistasis`."""

import itertools

import numpy as np
import pandas as pd
import pytest

import plm_cluster
from plm_cluster import InputError

from .helpers import ROOT, read_table
from .naive_models import FIXED, Models, imputed, kinship, population


@pytest.mark.slow
def test_equals_gemma_and_r(data, mode, tmp_path):
    mice = data / "mice"
    common = {"mode": mode, "quiet": True}
    store = plm_cluster.convert(mice / "mouse_hs1940.bed", out=tmp_path / "g.h5", quiet=True)
    trait = {"pheno": mice / "pheno.tsv", "trait": "pheno1"}
    found = plm_cluster.kinship(store, components=5, **common).eigenvalues
    expected = read_table(mice / "expected/pca_eigenvalues.tsv")
    np.testing.assert_allclose(
        found[["eigenvalue", "share"]], expected[["eigenvalue", "share_of_trace"]][:5], rtol=1e-8
    )

    names = plm_cluster.scan(store, **trait, min_maf=0.01, **common).scan["marker"].tolist()
    matrix = plm_cluster.kinship(store, extract=names, components=0, **common).kinship
    corner = read_table(mice / "expected/kinship_corner_gemma.tsv").set_index("id")
    np.testing.assert_allclose(matrix.loc[corner.index, corner.columns], corner, atol=1e-9)

    result = plm_cluster.scan(store, **trait, extract=names, kinship=matrix, **common)
    null = read_table(mice / "expected/lmm_null_pheno1_gemma.tsv").set_index("quantity")["value"]
    ours = result.thresholds.loc[0, ["n", "markers_tested", "vg", "ve", "heritability"]].astype(float)
    np.testing.assert_allclose(ours, null[["n", "markers", "vg", "ve", "pve"]], rtol=1e-4)
    gemma = read_table(mice / "expected/lmm_pheno1_gemma.tsv")
    found = result.scan.set_index("marker").loc[gemma["rs"]]
    np.testing.assert_allclose(found[["beta", "se"]], gemma[["beta", "se"]], rtol=0.05)
    np.testing.assert_allclose(found["neg_log10_p"], -np.log10(gemma["p_wald"]), rtol=0.11)
    # GEMMA fits the variances again for each marker, as --condition does for one.
    given = plm_cluster.forward(store, **trait, kinship=matrix, condition=gemma["rs"][24], enter=1e-99, **common).model
    np.testing.assert_allclose(
        given.loc[1, ["beta", "se"]].astype(float), gemma.loc[24, ["beta", "se"]].astype(float), rtol=1e-4
    )
    assert result.thresholds["inflation"][0] < 1.1


@pytest.mark.parametrize("dosages", [False, True])
@pytest.mark.sanitized
def test_matrix_and_components_equal_numpys(dosages, mode, tmp_path):
    x, pheno, _ = population(0, m=600)
    x = (x * 0.75 + 0.25 if dosages else x).assign(fixed=1.0)
    result = plm_cluster.kinship(x, remove=["s5"], components=3, mode=mode, quiet=True, out=tmp_path)
    x = x.drop(index="s5").loc[:, lambda calls: calls.std() > 0]
    pd.testing.assert_frame_equal(result.kinship, kinship(x), atol=1e-12, check_index_type=False)
    z = (imputed(x) - x.mean()) / np.sqrt(x.mean() * (1 - x.mean() / 2))
    values, vectors = np.linalg.eigh(z @ z.T / x.shape[1])
    np.testing.assert_allclose(result.eigenvalues["eigenvalue"], values[:-4:-1])
    np.testing.assert_allclose(np.abs(result.components), np.abs(vectors[:, :-4:-1]), atol=1e-9)
    given = {"pheno": pheno, "trait": "y", "covariates": "PC1,PC2", "quiet": True}
    from_file, from_frame = (
        plm_cluster.fit(**given, covariate_file=source).model
        for source in (tmp_path / "components.tsv", result.components)
    )
    pd.testing.assert_frame_equal(from_file, from_frame, rtol=1e-9)


@pytest.mark.parametrize("loco", [False, True])
def test_the_mixed_scan_equals_generalised_least_squares(loco, mode, tmp_path):
    x, pheno, places = population(1)
    plm_cluster.kinship(x[1:], map=places, loco=loco, mode=mode, quiet=True, out=tmp_path)
    given = {"map": places, "pheno": pheno, "trait": "y,z", "kinship": tmp_path, "loco": loco, "plain": True}
    result = plm_cluster.scan(x, **given, mode=mode, **FIXED)
    assert result.run["traits"]["y"]["samples_left_out"]["not_in_kinship"] == 1
    assert result.scan.groupby(["trait", "chrom"]).ngroups == 4
    for (trait, chrom), rows in result.scan.groupby(["trait", "chrom"]):
        others = places.index[(places["chrom"] != int(chrom)) | (not loco)]
        models = Models(x[1:], pheno[1:], trait, relationship=kinship(x[1:][others]))
        record = result.run["traits"][trait]["loco"][chrom] if loco else result.run["traits"][trait]
        assert record["vg"] / record["ve"] == pytest.approx(models.ratio, rel=1e-5, abs=1e-6)
        expected = [[models.fit([name])[0][-1], models.test(name, [])[1]] for name in rows["marker"]]
        np.testing.assert_allclose(rows[["beta", "F"]], expected, rtol=1e-5, atol=1e-6)
    assert result.scan.query("trait == 'y'")["index"].is_monotonic_increasing


def test_pairs_are_refitted_in_the_mixed_model(mode):
    x, pheno, _ = population(2, m=24, missing=0)
    given = {"pheno": pheno, "trait": "y", "kinship": kinship(x), "top": 5, "candidates": 60, "mode": mode}
    result = plm_cluster.epistasis(x, **given, permutations=1, pair_steps=2, plain=True, **FIXED)
    models = Models(x, pheno, "y", relationship=kinship(x))
    assert models.ratio > 0.1
    best = models.pair_tests().nlargest(5)
    assert list(zip(result.pairs["marker1"], result.pairs["marker2"], strict=True)) == best.index.tolist()
    np.testing.assert_allclose(result.pairs["stat"], best, rtol=1e-5)
    assert len(result.pair_steps) == 2


@pytest.mark.parametrize("test", ["genotype-full", "genotype-interaction"])
def test_the_genotype_tests_are_refitted_in_the_mixed_model(test, mode):
    x, pheno, _ = population(2, m=16)
    x.iloc[:, ::5] = x.iloc[:, ::5].replace(1, 0)  # so that some cells are empty
    given = {"pheno": pheno, "trait": "y", "kinship": kinship(x), "plain": True, "test": test, "mode": mode}
    result = plm_cluster.epistasis(x, **given, permutations=1, pair_steps=2, **FIXED)
    models = Models(x, pheno, "y", relationship=kinship(x))
    assert models.ratio > 0.1

    def indicators(classes, is_called):
        called = pd.get_dummies(classes[is_called], dtype=float)
        return called.reindex(x.index).fillna(called.mean())

    expected = {}
    for a, b in itertools.combinations(x, 2):
        is_called = x[a].notna() & x[b].notna()
        classes = [indicators(x[name], is_called) for name in (a, b) if test == "genotype-interaction"]
        _, before, low_rank = models.fit([], *classes)
        _, after, rank = models.fit([], indicators(3 * x[a] + x[b], is_called))
        if df := rank - low_rank:
            expected[a, b] = (before - after) / df / after * (models.n - rank), df, models.n - rank
    found = result.pairs.set_index(["marker1", "marker2"])
    assert set(found.index) == set(expected) and found["df"].nunique() > 2
    np.testing.assert_allclose(found[["stat", "df", "df_resid"]], [expected[pair] for pair in found.index], rtol=1e-4)
    assert len(result.pair_steps) == 2


def test_the_markers_given_to_a_retest_are_the_best_in_the_mixed_model(mode):
    x, pheno, _ = population(2, m=24, missing=0)
    places = pd.DataFrame({"chrom": np.arange(24) // 8 + 1, "pos": np.arange(24) + 1}, x.columns)
    given = {"map": places, "pheno": pheno, "trait": "y", "kinship": kinship(x), "plain": True, "mode": mode}
    loci = plm_cluster.epistasis(x, **given, **FIXED).loci
    models = Models(x, pheno, "y", relationship=kinship(x))
    assert len(loci) > 3
    for row in loci.itertuples():
        fitted = [row.marker1, row.marker2]
        for marker, chosen in (row.marker1, row.given_marker1), (row.marker2, row.given_marker2):
            nearby = places.index[places["chrom"] == places["chrom"][marker]]
            least_rss = min(models.fit([*fitted, other])[1] for other in nearby)
            fitted.append(chosen)
            assert models.fit(fitted)[1] == pytest.approx(least_rss, rel=1e-9)


@pytest.mark.parametrize("form", ["shuffled", "R", "TASSEL", "GAPIT", "decimal commas"])
def test_a_matrix_as_other_programs_save_it(form, tmp_path):
    x, pheno, _ = population(3, n=30)
    matrix = kinship(x)
    (path := tmp_path / "k.txt").write_text(
        {
            "shuffled": matrix[::-1].to_csv(sep="\t"),
            "R": matrix.to_csv(sep=" ", index_label=False),
            "TASSEL": "##Matrix_Type=Centered_IBS\n30\n" + matrix.to_csv(sep="\t", header=False),
            "GAPIT": matrix.to_csv(header=False),
            "decimal commas": matrix.to_csv(sep=";", decimal=","),
        }[form]
    )
    ours, theirs = (
        plm_cluster.scan(x, pheno=pheno, trait="y", kinship=source, mode="cpu", **FIXED) for source in (matrix, path)
    )
    assert ours.run["traits"]["y"]["heritability"] > 0.1, "with none, any matrix would give the same tests"
    pd.testing.assert_frame_equal(ours.scan, theirs.scan, rtol=1e-9)


def test_a_kinship_folder_of_format_1_is_read():
    x, pheno, places = population(0, n=12, m=8, n_families=1)
    given = {"map": places, "pheno": pheno, "trait": "y", "mode": "cpu", "quiet": True}
    stored = plm_cluster.scan(x, **given, kinship=ROOT / "tests/stored/kinship-1", loco=True, chrom=1)
    fresh = plm_cluster.scan(x, **given, kinship=kinship(x.iloc[:, 4:]), chrom=1)
    assert fresh.run["traits"]["y"]["heritability"] > 0.1, "with none, any matrix would give the same tests"
    pd.testing.assert_frame_equal(stored.scan, fresh.scan, rtol=1e-8)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda k: k.to_csv(header=False, index=False), r'No sample ID .* It has "0\.05'),
        (lambda k: k[1:].to_csv(), "not a square table: it has 29 rows of 30 values"),
        (lambda k: k.to_csv() + k[:2].to_csv(header=False), "it has 32 rows of 30 values"),
        (lambda k: k.rename(columns={"s4": "s04x"}).to_csv(), 'the row "s4" has no column of that name'),
        (lambda k: k.assign(s3=0.5).to_csv(), 'entry for "s0" and "s3" differs from that across'),
        (lambda k: k.mask(np.eye(30) > 0).to_csv(), "is missing or no number"),
        (lambda k: (1 - np.eye(30) + 0 * k).to_csv(), "may hold distances"),
        (lambda k: (1 - k).to_csv(), "is no covariance"),
        (lambda k: k.rename(index=str.upper, columns=str.upper).to_csv(), "No sample ID .* matches"),
    ],
)
def test_refused_matrices(change, message, tmp_path):
    x, pheno, _ = population(3, n=30)
    (tmp_path / "k.csv").write_text(change(kinship(x)))
    with pytest.raises(InputError, match=message):
        plm_cluster.scan(x, pheno=pheno, trait="y", kinship=tmp_path / "k.csv", mode="cpu", **FIXED)


def test_other_refusals(tmp_path, monkeypatch):
    x, pheno, _ = population(3, n=30)
    given = {"pheno": pheno, "trait": "y", "kinship": kinship(x), "mode": "cpu", "quiet": True}
    with pytest.raises(InputError, match="plm kinship --loco"):
        plm_cluster.scan(x, **given, loco=True)
    with pytest.raises(InputError, match="--test mdr has no mixed model"):
        plm_cluster.epistasis(x, **given, test="mdr")
    with pytest.raises(InputError, match="--loco needs markers on 2 to 100 chromosomes"):
        plm_cluster.kinship(x, loco=True, out=tmp_path, mode="cpu", quiet=True)
    monkeypatch.setattr("plm_cluster.study.choice.MAX_MIXED_SAMPLES", 29)
    with pytest.raises(InputError, match="the limit with --kinship is 29"):
        plm_cluster.forward(x, **given)


def test_a_table_past_the_limit_is_refused_from_its_first_line(tmp_path, monkeypatch):
    x, pheno, _ = population(3, n=30)
    given = {"pheno": pheno, "kinship": tmp_path / "k.csv", "mode": "cpu", "quiet": True}
    kinship(x).to_csv(tmp_path / "k.csv")
    monkeypatch.setattr("plm_cluster.study.choice.MAX_MIXED_SAMPLES", 29)
    assert plm_cluster.scan(x, **given, trait="z").run["traits"]["z"]["n"] == 26
    monkeypatch.delattr("plm_cluster.formats.kinship._numbers")
    with pytest.raises(InputError, match="30 samples to analyse, and the limit with --kinship is 29"):
        plm_cluster.scan(x, **given, trait="y")


def test_a_folders_matrix_is_read_from_its_binary_file(tmp_path, monkeypatch):
    x, pheno, _ = population(0)
    awkward = dict(zip(x.index, ["=A1", 'say "b"', "#3", "Zoë 4", "NA", "007"], strict=False))
    given = {"genotypes": x.rename(index=awkward), "mode": "cpu", "quiet": True}
    matrix = plm_cluster.kinship(**given, components=0, out=tmp_path).kinship
    np.testing.assert_array_equal(np.load(tmp_path / "kinship.npy"), matrix)

    given |= {"pheno": pheno.rename(index=awkward), "trait": "y"}
    expected = plm_cluster.scan(**given, kinship=matrix).scan
    with pytest.raises(InputError, match=r"has no sample IDs\. Give --kinship the folder"):
        plm_cluster.scan(**given, kinship=tmp_path / "kinship.npy")
    monkeypatch.delattr("plm_cluster.formats.kinship._from_file")
    pd.testing.assert_frame_equal(plm_cluster.scan(**given, kinship=tmp_path).scan, expected, check_exact=True)
