"""Simulated data in a scratch folder, and `plm` run on it as users do: in a fresh process, so that all is timed."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import pandas as pd

from ..comm import Comm
from ..conversion import source_of
from ..engine.machine import Machine
from ..errors import InputError, PlmError, count, fault
from ..files import writing
from ..log import Log
from ..options.bench import BenchFolderOptions, BenchPlaceOptions, BenchStepsOptions
from ..results import LOG, run_record
from ..run.folder import ResultFolder
from ..store import Store
from ..tsv import table_text
from ..writers import Writer

_MARKERS_PER_RANK = 60_000  # fewer are not worth starting a rank to simulate


@dataclass(frozen=True)
class Run:
    record: dict[str, Any]
    wall: float  # seconds for the whole command
    path: list[int]  # the markers that a forward run selected, from 0

    @property
    def compute(self) -> float:
        return self.record["seconds"]["compute"]

    @property
    def passes(self) -> int:
        return self.record["passes"]

    def most(self, key: str) -> int:
        """The largest of a value over the ranks."""
        return max(rank[key] or 0 for rank in self.record["ranks"])


class Workbench:
    def __init__(self, options: BenchPlaceOptions, comm: Comm, mode: str = "auto") -> None:
        if comm.size > 1:
            raise InputError("`plm bench` starts the ranks that it needs. Start it without a launcher.")
        self.options, self.log = options, Log()
        with Machine(comm, mode) as machine:
            self.threads, self.device = machine.threads, machine.backend.device
            self.mode = "gpu" if self.device else "cpu"
            self.room = machine.device_room or machine.host_room
        with writing(options.scratch or Path(tempfile.gettempdir()), "--scratch"):
            self._scratch = tempfile.TemporaryDirectory(prefix="plm-bench-", dir=options.scratch)
        self._folder = Path(self._scratch.name)
        self.out, self._shown = self._folder / "run", ""
        self.store, self.pheno = self._folder / "data/genotypes.h5", self._folder / "data/pheno.tsv"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._scratch.cleanup()

    def simulate_data(
        self, n_markers: int, n_samples: int, design: str, missing: float, dosages: bool, *more: object
    ) -> tuple[float, int]:
        """Replace the data, and give the seconds and the ranks that it took."""
        arguments = ["--design", design, "--markers", n_markers, "--samples", n_samples, "--missing", missing]
        ranks = max(1, min(self.threads, n_markers // _MARKERS_PER_RANK))
        command = ["simulate", *arguments, "--seed", 1, *["--dosages"] * dosages, *more]
        self.pheno.unlink(missing_ok=True)  # a benchmark may have added traits, and `simulate` would then keep it
        return self._plm(command, self.store.parent, ranks, {}), ranks

    def epistasis(self, *arguments: object, n_parts: int = 0) -> Run:
        command = ["epistasis", self.store, "--pheno", self.pheno, "--trait", "trait", *arguments]
        parts = [[*command, "--part", f"{part}/{n_parts}"] for part in range(1, n_parts + 1)]
        wall = sum(self._plm(own, self.out, 1, {}) for own in parts or [command])
        wall += self._plm(["merge"], self.out, 1, {}) if parts else 0
        return Run(json.loads((self.out / "run.json").read_text()), wall, [])

    def say_data(self, what: str) -> None:
        hardware = f"{self.device or 'no GPU'}, {count(self.threads, 'core')}"
        self.log.say(f"{what}; {hardware}.")

    def show(self, title: str, rows: list[dict[str, Any]]) -> pd.DataFrame:
        self.log.say(f"\n{title}")
        cells = [
            [f"{own:.3g}".replace("nan", "NA") if isinstance(own, float) else own for own in row.values()]
            for row in rows
        ]
        self.log.table(list(rows[0]), cells)
        return pd.DataFrame(rows)

    @contextmanager
    def result(
        self, name: str, options: BenchFolderOptions, names: Sequence[str]
    ) -> Iterator[tuple[ResultFolder, dict[str, pd.DataFrame]]]:
        """The folder, in which to stage plots, and a place for the tables to write in it."""
        folder, tables = ResultFolder(options.out, f"bench {name}", names), dict[str, pd.DataFrame]()
        try:
            folder.begin(options.overwrite)
            yield folder, tables
            texts, last_line = (
                {name: table_text(own) for name, own in tables.items()},
                f"\nThe tables and plots are in {options.out}.",
            )
            record = run_record(f"bench {name}", [*texts, *folder.staged, LOG]) | {"options": options.record()}
            folder.finish(texts | {LOG: self.log.text(last_line)}, record)
        finally:
            folder.close()
        self.log.say(last_line)

    def median_of(self, repeats: int, command: str, *arguments: object, first: Path | None = None) -> Run:
        """The middle one, by compute, of some runs on `first` or the store.

        With more than one, an extra first fills the caches.
        """
        runs = []
        shutil.rmtree(self.out, ignore_errors=True)  # which may be another command's
        for _ in range(repeats + (repeats > 1)):
            wall = self._plm([command, first or self.store, *arguments], self.out, 1, {})
            runs.append(Run(json.loads((self.out / "run.json").read_text()), wall, []))
        return sorted(runs[-repeats:], key=lambda run: run.compute)[repeats // 2]

    def project(self, ranks: int) -> float:
        """Make the store from simulated inputs, and give the seconds."""
        data = self.store.parent
        given = "--linkage", data / "linkage.h5", "--lines", self.pheno, "--parents", data / "families.tsv"
        return self._plm(["project", data / "founders.h5", *given], self.store, ranks, {})

    def export(self, writer: type[Writer], path: Path, n_markers: int | None = None) -> int:
        """Write the store's first markers, or all, in another program's format, and say how many they are."""
        with Store(self.store) as store:
            source = source_of(store, n_markers or store.n_markers)
            chromosomes = dict.fromkeys(name for page in range(store.n_pages) for name in store.texts("chrom", page))
            writer(source, list(chromosomes)).write(writer.paths(path), False, self.threads, Log(speaks=False))
        return source.n_markers

    def convert(self, path: Path, out: Path, threads: int) -> tuple[float, str]:
        """The seconds, and the memory that it says it took."""
        wall = self._plm(["convert", path, "--threads", threads], out, 1, {})
        return wall, self._shown.rpartition("with up to ")[2].partition(" of memory")[0]

    def table(self, name: str) -> pd.DataFrame:
        """Of the last run."""
        return pd.read_csv(self.out / name, sep="\t")

    def _plm(self, arguments: Sequence[object], out: Path, ranks: int, env: Mapping[str, str]) -> float:
        command = shlex.split(self.options.launcher.replace("{ranks}", str(ranks))) if ranks > 1 else []
        command += [sys.executable, "-m", "plm_cluster", *map(str, arguments), "--overwrite"]
        command += [str(out)] if arguments[0] == "merge" else ["-o", str(out)]
        began = time.perf_counter()
        try:
            done = subprocess.run(
                command, capture_output=True, text=True, stdin=subprocess.DEVNULL, env={**os.environ, **env}
            )
        except OSError as error:
            raise InputError(f"{command[0]} cannot be run: {error.strerror}. Name yours with --launcher.") from None
        if done.returncode:
            raise PlmError(f"`plm {arguments[0]}` failed: {done.stderr.rpartition('Error: ')[2].strip()}")
        self._shown = done.stdout
        return time.perf_counter() - began


class ForwardBench(Workbench):
    options: BenchStepsOptions

    def simulate(self, n_markers: int, n_samples: int | None = None, announce: bool = True) -> None:
        """Replace the data."""
        options, n_samples = self.options, n_samples or self.options.samples
        seconds, ranks = self.simulate_data(n_markers, n_samples, options.design, 0.01, options.dosages)
        if announce:
            self.log.say(
                f"{n_markers:,} markers x {n_samples:,} samples, {options.design} design, "
                f"{'dosages' if options.dosages else 'calls'}, 1% missing, {options.steps} steps; "
                f"{self.device or 'no GPU'}, {count(self.threads, 'core')}. "
                f"Simulated in {seconds:.1f} s on {count(ranks, 'rank')}."
            )

    def forward(self, *arguments: object, ranks: int = 1, env: Mapping[str, str] | None = None) -> Run:
        common = ["--pheno", self.pheno, "--factors", "family", "--steps", self.options.steps, "--enter", 1]
        wall = self._plm(["forward", self.store, *common, *arguments], self.out, ranks, env or {})
        path = (self.table("steps.tsv")["index"] - 1).tolist()
        return Run(json.loads((self.out / "run.json").read_text()), wall, path)


def check_same(runs: Sequence[Run]) -> str:
    """Fail unless all the runs selected the same markers."""
    if any(run.path != runs[0].path for run in runs):
        raise fault("The runs selected different markers")
    return f"All {len(runs)} runs select the same {count(len(runs[0].path), 'marker')}."
