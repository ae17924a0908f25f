"""`bench terms`: scans for dominance and for interactions, beside the additive scan of the same data."""

import numpy as np

from ..comm import Comm
from ..options.bench import BenchTermsOptions
from .workbench import Workbench, seconds_text

_SCANS = {
    "additive": (),
    "--coding dominance": ("--coding", "dominance"),
    "--coding genotypic": ("--coding", "genotypic"),
    "--interact sex": ("--interact", "sex"),
}


def run(options: BenchTermsOptions, comm: Comm, started: float) -> None:
    with Workbench(options, comm, options.mode) as bench:
        n_markers = options.markers or (1_000_000 if bench.device else 200_000)
        bench.simulate_data(n_markers, options.samples, "related" if options.related else "panel")
        population = "sibships, with their kinship" if options.related else "an unrelated panel"
        bench.say_data(f"{n_markers:,} markers x {options.samples:,} samples of {population}, with every row written")
        pheno = bench.read_pheno()
        path = bench.data / "sexes.tsv"
        pheno.assign(sex=np.arange(len(pheno)) % 2).to_csv(path, sep="\t", index=False)
        model = "--pheno", path, "--trait", "trait", "--factors", "sex", "--mode", bench.mode

        runs = {name: bench.median_of(options.repeats, "scan", *model, *words) for name, words in _SCANS.items()}
        rows = [
            [name, seconds_text(run.compute), seconds_text(run.wall), f"{run.wall / runs['additive'].wall:.2f}"]
            for name, run in runs.items()
        ]
        bench.log.table(("scan", "compute", "whole command", "times the additive"), rows)
