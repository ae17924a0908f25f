"""`bench align`: the whole command beside MUMmer's, on simulated reads and the same host."""

import itertools
import shutil
import subprocess
import time
from pathlib import Path

import numpy as np

from ..comm import Comm
from ..errors import PlmError, fault
from ..options.bench import BenchAlignOptions
from .workbench import Workbench

_LETTERS = np.frombuffer(b"ACGT", np.uint8)
_READ, _ERRORS, _CHROMOSOMES = 100, 0.01, 10
_FLAGS = "-b", "-c", "-n", "-l", "20"


def run(options: BenchAlignOptions, comm: Comm, started: float) -> None:
    with Workbench(options, comm, options.mode) as bench:
        n_bases = options.bases or (100_000_000 if bench.device else 10_000_000)
        n_reads, folder = options.reads or n_bases // 20, bench.store.parent
        folder.mkdir()
        _simulate(n_bases, n_reads, genome := folder / "genome.fa", reads := folder / "reads.fa")
        bench.say_data(f"{n_reads:,} reads of {_READ} bases with {_ERRORS:.0%} errors, a genome of {n_bases:,} bases")
        mode = "--mode", bench.mode
        ours = bench.median_of(options.repeats, "align", reads, *_FLAGS, *mode, first=genome)
        phases = ", ".join(f"{name} {seconds:.2f}" for name, seconds in ours.record["seconds"].items())
        bench.log.say(f"plm align takes {ours.wall:.3g} s ({phases}), for {ours.record['n_matches']:,} matches.")
        if (program := shutil.which("mummer")) is None:
            bench.log.warn("There is no baseline, because mummer is not on the PATH.")
            return
        n_timed = max(round(options.baseline_share * n_reads), 1)
        with reads.open("rb") as file, (few := folder / "few.fa").open("wb") as out:
            out.writelines(itertools.islice(file, 2 * n_timed))
        indexing, matching = _time_mummer(program, genome, few, theirs := folder / "mummer.txt")
        with theirs.open("rb") as first, (bench.out / "matches.txt").open("rb") as second:
            if any(line != second.readline() for line in first):
                raise fault("MUMmer's matches differ from plm's")
    seconds = indexing + matching * n_reads / n_timed
    scaled = f", scaled up from {matching:.3g} s for the first {n_timed:,} reads" if n_timed < n_reads else ""
    bench.log.say(f"MUMmer takes {seconds:.3g} s: {indexing:.3g} s for its tree, and the rest for matching{scaled}.")
    bench.log.say(f"That is {seconds / ours.wall:.1f} times as long, for the same lines.")


def _simulate(n_bases: int, n_reads: int, genome_path: Path, reads_path: Path) -> None:
    """A twentieth of the genome is copies, 2% apart, of elements of 1,000 bases, 50 of each.

    Half the reads are reversed.
    """
    rng = np.random.default_rng(1)
    genome, n_copies = rng.integers(4, size=n_bases, dtype=np.uint8), n_bases // 20_000
    elements = rng.integers(4, size=(n_copies // 50 + 1, 1000), dtype=np.uint8)
    for copy, start in enumerate(rng.integers(n_bases - 1000, size=n_copies)):
        genome[start : start + 1000] = _mutated(elements[copy // 50].copy(), 0.02, rng)
    with genome_path.open("wb") as file:
        for number, bases in enumerate(np.array_split(genome, _CHROMOSOMES), 1):
            text = _LETTERS[bases].tobytes()
            file.write(b"\n".join([b">chr%d" % number, *(text[at : at + 80] for at in range(0, len(text), 80)), b""]))
    with reads_path.open("wb") as file:
        for first in range(0, n_reads, 100_000):
            starts = rng.integers(n_bases - _READ, size=min(100_000, n_reads - first))
            reads = _mutated(np.lib.stride_tricks.sliding_window_view(genome, _READ)[starts], _ERRORS, rng)
            reads[::2] = 3 - reads[::2, ::-1]
            texts = _LETTERS[reads].view(f"S{_READ}").ravel().tolist()
            file.write(b"".join(b">read%d\n%s\n" % own for own in enumerate(texts, first + 1)))


def _mutated(bases: np.ndarray, rate: float, rng: np.random.Generator) -> np.ndarray:
    places = rng.integers(bases.size, size=rng.poisson(rate * bases.size))
    bases.flat[places] = (bases.flat[places] + rng.integers(1, 4, len(places))) % 4
    return bases


def _time_mummer(program: str, genome: Path, reads: Path, out: Path) -> tuple[float, float]:
    """The seconds until it says that its tree is made, and the rest."""
    began, made = time.perf_counter(), 0.0
    with (
        out.open("wb") as file,
        subprocess.Popen([program, *_FLAGS, genome, reads], stdout=file, stderr=subprocess.PIPE) as process,
    ):
        for line in process.stderr or ():
            made = time.perf_counter() - began if b"CONSTRUCTIONTIME" in line else made
    if process.returncode:
        raise PlmError(f"mummer failed: {line.decode(errors='replace').strip()}")
    return made, time.perf_counter() - began - made
