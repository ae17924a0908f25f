"""Slow statistical checks: `python -m tests.calibration [TRAITS]`. Each rate must lie where its theory puts it."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import plm_cluster

from .helpers import read_store, read_table

COMMON = {"trait": "all", "quiet": True}


def false_positives(store, x, lines, n_traits):
    """Traits with family means and no loci: how many have a marker past the threshold at 5%."""
    rng, family = np.random.default_rng(1), pd.factorize(lines["family"])[0]
    shape, spread = (len(x), n_traits), np.geomspace(1, 3, family.max() + 1)[family, None]
    for name, noise, within in (
        ("normal errors", rng.normal(size=shape), None),
        ("skewed errors", rng.exponential(size=shape), None),
        ("unequal variances, permuted within families", rng.normal(size=shape) * spread, "family"),
    ):
        pheno = lines.join(pd.DataFrame(noise + family[:, None], x.index).add_prefix("t"))
        given = {"factors": "family", "permutations": 99, "permute_within": within, "max_p": 1e-9}
        found = plm_cluster.scan(store, pheno=pheno, **given, **COMMON).thresholds
        n = int((found["n_permutation"] > 0).sum())
        yield f"Permutation threshold, {name}", n, stats.binomtest(n, n_traits, 0.05).pvalue > 1e-3


def coverage(store, x, places, lines, n_traits):
    """Traits with one locus, which has an effect of its own in each family and lies between the markers."""
    rng, family = np.random.default_rng(2), pd.factorize(lines["family"])[0]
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
        name = (
            f"Support intervals (median {width:.1f} cM) of the {len(found)} found loci of {share:.0%} of the variance"
        )
        yield name, round(is_inside.mean() * n_traits), is_inside.mean() > 0.8


def main(n_traits=1000):
    with tempfile.TemporaryDirectory() as folder:
        sim = plm_cluster.simulate(
            markers=2400, samples=1000, families=5, chromosomes=4, linkage_markers=2400, out=Path(folder), quiet=True
        )
        store, lines = sim / "linkage.h5", read_table(sim / "pheno.tsv").set_index("id")[["family"]]
        x, places = read_store(store)
        checks = [*false_positives(store, x, lines, n_traits), *coverage(store, x, places, lines, n_traits)]
    for name, n, is_right in checks:
        print(f"{name}: {n / n_traits:.1%}{'' if is_right else ', which is wrong'}")
    return int(not all(is_right for *_, is_right in checks))


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
