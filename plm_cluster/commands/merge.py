"""`merge`: run the parts' own command once more, which finds all its work done."""

from pathlib import Path
from typing import Any

from ..comm import Comm
from ..errors import InputError, ranges_text
from ..options import RUNS, MergeOptions, SplitOptions
from ..options.base import Options, flag
from ..results import RECORD
from ..run.identity import Identity
from ..run.parts_folder import PartsFolder
from ..run.split import Part

SPLIT = {command: options_type for command, options_type in RUNS.items() if issubclass(options_type, SplitOptions)}


def command_of_parts(options: MergeOptions, comm: Comm) -> tuple[str, Options]:
    """Collective. The parts' command, and its options with those that were given to `merge`."""
    command, recorded = comm.on_root(lambda: _run_of(options.folder))
    declared = SPLIT[command].declared()
    given = {name: value for name in options.declared() if (value := getattr(options, name)) is not None}
    folder = given.pop("folder")
    if unknown := [name for name in given if name not in declared]:
        raise InputError(f"{folder} holds parts of `plm {command}`, which takes no {flag(unknown[0])}.")
    if lacking := SPLIT[command].not_files(recorded, given):
        name, kind = next(iter(lacking.items()))
        raise InputError(f"{folder}: {name} was a {kind} in Python. Give it again, to plm_cluster.merge({name}=...).")
    merging = {"out": folder, "part": None, "overwrite": options.overwrite or recorded["overwrite"]}
    return command, SPLIT[command].of(recorded | {"threads": None} | given | merging)


def _run_of(folder: Path) -> tuple[str, dict[str, Any]]:
    """The command and the options that all the parts share."""
    parts_folder = PartsFolder(folder)
    n_parts = parts_folder.n_parts()
    if not n_parts:
        if parts_folder.files():
            raise InputError(f"{folder} holds a run that is not split. The command that began it continues it.")
        if (folder / RECORD).exists():
            raise InputError(f"{folder} holds a finished run, and no parts to merge.")
        raise InputError(f"{folder} holds no parts. Give the --out folder of a run with --part.")
    try:
        header = parts_folder.part(Part(1, n_parts)).header
    except InputError:
        header = parts_folder.all_parts(n_parts)[0].header  # which names all that are missing
    command = header["command"]
    recorded = header["options"]
    if command not in SPLIT or not set(recorded) <= set(SPLIT[command].declared()):
        raise InputError(f"The parts in {folder} were written by plm-cluster {header['version']}. Upgrade to merge.")
    recorded = SPLIT[command].as_recorded(recorded)
    first = Identity(command, SPLIT[command].of(recorded), header["checksums"])
    if foreign := parts_folder.foreign(first, n_parts, parts_folder.files()):
        numbers = {file.part.number for file in foreign if file.part}
        raise InputError(
            f"In {folder}, part {ranges_text(numbers)} is of another run than part 1: from that to this, "
            f"{next(iter(foreign.values()))}. Delete the wrong ones from {parts_folder.path}, and run them again."
        )
    return command, recorded
