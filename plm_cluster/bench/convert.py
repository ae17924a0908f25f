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
    """To the disk, as a store is."""
    with Path(shutil.copyfile(path, path.with_name("copy"))).open("rb") as file:
        os.fsync(file.fileno())


def _view(path: Path) -> None:
    done = subprocess.run(["bcftools", "view", path], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    if done.returncode:
        raise PlmError(f"bcftools failed: {done.stderr.strip()}")


class _VcfWithDepths(VcfWriter):
    """As a variant caller writes it, with read depths beside each call."""

    def __init__(self, source: Source, chromosomes: Sequence[str]) -> None:
        super().__init__(source, chromosomes)
        self.keys = "GT:AD:DP"
        self.declarations += [
            '##FORMAT=<ID=AD,Number=R,Type=Integer,Description="Reads of each allele">',
            '##FORMAT=<ID=DP,Number=1,Type=Integer,Description="Reads">',
        ]
        self.cells = CellTexts(("0/0:9,0:9", "0/1:4,5:9", "1/1:0,9:9", "./.:0,0:0"))


class _Case(NamedTuple):
    file: str
    writer: type[Writer]
    share: int  # it has one in so many of the markers, so that the files are of like size
    threads: int | None
    baseline: str
    run_baseline: Callable[[Path], None]


_CASES = (
    _Case("g.bed", BedWriter, 1, None, "a copy", _copy),
    _Case("GT.vcf", VcfWriter, 16, 1, "bcftools view", _view),
    _Case("GT-AD-DP.vcf", _VcfWithDepths, 64, 1, "bcftools view", _view),
    _Case("g.hmp.txt", HapMapWriter, 8, 1, "a copy", _copy),
)


def run(options: BenchConvertOptions, comm: Comm, started: float) -> None:
    with Workbench(options, comm, "cpu") as bench:
        bench.simulate_data(options.markers, options.samples, "panel", 0.01, False)
        bench.log.say(f"{options.samples:,} samples, 1% missing; {count(bench.threads, 'core')}.")
        if not (has_bcftools := bool(shutil.which("bcftools"))):
            bench.log.warn("VCF has no baseline, because bcftools is not on the PATH.")
        with Store(bench.store) as store:
            rows = [
                _measure(bench, store, case, options, has_bcftools or case.run_baseline is _copy) for case in _CASES
            ]
    header = "file", "markers", "size", "threads", "seconds", "MB/s", "memory", "at a quarter", "baseline", "ratio"
    bench.log.table(header, rows)
    bench.log.say("The ratio is of our time to the baseline's. All the stores hold the simulated calls.")


def _measure(bench: Workbench, store: Store, case: _Case, options: BenchConvertOptions, compares: bool) -> list[object]:
    path, out, threads = (
        bench.store.with_name(case.file),
        bench.store.with_name("out.h5"),
        case.threads or bench.threads,
    )
    n_markers = options.markers // case.share
    bench.export(case.writer, path, n_markers // 4)
    small_memory = bench.convert(path, out, threads)[1]
    bench.export(case.writer, path, n_markers)
    ours, theirs = [], []
    for _ in range(options.repeats):
        out.unlink()
        ours.append(bench.convert(path, out, threads))
        began = time.perf_counter()
        if compares:
            case.run_baseline(path)
        theirs.append(time.perf_counter() - began)
        path.with_name("copy").unlink(missing_ok=True)
    _check(store, out, n_markers)
    size, (seconds, memory), baseline = path.stat().st_size, statistics.median_low(ours), statistics.median_low(theirs)
    path.unlink()
    beside = [f"{case.baseline}, {baseline:.2f} s", f"{seconds / baseline:.2f}"] if compares else ["none", "NA"]
    speed = [f"{seconds:.2f}", f"{size / seconds / 1e6:.0f}"]
    return [case.file, f"{n_markers:,}", size_text(size), threads, *speed, memory, small_memory, *beside]


def _check(store: Store, converted: Path, n_markers: int) -> None:
    with Store(converted) as other:
        for start in range(0, n_markers, other.page_markers):
            indices = np.arange(start, min(start + other.page_markers, n_markers))
            if not np.array_equal(read_codes(other, indices), read_codes(store, indices)):
                raise fault("A conversion changed the calls")
