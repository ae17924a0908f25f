"""An F2 whose traits differ between the sexes, and have no locus."""

import numpy as np
import pandas as pd

import plm_cluster

from ..crosses import as_bed, cross
from .row import LEVEL, null_row


def rows(n_traits, folder):
    calls, places, is_male = cross()
    noise = np.random.default_rng(12).normal(size=(len(calls), n_traits))
    pheno = pd.DataFrame(2.0 * is_male[:, None] + noise, calls.index).add_prefix("t")
    bed = as_bed(folder / "f2.bed", calls, places, np.where(is_male, 1, 2))

    def has_hit(**options):
        scan = plm_cluster.scan(bed, pheno=pheno, trait="all", mode="cpu", quiet=True, **options).scan
        return scan.groupby("trait")["p"].min() < LEVEL / calls.shape[1]

    yield null_row("An F2 with a sex effect, and X among the markers", has_hit(), has_hit(plain=True), is_fault=True)
