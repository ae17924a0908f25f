"""Single markers and a quantitative trait: false hits, power, and how often p stays that of the F test.

There are 1,000 samples and 2,000 unlinked markers. A hit passes Bonferroni's threshold at 5%.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

import plm_cluster

from .row import Row, null_row, power_row

N_SAMPLES = 1000
N_MARKERS = 2000
RARE = np.geomspace(0.002, 0.5, N_MARKERS)
N_LARGE_LOCI = 30


class Data(NamedTuple):
    genotypes: np.ndarray  # samples x markers, with no missing call
    store: object
    terms: pd.DataFrame  # columns that may be factors or covariates

    def run(self, command, traits, **options):
        """The results with default options and with --plain, for traits of the shape samples x traits."""
        pheno = self.terms.join(pd.DataFrame(traits, self.terms.index).add_prefix("t"))
        given = {"pheno": pheno, "trait": [f"t{number}" for number in range(traits.shape[1])], "quiet": True}
        plain = {"plain": True, **options}
        return command(self.store, **given, **options), command(self.store, **given, **plain)


def rows(n_traits, folder):
    rng = np.random.default_rng(1)
    yield from false_hits(rng, n_traits, folder)
    yield from among_relatives(rng, n_traits, folder)
    yield from power(rng, n_traits, folder)


def stored(rng, genotypes, path, missing=0.0):
    ids = [f"s{number}" for number in range(len(genotypes))]
    calls = pd.DataFrame(np.where(rng.random(genotypes.shape) < missing, np.nan, genotypes), ids).add_prefix("m")
    places = pd.DataFrame({"chrom": np.arange(N_MARKERS) * 10 // N_MARKERS + 1, "pos": 1 + np.arange(N_MARKERS)})
    store = plm_cluster.convert(calls, map=places.set_axis(calls.columns), out=path, quiet=True)
    terms = {
        "family": rng.integers(5, size=len(ids)),
        "plot": rng.integers(300, size=len(ids)),
        "age": rng.normal(size=len(ids)),
        "dose": rng.lognormal(size=len(ids)),
    }
    return Data(genotypes, store, pd.DataFrame(terms, ids))


def unrelated(rng, frequencies, path, missing=0.0):
    return stored(rng, rng.binomial(2, frequencies, (N_SAMPLES, N_MARKERS)).astype(float), path, missing)


def scan_hits(data, traits, **options):
    results = data.run(plm_cluster.scan, traits, max_p=1e-9, **options)
    return [result.thresholds["n_bonferroni"] > 0 for result in results]


def forward_hits(data, traits, n_real=0, **options):
    results = data.run(plm_cluster.forward, traits, steps=n_real + 1, **options)
    return [[record["steps"] > n_real for record in result.run["traits"].values()] for result in results]


def false_hits(rng, n_traits, folder):
    data = unrelated(rng, RARE, folder / "rare.h5")
    shape = N_SAMPLES, n_traits
    skewed = rng.lognormal(size=shape)
    yield null_row("`scan`, MAF from 0.002: a normal trait", *scan_hits(data, rng.normal(size=shape)))
    yield null_row("The same: lognormal", *scan_hits(data, skewed), is_fault=True)
    yield null_row("The same: Student's t with 3 df", *scan_hits(data, rng.standard_t(3, shape)), is_fault=True)
    yield null_row("The same: counts with a mean of 0.3", *scan_hits(data, rng.poisson(0.3, shape)), is_fault=True)

    gappy = unrelated(rng, RARE, folder / "gappy.h5", missing=0.1)
    terms = {"factors": "family", "covariates": "age,dose"}
    explained = gappy.terms[["family", "age", "dose"]].sum(axis=1).to_numpy()[:, None]
    case = "Lognormal, with a factor, two covariates and 10% of calls missing"
    yield null_row(case, *scan_hits(gappy, skewed + explained, **terms), is_fault=True)
    yield null_row("Lognormal, with a factor of 300 levels", *scan_hits(data, skewed, factors="plot"), is_fault=True)

    yield null_row("`forward`: lognormal", *forward_hits(data, skewed), is_fault=True)
    loci = data.genotypes[:, -3:].sum(axis=1, keepdims=True)
    yield null_row("The same, after three real loci", *forward_hits(data, skewed + 2 * loci, 3), is_fault=True)
    yield null_row("`forward --nest`: lognormal", *forward_hits(data, skewed, nest="family"), is_fault=True)


def among_relatives(rng, n_traits, folder):
    """Sibships of five, with polygenes among the last markers. A hit counts only on a chromosome that has none."""
    frequencies = np.concatenate([RARE[::2], np.full(N_MARKERS // 2, 0.3)])
    parents = rng.random((2, 2, N_SAMPLES // 5, N_MARKERS)) < frequencies
    parents = parents.repeat(5, axis=2)
    genotypes = np.where(rng.random(parents[0].shape) < 0.5, *parents).sum(axis=0).astype(float)
    data = stored(rng, genotypes, folder / "sibships.h5")
    centred = genotypes - genotypes.mean(axis=0)
    n_free = N_MARKERS // 2
    background = centred[:, n_free:] @ rng.normal(size=(N_MARKERS - n_free, n_traits))
    background /= background.std(axis=0)
    free = [f"m{number}" for number in range(n_free)]
    for name, traits in (
        ("normal", background + 0.5 * rng.normal(size=background.shape)),
        ("lognormal", 2 * background + rng.lognormal(size=background.shape)),
    ):
        hits = scan_hits(data, traits, extract=free)
        yield null_row(f"`scan`, sibships: polygenes elsewhere, and {name} errors", *hits, is_fault=True)

    # A large locus inflates the variances that --plain fits once.
    n_few = max(n_traits // 4, 15)
    loci = n_free + np.array([rng.choice(N_MARKERS - n_free, 2, replace=False) for _ in range(n_few)])
    large, small = (centred[:, of_traits] / centred[:, of_traits].std(axis=0) for of_traits in loci.T)
    traits = 3 * large + 0.2 * small + 0.5 * background[:, :n_few] + rng.normal(size=large.shape)
    plm_cluster.kinship(data.store, out=folder / "kinship", quiet=True)
    results = data.run(plm_cluster.forward, traits, kinship=folder / "kinship", steps=3)
    refitted, once = np.mean(_found(results, "steps", loci[:, 1]), axis=1)
    yield Row(
        "Power of `forward --kinship` for a small locus, beside a very large one",
        n_few,
        refitted,
        once,
        refitted > once,
    )


def power(rng, n_traits, folder):
    """Each trait has one small locus, and its large ones if it has any."""
    frequencies = np.where(np.arange(N_MARKERS) < N_MARKERS // 2, 0.05, 0.3)
    data = unrelated(rng, frequencies, folder / "common.h5")
    standard = (data.genotypes - data.genotypes.mean(axis=0)) / data.genotypes.std(axis=0)
    large = standard[:, -N_LARGE_LOCI:].sum(axis=1, keepdims=True) * 0.5
    for maf, most_loss in (0.3, 0.05), (0.05, 0.1):
        loci = rng.choice(np.flatnonzero(frequencies[:-N_LARGE_LOCI] == maf), n_traits)
        errors = rng.normal(size=(N_SAMPLES, n_traits))
        small = 0.14 * standard[:, loci]
        scans = data.run(plm_cluster.scan, small + errors, max_p=0.01)
        yield power_row(f"Power of `scan`, a normal trait, MAF {maf}", *_found(scans, "scan", loci), most_loss)
        leading = scans[0].scan
        is_kept = leading["p"] == leading["p_nominal"]
        yield Row(
            "Its rows with p under 0.01 that keep R's p", len(leading), is_kept.mean(), None, is_kept.mean() > 0.98
        )
        scans = data.run(plm_cluster.scan, 1.2 * small + errors, max_p=0.01, factors="plot")
        yield power_row("The same power, with a factor of 300 levels", *_found(scans, "scan", loci), most_loss)
        late = data.run(plm_cluster.forward, small + large + errors, steps=N_LARGE_LOCI + 2)
        yield power_row(f"Of `forward`, after {N_LARGE_LOCI} larger loci", *_found(late, "steps", loci), most_loss)
        nested = data.run(plm_cluster.forward, 1.2 * small + errors, steps=2, nest="family")
        yield power_row("Of `forward --nest`", *_found(nested, "steps", loci), most_loss)


def _found(results, table, loci):
    """For each result, a flag for each trait whose locus is a hit."""
    flags = []
    for result in results:
        hits = getattr(result, table).query(f"p <= {0.05 / N_MARKERS}")
        found = set(zip(hits["trait"], hits["index"] - 1, strict=True))
        flags.append([(f"t{number}", locus) in found for number, locus in enumerate(loci)])
    return flags
