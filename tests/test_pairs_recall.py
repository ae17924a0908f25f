"""With covariates, the genotype tests' screen is approximate. It must still find brute force's best pairs in mice."""

import importlib
import os

import numpy as np
import pandas as pd
import pytest

import plm_cluster

from . import naive_pairs
from .helpers import read_store, read_table

CLASSES = np.vstack([np.repeat(np.eye(3), 3, axis=1), np.tile(np.eye(3), 3)])


def explained(xp, squares, products, sizes):
    """What some columns explain of the trait, and their rank, from their sums of products: pairs on the last axis."""
    total = rank = 0
    for term in range(len(products)):
        is_fitted = squares[term, term] > 1e-8 * sizes[term] + 1e-9
        slopes = squares[term] / xp.where(is_fitted, squares[term, term], xp.inf)
        total = total + products[term] ** 2 / xp.where(is_fitted, squares[term, term], xp.inf)
        rank = rank + is_fitted
        squares = squares - slopes[:, None] * squares[term]
        products = products - slopes * products[term]
    return total, rank


def brute_force(xp, calls, y, fixed):
    """Both tests of every pair, for calls with none missing. Only pairs near the best 1,000 are listed."""
    q = naive_pairs.basis(fixed)
    r = naive_pairs.without(y, q)
    weights = xp.asarray(np.column_stack([np.ones(len(y)), r, q]))
    terms = xp.asarray(CLASSES)
    members = xp.asarray(calls[:, None] == np.arange(3)[:, None], float)
    n, m = calls.shape
    rows = ([], [])
    for start in range(0, m, 32):
        a = members[..., start : start + 32]
        b = members[..., start:]
        sums = xp.tensordot(weights[:, :, None, None] * a[:, None], b, (0, 0)).transpose(0, 1, 3, 2, 4)
        sums = sums.reshape(weights.shape[1], 9, -1)
        squares = xp.eye(9)[..., None] * sums[0] - sum(part[:, None] * part for part in sums[2:])
        cells, rank = explained(xp, squares, sums[1], sums[0])
        by_class = xp.tensordot(terms, xp.tensordot(terms, squares, (1, 1)), (1, 1))
        main, main_rank = explained(xp, by_class, terms @ sums[1], terms @ sums[0])
        i, j = (start + 1 + part for part in xp.divmod(xp.arange(len(cells)), m - start))
        df_resid = n - q.shape[1] - rank
        for found, gain, df in zip(rows, (cells, cells - main), (rank, rank - main_rank), strict=True):
            chi = gain / (r @ r - cells) * df_resid
            tested = xp.stack([i, j, chi / xp.maximum(df, 1), df, df_resid], axis=1)[(i < j) & (df > 0)]
            found[:] = best_of_each_df(np.vstack([*found, tested if xp is np else tested.get()]))
    return [naive_pairs.ranked(np.pad(np.vstack(found), ((0, 0), (0, 5)))) for found in rows]


def best_of_each_df(tested):
    """Among pairs of one df, the order of F is all but that of p."""
    of_each_df = [tested[tested[:, 3] == df] for df in range(1, 9)]
    return [rows[np.argsort(-rows[:, 2])[:2000]] for rows in of_each_df]


