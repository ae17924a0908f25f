"""Open an analysis's genotypes, converting them first if they are not a store, and record all its inputs."""

import json
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xxhash

from .. import conversion
from ..analysis.forward_tables import MODEL
from ..analysis.markers import Chosen, choose_markers
from ..comm import Comm
from ..errors import InputError
from ..files import checksum
from ..formats.filesets import genotype_files
from ..formats.maps import MarkerMap
from ..genotypes import Coding, Samples
from ..options import AnalysisOptions
from ..options.kinds import DATA, LIST, PATH
from ..results import check_finished
from ..store import Store, is_store
from .job import Job
from .resumable import ResumableJob

CONVERTED = "converted.h5"


def input_checksums(options: AnalysisOptions, genotypes: str) -> dict[str, str]:
    """Of each input, by its option, and given that of the genotypes. What is not a file counts only beside a folder."""
    found = {"genotypes": genotypes} | {name: checksum(path) for name, path in _input_files(options).items()}
    for name, option in options.declared().items():
        value = getattr(options, name)
        if option.kind in (DATA, LIST) and name not in found and value is not None and options.out:
            found[name] = _text_checksum(_as_text(value))
    return found


def known_checksums(options: AnalysisOptions) -> dict[str, str]:
    """The same, without converting anything."""
    if not isinstance(path := options.genotypes, Path) or not any(map(Path.exists, genotype_files(path))):
        return input_checksums(options, "")
    if not is_store(path):
        return input_checksums(options, files_checksum(conversion.file_checksums(path)))
    with Store(path) as store:
        return input_checksums(options, store.checksum)


def _input_files(options: AnalysisOptions) -> dict[str, Path]:
    files = {}
    for name, option in options.declared().items():
        if isinstance(path := getattr(options, name), Path) and option.scientific and name != "genotypes":
            if option.kind is PATH:  # the folder of a forward run
                check_finished(path, "forward")
            files[name] = path / MODEL if option.kind is PATH else path
    return files


def _as_text(data: Any) -> str:
    """A list of names, whose order does not matter; a series or a data frame; or an array."""
    if isinstance(data, tuple):
        return json.dumps(sorted(set(data)))
    return data.to_csv() if isinstance(data, pd.Series | pd.DataFrame) else str(np.asarray(data).tolist())


def files_checksum(checksums: Mapping[Path, str], *more: object) -> str:
    return _text_checksum(json.dumps([*checksums.values(), *more]))


def _text_checksum(text: str) -> str:
    return xxhash.xxh3_64_hexdigest(text.encode(errors="surrogatepass"))


class Inputs(NamedTuple):
    record: list[dict[str, Any]]  # of the files
    checksums: dict[str, str]  # as in `Identity`


def open_store(stack: ExitStack, job: ResumableJob, options: AnalysisOptions, threads: int) -> tuple[Store, Inputs]:
    """Collective."""
    comm, genotypes = job.comm, options.genotypes
    checksums: dict[Path, str] = {}
    source = ""
    if isinstance(genotypes, Path) and is_store(genotypes):
        path = genotypes
        if options.out is not None and path.resolve() == (options.out / CONVERTED).resolve():
            job.placed.append(CONVERTED)
    else:
        if isinstance(genotypes, Path):
            checksums = comm.on_root(lambda: conversion.file_checksums(genotypes))
            source = files_checksum(checksums)
        origin = conversion.origin(options, list(checksums.values())) if checksums else ""
        if options.out is None:  # no folder is known that all the ranks can see, so each converts for itself
            path = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="plm-"))) / CONVERTED
            conversion.convert(options, None, path, Comm(), job.log, threads)
        else:
            path = options.out / CONVERTED
            if comm.on_root(lambda: _has_origin(path, origin)):
                job.log.say(f"{path} is a conversion of these genotypes, and is used again.")
                job.placed.append(CONVERTED)
            else:
                job.check_folder(lambda: input_checksums(options, source))  # before its conversion is replaced
                path = job.stage(CONVERTED, keep_if_unfinished=True)
                conversion.convert(options, None, path, comm, job.log, threads, origin)
    store = stack.enter_context(Store(path))
    if len(set(comm.allgather(store.checksum))) > 1:
        raise InputError("The ranks were given different genotypes. Every rank must make the same call.")

    def record() -> Inputs:
        others = input_checksums(options, f"{store.checksum} {source}".strip())
        files: list[tuple[str, Path | None, str]] = [("genotypes", file, digest) for file, digest in checksums.items()]
        files = files or [("genotypes", genotypes if path is genotypes else None, store.checksum)]
        files += [(name, file, others[name]) for name, file in _input_files(options).items()]
        listed = [{"option": name, "path": file and str(file.absolute()), "checksum": own} for name, file, own in files]
        return Inputs(listed, others)

    return store, comm.on_root(record)


def open_map(job: Job, options: AnalysisOptions, store: Store) -> MarkerMap | None:
    """Collective."""
    if options.map is None:
        return None
    marker_map = MarkerMap(options.map, options.sheet, job.log)
    mine = sum(marker_map.place(store.page(page)) for page in job.comm.share(store.n_pages))
    marker_map.report(sum(job.comm.allgather(mine)), store.n_markers, store.texts("name", 0), job.log)
    return marker_map


@dataclass(frozen=True)
class Preview:
    """What a dry run can learn of the genotypes. Only a store's markers are filtered."""

    samples: Samples
    coding: Coding
    n_markers: int
    n_mine: int
    store: Store | None = None
    map: MarkerMap | None = None
    chosen: Chosen | None = None

    @property
    def n_samples(self) -> int:
        return len(self.samples)


@contextmanager
def preview(job: ResumableJob, options: AnalysisOptions, threads: int) -> Iterator[Preview]:
    """Collective."""
    job.check_folder(lambda: known_checksums(options))
    if isinstance(options.genotypes, Path) and is_store(options.genotypes):
        with Store(options.genotypes) as store:
            marker_map = open_map(job, options, store)
            chosen = choose_markers(store, marker_map, options, job.comm, job.log)
            yield Preview(store.samples, store.coding, chosen.total, len(chosen.mine), store, marker_map, chosen)
    else:
        source = conversion.survey(options, job.comm, job.log, threads)
        yield Preview(source.samples, source.coding, source.n_markers, len(job.comm.share(source.n_markers)))


def _has_origin(path: Path, origin: str) -> bool:
    with suppress(InputError), Store(path) as store:
        return store.origin == origin
    return False
