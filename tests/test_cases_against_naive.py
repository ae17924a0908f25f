"""The best pairs of cases and controls equal those of R, of PLINK, and of a naive test of every pair."""

import functools
import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import special

import plm_cluster
from plm_cluster.backends.base import pitch
from plm_cluster.backends.tiles import Described, Limits, Window
from plm_cluster.engine.pairs.setting import PairSetting
from plm_cluster.engine.slice import HeldRows
from plm_cluster.genotypes import CALLS
from plm_cluster.methods.pairs.contingency import Boost
from plm_cluster.stats.least_squares import LinearFit
from plm_cluster.stats.logistic import cells_ratio

from . import naive_cases, naive_pairs
from .helpers import check_r_cases, read_table
from .naive_cases import assert_same_rows
from .test_pairs_against_naive import planes, population  # noqa: F401 (a fixture)

TESTS = ("boost", "logistic", "mdr", "odds-ratio", "correlation", "hsic")
MODELS = {"factors": {"factors": ("batch",)}, "adjusted": {"covariates": ("age",), "factors": ("family",)}}


def study(kind, m=28, n=230):
    """Unless they are balanced, a fifth of the samples are cases."""
    x, pheno = population(kind, m=max(m, 28), n=n)
    status = pheno["y"] > pheno["y"].quantile(0.5 if "balanced" in kind else 0.8)
    return x[:, :m], pheno.assign(status=status.astype(float).where(pheno["y"].notna()), arm=status)


def analysed(kind, **size):
    x, pheno = study(kind, **size)
    return x[pheno["y"].notna()], pheno.dropna()


@functools.cache
def brute_force(kind, test, trait="status", covariates=(), factors=(), **size):
    x, pheno = analysed(kind, **size)
    fixed = naive_pairs.design(len(x), [pheno[c] for c in covariates], [pheno[f].to_numpy() for f in factors])
    expected = naive_cases.pairs(test, x, pheno[trait].to_numpy(), fixed)
    return expected.drop(columns="ld_r2") if test == "logistic" and "missing" in kind else expected


def scan(kind, test, mode, size=None, trait="status", **options):
    x, pheno = study(kind, **size or {})
    options = {"plain": True} | options
    return plm_cluster.epistasis(pd.DataFrame(x), pheno=pheno, trait=trait, test=test, mode=mode, quiet=True, **options)


def check(result, expected, top):
    separated = expected[expected["stat"].isna()]
    expected = expected.dropna(subset="stat")
    assert_same_rows(result.pairs, expected[:top])
    (record,) = result.run["traits"].values()
    m = record["markers_tested"]
    left_out = record["pairs_left_out"]
    assert (record["pairs_tested"], left_out.get("separated", 0)) == (len(expected), len(separated))
    assert len(expected) + sum(left_out.values()) == m * (m - 1) // 2
    if len(separated):
        both = result.separated.merge(separated, on=["index1", "index2"])
        assert len(both) == min(top, len(separated))
        np.testing.assert_allclose(both["lrt_x"], both["lrt_y"], atol=1e-7)
        np.testing.assert_allclose(both["lrt_x"], separated["lrt"].nlargest(top), atol=1e-7)


@pytest.mark.parametrize("test", TESTS)
@pytest.mark.parametrize(
    "kind",
    [
        "rare missing",
        "linked",
        *(pytest.param(kind, marks=pytest.mark.slow) for kind in ("balanced", "inbred missing")),
    ],
)
@pytest.mark.sanitized
def test_the_best(kind, test, mode):
    check(scan(kind, test, mode, top=20, folds=1 if test == "mdr" else None), brute_force(kind, test), 20)


@pytest.mark.parametrize("test", ["boost", "logistic", "hsic"])
@pytest.mark.parametrize("name", ["adjusted", "factors"])
def test_with_covariates(test, name, mode):
    size = {"m": 14}
    model = MODELS[name]
    result = scan("balanced missing", test, mode, size, top=40, **model)
    check(result, brute_force("balanced missing", test, **model, **size), 40)


