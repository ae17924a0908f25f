"""`bench epistasis`: each kind of pair scan, beside cuBLAS on a GPU or PLINK 1.9 on the CPU."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from ..comm import Comm
from ..engine.pairs.statistic import TraitKind
from ..engine.reader import read_codes
from ..errors import fault
from ..methods.pairs.choices import TESTS
from ..options.bench import BenchEpistasisOptions
from ..stats.least_squares import LinearFit
from ..stats.pair_fits import fit_products, product_rows
from ..store import Store
from .dense import imputed
from .pair_defaults import DEFAULT_CASES, compare_with_plain
from .plink import PLINK_FLAGS, time_plink
from .workbench import TimedRun, Workbench, check_known, median_run, seconds_text

_TILE_MARKERS = 4096  # on each side of the tile that the GPU's baselines are timed on
_COVARIATES = [f"c{number}" for number in range(10)]


class PairCase(NamedTuple):
    """A row of the benchmark: a test, with the data and the model that it is timed on."""

    test: str = "linear"
    missing: float = 0.0
    dosages: bool = False
    model: str = ""  # a key of _MODEL_ARGUMENTS

    @property
    def is_status(self) -> bool:
        """Whether the trait is cases and controls."""
        return TESTS[self.test].takes != TraitKind.NUMBER

    @property
    def is_of_tables(self) -> bool:
        """Whether the test needs only the counts of cases and controls in each two-locus genotype."""
        return self.is_status and self.test not in ("logistic", "hsic")


_MODEL_ARGUMENTS = {
    "": (),
    "10 covariates": ("--covariates", ",".join(_COVARIATES)),
    "26 families": ("--factors", "family"),
    "no folds": ("--folds", 1),
    "10 folds": ("--folds", 10),
}


# In this order, cases that share their data follow each other.
CASES = {
    "calls": PairCase(),
    "full": PairCase("genotype-full"),
    "interaction": PairCase("genotype-interaction"),
    "missing": PairCase(missing=0.02),
    "covariates": PairCase(missing=0.02, model="10 covariates"),
    "interaction-missing": PairCase("genotype-interaction", 0.02),
    "families": PairCase(missing=0.02, model="26 families"),
    "dosages": PairCase(dosages=True),
    "logistic": PairCase("logistic"),
    "logistic-covariates": PairCase("logistic", model="10 covariates"),
    "hsic": PairCase("hsic"),
    "boost": PairCase("boost"),
    "boost-covariates": PairCase("boost", model="10 covariates"),
    "mdr": PairCase("mdr", model="no folds"),
    "mdr-folds": PairCase("mdr", model="10 folds"),
    "odds-ratio": PairCase("odds-ratio"),
    "correlation": PairCase("correlation"),
    "boost-missing": PairCase("boost", 0.02),
    "mdr-missing": PairCase("mdr", 0.02, model="no folds"),
    "mdr-folds-missing": PairCase("mdr", 0.02, model="10 folds"),
}


def run(options: BenchEpistasisOptions, comm: Comm, started: float) -> None:
    check_known("cases", options.cases, [*CASES, *DEFAULT_CASES])
    rows = []
    with Workbench(options, comm, options.mode) as bench:
        bench.log.say(
            f"{options.samples:,} samples, {options.design} design (nam for families); {bench.hardware}. "
            "Times include refits and output."
        )
        present_data = None
        for name, case in CASES.items():
            if options.cases and name not in options.cases:
                continue
            n_markers = options.markers or _default_markers(bench, case)
            design = "nam" if name == "families" else options.design
            wanted_data = n_markers, design, case.missing, case.dosages, case.is_status
            if wanted_data != present_data:
                _simulate(bench, case, n_markers, options.samples, design)
                present_data = wanted_data
            rows.append(_measure(bench, options, name, n_markers))
        baseline = "cuBLAS" if bench.device else "PLINK 1.9"
        rates = "pairs x samples a second", "pairs a second", baseline, "ratio"
        if rows:
            bench.log.table(("test", "markers", "genotypes", "model", "scan", "command", *rates), rows)
        if names := [name for name in DEFAULT_CASES if name in options.cases or not options.cases]:
            compare_with_plain(bench, options, names)


def _default_markers(bench: Workbench, case: PairCase) -> int:
    if not bench.device:
        return 10_000
    return 1_000_000 if case.is_of_tables else 500_000


def _simulate(bench: Workbench, case: PairCase, n_markers: int, n_samples: int, design: str) -> None:
    """Replace the data, and add covariates of pure noise to the trait's file."""
    bench.simulate_data(
        n_markers, n_samples, design, "--pairs", 5, missing=case.missing, dosages=case.dosages, binary=case.is_status
    )
    pheno = bench.read_pheno()
    pheno[_COVARIATES] = np.random.default_rng(1).standard_normal((len(pheno), len(_COVARIATES)))
    pheno.to_csv(bench.pheno, sep="\t", index=False)


