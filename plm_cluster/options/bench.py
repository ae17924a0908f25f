"""The options of the benchmarks."""

from pathlib import Path

from . import kinds
from .base import REQUIRED, Options, option, options_class


@options_class
class BenchPlaceOptions(Options):
    """Where a benchmark keeps its data, and how it starts ranks."""

    scratch: Path | None = option(kinds.PATH, None, "Where to put the data meanwhile; by default the temporary folder.")
    launcher: str = option(kinds.TEXT, "mpiexec -n {ranks}", "The command that starts several ranks.")


@options_class
class BenchFolderOptions(BenchPlaceOptions):
    """The options of a benchmark that writes a result folder."""

    out: Path = option(kinds.PATH, REQUIRED, "The folder for the tables and plots.")
    overwrite: bool = option(kinds.FLAG, False, "Replace a finished result.")


@options_class
class BenchOptions(BenchPlaceOptions):
    """The options of a benchmark on simulated genotypes."""

    samples: int = option(kinds.SAMPLES, 5000, "Number of samples.")


@options_class
class BenchStepsOptions(BenchOptions):
    """The options of a benchmark of forward regression."""

    design: str = option(kinds.choice("nam", "panel"), "nam", "The simulated population.")
    steps: int = option(kinds.whole(1, 1000), 50, "Number of steps.")
    dosages: bool = option(kinds.FLAG, False, "Use fractional dosages in place of calls.")


@options_class
class BenchForwardOptions(BenchStepsOptions):
    """Time forward regression beside a dense float32 BLAS baseline."""

    mode: str = option(kinds.choice("auto", "gpu", "cpu"), "auto", "Where both compute.")
    markers: int | None = option(kinds.MARKERS, None, "By default 1,000,000 on a GPU and 100,000 on the CPU.")
    repeats: int = option(kinds.whole(1, 100), 5, "Timed runs of each; the median is reported.")


@options_class
class BenchHybridOptions(BenchStepsOptions):
    """Time hybrid mode, with the GPU capped at a quarter of the genotypes, beside a pass per step."""

    markers: int = option(kinds.MARKERS, 8_000_000, "Number of markers.")


@options_class
class BenchLargeOptions(BenchStepsOptions):
    """Time a very large run with all the memory, and out of core beside its reads alone."""

    markers: int = option(kinds.MARKERS, 50_000_000, "Number of markers.")
    memory: int = option(kinds.SIZE, 8 << 30, "The cap on device and on host memory, out of core.")
    repeats: int = option(kinds.whole(1, 100), 3, "Timed runs of each; the median is reported.")


@options_class
class BenchScalingOptions(BenchFolderOptions, BenchStepsOptions):
    """Measure strong scaling over ranks, and time per marker over samples."""

    markers: int = option(kinds.MARKERS, 1_000_000, "Number of markers.")
    ranks: tuple[int, ...] = option(kinds.wholes(1, 100_000), (1, 2, 4), "Rank counts.")
    modes: tuple[str, ...] = option(kinds.NAMES, (), "Any of cpu, gpu and hybrid; by default all that can run.")
    sample_counts: tuple[int, ...] = option(
        kinds.wholes(52, 2_000_000), (1000, 5000, 20_000), "Sample counts, each timed at a quarter of the markers."
    )
    kinship_markers: int = option(
        kinds.whole(0, 50_000), 50_000, "Markers of the scan in a mixed model with no matrix; 0 leaves that out."
    )


@options_class
class BenchEpistasisOptions(BenchOptions):
    """Time pair scans beside cuBLAS, or on the CPU beside PLINK 1.9."""

    design: str = option(kinds.choice("nam", "panel"), "panel", "The simulated population.")
    mode: str = option(kinds.choice("auto", "gpu", "cpu"), "auto", "Where both compute.")
    markers: int | None = option(
        kinds.whole(100, 2**31 - 1),
        None,
        "By default 10,000 on the CPU; on a GPU 500,000, or 1,000,000 for tests of tables.",
    )
    cases: tuple[str, ...] = option(
        kinds.NAMES,
        (),
        "Some of the cases, such as calls, families, boost and mdr-folds. A wrong name lists them all.",
    )
    repeats: int = option(kinds.whole(1, 100), 3, "Timed runs of each; the median is reported.")


@options_class
class BenchPartsOptions(BenchOptions):
    """Time a scan of pairs with checkpoints, and in parts, beside one run with neither."""

    test: str = option(kinds.choice("linear", "boost", "logistic"), "boost", "The test of pairs.")
    mode: str = option(kinds.choice("auto", "gpu", "cpu"), "auto", "Where it computes.")
    markers: int | None = option(kinds.whole(500, 2**31 - 1), None, "By default 5,000,000 on a GPU, 40,000 on the CPU.")
    parts: int = option(kinds.whole(1, kinds.MOST_PARTS), 64, "Number of parts, which run one after another.")
    intervals: tuple[int, ...] = option(
        kinds.wholes(0, 3600), (60,), "Seconds between checkpoints, for a run each, or none."
    )


