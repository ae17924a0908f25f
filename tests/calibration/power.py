"""What calibrated p cost normal traits: in power, and in rows that lose R's p."""

import numpy as np

import plm_cluster

from .marker_data import N_MARKERS, N_SAMPLES, found_loci, unrelated
from .row import Row, for_dear_rows, power_row

N_LARGE_LOCI = 30


def rows(n_traits, folder):
    """Each trait has one small locus, and its large ones if it has any."""
    n_traits = for_dear_rows(n_traits)
    rng = np.random.default_rng(1)
    frequencies = np.where(np.arange(N_MARKERS) < N_MARKERS // 2, 0.05, 0.3)
    data = unrelated(rng, frequencies, folder / "common.h5")
    standard = (data.genotypes - data.genotypes.mean(axis=0)) / data.genotypes.std(axis=0)
    large = standard[:, -N_LARGE_LOCI:].sum(axis=1, keepdims=True) * 0.5
    for maf, most_loss in (0.3, 0.05), (0.05, 0.1):
        loci = rng.choice(np.flatnonzero(frequencies[:-N_LARGE_LOCI] == maf), n_traits)
        errors = rng.normal(size=(N_SAMPLES, n_traits))
        small = 0.14 * standard[:, loci]
        scans = data.run(plm_cluster.scan, small + errors, max_p=0.01)
        yield power_row(f"Power of `scan`, a normal trait, MAF {maf}", *found_loci(scans, "scan", loci), most_loss)
        leading = scans[0].scan
        is_kept = leading["p"] == leading["p_nominal"]
        yield Row(
            "Its rows with p under 0.01 that keep R's p", len(leading), is_kept.mean(), None, is_kept.mean() > 0.98
        )
        scans = data.run(plm_cluster.scan, 1.2 * small + errors, max_p=0.01, factors="plot")
        yield power_row("The same power, with a factor of 300 levels", *found_loci(scans, "scan", loci), most_loss)
        late = data.run(plm_cluster.forward, small + large + errors, steps=N_LARGE_LOCI + 2)
        yield power_row(f"Of `forward`, after {N_LARGE_LOCI} larger loci", *found_loci(late, "steps", loci), most_loss)
        nested = data.run(plm_cluster.forward, 1.2 * small + errors, steps=2, nest="family")
        yield power_row("Of `forward --nest`", *found_loci(nested, "steps", loci), most_loss)
