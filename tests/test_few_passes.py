"""Guessing many steps for each pass gives the steps of plain selection."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import plm_cluster
from plm_cluster.backends.base import Filters
from plm_cluster.comm import Comm
from plm_cluster.engine.basis import HeldFit
from plm_cluster.engine.gains import Gains
from plm_cluster.engine.guesses import Guesses
from plm_cluster.engine.reader import spans
from plm_cluster.engine.shortlist import shortlist_of
from plm_cluster.engine.slice import HeldRows, Slice
from plm_cluster.genotypes import CALLS
from plm_cluster.stats.least_squares import LinearFit

from . import naive
from .helpers import R_CASES, check_r_case


@pytest.fixture
def few_pass(monkeypatch):
    monkeypatch.setenv("PLM_SEARCH", "few-pass")
    monkeypatch.setattr("plm_cluster.engine.shortlist.LEAST_MARKERS", 8)


def assert_same(result, plain):
    pd.testing.assert_frame_equal(result.steps, plain.steps, rtol=1e-9)
    pd.testing.assert_frame_equal(result.model, plain.model, rtol=1e-9)
    assert result.run["traits"] == plain.run["traits"]


@pytest.mark.parametrize("name", R_CASES)
@pytest.mark.slow
def test_few_passes_equal_r(data, name, mode, monkeypatch):
    monkeypatch.setenv("PLM_SEARCH", "few-pass")
    monkeypatch.setattr("plm_cluster.engine.shortlist.LEAST_MARKERS", 256)
    result = check_r_case(data, name, mode=mode)
    assert result.run["passes"] < len(result.steps)


@settings(max_examples=25)
@given(seed=st.integers(0, 2**32), n=st.integers(18, 60), m=st.integers(1, 60), dosages=st.booleans())
def test_few_passes_on_random_cases(mode, few_pass, seed, n, m, dosages):
    naive.check(*naive.random_case(seed, n, m, dosages), steps=7, mode=mode)


def both_searches(monkeypatch, genotypes, trait, **options):
    results = []
    for search in ("few-pass", "plain"):
        monkeypatch.setenv("PLM_SEARCH", search)
        results.append(plm_cluster.forward(genotypes, pheno=trait, quiet=True, **options))
    assert_same(*results)
    return results[0]


def test_a_marker_that_matters_only_after_its_neighbour(mode, few_pass, monkeypatch):
    rng = np.random.default_rng(0)
    genotypes = rng.integers(3, size=(600, 400)).astype(float)
    genotypes[:, 201] = np.where(rng.random(600) < 0.2, genotypes[:, 201], genotypes[:, 200])
    centred = genotypes - genotypes.mean(axis=0)
    # The part of marker 200 that 201 does not share, so that 201 alone explains none of it.
    neighbour = centred[:, 201]
    hidden = centred[:, 200] - neighbour * (centred[:, 200] @ neighbour) / (neighbour @ neighbour)
    trait = 4 * hidden + 5 * centred[:, 10] + 0.3 * centred[:, 20:60].sum(axis=1)
    assert abs(np.corrcoef(trait, genotypes[:, 201])[0, 1]) < 0.05
    result = both_searches(monkeypatch, genotypes, trait + 0.1 * rng.normal(size=600), mode=mode, enter=1, steps=10)
    assert result.steps["index"][:3].tolist() == [11, 201, 202]


def test_more_twins_than_the_shortlist_holds(mode, few_pass, monkeypatch):
    rng = np.random.default_rng(1)
    distinct = rng.integers(3, size=(80, 12))
    result = both_searches(monkeypatch, np.tile(distinct, 50), distinct @ np.arange(12.0), mode=mode, enter=1, steps=9)
    assert result.steps["n_twins"].tolist() == [49] * 9


def test_a_shortlists_bounds_hold_near_a_perfect_fit(backend):
    """It starts from a tiny residual, which still carries the rounding error of the whole trait."""
    rng = np.random.default_rng(0)
    codes = 2 - rng.binomial(2, 0.05, size=(40, 256))
    model = LinearFit(1.1 * codes[0] + 1e-7 * rng.normal(size=256), np.zeros(256, int))
    model.add(model.project(CALLS.impute(codes[:1])))
    markers = Slice.of_rows(backend, HeldRows(CALLS, 256, np.arange(40), CALLS.pack(codes)))
    found = Gains.alone(markers, model, np.ones(256, bool), Filters(256, 2, 1.0, 0.0)).contenders()
    best = max(model.gain(rest) for rest in model.project(CALLS.impute(codes[1:])).rest)
    assert found.sure <= best <= found.at_most.max()


@pytest.mark.parametrize("enter", [1, 0.01, None])
def test_a_trait_of_pure_noise(mode, monkeypatch, enter):
    """More steps than one pass can check, and stops that must be checked too."""
    monkeypatch.setattr("plm_cluster.engine.shortlist.LEAST_MARKERS", 400)
    rng = np.random.default_rng(2)
    both_searches(
        monkeypatch, rng.integers(3, size=(200, 500)), rng.normal(size=200), mode=mode, enter=enter, steps=150
    )


def test_a_shortlist_that_catches_up_in_pieces_guesses_as_well(mode, monkeypatch):
    monkeypatch.setattr("plm_cluster.engine.shortlist.LEAST_MARKERS", 64)
    rng = np.random.default_rng(2)
    case = rng.integers(3, size=(200, 500)), rng.normal(size=200)
    whole = both_searches(monkeypatch, *case, mode=mode, enter=1, steps=60)
    monkeypatch.setattr("plm_cluster.engine.guesses.spans", lambda start, stop, _: spans(start, stop, 7))
    in_pieces = both_searches(monkeypatch, *case, mode=mode, enter=1, steps=60)
    assert 2 < in_pieces.run["passes"] == whole.run["passes"]


@pytest.mark.sanitized
def test_twins_of_either_sign_do_not_end_a_batch(mode, monkeypatch):
    rng = np.random.default_rng(3)
    distinct = rng.integers(3, size=(300, 40))
    genotypes = rng.permutation(np.hstack([distinct, 2 - distinct, distinct]), axis=1)
    result = both_searches(monkeypatch, genotypes, distinct @ rng.normal(size=40), mode=mode, enter=1, steps=30)
    assert result.steps["n_twins"].tolist() == [2] * 30
    assert result.run["passes"] <= 3


@pytest.mark.sanitized
def test_more_challengers_than_their_list_holds(mode, monkeypatch):
    monkeypatch.setattr("plm_cluster.engine.gains.MOST_CHALLENGERS", 120)
    monkeypatch.setattr("plm_cluster.engine.gains._FEW_CHALLENGERS", 7)
    rng = np.random.default_rng(1)
    distinct = rng.integers(3, size=(80, 12))
    result = both_searches(monkeypatch, np.tile(distinct, 50), distinct @ np.arange(12.0), mode=mode, enter=1, steps=9)
    assert result.steps["n_twins"].tolist() == [49] * 9
    assert result.run["passes"] > 2


@pytest.mark.parametrize("gap", [1e-10, 1e-8, 1e-6])
@pytest.mark.parametrize("better", [0, 1])
def test_a_near_tie_is_decided_in_float64(mode, monkeypatch, gap, better):
    """Two markers differ by a swap of two samples, whose values differ by far less than short weights can show."""
    rng = np.random.default_rng(4)
    genotypes = rng.integers(3, size=(200, 30))
    genotypes[:, 1] = genotypes[:, 0]
    genotypes[1] = genotypes[0]
    genotypes[:2, :2] = [[2, 0], [0, 2]]
    trait = genotypes[:, :2].sum(axis=1) / 2 + 4 * genotypes[:, 9] + rng.normal(size=200)
    trait[1] = trait[0]
    trait[better] += 20 * gap
    result = both_searches(monkeypatch, genotypes, trait, mode=mode, enter=1, steps=2)
    is_tie = gap < 1e-9
    assert result.steps["index"].tolist() == [10, 1 if is_tie else 1 + better]
    assert result.steps["n_twins"].tolist() == [0, is_tie]


def test_steps_near_a_perfect_fit_have_few_contenders(mode, few_pass, monkeypatch):
    """Short weights leave an error in x'r that is far larger than the last residual."""
    rng = np.random.default_rng(5)
    genotypes = rng.integers(3, size=(400, 2000))
    trait = genotypes[:, :12] @ 0.3 ** np.arange(12) + 3e-7 * rng.normal(size=400)
    n_contenders = []
    contenders = Gains.contenders

    def counted(gains):
        n_contenders.append(len(contenders(gains).positions))
        return contenders(gains)

    monkeypatch.setattr(Gains, "contenders", counted)
    found = plm_cluster.forward(genotypes, pheno=trait, mode=mode, enter=1, steps=20, quiet=True)
    monkeypatch.setenv("PLM_SEARCH", "plain")
    plain = plm_cluster.forward(genotypes, pheno=trait, mode=mode, enter=1, steps=20, quiet=True)
    assert found.steps["index"].tolist() == plain.steps["index"].tolist()
    assert len(found.steps) > 12 and max(n_contenders) < 50


