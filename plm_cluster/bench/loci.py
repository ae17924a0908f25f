"""`bench loci`: fine-mapping of many large loci and, on a GPU, the same on the CPU for a few of them."""

from pathlib import Path

import numpy as np
import pandas as pd

from ..comm import Comm
from ..engine.reader import read_codes
from ..errors import fault
from ..options.bench import BenchLociOptions
from ..store import Store
from .workbench import Workbench, seconds_text

_HERITABILITY = 0.9
_LEAST_FOUND = 0.8  # of the planted markers, in a credible set
_ON_CPU = 5  # loci


def run(options: BenchLociOptions, comm: Comm, started: float) -> None:
    with Workbench(options, comm, options.mode) as bench:
        n_loci = options.loci or (100 if bench.device else 10)
        n_markers = options.markers
        bench.simulate_data(n_loci * n_markers, options.samples, "panel", "--chromosomes", n_loci, "--qtl", 0)
        bench.say_data(f"{n_loci:,} loci of {n_markers:,} markers x {options.samples:,} samples, panel design")
        planted = _plant(bench, n_loci, n_markers)

        rows = []
        how = "--whole-chromosome", "--max-p", 1e-4
        for mode, most in [("cpu", min(_ON_CPU, n_loci))] * bool(bench.device) + [(bench.mode, n_loci)]:
            scan = _scan(bench, most, bench.data / f"scan-for-{mode}")
            repeats = options.repeats if mode == bench.mode else 1
            timed = bench.median_of(repeats, "loci", *how, "--top", most, "--mode", mode, source=scan)
            n_mapped = len(bench.table("loci.tsv"))
            rows.append([mode, n_mapped, *map(seconds_text, (timed.compute, timed.compute / n_mapped, timed.wall))])
        bench.log.table(("mode", "loci", "compute", "for a locus", "whole command"), rows)
        n_found = np.isin(planted + 1, bench.table("credible.tsv")["index"]).sum()
        if n_found < _LEAST_FOUND * n_loci:
            raise fault(f"Only {n_found} of the {n_loci} planted markers are in credible sets")
        bench.log.say(f"\n{n_found} of the {n_loci} planted markers are in credible sets.")


def _scan(bench: Workbench, n_chromosomes: int, folder: Path) -> Path:
    """Scan the first chromosomes, which each have one locus, and keep the result in the folder."""
    chromosomes = ",".join(str(number + 1) for number in range(n_chromosomes))
    bench.median_of(1, "scan", "--pheno", bench.pheno, "--chrom", chromosomes, "--max-p", 1e-4, "--mode", bench.mode)
    return bench.out.rename(folder)


def _plant(bench: Workbench, n_loci: int, n_markers: int) -> np.ndarray:
    """Replace the trait by one with a locus of equal size in the middle of each chromosome, and give their indices."""
    planted = []
    effects = []
    with Store(bench.store) as store:
        for first in range(n_markers // 2, n_loci * n_markers, n_markers):
            nearby = np.arange(first, first + 10)
            dosages = store.coding.impute(read_codes(store, nearby))
            commonest = dosages.std(axis=1).argmax()
            planted.append(nearby[commonest])
            effects.append(dosages[commonest] / dosages[commonest].std())
        ids = store.samples.ids
    noise = np.random.default_rng(0).normal(size=len(ids))
    trait = np.sum(effects, axis=0) * np.sqrt(_HERITABILITY / n_loci) + noise * np.sqrt(1 - _HERITABILITY)
    pd.DataFrame({"id": ids, "trait": trait}).to_csv(bench.pheno, sep="\t", index=False)
    return np.array(planted)
