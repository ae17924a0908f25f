"""One start of a command, on some ranks: its log, its clock, its hardware, its folder and its checkpoints."""

import copy
import shlex
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..comm import Comm
from ..errors import InputError, count
from ..files import synced
from ..formats.sheets import workbook_bytes
from ..hardware import threads_of
from ..log import Clock, Log
from ..options import CommonOptions, SplitOptions
from ..options.base import flag
from ..options.kinds import FILES, LIST, names_text
from ..options.shared import DeviceOptions
from ..store import is_store
from ..threads import blas_threads
from ..version import __version__
from .folder import ResultFolder
from .identity import Identity
from .ledger import Checkpoint, Ledger
from .parts_folder import PartsFolder, job_name
from .saved import Saved
from .split import Part

if TYPE_CHECKING:
    from ..backends.base import Backend
    from ..engine.machine import Machine

_SMALL_WORKBOOK_BYTES = 1 << 28  # so much is among the bytes that a rank keeps beside its plan


class Job:
    """A run is one job, or several: each restart is one, and so is each part and the merge.

    Its methods are collective. Only the root has a `folder` and a `parts_folder`.
    """

    def __init__(
        self, command: str, options: CommonOptions, comm: Comm, started: float, is_merge: bool, is_for_shell: bool
    ) -> None:
        self.command = command
        self.options: Any = options
        self.comm = comm
        self.is_merge = is_merge
        self.is_for_shell = is_for_shell  # if so, nobody sees what is returned, and a large table is only written
        self.is_dry_run: bool = getattr(options, "dry_run", False)
        self.out: Path | None = getattr(options, "out", None)
        self.part = Part.parse(getattr(options, "part", None))
        self.log = Log(comm.is_root, options.quiet)
        self.log.is_on_stderr = is_for_shell and self.out is None  # standard output then has the result
        self.clock = Clock(started)
        self.resources = ExitStack()  # closed when the job ends
        self.folder: ResultFolder | None = None
        self.placed: list[str] = []  # the files of the result that are written before its end
        can_be_split = isinstance(options, SplitOptions)
        self.parts_folder = PartsFolder(self.out) if self.out and can_be_split and comm.is_root else None
        # `resuming` fills in the rest.
        self.ledger = Ledger(comm)
        self.saved_work: list[Saved] = []  # the root's: the parts of a merge, or else this job's own checkpoints
        self.earlier_seconds: dict[str, float] = defaultdict(float)
        self.was_done_before = False
        self._check_part()

    @contextmanager
    def running(self, files: Collection[str]) -> Iterator[None]:
        """Claim the folder and take the hardware. A dry run only checks that it could write the `files`."""
        with self.resources:
            if self.out is not None and self.comm.is_root:
                folder = ResultFolder(self.out, self.command, files, job_name(self.part), self.options.input_paths())
                if self.is_dry_run:
                    folder.check(self.options.overwrite)
                else:
                    self.folder = folder
                    self.resources.callback(folder.close)
                    folder.begin(self.options.overwrite)
            self.comm.barrier()
            self.log.say(f"plm-cluster {__version__}, {count(self.comm.size, 'rank')}: {self._command_line()}")
            # We divide the work among threads ourselves. One BLAS thread also rounds alike on any number of cores.
            self.resources.enter_context(blas_threads(1))
            if isinstance(self.options, DeviceOptions):
                self.machine = self._opened_machine()
                self.machine.report(self.log)
            self._make_room_for_workbooks()
            yield

    @cached_property
    def machine(self) -> "Machine":
        """A command with --mode has it from the start. Any other gets the CPU, once it asks."""
        return self._opened_machine()

    @cached_property
    def threads(self) -> int:
        if isinstance(self.options, DeviceOptions):
            return self.machine.threads
        return threads_of(self.options.threads, self.comm)

    @contextmanager
    def computing(self) -> Iterator[None]:
        """Time in collectives counts as communication, and the wait for the slowest reader as reading."""
        self.comm.barrier()
        self.clock.enter("compute")
        before = self.comm.seconds
        yield
        self.clock.enter("write")
        self.clock.move(self.comm.seconds - before, "compute", "communicate")

    def with_options(self, options: CommonOptions) -> "Job":
        """The same running job as it would look to a command with other options. This is not collective."""
        twin = copy.copy(self)
        twin.options = options
        return twin

    def backend_with_room(self, n_bytes: int) -> "Backend":
        """The rank's own if so much fits beside any slice, and otherwise a CPU's. This is not collective."""
        spare_bytes = self.machine.spare_device_bytes
        return self.machine.backend if spare_bytes is None or n_bytes <= spare_bytes else self.host_backend

    @cached_property
    def host_backend(self) -> "Backend":
        """A CPU's, beside the rank's own. This is not collective."""
        return self.resources.enter_context(closing(self.machine.open_cpu()))

    def checkpoint(self) -> Checkpoint:
        """The whole run's. Its `sub` gives that of a piece of work."""
        older = [saved for saved in self.saved_work if saved.header["version"] == "0.1.0" and saved.places]
        if older and self.log.has_joined_rewritten_ids:
            raise InputError(
                f"{older[0].path} came from plm-cluster 0.1.0, which left out the samples whose IDs were rewritten. "
                "Finish the run with 0.1.0, or repeat it with another --out."
            )
        return Checkpoint(self.ledger)

    def check_saved_work(self, checksums: Callable[[], Mapping[str, str]]) -> None:
        """Refuse the folder of another unfinished run, earlier than the driver would."""
        if self.parts_folder and self.parts_folder.files():
            self.parts_folder.in_the_way(Identity(self.command, self.options, checksums()), self.part)
        self.comm.barrier()

    def warn_of_idle_parts(self, n_units: int, why: str | None) -> None:
        if why and self.part and self.part.of > n_units:
            self.log.warn(f"{why}, so only {n_units:,} of the {self.part.of:,} parts can have anything to do.")

    def stage(self, name: str) -> Path:
        """A path for a large file, which gets its name in the folder when the run finishes."""
        self.placed.append(name)
        return self.comm.broadcast(self.folder.stage(name) if self.folder else None)

    def place_early(self, name: str) -> Path:
        """Keep a staged file for a later start, if the folder allows that, and say where the file is now."""
        return self.comm.broadcast(self.folder.place_early(name) if self.folder else None)

    def write_text(self, name: str, pieces: Iterable[str]) -> None:
        self.write_bytes(name, (piece.encode() for piece in pieces))

    def write_bytes(self, name: str, pieces: Iterable[bytes | memoryview]) -> None:
        """Write a large file of the folder from the root's pieces, if there is a folder."""
        if self.out is None:
            return
        path = self.stage(name)
        if self.comm.is_root:
            with synced(path) as file:
                file.writelines(pieces)

    def with_earlier(self, seconds: Mapping[str, float]) -> dict[str, float]:
        """Add the seconds of the jobs whose work this one has taken up. This is not collective."""
        return {phase: round(value + self.earlier_seconds.get(phase, 0), 6) for phase, value in seconds.items()}

    def _check_part(self) -> None:
        if not self.part:
            return
        if self.out is None:
            raise InputError("--part needs --out, the folder that all the parts share.")
        genotypes = getattr(self.options, "genotypes", None)
        if genotypes is not None and not (isinstance(genotypes, Path) and is_store(genotypes)):
            raise InputError("--part needs a store, or each part would convert the genotypes. Run `plm convert` first.")

    def _make_room_for_workbooks(self) -> None:
        for path in self.options.input_paths():
            if n_bytes := max(workbook_bytes(path) - _SMALL_WORKBOOK_BYTES, 0):
                self.machine.make_room(f"Reading {path}", n_bytes, "a text file of its sheet")

    def _opened_machine(self) -> "Machine":
        from ..engine.machine import Machine  # most commands without --mode need no engine

        options = self.options
        if not isinstance(options, DeviceOptions):
            options = DeviceOptions(mode="cpu", host_memory=getattr(options, "host_memory", None))
        mode = "cpu" if self.is_merge else options.mode  # a merge makes no pass, so it takes no GPU
        machine = Machine(self.comm, mode, self.options.threads, options.host_memory, options.device_memory)
        if self.is_merge or options is not self.options:
            machine.why_cpu = f"`plm {'merge' if self.is_merge else self.command}` takes no GPU"
        return self.resources.enter_context(machine)

    def _command_line(self) -> str:
        """A command that repeats the run."""
        words = ["plm", self.command]
        declared = self.options.declared()
        for name in sorted(declared, key=lambda name: not declared[name].positional):
            option = declared[name]
            value = getattr(self.options, name)
            if hasattr(value, "shape"):
                value = f"<{type(value).__name__}>"
            elif value == option.default:
                continue
            if option.positional:
                words += map(str, value if isinstance(value, tuple) else [value])
            elif value is True:
                words.append(flag(name))
            elif isinstance(value, tuple):
                words += [flag(name), "<list>" if option.kind in (FILES, LIST) else names_text(value)]
            else:
                words += [flag(name), str(value)]
        return shlex.join(words)
