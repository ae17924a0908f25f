"""`bench calibration`: what calibrated p cost `scan` and `forward`, beside the same commands with --plain."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..comm import Comm
from ..engine.reader import spans
from ..errors import fault
from ..formats.plink import BED_MAGIC
from ..genotypes import CALLS
from ..options.bench import BenchCalibrationOptions
from .workbench import Workbench

_LEAST_MAF = 0.002
_N_LOCI = 10
_BED_CODES = np.array([3, 2, 0], np.uint8)  # of 0, 1 and 2 copies of the first allele
_DRAWN_AT_ONCE = 1 << 24  # calls


def run(options: BenchCalibrationOptions, comm: Comm, started: float) -> None:
    rows = []
    with Workbench(options, comm, options.mode) as bench:
        n_markers = options.markers or (500_000 if bench.device else 100_000)
        bench.say_data(f"{n_markers:,} markers x {options.samples:,} samples, calls")
        for design, terms in ("panel", ()), ("nam", ("--factors", "family")):
            bench.simulate_data(n_markers, options.samples, design)
            rows += _rows(bench, f"normal, {design} design", bench.store, terms, options.repeats)
        bed = bench.data / "rare.bed"
        simulate_rare(bed, bench.pheno, n_markers, options.samples)
        store = bed.with_suffix(".h5")
        bench.convert(bed, store, bench.threads)
        rows += _rows(bench, f"lognormal, MAF from {_LEAST_MAF}", store, (), options.repeats)
        bench.show("Seconds of compute, by default and with --plain", rows)


def _rows(bench: Workbench, name: str, store: Path, terms: tuple[str, ...], repeats: int) -> list[dict[str, Any]]:
    rows = []
    for command, own_options, table in ("scan", ("--max-p", 1e-4), "scan.tsv"), ("forward", (), "steps.tsv"):
        words = "--pheno", bench.pheno, "--trait", "trait", "--mode", bench.mode, *terms, *own_options
        plain = bench.median_of(repeats, command, *words, "--plain", source=store)
        plain_rows = bench.table(table)
        default = bench.median_of(repeats, command, *words, "--kinship", "none", source=store)
        default_rows = bench.table(table)
        if command == "scan":
            both = default_rows.merge(plain_rows, on="index", suffixes=("", "_plain"))
            if not np.allclose(both["neg_log10_p_nominal"], both["neg_log10_p_plain"]):
                raise fault("The nominal p differ from those of --plain")
        rows.append(
            {
                "trait": name,
                "command": command,
                "default": default.compute,
                "plain": plain.compute,
                "ratio": default.compute / plain.compute,
                "rows": len(default_rows),
                "plain rows": len(plain_rows),
            }
        )
    return rows


def simulate_rare(bed: Path, pheno: Path, n_markers: int, n_samples: int) -> None:
    """Unlinked markers whose log MAF is uniform, and a trait of lognormal errors and a few common loci."""
    rng = np.random.default_rng(1)
    frequencies = rng.permutation(np.geomspace(_LEAST_MAF, 0.5, n_markers))
    loci = np.flatnonzero(frequencies > 0.2)[:_N_LOCI]
    trait = rng.lognormal(size=n_samples)
    with bed.open("wb") as file:
        file.write(BED_MAGIC)
        for start, stop in spans(0, n_markers, _DRAWN_AT_ONCE // n_samples):
            draws = rng.integers(1 << 16, size=(stop - start, n_samples + -n_samples % 4), dtype=np.uint16)
            maf = frequencies[start:stop, None]
            one_copy, two_copies = (((1 << 16) * share).astype(np.uint16) for share in (1 - (1 - maf) ** 2, maf**2))
            copies = (draws < one_copy).view(np.uint8) + (draws < two_copies)
            trait += 0.6 * copies[loci[(loci >= start) & (loci < stop)] - start, :n_samples].sum(axis=0)
            file.write(CALLS.pack(_BED_CODES[copies[:, :n_samples]]).tobytes())
    ids = [f"s{number}" for number in range(n_samples)]
    bed.with_suffix(".fam").write_text("".join(f"{name} {name} 0 0 0 -9\n" for name in ids))
    bed.with_suffix(".bim").write_text("".join(f"1 m{index} 0 {index + 1} A C\n" for index in range(n_markers)))
    pd.DataFrame({"id": ids, "trait": trait}).to_csv(pheno, sep="\t", index=False)
