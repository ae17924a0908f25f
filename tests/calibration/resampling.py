"""Traits with no locus, resampled on the projected markers of a small NAM population."""

import numpy as np
import pandas as pd

import plm_cluster

from ..helpers import read_table
from .row import for_dear_rows, null_row


def rows(n_traits, folder):
    size = {"markers": 3000, "samples": 300, "families": 3, "chromosomes": 3, "linkage_markers": 90}
    plm_cluster.simulate(**size, out=folder, quiet=True)
    crosses = {"linkage": folder / "linkage.h5", "lines": folder / "pheno.tsv", "parents": folder / "families.tsv"}
    store = plm_cluster.project(folder / "founders.h5", **crosses, out=folder / "snps.h5", quiet=True)
    families = read_table(folder / "pheno.tsv").set_index("id")[["family"]]
    noise = np.random.default_rng(14).normal(size=(len(families), for_dear_rows(n_traits)))
    pheno = families.join(pd.DataFrame(noise, families.index).add_prefix("t"))

    def resampled(**options):
        given = {"pheno": pheno, "trait": "all", "factors": "family", "mode": "cpu", "quiet": True}
        return plm_cluster.resample(store, **given, **options)

    def reaches(result, table, key):
        highest = table.groupby("trait")["rmip"].max()
        return [highest.get(trait, 0) >= (record[key] or np.inf) for trait, record in result.run["traits"].items()]

    nam = resampled(by_chromosome=True, permutations=99, replicates=20)
    yield null_row("`resample --by-chromosome`: a marker reaches its limit", reaches(nam, nam.rmip, "rmip_limit"))
    yield null_row("The same: a window", reaches(nam, nam.windows, "window_rmip_limit"))
    fair, plain = (resampled(bootstrap=True, replicates=1, plain=is_plain) for is_plain in (False, True))
    has_marker = [[record["mean_markers"] > 0 for record in one.run["traits"].values()] for one in (fair, plain)]
    yield null_row("A bootstrap sample's model has a marker", *has_marker, is_fault=True)
