"""`bench start`: a run as small as the README's, beside a Python that only imports the libraries that it must."""

import statistics
import subprocess
import sys
import time

from ..comm import Comm
from ..options.bench import BenchStartOptions
from ..writers import HapMapWriter
from .workbench import Workbench

_N_MARKERS = 2000
_N_SAMPLES = 600
_BASELINE = "import numpy, pandas, h5py"


def run(options: BenchStartOptions, comm: Comm, started: float) -> None:
    with Workbench(options, comm, options.mode) as bench:
        bench.simulate_data(_N_MARKERS, _N_SAMPLES, "nam", "--families", 6, missing=0.01)
        bench.say_data(f"{_N_MARKERS:,} markers x {_N_SAMPLES:,} samples in a gzipped HapMap file, converted each time")
        genotypes = bench.data / "lines.hmp.txt.gz"
        bench.export(HapMapWriter, genotypes)
        arguments = "--pheno", bench.pheno, "--factors", "family", "--mode", bench.mode
        ours = []
        theirs = []
        for _ in range(1 + options.repeats):
            ours.append(bench.median_of(1, "forward", *arguments, source=genotypes).wall)
            theirs.append(_time_baseline())
        our_seconds = statistics.median(ours[1:])  # The first run fills the caches, and is not counted.
        their_seconds = statistics.median(theirs[1:])
        bench.log.say(
            f'The whole `plm forward` takes {our_seconds:.3g} s, and `python -c "{_BASELINE}"` {their_seconds:.3g} s: '
            f"{our_seconds / their_seconds:.2f} times as long."
        )


def _time_baseline() -> float:
    began = time.perf_counter()
    subprocess.run([sys.executable, "-c", _BASELINE], check=True)
    return time.perf_counter() - began
