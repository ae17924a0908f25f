"""Pairs and a quantitative trait: false hits, echoes, power, and how often p stays that of the F test.

A hit passes Bonferroni's threshold at 5%. The unrelated samples are 1,000, with 100 unlinked markers.
"""

import math
from functools import partial
from typing import NamedTuple
from unittest import mock

import numpy as np
import pandas as pd

import plm_cluster
from plm_cluster.methods.pairs.sampling import Inflation
from plm_cluster.methods.pairs.search import PairSearch
from plm_cluster.tables.pairs.frames import PairTables

from .row import FULL_DRAW, Row, null_row, power_row

N_SAMPLES = 1000
N_MARKERS = 100
CANDIDATES = 400  # they reach to a p of about 0.1 in the screen. By default, all of so few pairs would be refitted.
MOST_PLAIN = 100  # traits with nothing to find that --plain is run on
COMMON = np.linspace(0.1, 0.5, N_MARKERS)
RARE = np.geomspace(0.01, 0.5, N_MARKERS)


class Data(NamedTuple):
    genotypes: np.ndarray  # samples x markers, with no missing call
    store: object
    terms: pd.DataFrame  # columns that may be factors or covariates

    def run(self, traits, **options):
        """The result for traits of the shape samples x traits."""
        pheno = self.terms.join(pd.DataFrame(traits, self.terms.index).add_prefix("t"))
        names = [f"t{number}" for number in range(traits.shape[1])]
        given = {
            "pheno": pheno,
            "trait": names,
            "top": 1,
            "candidates": CANDIDATES,
            "threads": 1,
            "quiet": True,
        } | options
        # The inflation factor, the retests and the warm-up bear on no hit, and would take half of the time.
        with (
            mock.patch.object(PairSearch, "inflation", return_value=Inflation(math.nan, 0)),
            mock.patch.object(PairSearch, "rehearse"),
            mock.patch.object(PairTables, "_retest_columns", return_value={}),
        ):
            return plm_cluster.epistasis(self.store, **given)

    def both(self, traits, **options):
        """The results with default options and with --plain."""
        return self.run(traits, **options), self.run(traits, plain=True, **options)

    def hits(self, traits, **options):
        by_default = self.run(traits, **options)
        return _has_hit(by_default), _has_hit(self.run(traits[:, :MOST_PLAIN], plain=True, **options))


def rows(n_traits, folder):
    """A scan of pairs is dear, so a small draw takes fewer traits still."""
    n_traits = n_traits if n_traits >= FULL_DRAW else n_traits // 5
    for number, some_rows in enumerate(KINDS):
        yield from some_rows(np.random.default_rng(number), n_traits, folder)