@pytest.mark.sanitized
def test_a_marker_that_has_entered_is_not_guessed_again(backend):
    """Short weights leave it a little of s, and a strong effect leaves it enough of c to have the largest gain."""
    rng = np.random.default_rng(28)
    n = 6016
    m = 8
    for _ in range(10):
        codes = 2 - rng.binomial(1, 0.001, (m, n))
        codes[1] = codes[0]
        fit = LinearFit(20_000 * codes[0] + rng.normal(size=n), np.zeros(n, int))
        markers = Slice.of_rows(backend, HeldRows(CALLS, n, np.arange(m), CALLS.pack(codes)))
        gains = Gains.alone(markers, fit, np.ones(n, bool), Filters(n, 2, 1.0, 0.0))
        gains.member.short_bits = 10  # which makes those errors larger still
        fit.extend(codes[:1].astype(float))
        held = HeldFit(backend, CALLS, np.arange(n), fit)
        guesses = Guesses(gains, held, shortlist_of(gains, m, Comm()), most=3)
        assert len(set(guesses.guessed().indices) - {0, 1}) == 3


def test_rare_alleles_of_strong_effect_enter_once(mode, monkeypatch):
    rng = np.random.default_rng(28)
    genotypes = 2 - rng.binomial(1, 0.001, (6000, 8))
    trait = genotypes[:, :2] @ [3000, 200] + rng.normal(size=6000)
    result = both_searches(monkeypatch, genotypes, trait, mode=mode, enter=1, steps=8)
    assert sorted(result.steps["index"] - 1) == np.flatnonzero(np.ptp(genotypes, axis=0)).tolist()


