"""What started this process, and whether the MPI library at hand can work with it."""

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from .errors import InputError


class _LauncherSign(NamedTuple):
    """The environment variables by which a launcher tells a process the number of ranks, and its own rank."""

    launcher: str
    size_variable: str | None
    rank_variable: str


_OPEN_MPI_LAUNCHER = "Open MPI's mpirun"
# The order matters: mpiexec inside a Slurm job leaves SLURM_STEP_NUM_TASKS at 1 on every rank.
# SLURM_NTASKS is no sign of a launcher, because a lone process in a batch script has it too.
_SIGNS = (
    _LauncherSign(_OPEN_MPI_LAUNCHER, "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"),
    _LauncherSign("a PMI launcher (MPICH's mpiexec, or srun --mpi=pmi2)", "PMI_SIZE", "PMI_RANK"),
    _LauncherSign("MPICH's mpiexec -pmi-port", None, "PMI_ID"),
    _LauncherSign("srun", "SLURM_STEP_NUM_TASKS", "SLURM_PROCID"),
    _LauncherSign("a PMIx launcher", None, "PMIX_RANK"),
    _LauncherSign("Cray's mpiexec", None, "PALS_RANKID"),
)
_SIGNS_OF_MPIEXEC = "OMPI_COMM_WORLD_SIZE", "MPI_LOCALNRANKS"  # which srun never sets


@dataclass(frozen=True)
class Launch:
    """What the launcher has told this process, before MPI starts."""

    launcher: str
    size: int | None  # None where the launcher does not say
    rank: int
    pmix: bool

    @classmethod
    def detect(cls, environ: Mapping[str, str] = os.environ) -> "Launch | None":
        """The launcher that started this process as one of several, if one did."""
        if _is_in_sruns_shell(environ) and not any(name in environ for name in _SIGNS_OF_MPIEXEC):
            return None
        for launcher, size_variable, rank_variable in _SIGNS:
            if not environ.get(size_variable or rank_variable, "").isdecimal():
                continue
            size = int(environ[size_variable]) if size_variable else None
            if size == 1:
                return None
            return cls(launcher, size, rank=int(environ.get(rank_variable, 0)), pmix="PMIX_RANK" in environ)
        return None

    def check_library(self, vendor: str, from_wheel: bool) -> None:
        """Refuse a pairing in which MPI would abort as it starts, before we could say why."""
        if (self.launcher == _OPEN_MPI_LAUNCHER and vendor != "Open MPI") or (self.pmix and from_wheel):
            raise self._mismatch(vendor, from_wheel, "which cannot work with it")

    def check_size(self, size: int, vendor: str, from_wheel: bool) -> None:
        """Refuse to run as several separate copies."""
        if self.size not in (None, size):
            raise self._mismatch(vendor, from_wheel, f"which sees {size}, so each would repeat the whole job")

    def _mismatch(self, vendor: str, from_wheel: bool, outcome: str) -> InputError:
        if from_wheel:
            fix = (
                f"Start plm with the wheel's own launcher, {sys.prefix}/bin/mpiexec, or with srun --mpi=pmi2. "
                "Or use the site's MPI: run `pip uninstall mpich` and load the site's MPI module."
            )
        else:
            srun = "pmix" if vendor == "Open MPI" else "pmi2"
            fix = (
                f"Start plm with the mpiexec that came with {vendor}, or with srun --mpi={srun}. "
                "Or set MPI4PY_LIBMPI to the libmpi of this launcher."
            )
        library = f"{vendor} from the mpich wheel" if from_wheel else vendor
        started = f"{self.size} ranks" if self.size else "the ranks"
        return InputError(
            f"The launcher, {self.launcher}, started {started}, but the MPI library is {library}, {outcome}. {fix}"
        )


def _is_in_sruns_shell(environ: Mapping[str, str]) -> bool:
    """`srun -n 4 --pty bash` gives one shell the variables of a rank, and what is typed there runs alone.

    A step that is started from that shell inherits its variables too, but has a task of its own, with no terminal.
    """
    if "SLURM_PTY_PORT" not in environ:
        return False
    import psutil

    try:
        task = psutil.Process(int(environ.get("SLURM_TASK_PID", "")))
        has_no_script = all(word.startswith("-") for word in task.cmdline()[1:])
        return has_no_script and task.terminal() is not None
    except (ValueError, psutil.Error):
        return False


def is_wheel(vendor: str, version: tuple[int, ...]) -> bool:
    """Whether the loaded library is that of the mpich wheel."""
    from importlib import metadata  # which is slow to import

    major_and_minor = ".".join(map(str, version[:2]))
    try:
        return vendor == "MPICH" and metadata.version("mpich").startswith(f"{major_and_minor}.")
    except metadata.PackageNotFoundError:
        return False
