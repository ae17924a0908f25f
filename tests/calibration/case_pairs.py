"""Pairs for a status: false hits of each test that has a p, and planted pairs that a screen or a filter must keep.

A hit passes Bonferroni's threshold at 5% over the pairs that were tested.
"""

from functools import partial

import numpy as np
import pandas as pd

import plm_cluster

from .pairs import mosaics
from .row import FULL_DRAW, Row, null_row

N_MARKERS = 60
RARE = np.geomspace(0.01, 0.4, N_MARKERS)
COMMON = np.linspace(0.25, 0.5, N_MARKERS)
FEW_CANDIDATES = 20  # of 1,770 pairs, so that the screen decides what is fitted
TRAITS_PER_PLANTED = 10  # a row of planted pairs has so many times fewer traits


def rows(n_traits, folder):
    """A scan of pairs is dear. So a small draw has a quarter of its traits, and only the rows of known faults."""
    is_full = n_traits >= FULL_DRAW
    for case in FAULTS + OTHERS if is_full else FAULTS:
        yield case(np.random.default_rng(6), n_traits if is_full else n_traits // 4)
    for case in PLANTED:
        yield case(np.random.default_rng(7), n_traits // TRAITS_PER_PLANTED)


def best_pairs(genotypes, statuses, terms=None, **options):
    """The best pair of each trait, and whether it is a hit. `statuses` is samples x traits."""
    traits = pd.DataFrame(statuses * 1.0).add_prefix("t")
    given = {"top": 1, "candidates": FEW_CANDIDATES, "threads": 1, "quiet": True} | options
    result = plm_cluster.epistasis(genotypes, pheno=traits.assign(**terms or {}), trait=list(traits), **given)
    thresholds = pd.Series({trait: record["bonferroni_p"] for trait, record in result.run["traits"].items()})
    best = result.pairs.set_index("trait").reindex(traits.columns)
    return best.assign(is_hit=best["p"] <= thresholds)


def hits(*data, **options):
    """With default options and with --plain."""
    return [best_pairs(*data, **options, plain=is_plain)["is_hit"] for is_plain in (False, True)]


def calls(rng, frequencies, n_samples):
    return rng.binomial(2, frequencies, (n_samples, N_MARKERS)).astype(float)


def drawn(rng, log_odds, n_traits):
    """Samples x traits, from log odds for each sample, or for each sample and trait."""
    return rng.logistic(size=(len(log_odds), n_traits)) < np.reshape(log_odds, (len(log_odds), -1))


def few_cases(test, share, rng, n_traits):
    statuses = rng.random((1000, n_traits)) < share
    found = hits(calls(rng, RARE, 1000), statuses, test=test)
    return null_row(f"`{test}`, {share:.0%} cases, MAF from 0.01", *found, is_fault=test in ("hsic", "correlation"))


def few_samples(rng, n_traits):
    statuses = drawn(rng, np.zeros(100), n_traits)
    return null_row("`boost`, 100 samples, MAF from 0.25", *hits(calls(rng, COMMON, 100), statuses, test="boost"))


def with_a_factor(rng, n_traits):
    site = rng.integers(5, size=1000)
    genotypes = calls(rng, RARE, 1000)
    genotypes[rng.random(genotypes.shape) < 0.03] = np.nan
    found = hits(genotypes, drawn(rng, 0.6 * site - 3.6, n_traits), {"site": site}, test="correlation", factors="site")
    return null_row("`correlation`, the same with a factor and missing calls", *found, is_fault=True)


def in_families(test, rng, n_traits):
    """Ten families differ in their frequencies, and in their risk. A plain run has no kinship."""
    family = np.arange(300) // 30
    genotypes = rng.binomial(2, rng.beta(1.5, 1.5, (10, 20))[family]).astype(float)
    statuses = drawn(rng, 1.5 * rng.normal(size=(10, n_traits))[family] - 0.5, n_traits)
    default = best_pairs(genotypes, statuses, test=test, kinship=(family == family[:, None]) * 1.0)
    plain = best_pairs(genotypes, statuses, test=test, plain=True)
    return null_row(f"`{test}` in families, with their kinship", default["is_hit"], plain["is_hit"], is_fault=True)


def beside_a_locus(test, rng, n_traits):
    """A stock of eight founders. Each status has one locus, which adds to the log odds and is not typed."""
    genotypes = mosaics(rng, 2 * N_MARKERS)
    loci = genotypes[:, 1 + 2 * rng.integers(N_MARKERS, size=n_traits)]
    statuses = drawn(rng, 1.2 * (loci - loci.mean(axis=0)) / loci.std(axis=0) - 1, n_traits)
    found = hits(genotypes[:, ::2], statuses, test=test, candidates=200)
    return null_row(f"`{test}`, a stock of eight founders: one additive locus, not typed", *found, is_fault=True)


def with_dosages(rng, n_traits):
    """Two loci add up in the log odds. A plain run has least squares."""
    genotypes = calls(rng, COMMON, 1000)
    statuses = drawn(rng, 1.5 * genotypes[:, [0, -1]].sum(axis=1) - 5, n_traits)
    dosages = np.abs(genotypes - rng.uniform(0, 0.2, genotypes.shape).round(2))
    return null_row("No `--test`, dosages, and two additive loci", *hits(dosages, statuses), is_fault=True)


def first_row(case, genotypes, statuses, terms=None, **options):
    """The share of the traits whose best pair is that of the first two markers. The screens hold under --plain too."""
    results = (best_pairs(genotypes, statuses, terms, **options, plain=is_plain) for is_plain in (False, True))
    shares = [np.mean((best["index1"] == 1) & (best["index2"] == 2)) for best in results]
    return Row(f"{case}: the planted pair is first", statuses.shape[1], *shares, min(shares) >= 0.8)


def additive_risk(rng, n_traits):
    genotypes = calls(rng, np.append([0.12, 0.12], COMMON[2:]), 5000)
    statuses = rng.random((5000, n_traits)) < 0.02 + 0.22 * genotypes[:, :2].sum(axis=1, keepdims=True)
    return first_row("`logistic`, risk 0.02 + 0.22 a + 0.22 b", genotypes, statuses, test="logistic", candidates=3)


def two_ancestries(rng, n_traits):
    ancestry = np.arange(2000) % 2
    frequencies = rng.uniform(0.05, 0.95, (2, N_MARKERS))
    frequencies[:, :2] = 0.4
    genotypes = calls(rng, frequencies[ancestry], 2000)
    statuses = drawn(rng, 3 * (ancestry - 0.5) + (genotypes[:, :2] - 0.8).prod(axis=1), n_traits)
    options = {"test": "boost", "covariates": "ancestry", "candidates": 3}
    return first_row("`boost`, two ancestries as a covariate", genotypes, statuses, {"ancestry": ancestry}, **options)


def residual_heterozygotes(rng, n_traits):
    genotypes = 2.0 * rng.binomial(1, COMMON[::-1], (280, N_MARKERS))
    genotypes[rng.random(genotypes.shape) < 0.01] = 1
    genotypes[0, 0] = 1
    statuses = drawn(rng, (genotypes[:, :2] - 1).prod(axis=1), n_traits)
    return first_row("`--min-cell 5`, lines with 1% heterozygotes", genotypes, statuses, test="logistic", min_cell=5)


FAULTS = [
    partial(few_cases, "hsic", 0.1),
    partial(few_cases, "correlation", 0.1),
    partial(in_families, "logistic"),
]
OTHERS = [
    with_a_factor,
    partial(in_families, "boost"),
    partial(few_cases, "logistic", 0.03),
    partial(few_cases, "odds-ratio", 0.03),
    few_samples,
    *(partial(beside_a_locus, test) for test in ("logistic", "boost", "odds-ratio")),
    with_dosages,
]
PLANTED = [additive_risk, two_ancestries, residual_heterozygotes]
