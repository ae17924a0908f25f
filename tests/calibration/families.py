"""Permutation thresholds and support intervals, on 1,000 lines in 5 families with 4 chromosomes of 150 cM."""

import numpy as np
import pandas as pd
from scipy import stats

import plm_cluster

from ..helpers import read_store, read_table
from .row import LEVEL, Row, for_dear_rows, null_row

COMMON = {"trait": "all", "quiet": True}


def rows(n_traits, folder):
    n_few = for_dear_rows(n_traits)
    sim = plm_cluster.simulate(
        markers=2400, samples=1000, families=5, chromosomes=4, linkage_markers=2400, out=folder, quiet=True
    )
    store = sim / "linkage.h5"
    lines = read_table(sim / "pheno.tsv").set_index("id")[["family"]]
    x, places = read_store(store)
    yield from false_positives(store, x, lines, n_few)
    yield from nested_false_positives(store, x, lines, n_few)
    yield from few_families(n_traits)
    yield from coverage(store, x, places, lines, n_few)


def false_positives(store, x, lines, n_traits):
    """Traits with family means and no loci. A threshold from permutations must not be too strict either."""
    rng = np.random.default_rng(1)
    family = pd.factorize(lines["family"])[0]
    shape = len(x), n_traits
    spread = np.geomspace(1, 3, family.max() + 1)[family, None]
    for name, noise, within in (
        ("normal errors", rng.normal(size=shape), None),
        ("exponential errors", rng.exponential(size=shape), None),
        ("standard deviations from 1 to 3, permuted within families", rng.normal(size=shape) * spread, "family"),
    ):
        pheno = lines.join(pd.DataFrame(noise + family[:, None], x.index).add_prefix("t"))
        given = {"factors": "family", "permutations": 99, "permute_within": within, "max_p": 1e-9}
        has_hit = plm_cluster.scan(store, pheno=pheno, **given, **COMMON).thresholds["n_permutation"].fillna(0) > 0
        row = null_row(f"Families, the threshold of 99 permutations: {name}", has_hit)
        yield row._replace(is_right=row.is_right and stats.binom.cdf(has_hit.sum(), n_traits, LEVEL) > 1e-3)


def nested_false_positives(store, x, lines, n_traits):
    """Normal traits with no loci, at markers 25 cM apart, for which Bonferroni's threshold is not too strict."""
    family = pd.factorize(lines["family"])[0]
    noise = np.random.default_rng(3).normal(size=(len(x), n_traits))
    for most_sd in (1.3, 3):
        traits = noise * np.geomspace(1, most_sd, family.max() + 1)[family, None]
        given = {"nest": "family", "steps": 1, "extract": x.columns[::100].tolist(), **COMMON}
        given["pheno"] = lines.join(pd.DataFrame(traits, x.index))
        results = (plm_cluster.forward(store, plain=plain, **given) for plain in (False, True))
        hits = [[record["steps"] > 0 for record in result.run["traits"].values()] for result in results]
        yield null_row(f"`forward --nest`, standard deviations from 1 to {most_sd}", *hits, is_fault=most_sd > 2)


def few_families(n_traits):
    """Normal traits with no loci, and unlinked markers that each vary in about half of the families."""
    rng = np.random.default_rng(4)
    for n_families, most_sd in (3, 1.5), (5, 1.5), (5, 3):
        family = np.arange(1000) % n_families
        genotypes = 2.0 * rng.integers(2, size=(1000, 500)) * (rng.random((n_families, 500)) < 0.5)[family]
        traits = rng.normal(size=(1000, n_traits)) * np.geomspace(1, most_sd, n_families)[family, None]
        given = {"pheno": pd.DataFrame(traits).add_prefix("t").assign(family=family), "factors": "family", **COMMON}
        results = (plm_cluster.scan(genotypes, plain=plain, max_p=1e-9, **given) for plain in (False, True))
        hits = [result.thresholds["n_bonferroni"] > 0 for result in results]
        yield null_row(f"`scan` of {n_families} families, standard deviations from 1 to {most_sd}", *hits, most_sd > 2)


def coverage(store, x, places, lines, n_traits):
    """Traits with one locus, which has an effect of its own in each family and lies between the markers."""
    rng = np.random.default_rng(2)
    family = pd.factorize(lines["family"])[0]
    loci = 4 * rng.integers(x.shape[1] // 4, size=n_traits) + 2
    for share in (0.05, 0.15):
        effects = x.iloc[:, loci].to_numpy() * rng.normal(size=(family.max() + 1, n_traits))[family]
        effects -= pd.DataFrame(effects).groupby(family).transform("mean").to_numpy()
        traits = effects / effects.std(axis=0) * share**0.5 + rng.normal(size=effects.shape) * (1 - share) ** 0.5
        given = {"nest": "family", "steps": 1, "support": True, "extract": x.columns[::4].tolist()}
        model = plm_cluster.forward(store, pheno=lines.join(pd.DataFrame(traits, x.index)), **given, **COMMON).model
        found = model.dropna(subset="index").drop_duplicates("trait")
        truth = places.iloc[loci[found["trait"].astype(int)]].set_axis(found.index)
        is_inside = (truth["chrom"] == found["chrom"]) & truth["pos"].between(
            found["support_start"], found["support_end"]
        )
        width = (found["support_end"] - found["support_start"]).median() * 150 / 200e6
        case = (
            f"Nested support intervals (median {width:.0f} cM) that cover a found locus of {share:.0%} of the variance"
        )
        yield Row(case, len(found), is_inside.mean(), None, is_inside.mean() > 0.8)