def _measure(bench: Workbench, options: BenchEpistasisOptions, name: str, n_markers: int) -> list[str]:
    """Time one case and its baseline, and return their row of the table."""
    case = CASES[name]
    arguments = "--test", case.test, *_MODEL_ARGUMENTS[case.model], "--mode", bench.mode
    runs = [bench.epistasis(*arguments) for _ in range(options.repeats)]
    timed = median_run(runs, _scan_seconds)
    seconds = _scan_seconds(timed)
    rate = sum(rank["pairs"] for rank in timed.record["ranks"]) / seconds
    baseline_rate = _gpu_baseline(bench, name, n_markers) if bench.device else _cpu_baseline(bench, name)

    genotypes = "dosages" if case.dosages else f"calls, {case.missing:.0%} missing"
    row = [case.test, f"{n_markers:,}", genotypes, case.model, seconds_text(seconds), seconds_text(timed.wall)]
    row += [f"{rate * options.samples:.3g}", f"{rate:.3g}"]
    if not baseline_rate:
        return [*row, "", ""]
    return [*row, f"{baseline_rate:.3g}", f"{rate / baseline_rate:.2f}"]


def _scan_seconds(run: TimedRun) -> float:
    return sum(run.record["seconds"][phase] for phase in ("compute", "communicate", "write"))


def _cpu_baseline(bench: Workbench, name: str) -> float | None:
    """The pairs that PLINK tests in a second, if it has the same test for this case."""
    case = CASES[name]
    is_comparable = case.test in PLINK_FLAGS and not case.model and (case.is_status or name == "calls")
    return time_plink(bench, bench.read_pheno(), case.test) if is_comparable else None


def _gpu_baseline(bench: Workbench, name: str, n_markers: int) -> float | None:
    """The pairs that cuBLAS gets through in a second, if this case has such a baseline."""
    case = CASES[name]
    tile_markers = min(_TILE_MARKERS, n_markers // 512 * 256)  # a multiple of 256, and at most half of the markers
    if tile_markers == 0:
        return None
    if case.is_of_tables:
        return _counting_baseline(bench, case, tile_markers)
    if case.test == "linear":
        return _linear_baseline(bench, name, n_markers, tile_markers)
    return None


def _counting_baseline(bench: Workbench, case: PairCase, tile_markers: int) -> float:
    from .dense_pairs import time_counts

    with Store(bench.store) as store:
        markers_that_fit = (1 << 29) // store.n_samples // 256 * 256
        codes = read_codes(store, np.arange(min(tile_markers, markers_that_fit)))
    n_planes = 3 if case.missing else 2
    n_groups = 20 if case.model == "10 folds" else 2  # the cases and the controls of each fold
    return time_counts(codes, n_planes, n_groups)


def _linear_baseline(bench: Workbench, name: str, n_markers: int, tile_markers: int) -> float:
    """Time the tile of the first markers with the last, and check that the baseline computes our F."""
    from .dense_pairs import time_tile

    model = _null_model(bench.read_pheno(), name)
    with Store(bench.store) as store:
        first_block = imputed(store, np.arange(tile_markers))
        last_block = imputed(store, np.arange(n_markers - tile_markers, n_markers))
    rate, rough_f = time_tile(first_block, last_block, model)

    n_checked = 256
    first_marker = np.repeat(first_block[:1], n_checked, axis=0)
    exact = fit_products(model, model.basis, model.residual, product_rows(first_marker, last_block[:n_checked]))
    errors = np.abs(rough_f[:n_checked] - exact.stat)[exact.df > 0]
    if not np.median(errors) < 0.01:
        raise fault("The baseline's F differs from plm's")
    return rate


def _null_model(pheno: pd.DataFrame, name: str) -> LinearFit:
    groups = np.zeros(len(pheno), int)
    if name == "families":
        groups, _ = pd.factorize(pheno["family"])
    model = LinearFit(pheno["trait"].to_numpy(), groups)
    if name == "covariates":
        for covariate in _COVARIATES:
            model.add(model.project(pheno[covariate].to_numpy()[None]))
    return model
