"""Simulated markers, and runs of them with default options and with --plain. A hit passes Bonferroni's threshold."""

from typing import NamedTuple

import numpy as np
import pandas as pd

import plm_cluster

N_SAMPLES = 1000
N_MARKERS = 2000
RARE = np.geomspace(0.002, 0.5, N_MARKERS)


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


def found_loci(results, table, loci):
    """For each result, a flag for each trait whose locus is a hit."""
    flags = []
    for result in results:
        hits = getattr(result, table).query(f"p <= {0.05 / N_MARKERS}")
        found = set(zip(hits["trait"], hits["index"] - 1, strict=True))
        flags.append([(f"t{number}", locus) in found for number, locus in enumerate(loci)])
    return flags
