"""`bench predict`: whole commands on related samples and, on the CPU, beside rrBLUP."""

import shutil
import statistics
import subprocess
from typing import Any, NamedTuple

import numpy as np

from ..comm import Comm
from ..engine.reader import read_codes
from ..errors import fault
from ..options.bench import BenchPredictOptions
from ..store import Store
from .workbench import TimedRun, Workbench, check_known, time_program


class _Case(NamedTuple):
    n_markers: int
    n_samples: int
    words: tuple[object, ...]


_RRBLUP = "rrblup"
_CASES = {
    _RRBLUP: _Case(10_000, 3000, ()),
    "folds": _Case(10_000, 3000, ("--folds", 10)),
    "large-folds": _Case(50_000, 15_000, ("--folds", 10)),
    "no-matrix": _Case(50_000, 100_000, ()),
}
_ON_CPU = _RRBLUP, "folds"
_ON_GPU = "large-folds", "no-matrix"
_TOLERANCE = 1e-3  # in standard deviations of the trait; rrBLUP's search for the variances ends early
# It writes the seconds of the kinship and the fit, without those of starting and reading, and then the results.
_SCRIPT = """
library(rrBLUP)
files <- commandArgs(TRUE)
y <- scan(files[1], quiet = TRUE)
Z <- matrix(as.numeric(readBin(files[2], "raw", file.size(files[2]))), length(y))
Z <- scale(Z[, apply(Z, 2, var) > 0], scale = FALSE)
seconds <- system.time(fit <- mixed.solve(y, K = tcrossprod(Z) / ncol(Z), SE = TRUE))[["elapsed"]]
writeLines(format(c(seconds, fit$u, fit$u.SE), digits = 12), files[3])
"""


def run(options: BenchPredictOptions, comm: Comm, started: float) -> None:
    check_known("cases", options.cases, _CASES)
    with Workbench(options, comm, options.mode) as bench:
        bench.say_data("Sibships in subpopulations, calls, and the median of whole commands")
        rows = []
        for name in options.cases or (_ON_GPU if bench.device else _ON_CPU):
            case = _CASES[name]
            bench.simulate_data(options.markers or case.n_markers, options.samples or case.n_samples, "related")
            words = "--pheno", bench.pheno, "--trait", "trait", "--mode", bench.mode, *case.words
            timed = bench.median_by_wall(options.repeats, "predict", *words)
            rows.append(_row(name, timed, _time_rrblup(bench, options.repeats) if name == _RRBLUP else np.nan))
        bench.show("Seconds. Those of rrBLUP are for the kinship and mixed.solve alone.", rows)


def _row(name: str, timed: TimedRun, rrblup_seconds: float) -> dict[str, Any]:
    record = timed.record
    return {
        "case": name,
        "markers": f"{record['n_markers']:,}",
        "samples": f"{record['n_samples']:,}",
        **timed.cells("start", "compute", "write"),
        "rrBLUP": rrblup_seconds,
        "times as fast": rrblup_seconds / timed.wall,
    }


def _time_rrblup(bench: Workbench, repeats: int) -> float:
    """The median seconds on the same cores, or NaN without R. Its results must be those of the bench's last run."""
    program = shutil.which("Rscript")
    if program is None or subprocess.run([program, "-e", "library(rrBLUP)"], capture_output=True).returncode:
        bench.log.warn("There is no baseline, because no Rscript with the package rrBLUP is on the PATH.")
        return np.nan
    ours = bench.table("predictions.tsv")
    script, trait, calls, results = (bench.data / name for name in ("gblup.R", "trait.txt", "calls.bin", "rrblup.txt"))
    script.write_text(_SCRIPT)
    np.savetxt(trait, ours["observed"])
    with Store(bench.store) as store:
        read_codes(store, np.arange(store.n_markers)).tofile(calls)
    seconds = []
    for _ in range(repeats):
        time_program(program, script, trait, calls, results, env={"OPENBLAS_NUM_THREADS": str(bench.threads)})
        numbers = np.loadtxt(results)
        seconds.append(float(numbers[0]))
    error = np.abs(numbers[1:] - np.concatenate([ours["gebv"], ours["se"]])).max() / ours["observed"].std()
    if not error < _TOLERANCE:
        raise fault("rrBLUP gives other genetic values or standard errors than plm")
    bench.log.say(f"rrBLUP's genetic values and standard errors are within {error:.0e} standard deviations of plm's.")
    return statistics.median(seconds)
