"""False hits of single markers, for quantitative traits of unrelated samples."""

import numpy as np

from .marker_data import N_SAMPLES, RARE, forward_hits, scan_hits, unrelated
from .row import null_row


def rows(n_traits, folder):
    rng = np.random.default_rng(1)
    data = unrelated(rng, RARE, folder / "rare.h5")
    shape = N_SAMPLES, n_traits
    skewed = rng.lognormal(size=shape)
    yield null_row("`scan`, MAF from 0.002: a normal trait", *scan_hits(data, rng.normal(size=shape)))
    yield null_row("The same: lognormal", *scan_hits(data, skewed), is_fault=True)
    yield null_row("The same: Student's t with 3 df", *scan_hits(data, rng.standard_t(3, shape)), is_fault=True)
    counts = rng.poisson(0.3, shape)  # some have only 0, 1 and 2, about which a run would ask
    yield null_row("The same: counts with a mean of 0.3", *scan_hits(data, counts, missing_value="NA"), is_fault=True)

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
