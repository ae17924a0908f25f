"""`bench nam`: resampling by chromosome on projected markers, beside separate runs for each chromosome."""

import shutil

from ..comm import Comm
from ..errors import count, fault
from ..options.bench import BenchNamOptions
from .workbench import Workbench, seconds_text

_PERMUTATIONS = 100


def run(options: BenchNamOptions, comm: Comm, started: float) -> None:
    with Workbench(options, comm, options.mode) as bench:
        n_markers = options.markers or (50_000_000 if bench.device else 200_000)
        linkage_markers = "--linkage-markers", options.linkage_markers
        simulate_seconds, n_ranks = bench.simulate_data(n_markers, options.samples, "nam", *linkage_markers)
        bench.say_data(
            f"{n_markers:,} projected markers x {options.samples:,} samples, {count(options.replicates, 'subsample')} "
            f"and {_PERMUTATIONS} permutations for each of 10 chromosomes"
        )
        bench.log.say(f"Simulated in {seconds_text(simulate_seconds)} on {count(n_ranks, 'rank')}.")
        mode = "--mode", bench.mode
        permutations = "--permutations", _PERMUTATIONS
        replicates = "--replicates", options.replicates

        nested = "--pheno", bench.pheno, "--nest", "family", "--residuals", *permutations, *mode
        linkage = bench.median_of(1, "forward", *nested, source=bench.data / "linkage.h5")
        folder = bench.data / "linkage"
        shutil.move(bench.out, folder)
        project_seconds = bench.project(n_ranks)
        by_chromosome = "--pheno", bench.pheno, "--by-chromosome", "--condition", folder, *permutations, *replicates
        together = bench.median_of(options.repeats, "resample", *by_chromosome, *mode)
        selected = bench.table("replicates.tsv").query("chrom == 1")["index"].tolist()

        of_first = "--pheno", folder / "residuals.tsv", "--trait", "trait_chr_1", "--chrom", 1, "--factors", "family"
        scan = bench.median_of(1, "scan", *of_first, *permutations, "--max-p", 1e-20, *mode)
        enter = bench.table("thresholds.tsv")["permutation_p"][0]
        alone = bench.median_of(1, "resample", *of_first, "--enter", enter, *replicates, *mode)
        if bench.table("replicates.tsv")["index"].tolist() != selected:
            raise fault("The first chromosome differs from its own runs")

    seconds = {
        "forward --nest": linkage.wall,
        "project": project_seconds,
        "resample --by-chromosome": together.wall,
        "10 times the first chromosome's own scan and resample": 10 * (scan.wall + alone.wall),
    }
    bench.log.table(("", "whole command"), [[name, seconds_text(wall)] for name, wall in seconds.items()])
    bench.log.say(f"\nThe first chromosome's models have the same {count(len(selected), 'marker')} both ways.")
