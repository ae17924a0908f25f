"""What `submit` can find wrong in a second, before a job waits hours to find it."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..files import reading
from ..formats.filesets import genotype_files
from ..log import Log
from ..options import (
    AnalysisOptions,
    CommonOptions,
    SampleOptions,
    SplitOptions,
)
from ..options.base import paths_in
from ..options.config import read_config, read_job
from ..options.job import JobOptions
from ..results import RECORD
from ..run.folder import ResultFolder
from ..schedulers.base import Scheduler
from ..schedulers.request import shell_word
from ..schedulers.roster import Queued
from ..schedulers.sending import CONFIG
from ..store import Store, is_store
from ..study.checksums import input_files
from . import find_command


def check_job(config: Path, command: str, options: CommonOptions, job: JobOptions, log: Log) -> None:
    if not job.time:
        raise InputError(f'{config} needs a [job] table with a time limit, such as time = "2h".')
    if isinstance(options, SplitOptions) and options.part:
        raise InputError("`plm submit` chooses the parts itself. Leave out part, and set array in [job].")
    if job.array and not isinstance(options, SplitOptions):
        raise InputError(f"{config}: `plm {command}` cannot be split into parts. Take array out of [job].")
    if job.array and getattr(options, "save_index", None):
        raise InputError(f"{config}: an array cannot save an index. Make it first, and give it as the reference.")
    mode = getattr(options, "mode", "cpu")
    if mode in ("gpu", "hybrid") and not job.gpus:
        log.warn(f"The mode is {mode}, but [job] asks for no gpus.")
    if mode == "cpu" and job.gpus:
        log.warn("[job] asks for gpus, which this run will not use.")


def check_inputs(command: str, options: CommonOptions, out: Path) -> None:
    for file in _input_files(options):
        with reading(file):
            file.open("rb").close()
    if command_type := find_command(command):
        command_type.check(options)
        # Any other file may have to be read whole to learn its samples.
        if isinstance(options, AnalysisOptions) and is_store(options.genotypes):
            with Store(options.genotypes, expand=True) as store:
                command_type.check_traits(options, store)
        if not isinstance(options, SplitOptions):  # `parts_to_do` checks the folder of a run that has parts
            ResultFolder(out, command, ()).check(options.overwrite)
    elif out.exists() and not options.overwrite:
        raise InputError(f"{out} exists. Choose another --out, or add --overwrite.")


def _input_files(options: CommonOptions) -> Iterator[Path]:
    in_folders = input_files(options) if isinstance(options, SampleOptions) else {}
    for name in options.declared():
        if name in ("out", "save_index"):
            continue
        for path in paths_in(in_folders.get(name, getattr(options, name))):
            if name in ("genotypes", "linkage"):
                yield from genotype_files(path)
            else:
                yield path / RECORD if name in ("run", "kinship") and path.is_dir() else path


def check_same_run(
    queued: Sequence[Queued], command: str, options: CommonOptions, job: JobOptions, scheduler: Scheduler
) -> None:
    """Queued jobs have written nothing yet, so only their config can show that they are of another run."""
    for folder in {other.folder for other in queued}:
        differing = ["command"]
        with reading(folder / CONFIG):
            is_same_command = (folder / CONFIG).read_bytes().startswith(f'command = "{command}"'.encode())
        if is_same_command:
            theirs = type(options).of(read_config(folder / CONFIG, {command: type(options)})[1]).record()
            ours = options.record()
            declared = options.declared()
            differing = [key for key in ours if declared[key].scientific and not _same(ours[key], theirs[key])]
            if read_job(folder / CONFIG).array != job.array:
                differing.append("array")
        if differing:
            ids = " ".join(shell_word(other.id) for other in queued)
            raise InputError(
                f"The queued jobs of {folder} differ from this run in {', '.join(differing)}. "
                f"Choose another --out, or cancel them: {scheduler.canceller} {ids}"
            )


def _same(ours: Any, theirs: Any) -> bool:
    """A path depends on the folder that the command was given in."""
    if isinstance(ours, list) and isinstance(theirs, list):
        return len(ours) == len(theirs) and all(map(_same, ours, theirs))
    are_paths = all(isinstance(value, str) and value.startswith("/") for value in (ours, theirs))
    return Path(ours).resolve() == Path(theirs).resolve() if are_paths else ours == theirs
