"""The best pairs equal those of a float64 fit of every pair, on data that a low-precision screen finds hard."""

import functools

import numpy as np
import pandas as pd
import pytest

import plm_cluster
from plm_cluster.stats.tables import aliased_cells

from . import naive_pairs
from .helpers import check_r_pairs, read_store
from .naive_pairs import assert_same_pairs

TESTS = ("linear", "genotype-full", "genotype-interaction")


@pytest.fixture(autouse=True)
def planes(request, monkeypatch):
    """Tiles this small would never be tried with coarse planes, so one of the GPU's two runs insists on them."""
    if "mode" in request.fixturenames and request.node.callspec.params["mode"] == "gpu":
        monkeypatch.setenv("PLM_COARSE", "1")


@functools.cache
def population(kind, m=150, n=230):
    """Dosages (samples x markers), and a table of traits in which some are missing."""
    random = np.random.default_rng(list(kind.encode()))
    family = random.integers(4, size=n)
    freq = random.uniform(*(0.004, 0.06) if "rare" in kind else (0.05, 0.95), size=(4, m))[family]
    draws = random.random((2, n, m))
    if "linked" in kind:  # runs of twins and near-twins
        freq = freq[:, np.arange(m) // 10]
        draws = np.where(random.random((2, n, m)) < 0.01 * (np.arange(m) % 4), draws, draws[..., np.arange(m) // 10])
    x = (draws < freq)[[0, 0] if "inbred" in kind else [0, 1]].sum(axis=0).astype(float)
    y = x[:, 3] + 0.8 * x[:, 11] * x[:, 27] + family + random.standard_t(3, n)
    if "dosages" in kind:  # most are whole, as after imputation
        x = np.round(np.clip(x + (random.random(x.shape) < 0.03) * random.normal(0, 0.2, x.shape), 0, 2), 3)
        x[:, 7] = 0.73 + 0.0001 * (x[:, 7] > 0)
    if "missing" in kind:
        x[random.random(x.shape) < random.choice([0, 0.02, 0.3], m)] = np.nan
    x[:, 5] = 1
    y[::17] = np.nan
    pheno = {"y": y, "family": family, "age": random.normal(40, 9, n), "tag": naive_pairs.imputed(x)[:, 11]}
    return x, pd.DataFrame(pheno | {"batch": random.integers(3, size=n)})


@functools.cache
def brute_force(kind, test, covariates=(), factors=(), **size):
    x, pheno = population(kind, **size)
    x = x[pheno["y"].notna()]
    pheno = pheno.dropna()
    fixed = naive_pairs.design(len(x), [pheno[c] for c in covariates], [pheno[f].to_numpy() for f in factors])
    return naive_pairs.pairs(test, x, pheno["y"].to_numpy(), fixed, "dosages" not in kind)


def scan(kind, test, mode, size=None, **options):
    x, pheno = population(kind, **size or {})
    options = {"plain": True} | options
    return plm_cluster.epistasis(pd.DataFrame(x), pheno=pheno, trait="y", test=test, mode=mode, quiet=True, **options)


def check(result, expected, top):
    assert_same_pairs(result.pairs, expected[:top])
    record = result.run["traits"]["y"]
    assert result.run["pairs_tested"] == len(expected)
    m = record["markers_tested"]
    assert len(expected) + sum(record["pairs_left_out"].values()) == m * (m - 1) // 2


MODELS = {"plain": {}, "adjusted": {"covariates": ("age", "tag"), "factors": ("family", "batch")}}
CALLS = ["outbred", "inbred missing", "rare", "rare inbred missing", "linked", "linked missing"]


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("kind", [*CALLS, "dosages", "rare dosages missing", "linked inbred dosages"])
@pytest.mark.sanitized
def test_linear(kind, model, mode):
    result = scan(kind, "linear", mode, top=60, **MODELS[model])
    check(result, brute_force(kind, "linear", **MODELS[model]), 60)


@pytest.mark.parametrize("test", TESTS[1:])
@pytest.mark.parametrize("kind", CALLS)
@pytest.mark.sanitized
def test_classes(kind, test, mode):
    size = {"m": 40}
    check(scan(kind, test, mode, size, top=25), brute_force(kind, test, **size), 25)


@pytest.mark.parametrize("test", TESTS[1:])
@pytest.mark.parametrize("kind", ["linked", "inbred missing"])
def test_classes_are_exact_with_covariates(kind, test, mode):
    size = {"m": 30}
    model = MODELS["adjusted"]
    assert_same_pairs(scan(kind, test, mode, size, **model).pairs, brute_force(kind, test, **model, **size))


@pytest.mark.parametrize("test", TESTS)
def test_the_screen_keeps_every_pair_above_a_cut(test, mode):
    """With --max-p the cut is high from the first tile on, so that every row has passed the screen's bound."""
    size = {} if test == "linear" else {"m": 40}
    for kind in ("linked missing", "rare", *["rare dosages missing"] * (test == "linear")):
        model = MODELS["adjusted" if test == "linear" else "plain"]
        expected = brute_force(kind, test, **model, **size)
        for top in (3, 20):
            cut = expected["neg_log10_p"][top - 1] * (1 - 1e-7)
            found = scan(kind, test, mode, size, max_p=10**-cut, **model)
            check(found, expected, np.count_nonzero(expected["neg_log10_p"] >= cut))


@pytest.mark.parametrize("factors", [(), ("family",)])
@pytest.mark.parametrize("kind", ["linked", "rare", "inbred missing"])
@pytest.mark.sanitized
def test_a_pair_passes_the_screen_at_its_own_p(kind, factors, mode):
    """With no covariate, a GPU has the trait in two factors, and its counts give each family's sum."""
    size = {"m": 60}
    expected = brute_force(kind, "linear", factors=factors, **size)
    for top in (1, 10, 40):
        cut = expected["neg_log10_p"][top - 1] * (1 - 1e-7)
        found = scan(kind, "linear", mode, size, max_p=10**-cut, factors=factors)
        check(found, expected, np.count_nonzero(expected["neg_log10_p"] >= cut))


@pytest.mark.parametrize("test", TESTS)
@pytest.mark.parametrize("buffer", [1, 37])
def test_a_tiny_hit_buffer_loses_nothing(test, buffer, mode, monkeypatch):
    monkeypatch.setenv("PLM_HIT_BUFFER", str(buffer))
    size = {"m": 40 if buffer > 1 else 28}
    result = scan("linked missing", test, mode, size, top=25)
    check(result, brute_force("linked missing", test, **size), 25)


@pytest.mark.parametrize(
    ("kind", "test"),
    [("linked missing", "linear"), ("linked inbred dosages", "linear"), ("linked missing", "genotype-interaction")],
)
@pytest.mark.sanitized
def test_filters(kind, test, mode):
    size = {} if test == "linear" else {"m": 40}
    expected = brute_force(kind, test, **size)
    m = population(kind, **size)[0].shape[1]
    chrom = np.arange(m) // 25
    pos = 1000.0 * (np.arange(m) % 25 + 1)
    pos[8] = np.nan
    i = expected["index1"] - 1
    j = expected["index2"] - 1
    is_close = (chrom[i] == chrom[j]) & (abs(pos[i] - pos[j]) < 3000)
    x, pheno = population(kind, **size)
    has_cells = naive_pairs.pass_min_cell(expected, x[pheno["y"].notna()], 8, test)
    expected = expected[~is_close & ~(expected["ld_r2"] > 0.02) & has_cells]
    places = pd.DataFrame({"marker": np.arange(m).astype(str), "chrom": chrom + 1, "pos": pd.array(pos, "Int64")})
    result = scan(kind, test, mode, size, map=places, min_distance=3000, max_ld=0.02, min_cell=8, top=20)
    check(result, expected, 20)
    left_out = result.run["traits"]["y"]["pairs_left_out"]
    assert all(left_out[reason] for reason in ("too_close", "small_cell", "high_ld"))


@pytest.mark.parametrize(
    ("first", "second"),
    [(range(9), None), (None, [11]), (range(20), range(90, 150)), (range(10, 100), range(0, 150, 3)), (range(40),) * 2],
)
@pytest.mark.sanitized
def test_sets(first, second, mode):
    expected = brute_force("outbred", "linear")
    inside = [np.isin(np.arange(-1, 150), range(150) if listed is None else listed) for listed in (first, second)]
    i = expected["index1"]
    j = expected["index2"]
    expected = expected[inside[0][i] & inside[1][j] | inside[0][j] & inside[1][i]]
    result = scan("outbred", "linear", mode, set1=first, set2=second, top=30)
    assert_same_pairs(result.pairs, expected[:30])
    assert result.run["pairs_tested"] == len(expected)


@pytest.mark.parametrize(("kind", "test"), [("missing", TESTS[0]), ("dosages", TESTS[0]), ("missing", TESTS[2])])
@pytest.mark.slow
def test_more_samples_than_one_product_takes(kind, test, mode):
    size = {"m": 28, "n": 9500}
    model = {"factors": ("batch",)} if kind == "dosages" else {}
    expected = brute_force(kind, test, **model, **size)
    result = scan(kind, test, mode, size, max_p=10 ** -expected["neg_log10_p"][8:10].mean(), **model)
    check(result, expected, 9)


@pytest.mark.parametrize("instruction", ["best", "mma"])
@pytest.mark.parametrize(
    ("kind", "n", "factors"),
    [
        ("outbred", 700, ()),
        ("rare missing", 700, ()),
        ("linked", 1500, ("family",)),
        ("inbred missing", 1500, ("family",)),
        ("missing", 24_000, ("family",)),
    ],
)
@pytest.mark.slow
@pytest.mark.sanitized
def test_many_strips(kind, n, factors, instruction, mode, monkeypatch, request):
    """A thread block takes several strips of a tile, a group fills several steps, and the last case is too long for
    shared memory. Every row has passed the screen's bound, since the cut is high from the start.
    """
    if instruction == "mma" and request.node.callspec.params["mode"] != "gpu":
        pytest.skip("only the tensor cores have two instructions")
    if mode == "gpu":
        from plm_cluster.backends.cuda import builds, strips

        monkeypatch.setattr(strips, "_strips_per_block", lambda *_: 2)
        if instruction == "mma":
            monkeypatch.setattr(
                builds.Instruction, "best", lambda capability: builds.Instruction(int(capability >= 80))
            )
    size = {"m": 280 if n < 10_000 else 30, "n": n}
    expected = brute_force(kind, "linear", factors=factors, **size)
    result = scan(kind, "linear", mode, size, max_p=10 ** -expected["neg_log10_p"][29:31].mean(), factors=factors)
    check(result, expected, 30)


def test_a_trait_with_an_outlier_is_too_rough_as_factors(mode):
    """Bytes would round all the other values to 0, so a GPU must keep this trait in half precision."""
    x, pheno = population("outbred")
    y = np.where(np.arange(len(x)) == 1, 3000, pheno["y"].fillna(0))
    expected = naive_pairs.linear(x, y, np.ones((len(x), 1)))
    max_p = 10 ** -expected["neg_log10_p"][9:11].mean()
    check(
        plm_cluster.epistasis(x, pheno=pd.DataFrame({"y": y}), max_p=max_p, plain=True, mode=mode, quiet=True),
        expected,
        10,
    )


@pytest.mark.slow
def test_counts_past_16_bits(mode):
    random = np.random.default_rng(0)
    x = np.repeat([0.0, 1, 2], [70_000, 68_000, 2000])[:, None] * np.ones(4)
    x[random.random(x.shape) < 0.01] = 2
    y = random.standard_normal(len(x))
    expected = naive_pairs.linear(x, y, np.ones((len(x), 1)))
    result = plm_cluster.epistasis(
        x,
        pheno=pd.DataFrame({"y": y}),
        max_p=10 ** -expected["neg_log10_p"][1:3].mean(),
        plain=True,
        mode=mode,
        quiet=True,
    )
    check(result, expected, 2)


def test_a_block_of_twins_is_settled_in_file_order(mode):
    """90,000 pairs tie for the best, which is more than the hit buffer of a CPU holds."""
    x, pheno = population("outbred")
    twins = pd.DataFrame(x[:, np.tile([11, 27], 300)] * np.repeat([1, -1], 300) + np.repeat([0, 2], 300))
    result = plm_cluster.epistasis(twins, pheno=pheno, trait="y", top=450, plain=True, mode=mode, quiet=True)
    expected = [(i, j) for i in (1, 2) for j in range(i + 1, 601, 2)][:450]
    assert list(zip(result.pairs["index1"], result.pairs["index2"], strict=True)) == expected
    assert result.run["pairs_tested"] == 90_000
    assert len(result.loci) == 1


@pytest.mark.slow
def test_the_maize_hapmap(data, mode, tmp_path):
    store = plm_cluster.convert(data / "maize/mdp_genotype.hmp.txt.gz", out=tmp_path / "maize.h5", quiet=True)
    dosages = read_store(store)[0].iloc[:, ::7]
    y = pd.read_csv(data / "maize/mdp_traits.txt", sep="\t", index_col=0, na_values=-999)["EarHT"].dropna()
    y = y[y.index.intersection(dosages.index)]
    expected = naive_pairs.linear(dosages.loc[y.index].to_numpy(), y.to_numpy(), np.ones((len(y), 1)))
    result = plm_cluster.epistasis(dosages, pheno=y.to_frame("y"), top=100, plain=True, mode=mode, quiet=True)
    check(result, expected, 100)


def test_against_r(data, mode):
    check_r_pairs(data, mode=mode)


def test_the_table_of_aliased_cells_is_the_rank_rule():
    terms = np.array([[1, a, b, a * b] for a in range(3) for b in range(3)], float)
    filled = np.arange(512)[:, None] >> np.arange(9) & 1
    assert aliased_cells().tolist() == (np.linalg.matrix_rank(filled[:, :, None] * terms) < 4).tolist()
