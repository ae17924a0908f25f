"""Single markers and a status: few cases with rare alleles, matched sets, and relatives. --plain fits least squares.

There are 2,000 unlinked markers. A hit passes Bonferroni's threshold at 5%, unless the row says otherwise.
"""

import numpy as np
import pandas as pd
from scipy import special

import plm_cluster

from .marker_data import N_MARKERS, RARE, forward_hits, found_loci, scan_hits, stored
from .row import FULL_DRAW, null_row, power_row

N_RELATED = 400
N_SIBS = 10


def rows(n_traits, folder):
    n_dear = n_traits if n_traits >= FULL_DRAW else n_traits // 2
    yield from few_cases(n_dear, folder)
    yield from with_covariates(n_traits, folder)
    yield from matched_sets(n_dear, folder)
    yield from among_relatives(n_dear, folder, share=0.3)
    yield from among_relatives(n_dear, folder, share=0.08)


def drawn(rng, log_odds, n_traits):
    return 1 * (rng.random((len(log_odds), n_traits)) < special.expit(log_odds))


def few_cases(n_traits, folder):
    rng = np.random.default_rng(1)
    genotypes = rng.binomial(2, np.geomspace(0.001, 0.5, N_MARKERS), (10_000, N_MARKERS)).astype(float)
    data = stored(rng, genotypes, folder / "large.h5")
    traits = 1 * (rng.random((10_000, n_traits)) < 0.012)
    yield null_row("`scan`: 10,000 samples, 1.2% cases, MAF from 0.001", *scan_hits(data, traits), is_fault=True)


def with_covariates(n_traits, folder):
    rng = np.random.default_rng(2)
    data = stored(rng, rng.binomial(2, RARE, (1000, N_MARKERS)).astype(float), folder / "gappy.h5", missing=0.1)
    terms = {"factors": "family", "covariates": "age,dose"}
    risk = data.terms[["age"]].to_numpy() + np.array([-30, -4, -3.5, -3, -2.5])[data.terms[["family"]]]
    traits = drawn(rng, risk, n_traits)
    case = "`scan`: 1,000 samples, 5% cases, covariates, a family with no case, 10% of calls missing"
    yield null_row(case, *scan_hits(data, traits, **terms), is_fault=True)
    yield null_row("The same in `forward`", *forward_hits(data, traits, **terms), is_fault=True)

    pheno = data.terms.join(pd.DataFrame(traits, data.terms.index).add_prefix("t"))
    scan = plm_cluster.scan(data.store, pheno=pheno, trait=list(pheno)[4:], max_p=0.01, quiet=True, **terms).scan
    permuted = plm_cluster.scan(data.store, pheno=pheno, trait="t0", permutations=999, quiet=True, **terms)
    has_hit = scan.groupby("trait")["p"].min().reindex(list(pheno)[4:]) <= permuted.thresholds["permutation_p"][0]
    yield null_row("The same scans, at the threshold of 999 permutations of one of them", has_hit)

    loci = rng.choice(np.flatnonzero(RARE > 0.2), n_traits)
    centred = data.genotypes[:, loci] - data.genotypes[:, loci].mean(axis=0)
    results = data.run(plm_cluster.scan, drawn(rng, 0.45 * centred, n_traits), max_p=0.05 / N_MARKERS)
    yield power_row("Power of `scan`: half are cases, MAF over 0.2", *found_loci(results, "scan", loci), most_loss=0.05)


def matched_sets(n_traits, folder):
    """Each set has one case, and a level of its own. The score test alone has twice its variance in pairs."""
    rng = np.random.default_rng(4)
    data = stored(rng, rng.binomial(2, RARE, (240, N_MARKERS)).astype(float), folder / "matched.h5")
    for size in (2, 5):
        data.terms["set"] = np.arange(240) // size
        traits = 1 * (rng.random((240 // size, size, n_traits)).argsort(axis=1) == 0).reshape(240, n_traits)
        case = f"`scan`: 240 samples in matched sets of {size}, which are a factor"
        yield null_row(case, *scan_hits(data, traits, factors="set"))


def among_relatives(n_traits, folder, share):
    """Polygenes among the last markers make 70% of the liability's variance. Only the other markers are tested."""
    rng = np.random.default_rng(3)
    n_free = N_MARKERS // 2
    frequencies = np.concatenate([np.geomspace(0.01, 0.5, n_free), np.full(n_free, 0.3)])
    parents = (rng.random((2, 2, N_RELATED // N_SIBS, N_MARKERS)) < frequencies).repeat(N_SIBS, axis=2)
    genotypes = np.where(rng.random(parents[0].shape) < 0.5, *parents).sum(axis=0).astype(float)
    data = stored(rng, genotypes, folder / f"sibships-{share}.h5")
    background = genotypes[:, n_free:] @ rng.normal(size=(n_free, n_traits))
    liability = 0.7**0.5 * background / background.std(axis=0) + 0.3**0.5 * rng.normal(size=background.shape)
    traits = 1 * (liability > np.quantile(liability, 1 - share, axis=0))
    hits = scan_hits(data, traits, extract=[f"m{number}" for number in range(n_free)])
    yield null_row(f"`scan`: 40 sibships of 10, {share:.0%} cases, polygenes elsewhere", *hits, is_fault=True)