@pytest.mark.parametrize(("test", "trait"), [("correlation", "status"), ("hsic", "status"), ("hsic", "y")])
def test_the_regression_beside_a_screen(test, trait, mode):
    size = {"m": 14}
    model = MODELS["adjusted"]
    result = scan("balanced missing", test, mode, size, trait, **model)
    assert_same_rows(result.pairs, brute_force("balanced missing", test, trait, **model, **size))
    if trait == "y":
        exact = scan("balanced missing", "linear", mode, size, trait, **model).pairs
    else:
        exact = brute_force("balanced missing", "logistic", **model, **size).replace(np.inf, np.nan)
        exact["neg_log10_p"] = [naive_cases.chi2(lrt)["neg_log10_p"] for lrt in exact["lrt"]]
    exact = result.pairs[["index1", "index2"]].merge(exact, how="left")
    assert exact["beta"].count() > 60
    found = result.pairs[["beta", "se", "neg_log10_p_regression"]]
    np.testing.assert_allclose(found, exact[["beta", "se", "neg_log10_p"]], 1e-6, 1e-6)


@pytest.mark.parametrize("test", ["boost", "odds-ratio", "correlation", "hsic"])
def test_the_screen_keeps_every_pair_above_a_cut(test, mode):
    """With --max-p the cut is high from the first tile on, so that every row has passed the screen's bound."""
    for kind in ("rare missing", "linked"):
        expected = brute_force(kind, test)
        for top in (3, 30):
            cut = expected["neg_log10_p"][top - 1] * (1 - 1e-7)
            check(scan(kind, test, mode, max_p=10**-cut), expected, np.count_nonzero(expected["neg_log10_p"] >= cut))


@pytest.mark.parametrize("test", ["boost", "mdr"])
@pytest.mark.parametrize("buffer", [1, 37])
def test_a_tiny_hit_buffer_loses_nothing(test, buffer, mode, monkeypatch):
    monkeypatch.setenv("PLM_HIT_BUFFER", str(buffer))
    check(scan("inbred missing", test, mode, top=20), brute_force("inbred missing", test), 20)


@pytest.mark.parametrize(
    ("kind", "test"), [("linked", "boost"), ("linked missing", "mdr"), ("linked", "hsic"), ("linked", "logistic")]
)
@pytest.mark.sanitized
def test_filters_and_sets(kind, test, mode):
    expected = brute_force(kind, test)
    m = 28
    chrom = np.arange(m) // 15
    pos = 1000 * (np.arange(m) % 15 + 1)
    i = expected["index1"] - 1
    j = expected["index2"] - 1
    is_close = (chrom[i] == chrom[j]) & (abs(pos[i] - pos[j]) < 3000)
    x, pheno = study(kind)
    has_cells = naive_pairs.pass_min_cell(expected, x[pheno["y"].notna()], 12, test)
    expected = expected[~is_close & ~(expected["ld_r2"] > 0.02) & has_cells & (i < 20)].dropna(subset="stat")
    places = pd.DataFrame({"marker": np.arange(m).astype(str), "chrom": chrom + 1, "pos": pos})
    result = scan(kind, test, mode, map=places, min_distance=3000, max_ld=0.02, min_cell=12, set1=range(20), top=15)
    assert_same_rows(result.pairs, expected[:15])
    assert result.run["pairs_tested"] == len(expected)
    left_out = result.run["traits"]["status"]["pairs_left_out"]
    assert all(left_out[reason] for reason in ("too_close", "small_cell", "high_ld"))


@pytest.mark.parametrize(
    ("kind", "size", "n_folds"),
    [
        ("outbred", {}, 10),
        ("rare missing", {}, 3),
        ("outbred", {"m": 4, "n": 71_000}, 2),
        ("missing", {"m": 4, "n": 71_000}, 2),
    ],
)
@pytest.mark.sanitized
@pytest.mark.slow
def test_cross_validation(kind, size, n_folds, mode):
    """The folds are made as docs/epistasis.md says. Each one's winner is found among all the pairs, not the best."""
    x, pheno = study(kind, **size)
    x = x[pheno["y"].notna()]
    y = pheno["status"].dropna().to_numpy()
    folds = np.argsort(np.lexsort((np.random.default_rng([7, 2]).random(len(y)), y))) % n_folds
    assert np.ptp(np.bincount(folds, y)) <= 1
    expected = brute_force(kind, "mdr", **size)
    pairs = sorted(zip(expected["index1"], expected["index2"], strict=True))
    training, test = np.stack([naive_cases.cross_validated(x[:, i - 1], x[:, j - 1], y, folds) for i, j in pairs], 1)
    winners = np.argmax(training > np.nanmax(training, axis=0) - 1e-12, axis=0)
    for top in (2,) if size else (1, 8):
        result = scan(kind, "mdr", mode, size, folds=n_folds, seed=7, top=top)
        check(result, expected, top)
        assert list(zip(result.folds["index1"], result.folds["index2"], strict=True)) == [pairs[at] for at in winners]
        rows = [pairs.index(pair) for pair in zip(result.pairs["index1"], result.pairs["index2"], strict=True)]
        assert result.pairs["cv_consistency"].tolist() == [np.count_nonzero(winners == row) for row in rows]
        for name, subset in (("train_accuracy", training), ("test_accuracy", test)):
            np.testing.assert_allclose(result.folds[name], subset[winners, range(n_folds)], 1e-12)
            np.testing.assert_allclose(result.pairs[name], np.nanmean(subset[rows], axis=1), 1e-12)


