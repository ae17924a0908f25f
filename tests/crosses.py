"""Crosses with a sex chromosome, as a mouse geneticist would have them."""

import numpy as np
import pandas as pd

import plm_cluster

PER_CHROMOSOME = 21


def gametes(rng, n):
    """n x markers: which grandparent each allele came from, at markers 5 cM apart."""
    switches = rng.random((n, PER_CHROMOSOME)) < 0.048
    switches[:, 0] = rng.random(n) < 0.5
    return switches.cumsum(axis=1) % 2


def cross(seed=0, n=300, last="X", is_last_sexed=True, is_backcross=False):
    """Calls on five autosomes and a last chromosome, their map, and a flag for each male.

    On a sex chromosome a male has his mother's gamete twice, and a female has her father's allele beside it.
    """
    rng = np.random.default_rng(seed)
    is_male = rng.random(n) < 0.5
    chromosomes = [gametes(rng, n) + (0 if is_backcross else gametes(rng, n)) for _ in range(6)]
    if is_last_sexed:
        chromosomes[-1] = gametes(rng, n) * np.where(is_male, 2, 1)[:, None]
    calls = pd.DataFrame(np.hstack(chromosomes), [f"s{i}" for i in range(n)]).add_prefix("m")
    places = {"chrom": np.repeat([*"12345", last], PER_CHROMOSOME), "pos": 1 + 10**7 * (np.arange(calls.shape[1]) % 21)}
    return calls, pd.DataFrame(places, calls.columns), is_male


def as_bed(bed, calls, places, sexes):
    """`sexes` are PLINK's codes, for the .fam."""
    plm_cluster.convert(calls, map=places, out=bed, quiet=True)
    lines = [f"0 {name} 0 0 {sex} -9\n" for name, sex in zip(calls.index, sexes, strict=True)]
    bed.with_suffix(".fam").write_text("".join(lines))
    return bed
