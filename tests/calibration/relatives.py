"""Single markers in the mixed model."""

import os
from unittest import mock

import numpy as np
import pandas as pd

import plm_cluster

from .marker_data import N_MARKERS, N_SAMPLES, RARE, Data, found_loci, scan_hits, stored
from .row import FULL_DRAW, Row, for_dear_rows, null_row


def rows(n_traits, folder):
    """Sibships of five, with polygenes among the last markers. A hit counts only on a chromosome that has none."""
    n_traits = for_dear_rows(n_traits)
    rng = np.random.default_rng(1)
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

    if n_traits >= FULL_DRAW:
        with mock.patch.dict(os.environ, PLM_NO_MATRIX="1"):
            yield null_row("The same, in the model with no matrix", scan_hits(data, traits, extract=free)[0])
        yield few_markers("The same, in a store of only 200 markers", data, traits, slice(0, n_free, 5), folder)
        normal = background + 0.5 * np.random.default_rng(2).normal(size=background.shape)
        yield few_markers("Normal errors, in a store of only 500 markers", data, normal, slice(0, n_free, 2), folder)

    # A large locus inflates the variances that --plain fits once.
    n_few = max(n_traits // 4, 10)
    loci = n_free + np.array([rng.choice(N_MARKERS - n_free, 2, replace=False) for _ in range(n_few)])
    large, small = (centred[:, of_traits] / centred[:, of_traits].std(axis=0) for of_traits in loci.T)
    traits = 3 * large + 0.2 * small + 0.5 * background[:, :n_few] + rng.normal(size=large.shape)
    plm_cluster.kinship(data.store, out=folder / "kinship", quiet=True)
    results = data.run(plm_cluster.forward, traits, kinship=folder / "kinship", steps=3)
    refitted, once = np.mean(found_loci(results, "steps", loci[:, 1]), axis=1)
    yield Row(
        "Power of `forward --kinship` for a small locus, beside a very large one",
        n_few,
        refitted,
        once,
        refitted > once,
    )


def few_markers(case, data, traits, which, folder):
    """The store has only some of the markers with no effect, so their kinship is rough."""
    calls = pd.DataFrame(data.genotypes[:, which], data.terms.index).add_prefix("m")
    numbers = np.arange(calls.shape[1])
    places = pd.DataFrame({"chrom": numbers % 10 + 1, "pos": 1 + numbers}, calls.columns)
    store = plm_cluster.convert(calls, map=places, out=folder / f"{len(numbers)} markers.h5", quiet=True)
    return null_row(case, *scan_hits(Data(calls.to_numpy(), store, data.terms), traits), is_fault=True)
