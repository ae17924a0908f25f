"""--min-mac, --max-het, --hwe and --max-sample-missing give what a smaller input gives."""

import itertools

import numpy as np
import pandas as pd
import pytest

import plm_cluster
from plm_cluster import InputError
from plm_cluster.stats.hardy_weinberg import hardy_weinberg_scores

from . import naive_qc
from .helpers import read_store, read_table

FILTERS = {"min_mac": 12, "max_het": 0.55, "hwe": 0.02, "max_sample_missing": 0.2}


@pytest.fixture(scope="module")
def calls():
    rng = np.random.default_rng(1)
    values = rng.binomial(2, rng.uniform(0.02, 0.6, 60), (90, 60)).astype(float)
    values[:, :4] = 2 * rng.binomial(1, 0.4, (90, 4))
    values[:, 4:8] = rng.binomial(1, 0.8, (90, 4))
    values[rng.random(values.shape) < np.where(np.arange(90) % 15, 0.03, 0.4)[:, None]] = np.nan
    return pd.DataFrame(values, [f"s{i}" for i in range(90)], [f"m{j}" for j in range(60)])


@pytest.fixture(scope="module")
def pheno(calls):
    trait = np.random.default_rng(2).normal(size=len(calls))
    return pd.DataFrame({"y": np.where(np.arange(len(calls)) % 4 == 1, np.nan, trait)}, calls.index)


def filtered(calls, analysed=None):
    """The minor copies are counted among the analysed samples, and the heterozygotes among all that are kept."""
    kept = calls[calls.isna().mean(axis=1) <= FILTERS["max_sample_missing"]]
    passes = (naive_qc.het(kept) <= FILTERS["max_het"]) & (naive_qc.hwe_scores(kept) <= -np.log10(FILTERS["hwe"]))
    among = kept if analysed is None else kept[kept.index.isin(analysed)]
    return kept.loc[:, passes & (naive_qc.minor_copies(among) >= FILTERS["min_mac"])]


def test_hardy_weinberg_against_exact_arithmetic():
    large = [(250, 500, 250), (700, 0, 500), (0, 1300, 0), (990, 9, 1), (310, 420, 270), (222, 35, 0)]
    nearly_tied = 2165, 2225, 569  # another count of heterozygotes is likelier by 1.2e-8
    sizes = [*itertools.product(range(9), repeat=3), *large, nearly_tied]
    expected = [naive_qc.hwe_score(*classes) for classes in sizes]
    np.testing.assert_allclose(hardy_weinberg_scores(np.array(sizes).T, threads=2), expected, rtol=1e-10, atol=1e-10)
    assert max(expected) > 320  # beyond a float's range


@pytest.mark.parametrize(
    ("command", "table", "options"),
    [
        ("scan", "scan", {}),
        ("forward", "steps", {"steps": 3, "enter": 1}),
        ("epistasis", "pairs", {"top": 20}),
    ],
)
def test_analyses(calls, pheno, mode, tmp_path, command, table, options):
    run = getattr(plm_cluster, command)
    options = options | {"pheno": pheno, "mode": mode, "quiet": True, "plain": True}
    smaller = filtered(calls, pheno.dropna().index)
    assert list(smaller) != list(filtered(calls))
    ours = run(calls, **FILTERS, **options, out=tmp_path)
    theirs = run(smaller, **options)
    tables = [getattr(result, table).filter(regex="^(?!index)") for result in (ours, theirs)]
    pd.testing.assert_frame_equal(*tables, rtol=1e-9)

    left_out = read_table(tmp_path / "left_out.tsv")
    assert set(left_out.query("kind == 'marker'")["name"]) == set(calls) - set(smaller)
    assert set(left_out.query("reason == 'max_sample_missing'")["name"]) == set(calls.index) - set(smaller.index)
    counts = ours.run["traits"]["y"]["markers_left_out"]
    for reason in "max_het", "hwe", "min_mac":
        assert counts[reason] == (left_out["reason"] == reason).sum() > 0