def test_the_coding_of_rare_alleles_costs_no_passes(mode, monkeypatch):
    """The error of short weights must not grow with a marker's mean."""
    rng = np.random.default_rng(7)
    rare = rng.binomial(1, 0.0005, (6000, 200))
    trait = rare[:, :6] @ (3000 * 0.3 ** np.arange(6)) + rng.normal(size=6000)
    monkeypatch.setattr("plm_cluster.engine.shortlist.LEAST_MARKERS", 64)
    as_0, as_2 = (both_searches(monkeypatch, codes, trait, mode=mode, enter=1, steps=30) for codes in (rare, 2 - rare))
    assert as_0.run["passes"] == as_2.run["passes"] < 10


@pytest.mark.sanitized
def test_the_models_own_markers_are_no_rivals(backend):
    """In a long selection they would fill the shortlist."""
    rng = np.random.default_rng(8)
    n = 512
    m = 100
    codes = rng.integers(3, size=(m, n))
    fit = LinearFit(codes[:40].sum(axis=0) + rng.normal(size=n), np.zeros(n, int))
    markers = Slice.of_rows(backend, HeldRows(CALLS, n, np.arange(m), CALLS.pack(codes)))
    gains = Gains.alone(markers, fit, np.ones(n, bool), Filters(n, 2, 1.0, 0.0))
    fit.extend(codes[:40].astype(float))
    guesses = Guesses(gains, HeldFit(backend, CALLS, np.arange(n), fit), shortlist_of(gains, m, Comm()), most=3)
    guesses.check(3)
    guesses.verdict()
    rivalry = backend.to_host(gains.rivalry())
    assert not rivalry[:40].any()
    assert rivalry[40:].all()


