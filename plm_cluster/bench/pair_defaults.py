"""The cases of `bench epistasis` that time the default options beside `--plain`."""

from ..options.bench import BenchEpistasisOptions
from .calibration import simulate_rare
from .workbench import TimedRun, Workbench, seconds_text

# For each case, its test and its data.
DEFAULT_CASES = {
    "default": ("linear", "normal trait"),
    "default-families": ("linear", "normal trait, 26 families"),
    "default-boost": ("boost", "cases and controls"),
    "default-lognormal": ("linear", "lognormal trait, rare alleles"),
}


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
    bench.data.mkdir(exist_ok=True)
    bed = bench.data / "rare.bed"
    simulate_rare(bed, bench.pheno, n_markers, n_samples)
    bench.store.unlink(missing_ok=True)
    bench.convert(bed, bench.store, bench.threads)
    bed.unlink()