def stored(rng, genotypes, path, missing=0.0, places=None):
    n_samples, n_markers = genotypes.shape
    ids = [f"s{number}" for number in range(n_samples)]
    calls = pd.DataFrame(np.where(rng.random(genotypes.shape) < missing, np.nan, genotypes), ids).add_prefix("m")
    if places is None:
        places = pd.DataFrame({"chrom": np.arange(n_markers) // 10 + 1, "pos": 2_000_000 * (1 + np.arange(n_markers))})
    store = plm_cluster.convert(calls, map=places.set_axis(calls.columns), out=path, quiet=True)
    terms = {
        "family": np.arange(n_samples) * 5 // n_samples,
        "plot": rng.integers(200, size=n_samples),
        "age": rng.normal(size=n_samples),
    }
    return Data(genotypes, store, pd.DataFrame(terms, ids))


def unrelated(rng, frequencies, path, missing=0.0):
    return stored(rng, rng.binomial(2, frequencies, (N_SAMPLES, N_MARKERS)).astype(float), path, missing)


def _has_hit(result):
    best = result.pairs.groupby("trait")["p"].min()
    return np.array([best[trait] <= record["bonferroni_p"] for trait, record in result.run["traits"].items()])


def long_tails(rng, n_traits, folder):
    shape = N_SAMPLES, n_traits
    common = unrelated(rng, COMMON, folder / "common.h5")
    rare = unrelated(rng, RARE, folder / "rare.h5")
    yield null_row("`linear`, MAF from 0.01: a normal trait", *rare.hits(rng.normal(size=shape)))
    yield null_row("The same: lognormal", *rare.hits(rng.lognormal(size=shape)), is_fault=True)
    yield null_row("MAF from 0.1: lognormal", *common.hits(rng.lognormal(size=shape)), is_fault=True)

    gappy = unrelated(rng, RARE, folder / "gappy.h5", missing=0.1)
    traits = rng.lognormal(size=shape) + gappy.terms[["family", "age"]].sum(axis=1).to_numpy()[:, None]
    hits = gappy.hits(traits, factors="family", covariates="age")
    yield null_row(
        "MAF from 0.01: lognormal, with a factor, a covariate and 10% of calls missing", *hits, is_fault=True
    )
    for test in "genotype-interaction", "genotype-full":
        hits = gappy.hits(rng.lognormal(size=shape), test=test)
        yield null_row(f"`{test}`, MAF from 0.01: lognormal, with 10% of calls missing", *hits, is_fault=True)


def uneven_variances(rng, n_traits, folder):
    shape = N_SAMPLES, n_traits
    data = unrelated(rng, COMMON, folder / "uneven.h5")
    by_marker = rng.normal(size=shape) * 2 ** data.genotypes[:, [20]]
    yield null_row("`linear`: one marker changes the variance", *data.hits(by_marker), is_fault=True)
    yield null_row(
        "The same in `genotype-interaction`", *data.hits(by_marker, test="genotype-interaction"), is_fault=True
    )

    # Most markers vary chiefly in the family that has the largest variance.
    family = data.terms["family"].to_numpy()
    frequencies = np.where(family[:, None] == 4, 0.5, rng.uniform(0.03, 0.3, (5, N_MARKERS))[family])
    families = stored(rng, rng.binomial(2, frequencies).astype(float), folder / "families.h5")
    by_family = rng.normal(size=shape) * np.geomspace(1, 3, 5)[family, None]
    yield null_row("`linear`: families differ in variance", *families.hits(by_family, factors="family"), is_fault=True)
    mildly = rng.normal(size=shape) * np.geomspace(1, 1.5, 5)[family, None]
    yield null_row("They differ less, and are not in the model", *families.hits(mildly, kinship="none"))
    families.terms["ancestry"] = (family == 4) + 0.05 * rng.normal(size=N_SAMPLES)
    by_ancestry = rng.normal(size=shape) * (1 + 2 * (family[:, None] == 4))
    hits = families.hits(by_ancestry, covariates="ancestry", kinship="none")
    yield null_row("The variance follows a numeric covariate", *hits, is_fault=True)


def mosaics(rng, n_markers):
    """One chromosome of a stock with eight founders, whose haplotypes change founder about once in 40 markers."""
    founders = rng.random((8, n_markers)) < 0.5
    founders[:2] = [[True], [False]]
    founders = rng.permuted(founders, axis=0)
    stretches = np.cumsum(rng.random((2 * N_SAMPLES, n_markers)) < 1 / 40, axis=1)
    origins = np.take_along_axis(rng.integers(8, size=stretches.shape), stretches % n_markers, axis=1)
    return founders[origins, np.arange(n_markers)].reshape(N_SAMPLES, 2, -1).sum(axis=1).astype(float)


def main_loci(rng, n_traits, folder):
    """Markers lie 0.5 Mb apart. Each trait has one additive locus, with a fifth of the variance."""
    genotypes = mosaics(rng, 2 * N_MARKERS)
    places = pd.DataFrame({"chrom": 1, "pos": 500_000 * (1 + np.arange(N_MARKERS))})
    data = stored(rng, genotypes[:, ::2], folder / "stock.h5", places=places)
    standard = (genotypes - genotypes.mean(axis=0)) / genotypes.std(axis=0)
    hits = partial(data.hits, kinship="none")  # which one chromosome with such long linkage needs
    for name, offset in ("typed", 0), ("not typed", 1):
        loci = 2 * rng.integers(N_MARKERS, size=n_traits) + offset
        traits = 0.5 * standard[:, loci] + rng.normal(size=(N_SAMPLES, n_traits))
        yield null_row(f"A stock of eight founders: one additive locus, {name}", *hits(traits), is_fault=True)
    dominant = genotypes[:, loci] > 0
    traits = 0.5 * dominant / dominant.std(axis=0) + rng.normal(size=(N_SAMPLES, n_traits))
    is_counted = data.run(traits, kinship="none", top=5).loci.groupby("trait")["passes"].any()
    plainly = _has_hit(data.run(traits[:, :MOST_PLAIN], plain=True))
    case = "The same stock: one dominant locus, not typed; a pair of loci that `passes`"
    yield null_row(case, is_counted, plainly, is_fault=True)


def missing_calls(rng, n_traits, folder):
    """Inbred lines. Each marker has a near twin, and one marker has over two thirds of each trait's variance."""
    genotypes = 2.0 * (rng.random((N_SAMPLES, N_MARKERS // 2)) < COMMON[::2]).repeat(2, axis=1)
    genotypes = np.where(rng.random(genotypes.shape) < 0.01, 2 - genotypes, genotypes)
    data = stored(rng, genotypes, folder / "twins.h5", missing=0.15)
    causal = genotypes[:, rng.integers(N_MARKERS, size=n_traits)]
    traits = 1.5 * causal / causal.std(axis=0) + rng.normal(size=causal.shape)
    yield null_row("Markers in close LD, one large locus, and 15% of calls missing", *data.hits(traits), is_fault=True)


def echoes(rng, n_traits, folder):
    """Each trait has one real pair, of markers on two chromosomes. Any second pair of loci is an echo."""
    genotypes = np.hstack([mosaics(rng, N_MARKERS // 2) for _ in range(2)])
    places = pd.DataFrame({"chrom": np.arange(N_MARKERS) // 50 + 1, "pos": 1_000_000 * (1 + np.arange(N_MARKERS))})
    data = stored(rng, genotypes, folder / "two.h5", places=places)
    standard = (genotypes - genotypes.mean(axis=0)) / genotypes.std(axis=0)
    first, second = rng.integers(50, size=(2, n_traits))
    traits = 0.5 * standard[:, first] * standard[:, 50 + second] + rng.normal(size=(N_SAMPLES, n_traits))
    default, plain = data.both(traits, top=30)
    n_counted = default.loci.groupby("trait")["passes"].sum()
    n_plainly = (plain.loci["p"] <= 0.05 / plain.run["pairs_tested"] * n_traits).groupby(plain.loci["trait"]).sum()
    assert n_counted.min() == 1
    yield null_row(
        "The same stock, with one real pair: a second pair of loci", n_counted > 1, n_plainly > 1, is_fault=True
    )


def among_relatives(rng, n_traits, folder):
    """300 samples in sibships of ten. Only pairs of markers that have no effect are tested."""
    frequencies = np.concatenate([np.geomspace(0.03, 0.5, 60), np.full(540, 0.3)])
    parents = (rng.random((2, 2, 30, 600)) < frequencies).repeat(10, axis=2)
    genotypes = np.where(rng.random(parents[0].shape) < 0.5, *parents).sum(axis=0).astype(float)
    data = stored(rng, genotypes, folder / "sibships.h5")
    centred = genotypes[:, 60:] - genotypes[:, 60:].mean(axis=0)
    kinship = centred @ centred.T / (centred**2).sum(axis=1).mean()

    def drawn(covariance):
        return np.linalg.cholesky(covariance + 1e-9 * np.eye(300)) @ rng.normal(size=(300, n_traits))

    free = [f"m{number}" for number in range(60)]
    traits = drawn(0.3 * kinship + 0.6 * kinship**2 + 0.1 * np.eye(300))
    case = "Sibships: polygenes, and a background of small interactions"
    yield null_row(case, *data.hits(traits, extract=free), is_fault=True)
    traits = 2 * drawn(kinship) + rng.lognormal(size=traits.shape)
    yield null_row("Sibships: polygenes, and lognormal errors", *data.hits(traits, extract=free), is_fault=True)


def power(rng, n_traits, folder):
    """Each normal trait has one real pair. A small draw cannot tell a loss of a few points from none."""
    allowance = 0 if n_traits >= FULL_DRAW else 2 / n_traits
    for maf, most_loss in (0.3, 0.05), (0.05, 0.1):
        data = unrelated(rng, np.full(N_MARKERS, maf), folder / f"power-{maf}.h5")
        standard = (data.genotypes - data.genotypes.mean(axis=0)) / data.genotypes.std(axis=0)
        first, second = rng.integers(50, size=(2, n_traits))
        products = standard[:, first] * standard[:, 50 + second]
        products /= products.std(axis=0)
        errors = rng.normal(size=products.shape)
        results = data.both(0.15 * products + errors, top=5)
        found = _found(results, first, 50 + second)
        yield power_row(f"Power of `linear`, a normal trait, MAF {maf}", *found, most_loss + allowance)
        if maf == 0.3:
            leading = results[0].pairs
            kept = np.mean(leading["p"] == leading["p_nominal"])
            yield Row("Its five leading rows that keep R's p", len(leading), kept, None, kept > 0.8 - allowance)
        found = _found(data.both(0.17 * products + errors, top=5, factors="plot"), first, 50 + second)
        yield power_row("The same power, with a factor of 200 levels", *found, most_loss + allowance)


def _found(results, first, second):
    """For each result, a flag for each trait whose pair is a hit."""
    flags = []
    for result in results:
        thresholds = {trait: record["bonferroni_p"] for trait, record in result.run["traits"].items()}
        hits = result.pairs[result.pairs["p"] <= result.pairs["trait"].map(thresholds)]
        found = set(zip(hits["trait"], hits["index1"] - 1, hits["index2"] - 1, strict=True))
        flags.append([(f"t{number}", *pair) in found for number, pair in enumerate(zip(first, second, strict=True))])
    return flags


KINDS = long_tails, uneven_variances, main_loci, echoes, among_relatives, power, missing_calls