@options_class
class BenchConvertOptions(BenchOptions):
    """Time the conversion of a .bed, a VCF and a HapMap file, beside a copy and `bcftools view`."""

    markers: int = option(kinds.whole(256, 2**31 - 1), 2_000_000, "In the .bed. The text files have fewer.")
    repeats: int = option(kinds.whole(1, 100), 3, "Timed runs of each; the median is reported.")


@options_class
class BenchStudyOptions(BenchOptions):
    """The options of a benchmark that times an analysis and its baseline several times."""

    mode: str = option(kinds.choice("auto", "gpu", "cpu"), "auto", "Where both compute.")
    repeats: int = option(kinds.whole(1, 100), 3, "Timed runs of each; the median is reported.")


@options_class
class BenchStatusOptions(BenchStudyOptions):
    """Time a logistic scan and logistic steps with 10 covariates and, on the CPU, the same scan by PLINK 2."""

    markers: int | None = option(kinds.MARKERS, None, "By default 1,000,000 on a GPU and 200,000 on the CPU.")
    cases: float = option(kinds.number(0, 0.5, above=True), 0.02, "Share of the samples that are cases.")
    steps: int = option(kinds.whole(1, 1000), 20, "Number of steps.")


@options_class
class BenchTermsOptions(BenchStudyOptions):
    """Time scans for dominance and for marker x sex, beside the additive scan."""

    markers: int | None = option(kinds.MARKERS, None, "By default 1,000,000 on a GPU and 200,000 on the CPU.")
    related: bool = option(kinds.FLAG, False, "Simulate sibships, which get a mixed model.")


@options_class
class BenchScanOptions(BenchStudyOptions):
    """Time permutations and many traits beside a dense product and, on the CPU, covariates beside PLINK 2."""

    markers: int | None = option(kinds.MARKERS, None, "By default 1,000,000 on a GPU and 100,000 on the CPU.")
    columns: int | None = option(
        kinds.whole(19, 100_000), None, "Permutations, and traits; by default 1,000 on a GPU and 100 on the CPU."
    )
    missing: float = option(kinds.number(0, 0.9), 0.0, "Share of the calls that are missing.")


@options_class
class BenchMixedOptions(BenchPlaceOptions):
    """Time whole commands with a mixed model and its kinship and, on the CPU, a scan beside GEMMA."""

    mode: str = option(kinds.choice("auto", "gpu", "cpu"), "auto", "Where it computes.")
    cases: tuple[str, ...] = option(
        kinds.NAMES,
        (),
        "Some of scan, forward, wide-scan, kinship, epistasis, no-matrix and gemma. "
        "By default all but gemma on a GPU, and gemma and forward on the CPU.",
    )
    markers: int | None = option(kinds.MARKERS, None, "By default each case has its own number.")
    samples: int | None = option(kinds.SAMPLES, None, "By default each case has its own number.")
    bed: Path | None = option(kinds.PATH, None, "Real genotypes for the case gemma, with the trait in their .fam.")
    repeats: int = option(kinds.whole(1, 100), 3, "Timed runs of each; the median is reported.")


@options_class
class BenchPredictOptions(BenchPlaceOptions):
    """Time genomic prediction as whole commands and, on the CPU, beside rrBLUP."""

    mode: str = option(kinds.choice("auto", "gpu", "cpu"), "auto", "Where it computes.")
    cases: tuple[str, ...] = option(
        kinds.NAMES, (), "By default rrblup and folds on the CPU, and large-folds and no-matrix on a GPU."
    )
    markers: int | None = option(kinds.MARKERS, None, "By default each case has its own number.")
    samples: int | None = option(kinds.SAMPLES, None, "By default each case has its own number.")
    repeats: int = option(kinds.whole(1, 100), 3, "Timed runs of each; the median is reported.")


@options_class
class BenchStartOptions(BenchPlaceOptions):
    """Time a small run of forward regression beside importing NumPy, pandas and h5py."""

    mode: str = option(kinds.choice("auto", "gpu", "cpu"), "cpu", "Where it computes.")
    repeats: int = option(kinds.whole(1, 100), 9, "Timed runs of each; the median is reported.")


@options_class
class BenchResampleOptions(BenchStudyOptions):
    """Time subsamples that advance together, beside a forward run for each."""

    markers: int | None = option(kinds.MARKERS, None, "By default 1,000,000 on a GPU and 20,000 on the CPU.")
    replicates: int = option(kinds.whole(1, 10_000), 100, "Number of subsamples.")
    steps: int = option(kinds.whole(1, 1000), 30, "Number of steps.")
    missing: float = option(kinds.number(0, 0.9), 0.0, "Share of the calls that are missing.")