@pytest.mark.parametrize("test", TESTS)
@pytest.mark.parametrize("missing", [0, 0.01])
@pytest.mark.slow
@pytest.mark.sanitized
def test_counts_past_16_bits(test, missing, mode):
    """There are more than 65,536 controls in one cell."""
    random = np.random.default_rng(0)
    x = random.choice([0.0, 1, 2, np.nan], (80_000, 4), p=[0.02, 0.02, 0.96 - missing, missing])
    y = (random.random(len(x)) < 0.05 + 0.2 * (x[:, 0] + x[:, 3] < 2)).astype(float)
    result = plm_cluster.epistasis(x, pheno=pd.DataFrame({"y": y}), test=test, top=3, mode=mode, plain=True, quiet=True)
    check(result, _wide_pairs(test, x.tobytes(), y.tobytes()), 3)


@functools.cache
def _wide_pairs(test, x, y):
    x = np.frombuffer(x).reshape(-1, 4)
    y = np.frombuffer(y)
    return naive_cases.pairs(test, x, y, np.ones((len(y), 1))).drop(columns="ld_r2")


@pytest.mark.parametrize("instruction", ["best", "mma"])
@pytest.mark.parametrize(
    ("kind", "n"), [("linked", 700), ("rare missing", 700), ("outbred", 9000), ("missing", 11_000)]
)
@pytest.mark.slow
@pytest.mark.sanitized
def test_many_tiles(kind, n, instruction, mode, monkeypatch, request):
    """Hopper's instruction and the one before it fill the same tables, also where the samples are too many for shared
    memory. Each pair's accuracy is from matrix products here.
    """
    if instruction == "mma":
        if request.node.callspec.params["mode"] != "gpu":
            pytest.skip("only the tensor cores have two instructions")
        from plm_cluster.backends.cuda.builds import Instruction

        monkeypatch.setattr(Instruction, "best", lambda capability: Instruction(int(capability >= 80)))
    x, pheno = study(kind, m=300, n=n)
    kept = naive_pairs.varying(x[pheno["y"].notna()])
    tables = []
    for status in (1, 0):
        members = (
            np.equal.outer(x[pheno["status"] == status][:, kept], range(3)).reshape(-1, 3 * len(kept)).astype("f4")
        )
        counts = (members.T @ members).reshape(len(kept), 3, -1, 3).astype(float)
        tables.append(counts / counts.sum(axis=(1, 3), keepdims=True))
    accuracy = np.triu(np.maximum(*tables).sum(axis=(1, 3)) / 2, 1)
    for folds in (1, 3):
        result = scan(kind, "mdr", mode, {"m": 300, "n": n}, top=400, folds=folds)
        i, j = (np.searchsorted(kept, result.pairs[name] - 1) for name in ("index1", "index2"))
        np.testing.assert_allclose(result.pairs["stat"], accuracy[i, j], 1e-12)
        np.testing.assert_allclose(result.pairs["stat"], np.sort(accuracy, axis=None)[:-401:-1], 2e-9)
        assert result.run["pairs_tested"] == len(kept) * (len(kept) - 1) // 2


