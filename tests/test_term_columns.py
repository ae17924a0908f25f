"""The quick ways in which a scan of markers with several columns makes those, and its tests."""

import numpy as np
import pandas as pd
import pytest

import plm_cluster
from plm_cluster.engine.stretches import each_stretch
from plm_cluster.genotypes import CALLS, dosage_coding
from plm_cluster.models import term_tests
from plm_cluster.stats.marker_terms import Dominance, HeldMarkers, LevelSlopes

from .apart import Apart
from .test_coding import TERMS, study

N = 23
KINDS = {"dominance": {"coding": "dominance"}, "families": {"interact": "family"}}


@pytest.mark.parametrize("coding", [CALLS, dosage_coding(-1, 3)], ids=["calls", "dosages"])
@pytest.mark.parametrize("terms", [Dominance(False), LevelSlopes(list("abc"), np.arange(N) % 3)], ids=list(KINDS))
def test_fitted_values_and_cells_are_those_of_the_dense_columns(terms, coding):
    rng = np.random.default_rng(0)
    codes = rng.integers(coding.top + 1, size=(5, N), dtype=np.uint16)
    codes[rng.random(codes.shape) < 0.2] = coding.missing
    beta = rng.normal(size=(len(terms.names), len(codes)))
    algebra = Apart()
    markers = HeldMarkers.of_codes(algebra, codes, coding)
    fitted = terms.fitted(markers, beta)

    expected = np.einsum("km,mkn->mn", beta, terms.columns(codes, coding))
    if isinstance(terms, LevelSlopes):
        expected -= coding.impute(codes).mean(axis=1, keepdims=True) * beta.T[:, terms.levels]
    expected -= expected.mean(axis=1, keepdims=True)
    np.testing.assert_allclose(algebra.to_host(fitted), expected, atol=1e-12)

    nearest = np.rint((coding.decode(codes) - coding.low) / (coding.high - coding.low) * 2)
    sums = [(expected * (nearest == genotype)).sum(axis=1) for genotype in range(3)]
    cells = markers.cell_sums([markers.dosages, fitted])
    np.testing.assert_allclose(cells[1, :, :, 0], np.transpose(sums), atol=1e-12)
    assert not cells[..., 1:].any()


@pytest.mark.parametrize("scale", [1, 0.9], ids=["calls", "dosages"])
@pytest.mark.parametrize("kind", KINDS)
def test_stretches_and_packed_rows_change_no_test(kind, scale, mode, monkeypatch):
    x, pheno = study()
    pheno.loc["s5", "y"] += 30  # an outlier, and the only homozygote of m3
    options = TERMS | KINDS[kind] | {"pheno": pheno}
    whole = plm_cluster.scan(x * scale, mode="cpu", **options).scan
    assert (whole["p"] > whole["p_nominal"]).any()

    monkeypatch.setattr(each_stretch, "__defaults__", (7, 7))
    monkeypatch.setattr("plm_cluster.engine.term_gains._CACHED_VALUES", 30)
    monkeypatch.setattr(term_tests, "STRETCH", 1)
    monkeypatch.setattr(term_tests, "_LEAST_STRETCH", 7)
    monkeypatch.setattr(term_tests.TermTests, "_unpacks_on_back_end", True)
    pd.testing.assert_frame_equal(plm_cluster.scan(x * scale, mode=mode, **options).scan, whole, rtol=1e-6)