@options_class
class BenchCalibrationOptions(BenchStudyOptions):
    """Time scan and forward with calibrated p, beside the same with --plain."""

    markers: int | None = option(kinds.MARKERS, None, "By default 500,000 on a GPU and 100,000 on the CPU.")


@options_class
class BenchProjectOptions(BenchStudyOptions):
    """Time forward regression on a projected store, beside calls that are written out."""

    markers: int = option(kinds.MARKERS, 50_000_000, "Number of markers.")
    linkage_markers: int = option(kinds.whole(20, 65_535), 1100, "Number of linkage markers.")
    steps: int = option(kinds.whole(1, 1000), 50, "Number of steps.")


@options_class
class BenchLociOptions(BenchStudyOptions):
    """Time the fine-mapping of many large loci."""

    loci: int | None = option(kinds.whole(1, 1000), None, "By default 100 on a GPU and 10 on the CPU.")
    markers: int = option(kinds.whole(20, 1_000_000), 5000, "Markers of each locus.")


@options_class
class BenchAlignOptions(BenchPlaceOptions):
    """Time the matching of simulated reads beside MUMmer."""

    mode: str = option(kinds.choice("auto", "gpu", "cpu"), "auto", "Where plm computes.")
    bases: int | None = option(
        kinds.whole(10_000, 500_000_000),
        None,
        "In the genome; by default 100,000,000 on a GPU, and a tenth of that on the CPU.",
    )
    reads: int | None = option(kinds.whole(1, 2**31 - 1), None, "By default one for every 20 bases.")
    baseline_share: float = option(
        kinds.number(0, 1, above=True), 1.0, "Share of the reads that MUMmer matches; that time is scaled up."
    )
    repeats: int = option(kinds.whole(1, 100), 3, "Timed runs of plm; the median is reported.")


@options_class
class BenchPowerOptions(BenchFolderOptions):
    """Measure each test of pairs' power for a planted pair, and its false hits in a structured population."""

    mode: str = option(kinds.choice("auto", "gpu", "cpu"), "auto", "Where it computes.")
    markers: int = option(kinds.whole(20, 100_000), 10_000, "Number of markers.")
    samples: int = option(kinds.whole(100, 30_000), 2000, "Number of samples.")
    data_sets: int = option(kinds.whole(1, 10_000), 100, "Number of data sets. Each takes up to 36 scans.")
    cases: tuple[str, ...] = option(kinds.NAMES, ("strong", "weak", "structured"), "Some of the cases.")
    seed: int = option(kinds.SEED, 0, "Seed of the random draws.")


@options_class
class BenchNamOptions(BenchOptions):
    """Time the three commands of a NAM study, beside separate runs for each chromosome."""

    mode: str = option(kinds.choice("auto", "gpu", "cpu"), "auto", "Where it computes.")
    markers: int | None = option(kinds.MARKERS, None, "By default 50,000,000 on a GPU and 200,000 on the CPU.")
    linkage_markers: int = option(kinds.whole(20, 65_535), 1100, "Number of linkage markers.")
    replicates: int = option(kinds.whole(1, 10_000), 100, "Number of subsamples.")
    repeats: int = option(kinds.whole(1, 100), 1, "Timed runs of the resampling; the median is reported.")


@options_class
class BenchQcOptions(BenchOptions):
    """Time quality control, beside PLINK 2's counts."""

    mode: str = option(kinds.choice("auto", "gpu", "cpu"), "auto", "Where it computes.")
    markers: int = option(kinds.MARKERS, 1_000_000, "Number of markers.")
    repeats: int = option(kinds.whole(1, 100), 3, "Timed runs; the median is reported.")


BENCHMARKS: dict[str, type[Options]] = {
    "convert": BenchConvertOptions,
    "qc": BenchQcOptions,
    "start": BenchStartOptions,
    "forward": BenchForwardOptions,
    "epistasis": BenchEpistasisOptions,
    "scan": BenchScanOptions,
    "status": BenchStatusOptions,
    "terms": BenchTermsOptions,
    "mixed": BenchMixedOptions,
    "predict": BenchPredictOptions,
    "resample": BenchResampleOptions,
    "calibration": BenchCalibrationOptions,
    "project": BenchProjectOptions,
    "nam": BenchNamOptions,
    "loci": BenchLociOptions,
    "align": BenchAlignOptions,
    "power": BenchPowerOptions,
    "parts": BenchPartsOptions,
    "hybrid": BenchHybridOptions,
    "large": BenchLargeOptions,
    "scaling": BenchScalingOptions,
}
