"""Simulated data in a scratch folder, and `plm` run on it as users do: in a fresh process, so that all is timed."""

import json
import math
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import pandas as pd

from ..comm import Comm
from ..conversion import source_of
from ..engine.machine import Machine
from ..errors import InputError, PlmError, count, fault, quoted
from ..files import writing
from ..log import Log, size_text
from ..options.bench import BenchFolderOptions, BenchPlaceOptions, BenchStepsOptions
from ..results import LOG, run_record
from ..run.folder import ResultFolder
from ..store import Store
from ..tsv import table_text
from ..writers import Writer

_MARKERS_PER_RANK = 60_000  # It is not worth starting a rank to simulate fewer.


@dataclass(frozen=True)
class TimedRun:
    """One run of a command."""

    record: dict[str, Any]  # its run.json
    wall: float  # seconds for the whole command
    selected: list[int]  # the indices, from 0, of the markers that a forward run selected

    @property
    def compute(self) -> float:
        """The seconds of the compute phase."""
        return self.record["seconds"]["compute"]

    @property
    def read(self) -> float:
        """The seconds of the read phase."""
        return self.record["seconds"]["read"]

    @property
    def communicate(self) -> float:
        """The seconds of the communicate phase."""
        return self.record["seconds"]["communicate"]

    @property
    def passes(self) -> int:
        return self.record["passes"]

    def cells(self, *phases: str) -> dict[str, Any]:
        """For a row of a table: the seconds of the whole command and of some phases, and the peak memory."""
        return {
            "command": self.wall,
            **{phase: self.record["seconds"][phase] for phase in phases},
            "GPU memory": size_text(self.max_over_ranks("device_bytes")),
            "host memory": size_text(self.max_over_ranks("host_bytes")),
        }

    def max_over_ranks(self, key: str) -> int:
        return max(rank[key] or 0 for rank in self.record["ranks"])