@pytest.mark.parametrize("options", [{"bootstrap": True}, {"exit": 0.01}], ids=["bootstrap", "drops"])
def test_replicates_that_advance_together(mode, few_pass, monkeypatch, traits, options):
    given = traits | options | {"factors": "family", "replicates": 5, "steps": 6, "enter": 0.05, "mode": mode}
    found = plm_cluster.resample(**given)
    assert found.replicates["replicate"].nunique() == 5
    monkeypatch.setenv("PLM_SEARCH", "plain")
    pd.testing.assert_frame_equal(found.replicates, plm_cluster.resample(**given).replicates, rtol=1e-9)


@pytest.mark.sanitized
def test_the_bounds_hold_after_short_weights(backend):
    """Markers that the groups explain must stay surely aliased, or each would be refitted at every batch."""
    rng = np.random.default_rng(6)
    n = 512
    m = 300
    groups = np.arange(n) % 9
    codes = 2 - rng.binomial(2, rng.uniform(0.01, 0.5, (m, 1)), (m, n))
    codes[:50] = rng.integers(3, size=(50, 9))[:, groups]
    fit = LinearFit(rng.normal(size=m) @ codes + rng.normal(size=n), groups)
    markers = Slice.of_rows(backend, HeldRows(CALLS, n, np.arange(m), CALLS.pack(codes)))
    gains = Gains.alone(markers, fit, np.ones(n, bool), Filters(n, 2, 1.0, 0.0))
    for _ in range(3):
        held = HeldFit(backend, CALLS, np.arange(n), fit)
        guesses = Guesses(gains, held, shortlist_of(gains, m, Comm()), most=20)
        guesses.check(20)
        n_steps, challenges = guesses.verdict()
        assert (n_steps, len(challenges)) == (20, 0)

        state = gains.member.state
        split = fit.project(codes.astype(float))
        s_errors = np.abs(backend.to_host(state.s) - split.rest_ss)
        assert (s_errors <= backend.to_host(state.drift) + 1e-10).all()
        c_errors = np.abs(backend.to_host(state.c) - split.rest @ fit.residual)
        assert (c_errors <= gains._margins().c_drift * np.sqrt(n * codes.var(axis=1)) + 1e-10).all()
        assert (gains.reasons(1e-8)[:50] >= 0).all()
        for step in range(n_steps):
            fit.add_fitted(guesses.column(step))
    assert s_errors.max() > 1e-8  # the weights were indeed rounded


@pytest.mark.sanitized
@pytest.mark.parametrize(("depth", "lanes"), [(1, 1), (7, 1), (7, 143), (50, 4)])
def test_the_best_of_each_window(backend, depth, lanes):
    values = np.random.default_rng(0).integers(30, size=1000).astype(np.float32)
    places = np.arange(1000)
    windows = places // (depth * lanes) * lanes + places % lanes
    found = backend.empty(windows.max() + 1, dtype=np.int64)
    backend.window_best(backend.to_backend(values), depth, lanes, found)
    assert backend.to_host(found).tolist() == pd.Series(values).groupby(windows).idxmax().tolist()
