"""Open an analysis's genotypes, converting them first if they are not a store, and record all its inputs."""

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from .. import conversion
from ..comm import Comm
from ..errors import InputError
from ..formats.phenotypes import samples_in
from ..genotypes import Samples
from ..results import CONVERTED
from ..run.identity import InputFile, Inputs, input_file
from ..run.job import Job
from ..run.parts_folder import PartsFolder
from ..store import Store, is_store
from ..version import __version__
from .checksums import files_checksum, input_checksums, input_files
from .study import count_missing_calls


@dataclass(frozen=True)
class StoreInputs(Inputs):
    store: Store


@dataclass(frozen=True)
class SampleInputs(Inputs):
    """Of a command that can do without genotypes."""

    store: Store | None
    samples: Samples


def open_genotypes(job: Job, expand: bool = False) -> StoreInputs:
    """Collective. With `expand`, projected genotypes are read as dosages."""
    genotypes = job.options.genotypes
    sources: dict[Path, str] = {}  # the checksums of the files that are converted
    is_given_a_store = isinstance(genotypes, Path) and is_store(genotypes)
    if is_given_a_store:
        path = genotypes
        if job.out is not None and path.resolve() == (job.out / CONVERTED).resolve():
            job.placed.append(CONVERTED)
    else:
        if isinstance(genotypes, Path):
            sources = job.comm.on_root(lambda: conversion.file_checksums(genotypes))
        path = _converted(job, sources)
    store = job.resources.enter_context(Store(path, expand))
    if len(set(job.comm.allgather(store.checksum))) > 1:
        raise InputError("The ranks were given different genotypes. Every rank must make the same call.")
    count_missing_calls(job, store)

    def recorded() -> tuple[list[InputFile], dict[str, str]]:
        checksums = input_checksums(job.options, f"{store.checksum} {_checksum_of(sources)}".strip())
        files = [input_file("genotypes", file, checksum) for file, checksum in sources.items()]
        files = files or [input_file("genotypes", path if is_given_a_store else None, store.checksum)]
        return files + _other_files(job, checksums), checksums

    return StoreInputs(*job.comm.on_root(recorded), store)


def open_samples(job: Job, expand: bool = False) -> SampleInputs:
    """Collective. As `open_genotypes`, but with no genotypes the samples are those of --pheno."""
    options = job.options
    if options.genotypes is not None:
        inputs = open_genotypes(job, expand)
        return SampleInputs(inputs.files, inputs.checksums, inputs.store, inputs.store.samples)
    if options.max_sample_missing < 1:
        raise InputError("--max-sample-missing counts calls, so it needs GENOTYPES.")
    samples = samples_in(options.pheno, options.id_column, options.sheet)
    checksums = input_checksums(options, "")
    return SampleInputs(_other_files(job, checksums), checksums, None, samples)


def _other_files(job: Job, checksums: Mapping[str, str]) -> list[InputFile]:
    return [input_file(option, file, checksums[option]) for option, file in input_files(job.options).items()]


def _checksum_of(sources: Mapping[Path, str]) -> str:
    return files_checksum(sources) if sources else ""


def _converted(job: Job, sources: Mapping[Path, str]) -> Path:
    """Collective. The path of a store of the genotypes. An array has no `sources`."""
    options = job.options
    if job.out is None:  # no folder is known that all the ranks can see, so each converts for itself
        path = Path(job.resources.enter_context(tempfile.TemporaryDirectory(prefix="plm-"))) / CONVERTED
        conversion.convert(options, None, path, Comm(), job.log, job.threads)
        return path
    path = job.out / CONVERTED
    checksums = list(sources.values())
    if job.comm.on_root(lambda: _is_reusable(job, path, checksums)):
        job.log.say(f"{path} is a conversion of these genotypes, and is used again.")
        job.placed.append(CONVERTED)
        return path
    job.check_saved_work(lambda: input_checksums(options, _checksum_of(sources)))  # before its store is replaced
    origin = conversion.origin(options, checksums) if sources else ""
    conversion.convert(options, None, job.stage(CONVERTED), job.comm, job.log, job.threads, origin)
    return job.place_early(CONVERTED)


def _is_reusable(job: Job, path: Path, checksums: list[str]) -> bool:
    """Whether an earlier job left a whole conversion of the same files.

    Another release may read them differently, so its conversion serves only to continue the work that it saved.
    """
    if not checksums or not path.exists():
        return False
    try:
        with Store(path) as store:
            version = store.written_by.split()[-1] if PartsFolder(path.parent).has_work() else __version__
            if store.origin != conversion.origin(job.options, checksums, version):
                return False
            store.check_whole()
    except InputError:
        job.log.warn(f"{path} is damaged, so the genotypes are converted again.")
        return False
    return True
