"""Open an analysis's genotypes, converting them first if they are not a store, and record all its inputs."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from .. import conversion
from ..analysis.bases import Bases
from ..analysis.design import Designs
from ..analysis.markers import Chosen, choose_markers
from ..analysis.status import Status
from ..comm import Comm
from ..errors import InputError
from ..formats.maps import MarkerMap
from ..formats.phenotypes import samples_in
from ..genotypes import Coding, Samples
from ..log import Log
from ..options import AnalysisOptions, CorOptions, FitOptions, MarkerOptions, SampleOptions
from ..results import CONVERTED
from ..store import Store, is_store
from ..version import __version__
from ..work.shelf import Shelf
from .checksums import Inputs, files_checksum, input_checksums, input_files, known_checksums
from .job import Job


def open_store(
    stack: ExitStack, job: Job, options: SampleOptions, threads: int, expand: bool = False
) -> tuple[Store, Inputs]:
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
            if comm.on_root(lambda: _is_reusable(path, options, list(checksums.values()), job.log)):
                job.log.say(f"{path} is a conversion of these genotypes, and is used again.")
                job.placed.append(CONVERTED)
            else:
                job.check_folder(lambda: input_checksums(options, source))  # before its conversion is replaced
                conversion.convert(options, None, job.stage(CONVERTED), comm, job.log, threads, origin)
                path = job.place_early(CONVERTED)
    store = stack.enter_context(Store(path, expand))
    if len(set(comm.allgather(store.checksum))) > 1:
        raise InputError("The ranks were given different genotypes. Every rank must make the same call.")

    def record() -> Inputs:
        others = input_checksums(options, f"{store.checksum} {source}".strip())
        files: list[tuple[str, Path | None, str]] = [("genotypes", file, digest) for file, digest in checksums.items()]
        return _recorded(
            options, files or [("genotypes", genotypes if path is genotypes else None, store.checksum)], others
        )

    return store, comm.on_root(record)


def open_samples(
    stack: ExitStack, job: Job, options: FitOptions | CorOptions, threads: int
) -> tuple[Store | None, Samples, Inputs]:
    """Collective. With no genotypes, the samples are those of --pheno."""
    job.clock.enter("read")
    if options.genotypes is not None:
        store, inputs = open_store(stack, job, options, threads)
        return store, store.samples, inputs
    samples = samples_in(options.pheno, options.id_column, options.sheet)
    return None, samples, _recorded(options, [], input_checksums(options, ""))


def _recorded(
    options: SampleOptions, genotypes: list[tuple[str, Path | None, str]], checksums: dict[str, str]
) -> Inputs:
    files = genotypes + [(name, file, checksums[name]) for name, file in input_files(options).items()]
    return Inputs(
        [{"option": name, "path": file and str(file.absolute()), "checksum": own} for name, file, own in files],
        checksums,
    )


def open_map(job: Job, options: SampleOptions, store: Store) -> MarkerMap | None:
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

    def designs(
        self,
        job: Job,
        options: AnalysisOptions,
        strata: str | None,
        status: Status | None = None,
        nest: str | None = None,
    ) -> Designs:
        """Collective."""
        if self.store:
            return Bases(options, self.store, job.comm, job.log, 1, strata, status, nest).designs
        if options.condition or getattr(options, "kinship", None) is not None:
            job.log.say("--condition and --kinship are checked only against a store, so they are ignored here.")
        return Designs(options, self.samples, job.log, strata or nest, status)


@contextmanager
def preview(job: Job, options: MarkerOptions, threads: int, expand: bool = False) -> Iterator[Preview]:
    """Collective."""
    job.check_folder(lambda: known_checksums(options))
    if isinstance(options.genotypes, Path) and is_store(options.genotypes):
        with Store(options.genotypes, expand) as store:
            marker_map = open_map(job, options, store)
            chosen = choose_markers(store, marker_map, options, job.comm, job.log)
            yield Preview(store.samples, store.coding, chosen.total, len(chosen.mine), store, marker_map, chosen)
    else:
        source = conversion.survey(options, job.comm, job.log, threads)
        yield Preview(source.samples, source.coding, source.n_markers, len(job.comm.share(source.n_markers)))


def _is_reusable(path: Path, options: SampleOptions, checksums: list[str], log: Log) -> bool:
    """Whether an earlier job left a whole conversion of the same files.

    Another release may read them differently, so its conversion serves only to continue the work that it saved.
    """
    if not checksums or not path.exists():
        return False
    try:
        with Store(path) as store:
            version = store.written_by.split()[-1] if Shelf(path.parent).has_work() else __version__
            if store.origin != conversion.origin(options, checksums, version):
                return False
            store.check_whole()
    except InputError:
        log.warn(f"{path} is damaged, so the genotypes are converted again.")
        return False
    return True