def test_a_rare_marker_is_counted_under_the_first_filter_that_it_fails(calls, mode):
    copies = naive_qc.minor_copies(calls)
    n_rare = (copies / (2 * calls.count()) < 0.05).sum()
    expected = n_rare, (copies < 20).sum() - n_rare
    options = {"min_maf": 0.05, "min_mac": 20, "mode": mode, "quiet": True}
    for command in plm_cluster.qc, plm_cluster.kinship, plm_cluster.dist:
        counts = command(calls, **options).run["markers_left_out"]
        assert (counts["min_maf"], counts["min_mac"]) == expected and min(expected) > 0


def test_a_status_has_the_least_count_too(calls, pheno):
    status = (pheno.dropna() > 0).astype(int)
    found = plm_cluster.scan(calls, pheno=status, **FILTERS, quiet=True)
    assert found.run["traits"]["y"]["model"] == "logistic"
    assert found.scan["marker"].tolist() == list(filtered(calls, status.index))


def test_distances_and_named_models(calls, pheno, mode):
    ours = plm_cluster.dist(calls, **FILTERS, mode=mode, quiet=True)
    pd.testing.assert_frame_equal(ours.dist, plm_cluster.dist(filtered(calls), mode=mode, quiet=True).dist)
    fitted = plm_cluster.fit(calls, pheno=pheno, marker_terms="m9", max_sample_missing=0.2, quiet=True).fitted
    assert fitted["id"].tolist() == list(filtered(calls).index)


def test_convert(calls, tmp_path):
    written = plm_cluster.convert(calls, **FILTERS, out=tmp_path / "g.h5", quiet=True)
    pd.testing.assert_frame_equal(read_store(written)[0], filtered(calls))


@pytest.mark.parametrize("recode", [lambda x: x - 1, lambda x: x / 2, lambda x: (x + 0.13).clip(upper=2)])
def test_other_codings_have_the_same_classes(calls, tmp_path, recode):
    only = {"max_het": 0.55, "hwe": 0.02, "max_sample_missing": 0.2, "quiet": True}
    ours = read_store(plm_cluster.convert(recode(calls), **only, out=tmp_path / "a.h5"))[0]
    theirs = read_store(plm_cluster.convert(calls, **only, out=tmp_path / "b.h5"))[0]
    assert (list(ours), list(ours.index)) == (list(theirs), list(theirs.index))
    assert len(theirs) < len(calls) and len(theirs.columns) < len(calls.columns)


def test_sex_chromosomes_lose_no_marker_and_no_female(tmp_path):
    rng = np.random.default_rng(3)
    chrom = np.repeat(["1", "2", "X", "Y"], 30)
    is_male = np.arange(200) % 2 == 0
    values = rng.binomial(2, 0.4, (200, 120)).astype(float)
    values[np.ix_(is_male, chrom >= "X")] = 2 * rng.binomial(1, 0.4, (100, 60))
    values[np.ix_(~is_male, chrom == "Y")] = np.nan
    values[~is_male, 60] = 1
    calls = pd.DataFrame(values, [f"s{i}" for i in range(200)], [f"m{j}" for j in range(120)])
    places = pd.DataFrame({"marker": calls.columns, "chrom": chrom, "pos": np.arange(120) + 1})
    path = plm_cluster.convert(calls, map=places, hwe=1e-6, max_sample_missing=0.1, out=tmp_path / "g.h5", quiet=True)
    pd.testing.assert_frame_equal(read_store(path)[0], calls.drop(columns="m60"))


def test_filters_that_do_not_suit(calls, pheno, tmp_path):
    inbred = calls.replace(1, 2)
    assert "--hwe leaves out" in plm_cluster.scan(inbred, pheno=pheno, hwe=1e-12, quiet=True).run["warnings"][0]
    with pytest.raises(InputError, match="Left out were: 60 HWE"):
        plm_cluster.scan(inbred, pheno=pheno, hwe=0.5, quiet=True)
    with pytest.raises(InputError, match="--hwe tests diploids"):
        plm_cluster.convert(calls + calls[::-1].to_numpy(), hwe=0.01, out=tmp_path / "g.h5", quiet=True)
    with pytest.raises(InputError, match="needs GENOTYPES"):
        plm_cluster.fit(pheno=pheno, max_sample_missing=0.1, quiet=True)