class Workbench:
    """A scratch folder with one simulated data set, in `store` and `pheno`, and the last run's results, in `out`."""

    def __init__(self, options: BenchPlaceOptions, comm: Comm, mode: str = "auto") -> None:
        if comm.size > 1:
            raise InputError("`plm bench` starts the ranks that it needs. Start it without a launcher.")
        self.options = options
        self.log = Log()
        with Machine(comm, mode) as machine:
            self.threads = machine.threads
            self.device = machine.backend.device
            self.mode = "gpu" if self.device else "cpu"
            self.room = machine.device_room or machine.host_room
        with writing(options.scratch or Path(tempfile.gettempdir()), "--scratch"):
            self._scratch = tempfile.TemporaryDirectory(prefix="plm-bench-", dir=options.scratch)
        folder = Path(self._scratch.name)
        self.out = folder / "run"
        self.data = folder / "data"
        self.store = self.data / "genotypes.h5"
        self.pheno = self.data / "pheno.tsv"
        self._last_stdout = ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._scratch.cleanup()

    @property
    def hardware(self) -> str:
        return f"{self.device or 'no GPU'}, {count(self.threads, 'core')}"

    def say_data(self, description: str) -> None:
        self.log.say(f"{description}; {self.hardware}.")

    def simulate_data(
        self,
        n_markers: int,
        n_samples: int,
        design: str,
        *more_arguments: object,
        missing: float = 0.0,
        dosages: bool = False,
        binary: bool = False,
    ) -> tuple[float, int]:
        """Replace the data, and return the seconds and the number of ranks that it took."""
        command = ["simulate", "--design", design, "--markers", n_markers, "--samples", n_samples]
        command += ["--missing", missing, "--seed", 1, *more_arguments]
        if dosages:
            command.append("--dosages")
        if binary:
            command.append("--binary")
        n_ranks = max(1, min(self.threads, n_markers // _MARKERS_PER_RANK))
        self.pheno.unlink(
            missing_ok=True
        )  # A benchmark may have added traits, and `simulate` would then keep the file.
        return self._plm(command, self.data, n_ranks), n_ranks

    def epistasis(self, *arguments: object, n_parts: int = 0) -> TimedRun:
        """Run `epistasis` whole, or as parts in turn and then their merge."""
        command = ["epistasis", self.store, "--pheno", self.pheno, "--trait", "trait", "--plain", *arguments]
        if not n_parts:
            wall = self._plm(command, self.out)
            return TimedRun(self._record(), wall, [])
        wall = 0.0
        for part in range(1, n_parts + 1):
            wall += self._plm([*command, "--part", f"{part}/{n_parts}"], self.out)
        wall += self._plm(["merge"], self.out)
        return TimedRun(self._record(), wall, [])

    def scan(self, *arguments: object, n_ranks: int = 1, env: Mapping[str, str] | None = None) -> TimedRun:
        """The markers that it reports count as its selection."""
        command = ["scan", self.store, "--pheno", self.pheno, "--trait", "trait", *arguments]
        shutil.rmtree(self.out, ignore_errors=True)  # It may hold another command's results.
        wall = self._plm(command, self.out, n_ranks, env)
        timed = TimedRun(self._record(), wall, (self.table("scan.tsv")["index"] - 1).tolist())
        shutil.rmtree(self.out)
        return timed

    def median_of(self, repeats: int, command: str, *arguments: object, source: Path | None = None) -> TimedRun:
        """Repeat a command on `source`, or else on the store, and return the run with the median compute time.

        If there are several repeats, an extra run before them fills the caches.
        """
        shutil.rmtree(self.out, ignore_errors=True)  # It may hold another command's results.
        words = [command, source or self.store, *arguments]
        if repeats > 1:
            self._plm(words, self.out)
        runs = []
        for _ in range(repeats):
            wall = self._plm(words, self.out)
            runs.append(TimedRun(self._record(), wall, []))
        return median_run(runs, lambda run: run.compute)

    def fresh_runs(self, repeats: int, command: str, *arguments: object, source: Path | None = None) -> list[TimedRun]:
        """As `median_of`, but give every run. Each writes into an empty folder."""
        if repeats > 1:
            self.median_of(1, command, *arguments, source=source)
        return [self.median_of(1, command, *arguments, source=source) for _ in range(repeats)]

    def median_by_wall(self, repeats: int, command: str, *arguments: object, source: Path | None = None) -> TimedRun:
        """The one of the `fresh_runs` with the median time for the whole command."""
        return median_run(self.fresh_runs(repeats, command, *arguments, source=source), lambda run: run.wall)

    def project(self, n_ranks: int) -> float:
        """Make the store from the simulated founders and linkage markers, and return the seconds."""
        command = ["project", self.data / "founders.h5", "--linkage", self.data / "linkage.h5"]
        command += ["--lines", self.pheno, "--parents", self.data / "families.tsv"]
        return self._plm(command, self.store, n_ranks)

    def export(self, writer: type[Writer], path: Path, n_markers: int | None = None) -> int:
        """Write the store's first markers, or all, in another program's format, and return their number."""
        is_zipped = path.suffix == ".gz"
        with Store(self.store) as store:
            source = source_of(store, n_markers or store.n_markers)
            chromosomes = dict.fromkeys(name for page in range(store.n_pages) for name in store.texts("chrom", page))
            writer(source, list(chromosomes)).write(writer.paths(path), is_zipped, self.threads, Log(speaks=False))
        return source.n_markers

    def convert(self, path: Path, out: Path, threads: int) -> tuple[float, str]:
        """Run `convert`, and return the seconds and the peak memory that its last line gives."""
        wall = self._plm(["convert", path, "--threads", threads], out)
        _, _, from_memory_on = self._last_stdout.rpartition("with up to ")
        memory, _, _ = from_memory_on.partition(" of memory")
        return wall, memory

    def read_pheno(self) -> pd.DataFrame:
        return pd.read_csv(self.pheno, sep="\t")

    def table(self, name: str) -> pd.DataFrame:
        """Read one of the last run's tables."""
        return pd.read_csv(self.out / name, sep="\t", low_memory=False)

    def _record(self) -> dict[str, Any]:
        return json.loads((self.out / "run.json").read_text())

    def _plm(
        self, arguments: Sequence[object], out: Path, n_ranks: int = 1, env: Mapping[str, str] | None = None
    ) -> float:
        """Run `plm` with `env` added to the environment, and return the seconds that it took."""
        command = []
        if n_ranks > 1:
            command += shlex.split(self.options.launcher.replace("{ranks}", str(n_ranks)))
        command += [sys.executable, "-m", "plm_cluster", *map(str, arguments), "--overwrite"]
        if arguments[0] != "merge":  # `merge` takes its folder as a plain argument.
            command.append("-o")
        command.append(str(out))
        environment = {**os.environ, **(env or {})}
        began = time.perf_counter()
        try:
            done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, env=environment)
        except OSError as error:
            raise InputError(f"{command[0]} cannot be run: {error.strerror}. Name yours with --launcher.") from None
        if done.returncode:
            raise PlmError(f"`plm {arguments[0]}` failed: {done.stderr.rpartition('Error: ')[2].strip()}")
        self._last_stdout = done.stdout
        return time.perf_counter() - began

    def show(self, title: str, rows: list[dict[str, Any]]) -> pd.DataFrame:
        """Log some rows as a table, and return them as a data frame."""
        self.log.say(f"\n{title}")
        self.log.table(list(rows[0]), [[_cell(value) for value in row.values()] for row in rows])
        return pd.DataFrame(rows)

    @contextmanager
    def result(
        self, benchmark: str, options: BenchFolderOptions, file_names: Sequence[str]
    ) -> Iterator[tuple[ResultFolder, dict[str, pd.DataFrame]]]:
        """Give the result folder, in which to stage plots, and an empty dict. The tables put there are then written."""
        command = f"bench {benchmark}"
        last_line = f"\nThe tables and plots are in {options.out}."
        folder = ResultFolder(options.out, command, file_names)
        tables: dict[str, pd.DataFrame] = {}
        try:
            folder.begin(options.overwrite)
            yield folder, tables
            texts = {name: table_text(table) for name, table in tables.items()}
            record = run_record(command, [*texts, *folder.staged, LOG]) | {"options": options.record()}
            folder.finish(texts | {LOG: self.log.text(last_line)}, record)
        finally:
            folder.close()
        self.log.say(last_line)


class ForwardBench(Workbench):
    """A workbench for the benchmarks that time a fixed number of steps of `forward`."""

    options: BenchStepsOptions

    def simulate(self, n_markers: int, n_samples: int | None = None, announce: bool = True) -> None:
        """Replace the data."""
        options = self.options
        n_samples = n_samples or options.samples
        seconds, n_ranks = self.simulate_data(
            n_markers, n_samples, options.design, missing=0.01, dosages=options.dosages
        )
        if announce:
            self.log.say(
                f"{n_markers:,} markers x {n_samples:,} samples, {options.design} design, "
                f"{'dosages' if options.dosages else 'calls'}, 1% missing, {options.steps} steps; {self.hardware}. "
                f"Simulated in {seconds:.1f} s on {count(n_ranks, 'rank')}."
            )

    def forward(self, *arguments: object, n_ranks: int = 1, env: Mapping[str, str] | None = None) -> TimedRun:
        common = ["--pheno", self.pheno, "--factors", "family", "--steps", self.options.steps, "--enter", 1]
        wall = self._plm(["forward", self.store, *common, *arguments], self.out, n_ranks, env)
        selected = (self.table("steps.tsv")["index"] - 1).tolist()
        return TimedRun(self._record(), wall, selected)


def check_known(option: str, given: Iterable[str], known: Collection[str]) -> None:
    """Refuse a name that an option such as --cases does not have, and list all that it has."""
    for name in given:
        if name not in known:
            raise InputError(f"--{option} has no {quoted(name)}. The {option} are {', '.join(known)}.")


def median_run(runs: Sequence[TimedRun], seconds_of: Callable[[TimedRun], float]) -> TimedRun:
    """The middle run by some time. Of two in the middle, it is the slower."""
    return sorted(runs, key=seconds_of)[len(runs) // 2]


def check_same(runs: Sequence[TimedRun]) -> str:
    """Fail unless all the runs selected the same markers, and return a sentence that says they did."""
    if any(run.selected != runs[0].selected for run in runs):
        raise fault("The runs selected different markers")
    return f"All {len(runs)} runs select the same {count(len(runs[0].selected), 'marker')}."


def time_program(program: str, *arguments: object, env: Mapping[str, str] | None = None) -> float:
    """The seconds that a baseline takes, with `env` added to the environment."""
    environment = {**os.environ, **(env or {})}
    began = time.perf_counter()
    done = subprocess.run([program, *map(str, arguments)], capture_output=True, text=True, env=environment)
    if done.returncode:
        raise PlmError(f"{program} failed: {done.stderr.strip()}")
    return time.perf_counter() - began


def seconds_text(seconds: float) -> str:
    return f"{seconds:.3g} s"


def _cell(value: object) -> object:
    if not isinstance(value, float):
        return value
    return "NA" if math.isnan(value) else f"{value:.3g}"
