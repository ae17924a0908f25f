"""Simulated data has the structure that was asked for."""

import numpy as np
import pandas as pd
import pytest

import plm_cluster

from .helpers import read_store, read_table
from .naive import fit


def simulate(out, **options):
    plm_cluster.simulate(
        **{"markers": 2400, "samples": 2001, "chromosomes": 2, "families": 3} | options, out=out, quiet=True
    )
    genotypes, markers = read_store(out / "genotypes.h5")
    return genotypes.to_numpy(), markers, read_table(out / "pheno.tsv"), read_table(out / "truth.tsv")


def test_nam_lines_recombine_as_the_map_says(tmp_path):
    calls, markers, pheno, _ = simulate(tmp_path)
    assert set(np.unique(calls)) == {0, 2}
    family = calls[pheno["family"] == "F2"]
    segregating = np.flatnonzero(family.any(axis=0))
    assert 0.2 < len(segregating) / 2400 < 0.8
    assert np.abs(family[:, segregating].mean(axis=0) - 1).max() < 0.2
    for lag in (1, 50, 200, len(segregating) // 2 + 50):
        a = segregating[:-lag]
        b = segregating[lag:]
        cm = markers["cm"].to_numpy()
        chrom = markers["chrom"].to_numpy()
        expected = np.where(chrom[a] == chrom[b], (1 - np.exp(-4 * np.abs(cm[b] - cm[a]) / 100)) / 2, 0.5)
        assert (family[:, a] != family[:, b]).mean() == pytest.approx(expected.mean(), rel=0.12)


def test_a_panel_has_ld_that_decays_and_no_inbreeding(tmp_path):
    calls, *_ = simulate(tmp_path, design="panel")
    r2 = np.corrcoef(calls.T) ** 2
    near, middle, far = (np.diagonal(r2, lag).mean() for lag in (1, 64, 600))
    assert near > 1.5 * middle > 10 * far
    assert r2[1190:1200, 1200:1210].mean() < 0.002  # across the end of a chromosome
    p = calls.mean(axis=0) / 2
    assert (calls == 1).mean() == pytest.approx((2 * p * (1 - p)).mean(), rel=0.02)


def test_related_samples_are_sibs_within_subpopulations(tmp_path):
    calls, _, pheno, _ = simulate(tmp_path, design="related", samples=801, markers=20_000, chromosomes=20)
    freq = calls.mean(axis=0) / 2
    by_population = pd.DataFrame(calls).groupby(pheno["population"])
    assert by_population.ngroups == 4
    assert 0.02 < (by_population.mean() / 2).var().sum() / (freq * (1 - freq)).sum() < 0.1
    relationship = np.corrcoef(calls - by_population.transform("mean").to_numpy())
    family = pheno["family"].to_numpy()
    are_sibs = (family[:, None] == family) & ~np.eye(801, dtype=bool)
    assert are_sibs.sum() == 800 * 3
    assert relationship[are_sibs].mean() == pytest.approx(0.5, abs=0.03)
    assert 0.03 < relationship[are_sibs].std() < 0.05  # Mendelian sampling over 30 Morgans; 0.08 with no crossover
    assert np.abs(relationship[family[:, None] != family]).max() < 0.2


@pytest.mark.slow
def test_a_background_misleads_least_squares_and_not_the_mixed_model(tmp_path):
    simulate(tmp_path / "sim", design="related", samples=600, markers=6000, chromosomes=10, qtl=0)
    given = {"genotypes": tmp_path / "sim/genotypes.h5", "mode": "cpu", "quiet": True}
    plain = plm_cluster.scan(**given, pheno=tmp_path / "sim/pheno.tsv", trait="trait", plain=True)
    mixed = plm_cluster.scan(**given, pheno=tmp_path / "sim/pheno.tsv", trait="trait")
    assert mixed.run["traits"]["trait"]["heritability"] == pytest.approx(0.5, abs=0.15)
    assert plain.thresholds["inflation"][0] > 1.3
    assert mixed.thresholds["inflation"][0] < 1.1


def test_related_samples_do_not_depend_on_the_threads(tmp_path):
    one, three = (simulate(tmp_path / str(n), design="related", samples=50, markers=9000, threads=n) for n in (1, 3))
    np.testing.assert_array_equal(one[0], three[0])
    pd.testing.assert_frame_equal(one[2], three[2])


@pytest.mark.parametrize("design", ["nam", "panel"])
def test_the_truth_table_gives_the_trait(tmp_path, design):
    calls, markers, pheno, truth = simulate(tmp_path, design=design, qtl=4, pairs=2, heritability=0.7)
    centred = calls - calls.mean(axis=0)
    terms = centred[:, truth["index"] - 1]
    terms[:, 4:] *= centred[:, truth["index2"][4:].astype(int) - 1]
    assert truth["effect"].tolist() == ["additive"] * 4 + ["epistatic"] * 2
    assert markers["name"][truth["index"] - 1].tolist() == truth["marker"].tolist()
    assert (terms @ truth["beta"]).var() == pytest.approx(0.7)
    beta, rss = fit(np.column_stack([terms, np.ones(2001)]), pheno["trait"])
    np.testing.assert_allclose(beta[:6], truth["beta"], atol=0.1)
    assert rss / 2001 == pytest.approx(0.3, rel=0.1)


def test_missing_calls_dosages_and_cases_leave_the_rest_alone(tmp_path):
    calls, _, pheno, _ = simulate(tmp_path / "a")
    gapped, *_ = simulate(tmp_path / "b", missing=0.3)
    dosages, _, cases, _ = simulate(tmp_path / "c", missing=0.3, dosages=True, binary=True)
    absent = np.isnan(gapped)
    assert absent.mean() == pytest.approx(0.3, abs=0.002)
    assert (gapped == calls)[~absent].all() and (np.isnan(dosages) == absent).all()
    assert (np.rint(dosages) == calls)[~absent].all() and len(np.unique(dosages)) > 100
    assert (cases["trait"] == (pheno["trait"] > pheno["trait"].median())).all()
    assert (simulate(tmp_path / "d", seed=1)[0] != calls).mean() > 0.1