@pytest.mark.parametrize("n", [300, 5000, 400_000])
@pytest.mark.parametrize("missing", [0, 0.05])
@pytest.mark.slow
def test_boosts_screen_passes_each_pair_at_its_own_statistic(n, missing, backend):
    """In the precision of the back end, and with none of the slack that a scan gives its cuts. The markers are linked,
    rare and of large effect, so Kirkwood's table is far from the fit for some pairs, and next to it for others.
    """
    random = np.random.default_rng(n)
    m = 24 if n < 10_000 else 12
    draws = np.where(
        random.random((2, m, n), "f4") < np.arange(m)[:, None] % 3 / 2.1, *random.random((2, 2, 1, n), "f4")
    )
    draws = np.where(np.arange(m)[:, None] % 2, draws, random.random((2, m, n), "f4"))
    codes = (draws < random.choice([0.01, 0.1, 0.5, 0.97], (m, 1))).sum(axis=0)
    risk = 2.0 * codes[1] - codes[4] + 0.5 * codes[0] * codes[2]
    status = (random.logistic(size=n) < risk - risk.mean() - 2).astype(float)
    codes[random.random((m, n), "f4") < missing * (1 + status)] = 3
    rows = CALLS.pack(np.pad(codes, ((0, 0), (0, 4 * pitch(CALLS, n) - n))))
    setting = PairSetting(
        HeldRows(CALLS, n, np.arange(m), rows), backend, np.ones(n, bool), status, True, missing > 0, Limits(0, 0, 1)
    )
    boost = Boost(setting, LinearFit(status, np.zeros(n, int)), status[None])
    first, second = np.array([*itertools.combinations(range(m), 2)]).T
    exact = boost.fit(first, second)
    tiles = backend.tiles(boost.recipe)
    described = Described(np.full(64, -1, np.int32), np.zeros(64, np.int64), np.empty((0, 64), np.float32))
    sides = [
        tiles.ready(tiles.side(backend.to_backend(rows), np.arange(m), None, is_owned), described)
        for is_owned in (False, True)
    ]

    n_extra = 0
    n_fitted = 0
    for cut in exact.stat[exact.df > 0]:
        cuts = backend.to_backend(np.full((1, 9), np.nextafter(np.float32(cut), np.float32(0))))
        passed = np.zeros((m, m), bool)
        hits = tiles.screen(*sides, Window(0, m, 0, m), cuts, m * m, False)(0)
        passed[*hits.pairs[:, :2].T] = True
        if hits.stats is not None:
            is_fitted = ~np.isnan(hits.stats)
            on_host = cells_ratio(boost.screened_cells(hits.sums[is_fitted]))[0]
            np.testing.assert_allclose(hits.stats[is_fitted], on_host, 1e-10, 1e-14 * n + 1e-10)
            n_fitted += is_fitted.sum()
        is_above = (exact.stat >= cut) & (exact.df > 0)
        assert (passed & passed.T)[first, second][is_above].all()
        n_extra += np.count_nonzero(passed[first, second] & (exact.stat < cut - 1 - 1e-5 * n))
    assert n_extra < 0.03 * len(first) ** 2, "the screen should also turn pairs away"
    assert n_fitted or not backend.device


def test_the_first_bound_on_a_cells_deviance():
    """A GPU's first look at a table rests on this, for a share of cases p of at most a half and so for any."""
    p = np.append(np.geomspace(1e-7, 0.05, 200), np.linspace(0.05, 0.5, 500))[:, None]
    share = np.hstack([np.linspace(0, 1, 2001) + 0 * p, np.linspace(0, 2, 2000) * p])
    deviance = 2 * (special.rel_entr(share, p) + special.rel_entr(1 - share, 1 - p))
    excess = share - p
    assert (deviance <= (0.03 + 2 / p) * excess**2 / (1 - 0.55 * np.abs(excess)) + 1e-15).all()


def test_against_r_and_plink(data, mode):
    check_r_cases(data, mode=mode)


def test_mdr_finds_the_gametes_pair(data, mode):
    table = read_table(data / "casecontrol/GAMETES_Epistasis_2-Way_20atts_0.4H_EDM-1_1.tsv.gz")
    table.index = [f"s{number}" for number in table.index]
    result = plm_cluster.epistasis(
        table.drop(columns="class"), pheno=table[["class"]], test="mdr", mode=mode, quiet=True
    )
    best = result.pairs.iloc[0]
    assert (best["marker1"], best["marker2"], best["cv_consistency"]) == ("P1", "P2", 10)
    assert best["test_accuracy"] == pytest.approx(best["stat"], abs=0.01)
    both = result.pairs.merge(read_table(data / "casecontrol/expected/mdr_pairs.tsv"), on=["marker1", "marker2"])
    assert len(both) == 190
    np.testing.assert_allclose(both["stat"], both["balanced_accuracy"], 1e-12)
    np.testing.assert_allclose(800 * both[["sensitivity", "specificity"]], both[["tp", "tn"]], 1e-12)
    shares = both.filter(regex="^mean_").to_numpy()
    letters = np.where(np.isnan(shares), ".", np.where(shares >= 0.5, "H", "L"))
    assert both["high_risk"].str.replace("/", "").tolist() == list(map("".join, letters))
