"""The screens of `logistic`, and of `boost` with covariates, are approximate. They must still keep the best pairs."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import special

import plm_cluster
from plm_cluster.backends.base import pitch
from plm_cluster.backends.tiles import Described, Limits, Window
from plm_cluster.engine.pairs.setting import PairSetting
from plm_cluster.engine.pairs.statistic import Refits
from plm_cluster.engine.slice import HeldRows
from plm_cluster.genotypes import CALLS
from plm_cluster.methods.pairs.by_regression import LogisticHsic
from plm_cluster.methods.pairs.contingency import Boost
from plm_cluster.methods.pairs.on_tables import OnTables, graded
from plm_cluster.stats.least_squares import LinearFit

from .helpers import read_store, read_table


def additive_risk(seed, m=200, n=4000):
    """The first two markers add to the risk itself. On the scale of log odds, they interact."""
    random = np.random.default_rng(seed)
    x = random.binomial(2, np.append([0.12, 0.12], random.uniform(0.1, 0.5, m - 2)), (n, m)).astype(float)
    status = random.random(n) < 0.02 + 0.22 * x[:, 0] + 0.22 * x[:, 1]
    return x, pd.DataFrame({"status": status.astype(float)})


def two_ancestries(seed, m=200, n=2000):
    """Ancestry decides much of the risk and of the frequencies, but not of the first two markers, which interact."""
    random = np.random.default_rng(seed)
    ancestry = np.arange(n) % 2
    frequencies = random.uniform(0.05, 0.95, (2, m))
    frequencies[:, :2] = 0.4
    x = random.binomial(2, frequencies[ancestry]).astype(float)
    log_odds = 3 * (ancestry - 0.5) + 1.0 * (x[:, 0] - 0.8) * (x[:, 1] - 0.8)
    status = random.random(n) < special.expit(log_odds)
    return x, pd.DataFrame({"status": status.astype(float), "ancestry": ancestry})


def best_pairs(x, pheno, **options):
    options = {"trait": "status", "plain": True, "quiet": True} | options
    pairs = plm_cluster.epistasis(x, pheno=pheno, **options).pairs
    return list(zip(pairs["index1"], pairs["index2"], strict=True))


def assert_recall(x, pheno, **options):
    """With as many candidates as pairs, every pair is fitted exactly."""
    of_all = best_pairs(x, pheno, candidates=x.shape[1] ** 2, **options)
    found = set(best_pairs(x, pheno, **options))
    assert len(of_all) == 1000
    assert found >= set(of_all[:100])
    assert len(found & set(of_all)) >= 990


@pytest.mark.parametrize(
    ("study", "options"),
    [
        (additive_risk, {"test": "logistic"}),
        (two_ancestries, {"test": "boost", "covariates": "ancestry"}),
        (two_ancestries, {"test": "logistic", "covariates": "ancestry"}),
    ],
)
class TestPlantedPairs:
    def test_the_pair_is_among_a_few_candidates(self, study, options, mode):
        for seed in (1, 2):
            assert best_pairs(*study(seed, m=60), top=1, candidates=3, mode=mode, **options) == [(1, 2)]

    @pytest.mark.slow
    def test_the_best_1000_are_kept(self, study, options, mode):
        assert_recall(*study(1, m=250), mode=mode, **options)


@pytest.mark.parametrize(("test", "factors"), [("logistic", ()), ("logistic", "stratum"), ("boost", "stratum")])
@pytest.mark.slow
def test_the_best_1000_of_the_exercise_are_kept(data, test, factors, mode, tmp_path):
    """Its markers are linked, some calls are missing, and the strata are two populations."""
    store = plm_cluster.convert(data / "casecontrol/exercise.bed", out=tmp_path / "cases.h5", quiet=True)
    calls = read_store(store)[0].iloc[:, :300]
    pheno = read_table(data / "casecontrol/pheno.tsv").set_index("id")
    assert_recall(calls, pheno, trait="case", test=test, factors=factors, mode=mode)


def main_loci(effect, m=150, n=1500):
    """The first four markers each add `effect` to the log odds. Some alleles are rare, and some calls are missing."""
    random = np.random.default_rng(4)
    x = random.binomial(2, np.append([0.4] * 4, np.geomspace(0.02, 0.5, m - 4)), (n, m)).astype(float)
    status = random.logistic(size=n) < effect * (x[:, :4].sum(axis=1) - 3.2) - 1
    x[random.random(x.shape) < 0.01] = np.nan
    return x, pd.DataFrame({"status": status.astype(float)})


@pytest.mark.parametrize(
    ("study", "options"),
    [
        (two_ancestries(1, m=150, n=1000), {"test": "boost", "covariates": "ancestry"}),
        (two_ancestries(1, m=150, n=1000), {"test": "logistic", "covariates": "ancestry"}),
        (main_loci(1.0, m=100), {"test": "boost"}),
        (main_loci(1.0, m=100), {"test": "logistic"}),
    ],
)
@pytest.mark.slow
def test_default_options_keep_the_best_100(study, options, mode, monkeypatch):
    """They fit only the candidates whose quick estimates come near the best."""
    options = options | {"plain": False, "kinship": "none", "top": 100, "mode": mode}
    found = best_pairs(*study, candidates=1500, **options)
    assert len(found) == 100
    monkeypatch.setattr(OnTables, "has_quick_fits", False)
    assert found == best_pairs(*study, candidates=10**6, **options)


@pytest.mark.parametrize(("share", "is_screened"), [(0.02, False), (0.1, True)])
def test_only_large_main_loci_reach_boosts_screen(share, is_screened, backend):
    random = np.random.default_rng(0)
    status = np.arange(2000) % 2.0
    without_loci = LinearFit(status, np.zeros(2000, int))
    fit = without_loci.copy()
    fit.extend((status + random.normal(0, (0.25 / share) ** 0.5, 2000))[None])
    source = HeldRows(CALLS, 2000, np.empty(0), np.empty(0))
    setting = PairSetting(
        source, backend, np.ones(2000, bool), status, True, False, Limits(0, 0, 1), fit_without_loci=without_loci
    )
    assert Boost(setting, fit, status[None]).recipe.has_grades == is_screened


def test_grades_keep_the_sum_of_each_level():
    levels = np.random.default_rng(0).integers(4, size=10_000)
    chances = np.array([0.02, 0.1234, 0.5, 0.9])[levels]
    least, step, grades = graded(chances)
    rounded = least + step * grades
    assert np.abs(rounded - chances).max() < step
    assert np.abs(np.bincount(levels, rounded - chances)).max() < step


@pytest.mark.parametrize(("test", "is_graded"), [(LogisticHsic, False), (LogisticHsic, True), (Boost, True)])
@pytest.mark.parametrize(("n", "missing"), [(300, 0), (300, 0.05), (9000, 0.05), (70_000, 0)])
@pytest.mark.slow
def test_the_screen_passes_each_pair_at_its_own_statistic(test, is_graded, n, missing, backend):
    """In the back end's precision, and with no slack in the cuts. The markers are linked, rare and of large effect."""
    random = np.random.default_rng(n)
    m = 14
    draws = random.random((2, m, n), "f4")
    draws[:, 1::3] = np.where(random.random((2, 5, n)) < 0.9, draws[:, ::3], draws[:, 1::3])
    codes = (draws < np.resize([0.5, 0.4, 0.02, 0.1, 0.97], (m, 1))).sum(axis=0)
    covariate = random.normal(size=n) + codes[5]
    risk = 1.5 * codes[1] - codes[4] + 0.5 * codes[0] * codes[3] + covariate
    status = (random.logistic(size=n) < risk - risk.mean() - 2).astype(float)
    codes[random.random((m, n), "f4") < missing * (1 + status)] = 3
    rows = CALLS.pack(np.pad(codes, ((0, 0), (0, 4 * pitch(CALLS, n) - n))))
    source = HeldRows(CALLS, n, np.arange(m), rows)
    setting = PairSetting(source, backend, np.ones(n, bool), status, True, missing > 0, Limits(0, 0, 1))
    fit = LinearFit(status, np.zeros(n, int))
    if is_graded:
        fit.add(fit.project(covariate[None]))
    statistic = test(setting, fit, status[None])
    tiles = backend.tiles(statistic.recipe)
    described = Described(np.full(64, -1, np.int32), np.zeros(64, np.int64), np.empty((0, 64), np.float32))
    genotypes = backend.to_backend(rows)
    sides = [tiles.ready(tiles.side(genotypes, np.arange(m), None, is_owned), described) for is_owned in (False, True)]

    def screened(cut):
        cuts = backend.to_backend(np.full((1, 9), np.nextafter(np.float32(cut), np.float32(0))))
        return tiles.screen(*sides, Window(0, m, 0, m), cuts, m * m, False)(0)

    everything = screened(0)
    first, second, traits = everything.pairs.T
    weights = [status, 1 - status]
    if is_graded:
        weights.append(graded(statistic.regression.chances)[2])
    expected = setting.cell_sums(first, second, np.array(weights))
    np.testing.assert_array_equal(everything.sums, expected.reshape(len(first), -1))
    assert len(first) > 0.6 * m * m

    hits = Refits(traits, everything.sums, np.full(len(first), np.nan), None, None, None)
    ratios = statistic.judge(hits, None).stat
    if backend.device and test is Boost:
        is_fitted = ~np.isnan(everything.stats)
        assert is_fitted.mean() > 0.3
        np.testing.assert_allclose(everything.stats[is_fitted], ratios[is_fitted], rtol=1e-7, atol=1e-6)
    n_extra = 0
    for cut in itertools.islice(np.unique(ratios), 0, None, 3):
        passed = np.zeros((m, m), bool)
        passed[*screened(cut).pairs[:, :2].T] = True
        assert passed[first, second][ratios >= cut].all()
        n_extra += np.count_nonzero(passed[first, second] & (ratios < cut - 3 - 1e-5 * n))
    assert n_extra < 0.02 * len(first) ** 2, "the screen should also turn pairs away"


@pytest.mark.parametrize("test", ["logistic", "boost"])
@pytest.mark.parametrize("missing", [0, 0.05])
@pytest.mark.sanitized
def test_a_small_scan_with_expected_cases(test, missing, mode):
    x, pheno = two_ancestries(1, m=6, n=1200)
    x[np.random.default_rng(0).random(x.shape) < missing] = np.nan
    assert best_pairs(x, pheno, test=test, covariates="ancestry", top=1, candidates=2, mode=mode) == [(1, 2)]


def test_the_bound_on_a_cells_deviance_from_the_expected_cases():
    """The first look at a table rests on this, for a cell of one sample and so for any."""
    expected = special.expit(np.linspace(-12, 12, 500))[:, None]
    cases = np.hstack([np.linspace(0, 1, 1001) + 0 * expected, np.linspace(0, 1, 500) * expected])
    deviance = 2 * (special.rel_entr(cases, expected) + special.rel_entr(1 - cases, 1 - expected))
    excess = cases - expected
    bound = excess**2 / (expected + np.minimum(excess, 0) / 2) + excess**2 / (1 - expected - np.maximum(excess, 0) / 2)
    assert (deviance <= bound * (1 + 1e-9) + 1e-15).all()