@pytest.mark.parametrize("n_components", [0, 10])
@pytest.mark.slow
def test_the_screen_finds_99_percent_of_the_best_1000(data, n_components, mode, tmp_path):
    """A GPU takes all the markers, and the CPU the first 600."""
    if os.environ["PLM_PORTABLE_KERNELS"] == "1" or (mode == "cpu" and n_components):
        pytest.skip("this is slow, and the kernels do not decide which candidates are kept")
    bed = data / "mice" / ("first600.bed" if mode == "cpu" else "mouse_hs1940.bed")
    store = plm_cluster.convert(bed, out=tmp_path / "mice.h5", quiet=True)
    pheno = read_table(data / "mice/pheno.tsv").set_index("id")[["pheno1", "pheno6", "sex"]].dropna()
    calls = read_store(store)[0].loc[pheno.index].to_numpy()
    kept = naive_pairs.varying(calls)
    centred = calls - calls.mean(axis=0)
    components = np.linalg.eigh(centred @ centred.T)[1][:, ::-1][:, :n_components]
    pheno = pheno.join(pd.DataFrame(components, pheno.index).add_prefix("pc"))
    covariates = [name for name in pheno if name not in ("pheno1", "sex")]
    fixed = naive_pairs.design(len(pheno), pheno[covariates].to_numpy().T, [pheno["sex"].to_numpy()])
    xp = importlib.import_module("numpy" if mode == "cpu" else "cupy")
    both = brute_force(xp, calls[:, kept], pheno["pheno1"].to_numpy(), fixed)
    for test, expected in zip(("genotype-full", "genotype-interaction"), both, strict=True):
        model = {"trait": "pheno1", "covariates": covariates, "factors": "sex", "plain": True}
        result = plm_cluster.epistasis(store, pheno=pheno, test=test, mode=mode, quiet=True, **model)
        found = set(zip(result.pairs["index1"], result.pairs["index2"], strict=True))
        best = set(zip(*(kept[expected[name][:1000] - 1] + 1 for name in ("index1", "index2")), strict=True))
        print(
            f"{test}, {n_components} components: {len(found & best)} of {len(best)}",
            result.run["traits"]["pheno1"]["candidates"],
        )
        assert len(best) == 1000 and len(found & best) >= 990


def recall(genotypes, names, **options):
    """Of the best 100 pairs and of the best 1,000, how many the default screen keeps; and the trait's record."""
    given = {"extract": names, "quiet": True} | options
    result = plm_cluster.epistasis(genotypes, **given)
    best = plm_cluster.epistasis(genotypes, **given, candidates=len(names) ** 2).pairs
    is_found = best.merge(result.pairs, "left", ["index1", "index2"])["p_y"].notna()
    (record,) = result.run["traits"].values()
    return is_found[:100].sum(), is_found.sum(), record


@pytest.mark.parametrize(
    ("species", "test", "kinship", "stride"),
    [
        ("maize", "linear", "none", 4),
        ("maize", "linear", "auto", 5),
        ("maize", "genotype-interaction", "none", 6),
        ("mice", "linear", "none", 22),
    ],
)
@pytest.mark.slow
def test_the_screen_keeps_the_best_pairs_given_the_main_loci(data, species, test, kinship, stride, tmp_path):
    """Brute force is the same run with every pair as a candidate."""
    files = {
        "maize": ("maize/mdp_genotype.hmp.txt.gz", "maize/mdp_traits.txt", "dpoll"),
        "mice": ("mice/mouse_hs1940.bed", "mice/pheno.tsv", "pheno1"),
    }
    genotypes, pheno, trait = files[species]
    store = plm_cluster.convert(data / genotypes, out=tmp_path / "g.h5", quiet=True)
    names = read_store(store)[1]["name"][::stride].tolist()
    model = {"pheno": data / pheno, "trait": trait, "kinship": kinship, "test": test}
    of_100, of_1000, record = recall(store, names, **model, mode="cpu")
    print(
        species,
        test,
        kinship,
        of_100,
        of_1000,
        len(record["conditioned_on"]),
        record["candidates"],
        record["pairs_tested"],
    )
    assert record["candidates"] < record["pairs_tested"] / 2
    assert of_100 == 100 and of_1000 >= 990


@pytest.mark.parametrize("test", ["logistic", "boost"])
@pytest.mark.slow
def test_the_screens_of_a_status_keep_the_best_pairs_of_the_mice(data, test, tmp_path):
    """The cases are the mice in the top third for CD8."""
    store = plm_cluster.convert(data / "mice/mouse_hs1940.bed", out=tmp_path / "g.h5", quiet=True)
    names = read_store(store)[1]["name"][::28].tolist()
    pheno = read_table(data / "mice/pheno.tsv").set_index("id")[["pheno1", "sex"]].dropna()
    pheno["case"] = (pheno["pheno1"] > pheno["pheno1"].quantile(2 / 3)).astype(int)
    model = {"pheno": pheno, "trait": "case", "factors": "sex", "kinship": "none", "test": test}
    of_100, of_1000, record = recall(store, names, **model, mode="cpu")
    assert record["conditioned_on"] and record["candidates"] < record["pairs_tested"] / 2
    assert of_100 == 100 and of_1000 >= 990
