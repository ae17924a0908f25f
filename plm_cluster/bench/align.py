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
_READ_LENGTH = 100
_ERROR_RATE = 0.01
_N_CHROMOSOMES = 10
_ELEMENT_LENGTH = 1000
_ELEMENT_COPIES = 50
_LINE_LENGTH = 80
_READS_AT_ONCE = 100_000
_FLAGS = "-b", "-c", "-n", "-l", "20"


def run(options: BenchAlignOptions, comm: Comm, started: float) -> None:
    with Workbench(options, comm, options.mode) as bench:
        log = bench.log
        n_bases = options.bases or (100_000_000 if bench.device else 10_000_000)
        n_reads = options.reads or n_bases // 20
        genome_path = bench.data / "genome.fa"
        reads_path = bench.data / "reads.fa"
        bench.data.mkdir()
        _simulate(n_bases, n_reads, genome_path, reads_path)
        bench.say_data(
            f"{n_reads:,} reads of {_READ_LENGTH} bases with {_ERROR_RATE:.0%} errors, a genome of {n_bases:,} bases"
        )

        ours = bench.median_of(options.repeats, "align", reads_path, *_FLAGS, "--mode", bench.mode, source=genome_path)
        phases = ", ".join(f"{name} {seconds:.2f}" for name, seconds in ours.record["seconds"].items())
        log.say(f"plm align takes {ours.wall:.3g} s ({phases}), for {ours.record['n_matches']:,} matches.")

        program = shutil.which("mummer")
        if program is None:
            log.warn("There is no baseline, because mummer is not on the PATH.")
            return
        n_timed = max(round(options.baseline_share * n_reads), 1)
        timed_reads_path = bench.data / "few.fa"
        their_path = bench.data / "mummer.txt"
        _copy_first_reads(reads_path, timed_reads_path, n_timed)
        indexing, matching = _time_mummer(program, genome_path, timed_reads_path, their_path)
        _check_same_lines(their_path, bench.out / "matches.txt")

    seconds = indexing + matching * n_reads / n_timed
    scaled = f", scaled up from {matching:.3g} s for the first {n_timed:,} reads" if n_timed < n_reads else ""
    log.say(f"MUMmer takes {seconds:.3g} s: {indexing:.3g} s for its tree, and the rest for matching{scaled}.")
    log.say(f"That is {seconds / ours.wall:.1f} times as long, for the same lines.")


def _simulate(n_bases: int, n_reads: int, genome_path: Path, reads_path: Path) -> None:
    rng = np.random.default_rng(1)
    genome = _random_genome(n_bases, rng)
    _write_genome(genome, genome_path)
    _write_reads(genome, n_reads, reads_path, rng)


def _random_genome(n_bases: int, rng: np.random.Generator) -> np.ndarray:
    """Bases from 0 to 3. A twentieth of them are copies of repeated elements, with 2% of each copy changed."""
    genome = rng.integers(4, size=n_bases, dtype=np.uint8)
    n_copies = n_bases // (20 * _ELEMENT_LENGTH)
    elements = rng.integers(4, size=(n_copies // _ELEMENT_COPIES + 1, _ELEMENT_LENGTH), dtype=np.uint8)
    starts = rng.integers(n_bases - _ELEMENT_LENGTH, size=n_copies)
    for number, start in enumerate(starts):
        copy = elements[number // _ELEMENT_COPIES].copy()
        _mutate(copy, 0.02, rng)
        genome[start : start + _ELEMENT_LENGTH] = copy
    return genome


def _write_genome(genome: np.ndarray, path: Path) -> None:
    with path.open("wb") as file:
        for number, bases in enumerate(np.array_split(genome, _N_CHROMOSOMES), 1):
            text = _LETTERS[bases].tobytes()
            lines = [text[start : start + _LINE_LENGTH] for start in range(0, len(text), _LINE_LENGTH)]
            file.write(b">chr%d\n" % number)
            file.write(b"\n".join(lines) + b"\n")


def _write_reads(genome: np.ndarray, n_reads: int, path: Path, rng: np.random.Generator) -> None:
    """Write reads from random places, with errors. Every other read is a reverse complement."""
    possible_reads = np.lib.stride_tricks.sliding_window_view(genome, _READ_LENGTH)
    with path.open("wb") as file:
        for first in range(0, n_reads, _READS_AT_ONCE):
            starts = rng.integers(len(genome) - _READ_LENGTH, size=min(_READS_AT_ONCE, n_reads - first))
            reads = possible_reads[starts]
            _mutate(reads, _ERROR_RATE, rng)
            reads[::2] = 3 - reads[::2, ::-1]
            texts = _LETTERS[reads].view(f"S{_READ_LENGTH}").ravel().tolist()
            file.write(b"".join(b">read%d\n%s\n" % (number, text) for number, text in enumerate(texts, first + 1)))


def _mutate(bases: np.ndarray, rate: float, rng: np.random.Generator) -> None:
    """Change a random share of the bases into others, in place."""
    places = rng.integers(bases.size, size=rng.poisson(rate * bases.size))
    bases.flat[places] = (bases.flat[places] + rng.integers(1, 4, len(places))) % 4


def _copy_first_reads(source: Path, target: Path, n_reads: int) -> None:
    with source.open("rb") as lines, target.open("wb") as out:
        out.writelines(itertools.islice(lines, 2 * n_reads))


def _time_mummer(program: str, genome: Path, reads: Path, out: Path) -> tuple[float, float]:
    """The seconds until MUMmer says that its suffix tree is made, and the seconds after that."""
    began = time.perf_counter()
    indexing = 0.0
    with (
        out.open("wb") as file,
        subprocess.Popen([program, *_FLAGS, genome, reads], stdout=file, stderr=subprocess.PIPE) as process,
    ):
        assert process.stderr
        for line in process.stderr:
            if b"CONSTRUCTIONTIME" in line:
                indexing = time.perf_counter() - began
    if process.returncode:
        raise PlmError(f"mummer failed: {line.decode(errors='replace').strip()}")
    return indexing, time.perf_counter() - began - indexing


def _check_same_lines(their_path: Path, our_path: Path) -> None:
    """MUMmer may have had only the first reads, so its lines must be the beginning of ours."""
    with their_path.open("rb") as theirs, our_path.open("rb") as ours:
        if any(line != ours.readline() for line in theirs):
            raise fault("MUMmer's matches differ from plm's")
