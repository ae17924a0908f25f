"""The cases of `bench epistasis` that time the default options beside `--plain`."""

import numpy as np
import pandas as pd

from ..genotypes import CALLS
from ..options.bench import BenchEpistasisOptions
from .workbench import TimedRun, Workbench, seconds_text

# For each case, its test and its data.
DEFAULT_CASES = {
    "default": ("linear", "normal trait"),
    "default-families": ("linear", "normal trait, 26 families"),
    "default-boost": ("boost", "cases and controls"),
    "default-lognormal": ("linear", "lognormal trait, rare alleles"),
}
_RAREST = 8  # the minor allele frequencies are 1/2, 1/4 and so on, up to this power
_BLOCK = 1000  # markers of one frequency, at most
_BED_HEADER = bytes([0x6C, 0x1B, 0x01])
_LOW_BITS = 0x55  # of the four calls in a byte


def compare_with_plain(bench: Workbench, options: BenchEpistasisOptions, names: list[str]) -> None:
    n_markers = options.markers or (500_000 if bench.device else 10_000)
    rows = []
    for name in names:
        test, data = DEFAULT_CASES[name]
        arguments = ["--pheno", bench.pheno, "--trait", "trait", "--test", test, "--mode", bench.mode]
        if name == "default-lognormal":
            _simulate_rare_alleles(bench, n_markers, options.samples)
        elif name == "default-families":
            bench.simulate_data(n_markers, options.samples, "nam", "--pairs", 5)
            arguments += ["--factors", "family"]
        else:
            bench.simulate_data(n_markers, options.samples, options.design, "--pairs", 5, binary=test == "boost")
        plain = _seconds(bench.median_of(options.repeats, "epistasis", *arguments, "--plain"))
        by_default = bench.median_of(options.repeats, "epistasis", *arguments)
        n_loci = len(by_default.record["traits"]["trait"]["conditioned_on"])
        seconds = _seconds(by_default)
        rows.append([test, data, n_loci, seconds_text(plain), seconds_text(seconds), f"{seconds / plain:.2f}"])
    bench.log.say(f"\nThe compute of the default options beside that of --plain, for {n_markers:,} markers:")
    bench.log.table(("test", "data", "main loci", "--plain", "default", "ratio"), rows)


def _seconds(run: TimedRun) -> float:
    return run.compute + run.communicate


def _simulate_rare_alleles(bench: Workbench, n_markers: int, n_samples: int) -> None:
    """Replace the data by unlinked markers, of which half have a frequency under 5%, and a trait of pure noise."""
    random = np.random.default_rng(1)
    bench.data.mkdir(exist_ok=True)
    bed = bench.data / "rare.bed"
    block = min(_BLOCK, max(n_markers // _RAREST, 1))
    with bed.open("wb") as file:
        file.write(_BED_HEADER)
        for number, start in enumerate(range(0, n_markers, block)):
            shape = 1 + number % _RAREST, min(block, n_markers - start), CALLS.row_bytes(n_samples)
            is_minor = np.bitwise_and.reduce(random.integers(256, size=shape, dtype=np.uint8))
            first = is_minor & _LOW_BITS
            second = is_minor >> 1 & _LOW_BITS
            rows = ~((first | second) | (first & second) << 1)
            rows[:, -1] &= 0xFF >> 2 * (-n_samples % 4)
            file.write(rows.tobytes())

    ids = [f"s{number}" for number in range(n_samples)]
    markers = (f"{1 + 10 * index // n_markers} m{index} 0 {1 + 400 * index} A C\n" for index in range(n_markers))
    bed.with_suffix(".bim").write_text("".join(markers))
    bed.with_suffix(".fam").write_text("".join(f"{name} {name} 0 0 0 -9\n" for name in ids))
    bench.store.unlink(missing_ok=True)
    bench.convert(bed, bench.store, bench.threads)
    bed.unlink()
    pd.DataFrame({"id": ids, "trait": random.lognormal(size=n_samples)}).to_csv(bench.pheno, sep="\t", index=False)
