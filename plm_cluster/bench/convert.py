"""`bench convert`: whole commands on a .bed, a VCF and a HapMap file, beside a copy and `bcftools view`."""

import os
import shutil
import statistics
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..comm import Comm
from ..engine.reader import read_codes
from ..errors import PlmError, count, fault
from ..genotypes import Source
from ..log import size_text
from ..options.bench import BenchConvertOptions
from ..store import Store
from ..writers import BedWriter, HapMapWriter, VcfWriter, Writer
from ..writers.base import CellTexts
from .workbench import Workbench


def _copy(path: Path) -> None:
    """Copy a file, and wait until the copy is on the disk, as `convert` does for a store."""
    copy = path.with_name("copy")
    shutil.copyfile(path, copy)
    with copy.open("rb") as file:
        os.fsync(file.fileno())


def _bcftools_view(path: Path) -> None:
    done = subprocess.run(["bcftools", "view", path], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    if done.returncode:
        raise PlmError(f"bcftools failed: {done.stderr.strip()}")


class _VcfWithDepths(VcfWriter):
    """A VCF as a variant caller writes it, with read depths beside each call."""

    def __init__(self, source: Source, chromosomes: Sequence[str]) -> None:
        super().__init__(source, chromosomes)
        self.keys = "GT:AD:DP"
        self.declarations += [
            '##FORMAT=<ID=AD,Number=R,Type=Integer,Description="Reads of each allele">',
            '##FORMAT=<ID=DP,Number=1,Type=Integer,Description="Reads">',
        ]
        self.cells = CellTexts(("0/0:9,0:9", "0/1:4,5:9", "1/1:0,9:9", "./.:0,0:0"))


class _FormatCase(NamedTuple):
    file: str
    writer: type[Writer]
    divisor: int  # The file has one in so many of the markers, so that all the files are of like size.
    threads: int | None  # None means all the cores.
    baseline_name: str
    run_baseline: Callable[[Path], None]


_CASES = (
    _FormatCase("g.bed", BedWriter, 1, None, "a copy", _copy),
    _FormatCase("GT.vcf", VcfWriter, 16, 1, "bcftools view", _bcftools_view),
    _FormatCase("GT-AD-DP.vcf", _VcfWithDepths, 64, 1, "bcftools view", _bcftools_view),
    _FormatCase("g.hmp.txt", HapMapWriter, 8, 1, "a copy", _copy),
)


def run(options: BenchConvertOptions, comm: Comm, started: float) -> None:
    with Workbench(options, comm, "cpu") as bench:
        bench.simulate_data(options.markers, options.samples, "panel", missing=0.01)
        bench.log.say(f"{options.samples:,} samples, 1% missing; {count(bench.threads, 'core')}.")
        has_bcftools = shutil.which("bcftools") is not None
        if not has_bcftools:
            bench.log.warn("VCF has no baseline, because bcftools is not on the PATH.")
        rows = []
        with Store(bench.store) as store:
            for case in _CASES:
                has_baseline = has_bcftools or case.run_baseline is not _bcftools_view
                rows.append(_measure(bench, store, case, options, has_baseline))
    header = "file", "markers", "size", "threads", "seconds", "MB/s", "memory", "at a quarter", "baseline", "ratio"
    bench.log.table(header, rows)
    bench.log.say("The ratio is of our time to the baseline's. All the stores hold the simulated calls.")


def _measure(
    bench: Workbench, store: Store, case: _FormatCase, options: BenchConvertOptions, has_baseline: bool
) -> list[object]:
    """Write the store in one format, time its conversion and the baseline by turns, and return their row."""
    path = bench.data / case.file
    out = bench.data / "out.h5"
    threads = case.threads or bench.threads
    n_markers = options.markers // case.divisor

    # A quarter of the file shows whether the memory grows with its size.
    bench.export(case.writer, path, n_markers // 4)
    _, quarter_memory = bench.convert(path, out, threads)

    bench.export(case.writer, path, n_markers)
    our_results = []
    baseline_times = []
    for _ in range(options.repeats):
        out.unlink()
        our_results.append(bench.convert(path, out, threads))
        if has_baseline:
            baseline_times.append(_time_baseline(case, path))
    _check_calls(store, out, n_markers)
    n_bytes = path.stat().st_size
    path.unlink()

    seconds, memory = statistics.median_low(our_results)
    row = [case.file, f"{n_markers:,}", size_text(n_bytes), threads]
    row += [f"{seconds:.2f}", f"{n_bytes / seconds / 1e6:.0f}", memory, quarter_memory]
    if not has_baseline:
        return [*row, "none", "NA"]
    baseline_seconds = statistics.median_low(baseline_times)
    return [*row, f"{case.baseline_name}, {baseline_seconds:.2f} s", f"{seconds / baseline_seconds:.2f}"]


def _time_baseline(case: _FormatCase, path: Path) -> float:
    began = time.perf_counter()
    case.run_baseline(path)
    seconds = time.perf_counter() - began
    path.with_name("copy").unlink(missing_ok=True)
    return seconds


def _check_calls(store: Store, converted: Path, n_markers: int) -> None:
    with Store(converted) as other:
        for start in range(0, n_markers, other.page_markers):
            indices = np.arange(start, min(start + other.page_markers, n_markers))
            if not np.array_equal(read_codes(other, indices), read_codes(store, indices)):
                raise fault("A conversion changed the calls")
